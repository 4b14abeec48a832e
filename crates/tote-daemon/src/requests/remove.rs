//! Deleting a chat, with its copies on other machines and what its moves have left behind.

use std::sync::Arc;

use futures_util::future::join_all;
use tote_core::chat::Chat;
use tote_rpc::Result;
use tote_rpc::api::{self, ChatView, HERE};

use super::{Peer, Services};
use crate::chats::{Slot, Summary};
use crate::replicas::upkeep::{discard_staged, free_folder};
use crate::route::{self, ChatRequest, Place};

impl ChatRequest for api::Remove {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    fn view(reply: &mut ChatView) -> Option<&mut ChatView> {
        Some(reply)
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        let view = slot.view()?;
        crate::standby::end_cover_for_good(slot).await?;
        // Waits out a move's pause, and refuses a chat in doubt.
        if slot.peek(|summary| summary.transfer.is_some() || summary.is_away()) {
            slot.command(None, Chat::close).await?;
        }
        slot.remove().await.map(|()| view)
    }
}

/// Removes the chat where it is, and every copy that we can reach. `here:NAME` removes only a copy.
pub(super) async fn remove(peer: &Peer, request: api::Remove) -> Result<ChatView> {
    let caller = &peer.caller;
    let mut has_travelled = true;
    if let Place::Here(slot) = route::find(caller, &request.chat).await? {
        if !caller.is_link() && slot.peek(|summary| summary.is_away() || summary.local.forked) {
            let view = slot.view()?;
            return discard(peer, &slot).await.map(|()| view);
        }
        has_travelled = slot.peek(|summary| summary.local.has_travelled());
    }
    let view = route::on_owner(caller, request).await?;
    if view.machine == HERE {
        free_folder(&peer.services.here, &peer.services.replicas, view.cwd.as_ref()).await;
    } else {
        remove_copy(peer, api::RemoveCopy { chat: view.id.clone() }).await?;
        let _ = caller.links.named(&view.machine)?.chats().await;
    }
    if has_travelled && !caller.is_link() {
        let others =
            caller.links.all().into_iter().filter(|link| link.name().as_str() != view.machine);
        join_all(others.map(|link| link.remove_copy(view.id.clone()))).await;
        peer.services.pools.look_again();
    }
    Ok(view)
}

/// False if our copy still waits to hear where the chat went.
pub(super) async fn remove_copy(peer: &Peer, request: api::RemoveCopy) -> Result<bool> {
    let Some(slot) = peer.caller.here.chats.get(&request.chat) else { return Ok(true) };
    if slot.peek(Summary::is_away) {
        discard(peer, &slot).await?;
    }
    Ok(slot.peek(|summary| summary.transfer.is_none()))
}

async fn discard(peer: &Peer, copy: &Arc<Slot>) -> Result<()> {
    let Services { here, replicas, .. } = &*peer.services;
    let view = copy.view();
    let staged_for = copy.peek(|it| it.local.staged_for.clone().filter(|_| it.has_never_landed()));
    copy.remove().await?;
    match (view, staged_for) {
        (Ok(view), None) => free_folder(here, replicas, view.cwd.as_ref()).await,
        (_, Some(root)) => {
            tokio::spawn(discard_staged(replicas.clone(), copy.id.clone(), here.records(&root)));
        }
        (Err(_), None) => {}
    }
    Ok(())
}
