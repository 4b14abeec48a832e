//! What tote has kept of the changes that it made to a folder.

use serde::{Deserialize, Serialize};
use tote_core::Moment;

use crate::data;

data! {
    /// Each list has 1,000 names at most.
    pub struct Restorable {
        at: Moment,
        /// Null if the files are kept with no account of them. They have to be copied by hand.
        cause: Option<ChangeCause>,
        undone: bool,
        deleted: Vec<String>,
        replaced: Vec<String>,
        added: Vec<String>,
        /// How many names those three would have, if none were cut.
        files: u64,
        branches: Vec<String>,
        kept_in: String,
    }

    /// Each list has 10,000 names at most.
    pub struct Undone {
        folder: String,
        /// When the change was made that has been taken back.
        at: Moment,
        cause: ChangeCause,
        restored: Vec<String>,
        removed: Vec<String>,
        branches: Vec<String>,
        /// What had been changed again since. `redo` brings those changes back.
        changed_since: Vec<String>,
        /// What only the repository held, and it no longer does.
        missing: Vec<String>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeCause {
    Move,
    Sync,
    Checkpoint,
    Clean,
    Undo,
    Redo,
}

impl ChangeCause {
    pub fn words(self) -> &'static str {
        match self {
            ChangeCause::Move => "move",
            ChangeCause::Sync => "sync",
            ChangeCause::Checkpoint => "checkpoint",
            ChangeCause::Clean => "rm --clean",
            ChangeCause::Undo => "undo",
            ChangeCause::Redo => "redo",
        }
    }
}
