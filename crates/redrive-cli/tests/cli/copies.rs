//! A dead letter and its copy are stored together or not at all.

use redrive_testbed::{TestStore, on_every_store};

use crate::postgres::sql;
use crate::rig::*;

// The stores' own suite covers Redis, where nothing can refuse only the death.
on_every_store!([sqlite_with_tools, postgres] a_death_that_is_not_recorded_leaves_no_copy);

fn a_death_that_is_not_recorded_leaves_no_copy(on: &TestStore) {
    on.ok("send job");
    match on.url().starts_with("sqlite") {
        true => sqlite(
            on,
            "CREATE TRIGGER refuse BEFORE INSERT ON dead BEGIN SELECT RAISE(ABORT, 'not now'); END",
        ),
        false => sql(on.url(), "ALTER TABLE redrive.dead ADD CHECK (false)"),
    };
    let broker = TestStore::redis();
    let work = |code| {
        format!("work --exec 'exit {code}' --lease 1s --until-empty --dead-letter-copy {}", broker.url())
    };
    on.start(&work(65)).wait_for("the store is failing", 1);

    assert_eq!(on.json(&work(0))["done"], 1);
    let mut broker = ::redis::Client::open(broker.url()).unwrap().get_connection().unwrap();
    assert_eq!(::redis::cmd("XLEN").arg("messages").query::<u32>(&mut broker).unwrap(), 0);
}
