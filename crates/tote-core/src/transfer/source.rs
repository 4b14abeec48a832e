//! The source's part in one transfer: its rounds of copying, and when it may seal.

use std::time::Duration;

use super::Seal;
use crate::chat::{Chat, Paused, Refusal};
use crate::{MachineId, Moment, TransferId};

/// After a longer wait for the pause the courier's lid may be shut, and a seal would leave the chat
/// in doubt where silence gives it back.
const COURIER_STILL_THERE: Duration = Duration::from_secs(2);

/// It is in memory only: a source that restarts has forgotten the transfer, and cannot seal it.
#[derive(Clone, Debug)]
pub struct Source {
    id: TransferId,
    round: Option<Round>,
    /// An abort has come, perhaps ahead of the begin. No courier is left to carry a seal.
    called_off: bool,
}

#[derive(Clone, Copy, Debug)]
struct Round {
    number: u32,
    /// It began after the pause did, so nothing can be missing from it.
    in_pause: bool,
    over: bool,
}

/// What a read of some round is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Begin the round. In the pause, the chat's files hold still.
    Start {
        in_pause: bool,
    },
    Continue,
    Over,
    /// Another round has yet to end.
    OutOfTurn,
}

/// How the wait that follows [`Chat::begin`] has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It came so quickly that the seal may follow unasked, which saves the pause a round trip.
    Prompt(Paused),
    Late(Paused),
    CalledOff,
}

impl Pause {
    /// Of the transfer `id`, whose begin came at `asked`. None while the agent is still at work.
    pub fn of(chat: &Chat, id: &TransferId, asked: Moment, now: Moment) -> Option<Pause> {
        if chat.transfer() != Some(id) {
            return Some(Pause::CalledOff);
        }
        let is_prompt = now.since(asked) < COURIER_STILL_THERE;
        chat.paused(now).map(if is_prompt { Pause::Prompt } else { Pause::Late })
    }
}

impl Source {
    pub fn new(id: TransferId) -> Source {
        Source { id, round: None, called_off: false }
    }

    /// A round begins at its first read.
    pub fn read(&mut self, number: u32, chat: &Chat, now: Moment) -> Reading {
        match self.round {
            Some(round) if round.number == number && round.over => Reading::Over,
            Some(round) if round.number == number => Reading::Continue,
            Some(round) if !round.over => Reading::OutOfTurn,
            Some(_) | None => {
                let in_pause = chat.paused(now).is_some_and(|paused| paused.transfer_id == self.id);
                self.round = Some(Round { number, in_pause, over: false });
                Reading::Start { in_pause }
            }
        }
    }

    /// The round's final chunk has been read.
    pub fn end_round(&mut self) {
        if let Some(round) = &mut self.round {
            round.over = true;
        }
    }

    /// Whether the target can now have everything.
    pub fn has_sent_all(&self) -> bool {
        self.round.is_some_and(|round| round.over && round.in_pause)
    }

    pub fn call_off(&mut self) {
        self.called_off = true;
    }

    pub fn seal(&self, chat: &mut Chat, target: &MachineId) -> Result<Seal, Refusal> {
        if self.called_off || !self.has_sent_all() {
            return Err(Refusal::StaleTransfer);
        }
        chat.seal(&self.id, target)
    }
}
