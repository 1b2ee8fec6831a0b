//! Messenger's Doctrine table and Vortos's table of failures, on each database.

use jiff::{SignedDuration, Timestamp};
use redrive_testbed::{TestStore, on_every_store};

use super::*;

on_every_store!([sqlite, postgres, mariadb]
    takes_only_what_messenger_would,
    a_missing_table_is_waited_for,
    a_row_that_was_stored_and_not_deleted_runs_once,
    a_delay_holds_in_any_zone,
    failed_rows_move_in_and_back,
    vortos_failures_move_in_by_handler,
);

const STAMP: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\";

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// So many minutes from now in UTC, as a literal.
fn at(minutes: i64) -> String {
    (Timestamp::now() + SignedDuration::from_mins(minutes)).strftime("'%Y-%m-%d %H:%M:%S'").to_string()
}

/// With the columns and indexes that Messenger 5.4 gives it.
fn create(db: &TestStore) {
    let (id, text, time) = match &db.url()[..2] {
        "po" => ("BIGSERIAL PRIMARY KEY", "TEXT", "TIMESTAMP(0)"),
        "my" => ("BIGINT AUTO_INCREMENT PRIMARY KEY", "LONGTEXT", "DATETIME"),
        _ => ("INTEGER PRIMARY KEY AUTOINCREMENT", "CLOB", "DATETIME"),
    };
    db.sql(&format!(
        "CREATE TABLE messenger_messages (id {id}, body {text} NOT NULL, headers {text} NOT NULL, \
         queue_name VARCHAR(190) NOT NULL, created_at {time} NOT NULL, available_at {time} NOT NULL, delivered_at {time})"
    ));
    for column in ["queue_name", "available_at", "delivered_at"] {
        db.sql(&format!("CREATE INDEX by_{column} ON messenger_messages ({column})"));
    }
}

/// `times` are those of creation, of being available and of delivery.
fn row(body: &str, headers: &Value, queue: &str, times: [&str; 3]) -> String {
    format!("({}, {}, '{queue}', {})", quote(body), quote(&headers.to_string()), times.join(", "))
}

fn job(number: usize, queue: &str, times: [&str; 3]) -> String {
    row(&format!("[{number}]"), &json!({ "type": "job" }), queue, times)
}

fn insert(db: &TestStore, rows: &[String]) {
    let columns = "body, headers, queue_name, created_at, available_at, delivered_at";
    db.sql(&format!("INSERT INTO messenger_messages ({columns}) VALUES {}", rows.join(", ")));
}

fn bodies(db: &TestStore) -> Vec<String> {
    db.sql("SELECT body FROM messenger_messages ORDER BY id")
}

/// As `DATABASE_URL` has it.
fn database_url(db: &TestStore) -> String {
    format!("{}?serverVersion=15&charset=utf8mb4", db.url().replace("sqlite://", "sqlite:///"))
}

fn dsn(db: &TestStore, options: &str) -> String {
    redrive::broker::with_database(&format!("doctrine://default?{options}"), &database_url(db))
}

fn reader(db: &TestStore) -> TestStore {
    let on = TestStore::sqlite();
    let source = format!("database = '{}'\n[queues.default]\nconcurrency = 1", database_url(db));
    configure(&on, "doctrine://default?queue_name=async&use_notify=true", &source, "", "");
    on
}

fn order(on: &TestStore) -> Vec<u64> {
    runs(on).iter().map(|run| run["n"].as_u64().unwrap()).collect()
}

fn takes_only_what_messenger_would(db: &TestStore) {
    let (on, now) = (reader(db), &at(0));
    create(db);
    let rows = [
        job(0, "async", [now, now, "NULL"]),
        job(1, "async", [&at(-9), &at(-5), "NULL"]),
        job(2, "other", [now, now, "NULL"]),
        job(3, "async", [now, &at(30), "NULL"]),
        job(4, "async", [&at(-9), &at(-9), &at(-1)]),
        job(5, "async", [&at(-99), &at(-99), &at(-61)]),
        job(6, "async", [&at(-99), &at(-99), "'9999-12-31 23:59:59'"]),
        job(7, "async", [now, now, "NULL"]),
    ];
    insert(db, &rows);
    let worker = Running::start(on.command("work --until-empty").env("TZ", "UTC"));
    until(|| order(&on).len() == 4 && bodies(db).len() == 4);
    assert_eq!((order(&on), bodies(db).concat()), (vec![5, 1, 0, 7], "[2][3][4][6]".into()));

    db.sql(&format!("UPDATE messenger_messages SET available_at = {now} WHERE body = '[3]'"));
    worker.wait_for("has claimed a row", 1);
    db.sql("DELETE FROM messenger_messages WHERE body = '[4]'");
    assert_eq!((worker.exit_code(), order(&on)), (Some(0), vec![5, 1, 0, 7, 3]));
}

