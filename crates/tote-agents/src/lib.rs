//! Runs coding agents: the hosts, their process trees, and what is particular to each agent.

mod acp;
mod attachment;
pub mod env;
mod failure;
mod host;
mod past;
mod platform;
mod profile;
mod signal;
mod terminal;
mod tree;
mod vault;

pub use host::{Host, Launch, Open, Report};
pub use past::{Past, Rank};
pub use profile::{Agent, Custom, Place};
pub use terminal::{Booth, hook, quoted};
pub use tree::{Marker, Tree};
pub use vault::Vault;
