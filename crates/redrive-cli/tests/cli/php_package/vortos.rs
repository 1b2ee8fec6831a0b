//! `Redrive\Vortos`.

use super::*;

const SCRIPT: &str = "vortos.php";
const TARGET: &str = "x-vortos-target-handler";

fn ask(on: &TestStore, arguments: &[&str]) -> String {
    php(on, &[&[&*format!("{PHP}/{SCRIPT}")], arguments].concat())
}

fn event(type_name: &str, id: &str, payload: Value) -> Value {
    let headers = json!({ "payload_type": type_name, "event_id": id, "correlation_id": "", "causation_id": "", "trace_id": "" });
    json!({ "type": type_name, "payload": payload, "headers": headers })
}

fn order(id: &str, mut payload: Value) -> Value {
    payload["order"] = id.into();
    event("order.placed.v2", id, payload)
}

/// As `vortos:dlq:replay` sends it.
fn replay(mut event: Value, handler: &str, signed_for: &str) -> Value {
    event["headers"][TARGET] = handler.into();
    event["headers"]["x-vortos-replay-sig"] = ask(&TestStore::sqlite(), &["sign", signed_for]).into();
    event
}

fn with(events: &[Value]) -> TestStore {
    let on = application("vortos.php orders", "");
    send(&on, events);
    on
}

/// All that the application has recorded, which must be what it records under the real Vortos.
#[track_caller]
fn runs_as_in_vortos(on: &TestStore) -> Vec<String> {
    let runs = take_runs(on);
    if ask(on, &["library"]) == "real" {
        assert_eq!(runs, take_runs(&under_own_worker(on, SCRIPT)));
    }
    runs
}

fn calls(runs: &[String]) -> Vec<&str> {
    runs.iter().filter_map(|line| line.strip_prefix("run ")).collect()
}

#[test]
fn each_handler_has_the_consumers_retries_with_middleware_and_hooks() {
    let on = with(&[order("a", json!({ "charge": 3, "mail": 1 }))]);
    assert_eq!(work(&on), [0, 0, 1]);
    let expected = "before charge
        begin, run charge a, after charge attempt_failed 1
        begin, run charge a, after charge attempt_failed 2
        begin, run charge a, after charge attempt_failed 3
        log Message dead-lettered, produce orders.dlq, after charge dead_lettered 3
        before mail
        begin, run mail a, after mail attempt_failed 1
        begin, run mail a, commit, after mail succeeded_retried 2
        consumed";
    assert_eq!(runs_as_in_vortos(&on), Vec::from_iter(expected.split([',', '\n']).map(str::trim)));
    assert_dead(&on.json("dead list"), "exhausted", "RuntimeException", "charge: charge is down");
    assert!(!on.folder().join("failed-rows").exists());

    on.ok("dead replay --all --yes");
    assert_eq!((work(&on), calls(&take_runs(&on))), ([1, 0, 0], vec!["charge a"]));
}

#[test]
fn a_retry_waits_in_the_store_for_its_own_consumers_delay() {
    let on = application("vortos.php slow.orders", "");
    send(&on, &[order("a", json!({ "charge": 1 }))]);
    let (waiting, minutes) = first_retry(&on);
    assert!(minutes >= 60, "{waiting}");
}

#[test]
fn an_event_runs_in_any_version_and_once() {
    let on = with(&[
        event("order.placed.v1", "a", json!({ "number": 7 })),
        event("order.placed.v3", "b", json!({ "order": "b" })),
        order("b", json!({})),
    ]);
    assert_eq!(work(&on), [3, 0, 0]);
    assert_eq!(calls(&runs_as_in_vortos(&on)), ["charge order-7", "mail order-7", "charge b", "mail b"]);
}

#[test]
fn what_vortos_rejects_is_kept_and_its_payload_is_not_logged() {
    let on = with(&[
        event("order.lost.v1", "a", json!({})),
        event("order.placed.v2", "b", json!({ "order": ["card-number"] })),
        event("order.viewed.v1", "c", json!({})),
    ]);
    let output = on.ok("work --until-empty");
    assert!(!output.stderr.contains("card-number") && runs_as_in_vortos(&on).is_empty(), "{}", output.stderr);
    let dead = on.lines("dead list");
    assert_dead(&dead[0], "permanent", "Vortos", "Unknown wire contract");
    assert_dead(&dead[1], "permanent", "TypeError", "$order");
    assert_eq!((dead.len(), &on.json("stats")["queues"][0]["discarded"]), (2, &json!(1)));
}

