//! The standby's side of a cover: it takes the log and the renewals, waits, and lands the chat.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tote_agents::uptime;
use tote_core::standby::{Cover, Standby};
use tote_core::transfer::Unfit;
use tote_core::{ChatId, Event, TransferId};
use tote_folder::Review;
use tote_rpc::{Code, Error, Result};

use super::replica::{find, vet_again};
use crate::chats::{Here, Summary, notice};
use crate::moves::ends::Transfers;
use crate::moves::landing::{self, HeldReplica, TAKEOVERS};
use crate::moves::protocol::{self, CoverEnd, Finished, Takeover, Updated};
use crate::moves::target::Target;
use crate::moves::{Ends, folder_error, some_of};
use crate::store::tables;
use crate::{blocking, failpoint, lock, now};

/// After a ledger that could not be written.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const CLOSING_WAIT: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_secs(20);

/// The covers that this machine holds, by chat.
#[derive(Default)]
pub(in crate::moves) struct Waits {
    by_chat: Mutex<HashMap<ChatId, Wait>>,
    /// The daemon is about to stop.
    is_closing: watch::Sender<bool>,
}

struct Wait {
    rules: Standby,
    /// Chats that share a folder go together, and another has gone.
    must_follow: bool,
}

impl Waits {
    /// Gives the owners that can be reached a moment to end their covers. A silent owner's stays,
    /// for the next daemon.
    pub(super) async fn close(&self) {
        self.is_closing.send_replace(true);
        let began = Instant::now();
        while !lock(&self.by_chat).is_empty() && began.elapsed() < CLOSING_WAIT {
            tokio::time::sleep(CLOSING_WAIT / 100).await;
        }
    }

    fn look<T>(
        &self,
        chat: &ChatId,
        cover: &TransferId,
        look: impl FnOnce(&Wait) -> T,
    ) -> Option<T> {
        lock(&self.by_chat).get(chat).filter(|wait| wait.rules.cover().id == *cover).map(look)
    }
}

/// A standby that restarts begins its waits again.
pub(super) fn resume(here: &Arc<Here>, transfers: &Arc<Transfers>) {
    for slot in here.chats.matching(|summary| summary.local.replica.is_some()) {
        let cover = slot.summary().local.replica.and_then(|replica| replica.cover);
        // The ledger has its say when the wait ends.
        if let Some(Ok(rules)) = cover.map(|cover| Standby::hold(cover, None, uptime())) {
            begin_wait(here, transfers, &slot.id, rules);
        }
    }
}

fn begin_wait(here: &Arc<Here>, transfers: &Arc<Transfers>, chat: &ChatId, rules: Standby) {
    let (cover, mut waits) = (rules.cover().clone(), lock(&transfers.waits.by_chat));
    match waits.get_mut(chat).filter(|wait| wait.rules.cover().id == cover.id) {
        Some(wait) => wait.rules = rules,
        None => {
            waits.insert(chat.clone(), Wait { rules, must_follow: false });
            tokio::spawn(wait(here.clone(), transfers.clone(), chat.clone(), cover));
        }
    }
}

async fn wait(here: Arc<Here>, transfers: Arc<Transfers>, chat: ChatId, cover: Cover) {
    loop {
        let replica = transfers.replicas.lock(chat.clone()).await;
        let rest =
            match transfers.waits.look(&chat, &cover.id, |wait| wait.rules.time_left(uptime())) {
                Some(Duration::ZERO) => match take_over(&here, &transfers, &chat, &cover).await {
                    Ok(_) => return,
                    Err(_) => RETRY_AFTER,
                },
                Some(left) => left,
                None => return,
            };
        drop(replica);
        tokio::time::sleep(rest).await;
    }
}

pub(in crate::moves) async fn update(ends: &Ends, step: protocol::Update) -> Result<Updated> {
    let protocol::Update { chat, after, records, cover, given_up, is_all } = step;
    let (here, transfers) = (&ends.here, &ends.transfers);
    let _replica = transfers.replicas.lock(chat.clone()).await;
    let mut rules = None;
    if *transfers.waits.is_closing.borrow() {
        return match &cover {
            Some(cover) => settle(ends, &chat, &cover.id).await.map(Updated::Ended),
            None => Err(Code::Unreachable.error("its standby is shutting down")),
        };
    } else if cover.is_none() {
        here.store.keep_reserve().await?;
    }
    if let Some(cover) = &cover {
        let ledger = landing::verdict(here, &cover.id).await?;
        let Ok(held) = Standby::hold(cover.clone(), ledger, uptime()) else {
            return settle(ends, &chat, &cover.id).await.map(Updated::Ended);
        };
        rules = Some(held);
    }
    let (slot, replica) = find(here, &chat)?;
    let must_follow =
        |cover: &Cover| transfers.waits.look(&chat, &cover.id, |wait| wait.must_follow);
    if !given_up && cover.as_ref().and_then(must_follow) == Some(true) {
        return Ok(Updated::MustFollow);
    }
    let is_being_moved = transfers.arriving.get(&chat).is_some_and(|target| target.holds_staging());
    let fits = after == Some(slot.summary().tip) && !is_being_moved;
    if fits && !records.is_empty() {
        slot.extend_copy(records).await?;
    }
    if let Some((cover, rules)) = cover.zip(rules) {
        if replica.cover.as_ref() != Some(&cover) {
            set_cover(here, &chat, Some(cover.clone())).await?;
            failpoint::reach(&here.home, "covered");
        }
        begin_wait(here, transfers, &chat, rules);
        if given_up && is_all && fits {
            return take_over(here, transfers, &chat, &cover).await.map(Updated::Ended);
        }
    }
    Ok(Updated::Held(slot.summary().tip))
}

