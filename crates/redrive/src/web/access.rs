//! Who may look, and who may act.

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, NestedPath, Request};
use axum::http::header::{self, HeaderValue};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cookie::{Cookie, SameSite};
use sha2::{Digest, Sha256};

use super::params::Params;
use super::problem::{Answer, Problem};
use super::{App, pages};
use crate::error::{Result, require};

const NAME_COOKIE: &str = "redrive-name";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Reader,
    Operator,
}

/// Only digests are compared, so the time that it takes tells nothing of a token.
pub(super) struct Tokens {
    /// Of each token, and of the cookie that stands for it.
    known: Vec<(Role, [String; 2])>,
    /// Dashboards on other ports of one host share its cookies.
    cookie_name: String,
}

fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

fn cookie_for(token: &str) -> String {
    digest(&format!("cookie {token}"))
}

impl Tokens {
    pub(super) fn new(token: &str) -> Result<Self> {
        let cookie_name = format!("redrive-{}", &digest(&format!("name {}", token.trim()))[..3]);
        Self { known: Vec::new(), cookie_name }.with(Role::Operator, token)
    }

    pub(super) fn with_reader(self, token: &str) -> Result<Self> {
        self.with(Role::Reader, token)
    }

    fn with(mut self, role: Role, token: &str) -> Result<Self> {
        // One that is read from a file may end in a newline.
        let token = token.trim();
        require!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token is empty, or holds a space or a character that is not ASCII; make one with `openssl rand -hex 16`"
        );
        require!(
            self.role(token, false).is_none(),
            "the read-only token is the same as the other; give it its own"
        );
        self.known.push((role, [digest(token), digest(&cookie_for(token))]));
        Ok(self)
    }

    fn role(&self, offered: &str, is_cookie: bool) -> Option<Role> {
        let offered = digest(offered.trim());
        self.known
            .iter()
            .find(|(_, digests)| digests[usize::from(is_cookie)] == offered)
            .map(|(role, _)| *role)
    }
}

/// Whoever made a request that has passed the guard.
#[derive(Clone)]
pub(super) struct Visitor {
    /// The path under which the router is nested, with no slash at its end.
    pub(super) base: String,
    pub(super) may_act: bool,
    pub(super) who: String,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().into())
}

async fn base(parts: &mut Parts) -> String {
    let nested = NestedPath::from_request_parts(parts, &()).await;
    nested.map(|path| path.as_str().trim_end_matches('/').into()).unwrap_or_default()
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let named =
            ["x-forwarded-user", "redrive-user"].into_iter().find_map(|name| text(&parts.headers, name));
        let name = named
            .map(String::from)
            .or_else(|| cookie(&parts.headers, NAME_COOKIE))
            .filter(|name| !name.is_empty());
        let way = if parts.uri.path().starts_with("/api/") { "API" } else { "dashboard" };
        let address =
            parts.extensions.get().map(|ConnectInfo::<SocketAddr>(peer)| format!(", {}", peer.ip()));
        Ok(Self {
            who: format!("{} ({way}{})", name.as_deref().unwrap_or("someone"), address.unwrap_or_default()),
            may_act: parts.extensions.get() == Some(&Role::Operator),
            base: base(parts).await,
        })
    }
}

/// A browser sends its cookie on another site's behalf too, but says so.
fn is_same_origin(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host"))
        }
        (None, None) => false,
    }
}

fn admit(tokens: &Tokens, parts: &Parts) -> Answer<Role> {
    let bearer = text(&parts.headers, "authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let role = match bearer {
        Some((_, token)) => tokens.role(token, false),
        None => cookie(&parts.headers, &tokens.cookie_name).and_then(|cookie| tokens.role(&cookie, true)),
    };
    let forbidden = |why| Err(Problem::new(StatusCode::FORBIDDEN, why));
    match role {
        None => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; send it as Authorization: Bearer TOKEN",
        )),
        Some(role) if [Method::GET, Method::HEAD].contains(&parts.method) => Ok(role),
        Some(Role::Reader) => forbidden("this token may only read"),
        Some(_) if bearer.is_none() && !is_same_origin(&parts.headers) => forbidden(
            "the request did not come from the dashboard's own pages; a program sends the token as a bearer header",
        ),
        Some(role) => Ok(role),
    }
}

/// Trades the token of a link or of the sign-in form for a cookie, and takes it out of the address bar.
async fn sign_in(tokens: &Tokens, parts: &mut Parts, body: &mut Body) -> Option<Response> {
    let mut params = Params::of_query(parts);
    if parts.method != Method::GET {
        // The form posts, which keeps the token out of a proxy's log.
        params.take("sign_in")?;
        params.0.extend(Params::of_page(&axum::body::to_bytes(std::mem::take(body), 4096).await.ok()?).0);
    }
    let (token, name) = (params.take("token")?, params.take("name"));
    let base = base(parts).await;
    if tokens.role(&token, false).is_none() {
        return Some(pages::sign_in(&base, params, true));
    }
    // A path that starts with two slashes would lead to another site.
    let path = format!("/{}", parts.uri.path().trim_start_matches(['/', '\\']));
    let mut response = Redirect::to(&pages::link(&base, &path, &params)).into_response();
    for (name, value) in [(&*tokens.cookie_name, Some(cookie_for(token.trim()))), (NAME_COOKIE, name)] {
        let Some(value) = value else { continue };
        // Lax lets the link in an alert work.
        let cookie = (Cookie::build((name, value)).path(pages::link(&base, "/", &Params::default())))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(text(&parts.headers, "x-forwarded-proto") == Some("https"))
            .max_age(cookie::time::Duration::days(30));
        response.headers_mut().append(header::SET_COOKIE, cookie.build().encoded().to_string().parse().ok()?);
    }
    Some(response)
}

pub(super) async fn guard(app: App, request: Request, next: Next) -> Response {
    let (mut parts, mut body) = request.into_parts();
    let is_page = !parts.uri.path().starts_with("/api/") && parts.uri.path() != "/metrics";
    let mut response = if is_page && let Some(response) = sign_in(&app.tokens, &mut parts, &mut body).await {
        response
    } else {
        let page = match is_page {
            true => Some((base(&mut parts).await, Params::of_query(&parts))),
            false => None,
        };
        let mut response = match admit(&app.tokens, &parts) {
            Ok(role) => {
                parts.extensions.insert(role);
                next.run(Request::from_parts(parts, body)).await
            }
            Err(problem) => problem.into_response(),
        };
        match (page, response.extensions_mut().remove::<Problem>()) {
            (Some((base, params)), Some(Problem { status: StatusCode::UNAUTHORIZED, .. })) => {
                pages::sign_in(&base, params, false)
            }
            (Some((base, _)), Some(problem)) => pages::problem(&base, &problem),
            _ => response,
        }
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
