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
    next_round: NextRound,
}

/// Who reads the first round after the begin. A round has one reader, who passes on all its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextRound {
    Undecided,
    /// The begin, which goes on to the seal.
    EarlySeal,
    /// The courier, which keeps the copy current while the begin waits.
    Courier,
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
        Source { id, round: None, called_off: false, next_round: NextRound::Undecided }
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

    /// Whether a begin whose pause was [`Pause::Prompt`] may go on to the seal.
    pub fn claim_for_early_seal(&mut self) -> bool {
        self.claim(NextRound::EarlySeal)
    }

    /// Whether the courier may read rounds before its begin has been answered.
    pub fn claim_for_courier(&mut self) -> bool {
        self.claim(NextRound::Courier)
    }

    fn claim(&mut self, reader: NextRound) -> bool {
        if self.next_round == NextRound::Undecided {
            self.next_round = reader;
        }
        self.next_round == reader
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_courier_whose_begin_is_only_slow_to_answer_does_not_share_the_last_round() {
        let mut source = Source::new(1.into());
        assert!(source.claim_for_early_seal() && !source.claim_for_courier());
        let mut source = Source::new(2.into());
        assert!(source.claim_for_courier() && !source.claim_for_early_seal());
    }
}
