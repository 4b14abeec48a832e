//! What a chat makes of its host's reports.

use super::{Agent, Cause, Chat, Delivery, Ending, Fact, Failure, Obstacle};
use crate::transfer::Custody;
use crate::watchdog::Watchdog;
use crate::{
    Event, Moment, Pane, PromptId, ReleaseReason, Resume, ResumeReason, SessionId, Settings, Topic,
};

/// Stands in the log for the prompt that such a turn lacks.
pub(crate) const WOKE_BY_ITSELF: &str = "(A job or a timer woke the agent.)";

impl Chat {
    pub fn on_fact(&mut self, fact: Fact, now: Moment) {
        if self.has_agent() {
            self.at(now, |chat| chat.learn(fact));
        }
    }

    /// For trouble that does not come from the agent.
    pub fn warn(&mut self, text: String, now: Moment) {
        if *self.custody() == Custody::Owned && self.transfer().is_none() {
            self.at(now, |chat| chat.log(Event::Warning { text }));
        }
    }

    pub(super) fn learn(&mut self, fact: Fact) {
        if !matches!(fact, Fact::Pane(_)) {
            self.count_activity();
        }
        if matches!(
            fact,
            Fact::Output(_)
                | Fact::ToolBegan { .. }
                | Fact::ToolEnded { .. }
                | Fact::PermissionAsked(_)
        ) {
            self.note_sign();
        }
        match fact {
            Fact::Ready { session, resumed } => self.on_ready(session, resumed),
            Fact::Retrying(reason) => self.on_retrying(reason),
            Fact::Used(so_far) => self.on_used(so_far),
            Fact::UsedBefore(session, reading) => self.on_reading(session, reading),
            Fact::CaughtUp { alive } if self.agent == Agent::Starting => {
                // With no sign of the prompt by now, it never went in.
                if self.history.undelivered().is_some() {
                    self.delivery = Delivery::Unsent;
                }
                if alive {
                    self.agent = Agent::Ready;
                } else {
                    self.cut(ResumeReason::DaemonRestart, ReleaseReason::DaemonStop);
                    self.release(ReleaseReason::DaemonStop);
                }
            }
            Fact::SessionChanged(id) if self.history.session.as_ref() != Some(&id) => {
                self.log(Event::SessionChanged { session_id: Some(id) });
            }
            Fact::SessionTaken { chat, name } => {
                self.log(Event::SessionTaken { chat, name });
                self.stop_and_release();
            }
            Fact::ModeChanged(mode) => self.amend(|settings| settings.mode = Some(mode)),
            Fact::ModelChanged(model) => self.amend(|settings| settings.model = Some(model)),
            Fact::FolderChanged(cwd) => self.amend(|settings| settings.cwd = cwd),
            Fact::Jobs(jobs) => self.on_jobs(jobs),
            // With a turn open, that turn's prompt is on its way and will take in this work.
            Fact::Woke { id } if self.history.turn.is_none() && !self.is_closing() => {
                self.on_typed(id, WOKE_BY_ITSELF.into())
            }
            Fact::Rested(ending) if self.history.turn.as_ref().is_some_and(|turn| turn.typed) => {
                self.end_turn(ending)
            }
            Fact::Delivered if self.prompt_is_sent() => self.mark_delivered(),
            Fact::Typed { id, text } => self.on_typed(id, text),
            Fact::NotesTaken(notes) => self.on_notes_taken(&notes),
            Fact::SteerAnswered { id, taken } => self.on_steer_answered(id, taken),
            Fact::Output(update) => self.log(Event::Update { update }),
            Fact::ToolBegan { id, title } if self.prompt_is_sent() => {
                self.log(Event::ToolBegan { id, title })
            }
            // Agents report a call that our cancel broke off as ended.
            Fact::ToolEnded { id } if self.prompt_is_sent() && self.stopping().is_none() => {
                self.log(Event::ToolEnded { id });
            }
            Fact::PermissionAsked(permission) => {
                self.log(Event::PermissionAsked(permission));
                if self.stopping().is_some() {
                    self.cancel_permissions()
                } else {
                    self.apply_policy()
                }
            }
            Fact::PermissionSettled { id, decision } => {
                if self.history.pending.iter().any(|open| open.id == id) {
                    self.log(Event::PermissionAnswered { id, decision, answer: None });
                }
            }
            Fact::Blocked(screen) => self.obstacle = screen.map(Obstacle::Dialog),
            Fact::Preparing(what) => self.obstacle = what.map(Obstacle::Preparation),
            Fact::TurnEnded(ending) if self.prompt_is_sent() => self.end_turn(ending),
            Fact::Warning(text) => self.log(Event::Warning { text }),
            Fact::Pane(pane) => self.on_pane(pane),
            Fact::Gone { failure, ended_processes } => self.on_gone(failure, &ended_processes),
            Fact::Activity
            | Fact::CaughtUp { .. }
            | Fact::SessionChanged(_)
            | Fact::Woke { .. }
            | Fact::Rested(_)
            | Fact::Delivered
            | Fact::ToolBegan { .. }
            | Fact::ToolEnded { .. }
            | Fact::TurnEnded(_) => {}
        }
    }

