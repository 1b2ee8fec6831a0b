//! `work --input`: each line of a file is sent once, however often the command is run.
//!
//! The store keeps how many lines of the file it has, and their hash, in the commit that adds them.

use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use redrive::Client;
use redrive::spelling::line::{self, LONGEST_LINE, Options};
use sha2::{Digest, Sha256};

use crate::input::{self, Spool};
use crate::invalid;
use crate::output::{counted, progress};

pub(super) struct Input<'a> {
    path: &'a Path,
    type_name: &'a str,
    spool: Spool,
    /// The lines that have been read from the spool.
    count: u64,
    hash: Sha256,
}

impl<'a> Input<'a> {
    pub(super) fn check(path: &'a Path, type_name: &'a str) -> Result<Self> {
        let spool = Spool::check(path, LONGEST_LINE, |line| {
            line::read(line, Some(type_name), &Options::default()).map(drop)
        })?;
        Ok(Self { path, type_name, spool, count: 0, hash: Sha256::new() })
    }

    fn read(&mut self, most: u64) -> Result<Vec<String>> {
        let lines = self.spool.batch(most)?;
        lines.iter().for_each(|line| [line, "\n"].iter().for_each(|part| self.hash.update(part)));
        self.count += lines.len() as u64;
        Ok(lines)
    }

    fn seek(&mut self, count: u64) -> Result<()> {
        (self.count, self.hash) = (0, Sha256::new());
        self.spool.rewind()?;
        while !self.read(count - self.count)?.is_empty() {}
        Ok(())
    }

    fn position(&self) -> Vec<u8> {
        [&self.count.to_be_bytes()[..], &self.hash.clone().finalize()].concat()
    }

    /// A file is known by its path, so that it may grow. A pipe is known only by what it holds.
    fn name(&mut self) -> Result<String> {
        let identity = match self
            .path
            .canonicalize()
            .ok()
            .filter(|path| path.is_file() && !input::is_stdin(self.path))
        {
            Some(path) => path.into_os_string().into_encoded_bytes(),
            None => self.seek(u64::MAX).map(|()| self.position())?,
        };
        Ok(BASE64_STANDARD.encode(
            Sha256::new().chain_update(self.type_name).chain_update([0]).chain_update(identity).finalize(),
        ))
    }

    pub(super) async fn send(mut self, client: &Client, queue: &str) -> Result<()> {
        let mut feed = client.feed(queue, &self.name()?).await?;
        let (bar, mut sent) = (progress("sending", Some(self.spool.lines)), 0);
        self.seek(0)?;
        loop {
            // At the start, and whenever another worker on the same file has got ahead.
            if let Some(position) = feed.position().filter(|position| *position != self.position()) {
                let count = position.first_chunk().map_or(0, |count| u64::from_be_bytes(*count));
                self.seek(count)?;
                if position != self.position() {
                    let (name, lines) = (input::name(self.path), counted(count, "line"));
                    return Err(invalid(format!(
                        "{name} has changed within the {lines} already sent from it; rename it to send all of it as new, or leave out --input"
                    )));
                }
            }
            let lines = self.read(u64::MAX)?;
            if lines.is_empty() {
                tracing::info!(sent, sent_before = self.count - sent, "read the input");
                return Ok(());
            }
            let batch =
                lines.into_iter().map(|line| redrive::NewMessage::new(self.type_name, line)).collect();
            sent += feed.send(batch, self.position()).await?.map_or(0, |sent| sent.len() as u64);
            bar.set_position(self.count);
        }
    }
}
