//! What a `pipe` process may say beside its outcome.

use redrive_testbed::TestStore;

use crate::rig::*;

redrive_testbed::on_every_store!(
    a_checkpoint_outlasts_every_end_of_an_attempt,
    a_checkpoint_outlasts_the_worker,
    a_checkpoint_outlasts_cancel_export_import_and_replay,
    a_checkpoint_past_the_limit_fails_its_message,
    saving_checkpoints_does_not_hide_a_message_that_kills_workers,
    an_answer_overrides_the_policy,
    an_answer_stops_the_worker,
);

const WORK: &str = "work --pipe 'exec python3 h.py' --delay 1ms";

/// In these lines, `save` saves a checkpoint at once, and `seen` has been told the one that came.
fn write_handler(on: &TestStore, body: &str) {
    let start = "save = lambda value: print(json.dumps({'id': m['id'], 'checkpoint': value}), flush=True)
with open('seen', 'a') as seen: print(m['replays'], m['attempt'], json.dumps(m.get('checkpoint')), file=seen)";
    on.write("h.py", pipe_script(&format!("{start}\n{body}")));
}

fn send(on: &TestStore) -> String {
    on.json("send job 0")["id"].as_str().unwrap().into()
}

fn a_checkpoint_outlasts_every_end_of_an_attempt(on: &TestStore) {
    send(on);
    write_handler(
        on,
        "if m['attempt'] == 1: outcome = 'retry'; more = {'checkpoint': {'private': [1]}}
if m['attempt'] == 2: [save(f'private {n}') for n in range(200)]; os._exit(1)
if m['attempt'] == 3: save('private hang'); time.sleep(600)
if m['attempt'] == 4: outcome = 'retry'; more = {'checkpoint': None}",
    );
    let output = on.ok(&format!("{WORK} --timeout 3s --until-empty"));
    assert_eq!(
        on.read("seen"),
        "0 1 null\n0 2 {\"private\": [1]}\n0 3 \"private 199\"\n0 4 \"private hang\"\n0 5 \"private hang\"\n"
    );
    assert!(!(output.stdout + &output.stderr).contains("private"));
}

fn a_checkpoint_outlasts_the_worker(on: &TestStore) {
    let id = send(on);
    write_handler(on, "n = m.get('checkpoint', 0)\nif n < 2: save(n + 1); time.sleep(600)");
    for (signal, saved) in [(Signal::KILL, "1"), (Signal::TERM, "2")] {
        let worker = on.start(&format!("{WORK} --lease 2s --grace 1ms --timeout none"));
        until(|| on.json(&format!("show {id}"))["checkpoint"] == saved);
        worker.signal(signal);
        worker.exit_code();
    }
    on.ok(&format!("{WORK} --until-empty"));
    assert_eq!(on.read("seen"), "0 1 null\n0 1 1\n0 1 2\n");
}

fn a_checkpoint_outlasts_cancel_export_import_and_replay(on: &TestStore) {
    let id = send(on);
    write_handler(
        on,
        "if not m['replays']: outcome = 'retry'; more = {'checkpoint': ['half'], 'after_ms': 3600000}",
    );
    on.ok(&format!("{WORK} --max-messages 1"));
    on.ok("cancel --all --yes");
    assert!(on.ok(&format!("show {id}")).stdout.contains("checkpoint [\"half\"]"));
    let export = on.ok("dead export").stdout;
    on.write("export.jsonl", &export);
    on.ok("dead delete --all --yes");
    on.ok("dead import export.jsonl");
    assert_eq!(on.ok("dead export").stdout, export);
    on.ok("dead replay --all --yes --now");
    on.ok(&format!("{WORK} --until-empty"));
    assert_eq!(on.read("seen"), "0 1 null\n1 1 [\"half\"]\n");

    on.write("large.jsonl", export.replace("half", &"x".repeat(65_536)));
    assert!(on.run("dead import large.jsonl").stderr.contains("the limit is 64 KiB"));
}

fn a_checkpoint_past_the_limit_fails_its_message(on: &TestStore) {
    let id = send(on);
    write_handler(on, "save('x' * 65534); save('y' * 65535)");
    on.ok(&format!("{WORK} --until-empty"));
    let letter = on.json(&format!("dead show {id}"));
    assert!(letter["error"].as_str().unwrap().contains("65537 bytes and the limit is 64 KiB"));
    assert_eq!(letter["checkpoint"], format!("\"{}\"", "x".repeat(65_534)));
}

fn saving_checkpoints_does_not_hide_a_message_that_kills_workers(on: &TestStore) {
    let id = send(on);
    write_handler(on, "save(m.get('checkpoint', 0) + 1); time.sleep(600)");
    for crash in 1..=5 {
        let _worker = on.start(&format!("{WORK} --lease 1s"));
        until(|| on.json(&format!("show {id}"))["checkpoint"] == crash.to_string().as_str());
    }
    on.ok(&format!("{WORK} --until-empty"));
    assert_eq!(on.json("dead list")["reason"], "crashed");
}

fn an_answer_overrides_the_policy(on: &TestStore) {
    on.send_numbers(3, "");
    write_handler(
        on,
        "outcome = 'retry' if m['attempt'] < 6 else 'permanent'; more = {'attempts': [0, 1, 4][payload], 'delay_ms': 1}",
    );
    on.ok("work --pipe 'python3 h.py' --attempts 2 --delay 1h --until-empty");
    let mut dead = on.lines("dead export");
    dead.sort_by_key(|letter| letter["payload"].to_string());
    let ends = dead.iter().map(|letter| json!([letter["attempts"], letter["reason"]]));
    assert_eq!(Value::from_iter(ends), json!([[6, "permanent"], [1, "exhausted"], [4, "exhausted"]]));
}

fn an_answer_stops_the_worker(on: &TestStore) {
    on.send_numbers(10, "");
    write_handler(on, "more = {'stop': payload == 2}");
    on.ok(&format!("{WORK} --concurrency 1"));
    assert_eq!(on.counts(), [0, 7, 0, 0, 3]);
}
