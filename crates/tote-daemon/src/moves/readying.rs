//! The target's part in making a folder ready while the chat still works on the source.

use std::sync::Arc;

use tote_agents::Versions;
use tote_core::Event;
use tote_core::chat::Refusal;
use tote_folder::Review;
use tote_folder::needs::{bears_on_setup, is_lockfile};
use tote_rpc::Result;
use tote_rpc::api::SetupState;

use super::target::Target;
use super::{Ends, folder_error, protocol, some_of};
use crate::chats::Slot;
use crate::chats::setup::{IfFailed, Readiness, Setup, SetupWish, news_of};
use crate::store::tables;
use crate::{blocking, lock};

impl Target {
    fn setup(&self) -> Option<Setup> {
        self.slot.here.setup_for(&self.request.setup, &self.root, &self.cwd).ok()?
    }

    /// Whether one has to run before the cut, given what the apply would do.
    pub(super) async fn needs_setup(&self, review: &Review) -> Result<bool> {
        let is_outward = self.request.fetch.is_none() && self.request.offer.bases.is_some();
        let Some(setup) = self.setup().filter(|_| is_outward) else { return Ok(false) };
        if review.new_folder || review.changed.iter().any(bears_on_setup) {
            return Ok(true);
        }
        let last = self.slot.here.last_setup(&setup).await?;
        lock(&self.staged).readiness = last.clone();
        Ok(last.is_none_or(|last| last.state != SetupState::Ready))
    }

    /// The set-up that the agent has to wait for, given what the last apply has done.
    pub(super) fn setup_at_landing(&self, review: &Review) -> Option<Setup> {
        let is_given = matches!(self.request.setup, SetupWish::Given(_));
        let is_due = match self.request.fetch {
            // FAR-SIDE-IS-A-GUEST: no file that comes home makes anything run.
            Some(_) => is_given || review.new_folder,
            None if self.request.offer.bases.is_none() => is_given,
            None => self.request.for_standby || review.changed.iter().any(bears_on_setup),
        };
        self.setup().filter(|_| is_due)
    }
}

pub(super) async fn set_up(ends: &Ends, step: protocol::SetUp) -> Result<Readiness> {
    let target = ends.get(&step.transfer_id, |carried| carried.target)?;
    let setup =
        target.setup().filter(|_| target.request.fetch.is_none()).ok_or(Refusal::StaleTransfer)?;
    let mut if_failed = IfFailed::Report;
    if let Some(snapshot) = step.snapshot {
        let placing = target.clone();
        blocking(move || place_early(&placing, snapshot.as_str())).await?;
        if_failed = IfFailed::TryAgain;
    }
    let readiness = news_of(ends.here.set_up(setup, target.env.clone(), if_failed).await?).await;
    lock(&target.staged).readiness = Some(readiness.clone());
    Ok(readiness)
}

fn place_early(target: &Target, snapshot: &str) -> Result<()> {
    let mut staged = lock(&target.staged);
    let folder = staged.folder.as_mut().ok_or(Refusal::StaleTransfer)?;
    target.records().include(&target.request.include).map_err(folder_error)?;
    let placed = folder.checkpoint(&target.slot.here.home.folders(), snapshot, |_| Ok(()));
    staged.placed_early = Some(placed.map_err(|error| target.request.refusal(error))?);
    // The landing would take it for a folder that has still to be set up.
    target.records().mark_as_used();
    Ok(())
}

pub(super) async fn own_setup(ends: &Ends, _: protocol::OwnSetup) -> Result<Vec<String>> {
    Ok(ends.here.config.get().receive.on_arrival.clone())
}

/// A warning for the user's own folder, where nothing is run unasked.
pub(super) fn changed_lockfiles(review: &Review) -> Option<String> {
    let changed = review.changed.iter().filter(|path| is_lockfile(path.as_path()));
    let names: Vec<String> = changed.map(ToString::to_string).collect();
    (!names.is_empty() && !review.new_folder).then(|| {
        format!("the dependencies here may have to be installed again, for {}", some_of(&names))
    })
}

/// The programs of this machine that the chat's agent has run.
pub(super) async fn programs_run(slot: &Arc<Slot>) -> Result<Versions> {
    let (id, env) = (slot.id.clone(), slot.open().await?.session_env().await?);
    let outline = slot.here.store.read(move |db| tables::outline(db, &id)).await?;
    let commands = outline.iter().rev().filter_map(|record| match &record.event {
        Event::ToolBegan { title, .. } => Some(title.as_str()),
        _ => None,
    });
    let names = tote_agents::programs::named_in(commands);
    let cwd = slot.view()?.cwd;
    Ok(tote_agents::programs::installed(names, &env, cwd.as_ref()).await)
}
