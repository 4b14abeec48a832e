//! An agent and its host, which may do anything that a real one does.

use std::collections::VecDeque;

use fastrand::Rng;
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};
use tote_core::{Pane, Permission, PromptId, SessionId};

pub(crate) struct Agent {
    /// Facts on their way to the chat, in order.
    reports: VecDeque<Fact>,
    /// The prompt that it works on, or last did.
    pub prompt: Option<PromptId>,
    working: bool,
    cancelled: bool,
    ended: bool,
}

impl Agent {
    pub(crate) fn start(resume: Option<SessionId>) -> Agent {
        let ready = Fact::Ready { resumed: resume.is_some(), session: Some(1.into()) };
        Agent {
            reports: [ready].into(),
            prompt: None,
            working: false,
            cancelled: false,
            ended: false,
        }
    }

    /// A new daemon's host reports again what was never stored. False if the agent is not worth
    /// that.
    pub(crate) fn take_up(&mut self, unstored: Vec<Fact>, running: Option<&PromptId>) -> bool {
        let has_it = running.is_some() && running == self.prompt.as_ref();
        let first =
            has_it.then_some(Fact::Delivered).into_iter().chain([Fact::CaughtUp { alive: true }]);
        self.reports = first.chain(unstored).chain(std::mem::take(&mut self.reports)).collect();
        !self.ended && !self.reports.iter().any(|fact| matches!(fact, Fact::Ready { .. }))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn has_news(&self) -> bool {
        self.working || !self.reports.is_empty()
    }

    /// Returns the prompt that this hands it, if any.
    pub(crate) fn obey(&mut self, effect: Effect, rng: &mut Rng) -> Option<PromptId> {
        match effect {
            _ if self.ended => {}
            Effect::Deliver { id, .. } => {
                assert!(!self.working, "a prompt was delivered into a running turn");
                (self.prompt, self.working, self.cancelled) = (Some(id), true, false);
                self.reports.push_back(Fact::Delivered);
                return self.prompt.clone();
            }
            Effect::Steer { id, .. } => self
                .reports
                .push_back(Fact::SteerAnswered { id, taken: self.working && rng.bool() }),
            Effect::Cancel => self.cancelled = true,
            Effect::Release => self.end(None),
            Effect::StartAgent { .. } => panic!("NO-STRAYS: a second agent was started"),
            Effect::Answer { .. } | Effect::Configure { .. } | Effect::OfferNotes(_) => {}
        }
        None
    }

    fn end(&mut self, failure: Option<Failure>) {
        (self.ended, self.working) = (true, false);
        self.reports.push_back(Fact::Gone { failure, ended_processes: Vec::new() });
    }

    pub(crate) fn next(&mut self, rng: &mut Rng, faults: bool) -> Option<Fact> {
        if let Some(fact) = self.reports.pop_front() {
            return Some(fact);
        }
        let failed = |cause| Ending::Failed(Failure::new(cause, "it failed"));
        let ending = match if faults { rng.u8(..100) } else { 99 } {
            0 => {
                self.end(Some(Failure::new(Cause::AgentExit, "it died")));
                return None;
            }
            1 => return Some(Fact::Pane(Pane::Dead { last_lines: String::new() })),
            2..=6 => return Some(Fact::Pane(Pane::Missing)),
            7..=9 => return Some(Fact::Pane(if rng.bool() { Pane::Alive } else { Pane::Unknown })),
            10..=15 => return Some(Fact::Activity),
            16..=19 => {
                let jobs = vec![tote_core::Job { title: "make".into() }; rng.usize(..2)];
                return Some(Fact::Jobs(jobs));
            }
            _ if !self.working => return None,
            20..=22 => failed(Cause::Provider),
            23 => failed(Cause::Refused),
            24 => failed(Cause::UsageLimit { resets: None }),
            25..=29 => return Some(Fact::PermissionAsked(request(rng))),
            30..=39 => Ending::Completed,
            40..=99 if self.cancelled => Ending::Cancelled,
            40..=64 => return Some(Fact::ToolBegan { id: "tool".into(), title: "make".into() }),
            65..=98 => return Some(Fact::ToolEnded { id: "tool".into() }),
            _ => Ending::Completed,
        };
        self.working = false;
        Some(Fact::TurnEnded(ending))
    }
}

fn request(rng: &mut Rng) -> Permission {
    Permission {
        id: rng.u64(..).into(),
        title: "rm".into(),
        tool_kind: "execute".into(),
        tool_id: None,
        form: None,
        always: None,
        plan: None,
    }
}