#[test]
fn a_replay_runs_only_its_target_if_vortos_signed_it() {
    let on = with(&[
        replay(order("a", json!({ "mail": 1 })), "mail", "mail"),
        replay(order("b", json!({ "charge": 3 })), "mail", "charge"),
    ]);
    assert_eq!(work(&on), [1, 0, 1]);
    assert_eq!(
        calls(&runs_as_in_vortos(&on)),
        ["mail a", "mail a", "charge b", "charge b", "charge b", "mail b"]
    );
    on.ok("dead replay --all --yes");
    assert_eq!((work(&on), calls(&take_runs(&on))), ([1, 0, 0], vec!["charge b"]));
}

#[test]
fn an_imported_letter_runs_only_the_handler_that_failed_it() {
    let letter = |id, handler: &str| {
        let mut letter = order(id, json!({}));
        letter["headers"][TARGET] = handler.into();
        letter
    };
    let on = with(&[letter("a", "mail"), letter("b", "renamed")]);
    on.ok("work --exec 'exit 65' --until-empty");
    on.ok("dead replay --all --yes");
    assert_eq!((work(&on), calls(&take_runs(&on))), ([1, 0, 1], vec!["mail a"]));
    assert_dead(&on.json("dead list"), "permanent", "Vortos", r#"no handler "renamed""#);
}

#[test]
fn a_replay_past_the_limit_is_kept() {
    let mut event = replay(order("a", json!({})), "mail", "mail");
    event["headers"]["x-vortos-global-replays"] = "11".into();
    let on = with(&[event]);
    assert_eq!((work(&on), calls(&runs_as_in_vortos(&on))), ([0, 0, 1], Vec::new()));
    assert_dead(&on.json("dead list"), "permanent", "Vortos", "more than 10 times");
}

#[test]
fn a_handler_whose_process_was_killed_runs_again_and_the_earlier_one_does_not() {
    let on = with(&[order("a", json!({ "mail": -1 }))]);
    assert_eq!((work(&on), calls(&take_runs(&on))), ([1, 0, 0], vec!["charge a", "mail a", "mail a"]));
}

#[test]
fn an_error_outside_the_handlers_is_retried() {
    let on = application("vortos.php orders", "");
    on.ok(r#"send order.placed.v2 '{"order":"a"}'"#);
    on.write("cache-is-down", "");
    assert_eq!(work(&on), [0, 0, 1]);
    assert_dead(&on.json("dead list"), "exhausted", "RuntimeException", "the cache is down");
    std::fs::remove_file(on.folder().join("cache-is-down")).unwrap();
    on.ok("dead replay --all --yes");
    assert_eq!((work(&on), calls(&take_runs(&on))), ([1, 0, 0], vec!["charge a", "mail a"]));
}

#[cfg(feature = "kafka")]
#[test]
fn the_config_has_each_kafka_consumer_and_no_password() {
    let on = TestStore::sqlite();
    let config = ask(&on, &["config"]);
    for part in [
        r#"url = "kafka://127.0.0.1:1,127.0.0.1:2/orders?group=billing%20%26%20co""#,
        "security.protocol=sasl_ssl&sasl.mechanism=PLAIN&sasl.username=shop",
        "[queues.\"slow.orders\"]\nconcurrency = 4",
        "redrive:consume 'slow.orders'",
        "attempts = 6",
    ] {
        assert!(config.contains(part), "{part}: {config}");
    }
    assert!(!config.contains("open-sesame") && !config.contains("inline"), "{config}");
    on.write("redrive.toml", config);
    let output = run(on.command("work --check").env("KAFKA_PASSWORD", "a"));
    assert_eq!(output.code, Some(0), "{}", output.stderr);
}

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn the_package_that_the_manifest_names_adds_both_commands() {
    let on = with(&[order("a", json!({}))]);
    let console = format!("{PHP}/vortos-console.php");
    assert_eq!(php(&on, &[&console, "redrive:config"]), ask(&on, &["config"]));
    on.ok(&format!("work --pipe 'php {console} redrive:consume orders' --until-empty"));
    assert_eq!(calls(&take_runs(&on)), ["charge a", "mail a"]);
}
