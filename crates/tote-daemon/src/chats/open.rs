//! The one way to change a chat: lock it, give the state machine an input, commit the step's
//! records, and only then perform its effects.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::OwnedMutexGuard;
use tote_agents::env::{Env, without_markers};
use tote_core::chat::{Chat, Effect, Refusal, Step};
use tote_core::transfer::{Custody, extended};
use tote_core::{MachineId, Moment, Record, Seq, Settings, Status};
use tote_rpc::api::{ChatView, Surroundings};
use tote_rpc::{Code, Context, Error, Result};

use super::agent::{Running, Spare};
use super::timer::Alarm;
use super::{CHATS, Local, Slot, Summary, gone, in_doubt, notice};
use crate::now;
use crate::store::tables;

/// How long a request waits for a move's pause to end.
const PAUSE_WAIT: Duration = Duration::from_secs(600);
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

/// More for the step's transaction.
pub(crate) type Extra = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;

#[derive(Default)]
pub(super) struct State {
    chat: Option<Chat>,
    /// What the state machine has decided and the store has not taken yet.
    unsaved: Step,
    /// From the local client that last prompted the chat. SECRETS-STAY: it is only ever in memory.
    pub surroundings: Surroundings,
    /// The environment of its latest agent, which says where that agent keeps its sessions.
    pub agent_env: Option<Env>,
    pub running: Option<Running>,
    pub spare: Option<Spare>,

    pub alarm: Alarm,
}

impl State {
    pub(super) fn has_agent(&self) -> bool {
        self.running.is_some()
    }
}

/// A chat that is locked and folded.
pub(crate) struct Open {
    pub(super) slot: Arc<Slot>,
    pub(super) state: OwnedMutexGuard<State>,
    /// Saved with the next commit.
    pub local: Local,
}

impl Slot {
    pub(crate) async fn open(self: &Arc<Self>) -> Result<Open> {
        let mut open = self.lock().await?;
        let rules = self.here.config.get().rules();
        if let Some(chat) = &mut open.state.chat {
            chat.set_rules(rules);
            return Ok(open);
        }
        let id = self.id.clone();
        let Summary { tip, custody, covered, .. } = self.summary();
        let history = self.here.store.read(move |db| tables::history(db, &id)).await?;
        let history =
            history.ok_or_else(|| Code::Failed.error("the chat's log has no beginning"))?;
        open.state.chat = Some(Chat::open(history, tip.seq, custody, rules).under(covered));
        Ok(open)
    }

    async fn lock(self: &Arc<Self>) -> Result<Open> {
        let state = self.state.clone().lock_owned().await;
        let local = self
            .peek(|summary| (!summary.removed).then(|| summary.local.clone()))
            .ok_or_else(gone)?;
        Ok(Open { slot: self.clone(), state, local })
    }

    /// Gives an empty slot its first records.
    pub(crate) async fn create(
        self: &Arc<Self>,
        settings: Settings,
        past: impl FnOnce(&mut Chat, Moment),
    ) -> Result<()> {
        let mut open = self.lock().await?;
        past(
            open.state.chat.insert(Chat::create(settings, self.here.config.get().rules(), now())),
            now(),
        );
        open.commit(None).await
    }

    pub(crate) async fn surroundings(&self) -> Surroundings {
        self.state.lock().await.surroundings.clone()
    }

    /// For its next agent.
    pub(crate) async fn surround(&self, held: Surroundings) {
        self.state.lock().await.surroundings =
            Surroundings { env: held.env.map(without_markers), ..held };
    }

    /// Runs a request. One that meets a move's pause waits, unacknowledged, for its end. Under a
    /// cover it also waits for the standby, even if it added no record: an earlier one may have
    /// done its work.
    pub(crate) async fn command<T>(
        self: &Arc<Self>,
        env: Option<Env>,
        mut request: impl FnMut(&mut Chat, Moment) -> Result<T, Refusal>,
    ) -> Result<T> {
        loop {
            let mut open = self.open().await?;
            open.set_env(env.clone());
            let outcome = open.attempt(None, &mut request).await?;
            let answer = open.chat().pending_answer();
            drop(open);
            match outcome {
                Ok(value) => return self.await_standing(answer).await.map(|()| value),
                Err(Refusal::Frozen) => self.await_thaw().await?,
                Err(Refusal::Moving) => {}
                Err(refusal) => return Err(refusal.into()),
            }
            let status = |summary: &Summary| summary.view().map(|view| view.status).ok();
            let paused = self.until(|summary| status(summary) != Some(Status::Moving));
            tokio::time::timeout(PAUSE_WAIT, paused).await.map_err(|_| Refusal::Moving)?;
            if self.peek(|summary| status(summary) == Some(Status::InDoubt) && !summary.is_frozen())
            {
                return Err(in_doubt(self.view()?.name));
            }
        }
    }

