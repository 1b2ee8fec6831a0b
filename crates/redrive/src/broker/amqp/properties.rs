//! Between a parcel's headers, and AMQP's properties and typed headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, MAX_SHORT_STRING_LENGTH, ShortString};
use serde_json::Value;

use crate::broker::parcel::Parcel;

pub(super) const ROUTING_KEY: &str = "amqp-routing-key";
const TIMESTAMP: &str = "amqp-timestamp";

type Get = fn(&BasicProperties) -> &Option<ShortString>;
type Set = fn(BasicProperties, ShortString) -> BasicProperties;

/// The properties that are text, and the header that stands for each.
const PROPERTIES: [(&str, Get, Set); 6] = [
    ("Content-Type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("Content-Encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("amqp-correlation-id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("amqp-reply-to", BasicProperties::reply_to, BasicProperties::with_reply_to),
    ("amqp-type", BasicProperties::kind, BasicProperties::with_type),
    ("amqp-app-id", BasicProperties::app_id, BasicProperties::with_app_id),
];

/// The broker counts deliveries in the first two, and would route the message by the others.
const NOT_CARRIED: [&str; 4] = ["x-delivery-count", "x-acquired-count", "CC", "BCC"];

/// All properties go in one frame of 128 KiB.
const MOST_BYTES: usize = 127 << 10;

/// A parcel with no body.
pub(super) fn read(properties: BasicProperties) -> Parcel {
    let mut parcel = Parcel {
        id: properties.message_id().as_ref().map(ToString::to_string),
        priority: properties.priority().unwrap_or(0).into(),
        ..Parcel::default()
    };
    let headers = properties.headers().iter().flatten();
    for (name, value) in headers.filter(|(name, _)| !NOT_CARRIED.contains(&name.as_str())) {
        if !matches!(value, AMQPValue::LongString(text) if str::from_utf8(text.as_bytes()).is_ok()) {
            parcel.exact.headers.extend(serde_json::to_value(value).map(|exact| (name.to_string(), exact)));
        }
        let text = match as_json(value) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        parcel.headers.insert(name.to_string(), text);
    }
    for (name, get, _) in PROPERTIES {
        parcel.headers.extend(get(&properties).as_ref().map(|value| (name.into(), value.to_string())));
    }
    parcel.headers.extend(properties.timestamp().map(|seconds| (TIMESTAMP.into(), seconds.to_string())));
    parcel
}

fn as_json(value: &AMQPValue) -> Value {
    let bytes =
        |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| BASE64_STANDARD.encode(bytes), Into::into);
    match value {
        AMQPValue::LongString(text) => bytes(text.as_bytes()).into(),
        AMQPValue::ByteArray(array) => bytes(array.as_slice()).into(),
        AMQPValue::FieldArray(array) => array.as_slice().iter().map(as_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), as_json(value))).collect()
        }
        // The rest serialize as {"Type": value}.
        other => serde_json::to_value(other)
            .ok()
            .and_then(|tagged| tagged.as_object()?.values().next().cloned())
            .unwrap_or_default(),
    }
}

pub(super) fn check(parcel: &Parcel) -> Result<(), String> {
    if parcel.headers.keys().any(|name| name.len() > MAX_SHORT_STRING_LENGTH || name.contains('\0')) {
        return Err("a header's name is over 255 bytes or holds a NUL, which AMQP does not allow".into());
    }
    match parcel.all_headers().map(|(name, value)| name.len() + value.len() + 6).sum::<usize>() > MOST_BYTES {
        true => Err("its headers do not fit RabbitMQ's frame of 128 KiB".into()),
        false => Ok(()),
    }
}

pub(super) fn write(parcel: &Parcel) -> BasicProperties {
    const PERSISTENT: u8 = 2;
    let short = |text: &String| ShortString::try_new(text).ok().filter(|_| !text.contains('\0'));
    let (mut properties, mut table) =
        (BasicProperties::default().with_delivery_mode(PERSISTENT), FieldTable::default());
    for (name, value) in parcel.all_headers() {
        if let Some((_, _, set)) = PROPERTIES.iter().find(|(known, _, _)| known == name)
            && let Some(value) = short(value)
        {
            properties = set(properties, value);
        } else if let (TIMESTAMP, Ok(seconds)) = (name.as_str(), value.parse()) {
            properties = properties.with_timestamp(seconds);
        } else if let Some(short) =
            short(name).filter(|_| name != ROUTING_KEY && !NOT_CARRIED.contains(&name.as_str()))
        {
            table.insert(
                short,
                parcel.exact(name).unwrap_or_else(|| AMQPValue::LongString(value.as_str().into())),
            );
        }
    }
    if let Some(id) = parcel.id.as_ref().and_then(short) {
        properties = properties.with_message_id(id);
    }
    if parcel.priority > 0 {
        properties = properties.with_priority(parcel.priority.try_into().unwrap_or(u8::MAX));
    }
    properties.with_headers(table)
}
