//! What users and the daemon ask of a chat.

use super::{
    Agent, Chat, Delivery, Effect, Ending, Gate, MAX_FILES_BYTES, MAX_PROMPT_BYTES, MAX_QUEUE,
    Refusal, Remains, Start,
};
use crate::transfer::Custody;
use crate::{
    Decision, Event, Extras, Host, Moment, Outcome, Permission, PromptId, ReleaseReason, RequestId,
    ResumeReason, Seq, Settings,
};

/// A prompt that is on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// Its `queued` record: everything about it follows from there.
    pub seq: Seq,
    /// The id was known, so nothing was added.
    pub repeated: bool,
}

impl Chat {
    /// Runs a request that only the owner may serve, and not while it is paused for a move.
    pub(super) fn serve<T>(
        &mut self,
        now: Moment,
        request: impl FnOnce(&mut Chat) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        match self.custody {
            Custody::Away { .. } => Err(Refusal::NotHere),
            Custody::Sealed { .. } => Err(Refusal::Moving),
            Custody::Owned if self.history.leaving.is_some() => Err(Refusal::Moving),
            Custody::Owned if self.is_frozen() => Err(Refusal::Frozen),
            Custody::Owned => self.at(now, request),
        }
    }

    /// A steer is queued at the head first, so that it is kept whether or not the agent takes it.
    pub fn send(
        &mut self,
        id: PromptId,
        text: String,
        extras: Extras,
        steer: bool,
        now: Moment,
    ) -> Result<Accepted, Refusal> {
        self.serve(now, |chat| {
            if let Some(&seq) = chat.history.prompts.get(&id) {
                return Ok(Accepted { seq, repeated: true });
            }
            chat.check_prompt(&id, &text, &extras)?;
            let only_text = extras == Extras::default();
            chat.log(Event::Queued {
                prompt_id: id.clone(),
                text: text.clone(),
                not_before: None,
                extras,
            });
            let seq = chat.last_seq;
            chat.count_activity();
            if steer {
                chat.steer(id, only_text.then_some(text));
            }
            Ok(Accepted { seq, repeated: false })
        })
    }

    pub(super) fn takes_steers(&self) -> bool {
        self.agent == Agent::Ready && self.prompt_is_sent() && self.stopping().is_none()
    }

    fn check_prompt(&self, id: &PromptId, text: &str, extras: &Extras) -> Result<(), Refusal> {
        let file_bytes =
            extras.files.iter().map(|file| file.data.trim_end_matches('=').len() * 3 / 4);
        if !id.may_be_chosen() {
            Err(Refusal::ReservedId)
        } else if text.trim().is_empty() {
            Err(Refusal::EmptyPrompt)
        } else if text.len() > MAX_PROMPT_BYTES {
            Err(Refusal::PromptTooLarge)
        } else if file_bytes.sum::<usize>() > MAX_FILES_BYTES {
            Err(Refusal::FilesTooLarge)
        } else if self.history.queue().len() >= MAX_QUEUE {
            Err(Refusal::QueueFull)
        } else {
            Ok(())
        }
    }

    /// Only plain `text` can enter a running turn.
    pub(super) fn steer(&mut self, id: PromptId, text: Option<String>) {
        let mut prompt_ids = self.history.queue.ids();
        prompt_ids.sort_by_key(|queued| (!queued.is_continuation(), *queued != id));
        self.log(Event::QueueOrder { prompt_ids });
        if let Some(text) = text.filter(|_| self.takes_steers()) {
            self.steering.insert(id.clone());
            self.effect(Effect::Steer { id, text });
        }
    }

    /// Ends the running turn and cancels a timed retry. Other prompts stay queued.
    pub fn stop(&mut self, now: Moment) -> Result<Option<PromptId>, Refusal> {
        self.serve(now, |chat| Ok(chat.stop_turn()))
    }

    /// The same, unless another turn than this one has begun meanwhile.
    pub fn stop_only(&mut self, turn: &PromptId, now: Moment) -> Result<Option<PromptId>, Refusal> {
        self.serve(now, |chat| {
            Ok((chat.history.running() == Some(turn)).then(|| chat.stop_turn()).flatten())
        })
    }

    fn stop_turn(&mut self) -> Option<PromptId> {
        let retries = self.history.queue().iter().filter(|prompt| prompt.not_before.is_some());
        let retries: Vec<PromptId> = retries.map(|prompt| prompt.id.clone()).collect();
        let stopped = self.history.running().or(retries.first()).cloned();
        for prompt_id in retries {
            self.log(Event::Dequeued { prompt_id });
        }
        if self.stopping() != Some(Outcome::Stopped) {
            self.interrupt(Outcome::Stopped);
        }
        stopped
    }

