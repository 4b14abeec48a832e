//! Moving a chat. The rules that keep ONE-OWNER are the core's state machines; this is their I/O.
//!
//! A [`job`] starts a [`courier`], which calls the steps of the [`protocol`] on two [`end`]s. The
//! machine with the chat serves its steps in [`source`]. The other serves them in [`target`], then
//! [`landing`], then [`arrival`]. A [`standby`] is a move that is kept ready, and lands by itself.

mod arrival;
mod carry;
mod courier;
mod end;
mod ends;
mod feed;
mod folder_chats;
mod folder_copy;
mod guard;
mod in_order;
mod job;
mod landing;
mod members;
mod offer;
mod placing;
mod preflight;
pub(crate) mod protocol;
mod readying;
mod remote;
mod rules;
mod session_files;
mod source;
mod space;
mod standby;
mod sync;
mod take_back;
mod target;
mod undo;
mod upkeep;
mod words;

pub(crate) use end::Step;
pub(crate) use ends::Ends;
pub(crate) use job::{Moves, diff};
pub(crate) use offer::root_of;
pub(crate) use remote::push_access;
pub(crate) use standby::{Standbys, end_cover_for_good};
pub(crate) use sync::sync;
pub(crate) use take_back::{go_on_from, take_back};
use tote_core::scene::some_of;
pub(crate) use undo::{restorable, undo};
use words::{folder_error, likely_missed, names_of, neighbours};
