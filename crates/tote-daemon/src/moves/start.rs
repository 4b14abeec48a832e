//! Starting a move, and seeing it through, across a restart too.

use std::sync::Arc;
use std::time::Duration;

use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_core::{ChatId, MachineId, Name, Status, TransferId};
use tote_rpc::api::{self, ChatView, HERE, Pool, Progress};
use tote_rpc::{Code, Result};

use super::courier::{Ending, MoveTask, Try};
use super::job::{JOBS, Job};
use super::members::{Members, hold_members, member_for};
use super::reports::{News, Reports, is_over};
use super::steps::{Ends, Machines};
use crate::chats::{Here, Summary, in_doubt, notice};
use crate::links::Links;
use crate::pools::Pools;
use crate::replicas::shared::Replicas;
use crate::route::{self, Caller};
use crate::{protocol, random_id};

const HEARD_WITHIN: Duration = Duration::from_secs(1);
const CALL_OFF_WAIT: Duration = Duration::from_secs(15);
/// How many restarts of a far daemon a move outlasts.
const MAX_RESTARTS: u32 = 3;
const REPORT_KEPT: Duration = Duration::from_secs(600);

pub(crate) struct Moves {
    pub reports: Arc<Reports>,
    here: Arc<Here>,
    links: Arc<Links>,
    pools: Arc<Pools>,
    machines: Arc<Machines>,
}

enum Destination {
    Machine(MachineId),
    Pool(Pool),
}

impl Moves {
    pub(crate) fn new(
        here: &Arc<Here>,
        links: &Arc<Links>,
        pools: &Arc<Pools>,
        replicas: &Arc<Replicas>,
    ) -> Arc<Moves> {
        let machines = Machines {
            here: here.clone(),
            links: links.clone(),
            replicas: replicas.clone(),
            leaving: Arc::default(),
        };
        Arc::new(Moves {
            reports: Arc::default(),
            here: here.clone(),
            links: links.clone(),
            pools: pools.clone(),
            machines: Arc::new(machines),
        })
    }

    pub(crate) fn ends_for(&self, caller: &Arc<Caller>) -> Ends {
        self.machines.ends_for(caller)
    }

    /// Takes up the jobs that the last daemon left.
    pub(crate) async fn resume(self: &Arc<Self>) -> Result<()> {
        for job in self.here.store.read(|db| JOBS.all(db)).await? {
            let members = hold_members(&self.pools, &job).await;
            let report = job.again.as_ref().and_then(|(request, name)| {
                let news = self.reports.open(&job.id, &job.chat).ok()?;
                self.reports.note_as_latest(&job.id, &job.chat, name, request, &news);
                Some(news)
            });
            tokio::spawn(self.clone().take_up(job, members, report));
        }
        Ok(())
    }

    /// Without a `report` the job is only settled.
    async fn take_up(self: Arc<Self>, mut job: Job, members: Members, report: Option<News>) {
        let Job { id, chat, .. } = job.clone();
        let request = job.again.take().filter(|_| report.is_some());
        let news = report.clone().unwrap_or_else(|| News::new(Ok(Progress::default())));
        self.carry(job, request, &news, members, Try::Inherited).await;
        let outcome = news.borrow().clone();
        match report {
            Some(_) => self.close_report(&id).await,
            None => self.tell_of_failure(&chat, outcome).await,
        }
    }

    /// The daemon is being restarted, which is no reason to give up a move.
    pub(crate) async fn keep_for_successor(&self) {
        let mut unfinished = self.reports.unfinished();
        let keep = move |db: &_| {
            for mut job in JOBS.all(db)? {
                job.again = unfinished.remove(&job.chat);
                JOBS.put(db, &job.id, &job)?;
            }
            Ok(())
        };
        if let Err(error) = self.here.store.write(keep).await {
            tracing::error!("moves that are under way will not go on: {error}");
        }
    }

