//! A chat and its fork meet again, after one of two machines has gone on from a copy. The rule is
//! the core's [`Meeting`].

use std::sync::Arc;

use tote_core::chat::{Chat, Refusal};
use tote_core::scene::brief;
use tote_core::standby::{Meeting, is_work};
use tote_core::{ChatId, Seq, Settings};
use tote_folder::Records;
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Error, Result};

use super::call;
use super::keeper::Keeper;
use crate::chats::{Fork, Here, Local, Slot, Summary, notice};
use crate::links::Link;
use crate::moves::Ends;
use crate::moves::offer::root_of;
use crate::moves::protocol::{Awake, FarFork, ForkOf, StopUnattended, Stopped};
use crate::moves::take_back::copy_of;
use crate::route::{ChatRequest, find_here};
use crate::store::tables;

async fn has_worked(slot: &Slot, since: Seq) -> Result<bool> {
    let (id, mut found) = (slot.id.clone(), false);
    let search = move |db: &_| {
        tables::each_record(db, &id, since, |record| found |= is_work(&record.event))?;
        Ok(found)
    };
    slot.here.store.read(search).await
}

impl Keeper {
    /// Before the first checkpoint on a connection. Fails unless this chat may have its replica.
    pub(super) async fn meet_fork(&self, link: &Arc<Link>) -> Result<()> {
        let (slot, standby) = (&self.slot, link.client().await?);
        if slot.peek(|summary| summary.local.replicated_to != Some(link.id())) {
            return Ok(());
        }
        let Some(far) = call(&standby, &ForkOf { chat: slot.id.clone() }).await? else {
            return Ok(());
        };
        let is_a_start_of_ours = far.fork.since <= slot.peek(|summary| summary.tip.seq);
        let ours_has_worked = !is_a_start_of_ours
            || slot.peek(Summary::has_work)
            || has_worked(slot, far.fork.since).await?;
        let name = match Meeting::of(ours_has_worked, far.has_worked) {
            _ if far.fork.is_stopped => far.name,
            Meeting::TheirsGoesOn => {
                // In a task of its own, because it ends this keeper.
                let giving_way =
                    give_way_to_fork(self.standbys.clone(), slot.clone(), link.clone(), far);
                tokio::spawn(giving_way).await.map_err(|_| is_forked())??;
                return Err(Refusal::NotHere.into());
            }
            Meeting::OursGoesOn | Meeting::BothHaveWorked => {
                match stop_and_tell(link, &slot.here, &slot.view()?, far.fork.id, far.fork.since)
                    .await?
                {
                    Some(stopped) => stopped.name,
                    None => return Ok(()),
                }
            }
        };
        let machine = link.name();
        Err(Code::Refused.error(format!("its folder on {machine} holds the work of {name}")).hint(
            format!(
                "`tote diff {machine}:{name}` shows that, and `tote rm {machine}:{name}` makes way"
            ),
        ))
    }
}

/// Ours has gained nothing, so it becomes the copy of theirs, and waits for that to come home.
async fn give_way_to_fork(
    standbys: Arc<super::Standbys>,
    slot: Arc<Slot>,
    link: Arc<Link>,
    far: FarFork,
) -> Result<()> {
    let (here, Fork { id, since, .. }) = (&slot.here, far.fork);
    let draft = slot.draft().await.map(|draft| draft.text);
    let mut open = slot.open().await?;
    let (old, view) = (slot.summary(), slot.view()?);
    // FAR-SIDE-IS-A-GUEST: the id that it names must be no other chat's.
    if here.chats.get(&id).is_some() || has_worked(&slot, since).await? {
        return Err(is_forked());
    }
    let local = Local {
        root: Some(root_of(view.cwd.as_ref(), &here.user_home()).await?),
        left_by: far.snapshot,
        comes_home: standbys.is_to_come_home(&slot, &old),
        draft,
        ..old.local
    };
    let view = ChatView::idle(id.clone(), view.settings());
    let copy = copy_of(&mut open, &slot, id, local, Some(view.clone())).await?;
    copy.rewind(since, link.id()).await?;
    drop(open);
    copy.surround(slot.surroundings().await).await;
    let _ = std::fs::rename(here.home.baselines(&slot.id), here.home.baselines(&copy.id));
    slot.remove().await?;
    link.clone().remove_copy(slot.id.clone()).await;
    let _ = link.clone().chats().await;
    standbys.bring_home(&copy);
    tokio::spawn(super::give_way::tell(standbys, link, view, String::new()));
    Ok(())
}

/// Stops the chat `far`, which nobody attends, and tells the person what it has done beside `ours`.
/// None if it had done nothing, and is gone.
pub(super) async fn stop_and_tell(
    link: &Arc<Link>,
    here: &Arc<Here>,
    ours: &ChatView,
    far: ChatId,
    since: Seq,
) -> Result<Option<Stopped>> {
    let stopped = link.client().await?.call(&StopUnattended { chat: far, since }).await?;
    let _ = link.clone().chats().await;
    if let Some(Stopped { name, last_words }) = &stopped {
        let machine = link.name();
        let words = Some(last_words.trim()).filter(|words| !words.is_empty());
        let said = words.map(|words| format!(" It last said \"{}\".", brief(words, 80)));
        let details =
            format!("`tote diff {machine}:{name}` shows what it did.{}", said.unwrap_or_default());
        let what = format!("has worked on {machine} too, where it is stopped and kept as {name}");
        notice::send(here, ours, &what, &details).await;
    }
    Ok(stopped)
}

/// The standby's refusal of anything that would change the folder under a fork.
pub(super) fn is_forked() -> Error {
    Code::Busy.error("it has gone on from its replica there")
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

pub(in crate::moves) async fn awake(ends: &Ends, step: Awake) -> Result<Vec<ChatId>> {
    let here = &ends.here;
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

pub(in crate::moves) async fn fork_of(ends: &Ends, step: ForkOf) -> Result<Option<FarFork>> {
    let Some((fork, slot)) = living_fork(&ends.here, &step.chat) else { return Ok(None) };
    let view = slot.view()?;
    let root = root_of(view.cwd.as_ref(), &ends.here.user_home()).await?;
    let snapshot = Records::new(&ends.here.home.folders(), &root)
        .base_ids()
        .first()
        .and_then(|id| id.parse().ok());
    let has_worked = has_worked(&slot, fork.since).await?;
    Ok(Some(FarFork { fork, name: view.name, has_worked, snapshot }))
}

pub(in crate::moves) async fn stop_unattended(
    ends: &Ends,
    step: StopUnattended,
) -> Result<Option<Stopped>> {
    let here = &ends.here;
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
