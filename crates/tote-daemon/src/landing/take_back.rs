//! The way out when the machine that has a chat is gone for good: a fork of our copy, under a new
//! id, so that no id ever has two owners.

use std::sync::Arc;

use tote_core::chat::Chat;
use tote_core::transfer::Custody;
use tote_core::{ChatId, SessionId, Settings, Status};
use tote_folder::Review;
use tote_rpc::api::{self, ChatView, Env};
use tote_rpc::{Code, Context, Result};

use super::placing;
use crate::admit::target::Target;
use crate::admit::vet::vet_again;
use crate::chats::{CHATS, Fork, Local, Open, Slot, Spare, Summary};
use crate::route::{Caller, find, on_owner};
use crate::store::tables;
use crate::{blocking, random_id};

pub(crate) async fn take_back(caller: &Caller, request: api::TakeBack) -> Result<ChatView> {
    let here = &caller.here;
    let place = find(caller, &request.chat).await?;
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
    go_on_from(&original, request.env).await?.view()
}

/// Forks a copy whose owner cannot be asked, and returns the fork.
pub(crate) async fn go_on_from(original: &Arc<Slot>, env: Option<Env>) -> Result<Arc<Slot>> {
    let here = &original.here;
    let mut draft = None;
    if original.peek(|summary| summary.is_frozen() && !summary.local.forked) {
        draft = original.draft().await;
        original.stand_down().await?;
    }
    let mut place = None;
    if let Some(replica) =
        original.summary().local.replica.filter(|_| !original.peek(|it| it.local.forked))
    {
        place = Some(Target::new(here, vet_again(here, original, &replica, true).await?)?);
    }
    let mut open = original.open().await?;
    let _naming = here.naming.lock().await;
    let old = original.summary();
    let view = original.view()?;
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
    let mut note = None;
    let mut spare = Spare::default();
    if let Some(target) = place {
        let left_behind =
            old.local.replica.as_ref().map(|it| it.left_behind.clone()).unwrap_or_default();
        let review = Review { left_behind, ..Review::default() };
        spare = Spare {
            setup: target.setup_at_landing(&review),
            trusted: target.brings_trust(),
            has_arrived: true,
            host: None,
        };
        note = Some(settle_in(target, open.chat().history().resumable().cloned(), review).await?);
    }
    let Local { args, standby, .. } = old.local;
    let id: ChatId = random_id();
    open.local.forked = true;
    open.local.fork = Some(Fork { id: id.clone(), since: old.tip.seq, is_stopped: false });
    let local = Local { args, standby, ..Local::default() };
    let slot = copy_of(&mut open, original, id, local, None).await?;
    drop(open);
    let mut open = slot.open().await?;
    open.set_env(env);
    open.set_spare(spare);
    let begin = |chat: &mut Chat, now| {
        chat.replace_lost(settings, note, now);
        if let Some(draft) = draft {
            chat.warn(format!("you had typed this, and not sent it: {}", draft.text), now);
        }
    };
    open.apply(None, begin).await?;
    drop(open);
    Ok(slot)
}

/// Gives the agent the replica's session, and returns what to tell it of its place.
async fn settle_in(target: Target, session: Option<SessionId>, review: Review) -> Result<String> {
    blocking(move || {
        target.look_for_session(session.as_ref());
        let placed = placing::settle_in(&target, session)?;
        target.records().mark_as_used();
        Ok(placing::note(&target, &placed, &review, true))
    })
    .await
}

/// Copies a chat's log and session to the new id, and commits what has been done to `open` with it.
/// It is a read-only copy until its first commit, so that a crash on the way leaves nothing that
/// runs.
pub(crate) async fn copy_of(
    open: &mut Open,
    original: &Slot,
    id: ChatId,
    local: Local,
    view: Option<ChatView>,
) -> Result<Arc<Slot>> {
    let here = &original.here;
    let old = original.summary();
    let copy = Summary {
        tip: old.tip,
        view,
        local,
        ..Summary::new(id, Custody::Away { owner: here.id.clone() })
    };
    let from = here.home.vault(&old.id);
    let to = here.home.vault(&copy.id);
    blocking(move || from.copy_to(&to).context("copying the agent's session")).await?;
    let from = here.home.rules(&old.id);
    let to = here.home.rules(&copy.id);
    blocking(move || from.copy_to(&to).context("copying the agent's rules")).await?;
    let stored = copy.clone();
    let store = move |db: &_| {
        tables::copy_log(db, &old.id, &stored.id, old.tip)
            .and_then(|()| CHATS.put(db, &stored.id, &stored))
    };
    open.apply(Some(Box::new(store)), |_, _| ()).await?;
    here.chats.admit(here, copy)
}
