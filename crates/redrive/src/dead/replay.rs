//! Moving dead letters back to their queues.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use super::Letter;
use super::canary::{self, Canary};
use super::republish::Republishing;
use super::scan::{Letters, Pick};
use super::selection::{Part, Selection, by_queue};
use crate::broker::Destination;
use crate::error::{Error, Result, require};
use crate::message::Progress;
use crate::store::{BATCH_COUNT, Condition, Due, Entry};
use crate::time::{Micros, micros, timestamp};
use crate::{Client, Id, Message, Rate, limits};

/// How to replay. By default all letters that are within their replay limit become ready at once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Replay {
    dry_run: bool,
    rate: Option<Rate>,
    canary: usize,
    canary_timeout: Option<Duration>,
    past_limit: bool,
    payload: Option<Bytes>,
    to: Option<Destination>,
}

impl Replay {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// For the log.
    fn describe(&self) -> String {
        let rate = self.rate.map(|rate| format!(", at {}/s", (1e9 / rate.interval()).round() / 1e3));
        let canary = (self.canary > 0).then(|| format!(", canary of {}", self.canary));
        let flags = [(self.past_limit, ", past the limit"), (self.payload.is_some(), ", edited")];
        canary
            .into_iter()
            .chain(rate)
            .chain(flags.into_iter().filter_map(|(is_set, text)| is_set.then_some(text.into())))
            .collect()
    }

    /// Only counts what would be replayed and refused.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Spreads the letters' due times at this rate. The replay returns without waiting for them.
    pub fn rate(self, rate: Rate) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Replays so many first, up to 1,000, and goes on only if each succeeds at its first attempt.
    pub fn canary(self, letters: usize) -> Self {
        Self { canary: letters, ..self }
    }

    /// Sets how long the canary has to finish. The default is 5 minutes.
    pub fn canary_timeout(self, timeout: Duration) -> Self {
        Self { canary_timeout: Some(timeout), ..self }
    }

    /// Also replays letters that have reached their replay limit.
    pub fn past_limit(self) -> Self {
        Self { past_limit: true, ..self }
    }

    /// Replaces the one selected letter with a new message that has this payload, its history, and
    /// its id as [`original`](Message::original).
    pub fn payload(self, payload: impl Into<Bytes>) -> Self {
        Self { payload: Some(payload.into()), ..self }
    }

    /// Publishes the letters to a broker instead, and deletes each once the broker has confirmed it.
    /// At a [`rate`](Self::rate), the replay then lasts until the last has gone.
    pub fn to(self, destination: Destination) -> Self {
        Self { to: Some(destination), ..self }
    }
}

/// What a replay did. A letter that another replay took first is matched, but not replayed here.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// Letters selected.
    pub matched: u64,
    /// Letters moved back to their queue.
    pub replayed: u64,
    /// Letters kept because they have reached their replay limit.
    pub refused: u64,
    /// Letters kept because the broker can never accept them.
    #[serde(skip_serializing_if = "is_zero")]
    pub rejected: u64,
    /// The id of the first of those, and the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
    /// How the canary did, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// The id of the message that an edited replay made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Selection {
    /// Moves the letters back, oldest failure first, with fresh attempts and deadline, and with
    /// their ids, priorities and histories. If it is cut short, running it again moves the rest.
    pub async fn replay(&self, options: Replay) -> Result<Replayed> {
        options.rate.map_or(Ok(()), Rate::check)?;
        require!(options.canary <= BATCH_COUNT, "a canary is at most {BATCH_COUNT} letters; give fewer");
        require!(
            options.to.is_none() || options.canary == 0 && options.payload.is_none(),
            "a replay to a broker takes no canary and no edited payload; try a few first with a limit"
        );
        if !options.dry_run {
            let action = if options.to.is_some() { "replay to broker" } else { "replay" };
            let what = format!("{}{}", self.filter, options.describe());
            return self
                .client
                .logged(action, &what, self.replay_now(options), |result| result.replayed)
                .await;
        }
        if options.payload.is_some()
            || self.filter.limit.is_some()
            || self.parts.iter().any(|part| part.must_read)
        {
            return self.replay_now(options).await;
        }
        let is_refused = |part: &&Arc<Part>| {
            !options.past_limit && part.label.as_ref().is_some_and(|label| label.at_limit)
        };
        let refused = self.parts.iter().filter(is_refused).map(|part| part.group.count).sum();
        Ok(Replayed { matched: self.count().await?, refused, ..Replayed::default() })
    }

    async fn replay_now(&self, options: Replay) -> Result<Replayed> {
        if let Some(payload) = &options.payload {
            return self.replay_edited(payload, &options).await;
        }
        let mut run = Run {
            selection: self,
            hits: self.hits(&self.parts),
            picks: VecDeque::new(),
            options,
            result: Replayed::default(),
        };
        if self.filter.latest {
            run.turn_around().await?;
        }
        if run.options.canary > 0 && !run.options.dry_run {
            run.try_canary().await?;
        }
        match run.options.to.clone().filter(|_| !run.options.dry_run) {
            Some(to) => run.republish(to).await,
            None => run.rest().await,
        }
    }

    async fn replay_edited(&self, payload: &Bytes, options: &Replay) -> Result<Replayed> {
        let mut letters = self.letters();
        let Some(hit) = letters.next_hit().await? else { return Ok(Replayed::default()) };
        require!(
            letters.next_hit().await?.is_none(),
            "an edited payload is for one letter, and several match; pick one by its id"
        );
        let letter = hit.letter.ok_or_else(|| Error::Store("the letter could not be read".into()))?;
        let refused = letter.is_at_limit() && !options.past_limit;
        let (original, sent_at) = (Some(letter.message.id), timestamp(self.client.clock.now()));
        let message = Message {
            id: Id::generate(),
            original,
            sent_at,
            payload: payload.clone(),
            ..letter.message.clone()
        };
        message.check()?;
        let mut result = Replayed { matched: 1, refused: refused.into(), ..Replayed::default() };
        if refused || options.dry_run {
            return Ok(result);
        }

        let (entry, progress) = Letter { message, ..letter }.unpack();
        let progress = Progress { attempts: 0, replays: progress.replays.saturating_add(1), ..progress };
        let (id, entry) = (entry.id, Entry { progress: Some(progress.encode()), ..entry });
        if self
            .client
            .store
            .admit(&hit.part.queue, vec![entry], Some(Condition::Replaces(hit.spot)))
            .await?
            .is_some()
        {
            (result.replayed, result.id) = (1, Some(id));
        }
        Ok(result)
    }
}

