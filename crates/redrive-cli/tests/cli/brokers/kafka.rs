//! Kafka: librdkafka's mock cluster, or the brokers that `REDRIVE_TEST_KAFKA` lists.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use redrive_testbed::TestStore;

use super::*;

const WAIT: Duration = Duration::from_secs(60);

pub(super) struct Topic {
    producer: BaseProducer,
    /// It is of the sources' group, which has the topic's name.
    consumer: BaseConsumer,
    name: String,
    partitions: i32,
    taken: RefCell<Vec<i64>>,
    hosts: String,
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl TestBroker {
    pub(super) fn kafka() -> Self {
        Self::new(Topic::new(3))
    }
}

impl Topic {
    fn new(partitions: i32) -> Self {
        let Ok(hosts) = std::env::var("REDRIVE_TEST_KAFKA") else { return Self::mock(partitions) };
        let topic = Self::at(hosts, partitions, None);
        let admin: AdminClient<_> =
            ClientConfig::new().set("bootstrap.servers", &topic.hosts).create().unwrap();
        let new = NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(1));
        block_on(admin.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        topic
    }

    fn mock(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        let topic = Self::at(mock.bootstrap_servers(), partitions, Some(mock));
        topic.mock.as_ref().unwrap().create_topic(&topic.name, partitions, 1).unwrap();
        topic
    }

    /// The mock forgets nothing, so offsets expire by way of a new cluster that has the same records.
    fn without_offsets(name: &str, count: usize) -> Self {
        let topic = Self { name: name.into(), ..Self::mock(1) };
        topic.mock.as_ref().unwrap().create_topic(name, 1, 1).unwrap();
        for number in 0..count {
            let body = format!("[{number}]");
            topic.producer.send(BaseRecord::<str, str>::to(name).payload(&body).timestamp(1000)).unwrap();
        }
        topic.producer.flush(WAIT).unwrap();
        topic
    }

    fn at(
        hosts: String,
        partitions: i32,
        mock: Option<MockCluster<'static, DefaultProducerContext>>,
    ) -> Self {
        let (name, mut config) = (unique("t"), ClientConfig::new());
        let producer =
            config.set("bootstrap.servers", &hosts).set("partitioner", "murmur2_random").create().unwrap();
        let consumer = config
            .set("group.id", &name)
            .set("enable.auto.commit", "false")
            .set("session.timeout.ms", "3000")
            .set("heartbeat.interval.ms", "300")
            .create()
            .unwrap();
        Self { producer, consumer, name, partitions, taken: vec![0; partitions as usize].into(), hosts, mock }
    }

    fn fail(&self, request: RDKafkaApiKey, error: RDKafkaRespErr, times: usize) {
        self.mock.as_ref().unwrap().clear_request_errors(request);
        self.mock.as_ref().unwrap().request_errors(request, &vec![error; times]);
    }

    /// A Produce request of version 3, for records that are already encoded and span so many offsets.
    fn produce_by_hand(&self, records: Vec<u8>, span: u32) {
        let sized = |bytes: Vec<u8>| [(bytes.len() as u32).to_be_bytes().into(), bytes].concat();
        let (last, count) = ((span - 1).to_be_bytes(), span.to_be_bytes());
        let head = [&[0; 4][..], &[2], &[0; 6], &last, &[0; 16], &[0xff; 14], &count].concat();
        let batch = sized([vec![0; 8], sized([head, records].concat())].concat());
        let name = [&(self.name.len() as u16).to_be_bytes(), self.name.as_bytes()].concat();
        let request = [
            &[0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0, 1, 0, 0, 9, 0, 0, 0, 0, 1][..],
            &name,
            &[0, 0, 0, 1, 0, 0, 0, 0],
            &batch,
        ];
        let mut broker = std::net::TcpStream::connect(&self.hosts).unwrap();
        broker.write_all(&sized(request.concat())).unwrap();
        broker.read_exact(&mut [0; 4]).unwrap();
    }

    fn at_offsets(&self, offset: impl Fn(i32) -> Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..self.partitions).for_each(|partition| {
            list.add_partition_offset(&self.name, partition, offset(partition)).unwrap()
        });
        list
    }

