//! What a move, a standby and a sync share on this machine, short of taking anything in.

pub(crate) mod carried;
pub(crate) mod claims;
pub(crate) mod covers;
pub(crate) mod folder_chats;
pub(crate) mod locks;
pub(crate) mod offer;
pub(crate) mod push_access;
pub(crate) mod rules;
pub(crate) mod scans_ahead;
pub(crate) mod shared;
pub(crate) mod upkeep;
pub(crate) mod words;
