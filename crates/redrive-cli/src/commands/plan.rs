//! `plan`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::App;
use crate::invalid;
use crate::output::{counted, span};
use crate::policy::Policy;
use crate::table::Table;

/// A table longer than this is read by nobody. `--json` gives every line.
const ROWS: u64 = 1000;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Start from this handler's policy in the config file
    #[arg(long, value_name = "NAME")]
    handler: Option<String>,
    #[command(flatten)]
    policy: Policy,
}

pub(super) fn run(app: &mut App, args: &Args) -> Result<()> {
    app.file.require("worker.retry")?;
    let mut base = app.file.config.worker.retry.clone();
    if let Some(name) = &args.handler {
        app.file.require(&format!("handlers.{name}.retry"))?;
        let handler =
            app.file.config.handlers.get(name).ok_or_else(|| {
                invalid(format!("the config file has no [handlers.{name}]; check the name"))
            })?;
        base = handler.retry.over(&base);
    }
    let retry = args.policy.over(&base).retry()?;
    let mut waits = (2u64..).zip(retry.plan()?.map(std::ops::RangeInclusive::into_inner));
    if app.out.is_json {
        let millis = |wait: Duration| (wait.as_secs_f64() * 1000.0).round() as u64;
        return waits.try_for_each(|(attempt, (least, most))| {
            app.out.json(&json!({ "attempt": attempt, "min_ms": millis(least), "max_ms": millis(most) }))
        });
    }

    let range = |least: Duration, most: Duration| {
        if least == most { span(least) } else { format!("{} to {}", span(least), span(most)) }
    };
    let mut table = Table::new(&[">ATTEMPT", "WAIT BEFORE IT", "SINCE THE FIRST"]);
    let (mut attempts, mut soonest, mut latest) = (1, Duration::ZERO, Duration::ZERO);
    table.row(&[&1, &"", &""]);
    for (attempt, (least, most)) in waits.by_ref().take(ROWS as usize - 1) {
        (attempts, soonest, latest) = (attempt, soonest + least, latest + most);
        table.row(&[&attempt, &range(least, most), &range(soonest, latest)]);
    }
    let scope = if waits.next().is_some() { "The first " } else { "" };
    app.out.text(format_args!(
        "{table}\n\n{scope}{}, with {} of waiting in total.",
        counted(attempts, "attempt"),
        range(soonest, latest)
    ))
}