    fn committed(&self) -> Vec<i64> {
        let list = self.consumer.committed_offsets(self.at_offsets(|_| Offset::Invalid), WAIT).unwrap();
        list.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).collect()
    }

    /// As an operator would. The mock takes a commit only from a member, so this joins the group for it.
    fn commit(&self, offsets: &[i64]) {
        let list = self.at_offsets(|partition| Offset::Offset(offsets[partition as usize]));
        let holds = |partitions| {
            self.consumer.poll(Duration::from_millis(100));
            self.consumer.assignment().unwrap().count() == partitions
        };
        self.consumer.subscribe(&[&self.name]).unwrap();
        until(|| holds(offsets.len()));
        self.consumer.commit(&list, CommitMode::Sync).unwrap();
        self.consumer.unsubscribe();
        until(|| holds(0));
    }

    /// Where neither the group nor the test has read.
    fn unread(&self) -> Vec<i64> {
        self.committed()
            .into_iter()
            .zip(self.taken.borrow().iter())
            .map(|(committed, taken)| committed.max(*taken))
            .collect()
    }

    fn records(&self, count: usize) -> Vec<OwnedMessage> {
        let mut next = self.unread();
        self.consumer.assign(&self.at_offsets(|partition| Offset::Offset(next[partition as usize]))).unwrap();
        let records = Vec::from_iter((0..count).map(|_| self.consumer.poll(WAIT).unwrap().unwrap().detach()));
        records.iter().for_each(|record| next[record.partition() as usize] = record.offset() + 1);
        self.taken.replace(next);
        records
    }
}

impl Peer for Topic {
    fn url(&self) -> String {
        // A real broker allows no shorter session than 6 s.
        let session = if self.mock.is_some() { 3000 } else { 6000 };
        format!(
            "kafka://{0}/{1}?group={1}&session.timeout.ms={session}&heartbeat.interval.ms=300",
            self.hosts, self.name
        )
    }

    fn put(&self, wires: &[Wire]) {
        for wire in wires {
            let headers = wire.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: Some(value) })
            });
            let mut record = BaseRecord::<str, [u8]>::to(&self.name).headers(headers);
            (record.key, record.payload) = (wire.group.as_deref(), wire.body.as_deref());
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        self.producer.flush(WAIT).unwrap();
    }

    fn take(&self, count: usize) -> Vec<Wire> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let wire = |record: OwnedMessage| Wire {
            body: record.payload().map(Into::into),
            headers: record
                .headers()
                .unwrap()
                .iter()
                .map(|header| (header.key.into(), text(header.value.unwrap())))
                .collect(),
            group: record.key().map(text),
        };
        self.records(count).into_iter().map(wire).collect()
    }

    fn left(&self) -> usize {
        let end = |partition| self.consumer.fetch_watermarks(&self.name, partition, WAIT).unwrap().1;
        ((0..self.partitions).map(end).sum::<i64>() - self.unread().iter().sum::<i64>()) as usize
    }

    fn has_groups(&self) -> bool {
        true
    }
}

