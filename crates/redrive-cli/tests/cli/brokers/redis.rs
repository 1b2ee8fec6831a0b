//! Redis, in Hermes's layout and in Messenger's.

use ::redis::{Cmd, Connection, FromRedisValue, cmd};
use redrive_testbed::{PASSWORD, Proxy, TestStore};

use super::*;

/// A stock server, with no append-only file.
pub(super) struct Key {
    server: TestStore,
    is_stream: bool,
}

impl TestBroker {
    pub(super) fn set() -> Self {
        Self::new(Key::new(false))
    }

    pub(super) fn stream() -> Self {
        Self::new(Key::new(true))
    }
}

impl Key {
    fn new(is_stream: bool) -> Self {
        Self { server: TestStore::redis_with(&["--appendonly", "no"]), is_stream }
    }

    fn connect(&self) -> Connection {
        ::redis::Client::open(self.server.url()).unwrap().get_connection().unwrap()
    }

    fn ask<T: FromRedisValue>(&self, command: &Cmd) -> T {
        command.query(&mut self.connect()).unwrap()
    }
}

impl Peer for Key {
    fn url(&self) -> String {
        format!("{}?key=k{}", self.server.url(), if self.is_stream { "&group=symfony" } else { "" })
    }

    fn put(&self, wires: &[Wire]) {
        let mut all = ::redis::pipe();
        for wire in wires {
            let body = wire.body.clone().unwrap_or_default();
            match str::from_utf8(&body) {
                _ if !self.is_stream => all.sadd("k", body),
                Ok(text) => all
                    .cmd("XADD")
                    .arg(&["k", "*", "message"])
                    .arg(json!({ "body": text, "headers": wire.headers }).to_string()),
                Err(_) => all.cmd("XADD").arg(&["k", "*", "message"]).arg(body),
            };
        }
        all.exec(&mut self.connect()).unwrap();
    }

    fn take(&self, count: usize) -> Vec<Wire> {
        until(|| self.left() >= count);
        if !self.is_stream {
            return self
                .ask::<Vec<Vec<u8>>>(cmd("SPOP").arg("k").arg(count))
                .into_iter()
                .map(Wire::new)
                .collect();
        }
        let entries: Vec<(String, (String, String))> =
            self.ask(cmd("XRANGE").arg(&["k", "-", "+", "COUNT"]).arg(count));
        let wire = |(id, (_, entry)): (String, (String, String))| {
            self.ask::<()>(cmd("XDEL").arg("k").arg(id));
            let entry: Value = serde_json::from_str(&entry).unwrap();
            Wire {
                headers: serde_json::from_value(entry["headers"].clone()).unwrap(),
                ..Wire::new(entry["body"].as_str().unwrap())
            }
        };
        entries.into_iter().map(wire).collect()
    }

    fn left(&self) -> usize {
        self.ask(cmd(if self.is_stream { "XLEN" } else { "SCARD" }).arg("k"))
    }

    fn port(&self) -> Option<u16> {
        Some(self.server.port())
    }
}

fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn hermes_keeps_its_priorities_and_its_schedule() {
    let (redis, on) = (Key::new(false), TestStore::sqlite());
    let url = redis.server.url();
    let high = format!(
        "format = 'hermes'\n[sources.high]\nurl = '{url}?key=urgent'\nformat = 'hermes'\npriority = 100"
    );
    configure(&on, url, &high, "", "");
    on.ok("migrate");
    on.ok("pause default");
    let worker = on.start("work --concurrency 1 --until-empty");
    let due = now() + 3.0;
    let later = Wire::job(2).text().replace("}}", &format!(r#","execute_at":"{due}"}}}}"#));
    redis.ask::<()>(cmd("ZADD").arg("hermes_schedule").arg(due).arg(later));
    redis.ask::<()>(cmd("SADD").arg("hermes").arg(Wire::job(1).text()));
    until(|| on.counts()[1] >= 1);
    redis.ask::<()>(cmd("SADD").arg("urgent").arg(Wire::job(0).text()));
    until(|| on.lines("list --key job-0").len() == 1);
    on.ok(&format!("send job [3] --delay 4s --to {url}?format=hermes"));
    assert_eq!(redis.ask::<u32>(cmd("SCARD").arg("hermes")), 0);
    on.ok("resume default");
    assert_eq!(worker.exit_code(), Some(0));
    let runs = runs(&on);
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| json!([run["n"], run["priority"]]))),
        [[0, 100], [1, 0], [2, 0], [3, 0]].map(|pair| json!(pair))
    );
    assert!(runs[2]["at"].as_f64().unwrap() >= due);
    assert_eq!(redis.ask::<u32>(&cmd("DBSIZE")), 0);
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_stream_keeps_its_entries_for_another_group_and_gives_up_abandoned_ones() {
    let (redis, on) = (Key::new(true), TestStore::sqlite());
    redis.put(&[Wire::new("[1]"), Wire::new("[2]")]);
    for group in ["symfony", "audit"] {
        redis.ask::<()>(cmd("XGROUP").arg(&["CREATE", "k", group, "0"]));
    }
    // One of Messenger's workers took the first, two hours ago.
    redis.ask::<()>(cmd("XREADGROUP").arg(&["GROUP", "symfony", "old", "COUNT", "1", "STREAMS", "k", ">"]));
    let (_, id, _, _): (u32, String, String, ::redis::Value) =
        redis.ask(cmd("XPENDING").arg(&["k", "symfony"]));
    redis.ask::<()>(cmd("XCLAIM").arg(&["k", "symfony", "old", "0", &id, "IDLE", "7200000"]));
    configure(&on, &redis.url(), "", "", "");
    on.ok("work --until-empty");
    assert_eq!((numbers(&on), redis.left()), (vec![1, 2], 2));
    on.fails(&format!("dead import --from {}?key=typo", redis.server.url()), 1, "no key typo");
    on.fails(&format!("dead import --from {}?key=k --format hermes", redis.server.url()), 1, "is a stream");
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_cluster_and_tls_serve_as_broker_and_as_store() {
    for server in [TestStore::cluster(), TestStore::redis_tls()] {
        for (number, format) in ["hermes", "symfony"].into_iter().enumerate() {
            let url = format!(
                "{}{}format={format}",
                server.url(),
                if server.url().contains('?') { '&' } else { '?' }
            );
            server.ok(&format!("send job [{number}] --to {url}"));
            server.ok(&format!("send job [{}] --delay 200ms --to {url}", number + 2));
            configure(&server, &url, "", "", "");
            server.ok("work --until-empty");
        }
        assert_eq!(numbers(&server), [0, 1, 2, 3]);
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn nothing_is_acknowledged_until_the_stores_replica_has_it() {
    let (redis, on) = (Key::new(true), TestStore::redis_with(&["--repl-diskless-sync-delay", "0"]));
    let (proxy, _replica) = replicate(&on);
    configure(&on, &redis.url(), "", "", "");
    let worker = on.start("work");
    worker.wait_for("reading", 1);
    proxy.silence();
    redis.put(&[Wire::new("[1]")]);
    worker.wait_for("no replica has confirmed", 1);
    assert_eq!(redis.left(), 1);
    proxy.cut();
    until(|| redis.left() == 0);
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_replay_to_a_set_is_never_taken_for_a_repeat() {
    let on = TestBroker::set();
    on.configure("", "", "outcome = 'permanent'");
    on.peer.put(&[Wire::job(1), Wire::new("{")]);
    for _ in 0..3 {
        on.ok("work --until-empty");
        assert_eq!(
            on.json(&format!("dead replay --all --yes --to {} --format hermes", on.peer.url()))["replayed"],
            2
        );
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_delayed_message_reaches_the_streams_other_groups() {
    let (redis, on) = (Key::new(true), TestStore::sqlite());
    redis.ask::<()>(cmd("XGROUP").arg(&["CREATE", "k", "audit", "0", "MKSTREAM"]));
    on.ok(&format!("send job [1] --delay 200ms --to {}", redis.url()));
    configure(&on, &redis.url(), "", "", "");
    on.ok("work --until-empty");
    assert_eq!((runs(&on).len(), redis.left()), (1, 1));

    let (cluster, on) = (TestStore::cluster(), TestStore::sqlite());
    let mut redis = ::redis::cluster::ClusterClient::new([cluster.url()]).unwrap().get_connection().unwrap();
    cmd("XGROUP").arg(&["CREATE", "k", "audit", "0", "MKSTREAM"]).exec(&mut redis).unwrap();
    let url = format!("{}?key=k", cluster.url());
    on.ok(&format!("send job [1] --delay 200ms --to {url}"));
    configure(&on, &url, "", "", "");
    on.ok("work --until-empty");
    assert_eq!((runs(&on).len(), cmd("XLEN").arg("k").query(&mut redis)), (1, Ok(1)));
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn what_a_restarted_store_has_lost_is_read_again() {
    let (redis, on) =
        (Key::new(true), TestStore::redis_with(&["--appendonly", "no", "--repl-diskless-sync-delay", "0"]));
    let (proxy, _replica) = replicate(&on);
    configure(&on, &redis.url(), "", "", "");
    let store = format!("--store {}?volatile=true", on.url());
    on.ok(&format!("migrate {store}"));
    on.ok(&format!("pause default {store}"));
    let worker = on.start(&format!("work {store}"));
    worker.wait_for("reading", 1);
    proxy.silence();
    redis.put(&[Wire::new("[1]")]);
    worker.wait_for("no replica has confirmed", 1);
    drop(on.outage());
    until(|| numbers(&on) == [1]);
}

fn replicate(store: &TestStore) -> (Proxy, TestStore) {
    let proxy = Proxy::new(store.port());
    let port = proxy.url(&format!(":{}", store.port()));
    let replica = TestStore::redis_with(&["--replicaof", "127.0.0.1", &port[1..], "--masterauth", PASSWORD]);
    let mut store = ::redis::Client::open(store.url()).unwrap().get_connection().unwrap();
    until(|| cmd("INFO").query::<String>(&mut store).unwrap().contains("state=online"));
    (proxy, replica)
}
