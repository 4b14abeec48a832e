//! What to conclude from looking at a tmux pane.

use crate::ReleaseReason;

/// One look at the pane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pane {
    Alive,
    Dead {
        last_lines: String,
    },
    Missing,
    /// tmux was slow or failed.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watchdog {
    missed_once: bool,
}

impl Watchdog {
    /// Why the agent is lost, if it is.
    pub(crate) fn observe(&mut self, pane: &Pane) -> Option<ReleaseReason> {
        let missed_before = std::mem::replace(&mut self.missed_once, *pane == Pane::Missing);
        match pane {
            Pane::Dead { .. } => Some(ReleaseReason::ProviderExit),
            // After one miss, ordinary cleanup may still be settling the real outcome.
            Pane::Missing => missed_before.then_some(ReleaseReason::SessionLoss),
            Pane::Alive | Pane::Unknown => None,
        }
    }
}