    /// Stops the turn and releases the agent. Queued prompts are held, or they would bring it back.
    pub fn close(&mut self, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            chat.stop_and_release();
            Ok(())
        })
    }

    pub(super) fn stop_and_release(&mut self) {
        self.stop_turn();
        if self.history.queue.next().is_some() {
            self.log(Event::QueueHeld);
        }
        self.start = Start::ForATurn;
        self.release_wanted = Some(ReleaseReason::ExplicitClose);
    }

    /// Starts the agent with no prompt for it, so that a person can type into its UI.
    pub fn wake_agent(&mut self, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            chat.start = match chat.agent {
                Agent::Absent | Agent::Releasing(_) => Start::AtOnce,
                Agent::Starting | Agent::Ready => Start::ForATurn,
            };
            chat.count_activity();
            Ok(())
        })
    }

    pub fn dequeue(&mut self, id: PromptId, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            chat.history.queue.get(&id).ok_or_else(|| Refusal::NotQueued(id.clone()))?;
            chat.log(Event::Dequeued { prompt_id: id });
            Ok(())
        })
    }

    pub fn promote(&mut self, id: PromptId, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            chat.history.queue.get(&id).ok_or_else(|| Refusal::NotQueued(id.clone()))?;
            chat.put_first(id);
            Ok(())
        })
    }

    pub fn resume_queue(&mut self, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            chat.log(Event::QueueResumed);
            Ok(())
        })
    }

    /// With no id, answers the oldest open request.
    pub fn answer(
        &mut self,
        id: Option<RequestId>,
        decision: Decision,
        content: Option<serde_json::Value>,
        now: Moment,
    ) -> Result<Permission, Refusal> {
        self.serve(now, |chat| {
            let named = |open: &&Permission| id.as_ref().is_none_or(|id| *id == open.id);
            let open = chat.history.pending.iter().find(named).ok_or(Refusal::NoRequest)?.clone();
            chat.answer_permission(open.id.clone(), decision, content);
            Ok(open)
        })
    }

    /// `restart` is for a change that the agent that runs cannot take on.
    pub fn change(&mut self, new: Settings, restart: bool, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            let old = chat.history.settings.clone();
            if restart && chat.history.turn.is_some() {
                return Err(Refusal::TurnRunning);
            }
            if new != old {
                chat.log(Event::SettingsChanged(new.clone()));
            }
            if new.agent != old.agent {
                chat.log(Event::SessionChanged { session_id: None });
            }
            if restart {
                chat.release_wanted = Some(ReleaseReason::ExplicitClose);
            } else if chat.has_agent()
                && ((&new.model, &new.mode) != (&old.model, &old.mode) || new.policy < old.policy)
            {
                chat.effect(Effect::Configure { model: new.model, mode: new.mode });
            }
            chat.apply_policy();
            Ok(())
        })
    }

    /// Cuts a running turn, which goes on under the other host.
    pub fn switch_host(&mut self, host: Host, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            if chat.history.settings.host != host {
                chat.amend(|settings| settings.host = host);
                chat.cut(ResumeReason::HostChanged, ReleaseReason::ExplicitClose);
            }
            Ok(())
        })
    }

    /// The daemon is ending and the agent will not outlive it.
    pub fn shut_down(&mut self, now: Moment) {
        self.at(now, |chat| {
            chat.gate = Gate::ShuttingDown;
            if chat.custody == Custody::Owned && chat.history.leaving.is_none() {
                chat.departure = None;
                chat.cut(ResumeReason::DaemonRestart, ReleaseReason::DaemonStop);
            }
        });
    }

    /// Whether an agent that outlived the daemon may carry on. One that was being stopped may not.
    pub fn may_adopt(&self) -> bool {
        self.custody == Custody::Owned
            && self.history.leaving.is_none()
            && self.stopping().is_none()
    }

    /// Carries on from the log, after a restart.
    pub fn recover(&mut self, remains: Remains, now: Moment) {
        if self.custody != Custody::Owned {
            return;
        }
        self.at(now, |chat| {
            let Remains::Gone { prompt_in_session, ended_processes } = remains else {
                chat.agent = Agent::Starting;
                if chat.history.turn.is_some() {
                    chat.delivery = Delivery::Sent;
                }
                return chat.count_activity();
            };
            if chat.history.is_working() && chat.allowance().time_ms.is_some() {
                chat.log(Event::Slept { since: chat.history.tally.counted_to });
            }
            if prompt_in_session {
                chat.mark_delivered();
            }
            if chat.turn_is_under_way() {
                chat.cut(ResumeReason::DaemonRestart, ReleaseReason::DaemonStop);
                chat.step.effects.clear();
            }
            if chat.stopping().is_some() {
                chat.end_turn(Ending::Cancelled);
            }
            chat.cancel_permissions();
            if chat.history.resume.is_some() {
                chat.log_release(ReleaseReason::DaemonStop);
            }
            chat.note_ended(&ended_processes);
            chat.take_back();
        });
    }
}
