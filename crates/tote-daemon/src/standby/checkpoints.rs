//! When a chat's session and folder go to its standby.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tote_core::standby::{Outflow, Stage};
use tote_core::{Moment, Settings};
use tote_rpc::api::ChatView;
use tote_rpc::{Code, Reason, Result};

use super::calls::retry_delay;
use super::owner::Standbys;
use super::replicator::Replicator;
use super::sender::ChatSender;
use crate::chats::{ChosenStandby, SetupCheck, Summary};
use crate::replicas::covers::drop_replica;
use crate::{lock, now};

/// An agent may write a tool's result to its session only after it has reported it, and to a new
/// file or a database.
const FOLLOW_UP_AFTER: Duration = Duration::from_millis(500);
/// A long tool call or a job changes files, and no record says so.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// That takes only one call to the system for each of its files.
const LOOK_AT_SESSION_EVERY: Duration = Duration::from_millis(250);
/// Those looks rest at least this many times as long as they take.
const REST_FACTOR: u32 = 5;
/// Nothing tells of a session's new files, or of a change to the person's rules.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);
const LOOK_AT_OUTFLOW_EVERY: Duration = Duration::from_millis(100);
/// An idle chat then frees the folder's listing on both machines, and lets the link close.
const KEEP_OPEN_FOR: Duration = Duration::from_secs(30);
/// Git may hold a lock, or a file may go as it is read, so a first failure is no news.
const QUIET_FAILURES: u32 = 2;

impl Replicator {
    pub(super) async fn send_checkpoints(&self, chosen: &ChosenStandby) -> Infallible {
        if chosen.is_the_default {
            // The person has not asked for this folder, which may only have been looked at.
            self.slot
                .until(|summary| summary.has_work() || summary.local.replicated_to.is_some())
                .await;
        }
        let mut sender = None;
        let mut failures = 0;
        let mut was_due = true;
        // Checkpoints go by the watcher, so they must not put off the look that checks on it.
        let mut next_look = Instant::now() + LOOK_EVERY;
        loop {
            // A frozen chat may have been taken over, and its files must not follow it.
            self.slot.until(|summary| !summary.is_frozen() || wants_last_checkpoint(summary)).await;
            let outcome = self.checkpoint(chosen, &mut sender).await;
            if outcome.as_ref().is_err_and(|error| error.is(Reason::Forked)) {
                sender = None;
            }
            match outcome {
                Ok(settings) => {
                    failures = 0;
                    was_due =
                        self.await_next(&settings, &mut sender, was_due, &mut next_look).await;
                }
                Err(error) if failures < QUIET_FAILURES && error.code != Code::Unreachable => {
                    sleep(retry_delay(&error, failures)).await;
                    failures += 1;
                }
                Err(error) => {
                    let trouble = Some(error.clone());
                    self.slot
                        .change_replication(|replication| replication.trouble.checkpoint = trouble);
                    self.rest_after(&error, failures).await;
                    failures += 1;
                }
            }
        }
    }

    /// Returns whether something has called for the next checkpoint, and not only the time.
    async fn await_next(
        &self,
        settings: &Settings,
        sender: &mut Option<ChatSender>,
        was_due: bool,
        next_look: &mut Instant,
    ) -> bool {
        let is_quiet = !was_due && !self.slot.peek(Summary::has_work);
        let rest = match (was_due, is_quiet) {
            (true, _) => FOLLOW_UP_AFTER,
            (false, true) => KEEP_OPEN_FOR,
            (false, false) => CHECKPOINT_EVERY,
        };
        let watched = sender.as_ref().filter(|_| !is_quiet);
        let due = || self.slot.until(|summary| is_due(summary, settings));
        tokio::select! {
            () = due() => return true,
            never = self.look_for_changes(watched, next_look) => match never {},
            () = sleep(rest) => {}
        }
        if is_quiet {
            sender.take();
            due().await;
        }
        is_quiet
    }

    /// COVERED-IS-TRUE: raises the lag for a change that no record tells of.
    async fn look_for_changes(
        &self,
        sender: Option<&ChatSender>,
        next_look: &mut Instant,
    ) -> Infallible {
        let Some(sender) = sender else { return std::future::pending().await };
        let look_at_session = async || {
            if sender.session_has_changed().await {
                self.slot
                    .change_replication(|replication| replication.progress.on_look(true, now()));
            }
        };
        let look_at_folder = async || {
            let began = now();
            let has_changed = sender.folder.has_changes().await;
            self.slot
                .change_replication(|replication| replication.progress.on_look(has_changed, began));
        };
        let mut next_at_session = Instant::now() + LOOK_AT_SESSION_EVERY;
        tokio::select! {
            never = repeat(&mut next_at_session, LOOK_AT_SESSION_EVERY, look_at_session) => never,
            never = repeat(next_look, LOOK_EVERY, look_at_folder) => never,
        }
    }

