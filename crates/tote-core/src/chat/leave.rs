//! A chat's own part in a move: leaving the source, and landing on the target.
//!
//! ONE-OWNER: until the seal, the source may take the chat back by itself. After it, only the
//! target's bar lets it, because silence cannot tell whether the target is running the chat.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Agent, Chat, Ending, Gate, Obstacle, Refusal, Start};
use crate::transfer::{Bar, Custody, Interrupt, Seal};
use crate::{
    Event, Host, MachineId, Moment, Name, Outcome, PromptId, ReleaseReason, ResumeReason, Settings,
    Topic, TransferId,
};

/// How long `Interrupt::Safe` waits for a tool to finish.
pub const SAFE_POINT_WAIT: Duration = Duration::from_secs(30);
/// How long a paused chat waits to hear from its courier.
const COURIER_SILENCE: Duration = Duration::from_secs(15);

/// A retry that is off by less than this keeps its time.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) enum Departure {
    /// The agent works on, and the log says nothing of a move yet.
    Waiting {
        transfer: TransferId,
        cut_at: Option<Moment>,
        after_turn: bool,
    },
    Cutting {
        since: Moment,
    },
    Paused {
        since: Moment,
        give_up_at: Moment,
    },
}

impl Departure {
    pub(super) fn waiting_for(&self) -> Option<&'static str> {
        match self {
            Departure::Waiting { after_turn: true, .. } => Some("the end of its turn, to move"),
            Departure::Waiting { after_turn: false, .. } => Some("the end of a tool call, to move"),
            Departure::Cutting { .. } | Departure::Paused { .. } => None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        match self {
            Departure::Waiting { cut_at, .. } => *cut_at,
            Departure::Cutting { .. } => None,
            Departure::Paused { give_up_at, .. } => Some(*give_up_at),
        }
    }
}

/// The answer to `transfer_begin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Paused {
    pub transfer_id: TransferId,
    pub continues: Option<PromptId>,
    /// The last turn was cut and will not go on by itself.
    pub stranded: bool,
    pub paused_ms: u64,
}

/// What only the target knows about a chat that lands.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub transfer: TransferId,
    pub machine: String,
    pub folder: String,
    pub settings: Settings,
    /// For the agent: where it is now, and what did and did not come along.
    pub note: String,
    /// Without it, whatever session this machine has is missing the turns that ran elsewhere.
    pub session_came: bool,
}

/// How far the agent has got with the open turn. MOVED-MEANS-WORKING rests on this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uptake {
    NoTurn,
    NoAgent,
    /// By a dialog with this text.
    Blocked(String),
    /// The prompt is on its way into the agent's UI.
    Typing,
    /// The agent has the prompt, and nothing has come of it yet.
    Unanswered,
    Answered,
}

impl Chat {
    pub fn uptake(&self) -> Uptake {
        let Some(turn) = &self.history.turn else { return Uptake::NoTurn };
        let is_working = turn.finished_a_tool || !turn.tools.is_empty();
        match (&self.obstacle, self.history.settings.host) {
            (Some(Obstacle::Dialog(screen)), _) if self.history.pending.is_empty() => {
                Uptake::Blocked(screen.clone())
            }
            _ if !self.prompt_is_sent() => Uptake::NoAgent,
            // Over ACP the first sign of a prompt is the model's answer. In a UI it comes before.
            (_, Host::Acp) if turn.delivered => Uptake::Answered,
            (_, Host::Terminal) if is_working => Uptake::Answered,
            (_, Host::Terminal) if !turn.delivered => Uptake::Typing,
            (_, Host::Acp | Host::Terminal) => Uptake::Unanswered,
        }
    }

