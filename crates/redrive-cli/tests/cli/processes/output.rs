use std::io::Read;
use std::process::Stdio;

use super::*;

redrive_testbed::on_every_store!(a_stalled_reader_stops_nothing);

/// Two of these are more than the worker buffers.
const FLOOD: &str = "head -c 3000000 /dev/zero | tr '\\0' x; echo";

fn a_stalled_reader_stops_nothing(on: &TestStore) {
    on.write("exec.sh", FLOOD);
    on.write("pipe.sh", shell_pipe(FLOOD));
    on.write("stderr.sh", shell_pipe(&format!("({FLOOD}) >&2")));
    for (round, handler) in (1..).zip(["--exec 'sh exec.sh'", "--pipe 'sh pipe.sh'", "--pipe 'sh stderr.sh'"])
    {
        on.send_numbers(6, "");
        let ((_unread, stalled), is_stderr) = (std::io::pipe().unwrap(), handler.contains("stderr"));
        let mut command = on.command(&format!("work -v {handler} --concurrency 2 --attempts 1"));
        let worker = Running::start_with(&mut command, |command| match is_stderr {
            true => _ = command.stderr(stalled),
            false => _ = command.stdout(stalled),
        });
        until(|| on.counts() == [0, 0, 0, 0, 6 * round]);
        worker.signal(Signal::TERM);
        worker.wait_for(if is_stderr { "6 done" } else { "dropped output" }, 1);
        assert_eq!(worker.exit_code(), Some(0));
    }
}

#[test]
fn a_timeout_fires_while_nothing_is_read() {
    let on = TestStore::sqlite();
    for kind in ["exec", "pipe", "bulk 2 --pipe"] {
        on.ok("send job");
        let (_unread, stalled) = std::io::pipe().unwrap();
        let mut command =
            on.command(&format!("work --{kind} 'read -r _; yes' --timeout 1s --attempts 1 --until-empty"));
        let worker = Running::start_with(&mut command, |command| {
            _ = command.stdout(stalled.try_clone().unwrap()).stderr(stalled)
        });
        assert_eq!(worker.exit_code(), Some(0));
    }
    assert_eq!(on.lines("dead list").iter().filter(|letter| letter["error_kind"] == "timeout").count(), 3);
}

#[test]
fn a_slow_reader_gets_everything() {
    let on = TestStore::sqlite();
    on.send_numbers(4, "");
    on.write("h.sh", FLOOD);
    let mut command = on.command("work --exec 'sh h.sh' --until-empty");
    let mut worker = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut stdout, mut chunk, mut count) = (worker.stdout.take().unwrap(), vec![0; 1 << 16], 0);
    while let Ok(read @ 1..) = stdout.read(&mut chunk) {
        count += chunk[..read].iter().filter(|byte| **byte == b'x').count();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!((worker.wait().unwrap().code(), count), (Some(0), 12_000_000));
}
