//! The life of a turn. ONE-OUTCOME: [`Chat::end_turn`] is the only way out of one.

use super::{Agent, Cause, Chat, Delivery, Effect, Ending, Gate, STOP_GRACE, Start};
use crate::continuation::{self, Plan};
use crate::transfer::Custody;
use crate::{
    Decision, Event, Extras, Moment, Outcome, PromptId, ReleaseReason, RequestId, ResumeReason,
};

impl Chat {
    pub(super) fn may_start_turn(&self) -> bool {
        self.custody == Custody::Owned
            && self.history.turn.is_none()
            && self.history.leaving.is_none()
            && self.steering.is_empty()
            && self.gate == Gate::Open
            && !self.is_frozen()
    }

    /// Releases, starts and feeds the agent, as the state calls for.
    pub(super) fn advance_turn(&mut self) {
        if !self.prompt_is_sent()
            && let Some(reason) = self.release_wanted.take()
        {
            self.release(reason);
        }
        if self.may_start_turn()
            && let Some(next) = self.history.queue.next()
            && next.not_before.is_none_or(|due| due <= self.now)
        {
            self.log(Event::TurnStarted { prompt_id: next.id.clone(), typed: false });
        }
        self.offer_notes();
        let waiting = self.history.turn.is_some() && !self.prompt_is_sent();
        let started_at = self.history.turn.as_ref().map_or(0, |turn| turn.started_at);
        if self.history.leaving.is_none() && self.gate != Gate::ShuttingDown && !self.is_frozen() {
            match self.agent {
                Agent::Absent if waiting || self.start == Start::AtOnce => self.start_agent(),
                // ACKED-IS-KEPT: a standby that had not heard of this turn would start it again.
                Agent::Ready if waiting && self.is_settled(started_at) => self.deliver(),
                // Input that meets a closing agent is never typed into it: it waits for the next.
                Agent::Absent | Agent::Starting | Agent::Ready | Agent::Releasing(_) => {}
            }
        }
        if self.history.turn.is_some() || !self.history.pending.is_empty() {
            self.lease.pause();
        } else if self.has_agent() {
            self.lease.unpause(self.idle_deadline());
        }
    }

    fn start_agent(&mut self) {
        self.agent = Agent::Starting;
        self.start = Start::ForATurn;
        self.lease.renew();
        self.count_activity();
        self.effect(Effect::StartAgent { resume: self.history.resumable().cloned() });
    }

    fn deliver(&mut self) {
        let Some(turn) = &self.history.turn else { return };
        self.notes_delivered = if turn.takes_notes() { self.notes() } else { String::new() };
        let mut parts = vec![self.notes_delivered.as_str(), turn.text.as_str()];
        // Agents name a session after the start of its first prompt.
        if !self.history.has_conversation {
            parts.reverse();
        }
        parts.retain(|part| !part.is_empty());
        let primer =
            self.history.has_conversation && !self.history.session_used && !turn.extras.command;
        self.delivery = Delivery::Sent;
        self.effect(Effect::Deliver {
            id: turn.prompt.clone(),
            text: parts.join("\n\n"),
            extras: turn.extras.clone(),
            primer,
        });
    }

    pub(super) fn prompt_is_sent(&self) -> bool {
        self.delivery == Delivery::Sent
    }

    /// Whether an agent has, or may have, the open turn's prompt.
    pub(super) fn turn_is_under_way(&self) -> bool {
        self.history.turn.as_ref().is_some_and(|turn| self.prompt_is_sent() || turn.delivered)
    }

    /// Logs the continuation, then stops the turn and releases the agent, because a cancel alone
    /// leaves some agents' tools running. A prompt that no agent has seen is left to be delivered.
    pub(super) fn cut(&mut self, reason: ResumeReason, release: ReleaseReason) {
        self.release_wanted = Some(release);
        self.start = Start::ForATurn;
        if self.turn_is_under_way() && self.stopping().is_none() {
            self.schedule_continuation(reason, None);
            self.interrupt(Outcome::Cut);
        }
    }

    pub(super) fn stopping(&self) -> Option<Outcome> {
        self.history.turn.as_ref()?.stopping
    }

    /// Asks the agent to end the open turn, which then gets `outcome`.
    pub(super) fn interrupt(&mut self, outcome: Outcome) {
        let Some(prompt_id) = self.history.running().cloned() else { return };
        let already_asked = self.stopping().is_some();
        self.log(Event::TurnStopping { prompt_id, outcome });
        if !self.turn_is_under_way() {
            self.end_turn(Ending::Cancelled);
        } else if !already_asked {
            self.effect(Effect::Cancel);
            // Some agents do not finish cancelling while a request of theirs is open.
            self.cancel_permissions();
            self.stop_deadline = Some(self.now + STOP_GRACE);
        }
    }

