//! The replicas that a standby holds, and the chats that have gone on from them there.

use std::sync::Arc;

use tote_core::chat::Chat;
use tote_core::scene::brief;
use tote_core::standby::is_work;
use tote_core::{ChatId, Seq, Settings};
use tote_rpc::{Code, Error, Reason, Result, api};

use crate::chats::{Fork, Here, Replica, Slot, Summary};
use crate::protocol::{Awake, FarFork, ForkOf, StopUnattended, Stopped};
use crate::route::{ChatRequest, find_here};
use crate::store::tables;

pub(super) fn find(here: &Here, chat: &ChatId) -> Result<(Arc<Slot>, Replica)> {
    refuse_if_forked(here, chat)?;
    let slot = here.chats.get(chat);
    let replica = slot.as_ref().and_then(|slot| {
        slot.peek(|summary| summary.local.replica.clone().filter(|_| summary.is_away()))
    });
    slot.zip(replica).ok_or_else(|| Code::Refused.error("the standby no longer has its replica"))
}

pub(super) async fn has_worked(slot: &Slot, since: Seq) -> Result<bool> {
    let id = slot.id.clone();
    let mut found = false;
    let search = move |db: &_| {
        tables::each_record(db, &id, since, |record| found |= is_work(&record.event))?;
        Ok(found)
    };
    slot.here.store.read(search).await
}

/// The standby's refusal of anything that would change the folder under a fork.
pub(super) fn is_forked() -> Error {
    Code::Busy.error("it has gone on from its replica there").because(Reason::Forked)
}

/// The replica's fork, as long as that is a chat here.
fn living_fork(here: &Here, chat: &ChatId) -> Option<(Fork, Arc<Slot>)> {
    let fork = here
        .chats
        .get(chat)?
        .peek(|summary| summary.local.fork.clone().filter(|_| summary.local.replica.is_some()))?;
    let slot = here.chats.get(&fork.id).filter(|slot| !slot.peek(Summary::is_away))?;
    Some((fork, slot))
}

pub(super) fn refuse_if_forked(here: &Here, chat: &ChatId) -> Result<()> {
    living_fork(here, chat).map_or(Ok(()), |_| Err(is_forked()))
}

pub(crate) async fn awake(here: &Arc<Here>, step: Awake) -> Result<Vec<ChatId>> {
    for slot in step.chats.iter().filter_map(|chat| here.chats.get(chat)) {
        slot.change_local(|local| {
            if let Some(replica) = &mut local.replica {
                replica.owner_sleeps = false;
            }
        })
        .await?;
    }
    Ok(step.chats.into_iter().filter(|chat| living_fork(here, chat).is_some()).collect())
}

pub(crate) async fn fork_of(here: &Arc<Here>, step: ForkOf) -> Result<Option<FarFork>> {
    let Some((fork, slot)) = living_fork(here, &step.chat) else { return Ok(None) };
    let view = slot.view()?;
    let root = here.root_of(&view.cwd).await?;
    let snapshot = here.records(&root).base_ids().first().and_then(|id| id.parse().ok());
    let has_worked = has_worked(&slot, fork.since).await?;
    Ok(Some(FarFork { fork, name: view.name, has_worked, snapshot }))
}

pub(crate) async fn stop_unattended(
    here: &Arc<Here>,
    step: StopUnattended,
) -> Result<Option<Stopped>> {
    let Some(slot) =
        find_here(here, step.chat.as_str()).ok().filter(|slot| !slot.peek(Summary::is_away))
    else {
        return Ok(None);
    };
    slot.command(None, Chat::close).await?;
    slot.until_chat(|chat| (!chat.has_agent()).then_some(())).await?;
    if !has_worked(&slot, step.since).await? {
        return slot.remove().await.map(|()| None);
    }
    let old = slot.view()?.settings();
    let name =
        here.chats.free_name(&format!("{}-away", old.name).parse().unwrap_or(old.name.clone()));
    let renamed = Settings { name: name.clone(), ..old };
    slot.command(None, |chat, now| chat.change(renamed.clone(), false, now)).await?;
    let is_its_replica =
        |summary: &Summary| summary.local.fork.as_ref().is_some_and(|fork| fork.id == slot.id);
    for replica in here.chats.matching(is_its_replica) {
        replica
            .change_local(|local| {
                if let Some(fork) = &mut local.fork {
                    fork.is_stopped = true;
                }
            })
            .await?;
    }
    let last_words = api::Last { chat: slot.id.to_string() }.serve(&slot).await?.reply;
    Ok(Some(Stopped { name, last_words: brief(&last_words, 200) }))
}
