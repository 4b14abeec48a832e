//! What `tote diff` compares a chat's folder with: the folder as the chat began here, and as it
//! last arrived.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tote_core::Moment;
use tote_folder::{Baseline, Changes};
use tote_rpc::{Code, Context, Result};

use super::Slot;
use crate::blocking;

const BEGAN: &str = "began.json";
const ARRIVED: &str = "arrived.json";
const BASELINE_WAIT: Duration = Duration::from_secs(5);
/// In a large repository, the agent's start comes first. Its first edit takes a model's answer.
const HEAD_START: Duration = Duration::from_millis(700);

/// What a folder is compared with.
#[derive(Clone, Copy)]
pub(crate) enum Since {
    /// The chat's last arrival here, or else its beginning here.
    Arrival,
    BeginningHere,
    /// On whatever machine.
    Beginning,
    Moment(Moment),
}

fn record(root: &Path, store: &Path, names: &[&str]) -> Result<()> {
    let baseline = Baseline::take(root, store).context(root.display())?;
    let json = serde_json::to_vec(&baseline).context(root.display())?;
    names
        .iter()
        .try_for_each(|name| std::fs::write(store.join(name), &json).context(store.display()))
}

impl Slot {
    /// The folder that travels with the chat. It blocks.
    pub(crate) fn root(&self) -> Result<PathBuf> {
        Ok(tote_folder::root_of(Path::new(&self.view()?.cwd), &self.here.user_home()))
    }

    /// As an agent starts. Returns once it may have its first prompt.
    pub(super) async fn take_baseline(self: std::sync::Arc<Self>, has_arrived: bool) {
        let store = self.here.home.baselines(&self.id);
        let is_first = !store.exists()
            && self.peek(|summary| {
                has_arrived || summary.view.as_ref().is_some_and(|view| view.last_outcome.is_none())
            });
        if !(is_first || has_arrived) || self.peek(|summary| summary.local.temporary) {
            return;
        }
        let (may_start, started) = tokio::sync::oneshot::channel::<()>();
        let take = move || -> Result<()> {
            let root = self.root()?;
            if self.here.user_home().starts_with(&root) {
                return Ok(());
            }
            let mut may_start = Some(may_start);
            if may_start.take_if(|_| !Baseline::is_quick(&root)).is_some() {
                std::thread::sleep(HEAD_START);
            }
            if !has_arrived {
                self.note_ignored(&root);
            }
            let _ = std::fs::remove_file(store.join(ARRIVED));
            let names = [is_first.then_some(BEGAN), has_arrived.then_some(ARRIVED)];
            record(&root, &store, &Vec::from_iter(names.into_iter().flatten()))
        };
        tokio::task::spawn_blocking(move || {
            take().inspect_err(|error| tracing::info!("no baseline for `tote diff`: {error}"))
        });
        let _ = tokio::time::timeout(BASELINE_WAIT, started).await;
    }

    /// IGNORED-STAYS: the agent may change the rules before any move has looked at the folder.
    fn note_ignored(&self, root: &Path) {
        let has_rules = [".git", ".gitignore"].iter().any(|name| root.join(name).exists());
        let records = self.here.records(root);
        if has_rules && let Err(error) = records.note_ignored() {
            tracing::info!("what git ignores could not be noted: {error}");
        }
    }

    /// Before a fetch changes `root`. If no agent of the chat has run here, what it brings is all
    /// its work.
    pub(crate) async fn note_beginning(self: std::sync::Arc<Self>, root: PathBuf) {
        let take = move || {
            let store = self.here.home.baselines(&self.id);
            if store.exists() || !root.exists() || self.here.user_home().starts_with(&root) {
                return Ok(());
            }
            record(&root, &store, &[BEGAN])
        };
        if let Err(error) = blocking(take).await {
            tracing::info!("no baseline for `tote diff`: {error}");
        }
    }

    /// With what they are since, for people.
    pub(crate) async fn changes_in_folder(
        self: std::sync::Arc<Self>,
        since: Since,
        with_patch: bool,
    ) -> Result<(Changes, &'static str)> {
        let mut open = self.open().await?;
        let history = open.chat().history();
        let created_at = history.created_at;
        let first_moved_at = history.first_moved_at;
        drop(open);
        blocking(move || {
            let root = self.root()?;
            let store = self.here.home.baselines(&self.id);
            if self.here.user_home().starts_with(&root) {
                return Err(Code::Refused.error(
                    "the chat works in a home folder, of which tote keeps no earlier state",
                ));
            }
            let read = |name| {
                serde_json::from_slice::<Baseline>(&std::fs::read(store.join(name)).ok()?).ok()
            };
            let began = read(BEGAN);
            let began_here = began.as_ref().is_some_and(|began| {
                first_moved_at.is_none_or(|moved| Moment::from(began.taken_at()) < moved)
            });
            let committed = |at: Moment| Baseline::of_history(&root, &store, at.into());
            let wanted = match since {
                Since::Arrival => read(ARRIVED).map(|it| (it, "since it came to this machine")),
                Since::Beginning if !began_here => {
                    committed(created_at).map(|it| (it, "since the commit that it began on"))
                }
                Since::Moment(at) => committed(at).map(|it| (it, "since the commit before then")),
                Since::Beginning | Since::BeginningHere => None,
            };
            let (baseline, words) = match (wanted, began) {
                (Some((wanted, words)), _) => (Some(wanted), words),
                (None, Some(began)) if began_here => (Some(began), "since it began"),
                (None, Some(began)) => (Some(began), "since it first came to this machine"),
                (None, None) => (None, "since the last commit"),
            };
            let has_not_begun = self
                .view()
                .is_ok_and(|view| view.session_id.is_none() && view.last_outcome.is_none());
            let changes = match baseline {
                None if has_not_begun => Changes::default(),
                _ => Baseline::changes(baseline.as_ref(), &root, &store, with_patch)
                    .map_err(|error| Code::Failed.error(error))?,
            };
            Ok((changes, words))
        })
        .await
    }
}
