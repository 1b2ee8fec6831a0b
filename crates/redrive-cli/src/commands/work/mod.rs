//! `work`.

mod args;
mod feed;
pub(super) mod handler;
mod setup;
mod source;
mod unused;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use redrive::{Client, Summary, Worker};

pub(crate) use self::args::Args;
use self::feed::Input;
use self::setup::Setup;
use super::{App, alerts};
use crate::invalid;
use crate::output::{counted, note, number, progress, span};

pub(super) async fn run(app: &mut App, args: Args) -> Result<()> {
    let (setup, batch) = (Setup::new(&args, &app.file)?, &args.batch);
    unused::refuse(&args, &app.file, &setup.queues)?;
    if !setup.sources.is_empty() {
        app.require_named_store()?;
    }
    let input = match &batch.input {
        Some(path) => {
            Some((only_queue(&setup)?, Input::check(path, batch.file_format, input_type(&args, &setup)?)?))
        }
        None => None,
    };
    if args.check {
        let worker = setup.apply(redrive::connect("sqlite::memory:").await?.worker())?;
        alerts::build(&app.file, None)?.into_iter().fold(worker, Worker::alert).check()?;
        return app.out.result(&serde_json::json!({ "valid": true }), "The settings are valid.");
    }
    let client = app.connect().await?;
    let (worker, own_url) = (setup.apply(client.worker())?, None::<String>);
    #[cfg(feature = "web")]
    let (site, worker, own_url) = match &args.listen {
        None => (None, worker, own_url),
        Some(address) => {
            let site = super::serve::Site::bind(&client, address).await?;
            note(format_args!("The dashboard is at {}", site.link));
            let (worker, url) = (site.dashboard.measure(worker), site.url.clone());
            // A link to `serve` outlasts a worker.
            (Some(site), worker, app.file.config.dashboard.listen.is_none().then_some(url))
        }
    };
    let worker = alerts::build(&app.file, own_url.as_deref())?.into_iter().fold(worker, Worker::alert);
    worker.check()?;
    if let Some((queue, input)) = input {
        input.send(&client, queue, &setup.targets.join("\n"), batch.again).await?;
    }

    let start = Instant::now();
    let shutdown = tokio::time::sleep(batch.max_time.map_or(Duration::MAX, |time| time.0));
    let work = worker.run_until_signal_or(shutdown);
    #[cfg(feature = "web")]
    let work = async {
        match site {
            Some(site) => site.serve_during(work).await,
            None => work.await,
        }
    };
    let summary = tokio::select! {
        summary = work => summary?,
        never = show_progress(&client, &setup.queues), if batch.until_empty && std::io::stderr().is_terminal() => match never {},
    };
    let took = start.elapsed();
    let is_batch = batch.until_empty || batch.fail_on_dead;
    let Totals { left, dead, .. } =
        if is_batch { totals(&client, &setup.queues).await? } else { Totals::default() };
    app.out.result(&summary, describe(summary, took))?;
    let same = if batch.again { "the same command without --again" } else { "the same command" };
    if left > 0 {
        note(format_args!(
            "Stopped early, with {} left; {same} goes on with them.",
            counted(left, "message")
        ));
    }
    if batch.fail_on_dead && dead > 0 {
        bail!(
            "the queues hold {}; see `redrive dead causes`, and then replay or delete them",
            counted(dead, "dead letter")
        );
    } else if dead > summary.dead {
        note(format_args!(
            "The queues hold {} from earlier runs. After `redrive dead replay`, {same} runs them.",
            counted(dead - summary.dead, "dead letter")
        ));
    }
    Ok(())
}

fn only_queue<'a>(setup: &'a Setup) -> Result<&'a str> {
    let queue = setup.queues.first().filter(|_| setup.queues.len() == 1);
    queue
        .map(String::as_str)
        .ok_or_else(|| invalid("--input needs one queue to send to; choose it with --queue"))
}

fn input_type<'a>(args: &'a Args, setup: &'a Setup) -> Result<&'a str> {
    match (&args.batch.type_name, setup.types.len()) {
        (Some(type_name), _) => Ok(type_name),
        (None, 0 | 1) => Ok(setup.types.first().map_or("message", String::as_str)),
        (None, _) => Err(invalid("the handlers take several types; give that of the input with --type")),
    }
}

fn describe(summary: Summary, took: Duration) -> String {
    let Summary { done, retried, discarded, dead, .. } = summary;
    let discarded = if discarded > 0 { format!(", {} discarded", number(discarded)) } else { String::new() };
    let advice = if dead > 0 { " See why with `redrive dead causes`." } else { "" };
    format!(
        "{} done, {} retried, {} dead{discarded} in {}.{advice}",
        number(done),
        number(retried),
        number(dead),
        span(took)
    )
}

#[derive(Default)]
struct Totals {
    left: u64,
    ended: u64,
    dead: u64,
}

async fn totals(client: &Client, queues: &BTreeSet<String>) -> Result<Totals> {
    let mut totals = Totals::default();
    for queue in client.stats().await?.queues.iter().filter(|queue| queues.contains(&queue.name)) {
        totals.left += queue.waiting + queue.ready + queue.running;
        totals.ended += queue.done + queue.discarded + queue.dead;
        totals.dead += queue.dead;
    }
    Ok(totals)
}

async fn show_progress(client: &Client, queues: &BTreeSet<String>) -> std::convert::Infallible {
    let (bar, mut ended_before) = (progress("working", Some(0)), None);
    loop {
        // The worker logs it if the store is down.
        if let Ok(Totals { left, ended, dead }) = totals(client, queues).await {
            let ended = ended.saturating_sub(*ended_before.get_or_insert(ended));
            bar.set_length(ended + left);
            bar.set_position(ended);
            bar.set_message(format!("({} dead)", number(dead)));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
