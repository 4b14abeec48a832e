//! The target's rules. ONE-OWNER: an id lands or is barred, once, and the ledger remembers which.

use serde::{Deserialize, Serialize};

use super::{Custody, Seal};
use crate::{Event, MachineId, Record, Seq};

/// A ledger entry. It outlives the chat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Landed,
    Barred,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("this transfer was already settled")]
    Settled(Verdict),
    #[error("the seal is for another machine")]
    WrongTarget,
    #[error("this machine still holds the chat")]
    StillHere,
    #[error("the log that arrived does not continue this machine's copy")]
    BrokenLog,
    #[error("the replica had not caught up")]
    Behind,
    #[error("the chat has no work to take over")]
    NoWork,
}

/// The custody of a copy whose last record is `last_seq`, once `next` is appended to it.
pub fn extended(custody: &Custody, last_seq: Seq, next: &Record) -> Result<Custody, Unfit> {
    if next.seq != last_seq + 1 {
        return Err(Unfit::BrokenLog);
    }
    match (custody, &next.event) {
        (Custody::Away { .. }, _) => Ok(custody.clone()),
        // Only a target that landed the chat can have written this, so the news beat the courier.
        (Custody::Sealed { .. }, Event::TransferredIn { transfer_id, .. }) => {
            custody.committed(transfer_id).ok_or(Unfit::StillHere)
        }
        (Custody::Owned | Custody::Sealed { .. }, _) => Err(Unfit::StillHere),
    }
}

/// Whether `seal` hands machine `me` a chat of which it has a copy up to `last_seq`.
pub fn may_land(
    seal: &Seal,
    me: &MachineId,
    ledger: Option<Verdict>,
    custody: &Custody,
    last_seq: Seq,
) -> Result<(), Unfit> {
    if let Some(verdict) = ledger {
        Err(Unfit::Settled(verdict))
    } else if seal.target != *me {
        Err(Unfit::WrongTarget)
    } else if !matches!(custody, Custody::Away { .. }) {
        Err(Unfit::StillHere)
    } else if last_seq != seal.last_seq {
        Err(Unfit::BrokenLog)
    } else {
        Ok(())
    }
}

/// What the target does next to decide a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetStep {
    /// Change the folder, under a journal. One that fails leaves it as it was.
    Apply,
    /// [`crate::chat::Chat::land`] and [`Verdict::Landed`], in one transaction.
    Land,
    /// Close the journal. One that stays open is met again by [`Target::recover`].
    Keep,
    Undo,
    /// Put [`Verdict::Barred`] in the ledger.
    Bar,
    Answer(Verdict),
    /// The ledger cannot be written, so the courier has to ask again.
    Fail,
}

/// One attempt to decide a transfer. Attempts for the same id must not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Target(TargetStep);

impl Target {
    /// A seal has come. `fits` says whether [`may_land`] and the receiver's own checks agree.
    pub fn finish(ledger: Option<Verdict>, fits: bool) -> Target {
        if ledger.is_none() && fits { Target(TargetStep::Apply) } else { Target::forget(ledger) }
    }

    /// A courier does not know what became of its seal.
    pub fn forget(ledger: Option<Verdict>) -> Target {
        Target(ledger.map_or(TargetStep::Bar, TargetStep::Answer))
    }

    /// The transfer's journal is still open, as after a crash.
    pub fn recover(ledger: Option<Verdict>) -> Target {
        Target(if ledger == Some(Verdict::Landed) { TargetStep::Keep } else { TargetStep::Undo })
    }

    pub fn step(&self) -> TargetStep {
        self.0
    }

    pub fn advance(&mut self, succeeded: bool) {
        self.0 = match (self.0, succeeded) {
            (TargetStep::Apply, true) => TargetStep::Land,
            (TargetStep::Land, true) => TargetStep::Keep,
            (TargetStep::Land, false) => TargetStep::Undo,
            (TargetStep::Keep, _) => TargetStep::Answer(Verdict::Landed),
            (TargetStep::Apply, false) | (TargetStep::Undo, _) => TargetStep::Bar,
            (TargetStep::Bar, true) => TargetStep::Answer(Verdict::Barred),
            (TargetStep::Bar, false) => TargetStep::Fail,
            (end @ (TargetStep::Answer(_) | TargetStep::Fail), _) => end,
        };
    }
}
