//! The owner's side of a cover: the log flows, and the cover is taken, renewed and ended.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tote_agents::uptime;
use tote_core::chat::{Chat, Refusal};
use tote_core::standby::{Cover, Covered, may_share};
use tote_core::transfer::Unfit;
use tote_core::{MachineId, Record, Seq, Uptime};
use tote_rpc::{Code, Error, Result};

use super::keeper::{Keeper, retry_delay};
use super::{call, drop_replica};
use crate::chats::{Replication, Slot, Summary};
use crate::links::Link;
use crate::moves::protocol::{AwaitClosing, CoverEnd, EndCover, Update, Updated};
use crate::store::tables::{self, Tip};
use crate::{now, random_id};

const PAGE_BYTES: usize = 512 << 10;
const EAGER_RETRIES: u32 = 200;
const EAGER_RETRY: Duration = Duration::from_millis(300);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What is known of the replica's log and cover.
#[derive(Default)]
struct Exchange {
    machine: Option<MachineId>,
    /// Where the replica's log ends. It is a start of ours.
    shared: Option<Tip>,
    /// The next record is this turn's end, which waits for its checkpoint.
    held_back: Option<Seq>,
    /// The cover as it was last sent and answered, and when that was.
    renewed: Option<(Covered, Uptime)>,
}

enum Next {
    Update,
    End(Cover),
    /// Until something changes, or for so long.
    Wait(Option<Duration>),
    Stop,
}

