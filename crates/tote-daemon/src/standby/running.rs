//! Giving each chat that needs one a replicator, whose parts run side by side. They feed the core's
//! [`Progress`], and each does what the core makes of that.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tote_core::standby::{Progress, TakeoverOn};
use tote_core::transfer::Custody;
use tote_core::{Host, Name};
use tote_rpc::{Code, Result};

use super::calls::{call, retry_delay};
use super::late_writes::prepare_for_merges;
use super::owner::Standbys;
use super::replicator::Replicator;
use crate::chats::{ChosenStandby, Replication, SetupCheck, Slot, Summary, will_pass};
use crate::clock::uptime;
use crate::protocol::CheckReplica;
use crate::replicas::covers::drop_replica;
use crate::{lock, now};

/// A login on the standby may have lapsed.
const CHECK_EVERY: Duration = Duration::from_secs(600);
/// The runtime's clock stands still while the machine sleeps.
const LOOK_AT_DEADLINE_EVERY: Duration = Duration::from_millis(500);

/// What a replica is made for. When any of it changes, the replica begins afresh.
#[derive(Clone, PartialEq)]
struct Purpose {
    chosen: ChosenStandby,
    cwd: String,
    agent: Name,
    host: Host,
    takeover_after: Duration,
    attempt: u32,
}

impl Standbys {
    /// The config or a folder's choice has changed, so any chat may have gained or lost its
    /// standby.
    pub(super) fn reconsider(self: &Arc<Self>) {
        let replicated = lock(&self.replicated).clone();
        for slot in replicated.iter().filter_map(|id| self.here.chats.get(id)) {
            slot.wake_watchers();
        }
        self.replicate_those_at_work();
    }

    pub(super) fn replicate_those_at_work(self: &Arc<Self>) {
        for slot in self.here.chats.matching(|_| true) {
            if slot.peek(|summary| summary.covered.is_some() || summary.has_work())
                || has_an_unwanted_replica(&slot)
            {
                self.replicate(&slot);
            }
        }
    }

    /// Gives the chat a replicator, if it needs one and has none.
    pub(super) fn replicate(self: &Arc<Self>, slot: &Arc<Slot>) {
        let is_needed = has_a_standby(slot) || has_an_unwanted_replica(slot);
        if !is_needed || !lock(&self.replicated).insert(slot.id.clone()) {
            return;
        }
        self.has_a_replicator.send_replace(true);
        let standbys = self.clone();
        let slot = slot.clone();
        tokio::spawn(async move {
            let check_again = Notify::new();
            Replicator { standbys: standbys.clone(), slot: slot.clone(), check_again }.run().await;
            if has_an_unwanted_replica(&slot) {
                drop_replica(&standbys.links, &slot, None).await;
                standbys.pools.look_again();
            }
            lock(&standbys.replicated).remove(&slot.id);
            // It may have been needed again as it ended.
            if has_a_standby(&slot) {
                standbys.replicate(&slot);
            }
        });
    }
}

fn has_a_standby(slot: &Slot) -> bool {
    slot.peek(|summary| summary.covered.is_some() || slot.chosen_standby(summary).is_some())
}

/// A chat that is leaving or away has no standby either, but its replica may be where it lands.
fn has_an_unwanted_replica(slot: &Slot) -> bool {
    let has_one = slot.peek(|summary| {
        let is_ours =
            summary.custody == Custody::Owned && !summary.removed && !summary.local.forked;
        is_ours && summary.replication.moves == 0 && summary.local.replicated_to.is_some()
    });
    has_one && !has_a_standby(slot)
}

impl Replicator {
    /// Returns once the chat has neither a standby nor a cover.
    async fn run(self) {
        self.start_afresh();
        tokio::select! {
            () = self.keep_cover() => {}
            never = self.keep_replica() => match never {},
            never = self.freeze_at_deadline() => match never {},
            never = self.listen_for_closing() => match never {},
            never = prepare_for_merges(&self.standbys, &self.slot) => match never {},
            never = self.show_status() => match never {},
        }
        self.start_afresh();
        self.clear_status().await;
    }

