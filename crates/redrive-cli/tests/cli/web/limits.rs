//! The limits on requests and on connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::*;

#[test]
fn a_request_past_each_limit_is_refused() {
    let on = TestStore::sqlite();
    let site = Site::of(Running::start(on.capped(250, "serve --listen 0").env("REDRIVE_TOKEN", TOKEN)));
    let (ones, long) = ("1,".repeat(15 << 20), "x".repeat(20 << 20));
    for (path, body, status, words) in [
        ("messages", format!("[{ones}1]"), 413, "10000 messages"),
        ("messages", format!(r#"{{"type":"t","payload":"{long}"}}"#), 413, "16 MiB"),
        ("dead/delete", format!(r#"{{"id":[{ones}1]}}"#), 400, "1000 ids"),
        ("dead/delete", format!(r#"{{"queue":[{ones}1]}}"#), 400, "wrong type"),
        ("dead/delete", format!(r#"{{{}"a":1}}"#, r#""a":1,"#.repeat(5 << 20)), 400, "too many fields"),
        ("dead/delete", format!(r#"{{"search":"{long}"}}"#), 400, "8 KiB"),
        ("dead/replay", r#"{"all":true,"canary":1001}"#.into(), 400, "at most 1000"),
    ] {
        site.post(&format!("/api/{path}"), body).fails(status, words);
    }
    assert_eq!(site.post("/actions", "a=1&".repeat(7 << 20)).status, 400);

    // Finished actions are remembered, and together these would not fit.
    let edit =
        json!({ "id": "019b76da-a800-7c3e-9f1a-5d2c8e4b6a70", "payload": long[..4 << 20] }).to_string();
    (0..70).for_each(|_| assert_eq!(site.post("/api/dead/replay", &edit).json()["matched"], 0));
    assert_eq!(site.get("/api/stats").json()["queues"], json!([]));
}

/// A connection that is idle, or has stopped in its head, in its body, or after a whole request.
fn stalled(site: &Site, kind: usize) -> TcpStream {
    let post = format!(
        "POST /api/messages HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n{{"
    );
    let mut stream = TcpStream::connect(site.url.trim_start_matches("http://")).unwrap();
    let sent = ["", "GET /livez HTTP/1.1\r\nHo", &post, "GET /livez HTTP/1.1\r\n\r\n"][kind % 4];
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

#[test]
fn a_flood_of_connections_stops_neither_probes_nor_messages() {
    let on = TestStore::sqlite();
    for (line, done) in [("serve", 0), ("work --exec true --attempts 1", 40)] {
        let mut command = on.under("prlimit --nofile=256", &format!("{line} --listen 0"));
        let site = Site::of(Running::start(command.env("REDRIVE_TOKEN", TOKEN)));
        let _flood = Vec::from_iter((0..300).map(|kind| stalled(&site, kind)));
        assert_eq!([site.get("/livez").status, site.get("/readyz").status], [200; 2]);
        on.send_numbers(20, "");
        until(|| on.counts()[3..] == [0, done]);
        site.process.signal(Signal::TERM);
        assert_eq!(site.process.exit_code(), Some(0));
    }
}

#[test]
fn stalled_connections_time_out() {
    let on = TestStore::sqlite();
    let site = Site::start(&on, "serve");
    for mut stream in [0, 1, 2, 3].map(|kind| stalled(&site, kind)) {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        assert!(stream.read_to_end(&mut Vec::new()).is_ok());
    }
}
