//! Two copies of the application get the same messages. Messenger runs one, and Redrive takes the other over and
//! then gives it back. Their handlers' calls, their events and their rows must be equal.

use redrive_testbed::{PASSWORD, Rabbit};

use super::*;

const TASKS: &[&str] = &[
    // An entity must not stay cached while another connection changes its row,
    "credit ada 1",
    "wire ada",
    "credit ada 2",
    // nor a failed handler's change be flushed by the next,
    "debit bob",
    "open cy",
    // nor a duplicate key leave the entity manager closed.
    "open ada",
    "open di",
    "open ed",
    "order 1",
    "order 2",
    "command",
    "event",
    "secret",
    "fail",
    "recover",
];
const REPORTS: &[&str] =
    &["report patiently", "report once", "row 1", "row 2", "row 3", "row 4", "row 5", "row 6", "row 7"];
/// `debit bob`, `open ada`, `fail`, the two reports, `row 2` and three orders.
const FAILED: usize = 9;

struct Pair {
    messenger: App,
    redrive: App,
    /// RabbitMQ marks what a killed consumer left, and Messenger then fails it unseen.
    has_pending: bool,
}

impl Pair {
    fn each(&self, act: impl Fn(&App) + Sync) {
        std::thread::scope(|scope| {
            scope.spawn(|| act(&self.messenger));
            act(&self.redrive);
        });
    }

    /// Leaves a history, a row in the failure transport, and a message that a killed consumer had taken.
    fn live_under_messenger(&self) {
        self.each(|app| {
            app.send(&["history", "order 0"]);
            app.finish(vec![app.messenger("async")], 2);
            app.journal();
            if self.has_pending {
                app.send(&["die"]);
                assert_eq!(app.messenger("async").exit_code(), None);
            }
            app.send(&[TASKS, REPORTS].concat());
        });
    }

    fn move_over(&self) {
        let Self { messenger, redrive, .. } = self;
        let count = TASKS.len() + REPORTS.len() + usize::from(self.has_pending);
        messenger.finish(vec![messenger.messenger("async"), messenger.messenger("reports")], count);

        redrive.configure();
        // Batches are only equal if all their messages are there from the start, as they were for Messenger.
        redrive.ok("migrate");
        redrive.ok("pause reports");
        let worker = redrive.start("work");
        until(|| redrive.lines("list --queue reports").len() == REPORTS.len());
        redrive.ok("resume reports");
        redrive.finish(vec![worker], count);

        let journal = redrive.read("journal");
        let started = journal.lines().filter_map(|line| line.split_once(": received on async, retries 0"));
        let order = Vec::from_iter(started.map(|(label, _)| label).filter(|label| *label != "die"));
        assert_eq!(order, TASKS);
        let journal = redrive.journal();
        assert_eq!(journal, messenger.journal());
        assert_eq!(redrive.send(&[]), messenger.send(&[]));
        assert_eq!(redrive.send(&[]), json!({"ada": 1120, "bob": 100, "cy": 1, "di": 1, "ed": 1}));

        // Equal journals prove nothing if the application did not do what it is meant to.
        assert_eq!(journal["credit ada 2"][1..3], ["pinged", "ran as nobody at shop.example"]);
        let calls = calls(journal);
        assert_eq!(calls["order 1"], ["ran charge", "ran receipt", "ran receipt", "ran receipt"]);
        assert_eq!(calls["event"], ["ran on the event bus"]);
        assert_eq!(["recover", "report patiently", "report once"].map(|label| calls[label].len()), [5, 6, 1]);
        assert_eq!([&calls["row 6"][0], &calls["row 7"][0]], ["ran in a batch of 3", "ran in a batch of 1"]);
        assert!(!calls.contains_key("history"));
    }

    fn look_at_dead_letters(&self) {
        let app = &self.redrive;
        assert_eq!(
            app.json("dead import --from doctrine://default?queue_name=failed --queue async")["imported"],
            1
        );
        assert_eq!(app.lines("dead list").len(), FAILED);
        let facts = |search: &str| {
            let letters = app.lines(&format!("dead list --search '{search}'"));
            let facts = ["type", "reason", "error_kind", "attempts"];
            json!(Vec::from_iter(letters.iter().map(|letter| facts.map(|name| &letter[name]))))
        };
        assert_eq!(facts("order 1"), json!([[r"App\Order", "exhausted", "RuntimeException", 3]]));
        let unrecoverable = r"Symfony\Component\Messenger\Exception\UnrecoverableMessageHandlingException";
        assert_eq!(facts("debit bob"), json!([[r"App\Task", "permanent", unrecoverable, 1]]));
        assert_eq!(facts("report once"), json!([[r"App\Report", "exhausted", "RuntimeException", 1]]));
        assert_eq!(facts(r"App\Order").as_array().unwrap().len(), 3);
    }

