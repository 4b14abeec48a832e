//! What is due at the UI's keyboard, and the keys that answer and stop. Text goes by way of
//! [`super::typing`].

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::Value;
use tote_core::chat::{Effect, Ending, Fact};
use tote_core::transcript::said;
use tote_core::{Decision, Extras, PromptId, RequestId};

use super::tmux::Sight;
use super::{Composer, Reply, Terminal, pane_dir};

const RETRY: Duration = Duration::from_millis(100);
/// Two in quick succession open a menu.
const ESCAPE_AGAIN: Duration = Duration::from_secs(3);
const STEER_WAIT: Duration = Duration::from_secs(5);
/// A command that has started no work by then has had its effect.
const COMMAND_WAIT: Duration = Duration::from_secs(2);
/// Esc makes a UI start on a message that was waiting. It shows as busy between these times.
const COOLDOWN: Range<Duration> = Duration::from_millis(300)..Duration::from_secs(2);
const MESSAGES_WAITED: &str = "messages were waiting in the agent's UI as the turn was stopped; \
                               send again any that did not run";

#[derive(Default)]
pub(super) struct Pending {
    pub prompt: Option<Prompt>,
    steers: VecDeque<(PromptId, String, Instant)>,
    /// The turn is to end, and when Esc was last pressed for that.
    pub stop: Option<Option<Instant>>,
    /// The UI was given a message during this turn, and may hold it still.
    pub steered: bool,
    /// When such a turn, or what followed it, was stopped. No prompt goes in for a while.
    pub cooldown: Option<Instant>,
    /// A prompt of ours that was interrupted may be in the composer.
    pub sweep: bool,
    pub command_since: Option<Instant>,
    pub tool_since: Option<Instant>,
    tried: Option<Instant>,
    pub in_the_way: bool,
    /// When a draft was last seen. One that has gone may have been submitted, with its hook to
    /// come.
    pub draft_seen: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Prompt {
    pub id: PromptId,
    pub text: String,
    pub extras: Extras,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.prompt.is_none()
            && self.steers.is_empty()
            && self.stop.is_none()
            && self.cooldown.is_none()
    }

    /// A command of ours is the turn, and has a way of its own to end.
    pub(super) fn is_commanding(&self) -> bool {
        self.command_since.is_some() && self.stop.is_none()
    }

    pub(super) fn waits_for_keyboard(&self) -> bool {
        self.prompt.is_some() && self.in_the_way
    }

    pub(super) fn hear(&mut self, facts: &mut Vec<Fact>) {
        if self.cooldown.is_some() {
            // Words from after a stop would pass for the next prompt's reply.
            facts.retain(|fact| !matches!(fact, Fact::Output(update) if said(update).is_some()));
        }
        for fact in facts {
            match fact {
                // The chat puts its prompt back in the queue.
                Fact::Typed { .. } => self.prompt = None,
                Fact::ToolBegan { .. } => self.tool_since = Some(Instant::now()),
                Fact::TurnEnded(_) => {
                    self.steered &= self.stop.take().is_some();
                    self.cooldown = self.steered.then(Instant::now);
                    self.command_since = None;
                }
                _ => {}
            }
        }
    }
}

impl Terminal {
    pub(super) fn take(&mut self, effect: Effect) {
        self.pending.tried = None;
        match effect {
            // A turn that a person began has crossed with this order, and the chat will give it
            // again.
            Effect::Deliver { id, .. }
                if self.tracker.in_turn || self.tracker.last_delivered.as_ref() == Some(&id) => {}
            Effect::Deliver { id, text, extras, .. } => {
                let text = self.launch.agent.marked(text);
                self.pending.prompt = Some(Prompt { id, text, extras });
                self.pending.in_the_way = false;
            }
            Effect::Steer { id, text } => self.pending.steers.push_back((id, text, Instant::now())),
            Effect::Cancel if self.pending.prompt.take().is_some() => {
                self.facts.push(Fact::TurnEnded(Ending::Cancelled))
            }
            Effect::Cancel => self.pending.stop = self.tracker.in_turn.then_some(None),
            Effect::Answer { id, decision, content } => {
                self.answer(id, decision, &content.unwrap_or_default())
            }
            Effect::OfferNotes(notes) if notes.is_empty() => {
                let _ = std::fs::remove_file(self.pane_dir.dir.join(pane_dir::NOTES));
            }
            Effect::OfferNotes(notes) => drop(self.pane_dir.put(pane_dir::NOTES, notes)),
            Effect::StartAgent { .. } | Effect::Configure { .. } | Effect::Release => {}
        }
    }

