//! A command for each attempt.

use std::process::ExitStatus;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::process::{Captured, LAST_OUTPUT, Process, Shell, cannot_start, exit_kind};
use super::{Context, Failure, Handler, HandlerResult, IntoHandler, Run, Verb};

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
        let verb = match status.code().map(|code| code as u8) {
            Some(0) => return Ok(()),
            Some(code) if never_started(code, &error, &self.shell.line) => {
                return Err(cannot_start(error.lines().next().unwrap_or_default()));
            }
            Some(code) if self.discard.contains(&code) => Verb::Discard,
            Some(code) if self.permanent.contains(&code) => Verb::PERMANENT,
            _ => Verb::RETRY,
        };
        Err(Failure::new(verb, exit_kind(status), error))
    }
}

/// Whether the shell, the `env` of a `#!` line or an interpreter gave up before the handler ran. The
/// same codes from inside a script may be one message's fault, and must not stop every worker that meets it.
fn never_started(code: u8, error: &str, command: &str) -> bool {
    let is_from = |programs: &[&str]| programs.iter().any(|program| error.starts_with(program));
    let names_a_word_of_the_command = || {
        command
            .split_whitespace()
            .skip(1)
            .any(|word| word.contains('.') && error.contains(word.trim_start_matches("./")))
    };
    match code {
        126 | 127 => is_from(&["sh: ", "env: ", "/usr/bin/env: "]),
        2 if is_from(&["sh: "]) => {
            ["yntax error", "0: cannot open", "Can't open"].iter().any(|words| error.contains(words))
        }
        2 => {
            error.contains(": can't open file '")
                && error.lines().count() == 1
                && names_a_word_of_the_command()
        }
        _ => false,
    }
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
