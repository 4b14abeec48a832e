//! A move comes first: it needs the standby's bar, and a folder whose snapshots hold still.

use std::path::Path;
use std::sync::Arc;

use tote_rpc::Result;

use super::choice::await_bar;
use crate::chats::Slot;
use crate::moves::ends::Transfers;

/// The standby is kept up again once this is dropped.
pub(in crate::moves) struct Paused {
    _folder: Arc<()>,
    /// None in a dry run, which leaves the chat its cover.
    chat: Option<Arc<Slot>>,
}

impl Drop for Paused {
    fn drop(&mut self) {
        if let Some(slot) = &self.chat {
            slot.change_replication(|replication| replication.moves -= 1);
        }
    }
}

/// Other chats of the folder keep their covers, and only their checkpoints wait.
pub(in crate::moves) async fn pause(
    transfers: &Transfers,
    slot: &Arc<Slot>,
    root: &Path,
    dry_run: bool,
) -> Result<Paused> {
    let mut paused = pause_folder(transfers, root).await;
    if !dry_run {
        paused.chat.insert(slot.clone()).change_replication(|replication| replication.moves += 1);
        await_bar(slot).await?;
    }
    Ok(paused)
}

pub(in crate::moves) async fn pause_folder(transfers: &Transfers, root: &Path) -> Paused {
    let paused = Paused { _folder: transfers.leaving_folders.of(root.into()), chat: None };
    for sender in transfers.senders.matching(|(folder, _)| folder == root) {
        sender.close().await;
    }
    transfers.close_folder_copy(root).await;
    paused
}
