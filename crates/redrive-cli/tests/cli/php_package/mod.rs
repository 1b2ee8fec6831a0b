//! The Composer package, apart from its Symfony bundle.
//!
//! Hermes and Vortos are stand-ins, unless `REDRIVE_TEST_VENDOR` names a `vendor` folder that has them. The tests then
//! also run their messages under the library's own worker, and compare.

#[cfg(feature = "web")]
mod client;
mod hermes;
mod vortos;
mod worker;

use std::process::Command;

use redrive_testbed::TestStore;

use crate::rig::*;

const PHP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/php_package/php");

/// A store whose one handler is this script with its arguments, and has these settings.
fn application(script: &str, settings: &str) -> TestStore {
    let on = TestStore::sqlite();
    let handler = format!("[handlers.app]\npipe = 'php {PHP}/{script}'\n{settings}");
    on.write(
        "redrive.toml",
        format!("[worker]\nconcurrency = 1\nretry = {{ attempts = 2, delay = '1ms' }}\n{handler}"),
    );
    on
}

/// What PHP prints, when it is run in the store's folder.
#[track_caller]
fn php(on: &TestStore, arguments: &[&str]) -> String {
    let output = run(Command::new("php").args(arguments).current_dir(on.folder()));
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    output.stdout
}

/// Sends whole messages that run one after another, and leaves them in the file `messages`.
fn send(on: &TestStore, messages: &[Value]) {
    let line = |message: &Value| {
        let mut message = message.clone();
        message["order_key"] = "all".into();
        format!("{message}\n")
    };
    on.write("messages", String::from_iter(messages.iter().map(line)));
    on.ok("send --file messages --file-format jsonl");
}

/// Runs the queue until it is empty. Returns how many were done, discarded and dead.
#[track_caller]
fn work(on: &TestStore) -> [u64; 3] {
    // What the handler prints comes before the summary.
    let printed = on.ok("work --until-empty --json").stdout;
    let summary: Value = serde_json::from_str(&printed[printed.rfind('{').unwrap()..]).unwrap();
    ["done", "discarded", "dead"].map(|name| summary[name].as_u64().unwrap())
}

/// The lines that the application has recorded since the last call.
fn take_runs(on: &TestStore) -> Vec<String> {
    let runs = on.read("runs").lines().map(String::from).collect();
    on.write("runs", "");
    runs
}

/// Runs the messages that were sent under the library's own worker, in a new folder.
fn under_own_worker(on: &TestStore, script: &str) -> TestStore {
    let own = TestStore::sqlite();
    own.write("messages", on.read("messages"));
    php(&own, &[&format!("{PHP}/{script}"), "own"]);
    own
}

#[track_caller]
fn assert_dead(letter: &Value, reason: &str, kind: &str, words: &str) {
    let is_same = letter["reason"] == reason && letter["error_kind"] == kind;
    assert!(is_same && letter["error"].as_str().unwrap().contains(words), "{letter}");
}

/// The one message that waits, once its first attempt has failed, and the minutes until it is due.
fn first_retry(on: &TestStore) -> (Value, i64) {
    let _worker = on.start("work");
    until(|| on.counts()[0] == 1);
    let waiting = on.json("list");
    let [sent, due] = [&on.json(&format!("show {}", waiting["id"]))["sent_at"], &waiting["due_at"]]
        .map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    (waiting, due.duration_since(sent).as_mins())
}
