//! A move as the user sees it: a durable job of the daemon that dialled, which outlives the command.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedMutexGuard, watch};
use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_core::{ChatId, MachineId, Name, Status, TransferId};
use tote_rpc::api::{self, ChatView, FileChange, HERE, Phase, Pool, Progress};
use tote_rpc::{Client, Code, Result};

use super::courier::MoveTask;
use super::end::End;
use super::ends::{Ends, Transfers};
use super::{landing, protocol, upkeep};
use crate::chats::{Here, in_doubt, notice};
use crate::links::Links;
use crate::pools::{InUse, Pools};
use crate::route::{self, Caller, Place};
use crate::store::tables::Table;
use crate::{lock, random_id};

const JOBS: Table<Job> = Table::named("jobs");
const PROGRESS_EVERY: Duration = Duration::from_millis(100);
const HEARD_WITHIN: Duration = Duration::from_secs(1);
const CALL_OFF_WAIT: Duration = Duration::from_secs(15);
const REPORT_KEPT: Duration = Duration::from_secs(600);

pub(crate) struct Moves {
    pub(super) here: Arc<Here>,
    pub(super) links: Arc<Links>,
    pub(super) pools: Arc<Pools>,
    pub(super) transfers: Arc<Transfers>,
    reports: Mutex<HashMap<TransferId, Report>>,
    latest: Mutex<HashMap<ChatId, Latest>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub id: TransferId,
    pub chat: ChatId,
    pub source: MachineId,
    pub target: MachineId,
    /// With the chat's name, if a restart has cut the move short and it is to be made afresh.
    #[serde(default)]
    again: Option<(api::Move, Name)>,
}

enum Destination {
    Machine(MachineId),
    Pool(Pool),
}

struct Report {
    chat: ChatId,
    news: watch::Receiver<Result<Progress>>,
    /// Somebody knows how it ended.
    heard: bool,
    /// Another move of the chat has been asked for while this one was waiting.
    is_called_off: bool,
}

/// A chat's latest move, for a page that was not there to see it end.
#[derive(Clone)]
struct Latest {
    id: TransferId,
    name: Name,
    request: api::Move,
    news: watch::Receiver<Result<Progress>>,
}

fn is_over(news: &Result<Progress>) -> bool {
    !news.as_ref().is_ok_and(|progress| progress.moved.is_none())
}

impl Moves {
    pub(crate) fn new(here: &Arc<Here>, links: &Arc<Links>, pools: &Arc<Pools>) -> Arc<Moves> {
        Arc::new(Moves {
            here: here.clone(),
            links: links.clone(),
            pools: pools.clone(),
            transfers: Arc::default(),
            reports: Mutex::default(),
            latest: Mutex::default(),
        })
    }

    pub(crate) fn ends_for(&self, caller: &Arc<Caller>) -> Ends {
        Ends::new(caller, &self.transfers)
    }

    /// After a crash, and before any chat runs.
    pub(crate) async fn settle_journals(&self) -> Result<()> {
        landing::settle_journals(&self.here, &self.transfers).await
    }

    /// Takes up the jobs that the last daemon left.
    pub(crate) async fn resume(self: &Arc<Self>) -> Result<()> {
        for job in self.here.store.read(|db| JOBS.all(db)).await? {
            let (moves, members) = (self.clone(), self.hold_members(&job).await);
            let report = job.again.as_ref().and_then(|_| self.open_report(&job.id, &job.chat).ok());
            tokio::spawn(moves.take_up(job, members, report));
        }
        tokio::spawn(upkeep::expire_for_ever(self.here.clone(), self.transfers.clone()));
        Ok(())
    }

    /// Settles the job, and makes its move afresh if it has a `report` and has not landed.
    async fn take_up(
        self: Arc<Self>,
        mut job: Job,
        members: [Option<InUse>; 2],
        report: Option<watch::Sender<Result<Progress>>>,
    ) {
        let (settling, still_held) =
            (watch::Sender::new(Ok(Progress::default())), self.hold_members(&job).await);
        self.carry(job.clone(), None, settling.clone(), members).await;
        let (outcome, first_id) = (settling.borrow().clone(), job.id.clone());
        let Some((again, news)) = job.again.take().zip(report) else {
            return self.tell_of_failure(&job.chat, outcome).await;
        };
        let finishing = async {
            if outcome.is_err() {
                return self
                    .store_and_carry(Job { id: random_id(), ..job }, again, &news, still_held)
                    .await;
            }
            let caller = Caller::new(&self.here, &self.links);
            let view = route::on_owner(&caller, api::Show { chat: job.chat.to_string() }).await?;
            let moved = Some(api::Moved::to(view.machine, view.cwd, job.id));
            news.send_modify(|news| *news = Ok(Progress { moved, ..Progress::default() }));
            Ok(())
        };
        if let Err(error) = finishing.await {
            news.send_modify(|news| *news = Err(error));
        }
        self.close_report(&first_id).await;
    }

