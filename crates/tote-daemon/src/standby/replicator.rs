//! The owner's task for one chat that has a standby, and what its parts share.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::sleep;
use tote_core::MachineId;
use tote_rpc::{Code, Error, Result};

use super::calls::retry_delay;
use super::owner::Standbys;
use crate::chats::{Slot, Summary, notice};
use crate::links::Link;

pub(super) struct Replicator {
    pub standbys: Arc<Standbys>,
    pub slot: Arc<Slot>,
    /// Something has changed that the standby's checks depend on.
    pub check_again: Notify,
}

impl Replicator {
    pub(super) fn link_to(&self, standby: &MachineId) -> Result<Arc<Link>> {
        self.standbys.links.with_id(standby).ok_or_else(|| {
            Code::Unreachable
                .error("its standby has been removed from this machine's list")
                .hint("add it again with `tote machine add`")
        })
    }

    pub(super) async fn warn(&self, warning: String) {
        self.slot.observe(|open, now| open.chat().warn(warning.clone(), now)).await;
        if let Ok(view) = self.slot.view() {
            let here = self.slot.here.clone();
            let what = "has a warning from its standby";
            tokio::spawn(async move { notice::send(&here, &view, what, &warning).await });
        }
    }

    /// Waits before another try. An idle chat tries again only once its log grows, unless a move or
    /// the link stood in the way, and no longer does.
    pub(super) async fn rest_after(&self, error: &Error, failures: u32) {
        let mut reconnections = self.standbys.links.reconnections();
        let end = self.slot.peek(|summary| summary.tip.seq);
        sleep(retry_delay(error, failures)).await;
        if error.code == Code::Busy {
            return;
        }
        let is_worth_it = |summary: &Summary| {
            summary.has_work()
                || summary.tip.seq > end
                || self.slot.chosen_standby(summary).is_none()
        };
        tokio::select! {
            () = self.slot.until(is_worth_it) => {}
            Ok(()) = reconnections.changed(), if error.code == Code::Unreachable => {}
        }
    }
}
