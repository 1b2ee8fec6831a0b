//! Background messages with retries, dead letters and safe replay.
//!
//! ```no_run
//! use redrive::{Context, HandlerResult};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Charge { order: u64 }
//! impl redrive::Payload for Charge { const TYPE: &str = "charge"; }
//!
//! async fn charge(charge: Charge, ctx: Context) -> HandlerResult {
//!     bank::charge(charge.order, ctx.id()).await?; // any error is retried
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> redrive::Result<()> {
//!     let client = redrive::connect("sqlite://jobs.db").await?;
//!     client.send(Charge { order: 7 }).key("order-7").await?;
//!     client.worker().handle(charge).run().await?;
//!     Ok(())
//! }
//! # mod bank { pub async fn charge(_: u64, _: redrive::Id) -> std::io::Result<()> { Ok(()) } }
//! ```
//!
//! A [`Client`] sends. A [`Worker`] claims messages and runs a [`Handler`] for each. After a
//! [`Failure`], the handler's [`Retry`] policy decides whether the message waits or becomes a
//! [`dead`] letter.

// Each store and broker uses its own share of what the engine offers. The build with all of them finds what none uses.
#![cfg_attr(
    not(all(
        feature = "sqlite",
        feature = "postgres",
        feature = "redis",
        feature = "command",
        feature = "amqp",
        feature = "doctrine",
        feature = "kafka",
        feature = "sqs",
        feature = "web"
    )),
    allow(dead_code)
)]

mod activity;
pub mod broker;
mod client;
pub mod dead;
mod error;
mod filter;
#[cfg(any(fuzzing, all(test, feature = "command")))]
#[doc(hidden)]
pub mod fuzz;
pub mod handler;
pub mod limits;
mod log;
mod message;
#[doc(hidden)]
pub mod os;
#[cfg(feature = "postgres")]
pub mod postgres;
mod rate;
mod retry;
#[doc(hidden)]
pub mod spelling;
pub mod stats;
mod store;
#[cfg(feature = "sqlite")]
pub mod testing;
mod text;
mod time;
#[cfg(feature = "web")]
pub mod web;
mod worker;

pub use self::client::{
    Cancellable, Client, Feed, Found, Pending, PendingList, Sending, State, connect, migrate, open,
};
pub use self::error::{Error, Result};
pub use self::filter::Filter;
pub use self::handler::{Context, Failure, Handler, HandlerResult, Next};
pub use self::message::{Attempt, DEFAULT_QUEUE, Id, IntoMessage, Message, NewMessage, Payload, Reason};
pub use self::rate::Rate;
pub use self::retry::{Jitter, Preset, Retry};
pub use self::store::{Migrated, Sent};
pub use self::worker::{Alert, Breaker, Queue, Schedule, Summary, Worker};
