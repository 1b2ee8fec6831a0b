//! Whole numbers, as the JSON writers of other languages spell them.

use super::*;

#[test]
fn a_whole_number_may_have_a_point_or_quotes() {
    let on = TestStore::sqlite();
    on.ok("migrate");
    let site = Site::start(&on, "serve");
    for number in ["2", "2.0", "\"2\"", "2e0"] {
        let sent = site.post("/api/messages", format!(r#"{{"type":"t","priority":{number}}}"#)).json();
        assert_eq!(on.json(&format!("show {}", sent["id"]))["priority"], 2, "{number}");
    }
    for number in ["2.0", "\"2\""] {
        let reply = site.post("/api/messages/cancel", format!(r#"{{"limit":{number}}}"#));
        assert_eq!(reply.json()["cancelled"], 2, "{number}");
    }
    site.post("/api/messages", r#"{"type":"t","priority":2.5}"#).fails(400, "`priority`: not a whole number");
    site.post("/api/dead/delete", r#"{"limit":2.5}"#).fails(400, "`limit`: not a whole number");
}
