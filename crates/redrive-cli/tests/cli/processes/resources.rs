use super::*;

redrive_testbed::on_every_store!(
    running_out_of_files_spends_nothing,
    a_shell_that_cannot_fork_spends_nothing
);

const WAITS: &str = "until [ -e go ]; do sleep 0.2; done";

#[test]
fn the_file_limit_is_raised_for_the_worker_alone() {
    let on = TestStore::sqlite();
    on.send_numbers(40, "");
    let line = format!("work --exec 'echo limit $(ulimit -n); {WAITS}' --concurrency 40 --until-empty");
    let worker = Running::start(&mut on.under("prlimit --nofile=64:1024", &line));
    assert_eq!(worker.wait_for("limit ", 40), ["limit 64"; 40]);
    on.write("go", "");
    assert_eq!((worker.exit_code(), on.counts()[4]), (Some(0), 40));
}

fn running_out_of_files_spends_nothing(on: &TestStore) {
    on.write("h.sh", shell_pipe(WAITS));
    for (round, handler) in (1..).zip([format!("--exec '{WAITS}'"), "--pipe 'sh h.sh'".into()]) {
        on.send_numbers(40, "");
        let line =
            format!("work {handler} --concurrency 40 --attempts 1 --max-messages 40 --breaker-failures 40");
        let worker = Running::start(&mut on.under("prlimit --nofile=100", &line));
        assert!(worker.wait_for("out of resources", 1)[0].contains("Too many open files"));
        on.write("go", "");
        assert_eq!((worker.exit_code(), on.counts()), (Some(0), [0, 0, 0, 0, 40 * round]));
        std::fs::remove_file(on.folder().join("go")).unwrap();
    }
}

fn a_shell_that_cannot_fork_spends_nothing(on: &TestStore) {
    // The limit on processes does not hold for root.
    let user = if rustix::process::geteuid().is_root() { "setpriv --reuid=65534" } else { "" };
    let short = format!("[ -e go ] || exec {user} prlimit --nproc=1 sh -c '/bin/true; /bin/true'\n");
    on.write("exec.sh", &short);
    on.write("pipe.sh", short + &shell_pipe(""));
    for (round, kind) in (1..).zip(["exec", "pipe"]) {
        on.ok("send job");
        let worker = on.start(&format!("work --{kind} 'sh {kind}.sh' --attempts 1 --max-messages 1 --breaker-failures 1 --breaker-cooldown 1h"));
        assert!(worker.wait_for("out of resources", 1)[0].contains("fork"));
        on.write("go", "");
        assert_eq!((worker.exit_code(), on.counts()), (Some(0), [0, 0, 0, 0, round]));
        std::fs::remove_file(on.folder().join("go")).unwrap();
    }
}