    /// A move that somebody has asked for. It lets a chat that is coming home by itself arrive
    /// first.
    pub(crate) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        request: api::Move,
    ) -> Result<TransferId> {
        self.links.remember_env(request.env.as_ref());
        let Some(slot) = self.here.chats.get(route::find(caller, &request.chat).await?.id()) else {
            return self.begin(caller, request).await;
        };
        if slot.peek(Summary::is_frozen) {
            // Just after a wake, its standby is about to say where it is.
            let _ = route::certain(caller, slot.id.as_str()).await;
        }
        let _alone = self.machines.replicas.coming_home.lock(slot.id.clone()).await;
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
            self.reports
                .open(&id, &slot.id)?
                .send_modify(|news| *news = Ok(Progress { moved, ..Progress::default() }));
            let moves = self.clone();
            let report = id.clone();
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

    async fn begin(self: &Arc<Self>, caller: &Caller, request: api::Move) -> Result<TransferId> {
        let view = route::on_owner(caller, api::Show { chat: request.chat.clone() }).await?;
        self.begin_with(view, request).await
    }

    /// `view` is what the chat's owner has just said of it.
    pub(crate) async fn begin_with(
        self: &Arc<Self>,
        view: ChatView,
        request: api::Move,
    ) -> Result<TransferId> {
        let target = match self.pools.named(&request.to) {
            Some(pool) => Destination::Pool(pool),
            None => Destination::Machine(self.machine_called(request.to.as_str())?),
        };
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
        let news = self.reports.open(&id, &view.id)?;
        if !request.dry_run {
            self.reports.note_as_latest(&id, &view.id, &view.name, &request, &news);
        }
        let moves = self.clone();
        let transfer = id.clone();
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
        news: &News,
    ) -> Result<()> {
        let (target, started) = match target {
            Destination::Machine(id) => (id, None),
            Destination::Pool(pool) => {
                let member = member_for(
                    &Caller::new(&self.here, &self.links),
                    &self.pools,
                    &pool,
                    &view,
                    &mut request,
                    news,
                )
                .await?;
                (member.link.id(), Some(member))
            }
        };
        let job = Job { id, chat: view.id, source, target, again: None, has_landed: false };
        let members = match started {
            Some(member) => [self.pools.hold(&job.source).await, Some(member)],
            None => hold_members(&self.pools, &job).await,
        };
        self.carry(job, Some((request, view.name)), news, members, Try::New).await;
        Ok(())
    }

    /// Sees the job through, under a new id each time that a daemon's restart has cut it short.
    async fn carry(
        &self,
        mut job: Job,
        request: Option<(api::Move, Name)>,
        news: &News,
        members: Members,
        mut this_try: Try,
    ) {
        for restarts in 0.. {
            self.reports.note_try(news, &job.id);
            let task = MoveTask::new(
                &self.machines,
                &self.reports,
                job.clone(),
                request.clone(),
                news,
                this_try,
            );
            if task.run().await == Ending::Over {
                break;
            }
            job.id = random_id();
            this_try = if restarts + 1 < MAX_RESTARTS { Try::New } else { Try::Last };
        }
        drop(members);
        // The chat's standby may have been a member.
        self.pools.look_again();
    }

    fn machine_called(&self, name: &str) -> Result<MachineId> {
        Ok(if name == HERE { self.here.id.clone() } else { self.links.named(name)?.id() })
    }

    /// A move may wait for hours for the end of a turn, and the user's latest wish counts.
    async fn call_off_waiting(&self, chat: &ChatId, source: &MachineId) -> Result<bool> {
        let Some((transfer_id, mut news)) = self.reports.call_off(chat) else { return Ok(false) };
        let abort = protocol::Abort { transfer_id, bar: None };
        self.machines.connect(source).await?.call(abort).await.map_err(|_| Refusal::Moving)?;
        let _ = tokio::time::timeout(CALL_OFF_WAIT, news.wait_for(is_over)).await;
        Ok(true)
    }

    async fn close_report(&self, id: &TransferId) {
        tokio::time::sleep(HEARD_WITHIN).await;
        if let Some((chat, news)) = self.reports.unheard(id) {
            self.tell_of_failure(&chat, news).await;
        }
        tokio::time::sleep(REPORT_KEPT).await;
        self.reports.remove(id);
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
}

fn check_reachable(view: &ChatView) -> Result<()> {
    let name = &view.name;
    match view.status {
        Status::InDoubt => Err(in_doubt(name)),
        Status::Unreachable if view.machine == HERE => Err(route::gone_elsewhere(name)),
        Status::Unreachable => Err(Code::Unreachable
            .error(format!("the machine that has {name} cannot be reached"))
            .hint(format!(
                "`tote machine ls` says why; if it is gone for good, run `tote move {name} here \
                 --take-back`"
            ))),
        Status::Idle | Status::Running | Status::Waiting | Status::Held | Status::Moving => Ok(()),
    }
}