    pub(super) fn end_turn(&mut self, ending: Ending) {
        let Some(turn) = &self.history.turn else { return };
        let prompt_id = turn.prompt.clone();
        let stopping = turn.stopping;
        let (outcome, failure) = match (ending, stopping) {
            (Ending::Completed, _) => (Outcome::Completed, None),
            // An error on the way out is part of the interruption that we asked for.
            (Ending::Cancelled | Ending::Failed(_), Some(outcome)) => (outcome, None),
            (Ending::Cancelled, None) => (Outcome::Stopped, None),
            (Ending::Failed(failure), None) => (Outcome::Failed, Some(failure)),
        };
        match failure.as_ref().map(|failure| failure.cause) {
            Some(Cause::Provider) => self.schedule_continuation(ResumeReason::ProviderError, None),
            Some(Cause::AgentExit) => {
                self.schedule_continuation(ResumeReason::AgentExit, None);
                // Its adapter and its tools may have outlived it.
                self.release_wanted.get_or_insert(ReleaseReason::ProviderExit);
            }
            Some(Cause::UsageLimit { resets }) => {
                self.schedule_continuation(ResumeReason::UsageLimit, resets);
            }
            // An agent reads its login once, so only a new one sees that the user has signed in.
            Some(Cause::SignIn) => {
                self.release_wanted.get_or_insert(ReleaseReason::ProviderExit);
            }
            Some(Cause::ForeignSession) => self.go_on_from_the_log(),
            Some(Cause::Refused) => {}
            None if outcome == Outcome::Cut => {}
            None if outcome == Outcome::Stopped && self.history.tally.stopped_by.is_some() => {}
            None => self.withdraw_continuation(),
        }
        self.cancel_permissions();
        let (error, tail, hint) = match failure {
            Some(failure) => (Some(failure.message), failure.tail, failure.hint),
            None => (None, None, None),
        };
        self.log(Event::TurnEnded { prompt_id, outcome, error, tail, hint });
        self.delivery = Delivery::Unsent;
        self.stop_deadline = None;
    }

    /// NO-SILENT-AMNESIA: the next agent gets a new session, and the conversation from the log.
    fn go_on_from_the_log(&mut self) {
        let text = "the agent's session belongs to another account than this machine's, so it \
                    goes on from tote's log, without its earlier reasoning and tool results";
        self.log(Event::Warning { text: text.into() });
        self.log(Event::SessionChanged { session_id: None });
        self.schedule_continuation(ResumeReason::ProviderError, None);
        self.release_wanted.get_or_insert(ReleaseReason::ProviderExit);
    }

    /// Always logged before the turn's end, so that whoever sees the end knows what follows.
    pub(super) fn schedule_continuation(&mut self, reason: ResumeReason, resets: Option<Moment>) {
        self.schedule_continuation_with(reason, resets, "");
    }

    /// `more` goes into its text, ahead of the user's request.
    pub(super) fn schedule_continuation_with(
        &mut self,
        reason: ResumeReason,
        resets: Option<Moment>,
        more: &str,
    ) {
        let Some(turn) = &self.history.turn else { return };
        let prompt_id = turn.prompt.clone();
        match continuation::plan(turn, reason, resets, &self.rules.resume_delays, self.now) {
            Plan::Off => {}
            Plan::Exhausted => self.log(Event::AutoResumeExhausted { prompt_id }),
            Plan::GoOn { id, not_before, attempts } => {
                let text = continuation::words(turn, reason, more);
                let continues = id.clone();
                // Files that the agent never got are not in its session.
                let extras = if turn.delivered { Extras::default() } else { turn.extras.clone() };
                self.log(Event::AutoResumeScheduled { reason, prompt_id, continues, attempts });
                self.log(Event::Queued { prompt_id: id.clone(), text, not_before, extras });
                self.put_first(id);
            }
        }
    }

    fn withdraw_continuation(&mut self) {
        if let Some(prompt_id) = self.history.turn.as_ref().and_then(|t| t.continuation.clone()) {
            self.log(Event::Dequeued { prompt_id });
        }
    }

    pub(super) fn put_first(&mut self, first: PromptId) {
        let mut prompt_ids = self.history.queue.ids();
        prompt_ids.sort_by_key(|id| *id != first);
        self.log(Event::QueueOrder { prompt_ids });
    }

    pub(super) fn cancel_permissions(&mut self) {
        while let Some(open) = self.history.pending.first() {
            self.answer_permission(open.id.clone(), Decision::Cancelled, None);
        }
    }

    pub(super) fn answer_permission(
        &mut self,
        id: RequestId,
        decision: Decision,
        content: Option<serde_json::Value>,
    ) {
        let form = self
            .history
            .pending
            .iter()
            .find(|open| open.id == id)
            .and_then(|open| open.form.as_ref());
        let answer = form
            .zip(content.as_ref())
            .map(|(form, content)| crate::question::in_words(form, content));
        self.log(Event::PermissionAnswered { id: id.clone(), decision, answer });
        self.count_activity();
        if self.has_agent() {
            self.effect(Effect::Answer { id, decision, content });
        }
    }
}
