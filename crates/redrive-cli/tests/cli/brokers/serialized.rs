//! Envelopes from Messenger's PHP serializer: their types, and how they are shown and found.

use std::process::Command;

use redrive_testbed::TestStore;

use super::*;

/// `kind` is `text`, `binary` or `failed`.
pub(super) fn envelope(kind: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/brokers/envelope.php");
    let output = run(Command::new("php").args([script, kind]));
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    output.stdout
}

const SHOWN: &str = r#"App\Boom {
  order: 7
  note: "kůň "Blesk" \ d'Artagnan\n"
  status: App\Status::Paid
  more: [
    0: DateTimeImmutable 2020-02-03 04:05:06.000000 Europe/Prague
    1: DateTimeImmutable 2020-02-03 04:05:06.000000 Europe/Prague
    same: App\Status::Paid
    self: App\Boom {the same as above}
    sum: 1.5
  ]"#;

#[test]
#[ignore = "needs a server: run scripts/test"]
fn the_class_is_the_type_and_the_properties_are_shown_and_found() {
    let (on, bodies) = (TestBroker::stream(), ["text", "binary"].map(envelope));
    on.peer.put(&bodies.clone().map(Wire::new));
    on.ok(&format!("dead import --format symfony --from '{}'", on.peer.url()));
    let letters = on.lines("dead export");
    assert_eq!(letters.len(), 2);
    for (letter, body) in letters.iter().zip(bodies) {
        assert_eq!(
            json!([letter["type"], letter["payload"], letter["headers"]]),
            json!([r"App\Boom", body, {}])
        );
        let shown = on.ok(&format!("dead show {}", letter["id"])).stdout.replace("\n           ", "\n");
        assert!(shown.contains(SHOWN) && shown.contains(r#"busName: "bus""#), "{shown}");
    }
    for (text, count) in
        [(r"App\Status::Paid", 2), (r#"KŮŇ "Blesk" \ d"#, 2), ("order: 7", 2), ("order: 8", 0)]
    {
        assert_eq!(on.lines(&format!("dead list --search '{text}'")).len(), count, "{text}");
    }

    #[cfg(feature = "web")]
    {
        const TOKEN: &str = "open-sesame-0123456789";
        let server = Running::start(on.command("serve --listen 0").env("REDRIVE_TOKEN", TOKEN));
        let said = server.wait_for("The dashboard is at", 1).remove(0);
        let url =
            format!("{}messages/{}", said.rsplit(' ').next().unwrap(), letters[0]["id"].as_str().unwrap());
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let page = block_on(async { client.get(url).bearer_auth(TOKEN).send().await?.text().await }).unwrap();
        assert!(page.contains("App\\Boom {\n  order: 7\n"), "{page}");
    }
}

#[test]
#[ignore = "needs PHP: run scripts/test"]
fn the_type_that_all_envelopes_once_had_still_finds_its_handler() {
    for (stored, listed) in [("symfony.envelope", r"App\Boom"), (r"App\Boom", "symfony.envelope")] {
        let on = TestStore::sqlite();
        on.write("redrive.toml", format!("[handlers.h]\nexec = 'true'\ntypes = ['{listed}']"));
        assert_eq!(run(on.command(&format!("send '{stored}'")).arg(envelope("text"))).code, Some(0));
        on.ok("work --until-empty");
        assert_eq!(on.counts(), [0, 0, 0, 0, 1]);
    }
}
