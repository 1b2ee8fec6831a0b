//! The `redrive` command: a thin caller of the library.

mod args;
mod commands;
mod config;
mod input;
mod output;
mod policy;
mod select;
mod table;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};

/// The system's allocator is slow at freeing what another thread allocated, as a worker mostly does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Bad usage or input, which exits with 2.
fn invalid(text: impl Into<String>) -> anyhow::Error {
    redrive::Error::Invalid(text.into()).into()
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    output::start_logs(&cli.global);
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    // As with `redrive dead export | head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {}", output::plain(&format!("{error:#}"))));
    ExitCode::from(if matches!(error.downcast_ref(), Some(redrive::Error::Invalid(_))) { 2 } else { 1 })
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let mut runtime = match cli.command {
        Command::Work(_) => tokio::runtime::Builder::new_multi_thread(),
        #[cfg(feature = "web")]
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    runtime.enable_all().build()?.block_on(commands::run(cli))
}