    /// Tells the chat of something that has happened. That cannot be taken back, so with a full
    /// disk this waits, and so does whatever feeds it.
    pub(crate) async fn observe(self: &Arc<Self>, input: impl FnOnce(&mut Open, Moment)) {
        let mut input = Some(input);
        loop {
            let committed = match self.open().await {
                Ok(mut open) => {
                    if let Some(input) = input.take() {
                        input(&mut open, now());
                    }
                    open.commit(None).await
                }
                Err(error) => Err(error),
            };
            match committed {
                Err(error) if error.code != Code::NotFound => {
                    tracing::error!("chat {}: {error}", self.id)
                }
                _ => return,
            }
            tokio::time::sleep(FULL_DISK_RETRY).await;
        }
    }

    /// Commits what has been done to the chat so far.
    pub(crate) async fn flush(self: &Arc<Self>) {
        self.observe(|_, _| ()).await;
    }

    /// Changes only the facts about this machine, so the log is not read and may be empty.
    pub(crate) async fn change_local(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Local),
    ) -> Result<()> {
        let mut open = self.lock().await?;
        let mut summary = self.summary();
        change(&mut summary.local);
        open.save(summary, Vec::new(), None).await
    }

    /// Leaves a read-only copy of the log up to `kept`, from where `owner` has gone on with it.
    pub(crate) async fn rewind(self: &Arc<Self>, kept: Seq, owner: MachineId) -> Result<()> {
        let mut open = self.lock().await?;
        let id = self.id.clone();
        let same_id = self.id.clone();
        let summary = Summary {
            tip: self.here.store.read(move |db| tables::tip_at(db, &id, kept)).await?,
            custody: Custody::Away { owner },
            covered: None,
            needs_recovery: false,
            ..self.summary()
        };
        let cut: Extra = Box::new(move |db| tables::delete_after(db, &same_id, kept));
        open.save(summary, Vec::new(), Some(cut)).await?;
        *open.state = State { surroundings: open.state.surroundings.clone(), ..State::default() };
        Ok(())
    }

    /// Appends the owner's records to our read-only copy.
    pub(crate) async fn extend_copy(self: &Arc<Self>, texts: Vec<String>) -> Result<()> {
        let mut open = self.lock().await?;
        let mut summary = self.summary();
        let mut lines = Vec::new();
        for text in texts {
            // A line break in it would pass for two records, here and in every viewer.
            let record = Record::parse(if text.contains(['\n', '\r']) { "" } else { &text })
                .context("a record of the log that came")?;
            summary.custody = extended(&summary.custody, summary.tip.seq, &record)?;
            lines.push(summary.tip.advance(&record, text));
        }
        summary.transfer = None;
        open.state.chat = None;
        open.save(summary, lines, None).await
    }
}

impl Open {
    pub(crate) fn chat(&mut self) -> &mut Chat {
        self.state.chat.as_mut().expect("an open chat is folded")
    }

    pub(crate) fn set_env(&mut self, env: Option<Env>) {
        if let Some(env) = env {
            self.state.surroundings.env = Some(without_markers(env));
        }
    }

    /// For the next agent, before that agent's own settings.
    pub(crate) fn client_env(&self) -> Option<Env> {
        self.state.surroundings.env.clone()
    }

    /// ACKED-IS-KEPT: if the store does not take the step, the input never happened.
    pub(crate) async fn attempt<T, E>(
        &mut self,
        extra: Option<Extra>,
        input: impl FnOnce(&mut Chat, Moment) -> Result<T, E>,
    ) -> Result<Result<T, E>> {
        if !self.state.unsaved.records.is_empty() {
            self.commit(None).await?;
        }
        let before = self.chat().clone();
        if self.local.forked {
            let name = self.slot.here.chats.free_name(&before.history().settings.name);
            self.chat().displace(name);
        }
        let outcome = input(self.chat(), now());
        if outcome.is_ok()
            && let Err(error) = self.commit(extra).await
        {
            self.state.chat = Some(before);
            self.state.unsaved = Step::default();
            return Err(error);
        }
        Ok(outcome)
    }

    /// [`Open::attempt`] for an input that the chat cannot refuse.
    pub(crate) async fn apply(
        &mut self,
        extra: Option<Extra>,
        input: impl FnOnce(&mut Chat, Moment),
    ) -> Result<()> {
        let never_refused = |chat: &mut Chat, now| {
            input(chat, now);
            Ok(())
        };
        self.attempt(extra, never_refused).await?
    }

