//! The step that decides a move or a takeover. Its id lands or is barred, once, and the ledger says
//! which.

use std::path::Path;
use std::sync::Arc;

use tote_core::chat::{Arrival, Chat};
use tote_core::folder_use::FolderUse;
use tote_core::standby::{Cover, may_take_over};
use tote_core::transfer::{self, Bar, Seal, TargetStep, Verdict, may_land};
use tote_core::{Moment, Record, Settings, TransferId};
use tote_folder::{Journal, Review};
use tote_rpc::{Code, Context, Error, Result};

use super::placing;
use crate::admit::target::Target;
use crate::admit::{guard, space};
use crate::chats::setup::Readiness;
use crate::chats::{Extra, Here, Open, Spare};
use crate::protocol::{Finished, Outcome, Takeover};
use crate::replicas::claims::Claim;
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::replicas::words::folder_error;
use crate::store::tables::Table;
use crate::{blocking, failpoint, lock};

const LEDGER: Table<Verdict> = Table::named("ledger");
pub(crate) const TAKEOVERS: Table<Takeover> = Table::named("takeovers");

/// A replica, held still for its takeover. Its folder is in place already.
pub(crate) struct HeldReplica {
    pub target: Arc<Target>,
    pub review: Review,
    /// The records after its last whole checkpoint.
    pub unsaved: Vec<Record>,
    pub takeover: Takeover,
    pub owner_last_heard: Moment,
}

/// Performs the steps of the core's [`transfer::Target`] for one transfer.
struct Decision<'a> {
    here: &'a Here,
    id: &'a TransferId,
    /// What has been staged, if this connection carried it.
    target: Option<Arc<Target>>,
    /// The chat, locked from the last checks until it has landed.
    open: Option<Open>,
    /// None for a move.
    replica: Option<HeldReplica>,
    journal: Option<Journal>,
    review: Review,
    outcome: Outcome,
    /// The first thing that went wrong.
    why: Option<Error>,
}

/// Lands the sealed chat, or else bars it. `staged` says whether its last round has come.
pub(crate) async fn finish(
    here: &Here,
    replicas: &Replicas,
    seal: Seal,
    target: Option<Arc<Target>>,
    staged: Result<()>,
) -> Result<Finished> {
    let mut decision =
        Decision { target, why: staged.err(), ..Decision::new(here, &seal.transfer_id) };
    let _deciding = replicas.deciding.lock(seal.transfer_id.clone()).await;
    let ledger = decision.verdict().await?;
    if decision.why.is_none() {
        decision.why = decision.check(&seal, ledger).await.err();
    }
    let finished = decision.run(transfer::Target::finish(ledger, decision.why.is_none())).await;
    if let Some(target) = &decision.target {
        target.leave_folder();
    }
    finished
}

/// Lands the cover, or else bars it.
pub(crate) async fn take_over(
    here: &Here,
    replicas: &Replicas,
    cover: &Cover,
    replica: Result<HeldReplica>,
) -> Result<Finished> {
    let _deciding = replicas.deciding.lock(cover.id.clone()).await;
    let mut decision = Decision::new(here, &cover.id);
    let ledger = decision.verdict().await?;
    decision.why = decision.check_replica(cover, ledger, replica).await.err();
    decision.run(transfer::Target::finish(ledger, decision.why.is_none())).await
}

/// Bars the transfer, unless it has landed.
pub(crate) async fn forget(here: &Here, replicas: &Replicas, id: &TransferId) -> Result<Finished> {
    let _deciding = replicas.deciding.lock(id.clone()).await;
    let mut decision = Decision::new(here, id);
    let ledger = decision.verdict().await?;
    decision.run(transfer::Target::forget(ledger)).await
}

pub(crate) async fn verdict(here: &Here, id: &TransferId) -> Result<Option<Verdict>> {
    let id = id.clone();
    here.store.read(move |db| LEDGER.get(db, id)).await
}

/// A journal that cannot be closed stays, for the next daemon or the next arrival in its folder.
pub(crate) async fn settle_journals(here: &Here, replicas: &Replicas) -> Result<()> {
    for journal in unfinished_journals(here).await? {
        if let Err(error) = settle_journal(here, replicas, journal).await {
            tracing::error!("closing a folder's journal: {error}");
        }
    }
    Ok(())
}

