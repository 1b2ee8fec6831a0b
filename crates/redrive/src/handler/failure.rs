//! How an attempt ends when it is not done.

use std::borrow::Cow;
use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::Reason;

/// What a handler returns. `?` turns any error into a [`Failure`] that is retried.
pub type HandlerResult = Result<(), Failure>;

type AnyError = Box<dyn Error + Send + Sync>;

/// An attempt that was not done, and what the handler wants to happen next.
///
/// ```
/// # use std::time::Duration;
/// # use redrive::{Failure, HandlerResult};
/// fn outcome(status: u16) -> HandlerResult {
///     match status {
///         200 => Ok(()),
///         202 => Err(Failure::snooze(Duration::from_secs(60))),
///         400 => Err(Failure::permanent("the card was declined")),
///         410 => Err(Failure::discard("the account is closed")),
///         429 => Err(Failure::retry("too many requests").after(Duration::from_secs(30))),
///         _ => Err("the bank is down".into()),
///     }
/// }
/// ```
pub struct Failure(Box<Inner>);

struct Inner {
    verb: Verb,
    after: Option<Duration>,
    kind: Cow<'static, str>,
    text: String,
    error: Option<AnyError>,
    not_started: Option<NotStarted>,
}

/// Why a handler did not get to run. Neither is the message's fault, so neither spends an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NotStarted {
    /// It can never start, as when its program is missing. The worker stops.
    Broken,
    /// The worker has run out of files, processes, ports or memory. It waits, and tries again.
    OutOfResources,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    /// `at_last` is the reason once the attempts are used up.
    Retry {
        at_last: Reason,
    },
    Snooze,
    Discard,
    Dead(Reason),
}

impl Verb {
    pub(crate) const RETRY: Self = Self::Retry { at_last: Reason::Exhausted };
    pub(crate) const PERMANENT: Self = Self::Dead(Reason::Permanent);
}

impl<E: Into<AnyError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut text = error.to_string();
        for cause in causes(&*error).skip(1).map(|cause| cause.to_string()) {
            // Many errors already end with their source.
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        let kind = match std::any::type_name::<E>() {
            name if name == "&str" || name.starts_with("alloc::") => "error",
            name => name,
        };
        let mut failure = Self::new(Verb::RETRY, kind, text);
        failure.0.error = Some(error);
        failure
    }
}

/// Bounded, since nothing keeps an error from being its own source.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source()).take(32)
}

impl Failure {
    pub(crate) fn new(verb: Verb, kind: impl Into<Cow<'static, str>>, text: impl Into<String>) -> Self {
        Self(Box::new(Inner {
            verb,
            after: None,
            kind: kind.into(),
            text: text.into(),
            error: None,
            not_started: None,
        }))
    }

    #[cfg(feature = "command")]
    pub(crate) fn cannot_start(text: String) -> Self {
        let mut failure = Self::new(Verb::RETRY, "cannot start", text);
        failure.0.not_started = Some(NotStarted::Broken);
        failure
    }

    #[cfg(any(feature = "command", feature = "http"))]
    pub(crate) fn out_of_resources(text: String) -> Self {
        let mut failure = Self::new(Verb::RETRY, "out of resources", text);
        failure.0.not_started = Some(NotStarted::OutOfResources);
        failure
    }

    fn with_verb(mut self, verb: Verb) -> Self {
        self.0.verb = verb;
        self
    }

    /// Try again as the policy says. This is what `?` does.
    pub fn retry(error: impl Into<Self>) -> Self {
        error.into().with_verb(Verb::RETRY)
    }

    /// Trying again cannot help: the message becomes a dead letter now.
    pub fn permanent(error: impl Into<Self>) -> Self {
        error.into().with_verb(Verb::PERMANENT)
    }

    /// Run again after the delay, spending no attempt.
    pub fn snooze(delay: Duration) -> Self {
        Self::new(Verb::Snooze, "snooze", "").after(delay)
    }

    /// Drop the message on purpose. That is logged and counted.
    pub fn discard(why: impl Into<Self>) -> Self {
        why.into().with_verb(Verb::Discard)
    }

    /// Waits at least this long, up to 24 hours, before the retry.
    #[must_use]
    pub fn after(mut self, delay: Duration) -> Self {
        self.0.after = Some(delay);
        self
    }

    /// Sets the error's class, by which dead letters are grouped. The default is its Rust type.
    #[must_use]
    pub fn with_kind(mut self, kind: impl Into<Cow<'static, str>>) -> Self {
        self.0.kind = kind.into();
        self
    }

    /// The error's class.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// The error's text, followed by its sources'.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The error, or the first of its sources, that has this type.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        causes(self.0.error.as_deref()?).find_map(|error| error.downcast_ref())
    }

    pub(crate) fn verb(&self) -> Verb {
        self.0.verb
    }

    pub(crate) fn delay(&self) -> Option<Duration> {
        self.0.after
    }

    pub(crate) fn not_started(&self) -> Option<NotStarted> {
        self.0.not_started
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("outcome", &self.0.verb)
            .field("kind", &self.0.kind)
            .field("text", &self.0.text)
            .finish()
    }
}
