//! `tote undo`: NO-LOST-FILE, as the person meets it.

use std::path::{Path, PathBuf};

use tote_core::folder_use::FolderUse;
use tote_core::scene::some_of;
use tote_folder::{Cause, Records, Restored, Undo};
use tote_rpc::api::{self, ChangeCause, Restorable, Undone};
use tote_rpc::{Code, Result};

use crate::chats::Here;
use crate::landing::decision::claim_to_change;
use crate::replicas::folder_chats::{chat_with_a_tool, tell_agents, tool_is_running};
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::replicas::words::{folder_error, names_of};
use crate::route::Caller;
use crate::{blocking, route};

const MAX_LISTED: usize = 1000;

pub(crate) async fn undo(
    caller: &Caller,
    replicas: &Replicas,
    request: api::Undo,
) -> Result<Undone> {
    let here = &caller.here;
    let records = records_for(caller, request.chat).await?;
    let root = records.root().to_owned();
    let what = match (request.file, request.redo) {
        (Some(path), _) => Undo::Path(path.into()),
        (None, true) => Undo::Redo,
        (None, false) => Undo::Last,
    };
    if chat_with_a_tool(here, &root).await?.is_some() {
        return Err(tool_is_running());
    }
    let restored = {
        let _claim = claim_to_change(here, replicas, &root, FolderUse::Rewriting).await?;
        let records = records.clone();
        let what = what.clone();
        blocking(move || records.undo(&what).map_err(undo_error)).await?
    };
    let Restored { at, cause, files, removed, branches, changed_since, missing } =
        restored.ok_or_else(|| nothing_to_take_back(here, &root, &what))?;
    upkeep::compact_later(records);

    let changed = some_of(&[&files[..], &removed, &branches].concat());
    if !changed.is_empty() {
        let news = format!("The user has set these back in your folder, so look again: {changed}.");
        tell_agents(here, &root, &news).await;
    }
    Ok(Undone {
        folder: here.with_tilde(&root),
        at: at.into(),
        cause: for_the_api(cause),
        restored: names_of(&files),
        removed: names_of(&removed),
        branches: names_of(&branches),
        changed_since: names_of(&changed_since),
        missing: names_of(&missing),
    })
}

pub(crate) async fn restorable(
    caller: &Caller,
    request: api::ListRestorable,
) -> Result<Vec<Restorable>> {
    let records = records_for(caller, request.chat).await?;
    let all = blocking(move || records.restorable().map_err(folder_error)).await?;
    let first = |names: Vec<String>| names.into_iter().take(MAX_LISTED).collect();
    let listed = all.into_iter().take(MAX_LISTED).map(|change| Restorable {
        at: change.at.into(),
        cause: change.cause.map(for_the_api),
        undone: change.is_undone,
        files: (change.deleted.len() + change.replaced.len() + change.added.len()) as u64,
        deleted: first(change.deleted),
        replaced: first(change.replaced),
        added: first(change.added),
        branches: first(change.branches),
        kept_in: change.kept_in.to_string_lossy().into(),
    });
    Ok(listed.collect())
}

/// Those of the nearest folder around a path, or around a chat's folder on this machine.
async fn records_for(caller: &Caller, spec: String) -> Result<Records> {
    let place = match spec.starts_with('/') {
        true => PathBuf::from(spec),
        false => folder_of_chat(caller, &spec).await?,
    };
    let state = caller.here.home.folders();
    blocking(move || {
        let around = Records::all(&state).into_iter().filter(|one| place.starts_with(one.root()));
        let nearest = around.max_by_key(|one| one.root().as_os_str().len());
        Ok(nearest.unwrap_or_else(|| Records::new(&state, &place)))
    })
    .await
}

async fn folder_of_chat(caller: &Caller, spec: &str) -> Result<PathBuf> {
    let place = route::find(caller, spec).await?;
    let known_here = caller.here.chats.get(place.id()).and_then(|slot| slot.view().ok());
    known_here.map(|view| view.cwd.into()).ok_or_else(|| {
        Code::Usage
            .error(format!("{spec} has never been on this machine"))
            .hint("run `tote undo` in the folder that is to be set back")
    })
}

fn nothing_to_take_back(here: &Here, root: &Path, what: &Undo) -> tote_rpc::Error {
    let folder = here.with_tilde(root);
    let problem = match what {
        Undo::Last => format!("tote has made no change to {folder} that is still to be undone"),
        Undo::Redo => format!("there is no undo in {folder} to take back"),
        Undo::Path(path) => format!("tote keeps no earlier version of {}", here.with_tilde(path)),
    };
    Code::NotFound.error(problem).hint("`tote undo --list` shows what is kept, which is for 7 days")
}

fn undo_error(error: tote_folder::Error) -> tote_rpc::Error {
    Code::Failed.error(error).hint("nothing was changed; mend that, and run `tote undo` again")
}

fn for_the_api(cause: Cause) -> ChangeCause {
    match cause {
        Cause::Move => ChangeCause::Move,
        Cause::Sync => ChangeCause::Sync,
        Cause::Checkpoint => ChangeCause::Checkpoint,
        Cause::Clean => ChangeCause::Clean,
        Cause::Undo => ChangeCause::Undo,
        Cause::Redo => ChangeCause::Redo,
    }
}
