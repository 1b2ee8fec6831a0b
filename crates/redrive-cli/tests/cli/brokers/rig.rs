//! A broker's queue as other programs see it, through clients that are not Redrive's drivers.

use std::collections::BTreeMap;
use std::ops::Deref;

use redrive_testbed::TestStore;

use crate::rig::*;

pub(super) const HANDLER: &str = "pipe = 'python3 handler.py'";
pub(super) const PHP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/brokers/php");

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wire {
    /// `None` is Kafka's null.
    pub(super) body: Option<Vec<u8>>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) group: Option<String>,
}

impl Wire {
    pub(super) fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: Some(body.into()), ..Self::default() }
    }

    /// In Hermes's envelope, which every broker can carry.
    pub(super) fn job(number: usize) -> Self {
        Self::new(format!(
            r#"{{"message":{{"id":"job-{number}","type":"job","created":1.5,"payload":[{number}]}}}}"#
        ))
    }

    pub(super) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    pub(super) fn group(self, group: impl ToString) -> Self {
        Self { group: Some(group.to_string()), ..self }
    }

    pub(super) fn text(&self) -> &str {
        str::from_utf8(self.body.as_deref().unwrap()).unwrap()
    }
}

pub(super) trait Peer {
    fn url(&self) -> String;
    fn put(&self, wires: &[Wire]);
    /// Waits for so many, and takes them.
    fn take(&self, count: usize) -> Vec<Wire>;
    /// How many a source would still be given.
    fn left(&self) -> usize;

    /// Whether it has order keys of its own, and whether it carries any bytes.
    fn has_groups(&self) -> bool {
        false
    }
    fn takes_bytes(&self) -> bool {
        true
    }
    /// How many messages make a busy test.
    fn many(&self) -> usize {
        3000
    }
    /// The server's port, if a proxy can stand before it.
    fn port(&self) -> Option<u16> {
        None
    }
}

/// An empty queue of a broker, and a store.
pub(super) struct TestBroker {
    pub(super) peer: Box<dyn Peer>,
    pub(super) store: TestStore,
}

impl Deref for TestBroker {
    type Target = TestStore;

    fn deref(&self) -> &TestStore {
        &self.store
    }
}

impl TestBroker {
    pub(super) fn new(peer: impl Peer + 'static) -> Self {
        Self { peer: Box::new(peer), store: TestStore::sqlite() }
    }

    pub(super) fn put_jobs(&self, numbers: std::ops::Range<usize>) {
        self.peer.put(&numbers.map(Wire::job).collect::<Vec<_>>());
    }

    /// Has the source read Hermes's format.
    pub(super) fn configure(&self, source: &str, handler: &str, python: &str) {
        configure(self, &self.peer.url(), &format!("format = 'hermes'\n{source}"), handler, python);
    }
}

/// Writes a config file, and a handler that records each run and then runs these lines of Python.
pub(super) fn configure(on: &TestStore, url: &str, source: &str, handler: &str, python: &str) {
    let record = "with open('runs', 'a') as runs: runs.write(json.dumps({**m, 'n': payload[0], 'at': time.time()}) + '\\n')";
    on.write("handler.py", pipe_script(&format!("{record}\n{python}")));
    let tables = format!(
        "[worker]\nlease = '2s'\nconcurrency = 2\n[handlers.h]\n{HANDLER}\n{handler}\n[sources.s]\nurl = '{url}'\n{source}\n"
    );
    on.write("redrive.toml", tables);
}

pub(super) fn runs(on: &TestStore) -> Vec<Value> {
    on.read("runs").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// The numbers that have run, each once.
pub(super) fn numbers(on: &TestStore) -> Vec<usize> {
    let numbers: std::collections::BTreeSet<_> =
        runs(on).iter().map(|run| run["n"].as_u64().unwrap() as usize).collect();
    numbers.into_iter().collect()
}

/// Checks that each order key's messages ran in order, with no later one between a message's attempts.
#[track_caller]
pub(super) fn assert_in_order(on: &TestStore) {
    let mut last = BTreeMap::new();
    for run in runs(on) {
        let (key, number) = (run["order_key"].as_str().unwrap().to_owned(), run["n"].as_u64().unwrap());
        assert!(last.insert(key, number).is_none_or(|last| last <= number), "{run}");
    }
}

pub(super) fn source_states(on: &TestStore) -> Vec<String> {
    let workers = on.json("stats")["workers"].as_array().unwrap().clone();
    workers.iter().map(|worker| worker["sources"][0]["state"].as_str().unwrap_or_default().into()).collect()
}

pub(super) fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", jiff::Timestamp::now().as_nanosecond())
}

pub(super) fn payload_of(letter: &Value) -> Vec<u8> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    match letter["payload"].as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(letter["payload_base64"].as_str().unwrap()).unwrap(),
    }
}
