//! The standby's side of a cover: it takes the log and the renewals, waits, and lands the chat.
//! The rules are the core's [`Waits`].

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tote_core::folder_use::FolderUse;
use tote_core::scene::some_of;
use tote_core::standby::{Cover, Reception, Renewal, Waits};
use tote_core::transfer::{Unfit, Verdict};
use tote_core::{ChatId, Event, Moment, TransferId};
use tote_folder::Review;
use tote_rpc::{Code, Reason, Result};

use super::held::find;
use crate::admit::target::Target;
use crate::admit::vet::vet_again;
use crate::chats::{Here, notice};
use crate::clock::uptime;
use crate::landing::decision::{self, HeldReplica, TAKEOVERS, claim_to_change};
use crate::protocol::{self, CoverEnd, Finished, Takeover, Updated};
use crate::replicas::shared::Replicas;
use crate::replicas::words::folder_error;
use crate::store::tables;
use crate::{blocking, failpoint, now};

/// After a ledger that could not be written.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const CLOSING_WAIT: Duration = Duration::from_secs(3);
/// A wait is over before the answer with its bar has left, and an owner that lacks that must pause.
const LAST_ANSWER_WAIT: Duration = Duration::from_secs(1);

/// The covers that this machine holds for others.
pub(crate) struct Covers {
    here: Arc<Here>,
    pub(super) replicas: Arc<Replicas>,
    waits: watch::Sender<Waits>,
}

impl Covers {
    pub(crate) fn new(here: &Arc<Here>, replicas: &Arc<Replicas>) -> Arc<Covers> {
        Arc::new(Covers {
            here: here.clone(),
            replicas: replicas.clone(),
            waits: Default::default(),
        })
    }

    /// A standby that restarts begins its waits again. The ledger has its say when each ends.
    pub(crate) fn resume(self: &Arc<Self>) {
        for slot in self.here.chats.matching(|summary| summary.local.replica.is_some()) {
            if let Some(replica) = slot.summary().local.replica
                && let Some(cover) = replica.cover
            {
                self.hold(&slot.id, replica.root, cover);
            }
        }
    }

    /// Gives the owners that can be reached a moment to end their covers, since they would
    /// otherwise have to pause. A silent owner's stays, for the next daemon.
    pub(crate) async fn close(&self) {
        self.waits.send_modify(Waits::close);
        if self.waits.borrow().is_empty() {
            return;
        }
        let _ = timeout(CLOSING_WAIT, self.waits.subscribe().wait_for(Waits::is_empty)).await;
        tokio::time::sleep(LAST_ANSWER_WAIT).await;
    }

    pub(super) async fn until_closing(&self) {
        let _ = self.waits.subscribe().wait_for(Waits::is_closing).await;
    }

    pub(super) async fn update(self: &Arc<Self>, step: protocol::Update) -> Result<Updated> {
        let protocol::Update { chat, after, records, cover, given_up, is_all } = step;
        let here = &self.here;
        let _log = self.replicas.logs.lock(chat.clone()).await;
        let renewal = match &cover {
            Some(cover) => {
                let ledger = decision::verdict(here, &cover.id).await?;
                Some(Renewal { cover, ledger, is_given_up: given_up })
            }
            None => None,
        };
        let reception = self.waits.borrow().on_update(&chat, renewal);
        match (reception, &cover) {
            (Reception::Take, Some(_)) => {}
            (Reception::Take, None) => here.store.keep_reserve().await?,
            (Reception::MustFollow, _) => return Ok(Updated::MustFollow),
            (Reception::Settle, Some(cover)) => {
                return self.settle(&chat, &cover.id).await.map(Updated::Ended);
            }
            (Reception::Settle | Reception::Decline, _) => {
                return Err(Code::Unreachable.error("its standby is shutting down"));
            }
        }
        let (slot, replica) = find(here, &chat)?;
        // It takes no records while a move of the chat is being checked here.
        let fits = after == Some(slot.summary().tip) && !self.replicas.folders.is_arriving(&chat);
        if fits && !records.is_empty() {
            slot.extend_copy(records).await?;
        }
        if let Some(renewal @ Renewal { cover, .. }) = renewal {
            if replica.cover.as_ref() != Some(cover) {
                self.store(&chat, Some(cover.clone())).await?;
                failpoint::reach(&here.home, "covered");
            }
            self.hold(&chat, replica.root, cover.clone());
            if renewal.lands_at_once(is_all && fits) {
                return self.take_over(&chat, cover, Duration::ZERO).await.map(Updated::Ended);
            }
        }
        Ok(Updated::Held(slot.summary().tip))
    }

    pub(super) async fn end(&self, step: protocol::EndCover) -> Result<CoverEnd> {
        let _log = self.replicas.logs.lock(step.chat.clone()).await;
        self.settle(&step.chat, &step.cover_id).await
    }

    fn hold(self: &Arc<Self>, chat: &ChatId, folder: PathBuf, cover: Cover) {
        if self.waits.send_if_modified(|waits| waits.hold(chat, folder, cover.clone(), uptime())) {
            tokio::spawn(self.clone().wait(chat.clone(), cover));
        }
    }

    async fn wait(self: Arc<Self>, chat: ChatId, cover: Cover) {
        loop {
            let log = self.replicas.logs.lock(chat.clone()).await;
            let time_left = self.waits.borrow().time_left(&chat, &cover.id, uptime());
            let rest = match time_left {
                Some(Duration::ZERO) => {
                    match self.take_over(&chat, &cover, cover.takeover_after).await {
                        Ok(_) => return,
                        Err(_) => RETRY_AFTER,
                    }
                }
                Some(left) => left,
                None => return,
            };
            drop(log);
            sleep(rest).await;
        }
    }