/// Claims a folder to change it. Nothing may be built on an apply that is still to be undone.
pub(crate) async fn claim_to_change(
    here: &Here,
    replicas: &Replicas,
    root: &Path,
    purpose: FolderUse,
) -> Result<Claim> {
    let claim = replicas.folders.claim(root, purpose).await?;
    for journal in unfinished_journals(here).await? {
        if journal.root() == root {
            settle_journal(here, replicas, journal).await?;
        }
    }
    Ok(claim)
}

async fn unfinished_journals(here: &Here) -> Result<Vec<Journal>> {
    let state = here.home.folders();
    blocking(move || Journal::unfinished(&state).map_err(folder_error)).await
}

async fn settle_journal(here: &Here, replicas: &Replicas, journal: Journal) -> Result<()> {
    let id: TransferId = journal.id().parse().context("a folder's journal")?;
    let _deciding = replicas.deciding.lock(id.clone()).await;
    let mut decision = Decision { journal: Some(journal), ..Decision::new(here, &id) };
    let ledger = decision.verdict().await?;
    decision.run(transfer::Target::recover(ledger)).await?;
    decision.why.map_or(Ok(()), Err)
}

impl<'a> Decision<'a> {
    fn new(here: &'a Here, id: &'a TransferId) -> Decision<'a> {
        Decision {
            here,
            id,
            target: None,
            open: None,
            replica: None,
            journal: None,
            review: Review::default(),
            outcome: Outcome::default(),
            why: None,
        }
    }

    async fn run(&mut self, mut rules: transfer::Target) -> Result<Finished> {
        loop {
            let done = match rules.step() {
                TargetStep::Apply => self.apply().await,
                TargetStep::Land => self.land().await,
                TargetStep::Keep => self.keep().await,
                TargetStep::Undo => self.undo().await,
                TargetStep::Bar => self.bar().await,
                TargetStep::Answer(Verdict::Landed) => {
                    return Ok(Finished::Landed(self.outcome.clone()));
                }
                TargetStep::Answer(Verdict::Barred) => {
                    let bar = Bar { transfer_id: self.id.clone(), target: self.here.id.clone() };
                    return Ok(Finished::Barred { bar, why: self.why.clone() });
                }
                TargetStep::Fail => return Err(self.why.clone().unwrap_or_default()),
            };
            if let Err(error) = &done {
                tracing::warn!("transfer {}, {:?}: {error}", self.id, rules.step());
                self.why.get_or_insert(error.clone());
            }
            rules.advance(done.is_ok());
        }
    }

    async fn verdict(&self) -> Result<Option<Verdict>> {
        verdict(self.here, self.id).await
    }

    fn target(&self) -> Result<Arc<Target>> {
        self.target.clone().ok_or_else(|| Code::Failed.error("nothing is staged for this transfer"))
    }

    /// Whether the chat may land.
    async fn check(&mut self, seal: &Seal, ledger: Option<Verdict>) -> Result<()> {
        let target = self.target()?;
        let open = self.open.insert(target.slot.open().await?);
        let known = target.slot.summary();
        may_land(seal, &self.here.id, ledger, &known.custody, known.tip.seq)?;
        guard::settings(self.here, &target.terms, &known, open.chat().history().settings.clone())?;
        Ok(())
    }

    async fn check_replica(
        &mut self,
        cover: &Cover,
        ledger: Option<Verdict>,
        replica: Result<HeldReplica>,
    ) -> Result<()> {
        let replica = self.replica.insert(replica?);
        let open = self.open.insert(replica.target.slot.open().await?);
        may_take_over(cover, &self.here.id, ledger, open.chat(), &replica.unsaved)?;
        self.target = Some(replica.target.clone());
        Ok(())
    }

    async fn apply(&mut self) -> Result<()> {
        if let Some(replica) = &self.replica {
            self.review = replica.review.clone();
            return Ok(());
        }
        let target = self.target()?;
        let applying = target.clone();
        (self.review, self.journal) = blocking(move || placing::apply(&applying)).await?;
        failpoint::reach(&self.here.home, "applied");
        self.outcome = target.outcome(self.whole_review(&target));
        Ok(())
    }

    /// With what was applied before the cut.
    fn whole_review(&self, target: &Target) -> Review {
        let early = lock(&target.prepared).placed_early.clone();
        early.map_or(self.review.clone(), |early| early.followed_by(self.review.clone()))
    }

    async fn land(&mut self) -> Result<()> {
        let here = self.here;
        let target = self.target()?;
        let mut open =
            self.open.take().ok_or_else(|| Code::Failed.error("the chat was not checked"))?;
        let known = target.slot.summary();
        let history = open.chat().history();
        let mut asked = history.settings.clone();
        // A fork that was taken back works on in the same session, which is not ours to overwrite.
        let session = history.resumable().filter(|_| !known.local.forked).cloned();
        let settling = target.clone();
        let placed = blocking(move || placing::settle_in(&settling, session)).await?;
        self.outcome.warnings.extend(placed.warning.clone());

        // Another chat may have taken its name during the apply.
        let _naming = here.naming.lock().await;
        // Nobody is there to be asked for another name.
        if self.replica.is_some() && here.chats.name_is_taken(&asked.name, Some(&known.id)) {
            asked.name = here.chats.free_name(&asked.name);
        }
        open.local.came_with = Some(asked.policy);
        let (settings, _) = guard::settings(here, &target.terms, &known, asked)?;
        let files_came = self.journal.is_some() || self.replica.is_some();
        let note = placing::note(&target, &placed, &self.whole_review(&target), files_came);
        let arrival = Arrival {
            transfer: self.id.clone(),
            machine: target.name(),
            folder: here.with_tilde(&target.cwd),
            note,
            settings: Settings { cwd: placed.cwd, ..settings },
            session_came: placed.session_came,
        };
        open.set_env(target.terms.fetch.as_ref().and_then(|fetch| fetch.env.clone()));
        open.set_spare(Spare {
            host: lock(&target.spare).take(),
            setup: target.setup_at_landing(&self.review),
            trusted: target.brings_trust(),
            has_arrived: true,
        });
        open.local.setup = lock(&target.prepared).readiness.as_ref().map(Readiness::view);
        open.local.came_to = Some(target.cwd.clone());
        let id = self.id.clone();
        let takeover = self.replica.as_ref().map(|replica| replica.takeover.clone());
        let ledger: Extra = Box::new(move |db| {
            takeover.map_or(Ok(()), |takeover| TAKEOVERS.put(db, &id, &takeover))?;
            LEDGER.put(db, id, &Verdict::Landed)
        });
        let land = |chat: &mut Chat, now| match &self.replica {
            Some(replica) => {
                chat.take_over(arrival, &replica.unsaved, replica.owner_last_heard, now);
                chat.limit_until_it_moves(target.terms.takeover_limits, now);
            }
            None => chat.land(arrival, now),
        };
        let landed = open.apply(Some(ledger), land).await;
        open.set_spare(Spare::default());
        landed?;
        target.records().mark_as_used();
        failpoint::reach(&here.home, "landed");
        Ok(())
    }

    async fn keep(&mut self) -> Result<()> {
        let Some(journal) = self.journal.take() else { return Ok(()) };
        let state = self.here.home.folders();
        let (records, kept) = blocking(move || journal.keep(&state).map_err(folder_error)).await?;
        self.outcome.warnings.extend(self.review.where_the_losers_are(&kept));
        upkeep::tidy_later(records);
        Ok(())
    }

    async fn undo(&mut self) -> Result<()> {
        let Some(journal) = self.journal.take() else { return Ok(()) };
        let state = self.here.home.folders();
        blocking(move || journal.undo(&state).map_err(folder_error)).await
    }

    /// The bar is on disk before anyone hears of it.
    async fn bar(&mut self) -> Result<()> {
        self.open = None;
        // If the copy has filled the disk, the bar needs some of that room.
        if let Some(target) = &self.target {
            space::free_if_short(target).await;
        }
        let id = self.id.clone();
        self.here.store.write_at_any_cost(move |db| LEDGER.put(db, &id, &Verdict::Barred)).await?;
        failpoint::reach(&self.here.home, "barred");
        Ok(())
    }
}
