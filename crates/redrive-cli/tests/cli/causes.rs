//! A cause is one fault, whatever runtime prints it and whatever server answers with it.

#[cfg(feature = "http")]
mod pages;
mod programs;

use std::collections::{BTreeMap, BTreeSet};

use redrive_testbed::TestStore;
use tokio::net::TcpSocket;

use crate::rig::*;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/causes");

/// Each line of a table is a fault's name and how its cause reads, with `…` for any text.
fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table
        .trim()
        .lines()
        .map(|row| row.trim().split_once(' ').unwrap())
        .map(|(name, text)| (name, text.trim()))
}

fn reads_as(text: &str, pattern: &str) -> bool {
    match pattern.split_once('…') {
        None => text == pattern,
        Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
            (0..=text.len()).any(|at| text.get(at..).is_some_and(|text| reads_as(text, rest)))
        }),
    }
}

/// Checks that the dead letters, whose keys start with their fault's name, have one cause for each fault.
#[track_caller]
fn assert_causes(on: &TestStore, table: &str) {
    let lines: BTreeMap<_, _> = (on.lines("dead causes --limit 1000").iter())
        .map(|cause| (cause["cause"].to_string(), cause["error"].as_str().unwrap().to_owned()))
        .collect();
    let letters = on.lines("dead list --limit 1000");
    let mut wrong = Vec::new();
    for (fault, pattern) in rows(table) {
        let of_fault = |letter: &&Value| letter["key"].as_str().unwrap().split(' ').next() == Some(fault);
        let causes: BTreeSet<_> =
            letters.iter().filter(of_fault).map(|letter| letter["cause"].to_string()).collect();
        let shown = Vec::from_iter(causes.iter().map(|cause| &lines[cause]));
        if !matches!(shown[..], [line] if reads_as(line, pattern)) {
            wrong.push(format!("{fault}: {shown:#?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(lines.len(), rows(table).count(), "faults were merged: {lines:#?}");
}

/// A port that refuses connections for as long as the socket lives.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
