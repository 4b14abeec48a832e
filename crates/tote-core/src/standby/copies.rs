//! ONE-OWNER for a chat that has gone on from a copy, under a new id: what happens when the two
//! meet.

use super::is_worth_keeping;
use crate::{Event, Outcome};

/// Between the chat on the person's own machine, and the one that nobody attends on its standby.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// The other has gained nothing, and is deleted.
    OursGoesOn,
    /// Ours has gained nothing, and becomes the other's copy.
    TheirsGoesOn,
    /// The other is stopped at once, and kept with its files.
    BothHaveWorked,
}

impl Meeting {
    /// Of what each has done since the copy was made.
    pub fn of(ours_has_worked: bool, theirs_has_worked: bool) -> Meeting {
        match (ours_has_worked, theirs_has_worked) {
            (_, false) => Meeting::OursGoesOn,
            (false, true) => Meeting::TheirsGoesOn,
            (true, true) => Meeting::BothHaveWorked,
        }
    }
}

/// Whether anything would be lost with this record. An agent's start and end are no work.
pub fn is_work(event: &Event) -> bool {
    is_worth_keeping(event)
        || matches!(
            event,
            Event::ToolBegan { .. } | Event::TurnEnded { outcome: Outcome::Completed, .. }
        )
}
