//! What `redrive:config` prints.

use super::*;

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn names_variables_and_holds_no_secret() {
    for version in [OLDEST, NEWEST] {
        let retry =
            json!({"max_retries": "%env(int:RETRIES)%", "delay": 600_000, "multiplier": 3, "max_delay": 0});
        let app = App::new(
            version,
            "php",
            "postgres://app:hunter-one@127.0.0.1:1/shop",
            "redis://hunter-two@127.0.0.1:1?dbindex=3",
        )
        .with_variables("RETRIES=2\nAUTH='hunter&three'\nFILED=aHVudGVyLWZvdXI=\n")
        .with_messenger(&json!({"transports": {
            "mail.slow": {"dsn": "redis://127.0.0.1:1/mail?group=ours", "retry_strategy": retry,
                "options": {"auth": "%env(AUTH)%", "group": "overridden"}},
            "rabbit": "amqp://app:%env(base64:FILED)%@127.0.0.1:1/%%2f/jobs",
            "two": {"dsn": "amqp://127.0.0.1:1", "options": {"queues": {"a": null, "b": {"binding_keys": ["b.*"]}}}},
                "other": "beanstalkd://hunter-five@127.0.0.1:1",
        }}));
        let config = app.configure();
        assert!(!config.contains("hunter") && !config.contains("aHVud"), "{config}");
        for line in [
            r#"url = "amqp://127.0.0.1:1?queues[a]=&queues[b][binding_keys][0]=b.%2A&queue=b""#,
            r#"store = "${DATABASE_URL}""#,
            r#"env = { DATABASE_URL = "${DATABASE_URL}" }"#,
            r#"url = "redis://127.0.0.1:1/mail?group=ours&auth=${ENCODED_AUTH}""#,
            r#"url = "amqp://app:${BASE64_FILED}@127.0.0.1:1/%2f/jobs""#,
            r#"# Redrive does not read beanstalkd://, so keep messenger:consume for "other"."#,
            r#"attempts = 3, delay = "600000ms", factor = 3.0, jitter"#,
            r#"url = "${MESSENGER_TRANSPORT_DSN}&stream="#,
        ] {
            assert!(config.contains(line), "{line} is not in {config}");
        }
        assert!(!config.contains("[handlers.failed]") && !config.contains("now"), "{config}");
        assert_eq!(config.matches("bulk =").count(), 1, "{config}");
        app.ok("work --check");

        let config = app.console_ok("redrive:config rabbit --store sqlite://other.db");
        assert!(
            config.contains("sqlite://other.db") && config.matches("[handlers.").count() == 1,
            "{config}"
        );
        app.console_fails("redrive:config typo", "has no transport \"typo\"");
        app.console_fails("redrive:config now", "No transport here");
    }
}

#[test]
#[ignore = "needs Symfony: run scripts/test"]
fn names_the_zone_that_messenger_writes_its_table_in() {
    for (version, zone) in [(OLDEST, Some("America%2FNew_York")), (NEWEST, None)] {
        let app = App::new(version, "php", SQLITE, "doctrine://default");
        app.write("zone.ini", "date.timezone = America/New_York");
        let output = app.console("redrive:config").env("PHP_INI_SCAN_DIR", ":.").output().unwrap();
        let config = String::from_utf8(output.stdout).unwrap();
        assert_eq!(
            config.split("timezone=").nth(1).and_then(|rest| rest.split('"').next()),
            zone,
            "{config}"
        );
        app.write("redrive.toml", config);
        app.ok("work --check");
    }
}

/// `scripts/install-check` runs Composer's part.
#[test]
#[ignore = "needs a server: run scripts/test"]
fn the_manuals_commands_move_over_and_back() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/symfony.md")).unwrap();
    let commands = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("php bin/console ")));
    assert_eq!(commands.len(), 6);
    let postgres = TestStore::postgres();
    let app = App::new(NEWEST, "php", postgres.url(), "doctrine://default");
    app.send(&["order 0"]);
    app.finish(vec![app.messenger("async")], 1);
    app.send(&["order 1"]);
    for command in commands {
        match command.split_once(" > ") {
            Some((command, file)) => app.write(file, app.console_ok(command)),
            None if command == "redrive:run work" => {
                app.finish(vec![Running::start(&mut app.console(command))], 2)
            }
            None => _ = app.console_ok(command),
        }
    }
    assert_eq!(app.lines("list"), [] as [Value; 0]);
    app.journal();
    app.write("fixed", "");
    app.finish(vec![app.messenger("failed")], 2);
    assert_eq!(json!(calls(app.journal())), json!({"order 0": ["ran receipt"], "order 1": ["ran receipt"]}));
}
