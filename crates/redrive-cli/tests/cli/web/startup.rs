//! A store that starts after the process does.

use super::*;

redrive_testbed::on_every_store!([postgres, redis] a_late_store_is_waited_for, the_wait_can_be_ended);

fn a_late_store_is_waited_for(on: &TestStore) {
    let outage = on.outage();
    let sites = ["work --exec true", "serve"].map(|line| {
        let process = Running::start(on.command(&format!("{line} --listen 0")).env("REDRIVE_TOKEN", TOKEN));
        let said = process.wait_for("waiting for the store", 1).remove(0);
        Site { url: said.split("probes=").nth(1).unwrap().trim_matches('"').into(), process }
    });
    for site in &sites {
        assert_eq!([site.get("/livez").status, site.get("/readyz").status], [200, 503]);
    }
    drop(outage);
    sites.iter().for_each(|site| until(|| site.get("/readyz").status == 200));
    on.ok("send job");
    until(|| on.counts()[4] == 1);
}

fn the_wait_can_be_ended(on: &TestStore) {
    let _outage = on.outage();
    for line in ["work --exec true", "serve --listen 0"] {
        let process = on.start(line);
        process.wait_for("waiting for the store", 1);
        process.signal(Signal::TERM);
        assert_eq!(process.exit_code(), Some(0));
    }
    on.fails("work --exec true --until-empty --max-time 1s", 1, "gave up waiting for the store");
}
