//! The way out when the machine that has a chat is gone for good: a fork of our copy, under a new
//! id, so that no id ever has two owners.

use tote_core::chat::Chat;
use tote_core::transfer::Custody;
use tote_core::{Settings, Status};
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Context, Error, Result};

use crate::chats::{CHATS, Local, Summary};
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
    let mut open = original.open().await?;
    let _naming = here.naming.lock().await;
    let (old, view) = (original.summary(), original.view()?);
    if old.custody == Custody::Owned || old.local.forked {
        return Err(Code::Refused
            .error(format!("{} is back already", view.name))
            .hint("`tote ls` shows it"));
    }
    let name = if here.chats.name_is_taken(&view.name, Some(&old.id)) {
        here.chats.free_name(&view.name)
    } else {
        view.name
    };
    // Part of a log may have come back since it left. What it runs, where and how is ours to say.
    let settings = Settings {
        name,
        agent: view.agent,
        host: view.host,
        cwd: view.cwd,
        policy: view.policy,
        model: view.model,
        mode: view.mode,
    };

    // A copy until its first commit, so that a crash on the way leaves nothing that runs.
    let local = Local { args: old.local.args.clone(), ..Local::default() };
    let fork = Summary {
        tip: old.tip,
        local,
        ..Summary::new(random_id(), Custody::Away { owner: here.id.clone() })
    };
    let (from, to) = (here.home.vault(&old.id), here.home.vault(&fork.id));
    blocking(move || from.copy_to(&to).context("copying the agent's session")).await?;
    let stored = fork.clone();
    open.local.forked = true;
    let copy = move |db: &_| {
        tables::copy_log(db, &old.id, &stored.id, old.tip)
            .and_then(|()| CHATS.put(db, &stored.id, &stored))
    };
    open.attempt(Some(Box::new(copy)), |_, _| Ok::<(), Error>(())).await??;
    drop(open);

    let slot = here.chats.admit(here, fork)?;
    let mut open = slot.open().await?;
    open.set_env(request.env);
    let begin = |chat: &mut Chat, now| {
        chat.replace_lost(settings, now);
        Ok::<(), Error>(())
    };
    open.attempt(None, begin).await??;
    slot.view()
}
