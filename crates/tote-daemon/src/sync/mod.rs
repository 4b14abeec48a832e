//! `tote sync`: the folder of a far chat comes here and ours goes there, and the chat stays.
//!
//! Each way is a checkpoint against the newest snapshot that both have, so it follows the rules of
//! a move. The far folder comes first: a conflict or a refusal then changes nothing anywhere.

mod edits;
mod exchange;
mod far;
mod sending;

pub(crate) use exchange::{Mode, Syncs};
pub(crate) use far::Ends;
