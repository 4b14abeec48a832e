//! A change of owner, as three state machines: the [`Source`], the [`Target`], and the [`Courier`]
//! between them. The chat's own part, its pause and its landing, is in [`crate::chat`].

mod courier;
mod source;
mod target;

pub use courier::{Answer, Courier, CourierStep};
use serde::{Deserialize, Serialize};
pub use source::{Pause, Reading, Source};
pub use target::{Target, TargetStep, Unfit, Verdict, extended, may_land};

use crate::{MachineId, Seq, TransferId};

/// Who may run a chat. This is a local fact, kept outside the log, so that every copy of a log
/// stays a true prefix of the owner's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Custody {
    Owned,
    /// The target may or may not have taken the chat.
    Sealed {
        transfer: TransferId,
        target: MachineId,
    },
    /// A read-only copy, and where the chat was last known to be.
    Away {
        owner: MachineId,
    },
}

impl Custody {
    /// What this becomes once transfer `id` is known to have landed, if that changes anything.
    pub(crate) fn committed(&self, id: &TransferId) -> Option<Custody> {
        match self {
            Custody::Sealed { transfer, target } if transfer == id => {
                Some(Custody::Away { owner: target.clone() })
            }
            Custody::Owned | Custody::Sealed { .. } | Custody::Away { .. } => None,
        }
    }
}

/// The source's word that it will not run the chat again unless `target` bars the transfer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Seal {
    pub transfer_id: TransferId,
    pub target: MachineId,
    pub last_seq: Seq,
}

/// The target's word that this transfer has not landed and never will.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bar {
    pub transfer_id: TransferId,
    pub target: MachineId,
}

/// How a move treats a running turn. In JSON: `false`, `true`, `"safe"` or `"after_turn"`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
#[schemars(!try_from, !into, with = "serde_json::Value")]
pub enum Interrupt {
    #[default]
    Never,
    Now,
    Safe,
    AfterTurn,
}

impl From<Interrupt> for serde_json::Value {
    fn from(interrupt: Interrupt) -> Self {
        match interrupt {
            Interrupt::Never => false.into(),
            Interrupt::Now => true.into(),
            Interrupt::Safe => "safe".into(),
            Interrupt::AfterTurn => "after_turn".into(),
        }
    }
}

impl TryFrom<serde_json::Value> for Interrupt {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        [Interrupt::Never, Interrupt::Now, Interrupt::Safe, Interrupt::AfterTurn]
            .into_iter()
            .find(|known| serde_json::Value::from(*known) == value)
            .or(value.is_null().then_some(Interrupt::Never))
            .ok_or(r#"`interrupt` is true, false, "safe" or "after_turn""#)
    }
}
