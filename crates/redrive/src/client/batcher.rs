//! Turns single sends into batches: those that arrive during one commit share the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::send::admit_new;
use crate::store::{Entry, Store, next_batch};
use crate::{Error, Result, Sent};

type Waiter = (Entry, oneshot::Sender<Result<Sent>>);

/// A queue, on one runtime: one that is not being driven must not hold up the sends of another.
type Line = (runtime::Id, String);

/// A queue is listed while a task drains it.
#[derive(Default)]
pub(crate) struct Batcher(Mutex<HashMap<Line, VecDeque<Waiter>>>);

impl Batcher {
    pub(super) async fn send(
        self: &Arc<Self>,
        store: &Arc<dyn Store>,
        queue: String,
        entry: Entry,
    ) -> Result<Sent> {
        let ((reply, result), queue) = (oneshot::channel(), (Handle::current().id(), queue));
        let is_first = {
            let mut queues = self.0.lock();
            match queues.get_mut(&queue) {
                Some(waiters) => {
                    waiters.push_back((entry, reply));
                    false
                }
                None => queues.insert(queue.clone(), [(entry, reply)].into()).is_none(),
            }
        };
        if is_first {
            // A task of its own, so that a sender who gives up strands no other.
            tokio::spawn(Drain { batcher: self.clone(), queue, listed: true }.run(Arc::downgrade(store)));
        }
        result.await.unwrap_or_else(|_| {
            Err(Error::Store("the runtime shut down during a send, which may or may not be stored".into()))
        })
    }
}

struct Drain {
    batcher: Arc<Batcher>,
    queue: Line,
    listed: bool,
}

impl Drain {
    /// It holds the store only during a commit, so the last client to be dropped closes it.
    async fn run(mut self, store: std::sync::Weak<dyn Store>) {
        while let Some(batch) = self.next_batch() {
            let Some(store) = store.upgrade() else { return };
            let (entries, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let results = admit_new(&*store, &self.queue.1, entries, None).await;
            drop(store);
            match results {
                Ok(results) => results
                    .into_iter()
                    .flatten()
                    .zip(replies)
                    .for_each(|(sent, reply)| _ = reply.send(Ok(sent))),
                Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
            }
            // The senders just answered may have more, and it costs less in one batch.
            tokio::task::yield_now().await;
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Waiter>> {
        let mut queues = self.batcher.0.lock();
        let waiters = queues.get_mut(&self.queue)?;
        if waiters.is_empty() {
            queues.remove(&self.queue);
            self.listed = false;
            return None;
        }
        Some(next_batch(&mut std::iter::from_fn(|| waiters.pop_front()), |(entry, _)| entry.size()))
    }
}

impl Drop for Drain {
    /// If its runtime shuts down, those who wait are told.
    fn drop(&mut self) {
        if self.listed {
            self.batcher.0.lock().remove(&self.queue);
        }
    }
}
