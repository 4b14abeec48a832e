//! The way out when the machine that has a chat is gone for good: a fork of our copy, under a new
//! id, so that no id ever has two owners.

use std::path::Path;
use std::sync::Arc;

use tote_agents::Place;
use tote_core::chat::Chat;
use tote_core::transfer::Custody;
use tote_core::{ChatId, Settings, Status};
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Context, Error, Result};

use crate::chats::{CHATS, Local, Open, Slot, Summary};
use crate::route::Caller;
use crate::route::{find, on_owner};
use crate::store::tables;
use crate::{blocking, random_id};

pub(crate) async fn take_back(caller: &Caller, request: api::TakeBack) -> Result<ChatView> {
    let (here, place) = (&caller.here, find(caller, &request.chat).await?);
    let no_copy = || {
        Code::Refused
            .error(format!("{} never ran here, so there is no copy to take back", request.chat))
            .hint("start a new chat, or reach that machine again")
    };
    let original = here.chats.get(place.id()).ok_or_else(no_copy)?;
    let owner = on_owner(caller, api::Show { chat: original.id.to_string() }).await?;
    if !matches!(owner.status, Status::InDoubt | Status::Unreachable) {
        return Err(Code::Refused
            .error(format!(
                "{} is not lost: it is {} ({})",
                owner.name, owner.status, owner.machine
            ))
            .hint("move it without --take-back"));
    }
    if original.peek(|summary| summary.is_frozen() && !summary.local.forked) {
        original.stand_down().await?;
    }
    let mut open = original.open().await?;
    let _naming = here.naming.lock().await;
    let (old, view) = (original.summary(), original.view()?);
    if (old.custody == Custody::Owned && !old.is_frozen()) || old.local.forked {
        return Err(Code::Refused
            .error(format!("{} is back already", view.name))
            .hint("`tote ls` shows it"));
    }
    if old.local.replica.as_ref().is_some_and(|replica| replica.cover.is_some())
        && open.chat().has_work()
    {
        return Err(Code::Refused
            .error(format!("{} is not lost: it is at work on {}", view.name, view.machine))
            .hint("it goes on here by itself if that machine stays silent"));
    }
    let name = if here.chats.name_is_taken(&view.name, Some(&old.id)) {
        here.chats.free_name(&view.name)
    } else {
        view.name.clone()
    };
    // Part of a log may have come back since it left. What it runs, where and how is ours to say.
    let settings = Settings { name, ..view.settings() };
    if view.replica {
        restore_session(&mut open, &original, &settings).await?;
    }
    let Local { args, standby, .. } = old.local;
    open.local.forked = true;
    let local = Local { args, standby, ..Local::default() };
    let slot = copy_of(&mut open, &original, random_id(), local).await?;
    drop(open);
    let mut open = slot.open().await?;
    open.set_env(request.env);
    let begin = |chat: &mut Chat, now| {
        chat.replace_lost(settings, now);
        Ok::<(), Error>(())
    };
    open.attempt(None, begin).await??;
    slot.view()
}

/// The agent's store may have the session as it was when the chat last ran here.
async fn restore_session(open: &mut Open, replica: &Slot, settings: &Settings) -> Result<()> {
    let Some(session) = open.chat().history().resumable().cloned() else { return Ok(()) };
    let (env, cwd) = (open.session_env().await?, settings.cwd.clone());
    let agent = replica.here.config.get().agent(&settings.agent)?;
    let vault = replica.here.home.vault(&replica.id);
    blocking(move || {
        let place = Place { env: &env, cwd: Path::new(&cwd), session: &session };
        vault.restore(&agent, place).context("the agent's session could not be put in place")
    })
    .await
}

/// Copies a chat's log and session to the new id, and commits what has been done to `open` with it.
/// It is a read-only copy until its first commit, so that a crash on the way leaves nothing that runs.
pub(super) async fn copy_of(
    open: &mut Open,
    original: &Slot,
    id: ChatId,
    local: Local,
) -> Result<Arc<Slot>> {
    let (here, old) = (&original.here, original.summary());
    let copy = Summary {
        tip: old.tip,
        local,
        ..Summary::new(id, Custody::Away { owner: here.id.clone() })
    };
    let (from, to) = (here.home.vault(&old.id), here.home.vault(&copy.id));
    blocking(move || from.copy_to(&to).context("copying the agent's session")).await?;
    let (from, to) = (here.home.rules(&old.id), here.home.rules(&copy.id));
    blocking(move || from.copy_to(&to).context("copying the agent's rules")).await?;
    let stored = copy.clone();
    let store = move |db: &_| {
        tables::copy_log(db, &old.id, &stored.id, old.tip)
            .and_then(|()| CHATS.put(db, &stored.id, &stored))
    };
    open.attempt(Some(Box::new(store)), |_, _| Ok::<(), Error>(())).await??;
    here.chats.admit(here, copy)
}
