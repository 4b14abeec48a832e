//! The steps of a sync that the machine which has the chat serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tote_core::ChatId;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::Custody;
use tote_folder::Records;
use tote_rpc::{Code, Error, Result};

use super::{Giver, WAIT};
use crate::chats::Slot;
use crate::moves::folder_copy::FolderCopy;
use crate::moves::guard::Folders;
use crate::moves::offer::{Files, offer, root_of, travelling};
use crate::moves::protocol::{self, Chunk, Offer, Packed, Receive};
use crate::moves::{Ends, some_of, upkeep};
use crate::route::find_here;
use crate::{blocking, random_id};

/// A move of the chat waits meanwhile.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

pub(super) fn tool_is_running() -> Error {
    Code::Busy.error("the agent has a tool running").hint("try again when that has ended")
}

/// The chat and its folder, at a moment with no tool running.
async fn at_rest(ends: &Ends, chat: &ChatId, limit: Duration) -> Result<(Arc<Slot>, PathBuf)> {
    let slot = find_here(&ends.here, chat.as_str())?;
    let look = |chat: &Chat| match chat.custody() {
        Custody::Owned if chat.transfer().is_none() => chat.at_safe_point().then_some(Ok(())),
        Custody::Owned | Custody::Sealed { .. } | Custody::Away { .. } => {
            Some(Err(Refusal::Moving))
        }
    };
    timeout(limit, slot.until_chat(look)).await.map_err(|_| tool_is_running())???;
    let root = root_of(Path::new(&slot.view()?.cwd), &ends.here.user_home()).await?;
    Ok((slot, root))
}

pub(in crate::moves) async fn wait(ends: &Ends, step: protocol::SyncWait) -> Result<bool> {
    let slot = find_here(&ends.here, step.chat.as_str())?;
    let cwd = slot.view()?.cwd;
    let waiting = async {
        if let Some(id) = &step.transfer_id {
            let giver = ends.get(id, |carried| carried.giver)?;
            let has_left = slot.until(|summary| {
                summary.is_away() || summary.view.as_ref().is_some_and(|view| view.cwd != cwd)
            });
            tokio::select! {
                changed = giver.changed() => changed?,
                () = has_left => {}
            }
        }
        at_rest(ends, &step.chat, Duration::MAX).await
    };
    tokio::select! {
        outcome = timeout(WAIT, waiting) => outcome.map_or(Ok(false), |rest| rest.map(|_| true)),
        () = ends.caller.gone() => Ok(false),
    }
}

pub(in crate::moves) async fn offer_folder(
    ends: &Ends,
    step: protocol::SyncOffer,
) -> Result<Offer> {
    let (slot, root) = at_rest(ends, &step.chat, BRIEF_WAIT).await?;
    let known = ends
        .get(&step.transfer_id, |carried| carried.giver)
        .ok()
        .filter(|giver| giver.root == root);
    let giver = known.unwrap_or_else(|| Giver::new(ends, &slot.id, &root));
    ends.update(&step.transfer_id, |carried| carried.giver = Some(giver.clone()))?;
    giver.begin(step.include).await?;
    Ok(offer(&slot, &root, Some(Files { include: Vec::new(), with_origin: false })).await?.0)
}

pub(in crate::moves) async fn read(ends: &Ends, step: protocol::SyncRead) -> Result<Option<Chunk>> {
    let giver = ends.get(&step.transfer_id, |carried| carried.giver)?;
    if let Some(held) = step.held {
        giver.start(held).await?;
    }
    giver.next().await
}

pub(in crate::moves) async fn done(ends: &Ends, step: protocol::SyncDone) -> Result<()> {
    ends.get(&step.transfer_id, |carried| carried.giver)?.finish(step.taken).await
}

pub(in crate::moves) async fn open(ends: &Ends, step: protocol::SyncOpen) -> Result<Packed> {
    let terms = Receive { fetch: None, ..step.terms };
    let (slot, root) = at_rest(ends, &terms.offer.chat, BRIEF_WAIT).await?;
    // The agent has gone to another worktree since the offer.
    if slot.view()?.cwd != terms.offer.settings.cwd {
        return Err(Refusal::StaleTransfer.into());
    }
    let (here, folder) = (ends.here.clone(), root.clone());
    blocking(move || travelling(&here, &folder, &[])).await?;
    ends.transfers.close_folder_copy(&root).await;
    let (id, folders) = (terms.transfer_id.clone(), Folders::in_root(root, &terms.offer)?);
    let (copy, held) = FolderCopy::open(ends, terms, folders).await?;
    ends.update(&id, |carried| carried.folder_copy = Some(copy)).map(|()| held)
}

pub(in crate::moves) async fn write(ends: &Ends, step: protocol::SyncWrite) -> Result<Vec<String>> {
    let copy = ends.get(&step.transfer_id, |carried| carried.folder_copy)?;
    let may_apply = async { at_rest(ends, &step.chat, BRIEF_WAIT).await.map(drop) };
    let Some(review) = copy.write(step.chunk, None, may_apply).await?.map(|applied| applied.review)
    else {
        return Ok(Vec::new());
    };
    copy.close().await;
    upkeep::tidy_later(Records::new(&ends.here.home.folders(), &copy.root));
    let names: Vec<String> =
        review.iter().flat_map(|review| &review.changed).map(ToString::to_string).collect();
    if !names.is_empty() {
        let text = format!(
            "The user has changed these files in your folder, so read them again before you edit them: {}.",
            some_of(&names)
        );
        // An error would say that the edits were not taken.
        if let Some(slot) = ends.here.chats.get(&step.chat) {
            let _ = slot.command(None, |chat, now| chat.tell(random_id(), text.clone(), now)).await;
        }
    }
    Ok(names)
}
