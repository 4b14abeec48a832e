//! Freeing what moves leave behind: soon after each, by age, and when a folder's last chat goes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tote_agents::Received;
use tote_core::ChatId;
use tote_core::folder_use::FolderUse;
use tote_folder::Records;
use tote_rpc::Context;

use super::shared::Replicas;
use super::words::folder_error;
use crate::chats::{Here, Summary};
use crate::{blocking, now};

/// Long enough for the agent that has just landed to have the disk and the cores to itself.
const TIDY_AFTER: Duration = Duration::from_secs(3);
const FORGET_SCANS_EVERY: Duration = Duration::from_secs(120);
const EXPIRE_EVERY: Duration = Duration::from_secs(3600);
/// For the log and session of a chat that never arrived to serve the next try.
const KEEP_UNLANDED_FOR: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn tidy_later(records: Records) {
    later(records, Records::tidy);
}

/// For changes that come too often for the whole of [`tidy_later`].
pub(crate) fn compact_later(records: Records) {
    later(records, Records::compact_kept);
}

fn later(records: Records, work: fn(&Records) -> tote_folder::Result<()>) {
    tokio::spawn(async move {
        tokio::time::sleep(TIDY_AFTER).await;
        if let Err(error) = blocking(move || work(&records).map_err(folder_error)).await {
            tracing::warn!("tidying after a change of a folder: {error}");
        }
    });
}

pub(crate) async fn forget_scans_for_ever() {
    loop {
        tokio::time::sleep(FORGET_SCANS_EVERY).await;
        let _ = tokio::task::spawn_blocking(tote_folder::forget_old_scans).await;
    }
}

pub(crate) async fn expire_for_ever(here: Arc<Here>, replicas: Arc<Replicas>) {
    loop {
        for records in all_records(&here).await {
            free_as(FolderUse::Upkeep, &replicas, records, Records::expire).await;
        }
        let is_stale = |copy: &Summary| {
            let is_old = |since| now().since(since) > KEEP_UNLANDED_FOR;
            copy.has_never_landed() && copy.local.first_offered.is_some_and(is_old)
        };
        for copy in here.chats.matching(is_stale) {
            if !replicas.folders.is_arriving(&copy.id) {
                let _ = copy.remove().await;
            }
        }
        let machine = here.clone();
        let expire_rules = move || {
            let is_known = |chat: &_| machine.chats.get(chat).is_some();
            Received::expire(&machine.home.all_rules(), is_known).context("old rules")
        };
        if let Err(error) = blocking(expire_rules).await {
            tracing::warn!("{error}");
        }
        tokio::time::sleep(EXPIRE_EVERY).await;
    }
}

/// A chat that worked in `cwd` has been removed.
pub(crate) async fn free_folder(here: &Here, replicas: &Replicas, cwd: &Path) {
    for records in all_records(here).await {
        let works_in_it = |summary: &Summary| {
            summary
                .known_view()
                .is_some_and(|view| Path::new(&view.cwd).starts_with(records.root()))
        };
        if cwd.starts_with(records.root()) && here.chats.matching(works_in_it).is_empty() {
            free_as(FolderUse::Upkeep, replicas, records, Records::release).await;
        }
    }
}

/// The chat has been removed. Its failed move may still have the folder, on a link that has died.
pub(crate) async fn discard_staged(replicas: Arc<Replicas>, chat: ChatId, records: Records) {
    free_as(FolderUse::Arriving(chat), &replicas, records, Records::discard_staged).await;
}

async fn all_records(here: &Here) -> Vec<Records> {
    let state = here.home.folders();
    blocking(move || Ok(Records::all(&state))).await.unwrap_or_default()
}

/// Does nothing if the folder cannot be had for that purpose.
async fn free_as(
    purpose: FolderUse,
    replicas: &Replicas,
    records: Records,
    free: fn(&Records) -> tote_folder::Result<()>,
) {
    let Ok(_claim) = replicas.folders.claim(records.root(), purpose).await else {
        return;
    };
    if let Err(error) = blocking(move || free(&records).map_err(folder_error)).await {
        tracing::warn!("freeing a folder's records: {error}");
    }
}
