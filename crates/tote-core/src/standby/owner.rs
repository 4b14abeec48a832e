//! When an owner takes a cover for a chat, and when it asks for that cover's bar.

use serde::{Deserialize, Serialize};

use super::Covered;

/// What makes a standby go on with a chat.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum TakeoverOn {
    /// Any silence, at the price of a pause whenever the standby cannot be reached.
    #[default]
    Silence,
    /// Only the system's notice of sleep.
    Sleep,
}

/// How far a standby has a chat's files and session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    /// One began after the latest start or end of a turn.
    Current,
    Behind,
    /// The next turn would wait long for the one that is under way.
    HoldingUp,
}

/// The worst that has gone wrong in the work for a standby, and has not succeeded since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    None,
    /// A checkpoint has failed for a reason that will pass.
    Outage,
    /// A checkpoint or a check was refused, so a takeover would land badly.
    Unfit,
    /// The standby will not keep up the cover.
    Refused,
}

/// All that those decisions depend on.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    /// None if the chat is to have no standby, or a move or a change of settings comes first.
    pub takeover_on: Option<TakeoverOn>,
    pub has_work: bool,
    /// From the system's notice of sleep until it wakes.
    pub is_going_to_sleep: bool,
    /// The standby has made the checks of a move, and none has failed.
    pub is_checked: bool,
    pub checkpoints: Checkpoints,
    pub trouble: Trouble,
}

impl Owner {
    /// Whether the standby could go on with the chat's work, if it were given a cover.
    pub fn is_ready(&self) -> bool {
        self.takeover_on.is_some()
            && self.has_work
            && self.is_checked
            && self.checkpoints == Checkpoints::Current
            && self.trouble == Trouble::None
    }

    pub fn may_take_cover(&self) -> bool {
        self.wants_cover() && self.is_ready()
    }

    pub fn must_end(&self, covered: &Covered) -> bool {
        // The next turn had better run uncovered than wait.
        let is_of_no_use =
            self.checkpoints == Checkpoints::HoldingUp || self.trouble == Trouble::Unfit;
        // A frozen chat first asks for a renewal, and so hears whether its folder has gone on
        // there.
        !self.wants_cover()
            || self.trouble == Trouble::Refused
            || (is_of_no_use && !covered.is_frozen())
    }

    fn wants_cover(&self) -> bool {
        match self.takeover_on {
            Some(TakeoverOn::Silence) => self.has_work,
            Some(TakeoverOn::Sleep) => self.has_work && self.is_going_to_sleep,
            None => false,
        }
    }
}
