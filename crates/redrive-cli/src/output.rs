//! Results on stdout; logs, notes and progress on stderr. Users' text is never terminal control.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::Global;

/// Draws nothing unless stderr is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr must not stop a worker.
        let _ = BARS.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start_logs(global: &Global) {
    let level = match global {
        Global { verbose: true, .. } => Level::DEBUG,
        Global { quiet: true, .. } => Level::ERROR,
        _ => Level::INFO,
    };
    let colours = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines =
        tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_ansi(colours).with_target(false);
    // Other crates' logs may hold whole URLs.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("redrive", level)).init();
}

pub(crate) fn note(text: impl Display) {
    let _ = AboveBars.write(format!("{text}\n").as_bytes());
}

/// A bar that goes away when it is dropped. Without a total it only counts.
pub(crate) fn progress(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() {
        "{prefix} {wide_bar} {human_pos}/{human_len} {msg} {eta} left"
    } else {
        "{prefix} {human_pos}"
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    BARS.add(
        ProgressBar::new(total.unwrap_or_default())
            .with_style(style)
            .with_prefix(doing)
            .with_finish(ProgressFinish::AndClear),
    )
}

pub(crate) struct Out {
    pub(crate) is_json: bool,
    stdout: BufWriter<Stdout>,
}

impl Out {
    pub(crate) fn new(is_json: bool) -> Self {
        Self { is_json, stdout: BufWriter::with_capacity(1 << 16, io::stdout()) }
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.stdout, value).map_err(io::Error::from)?;
        Ok(self.stdout.write_all(b"\n")?)
    }

    pub(crate) fn text(&mut self, text: impl Display) -> Result<()> {
        writeln!(self.stdout, "{text}")?;
        self.flush()
    }

    /// A command's one result, in whichever form was asked for.
    pub(crate) fn result(&mut self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.is_json { self.json(value) } else { self.text(text) }?;
        self.flush()
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        Ok(self.stdout.flush()?)
    }
}

/// Spells out control characters, and those that reorder the text around them.
pub(crate) fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// An error on one short line. Of several lines, the last tends to say most.
pub(crate) fn gist(kind: &str, error: &str) -> String {
    const MOST: usize = 100;
    let words = || error.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = if error.contains("Traceback (most recent call last)") {
        error.lines().last().unwrap_or_default().into()
    } else {
        words()
    };
    let line = labelled(kind, &line);
    match line.char_indices().nth(MOST) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

pub(crate) fn labelled(kind: &str, error: &str) -> String {
    match (kind, error) {
        (_, "") => kind.into(),
        _ if kind == "error" || error.strip_prefix(kind).is_some_and(|rest| rest.starts_with(':')) => {
            error.into()
        }
        _ => format!("{kind}: {error}"),
    }
}

pub(crate) fn number(count: u64) -> HumanCount {
    HumanCount(count)
}

/// "1 message", "1,200 messages".
pub(crate) fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// To the second, in a form that the filters take back.
pub(crate) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// To the millisecond below a minute, and the second above.
pub(crate) fn span(span: Duration) -> String {
    match span.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..60_000 => format!("{}s", millis as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(span.as_secs())).to_string(),
    }
}
