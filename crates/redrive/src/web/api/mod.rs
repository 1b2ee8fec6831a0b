//! The JSON API.

mod openapi;
mod send;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::map_request;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::access::Visitor;
use super::action::{Action, End, Order, Verb};
use super::params::{Params, Segment, read_body};
use super::problem::{Answer, Problem};
use super::{App, Dashboard};
use crate::dead::Replayed;
use crate::stats::Period;
use crate::{Filter, Found, State};

const ROWS: u64 = 50;
const MOST_ROWS: u64 = 1000;
/// Every row before an offset is looked at.
pub(super) const MOST_OFFSET: u64 = 100_000;

type Reply = Answer<Json<Value>>;

pub(super) fn routes() -> Router<Arc<Dashboard>> {
    let acting = |verb| -> MethodRouter<_> { post(move |app, visitor, body| act(app, visitor, verb, body)) };
    let pausing =
        |paused| -> MethodRouter<_> { post(move |app, visitor, queue| pause(app, visitor, queue, paused)) };
    Router::new()
        .route("/api/openapi.json", get(async |visitor: Visitor| Json(openapi::document(&visitor.base))))
        .route("/api/stats", get(async |app: App| Answer::Ok(Json(app.client.stats().await?))))
        .route("/api/activity", get(activity))
        .route("/api/log", get(log))
        .route("/api/queues/{queue}/pause", pausing(true))
        .route("/api/queues/{queue}/resume", pausing(false))
        .route("/api/messages", get(messages).post(send::send))
        .route("/api/messages/cancel", acting(Verb::Cancel))
        .route("/api/messages/run-now", acting(Verb::RunNow))
        .route("/api/messages/{id}", get(|app, id| one(app, id, false)))
        .route("/api/dead", get(letters))
        .route("/api/dead/causes", get(causes))
        .route("/api/dead/replay", acting(Verb::Replay))
        .route("/api/dead/delete", acting(Verb::Delete))
        .route("/api/dead/{id}", get(|app, id| one(app, id, true)))
        .route(
            "/api/actions/{id}",
            get(async |app: App, Segment(id)| Answer::Ok(Json(describe(&*app.actions.find(&id)?)))),
        )
        .route("/api/actions/{id}/stop", post(stop))
        .route_layer(map_request(refuse_query))
}

/// Passed over, `?dry_run=true` would delete.
async fn refuse_query(request: Request) -> Answer<Request> {
    match request.method() == Method::POST && request.uri().query().is_some_and(|query| !query.is_empty()) {
        true => Err(Problem::invalid("a POST takes no query; put its fields in the JSON body")),
        false => Ok(request),
    }
}

pub(super) fn period(params: &mut Params) -> Answer<Period> {
    match params.take("period").as_deref() {
        None | Some("hour") => Ok(Period::Hour),
        Some("day") => Ok(Period::Day),
        Some(_) => Err(Problem::invalid("`period` is hour or day")),
    }
}

async fn activity(app: App, mut params: Params) -> Reply {
    let (queue, period) = (params.take("queue"), period(&mut params)?);
    params.finish()?;
    Ok(Json(json!({ "steps": app.client.activity(queue.as_deref(), period).await? })))
}

async fn log(app: App, mut params: Params) -> Reply {
    let limit = params.up_to("limit", 10 * MOST_ROWS)?.unwrap_or(ROWS);
    params.finish()?;
    Ok(Json(json!({ "entries": app.client.log(limit as usize).await? })))
}

async fn pause(app: App, visitor: Visitor, Segment(queue): Segment, paused: bool) -> Reply {
    if app.client.stats().await?.queues.iter().all(|known| known.name != queue) {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            "no queue of this name has had a message or a worker; check the name",
        ));
    }
    app.client.acting_as(&visitor.who).set_paused(&queue, paused).await?;
    Ok(Json(json!({ "queue": queue, "paused": paused })))
}

/// The filter of a page of a list, with one more row to tell if there are more; its offset; and its size.
pub(super) fn paged(mut params: Params) -> Answer<(Filter, u64, usize)> {
    let (offset, rows) = (
        params.up_to("offset", MOST_OFFSET)?.unwrap_or(0),
        params.up_to("limit", MOST_ROWS)?.unwrap_or(ROWS),
    );
    Ok((params.filter()?.limit(offset + rows + 1), offset, rows as usize))
}

