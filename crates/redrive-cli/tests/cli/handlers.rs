use redrive_testbed::TestStore;

use crate::rig::*;

redrive_testbed::on_every_store!(
    exec_gets_the_message_and_no_secret,
    exec_maps_exit_codes,
    a_command_that_cannot_start_stops_the_worker,
    what_one_payload_cannot_start_fails_only_its_attempt,
    an_exec_error_is_stderr_or_else_stdout,
    a_timeout_ends_the_process_group,
    pipe_answers_each_outcome_among_other_output,
    a_pipe_process_that_dies_fails_only_its_own_attempt,
    pipe_processes_are_recycled,
    the_example_handlers_work,
);

fn exec_gets_the_message_and_no_secret(on: &TestStore) {
    let id =
        on.json("send '$(touch hacked)' '`touch hacked`' --queue q --key '; touch hacked'")["id"].clone();
    let mut work = on.command("work --queue q --attempts 7 --exec 'cat; echo; env' --until-empty");
    let stdout =
        run(work.env("REDRIVE_TOKEN", "sesame").env("DATABASE_URL", on.url()).env("OTHER", "kept")).stdout;
    let id = format!("REDRIVE_ID={}", id.as_str().unwrap());
    for line in [
        "`touch hacked`",
        &id,
        "REDRIVE_TYPE=$(touch hacked)",
        "REDRIVE_QUEUE=q",
        "REDRIVE_KEY=; touch hacked",
        "REDRIVE_MAX_ATTEMPTS=7",
        "OTHER=kept",
    ] {
        assert!(stdout.lines().any(|printed| printed == line), "{line}");
    }
    assert!(!stdout.contains("sesame") && !stdout.contains(on.url()) && !on.folder().join("hacked").exists());
}

