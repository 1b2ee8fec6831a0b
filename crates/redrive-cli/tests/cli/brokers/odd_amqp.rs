//! Messages that RabbitMQ delivers and that no client library here will write, so their frames are made by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use redrive_testbed::{PASSWORD, TestStore};

use super::amqp::Queue;
use super::*;

fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

struct Publisher(TcpStream);

impl Publisher {
    fn connect(port: u16) -> Self {
        let mut this = Self(TcpStream::connect(("127.0.0.1", port)).unwrap());
        this.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        this.receive();
        let login = long(format!("\0app\0{PASSWORD}").as_bytes());
        this.call(0, [10, 11], &[long(b""), short(b"PLAIN"), login, short(b"en_US")].concat());
        this.send(1, 0, &[0, 10, 0, 31, 0, 1, 0, 2, 0, 0, 0, 0]);
        this.call(0, [10, 40], b"\x01/\0\0");
        this.call(1, [20, 10], b"\0");
        this.call(1, [85, 10], b"\0");
        this
    }

    fn send(&mut self, kind: u8, channel: u8, payload: &[u8]) {
        self.0.write_all(&[&[kind, 0, channel][..], &long(payload), &[0xce]].concat()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.0.read_exact(&mut head).unwrap();
        let mut rest = vec![0; u32::from_be_bytes(head[3..].try_into().unwrap()) as usize + 1];
        self.0.read_exact(&mut rest).unwrap();
        rest
    }

    fn call(&mut self, channel: u8, [class, method]: [u8; 2], arguments: &[u8]) {
        self.send(1, channel, &[&[0, class, 0, method], arguments].concat());
        assert_eq!(self.receive()[1], class);
    }

    /// Waits for the broker's confirmation.
    fn publish(&mut self, exchange: &[u8], key: &[u8], properties: &[u8], body: &[u8]) {
        self.send(1, 1, &[&[0, 60, 0, 40, 0, 0][..], &short(exchange), &short(key), &[1]].concat());
        self.send(2, 1, &[&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes(), properties].concat());
        self.send(3, 1, body);
        let reply = self.receive();
        assert_eq!(reply[..4], [0, 60, 0, 80], "{}", reply.escape_ascii());
    }
}

/// Properties with one header, given with its type.
fn header(name: &[u8], value: &[u8]) -> Vec<u8> {
    [&[0x20, 0][..], &long(&[&short(name), value].concat())].concat()
}

fn nested(depth: usize) -> Vec<u8> {
    (0..depth)
        .fold(b"V".to_vec(), |inner, _| [&b"F"[..], &long(&[&short(b"n")[..], &inner].concat())].concat())
}

/// Publishes messages that cannot be read, and then seven that are only odd. Returns the bodies of the first kind.
fn publish_odd(queue: &Queue) -> Vec<Vec<u8>> {
    let (mut publisher, name) = (Publisher::connect(queue.port().unwrap()), queue.name.as_bytes());
    let exchange = [b"to-", name].concat();
    publisher.call(
        1,
        [40, 10],
        &[vec![0, 0], short(&exchange), short(b"fanout"), vec![0], long(b"")].concat(),
    );
    publisher.call(1, [50, 20], &[vec![0, 0], short(name), short(&exchange), vec![0, 0], long(b"")].concat());

    let property = |flags: u16, value: &[u8]| [&flags.to_be_bytes()[..], &short(value)].concat();
    let mut unreadable =
        Vec::from([0x8000, 0x0400, 0x0200, 0x0080, 0x0020].map(|flag| property(flag, b"caf\xe9")));
    unreadable.extend([
        property(0x0400, &[0xff; 255]),
        header(b"caf\xe9", b"t\x01"),
        header(b"", b"V"),
        header(b"inner", &[&b"F"[..], &long(b"\x01\xe9V")].concat()),
        header(b"deep", &nested(63)),
        header(b"deep", &nested(100)),
        header(b"deep", &nested(10_000)),
    ]);
    let readable = [
        header(b"deep", &nested(60)),
        header(b"decimal", b"D\x02\xff\xff\xff\xff"),
        header(b"time", b"T\xff\xff\xff\xff\xff\xff\xff\xff"),
        header(b"float", b"d\x7f\xef\xff\xff\xff\xff\xff\xff"),
        header(b"bytes", b"x\0\0\0\x02\0\xff"),
        header(b"a\0b", b"V"),
    ];
    let mut bodies = Vec::new();
    for (at, properties) in unreadable.iter().enumerate() {
        bodies.push([&b"\xff\0"[..], &[at as u8]].concat());
        publisher.publish(b"", name, properties, &bodies[at]);
    }
    bodies.push(b"\xff routed".into());
    publisher.publish(&exchange, b"caf\xe9", &[0, 0], b"\xff routed");
    for (number, properties) in readable.iter().enumerate() {
        publisher.publish(b"", name, properties, format!("[{number}]").as_bytes());
    }
    publisher.publish(&exchange, b"key", &[0, 0], b"[6]");
    bodies
}

fn undecodable(on: &TestStore) -> Vec<Vec<u8>> {
    let mut bodies = Vec::from_iter(on.lines("dead export --reason undecodable").iter().map(payload_of));
    bodies.sort();
    bodies
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn any_message_runs_or_is_dead_with_its_body_and_the_source_goes_on() {
    for queue in [Queue::new(&[]), Queue::quorum()] {
        let (bodies, on) = (publish_odd(&queue), TestStore::sqlite());
        configure(&on, &queue.url(), "", "", "");
        assert_eq!(on.start("work --until-empty").exit_code(), Some(0));
        assert_eq!((undecodable(&on), numbers(&on), queue.left()), (bodies, Vec::from_iter(0..7), 0));
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn any_message_is_imported_and_can_be_sent_back() {
    let (queue, on) = (Queue::new(&[]), TestStore::sqlite());
    let bodies = publish_odd(&queue);
    assert_eq!(on.json(&format!("dead import --from {}", queue.url()))["imported"], bodies.len() + 7);
    assert_eq!(undecodable(&on), bodies);
    assert_eq!(on.lines("dead export")[1]["headers"]["amqp-correlation-id"], "caf%E9");
    on.ok(&format!("dead replay --reason undecodable --yes --to {}", queue.url()));
    assert_eq!(Vec::from_iter(bodies.iter().map(|_| queue.get().data)), bodies);
}
