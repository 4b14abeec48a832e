//! Chats that begin with a past: adopted from outside tote, or copied from another chat.

use super::{Agent, Chat, Ending, Fact, Gate, Remains};
use crate::transfer::Custody;
use crate::{Event, Moment, Outcome, ReleaseReason, ResumeReason, SessionId, Settings, Topic};

impl Chat {
    /// Logs a conversation as if its host had reported it, and cuts a turn that is still open.
    /// The chat then stays parked until [`Chat::unpark`].
    pub fn adopt(&mut self, session: SessionId, past: impl IntoIterator<Item = Fact>, now: Moment) {
        self.now = now;
        self.gate = Gate::Parked;
        self.agent = Agent::Starting;
        self.learn(Fact::Ready { session: Some(session), resumed: true });
        for fact in past {
            self.learn(fact);
        }
        self.cut(ResumeReason::Adopted, ReleaseReason::ExplicitClose);
        self.release(ReleaseReason::ExplicitClose);
        self.learn(Fact::Gone { failure: None, ended_processes: Vec::new() });
        self.release_wanted = None;
        self.step.effects.clear();
    }

    /// Notes that the person has been used to the agent's own UI, so that it can be offered again.
    pub fn note_own_ui_left(&mut self) {
        self.log(Event::OwnUiLeft);
    }

    pub fn unpark(&mut self, now: Moment) {
        self.at(now, |chat| {
            if chat.gate == Gate::Parked {
                chat.gate = Gate::Open;
            }
        });
    }

    /// Makes a chat of a copy of another's log. The other's turn and queue stay the other's.
    pub fn fork(&mut self, settings: Settings, session_id: Option<SessionId>, now: Moment) {
        self.claim_copy(settings, now);
        self.end_turn(Ending::Cancelled);
        self.cancel_permissions();
        for prompt_id in self.history.queue.ids() {
            self.log(Event::Dequeued { prompt_id });
        }
        self.log(Event::Forked { session_id });
    }

    /// Carries on from a copy of the log, under a new id. `place` tells the agent where it is, if
    /// that is not where the copy has it.
    pub fn replace_lost(&mut self, settings: Settings, place: Option<String>, now: Moment) {
        self.claim_copy(settings, now);
        let text = "this goes on from a copy: what the other machine has done since is not here";
        self.log(Event::Warning { text: text.into() });
        if let Some(text) = place {
            self.log(Event::Note { topic: Topic::Place, text });
        }
        if self.turn_is_under_way() && self.stopping().is_none() {
            self.schedule_continuation(ResumeReason::Moved, None);
            self.interrupt(Outcome::Cut);
            self.step.effects.clear();
            self.end_turn(Ending::Cancelled);
        }
        if self.history.resume.is_some() {
            self.log_release(ReleaseReason::Moved);
        }
        self.recover(Remains::Gone { prompt_in_session: false, ended_processes: vec![] }, now);
    }

    fn claim_copy(&mut self, settings: Settings, now: Moment) {
        self.set_custody(Custody::Owned);
        self.now = now;
        self.log(Event::SettingsChanged(settings));
    }
}
