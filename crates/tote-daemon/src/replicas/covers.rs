//! A move comes before a standby: it needs that one's bar, and may leave its replica behind.

use std::sync::Arc;
use std::time::Duration;

use tote_core::MachineId;
use tote_core::chat::Refusal;
use tote_rpc::{Code, Result};

use crate::chats::{Slot, Summary};
use crate::links::Links;

/// For a standby that answers to bar a cover.
const BAR_WAIT: Duration = Duration::from_secs(15);
/// For one that has been out of reach long enough to pause the chat.
const LAST_CHANCE: Duration = Duration::from_secs(3);

/// The chat takes no cover until this is dropped. The other chats of its folder keep theirs.
pub(crate) struct Uncovered(Arc<Slot>);

impl Uncovered {
    pub(crate) async fn of(slot: &Arc<Slot>) -> Result<Uncovered> {
        slot.change_replication(|replication| replication.moves += 1);
        let uncovered = Uncovered(slot.clone());
        await_bar(slot).await.map(|()| uncovered)
    }
}

impl Drop for Uncovered {
    fn drop(&mut self) {
        self.0.change_replication(|replication| replication.moves -= 1);
    }
}

/// The chat's replicator has been given a reason to end its cover, and to take no other.
pub(crate) async fn await_bar(slot: &Arc<Slot>) -> Result<()> {
    // A cover that is just being taken is on record once the chat can be opened.
    drop(slot.open().await);
    let barred = slot.until(|summary| summary.covered.is_none());
    let is_lost = slot.peek(|it| it.is_frozen() && it.replication.trouble.update.is_some());
    tokio::time::timeout(if is_lost { LAST_CHANCE } else { BAR_WAIT }, barred).await.map_err(
        |_| {
            Code::InDoubt
                .error("the chat's standby does not answer, and only it can end the chat's cover")
                .hint(
                    "try again when it does; if it is gone, run `tote move CHAT here --take-back` \
                 once the chat has paused",
                )
        },
    )?;
    match slot.peek(Summary::is_away) {
        true => Err(Refusal::NotHere.into()),
        false => Ok(()),
    }
}

/// Has the chat's replica deleted, unless it is on the machine `except`.
pub(crate) async fn drop_replica(links: &Links, slot: &Arc<Slot>, except: Option<&MachineId>) {
    let standby = slot.peek(|summary| summary.local.replicated_to.clone());
    let Some(standby) = standby.filter(|standby| Some(standby) != except) else { return };
    if let Some(link) = links.with_id(&standby) {
        link.remove_copy(slot.id.clone()).await;
    }
    let _ = slot.change_local(|local| local.replicated_to = None).await;
}
