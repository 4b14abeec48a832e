//! The steps that the receiving machine serves.

use std::sync::Arc;

use tote_core::folder_use::FolderUse;
use tote_core::{Host, SessionId, TransferId};
use tote_folder::{Incoming, Review};
use tote_replica::Receiver;
use tote_rpc::Result;

use crate::admit::target::Target;
use crate::admit::vet::vet;
use crate::admit::{guard, preflight, readying, space};
use crate::chats::setup::{Readiness, WantedSetup};
use crate::landing::decision::{self, claim_to_change};
use crate::landing::{arrival, placing};
use crate::protocol::{self, AtWork, Checked, Finished, Settled, Welcome};
use crate::replicas::carried::Carried;
use crate::replicas::shared::Replicas;
use crate::route::Caller;
use crate::{blocking, lock};

/// The chats that one courier is bringing here.
pub(super) struct Targets {
    caller: Arc<Caller>,
    replicas: Arc<Replicas>,
    carried: Carried<Target>,
}

impl Targets {
    pub(super) fn new(caller: &Arc<Caller>, replicas: &Arc<Replicas>) -> Targets {
        Targets { caller: caller.clone(), replicas: replicas.clone(), carried: Carried::default() }
    }

    pub(super) async fn receive(&self, step: protocol::Receive) -> Result<Welcome> {
        let here = &self.caller.here;
        let mut terms = step.terms;
        let stream = self.caller.streams.claim(step.stream).await?;
        here.config.refresh()?;
        terms.fetch.take_if(|_| self.caller.is_link());
        let chat = terms.offer.chat.clone();
        let vetted = vet(here, terms, None).await?;
        let warnings = vetted.warnings.clone();
        let arriving = FolderUse::Arriving(chat.clone());
        let claim = claim_to_change(here, &self.replicas, &vetted.folders.root, arriving).await?;
        let target = Target::new(here, vetted)?.claiming(claim, Some(Receiver::new(stream)));
        let replicas = self.replicas.clone();
        target.on_displaced(|target| make_way(target, replicas));
        if target.terms.setup == WantedSetup::Nothing {
            here.end_setup(&target.root).await;
        }
        self.carried.insert(&target.terms.transfer_id, &target)?;
        // An update of its replica may be under way, and no later one adds to the log.
        drop(self.replicas.logs.lock(chat).await);

        let (surveyed, started) = tokio::join!(target.survey(), target.try_agent());
        started?;
        let cwd = target.cwd.to_string_lossy().into();
        let log = target.slot.summary().tip;
        Ok(Welcome { cwd, log, new_folder: surveyed?, warnings })
    }

    pub(super) async fn check_room(&self, step: protocol::Room) -> Result<()> {
        space::check(self.carried.get(&step.transfer_id)?, step.sizes).await
    }

    pub(super) async fn write(&self, step: protocol::Write) -> Result<()> {
        self.carried.get(&step.transfer_id)?.take_round().await
    }

    pub(super) async fn check(&self, step: protocol::Check) -> Result<Checked> {
        let target = self.carried.get(&step.transfer_id)?;
        let session = if step.dry_run { None } else { session_to_place_early(&target).await? };
        let reviewing = target.clone();
        let review = blocking(move || review(&reviewing, session)).await?;
        if !step.dry_run {
            target.install_instructions().await?;
        }
        if target.terms.fetch.is_some() && !step.dry_run {
            target.slot.clone().note_beginning(target.root.clone()).await;
        }
        if target.settings.host == Host::Terminal && !target.terms.anyway {
            preflight::check_ui(&target, &target.settings, &self.replicas.preflight).await?;
        }
        let needs_setup = target.needs_setup(&review).await?;
        Ok(Checked { outcome: target.outcome(review), needs_setup })
    }

    pub(super) async fn set_up(&self, step: protocol::SetUp) -> Result<Readiness> {
        readying::set_up(self.carried.get(&step.transfer_id)?, step.snapshot).await
    }

    pub(super) async fn finish(&self, step: protocol::Finish) -> Result<Finished> {
        let target = self.carried.get(&step.seal.transfer_id);
        let staged = match &target {
            Ok(target) if step.takes_round => target.take_round().await,
            Ok(_) => Ok(()),
            Err(error) => Err(error.clone()),
        };
        decision::finish(&self.caller.here, &self.replicas, step.seal, target.ok(), staged).await
    }

    pub(super) async fn forget(&self, step: protocol::Forget) -> Result<Finished> {
        decision::forget(&self.caller.here, &self.replicas, &step.transfer_id).await
    }

    pub(super) async fn settle(&self, step: protocol::Settle) -> Result<Settled> {
        arrival::settle(&self.caller.here, step).await
    }

    pub(super) async fn at_work(&self, step: protocol::IsAtWork) -> Result<AtWork> {
        arrival::at_work(&self.caller.here, step).await
    }

    pub(super) fn ids(&self) -> Vec<TransferId> {
        self.carried.ids()
    }

    pub(super) async fn release(&self, id: &TransferId) {
        let Some(target) = self.carried.remove(id) else { return };
        target.close().await;
        let _deciding = self.replicas.deciding.lock(id.clone()).await;
        space::free_if_short(&target).await;
        // A large folder's snapshots take a while to free.
        tokio::task::spawn_blocking(move || drop(target));
    }
}

/// A later attempt is bringing the same chat.
async fn make_way(target: Arc<Target>, replicas: Arc<Replicas>) {
    target.close().await;
    let _deciding = replicas.deciding.lock(target.terms.transfer_id.clone()).await;
    if let Some(receiver) = &target.receiver {
        receiver.close().await;
    }
    target.leave_folder();
}

/// Putting a session in the agent's store before the cut shortens the pause.
async fn session_to_place_early(target: &Target) -> Result<Option<SessionId>> {
    // Where its memory belongs may depend on a repository that is not here yet.
    let place_is_known = target.cwd == target.root || target.cwd.exists();
    let may_place = place_is_known
        && target.worktree_of.is_none()
        && target.agent.takes_session_early()
        && target.slot.peek(|known| known.is_away() && !known.local.forked)
        && lock(&target.prepared).has_session;
    if !may_place {
        return Ok(None);
    }
    Ok(target.slot.open().await?.chat().history().resumable().cloned())
}

/// What an apply would do now. It blocks.
fn review(target: &Target, session: Option<SessionId>) -> Result<Review> {
    let staged = target.receiver()?.staged();
    let review = staged.folder.as_ref().map(Incoming::review).transpose();
    let review = review.map_err(|error| target.terms.refusal(error))?.unwrap_or_default();
    guard::files(&target.terms, &review)?;

    let placed = session.filter(|session| placing::restore(target, session).is_ok());
    // The agent's store may have been too full to take it.
    let unplaced = if placed.is_some() { 0 } else { staged.session_bytes() };
    space::ensure(target, 0, 0, unplaced)?;
    lock(&target.prepared).placed = placed;
    Ok(review)
}
