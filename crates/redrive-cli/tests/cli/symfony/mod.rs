//! The Symfony bundle, in a real application: `app/`, on the libraries that `scripts/symfony` unpacks.

mod config;
mod consume;
mod differential;
mod transport;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use redrive_testbed::TestStore;

use crate::rig::*;

const OLDEST: &str = "5.4";
const NEWEST: &str = "7.4";
const SQLITE: &str = "sqlite:///%kernel.project_dir%/app.db";

/// What happened to each message, by its label.
type Journal = BTreeMap<String, Vec<String>>;

/// One copy of the application, with its settings in `.env`, where only Symfony looks.
struct App {
    files: TestStore,
    vendor: String,
}

impl App {
    /// The DSN's scheme says which options the transports get.
    fn new(version: &str, serializer: &str, database: &str, dsn: &str) -> Self {
        let root = env!("CARGO_MANIFEST_DIR");
        let vendor = std::env::var("REDRIVE_TEST_VENDOR")
            .unwrap_or_else(|_| format!("{root}/../../target/symfony/{version}"));
        assert!(std::fs::exists(format!("{vendor}/autoload.php")).unwrap(), "run scripts/symfony {version}");
        let files = TestStore::sqlite();
        std::fs::create_dir(files.folder().join("bin")).unwrap();
        files.write("bin/console", format!("<?php require '{root}/tests/cli/symfony/app/console.php';"));
        files.write("composer.json", "{}");
        let broker = dsn.split(':').next().unwrap();
        let prefix = files.folder().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
        files.write(
            ".env",
            format!(
                "APP_ENV=prod\nAPP_SECRET=secret\nSERIALIZER={serializer}\nBROKER={broker}\nPREFIX={prefix}\n\
                 DATABASE_URL='{database}'\nMESSENGER_TRANSPORT_DSN='{dsn}'\n"
            ),
        );
        Self { files, vendor }
    }

    /// With Doctrine's transport on SQLite, so that it needs no server.
    fn alone(version: &str) -> Self {
        Self::new(version, "php", SQLITE, "doctrine://default")
    }

    /// Adds to the settings of FrameworkBundle. Call it before the first command, which compiles them.
    fn with_messenger(self, settings: &Value) -> Self {
        self.write("framework.json", json!({ "messenger": settings }).to_string());
        self
    }

    fn with_variables(self, lines: &str) -> Self {
        self.write(".env", self.read(".env") + lines);
        self
    }

    fn console(&self, line: &str) -> Command {
        let mut command = Command::new("php");
        command.arg("bin/console").args(shlex::split(line).unwrap()).current_dir(self.files.folder());
        command.env("VENDOR", &self.vendor).env("REDRIVE_BIN", env!("CARGO_BIN_EXE_redrive"));
        command.env("COLUMNS", "500").env("NO_PROXY", "127.0.0.1").env_remove("REDRIVE_STORE");
        command.stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn console_ok(&self, line: &str) -> String {
        let output = run(&mut self.console(line));
        assert_eq!(output.code, Some(0), "{line}: {}{}", output.stdout, output.stderr);
        output.stdout
    }

    #[track_caller]
    fn console_fails(&self, line: &str, words: &str) {
        let output = run(&mut self.console(line));
        assert!(output.code != Some(0) && output.stderr.contains(words), "{line}: {}", output.stderr);
    }

    /// Sends a message for each label, and returns the balances.
    #[track_caller]
    fn send(&self, labels: &[&str]) -> Value {
        let labels = shlex::try_join(labels.iter().copied()).unwrap();
        serde_json::from_str(&self.console_ok(&format!("app {labels}"))).unwrap()
    }

    #[track_caller]
    fn configure(&self) -> String {
        let config = self.console_ok("redrive:config");
        self.write("redrive.toml", &config);
        config
    }

    /// Waits until so many messages are done or have failed for good, and stops the workers.
    #[track_caller]
    fn finish(&self, mut workers: Vec<Running>, count: usize) {
        until(|| {
            let journal = self.read("journal");
            assert!(!workers.iter_mut().any(Running::has_ended), "a worker ended early:\n{journal}");
            journal.lines().filter(|line| line.contains(": handled") || line.ends_with("for good")).count()
                >= count
        });
        for worker in workers {
            worker.signal(Signal::TERM);
            assert_eq!(worker.exit_code(), Some(0));
        }
    }

    fn messenger(&self, arguments: &str) -> Running {
        Running::start(&mut self.console(&format!("messenger:consume --sleep 0.05 {arguments}")))
    }

    /// What has happened since the last call.
    fn journal(&self) -> Journal {
        let mut journal = Journal::new();
        for (label, what) in self.read("journal").lines().map(|line| line.split_once(": ").unwrap()) {
            journal.entry(label.into()).or_default().push(what.into());
        }
        // Each transport has a worker.
        journal.entry("worker".into()).or_default().sort();
        self.write("journal", "");
        journal
    }
}

impl Rig for App {
    fn command(&self, line: &str) -> Command {
        self.console(&format!("redrive:run -- {line}"))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.files.write(name, content);
    }

    fn read(&self, name: &str) -> String {
        self.files.read(name)
    }
}

/// Only the handlers' calls.
fn calls(mut journal: Journal) -> Journal {
    journal.values_mut().for_each(|lines| lines.retain(|line| line.starts_with("ran")));
    journal.retain(|_, lines| !lines.is_empty());
    journal
}
