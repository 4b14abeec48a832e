//! The owner's side of a cover: the log flows, and the cover is taken, renewed and ended.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tote_core::chat::{Chat, Refusal};
use tote_core::standby::{Checkpoints, Cover, Covered, Exchange, Next, Progress};
use tote_core::transfer::Unfit;
use tote_core::{MachineId, Record, Seq};
use tote_rpc::{Code, Error, Result};

use super::calls::{call, rest_in_step, retry_delay};
use super::replicator::Replicator;
use crate::chats::{Slot, Summary};
use crate::clock::uptime;
use crate::links::Link;
use crate::protocol::{AwaitClosing, CoverEnd, EndCover, Update, Updated};
use crate::replicas::covers::drop_replica;
use crate::store::tables::{self, Tip};
use crate::{now, random_id};

const PAGE_BYTES: usize = 512 << 10;
const EAGER_RETRIES: u32 = 200;
const EAGER_RETRY: Duration = Duration::from_millis(300);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What is known of the replica on one machine.
#[derive(Default)]
struct Known {
    machine: Option<MachineId>,
    rules: Exchange,
    /// The end of its log, with the hash that shows it to be a start of ours.
    tip: Option<Tip>,
}

impl Replicator {
    /// Returns once the chat has neither a standby nor a cover.
    pub(super) async fn keep_cover(&self) {
        let mut known = Known::default();
        let mut failures = 0;
        let mut changes = self.slot.changes();
        loop {
            let Some(next) = self.next(&changes.borrow_and_update(), &known.rules) else { return };
            let outcome = match next {
                Next::Update => self.update(&mut known).await,
                Next::End(cover) => self.end(cover).await,
                Next::Wait(Some(span)) => {
                    let _ = timeout(span, changes.changed()).await;
                    continue;
                }
                Next::Wait(None) => {
                    let _ = changes.changed().await;
                    continue;
                }
            };
            let trouble = outcome.clone().err();
            self.slot.change_replication(|replication| replication.trouble.update = trouble);
            let Err(error) = outcome else {
                failures = 0;
                continue;
            };
            known = Known::default();
            let (covered, attempt) =
                self.slot.peek(|summary| (summary.covered.clone(), summary.replication.attempt));
            match covered {
                Some(Covered { cover, .. }) => {
                    // A network that comes back after a wake should be noticed at once.
                    let longest = if failures < EAGER_RETRIES {
                        EAGER_RETRY
                    } else {
                        cover.renew_every() / 2
                    };
                    rest_in_step(retry_delay(&error, failures).min(longest)).await;
                    tokio::select! {
                        () = self.standbys.links.until_known(&cover.standby) => {}
                        () = self.slot.until(|summary| summary.covered.is_none()) => {}
                    }
                }
                None => tokio::select! {
                    () = self.rest_after(&error, failures) => {}
                    () = self.slot.until(|summary| summary.replication.attempt != attempt) => {}
                },
            }
            failures += 1;
        }
    }

    /// Ends the cover of a standby that is shutting down, while that can still bar it.
    pub(super) async fn listen_for_closing(&self) -> Infallible {
        loop {
            self.slot.until(|summary| summary.covered.is_some() && !summary.is_frozen()).await;
            let asking = async {
                let standby = self.link_for(&self.slot.summary())?.client().await?;
                standby.call(&AwaitClosing {}).await
            };
            let answer = asking.await;
            if answer == Ok(true) && self.slot.peek(|summary| summary.covered.is_some()) {
                let trouble = Some(Code::Refused.error("its standby is shutting down"));
                self.slot.change_replication(|replication| replication.trouble.update = trouble);
            }
            if answer != Ok(false) {
                rest_in_step(LISTEN_AGAIN_AFTER).await;
            }
        }
    }

    /// None once there is nothing left to do.
    fn next(&self, summary: &Summary, rules: &Exchange) -> Option<Next> {
        let covered = summary.covered.as_ref();
        let progress = &summary.replication.progress;
        let owner = self.slot.as_owner(summary);
        (covered.is_some() || self.slot.chosen_standby(summary).is_some())
            .then(|| rules.next(&owner, progress, covered, summary.tip.seq, uptime()))
    }

    /// Whether the cover is to end, so that the next turn need not wait for a checkpoint.
    fn holds_up_a_turn(&self, summary: &Summary) -> bool {
        let owner = self.slot.as_owner(summary);
        owner.checkpoints == Checkpoints::HoldingUp
            && summary.covered.as_ref().is_some_and(|covered| owner.must_end(covered))
    }

    fn link_for(&self, summary: &Summary) -> Result<Arc<Link>> {
        match (&summary.covered, self.slot.chosen_standby(summary)) {
            (Some(covered), _) => self.link_to(&covered.cover.standby),
            (None, Some(chosen)) => self.standbys.link_for(&chosen, summary),
            (None, None) => Err(Refusal::NotHere.into()),
        }
    }