fn a_missing_table_is_waited_for(db: &TestStore) {
    let on = reader(db);
    on.fails(
        &format!("dead import --from '{}'", dsn(db, "queue_name=failed")),
        1,
        "no table messenger_messages",
    );
    let worker = on.start("work");
    worker.wait_for("create its table", 1);
    create(db);
    insert(db, &[job(0, "async", [&at(0), &at(0), "NULL"])]);
    until(|| order(&on) == [0]);
}

fn a_row_that_was_stored_and_not_deleted_runs_once(db: &TestStore) {
    let (on, now) = (reader(db), &at(0));
    create(db);
    db.sql(match &db.url()[..2] {
        "po" => {
            "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''kept''; END'; \
             CREATE TRIGGER keep BEFORE DELETE ON messenger_messages EXECUTE FUNCTION keep()"
        }
        "my" => {
            "CREATE TRIGGER keep BEFORE DELETE ON messenger_messages FOR EACH ROW \
             SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'kept'"
        }
        _ => "CREATE TRIGGER keep BEFORE DELETE ON messenger_messages BEGIN SELECT RAISE(ABORT, 'kept'); END",
    });
    // The same body twice is two messages.
    insert(db, &[0, 0].map(|number| job(number, "async", [now, now, "NULL"])));
    let worker = on.start("work");
    worker.wait_for("kept", 1);
    until(|| on.counts()[4] == 2);
    drop(worker);
    // Messenger would take neither, in any zone and after any timeout.
    let free = format!(
        "SELECT id FROM messenger_messages WHERE delivered_at IS NULL OR delivered_at < {}",
        at(9999)
    );
    assert_eq!((db.sql(&free).len(), bodies(db).len()), (0, 2));

    db.sql(if db.url().starts_with("po") { "DROP FUNCTION keep CASCADE" } else { "DROP TRIGGER keep" });
    on.ok("work --until-empty");
    assert_eq!((order(&on), bodies(db).len()), (vec![0, 0], 0));
}

fn a_delay_holds_in_any_zone(db: &TestStore) {
    let on = reader(db);
    create(db);
    let worker = on.start("work");
    worker.wait_for("reading", 1);
    for (round, offset) in [-300, 540, 0].into_iter().enumerate() {
        let now = &at(offset);
        let rows = [
            job(99, "async", [now, &at(offset + 10), "NULL"]),
            job(round, "async", [&at(offset - 1), now, "NULL"]),
        ];
        insert(db, &rows);
        until(|| order(&on).len() > round && bodies(db).len() < 2);
        assert_eq!((order(&on)[round], bodies(db).concat()), (round as u64, "[99]".into()), "{offset}");
        db.sql("DELETE FROM messenger_messages");
    }
}

