//! What would be lost if this machine were deleted with its home. A pool asks before it does that.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tote_rpc::api::{Holding, Holdings};
use tote_rpc::{Context, Result};

use crate::blocking;
use crate::chats::Here;

pub(super) async fn holdings(here: &Arc<Here>, request: Holdings) -> Result<Holding> {
    let mut lineage = request.lineage;
    for slot in here.chats.matching(|_| true) {
        let summary = slot.summary();
        if !summary.is_away() || summary.transfer.is_some() || summary.local.replica.is_some() {
            return Ok(Holding::Chats);
        }
        // What left with a chat has landed on another machine.
        lineage.extend(summary.local.left_by.map(|id| id.to_string()));
    }
    let here = here.clone();
    blocking(move || Ok(only_copy(&here, &lineage)?.map_or(Holding::Nothing, Holding::OnlyCopy)))
        .await
}

/// Passes over the home's hidden entries, which are settings and caches, and what the image
/// brought.
fn only_copy(here: &Here, lineage: &[String]) -> Result<Option<String>> {
    let home = here.user_home();
    let lock = here.home.lock_file();
    let lock = lock.metadata().context(lock.display())?;
    let is_new =
        |file: &Metadata| (file.ctime(), file.ctime_nsec()) > (lock.mtime(), lock.mtime_nsec());
    let is_of_the_system = |path: &Path| {
        let name = path.strip_prefix(&home).unwrap_or(path).to_string_lossy();
        name.starts_with('.') || name == "lost+found"
    };
    let mut entries = walkdir::WalkDir::new(&home)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| !is_of_the_system(entry.path()));
    while let Some(entry) = entries.next() {
        let entry = entry.context("looking through the home folder")?;
        let path = entry.path();
        let meta = entry.metadata().context(entry.path().display())?;
        let records = here.records(path);
        if meta.is_dir() && !records.base_ids().is_empty() {
            entries.skip_current_dir();
            for folder in [path.to_owned()].into_iter().chain(records.worktrees_elsewhere()) {
                let records = here.records(&folder);
                let includes = here.includes(&records)?;
                if let Some(what) =
                    records.only_copy(lineage, &includes).context(folder.display())?
                {
                    return Ok(Some(format!("{} there has {what}", here.with_tilde(&folder))));
                }
            }
        } else if !meta.is_dir() && is_new(&meta) {
            return Ok(Some(format!("{} exists only there", here.with_tilde(path))));
        }
    }
    Ok(None)
}
