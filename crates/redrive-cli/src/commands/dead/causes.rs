//! `dead causes`.

use anyhow::Result;

use super::{App, NONE};
use crate::output::{labelled, number, time};
use crate::select::Filters;
use crate::table::Table;

pub(super) async fn run(app: &mut App, filters: &Filters) -> Result<()> {
    let causes = app.open().await?.dead(filters.filter()).await?.causes().await?;
    if app.out.is_json {
        return causes.iter().try_for_each(|cause| app.out.json(cause));
    }
    let mut table = Table::new(&["CAUSE", ">COUNT", "TYPE", "FIRST?", "LAST", "ERROR"]);
    for cause in causes {
        let handler = cause
            .handler
            .filter(|handler| *handler != cause.type_name)
            .map(|handler| format!(" ({handler})"));
        let (type_name, error) =
            (cause.type_name + &handler.unwrap_or_default(), labelled(&cause.error_kind, &cause.error));
        table.row(&[
            &cause.cause,
            &number(cause.count),
            &type_name,
            &time(cause.first_failed_at),
            &time(cause.last_failed_at),
            &error,
        ]);
    }
    if table.is_empty() { app.out.text(NONE) } else { app.out.text(table) }
}