    /// The daemon is being restarted, which is no reason to give up a move.
    pub(crate) async fn keep_for_successor(&self) {
        let mut wishes = lock(&self.latest).clone();
        wishes.retain(|_, latest| !is_over(&latest.news.borrow()));
        let keep = move |db: &_| {
            for mut job in JOBS.all(db)? {
                job.again = wishes.remove(&job.chat).map(|latest| (latest.request, latest.name));
                JOBS.put(db, &job.id, &job)?;
            }
            Ok(())
        };
        if let Err(error) = self.here.store.write(keep).await {
            tracing::error!("moves that are under way will not go on: {error}");
        }
    }

    /// Nothing arrives in the folder while the guard is held.
    pub(crate) async fn reserve_folder(&self, root: &Path) -> Result<OwnedMutexGuard<()>> {
        self.transfers.reserve(root).await
    }

    /// A chat that worked in `cwd` has been removed.
    pub(crate) async fn free_folder_of(&self, cwd: &str) {
        upkeep::free_folder(&self.here, &self.transfers, Path::new(cwd)).await;
    }

    /// A move that somebody has asked for. It lets a chat that is coming home by itself arrive first.
    pub(crate) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        request: api::Move,
    ) -> Result<TransferId> {
        self.links.remember_env(request.env.as_ref());
        let Some(slot) = self.here.chats.get(route::find(caller, &request.chat).await?.id()) else {
            return self.begin(caller, request).await;
        };
        let _alone = self.transfers.coming_home.lock(slot.id.clone()).await;
        let summary = slot.summary();
        if !summary.local.comes_home || request.dry_run {
            return self.begin(caller, request).await;
        } else if request.to.as_str() == HERE
            && summary.custody == Custody::Owned
            && !summary.is_in_doubt()
        {
            // It has done by itself what was asked, so the move has succeeded.
            let id: TransferId = random_id();
            let moved = api::Moved::to(HERE.into(), slot.view()?.cwd, id.clone());
            let moved = Some(api::Moved { resume: slot.view()?.resume, ..moved });
            self.open_report(&id, &slot.id)?
                .send_modify(|news| *news = Ok(Progress { moved, ..Progress::default() }));
            let (moves, report) = (self.clone(), id.clone());
            tokio::spawn(async move { moves.close_report(&report).await });
            return Ok(id);
        }
        let stays_where_it_is_put = request.to.as_str() != HERE && summary.is_away();
        let begun = self.begin(caller, request).await;
        if stays_where_it_is_put
            && begun.as_ref().err().is_none_or(|error| error.code == Code::Usage)
        {
            slot.change_local(|local| local.comes_home = false).await?;
        }
        begun
    }

    pub(super) async fn begin(
        self: &Arc<Self>,
        caller: &Caller,
        request: api::Move,
    ) -> Result<TransferId> {
        let target = match self.pools.named(&request.to) {
            Some(pool) => Destination::Pool(pool),
            None => Destination::Machine(self.machine_called(request.to.as_str())?),
        };
        let view = route::on_owner(caller, api::Show { chat: request.chat.clone() }).await?;
        let source = self.machine_called(&view.machine)?;
        check_reachable(&view)?;
        let called_off = !request.dry_run && self.call_off_waiting(&view.id, &source).await?;
        let is_there = match &target {
            Destination::Machine(id) => *id == source,
            Destination::Pool(pool) => {
                self.pools.pool_of(&view.machine).as_ref() == Some(&pool.name)
            }
        };
        if is_there {
            let waiting = if called_off { ", and its waiting move is called off" } else { "" };
            let there =
                if view.machine == HERE { HERE.into() } else { format!("on {}", view.machine) };
            let hint = match request.include.first().filter(|_| view.machine != HERE) {
                Some(glob) => format!(
                    "`tote sync {} --include {}` sends such files to it",
                    view.name,
                    tote_agents::quoted(glob)
                ),
                None => "`tote ls` shows where each chat is".into(),
            };
            return Err(Code::Usage
                .error(format!("{} is already {there}{waiting}", view.name))
                .hint(hint));
        }
        let id: TransferId = random_id();
        let news = self.open_report(&id, &view.id)?;
        if !request.dry_run {
            let request = api::Move { env: None, own_wish: false, ..request.clone() };
            lock(&self.latest).insert(
                view.id.clone(),
                Latest { id: id.clone(), name: view.name.clone(), request, news: news.subscribe() },
            );
        }
        let (moves, transfer) = (self.clone(), id.clone());
        tokio::spawn(async move {
            let carrying = moves.carry_new(transfer.clone(), view, source, target, request, &news);
            if let Err(error) = carrying.await {
                news.send_modify(|news| *news = Err(error));
            }
            moves.close_report(&transfer).await;
        });
        Ok(id)
    }

    /// An error comes before anything has been asked of either end.
    async fn carry_new(
        self: &Arc<Self>,
        id: TransferId,
        view: ChatView,
        source: MachineId,
        target: Destination,
        mut request: api::Move,
        news: &watch::Sender<Result<Progress>>,
    ) -> Result<()> {
        let (target, started) = match target {
            Destination::Machine(id) => (id, None),
            Destination::Pool(pool) => {
                let member = self.member_for(&pool, &view, &mut request, news).await?;
                (member.link.id(), Some(member))
            }
        };
        let job = Job { id, chat: view.id, source, target, again: None };
        let members = match started {
            Some(member) => [self.pools.hold(&job.source).await, Some(member)],
            None => self.hold_members(&job).await,
        };
        self.store_and_carry(job, (request, view.name), news, members).await
    }

    async fn store_and_carry(
        self: &Arc<Self>,
        job: Job,
        request: (api::Move, Name),
        news: &watch::Sender<Result<Progress>>,
        members: [Option<InUse>; 2],
    ) -> Result<()> {
        let stored = job.clone();
        self.here.store.write(move |db| JOBS.put(db, &stored.id, &stored)).await?;
        self.carry(job, Some(request), news.clone(), members).await;
        Ok(())
    }

    fn machine_called(&self, name: &str) -> Result<MachineId> {
        Ok(if name == HERE { self.here.id.clone() } else { self.links.named(name)?.id() })
    }

    /// A chat has one undecided move at a time.
    fn open_report(
        &self,
        id: &TransferId,
        chat: &ChatId,
    ) -> Result<watch::Sender<Result<Progress>>> {
        let mut reports = lock(&self.reports);
        let is_undecided =
            |news: &Progress| news.moved.is_none() && news.phase != Phase::StartingAgent;
        let mut earlier = reports.values().filter(|report| report.chat == *chat);
        if earlier.any(|report| report.news.borrow().as_ref().is_ok_and(is_undecided)) {
            return Err(Refusal::Moving.into());
        }
        let (sender, news) = watch::channel(Ok(Progress::default()));
        reports.insert(
            id.clone(),
            Report { chat: chat.clone(), news, heard: false, is_called_off: false },
        );
        Ok(sender)
    }

    /// A move may wait for hours for the end of a turn, and the user's latest wish counts.
    async fn call_off_waiting(&self, chat: &ChatId, source: &MachineId) -> Result<bool> {
        let is_waiting =
            |news: &Progress| matches!(news.phase, Phase::SettingUp | Phase::WaitingForSafePoint);
        let waiting = lock(&self.reports).iter_mut().find_map(|(id, report)| {
            let found = report.chat == *chat && report.news.borrow().as_ref().is_ok_and(is_waiting);
            report.heard |= found;
            report.is_called_off |= found;
            found.then(|| (id.clone(), report.news.clone()))
        });
        let Some((transfer_id, mut news)) = waiting else { return Ok(false) };
        let abort = protocol::Abort { transfer_id, bar: None };
        self.connect(source).await?.call(abort).await.map_err(|_| Refusal::Moving)?;
        let _ = tokio::time::timeout(CALL_OFF_WAIT, news.wait_for(is_over)).await;
        Ok(true)
    }

    pub(super) fn is_called_off(&self, chat: &ChatId) -> bool {
        let is_under_way =
            |report: &Report| report.chat == *chat && !is_over(&report.news.borrow());
        lock(&self.reports).values().any(|report| report.is_called_off && is_under_way(report))
    }

    pub(super) async fn connect(&self, machine: &MachineId) -> Result<End> {
        if *machine == self.here.id {
            return Ok(End::Here(Arc::new(self.ends_for(&Caller::new(&self.here, &self.links)))));
        }
        self.client(machine).await.map(End::Far)
    }

    pub(super) async fn client(&self, machine: &MachineId) -> Result<Client> {
        let removed = || {
            Code::Unreachable
                .error("that machine has been removed")
                .hint("add it again with `tote machine add`")
        };
        self.links.with_id(machine).ok_or_else(removed)?.client().await
    }

    async fn carry(
        self: &Arc<Self>,
        job: Job,
        request: Option<(api::Move, Name)>,
        news: watch::Sender<Result<Progress>>,
        members: [Option<InUse>; 2],
    ) {
        let id = job.id.clone();
        MoveTask::new(self.clone(), job, request, news).run().await;
        // If this fails, the next daemon settles the transfer again, which changes nothing.
        let _ = self.here.store.write(move |db| JOBS.delete(db, id)).await;
        drop(members);
        // The chat's standby may have been a member.
        self.pools.look_again();
    }

    async fn close_report(&self, id: &TransferId) {
        tokio::time::sleep(HEARD_WITHIN).await;
        self.tell_of_unheard_failure(id).await;
        tokio::time::sleep(REPORT_KEPT).await;
        lock(&self.reports).remove(id);
    }

    async fn tell_of_unheard_failure(&self, id: &TransferId) {
        let unheard = lock(&self.reports)
            .get(id)
            .filter(|report| !report.heard)
            .map(|report| (report.chat.clone(), report.news.borrow().clone()));
        if let Some((chat, news)) = unheard {
            self.tell_of_failure(&chat, news).await;
        }
    }

    /// The move's caller has left, and may shut the lid in the belief that the chat has moved.
    async fn tell_of_failure(&self, chat: &ChatId, news: Result<Progress>) {
        let Some(slot) = self.here.chats.get(chat) else { return };
        let (what, why) = match news.map(|progress| progress.moved.and_then(|moved| moved.stalled))
        {
            Ok(None) => return,
            Ok(Some(why)) => ("has moved, but its turn is not at work there", why),
            Err(error) => ("did not move", error.in_one_line()),
        };
        slot.observe(|open, now| open.chat().warn(format!("the chat {what}: {why}"), now)).await;
        if let Ok(view) = slot.view() {
            notice::send(&self.here, &view, what, &why).await;
        }
    }

    pub(crate) fn latest_of(&self, chat: &ChatId) -> Option<api::MoveReport> {
        let Latest { id, request, news, .. } = lock(&self.latest).get(chat)?.clone();
        let news = news.borrow().clone();
        if let Some(report) = lock(&self.reports).get_mut(&id) {
            report.heard |= is_over(&news);
        }
        Some(api::MoveReport {
            transfer_id: id,
            request,
            error: news.clone().err(),
            progress: news.ok(),
        })
    }

    pub(crate) async fn progress(&self, id: &TransferId) -> Result<Progress> {
        let unknown = || {
            Code::NotFound.error("that move is not known").hint("`tote ls` shows where the chat is")
        };
        let mut news = lock(&self.reports).get(id).ok_or_else(unknown)?.news.clone();
        let _ = tokio::time::timeout(PROGRESS_EVERY, news.wait_for(is_over)).await;
        let news = news.borrow().clone();
        if let Some(report) = lock(&self.reports).get_mut(id) {
            report.heard |= is_over(&news);
        }
        news
    }
}