fn exec_maps_exit_codes(on: &TestStore) {
    on.write("in.jsonl", format!("0\n65\n3\n4\n127\n\"{}\"\n", "x".repeat(1 << 20)));
    on.write("h.sh", "code=$(head -c 3); case $code in '\"xx') exit 0;; 127) exec sh -c no-such-command;; esac; printf 'bad\\0\\377' >&2; exit $code");
    let summary = on.json("work --input in.jsonl --exec 'sh h.sh' --attempts 2 --delay 1ms --permanent-on 3 --discard-on 4 --until-empty");
    assert_eq!((&summary["done"], &summary["discarded"]), (&json!(2), &json!(1)));
    let mut dead: Vec<_> = on
        .lines("dead list")
        .iter()
        .map(|letter| format!("{} {} {}", letter["error_kind"], letter["reason"], letter["attempts"]))
        .collect();
    dead.sort();
    assert_eq!(
        dead,
        [r#""exit 127" "exhausted" 2"#, r#""exit 3" "permanent" 1"#, r#""exit 65" "exhausted" 2"#]
    );
    assert_eq!(on.json("dead list --reason permanent")["error"], "bad\\0\u{fffd}");
}

fn a_command_that_cannot_start_stops_the_worker(on: &TestStore) {
    on.send_numbers(50, "");
    on.write("plain.sh", "true");
    on.write_program("no-interpreter", "#!/no/such/interpreter\n");
    on.write_program("no-env-interpreter", "#!/usr/bin/env no-such-interpreter\n");
    for handler in [
        "--exec no-such-command",
        "--exec ./plain.sh",
        "--exec ./no-interpreter",
        "--exec ./no-env-interpreter",
        "--exec 'cd . && cat | no-such-command'",
        "--exec 'php missing.php'",
        "--exec 'bash missing.sh'",
        "--exec 'python3 missing.py'",
        "--pipe no-such-command",
        "--pipe 'python3 missing.py'",
    ] {
        on.fails(&format!("work {handler} --attempts 1 --until-empty"), 1, "cannot start");
    }
    on.fails("work --exec 'if ('", 2, "cannot start");
    let (_, closed) = std::io::pipe().unwrap();
    let output = run(on.command("work --exec 'echo hello' --attempts 1 --until-empty").stdout(closed));
    assert!(output.code == Some(1) && output.stderr.contains("stdout is closed"));
    on.fails("work --exec ' '", 2, "empty");
    assert!(
        on.counts() == [0, 50, 0, 0, 0] && on.lines("list").iter().all(|message| message["attempts"] == 0)
    );
}

fn what_one_payload_cannot_start_fails_only_its_attempt(on: &TestStore) {
    on.write_program("helper", "#!/usr/bin/env no-such-interpreter\n");
    on.write_program("h.sh", "#!/usr/bin/env sh\nif grep -q bad; then ./helper; fi\n");
    on.write("in.jsonl", format!("\"bad{}\"\n\"good\"\n", "x".repeat(200_000)));
    for command in [
        "./h.sh",
        "if grep -q bad; then no-such-command ; fi",
        "grep -q good || ./helper",
        "/bin/true \"$(cat)\"",
    ] {
        let summary =
            on.json(&format!("work --input in.jsonl --again --exec '{command}' --attempts 1 --until-empty"));
        assert_eq!((&summary["done"], &summary["dead"]), (&json!(1), &json!(1)), "{command}");
    }
}

fn an_exec_error_is_stderr_or_else_stdout(on: &TestStore) {
    for (queue, command, head, tail) in [
        ("both", "echo out; echo err >&2; exit 1", "err", "err"),
        (
            "blank",
            "echo head; seq 100000; echo PHP Fatal error; echo >&2; exit 255",
            "head",
            "PHP Fatal error",
        ),
    ] {
        on.ok(&format!("send job --queue {queue}"));
        on.ok(&format!("work --queue {queue} --exec '{command}' --attempts 1 --until-empty"));
        let letter = on.json(&format!("dead export --queue {queue}"));
        let error = letter["error"].as_str().unwrap();
        assert!(error.starts_with(head) && error.ends_with(tail), "{error}");
    }
}

fn a_timeout_ends_the_process_group(on: &TestStore) {
    for kind in ["exec", "pipe"] {
        on.ok("send job");
        on.ok(&format!(
            "work --{kind} 'read -r _; sleep 600 & echo $! > {kind}; wait' --timeout 2s --attempts 1 --until-empty"
        ));
        assert!(!on.read(kind).is_empty());
        until(|| is_gone(&on.read(kind)));
    }
    assert_eq!((&on.json("dead causes")["error_kind"], on.counts()[3]), (&json!("timeout"), 2));
}

fn pipe_answers_each_outcome_among_other_output(on: &TestStore) {
    on.write(
        "in.jsonl",
        ["done", "retry", "permanent", "discard", "snooze", "nonsense"]
            .map(|outcome| format!("{outcome:?}\n"))
            .concat(),
    );
    let body = "print('a line\\n{no newline', end='')\noutcome = payload\nmore = {'error': 'why', 'error_kind': 'Kind', 'after_ms': 3600000}";
    on.write("h.py", pipe_script(body));
    let output = on
        .ok("work --input in.jsonl --pipe 'python3 h.py' --delay 1h --concurrency 1 --max-messages 6 --json");
    let summary = r#"{"done":1,"retried":2,"snoozed":1,"discarded":1,"dead":1}"#;
    assert_eq!(output.stdout, format!("{}{summary}\n", "a line\n{no newline\n".repeat(6)));
    assert_eq!((on.counts(), &on.json("dead list")["error_kind"]), ([3, 0, 0, 1, 1], &json!("Kind")));
    assert_eq!(
        on.json("list --search snooze --limit 9 --type message").as_object().unwrap()["state"],
        "waiting"
    );
}

fn a_pipe_process_that_dies_fails_only_its_own_attempt(on: &TestStore) {
    on.send_numbers(40, "");
    // It also leaves after every fifth answer, which no message is to blame for.
    on.write(
        "h.py",
        pipe_script("if payload == 7: raise ValueError('seven')") + "    if payload % 5 == 0: os._exit(0)\n",
    );
    on.ok("work --pipe 'python3 h.py' --concurrency 3 --attempts 1 --until-empty");
    let letter = on.json("dead export");
    assert!(
        on.counts() == [0, 0, 0, 1, 39] && letter["error"].as_str().unwrap().ends_with("ValueError: seven"),
        "{letter}"
    );
    on.ok("send job");
    on.ok("work --pipe 'read -r _; echo out of memory; exit 255' --attempts 1 --until-empty");
    assert_eq!(on.json("dead list")["error"], "out of memory");
}

fn pipe_processes_are_recycled(on: &TestStore) {
    on.send_numbers(6, "");
    on.write("h.py", pipe_script("print(os.getpid(), file=open('pids', 'a'))"));
    on.ok("work --pipe 'python3 h.py' --concurrency 1 --recycle-after 2 --until-empty");
    assert_eq!(
        on.read("pids")
            .lines()
            .collect::<Vec<_>>()
            .chunk_by(|a, b| a == b)
            .map(<[_]>::len)
            .collect::<Vec<_>>(),
        [2, 2, 2]
    );
}

fn the_example_handlers_work(on: &TestStore) {
    for (kind, program, file) in
        [("exec", "", "greet.sh"), ("pipe", "python3", "greet.py"), ("pipe", "php", "greet.php")]
    {
        on.ok(r#"send greet '{"name":"Zoë"}'"#);
        on.ok("send greet {}");
        let stdout =
            on.ok(&format!(r#"work --{kind} '{program} "{EXAMPLES}/handlers/{file}"' --until-empty"#)).stdout;
        assert!(stdout.starts_with("Hello, Zoë (attempt 1)\n1 done, 0 retried, 1 dead"), "{file}: {stdout}");
    }
}
