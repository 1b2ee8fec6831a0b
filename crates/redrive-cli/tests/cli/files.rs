use redrive_testbed::TestStore;

use crate::rig::*;

redrive_testbed::on_every_store!(
    a_file_reads_the_same_however_it_was_saved,
    one_bad_line_sends_none,
    a_line_may_be_a_whole_message
);

/// The text as various editors would save it.
pub(crate) fn variants(text: &str) -> [Vec<u8>; 6] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        format!("\n{}", text.replace('\n', " \n\t\n")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

fn payloads(on: &TestStore) -> Vec<String> {
    on.ok("cancel --all --yes");
    let payloads =
        on.lines("dead export").iter().map(|letter| letter["payload"].as_str().unwrap().into()).collect();
    on.ok("dead delete --all --yes");
    payloads
}

fn a_file_reads_the_same_however_it_was_saved(on: &TestStore) {
    let lines = [r#"{"b": 1.10, "a":"ž\u00e9\/𝄞"}"#, "123456789012345678901234567890", "null", r#""""#];
    for file in variants(&(lines.join("\n") + "\n")) {
        on.write("in.jsonl", file);
        assert_eq!(on.json("send job --file in.jsonl"), json!({ "sent": 4, "duplicates": 0 }));
        assert_eq!(payloads(on), lines);
    }
    run(on.command("send job --file -").stdin(std::fs::File::open(on.folder().join("in.jsonl")).unwrap()));
    assert_eq!(payloads(on), lines);
}

fn one_bad_line_sends_none(on: &TestStore) {
    on.ok("migrate");
    let too_large = format!(r#"{{"type":"t","payload":"{}"}}"#, "x".repeat(16 << 20));
    for (bad, words) in [
        (&b"{\"type\":\"t\",\"payload\":{"[..], "not valid JSON"),
        (b"{\"type\":\"t\"} {}", "not valid JSON"),
        (b"{\"type\":\"t\",\"payload\":\"\xe9\"}", "the text is not UTF-8"),
        (b"{\0\"\0t\0", "the text is not UTF-8"),
        (b"[\"t\", 1]", "not a JSON object"),
        (b"{\"payload\":1}", "missing field `type`"),
        (b"{\"type\":\"t\",\"dealy\":\"1s\"}", "unknown field `dealy`"),
        (b"{\"type\":\"t\",\"delay\":5}", "not a duration"),
        (b"{\"type\":\"t\",\"delay\":\"11y\"}", "the message is due more than 10 years"),
        (b"{\"type\":\"t\",\"at\":\"02/01/2027\"}", "not a time"),
        (b"{\"type\":\"t\",\"priority\":32768}", "the priority is out of range"),
        (b"{\"type\":\"t\",\"key\":\"\"}", "the key is empty"),
        (too_large.as_bytes(), "the payload is 16777218 bytes"),
        (&vec![b'['; 30 << 20], "the line is too long"),
    ] {
        on.write(
            "in.jsonl",
            ["{\"type\":\"t\",\"payload\":1}\r\n".repeat(1200).as_bytes(), b"\n", bad].concat(),
        );
        on.fails("send --file in.jsonl", 2, &format!("in.jsonl, line 1202: {words}"));
    }
    on.fails("send job --file missing.jsonl", 2, "cannot read missing.jsonl");
    assert_eq!(on.json("stats")["queues"], json!([]));
}

fn a_line_may_be_a_whole_message(on: &TestStore) {
    let full = r#"{"Type":"a","payload": { "x" : 1e3 } ,"queue":"q","at":"2031-02-03 04:05:06.007+01:00","priority":-2,"key":7,"order_key":"o","headers":{"h":"1"}}"#;
    on.write(
        "in.jsonl",
        [full, full, r#"{"type":"b","payload":null,"key":null}"#, r#"{"type":"c","payload_base64":"/wA="}"#]
            .join("\n"),
    );
    assert_eq!(
        on.json("send --file in.jsonl --queue z --header h=0 --header g=0"),
        json!({ "sent": 3, "duplicates": 1 })
    );
    let shown: Vec<_> =
        on.lines("list").iter().map(|message| on.json(&format!("show {}", message["id"]))).collect();
    let fields = ["payload", "queue", "due_at", "priority", "key", "order_key", "headers", "state"]
        .map(|name| &shown[0][name]);
    assert_eq!(
        json!(fields),
        json!([r#"{ "x" : 1e3 }"#, "q", "2031-02-03T03:05:06.007Z", -2, "7", "o", { "g": "0", "h": "1" }, "waiting"])
    );
    assert_eq!(
        json!([shown[1]["payload"], shown[1]["queue"], shown[2]["payload_base64"]]),
        json!(["null", "z", "/wA="])
    );
}