    /// Starts leaving. The move has begun once [`Chat::paused`] answers.
    pub fn begin(&mut self, id: TransferId, how: Interrupt, now: Moment) -> Result<(), Refusal> {
        if matches!(self.custody, Custody::Away { .. }) {
            return Err(Refusal::NotHere);
        } else if self.transfer().is_some() || self.gate == Gate::ShuttingDown {
            return Err(Refusal::Moving);
        } else if self.covered.is_some() {
            return Err(Refusal::Covered);
        } else if self.history.used_transfers.contains(&id) {
            return Err(Refusal::StaleTransfer);
        } else if how == Interrupt::Never && self.history.turn.is_some() {
            return Err(Refusal::TurnRunning);
        }
        let cut_at = match how {
            Interrupt::Never | Interrupt::Now => Some(now),
            Interrupt::Safe => Some(now + SAFE_POINT_WAIT),
            Interrupt::AfterTurn => None,
        };
        let after_turn = how == Interrupt::AfterTurn;
        let waiting = Departure::Waiting { transfer: id, cut_at, after_turn };
        self.at(now, |chat| chat.departure = Some(waiting));
        Ok(())
    }

    /// The transfer that this chat is leaving by, at any stage.
    pub fn transfer(&self) -> Option<&TransferId> {
        match (&self.custody, &self.departure) {
            (Custody::Away { .. }, _) => None,
            (_, Some(Departure::Waiting { transfer, .. })) => Some(transfer),
            _ => self.history.leaving.as_ref().map(|leaving| &leaving.transfer),
        }
    }

    pub fn paused(&self, now: Moment) -> Option<Paused> {
        let Some(Departure::Paused { since, .. }) = self.departure else { return None };
        let continues = self.continuation();
        Some(Paused {
            transfer_id: self.transfer()?.clone(),
            stranded: continues.is_none()
                && self.history.turn.is_none()
                && self.history.last_outcome == Some(Outcome::Cut),
            continues,
            paused_ms: now.since(since).as_millis() as u64,
        })
    }

    /// The continuation that runs first wherever the chat goes on.
    fn continuation(&self) -> Option<PromptId> {
        let next = self.history.queue.next().map(|prompt| &prompt.id);
        self.history.running().or(next).filter(|id| id.is_continuation()).cloned()
    }

    pub(super) fn advance_departure(&mut self) {
        if let Some(Departure::Waiting { transfer, cut_at, after_turn }) = self.departure.clone() {
            let safe = self.history.turn.is_none() || (!after_turn && self.at_safe_point());
            if safe || cut_at.is_some_and(|at| at <= self.now) {
                self.log(Event::TransferBegun { transfer_id: transfer });
                self.departure = Some(Departure::Cutting { since: self.now });
            }
        }
        if let Some(Departure::Cutting { since }) = self.departure {
            // Again at each input: a person may type a new turn into a pane that is not gone yet.
            self.cut(ResumeReason::Moved, ReleaseReason::Moved);
            if self.agent == Agent::Absent
                && let Some(transfer_id) = self.transfer().cloned()
            {
                self.log(Event::TransferOut { transfer_id, continues: self.continuation() });
                self.departure = Some(Departure::Paused { since, give_up_at: self.now });
                self.hear_courier();
            }
        }
        if matches!(self.departure,
            Some(Departure::Paused { give_up_at, .. }) if give_up_at <= self.now)
        {
            self.take_back();
        }
    }

    /// No tool is running. One that waits for permission is not running.
    pub fn at_safe_point(&self) -> bool {
        let pending = &self.history.pending;
        let mut tools = self.history.turn.iter().flat_map(|turn| &turn.tools);
        self.steering.is_empty()
            && tools.all(|tool| {
                pending.iter().any(|open| open.tool_id.as_ref().is_none_or(|id| *id == tool.id))
            })
    }

    pub(super) fn hear_courier(&mut self) {
        if let Some(Departure::Paused { give_up_at, .. }) = &mut self.departure {
            *give_up_at = self.now + COURIER_SILENCE;
        }
    }

    /// The courier is still working on this transfer.
    pub fn keep_paused(&mut self, id: &TransferId, now: Moment) {
        if self.transfer() == Some(id) {
            self.at(now, Chat::hear_courier);
        }
    }

