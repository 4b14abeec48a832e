//! Which uses of a folder go together on one machine, and which makes way.
//!
//! NO-LOST-FILE: one writer at a time changes a folder, and its snapshots hold still while it
//! leaves. What a person has asked for comes before what tote does by itself.

use crate::{ChatId, MachineId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderUse {
    SendingCheckpoints,
    /// From this owner.
    TakingCheckpoints(MachineId),
    TakingEdits,
    /// By a move or a sync.
    Leaving,
    /// By a move or a takeover.
    Arriving(ChatId),
    /// By an undo, or to remove it.
    Rewriting,
    /// Freeing old records.
    Upkeep,
}

/// What a new use does about one that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedence {
    Shares,
    Displaces,
    Waits,
    IsRefused,
}

impl FolderUse {
    pub fn meets(&self, holder: &FolderUse, is_same_folder: bool) -> Precedence {
        use FolderUse::*;
        use Precedence::*;
        match (self, holder) {
            // The earlier attempt's connection may have died without closing.
            (Arriving(_), _) if self == holder => Displaces,
            _ if !is_same_folder => Shares,
            (TakingCheckpoints(_), _) if self == holder => Displaces,

            (SendingCheckpoints, Leaving | Rewriting) => IsRefused,
            (SendingCheckpoints, _) => Shares,
            (Leaving | Rewriting, SendingCheckpoints) => Displaces,
            (_, SendingCheckpoints) => Shares,

            (TakingCheckpoints(_), _) => IsRefused,
            (Upkeep, Leaving) => Shares,
            (Upkeep, _) => IsRefused,
            (_, TakingCheckpoints(_) | TakingEdits) => Displaces,
            (TakingEdits, _) => IsRefused,
            (Leaving, _) | (_, Leaving) => Shares,
            (Arriving(_) | Rewriting, Arriving(_) | Rewriting | Upkeep) => Waits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FolderUse::*;
    use super::*;

    #[test]
    fn no_two_writers_share_a_folder_and_no_checkpoint_passes_one_that_leaves() {
        let writers = [1, 2].into_iter().flat_map(|n| {
            [TakingCheckpoints(n.into()), Arriving(n.into()), TakingEdits, Rewriting, Upkeep]
        });
        let mut apart: Vec<_> =
            writers.clone().flat_map(|a| writers.clone().map(move |b| (a.clone(), b))).collect();
        for copy in [SendingCheckpoints, TakingCheckpoints(1.into()), TakingEdits] {
            apart.extend([(copy.clone(), Leaving), (Leaving, copy)]);
        }
        for (new, holder) in apart {
            assert_ne!(new.meets(&holder, true), Precedence::Shares, "{new:?}, {holder:?}");
        }
    }
}
