//! Making what has come this machine's own.
//!
//! A move or a takeover ends in a [`decision`], which has the [`placing`] done, and is followed by
//! the [`arrival`]. A checkpoint or a sync is applied [`in_place`].

pub(crate) mod arrival;
pub(crate) mod decision;
pub(crate) mod in_place;
pub(crate) mod placing;
pub(crate) mod take_back;
