use super::*;

redrive_testbed::on_every_store!(a_signal_to_every_process_spends_nothing);

const WAITS: &str = "work --exec 'echo started; until [ -e go ]; do sleep 0.05; done'";
/// With no terminal, as under a service manager, and whatever signals the tests' own parent ignores.
const SERVICE: &str = "setsid env --default-signal";

#[test]
fn each_platforms_stop_signal_is_graceful() {
    for stop in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::WINCH] {
        let on = TestStore::sqlite();
        on.ok("send job");
        let worker = Running::start(&mut on.under(SERVICE, WAITS));
        worker.wait_for("started", 1);
        worker.signal(stop);
        worker.wait_for("stopping", 1);
        on.write("go", "");
        assert_eq!((worker.exit_code(), on.counts()[4]), (Some(0), 1), "{stop:?}");

        #[cfg(feature = "web")]
        {
            let server = Running::start(&mut on.under(SERVICE, "serve --listen 0"));
            server.wait_for("The dashboard is at", 1);
            server.signal(stop);
            assert_eq!(server.exit_code(), Some(0), "{stop:?}");
        }
    }
}

#[test]
fn a_signal_that_arrives_twice_counts_once() {
    let on = TestStore::sqlite();
    on.ok("send job");
    // The handler sends them, so that they come close together. It then runs on, unless it is cut off.
    on.write(
        "h.py",
        "import os, time\nfor pause in 0.02, 0.02, 1: os.kill(os.getppid(), 15); time.sleep(pause)",
    );
    let line = "work --exec 'exec python3 h.py'";
    assert_eq!(on.json(line)["done"], 1);
}

#[test]
fn an_ignored_hangup_and_a_resized_terminal_stop_nothing() {
    let on = TestStore::sqlite();
    let in_terminal = "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])'";
    for (round, (wrapper, name)) in (1..).zip([("nohup", "HUP"), (in_terminal, "WINCH")]) {
        on.send_numbers(2, "");
        run(&mut on.under(
            wrapper,
            &format!("work --exec 'kill -s {name} $PPID; sleep 0.5' --concurrency 1 --until-empty"),
        ));
        assert_eq!(on.counts()[4], 2 * round, "{name}");
    }
}

fn descendants(id: &str) -> Vec<String> {
    children(id).into_iter().flat_map(|child| [descendants(&child), vec![child]].concat()).rev().collect()
}

fn a_signal_to_every_process_spends_nothing(on: &TestStore) {
    let signal_all = |handler: &str, is_worker_first: bool| {
        let worker = on.start(&format!("work {handler} --attempts 1"));
        worker.wait_for("started", 1);
        let mut all = descendants(&worker.id());
        all.insert(if is_worker_first { 0 } else { all.len() }, worker.id());
        all.iter().for_each(|id| signal(id, Signal::TERM));
        assert_eq!(worker.exit_code(), Some(0));
    };
    on.ok("send job");
    on.write("h.sh", "read -r _; echo started; while :; do sleep 1; done");
    for handler in ["--exec 'sh h.sh'", "--pipe 'sh h.sh'", "--exec 'sh h.sh; true'"] {
        for is_worker_first in [true, false] {
            signal_all(handler, is_worker_first);
            assert_unspent(on, 1);
        }
    }
    // One that catches the signal finishes its work.
    on.write("h.sh", "trap 'sleep 1; exit 0' TERM; echo started; while :; do sleep 1; done");
    signal_all("--exec 'cd . && sh h.sh'", true);
    assert_eq!(on.counts(), [0, 0, 0, 0, 1]);
}
