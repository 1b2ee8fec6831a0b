//! Reading the config file: variables, and errors that name the line.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Config;
use crate::{input, invalid};

const DEFAULT_FILE: &str = "redrive.toml";
const MOST_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) config: Config,
    pub(crate) path: PathBuf,
    /// The settings that were left out because a variable is not set, and what to say of each.
    /// Whoever lists dead letters should not need the handlers' secrets.
    unset: Vec<(String, String)>,
}

impl Loaded {
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists())) else {
            return Ok(Self::default());
        };
        let mut bytes = Vec::new();
        input::decoded(input::open(path)?)
            .take(MOST_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| input::unreadable(path, &error))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(invalid(format!(
                "{} is over 4 MiB; check that it is the config file",
                path.display()
            )));
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text
            .ok_or_else(|| invalid(format!("{}: {}", path.display(), input::NOT_UTF8)))?
            .replace("\r\n", "\n")
            .replace('\r', "\n");

        let place =
            |offset: usize| format!("{}, line {}", path.display(), text[..offset].matches('\n').count() + 1);
        // The parser's own display quotes the line, which may hold a password.
        let explain = |error: toml::de::Error| {
            invalid(format!(
                "{}: {}",
                place(error.span().map_or(0, |span| span.start)),
                with_nearest(error.message())
            ))
        };
        let mut table = DeTable::parse(&text).map_err(explain)?;
        let mut unset = Vec::new();
        expand_table(table.get_mut(), "", &mut |setting, offset, why| {
            unset.push((setting.into(), format!("{}: {why}", place(offset))))
        });
        let config = Config::deserialize(Deserializer::from(table)).map_err(explain)?;
        Ok(Self { config, path: path.into(), unset })
    }

    /// Fails if this setting, or one within it, lacks a variable.
    pub(crate) fn require(&self, setting: &str) -> Result<()> {
        let unset = self.unset.iter().find(|(name, _)| name.starts_with(&format!("{setting}.")));
        unset.map_or(Ok(()), |(_, why)| Err(invalid(why)))
    }
}

type OnUnset<'a> = dyn FnMut(&str, usize, String) + 'a;

fn expand_table(table: &mut DeTable, within: &str, on_unset: &mut OnUnset) {
    for (name, mut value) in std::mem::take(table) {
        if expand_value(value.get_mut(), &format!("{within}{}.", name.get_ref()), name.span().start, on_unset)
        {
            table.insert(name, value);
        }
    }
}

/// Returns false if the value is to be left out.
fn expand_value(value: &mut DeValue, setting: &str, offset: usize, on_unset: &mut OnUnset) -> bool {
    match value {
        DeValue::Table(table) => expand_table(table, setting, on_unset),
        DeValue::Array(items) => {
            return items.iter_mut().all(|item| expand_value(item.get_mut(), setting, offset, on_unset));
        }
        DeValue::String(text) => match expand(text) {
            Ok(expanded) => *text = expanded.into(),
            Err(why) => {
                on_unset(setting, offset, why);
                return false;
            }
        },
        _ => {}
    }
    true
}

/// Replaces each `${NAME}`. A bare `$NAME` is left for the shell of a command, and so is `$${NAME}`.
fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let (name, after) =
            rest.split_once('}').ok_or("a `${` is not closed; write `$${` for the characters themselves")?;
        let value = std::env::var(name).map_err(|_| format!("the variable {name} is not set; set it, or write $${{{name}}} to leave it to a command's shell"))?;
        expanded.push_str(&value);
        text = after;
    }
    Ok(expanded + text)
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`".
fn with_nearest(message: &str) -> String {
    // The string may be a secret.
    if let Some((_, expected)) =
        message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected "))
    {
        return format!("expected {expected}, not a string")
            .replace("a map", "a table")
            .replace("a sequence", "a list");
    }
    let Some((unknown, known)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected "))
    else {
        return message.into();
    };
    let known: Vec<_> = known.split('`').skip(1).step_by(2).collect();
    let likeness = |name: &&&str| (strsim::jaro_winkler(&unknown.to_lowercase(), name) * 1e6) as u32;
    let nearest = known.iter().max_by_key(likeness).unwrap_or(&"");
    format!(
        "`{unknown}` is not a setting; did you mean `{nearest}`? The settings here are {}",
        known.join(", ")
    )
}
