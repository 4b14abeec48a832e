//! What the copies on all connections share.

use tokio::sync::{Mutex, Notify, RwLock};
use tote_core::{ChatId, TransferId};

use super::claims::Claims;
use super::locks::{Live, Locks};
use super::scans_ahead::ScansAhead;

/// Whoever takes more than one of these locks takes them in this order.
#[derive(Default)]
pub(crate) struct Replicas {
    /// Held while a chat makes its own move home.
    pub coming_home: Locks<ChatId>,
    /// An exchange of edits holds this alone, and the chat's moves share it.
    pub syncing: Live<ChatId, RwLock<()>>,
    /// On a standby: held while a replica's log or cover changes.
    pub logs: Locks<ChatId>,
    pub folders: Claims,
    /// ONE-OWNER: a finish and a forget of one transfer never overlap.
    pub deciding: Locks<TransferId>,
    /// Tries of an agent's UI share a folder.
    pub preflight: Mutex<()>,
    pub scans_ahead: ScansAhead,
    /// Rings when a chat has gone on without this machine.
    pub taken_over: Notify,
}
