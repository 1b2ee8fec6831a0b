//! Telling a record that is delivered again from one whose offset is used again.
//!
//! Each commit carries a random epoch as its metadata. An operator's rewind carries none, and a new
//! topic has no commit, so both begin a new epoch, in which the store knows no offset.

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::consume::Client;
use crate::broker::driver::CONNECT_TIMEOUT;

const PREFIX: &str = "redrive:";

/// Of each partition, the next offset and the epoch.
pub(super) fn list(
    topic: &str,
    places: impl IntoIterator<Item = (i32, i64, u64)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset, epoch) in places {
        let mut element = list.add_partition(topic, partition);
        element.set_offset(Offset::Offset(offset))?;
        element.set_metadata(format!("{PREFIX}{epoch:x}"));
    }
    Ok(list)
}

/// The group's offset in each partition that has one, with its epoch if Redrive committed it.
fn committed(
    client: &Client,
    topic: &str,
    partitions: impl Iterator<Item = i32>,
) -> KafkaResult<Vec<(i32, i64, Option<u64>)>> {
    let mut list = TopicPartitionList::new();
    partitions.for_each(|partition| _ = list.add_partition(topic, partition));
    let mut found = Vec::new();
    for element in client.committed_offsets(list, CONNECT_TIMEOUT)?.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            let epoch =
                element.metadata().strip_prefix(PREFIX).and_then(|hex| u64::from_str_radix(hex, 16).ok());
            found.push((element.partition(), offset, epoch));
        }
    }
    Ok(found)
}

/// The epoch of each partition that is read from this offset. A new one is committed before any of its
/// records is stored, so that whoever reads them again has it too. It blocks.
pub(super) fn settle(
    client: &Client,
    topic: &str,
    firsts: &[(i32, i64)],
) -> KafkaResult<Vec<(i32, i64, u64)>> {
    let committed = committed(client, topic, firsts.iter().map(|(partition, _)| *partition))?;
    let (mut known, mut new) = (Vec::new(), Vec::new());
    for &(partition, first) in firsts {
        match committed.iter().find(|(found, offset, _)| *found == partition && *offset <= first) {
            Some(&(_, _, Some(epoch))) => known.push((partition, first, epoch)),
            _ => new.push((partition, first, rand::random())),
        }
    }
    if !new.is_empty() {
        let list = list(topic, new.iter().copied())?;
        // Else the client would go on to commit the old epoch's offset, which is higher.
        let _ = client.store_offsets(&list);
        client.commit(&list, CommitMode::Sync)?;
    }
    Ok([known, new].concat())
}

/// Commits the topic's end for a group that is new to it. Left to the client, "latest" would pass over more
/// at each start until something is committed, and over the first records of a new partition. It blocks.
///
/// A group that has members takes commits only from them. Then this returns the ends, to seek to later.
pub(super) fn start_at_end(
    client: &Client,
    topic: &str,
    partitions: &[i32],
) -> KafkaResult<Vec<(i32, i64, u64)>> {
    if !committed(client, topic, partitions.iter().copied())?.is_empty() {
        return Ok(Vec::new());
    }
    let end = |&partition| {
        Ok((partition, client.fetch_watermarks(topic, partition, CONNECT_TIMEOUT)?.1, rand::random()))
    };
    let ends: Vec<_> = partitions.iter().map(end).collect::<KafkaResult<_>>()?;
    match client.commit(&list(topic, ends.iter().copied())?, CommitMode::Sync) {
        Err(error) if is_not_a_member(&error) => Ok(ends),
        result => result.map(|()| Vec::new()),
    }
}

pub(super) fn is_not_a_member(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::RebalanceInProgress
                | Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::AssignmentLost
        )
    )
}
