//! Runs the core's errands against the two ends of a move, either of which may be this machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;
use tote_core::chat::Paused;
use tote_core::transfer::{Answer, Courier, Errand, Seal};
use tote_core::{MachineId, Name, Resume, Status};
use tote_rpc::api::{self, Moved, Phase, Progress, Request};
use tote_rpc::{Client, Code, Error, Result};

use super::arrival::{FAILED_ON_ARRIVAL, UPTAKE_WAIT};
use super::job::connect;
use super::protocol::{self, AtWork, Begun, Chunk, Fetch, Finished, Outcome, Sealing, Settled};
use super::{Job, in_doubt};
use crate::daemon::Daemon;
use crate::failpoint;

/// Chunks on their way at once, to keep a long link full.
const WINDOW: usize = 8;
/// A round that took longer than this has left enough behind to be worth another before the pause.
const QUICK_ROUND: Duration = Duration::from_millis(500);
const MAX_ROUNDS: u32 = 4;
const HOLD_EVERY: Duration = Duration::from_secs(3);
/// After this many unanswered errands the user is told; the asking goes on.
const PATIENCE: u32 = 3;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
const COMMIT_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Trip {
    pub daemon: Arc<Daemon>,
    pub job: Job,
    /// None for a job left by the last daemon, which is only settled.
    request: Option<(api::Move, Name)>,
    news: watch::Sender<Result<Progress>>,
    /// The connections that hold the transfer's state: to the source, and to the target.
    ends: Option<(Client, Client)>,
    round: u32,
    /// What came with the answer to the begin.
    early: Option<Sealing>,
    last_chunk: Option<Chunk>,
    paused: Option<(Paused, Instant)>,
    cwd: String,
    outcome: Outcome,
    trouble: Option<Error>,
}

impl Trip {
    pub(super) fn new(
        daemon: &Arc<Daemon>,
        job: Job,
        request: Option<(api::Move, Name)>,
        news: watch::Sender<Result<Progress>>,
    ) -> Trip {
        let (ends, round, early, last_chunk, paused, cwd, outcome, trouble) = Default::default();
        Trip {
            daemon: daemon.clone(),
            job,
            request,
            news,
            ends,
            round,
            early,
            last_chunk,
            paused,
            cwd,
            outcome,
            trouble,
        }
    }

    pub(super) async fn run(mut self) {
        let mut courier = if self.request.is_some() { Courier::start() } else { Courier::resume() };
        let (mut silences, mut awake) =
            (0, self.request.as_ref().and_then(|_| crate::platform::keep_awake()));
        while *courier.errand() != Errand::Done {
            let errand = courier.errand().clone();
            let answer = self.perform(&errand).await.unwrap_or_else(|error| {
                // An end that has not answered may have done it; one that failed may yet do it.
                let definite = error.code == Code::Sealed
                    || (!matches!(errand, Errand::Abort(_)) && error.code != Code::Unreachable);
                self.trouble.get_or_insert(error);
                if definite { Answer::Refused } else { Answer::Silence }
            });
            courier.advance(answer);
            if *courier.errand() == errand {
                silences += 1;
                if silences == PATIENCE {
                    awake.take();
                    self.release().await;
                    self.request.iter().for_each(|(_, name)| self.conclude(Err(in_doubt(name))));
                }
                tokio::time::sleep(
                    (Duration::from_millis(50) * 2u32.pow(silences.min(10))).min(MAX_RETRY_DELAY),
                )
                .await;
            }
        }
        self.release().await;
        let trouble =
            self.trouble.take().unwrap_or_else(|| Code::Failed.error("the move did not happen"));
        self.conclude(Err(trouble));
    }

