//! `tote standby`: switching a folder's standby on or off.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tote_core::chat::Refusal;
use tote_core::standby::runs_on_for;
use tote_core::{MachineId, Policy};
use tote_rpc::api::{self, HERE, StandbySet};
use tote_rpc::{Code, Result};

use super::owner::Standbys;
use crate::blocking;
use crate::chats::{Choice, ChosenStandby, Local, Replication, SetupCheck, Slot, Summary};
use crate::replicas::covers::{await_bar, drop_replica};
use crate::replicas::folder_chats::sharing;
use crate::replicas::words::folder_error;
use crate::route::{self, Caller};

impl Standbys {
    pub(crate) async fn choose(
        self: &Arc<Self>,
        caller: &Caller,
        request: api::Standby,
    ) -> Result<StandbySet> {
        self.links.remember_env(request.env.as_ref());
        let chat = match self.any_chat_in(&request.chat) {
            Some(chat) => chat,
            None if request.machine.is_none() && Path::new(&request.chat).is_absolute() => {
                let root = self.here.root_of(&request.chat).await?;
                return self
                    .set_for_folder(&root, Choice::Off)
                    .await
                    .map(|()| self.report(&[], Vec::new()));
            }
            None => request.chat,
        };
        let view = route::on_owner(caller, api::Show { chat }).await?;
        let slot = self.here.chats.get(&view.id).filter(|slot| slot.peek(Summary::is_listed));
        let slot = slot.filter(|_| view.machine == HERE).ok_or_else(|| {
            Code::Usage
                .error(format!(
                    "{} is on {}, and a standby serves chats that are here",
                    view.name, view.machine
                ))
                .hint(format!("`tote move {} here` brings it", view.name))
        })?;
        let root = self.here.root_of(&view.cwd).await?;
        let mut others = self.here.chats.listed_in(&root);
        others
            .retain(|other| other.id != slot.id && !other.peek(|summary| summary.local.temporary));
        let chats = [vec![slot.clone()], sharing(&root, others).await?].concat();
        let mut uncovered = Vec::new();
        let choice = match request.machine {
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
                let api::Standby {
                    cwd, takeover, stay, include, policy, anyway, setup, yes, ..
                } = request;
                self.here.choose_setup(&root, setup, yes).await?;
                self.here.wanted_setup(&root).await?;
                let records = self.here.records(&root);
                let remember = move || {
                    records.include(&include)?;
                    if yes { records.mark_as_meant() } else { Ok(()) }
                };
                blocking(move || remember().map_err(folder_error)).await?;
                let chosen = ChosenStandby {
                    machine,
                    cwd,
                    takeover_on: takeover,
                    stay,
                    policy,
                    anyway,
                    is_the_default: false,
                };
                let choice = Choice::On { chosen };
                uncovered = self.switch_on(&chats, &choice).await?;
                uncovered.extend(would_wait(&chats, policy));
                choice
            }
            None => {
                try_join_all(chats.iter().map(|slot| self.switch_off(slot))).await?;
                Choice::Off
            }
        };
        self.set_for_folder(&root, choice).await?;
        Ok(self.report(&chats, uncovered))
    }

    /// For the folder's later chats, for those that are away, and for its worktrees.
    async fn set_for_folder(self: &Arc<Self>, root: &Path, choice: Choice) -> Result<()> {
        self.here.standby_choices.set(root, choice).await?;
        let away = self.here.chats.matching(|summary| summary.is_away() && summary.works_in(root));
        for slot in sharing(root, away).await? {
            slot.change_local(|local| local.standby = None).await?;
        }
        self.reconsider();
        let covered = self.here.chats.matching(|summary| {
            let is_made_from_it =
                summary.local.worktree_from.as_ref().is_some_and(|from| from.starts_with(root));
            summary.covered.is_some() && (is_made_from_it || summary.works_in(root))
        });
        let ending = covered
            .iter()
            .filter(|slot| slot.peek(|summary| slot.chosen_standby(summary).is_none()));
        try_join_all(ending.map(await_bar)).await?;
        self.pools.look_again();
        Ok(())
    }

    fn report(&self, chats: &[Arc<Slot>], uncovered: Vec<String>) -> StandbySet {
        let config = self.here.config.get();
        let takeover_after = config.standby.takeover_after;
        let chosen =
            chats.first().and_then(|slot| slot.peek(|summary| slot.chosen_standby(summary)));
        let replication = chats.first().map(|slot| slot.summary().replication).unwrap_or_default();
        StandbySet {
            chats: chats.iter().filter_map(|slot| slot.view().ok()).collect(),
            cwd: replication.cwd,
            pauses_after_ms: runs_on_for(takeover_after).as_millis() as u64,
            takeover_after_ms: takeover_after.as_millis() as u64,
            takeover: chosen.as_ref().map(|chosen| chosen.takeover_on(&config)).unwrap_or_default(),
            comes_home: config.standby.come_home && chosen.is_some_and(|chosen| !chosen.stay),
            warnings: [
                replication.warnings,
                replication.news,
                Vec::from_iter(replication.setup_warning),
                uncovered,
            ]
            .concat(),
        }
    }

    /// If `spec` is a folder, the id of a chat in it. They all get the same standby, so any will
    /// do.
    fn any_chat_in(&self, spec: &str) -> Option<String> {
        let listed =
            self.here.chats.matching(|summary| summary.is_listed() && !summary.local.temporary);
        let around = listed
            .iter()
            .filter_map(|slot| slot.view().ok())
            .filter(|view| Path::new(spec).starts_with(&view.cwd));
        around
            .max_by_key(|view| (view.cwd.len(), view.busy, Reverse(view.name.clone())))
            .map(|view| view.id.to_string())
    }

    /// The first chat is tried before the others follow, and keeps its old choice if that fails.
    /// Returns a warning for each other chat that the standby cannot take.
    async fn switch_on(
        self: &Arc<Self>,
        chats: &[Arc<Slot>],
        choice: &Choice,
    ) -> Result<Vec<String>> {
        let first = &chats[0];
        let others = &chats[1..];
        let (before, chosen_before) =
            first.peek(|summary| (summary.local.standby.clone(), first.chosen_standby(summary)));
        if first.peek(Summary::is_frozen) {
            return Err(Refusal::Frozen.into());
        }
        if let Err(error) = self.try_out(first, choice).await {
            let has_a_checkpoint =
                first.peek(|summary| summary.replication.progress.checkpoint().is_some());
            let is_cut_off = error.code == Code::Unreachable && !has_a_checkpoint;
            let give_up = |local: &mut Local| {
                local.standby = before;
                // What has come serves the next try.
                if local.replicated_to.take_if(|_| is_cut_off && chosen_before.is_none()).is_some()
                {
                    local.note_as_offered();
                }
            };
            first.change_local(give_up).await?;
            if chosen_before.is_none() && await_bar(first).await.is_ok() {
                drop_replica(&self.links, first, None).await;
            }
            if error.code == Code::Unreachable && error.hint.is_none() {
                return Err(error.hint("run it again when `tote machine ls` shows the machine"));
            }
            return Err(error);
        }
        let outcomes = join_all(others.iter().map(|slot| self.try_out(slot, choice))).await;
        let warning = |(slot, outcome): (&Arc<Slot>, Result<()>)| {
            Some(format!(
                "{} is uncovered: {}",
                slot.view().ok()?.name,
                outcome.err()?.in_one_line()
            ))
        };
        Ok(others.iter().zip(outcomes).filter_map(warning).collect())
    }

    /// Returns once the standby has the chat's replica and has made its checks.
    async fn try_out(self: &Arc<Self>, slot: &Arc<Slot>, choice: &Choice) -> Result<()> {
        let chosen_before = slot.peek(|summary| slot.chosen_standby(summary));
        slot.change_local(|local| local.standby = Some(choice.clone())).await?;
        let is_in_order = |summary: &Summary| {
            slot.is_covered(summary) && summary.replication.trouble.all().next().is_none()
        };
        if !slot
            .peek(|summary| is_in_order(summary) && slot.chosen_standby(summary) == chosen_before)
        {
            slot.change_replication(|replication| {
                replication.attempt += 1;
                replication.is_outdated = true;
            });
        }
        slot.change_replication(|replication| {
            replication.setup_check = SetupCheck::AskedFor;
            replication.setup_warning = None;
        });
        self.replicate(slot);
        let place = slot
            .peek(|summary| slot.chosen_standby(summary))
            .map(|chosen| format!("on {}", chosen.machine));
        let failed_setup = |known: &Replication| known.setup.as_ref()?.failure(place.as_ref()?);
        let verdict = |summary: &Summary| {
            let replication = Some(&summary.replication).filter(|known| !known.is_outdated);
            match replication.map(|known| (known.trouble.all().next(), known)) {
                _ if slot.chosen_standby(summary).is_none() => Some(Err(Refusal::NotHere.into())),
                _ if summary.replication.moves > 0 => Some(Err(Refusal::Moving.into())),
                _ if summary.is_frozen() => Some(Err(Refusal::Frozen.into())),
                Some((Some(error), _)) => Some(Err(error.clone())),
                Some((None, known)) if known.setup_check != SetupCheck::Done => None,
                Some((None, known)) if let Some(failure) = failed_setup(known) => {
                    Some(Err(failure))
                }
                Some((None, known)) if known.is_checked => {
                    let is_current = !known.progress.lacks_records() && !summary.has_work();
                    (is_current || slot.is_covered(summary)).then_some(Ok(()))
                }
                Some(_) | None => None,
            }
        };
        let mut outcome = None;
        slot.until(|summary| {
            outcome = verdict(summary);
            outcome.is_some()
        })
        .await;
        outcome.unwrap_or(Err(Refusal::NotHere.into()))
    }

    async fn switch_off(&self, slot: &Arc<Slot>) -> Result<()> {
        end_cover_for_good(slot).await?;
        slot.change_local(|local| local.standby = Some(Choice::Off)).await?;
        drop_replica(&self.links, slot, None).await;
        Ok(())
    }

    /// Before a machine is removed, which would then take our silence for a sleep. A cover that it
    /// does not bar stays in doubt.
    pub(crate) async fn withdraw_from(&self, machine: &MachineId) {
        let is_covered_by_it = |summary: &Summary| {
            summary.covered.as_ref().is_some_and(|covered| covered.cover.standby == *machine)
                && !summary.is_frozen()
        };
        let covered = self.here.chats.matching(is_covered_by_it);
        join_all(covered.iter().map(|slot| self.switch_off(slot))).await;
    }
}

/// A warning, if an agent there would have to ask before it ran a command.
fn would_wait(chats: &[Arc<Slot>], policy_there: Option<Policy>) -> Option<String> {
    let policies =
        chats.iter().filter_map(|slot| Some(policy_there.unwrap_or(slot.view().ok()?.policy)));
    let asking = policies.into_iter().find(|policy| policy.decide("execute").is_none())?;
    Some(format!(
        "with the policy {asking}, a command that the agent's own rules do not allow waits there \
         for your answer; `--policy all` lets it run"
    ))
}

/// After this no standby brings the chat back. If the standby does not answer, all stays as it was.
pub(crate) async fn end_cover_for_good(slot: &Arc<Slot>) -> Result<()> {
    let (before, has_standby) = slot.peek(|summary| {
        (
            summary.local.standby.clone(),
            summary.covered.is_some() || slot.chosen_standby(summary).is_some(),
        )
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