pub(in crate::moves) async fn await_closing(
    ends: &Ends,
    _: protocol::AwaitClosing,
) -> Result<bool> {
    let mut is_closing = ends.transfers.waits.is_closing.subscribe();
    tokio::select! {
        _ = is_closing.wait_for(|is_closing| *is_closing) => Ok(true),
        () = tokio::time::sleep(ANSWER_WITHIN) => Ok(false),
        () = ends.caller.gone() => Ok(false),
    }
}

pub(in crate::moves) async fn end_cover(ends: &Ends, step: protocol::EndCover) -> Result<CoverEnd> {
    let _replica = ends.transfers.replicas.lock(step.chat.clone()).await;
    settle(ends, &step.chat, &step.cover_id).await
}

/// Bars the cover, unless it has landed.
async fn settle(ends: &Ends, chat: &ChatId, cover: &TransferId) -> Result<CoverEnd> {
    let finished = landing::forget(ends, protocol::Forget { transfer_id: cover.clone() }).await?;
    conclude(&ends.here, &ends.transfers, chat, cover, finished).await
}

/// The ledger has the cover's verdict, so nothing waits for it any more.
async fn conclude(
    here: &Here,
    transfers: &Transfers,
    chat: &ChatId,
    cover: &TransferId,
    finished: Finished,
) -> Result<CoverEnd> {
    if transfers.waits.look(chat, cover, |_| ()).is_some() {
        lock(&transfers.waits.by_chat).remove(chat);
        let _ = set_cover(here, chat, None).await;
    }
    match finished {
        Finished::Barred { bar, .. } => Ok(CoverEnd::Barred(bar)),
        Finished::Landed(_) => {
            let id = cover.clone();
            let takeover = here.store.read(move |db| TAKEOVERS.get(db, id)).await?;
            takeover
                .map(CoverEnd::Landed)
                .ok_or_else(|| Code::Refused.error("that id is no cover's"))
        }
    }
}

async fn set_cover(here: &Here, chat: &ChatId, cover: Option<Cover>) -> Result<()> {
    let (slot, _) = find(here, chat)?;
    slot.change_local(|local| {
        local.replica.iter_mut().for_each(|replica| replica.cover = cover.clone())
    })
    .await
}

/// The caller holds the replica's lock.
async fn take_over(
    here: &Arc<Here>,
    transfers: &Transfers,
    chat: &ChatId,
    cover: &Cover,
) -> Result<CoverEnd> {
    let replica = find(here, chat).ok().map(|(_, replica)| replica);
    let finished =
        landing::take_over(here, transfers, cover, hold(here, transfers, chat).await).await?;
    if let Some(replica) = replica {
        let owner = &replica.owner;
        let news = match &finished {
            Finished::Landed(_) => {
                let is_neighbour = |summary: &Summary| {
                    summary.local.replica.as_ref().is_some_and(|other| other.root == replica.root)
                };
                for neighbour in here.chats.matching(is_neighbour) {
                    lock(&transfers.waits.by_chat)
                        .entry(neighbour.id.clone())
                        .and_modify(|wait| wait.must_follow = true);
                }
                Some((
                    format!("goes on here, since {owner} is asleep or out of reach"),
                    String::new(),
                ))
            }
            Finished::Barred { why: Some(why), .. } if is_a_failure(why) => Some((
                format!("could not be taken over from {owner}, and waits there"),
                why.in_one_line(),
            )),
            Finished::Barred { .. } => None,
        };
        if let Some(((what, why), view)) =
            news.zip(here.chats.get(chat).and_then(|slot| slot.view().ok()))
        {
            let here = here.clone();
            tokio::spawn(async move { notice::send(&here, &view, &what, &why).await });
        }
    }
    conclude(here, transfers, chat, &cover.id, finished).await
}

fn is_a_failure(why: &Error) -> bool {
    use tote_core::transfer::Verdict::Barred;
    ![Unfit::NoWork, Unfit::Settled(Barred)].map(Error::from).contains(why)
}

/// Stops checkpoints from coming, and reads the last whole one.
async fn hold(here: &Arc<Here>, transfers: &Transfers, chat: &ChatId) -> Result<HeldReplica> {
    let (slot, replica) = find(here, chat)?;
    here.config.refresh().unwrap_or_else(|error| tracing::warn!("{error}"));
    let target =
        Target::with_staging(here, transfers, vet_again(here, &slot, &replica, true).await?)
            .await?;
    let (slot, replica) = find(here, chat)?;
    let checkpoint = replica.checkpoint.ok_or(Unfit::Behind)?;
    let session = slot.open().await?.chat().history().resumable().cloned();
    blocking(move || {
        let (here, records, mut unsaved) = (&slot.here, target.records(), Vec::new());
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
        let vault = here.home.vault(&slot.id);
        lock(&target.staged).has_session = !vault.is_torn()
            && session.is_some_and(|session| !vault.own_files(&session).is_empty());
        let snapshot = records.base_ids().first().and_then(|id| id.parse().ok());
        Ok(HeldReplica {
            review: Review {
                left_behind: replica.left_behind,
                new_folder: records.is_unused(),
                ..Review::default()
            },
            takeover: Takeover { kept: slot.summary().tip.seq, snapshot, at: Some(now()) },
            unsaved,
            target,
        })
    })
    .await
}
