//! Moving dead letters back, a page at a time.

use std::collections::VecDeque;

use super::canary::{self, Canary};
use super::pace::Pace;
use super::republish::Republishing;
use super::scan::{Letters, Pick};
use super::selection::{Selection, by_queue};
use super::{Replay, Replayed};
use crate::broker::Destination;
use crate::limits::BATCH_COUNT;
use crate::message::{Progress, Record};
use crate::store::{Due, Revival};
use crate::time::timestamp;
use crate::{Client, Reason, Result};

pub(super) struct Run<'a> {
    selection: &'a Selection,
    options: Replay,
    hits: Letters,
    /// Taken from `hits`, and not yet dealt with.
    picks: VecDeque<Pick>,
    result: Replayed,
    reported: u64,
}

impl<'a> Run<'a> {
    /// "Latest" only chooses the letters. Replaying them backwards would reverse each order key.
    pub(super) async fn new(selection: &'a Selection, options: Replay) -> Result<Self> {
        let is_backwards = selection.filter.latest && selection.filter.limit.is_some();
        let hits = Letters::new(selection, &selection.parts, is_backwards, false);
        let mut hits = if options.past_limit { hits } else { hits.not_counting_refused() };
        let mut picks = VecDeque::new();
        while is_backwards && let Some(page) = hits.next_page().await? {
            page.into_iter().for_each(|pick| picks.push_front(pick));
        }
        Ok(Self { selection, options, hits, picks, result: Replayed::default(), reported: 0 })
    }

    pub(super) async fn replay(mut self) -> Result<Replayed> {
        self.result.canary = self.try_canary().await?;
        match (&self.result.canary, self.options.to.clone()) {
            (None | Some(Canary::Passed), None) => self.revive_rest().await,
            (None | Some(Canary::Passed), Some(to)) => self.republish(to).await,
            (Some(_), _) => self.count().await,
        }
    }

    /// Counts the rest, and moves none.
    pub(super) async fn count(mut self) -> Result<Replayed> {
        while !self.pick(BATCH_COUNT).await?.is_empty() {}
        Ok(self.result)
    }

    /// Up to `count` more letters that may be replayed.
    async fn pick(&mut self, count: usize) -> Result<Vec<Pick>> {
        let mut taken = Vec::new();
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
        Ok(taken)
    }

    /// Tells of progress, up to so many letters dealt with.
    fn report(&mut self, matched: u64) {
        (self.selection.on_progress)(matched - std::mem::replace(&mut self.reported, matched));
    }

    async fn try_canary(&mut self) -> Result<Option<Canary>> {
        let client = &self.selection.client;
        while let picks @ [first, ..] = &self.pick(self.options.canary).await?[..] {
            let watch = canary::Watch::new(client, picks, client.store.now(&first.part.queue).await?).await?;
            self.result.replayed += revive(client, picks, vec![Due::NOW; picks.len()]).await?;
            self.report(self.result.matched);
            // If another replay has taken all of these, or none is due yet, they prove nothing.
            if !watch.is_empty() {
                return watch.wait(self.options.canary_timeout.unwrap_or(canary::TIMEOUT)).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn republish(mut self, to: Destination) -> Result<Replayed> {
        let mut republishing = Republishing::new(self.selection, to, self.options.rate);
        while let picks @ [_, ..] = &self.pick(republishing.step()).await?[..] {
            republishing.publish(picks, &mut self.result).await?;
            self.report(self.result.matched);
        }
        Ok(self.result)
    }

    async fn revive_rest(mut self) -> Result<Replayed> {
        let (mut picks, client) = (self.pick(BATCH_COUNT).await?, &self.selection.client);
        let mut pace = match self.options.rate {
            Some(rate) => Some(Pace::new(self.selection, rate).await?),
            None => None,
        };
        while !picks.is_empty() {
            let dues = match &mut pace {
                Some(pace) => pace.take(picks.len()).await,
                None => vec![Due::NOW; picks.len()],
            };
            // The next page is found while this one moves.
            let matched = self.result.matched;
            let (moved, next) = tokio::join!(biased; revive(client, &picks, dues), self.pick(BATCH_COUNT));
            if let (Err(_), Some(pace)) = (&moved, &mut pace) {
                pace.give_back(picks.len()).await;
            }
            self.result.replayed += moved?;
            self.report(matched);
            picks = next?;
        }
        if let Some(pace) = pace {
            self.result.last_due_at = pace.finish().await.map(timestamp);
        }
        self.report(self.result.matched);
        Ok(self.result)
    }
}

/// Returns how many were still dead.
async fn revive(client: &Client, picks: &[Pick], dues: Vec<Due>) -> Result<u64> {
    let mut count = 0;
    for (queue, letters) in
        by_queue(picks.iter().zip(dues).map(|(pick, due)| (&pick.part.queue, (pick, due))))
    {
        let mut letters = &letters[..];
        while !letters.is_empty() {
            let page = revivals(client, queue, letters).await?;
            letters = &letters[page.len()..];
            count +=
                client.store.revive(queue, page).await?.into_iter().filter(|moved| *moved).count() as u64;
        }
    }
    Ok(count)
}

/// Most letters move without being read. But a cancelled one may have a time to wait for, and one whose
/// cause cannot be told from its error must take the cause along, for `cancel --cause` to find it.
fn must_read(pick: &Pick) -> bool {
    pick.part.label.as_ref().is_none_or(|label| label.is_irregular || label.reason == Reason::Cancelled)
}

/// What the store is told of the first letters: of as many as one read of those that need it covers.
async fn revivals(client: &Client, queue: &str, letters: &[(&Pick, Due)]) -> Result<Vec<Revival>> {
    let spots = Vec::from_iter(letters.iter().filter(|(pick, _)| must_read(pick)).map(|(pick, _)| pick.spot));
    let mut loaded =
        if spots.is_empty() { Vec::new() } else { client.store.load(queue, spots).await? }.into_iter();
    let mut page = Vec::with_capacity(letters.len());
    for &(pick, due) in letters {
        let mut revival = Revival { spot: pick.spot, due, progress: None };
        match must_read(pick).then(|| loaded.next()) {
            Some(None) => break,
            None | Some(Some(None)) => {}
            Some(Some(Some(stored))) => {
                Record::check_version(&stored)?;
                let mut progress = Progress::decode(stored.progress.as_deref());
                revival.due = match (due, progress.undo.due) {
                    (Due::At(paced), Some(kept)) => Due::At(paced.max(kept)),
                    (due, kept) => kept.map_or(due, Due::At),
                };
                if let Some(label) = pick.part.label.as_ref().filter(|label| label.is_irregular) {
                    progress.undo.cause = Some(label.masked.clone());
                    progress.undo.failed_at = Some(pick.spot.failed_at);
                    revival.progress = Some(progress.encode());
                }
            }
        }
        page.push(revival);
    }
    Ok(page)
}
