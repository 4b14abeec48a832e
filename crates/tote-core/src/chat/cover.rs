//! A chat's own part in a cover: running under one, and being taken over. See [`crate::standby`].

use std::time::Duration;

use super::{Arrival, Chat, Ending, Refusal};
use crate::standby::{Cover, Covered, PendingAnswer};
use crate::transfer::{Bar, Custody};
use crate::{
    Event, MachineId, Moment, Outcome, Record, ReleaseReason, ResumeReason, Seq, Topic, TransferId,
    Uptime, continuation,
};

impl Chat {
    /// A turn, a prompt that will start by itself, or a job.
    pub fn has_work(&self) -> bool {
        self.is_busy() || !self.history.jobs.is_empty()
    }

    pub fn covered(&self) -> Option<&Covered> {
        self.covered.as_ref()
    }

    /// For a chat that is read from the store, before [`Chat::recover`].
    pub fn under(self, covered: Option<Covered>) -> Chat {
        Chat { covered, ..self }
    }

    pub fn is_frozen(&self) -> bool {
        self.covered.as_ref().is_some_and(Covered::is_frozen)
    }

    /// Whether a move may copy its log. A takeover could undo what another machine had been sent.
    pub fn may_be_copied(&self) -> bool {
        self.covered.is_none()
    }

    /// Whether a takeover would keep the record `seq`. Until then it is not acknowledged or shown.
    pub fn is_settled(&self, seq: Seq) -> bool {
        self.covered.as_ref().is_none_or(|covered| seq <= covered.settled())
    }

    /// For the request that has just been made, even if that has added no record.
    pub fn pending_answer(&self) -> PendingAnswer {
        PendingAnswer(self.last_seq)
    }

    /// To be committed before the cover is sent. The standby has a whole checkpoint, has just
    /// answered, and has the log up to `shared`.
    pub fn take_cover(
        &mut self,
        id: TransferId,
        standby: MachineId,
        takeover_after: Duration,
        shared: Seq,
        uptime: Uptime,
    ) -> Result<(), Refusal> {
        if self.custody != Custody::Owned {
            return Err(Refusal::NotHere);
        } else if self.transfer().is_some() {
            return Err(Refusal::Moving);
        } else if self.covered.is_some() {
            return Err(Refusal::Covered);
        }
        let cover = Cover { id, standby, takeover_after, since: self.last_seq };
        let deadline = Some(uptime + cover.lasts());
        self.covered = self.has_work().then_some(Covered {
            cover,
            shared,
            given_up: false,
            deadline,
            frozen_until: uptime,
        });
        Ok(())
    }

    /// Freezes the chat if its last acknowledged renewal is too old.
    pub fn check_cover(&mut self, uptime: Uptime) {
        if let Some(covered) = &mut self.covered {
            covered.deadline.take_if(|deadline| *deadline <= uptime);
        }
    }

    /// The standby has answered the renewal that left at `sent`, and has the log up to `shared`.
    pub fn on_renewal(
        &mut self,
        id: &TransferId,
        sent: Uptime,
        shared: Seq,
        uptime: Uptime,
        now: Moment,
    ) {
        let Some(covered) = self.covered.as_mut().filter(|covered| covered.cover.id == *id) else {
            return;
        };
        covered.shared = covered.shared.max(shared);
        if !covered.given_up && sent >= covered.frozen_until {
            covered.deadline = covered.deadline.max(Some(sent + covered.cover.lasts()));
        }
        self.at(now, |chat| chat.check_cover(uptime));
    }

    /// The machine is about to sleep, and a last checkpoint should miss nothing.
    pub fn freeze_until(&mut self, uptime: Uptime) {
        if let Some(covered) = &mut self.covered {
            covered.deadline = None;
            covered.frozen_until = uptime;
        }
    }

    /// To be committed before the standby is told not to wait.
    pub fn give_up(&mut self) {
        if let Some(covered) = &mut self.covered {
            covered.deadline = None;
            covered.given_up = true;
        }
    }

    /// The work goes on elsewhere, on the standby or in a fork, so the frozen agent is ended.
    pub fn stand_down(&mut self, now: Moment) {
        self.give_up();
        self.at(now, |chat| {
            chat.cut(ResumeReason::Moved, ReleaseReason::Moved);
            chat.release(ReleaseReason::Moved);
            if chat.turn_is_under_way() {
                let text =
                    "The move did not happen: you are on the same machine, in the same folder.";
                chat.log(Event::Note { topic: Topic::Move, text: text.into() });
            }
        });
    }

    /// Only the standby's bar ends a cover. A stale one changes nothing.
    pub fn end_cover(&mut self, bar: &Bar, now: Moment) {
        let is_barred = |covered: &mut Covered| {
            covered.cover.id == bar.transfer_id && covered.cover.standby == bar.target
        };
        if self.covered.take_if(is_barred).is_some() {
            self.at(now, Chat::yield_to_fork);
        }
    }

    /// Makes the standby the owner, as [`Chat::land`] does, once it has ended what the silent owner
    /// left open. `unsaved` are the records after the last whole checkpoint. The time since
    /// the owner was `last_heard` is no work.
    pub fn take_over(
        &mut self,
        mut arrival: Arrival,
        unsaved: &[Record],
        last_heard: Moment,
        now: Moment,
    ) {
        self.set_custody(Custody::Owned);
        self.now = now;
        if self.history.is_working() && last_heard < now {
            self.log(Event::Slept { since: last_heard });
        }
        let missing = continuation::unsaved_calls(unsaved);
        let was_delivered = |record: &Record| matches!(record.event, Event::TurnDelivered { .. });
        let is_stopped = self.stopping() == Some(Outcome::Stopped);
        // The log may end anywhere, also between the records that schedule a continuation.
        let scheduled = self.history.turn.as_ref().and_then(|turn| turn.continuation.clone());
        let queued = scheduled.filter(|id| self.history.queue.get(id).is_some());
        match &mut self.history.turn {
            Some(turn) if !is_stopped && queued.is_none() => {
                // Its files are in no session that has come here.
                turn.delivered &= !unsaved.iter().any(was_delivered);
                self.schedule_continuation_with(ResumeReason::Moved, None, &missing);
            }
            Some(_) | None => arrival.note += &missing,
        }
        if let Some(continuation) = queued {
            self.put_first(continuation);
        }
        if let Some(prompt_id) = self.history.running().cloned() {
            if self.stopping().is_none() {
                self.log(Event::TurnStopping { prompt_id, outcome: Outcome::Cut });
            }
            self.end_turn(Ending::Cancelled);
        }
        if self.history.resume.is_some() {
            self.log_release(ReleaseReason::Moved);
        }
        self.land(arrival, now);
    }
}
