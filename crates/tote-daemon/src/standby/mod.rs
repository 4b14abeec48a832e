//! The standby: a replica on another machine, which lands by itself if the owner falls silent.
//! The rules are in [`tote_core::standby`]; this is their I/O.
//!
//! The owner has a [`replicator`] for each chat, which sends [`checkpoints`] and keeps up the
//! [`cover`]. The standby takes them into a [`replica`], and waits for its [`takeover`].

mod calls;
mod checkpoints;
mod choice;
mod cover;
mod forks;
mod give_way;
mod held;
mod late_writes;
mod news;
mod owner;
mod replica;
mod replicator;
mod running;
mod sender;
mod setup;
mod sleep;
mod status;
mod takeover;
mod waking;

pub(crate) use calls::{call, retry_delay};
pub(crate) use choice::end_cover_for_good;
pub(crate) use forks::stop_and_tell;
pub(crate) use held::{awake, fork_of, stop_unattended};
pub(crate) use owner::Standbys;
pub(crate) use replica::Ends;
pub(crate) use setup::set_up;
pub(crate) use takeover::Covers;