struct Run<'a> {
    selection: &'a Selection,
    options: Replay,
    hits: Letters,
    /// Taken from `hits`, and not yet dealt with.
    picks: VecDeque<Pick>,
    result: Replayed,
}

impl Run<'_> {
    /// "Latest" chooses the letters. Replaying them backwards would reverse each order key.
    async fn turn_around(&mut self) -> Result<()> {
        if self.selection.filter.limit.is_none() {
            self.hits = Letters::new(self.selection, &self.selection.parts, false, false);
            return Ok(());
        }
        while let Some(page) = self.hits.next_page().await? {
            page.into_iter().for_each(|pick| self.picks.push_front(pick));
        }
        Ok(())
    }

    fn only_counts(&self) -> bool {
        self.options.dry_run || self.result.canary.as_ref().is_some_and(|canary| *canary != Canary::Passed)
    }

    /// Up to `count` more letters that may be replayed.
    async fn take(&mut self, count: usize) -> Result<Vec<Pick>> {
        let (mut taken, matched) = (Vec::new(), self.result.matched);
        while taken.len() < count {
            if self.picks.is_empty() {
                self.picks.extend(self.hits.next_page().await?.into_iter().flatten());
            }
            let Some(pick) = self.picks.pop_front() else { break };
            self.result.matched += 1;
            match pick.at_limit && !self.options.past_limit {
                true => self.result.refused += 1,
                false => taken.push(pick),
            }
        }
        if !self.only_counts() {
            (self.selection.on_progress)(self.result.matched - matched);
        }
        Ok(taken)
    }

    async fn try_canary(&mut self) -> Result<()> {
        let picks = self.take(self.options.canary).await?;
        let Some(first) = picks.first() else { return Ok(()) };
        let client = &self.selection.client;
        let watch = canary::Watch::new(client, &picks, self.now(first).await?).await?;
        self.result.replayed += revive(client, &picks, || Due::NOW).await?;
        self.result.canary = Some(watch.wait(self.options.canary_timeout.unwrap_or(canary::TIMEOUT)).await?);
        Ok(())
    }

    async fn now(&self, pick: &Pick) -> Result<Micros> {
        Ok(self.selection.client.store.mark(&pick.part.queue, "").await?.0)
    }

    async fn republish(mut self, to: Destination) -> Result<Replayed> {
        let mut republishing = Republishing::new(self.selection, to, self.options.rate);
        while let picks @ [_, ..] = &self.take(republishing.step()).await?[..] {
            republishing.publish(picks, &mut self.result).await?;
        }
        Ok(self.result)
    }

    async fn rest(mut self) -> Result<Replayed> {
        let (mut picks, client, rate) =
            (self.take(BATCH_COUNT).await?, &self.selection.client, self.options.rate);
        let start = match picks.first().filter(|_| rate.is_some()) {
            Some(first) => self.now(first).await?,
            None => 0,
        };
        let mut count = 0.0;
        let mut due = || {
            let Some(rate) = rate else { return Due::NOW };
            count += 1.0;
            Due::At(start + (((count - 1.0) * rate.interval()) as Micros).min(micros(limits::DELAY)))
        };
        while !picks.is_empty() {
            // The next page is found while this one moves.
            let page = if self.only_counts() { &[] } else { &picks[..] };
            let (moved, next) = tokio::join!(biased; revive(client, page, &mut due), self.take(BATCH_COUNT));
            self.result.replayed += moved?;
            picks = next?;
        }
        Ok(self.result)
    }
}

/// Returns how many were still dead.
async fn revive(client: &Client, picks: &[Pick], mut due: impl FnMut() -> Due) -> Result<u64> {
    let mut count = 0;
    for (queue, letters) in by_queue(picks.iter().map(|pick| (&pick.part.queue, (pick.spot, due())))) {
        count += client.store.revive(queue, letters).await?.into_iter().filter(|moved| *moved).count() as u64;
    }
    Ok(count)
}
