//! What was done to the target's folder since the base. It is read once, long before the pause.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use rustix::fs::{AtFlags, statat};
use rustix::io::Errno;

use super::checkout::Checkout;
use super::{Plan, Resolution};
use crate::error::{At, Result};
use crate::git::Repo;
use crate::scan::Scan;
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, files_in, repos_in};
use crate::yielding::Yielding;
use crate::{disk, jujutsu, links, parallel};

#[derive(Default)]
pub(crate) struct Meanwhile {
    /// The base's files, HEADs and checked-out branches that are different now.
    changed: BTreeSet<Key>,
    detours: BTreeMap<RelPath, Detour>,
    lost_repos: Vec<RelPath>,
}

/// For a repository whose checkout has moved on, or that is gone.
struct Detour {
    to: Option<Checkout>,
    /// Makes the base say that whatever git can bring back may be replaced.
    base: Delta,
}

impl Meanwhile {
    /// `recorded` is the time of the base, in Unix seconds. With a `scan` of the folder as it is
    /// now, few of its files need a look.
    pub(crate) fn read(
        root: &Path,
        base: &Snapshot,
        recorded: i64,
        resolution: Resolution,
        scan: Option<&Scan>,
    ) -> Result<Meanwhile> {
        let files = match scan {
            Some(scan) => scan.doubts(base),
            None => files_in(base, &RelPath::default()).collect(),
        };
        let changed = changed_files(root, &files, recorded)?;
        let mut meanwhile = Meanwhile { changed, ..Meanwhile::default() };
        let overruled = matches!(resolution, Resolution::Merge | Resolution::Theirs);
        for at in repos_in(base) {
            let Some(repo) = Repo::at(&at.under(root)) else {
                meanwhile.lost_repos.push(at.clone());
                let detour = || Detour { to: None, base: meanwhile.all_of(&at, base) };
                meanwhile.detours.extend(overruled.then(detour).map(|detour| (at, detour)));
                continue;
            };
            let state = repo.state()?;
            let was = Checkout::of(base, &at);
            let now = Checkout::read(|key| state.get(key));
            let parts = [GitKey::head()].into_iter().chain(now.branch());
            let moved = parts.filter(|key| state.get(key) != base.get(&key.of(&at)));
            meanwhile.changed.extend(moved.map(|key| key.of(&at)));
            if now != was {
                let base = meanwhile.work_of_git(&repo, &at, base, [&was, &now])?;
                meanwhile.detours.insert(at, Detour { to: Some(now), base });
            }
        }
        Ok(meanwhile)
    }

    /// Forgets the changes that are nobody's work.
    pub(crate) fn without(
        mut self,
        yielding: &Yielding,
        root: &Path,
        base: &Snapshot,
        is_replica: bool,
    ) -> Meanwhile {
        self.changed.retain(|key| {
            let Key::File(path) = key else { return true };
            let now = disk::value_at(&path.under(root)).unwrap_or_default();
            !yielding.covers(path, [base.get(key), now.as_ref()], is_replica)
        });
        self
    }

    /// The index entries and files that commits, switches, stashes and an operation under way have
    /// changed. One that no commit holds gets no value, so that replacing it is a conflict.
    fn work_of_git(
        &self,
        repo: &Repo,
        at: &RelPath,
        base: &Snapshot,
        [was, now]: [&Checkout; 2],
    ) -> Result<Delta> {
        let index = repo.index()?;
        let staged = repo.staged()?;
        let unstaged = repo.unstaged()?;
        let since = was.commit.as_ref().and_then(Value::text).filter(|_| now.operation.is_none());
        let in_commits = since.and_then(|commit| repo.committed_since(commit).ok());
        // Such a change goes along with a switch.
        let is_only_staged = |path: &RelPath| {
            staged.contains(path) && in_commits.as_ref().is_some_and(|all| !all.contains(path))
        };
        let was_tracked = base.keys().filter_map(|key| match key {
            Key::Git(repo, GitKey::Index(path)) if repo == at => Some(path),
            Key::Git(..) | Key::File(_) => None,
        });
        let mut work = Delta::new();
        for path in BTreeSet::from_iter(index.keys().chain(was_tracked)) {
            let key = GitKey::Index(path.clone()).of(at);
            let entry = index.get(path);
            let file_key = Key::File(at.join(path.as_bytes()));
            let committed = entry.filter(|_| !staged.contains(path));
            let clean =
                committed.is_some_and(|entry| !entry.is_unwatched() && !unstaged.contains(path));
            let restored = clean && self.changed.contains(&file_key);
            if (entry != base.get(&key) || restored) && !is_only_staged(path) {
                let file = if clean { disk::value_at(&path.under(&repo.work_tree))? } else { None };
                work.extend([(key, committed.cloned()), (file_key, file)]);
            }
        }
        Ok(work)
    }

