//! Makes any error fit to store.

use crate::limits;

/// Stands where the middle of a long error was.
pub(super) const CUT: &str = " […] ";

/// Cuts URLs to their origin, escapes NUL, and keeps the head and tail of a long text.
pub(crate) fn clean_error(text: &str) -> String {
    // PHP writes a URL in JSON with its slashes escaped.
    let unescaped = text.contains(r":\/\/").then(|| text.replace(r"\/", "/"));
    fit(origins_only(unescaped.as_deref().unwrap_or(text).trim()), limits::ERROR)
}

pub(crate) fn clean_kind(kind: &str) -> String {
    fit(origins_only(kind.trim()), limits::NAME)
}

fn fit(mut text: String, most: usize) -> String {
    if text.contains('\0') {
        text = text.replace('\0', "\\0");
    }
    if text.len() <= most {
        return text;
    }
    let half = (most - CUT.len()) / 2;
    [&text[..text.floor_char_boundary(half)], CUT, &text[text.ceil_char_boundary(text.len() - half)..]]
        .concat()
}

/// Passwords and tokens hide in a URL's user, path and query.
fn origins_only(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len().min(limits::ERROR));
    while let Some(at) = text.find("://") {
        let (before, rest) = text.split_at(at + 3);
        kept.push_str(before);
        text = rest;
        if ["file://", "phar://", "sqlite://"].iter().any(|local| before.ends_with(local)) {
            continue;
        }
        let end = rest.find(|c: char| c.is_whitespace() || "\"<>`".contains(c)).unwrap_or(rest.len());
        let url = rest[..end].trim_end_matches([')', ',', '.', ':', ';', '\'', '}', '\\']);
        kept.push_str(host(url));
        text = &rest[url.len()..];
    }
    kept + text
}

fn host(url: &str) -> &str {
    let authority = |url| str::split(url, ['/', '?', '#']).next().unwrap_or_default();
    let host = authority(url).rsplit('@').next().unwrap_or_default();
    // What follows a colon but is no port is a password with a slash in it.
    let is_login =
        !host.starts_with('[') && host.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    match url.rsplit_once('@') {
        Some((_, rest)) if is_login => authority(rest),
        _ => host,
    }
}
