//! A move as the user sees it: a durable job of the daemon that dialled, which outlives the command.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_core::{ChatId, MachineId, TransferId};
use tote_rpc::api::{self, FileChange, HERE, Phase, Progress};
use tote_rpc::{Client, Code, Result};

use super::courier::Trip;
use super::{in_doubt, protocol};
use crate::chats::notice;
use crate::daemon::Daemon;
use crate::requests::route::{self, Place};
use crate::server::{self, Peer};
use crate::store::tables::JOBS;
use crate::{lock, random_id};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
const HEARD_WITHIN: Duration = Duration::from_secs(1);
const CALL_OFF_WAIT: Duration = Duration::from_secs(15);
const REPORT_KEPT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub id: TransferId,
    pub chat: ChatId,
    pub source: MachineId,
    pub target: MachineId,
}

pub(super) struct Report {
    chat: ChatId,
    news: watch::Receiver<Result<Progress>>,
    /// Somebody knows how it ended.
    heard: bool,
}

fn is_over(news: &Result<Progress>) -> bool {
    !news.as_ref().is_ok_and(|progress| progress.moved.is_none())
}

pub(crate) async fn start(peer: &Peer, request: api::Move) -> Result<TransferId> {
    let daemon = &peer.daemon;
    daemon.links.remember_env(request.env.as_ref());
    let target = if request.to.as_str() == HERE {
        daemon.id.clone()
    } else {
        daemon.links.named(request.to.as_str())?.id()
    };
    let view = route::on_owner(peer, api::Show { chat: request.chat.clone() }).await?;
    let source = if view.machine == HERE {
        daemon.id.clone()
    } else {
        daemon.links.named(&view.machine)?.id()
    };
    if view.status == tote_core::Status::InDoubt {
        return Err(in_doubt(view.name));
    } else if view.status == tote_core::Status::Unreachable && view.machine == HERE {
        return Err(route::gone_elsewhere(view.name));
    } else if view.status == tote_core::Status::Unreachable {
        return Err(Code::Unreachable
            .error(format!("the machine that has {} cannot be reached", view.name))
            .hint(format!("`tote machine ls` says why; if it is gone for good, run `tote move {} here --take-back`", view.name)));
    }
    let called_off = !request.dry_run && call_off_waiting(daemon, &view.id, &source).await?;
    if source == target {
        let waiting = if called_off { ", and its waiting move is called off" } else { "" };
        let there = if view.machine == HERE { HERE.into() } else { format!("on {}", view.machine) };
        return Err(Code::Usage
            .error(format!("{} is already {there}{waiting}", view.name))
            .hint("`tote ls` shows where each chat is"));
    }
    let job = Job { id: random_id(), chat: view.id, source, target };
    let (news, report) = watch::channel(Ok(Progress::default()));
    {
        let mut reports = lock(&daemon.moves.reports);
        if reports.values().any(|report| report.chat == job.chat && !is_over(&report.news.borrow()))
        {
            return Err(Refusal::Moving.into());
        }
        reports
            .insert(job.id.clone(), Report { chat: job.chat.clone(), news: report, heard: false });
    }
    let stored = job.clone();
    if let Err(error) = daemon.store.write(move |db| JOBS.put(db, &stored.id, &stored)).await {
        lock(&daemon.moves.reports).remove(&job.id);
        return Err(error);
    }
    let id = job.id.clone();
    carry(Trip::new(daemon, job, Some((request, view.name)), news));
    Ok(id)
}

/// A move may wait for hours for the end of a turn, and the user's latest wish counts.
async fn call_off_waiting(daemon: &Arc<Daemon>, chat: &ChatId, source: &MachineId) -> Result<bool> {
    let is_waiting = |news: &Progress| news.phase == Phase::WaitingForSafePoint;
    let waiting = lock(&daemon.moves.reports).iter_mut().find_map(|(id, report)| {
        let found = report.chat == *chat && report.news.borrow().as_ref().is_ok_and(is_waiting);
        report.heard |= found;
        found.then(|| (id.clone(), report.news.clone()))
    });
    let Some((transfer_id, mut news)) = waiting else { return Ok(false) };
    let abort = protocol::Abort { transfer_id, bar: None };
    connect(daemon, source).await?.call(&abort).await.map_err(|_| Refusal::Moving)?;
    let _ = tokio::time::timeout(CALL_OFF_WAIT, news.wait_for(is_over)).await;
    Ok(true)
}

