use super::*;

redrive_testbed::on_every_store!(
    a_command_that_is_cut_off_gets_to_clean_up,
    a_command_whose_lease_is_lost_gets_to_clean_up,
    a_retry_never_runs_beside_the_old_process,
    a_slow_start_is_not_charged_to_a_message,
    children_end_with_their_process,
);

const CLEANS_UP: &str = "read -r _; trap 'echo cleaned >> trail; exit 0' TERM; echo fetching rates; while :; do sleep 1 & wait; done";

fn a_command_that_is_cut_off_gets_to_clean_up(on: &TestStore) {
    on.write("h.sh", CLEANS_UP);
    for kind in ["exec", "pipe"] {
        on.ok("send job");
        let worker = on.start(&format!("work --{kind} 'sh h.sh' --grace 1ms"));
        worker.wait_for("fetching rates", 1);
        worker.signal(Signal::TERM);
        assert_eq!(worker.exit_code(), Some(0));
        assert_unspent(on, 1);

        on.ok(&format!("work --{kind} 'sh h.sh' --timeout 3s --attempts 1 --until-empty"));
        assert_eq!(on.json("dead export")["error"], "the handler did not finish in 3s\nfetching rates");
        on.ok("dead delete --all --yes");
    }
    assert_eq!(on.read("trail"), "cleaned\n".repeat(4));
}

fn a_command_whose_lease_is_lost_gets_to_clean_up(on: &TestStore) {
    on.write("h.sh", CLEANS_UP);
    on.ok("send job");
    let frozen = on.start("work --exec 'sh h.sh' --lease 1s");
    frozen.wait_for("fetching rates", 1);
    on.between_writes(|| {
        frozen.signal(Signal::STOP);
        frozen.wait_until_frozen();
    });
    on.ok("work --exec true --until-empty");
    frozen.signal(Signal::CONT);
    until(|| on.read("trail") == "cleaned\n");
}

fn a_retry_never_runs_beside_the_old_process(on: &TestStore) {
    // The lock is held by a child that ignores SIGTERM, and outlives the shell.
    on.write("h.sh", "read -r _; flock -n lock sh -c 'trap \"\" TERM; echo locked >> trail; sleep 600'");
    for kind in ["exec", "pipe"] {
        on.ok("send job");
        on.ok(&format!("work --{kind} 'sh h.sh' --timeout 3s --attempts 2 --delay 1ms --until-empty"));
    }
    assert_eq!(on.read("trail"), "locked\n".repeat(4));
}

fn a_slow_start_is_not_charged_to_a_message(on: &TestStore) {
    on.send_numbers(2, "");
    on.fails("work --pipe 'sleep 600' --start-timeout 100ms --attempts 1", 1, "read no message in 100ms");
    assert_unspent(on, 2);
    on.write("h.sh", shell_pipe(""));
    let summary = on.json("work --pipe 'sleep 4; sh h.sh' --timeout 3s --attempts 1 --until-empty");
    assert_eq!(summary["done"], 2);
}

fn children_end_with_their_process(on: &TestStore) {
    on.write("idle.sh", shell_pipe("exec < /dev/null"));
    for handler in ["--pipe 'read -r _; FORK; exit 1'", "--pipe 'FORK; sh idle.sh'", "--exec 'FORK'"] {
        on.ok("send job");
        let handler = handler.replace("FORK", "sleep 600 & echo child $!");
        let worker = on.start(&format!("work {handler} --attempts 1"));
        let child = worker.wait_for("child ", 1).remove(0);
        until(|| is_gone(child.trim_start_matches("child ")));
        until(|| on.counts()[..3] == [0; 3]);
    }
}

#[test]
fn a_daemon_in_a_session_of_its_own_stays_and_holds_nothing_up() {
    let on = TestStore::sqlite();
    on.ok("send job");
    on.write(
        "h.sh",
        "setsid sh -c 'echo $$ > daemon; exec sleep 600' & until [ -s daemon ]; do sleep 0.05; done",
    );
    assert_eq!(on.json("work --exec 'sh h.sh' --until-empty")["done"], 1);
    assert!(!is_gone(&on.read("daemon")));
    signal(on.read("daemon").trim(), Signal::KILL);
}

#[test]
fn as_pid_1_it_reaps_orphans_and_passes_signals_and_exit_codes_on() {
    let on = TestStore::sqlite();
    let user = if rustix::process::geteuid().is_root() { "" } else { "--user --map-root-user" };
    let unshare = format!("unshare {user} --pid --fork --kill-child");
    on.send_numbers(5, "");
    let line = "work --exec 'sleep 30 | cat' --timeout 500ms --attempts 1";
    let worker = Running::start(&mut on.under(&unshare, line));
    worker.wait_for("dead-lettered", 5);
    let init = children(&worker.id()).remove(0);
    until(|| children(&init).iter().all(|child| !is_gone(child)));
    signal(&init, Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(run(&mut on.under(&unshare, "work --exec ' '")).code, Some(2));
}
