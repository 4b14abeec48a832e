//! The chats that work in one folder on this machine.

use std::path::Path;
use std::sync::Arc;

use tote_core::chat::Chat;
use tote_core::transfer::Custody;
use tote_rpc::{Code, Error, Reason, Result};

use crate::chats::{Here, Slot, Summary};
use crate::{blocking, random_id};

/// Those of `chats` whose folder travels as `root`. A worktree inside it is a folder of its own.
pub(crate) async fn sharing(root: &Path, chats: Vec<Arc<Slot>>) -> Result<Vec<Arc<Slot>>> {
    let root = root.to_owned();
    let shares_it = move |slot: &Arc<Slot>| slot.root().is_ok_and(|own| own == root);
    blocking(move || Ok(chats.into_iter().filter(shares_it).collect())).await
}

pub(crate) fn has_a_tool(chat: &Chat) -> bool {
    *chat.custody() == Custody::Owned && !chat.at_safe_point()
}

pub(crate) async fn chat_with_a_tool(here: &Here, root: &Path) -> Result<Option<Arc<Slot>>> {
    let mut busy = here.chats.listed_in(root);
    busy.retain(|slot| slot.peek(Summary::has_work));
    for slot in sharing(root, busy).await? {
        if slot.open().await.is_ok_and(|mut open| has_a_tool(open.chat())) {
            return Ok(Some(slot));
        }
    }
    Ok(None)
}

pub(crate) fn tool_is_running() -> Error {
    Code::Busy
        .error("an agent has a tool running in the folder")
        .hint("try again when that has ended")
        .because(Reason::ToolRunning)
}

/// The folder has changed whether or not they can be told, so this cannot fail.
pub(crate) async fn tell_agents(here: &Here, root: &Path, text: &str) {
    for slot in sharing(root, here.chats.listed_in(root)).await.unwrap_or_default() {
        let _ = slot.command(None, |chat, now| chat.tell(random_id(), text.into(), now)).await;
    }
}
