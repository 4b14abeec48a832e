//! Every decision that tote makes, with no I/O and no clock.
//!
//! A [`chat::Chat`] takes an input and the time, and gives back records and effects. The daemon
//! commits the records, then performs the effects. This crate is an internal part of the `tote`
//! program: the stable interfaces are its commands and its socket.

mod account;
pub mod chat;
mod continuation;
pub mod folder_use;
mod history;
mod ids;
mod lease;
mod policy;
pub mod question;
mod queue;
mod record;
pub mod scene;
pub mod standby;
mod tally;
mod time;
pub mod transcript;
pub mod transfer;
mod usage;
mod watchdog;

pub use account::Account;
pub use history::{History, Reverted};
pub use ids::{ChatId, InvalidName, MachineId, Name, PromptId, RequestId, SessionId, TransferId};
pub use policy::{Decision, Policy, narrower_mode};
pub use record::*;
pub use time::{Moment, Uptime};
pub use usage::{Limit, Limits, Usage};
pub use watchdog::Pane;
