//! A command for each attempt.

use std::path::Path;
use std::process::ExitStatus;

use futures_util::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::process::{Captured, LAST_OUTPUT, Process, Shell, cannot_start, exit_kind};
use super::{Context, Failure, Handler, HandlerResult, IntoHandler, Run, Verb};
use crate::message::TRACE_HEADERS;

/// Runs a command by `sh -c` for each attempt.
///
/// It gets the payload on stdin, and `REDRIVE_ID`, `REDRIVE_QUEUE`, `REDRIVE_TYPE`, `REDRIVE_ATTEMPT`,
/// `REDRIVE_MAX_ATTEMPTS` and `REDRIVE_KEY` in its environment. Exit 0 is done, 65 is permanent, and
/// anything else is retried. Stderr is the error, and stdout passes through.
#[derive(Clone)]
#[must_use]
pub struct Exec {
    shell: Shell,
    permanent: Vec<u8>,
    discard: Vec<u8>,
}

impl Exec {
    /// Runs this command line.
    pub fn new(command: impl Into<String>) -> Self {
        // EX_DATAERR in sysexits.h.
        Self { shell: Shell::new(command.into()), permanent: vec![65], discard: Vec::new() }
    }

    /// Sets a variable in its environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.shell.env.push((name.into(), value.into()));
        self
    }

    /// Sets the exit codes that make a dead letter at once, in place of 65.
    pub fn permanent(self, codes: impl IntoIterator<Item = u8>) -> Self {
        Self { permanent: codes.into_iter().collect(), ..self }
    }

    /// Sets the exit codes that drop the message on purpose.
    pub fn discard(self, codes: impl IntoIterator<Item = u8>) -> Self {
        Self { discard: codes.into_iter().collect(), ..self }
    }

    async fn attempt(&self, ctx: Context) -> HandlerResult {
        let message = ctx.message();
        let mut command = self.shell.command(&ctx);
        command
            .env("REDRIVE_ID", message.id.to_string())
            .env("REDRIVE_QUEUE", &message.queue)
            .env("REDRIVE_TYPE", &message.type_name)
            .env("REDRIVE_ATTEMPT", ctx.attempt().to_string())
            .env("REDRIVE_MAX_ATTEMPTS", ctx.max_attempts().to_string())
            .env("REDRIVE_KEY", message.key.as_deref().unwrap_or_default());
        for name in TRACE_HEADERS {
            match message.trace_header(name) {
                Some(value) => command.env(name.to_uppercase(), value),
                None => command.env_remove(name.to_uppercase()),
            };
        }
        let mut process = Process::start(&mut command)?;
        let (mut stdin, mut stderr) =
            process.child.stdin.take().zip(process.child.stderr.take()).expect("both are piped");

        let mut error = Captured::default();
        let status = {
            // A command need not read its input.
            let write = async move { drop(stdin.write_all(&message.payload).await) };
            let read = async {
                let mut chunk = Vec::with_capacity(8192);
                while let Ok(1..) = stderr.read_buf(&mut chunk).await {
                    error.push(&chunk);
                    chunk.clear();
                }
            };
            let mut streams = std::pin::pin!(async { tokio::join!(write, read) });
            tokio::select! {
                _ = &mut streams => process.child.wait().await?,
                status = process.child.wait() => {
                    let status = status?;
                    if !status.success() {
                        let _ = timeout(LAST_OUTPUT, streams).await;
                    }
                    status
                }
            }
        };
        self.outcome(status, error.into_text())
    }

    fn outcome(&self, status: ExitStatus, error: String) -> HandlerResult {
        if status.success() {
            return Ok(());
        }
        if let Some(why) = never_started(&self.shell.line, status, error.lines().next().unwrap_or_default()) {
            return Err(cannot_start(&why));
        }
        if is_stdout_closed() {
            return Err(Failure::cannot_start(
                "the worker's stdout is closed, which fails its handler's command; keep it open".into(),
            ));
        }
        let verb = match status.code().map(|code| code as u8) {
            Some(code) if self.discard.contains(&code) => Verb::Discard,
            Some(code) if self.permanent.contains(&code) => Verb::PERMANENT,
            _ => Verb::RETRY,
        };
        Err(Failure::new(verb, exit_kind(status), error))
    }
}

/// Why the command failed before the handler could run, if it did. The same exit codes from a tool that
/// the handler calls may be one message's fault, and must not stop every worker that meets it.
fn never_started(command: &str, status: ExitStatus, complaint: &str) -> Option<String> {
    const INTERPRETERS: [&str; 7] = ["bash", "node", "perl", "php", "python", "ruby", "sh"];
    let is_path = |word: &str| {
        word.contains('.')
            && !word.starts_with('-')
            && word.chars().all(|c| c.is_alphanumeric() || "./_-".contains(c))
    };
    let words: Vec<_> = command.split_whitespace().collect();
    if let [program, script, ..] = words[..]
        && INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        && is_path(script)
        && !Path::new(script).exists()
    {
        return Some(format!("there is no file {script}"));
    }
    let is_in_command = |part: &str| {
        part.parse::<u32>().is_err() && words.iter().any(|word| word.trim_matches(['"', '\'', ';']) == part)
    };
    let is_ours = complaint.split(": ").skip(1).any(is_in_command) || complaint.starts_with("/usr/bin/env: ");
    (matches!(status.code(), Some(126 | 127)) && is_ours).then(|| complaint.into())
}

/// As after `redrive work | head`. Every command that prints would fail.
fn is_stdout_closed() -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().contains(PollFlags::ERR)
}

impl Run for Exec {
    fn run(&self, ctx: Context) -> BoxFuture<'_, HandlerResult> {
        Box::pin(self.attempt(ctx))
    }
}

impl IntoHandler<()> for Exec {
    fn into_handler(self) -> Handler {
        Handler::of(self.shell.check().map(|()| self))
    }
}