    fn start_afresh(&self) {
        let end = self.slot.peek(|summary| summary.tip.seq);
        self.slot.change_replication(|replication| {
            let homecoming = replication.homecoming.take();
            let Replication { moves, attempt, is_going_to_sleep, setup_check, .. } = *replication;
            let setup_check =
                if setup_check == SetupCheck::AskedFor { setup_check } else { SetupCheck::Due };
            *replication = Replication {
                moves,
                attempt,
                is_going_to_sleep,
                setup_check,
                homecoming,
                progress: Progress::begin(end, now()),
                ..Replication::default()
            };
        });
    }

    fn purpose(&self, summary: &Summary) -> Option<Purpose> {
        let view = summary.view.as_ref().filter(|_| summary.replication.moves == 0)?;
        Some(Purpose {
            chosen: self.slot.chosen_standby(summary)?,
            cwd: view.cwd.clone(),
            agent: view.agent.clone(),
            host: view.host,
            takeover_after: self.slot.here.config.get().standby.takeover_after,
            attempt: summary.replication.attempt,
        })
    }

    async fn keep_replica(&self) -> Infallible {
        loop {
            let purpose = self.slot.peek(|summary| self.purpose(summary));
            let changed = self.slot.until(|summary| self.purpose(summary) != purpose);
            match &purpose {
                Some(Purpose { chosen, .. }) => tokio::select! {
                    biased;
                    () = changed => {}
                    never = self.send_checkpoints(chosen) => match never {},
                    never = self.keep_set_up(chosen) => match never {},
                    never = self.keep_checking(chosen) => match never {},
                },
                None => changed.await,
            }
            self.slot.change_replication(|replication| replication.is_outdated = true);
            self.slot.until(|summary| summary.covered.is_none()).await;
            self.start_afresh();
            // A removed chat meets every condition at once.
            tokio::task::yield_now().await;
        }
    }

    /// Has the standby make the checks of a move, now and whenever they may have gone stale.
    async fn keep_checking(&self, chosen: &ChosenStandby) -> Infallible {
        let slot = &self.slot;
        loop {
            slot.until(|summary| {
                summary.replication.progress.checkpoint().is_some() && !summary.is_frozen()
            })
            .await;
            let asking = async {
                self.check_notice_of_sleep(chosen)?;
                let standby = self.standbys.link_for(chosen, &slot.summary())?.connection().await?;
                call(&standby, &CheckReplica { chat: slot.id.clone() }).await
            };
            let failure = asking.await.err();
            let rest = failure.as_ref().map_or(CHECK_EVERY, |error| retry_delay(error, u32::MAX));
            if !failure.as_ref().is_some_and(will_pass) {
                slot.change_replication(|replication| {
                    replication.is_checked = failure.is_none();
                    replication.trouble.check = failure;
                });
            }
            let stale = async {
                sleep(rest).await;
                slot.until(|summary| summary.has_work() || !summary.replication.is_checked).await;
            };
            tokio::select! {
                () = stale => {}
                () = self.check_again.notified() => {}
            }
            if slot.peek(|summary| summary.replication.trouble.all().next().is_some()) {
                slot.until(Summary::has_work).await;
            }
        }
    }

    fn check_notice_of_sleep(&self, chosen: &ChosenStandby) -> Result<()> {
        let is_needed = chosen.takeover_on(&self.slot.here.config.get()) == TakeoverOn::Sleep;
        if is_needed && self.standbys.gets_no_notice_of_sleep.load(Ordering::Relaxed) {
            return Err(Code::Refused
                .error("this machine gives no notice of sleep")
                .hint("`tote standby` with --takeover silence needs none"));
        }
        Ok(())
    }

    /// The freezer stops the agent by itself. This stops the chat, and shows that it has.
    async fn freeze_at_deadline(&self) -> Infallible {
        let deadline = |summary: &Summary| summary.covered.as_ref()?.deadline();
        loop {
            let known = self.slot.peek(deadline);
            let changed = self.slot.until(|summary| deadline(summary) != known);
            match known.map(|deadline| deadline.since(uptime())) {
                Some(Duration::ZERO) => {
                    self.slot.observe(|open, _| open.chat().check_cover(uptime())).await;
                }
                Some(left) => drop(timeout(left.min(LOOK_AT_DEADLINE_EVERY), changed).await),
                None => changed.await,
            }
            tokio::task::yield_now().await;
        }
    }
}
