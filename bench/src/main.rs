//! Runs each workload on each system in a process of its own, on a new store, and prints the table.

mod apalis;
#[cfg(feature = "brokers")]
mod brokers;
mod bullmq;
mod cli;
mod ours;
mod report;
mod river;
mod web;
mod wide;
mod workload;

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use redrive_testbed::{Proxy, TestStore};
use serde::Serialize;

use crate::report::Row;
use crate::workload::{Figures, Workload};

#[derive(Parser)]
#[command(name = "bench/run")]
struct Args {
    /// The stores to run on, or brokers to read into SQLite
    #[arg(default_values = ["sqlite", "postgres", "redis"])]
    stores: Vec<Store>,
    /// Print a JSON line for each store, workload and system
    #[arg(long)]
    json: bool,
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Only these systems
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    /// Take turns so many times, and report the median
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Be the process of one run, on this store
    #[arg(long, hide = true)]
    url: Option<String>,
    #[arg(long, hide = true)]
    broker: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Store {
    Sqlite,
    Postgres,
    Redis,
    /// The binary, on SQLite
    Cli,
    Amqp,
    Kafka,
    Sqs,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum System {
    Redrive,
    River,
    Graphile,
    Bullmq,
    BullmqRs,
    Apalis,
    /// A loop that only feeds the handler, or only reads and acknowledges
    Bare,
}

impl System {
    fn runs(self, store: Store, workload: Workload) -> bool {
        let is_broker = matches!(store, Store::Amqp | Store::Kafka | Store::Sqs);
        match self {
            _ if is_broker != (workload >= Workload::Broker)
                || (store == Store::Cli) != workload.is_for_binary() =>
            {
                false
            }
            Self::Redrive => ![(Store::Sqs, Workload::BrokerMillion), (Store::Sqlite, Workload::DrainFar)]
                .contains(&(store, workload)),
            Self::Bare => (Workload::Pipe..=Workload::Broker).contains(&workload),
            _ if !workload.is_for_peers() => false,
            // It retries in memory, has no replay, and picks up only by polling.
            Self::Apalis => {
                matches!(workload, Workload::Send | Workload::SendOne | Workload::Drain | Workload::Dead)
            }
            Self::River => store != Store::Redis,
            // Its backoff cannot be set, and starts at seconds.
            Self::Graphile => store == Store::Postgres && workload != Workload::Storm,
            Self::Bullmq | Self::BullmqRs => store == Store::Redis,
        }
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let (Some(url), [system], [workload]) = (&args.url, &args.systems[..], &args.only[..]) {
        let runtime = tokio::runtime::Runtime::new()?;
        let figures = match system {
            #[cfg(feature = "brokers")]
            _ if let Some(broker) = &args.broker => match system {
                System::Bare => runtime.block_on(brokers::bare(broker, args.stores[0], *workload))?,
                _ => runtime.block_on(brokers::ours(url, broker, args.stores[0], *workload))?,
            },
            System::Bare => runtime.block_on(cli::bare(*workload))?,
            System::Redrive if workload.is_for_binary() => runtime.block_on(cli::ours(url, *workload))?,
            System::Redrive => runtime.block_on(ours::run(url, *workload))?,
            System::Apalis => runtime.block_on(apalis::run(url, *workload))?,
            System::River => runtime.block_on(river::run(url, *workload))?,
            System::BullmqRs => runtime.block_on(bullmq::run(url, *workload))?,
            _ => bail!("that system does not run here"),
        };
        println!("{}", serde_json::to_string(&figures)?);
        return Ok(());
    }

    let mut rows = Vec::new();
    for &store in &args.stores {
        let is_long = |workload: &&Workload| {
            args.only.is_empty() && matches!(workload, Workload::DrainTenMillion | Workload::Steady)
        };
        for &workload in or_all(&args.only).iter().filter(|workload| !is_long(workload)) {
            let systems = or_all(&args.systems).iter().filter(|system| system.runs(store, workload));
            let mut results: Vec<_> = systems.map(|system| (*system, Vec::new())).collect();
            for _ in 0..args.runs {
                for (system, runs) in &mut results {
                    eprintln!("{} {} {}", name(&store), name(&workload), name(system));
                    match run_once(store, *system, workload) {
                        Ok(figures) => runs.push(figures),
                        Err(error) if *system != System::Redrive => eprintln!("  {error}, and is left out"),
                        Err(error) => return Err(error),
                    }
                }
            }
            results.retain(|(_, runs)| !runs.is_empty());
            for row in results.into_iter().map(|(system, runs)| Row::new(store, workload, system, &runs)) {
                if args.json {
                    println!("{}", serde_json::to_string(&row)?);
                }
                rows.push(row);
            }
        }
    }
    if !args.json {
        println!("{}", report::table(&rows));
    }
    Ok(())
}

fn run_once(store: Store, system: System, workload: Workload) -> Result<Figures> {
    let kind = store;
    let store = match kind {
        Store::Postgres => TestStore::postgres(),
        Store::Redis => TestStore::redis(),
        _ => TestStore::sqlite(),
    };
    let far =
        (workload == Workload::DrainFar).then(|| Proxy::delaying(store.port(), Duration::from_millis(1)));
    let url = &far.map_or_else(|| store.url().into(), |proxy| proxy.url(store.url()));
    let mut command;
    if matches!(system, System::Graphile | System::Bullmq) {
        command = Command::new("node");
        command.args([
            &format!("{}/peers/{}.js", env!("CARGO_MANIFEST_DIR"), name(&system)),
            url,
            &name(&workload),
        ]);
    } else {
        command = Command::new(std::env::current_exe()?);
        command.args(["--url", url, "--systems", &name(&system), "--only", &name(&workload)]);
    }
    #[cfg(feature = "brokers")]
    let broker = (workload >= Workload::Broker).then(|| brokers::start(kind, workload)).transpose()?;
    #[cfg(feature = "brokers")]
    command.args(broker.iter().flat_map(|(url, _)| ["--broker".into(), url.clone(), name(&kind)]));
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the run failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}
