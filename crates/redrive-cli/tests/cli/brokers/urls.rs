//! Brokers' URLs as providers and other programs print them.

use redrive_testbed::{PASSWORD, TestStore};

use super::*;

/// Publishes a message and imports it again.
#[track_caller]
fn assert_works(url: &str) {
    let on = TestStore::sqlite();
    on.ok(&format!("send job [1] --to '{url}'"));
    assert_eq!(on.json(&format!("dead import --from '{url}'"))["imported"], 1);
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn rabbitmq() {
    let queue = amqp::Queue::new(&[]);
    let url = queue.url();
    for vhost in ["", "/", "//", "/%2F"] {
        assert_works(&url.replace("/%2f", vhost));
    }
    assert_works(&format!("{url}&heartbeat=30&connection_timeout=9000&channel_max=20&frame_max=131072"));
    let tls = redrive_testbed::Rabbit::shared().tls_url().replace("cacert=", "cacertfile=");
    assert_works(&format!("{tls}&verify=verify_peer&server_name_indication=127.0.0.1&queue={}", queue.name));
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn redis() {
    let (plain, tls) = (TestStore::redis(), TestStore::redis_tls());
    assert_works(&format!("{}?family=0&db=2", plain.url().replace("//:", "//default:")));
    assert!(plain.redis_cli(&["INFO", "keyspace"]).contains("db2:"));
    assert_works(&format!("{}&ssl_cert_reqs=CERT_REQUIRED", tls.url().replace("cacert", "ssl_ca_certs")));
    let untrusted = tls.url().split_once('?').unwrap().0;
    assert_works(&format!("{untrusted}?ssl_cert_reqs=none"));
    TestStore::sqlite().fails(&format!("send job --to {untrusted}?ssl_cert_reqs=required"), 1, "certificate");
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn sqs() {
    let queue = sqs::Queue::new("");
    assert_works(&queue.url);
    let [name, account] = [0, 1].map(|at| queue.url.rsplit('/').nth(at).unwrap());
    assert_works(&format!("arn:aws:sqs:us-east-1:{account}:{name}?endpoint={}", queue.endpoint));
}

#[test]
#[ignore = "slow: run scripts/test"]
fn kafka() {
    let on = TestBroker::kafka();
    let url = on.peer.url().replace("kafka://", "").replace("group=", "group.id=");
    let host = url.split_once('/').unwrap().0;
    assert_works(&format!(
        "PLAINTEXT://{host}, PLAINTEXT://{url}&acks=all&client.dns.lookup=use_all_dns_ips"
    ));
}

#[test]
fn an_option_that_cannot_be_honoured_is_named_and_its_value_is_not() {
    let on = TestStore::sqlite();
    for (base, options) in [
        (
            "amqps://app:SECRET@127.0.0.1:1?queue=q",
            &["password", "verify", "heartbeat", "server_name_indication"][..],
        ),
        ("rediss://:SECRET@127.0.0.1:1?key=k", &["token", "ssl", "ssl_cert_reqs"]),
        ("kafka://key:SECRET@127.0.0.1:1/t?group=g", &["acks", "sasl.jaas.config", "secret"]),
        ("http://127.0.0.1:1/123456789012/q?region=r", &["secret_key"]),
    ] {
        for option in options {
            let url = format!("{base}&{option}=SECRET").replace("SECRET", PASSWORD);
            let said = on.fails(&format!("send job --to {url}"), 2, option).stderr;
            assert!(!said.contains(PASSWORD), "{said}");
        }
    }
}
