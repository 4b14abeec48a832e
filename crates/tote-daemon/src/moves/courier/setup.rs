//! Having the folder made ready on the target, while the agent still works.

use tote_core::Name;
use tote_rpc::api::{self, Phase};
use tote_rpc::{Code, Result};

use super::{BothEnds, MoveTask};
use crate::chats::setup::WantedSetup;
use crate::protocol;
use crate::replicas::offer::snapshot_id;

impl MoveTask {
    /// FAR-SIDE-IS-A-GUEST: it comes from the user and from our own folder, whatever the source is.
    pub(super) async fn wanted_setup(&self, request: &api::Move) -> Result<WantedSetup> {
        let here = &self.machines.here;
        let ours = here.chats.get(&self.job.chat).and_then(|slot| slot.summary().view);
        let Some(view) = ours.filter(|_| self.job.target != here.id && !request.no_sync) else {
            return Ok(WantedSetup::of(request.setup.clone()));
        };
        let root = here.root_of(&view.cwd).await?;
        if !request.dry_run {
            here.choose_setup(&root, request.setup.clone(), request.yes).await?;
        } else if request.setup.is_some() || request.yes {
            return Ok(WantedSetup::of(request.setup.clone()));
        }
        here.wanted_setup(&root).await
    }

    pub(super) async fn set_up(&self, machine: &Name) -> Result<()> {
        let BothEnds { source, target } = self.ends()?;
        let snapshot = snapshot_id("setup", self.job.target.as_str());
        self.report(|progress| progress.phase = Phase::SettingUp);
        source
            .call(protocol::Snapshot { transfer_id: self.id(), snapshot: snapshot.clone() })
            .await?;
        let mut snapshot = Some(snapshot);
        loop {
            let step = protocol::SetUp { transfer_id: self.id(), snapshot: snapshot.take() };
            let readiness = target.call(step).await?;
            let words = readiness.is_running().then(|| readiness.progress_in_words());
            self.report(|progress| progress.starting = words);
            if self.reports.is_called_off(&self.job.chat) {
                return Err(Code::Refused.error("the move was called off during its set-up"));
            } else if !readiness.is_running() {
                return readiness.failure(&format!("on {machine}")).map_or(Ok(()), Err);
            }
        }
    }
}
