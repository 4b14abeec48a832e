//! Runs coding agents: the hosts, their process trees, and what is particular to each agent.

mod acp;
mod attachment;
mod checkout;
pub mod env;
mod failure;
mod host;
mod leftovers;
mod past;
mod platform;
mod profile;
mod reset_time;
mod signal;
mod situation;
mod terminal;
mod tree;
mod vault;

pub use checkout::Checkout;
pub use host::{Host, Launch, Open, Report};
pub use past::{Past, Rank};
pub use profile::{Agent, Custom, Place};
pub use terminal::{Booth, has_viewer, hook, preflight, quoted};
pub use tree::{Marker, Tree};
pub use vault::{Vault, is_annex, is_memory};
