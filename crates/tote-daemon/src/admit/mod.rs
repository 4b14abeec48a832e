//! Whether this machine takes a chat or a folder, be it pushed, fetched, replicated or synced.
//!
//! The [`guard`] judges the [`terms`], [`vet`] adds the checks of the agent, and a [`target`] holds
//! what has passed until it lands.

pub(crate) mod guard;
pub(crate) mod preflight;
pub(crate) mod readying;
pub(crate) mod space;
pub(crate) mod target;
pub(crate) mod terms;
pub(crate) mod vet;
