//! Alerts from their tables in the config file, for `work` and `serve`.

use anyhow::{Context, Result};
use redrive::spelling::values::Set;
use redrive::{Alert, Retry};

use super::work::handler;
use crate::config::{self, Loaded};
use crate::invalid;

/// `own_url` is where this process serves the dashboard, if it does.
pub(super) fn build(file: &Loaded, own_url: Option<&str>) -> Result<Vec<Alert>> {
    file.require("alerts")?;
    file.require("dashboard")?;
    let dashboard = file.config.dashboard.url.as_deref().or(own_url);
    let build = |(name, settings): (&String, &config::Alert)| {
        let config::Alert { http, exec, headers, .. } = settings;
        if http.is_some() == exec.is_some() {
            return Err(invalid("give exactly one of http and exec"));
        }
        let handler = config::Handler {
            http: http.clone(),
            exec: exec.clone(),
            headers: headers.clone(),
            ..Default::default()
        };
        Ok(Alert::new(name, handler::build(&handler)?.retry(Retry::default()))
            .set(settings.queues.as_ref(), Alert::queues)
            .set(settings.dead_letters, Alert::dead_letters)
            .set(settings.new_cause.then_some(()), |alert, ()| alert.new_cause())
            .set(settings.breaker.then_some(()), |alert, ()| alert.open_breaker())
            .set(settings.oldest_ready.map(|age| age.0), Alert::oldest_ready)
            .set(dashboard, Alert::dashboard))
    };
    let place = |name| format!("{}, [alerts.{name}]", file.path.display());
    file.config.alerts.iter().map(|table| build(table).with_context(|| place(table.0))).collect()
}