    async fn perform(&mut self, errand: &Errand) -> Result<Answer> {
        let transfer_id = self.job.id.clone();
        match errand {
            Errand::Copy => return self.copy().await,
            Errand::Begin => self.begin().await?,
            Errand::Seal => return self.seal().await.map(Answer::Sealed),
            Errand::Finish(seal) => {
                failpoint::reach(&self.daemon.home, "carrying-seal");
                let finish = protocol::Finish { seal: seal.clone(), chunk: self.last_chunk.take() };
                let finished = self.ends()?.1.call(&finish).await?;
                return Ok(self.hear(finished));
            }
            Errand::Forget => {
                let finished =
                    self.call(&self.job.target, &protocol::Forget { transfer_id }).await?;
                return Ok(self.hear(finished));
            }
            Errand::Commit => self.commit().await?,
            Errand::Abort(bar) => drop(
                self.call(&self.job.source, &protocol::Abort { transfer_id, bar: bar.clone() })
                    .await?,
            ),
            Errand::Done => {}
        }
        Ok(Answer::Done)
    }

    fn hear(&mut self, finished: Finished) -> Answer {
        match finished {
            Finished::Landed(Outcome { files_changed, left_behind, warnings }) => {
                self.outcome.warnings.extend(warnings);
                (self.outcome.files_changed, self.outcome.left_behind) =
                    (files_changed, left_behind);
                Answer::Done
            }
            Finished::Barred { bar, why } => {
                self.trouble = why.or(self.trouble.take());
                Answer::Barred(bar)
            }
        }
    }

    /// For a step that any connection will do for.
    async fn call<R: Request>(&self, machine: &MachineId, step: &R) -> Result<R::Reply> {
        connect(&self.daemon, machine).await?.call(step).await
    }

    fn ends(&self) -> Result<&(Client, Client)> {
        self.ends.as_ref().ok_or_else(|| Code::Unreachable.error("the link was lost"))
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        self.news.send_modify(|news| _ = news.as_mut().map(change));
    }

    /// The first conclusion stands.
    fn conclude(&self, outcome: Result<Moved>) {
        self.news.send_modify(|news| match (news.as_mut(), outcome) {
            (Ok(progress), Ok(moved)) if progress.moved.is_none() => progress.moved = Some(moved),
            (Ok(progress), Err(error)) if progress.moved.is_none() => *news = Err(error),
            _ => {}
        });
    }

    async fn copy(&mut self) -> Result<Answer> {
        let Some((request, _)) = self.request.clone() else { return Ok(Answer::Refused) };
        let (source, target) = tokio::try_join!(
            connect(&self.daemon, &self.job.source),
            connect(&self.daemon, &self.job.target)
        )?;
        self.ends = Some((source.clone(), target.clone()));
        let id = || self.job.id.clone();
        let prepare = protocol::Prepare {
            transfer_id: id(),
            chat: self.job.chat.to_string(),
            sync: !request.no_sync,
            include: request.include.clone(),
            dry_run: request.dry_run,
        };
        let mut offer = source.call(&prepare).await?;
        let name_of = |machine| self.daemon.links.with_id(machine).map(|link| link.name());
        offer.called = name_of(&self.job.source).map_or(offer.called, |name| name.to_string());
        if (&offer.chat, &offer.source) != (&self.job.chat, &self.job.source) {
            return Err(
                Code::Refused.error("the other machine offered a chat that was not asked for")
            );
        }
        // A far machine does not get to choose which ignored files later leave another.
        let include =
            if self.job.source == self.daemon.id { offer.include.clone() } else { request.include };
        let fetch = (self.job.target == self.daemon.id)
            .then_some(Fetch { trust: request.trust, env: request.env });
        let api::Move { cwd, policy, on_conflict, own_wish, anyway, dry_run, pre_copy, .. } =
            request;
        let mut warnings = offer.warnings.clone();
        let welcome = target
            .call(&protocol::Receive {
                transfer_id: id(),
                offer,
                called: name_of(&self.job.target),
                cwd,
                policy,
                on_conflict,
                include,
                fetch,
                own_wish,
                anyway,
            })
            .await?;
        let held_bytes = welcome.held.bytes();
        let load = source
            .call(&protocol::Plan { transfer_id: id(), held: welcome.held, folder_only: dry_run })
            .await?;
        warnings.extend(welcome.warnings);
        warnings.extend(load.warnings);
        warnings.extend(missed(&load.left_behind));
        self.report(|progress| {
            *progress = Progress {
                phase: Phase::Copying,
                bytes_sent: held_bytes,
                bytes_total: load.bytes,
                warnings: warnings.clone(),
                ..Progress::default()
            }
        });
        self.cwd = welcome.cwd;
        self.outcome =
            Outcome { files_changed: load.files, left_behind: load.left_behind, warnings };

        // Nothing can conflict in a new folder, so a dry run has no need to copy it.
        let copies = !dry_run || pre_copy || !welcome.new_folder || load.has_filters;
        let mut took = Duration::MAX;
        while copies && took > QUICK_ROUND && self.round < MAX_ROUNDS {
            let began = Instant::now();
            self.round += 1;
            self.pump().await?;
            took = began.elapsed();
        }
        let checked =
            target.call(&protocol::Check { transfer_id: self.job.id.clone(), dry_run }).await?;
        if copies {
            self.outcome.files_changed = checked.files_changed;
        }
        if dry_run {
            // In a real move the landing says these.
            self.outcome.warnings.extend(checked.warnings);
            self.release().await;
            self.conclude(Ok(Moved { bytes_sent: load.bytes, ..self.moved(None) }));
        }
        Ok(if dry_run { Answer::Refused } else { Answer::Done })
    }