/// Records with no id, so that only their offsets can tell a repeat.
fn plain(numbers: std::ops::Range<usize>, keys: usize) -> Vec<Wire> {
    numbers.map(|number| Wire::new(format!("[{number}]")).group(number % keys)).collect()
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_key_keeps_its_order_through_retries_and_rebalances_while_others_go_on() {
    let (topic, on) = (Topic::new(2), TestStore::sqlite());
    let python = "if payload == [0] and not os.path.exists('fixed') or payload[0] % 7 == 1 and m['attempt'] == 1: outcome = 'retry'";
    configure(
        &on,
        &topic.url(),
        "",
        "retry = { delay = '10ms', max_delay = '200ms', attempts = 100000 }",
        python,
    );
    let first = on.start("work");
    topic.put(&plain(0..600, 10));
    // Ten keys share two partitions.
    until(|| numbers(&on).len() == 541);
    let _second = on.start("work");
    let mut sent = 600;
    let mut keep_sending = |enough: &dyn Fn() -> bool| {
        until(|| {
            topic.put(&plain(sent..sent + 20, 10));
            sent += 20;
            enough()
        });
    };
    keep_sending(&|| source_states(&on) == ["reading", "reading"]);
    on.write("fixed", "");
    let before = numbers(&on).len();
    keep_sending(&|| numbers(&on).len() > before + 400);
    drop(first);
    topic.put(&plain(sent..sent + 100, 10));
    until(|| on.counts() == [0, 0, 0, 0, sent as u64 + 100]);
    assert_in_order(&on);
}

redrive_testbed::on_every_store!(records_that_were_stored_and_not_committed_are_stored_once,);

#[test]
#[ignore = "slow: run scripts/test"]
fn records_that_were_read_and_not_stored_are_stored_once() {
    let (topic, on) = (Topic::mock(2), TestStore::sqlite());
    configure(&on, &topic.url(), "", "", "");
    topic.put(&plain(0..10, 10));
    let worker = on.start("work");
    until(|| topic.left() == 0 && on.counts()[4] == 10);
    // A locked SQLite can still be counted, so the source reads on.
    let outage = on.outage();
    topic.put(&plain(10..20, 10));
    worker.wait_for("holding what was read", 1);
    drop((worker, outage));
    assert_eq!(topic.left(), 10);
    on.ok("work --until-empty");
    assert_eq!((on.counts()[4], runs(&on).len(), topic.left()), (20, 20, 0));
}

fn records_that_were_stored_and_not_committed_are_stored_once(on: &TestStore) {
    let topic = Topic::mock(2);
    configure(on, &topic.url(), "", "", "");
    topic.put(&plain(0..10, 10));
    let worker = on.start("work");
    until(|| topic.left() == 0);
    topic.fail(
        RDKafkaApiKey::OffsetCommit,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE,
        10_000,
    );
    topic.put(&plain(10..50, 10));
    until(|| on.counts()[4] == 50);
    drop(worker);
    assert_eq!(topic.left(), 40);
    topic.mock.as_ref().unwrap().clear_request_errors(RDKafkaApiKey::OffsetCommit);
    topic.put(&plain(50..60, 10));
    on.ok("work --until-empty");
    assert_eq!((on.counts()[4], runs(on).len(), topic.left()), (60, 60, 0));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_rewind_and_a_new_topic_are_no_repeats() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    configure(&on, &topic.url(), "", "", "");
    topic.put(&plain(0..10, 1));
    on.ok("work --until-empty");
    topic.commit(&[6]);
    on.ok("work --until-empty");
    assert_eq!(on.counts()[4], 14);

    let again = Topic { name: topic.name.clone(), ..Topic::mock(1) };
    again.mock.as_ref().unwrap().create_topic(&again.name, 1, 1).unwrap();
    configure(&on, &again.url(), "", "", "");
    again.put(&plain(10..13, 1));
    on.ok("work --until-empty");
    assert_eq!(on.counts()[4], 17);
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_group_whose_offsets_have_expired_goes_on_where_it_was() {
    let (name, on) = (unique("t"), TestStore::sqlite());
    for (count, source) in [(10, ""), (15, ""), (20, "start = 'latest'")] {
        let topic = Topic::without_offsets(&name, count);
        configure(&on, &topic.url(), source, "", "");
        on.ok("work --until-empty");
        assert_eq!((runs(&on).len(), numbers(&on)), (count, Vec::from_iter(0..count)));
    }
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_group_that_starts_latest_misses_nothing_after_its_first_start() {
    let (topic, on) = (Topic::new(2), TestStore::sqlite());
    configure(&on, &topic.url(), "start = 'latest'\nformat = 'vortos'\ntypes = ['mine']", "", "");
    let event = |number: usize, type_name| Wire::new(format!("[{number}]")).header("payload_type", type_name);
    topic.put(&[event(0, "mine")]);
    on.start("work").wait_for("reading", 1);
    topic.put(&[event(1, "mine"), event(2, "other"), Wire::new("{").header("event_class", "other")]);
    assert_eq!(on.ok("work --until-empty").stderr.matches("passing over").count(), 1);
    assert_eq!((numbers(&on), on.counts(), topic.left()), (vec![1], [0, 0, 0, 0, 1], 0));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn waits_longer_than_the_poll_interval_cause_no_rebalance() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    let python = "if payload == [0] and m['attempt'] == 1: time.sleep(4); outcome = 'retry'";
    let url = format!("{}&max.poll.interval.ms=3000", topic.url());
    configure(&on, &url, "max_backlog = 4", "retry = { delay = '5s', jitter = '0%' }", python);
    topic.put(&plain(0..12, 2));
    let _worker = on.start("work");
    until(|| !numbers(&on).is_empty());
    // A member that had to join again would now read no more.
    topic.fail(
        RDKafkaApiKey::JoinGroup,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS,
        100_000,
    );
    until(|| on.counts()[4] == 12 && topic.left() == 0);
    let order =
        Vec::from_iter(runs(&on).iter().map(|run| run["n"].as_u64().unwrap()).filter(|number| *number < 6));
    assert!(order.len() == 7 && order.ends_with(&[0, 2, 4]), "{order:?}");
}

#[test]
#[ignore = "slow: run scripts/test"]
fn the_commit_passes_gaps_in_the_offsets() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    // No producer leaves gaps as compaction does.
    let records =
        [0, 2, 4, 9].map(|offset: u8| [18, 0, 0, offset * 2, 1, 6, b'[', b'0' + offset, b']', 0]).concat();
    topic.produce_by_hand(records, 10);
    configure(&on, &topic.url(), "", "", "");
    on.ok("work --until-empty");
    assert_eq!((numbers(&on), topic.committed()), (vec![0, 2, 4, 9], vec![10]));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn binary_null_and_repeated_parts_come_back_as_they_were() {
    let (topic, on) = (Topic::new(1), TestStore::sqlite());
    let parts: [(_, Option<&[u8]>); 4] =
        [("a", Some(b"1")), ("a", Some(b"2")), ("b", Some(b"\xff")), ("c", None)];
    let headers =
        parts.iter().fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
    topic
        .producer
        .send(BaseRecord::<[u8], [u8]>::to(&topic.name).key(b"\x00\xff").headers(headers))
        .map_err(|(error, _)| error)
        .unwrap();
    topic.producer.flush(WAIT).unwrap();
    on.ok(&format!("dead import --from {}", topic.url()));
    on.ok(&format!("dead replay --all --yes --to {}", topic.url()));
    let back = topic.records(1).remove(0);
    let headers = back.headers().unwrap().iter().filter(|header| !header.key.starts_with("redrive-"));
    assert_eq!(Vec::from_iter(headers.map(|header| (header.key, header.value))), parts);
    assert_eq!((back.key(), back.payload()), (Some(b"\x00\xff".as_slice()), None));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_record_that_is_too_large_is_dead_and_other_refusals_are_retried() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    for (error, reason) in [
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, "permanent"),
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, "exhausted"),
    ] {
        topic.fail(RDKafkaApiKey::Produce, error, 10);
        on.ok("send job [1]");
        on.ok(&format!("work --publish {} --attempts 1 --until-empty", topic.url()));
        assert_eq!(on.json("dead list")["reason"], reason);
    }
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_source_outlasts_its_cluster_and_keeps_another_group_from_its_queue() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    configure(&on, &topic.url(), "", "", "");
    let (worker, mock) = (on.start("work"), topic.mock.as_ref().unwrap());
    topic.put(&plain(0..1, 1));
    until(|| numbers(&on) == [0]);
    on.write("other.toml", on.read("redrive.toml").replace("group=t-", "group=other-"));
    on.fails("work --config other.toml", 2, "both feed the queue default");
    mock.broker_down(1).unwrap();
    worker.wait_for("the source is failing", 1);
    mock.broker_up(1).unwrap();
    topic.put(&plain(1..2, 1));
    until(|| on.counts()[4] == 2 && numbers(&on) == [0, 1]);
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_topic_that_is_added_to_a_live_group_can_start_latest() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    topic.mock.as_ref().unwrap().create_topic("other", 1, 1).unwrap();
    topic.consumer.subscribe(&["other"]).unwrap();
    until(|| {
        topic.consumer.poll(Duration::from_millis(100)).is_none()
            && topic.consumer.assignment().unwrap().count() == 1
    });
    topic.put(&plain(0..20, 1));
    configure(&on, &topic.url(), "start = 'latest'", "", "");
    let worker = on.start("work");
    worker.wait_for("reading", 1);
    topic.put(&plain(20..22, 1));
    until(|| topic.consumer.poll(Duration::from_millis(100)).is_none() && numbers(&on).contains(&21));
    assert_eq!(numbers(&on), [20, 21]);
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_mistyped_topic_takes_nothing() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    on.fails(&format!("send job --to kafka://{}/ordres", topic.hosts), 1, "there is no topic ordres");
}

#[test]
#[ignore = "slow: run scripts/test"]
fn records_that_retention_took_are_reported() {
    let (topic, on) = (Topic::mock(1), TestStore::sqlite());
    configure(&on, &topic.url(), "", "", "");
    topic.put(&plain(0..1, 1));
    on.ok("work --until-empty");
    // The mock keeps 5 MB.
    (1..12).for_each(|number| topic.put(&[Wire::new(format!("[{number},\"{}\"]", "x".repeat(900_000)))]));
    assert!(on.ok("work --until-empty").stderr.contains("retention may have deleted"));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_header_whose_name_is_not_text_makes_a_dead_letter() {
    for command in ["work --until-empty", "dead import --from URL"] {
        let (topic, on) = (Topic::mock(1), TestStore::sqlite());
        topic.produce_by_hand(vec![24, 0, 0, 0, 1, 6, b'[', b'1', b']', 2, 2, 0xe9, 1], 1);
        topic.put(&plain(2..3, 1));
        configure(&on, &topic.url(), "", "", "");
        on.ok(&command.replace("URL", &topic.url()));
        assert_eq!(on.json("dead export --reason undecodable")["payload"], "[1]");
        assert_eq!((on.counts()[3] + on.counts()[4], topic.left()), (2, 0));
    }
}

#[test]
#[ignore = "slow: run scripts/test"]
fn a_group_that_started_latest_and_stored_nothing_skips_no_more_when_its_offsets_expire() {
    let (name, on) = (unique("t"), TestStore::sqlite());
    for count in [5, 8] {
        let topic = Topic::without_offsets(&name, count);
        configure(&on, &topic.url(), "start = 'latest'", "", "");
        on.ok("work --until-empty");
        assert_eq!(numbers(&on), Vec::from_iter(5..count));
    }
}
