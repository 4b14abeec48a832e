//! The standby's side of checkpoints: the replicas of a folder's chats.

use std::path::Path;
use std::sync::Arc;

use tote_core::chat::Refusal;
use tote_core::{ChatId, Host, Settings};
use tote_folder::{Holdings, Records};
use tote_rpc::{Code, Context, Result};

use super::forks::refuse_if_forked;
use crate::blocking;
use crate::chats::{Here, Replica, Slot};
use crate::moves::folder_copy::FolderCopy;
use crate::moves::protocol::{self, Held, Packed, Receive, Welcome};
use crate::moves::target::{Target, Vetted, vet};
use crate::moves::{Ends, guard, neighbours, preflight, session_files, upkeep};

/// An owner has no say in the ways of a move that only this machine's own courier has.
fn from_an_owner(terms: Receive) -> Receive {
    Receive { fetch: None, for_standby: true, ..terms }
}

pub(in crate::moves) async fn open_folder(
    ends: &Ends,
    step: protocol::OpenFolder,
) -> Result<Packed> {
    refuse_if_forked(&ends.here, &step.terms.offer.chat)?;
    let Vetted { request, folders, .. } = vet(&ends.here, from_an_owner(step.terms), None).await?;
    refuse_if_in_use(&ends.here, &request.offer.chat, &folders.root)?;
    let id = request.transfer_id.clone();
    let (copy, held) = FolderCopy::open(ends, request, folders).await?;
    ends.update(&id, |carried| carried.folder_copy = Some(copy)).map(|()| held)
}

/// Files must not change under an agent that is at work.
fn refuse_if_in_use(here: &Here, chat: &ChatId, root: &Path) -> Result<()> {
    match neighbours(here, chat, root).pop() {
        Some(neighbour) => {
            Err(Code::Refused.error(neighbour).hint("bring that chat here, or move this one there"))
        }
        None => Ok(()),
    }
}

pub(in crate::moves) async fn join(ends: &Ends, step: protocol::Join) -> Result<Welcome> {
    let here = &ends.here;
    let copy = ends.get(&step.terms.transfer_id, |carried| carried.folder_copy)?;
    let mut terms = from_an_owner(step.terms);
    (terms.offer.bases, terms.offer.lineage) = (Some(Vec::new()), Vec::new());
    let _replica = ends.transfers.replicas.lock(terms.offer.chat.clone()).await;
    refuse_if_forked(here, &terms.offer.chat)?;
    let vetted = vet(here, terms, Some(copy.root.clone())).await?;
    let warnings = vetted.warnings.clone();
    let Target { slot, request, root, cwd, settings, .. } = Target::new(here, vetted)?;
    let cwd: String = cwd.to_string_lossy().into();
    let (terms, earlier) =
        (serde_json::to_value(&request).context("a replica")?, slot.summary().local.replica);
    let (cover, earlier) = (
        earlier.as_ref().and_then(|old| old.cover.clone()),
        earlier.filter(|old| old.root == root),
    );
    let replica = Replica {
        owner: request.offer.called,
        settings: Settings { cwd: cwd.clone(), ..settings },
        terms,
        root,
        checkpoint: earlier.as_ref().and_then(|earlier| earlier.checkpoint),
        left_behind: earlier.map(|earlier| earlier.left_behind).unwrap_or_default(),
        cover,
        owner_sleeps: false,
    };
    slot.change_local(|local| {
        local.replica = Some(replica);
        // Whatever went on from an earlier replica is gone.
        local.forked = false;
        local.fork = None;
    })
    .await?;
    let vault = here.home.vault(&slot.id);
    let session = blocking(move || session_files::held_in(&vault)).await?;
    let held = Packed::of(&Held { log: slot.summary().tip, session, folder: Holdings::default() })?;
    Ok(Welcome { cwd, held, new_folder: false, warnings })
}

pub(super) fn find(here: &Here, chat: &ChatId) -> Result<(Arc<Slot>, Replica)> {
    refuse_if_forked(here, chat)?;
    let slot = here.chats.get(chat);
    let replica = slot.as_ref().and_then(|slot| {
        slot.peek(|summary| summary.local.replica.clone().filter(|_| summary.is_away()))
    });
    slot.zip(replica).ok_or_else(|| Code::Refused.error("the standby no longer has its replica"))
}

/// The checks of a move, made again on what the owner last said.
pub(in crate::moves) async fn vet_again(
    here: &Here,
    slot: &Slot,
    replica: &Replica,
    may_rename: bool,
) -> Result<Vetted> {
    let mut terms: Receive = serde_json::from_value(replica.terms.clone()).context("a replica")?;
    let name = &mut terms.offer.settings.name;
    if may_rename && here.chats.name_is_taken(name, Some(&slot.id)) {
        *name = here.chats.free_name(name);
    }
    vet(here, terms, Some(replica.root.clone())).await
}

pub(in crate::moves) async fn check(ends: &Ends, step: protocol::CheckReplica) -> Result<()> {
    let (slot, replica) = find(&ends.here, &step.chat)?;
    let target = Target::new(&ends.here, vet_again(&ends.here, &slot, &replica, false).await?)?;
    let started = target.try_agent().await;
    target.close().await;
    started?;
    target.install_instructions().await?;
    if target.settings.host == Host::Terminal && !target.request.anyway {
        preflight::check_ui(&target, &target.settings, &ends.transfers.preflight).await?;
    }
    Ok(())
}

pub(in crate::moves) async fn write(ends: &Ends, step: protocol::WriteCheckpoint) -> Result<bool> {
    let protocol::WriteCheckpoint { transfer_id, chat, seq, chunk, owner_sleeps } = step;
    let copy = ends.get(&transfer_id, |carried| carried.folder_copy)?;
    let may_apply = async || {
        let (_, replica) = find(&ends.here, &chat)?;
        refuse_if_in_use(&ends.here, &chat, &copy.root)?;
        if replica.root == copy.root { Ok(()) } else { Err(Refusal::StaleTransfer.into()) }
    };
    let vault = ends.here.home.vault(&chat);
    let Some(applied) = copy.write(chunk, Some(vault), may_apply()).await? else {
        return Ok(false);
    };
    if applied.review.is_some() {
        upkeep::compact_later(Records::new(&ends.here.home.folders(), &copy.root));
    }
    let (slot, _) = find(&ends.here, &chat)?;
    slot.change_local(|local| {
        let Some(replica) = &mut local.replica else { return };
        replica.checkpoint = Some(seq);
        replica.owner_sleeps = owner_sleeps;
        if let Some(review) = &applied.review {
            replica.left_behind = review.left_behind.clone();
        }
    })
    .await?;
    let mut changed = applied.review.iter().flat_map(|review| &review.changed);
    Ok(changed.any(|path| guard::runs_unasked(&path.to_string().to_lowercase())))
}
