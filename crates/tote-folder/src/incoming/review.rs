//! What an apply would do, and whatever would stand in its way.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::{Incoming, repo_in};
use crate::error::{At, Error, Result};
use crate::plan::{Plan, name_of_head};
use crate::snapshot::{GitKey, Key, RelPath, Value, files_in, repos_in};
use crate::{disk, git};

const LOCK_WAIT: Duration = Duration::from_secs(2);

/// What an apply would do.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub changed: Vec<RelPath>,
    /// Some of those.
    pub deleted: Vec<RelPath>,
    pub switch: Option<Switch>,
    /// Conflicts that the chosen resolution settles.
    pub resolved: Vec<String>,
    /// What was changed on the target alone, so that the chat does not find it as it left it.
    pub standing: Vec<String>,
    pub warnings: Vec<String>,
    /// Rebases that would run commands of the sender's choosing.
    pub rebase_commands: Vec<String>,
    pub left_behind: Vec<String>,
    pub new_folder: bool,
}

/// Where the folder's own repository has gone to another branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Switch {
    /// The apply follows it, to the branch with this name.
    OnSource(String),
    /// The apply leaves it there.
    OnTarget,
}

impl Incoming {
    fn switch(&self, plan: &Plan) -> Option<Switch> {
        let top = RelPath::default();
        let theirs = name_of_head(self.theirs.get(&GitKey::head().of(&top)));
        let mut changes = plan.git.get(&top).into_iter().flatten();
        match changes.find(|change| change.key == GitKey::head()) {
            Some(change) => {
                let ours = name_of_head(Some(change.old.as_ref()?));
                (ours != theirs).then_some(Switch::OnSource(theirs))
            }
            None => (self.meanwhile.checked_out()? != theirs).then_some(Switch::OnTarget),
        }
    }
    pub(super) fn refuse_folded_names(&self) -> Result<()> {
        if !self.stage.join("BLOBS").exists() {
            return Ok(());
        }
        let mut seen = HashMap::new();
        for (path, _) in files_in(&self.theirs, &RelPath::default()) {
            if let Some(twin) = seen.insert(path.as_bytes().to_str_lossy().to_lowercase(), path) {
                return Err(Error::Unsupported(format!(
                    "{twin} and {path} are one name on this disk"
                )));
            }
        }
        Ok(())
    }

    /// Fails with [`Error::Conflict`] if an apply would.
    pub fn review(&self) -> Result<Review> {
        let (mut review, plan) = self.reviewed()?;
        for at in repos_in(&self.theirs) {
            let Some(lock) = self.lasting_lock(&at)? else { continue };
            let mut changes = plan.git.get(&at).into_iter().flatten();
            if changes.any(|change| matches!(change.key, GitKey::Index(_))) {
                return Err(Error::Locked(lock));
            }
            review.warnings.push(format!("git cannot commit while {} is there", lock.display()));
        }
        Ok(review)
    }

    /// A lock on the repository's index that is more than a passing command's.
    fn lasting_lock(&self, at: &RelPath) -> Result<Option<PathBuf>> {
        let Some(repo) = repo_in(self.root(), at) else { return Ok(None) };
        let (lock, began) = (repo.dirs()?.own.join("index.lock"), Instant::now());
        while let Some(meta) = disk::stat(&lock)? {
            let age = meta.modified().at(&lock)?.elapsed().unwrap_or_default();
            if age.max(began.elapsed()) > LOCK_WAIT {
                return Ok(Some(lock));
            }
            std::thread::sleep(LOCK_WAIT / 20);
        }
        Ok(None)
    }

    pub(super) fn reviewed(&self) -> Result<(Review, Plan)> {
        self.refuse_folded_names()?;
        let plan = if self.mirror.is_some() { Plan::default() } else { self.plan()? };
        // An empty folder changes nothing, and Codex's sandbox makes some while a command runs.
        let changed = match self.mirror {
            Some(_) => files_in(&self.theirs, &RelPath::default())
                .filter(|(_, value)| **value != Value::Dir)
                .map(|(path, _)| path.clone())
                .collect(),
            None => plan
                .files
                .iter()
                .filter(|change| change.old.is_some() || change.new != Some(Value::Dir))
                .map(|change| change.path.clone())
                .collect(),
        };
        let operations =
            repos_in(&self.theirs).into_iter().map(|repo| Key::Git(repo, GitKey::Operation));
        let rebases = operations.filter(|key| {
            self.theirs.get(key).is_some_and(|value| {
                git::runs_commands(value)
                    && (self.mirror.is_some() || self.base.get(key) != Some(value))
            })
        });
        let mut warnings = plan.warnings.clone();
        for setup in &self.setups {
            warnings.extend(setup.hooks_left_behind(self.repo_for(setup).as_ref())?);
        }
        if let Some(first) = self.own_files.first() {
            warnings.push(format!(
                "{} has {} files of its own, such as {first}, which stay and travel on with the chat",
                self.records.root.display(),
                self.own_files.len()
            ));
        }
        let deletions = plan.files.iter().filter(|change| change.new.is_none());
        let review = Review {
            changed,
            deleted: deletions.map(|change| change.path.clone()).collect(),
            switch: self.switch(&plan),
            resolved: plan.conflicts.clone(),
            standing: self
                .meanwhile
                .standing(&plan, |key| self.base.get(key) == self.theirs.get(key)),
            warnings,
            rebase_commands: rebases.map(|key| key.to_string()).collect(),
            left_behind: self.left_behind.clone(),
            new_folder: self.mirror.is_some() || self.records.is_unused(),
        };
        Ok((review, plan))
    }
}
