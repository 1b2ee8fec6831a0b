//! `dead export` and `dead import`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};
use redrive::dead::Letter;
use redrive::limits;
use serde_json::json;

use super::App;
use crate::input::Spool;
use crate::input::messages::explain;
use crate::output::{counted, number, progress};
use crate::select::Filters;

/// JSON takes six bytes for a control character. The rest is for headers and history.
const LONGEST_LINE: usize = 6 * limits::PAYLOAD + (4 << 20);

pub(super) async fn export(app: &mut App, filters: &Filters) -> Result<()> {
    let mut letters = app.open().await?.dead(filters.filter()).await?.letters();
    let bar = (!std::io::stdout().is_terminal()).then(|| progress("exporting", None));
    while let Some(letter) = letters.next().await? {
        app.out.json(&letter)?;
        bar.iter().for_each(|bar| bar.inc(1));
    }
    Ok(())
}

fn read(line: &str) -> Result<Letter, String> {
    let letter: Letter = serde_json::from_str(line)
        .map_err(|error| explain(&error, "give lines as `redrive dead export` writes them"))?;
    letter.check().map(|()| letter).map_err(|error| error.to_string())
}

pub(super) async fn import(app: &mut App, file: &Path) -> Result<()> {
    let mut spool = Spool::check(file, LONGEST_LINE, |line| read(line).map(drop))?;
    let client = app.connect().await?;
    let (bar, mut imported, mut duplicates) = (progress("importing", Some(spool.lines)), 0, 0);
    while let batch @ [_, ..] = &spool.batch(u64::MAX)?[..] {
        let letters: Vec<_> =
            batch.iter().map(|line| read(line).map_err(crate::invalid)).collect::<Result<_>>()?;
        let result =
            client.import(letters).await.context("the import stopped; running it again adds the rest")?;
        (imported, duplicates) = (imported + result.imported, duplicates + result.duplicates);
        bar.set_position(imported + duplicates);
    }
    drop(bar);
    let remark = if duplicates > 0 {
        format!(", and left out {} that the store already had", number(duplicates))
    } else {
        String::new()
    };
    app.out.result(
        &json!({ "imported": imported, "duplicates": duplicates }),
        format_args!("Imported {}{remark}.", counted(imported, "dead letter")),
    )
}