    /// Carries the rest of the current round.
    async fn pump(&self) -> Result<()> {
        let read = protocol::Read { transfer_id: self.job.id.clone(), round: self.round };
        let worker = || async {
            while let Some(chunk) = self.ends()?.0.call(&read).await? {
                let last = chunk.last;
                self.write(chunk).await?;
                if last {
                    break;
                }
            }
            Ok::<(), Error>(())
        };
        // Once one chunk has failed the others are stale, which is not the reason to report.
        let (stale, mut outcome) =
            (Error::from(tote_core::chat::Refusal::StaleTransfer).message, Ok(()));
        let mut workers: FuturesUnordered<_> = (0..WINDOW).map(|_| worker()).collect();
        while let Some(done) = workers.next().await {
            match done {
                Err(error) if error.message != stale => return Err(error),
                other => outcome = outcome.and(other),
            }
        }
        outcome
    }

    async fn write(&self, chunk: Chunk) -> Result<()> {
        self.count(&chunk);
        self.ends()?.1.call(&protocol::Write { transfer_id: self.job.id.clone(), chunk }).await
    }

    fn count(&self, chunk: &Chunk) {
        self.report(|progress| {
            progress.bytes_sent += chunk.pieces.bytes();
            progress.bytes_done = progress.bytes_done.saturating_add(chunk.file_bytes);
            progress.bytes_total = progress.bytes_total.max(progress.bytes_done);
        });
    }

    async fn begin(&mut self) -> Result<()> {
        self.report(|progress| progress.phase = Phase::WaitingForSafePoint);
        let interrupt =
            self.request.as_ref().map(|(request, _)| request.interrupt).unwrap_or_default();
        let begin = protocol::Begin {
            chat: self.job.chat.to_string(),
            interrupt,
            transfer_id: Some(self.job.id.clone()),
            then: Some(self.seal_step(self.round + 1)),
        };
        let (source, target) = self.ends()?;
        // A turn is not worth cutting for a target that has gone meanwhile.
        let Begun { paused, sealing } = tokio::select! {
            biased;
            error = target.closed() => return Err(error),
            paused = source.call(&begin) => paused?,
            never = self.hold(source) => match never {},
        };
        if paused.stranded {
            self.outcome.warnings.push("its turn was cut and will not go on by itself (see auto_resume_delays_ms): send it a prompt".into());
        }
        (self.paused, self.early) = (Some((paused, Instant::now())), sealing);
        self.report(|progress| progress.phase = Phase::Paused);
        Ok(())
    }

