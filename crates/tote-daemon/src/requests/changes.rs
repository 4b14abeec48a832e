//! What a far chat has changed since it left this machine.

use std::sync::Arc;

use tote_core::transfer::Custody;
use tote_folder::Outgoing;
use tote_replica::Folder;
use tote_rpc::api::{self, FileChange};
use tote_rpc::{Code, Context, Result};

use crate::chats::Here;
use crate::replicas::offer::travelling;
use crate::route::{self, Caller, Place, find_here};
use crate::{blocking, protocol};

pub(super) async fn diff(caller: &Caller, request: api::Diff) -> Result<Vec<FileChange>> {
    let nothing = |why| {
        Code::Usage
            .error(why)
            .hint("`tote diff` shows what a chat has changed on another machine since it left here")
    };
    let view = route::certain(caller, &request.chat).await?;
    let Place::Far(link, chat) = route::find(caller, view.id.as_str()).await? else {
        return Err(nothing("the chat is on this machine"));
    };
    let copy = caller.here.chats.get(&chat).map(|slot| slot.summary());
    let since = copy
        .filter(|summary| summary.custody != Custody::Owned)
        .and_then(|summary| summary.local.left_by)
        .ok_or_else(|| nothing("the chat's folder did not come from here"))?;
    link.client().await?.call(&protocol::Changes { chat, since }).await
}

pub(super) async fn changes(
    here: &Arc<Here>,
    request: protocol::Changes,
) -> Result<Vec<FileChange>> {
    let cwd = find_here(here, request.chat.as_str())?.view()?.cwd;
    let root = here.root_of(&cwd).await?;
    let here = here.clone();
    let changes = blocking(move || {
        std::fs::read_dir(&root).context(root.display())?;
        let Folder { records, includes, .. } = travelling(&here, &root, &[])?;
        Outgoing::changes_since(&records, request.since.as_str(), &includes)
            .context("comparing the folder")
    })
    .await?;
    Ok(changes
        .into_iter()
        .map(|(path, change)| FileChange {
            path,
            change: change.into(),
            added: None,
            removed: None,
        })
        .collect())
}
