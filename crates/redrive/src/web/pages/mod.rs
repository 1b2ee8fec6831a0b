//! The dashboard's pages. They are rendered here, from `templates/`, and load nothing from elsewhere.

mod acting;
mod chart;
mod dead;
mod message;
mod overview;
mod waiting;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::access::Visitor;
use super::params::Params;
use super::problem::{Answer, Problem};
use super::{App, Dashboard};
use crate::spelling::show;
use crate::stats::LogEntry;

const STYLE: &str = include_str!("../../../templates/style.css");
const SCRIPT: &str = include_str!("../../../templates/live.js");

pub(super) fn routes() -> Router<Arc<Dashboard>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/pause", post(overview::pause))
        .route("/dead", get(dead::causes))
        .route("/dead/letters", get(dead::letters))
        .route("/dead/sparklines.svg", get(dead::sparklines))
        .route("/dead/{id}", get(message::show))
        .route("/waiting", get(waiting::show))
        .route("/messages/{id}", get(message::show))
        .route("/confirm", get(acting::confirm))
        .route("/actions", post(acting::start))
        .route("/actions/{id}", get(acting::show))
        .route("/actions/{id}/stop", post(acting::stop))
        .route("/log", get(log))
}

pub(super) fn link(base: &str, path: &str, params: &Params) -> String {
    let path = if path == "/" && !base.is_empty() { "" } else { path };
    format!("{base}{path}{}{}", if params.0.is_empty() { "" } else { "?" }, params.query())
}

/// What every page has, and how its template spells things.
struct Frame {
    base: String,
    may_act: bool,
    /// The path of the menu's current item.
    section: &'static str,
    /// The request's own, from which links are made.
    params: Params,
    now: Timestamp,
}

impl Frame {
    fn new(visitor: Visitor, section: &'static str, params: &Params) -> Self {
        Self { may_act: visitor.may_act, section, params: params.clone(), ..Self::bare(&visitor.base) }
    }

    fn bare(base: &str) -> Self {
        Self {
            base: base.into(),
            may_act: false,
            section: "",
            params: Params::default(),
            now: Timestamp::now(),
        }
    }

    fn url(&self, path: &str) -> String {
        link(&self.base, path, &Params::default())
    }

    /// A link with only this parameter.
    fn only(&self, path: &str, name: &str, value: impl ToString) -> String {
        link(&self.base, path, &Params::default().with(name, value))
    }

    /// A link that keeps the request's filter.
    fn kept(&self, path: &str) -> String {
        link(&self.base, path, &self.filter())
    }

    fn with(&self, path: &str, name: &str, value: impl ToString) -> String {
        link(&self.base, path, &self.filter().with(name, value))
    }

    fn filter(&self) -> Params {
        self.params.without(&["offset", "limit", "state"])
    }

    /// Leads to the preview of an action on all that the filter picks, or on one cause of it.
    fn confirm(&self, verb: &str, cause: &str) -> String {
        let params = if cause.is_empty() {
            self.filter().with("all", true)
        } else {
            self.filter().with("cause", cause)
        };
        link(&self.base, "/confirm", &params.without(&["latest"]).with("do", verb))
    }

    /// The link to the page so many rows on, if there can be one.
    fn step(&self, path: &str, rows: i64) -> Option<String> {
        let offset = self.params.get("offset").and_then(|offset| offset.parse::<i64>().ok()).unwrap_or(0);
        let to = (offset + rows).clamp(0, super::api::MOST_OFFSET as i64);
        (to != offset).then(|| link(&self.base, path, &self.params.with("offset", to)))
    }

    fn param(&self, name: &str) -> &str {
        self.params.get(name).unwrap_or_default()
    }

    fn is_filtered(&self) -> bool {
        !self.filter().without(&["latest"]).0.is_empty()
    }

    /// "5m ago", or "in 2h 3m".
    fn when(&self, time: impl std::borrow::Borrow<Timestamp>) -> String {
        let ahead = time.borrow().as_second() - self.now.as_second();
        match (ahead, rough(ahead.unsigned_abs() * 1000)) {
            (0, _) => "now".into(),
            (1.., span) => format!("in {span}"),
            (_, span) => format!("{span} ago"),
        }
    }
}

/// A span's two largest units.
fn rough(millis: impl std::borrow::Borrow<u64>) -> String {
    let millis = *millis.borrow();
    let span = show::span(Duration::from_millis(if millis < 1000 { millis } else { millis / 1000 * 1000 }));
    span.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

fn number(count: impl std::borrow::Borrow<u64>) -> String {
    show::number(*count.borrow())
}

fn counted(count: impl std::borrow::Borrow<u64>, thing: &str) -> String {
    show::counted(*count.borrow(), thing)
}

fn render(status: StatusCode, page: &impl Template) -> Response {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        format!(
            "default-src 'self'; img-src 'self' data:; style-src 'sha256-{style}'; script-src 'sha256-{script}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
        )
    });
    // The template escapes markup. This spells out what would hide, or reorder the text around it.
    let mut html = page.render().unwrap_or_default();
    if html.contains(is_hidden) {
        html = html
            .chars()
            .map(|c| if is_hidden(c) { c.escape_default().collect() } else { c.to_string() })
            .collect();
    }
    (status, [(CONTENT_SECURITY_POLICY, POLICY.as_str()), (REFERRER_POLICY, "same-origin")], Html(html))
        .into_response()
}

fn is_hidden(c: char) -> bool {
    show::is_control(c) && c != '\n' && c != '\t'
}

fn page(page: &impl Template) -> Answer {
    Ok(render(StatusCode::OK, page))
}

pub(super) fn sign_in(base: &str, params: Params, was_wrong: bool) -> Response {
    #[derive(Template)]
    #[template(path = "sign-in.html")]
    struct SignIn {
        f: Frame,
        was_wrong: bool,
    }
    render(StatusCode::UNAUTHORIZED, &SignIn { f: Frame { params, ..Frame::bare(base) }, was_wrong })
}

pub(super) fn problem(base: &str, problem: &Problem) -> Response {
    #[derive(Template)]
    #[template(path = "problem.html")]
    struct Page<'a> {
        f: Frame,
        problem: &'a Problem,
    }
    render(problem.status, &Page { f: Frame::bare(base), problem })
}

async fn log(app: App, visitor: Visitor, mut params: Params) -> Answer {
    #[derive(Template)]
    #[template(path = "log.html")]
    struct Log {
        f: Frame,
        entries: Vec<LogEntry>,
        limit: usize,
    }
    let limit = params.up_to("limit", 10_000)?.unwrap_or(100) as usize;
    page(&Log { f: Frame::new(visitor, "/log", &params), entries: app.client.log(limit).await?, limit })
}
