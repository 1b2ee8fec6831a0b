//! What a source holds, in memory and in the store, when large messages follow small ones.

use redrive_testbed::TestStore;

use super::*;

/// Enough for batches to reach their full count.
pub(super) const SMALL: usize = 1500;
pub(super) const LARGE: usize = 80;
const LARGE_MIB: usize = 4;

on_brokers!([amqp, quorum, stream][a_run_of_large_messages_is_not_held_whole]);

pub(super) fn small_then_large() -> Vec<Wire> {
    let padding = |number| " ".repeat(if number < SMALL { 0 } else { LARGE_MIB << 20 });
    (0..SMALL + LARGE).map(|number| Wire::new(padding(number) + Wire::job(number).text())).collect()
}

/// A source that held the whole run would need at least twice this bound.
pub(super) fn import_within_bounds(on: &TestStore, url: &str, count: usize) {
    let peak = on.start(&format!("dead import --from {url}")).peak_until_end();
    assert!(peak < (LARGE * LARGE_MIB / 2) as u64, "{peak} MB");
    assert_eq!(on.counts()[3], count as u64);
}

fn a_run_of_large_messages_is_not_held_whole(on: &TestBroker) {
    on.peer.put(&small_then_large());
    import_within_bounds(on, &on.peer.url(), SMALL + LARGE);
    assert_eq!(on.peer.left(), 0);
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn small_messages_that_are_done_do_not_hide_the_size_of_the_backlog() {
    let on = TestBroker::stream();
    on.configure("max_backlog_bytes = 8000000", "", "");
    on.put_jobs(0..SMALL);
    let worker = on.start("work");
    worker.wait_for("reading", 1);
    until(|| on.counts()[4] == SMALL as u64);
    on.ok("pause default");
    let large =
        |number| Wire::new(Wire::job(number).text().replace(']', &format!(",\"{}\"]", "x".repeat(1 << 20))));
    on.peer.put(&Vec::from_iter((SMALL..SMALL + 40).map(large)));
    until(|| source_states(&on) == ["full"] || on.peer.left() == 0);
    // The limit, and one batch.
    assert!((8..=12).contains(&on.counts()[1]), "{:?}", on.counts());
}