    async fn commit(&mut self, extra: Option<Extra>) -> Result<()> {
        let Step { records, effects, .. } = self.chat().take_step();
        self.state.unsaved.records.extend(records);
        self.state.unsaved.effects.extend(effects);

        let before = self.slot.view().ok();
        let mut summary = self.summarise();
        let lines = self
            .state
            .unsaved
            .records
            .iter()
            .map(|record| summary.tip.advance(record, record.to_line()))
            .collect();
        self.save(summary, lines, extra).await?;
        if !self.state.unsaved.records.is_empty() {
            let _ = self.slot.here.grown.send(self.slot.id.clone());
        }

        let Step { records, effects, .. } = std::mem::take(&mut self.state.unsaved);
        for effect in effects {
            self.perform(effect);
        }
        self.set_alarm();
        notice::consider(&self.slot, before, &records);
        Ok(())
    }

    async fn save(
        &mut self,
        mut summary: Summary,
        lines: Vec<tables::Line>,
        extra: Option<Extra>,
    ) -> Result<(), Error> {
        let stored = summary.clone();
        let cover = |summary: &Summary| {
            summary.covered.as_ref().map(|covered| (covered.cover.id.clone(), covered.given_up))
        };
        let unchanged = self.slot.peek(|old| {
            old.custody == stored.custody
                && old.local == stored.local
                && cover(old) == cover(&stored)
        });
        // What else a summary holds follows from the log, or is of no use to the next daemon.
        if !(unchanged && lines.is_empty() && extra.is_none()) {
            let write = move |db: &Connection| {
                tables::append(db, &stored.id, &lines)?;
                CHATS.put(db, &stored.id, &stored)?;
                extra.map_or(Ok(()), |extra| extra(db))
            };
            self.slot.here.store.write(write).await?;
        }
        self.slot.summary.send_modify(|old| {
            summary.attended = old.attended;
            summary.replication = std::mem::take(&mut old.replication);
            for record in &self.state.unsaved.records {
                summary.replication.progress.on_record(record);
            }
            *old = summary;
        });
        // A freezer that cannot be told keeps its earlier deadline, and no more renewals go out.
        if let Err(error) = self.slot.instruct_freezer() {
            tracing::error!("chat {}: {error}", self.slot.id);
        }
        Ok(())
    }

    fn summarise(&mut self) -> Summary {
        let (pid, tmux) = self
            .state
            .running
            .as_ref()
            .map(|running| (running.pid, running.tmux.clone()))
            .unwrap_or_default();
        let old = self.slot.summary();
        let local = self.local.clone();
        let chat = self.chat();
        let history = chat.history();

        let ids = |only_held: bool| {
            history.queue().iter().filter(|p| p.held || !only_held).map(|p| p.id.clone()).collect()
        };
        let view = ChatView {
            status: chat.status(),
            queue: ids(false),
            pending: history.pending.clone(),
            resume_at: chat.resume_at(),
            pid,
            tmux,
            turn: history.running().cloned(),
            held: ids(true),
            busy: chat.is_busy(),
            last_outcome: history.last_outcome,
            session_id: history.session.clone(),
            resume: history.resume,
            released: history.released,
            jobs: history.jobs.clone(),
            waiting_for: chat.waiting_for().map(String::from),
            own_ui_left: history.own_ui_left,
            usage: history.tally.usage,
            allowance: chat.allowance(),
            quiet_since: history.quiet.as_ref().map(|quiet| quiet.since),
            quiet_in: history.quiet.as_ref().and_then(|quiet| quiet.tool.clone()),
            retrying: history.retrying.clone(),
            ..ChatView::idle(old.id.clone(), history.settings.clone())
        };
        let owned = *chat.custody() == Custody::Owned;
        Summary {
            custody: chat.custody().clone(),
            // The far side writes the rest of a copy's log, and must not raise its own ceiling.
            view: if owned { Some(view) } else { old.view.clone() },
            transfer: chat.transfer().cloned(),
            needs_recovery: chat.needs_recovery(),
            covered: chat.covered().cloned(),
            local: Local {
                forked: local.forked && (!owned || chat.covered().is_some()),
                replica: local.replica.filter(|_| !owned),
                ..local
            },
            ..old
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::StartAgent { resume } => self.start_agent(resume),
            effect => {
                if let Some(running) = &self.state.running {
                    running.order(effect);
                }
            }
        }
    }
}
