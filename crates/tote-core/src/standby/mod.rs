//! Covers: how a standby comes to run a chat whose owner has gone silent.
//!
//! ONE-OWNER: the standby waits a whole `takeover_after` from when it last heard of the cover. The
//! owner runs the agent for two thirds of that, from when it sent what was last acknowledged. The
//! other third is for clocks that drift. The chat's own part is in [`crate::chat`].

mod copies;
mod exchange;
mod hand_over;
mod homecoming;
mod owner;
mod progress;
mod waits;

use std::time::Duration;

pub use copies::{Meeting, is_work};
pub use exchange::{Exchange, Next};
pub use hand_over::{AtSleep, Sleeper, Stage, hand_over};
pub use homecoming::{Away, Homecoming, StaysFor};
pub use owner::{Checkpoints, Owner, TakeoverOn, Trouble};
pub use progress::{Outflow, Progress, QUICK_CHECKPOINT};
use serde::{Deserialize, Serialize};
pub use waits::{Reception, Renewal, Waits};

use crate::chat::{Chat, WOKE_BY_ITSELF};
use crate::transfer::{Custody, Unfit, Verdict};
use crate::{Event, MachineId, Record, Seq, TransferId, Uptime};

/// So many renewals go out in each `takeover_after`.
const RENEWALS: u32 = 9;

/// A post-dated seal: "if you hear nothing from me for `takeover_after`, land this chat".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cover {
    /// It lands or is barred once, in the same ledger as a transfer.
    pub id: TransferId,
    pub standby: MachineId,
    pub takeover_after: Duration,
    /// ACKED-IS-KEPT: the log's end as the cover was taken. A shorter copy may not land.
    pub since: Seq,
}

impl Cover {
    pub fn renew_every(&self) -> Duration {
        self.takeover_after / RENEWALS
    }

    /// How long the owner may run the agent on one acknowledged renewal.
    pub fn lasts(&self) -> Duration {
        runs_on_for(self.takeover_after)
    }
}

/// How long a covered chat runs on without reaching its standby.
pub fn runs_on_for(takeover_after: Duration) -> Duration {
    takeover_after / 3 * 2
}

/// The owner's side of a cover. What is not stored makes a restarted owner count it as too old.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Covered {
    pub cover: Cover,
    /// How far the standby is known to have the log.
    pub shared: Seq,
    /// The agent does not run again under this cover, so the standby need not wait.
    pub given_up: bool,
    #[serde(skip)]
    pub(crate) deadline: Option<Uptime>,
    /// A renewal that was sent before this thaws nothing.
    #[serde(skip)]
    pub(crate) frozen_until: Uptime,
}

impl Covered {
    /// Until when the agent may run. None if it is frozen.
    pub fn deadline(&self) -> Option<Uptime> {
        self.deadline
    }

    pub fn is_frozen(&self) -> bool {
        self.deadline.is_none()
    }

    /// The records up to this one stay in the log, whether or not the standby takes over.
    pub fn settled(&self) -> Seq {
        self.shared.max(self.cover.since)
    }
}

/// The answer to a request, which is final: it waits until a takeover would keep all that the
/// request has done, or that an earlier try of it did. See [`Chat::pending_answer`].
#[derive(Clone, Copy, Debug)]
pub struct PendingAnswer(pub(crate) Seq);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It holds on whichever machine goes on.
    Kept,
    /// The standby has gone on without it.
    Lost,
    /// It holds here, and the standby may go on without it.
    Unconfirmed,
}

impl PendingAnswer {
    /// None while the standby may yet get it. The chat's log ends at `end`.
    pub fn standing(self, covered: Option<&Covered>, end: Seq, is_away: bool) -> Option<Standing> {
        if settled(covered, end) >= self.0 {
            Some(Standing::Kept)
        } else if is_away {
            Some(Standing::Lost)
        } else {
            covered.is_some_and(Covered::is_frozen).then_some(Standing::Unconfirmed)
        }
    }
}

/// Of a log that ends at `end`, the records up to this one stay, whether or not a standby takes
/// over.
pub fn settled(covered: Option<&Covered>, end: Seq) -> Seq {
    covered.map_or(end, |covered| covered.settled().min(end))
}

/// How much of its log an owner keeps after a takeover, when the standby says that it had
/// `claimed`. FAR-SIDE-IS-A-GUEST: that cannot take away what it has acknowledged.
pub fn kept_after_takeover(claimed: Seq, covered: Option<&Covered>, end: Seq) -> Seq {
    claimed.clamp(settled(covered, end), end)
}

/// Whether `cover` hands machine `me` the chat of which `replica` is its copy. `unsaved` are the
/// records after the last whole checkpoint. A move that failed may have left a turn's end there.
pub fn may_take_over(
    cover: &Cover,
    me: &MachineId,
    ledger: Option<Verdict>,
    replica: &Chat,
    unsaved: &[Record],
) -> Result<(), Unfit> {
    if let Some(verdict) = ledger {
        Err(Unfit::Settled(verdict))
    } else if cover.standby != *me {
        Err(Unfit::WrongTarget)
    } else if !matches!(replica.custody(), Custody::Away { .. }) {
        Err(Unfit::StillHere)
    } else if replica.last_seq() < cover.since || unsaved.iter().any(ends_a_turn) {
        Err(Unfit::Behind)
    } else if !replica.has_work() {
        Err(Unfit::NoWork)
    } else {
        Ok(())
    }
}

/// Whether the session or the folder is likely to have changed with this record.
fn calls_for_checkpoint(event: &Event) -> bool {
    matches!(
        event,
        Event::TurnStarted { .. }
            | Event::TurnDelivered { .. }
            | Event::ToolBegan { .. }
            | Event::ToolEnded { .. }
            | Event::TurnEnded { .. }
            | Event::JobsChanged { .. }
    )
}

/// A turn's end counts on the standby only with a checkpoint that began after it. `checkpoint` is
/// the log's end as the last whole one began.
pub fn may_share(record: &Record, checkpoint: Seq) -> bool {
    record.seq <= checkpoint || !ends_a_turn(record)
}

fn ends_a_turn(record: &Record) -> bool {
    matches!(record.event, Event::TurnEnded { .. })
}

/// Whether a record that the standby never got is worth a fork: only a person's own words are.
pub fn is_worth_keeping(event: &Event) -> bool {
    matches!(event, Event::Queued { prompt_id, text, .. }
        if !prompt_id.is_continuation() && !prompt_id.is_note() && text != WOKE_BY_ITSELF)
}
