//! One file for each command.

mod alerts;
pub(crate) mod cancel;
mod control;
pub(crate) mod dead;
mod help;
pub(crate) mod list;
mod log;
pub(crate) mod plan;
mod publish;
pub(crate) mod send;
#[cfg(feature = "web")]
pub(crate) mod serve;
mod show;
mod startup;
mod stats;
pub(crate) mod work;

use std::path::Path;

use anyhow::Result;
use redrive::Client;

use crate::args::{Cli, Command};
use crate::config::Loaded;
use crate::output::Out;

/// How many rows a list has unless `--limit` says otherwise.
const ROWS: u64 = 50;
const DEFAULT_STORE: &str = "sqlite://redrive.db";

/// What every command has.
struct App {
    store: Option<String>,
    file: Loaded,
    out: Out,
}

impl App {
    fn url(&self) -> Result<&str> {
        match &self.store {
            Some(url) => Ok(url),
            None => self
                .file
                .require("store")
                .map(|()| self.file.config.store.as_deref().unwrap_or(DEFAULT_STORE)),
        }
    }

    /// What a broker has let go must not land in a default file, on what may be a throwaway disk.
    fn require_named_store(&self) -> Result<()> {
        self.url()?;
        match self.store.is_some() || self.file.config.store.is_some() {
            true => Ok(()),
            false => Err(crate::invalid(
                "reading from a broker needs a store that you name, on a disk that lasts; give --store, REDRIVE_STORE, or store in the config file",
            )),
        }
    }

    /// For commands that add messages: they create the store if there is none.
    async fn connect(&self) -> Result<Client> {
        let is_new = self.url()? == DEFAULT_STORE && !Path::new("redrive.db").exists();
        let client = redrive::connect(self.url()?).await?;
        // Someone who is in the wrong folder would take it for the store that they had.
        if is_new {
            tracing::info!("created the store redrive.db in this folder");
        }
        Ok(client)
    }

    async fn open(&self) -> Result<Client> {
        Ok(redrive::open(self.url()?).await?)
    }
}

pub(crate) async fn run(Cli { command, global }: Cli) -> Result<()> {
    let app = &mut App {
        file: Loaded::read(global.config.as_deref())?,
        store: global.store,
        out: Out::new(global.json),
    };
    match command {
        Command::Send(args) => send::run(app, args).await,
        Command::Work(args) => work::run(app, *args).await,
        Command::Plan(args) => plan::run(app, &args),
        Command::Stats => stats::run(app).await,
        Command::List(args) => list::run(app, args).await,
        Command::Show { id } => show::run(app, id, false).await,
        Command::Cancel(args) => cancel::run(app, args).await,
        Command::Dead(command) => dead::run(app, command).await,
        Command::Pause { queue } => control::pause(app, &queue, true).await,
        Command::Resume { queue } => control::pause(app, &queue, false).await,
        Command::Stop { queue } => control::stop(app, queue.as_deref()).await,
        Command::Log { limit } => log::run(app, limit).await,
        #[cfg(feature = "web")]
        Command::Serve(args) => serve::run(app, args).await,
        Command::Migrate => control::migrate(app).await,
        Command::Completions { shell } => help::completions(shell),
        Command::Man { folder } => help::man(folder.as_deref()),
    }?;
    app.out.flush()
}
