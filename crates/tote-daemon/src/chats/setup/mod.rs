//! Making a folder on this machine ready for work. A set-up belongs to its folder, and runs again
//! only when its command or a lockfile has changed, or what it installed is gone.

mod choice;
mod run;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(crate) use choice::{Decided, WantedSetup, found_in};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, oneshot, watch};
use tote_agents::env::Env;
use tote_core::scene::brief;
use tote_rpc::api::{SetupState, SetupView};
use tote_rpc::{Code, Context, Error, Result};

use super::Here;
use crate::blocking;
use crate::store::tables::Table;

const ENDED: Table<Ended> = Table::named("setups");
/// Lockfiles that keep changing while it runs are caught up with at the next call.
const MAX_RUNS_IN_A_ROW: u32 = 3;
const NEWS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub root: PathBuf,
    /// Where the command runs.
    pub dir: PathBuf,
    pub command: String,
}

/// How a set-up is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Readiness {
    pub command: String,
    pub state: SetupState,
    /// How it has failed.
    pub problem: Option<String>,
    pub last_lines: String,
}

#[derive(Serialize, Deserialize)]
struct Ended {
    setup: Setup,
    fingerprint: String,
    installed: BTreeSet<PathBuf>,
    readiness: Readiness,
}

/// The set-ups that are running, by folder.
#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<PathBuf, Run>>);

struct Run {
    setup: Setup,
    news: watch::Receiver<Readiness>,
    /// Dropping it ends the run.
    wanted: oneshot::Sender<()>,
}

/// What to do about a set-up that has failed, and for which nothing has changed since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IfFailed {
    Report,
    TryAgain,
}

impl Readiness {
    pub(crate) fn view(&self) -> SetupView {
        SetupView { command: self.command.clone(), state: self.state }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state == SetupState::Running
    }

    pub(crate) fn progress_in_words(&self) -> String {
        let last_line = self.last_lines.lines().next_back().unwrap_or_default();
        format!("Setting up with `{}`  {}", brief(&self.command, 40), brief(last_line, 60))
    }

    /// `place` is "here", or "on" some machine.
    pub(crate) fn failure(&self, place: &str) -> Option<Error> {
        let command = brief(&self.command, 200);
        let problem = self.problem.as_ref()?;
        let message = format!("the set-up {place}, `{command}`, {problem}\n{}", self.last_lines);
        let hint = "mend that, give another command with --setup, or go without with --no-setup";
        Some(Code::Failed.error(message.trim_end()).hint(hint))
    }
}

/// Returns at the set-up's end, or else after a second.
pub(crate) async fn news_of(mut run: watch::Receiver<Readiness>) -> Readiness {
    let _ = tokio::time::timeout(NEWS_EVERY, run.wait_for(|now| !now.is_running())).await;
    run.borrow().clone()
}

impl Here {
    /// Starts the set-up, unless it is running or has nothing new to do.
    pub(crate) async fn set_up(
        self: &Arc<Self>,
        setup: Setup,
        env: Env,
        if_failed: IfFailed,
    ) -> Result<watch::Receiver<Readiness>> {
        let mut runs = self.setups.0.lock().await;
        runs.retain(|_, run| run.news.borrow().is_running());
        if let Some(run) = runs.get(&setup.root).filter(|run| run.setup == setup) {
            return Ok(run.news.clone());
        }
        if let Some(other) = runs.remove(&setup.root) {
            other.end().await;
        }
        let stands = |ended: &Readiness| ended.problem.is_none() || if_failed == IfFailed::Report;
        if let Some(ended) = self.last_setup(&setup).await?.filter(stands) {
            return Ok(watch::channel(ended).1);
        }
        let command = setup.command.clone();
        let state = SetupState::Running;
        let (report, news) =
            watch::channel(Readiness { command, state, problem: None, last_lines: String::new() });
        let (wanted, unwanted) = oneshot::channel();
        runs.insert(setup.root.clone(), Run { setup: setup.clone(), news: news.clone(), wanted });
        tokio::spawn(self.clone().run_setup(setup, env, report, unwanted));
        Ok(news)
    }

    /// Returns once no set-up runs in the folder.
    pub(crate) async fn end_setup(&self, root: &Path) {
        let run = self.setups.0.lock().await.remove(root);
        if let Some(run) = run {
            run.end().await;
        }
    }

    /// How this very set-up ended, unless something has changed since.
    pub(crate) async fn last_setup(&self, setup: &Setup) -> Result<Option<Readiness>> {
        let root = setup.root.clone();
        let ended = self.store.read(move |db| ENDED.get(db, root.display())).await?;
        let stands =
            |ended: &Ended| ended.setup == *setup && ended.installed.iter().all(|it| it.is_dir());
        let Some(ended) = ended.filter(stands) else { return Ok(None) };
        Ok((ended.fingerprint == self.fingerprint(setup).await?).then_some(ended.readiness))
    }

    async fn fingerprint(&self, setup: &Setup) -> Result<String> {
        let records = self.records(&setup.root);
        blocking(move || records.setup_fingerprint().context("reading the lockfiles")).await
    }

    async fn run_setup(
        self: Arc<Self>,
        setup: Setup,
        env: Env,
        report: watch::Sender<Readiness>,
        mut unwanted: oneshot::Receiver<()>,
    ) {
        let ended = |problem: Option<String>| Readiness {
            state: if problem.is_none() { SetupState::Ready } else { SetupState::Failed },
            problem,
            ..report.borrow().clone()
        };
        let running = async {
            let root = setup.root.clone();
            self.store.write(move |db| ENDED.delete(db, root.display())).await?;
            let mut runs = 0;
            let (fingerprint, end) = loop {
                let fingerprint = self.fingerprint(&setup).await?;
                let end = self.run_noting_writes(&setup, &env, &report, &mut unwanted).await?;
                runs += 1;
                if end == run::End::Unwanted {
                    return Ok(ended(end.problem()));
                } else if runs == MAX_RUNS_IN_A_ROW
                    || fingerprint == self.fingerprint(&setup).await?
                {
                    break (fingerprint, end);
                }
            };
            let readiness = ended(end.problem());
            let records = self.records(&setup.root);
            let installed = blocking(move || Ok(records.installed())).await?;
            let row = Ended {
                setup: setup.clone(),
                fingerprint,
                installed,
                readiness: readiness.clone(),
            };
            self.store.write(move |db| ENDED.put(db, row.setup.root.display(), &row)).await?;
            Ok::<_, Error>(readiness)
        };
        let outcome = running.await;
        report.send_replace(
            outcome.unwrap_or_else(|error| ended(Some(format!("could not run: {error}")))),
        );
    }

    async fn run_noting_writes(
        self: &Arc<Self>,
        setup: &Setup,
        env: &Env,
        report: &watch::Sender<Readiness>,
        unwanted: &mut oneshot::Receiver<()>,
    ) -> Result<run::End> {
        let records = self.records(&setup.root);
        let began = SystemTime::now();
        let beginning = records.clone();
        blocking(move || beginning.begin_setup().context("the folder's records")).await?;
        let end = run::run(self, setup, env.clone(), report, unwanted).await;
        let here = self.clone();
        blocking(move || {
            records.end_setup(began, &here.includes(&records)?).context("the folder's records")
        })
        .await?;
        end
    }
}

impl Run {
    async fn end(mut self) {
        drop(self.wanted);
        let _ = self.news.wait_for(|now| !now.is_running()).await;
    }
}
