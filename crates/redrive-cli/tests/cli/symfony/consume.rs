//! What `redrive:consume` does that has no equal under Messenger.

use super::*;

fn edit_config(app: &App, from: &str, to: &str) {
    let config = app.configure();
    assert!(config.contains(from), "{config}");
    app.write("redrive.toml", config.replace(from, to));
}

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn the_files_policy_counts_and_a_debug_container_works() {
    for version in [OLDEST, NEWEST] {
        let app = App::alone(version).with_variables("APP_ENV=dev\n");
        app.send(&["order 1"]);
        edit_config(&app, "attempts = 3", "attempts = 2");
        app.ok("work --until-empty");
        assert_eq!(calls(app.journal())["order 1"], ["ran charge", "ran receipt", "ran receipt"]);
        assert_eq!(app.json("dead list")["reason"], "exhausted");
        assert_eq!(app.json("dead import --from doctrine://default?queue_name=failed")["imported"], 0);
    }
}

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn a_process_that_ends_at_its_limit_spends_no_attempt() {
    for version in [OLDEST, NEWEST] {
        let app = App::alone(version);
        let labels = ["a", "b", "c", "row 3", "row 4", "row 5", "row 6", "row 7"];
        app.send(&labels);
        edit_config(&app, "redrive:consume", "redrive:consume --limit 2");
        let totals = app.json("work --until-empty");
        assert_eq!([&totals["done"], &totals["retried"], &totals["dead"]], [8, 0, 0]);
        let ids = app.read("ids");
        assert!(ids.lines().filter(|line| line.starts_with("row")).is_sorted(), "{ids}");
        let journal = app.journal();
        assert_eq!(journal["worker"].iter().filter(|line| *line == "started on async").count(), 2);
        let calls = calls(journal);
        assert_eq!(labels.map(|label| calls[label].len()), [1; 8]);
    }
}

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn odd_messages_hold_up_no_others() {
    for version in [OLDEST, NEWEST] {
        let app = App::new(version, "json", SQLITE, "doctrine://default");
        app.configure();
        app.ok(r#"send 'App\Gone' '{}' --queue async"#);
        app.ok(r#"send 'App\Task' '{"label":"by hand"}' --queue async"#);
        app.send(&["unwanted", "die", "last"]);
        app.finish(vec![app.start("work")], 3);
        let calls = calls(app.journal());
        assert_eq!(Vec::from_iter(calls.keys()), ["by hand", "die", "last"]);
        let letter = app.json("dead list");
        assert_eq!([&letter["type"], &letter["reason"]], [r"App\Gone", "permanent"]);
        assert_eq!(app.json("list --state waiting")["attempts"], 0);

        app.console_fails("redrive:consume typo", "has no transport \"typo\"");
        app.console_fails("redrive:consume async reports", "Give one transport");
        app.console_fails("redrive:consume async --queues a", "--queues has no effect");
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn the_applications_own_serializer_gets_its_bodies() {
    let (redis, rabbit) = (TestStore::redis(), redrive_testbed::Rabbit::shared());
    let stream = format!("redis://{}@127.0.0.1:{}", redrive_testbed::PASSWORD, redis.port());
    for dsn in ["doctrine://default", &stream, &rabbit.url()] {
        let app = App::new(NEWEST, "php", SQLITE, dsn)
            .with_messenger(&json!({"transports": {"async": {"serializer": r"App\OwnSerializer"}}}));
        app.send(&["order 1"]);
        app.configure();
        app.finish(vec![app.start("work")], 1);
        assert_eq!(
            calls(app.journal())["order 1"],
            ["ran charge", "ran receipt", "ran receipt", "ran receipt"]
        );
    }
}
