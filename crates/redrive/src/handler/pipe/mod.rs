//! Long-lived processes that take one message at a time.

mod peer;
pub(crate) mod protocol;

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use self::peer::{End, Gone, Peer};
use super::diagnose::{named_shortage, shell_shortage};
use super::process::{cannot_start, died_of, exit_kind, note_stop_signal};
use super::shell::Shell;
use super::{Context, Failure, Handler, HandlerResult, IntoHandler, Run, Verb};
use crate::error::require;
use crate::limits;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// For so long after an answer the command is known to work, so a process that fails to start is tried again.
const KNOWN_TO_WORK: Duration = Duration::from_secs(30);

/// Keeps a process, started by `sh -c`, for each attempt that runs at once.
///
/// It reads one JSON line for each message, and answers with a line that has the `id`, an `outcome`
/// (`done`, `retry`, `permanent`, `snooze` or `discard`), and optionally `error`, `error_kind` and
/// `after_ms`. Its other output passes through. It should exit when its input ends.
#[derive(Clone)]
#[must_use]
pub struct Pipe {
    shell: Shell,
    recycle_after: u64,
    start_timeout: Option<Duration>,
}

impl Pipe {
    /// Runs this command line.
    pub fn new(command: impl Into<String>) -> Self {
        Self { shell: Shell::new(command.into()), recycle_after: u64::MAX, start_timeout: None }
    }

    /// Sets a variable in its environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.shell.env.push((name.into(), value.into()));
        self
    }

    /// Replaces each process after so many messages, for programs that leak.
    pub fn recycle_after(self, messages: u64) -> Self {
        Self { recycle_after: messages, ..self }
    }

    /// Sets how long a new process may take to read its first message. That time is no part of the attempt's.
    /// The default is a minute, or the attempt's timeout if that is longer.
    pub fn start_timeout(self, timeout: Duration) -> Self {
        Self { start_timeout: Some(timeout.min(limits::DELAY)), ..self }
    }

    fn check(&self) -> crate::Result<()> {
        require!(self.start_timeout != Some(Duration::ZERO), "the start timeout must be above zero");
        self.shell.check()
    }
}

impl IntoHandler<()> for Pipe {
    fn into_handler(self) -> Handler {
        Handler::of(self.check().map(|()| Pool {
            pipe: self,
            idle: Mutex::default(),
            last_answer: Mutex::default(),
            closing: TaskTracker::new(),
        }))
    }
}

struct Pool {
    pipe: Pipe,
    idle: Mutex<Vec<Peer>>,
    last_answer: Mutex<Option<Instant>>,
    closing: TaskTracker,
}

impl Pool {
    async fn attempt(&self, ctx: Context) -> HandlerResult {
        let request = protocol::request(&ctx)?;
        let start_timeout = self.pipe.start_timeout.unwrap_or(START_TIMEOUT.max(ctx.0.timer.timeout));
        ctx.0.has_process.store(true, Ordering::Relaxed);
        loop {
            let idle = self.idle.lock().pop();
            let mut peer = match idle {
                Some(peer) => peer,
                None => Peer::start(self.pipe.shell.command(&ctx))?,
            };
            let Gone { end, unread, said } = match peer.ask(&request, &ctx, start_timeout).await {
                Ok(outcome) => {
                    *self.last_answer.lock() = Some(Instant::now());
                    match peer.answered < self.pipe.recycle_after {
                        true => self.idle.lock().push(peer),
                        false => drop(self.closing.spawn(peer.close())),
                    }
                    return outcome;
                }
                Err(gone) => gone,
            };
            let (kind, was_signalled) = match end {
                End::CutOff => return Err(Failure::new(Verb::RETRY, "stopped", said)),
                End::SlowStart => {
                    return Err(self.failed_start(format!("it read no message in {start_timeout:?}"), &said));
                }
                // It ended between messages, which is no fault of this one.
                _ if unread && peer.answered > 0 => continue,
                End::Closed => ("closed".into(), false),
                // SIGKILL is how the system ends a process when memory has run out.
                End::Exited(status) => {
                    (exit_kind(status), note_stop_signal(&ctx, status) || died_of(status, &[Signal::KILL]))
                }
            };
            let why = || format!("it ended with {kind} before reading a message");
            return Err(match unread {
                true if was_signalled => try_again(&why()),
                true => self.failed_start(why(), &said),
                false if said.trim().is_empty() => {
                    Failure::new(Verb::RETRY, kind, "the process ended without an answer")
                }
                false => shell_shortage(&said).unwrap_or_else(|| Failure::new(Verb::RETRY, kind, said)),
            });
        }
    }

    fn failed_start(&self, why: String, said: &str) -> Failure {
        let works = self.last_answer.lock().is_some_and(|at| at.elapsed() < KNOWN_TO_WORK);
        named_shortage(said).unwrap_or_else(|| if works { try_again(&why) } else { cannot_start(&why) })
    }
}

fn try_again(why: &str) -> Failure {
    Failure::out_of_resources(format!("a new process did not start: {why}"))
}

impl Run for Pool {
    fn run(&self, ctx: Context) -> BoxFuture<'_, HandlerResult> {
        Box::pin(self.attempt(ctx))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        let idle = std::mem::take(&mut *self.idle.lock());
        idle.into_iter().for_each(|peer| drop(self.closing.spawn(peer.close())));
        self.closing.close();
        Box::pin(self.closing.wait())
    }
}
