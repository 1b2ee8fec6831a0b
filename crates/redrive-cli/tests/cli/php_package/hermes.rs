//! `Redrive\Hermes`.

use super::*;

const SCRIPT: &str = "hermes.php";

fn message(type_name: &str, id: &str, payload: Value) -> Value {
    json!({ "type": type_name, "key": id, "payload": payload })
}

fn with(messages: &[Value]) -> TestStore {
    let on = application(SCRIPT, "");
    send(&on, messages);
    on
}

/// `5`, `6` or `stand-in`.
fn library(on: &TestStore) -> String {
    php(on, &[&format!("{PHP}/{SCRIPT}"), "library"])
}

/// Checks the handlers' runs, and that the real Hermes makes the same runs and logs the same.
#[track_caller]
fn assert_as_in_hermes(on: &TestStore, runs: &[&str]) {
    assert_eq!(take_runs(on), runs);
    if library(on) != "stand-in" {
        let own = under_own_worker(on, SCRIPT);
        assert_eq!(take_runs(&own), runs);
        assert_eq!(own.read("log"), on.read("log"));
    }
}

#[test]
fn a_handler_that_has_not_opted_in_runs_once_and_has_the_logger() {
    let on = with(&[
        message("plain", "p", json!({ "a": 9 })),
        message("plain", "q", json!({ "a": "false" })),
        message("nobody", "r", json!(null)),
    ]);
    assert_eq!(work(&on), [0, 2, 1]);
    assert_as_in_hermes(&on, &["p a 0", "q a 0"]);
    assert_dead(&on.json("dead list"), "permanent", "RuntimeException", r"App\Plain: a is down");
    assert_eq!(
        Vec::from_iter(on.read("log").lines().take(3)),
        [
            "info Start handle message #p (plain) id,created,type,payload,retries,execute_at",
            "debug from a ",
            r"error Handler App\Plain throws exception - a is down error,message,exception",
        ]
    );
}

#[test]
fn max_retry_takes_the_place_of_the_policys_attempts() {
    let on = with(&[message("retrying", "p", json!({ "a": 99 }))]);
    on.write("redrive.toml", on.read("redrive.toml").replace("delay = '1ms'", "delay = '1ms', factor = 1"));
    assert_eq!(work(&on), [0, 0, 1]);
    let runs = Vec::from_iter((0..=30).map(|retries| format!("p a {retries}")));
    assert_as_in_hermes(&on, &Vec::from_iter(runs.iter().map(String::as_str)));
    assert_dead(&on.json("dead list"), "exhausted", "RuntimeException", "a is down");
}

#[test]
fn can_retry_is_asked_with_the_message_and_the_exception() {
    let on = with(&[message("veto", "p", json!({ "a": 9 }))]);
    if library(&on) == "5" {
        // It has no such interface, so the application has no such handler.
        return assert_eq!(work(&on), [0, 1, 0]);
    }
    assert_eq!(work(&on), [0, 0, 1]);
    assert_as_in_hermes(&on, &["p a 0", "asked 0: a is down", "p a 1", "asked 1: a is down"]);
    assert_dead(&on.json("dead list"), "permanent", "RuntimeException", "a is down");
}

#[test]
fn handlers_run_in_their_order() {
    let on = with(&[message("several", "p", json!({ "a": 1 })), message("several", "q", json!({}))]);
    assert_eq!(work(&on), [1, 0, 1]);
    assert_as_in_hermes(&on, &["p a 0", "p b 0", "p c 0", "q a 0", "q b 0", "q c 0"]);
}

#[test]
fn a_retry_or_a_replay_runs_only_the_handlers_that_failed() {
    let on = with(&[message("several", "p", json!({ "a": 1, "b": 1 }))]);
    assert_eq!(work(&on), [0, 0, 1]);
    assert_eq!(take_runs(&on), ["p a 0", "p b 0", "p c 0", "p b 1"]);
    assert_dead(&on.json("dead list"), "permanent", "RuntimeException", "a is down");
    on.ok("dead replay --all --yes");
    assert_eq!((work(&on), take_runs(&on)), ([1, 0, 0], vec!["p a 0".into()]));
}

#[test]
fn a_crash_repeats_no_earlier_handler() {
    let on = with(&[message("several", "p", json!({ "c": "kill" }))]);
    assert_eq!(work(&on), [1, 0, 0]);
    assert_eq!(take_runs(&on), ["p a 0", "p b 0", "p c 0", "p c 1"]);
}

#[test]
fn after_a_shutdown_a_new_process_takes_the_next_message() {
    let on = with(&[
        message("plain", "p", json!({ "a": "deploy" })),
        message("plain", "q", json!({ "a": "pid" })),
    ]);
    assert_eq!(work(&on), [2, 0, 0]);
    assert_eq!(take_runs(&on), ["p a 0", "q a 0"]);
    assert_ne!(on.read("pid"), on.read("shutdown"));
}

#[test]
fn tracy_gets_a_handlers_exception() {
    let on = with(&[message("plain", "p", json!({ "a": 1 }))]);
    on.write("tracy", "");
    // Only the stand-in is turned on by that file.
    assert_eq!(run(on.command("work --until-empty").env_remove("REDRIVE_TEST_VENDOR")).code, Some(0));
    assert_eq!(on.read("tracy"), "exception: a is down\n");
}

#[test]
fn a_payload_that_is_not_json_reaches_no_handler() {
    let on = application(SCRIPT, "");
    on.ok("send plain '{'");
    assert_eq!((work(&on), take_runs(&on)), ([0, 0, 1], Vec::new()));
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_message_from_redis_keeps_its_id_times_and_retries() {
    let server = TestStore::redis();
    let on = application(SCRIPT, &format!("[sources.s]\nurl = '{}'\nformat = 'hermes'", server.url()));
    let body = r#"{"message":{"id":"p","type":"retrying","created":1700000000.972861,"payload":{"a":"times"},
        "execute_at":1700000060.25,"retries":7}}"#;
    let mut redis = redis::Client::open(server.url()).unwrap();
    redis::cmd("ZADD").arg(&["hermes_schedule", "1700000060.25", body]).exec(&mut redis).unwrap();
    assert_eq!((work(&on), take_runs(&on)), ([1, 0, 0], vec!["p a 7".into()]));
    assert_eq!(on.read("times"), "[1700000000.972861,1700000060.25]");
}