fn check_reachable(view: &ChatView) -> Result<()> {
    let name = &view.name;
    match view.status {
        Status::InDoubt => Err(in_doubt(name)),
        Status::Unreachable if view.machine == HERE => Err(route::gone_elsewhere(name)),
        Status::Unreachable => Err(Code::Unreachable
            .error(format!("the machine that has {name} cannot be reached"))
            .hint(format!(
                "`tote machine ls` says why; if it is gone for good, run `tote move {name} here --take-back`"
            ))),
        Status::Idle | Status::Running | Status::Waiting | Status::Held | Status::Moving => Ok(()),
    }
}

pub(crate) async fn diff(caller: &Caller, request: api::Diff) -> Result<Vec<FileChange>> {
    let nothing = |why| {
        Code::Usage
            .error(why)
            .hint("`tote diff` shows what a chat has changed on another machine since it left here")
    };
    let view = route::certain(caller, &request.chat).await?;
    let Place::Far(link, chat) = route::find(caller, view.id.as_str()).await? else {
        return Err(nothing("the chat is on this machine"));
    };
    let copy = caller.here.chats.get(&chat).map(|slot| slot.summary());
    let since = copy
        .filter(|summary| summary.custody != Custody::Owned)
        .and_then(|summary| summary.local.left_by)
        .ok_or_else(|| nothing("the chat's folder did not come from here"))?;
    link.client().await?.call(&protocol::Changes { chat, since }).await
}
