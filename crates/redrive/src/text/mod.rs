//! Error texts: what is stored of one, what makes two alike, and what a log may show.

mod clean;
mod mask;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub(crate) use self::clean::{clean_error, clean_kind};
pub(crate) use self::mask::mask;

/// Blanks each word of a masked error that also stands in one of the payload's values.
pub(crate) fn without_payload(masked: &str, payload: &[u8]) -> String {
    let is_gap = |c: char| !c.is_alphanumeric();
    let mut safe: HashSet<&str> = masked.split(is_gap).collect();
    let mut strike = |value: &str| {
        value.split(is_gap).filter(|word| word.len() > 2).for_each(|word| _ = safe.remove(word))
    };

    let payload = String::from_utf8_lossy(payload);
    let mut rest = payload.trim_start();
    if rest.starts_with(['{', '[', '"']) {
        while let Some(start) = rest.find('"') {
            let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
            let Some(Ok(string)) = strings.next() else { break };
            rest = &rest[start + strings.byte_offset()..];
            if !rest.trim_start().starts_with(':') {
                strike(&string);
            }
        }
    }
    strike(rest);

    let pieces =
        masked.split_inclusive(is_gap).map(|piece| piece.split_at(piece.trim_end_matches(is_gap).len()));
    pieces
        .flat_map(|(word, gap)| [if word.is_empty() || safe.contains(word) { word } else { "*" }, gap])
        .collect()
}
