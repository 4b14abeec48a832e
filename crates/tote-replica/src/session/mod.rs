//! A session's way from one vault to another. Sending and receiving block.

mod receiving;
mod sending;

pub use receiving::session_held_in;
pub(crate) use receiving::{Spool, Tally, write};
pub use sending::Session;
pub(crate) use sending::{Saved, send};