pub(super) async fn connect(daemon: &Arc<Daemon>, machine: &MachineId) -> Result<Client> {
    if *machine == daemon.id {
        return Ok(server::loopback(daemon));
    }
    let removed = || {
        Code::Unreachable
            .error("that machine has been removed")
            .hint("add it again with `tote machine add`")
    };
    daemon.links.with_id(machine).ok_or_else(removed)?.client().await
}

pub(crate) async fn resume_jobs(daemon: &Arc<Daemon>) -> Result<()> {
    for job in daemon.store.read(|db| JOBS.all(db)).await? {
        carry(Trip::new(daemon, job, None, watch::Sender::new(Ok(Progress::default()))));
    }
    Ok(())
}

fn carry(trip: Trip) {
    tokio::spawn(async move {
        let (daemon, id) = (trip.daemon.clone(), trip.job.id.clone());
        trip.run().await;
        // If this fails, the next daemon settles the transfer again, which changes nothing.
        let done = id.clone();
        let _ = daemon.store.write(move |db| JOBS.delete(db, done)).await;
        tokio::time::sleep(HEARD_WITHIN).await;
        tell_of_unheard_failure(&daemon, &id).await;
        tokio::time::sleep(REPORT_KEPT).await;
        lock(&daemon.moves.reports).remove(&id);
    });
}

/// Its caller has left, and may shut the lid in the belief that the chat has moved.
async fn tell_of_unheard_failure(daemon: &Daemon, id: &TransferId) {
    let unheard = lock(&daemon.moves.reports)
        .get(id)
        .filter(|report| !report.heard)
        .map(|report| (report.chat.clone(), report.news.borrow().clone()));
    let Some((slot, news)) =
        unheard.and_then(|(chat, news)| Some((daemon.chats.get(&chat)?, news)))
    else {
        return;
    };
    let text = match news.map(|progress| progress.moved.and_then(|moved| moved.stalled)) {
        Ok(None) => return,
        Ok(Some(why)) => format!("has moved, but its turn is not at work there: {why}"),
        Err(error) => format!("did not move: {}", error.in_one_line()),
    };
    slot.observe(|open, now| open.chat().warn(format!("the chat {text}"), now)).await;
    if let Ok(view) = slot.view() {
        notice::send(daemon, &view.name, &text).await;
    }
}

pub(crate) async fn progress(daemon: &Daemon, id: &TransferId) -> Result<Progress> {
    let unknown =
        || Code::NotFound.error("that move is not known").hint("`tote ls` shows where the chat is");
    let mut news = lock(&daemon.moves.reports).get(id).ok_or_else(unknown)?.news.clone();
    let _ = tokio::time::timeout(PROGRESS_EVERY, news.wait_for(is_over)).await;
    let news = news.borrow().clone();
    lock(&daemon.moves.reports)
        .entry(id.clone())
        .and_modify(|report| report.heard |= is_over(&news));
    news
}

pub(crate) async fn diff(peer: &Peer, request: api::Diff) -> Result<Vec<FileChange>> {
    let nothing = |why| {
        Code::Usage
            .error(why)
            .hint("`tote diff` shows what a chat has changed on another machine since it left here")
    };
    let view = route::on_owner(peer, api::Show { chat: request.chat }).await?;
    let Place::Far(link, chat) = route::find(peer, view.id.as_str()).await? else {
        return Err(nothing("the chat is on this machine"));
    };
    let copy = peer
        .daemon
        .chats
        .get(&chat)
        .map(|slot| slot.summary())
        .filter(|summary| summary.custody != Custody::Owned);
    let since = copy
        .and_then(|summary| summary.local.left_by)
        .ok_or_else(|| nothing("the chat's folder did not come from here"))?;
    link.client().await?.call(&protocol::Changes { chat, since }).await
}
