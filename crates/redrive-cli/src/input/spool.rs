//! A file that has been checked to its end, so that one bad item stops all of them.
//!
//! The items are kept as JSON in a temporary file: memory stays flat, a pipe can be read twice, and
//! what is sent is what was checked. A NUL, which JSON cannot hold, ends each of them.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use redrive::limits::{BATCH_BYTES, BATCH_COUNT};

use super::format::{Content, FileFormat, Head};
use super::line::read_line;
use super::{Fault, NOT_UTF8, Sink, decoded, list, name, open, table, too_long, unreadable};
use crate::{invalid, output};

const NO_ROOM: &str = "cannot keep the checked lines in a temporary file; point TMPDIR at a folder with room";

pub(crate) struct Spool {
    file: BufReader<File>,
    pub(crate) count: u64,
    /// What the file's items are called: "line", "item" or "row".
    pub(crate) unit: &'static str,
    /// The file's only line, if it was taken for a list without being named as one.
    pub(crate) only_line: Option<String>,
}

impl Spool {
    /// Without a format, the file's name and its start decide.
    pub(crate) fn check(
        path: &Path,
        given: Option<FileFormat>,
        content: Content,
        check: impl Fn(&str) -> Result<(), String>,
    ) -> Result<Self> {
        let (mut from, longest) =
            (BufReader::with_capacity(1 << 16, decoded(open(path)?)), content.longest());
        let head = Head::read(&mut from, content).map_err(|error| unreadable(path, &error))?;
        if head.bytes.starts_with(b"PK\x03\x04") {
            return Err(invalid(format!(
                "{} is a workbook or a zip file; save it as CSV in UTF-8",
                name(path)
            )));
        }
        let format = given.unwrap_or_else(|| head.format(path, content));
        let may_be_a_line = given.is_none() && format == FileFormat::Json && content == Content::Payloads;
        let only_line = head.only_line().filter(|_| may_be_a_line).map(String::from);

        let mut to = BufWriter::with_capacity(1 << 16, tempfile::tempfile().context(NO_ROOM)?);
        let (bar, mut count) = (output::progress("checking", None), 0);
        let sink: &mut Sink = &mut |line, item| {
            check(item).map_err(|why| Fault::At(line, why))?;
            write!(to, "{item}\0").map_err(Fault::Spool)?;
            count += 1;
            bar.inc(1);
            Ok(())
        };
        let (unit, result) = match format {
            FileFormat::Jsonl => {
                let may_be_csv = given.is_none() && content != Content::Letters;
                ("line", read_lines(head.followed_by(from), longest, may_be_csv, sink))
            }
            // UTF-16 without a byte order mark.
            _ if head.first_line().contains(&0) => ("line", Err(Fault::At(1, NOT_UTF8.into()))),
            FileFormat::Json => ("item", list::read(head.followed_by(from), longest, sink)),
            FileFormat::Csv => ("row", table::read(head, from, content, given.is_some(), sink)),
        };
        result.map_err(|fault| match fault {
            Fault::At(line, why) => invalid(format!("{}, line {line}: {why}. Nothing was added", name(path))),
            Fault::Read(error) => unreadable(path, &error),
            Fault::Spool(error) => anyhow::Error::from(error).context(NO_ROOM),
        })?;
        let file = BufReader::with_capacity(1 << 16, to.into_inner().context(NO_ROOM)?);
        let mut spool = Self { file, count, unit, only_line };
        spool.rewind().map(|()| spool)
    }

    /// A spool of one line that has been checked.
    pub(crate) fn of_line(line: &str) -> Result<Self> {
        let mut file = tempfile::tempfile().context(NO_ROOM)?;
        write!(file, "{line}\0").and_then(|()| file.rewind()).context(NO_ROOM)?;
        Ok(Self { file: BufReader::new(file), count: 1, unit: "line", only_line: None })
    }

    pub(crate) fn rewind(&mut self) -> Result<()> {
        Ok(self.file.rewind()?)
    }

    /// The next items: `most` of them at most, and no more than one commit takes. None at the end.
    pub(crate) fn batch(&mut self, most: u64) -> Result<Vec<String>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut items = (&mut self.file).split(0).take(most.min(BATCH_COUNT as u64) as usize);
        while bytes < BATCH_BYTES
            && let Some(item) = items.next().transpose()?
        {
            bytes += item.len();
            batch.push(String::from_utf8(item)?);
        }
        Ok(batch)
    }
}

/// Blank lines, and the space around each line, are dropped.
fn read_lines(
    mut from: impl BufRead,
    longest: usize,
    may_be_csv: bool,
    sink: &mut Sink,
) -> Result<(), Fault> {
    let (mut bytes, mut number) = (Vec::new(), 0);
    while read_line(&mut from, &mut bytes, longest)? {
        number += 1;
        let refuse = |why: &str| Fault::At(number, why.into());
        if bytes.len() > longest {
            return Err(refuse(&format!("{}; give one message on each line", too_long("line"))));
        }
        // Files that were joined have a byte order mark at each seam.
        let line =
            str::from_utf8(&bytes).map_err(|_| refuse(NOT_UTF8))?.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        sink(number, line).map_err(|fault| match fault {
            Fault::At(..) if line.contains('\0') => refuse(NOT_UTF8),
            Fault::At(_, why) if may_be_csv && !line.starts_with(['{', '[']) => {
                refuse(&format!("{why}. If it is CSV with a header, add --file-format csv"))
            }
            other => other,
        })?;
    }
    Ok(())
}