impl Keeper {
    /// Returns once the chat has neither a standby nor a cover.
    pub(super) async fn keep_cover(&self) {
        let (mut exchange, mut changes, mut failures) =
            (Exchange::default(), self.slot.changes(), 0);
        loop {
            let next = self.next(&changes.borrow_and_update(), &exchange);
            let outcome = match next {
                Next::Update => self.update(&mut exchange).await,
                Next::End(cover) => self.end(cover).await,
                Next::Wait(Some(span)) => {
                    let _ = timeout(span, changes.changed()).await;
                    continue;
                }
                Next::Wait(None) => {
                    let _ = changes.changed().await;
                    continue;
                }
                Next::Stop => return,
            };
            let trouble = outcome.clone().err();
            self.slot.change_replication(|replication| replication.trouble.update = trouble);
            let Err(error) = outcome else {
                failures = 0;
                continue;
            };
            exchange = Exchange::default();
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
                    sleep(retry_delay(&error, failures).min(longest)).await;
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
            self.slot.until(|summary| summary.covered.is_some()).await;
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
                sleep(LISTEN_AGAIN_AFTER).await;
            }
        }
    }

    fn next(&self, summary: &Summary, exchange: &Exchange) -> Next {
        let (replication, has_wish) = (&summary.replication, self.slot.wish(summary).is_some());
        let owner = self.slot.as_owner(summary);
        let is_held_back = exchange.held_back.is_some_and(|end| replication.checkpoint < Some(end));
        let has_news = !is_held_back
            && (exchange.shared != Some(summary.tip) || replication.log.since.is_some());
        let Some(covered) = &summary.covered else {
            let is_ready = replication.checkpoint.is_some() && replication.moves == 0;
            return match has_wish {
                false => Next::Stop,
                true if is_ready && (has_news || owner.may_take_cover()) => Next::Update,
                true => Next::Wait(None),
            };
        };
        if owner.must_end(covered) {
            return Next::End(covered.cover.clone());
        }
        let is_the_same =
            |(sent, _): &&(Covered, Uptime)| sent.cover == covered.cover && !covered.given_up;
        let renewed = exchange.renewed.as_ref().filter(is_the_same);
        let wait = renewed.map(|(_, at)| (*at + covered.cover.renew_every()).since(uptime()));
        match wait {
            Some(wait) if !has_news && !wait.is_zero() => Next::Wait(Some(wait)),
            Some(_) | None => Next::Update,
        }
    }

    fn link_for(&self, summary: &Summary) -> Result<Arc<Link>> {
        match (&summary.covered, self.slot.wish(summary)) {
            (Some(covered), _) => self.link_to(&covered.cover.standby),
            (None, Some(wish)) => self.standbys.link_for(&wish, summary),
            (None, None) => Err(Refusal::NotHere.into()),
        }
    }

    pub(super) fn link_to(&self, standby: &MachineId) -> Result<Arc<Link>> {
        self.standbys.links.with_id(standby).ok_or_else(|| {
            Code::Unreachable
                .error("its standby has been removed from this machine's list")
                .hint("add it again with `tote machine add`")
        })
    }

    async fn update(&self, exchange: &mut Exchange) -> Result<()> {
        let slot = &self.slot;
        let link = self.link_for(&slot.summary())?;
        let standby = link.client().await?;
        if exchange.machine != Some(link.id()) {
            *exchange = Exchange { machine: Some(link.id()), ..Exchange::default() };
        }
        let (Summary { covered, replication, tip, .. }, read_at) = (slot.summary(), now());
        // ONE-OWNER: no cover leaves here unless the agent will freeze without us.
        slot.instruct_freezer()?;
        let records = exchange.unsent(slot, &replication).await?;
        let sent_through = exchange.shared.map(|shared| shared.seq + records.len() as Seq);
        let is_all = exchange.held_back.is_some() || sent_through >= Some(tip.seq);
        let request = Update {
            chat: slot.id.clone(),
            after: exchange.shared,
            records,
            cover: covered.as_ref().map(|covered| covered.cover.clone()),
            is_all,
            given_up: covered.as_ref().is_some_and(|covered| covered.given_up),
        };
        let sent = uptime();
        let shared = match (call(&standby, &request).await?, &covered) {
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
        if sent_through != Some(shared.seq) {
            exchange.held_back = None;
            // It takes no records while a move is being checked there.
            if exchange.shared == Some(shared) {
                return Err(Code::Busy.error("a move to its standby is under way"));
            }
        }
        exchange.shared = Some(shared);
        slot.change_replication(|replication| {
            replication.log.reach(shared.seq, read_at);
            replication.acknowledged = request.cover.map(|cover| cover.id);
        });
        let Some(covered) = covered else { return self.take_cover(link.id(), shared.seq).await };
        let id = &covered.cover.id;
        slot.observe(|open, now| open.chat().on_renewal(id, sent, shared.seq, uptime(), now)).await;
        exchange.renewed = Some((covered, sent));
        Ok(())
    }

    /// The standby has just answered.
    async fn take_cover(&self, standby: MachineId, shared: Seq) -> Result<()> {
        let (slot, takeover_after) =
            (&self.slot, self.slot.here.config.get().standby.takeover_after);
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
        let standby = self.link_to(&cover.standby)?.client().await?;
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

impl Exchange {
    /// The next records that the standby may have.
    async fn unsent(&mut self, slot: &Slot, replication: &Replication) -> Result<Vec<String>> {
        self.held_back = None;
        let Some(Tip { seq: after, .. }) = self.shared else { return Ok(Vec::new()) };
        let (id, checkpoint) = (slot.id.clone(), replication.checkpoint.unwrap_or(0));
        let mut lines =
            slot.here.store.read(move |db| tables::page(db, &id, after, PAGE_BYTES)).await?;
        let must_wait =
            |line: &String| Record::parse(line).is_ok_and(|record| !may_share(&record, checkpoint));
        if let Some(at) = lines.iter().position(must_wait) {
            lines.truncate(at);
            self.held_back = Some(after + at as Seq + 1);
        }
        Ok(lines)
    }
}

/// ONE-OWNER: the standby is told not to wait only once the agent is frozen.
pub(super) async fn give_up(slot: &Arc<Slot>) -> Result<()> {
    slot.observe(|open, _| open.chat().freeze_until(uptime())).await;
    slot.await_frozen().await?;
    let give_up = |chat: &mut Chat, _| {
        chat.give_up();
        Ok::<(), Error>(())
    };
    slot.open().await?.attempt(None, give_up).await?
}
