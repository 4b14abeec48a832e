//! Carries a working folder and its git state from one machine to another. Knows nothing of chats.
//!
//! An [`Outgoing`] turns a folder into [`Part`]s, in rounds, each holding what changed since the
//! last. An [`Incoming`] stages them, compares three ways (the last common snapshot, the disk, what
//! came) and applies the result under a journal.
//!
//! NO-LOST-FILE: the source is only read, and on the target nothing is overwritten or unlinked.
//! What must give way goes to the keep area, from which it can be restored.
//!
//! IGNORED-STAYS: a scan leaves out whatever git has ignored in the folder, now or before.
//!
//! Everything here blocks.

mod apply;
mod blocks;
mod clean;
mod database;
mod disk;
mod error;
mod fingerprint;
mod git;
mod incoming;
mod jujutsu;
mod kept;
mod lineage;
mod links;
pub mod needs;
mod notes;
mod originals;
mod outgoing;
mod parallel;
mod partial;
mod parts;
mod plan;
mod records;
mod remarks;
mod scan;
mod snapshot;
mod spelling;
mod staging;
mod stored;
mod upkeep;
mod watch;
mod yielding;

pub use apply::{Journal, Progress};
pub use blocks::{Block, Reuse, Span};
pub use disk::ensure_space;
pub use error::{Error, Result};
pub use git::{
    Baseline, ChangedFile, Changes, Origin, Remote, Setup, add_worktree, branch_of, remove_branch,
    remove_worktree, root_of,
};
pub use incoming::{Incoming, Offered, Placement, Review, Switch};
pub use kept::{Cause, Restorable, Restored, Undo};
pub use outgoing::{Outgoing, Round};
pub use parts::{Holdings, Part};
pub use plan::{Accident, Resolution};
pub use records::Records;
pub use remarks::Remarks;
pub use scan::{Includes, Scan, forget_old_scans};
pub use snapshot::RelPath;
pub use upkeep::PLENTY_BYTES;
pub use yielding::{LastRun, LateWrites};

/// Files, refs and index entries in one folder.
pub const MAX_ENTRIES: usize = 4_000_000;
/// One file, or one round's git objects.
pub const MAX_FILE_BYTES: u64 = 16 << 30;
