//! What an apply would do, and whatever would stand in its way.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Incoming, repo_in};
use crate::error::{At, Error, Result};
use crate::kept::Cause;
use crate::plan::{Plan, Resolution, name_of_head};
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value, files_in, repos_in};
use crate::{database, disk, git};

const LOCK_WAIT: Duration = Duration::from_secs(2);

/// What an apply would do.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub changed: Vec<RelPath>,
    /// Some of those.
    pub deleted: Vec<RelPath>,
    /// The branches that lose commits.
    pub rewound: Vec<String>,
    pub switch: Option<Switch>,
    /// A sentence for each branch whose commits on both sides are merged. `warnings` repeats them.
    pub merges: Vec<String>,
    /// Conflicts that the chosen resolution settles.
    pub resolved: Vec<String>,
    /// It does so by merging.
    pub is_merged: bool,
    /// The files that have conflict markers then. None before the apply.
    pub marked: Option<Vec<String>>,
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

impl Review {
    /// What this apply and a `later` one have done together.
    pub fn followed_by(self, later: Review) -> Review {
        fn joined<T: Ord>(mut all: Vec<T>, more: Vec<T>) -> Vec<T> {
            all.extend(more);
            all.sort();
            all.dedup();
            all
        }
        Review {
            changed: joined(self.changed, later.changed),
            deleted: joined(self.deleted, later.deleted),
            rewound: joined(self.rewound, later.rewound),
            switch: later.switch.or(self.switch),
            merges: joined(self.merges, later.merges),
            resolved: joined(self.resolved, later.resolved),
            standing: self.standing,
            warnings: joined(self.warnings, later.warnings),
            new_folder: self.new_folder,
            ..later
        }
    }

    /// Warnings, if a conflict has been settled.
    pub fn conflicts_in_words(&self) -> Vec<String> {
        if self.resolved.is_empty() {
            return Vec::new();
        }
        let mut words = vec![format!("changed on both machines: {}", self.resolved.join(", "))];
        if self.is_merged {
            words.push(match self.marked.as_deref() {
                None => "they are merged, with conflict markers wherever their lines clash".into(),
                Some([]) => "they are merged, with no conflict markers".into(),
                Some(files) => {
                    format!("they are merged, with conflict markers in {}", files.join(", "))
                }
            });
        }
        if self.resolved.iter().any(|name| name.contains(".git/refs/")) {
            words.push("`git for-each-ref refs/tote` lists the commits that lost".into());
        }
        words
    }

    /// A warning, if anything has lost a conflict. `kept` is from [`crate::Journal::keep`].
    pub fn where_the_losers_are(&self, kept: &Path) -> Option<String> {
        let place = kept.display();
        let versions = if self.is_merged { "earlier versions" } else { "versions that lost" };
        (!self.resolved.is_empty())
            .then(|| format!("the {versions} are kept for 7 days in {place}"))
    }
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
        let folds_case = self.stage.join("BLOBS").exists();
        match folds_case.then(|| twins_in(&self.theirs)).flatten() {
            Some([one, other]) => {
                Err(Error::Unsupported(format!("{one} and {other} are one name on this disk")))
            }
            None => Ok(()),
        }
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
        let lock = repo.dirs()?.own.join("index.lock");
        let began = Instant::now();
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
        let mut warnings = [&plan.warnings[..], &plan.merges, &self.remarks.warnings()].concat();
        // The move has said so, and a sync may follow each save.
        for setup in self.setups.iter().filter(|_| self.placement.cause != Cause::Sync) {
            warnings.extend(setup.hooks_left_behind(self.repo_for(setup).as_ref())?);
        }
        if let Some(first) = self.own_files.first() {
            warnings.push(format!(
                "{} has {} files of its own, such as {first}, which stay and travel on with the \
                 chat",
                self.records.root.display(),
                self.own_files.len()
            ));
        }
        let is_a_journal = |path: &RelPath| {
            database::main_file_of(path)
                .is_some_and(|main| self.theirs.contains_key(&Key::File(main)))
        };
        let deletions =
            plan.files.iter().filter(|change| change.new.is_none() && !is_a_journal(&change.path));
        let review = Review {
            changed,
            deleted: deletions.map(|change| change.path.clone()).collect(),
            rewound: plan.rewound(),
            merges: plan.merges.clone(),
            switch: self.switch(&plan),
            resolved: plan.conflicts.clone(),
            marked: None,
            is_merged: self.resolution == Resolution::Merge,
            standing: self
                .meanwhile
                .standing(&plan, |key| self.base.get(key) == self.theirs.get(key)),
            warnings,
            rebase_commands: rebases.map(|key| key.to_string()).collect(),
            left_behind: self.remarks.left_behind.clone(),
            new_folder: self.mirror.is_some() || self.records.is_unused(),
        };
        Ok((review, plan))
    }
}

/// Two files, folders or refs whose names differ only in letter case.
fn twins_in(snapshot: &Snapshot) -> Option<[RelPath; 2]> {
    let mut seen = HashMap::new();
    let paths = snapshot.keys().filter_map(|key| match key {
        Key::File(path) => Some(path.clone()),
        Key::Git(at, GitKey::Ref(name)) => Some(at.join(b".git").join(name)),
        Key::Git(..) => None,
    });
    for path in paths {
        for name in path.parents().chain([path.clone()]) {
            let first = seen.entry(name.in_lower_case()).or_insert_with(|| name.clone());
            if *first != name {
                return Some([first.clone(), name]);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_and_branches_that_differ_only_in_case_collide_as_files_do() {
        let top = RelPath::default();
        let file = |path: &str| Key::File(top.join(path.as_bytes()));
        let branch = |name: &str| GitKey::Ref(format!("refs/heads/{name}").into()).of(&top);
        let twins = |keys: [Key; 2]| {
            let twins = twins_in(&Snapshot::from_iter(keys.map(|key| (key, Value::Dir))))?;
            Some(twins.map(|name| name.to_string()).join(" "))
        };
        assert_eq!(twins([file("Docs/a"), file("docs/b")]).unwrap(), "Docs docs");
        assert_eq!(
            twins([branch("Fix"), branch("fix")]).unwrap(),
            ".git/refs/heads/Fix .git/refs/heads/fix"
        );
        assert_eq!(twins([file("docs/a"), file("docs/b")]), None);
    }
}
