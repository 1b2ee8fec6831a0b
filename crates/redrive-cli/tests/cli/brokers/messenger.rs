//! The real Symfony Messenger, as the producer and the consumer of what Redrive imports and publishes.

use std::process::Command;
use std::sync::Arc;

use redrive_testbed::{PASSWORD, Rabbit, TestStore};

use super::*;

const NOTE: &str = r#"žluťoučký "kůň" \ /"#;

struct Transport {
    on: TestStore,
    dsn: String,
    url: String,
    _servers: (Option<TestStore>, Option<Arc<Rabbit>>),
}

impl Transport {
    fn redis() -> Self {
        let redis = TestStore::redis();
        let (dsn, url) = (
            format!("redis://{PASSWORD}@127.0.0.1:{}/messages", redis.port()),
            format!("{}?format=symfony", redis.url()),
        );
        Self { on: TestStore::sqlite(), dsn, url, _servers: (Some(redis), None) }
    }

    fn amqp() -> Self {
        let (rabbit, name) = (Rabbit::shared(), unique("messages"));
        let (dsn, url) =
            (format!("{}/{name}", rabbit.url()), format!("{}?format=symfony&queue={name}", rabbit.url()));
        Self { on: TestStore::sqlite(), dsn, url, _servers: (None, Some(rabbit)) }
    }

    fn php(&self, serializer: &str, args: &str) {
        let mut php = Command::new("timeout");
        php.args(["120", "php", &format!("{PHP}/messenger.php")])
            .args(args.split(' '))
            .current_dir(self.on.folder());
        let output = run(php.env("DSN", &self.dsn).env("SERIALIZER", serializer));
        assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    }

    /// What has run since the last call, sorted.
    fn runs(&self) -> Vec<String> {
        let mut runs = Vec::from_iter(self.on.read("runs").lines().map(|line| line.replace(NOTE, "ok")));
        runs.sort();
        self.on.write("runs", "");
        runs
    }

    fn trades_messages_with_redrive(&self) {
        self.php("json", "fail 5");
        self.on.ok(&format!("dead import --from {}", self.url));
        let letter = self.on.json("dead list");
        let labels = json!([letter["type"], letter["error_kind"], letter["error"], letter["attempts"]]);
        assert_eq!(labels, json!([r"App\Charge", "RuntimeException", "the bank is down", 3]));
        self.on.ok(&format!("dead replay --all --yes --to {}", self.url));
        let delay = if self.url.starts_with("redis") { "--delay 300ms" } else { "" };
        self.on.ok(&format!(r#"send 'App\Charge' '{{"order":6}}' {delay} --to {}"#, self.url));
        self.php("json", "consume 2");
        assert_eq!(self.runs(), ["charge 5 ok", "charge 6 ok", "receipt 5", "receipt 6"]);

        self.php("json", "send 8 1500");
        self.on.write("redrive.toml", format!("[sources.async]\nurl = '{}'", self.url));
        let worker = self.on.start("work --exec 'cat > delayed'");
        until(|| self.on.read("delayed").contains(r#""order":8"#));
        worker.signal(Signal::TERM);
        assert_eq!(worker.exit_code(), Some(0));

        self.php("php", "fail 7");
        self.on.ok(&format!("dead import --from {}", self.url));
        let letter = self.on.json("dead list");
        assert_eq!(
            json!([letter["error_kind"], letter["error"]]),
            json!(["RuntimeException", "the bank is down"])
        );
        self.on.ok(&format!("dead replay --all --yes --to {}", self.url));
        self.php("php", "consume 1");
        assert_eq!(self.runs(), ["charge 7 ok", "receipt 7"]);
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn on_redis() {
    Transport::redis().trades_messages_with_redrive();
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn on_rabbitmq() {
    Transport::amqp().trades_messages_with_redrive();
}
