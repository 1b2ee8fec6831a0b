//! Messages that are not dead: by default those that wait for a retry.

use super::*;
use crate::web::api;
use crate::{Pending, State};

#[derive(Template)]
#[template(path = "waiting.html")]
struct Waiting {
    f: Frame,
    state: State,
    rows: Vec<Pending>,
    size: i64,
    more: bool,
}

pub(super) async fn show(app: App, visitor: Visitor, mut params: Params) -> Answer {
    let f = Frame::new(visitor, "/waiting", &params);
    let (state, (filter, offset, size)) =
        (api::state(&mut params)?.unwrap_or(State::Waiting), api::paged(params)?);
    let (mut list, mut rows) = (app.client.list(filter, Some(state)).await?, Vec::new());
    list.skip(offset).await?;
    while let Some(mut pending) = list.next().await? {
        pending.message.payload = bytes::Bytes::new();
        rows.push(pending);
    }
    let more = rows.len() > size;
    rows.truncate(size);
    page(&Waiting { f, state, rows, size: size as i64, more })
}