    pub(super) fn amend(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.history.settings.clone();
        change(&mut settings);
        if settings != self.history.settings {
            self.log(Event::SettingsChanged(settings));
        }
    }

    /// NO-SILENT-AMNESIA: a conversation without its session is always logged as rehydrated.
    fn on_ready(&mut self, session_id: Option<SessionId>, resumed: bool) {
        if self.agent != Agent::Starting {
            return;
        }
        self.agent = Agent::Ready;
        let resume = match (resumed, self.history.has_conversation) {
            (true, _) => Resume::Exact,
            (false, true) => Resume::Rehydrated,
            (false, false) => Resume::New,
        };
        self.log(Event::AgentStarted { resume, session_id });
    }

    fn on_typed(&mut self, id: PromptId, text: String) {
        // ACKED-IS-KEPT: a prompt that has not gone in must not end with a turn that is not its
        // own.
        if let Some(turn) = self.history.turn.as_ref().filter(|turn| !turn.delivered) {
            match turn.stopping {
                Some(_) => self.end_turn(Ending::Cancelled),
                None => self.log(Event::TurnDeferred { prompt_id: turn.prompt.clone() }),
            }
            self.delivery = Delivery::Unsent;
        }
        self.log(Event::queued(id.clone(), text));
        match self.history.running().cloned() {
            Some(into) if self.stopping().is_none() => {
                self.log(Event::Steered { prompt_id: id, into })
            }
            // It goes down with the turn that is being stopped, so it stays queued.
            Some(_) => {}
            // It was meant for that other conversation.
            None if self.history.session_taken => self.log(Event::QueueHeld),
            // A closing agent will not finish it, so it stays queued for the next one.
            None if matches!(self.agent, Agent::Releasing(_)) => {}
            None => {
                self.log(Event::TurnStarted { prompt_id: id, typed: true });
                self.delivery = Delivery::Sent;
                self.mark_delivered();
            }
        }
    }

    fn on_steer_answered(&mut self, id: PromptId, taken: bool) {
        self.steering.remove(&id);
        // A turn that is being cut has its continuation written already, without this steer.
        if taken
            && self.stopping().is_none()
            && self.history.queue.get(&id).is_some()
            && let Some(into) = self.history.running().cloned()
        {
            self.log(Event::Steered { prompt_id: id, into });
        }
    }

    pub(super) fn apply_policy(&mut self) {
        for open in self.history.pending.clone().into_iter().filter(|open| open.form.is_none()) {
            if let Some(decision) = self.history.settings.policy.decide(&open.tool_kind) {
                self.answer_permission(open.id, decision, None);
            }
        }
    }

    fn on_pane(&mut self, pane: Pane) {
        let Some(reason) = self.watchdog.observe(&pane) else { return };
        if matches!(self.agent, Agent::Releasing(_)) {
            return;
        }
        self.end_turn(Ending::Failed(match pane {
            Pane::Dead { last_lines } => Failure { tail: Some(last_lines), ..agent_exited() },
            _ => Failure::new(Cause::AgentExit, "the agent's tmux pane disappeared"),
        }));
        self.release(reason);
    }

    fn on_gone(&mut self, failure: Option<Failure>, ended_processes: &[String]) {
        let asked = match self.agent {
            Agent::Releasing(reason) => Some(reason),
            Agent::Absent | Agent::Starting | Agent::Ready => None,
        };
        // One that has never come up is set up wrongly, which no retry mends.
        let never_ran = self.agent == Agent::Starting
            && self.history.session.is_none()
            && !self.history.has_conversation;
        self.agent = Agent::Absent;
        if self.prompt_is_sent() || (asked.is_none() && self.history.turn.is_some()) {
            let mut failure = failure.unwrap_or_else(agent_exited);
            if never_ran && failure.cause == Cause::AgentExit {
                failure.cause = Cause::Refused;
            }
            self.end_turn(Ending::Failed(failure));
        } else if let Some(Failure { message, hint, .. }) = failure.filter(|_| asked.is_none()) {
            let text = hint.map_or(message.clone(), |hint| format!("{message}; {hint}"));
            self.log(Event::Warning { text });
        }
        self.cancel_permissions();
        self.log_release(asked.unwrap_or(ReleaseReason::ProviderExit));
        self.note_ended(ended_processes);
        self.lease.stop();
        self.steering.clear();
        self.obstacle = None;
        self.watchdog = Watchdog::default();
    }

    pub(super) fn note_ended(&mut self, processes: &[String]) {
        if !processes.is_empty() {
            let text = format!("These processes of yours were ended: {}.", processes.join(", "));
            self.log(Event::Note { topic: Topic::Processes, text });
        }
    }
}

fn agent_exited() -> Failure {
    Failure::new(Cause::AgentExit, "the agent exited")
}
