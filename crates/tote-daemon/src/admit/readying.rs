//! The target's part in making a folder ready while the chat still works on the source.

use std::sync::Arc;

use tote_core::TransferId;
use tote_core::chat::Refusal;
use tote_folder::Review;
use tote_folder::needs::bears_on_setup;
use tote_rpc::Result;
use tote_rpc::api::SetupState;

use super::target::Target;
use crate::chats::setup::{IfFailed, Readiness, Setup, WantedSetup, news_of};
use crate::replicas::words::folder_error;
use crate::{blocking, lock};

impl Target {
    fn setup(&self) -> Option<Setup> {
        self.slot.here.setup_for(&self.terms.setup, &self.root, &self.cwd).ok()?
    }

    /// Whether one has to run before the cut, given what the apply would do.
    pub(crate) async fn needs_setup(&self, review: &Review) -> Result<bool> {
        let is_outward = self.terms.fetch.is_none() && self.terms.offer.bases.is_some();
        let Some(setup) = self.setup().filter(|_| is_outward) else { return Ok(false) };
        if review.new_folder || review.changed.iter().any(bears_on_setup) {
            return Ok(true);
        }
        let last = self.slot.here.last_setup(&setup).await?;
        lock(&self.prepared).readiness = last.clone();
        Ok(last.is_none_or(|last| last.state != SetupState::Ready))
    }

    /// The set-up that the agent has to wait for, given what the last apply has done.
    pub(crate) fn setup_at_landing(&self, review: &Review) -> Option<Setup> {
        let is_given = matches!(self.terms.setup, WantedSetup::Given(_));
        let is_due = match self.terms.fetch {
            // FAR-SIDE-IS-A-GUEST: no file that comes home makes anything run.
            Some(_) => is_given || review.new_folder,
            None if self.terms.offer.bases.is_none() => is_given,
            None => self.terms.for_standby || review.changed.iter().any(bears_on_setup),
        };
        self.setup().filter(|_| is_due)
    }
}

/// Puts the snapshot in its final place, if one is named, and starts the set-up.
pub(crate) async fn set_up(target: Arc<Target>, snapshot: Option<TransferId>) -> Result<Readiness> {
    let setup =
        target.setup().filter(|_| target.terms.fetch.is_none()).ok_or(Refusal::StaleTransfer)?;
    let mut if_failed = IfFailed::Report;
    if let Some(snapshot) = snapshot {
        let placing = target.clone();
        blocking(move || place_early(&placing, snapshot.as_str())).await?;
        if_failed = IfFailed::TryAgain;
    }
    let readiness =
        news_of(target.slot.here.set_up(setup, target.env.clone(), if_failed).await?).await;
    lock(&target.prepared).readiness = Some(readiness.clone());
    Ok(readiness)
}

fn place_early(target: &Target, snapshot: &str) -> Result<()> {
    let mut staged = target.receiver()?.staged();
    let folder = staged.folder.as_mut().ok_or(Refusal::StaleTransfer)?;
    target.records().include(&target.terms.include).map_err(folder_error)?;
    let placed: tote_folder::Result<_> =
        folder.checkpoint(&target.slot.here.home.folders(), snapshot, |_| Ok(()));
    lock(&target.prepared).placed_early =
        Some(placed.map_err(|error| target.terms.refusal(error))?);
    // The landing would take it for a folder that has still to be set up.
    target.records().mark_as_used();
    Ok(())
}
