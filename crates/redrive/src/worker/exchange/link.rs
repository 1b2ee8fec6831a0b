//! What a queue's exchanges show of the store: how far away it is, and whether its clock has been set back.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::{Micros, between};

/// A smaller step holds nothing up for long enough to be worth a line.
const NOTABLE_STEP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Link {
    /// How long an exchange takes, as a moving average.
    pub(super) round_trip: Duration,
    /// The store's time in the last reply, and when that came.
    last: Option<(Micros, Instant)>,
}

impl Link {
    /// Notes the reply to an exchange that began at `asked`. Returns how far the store's clock has gone back, if it has.
    pub(super) fn answered(&mut self, asked: Instant, store_time: Micros) -> Option<Duration> {
        // One stall says little about the next exchange.
        self.round_trip = (self.round_trip * 7 + asked.elapsed().min(Duration::from_secs(1))) / 8;
        let (earlier, answered) = self.last.replace((store_time, Instant::now()))?;
        // Of two exchanges that overlapped, either may have reached the store first.
        let step = between(store_time, earlier);
        (asked >= answered && step > NOTABLE_STEP).then_some(step)
    }
}