    async fn update(&self, known: &mut Known) -> Result<()> {
        let slot = &self.slot;
        let link = self.link_for(&slot.summary())?;
        let standby = link.connection().await?;
        if known.machine != Some(link.id()) {
            *known = Known { machine: Some(link.id()), ..Known::default() };
        }
        let read_at = now();
        let Summary { covered, replication, tip, .. } = slot.summary();
        // ONE-OWNER: no cover leaves here unless the agent will freeze without us.
        slot.instruct_freezer()?;
        let records = unsent(slot, &mut known.rules, &replication.progress).await?;
        let count = records.len();
        let request = Update {
            chat: slot.id.clone(),
            after: known.tip,
            records,
            cover: covered.as_ref().map(|covered| covered.cover.clone()),
            is_all: known.rules.is_all(count, tip.seq),
            given_up: covered.as_ref().is_some_and(|covered| covered.given_up),
        };
        let sent = uptime();
        let answer = tokio::select! {
            biased;
            answer = call(&standby, &request) => answer?,
            // As if the answer were lost. On a full link, to wait for it would double the wait.
            () = slot.until(|summary| self.holds_up_a_turn(summary)) => {
                *known = Known::default();
                return Ok(());
            }
        };
        let shared = match (answer, &covered) {
            (Updated::Held(shared), _) => shared,
            (Updated::MustFollow, _) => return give_up(slot).await,
            (Updated::Ended(end), Some(covered)) => return self.settle(&covered.cover, end).await,
            (Updated::Ended(_), None) => return Err(Refusal::StaleTransfer.into()),
        };
        let id = slot.id.clone();
        if !slot.here.store.read(move |db| tables::starts_with(db, &id, shared)).await? {
            return Err(Error::from(Unfit::BrokenLog)
                .hint("remove the old copy on the standby, by running `tote rm here:CHAT` there"));
        }
        if !known.rules.on_answer(count, shared.seq, request.cover.as_ref(), sent) {
            return Err(Code::Busy.error("a move to its standby is under way"));
        }
        known.tip = Some(shared);
        let held = request.cover.map(|cover| cover.id);
        slot.change_replication(|replication| {
            replication.progress.on_update(shared.seq, read_at, held)
        });
        let Some(covered) = covered else { return self.take_cover(link.id(), shared.seq).await };
        let id = &covered.cover.id;
        slot.observe(|open, now| open.chat().on_renewal(id, sent, shared.seq, uptime(), now)).await;
        Ok(())
    }

    /// The standby has just answered.
    async fn take_cover(&self, standby: MachineId, shared: Seq) -> Result<()> {
        let slot = &self.slot;
        let takeover_after = self.slot.here.config.get().standby.takeover_after;
        let mut open = slot.open().await?;
        let summary = slot.summary();
        if !slot.as_owner(&summary).may_take_cover()
            || summary.local.replicated_to.as_ref() != Some(&standby)
        {
            return Ok(());
        }
        let take = |chat: &mut Chat, _| {
            chat.take_cover(random_id(), standby, takeover_after, shared, uptime())
        };
        Ok(open.attempt(None, take).await??)
    }

    async fn end(&self, cover: Cover) -> Result<()> {
        let standby = self.link_to(&cover.standby)?.connection().await?;
        let request = EndCover { chat: self.slot.id.clone(), cover_id: cover.id.clone() };
        self.settle(&cover, call(&standby, &request).await?).await
    }

    async fn settle(&self, cover: &Cover, end: CoverEnd) -> Result<()> {
        match end {
            CoverEnd::Landed(takeover) => self.give_way(cover, takeover).await,
            CoverEnd::Barred(bar) => {
                let end = |chat: &mut Chat, now| {
                    chat.end_cover(&bar, now);
                    chat.covered().map_or(Ok(()), |_| Err(Refusal::StaleTransfer))
                };
                let was_taken_back = self.slot.peek(|summary| summary.local.fork.is_some());
                self.slot.open().await?.attempt(None, end).await??;
                if was_taken_back {
                    // It never ran again, so its fork has all that it has.
                    drop_replica(&self.standbys.links, &self.slot, None).await;
                    self.slot.remove().await?;
                }
                Ok(())
            }
        }
    }
}

/// The next records that the standby may have.
async fn unsent(slot: &Slot, rules: &mut Exchange, progress: &Progress) -> Result<Vec<String>> {
    let Some(after) = rules.shared() else { return Ok(Vec::new()) };
    let id = slot.id.clone();
    let mut lines =
        slot.here.store.read(move |db| tables::page(db, &id, after, PAGE_BYTES)).await?;
    lines.truncate(rules.choose(lines.iter().map(|line| Record::parse(line).ok()), progress));
    Ok(lines)
}

/// ONE-OWNER: the standby is told not to wait only once the agent is frozen.
pub(super) async fn give_up(slot: &Arc<Slot>) -> Result<()> {
    slot.observe(|open, _| open.chat().freeze_until(uptime())).await;
    slot.await_frozen().await?;
    slot.open().await?.apply(None, |chat, _| chat.give_up()).await
}