fn failed_rows_move_in_and_back(db: &TestStore) {
    let on = TestStore::sqlite();
    on.write("redrive.toml", "[sources.async]\nurl = 'doctrine://default'\nqueue = 'mail'");
    create(db);
    let stamp = |class: &str| format!("{STAMP}{class}");
    let headers = json!({
        "type": r"App\Boom",
        stamp("RedeliveryStamp"): r#"[{"retryCount":1},{"retryCount":2},{"retryCount":3},{"retryCount":0}]"#,
        stamp("ErrorDetailsStamp"): r#"[{"exceptionClass":"RuntimeException","exceptionMessage":"no bank"}]"#,
        stamp("SentToFailureTransportStamp"): r#"[{"originalReceiverName":"async"}]"#,
        "Body-Sign": "v2:00",
    });
    let (then, serialized) = ("'2020-02-03 04:05:06'", serialized::envelope("failed"));
    let rows = [(r#"{"a":"ž🙂"}"#, &headers), (&serialized, &json!([]))];
    insert(db, &rows.map(|(body, headers)| row(body, headers, "failed", [then, then, "NULL"])));
    let mut import = on.command("dead import --from 'doctrine://default?queue_name=failed'");
    let output = run(import.env("DATABASE_URL", database_url(db)).env("TZ", "UTC"));
    assert_eq!((output.code, bodies(db).len()), (Some(0), 0), "{}", output.stderr);

    let names = ["queue", "source", "type", "error_kind", "error", "attempts", "failed_at"];
    let letters = on.lines("dead list --transport async");
    let expected =
        json!(["mail", "async", r"App\Boom", "RuntimeException", "no bank", 4, "2020-02-03T04:05:06.000Z"]);
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| json!(names.map(|name| &letter[name])))),
        [expected.clone(), expected]
    );

    on.ok(&format!(
        "dead replay --all --yes --to 'doctrine://default?queue_name=async' --database '{}'",
        database_url(db)
    ));
    let due = format!(
        "FROM messenger_messages WHERE queue_name = 'async' AND available_at <= {} ORDER BY id",
        at(-600)
    );
    let [bodies, back] = ["body", "headers"].map(|column| db.sql(&format!("SELECT {column} {due}")));
    let hidden =
        ["RedeliveryStamp", "SentToFailureTransportStamp"].iter().fold(serialized.clone(), |body, class| {
            body.replace(&format!(r#"{class}\";a:"#), &format!(r#"{}_\";a:"#, &class[..class.len() - 1]))
        });
    assert_eq!(bodies.join("\n"), format!("{}\n{hidden}", rows[0].0));
    let theirs = |json: &str| {
        let mut headers: serde_json::Map<_, _> = serde_json::from_str(json).unwrap();
        headers.retain(|name, _| !name.starts_with("redrive-"));
        Value::from(headers)
    };
    assert_eq!([theirs(&back[0]), theirs(&back[1])], [headers, json!({})]);
}

fn vortos_failures_move_in_by_handler(db: &TestStore) {
    let on = TestStore::sqlite();
    let (id, json) = if db.url().starts_with("po") { ("UUID", "JSONB") } else { ("CHAR(36)", "JSON") };
    db.sql(&format!(
        "CREATE TABLE vortos_failed_messages (id {id} PRIMARY KEY, transport_name TEXT, event_class TEXT, handler_id TEXT, \
         payload TEXT, headers {json}, failure_reason TEXT, exception_class TEXT, attempt_count INTEGER, \
         failed_at TIMESTAMP, status TEXT)"
    ));
    let headers =
        json!({ "payload_type": "user.added.v2", "event_id": "e", "aggregate_id": "u", "trace_id": "" });
    let row = |number: u8, consumer: &str, handler: &str, status: &str| {
        format!(
            r"INSERT INTO vortos_failed_messages VALUES ('01900000-0000-7000-8000-00000000000{number}', '{consumer}',
            'App\Added', {handler} '[1]', '{headers}', 'no mail', 'LogicException', 4, '2020-02-03 04:05:0{number}', '{status}')"
        )
    };
    db.sql(&row(1, "user.events", "'mail',", "failed"));
    db.sql(&row(2, "user.events", "'sms',", "failed"));
    db.sql(&row(3, "user.events", "'sms',", "replayed"));
    let import =
        format!("dead import --from '{}'", dsn(db, "table_name=vortos_failed_messages&timezone=Asia/Tokyo"));
    assert_eq!(on.json(&import)["imported"], 2);
    db.sql("ALTER TABLE vortos_failed_messages DROP COLUMN handler_id");
    db.sql(&row(4, "old.events", "", "failed"));
    assert_eq!(on.json(&import)["imported"], 1);
    assert_eq!(db.sql("SELECT status FROM vortos_failed_messages"), ["replayed"]);

    let letters = on.lines("dead export --transport user.events");
    let names = ["type", "key", "order_key", "error_kind", "error", "attempts", "failed_at"];
    assert_eq!(
        json!(names.map(|name| &letters[0][name])),
        json!(["user.added.v2", "e", "u", "LogicException", "no mail", 4, "2020-02-02T19:05:01.000Z"])
    );
    let mut expected = headers.clone();
    expected["x-vortos-target-handler"] = "sms".into();
    assert_eq!((letters.len(), &letters[1]["headers"]), (2, &expected));
    assert_eq!(on.json("dead replay --transport user.events --force")["replayed"], 2);
    assert_eq!(on.lines("dead list --transport default").len(), 1);
}

/// The table as a peer of the suite that every broker passes.
struct Table(TestStore);

impl TestBroker {
    fn of_table(db: TestStore) -> Self {
        create(&db);
        Self::new(Table(db))
    }

    pub(super) fn postgres_table() -> Self {
        Self::of_table(TestStore::pgbouncer())
    }

    pub(super) fn mariadb_table() -> Self {
        Self::of_table(TestStore::mariadb())
    }

    pub(super) fn sqlite_table() -> Self {
        Self::of_table(TestStore::sqlite())
    }
}

impl Peer for Table {
    fn url(&self) -> String {
        dsn(&self.0, "format=raw")
    }

    fn put(&self, wires: &[Wire]) {
        let now = &at(0);
        let row = |wire: &Wire| row(wire.text(), &json!(wire.headers), "default", [now, now, "NULL"]);
        insert(&self.0, &Vec::from_iter(wires.iter().map(row)));
    }

    fn take(&self, count: usize) -> Vec<Wire> {
        until(|| self.left() >= count);
        let column =
            |name| self.0.sql(&format!("SELECT {name} FROM messenger_messages ORDER BY id LIMIT {count}"));
        let [ids, bodies, headers] = ["id", "body", "headers"].map(column);
        self.0.sql(&format!("DELETE FROM messenger_messages WHERE id IN ({})", ids.join(",")));
        let wire = |(body, headers): (String, String)| Wire {
            headers: serde_json::from_str(&headers).unwrap(),
            ..Wire::new(body)
        };
        bodies.into_iter().zip(headers).map(wire).collect()
    }

    fn left(&self) -> usize {
        self.0.sql("SELECT count(*) FROM messenger_messages")[0].parse().unwrap()
    }

    fn takes_bytes(&self) -> bool {
        false
    }
}
