//! A chat and its fork meet again, after one of two machines has gone on from a copy. The rule is
//! the core's [`Meeting`].

use std::sync::Arc;

use tote_core::chat::Refusal;
use tote_core::scene::brief;
use tote_core::standby::Meeting;
use tote_core::{ChatId, Seq};
use tote_rpc::api::ChatView;
use tote_rpc::{Code, Result};

use super::calls::call;
use super::held::{has_worked, is_forked};
use super::news::tell;
use super::owner::Standbys;
use super::replicator::Replicator;
use crate::chats::{Fork, Here, Local, Slot, Summary, notice};
use crate::landing::take_back::copy_of;
use crate::links::Link;
use crate::protocol::{FarFork, ForkOf, StopUnattended, Stopped};

impl Replicator {
    /// Before the first checkpoint on a connection. Fails unless this chat may have its replica.
    pub(super) async fn meet_fork(&self, link: &Arc<Link>) -> Result<()> {
        let slot = &self.slot;
        let standby = link.connection().await?;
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
                // In a task of its own, because it ends this replicator.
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
    standbys: Arc<Standbys>,
    slot: Arc<Slot>,
    link: Arc<Link>,
    far: FarFork,
) -> Result<()> {
    let here = &slot.here;
    let Fork { id, since, .. } = far.fork;
    let draft = slot.draft().await.map(|draft| draft.text);
    let mut open = slot.open().await?;
    let old = slot.summary();
    let view = slot.view()?;
    // FAR-SIDE-IS-A-GUEST: the id that it names must be no other chat's.
    if here.chats.get(&id).is_some() || has_worked(&slot, since).await? {
        return Err(is_forked());
    }
    let local = Local {
        root: Some(here.root_of(&view.cwd).await?),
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
    standbys.replicas.taken_over.notify_one();
    tokio::spawn(tell(standbys, link, view, Vec::new()));
    Ok(())
}

/// Stops the chat `far`, which nobody attends, and tells the person what it has done beside `ours`.
/// None if it had done nothing, and is gone.
pub(crate) async fn stop_and_tell(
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
