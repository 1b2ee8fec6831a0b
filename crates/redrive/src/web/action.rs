//! Replaying, deleting, cancelling and running now. Each runs on a task of its own, so that it shows its
//! progress, can be stopped, and does not end halfway when a caller hangs up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::params::Params;
use super::problem::{Answer, Problem};
use crate::dead::{Replay, Replayed};
use crate::limits::BATCH_COUNT;
use crate::spelling::values::{PerTime, Set, Span};
use crate::{Client, Filter, Id, Rate, Result};

/// So many are remembered, and no more may run at once.
const KEPT: usize = 200;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verb {
    Replay,
    Delete,
    Cancel,
    RunNow,
}

impl std::str::FromStr for Verb {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// What is asked for.
pub(super) struct Order {
    pub(super) verb: Verb,
    pub(super) filter: Filter,
    /// The filter as it was given.
    pub(super) params: Params,
    pub(super) canary: u64,
    pub(super) rate: Option<Rate>,
    replay: Replay,
}

impl Order {
    pub(super) fn read(verb: Verb, mut params: Params) -> Answer<Self> {
        let (mut replay, mut canary, mut rate) = (Replay::new(), 0, None);
        if verb == Verb::Replay {
            rate = params.parse("rate")?.map(|PerTime(rate)| rate);
            canary = params.up_to("canary", BATCH_COUNT as u64)?.unwrap_or(0);
            replay = (replay.set(rate, Replay::rate))
                .canary(canary as usize)
                .set(params.parse("canary_timeout")?.map(|Span(timeout)| timeout), Replay::canary_timeout)
                .set(params.flag("past_limit")?.then_some(()), |replay, ()| replay.past_limit())
                .set(params.take("payload"), Replay::payload);
        }
        let (given, all) = (params.clone(), params.flag("all")?);
        let filter = params.filter()?;
        if !all && filter.is_all() {
            return Err(Problem::invalid("nothing was chosen; give a filter, a limit, or all"));
        }
        Ok(Self { verb, filter, params: given, canary, rate, replay })
    }

    /// What it would do. Messages that are not dead are counted only so far, since each must be read.
    pub(super) async fn preview(&self, client: &Client, most: u64) -> Result<Replayed> {
        let counted = self.filter.clone().limit(self.filter.limit.unwrap_or(u64::MAX).min(most));
        let matched = match self.verb {
            Verb::Replay => {
                return client.dead(self.filter.clone()).await?.replay(self.replay.clone().dry_run()).await;
            }
            Verb::Delete => client.dead(self.filter.clone()).await?.count().await?,
            Verb::Cancel => client.count_cancellable(counted).await?,
            Verb::RunNow => client.count_waiting(counted).await?,
        };
        Ok(Replayed { matched, ..Replayed::default() })
    }
}

#[derive(Clone)]
pub(super) enum End {
    /// For any verb, `replayed` is how many it changed.
    Done(Replayed),
    Failed(Problem),
    Stopped,
}

pub(super) struct Action {
    pub(super) id: Id,
    pub(super) order: Order,
    /// How many dead letters there are to deal with, and how many it has come to.
    pub(super) total: AtomicU64,
    pub(super) progress: AtomicU64,
    end: watch::Sender<Option<End>>,
    stop: CancellationToken,
}

impl Action {
    pub(super) fn end(&self) -> Option<End> {
        self.end.borrow().clone()
    }

    pub(super) async fn ended(&self) {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
    }

    /// A page that is on its way to the store still moves.
    pub(super) async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }

    async fn run(self: &Arc<Self>, client: Client) -> Result<Replayed> {
        let Order { verb, filter, replay, .. } = &self.order;
        let changed = match verb {
            Verb::Cancel => client.cancel(filter.clone()).await?,
            Verb::RunNow => client.run_now(filter.clone()).await?,
            Verb::Replay | Verb::Delete => {
                let (selection, action) = (client.dead(filter.clone()).await?, self.clone());
                self.total.store(selection.count().await?, Ordering::Relaxed);
                let selection = selection
                    .on_progress(move |count| _ = action.progress.fetch_add(count, Ordering::Relaxed));
                match verb {
                    Verb::Replay => return selection.replay(replay.clone()).await,
                    _ => selection.delete().await?,
                }
            }
        };
        Ok(Replayed { matched: changed, replayed: changed, ..Replayed::default() })
    }
}

#[derive(Default)]
pub(super) struct Actions(Mutex<VecDeque<Arc<Action>>>);

impl Actions {
    pub(super) fn start(&self, client: Client, order: Order) -> Answer<Arc<Action>> {
        let mut all = self.0.lock();
        if all.len() >= KEPT {
            let busy = || {
                Problem::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "too many actions are running; try again when some have ended",
                )
            };
            let ended = all.iter().position(|action| action.end().is_some()).ok_or_else(busy)?;
            all.remove(ended);
        }
        let action = Arc::new(Action {
            id: Id::generate(),
            order,
            total: AtomicU64::new(0),
            progress: AtomicU64::new(0),
            end: watch::Sender::new(None),
            stop: CancellationToken::new(),
        });
        all.push_back(action.clone());
        let running = action.clone();
        tokio::spawn(async move {
            running.end.send_replace(Some(
                match running.stop.run_until_cancelled(running.run(client)).await {
                    Some(Ok(result)) => End::Done(result),
                    Some(Err(error)) => End::Failed(error.into()),
                    None => End::Stopped,
                },
            ));
        });
        Ok(action)
    }

    pub(super) fn find(&self, id: &str) -> Answer<Arc<Action>> {
        let found = self.0.lock().iter().find(|action| id.parse().is_ok_and(|id| action.id == id)).cloned();
        found.ok_or_else(|| {
            Problem::new(
                StatusCode::NOT_FOUND,
                "this server does not know the action, or no longer; see the log",
            )
        })
    }

    pub(super) fn running(&self) -> Vec<Arc<Action>> {
        self.0.lock().iter().filter(|action| action.end().is_none()).cloned().collect()
    }
}