    /// For a checkpoint that is under way.
    async fn note_slowness(&self, outflow: &Mutex<Outflow>, began: Moment) -> Infallible {
        loop {
            sleep(LOOK_AT_OUTFLOW_EVERY).await;
            let outflow = *lock(outflow);
            self.slot.change_replication(|it| it.progress.on_outflow(outflow, began, now()));
        }
    }

    /// Returns the settings that the replica has.
    async fn checkpoint(
        &self,
        chosen: &ChosenStandby,
        sender: &mut Option<ChatSender>,
    ) -> Result<Settings> {
        let slot = &self.slot;
        // The person may change it and shut the lid with no command. The next reports a mistake.
        let _ = slot.here.config.refresh();
        let sender = match sender {
            Some(sender) => sender,
            None => sender.insert(self.join_standby(chosen.clone()).await?),
        };
        let standby = self.standbys.link_for(chosen, &slot.summary())?.connection().await?;
        let began = now();
        let is_last = slot.peek(wants_last_checkpoint);
        let outflow = sender.outflow.clone();
        let sent = tokio::select! {
            sent = sender.checkpoint(standby) => sent,
            never = self.note_slowness(&outflow, began) => match never {},
        };
        let sent = sent.inspect_err(|_| {
            slot.change_replication(|replication| replication.progress.on_failed_checkpoint());
        })?;
        if sent.calls_for_checks
            && slot.peek(|summary| summary.replication.progress.checkpoint().is_some())
        {
            self.check_again.notify_one();
        }
        slot.change_replication(|replication| {
            replication.progress.on_checkpoint(sent.seq, began);
            replication.progress.on_look(sent.is_stale, began);
            replication.trouble.checkpoint = None;
            if sent.calls_for_setup && replication.setup_check != SetupCheck::AskedFor {
                replication.setup_check = SetupCheck::Due;
            }
            replication.cwd = Some(sent.cwd);
            replication.warnings = sent.warnings;
            if !sent.news.is_empty() {
                replication.news = sent.news.clone();
            }
            if is_last && replication.hand_over == Stage::WantsCheckpoint {
                replication.hand_over = Stage::HasCheckpoint;
            }
        });
        for warning in sent.news {
            self.warn(warning).await;
        }
        Ok(sent.settings)
    }

    async fn join_standby(&self, mut chosen: ChosenStandby) -> Result<ChatSender> {
        let slot = &self.slot;
        let Standbys { links, pools, replicas, senders, .. } = &*self.standbys;
        let cwd = PathBuf::from(slot.view()?.cwd);
        let root = slot.here.root_of(&cwd).await?;
        if chosen.is_the_default && !root.join(".git").exists() {
            let problem = format!(
                "{} is no git repository, so it is not copied unasked",
                slot.here.with_tilde(&root)
            );
            let hint = format!("`tote standby . {}` in it asks for that", chosen.machine);
            return Err(Code::Refused.error(problem).hint(hint));
        }
        // It keeps the pool's machine until `replicated_to` does.
        let mut in_use = None;
        let link = match pools.named(&chosen.machine) {
            Some(pool) => {
                chosen.cwd = pools.place(chosen.cwd, &root, &cwd)?;
                in_use.insert(pools.member_for(&pool, &root, |_| ()).await?).link.clone()
            }
            None => links.named(chosen.machine.as_str())?,
        };
        self.meet_fork(&link).await?;
        drop_replica(links, slot, Some(&link.id())).await;
        slot.change_local(|local| local.replicated_to = Some(link.id())).await?;
        let folder = senders.of((root.clone(), link.id()));
        Ok(ChatSender::new(replicas, folder, slot, chosen, root, link.id()))
    }
}

async fn repeat<F: Future>(
    next: &mut Instant,
    period: Duration,
    look: impl Fn() -> F,
) -> Infallible {
    loop {
        sleep_until(*next).await;
        let began = Instant::now();
        look().await;
        *next = Instant::now() + period.max(began.elapsed() * REST_FACTOR);
    }
}

fn wants_last_checkpoint(summary: &Summary) -> bool {
    summary.replication.hand_over == Stage::WantsCheckpoint
}

fn is_due(summary: &Summary, settings_sent: &Settings) -> bool {
    summary.replication.progress.lacks_files()
        || wants_last_checkpoint(summary)
        || summary.view.as_ref().map(ChatView::settings).as_ref() != Some(settings_sent)
}