    /// Bars the cover, unless it has landed.
    async fn settle(&self, chat: &ChatId, cover: &TransferId) -> Result<CoverEnd> {
        let finished = decision::forget(&self.here, &self.replicas, cover).await?;
        // Its owner is back, and will ask for the files next.
        if let (Finished::Landed(_), Some(slot)) = (&finished, self.here.chats.get(chat)) {
            self.replicas.scans_ahead.start(slot);
        }
        self.conclude(chat, cover, finished).await
    }

    /// The ledger has the cover's verdict, so nothing waits for it any more.
    async fn conclude(
        &self,
        chat: &ChatId,
        cover: &TransferId,
        finished: Finished,
    ) -> Result<CoverEnd> {
        let verdict = match finished {
            Finished::Landed(_) => Verdict::Landed,
            Finished::Barred { .. } => Verdict::Barred,
        };
        if self.waits.send_if_modified(|waits| waits.on_verdict(chat, cover, verdict)) {
            let _ = self.store(chat, None).await;
        }
        if let Finished::Barred { bar, .. } = finished {
            return Ok(CoverEnd::Barred(bar));
        }
        let id = cover.clone();
        let takeover = self.here.store.read(move |db| TAKEOVERS.get(db, id)).await?;
        takeover.map(CoverEnd::Landed).ok_or_else(|| Code::Refused.error("that id is no cover's"))
    }

    async fn store(&self, chat: &ChatId, cover: Option<Cover>) -> Result<()> {
        let (slot, _) = find(&self.here, chat)?;
        slot.change_local(|local| {
            if let Some(replica) = &mut local.replica {
                replica.cover = cover;
            }
        })
        .await
    }

    /// The caller holds the lock of the replica's log. The owner has said nothing for `silence`.
    async fn take_over(&self, chat: &ChatId, cover: &Cover, silence: Duration) -> Result<CoverEnd> {
        let here = &self.here;
        let replicas = &self.replicas;
        let owner = find(here, chat).ok().map(|(_, replica)| replica.owner);
        let held = hold_still(here, replicas, chat, now() - silence).await;
        let finished = decision::take_over(here, replicas, cover, held).await?;
        if let Some((what, why)) = owner.and_then(|owner| news_of(&finished, &owner))
            && let Some(view) = here.chats.get(chat).and_then(|slot| slot.view().ok())
        {
            let here = here.clone();
            tokio::spawn(async move { notice::send(&here, &view, &what, &why).await });
        }
        self.conclude(chat, &cover.id, finished).await
    }
}

/// A notice's two parts, if a takeover's end is worth one.
fn news_of(finished: &Finished, owner: &str) -> Option<(String, String)> {
    match finished {
        Finished::Landed(_) => {
            Some((format!("goes on here, since {owner} is asleep or out of reach"), String::new()))
        }
        Finished::Barred { why: Some(why), .. } if !why.is(Reason::NothingToTakeOver) => Some((
            format!("could not be taken over from {owner}, and waits there"),
            why.in_one_line(),
        )),
        Finished::Barred { .. } => None,
    }
}

/// Stops checkpoints from coming, and reads the last whole one.
async fn hold_still(
    here: &Arc<Here>,
    replicas: &Replicas,
    chat: &ChatId,
    owner_last_heard: Moment,
) -> Result<HeldReplica> {
    let (slot, replica) = find(here, chat)?;
    here.config.refresh().unwrap_or_else(|error| tracing::warn!("{error}"));
    let vetted = vet_again(here, &slot, &replica, true).await?;
    let arriving = FolderUse::Arriving(chat.clone());
    let claim = claim_to_change(here, replicas, &vetted.folders.root, arriving).await?;
    let target = Target::new(here, vetted)?.claiming(claim, None);
    let (slot, replica) = find(here, chat)?;
    let checkpoint = replica.checkpoint.ok_or(Unfit::Behind)?;
    let session = slot.open().await?.chat().history().resumable().cloned();
    blocking(move || {
        let here = &slot.here;
        let records = target.records();
        let mut unsaved = Vec::new();
        if !target.root.is_dir() {
            return Err(Code::Refused.error(format!("{} is gone", target.root.display())));
        }
        if here.is_only_a_replica(&target.root) {
            let altered = records.altered().map_err(folder_error)?;
            if !altered.is_empty() {
                let problem = format!(
                    "{} has been changed here: {}",
                    target.root.display(),
                    some_of(&altered)
                );
                return Err(Code::Refused.error(problem));
            }
        }
        here.store.read_blocking(|db| {
            tables::each_record(db, &slot.id, checkpoint, |record| {
                if !matches!(record.event, Event::Update { .. }) {
                    unsaved.push(record);
                }
            })
        })?;
        target.look_for_session(session.as_ref());
        let snapshot = records.base_ids().first().and_then(|id| id.parse().ok());
        Ok(HeldReplica {
            review: Review {
                left_behind: replica.left_behind,
                new_folder: records.is_unused(),
                ..Review::default()
            },
            takeover: Takeover { kept: slot.summary().tip.seq, snapshot, at: Some(now()) },
            owner_last_heard,
            unsaved,
            target,
        })
    })
    .await
}
