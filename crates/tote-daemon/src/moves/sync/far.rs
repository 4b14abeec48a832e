//! The steps of a sync that the machine which has the chat serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tote_core::ChatId;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::Custody;
use tote_folder::{Records, Review, Switch};
use tote_rpc::Result;

use super::{Giver, WAIT, edits_in};
use crate::blocking;
use crate::chats::Slot;
use crate::moves::folder_chats::{chat_with_a_tool, has_a_tool, tell_agents, tool_is_running};
use crate::moves::folder_copy::FolderCopy;
use crate::moves::guard::Folders;
use crate::moves::offer::{Files, offer, root_of, travelling};
use crate::moves::protocol::{self, Chunk, Edits, Offer, Packed, Receive};
use crate::moves::{Ends, some_of, upkeep};
use crate::route::find_here;

/// A move of the chat waits meanwhile.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// What a tool has written by then is worth showing, though it may be half done.
const LONG_TOOL: Duration = Duration::from_secs(3);

/// The chat and its folder, at a moment when no chat has a tool running in that.
async fn at_rest(ends: &Ends, chat: &ChatId, limit: Duration) -> Result<(Arc<Slot>, PathBuf)> {
    let slot = find_here(&ends.here, chat.as_str())?;
    let look = |chat: &Chat| match chat.custody() {
        Custody::Owned if chat.transfer().is_none() => chat.at_safe_point().then_some(Ok(())),
        Custody::Owned | Custody::Sealed { .. } | Custody::Away { .. } => {
            Some(Err(Refusal::Moving))
        }
    };
    let resting = async {
        loop {
            slot.until_chat(look).await??;
            let root = root_of(Path::new(&slot.view()?.cwd), &ends.here.user_home()).await?;
            match chat_with_a_tool(&ends.here, &root).await? {
                Some(other) => {
                    drop(other.until_chat(|other| (!has_a_tool(other)).then_some(())).await)
                }
                None => return Ok((slot.clone(), root)),
            }
        }
    };
    timeout(limit, resting).await.map_err(|_| tool_is_running())?
}

/// The same, or at whatever moment it is once `limit` has passed.
async fn at_rest_or_mid_tool(
    ends: &Ends,
    chat: &ChatId,
    limit: Duration,
) -> Result<(Arc<Slot>, PathBuf)> {
    match at_rest(ends, chat, limit).await {
        Err(error) if error == tool_is_running() => {
            let slot = find_here(&ends.here, chat.as_str())?;
            if slot.peek(|summary| summary.is_away() || summary.transfer.is_some()) {
                return Err(Refusal::Moving.into());
            }
            let root = root_of(Path::new(&slot.view()?.cwd), &ends.here.user_home()).await?;
            Ok((slot, root))
        }
        outcome => outcome,
    }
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
        at_rest_or_mid_tool(ends, &step.chat, if step.mid_tool { LONG_TOOL } else { Duration::MAX })
            .await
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
    let (slot, root) = match step.mid_tool {
        true => at_rest_or_mid_tool(ends, &step.chat, Duration::ZERO).await?,
        false => at_rest(ends, &step.chat, BRIEF_WAIT).await?,
    };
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
    let terms = Receive { fetch: None, for_standby: false, ..step.terms };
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

pub(in crate::moves) async fn write(
    ends: &Ends,
    step: protocol::SyncWrite,
) -> Result<Option<Edits>> {
    let copy = ends.get(&step.transfer_id, |carried| carried.folder_copy)?;
    let may_apply = async { at_rest(ends, &step.chat, BRIEF_WAIT).await.map(drop) };
    let Some(review) = copy.write(step.chunk, None, may_apply).await?.map(|applied| applied.review)
    else {
        return Ok(None);
    };
    copy.close().await;
    upkeep::tidy_later(Records::new(&ends.here.home.folders(), &copy.root));
    let Some(review) = review else { return Ok(None) };
    if let Some(text) = news_for_agents(&review) {
        tell_agents(&ends.here, &copy.root, &text).await;
    }
    Ok(Some(edits_in(review, "there")))
}

fn news_for_agents(review: &Review) -> Option<String> {
    let mut news = Vec::new();
    if let Some(Switch::OnSource(branch)) = &review.switch {
        news.push(format!("The user has checked out {branch} in your folder."));
    }
    let names: Vec<String> = review.changed.iter().map(ToString::to_string).collect();
    if !names.is_empty() {
        news.push(format!(
            "The user has changed these files in your folder, so read them again before you edit them: {}.",
            some_of(&names)
        ));
    }
    (!news.is_empty()).then(|| news.join(" "))
}
