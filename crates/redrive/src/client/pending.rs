//! Listing, finding and cancelling messages that are not dead.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::Client;
use crate::dead::{self, Letter};
use crate::filter::Subject;
use crate::message::{Died, Record};
use crate::store::{self, BATCH_BYTES, BATCH_COUNT, Cancellation, Cursor, Lookup, Shelf, Stored};
use crate::time::{Micros, timestamp, to_milli};
use crate::{Attempt, Filter, Id, Message, Reason, Result};

/// The state of a message that is not dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Not yet due, or behind its order key.
    Waiting,
    /// Due, and next to be claimed in its turn.
    Ready,
    /// Claimed by a worker.
    Running,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A message that is waiting, ready or running.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pending {
    /// The message.
    #[serde(flatten)]
    pub message: Message,
    /// Its state.
    pub state: State,
    /// Whether an earlier message with its order key holds it back.
    pub blocked: bool,
    /// When it is or was due.
    #[serde(with = "crate::time::as_millis")]
    pub due_at: Timestamp,
    /// Attempts spent since it was sent or last replayed.
    pub attempts: u32,
    /// How many times it has been replayed.
    pub replays: u32,
    /// Its first and its latest 20 failed attempts.
    pub history: Vec<Attempt>,
}

/// A message that a store holds.
#[derive(Clone, Debug)]
pub enum Found {
    /// It is waiting, ready or running.
    Pending(Pending),
    /// It is dead.
    Dead(Letter),
}

/// A message as it lay on a shelf.
struct Seen {
    queue: Arc<str>,
    now: Micros,
    shelf: Shelf,
    stored: Stored,
}

impl Seen {
    fn state(&self) -> State {
        match self.shelf {
            Shelf::Blocked => State::Waiting,
            Shelf::Waiting if self.stored.due > self.now => State::Waiting,
            Shelf::Waiting | Shelf::Ready => State::Ready,
            Shelf::Running => State::Running,
        }
    }

    fn pending(&self, Record { message, progress, .. }: Record) -> Pending {
        let progress = progress.alive();
        let (state, blocked, due_at) =
            (self.state(), self.shelf == Shelf::Blocked, timestamp(self.stored.due));
        Pending {
            message,
            state,
            blocked,
            due_at,
            attempts: progress.attempts,
            replays: progress.replays,
            history: progress.history,
        }
    }

    /// A replayed letter that has not yet run keeps its cause and its count of replays, so that
    /// cancelling it undoes the replay.
    fn cancellation(&self, Record { message, progress, .. }: Record, began: Micros) -> Cancellation {
        let died = progress.died.clone().unwrap_or_else(|| {
            let last = progress.history.last().map(|last| (last.error_kind.clone(), last.error.clone()));
            let (error_kind, error) =
                last.unwrap_or_else(|| ("cancelled".into(), "cancelled before it ran".into()));
            Died {
                reason: Reason::Cancelled,
                handler: message.split_for.clone(),
                error_kind,
                error,
                max_replays: dead::MAX_REPLAYS,
            }
        });
        let (death, progress) = dead::bury(&message, progress, Died { reason: Reason::Cancelled, ..died });
        // A replay goes by the time of failure, and the front of an order key is cancelled last.
        let failed_at = to_milli(began) + if self.shelf == Shelf::Blocked { 1000 } else { 0 };
        Cancellation {
            failed_at,
            seq: self.stored.seq,
            id: message.id,
            priority: message.priority,
            due: self.stored.due,
            place: self.stored.place,
            death,
            progress,
        }
    }
}

/// The messages that a filter picks, read a page at a time while the queues move on.
pub struct PendingList {
    client: Client,
    filter: Filter,
    state: Option<State>,
    /// The shelves left to read, and where the first has got to.
    shelves: VecDeque<(Arc<str>, Shelf, Option<Cursor>)>,
    page: VecDeque<Seen>,
    left: u64,
}

impl PendingList {
    /// The next message, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Pending>> {
        Ok(self.next_match().await?.map(|(seen, record)| seen.pending(record)))
    }

    async fn next_match(&mut self) -> Result<Option<(Seen, Record)>> {
        while self.left > 0 {
            if let Some(seen) = self.page.pop_front() {
                let record = Record::read(&seen.queue, &seen.stored);
                if self.state.is_none_or(|state| state == seen.state())
                    && self.filter.matches(&Subject::alive(&record))
                {
                    self.left -= 1;
                    return Ok(Some((seen, record)));
                }
                continue;
            }
            let Some((queue, shelf, after)) = self.shelves.pop_front() else { break };
            let size = if after.is_some() { BATCH_COUNT } else { BATCH_COUNT.min(self.left as usize) };
            let page = self.client.store.browse(&queue, shelf, after, size).await?;
            self.page.extend(page.messages.into_iter().map(|stored| Seen {
                queue: queue.clone(),
                now: page.now,
                shelf,
                stored,
            }));
            if page.next.is_some() {
                self.shelves.push_front((queue, shelf, page.next));
            }
        }
        Ok(None)
    }
}

