//! The worker as a process: its children, its output, its resources and its signals.

mod children;
mod output;
mod resources;
mod signals;

use redrive_testbed::TestStore;

use crate::rig::*;

/// Checks that so many messages are ready, and that none has spent an attempt.
#[track_caller]
fn assert_unspent(on: &TestStore, count: u64) {
    assert_eq!(on.counts()[..4], [0, count, 0, 0]);
    assert!(on.lines("list").iter().all(|message| message["attempts"] == 0));
}

/// A `pipe` handler in shell that runs this for each message, and answers that it is done.
fn shell_pipe(body: &str) -> String {
    format!(
        "while read -r line; do\n{body}\nid=${{line#*\\\"id\\\":}}; echo \"{{\\\"id\\\":${{id%%,*}},\\\"outcome\\\":\\\"done\\\"}}\"\ndone\n"
    )
}

#[cfg(feature = "amqp")]
#[test]
fn a_batch_that_ends_while_a_source_cannot_read_fails() {
    let on = TestStore::sqlite();
    // It accepts connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    on.write("redrive.toml", format!("[sources.orders]\nurl = 'amqp://127.0.0.1:{port}?queue=orders'"));
    let line = "work --exec true --until-empty";
    let hanging = on.start(line);
    let connection = silent.accept().unwrap();
    // A source has a second to connect.
    std::thread::sleep(std::time::Duration::from_secs(2));
    hanging.signal(Signal::TERM);
    hanging.wait_for("the source \"orders\" cannot read", 1);
    assert_eq!(hanging.exit_code(), Some(1));

    drop(connection);
    std::thread::spawn(move || silent.incoming().for_each(drop));
    let failing = on.start(line);
    failing.wait_for("the source is failing", 1);
    failing.signal(Signal::TERM);
    failing.wait_for("the source \"orders\" cannot read", 1);
    assert_eq!(failing.exit_code(), Some(1));
}
