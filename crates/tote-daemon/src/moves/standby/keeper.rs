//! The owner's task for one chat that has a standby. Its parts run side by side, and tell each
//! other what they know through the chat's [`Replication`].

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tote_agents::uptime;
use tote_core::standby::TakeoverOn;
use tote_core::{Host, Name};
use tote_rpc::{Code, Error, Result};

use super::{Standbys, call, will_pass};
use crate::chats::{Replication, SetupCheck, Slot, Summary, Wish};
use crate::moves::protocol::CheckReplica;
use crate::now;

/// A login on the standby may have lapsed.
const CHECK_EVERY: Duration = Duration::from_secs(600);
/// The runtime's clock stands still while the machine sleeps.
const LOOK_AT_DEADLINE_EVERY: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const RETRY_OUTAGE_EVERY: Duration = Duration::from_secs(5);
const RETRY_REFUSAL_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Keeper {
    pub standbys: Arc<Standbys>,
    pub slot: Arc<Slot>,
    /// Something has changed that the standby's checks depend on.
    pub check_again: Notify,
}

/// What a replica is made for. When any of it changes, the replica begins afresh.
#[derive(Clone, PartialEq)]
struct Purpose {
    wish: Wish,
    cwd: String,
    agent: Name,
    host: Host,
    attempt: u32,
}

impl Keeper {
    pub(super) fn new(standbys: Arc<Standbys>, slot: Arc<Slot>) -> Keeper {
        Keeper { standbys, slot, check_again: Notify::new() }
    }

    /// Returns once the chat has neither a standby nor a cover.
    pub(super) async fn run(self) {
        self.start_afresh();
        tokio::select! {
            () = self.keep_cover() => {}
            never = self.replicate() => match never {},
            never = self.freeze_at_deadline() => match never {},
            never = self.listen_for_closing() => match never {},
            never = self.prepare_for_merges() => match never {},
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
                boundary: end,
                ..Replication::default()
            };
            replication.log.raise(end, now());
            replication.files.raise(end, now());
        });
    }

    fn purpose(&self, summary: &Summary) -> Option<Purpose> {
        let view = summary.view.as_ref().filter(|_| summary.replication.moves == 0)?;
        Some(Purpose {
            wish: self.slot.wish(summary)?,
            cwd: view.cwd.clone(),
            agent: view.agent.clone(),
            host: view.host,
            attempt: summary.replication.attempt,
        })
    }

    async fn replicate(&self) -> Infallible {
        loop {
            let purpose = self.slot.peek(|summary| self.purpose(summary));
            let changed = self.slot.until(|summary| self.purpose(summary) != purpose);
            match &purpose {
                Some(Purpose { wish, .. }) => tokio::select! {
                    biased;
                    () = changed => {}
                    never = self.send_checkpoints(wish) => match never {},
                    never = self.keep_set_up(wish) => match never {},
                    never = self.keep_checking(wish) => match never {},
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
    async fn keep_checking(&self, wish: &Wish) -> Infallible {
        let slot = &self.slot;
        loop {
            slot.until(|summary| summary.replication.checkpoint.is_some() && !summary.is_frozen())
                .await;
            let asking = async {
                self.check_notice_of_sleep(wish)?;
                let standby = self.standbys.link_for(wish, &slot.summary())?.client().await?;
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

    fn check_notice_of_sleep(&self, wish: &Wish) -> Result<()> {
        let is_needed = wish.takeover_on(&self.slot.here.config.get()) == TakeoverOn::Sleep;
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

    /// Waits before another try. An idle chat tries again only once its log grows, unless it was a
    /// move that stood in the way.
    pub(super) async fn rest_after(&self, error: &Error, failures: u32) {
        let end = self.slot.peek(|summary| summary.tip.seq);
        sleep(retry_delay(error, failures)).await;
        if error.code == Code::Busy {
            return;
        }
        let is_worth_it = |summary: &Summary| {
            summary.has_work() || summary.tip.seq > end || self.slot.wish(summary).is_none()
        };
        self.slot.until(is_worth_it).await;
    }
}

pub(super) fn retry_delay(error: &Error, failures: u32) -> Duration {
    let longest = if will_pass(error) { RETRY_OUTAGE_EVERY } else { RETRY_REFUSAL_EVERY };
    longest.min(FIRST_RETRY * 2u32.pow(failures.min(10)))
}
