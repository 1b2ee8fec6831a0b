//! The store's clock is set back.

use redrive_testbed::{SteppedClock, TestStore};

use crate::rig::*;

redrive_testbed::on_every_store!(work_with_no_due_time_goes_on_and_the_worker_says_so);

fn work_with_no_due_time_goes_on_and_the_worker_says_so(on: &TestStore) {
    let clock = SteppedClock::build();
    on.use_clock(&clock);
    // A server's clock is set alone. SQLite's is that of its clients.
    let command = |line: &str| {
        let mut command = on.command(line);
        command.envs(clock.env().into_iter().filter(|_| on.url().starts_with("sqlite")));
        command
    };
    on.ok("send job --queue unserved");
    on.send_numbers(4, "--order-key k");
    let crashing =
        Running::start(&mut command("work --exec 'echo started; sleep 600' --rate 20/s --lease 2s"));
    crashing.wait_for("started", 1);
    let worker = Running::start(&mut command(
        "work --exec 'echo ran $(cat)' --queue default --queue probe --rate 20/s",
    ));
    on.ok("send job probe --queue probe");
    worker.wait_for("ran probe", 1);

    drop(crashing);
    clock.set(-3600);
    let mut ran = Vec::new();
    let mut is_said = false;
    while ran.len() < 4 || !is_said {
        let line = worker.wait_for("", 1).remove(0);
        is_said |= line.contains("clock has been set back");
        ran.extend(line.strip_prefix("ran ").map(String::from));
    }
    assert_eq!(ran, ["0", "1", "2", "3"]);
    let stats: Value = serde_json::from_str(&run(&mut command("stats --json")).stdout).unwrap();
    assert_eq!(
        (&stats["queues"][2]["name"], &stats["queues"][2]["oldest_ready_ms"]),
        (&json!("unserved"), &json!(0))
    );
}