/// From the back of each order key to its front, so that cancelling one message lets no other go
/// that is to be cancelled too; and along a message's way, so that one that moves is still met.
const CANCEL_ORDER: [Shelf; 3] = [Shelf::Blocked, Shelf::Waiting, Shelf::Ready];

impl Client {
    /// The message with this id. One that has ended is no longer in the store.
    pub async fn find(&self, id: Id) -> Result<Option<Found>> {
        for queue in self.queues_within(None).await? {
            if let Some(found) = self.find_in(&queue, id).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(crate) async fn find_in(&self, queue: &str, id: Id) -> Result<Option<Found>> {
        loop {
            let found = match self.store.find(queue, Lookup::Id(id)).await?.pop() {
                None => None,
                Some(store::Found::Alive { now, shelf, stored }) => {
                    let record = Record::read(queue, &stored);
                    Some(Found::Pending(Seen { queue: queue.into(), now, shelf, stored }.pending(record)))
                }
                Some(store::Found::Dead(spot)) => {
                    match self.store.load(queue, vec![spot]).await?.pop().flatten() {
                        Some(stored) => Some(Found::Dead(Letter::read(queue, &spot, &stored))),
                        // It has just been replayed or deleted.
                        None => continue,
                    }
                }
            };
            return Ok(found);
        }
    }

    /// The messages that are not dead, in all states or in one: for each queue the running, then
    /// the ready in claim order, then the waiting.
    pub async fn list(&self, filter: Filter, state: Option<State>) -> Result<PendingList> {
        let shelves: &[_] = match state {
            None => &[Shelf::Running, Shelf::Ready, Shelf::Waiting, Shelf::Blocked],
            Some(State::Running) => &[Shelf::Running],
            Some(State::Ready) => &[Shelf::Ready, Shelf::Waiting],
            Some(State::Waiting) => &[Shelf::Waiting, Shelf::Blocked],
        };
        self.on_shelves(filter, state, shelves).await
    }

    async fn on_shelves(
        &self,
        filter: Filter,
        state: Option<State>,
        shelves: &[Shelf],
    ) -> Result<PendingList> {
        filter.check_for_pending()?;
        let left = filter.limit.unwrap_or(u64::MAX);
        let mut list = PendingList {
            client: self.clone(),
            filter,
            state,
            shelves: VecDeque::new(),
            page: VecDeque::new(),
            left,
        };
        for queue in self.queues_within(list.filter.queue.as_deref()).await? {
            if list.filter.ids.is_empty() {
                list.shelves.extend(shelves.iter().map(|shelf| (queue.clone(), *shelf, None)));
            }
            for id in list.filter.unique_ids() {
                if let Some(store::Found::Alive { now, shelf, stored }) =
                    self.store.find(&queue, Lookup::Id(id)).await?.pop()
                    && shelves.contains(&shelf)
                {
                    list.page.push_back(Seen { queue: queue.clone(), now, shelf, stored });
                }
            }
        }
        list.page
            .make_contiguous()
            .sort_by_key(|seen| (seen.queue.clone(), seen.stored.place, seen.stored.seq));
        Ok(list)
    }

    /// How many messages [`cancel`](Self::cancel) would take now.
    pub async fn count_cancellable(&self, filter: Filter) -> Result<u64> {
        let (mut list, mut count) = (self.on_shelves(filter, None, &CANCEL_ORDER).await?, 0);
        while list.next_match().await?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// Turns waiting and ready messages into dead letters, and returns how many. Running ones go on.
    ///
    /// A replayed letter answers to its cause and reason until it has run, so the filter of a replay undoes it.
    pub async fn cancel(&self, filter: Filter) -> Result<u64> {
        let mut list = self.on_shelves(filter, None, &CANCEL_ORDER).await?;
        let (mut cancelled, mut next) = (0, list.next_match().await?);
        let began = next.as_ref().map_or(0, |(seen, _)| seen.now);
        while let Some(queue) = next.as_ref().map(|(seen, _)| seen.queue.clone()) {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some((seen, record)) = next
                .take_if(|(seen, _)| seen.queue == queue && batch.len() < BATCH_COUNT && bytes < BATCH_BYTES)
            {
                let cancellation = seen.cancellation(record, began);
                bytes += cancellation.progress.len();
                batch.push(cancellation);
                next = list.next_match().await?;
            }
            cancelled += self.store.cancel(&queue, batch).await?;
        }
        Ok(cancelled)
    }
}