    /// Removes a repository that is gone, and the files that went with it.
    fn all_of(&self, at: &RelPath, base: &Snapshot) -> Delta {
        let inside = |key: &&Key| matches!(key, Key::File(path) if path.strip(at).is_some());
        let keys = base.keys().filter(|key| key.repo() == Some(at));
        keys.chain(self.changed.iter().filter(inside)).map(|key| (key.clone(), None)).collect()
    }

    /// The files that differ from the base, and the repositories that are gone. Nothing if a
    /// checkout has moved on, since git has then changed files with it.
    pub(crate) fn altered(&self) -> BTreeSet<Key> {
        let files = self
            .changed
            .iter()
            .filter(|key| matches!(key, Key::File(path) if !jujutsu::is_state(path)));
        let repos = self.lost_repos.iter().map(|at| GitKey::Format.of(at));
        files.cloned().chain(repos).filter(|_| self.detours.is_empty()).collect()
    }

    /// What the folder's own repository has checked out, if that has moved on.
    pub(crate) fn checked_out(&self) -> Option<String> {
        Some(self.detours.get(&RelPath::default())?.to.as_ref()?.name())
    }

    pub(crate) fn has_changed(&self, path: &RelPath) -> bool {
        self.changed.contains(&Key::File(path.clone()))
    }

    /// None if the checkout has changed again since.
    pub(super) fn detour(&self, at: &RelPath, now: Option<&Checkout>) -> Option<&Delta> {
        self.detours.get(at).filter(|detour| detour.to.as_ref() == now).map(|detour| &detour.base)
    }

    /// What the source must send even if it has not changed there, should a checkout follow it.
    pub(crate) fn lacking(&self) -> Vec<Key> {
        self.detours.values().flat_map(|detour| &detour.base).map(|(key, _)| key.clone()).collect()
    }

    /// What the chat will not find as it left it.
    pub(crate) fn standing(&self, plan: &Plan, untouched: impl Fn(&Key) -> bool) -> Vec<String> {
        let files = plan.files.iter().map(|change| Key::File(change.path.clone()));
        let git = plan.git.iter().flat_map(|(at, changes)| changes.iter().map(|c| c.key.of(at)));
        let replaced: BTreeSet<Key> = files.chain(git).collect();
        let standing = self.changed.iter().filter(|key| untouched(key) && !replaced.contains(key));
        standing
            .filter(|key| !matches!(key, Key::File(path) if jujutsu::is_state(path)))
            .map(Key::to_string)
            .collect()
    }
}

/// Reads only those of the base's files that have been touched since it was `recorded`.
fn changed_files(
    root: &Path,
    files: &[(&RelPath, &Value)],
    recorded: i64,
) -> Result<BTreeSet<Key>> {
    // In a large folder, to follow the way to it for each file would take much of the time.
    let folder = File::open(root).at(root)?;
    let has_changed = |&(path, value): &(&RelPath, &Value)| match statat(
        &folder,
        path.as_path(),
        AtFlags::SYMLINK_NOFOLLOW,
    ) {
        Err(Errno::NOENT | Errno::NOTDIR) => *value != Value::Dir,
        Ok(stat) if stat.st_ctime >= recorded => {
            let expected = links::local(value.clone(), root);
            !disk::value_at(&path.under(root)).is_ok_and(|now| now == Some(expected))
        }
        Ok(_) | Err(_) => false,
    };
    let judged = files.iter().zip(parallel::map(files, has_changed));
    Ok(judged
        .filter(|(_, is_it)| *is_it)
        .map(|((path, _), _)| Key::File((*path).clone()))
        .collect())
}