pub(super) fn state(params: &mut Params) -> Answer<Option<State>> {
    let named = |name: String| {
        [State::Waiting, State::Ready, State::Running].into_iter().find(|state| state.to_string() == name)
    };
    params
        .take("state")
        .map(|name| named(name).ok_or_else(|| Problem::invalid("`state` is waiting, ready or running")))
        .transpose()
}

async fn messages(app: App, mut params: Params) -> Reply {
    let (state, (filter, offset, rows)) = (state(&mut params)?, paged(params)?);
    let (mut list, mut all) = (app.client.list(filter, state).await?, Vec::new());
    list.skip(offset).await?;
    while let Some(pending) = list.next().await? {
        all.push(pending.summary());
    }
    Ok(Json(json!({ "more": all.len() > rows, "messages": all[..rows.min(all.len())] })))
}

async fn letters(app: App, params: Params) -> Reply {
    let (filter, offset, rows) = paged(params)?;
    let selection = app.client.dead(filter).await?;
    let (mut letters, mut all) = (selection.letters(), Vec::new());
    letters.skip(offset).await?;
    while let Some(letter) = letters.next().await? {
        all.push(letter.summary());
    }
    Ok(Json(json!({ "more": all.len() > rows, "letters": all[..rows.min(all.len())] })))
}

async fn causes(app: App, params: Params) -> Reply {
    Ok(Json(json!({ "causes": app.client.dead(params.filter()?).await?.causes().await? })))
}

pub(super) async fn find(app: &App, id: &str) -> Answer<Found> {
    let gone = || {
        Problem::new(
            StatusCode::NOT_FOUND,
            "the store has no such message; it is done, was deleted, or was split among handlers",
        )
    };
    app.client.find(id.parse()?).await?.ok_or_else(gone)
}

async fn one(app: App, Segment(id): Segment, only_dead: bool) -> Answer<Json<Found>> {
    match find(&app, &id).await? {
        Found::Pending(pending) if only_dead => Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("it is {}, not dead; see it under /api/messages", pending.state),
        )),
        found => Ok(Json(found)),
    }
}

/// As the command line gives it.
fn result(verb: Verb, result: &Replayed) -> Value {
    let changed = match verb {
        Verb::Replay => return json!(result),
        Verb::Delete => "deleted",
        Verb::Cancel => "cancelled",
        Verb::RunNow => "moved",
    };
    json!({ "matched": result.matched, changed: result.replayed })
}

fn describe(action: &Action) -> Value {
    let (state, result, error) = match action.end() {
        None => ("running", None, None),
        Some(End::Done(done)) => ("done", Some(result(action.order.verb, &done)), None),
        Some(End::Failed(problem)) => ("failed", None, Some(problem.message)),
        Some(End::Stopped) => ("stopped", None, None),
    };
    let [total, progress] = [&action.total, &action.progress].map(|count| count.load(Ordering::Relaxed));
    json!({ "id": action.id, "action": action.order.verb, "state": state, "total": total, "progress": progress, "result": result, "error": error })
}

async fn act(app: App, visitor: Visitor, verb: Verb, body: Body) -> Answer {
    let mut params = Params::of_json(&read_body(body).await?)?;
    let (dry_run, waits) = (params.flag("dry_run")?, params.parse("wait")?.unwrap_or(true));
    let order = Order::read(verb, params)?;
    if dry_run {
        return Ok(Json(result(verb, &order.preview(&app.client, u64::MAX).await?)).into_response());
    }
    let action = app.actions.start(app.client.acting_as(&visitor.who), order)?;
    if !waits {
        return Ok((StatusCode::ACCEPTED, Json(describe(&action))).into_response());
    }
    action.ended().await;
    match action.end() {
        Some(End::Done(done)) => Ok(Json(result(verb, &done)).into_response()),
        Some(End::Failed(problem)) => Err(problem),
        _ => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "someone stopped it part of the way")),
    }
}

async fn stop(app: App, Segment(id): Segment) -> Reply {
    let action = app.actions.find(&id)?;
    action.stop().await;
    Ok(Json(describe(&action)))
}
