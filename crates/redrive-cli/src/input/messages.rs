//! The lines of a message file.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use redrive::{NewMessage, limits};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::values::{At, Set, Span, Text};

/// Room for the largest payload in base64, and for the other fields.
pub(crate) const LONGEST_LINE: usize = limits::PAYLOAD / 3 * 4 + (1 << 20);

/// What flags or a line say about a message, apart from its type and payload.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) queue: Option<String>,
    pub(crate) delay: Option<Span>,
    pub(crate) at: Option<At>,
    pub(crate) priority: Option<i16>,
    pub(crate) key: Option<String>,
    pub(crate) order_key: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
}

impl Options {
    pub(crate) fn apply(&self, message: NewMessage) -> NewMessage {
        let message = (message.set(self.queue.as_ref(), NewMessage::queue))
            .set(self.delay.map(|delay| delay.0), NewMessage::delay)
            .set(self.at.map(|at| at.0), NewMessage::at)
            .set(self.priority, NewMessage::priority)
            .set(self.key.as_ref(), NewMessage::key)
            .set(self.order_key.as_ref(), NewMessage::order_key);
        self.headers.iter().fold(message, |message, (name, value)| message.header(name, value))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(rename = "type", alias = "Type", alias = "TYPE")]
    type_name: String,
    #[serde(borrow, default, deserialize_with = "even_null", alias = "Payload", alias = "PAYLOAD")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    #[serde(alias = "Queue", alias = "QUEUE")]
    queue: Option<String>,
    #[serde(alias = "Delay", alias = "DELAY")]
    delay: Option<Span>,
    #[serde(alias = "At", alias = "AT")]
    at: Option<At>,
    #[serde(alias = "Priority", alias = "PRIORITY")]
    priority: Option<i64>,
    #[serde(alias = "Key", alias = "KEY")]
    key: Option<Text>,
    #[serde(alias = "orderKey", alias = "OrderKey", alias = "Order_Key", alias = "ORDER_KEY")]
    order_key: Option<Text>,
    #[serde(alias = "Headers", alias = "HEADERS")]
    headers: Option<BTreeMap<String, Text>>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// Says what is wrong with a line of JSON. `shape` says what the line should be.
pub(crate) fn explain(error: &serde_json::Error, shape: &str) -> String {
    let text = error.to_string();
    let what = text.rsplit_once(" at line ").map_or(&*text, |(what, _)| what);
    // Serde would list every spelling of every field.
    let what = what.split(", expected one of").next().unwrap_or(what);
    match error.is_data() {
        true => format!("{what} (column {}); {shape}", error.column()),
        false => format!(
            "not valid JSON: {what} (column {}); give one whole JSON value on each line",
            error.column()
        ),
    }
}

/// With a type, the line is the payload. Without one it is a whole message, and `options` are its defaults.
pub(crate) fn read(line: &str, type_name: Option<&str>, options: &Options) -> Result<NewMessage, String> {
    let message = match type_name {
        Some(type_name) => {
            serde_json::from_str::<IgnoredAny>(line).map_err(|error| explain(&error, ""))?;
            options.apply(NewMessage::new(type_name, Bytes::copy_from_slice(line.as_bytes())))
        }
        None => read_whole(line, options)?,
    };
    message.check().map(|()| message).map_err(|error| error.to_string())
}

fn read_whole(line: &str, defaults: &Options) -> Result<NewMessage, String> {
    const SHAPE: &str = r#"each line is {"type": …, "payload": …}, unless the command names a type"#;
    // Serde would also read a list as the fields in order.
    if !line.starts_with('{') {
        return Err(format!("not a JSON object; {SHAPE}"));
    }
    let line: Line = serde_json::from_str(line).map_err(|error| explain(&error, SHAPE))?;
    let payload = match (line.payload, line.payload_base64) {
        (payload, None) => payload.map_or("", RawValue::get).as_bytes().to_vec(),
        (None, Some(base64)) => BASE64_STANDARD
            .decode(base64)
            .map_err(|error| format!("`payload_base64` is not base64: {error}"))?,
        (Some(_), Some(_)) => return Err("it has both `payload` and `payload_base64`; keep one".into()),
    };
    if line.delay.is_some() && line.at.is_some() {
        return Err("it has both `delay` and `at`; keep one".into());
    }
    let own = Options {
        queue: line.queue,
        delay: line.delay,
        at: line.at,
        priority: line
            .priority
            .map(i16::try_from)
            .transpose()
            .map_err(|_| "the priority is out of range; give one from -32768 to 32767")?,
        key: line.key.map(|key| key.0),
        order_key: line.order_key.map(|key| key.0),
        headers: line.headers.into_iter().flatten().map(|(name, value)| (name, value.0)).collect(),
    };
    Ok(own.apply(defaults.apply(NewMessage::new(line.type_name, payload))))
}
