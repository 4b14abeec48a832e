//! `rm --clean`: removing what tote made for a chat. NO-LOST-FILE: the folder crate refuses
//! whatever holds something that exists nowhere else.

use std::path::Path;

use tote_core::folder_use::FolderUse;
use tote_rpc::Result;
use tote_rpc::api::{self, Cleaned, HERE};

use super::Peer;
use crate::blocking;
use crate::chats::{Slot, Summary};
use crate::protocol::{CleanFolder, Cleaning};
use crate::route::on_owner;

pub(super) async fn remove_and_clean(peer: &Peer, request: api::RemoveAndClean) -> Result<Cleaned> {
    let caller = &peer.caller;
    let here = &peer.caller.here;
    let view = on_owner(caller, api::Close { chat: request.chat }).await?;
    let ours = here.chats.get(&view.id);
    let has_travelled = view.machine != HERE
        || ours.as_ref().is_some_and(|slot| slot.peek(|summary| summary.local.has_travelled()));
    let lineage = match ours.clone() {
        Some(slot) => {
            crate::standby::end_cover_for_good(&slot).await?;
            blocking(move || {
                Ok(slot.root().map(|root| slot.here.records(&root).lineage()).unwrap_or_default())
            })
            .await?
        }
        None => Vec::new(),
    };
    let mut all = Vec::new();
    for link in caller.links.all().into_iter().filter(|_| has_travelled) {
        let step = CleanFolder { chat: view.id.clone(), lineage: lineage.clone() };
        let answer = async { link.client().await?.call(&step).await }.await;
        let failure = |error: tote_rpc::Error| {
            vec![Cleaning { what: "any folder".into(), kept_because: Some(error.message) }]
        };
        all.extend(
            answer
                .unwrap_or_else(failure)
                .into_iter()
                .map(|done| (format!("on {}", link.name()), done)),
        );
    }
    // A folder that a fetch made here is the person's own.
    let own =
        blocking(move || Ok(ours.map(|slot| clean_worktree(&slot)).unwrap_or_default())).await?;
    all.extend(own.into_iter().map(|done| (HERE.to_owned(), done)));

    let chat = super::remove::remove(peer, api::Remove { chat: view.id.to_string() }).await?;
    let mut cleaned = Cleaned { chat, removed: Vec::new(), kept: Vec::new() };
    for (place, Cleaning { what, kept_because }) in all {
        match kept_because {
            Some(why) => cleaned.kept.push(format!("{what} {place}: {why}")),
            None => cleaned.removed.push(format!("{what} {place}")),
        }
    }
    Ok(cleaned)
}

pub(super) async fn clean_folder(peer: &Peer, step: CleanFolder) -> Result<Vec<Cleaning>> {
    let slot = peer.caller.here.chats.get(&step.chat);
    let Some(slot) = slot.filter(|slot| slot.view().is_ok()) else { return Ok(Vec::new()) };
    let finding = slot.clone();
    let root = blocking(move || finding.root()).await?;
    let _claim = peer.services.replicas.folders.claim(&root, FolderUse::Rewriting).await?;
    blocking(move || {
        let here = &slot.here;
        let records = here.records(&root);
        let mut done = clean_worktree(&slot);
        if records.was_made() {
            let includes = here.includes(&records)?;
            let removed = unless_shared(&slot, &root).and_then(|()| {
                records.remove_folder(&step.lineage, &includes).map_err(|error| error.to_string())
            });
            done.push(Cleaning { what: here.with_tilde(&root), kept_because: removed.err() });
        }
        Ok(done)
    })
    .await
}

fn clean_worktree(slot: &Slot) -> Vec<Cleaning> {
    let made = slot.summary().local.worktree.filter(|(root, _)| root.exists());
    let Some((root, branch)) = made else { return Vec::new() };
    let removed = unless_shared(slot, &root)
        .and_then(|()| tote_folder::remove_worktree(&root).map_err(|error| error.to_string()));
    let worktree =
        Cleaning { what: slot.here.with_tilde(&root), kept_because: removed.clone().err() };
    let branch = removed.ok().map(|repository| Cleaning {
        kept_because: tote_folder::remove_branch(&repository, &branch)
            .err()
            .map(|error| error.to_string()),
        what: format!("the branch {branch}"),
    });
    [worktree].into_iter().chain(branch).collect()
}

fn unless_shared(slot: &Slot, root: &Path) -> Result<(), String> {
    let is_in_it = |summary: &Summary| {
        summary.id != slot.id
            && summary.known_view().is_some_and(|view| Path::new(&view.cwd).starts_with(root))
    };
    match slot.here.chats.matching(is_in_it).pop().and_then(|other| other.view().ok()) {
        Some(other) => Err(format!("the chat {} has it too", other.name)),
        None => Ok(()),
    }
}