    /// Gives up the right to take the chat back. Asking again gives the same seal.
    pub fn seal(&mut self, id: &TransferId, target: &MachineId) -> Result<Seal, Refusal> {
        let sealed = Custody::Sealed { transfer: id.clone(), target: target.clone() };
        let complete =
            self.history.leaving.as_ref().is_some_and(|l| l.out.is_some() && l.transfer == *id);
        if self.custody == Custody::Owned && complete {
            self.departure = None;
            self.set_custody(sealed);
        } else if self.custody != sealed {
            return Err(Refusal::StaleTransfer);
        }
        Ok(Seal { transfer_id: id.clone(), target: target.clone(), last_seq: self.last_seq })
    }

    /// The target has the chat. A stale id changes nothing.
    pub fn commit(&mut self, id: &TransferId) {
        if let Some(away) = self.custody.committed(id) {
            self.set_custody(away);
        }
    }

    /// Takes the chat back. A stale id changes nothing.
    pub fn abort(
        &mut self,
        id: &TransferId,
        bar: Option<&Bar>,
        now: Moment,
    ) -> Result<(), Refusal> {
        if self.transfer() != Some(id) {
            return Ok(());
        }
        if let Custody::Sealed { target, .. } = &self.custody {
            if !bar.is_some_and(|bar| bar.transfer_id == *id && bar.target == *target) {
                return Err(Refusal::Sealed);
            }
            self.set_custody(Custody::Owned);
        }
        self.at(now, Chat::take_back);
        Ok(())
    }

    pub(super) fn take_back(&mut self) {
        self.departure = None;
        let Some(leaving) = self.history.leaving.clone() else { return };
        self.log(Event::TransferAborted { transfer_id: leaving.transfer });
        if self.history.queue().iter().any(|prompt| prompt.id.is_continuation()) {
            let text = "The move did not happen: you are on the same machine, in the same folder.";
            self.log(Event::Note { topic: Topic::Move, text: text.into() });
        }
        self.yield_to_fork();
    }

    /// Makes this machine the owner. The caller has checked [`crate::transfer::may_land`], and
    /// commits the step together with its ledger entry: that transaction decides the move.
    pub fn land(&mut self, arrival: Arrival, now: Moment) {
        let Arrival { transfer, machine, folder, settings, note, session_came } = arrival;
        self.set_custody(Custody::Owned);
        self.at(now, |chat| {
            let left_at = chat.history.leaving.as_ref().and_then(|leaving| leaving.out);
            chat.log(Event::TransferredIn { transfer_id: transfer, machine, folder, settings });
            chat.adjust_retries(left_at.unwrap_or(now));
            chat.log(Event::Note { topic: Topic::Place, text: note });
            // An honest sender leaves neither of these open.
            chat.cancel_permissions();
            if chat.turn_is_under_way() {
                chat.end_turn(Ending::Cancelled);
            }
            if !session_came && chat.history.resumable().is_some() {
                chat.log(Event::SessionChanged { session_id: None });
            }
            chat.start = Start::AtOnce;
            chat.yield_to_fork();
        });
    }

    /// Each timed retry keeps the wait that it had left at `left_at`, whatever the two clocks say.
    fn adjust_retries(&mut self, left_at: Moment) {
        if self.now.since(left_at).max(left_at.since(self.now)) < CLOCK_TOLERANCE {
            return;
        }
        let timed = self.history.queue().iter().filter_map(|p| Some((p.id.clone(), p.not_before?)));
        for (prompt_id, due) in timed.collect::<Vec<_>>() {
            self.log(Event::Rescheduled { prompt_id, not_before: self.now + due.since(left_at) });
        }
    }

    /// A take-back made a fork of this chat, which has its name and session and may have done its
    /// work. If this one comes back, it is held, under `name`.
    pub fn displace(&mut self, name: Name) {
        self.displaced = Some(name);
    }

    pub(super) fn yield_to_fork(&mut self) {
        let Some(name) = self.displaced.take() else { return };
        self.end_turn(Ending::Cancelled);
        self.log(Event::SettingsChanged(Settings { name, ..self.history.settings.clone() }));
        self.log(Event::QueueHeld);
        self.log(Event::SessionChanged { session_id: None });
        self.start = Start::ForATurn;
    }
}
