//! `new --on POOL`. A new member has no files, so the chat begins here and moves with its folder.

use tote_core::Name;
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Result};

use super::{Peer, clean, create};
use crate::route::on_owner;

pub(super) async fn new(peer: &Peer, request: api::New, pool: Name) -> Result<ChatView> {
    if request.temporary {
        return Err(Code::Usage
            .error(
                "a temporary chat would leave its edits in a pool with nothing to bring them back",
            )
            .hint(format!("use `tote new NAME --on {pool}`")));
    }
    let env = request.env.clone();
    let moves = &peer.services.moves;
    let chat = create::new_here(&peer.caller.here, request, create::Stay::Passing).await?.id;
    let moving = async {
        let id = moves.start(&peer.caller, api::Move::to(chat.to_string(), pool, env)).await?;
        while moves.reports.progress(&id).await?.moved.is_none() {}
        Ok::<(), tote_rpc::Error>(())
    };
    match moving.await {
        Ok(()) => on_owner(&peer.caller, api::Show { chat: chat.to_string() }).await,
        Err(error) => {
            let _ =
                clean::remove_and_clean(peer, api::RemoveAndClean { chat: chat.to_string() }).await;
            Err(error)
        }
    }
}