    fn stop_by_exception(&self) {
        self.each(|app| _ = app.send(&["stop", "credit bob"]));
        assert_eq!(self.messenger.messenger("async").exit_code(), Some(0));
        assert_eq!(self.redrive.start("work").exit_code(), Some(0));
        let left = self.redrive.read("journal");
        assert_eq!(left, self.messenger.read("journal"));
        assert!(left.contains("stop: failed") && !left.contains("credit bob"), "{left}");
    }

    /// Redrive replays two letters, one of them imported, and gives everything else back.
    fn replay_and_go_back(&self) {
        let Self { messenger, redrive, .. } = self;
        self.each(|app| app.write("fixed", ""));
        messenger.finish(vec![messenger.messenger("async failed")], FAILED + 2);

        redrive.write("back.toml", redrive.console_ok("redrive:config --back"));
        redrive.ok("work --config back.toml --until-empty");
        redrive.ok("dead replay --search 'order 0' --yes");
        redrive.ok("dead replay --search 'order 1' --yes");
        // Without its sources, which would take the returned messages in again.
        redrive.write("plain.toml", redrive.read("back.toml").replace("redrive:return", "redrive:consume"));
        assert_eq!(redrive.json("work --config plain.toml --until-empty")["done"], 2);
        redrive.ok("dead replay --all --yes");
        assert_eq!(redrive.json("work --config back.toml --until-empty")["done"], FAILED - 2);
        redrive.finish(vec![redrive.messenger("async failed")], FAILED + 2);

        let journal = redrive.journal();
        assert!(journal["stop"].iter().any(|line| line == "handled on async, retries 1"), "{journal:?}");
        let calls = calls(journal);
        assert_eq!(calls, super::calls(messenger.journal()));
        assert_eq!(["order 0", "order 1", "order 2"].map(|label| &calls[label]), [&["ran receipt"]; 3]);
        assert_eq!(redrive.send(&[]), messenger.send(&[]));
        assert_eq!(redrive.lines("list"), [] as [Value; 0]);

        let ids = redrive.read("ids");
        let ids = Vec::from_iter(ids.lines().filter_map(|line| line.strip_prefix("order 1: ")));
        assert!(ids.len() == 5 && ids.iter().all(|id| id.len() == 36 && *id == ids[0]), "{ids:?}");
    }
}

fn compare(app: impl Fn(&str) -> App, has_pending: bool) {
    let pair = Pair { messenger: app("first"), redrive: app("second"), has_pending };
    pair.live_under_messenger();
    pair.move_over();
    pair.look_at_dead_letters();
    pair.stop_by_exception();
    pair.replay_and_go_back();
}

/// The application's database is also the transport and the store.
fn doctrine(version: &str, serializer: &str) {
    let postgres = TestStore::postgres();
    let app = |name: &str| {
        let created =
            run(Command::new("psql").args([postgres.url(), "-c", &format!("CREATE DATABASE {name}")]));
        assert_eq!(created.code, Some(0), "{}", created.stderr);
        let database =
            format!("{}/{name}?serverVersion=15&charset=utf8", postgres.url().rsplit_once('/').unwrap().0);
        App::new(version, serializer, &database, "doctrine://default")
    };
    compare(app, true);
}

fn redis(version: &str, serializer: &str) {
    let redis = TestStore::redis();
    let dsn = format!("redis://{PASSWORD}@127.0.0.1:{}", redis.port());
    compare(|_| App::new(version, serializer, SQLITE, &dsn), true);
}

fn rabbitmq(version: &str, serializer: &str) {
    let rabbit = Rabbit::shared();
    compare(|_| App::new(version, serializer, SQLITE, &rabbit.url()), false);
}

/// Its worker settles a retry otherwise than the versions before and after it.
#[test]
#[ignore = "needs a server: run scripts/test"]
fn between_the_oldest_and_the_newest() {
    redis("6.4", "php");
}

macro_rules! on_every_transport {
    ($($name:ident: $version:ident $serializer:literal),+) => {
        $(mod $name {
            on_every_transport!(@tests $version $serializer doctrine redis rabbitmq);
        })+
    };
    (@tests $version:ident $serializer:literal $($transport:ident)+) => {
        $(
            #[test]
            #[ignore = "needs a server: run scripts/test"]
            fn $transport() {
                super::$transport(super::$version, $serializer);
            }
        )+
    };
}

on_every_transport!(oldest_php: OLDEST "php", oldest_json: OLDEST "json", newest_php: NEWEST "php", newest_json: NEWEST "json");
