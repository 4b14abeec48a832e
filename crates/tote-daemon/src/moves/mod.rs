//! Moving a chat. The rules that keep ONE-OWNER are the core's state machines; this is their I/O.
//!
//! [`start`] stores a [`job`] and starts its [`courier`], which calls the [`steps`] on two
//! machines. The one with the chat serves them in [`source`], and the other in [`target`].

mod courier;
mod job;
mod members;
mod reports;
mod source;
mod start;
mod steps;
mod target;

pub(crate) use start::Moves;
pub(crate) use steps::Ends;
