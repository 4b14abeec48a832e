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
