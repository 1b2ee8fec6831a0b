//! `pause`, `resume`, `stop` and `migrate`.

use anyhow::Result;
use serde_json::json;

use super::App;
use crate::output::{counted, note, plain};

pub(super) async fn pause(app: &mut App, queue: &str, paused: bool) -> Result<()> {
    let client = app.open().await?;
    let known: Vec<_> = client.stats().await?.queues.into_iter().map(|queue| queue.name).collect();
    if paused { client.pause(queue).await } else { client.resume(queue).await }?;
    // A queue may be paused ahead of its first message, but a slip of the finger is likelier.
    if !known.is_empty() && !known.iter().any(|name| name == queue) {
        note(plain(&format!(
            "warning: the queue {queue} has had no message and has no worker; the others are {}",
            known.join(", ")
        )));
    }
    let done = if paused { "Paused" } else { "Resumed" };
    app.out.result(&json!({ "queue": queue, "paused": paused }), format_args!("{done} {}.", plain(queue)))
}

pub(super) async fn stop(app: &mut App, queue: Option<&str>) -> Result<()> {
    let told = app.open().await?.stop(queue).await?;
    app.out
        .result(&json!({ "workers": told }), format_args!("Told {} to stop.", counted(told as u64, "worker")))
}

pub(super) async fn migrate(app: &mut App) -> Result<()> {
    app.connect().await?;
    app.out.result(&json!({ "ready": true }), "The store is up to date.")
}
