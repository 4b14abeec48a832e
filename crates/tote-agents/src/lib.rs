//! Runs coding agents: the hosts, their process trees, and what is particular to each agent.

mod acp;
mod attachment;
mod checkout;
pub mod env;
mod failure;
mod freezer;
mod holder;
mod host;
mod leftovers;
mod meter;
mod past;
mod platform;
mod ports;
mod profile;
pub mod programs;
mod reset_time;
mod rules;
mod signal;
mod situation;
mod stamps;
mod subagents;
mod terminal;
mod tree;
mod vault;

pub use acp::Unfinished;
pub use checkout::Checkout;
pub use freezer::{Freezer, freeze};
pub use holder::{Holder, hold};
pub use host::Host;
pub use meter::{Meter, SessionFiles};
pub use past::{Past, Rank};
pub use platform::{shed_brand, uptime};
pub use ports::{Launch, Open, Order, Ports, Report};
pub use profile::{Agent, Custom, Place, Versions, older};
pub use rules::{
    Additions, COPY_DATE, Gathered, Listing, Received, Rules, Site, Travelling, personal_files,
};
pub use stamps::Stamps;
pub use terminal::{
    Draft, PaneDir, StatusLine, has_viewer, hook, preflight, quoted, screen_of, show_status,
    type_into,
};
pub use tree::{Marker, Root, Tree};
pub use vault::{Content, Vault, is_memory, is_side_file};
