//! `tote standby`: switching a folder's standby on or off.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tote_core::MachineId;
use tote_core::chat::Refusal;
use tote_core::standby::runs_on_for;
use tote_rpc::api::{self, HERE, StandbySet};
use tote_rpc::{Code, Result};

use super::Standbys;
use crate::chats::{Choice, Slot, Summary, Wish};
use crate::links::Links;
use crate::moves::offer::root_of;
use crate::route::{self, Caller};

/// For a standby that answers to bar a cover.
const BAR_WAIT: Duration = Duration::from_secs(15);

impl Standbys {
    pub(crate) async fn choose(
        self: &Arc<Self>,
        caller: &Caller,
        request: api::Standby,
    ) -> Result<StandbySet> {
        self.links.remember_env(request.env.as_ref());
        let view = route::on_owner(caller, api::Show { chat: request.chat }).await?;
        let slot = self.here.chats.get(&view.id).filter(|slot| slot.peek(Summary::is_listed));
        let slot = slot.filter(|_| view.machine == HERE).ok_or_else(|| {
            Code::Usage
                .error(format!(
                    "{} is on {}, and a standby serves chats that are here",
                    view.name, view.machine
                ))
                .hint(format!("`tote move {} here` brings it", view.name))
        })?;
        let root = root_of(Path::new(&view.cwd), &self.here.user_home()).await?;
        let chats = self.chats_in(&slot, &root).await?;
        match request.machine {
            Some(machine)
                if machine.as_str() == HERE || slot.peek(|summary| summary.local.temporary) =>
            {
                return Err(Code::Usage
                    .error("a standby is another machine, and serves no chat of `tote run`")
                    .hint("`tote machine ls` lists the machines"));
            }
            Some(machine) => {
                let _in_use = match self.pools.named(&machine) {
                    Some(pool) => Some(self.pools.member_for(&pool, &root, |_| ()).await?),
                    None => self.links.named(machine.as_str()).map(|_| None)?,
                };
                self.switch_on(&chats, &root, Wish { machine, cwd: request.cwd }).await?
            }
            None => drop(try_join_all(chats.iter().map(|slot| self.switch_off(slot))).await?),
        }
        self.pools.look_again();
        let takeover_after = self.here.config.get().standby.takeover_after;
        let replication = slot.summary().replication;
        Ok(StandbySet {
            chats: chats.iter().filter_map(|slot| slot.view().ok()).collect(),
            cwd: replication.cwd,
            pauses_after_ms: runs_on_for(takeover_after).as_millis() as u64,
            takeover_after_ms: takeover_after.as_millis() as u64,
            warnings: replication.warnings,
        })
    }

    /// The chats whose folder travels as `root`. `first` comes first.
    async fn chats_in(&self, first: &Arc<Slot>, root: &Path) -> Result<Vec<Arc<Slot>>> {
        let mut chats = vec![first.clone()];
        let is_other = |summary: &Summary| {
            summary.is_listed() && !summary.local.temporary && summary.id != first.id
        };
        for slot in self.here.chats.matching(is_other) {
            if let Ok(view) = slot.view()
                && Path::new(&view.cwd).starts_with(root)
                && root_of(Path::new(&view.cwd), &self.here.user_home()).await? == root
            {
                chats.push(slot);
            }
        }
        Ok(chats)
    }

    /// The first chat is tried before the others follow, and keeps its old choice if that fails.
    async fn switch_on(
        self: &Arc<Self>,
        chats: &[Arc<Slot>],
        root: &Path,
        wish: Wish,
    ) -> Result<()> {
        let (first, choice) = (&chats[0], Choice::On { wish, root: root.into() });
        let (before, wish_before) =
            first.peek(|summary| (summary.local.standby.clone(), first.wish(summary)));
        if first.peek(Summary::is_frozen) {
            return Err(Refusal::Frozen.into());
        }
        first.change_local(|local| local.standby = Some(choice.clone())).await?;
        if !first.peek(|summary| summary.is_covered() && first.wish(summary) == wish_before) {
            first.change_replication(|replication| {
                replication.attempt += 1;
                replication.is_outdated = true;
            });
        }
        self.keep(first);
        let verdict = |summary: &Summary| {
            let replication = Some(&summary.replication).filter(|known| !known.is_outdated);
            match replication.map(|known| (known.trouble.all().next(), known)) {
                _ if first.wish(summary).is_none() => Some(Err(Refusal::NotHere.into())),
                _ if summary.is_frozen() => Some(Err(Refusal::Frozen.into())),
                Some((Some(error), _)) => Some(Err(error.clone())),
                Some((None, known)) if known.is_checked => {
                    let is_current = known.log.since.is_none() && !summary.has_work();
                    (is_current || summary.is_covered()).then_some(Ok(()))
                }
                Some(_) | None => None,
            }
        };
        let mut outcome = None;
        first
            .until(|summary| {
                outcome = verdict(summary);
                outcome.is_some()
            })
            .await;
        if let Err(error) = outcome.unwrap_or(Err(Refusal::NotHere.into())) {
            first.change_local(|local| local.standby = before).await?;
            if wish_before.is_none() && await_bar(first).await.is_ok() {
                drop_replica(&self.links, first, None).await;
            }
            return Err(error);
        }
        for slot in &chats[1..] {
            slot.change_local(|local| local.standby = Some(choice.clone())).await?;
            self.keep(slot);
        }
        Ok(())
    }

    async fn switch_off(&self, slot: &Arc<Slot>) -> Result<()> {
        slot.change_local(|local| local.standby = Some(Choice::Off)).await?;
        await_bar(slot).await?;
        drop_replica(&self.links, slot, None).await;
        Ok(())
    }
}

/// For a chat that is about to be removed, which its standby must not bring back.
pub(crate) async fn end_cover_for_good(slot: &Arc<Slot>) -> Result<()> {
    let (before, has_standby) = slot.peek(|summary| {
        (summary.local.standby.clone(), summary.covered.is_some() || slot.wish(summary).is_some())
    });
    if !has_standby || slot.peek(Summary::is_away) {
        return Ok(());
    }
    slot.change_local(|local| local.standby = Some(Choice::Off)).await?;
    let barred = await_bar(slot).await;
    if barred.is_err() {
        slot.change_local(|local| local.standby = before).await?;
    }
    barred
}

/// The chat's keeper has been given a reason to end its cover, and to take no other.
pub(super) async fn await_bar(slot: &Arc<Slot>) -> Result<()> {
    // A cover that is just being taken is on record once the chat can be opened.
    drop(slot.open().await);
    let barred = slot.until(|summary| summary.covered.is_none());
    tokio::time::timeout(BAR_WAIT, barred).await.map_err(|_| {
        Code::InDoubt
            .error("the chat's standby does not answer, and only it can end the chat's cover")
            .hint("try again when it does; if it is gone, run `tote move CHAT here --take-back` once the chat has paused")
    })?;
    match slot.peek(Summary::is_away) {
        true => Err(Refusal::NotHere.into()),
        false => Ok(()),
    }
}

/// Has the chat's replica deleted, unless it is on the machine `except`.
pub(in crate::moves) async fn drop_replica(
    links: &Links,
    slot: &Arc<Slot>,
    except: Option<&MachineId>,
) {
    let standby = slot.peek(|summary| summary.local.replicated_to.clone());
    let Some(standby) = standby.filter(|standby| Some(standby) != except) else { return };
    if let Some(link) = links.with_id(&standby) {
        link.remove_copy(slot.id.clone()).await;
    }
    let _ = slot.change_local(|local| local.replicated_to = None).await;
}