    /// Tells the source, for as long as it is awaited, that the courier is still at work.
    async fn hold(&self, source: &Client) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(HOLD_EVERY).await;
            let _ = source.call(&protocol::Hold { transfer_id: self.job.id.clone() }).await;
        }
    }

    fn seal_step(&self, round: u32) -> protocol::SealUp {
        protocol::SealUp {
            transfer_id: self.job.id.clone(),
            target: self.job.target.clone(),
            round,
        }
    }

    async fn seal(&mut self) -> Result<Seal> {
        self.round += 1;
        let (early, step) = (self.early.take(), self.seal_step(self.round));
        let (source, target) = self.ends()?;
        let sealing = async {
            let first = match early {
                Some(first) => first,
                // The link may have hung during the wait, and a seal would leave the chat in doubt.
                None if inquire(target, &api::DaemonStatus {}).await.is_none() => {
                    return Err(Code::Unreachable
                        .error("the other machine has stopped answering, so nothing was moved")
                        .hint("try again when `tote machine ls` shows it"));
                }
                None => source.call(&step).await?,
            };
            let (None, Some(chunk)) = (&first.seal, first.chunk.clone()) else { return Ok(first) };
            self.write(chunk).await?;
            self.pump().await?;
            source.call(&step).await
        };
        let sealing = tokio::select! {
            sealing = sealing => sealing?,
            never = self.hold(source) => match never {},
        };
        sealing.chunk.iter().for_each(|chunk| self.count(chunk));
        self.last_chunk = sealing.chunk;
        let seal = sealing.seal.filter(|seal| seal.transfer_id == self.job.id);
        Ok(seal.ok_or(tote_core::chat::Refusal::StaleTransfer)?)
    }

    /// The move is decided, so the user hears of it even if the source cannot be told yet.
    async fn commit(&mut self) -> Result<()> {
        self.report(|progress| progress.phase = Phase::StartingAgent);
        let (commit, settle) = (
            protocol::Commit { transfer_id: self.job.id.clone() },
            protocol::Settle { chat: self.job.chat.clone() },
        );
        let Some((_, name)) = &self.request else {
            return self.call(&self.job.source, &commit).await;
        };
        let settled =
            async { (self.call(&self.job.target, &settle).await, self.moved(None).pause_ms) };
        let (committed, (settled, pause_ms)) = tokio::join!(
            tokio::time::timeout(COMMIT_WAIT, self.call(&self.job.source, &commit)),
            settled
        );
        let Settled { resume, problem, held_as } = settled.unwrap_or_else(|error| Settled {
            resume: None,
            problem: Some(error.message),
            held_as: None,
        });
        self.paused.take_if(|_| held_as.is_some());
        let AtWork { stalled, warnings } = if held_as.is_some() {
            AtWork::default()
        } else {
            self.is_at_work(resume.is_some()).await
        };
        self.outcome.warnings.extend(match (resume, held_as) {
            (None, None) if stalled.is_some() => None,
            (None, Some(name)) => Some(format!("it is held, as {name}; `tote queue {name} resume` lets it go on")),
            (None, None) => Some(format!("its agent is not up yet ({}); `tote log {name}` says more", problem.as_deref().unwrap_or("it is slow, or waits for you"))),
            (Some(Resume::Rehydrated), _) => Some("the agent's own session could not be restored, so it was given the conversation from tote's log".into()),
            (Some(Resume::Exact | Resume::New), _) => None,
        });
        self.outcome.warnings.extend(warnings);
        // Only now, in case the two ends share their processors with the agent that is starting.
        self.outcome.warnings.extend(self.late_changes().await);
        self.outcome.warnings.extend(stalled.clone());
        self.conclude(Ok(Moved { pause_ms, stalled, ..self.moved(resume) }));
        self.request = None;
        committed.map_err(|_| Code::Unreachable.error("the source did not answer"))?
    }

    /// MOVED-MEANS-WORKING: a turn that the target cannot vouch for counts as stalled.
    async fn is_at_work(&self, agent_is_up: bool) -> AtWork {
        let (target, chat) = (&self.job.target, || self.job.chat.clone());
        let asking = async {
            match self.call(target, &protocol::IsAtWork { chat: chat() }).await {
                Err(error) if error.code == Code::UnknownMethod => {
                    self.is_at_work_on_first_release(agent_is_up).await
                }
                answer => answer,
            }
        };
        let answer = tokio::time::timeout(UPTAKE_WAIT + COMMIT_WAIT, asking).await;
        answer.ok().and_then(Result::ok).unwrap_or_else(|| {
            let was_cut =
                self.paused.as_ref().is_some_and(|(paused, _)| paused.continues.is_some());
            let stalled = was_cut
                .then(|| "the other machine stopped answering before it could say so".into());
            AtWork { stalled, warnings: Vec::new() }
        })
    }

    async fn is_at_work_on_first_release(&self, agent_is_up: bool) -> Result<AtWork> {
        let (target, chat) = (&self.job.target, &self.job.chat);
        let mut warnings = self.call(target, &protocol::FirstWord { chat: chat.clone() }).await?;
        let view = self.call(target, &api::Show { chat: chat.to_string() }).await?;
        let failed = warnings.extract_if(.., |text| text.starts_with(FAILED_ON_ARRIVAL)).next();
        let blocked = !agent_is_up || (view.status == Status::Waiting && view.pending.is_empty());
        let waits = (blocked && view.turn.is_some())
            .then(|| "its agent is slow to start, or waits at a dialog".into());
        Ok(AtWork { stalled: failed.or(waits), warnings })
    }

    async fn late_changes(&self) -> Option<String> {
        let step = protocol::Missed { transfer_id: self.job.id.clone() };
        let files = inquire(&self.ends().ok()?.0, &step).await;
        let files = files.filter(|files| !files.is_empty())?.join(", ");
        Some(format!(
            "these changed during or after the move, and those changes stayed behind: {files}"
        ))
    }

    fn moved(&self, resume: Option<Resume>) -> Moved {
        let Outcome { files_changed, left_behind, warnings } = self.outcome.clone();
        Moved {
            transfer_id: self.job.id.clone(),
            machine: self
                .request
                .as_ref()
                .map(|(request, _)| request.to.to_string())
                .unwrap_or_default(),
            cwd: self.cwd.clone(),
            continues: self.paused.as_ref().and_then(|(paused, _)| paused.continues.clone()),
            resume,
            pause_ms: self.paused.as_ref().map_or(0, |(paused, since)| {
                paused.paused_ms.saturating_add(since.elapsed().as_millis() as u64)
            }),
            bytes_sent: self.news.borrow().as_ref().map_or(0, |progress| progress.bytes_sent),
            left_behind,
            files_changed,
            warnings,
            stalled: None,
        }
    }

    async fn release(&mut self) {
        let (Some((source, target)), step) =
            (self.ends.take(), protocol::Release { transfer_id: self.job.id.clone() })
        else {
            return;
        };
        let _ = tokio::time::timeout(COMMIT_WAIT, async {
            tokio::join!(source.call(&step), target.call(&step))
        })
        .await;
    }
}

/// For a question whose answer the move can do without.
async fn inquire<R: Request>(end: &Client, step: &R) -> Option<R::Reply> {
    tokio::time::timeout(COMMIT_WAIT, end.call(step)).await.ok()?.ok()
}

/// A warning about the ignored files that an agent is likely to miss.
fn missed(left_behind: &[String]) -> Option<String> {
    let matters = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        name.starts_with(".env")
            || name.contains(".local.")
            || name == ".mcp.json"
            || [".claude/", ".codex/", ".pi/"].contains(path)
    };
    let names: Vec<&str> = left_behind.iter().map(String::as_str).filter(matters).collect();
    (!names.is_empty()).then(|| {
        format!("the agent will lack {}; `--include GLOB` carries such files", names.join(", "))
    })
}
