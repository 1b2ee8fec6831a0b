//! Messages sent by the clock.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;

use super::engine::Engine;
use crate::limits::check_name;
use crate::store::{Condition, Store};
use crate::time::{Micros, between, timestamp};
use crate::{Error, IntoMessage, NewMessage, Result};

/// A message that is sent at each tick of a cron expression.
///
/// However many workers have it, each tick gives one message, with the tick's time in the header
/// `redrive-tick`. Ticks that passed while no worker ran give one message together.
///
/// ```
/// use redrive::{NewMessage, Schedule};
///
/// let nightly = Schedule::new("nightly", "0 3 * * *", NewMessage::new("report.build", "{}"))
///     .timezone("Europe/Prague");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    name: String,
    cron: String,
    timezone: Option<String>,
    message: Result<NewMessage>,
}

impl Schedule {
    /// A schedule in UTC. The expression has five fields, or six with the seconds first.
    pub fn new(name: impl Into<String>, cron: impl Into<String>, message: impl IntoMessage) -> Self {
        Self { name: name.into(), cron: cron.into(), timezone: None, message: message.into_message() }
    }

    /// Reads the expression in an IANA time zone. When the clocks change, a fixed time of day still
    /// ticks once: after the gap if it is skipped, and the first time if it is repeated.
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    pub(super) fn timer(&self) -> Result<Timer> {
        let Self { name, cron, timezone, message } = self;
        let invalid = |what: String| Error::Invalid(format!("the schedule {name:?}: {what}"));
        check_name("schedule's name", name)?;
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parsed = parser.parse(cron).map_err(|error| {
            invalid(format!("{error}; write minute, hour, day, month and weekday, as in \"0 3 * * *\""))
        })?;
        let zone = timezone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.map_err(|_| {
            invalid(
                "its time zone is not known; give an IANA name such as Europe/Prague, and install tzdata"
                    .into(),
            )
        })?;
        let mut message = message.clone()?;
        message.message.source = Some(format!("schedule:{name}"));
        message.check().map_err(|error| invalid(error.to_string()))?;
        // A changed schedule starts afresh, and does not catch up on ticks that it never had.
        let mark = format!("schedule:{name}:{cron}:{}", zone.iana_name().unwrap_or_default());
        let timer = Timer { mark, cron: parsed, zone, message };
        timer
            .after(jiff::Timestamp::now().as_microsecond())
            .ok_or_else(|| invalid("it never ticks; check the day and the month".into()))?;
        Ok(timer)
    }
}

pub(super) struct Timer {
    /// Holds the time up to which ticks have been sent.
    mark: String,
    cron: Cron,
    zone: TimeZone,
    message: NewMessage,
}

impl Timer {
    fn after(&self, time: Micros) -> Option<Micros> {
        let from = timestamp(time - time.rem_euclid(1_000_000)).to_zoned_datetime(self.zone.clone());
        Some(self.cron.find_next_occurrence(&from, false).ok()?.timestamp().as_microsecond())
    }

    fn latest(&self, now: Micros) -> Option<Micros> {
        let from = timestamp(now - now.rem_euclid(1_000_000)).to_zoned_datetime(self.zone.clone());
        Some(self.cron.find_previous_occurrence(&from, true).ok()?.timestamp().as_microsecond())
    }

    /// Sends the tick that is due, if any. Returns the store's time, and that of the next tick.
    pub(super) async fn tick(&self, store: &dyn Store) -> Result<(Micros, Option<Micros>)> {
        let queue = &self.message.message.queue;
        let (now, old) = store.mark(queue, &self.mark).await?;
        let sent_to = old.as_deref().and_then(|bytes| bytes.try_into().ok()).map(Micros::from_be_bytes);
        let entries = match sent_to.map(|sent_to| self.after(sent_to)) {
            None => Vec::new(),
            Some(Some(due)) if due <= now => {
                let tick = timestamp(self.latest(now).map_or(due, |latest| latest.clamp(due, now)));
                vec![self.message.clone().header("redrive-tick", format!("{tick:.3}")).seal(now)?.1]
            }
            Some(next) => return Ok((now, next)),
        };
        // Of the workers that saw this tick, only the first finds the mark unchanged.
        store
            .admit(
                queue,
                entries,
                Some(Condition::Mark { name: self.mark.clone(), old, new: now.to_be_bytes().into() }),
            )
            .await?;
        Ok((now, self.after(now)))
    }

    pub(super) async fn keep_ticking(&self, engine: &Engine) {
        loop {
            let wait = match self.tick(&**engine.store()).await {
                // Looking each minute follows a clock that is set, and a machine that slept.
                Ok((now, next)) => between(now, next.unwrap_or(Micros::MAX)).min(Duration::from_secs(60)),
                Err(error) => {
                    engine.log.store_failed(&error);
                    Duration::from_secs(1)
                }
            };
            tokio::time::sleep(wait).await;
        }
    }
}
