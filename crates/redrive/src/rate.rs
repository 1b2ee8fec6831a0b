//! Messages per unit of time, for a queue or a replay.

use std::time::Duration;

use crate::error::{Result, require};
use crate::time::Micros;

/// How many messages may start per unit of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    count: u32,
    per: Duration,
}

impl Rate {
    /// `count` messages in each span of `per`.
    pub fn new(count: u32, per: Duration) -> Self {
        Self { count, per }
    }

    /// `count` messages a second.
    pub fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    pub(crate) fn check(self) -> Result<()> {
        require!(
            self.count > 0 && !self.per.is_zero(),
            "a rate must be above zero; pause the queue to stop it"
        );
        require!(self.per <= crate::limits::DELAY, "a rate's period must be at most 10 years");
        Ok(())
    }

    /// Microseconds from one message to the next.
    pub(crate) fn interval(self) -> f64 {
        self.per.as_secs_f64() * 1e6 / f64::from(self.count)
    }

    /// Microseconds of unused allowance that a queue may save up: a second, or one message.
    pub(crate) fn burst(self) -> i64 {
        self.interval().max(1e6).ceil() as i64
    }

    /// A queue keeps the time up to which its allowance is spent. This drops what it may not save up.
    pub(crate) fn spent_to(self, kept: f64, now: Micros) -> f64 {
        kept.max((now - self.burst()) as f64)
    }

    /// How many messages may start now. Half a microsecond makes up for rounding.
    pub(crate) fn allows(self, spent_to: f64, now: Micros) -> usize {
        ((now as f64 - spent_to + 0.5) / self.interval()) as usize
    }

    /// When the next message may start.
    pub(crate) fn next(self, spent_to: f64) -> Micros {
        (spent_to + self.interval()).ceil() as Micros
    }
}
