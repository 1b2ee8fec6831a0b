//! `serve`, and the listener that `work --listen` shares.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use redrive::web::Dashboard;
use redrive::{Client, Error, Worker};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{App, alerts};
use crate::invalid;
use crate::output::note;

#[derive(clap::Args)]
#[command(after_help = "It needs a token: REDRIVE_TOKEN, or else one that it makes and prints in a link.
REDRIVE_READ_TOKEN is one that may only look. It also runs the alerts of the config file.")]
pub(crate) struct Args {
    /// HOST:PORT, or a port on loopback [default: 127.0.0.1:7700]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

pub(super) struct Site {
    listener: TcpListener,
    pub(super) dashboard: Dashboard,
    pub(super) url: String,
    /// The URL, with the token if nobody knows it yet.
    pub(super) link: String,
}

impl Site {
    pub(super) async fn bind(client: &Client, address: &str) -> Result<Self> {
        let address = alerts::with_host(address);
        let listener = TcpListener::bind(&address).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => {
                invalid("the address is not HOST:PORT or a port; write 0.0.0.0:7700 to listen everywhere")
            }
            _ => anyhow::anyhow!("cannot listen on {address}: {error}; choose another address with --listen"),
        })?;
        let local = listener.local_addr()?;
        let [token, read_token] =
            ["REDRIVE_TOKEN", "REDRIVE_READ_TOKEN"].map(|name| std::env::var(name).ok());
        if !local.ip().is_loopback()
            && [&token, &read_token].into_iter().flatten().any(|token| token.trim().len() < 16)
        {
            return Err(invalid(
                "beyond loopback a token must have 16 characters or more; make one with `openssl rand -hex 16`",
            ));
        }
        let (url, made) = (alerts::url_of(&local.to_string()), format!("{:032x}", rand::random::<u128>()));
        let link = if token.is_some() { format!("{url}/") } else { format!("{url}/?token={made}") };
        let mut dashboard = Dashboard::new(client, &token.unwrap_or(made)).context("REDRIVE_TOKEN")?;
        if let Some(token) = read_token {
            dashboard = dashboard.read_token(&token).context("REDRIVE_READ_TOKEN")?;
        }
        Ok(Self { listener, dashboard, url, link })
    }

    /// Serves until the work ends, and then gives requests a moment to finish.
    pub(super) async fn serve_during<T>(self, work: impl Future<Output = T>) -> T {
        let (end, ended) = tokio::sync::oneshot::channel::<()>();
        let service = self.dashboard.router::<()>().into_make_service_with_connect_info::<SocketAddr>();
        let serving = axum::serve(self.listener, service).with_graceful_shutdown(async { _ = ended.await });
        let serving = tokio::spawn(serving.into_future());
        let result = work.await;
        drop(end);
        let _ = tokio::time::timeout(Duration::from_secs(3), serving).await;
        result
    }
}

pub(super) async fn run(app: &mut App, args: Args) -> Result<()> {
    app.file.require("dashboard")?;
    let client = match redrive::open(app.url()?).await {
        // The API adds messages. But an empty page must not pass for a healthy store.
        Err(Error::NoStore(store)) => app
            .connect()
            .await
            .inspect(|_| note(format_args!("There was no store at {store}, so this one is new."))),
        opened => Ok(opened?),
    }?;
    let address = args.listen.or(app.file.config.dashboard.listen.clone());
    let site = Site::bind(&client, address.as_deref().unwrap_or(alerts::DEFAULT_ADDRESS)).await?;
    let alerts = alerts::build(&app.file, Some(&site.url))?;
    let lookout = (!alerts.is_empty()).then(|| alerts.into_iter().fold(client.worker(), Worker::alert));
    lookout.iter().try_for_each(Worker::check)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    app.out.result(&json!({ "url": site.link }), format_args!("The dashboard is at {}", site.link))?;

    let (stop, stopped) = watch::channel(false);
    let signalled = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        stop.send_replace(true);
        Ok(())
    };
    // It matters most when no worker is left, so it goes on after `redrive stop`.
    let alerting = async {
        while let Some(lookout) = lookout.clone().filter(|_| !*stopped.borrow()) {
            match lookout.run_until(async { _ = stopped.clone().wait_for(|stopped| *stopped).await }).await {
                Err(Error::Store(_)) => sleep(Duration::from_secs(1)).await,
                result => _ = result?,
            }
        }
        anyhow::Ok(())
    };
    site.serve_during(async { tokio::try_join!(signalled, alerting).map(drop) }).await
}
