//! Takes the core's courier through its steps, against the two ends of a move.

mod copy;
mod pause;
mod result;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tote_core::chat::Paused;
use tote_core::transfer::{Answer, Courier, CourierStep};
use tote_core::{MachineId, Name, TransferId};
use tote_rpc::api::{self, Moved, Progress};
use tote_rpc::{Code, Error, Result};

use super::job::Job;
use super::reports::{News, Reports, is_over};
use super::steps::{End, Machines, Step};
use crate::chats::in_doubt;
use crate::failpoint;
use crate::protocol::{self, Finished, Outcome, Sealing};

/// After this many unanswered steps the user is told; the asking goes on.
const PATIENCE: u32 = 3;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// For an answer that the move can do without.
const BRIEF_WAIT: Duration = Duration::from_secs(5);

/// A remote that is slower to refuse holds up no move, and `tote doctor --on` waits for it.
const PUSH_ACCESS_WAIT: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub(super) enum Ending {
    Over,
    /// The chat is where it was, and the same move is to be made under a new id.
    MoveAgain,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Try {
    New,
    /// New, and not to be made again.
    Last,
    /// The last daemon has left it at an unknown step.
    Inherited,
}

pub(super) struct MoveTask {
    machines: Arc<Machines>,
    reports: Arc<Reports>,
    job: Job,
    /// None if the job is only to be settled.
    request: Option<(api::Move, Name)>,
    news: News,
    this_try: Try,
    state: State,
}

#[derive(Default)]
struct State {
    /// They hold the transfer's state, so its steps must all go to these very connections.
    ends: Option<BothEnds>,
    /// As the move began.
    far_daemons: Option<Vec<u32>>,
    /// It passes on all that the two ends send each other.
    relay: Option<JoinHandle<()>>,
    round: u32,
    /// What came with the answer to the begin.
    early: Option<Sealing>,
    /// The last round has come with the seal, and the target has yet to take it.
    has_round_pending: bool,
    paused: Option<(Paused, Instant)>,
    /// What the person had typed into the agent's UI.
    draft: Option<String>,
    cwd: String,
    outcome: Outcome,
    trouble: Option<Error>,
    /// Found out while the move goes on.
    push_access: Option<JoinHandle<Option<api::Finding>>>,
}

#[derive(Clone)]
struct BothEnds {
    source: End,
    target: End,
}

impl MoveTask {
    pub(super) fn new(
        machines: &Arc<Machines>,
        reports: &Arc<Reports>,
        job: Job,
        request: Option<(api::Move, Name)>,
        news: &News,
        this_try: Try,
    ) -> MoveTask {
        MoveTask {
            machines: machines.clone(),
            reports: reports.clone(),
            job,
            request,
            news: news.clone(),
            this_try,
            state: State::default(),
        }
    }

    /// The job is on record for as long as this runs.
    pub(super) async fn run(mut self) -> Ending {
        let store = self.machines.here.store.clone();
        // A dry run leaves nothing for the next daemon to settle.
        let is_dry_run = self.request.as_ref().is_some_and(|(request, _)| request.dry_run);
        let is_inherited = self.this_try == Try::Inherited;
        if !is_inherited
            && !is_dry_run
            && let Err(error) = self.job.save(&store).await
        {
            self.conclude(Err(error));
            return Ending::Over;
        }
        let courier = if is_inherited { Courier::resume() } else { Courier::start() };
        let has_landed = self.follow(courier).await;
        let ending = self.end(has_landed).await;
        // If this fails, the next daemon settles the transfer again, which changes nothing.
        let _ = self.job.delete(&store).await;
        ending
    }

    /// Returns whether the chat has landed.
    async fn follow(&mut self, mut courier: Courier) -> bool {
        // Its snapshots must not change under the move.
        let _no_sync = self.machines.replicas.syncing.of(self.job.chat.clone()).read_owned().await;
        let mut awake = self.request.as_ref().and_then(|_| crate::platform::keep_awake());
        let mut silences = 0;
        while *courier.step() != CourierStep::Done {
            let step = courier.step().clone();
            let answer = self.perform(&step).await.unwrap_or_else(|error| {
                // An end that has not answered may have done it; one that failed may yet do it.
                let definite = error.code == Code::Sealed
                    || (!matches!(step, CourierStep::Abort(_)) && error.code != Code::Unreachable);
                self.state.trouble.get_or_insert(error);
                if definite { Answer::Refused } else { Answer::Silence }
            });
            courier.advance(answer);
            if *courier.step() == step {
                silences += 1;
                if silences == PATIENCE {
                    awake.take();
                    self.release().await;
                    self.report_doubt();
                }
                let delay = Duration::from_millis(50) * 2u32.pow(silences.min(10));
                tokio::time::sleep(delay.min(MAX_RETRY_DELAY)).await;
                let silent = self.machine_asked(&step);
                if silences >= PATIENCE && *silent != self.machines.here.id {
                    self.machines.links.until_known(silent).await;
                }
            }
        }
        self.release().await;
        courier.landed()
    }

    async fn end(&mut self, has_landed: bool) -> Ending {
        if has_landed || is_over(&self.news.borrow()) {
            return Ending::Over;
        } else if self.request.is_some() && self.has_lost_a_daemon().await {
            return Ending::MoveAgain;
        }
        let error = match (self.this_try, self.state.trouble.take()) {
            (Try::Inherited, _) => Code::Failed
                .error("tote's daemon ended before the move was made")
                .hint("move it again"),
            (Try::New | Try::Last, Some(trouble)) => with_a_way_on(trouble),
            (Try::New | Try::Last, None) => Code::Failed.error("the move did not happen"),
        };
        let name = self.request.as_ref().map_or(self.job.chat.as_str(), |(_, name)| name.as_str());
        self.conclude(Err(error.about(name)));
        Ending::Over
    }

    /// Whether it has failed only because a daemon was restarted.
    async fn has_lost_a_daemon(&self) -> bool {
        let is_cut = self.state.trouble.as_ref().is_some_and(|it| it.code == Code::Unreachable);
        match (self.this_try, &self.state.far_daemons) {
            (Try::Inherited, _) => true,
            (Try::New, Some(before)) if is_cut => {
                briefly(self.far_daemons()).await.is_some_and(|now| now != *before)
            }
            (Try::New | Try::Last, _) => false,
        }
    }

    /// Their process ids.
    async fn far_daemons(&self) -> Result<Vec<u32>> {
        let ends = [&self.job.source, &self.job.target];
        let links = ends.into_iter().filter_map(|end| self.machines.links.with_id(end));
        try_join_all(links.map(async |link| Ok(link.connect().await?.1.pid))).await
    }

    fn machine_asked(&self, step: &CourierStep) -> &MachineId {
        match step {
            CourierStep::Copy | CourierStep::Finish(_) | CourierStep::Forget => &self.job.target,
            CourierStep::Begin
            | CourierStep::Seal
            | CourierStep::Commit
            | CourierStep::Abort(_)
            | CourierStep::Done => &self.job.source,
        }
    }

    async fn perform(&mut self, step: &CourierStep) -> Result<Answer> {
        let transfer_id = self.id();
        match step {
            CourierStep::Copy => self.copy().await,
            CourierStep::Begin => self.begin().await.map(|()| Answer::Done),
            CourierStep::Seal => self.seal().await.map(Answer::Sealed),
            CourierStep::Finish(seal) => {
                failpoint::reach(&self.machines.here.home, "carrying-seal");
                let takes_round = std::mem::take(&mut self.state.has_round_pending);
                let finish = protocol::Finish { seal: seal.clone(), takes_round };
                let finished = self.ends()?.target.call(finish).await?;
                Ok(self.hear(finished))
            }
            CourierStep::Forget => {
                let finished =
                    self.call(&self.job.target, protocol::Forget { transfer_id }).await?;
                Ok(self.hear(finished))
            }
            CourierStep::Commit => self.commit().await.map(|()| Answer::Done),
            CourierStep::Abort(None) if self.job.has_landed => Ok(Answer::Refused),
            CourierStep::Abort(bar) => {
                let abort = protocol::Abort { transfer_id, bar: bar.clone() };
                self.call(&self.job.source, abort).await.map(|_| Answer::Done)
            }
            CourierStep::Done => Ok(Answer::Done),
        }
    }

    fn hear(&mut self, finished: Finished) -> Answer {
        let State { outcome, trouble, .. } = &mut self.state;
        match finished {
            Finished::Landed(landed) => {
                let warnings = [&outcome.warnings[..], &landed.warnings].concat();
                *outcome = Outcome { warnings, ..landed };
                Answer::Done
            }
            Finished::Barred { bar, why } => {
                *trouble = why.or(trouble.take());
                Answer::Barred(bar)
            }
        }
    }

    /// For a step that any connection will do for.
    async fn call<S: Step>(&self, machine: &MachineId, step: S) -> Result<S::Reply> {
        self.machines.connect(machine).await?.call(step).await
    }

    fn id(&self) -> TransferId {
        self.job.id.clone()
    }

    fn ends(&self) -> Result<&BothEnds> {
        self.state.ends.as_ref().ok_or_else(|| Code::Unreachable.error("the link was lost"))
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        self.news.send_modify(|news| {
            if let Ok(progress) = news {
                change(progress);
            }
        });
    }

    fn report_doubt(&self) {
        let Some((_, name)) = &self.request else { return };
        let mut doubt = in_doubt(name);
        if let Some(trouble) = &self.state.trouble {
            doubt.message += &format!(" ({})", trouble.message);
        }
        self.conclude(Err(doubt));
    }

    /// The first conclusion stands.
    fn conclude(&self, outcome: Result<Moved>) {
        self.news.send_modify(|news| match (news.as_mut(), outcome) {
            (Ok(progress), Ok(moved)) if progress.moved.is_none() => progress.moved = Some(moved),
            (Ok(progress), Err(error)) if progress.moved.is_none() => *news = Err(error),
            _ => {}
        });
    }

    /// A warning, unless the target has found by now that it can push.
    async fn lack_of_push_access(&mut self) -> Option<String> {
        let asking = tokio::time::timeout(PUSH_ACCESS_WAIT, self.state.push_access.take()?);
        let Ok(answer) = asking.await else {
            let to = &self.request.as_ref()?.0.to;
            return Some(format!(
                "the repository's remote has not answered {to} yet; `tote doctor --on {to}` says \
                 whether a push would work"
            ));
        };
        let api::Finding { detail, fix, .. } = answer.ok()??;
        Some(format!("{detail}; {}", fix?))
    }

    async fn release(&mut self) {
        if let Some(relay) = self.state.relay.take() {
            relay.abort();
        }
        let Some(BothEnds { source, target }) = self.state.ends.take() else { return };
        let step = || protocol::Release { transfer_id: self.id() };
        let both = async { tokio::join!(source.call(step()), target.call(step())) };
        let _ = tokio::time::timeout(BRIEF_WAIT, both).await;
    }
}

/// For the error of a move that has not happened. A link's own errors know of no move.
fn with_a_way_on(error: Error) -> Error {
    if error.code != Code::Unreachable || error.hint.is_some() {
        return error;
    }
    Error { message: format!("{error}, so nothing was moved"), ..error }
        .hint("the chat is where it was; move it again when `tote machine ls` shows the machine")
}

/// None if the answer fails or is slow.
async fn briefly<T>(answer: impl Future<Output = Result<T>>) -> Option<T> {
    tokio::time::timeout(BRIEF_WAIT, answer).await.ok()?.ok()
}
