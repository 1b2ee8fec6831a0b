//! The bytes that the script takes and gives. `lua/base.lua` describes them.

use bytes::Bytes;

use super::script::Call;
use crate::Id;
use crate::store::*;

/// Refs, their bodies, and the positions (from 1) and progress of those that may have any.
pub(super) type Fetched = (Vec<Bytes>, Vec<Option<Bytes>>, Vec<usize>, Vec<Option<Bytes>>);

/// Makes every millisecond of years -9999 to 9999 a positive number that a double holds.
const FAILED_AT_ZERO: i64 = 1 << 50;

/// A big-endian number of up to 8 bytes.
pub(super) fn number(bytes: &[u8]) -> i64 {
    bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
}

pub(super) fn token(token: Token) -> Vec<u8> {
    token.to_be_bytes().into()
}

pub(super) fn holder(lease: &Lease) -> Vec<u8> {
    [&lease.life.to_be_bytes(), lease.worker.as_bytes()].concat()
}

pub(super) fn seq_of(reference: &[u8]) -> Seq {
    number(&reference[18..26])
}

fn past_ref(value: Bytes) -> Bytes {
    value.slice(2 + number(&value[..2]) as usize..)
}

/// A message whose body has meanwhile gone is left out.
pub(super) fn stored((refs, bodies, positions, progress): Fetched) -> Vec<Stored> {
    let mut progress = positions.into_iter().zip(progress).peekable();
    let messages = refs.iter().zip(bodies).zip(1..).filter_map(|((reference, body), position)| {
        let progress = progress.next_if(|(of, _)| *of == position).and_then(|(_, progress)| progress);
        let (body, progress) = (past_ref(body?), progress.map(|progress| past_ref(progress).to_vec()));
        let (id, due, place) =
            (id(&reference[26..42]), number(&reference[2..10]), number(&reference[10..18]));
        Some(Stored { seq: seq_of(reference), id, due, place, body, progress })
    });
    messages.collect()
}

pub(super) fn id(bytes: &[u8]) -> Id {
    Id::from_bytes(bytes.try_into().unwrap_or_default())
}

pub(super) fn due(due: Due) -> [u8; 9] {
    let (kind, value) = match due {
        Due::After(delay) => (b'a', delay),
        Due::At(time) => (b't', time.max(0)),
    };
    let mut bytes = [kind; 9];
    bytes[1..].copy_from_slice(&value.to_be_bytes());
    bytes
}

fn failed_at(time: Micros) -> [u8; 8] {
    (time.div_euclid(1000).clamp(1 - FAILED_AT_ZERO, FAILED_AT_ZERO) + FAILED_AT_ZERO).to_be_bytes()
}

pub(super) fn failed_at_of(spot: &[u8]) -> Micros {
    (number(&spot[..8]) - FAILED_AT_ZERO) * 1000
}

/// The two ends of a period, as `ZRANGE BYLEX` takes them.
pub(super) fn period(period: Period) -> [Vec<u8>; 2] {
    [
        [&b"["[..], &failed_at(period.from.saturating_add(999))].concat(),
        [&b"("[..], &failed_at(period.to), b"\xff"].concat(),
    ]
}

pub(super) fn group(group: GroupId) -> Vec<u8> {
    [&group.family.to_be_bytes()[2..], &group.cause.to_be_bytes()[2..]].concat()
}

pub(super) fn group_of(bytes: &[u8]) -> GroupId {
    GroupId { family: number(&bytes[..6]), cause: number(&bytes[6..12]) }
}

pub(super) fn death_at(how: &Death, when: Micros) -> Vec<u8> {
    [&failed_at(when)[..], &death(how)].concat()
}

fn death(death: &Death) -> Vec<u8> {
    [&group(death.group), &death.label[..]].concat()
}

pub(super) fn spot(spot: &Spot) -> Vec<u8> {
    [failed_at(spot.failed_at), spot.serial.to_be_bytes(), spot.seq.to_be_bytes()].concat()
}

pub(super) fn spot_of(bytes: &[u8], group: GroupId) -> Spot {
    Spot { failed_at: failed_at_of(bytes), serial: number(&bytes[8..16]), seq: number(&bytes[16..24]), group }
}

pub(super) fn with_entry(call: Call, entry: &Entry) -> Call {
    let is_checked = entry.key.as_ref().is_some_and(|key| key.checked);
    let order_key = entry.order_key.as_deref().unwrap_or_default();
    let mut head = Vec::with_capacity(128);
    head.push(
        u8::from(is_checked) | u8::from(entry.progress.is_some()) << 1 | u8::from(entry.dead.is_some()) << 2,
    );
    head.extend(((i32::from(i16::MAX) - i32::from(entry.priority)) as u16).to_be_bytes());
    head.extend(due(entry.due));

    head.extend((entry.body.len() as u32).to_be_bytes());
    head.extend([0, 0, 0, 0, order_key.len() as u8]);
    head.extend(order_key.as_bytes());
    if let Some(key) = &entry.key {
        [key.key.as_bytes(), b"\0", key.type_name.as_bytes()].iter().for_each(|part| head.extend(*part));
    }
    let dead = entry.dead.as_ref().map(|(how, when)| death_at(how, *when));
    call.arg(head).arg(&entry.body).arg(&entry.progress).arg(dead)
}

pub(super) fn with_settlement(call: Call, Settlement { lease, seq, verdict }: &Settlement) -> Call {
    let (more, delay) = match verdict {
        Verdict::Later { delay, .. } => (1, *delay),
        Verdict::Dead { .. } => (2, 0),
        Verdict::Split(copies) => (2 * copies.len() as u32, 0),
        _ => (verdict.progress().is_some().into(), 0),
    };
    let mut head = [verdict.letter(); 29];
    head[1..9].copy_from_slice(&lease.to_be_bytes());
    head[9..17].copy_from_slice(&seq.to_be_bytes());
    head[17..21].copy_from_slice(&more.to_be_bytes());
    head[21..].copy_from_slice(&delay.to_be_bytes());
    let call = call.arg(&head[..]).arg(verdict.progress());
    match verdict {
        Verdict::Dead { death: how, .. } => call.arg(death(how)),
        Verdict::Split(copies) => {
            copies.iter().fold(call, |call, (id, body)| call.arg(&id.as_bytes()[..]).arg(body))
        }
        _ => call,
    }
}
