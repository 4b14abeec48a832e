//! Runs coding agents: the hosts, their process trees, and what is particular to each agent.

mod acp;
pub mod env;
mod failure;
mod host;
mod platform;
mod profile;
mod tree;
mod vault;

pub use host::{Host, Launch, Open};
pub use profile::{Agent, Custom, Place};
pub use tree::{Marker, Tree};
pub use vault::Vault;