    fn answer(&mut self, id: RequestId, decision: Decision, content: &Value) {
        let open = self.tracker.requests.close(&id);
        self.pending.tool_since = Some(Instant::now());
        // Takes the bookmark to the store, for a new daemon.
        self.facts.push(Fact::Activity);
        match self.ui.reply(decision, open.as_ref().and_then(|open| open.call.as_ref()), content) {
            Reply::Hook(answer) => {
                if let Err(cause) = self.pane_dir.put(&pane_dir::answer_name(id.as_str()), answer) {
                    self.facts.push(Fact::Warning(format!(
                        "the answer did not reach the agent: {cause}"
                    )));
                }
                // No hook tells of a call that was refused.
                if let Some(tool) = open.and_then(|open| open.tool)
                    && decision == Decision::Deny
                {
                    self.tracker.end_tool(tool, true, "", &mut self.facts);
                }
            }
            _ if open.is_none() => {}
            Reply::Key => self.tracker.requests.owe_approval(),
            Reply::Interrupt => drop(self.pending.stop.get_or_insert(None)),
        }
    }

    pub(super) async fn type_what_is_due(&mut self) {
        if self.pending.tried.is_some_and(|at| at.elapsed() < RETRY) || !self.tracker.ready {
            return;
        }
        self.pending.tried = Some(Instant::now());
        self.approve().await;
        self.interrupt().await;
        self.stop_cooldown().await;
        self.finish_command().await;
        if let Some((id, text, since)) = self.pending.steers.pop_front() {
            match self.steer(&id, &text).await {
                None if since.elapsed() < STEER_WAIT => {
                    self.pending.steers.push_front((id, text, since))
                }
                taken => self.facts.push(Fact::SteerAnswered { id, taken: taken == Some(true) }),
            }
        } else if self.pending.prompt.is_some() {
            self.deliver().await;
        }
    }

    /// And whether the agent is busy.
    pub(super) async fn composer(&self) -> (Composer, bool) {
        match self.tmux.look().await {
            Sight::Alive(screen) => (
                self.ui.composer(&screen, &self.launch.env),
                self.ui.is_busy(&screen, &self.launch.env) == Some(true),
            ),
            _ => (Composer::Dialog, false),
        }
    }

    async fn is_asking(&self) -> bool {
        let sight = self.tmux.look().await;
        matches!(sight, Sight::Alive(screen) if self.ui.is_asking(&screen, &self.launch.env))
    }

    async fn approve(&mut self) {
        let due = |it: &Terminal| it.tracker.requests.may_approve() && it.pending.stop.is_none();
        if !due(self) || !self.is_asking().await {
            return;
        }
        let Some(held) = self.pane_dir.hold_hooks() else { return };
        // The dialog may be that of a request which we have not read yet.
        self.catch_up().await;
        if due(self) {
            self.tracker.requests.spend_approval();
            self.facts.push(Fact::Activity);
            self.tmux.press(self.ui.traits().approving_key).await;
            drop(held);
            // The next key must not meet this one's dialog.
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn interrupt(&mut self) {
        if self
            .pending
            .stop
            .is_some_and(|pressed| pressed.is_none_or(|at| at.elapsed() > ESCAPE_AGAIN))
        {
            self.pending.stop = Some(Some(Instant::now()));
            if self.ui.traits().has_inbox {
                let _ = self.post("abort", "");
            } else {
                let mut composer = Composer::Dialog;
                if let Sight::Alive(screen) = self.tmux.look().await {
                    composer = self.ui.composer(&screen, &self.launch.env);
                    if self.ui.holds_messages(&screen) {
                        self.pending.steered = true;
                        self.facts.push(Fact::Warning(MESSAGES_WAITED.into()));
                    }
                }
                self.escape(composer).await;
            }
        } else if !self.tracker.in_turn && self.pending.sweep {
            self.clear_composer().await;
        }
    }

    async fn escape(&mut self, composer: Composer) {
        self.pending.sweep = composer != Composer::Draft && self.tracker.is_unanswered();
        self.tmux.press("Escape").await;
    }

    async fn stop_cooldown(&mut self) {
        let Some(since) = self.pending.cooldown.map(|at| at.elapsed()) else { return };
        if since >= COOLDOWN.end {
            self.pending.steered = false;
            self.pending.cooldown = None;
        } else if since >= COOLDOWN.start
            && self.pending.steered
            && let (composer, true) = self.composer().await
        {
            // ONE-OUTCOME: the trace of this Esc comes late, and must not end the next turn.
            self.pending.steered = false;
            self.pending.cooldown = Some(Instant::now());
            self.escape(composer).await;
        }
    }

    /// Only for text that is ours. On an empty composer the same key would begin to quit.
    pub(super) async fn clear_composer(&mut self) {
        let (composer, busy) = self.composer().await;
        if composer == Composer::Draft && !busy {
            self.tmux.press("C-c").await;
        }
        self.pending.sweep = composer == Composer::Dialog || busy;
    }

    async fn finish_command(&mut self) {
        if self.pending.command_since.is_some_and(|since| since.elapsed() > COMMAND_WAIT)
            && !self.composer().await.1
        {
            self.catch_up().await;
            if self.pending.command_since.take().is_some()
                && !std::mem::take(&mut self.tracker.expected).is_empty()
            {
                self.tracker.end_turn(Ending::Completed, &mut self.facts);
            }
        }
    }
}
