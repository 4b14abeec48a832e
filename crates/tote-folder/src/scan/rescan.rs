//! Bringing a scan up to date from a watcher's news, without walking the folder.

use std::collections::{BTreeSet, HashMap};

use super::verdict::Scope;
use super::{Scan, Scanner};
use crate::disk::{self, STAGE_NAME};
use crate::error::Result;
use crate::snapshot::{Key, RelPath, Snapshot, Value, files_in, is_dot_git, repos_in};
use crate::spelling;
use crate::watch::Watcher;

/// The folder and the name of each entry that has changed.
pub(super) type News = BTreeSet<(RelPath, Vec<u8>)>;

impl Scanner {
    /// Makes [`Scanner::rescan`] possible.
    pub(crate) fn watching(mut self) -> Scanner {
        self.watched = Some((Watcher::new(), HashMap::new()));
        self
    }

    /// What is known has changed at these keys, which bears on what a scan makes of a path that it
    /// leaves behind.
    pub(crate) fn note_as_known<'k>(&mut self, keys: impl Iterator<Item = &'k Key>) {
        self.newly_known.extend(keys.map(|key| match key {
            Key::File(path) => {
                let (folder, name) = path.split_name();
                (folder, name.to_vec())
            }
            Key::Git(at, _) => (at.clone(), b".git".to_vec()),
        }));
    }

    /// Returns the keys that may have changed. None if it takes a whole scan.
    pub(crate) fn rescan(&mut self, known: &Snapshot, last: &mut Scan) -> Result<Option<Vec<Key>>> {
        let Some(mut changes) = self.news() else { return Ok(None) };
        changes.retain(|(_, name)| name != STAGE_NAME.as_bytes());
        if self.exceptions.look_for_worktrees() {
            return Ok(None);
        } else if changes.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let repos = repos_in(&last.snapshot);
        let Some(scopes) = self.scopes_of(&changes, &repos, last)? else { return Ok(None) };

        let mut walk = self.begin(known)?;
        let mut stale = Vec::new();
        for ((folder, name), scope) in changes.iter().zip(scopes) {
            let path = folder.join(name);
            let below = files_in(&last.snapshot, &path).map(|(path, _)| path.clone());
            stale.extend(below.chain([path.clone(), folder.clone()]).map(Key::File));
            if let Some(meta) = disk::stat(&path.under(&self.root))? {
                self.visit(path, meta.is_dir(), || Ok(meta), &scope, &mut walk)?;
            }
        }
        // Only a whole scan puts new rules on record.
        if walk.rules.iter().any(|(source, file)| last.rules.get(source) != Some(file)) {
            return Ok(None);
        }
        self.put_on_record(&mut walk, false)?;
        let found = self.finish(walk);
        let gone = stale.iter().map(|key| (key.clone(), None));
        let present = found.snapshot.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        last.snapshot.patch(gone.chain(present).collect());
        stale.extend(found.snapshot.keys().cloned());
        last.left_behind.extend(found.left_behind);
        last.withheld.extend(found.withheld);
        for (folder, _) in changes.iter().rev().filter(|(folder, _)| !folder.is_root()) {
            if files_in(&last.snapshot, folder).next().is_none() && !repos.contains(folder) {
                last.snapshot.insert(Key::File(folder.clone()), Value::Dir);
            }
        }
        Ok(Some(stale))
    }

    /// True only if a scan would find what the last one did, or else an event is on its way.
    pub(crate) fn has_heard_nothing(&self) -> bool {
        self.newly_known.is_empty()
            && self.watched.as_ref().is_some_and(|(watcher, _)| watcher.has_heard_nothing())
    }

    /// None unless the watcher has seen everything.
    pub(super) fn news(&mut self) -> Option<News> {
        let (mut changes, is_whole) = self.watched.as_mut()?.0.changes();
        // A write through a memory map may leave the stamp as it was.
        for (folder, name) in &changes {
            self.memory().forget(&folder.join(name));
        }
        changes.append(&mut self.newly_known);
        is_whole.then_some(changes)
    }

    /// The scope of each change. None if one of them may bear on other entries too.
    fn scopes_of(
        &self,
        changes: &News,
        repos: &[RelPath],
        last: &Scan,
    ) -> Result<Option<Vec<Scope>>> {
        let mut scopes = Vec::new();
        let mut with_untracked_changes = BTreeSet::new();
        for (folder, name) in changes {
            let path = folder.join(name);
            let scope = self.watched.as_ref().and_then(|(_, scopes)| scopes.get(folder));
            let is_plain = self.spellings.is_empty()
                && spelling::composed(name).is_none()
                && !is_dot_git(name)
                && name != b".gitignore"
                && !repos.iter().any(|repo| repo.is_within(&path))
                && disk::stat(&folder.under(&self.root))?.is_some_and(|meta| meta.is_dir());
            let Some(scope) = scope.filter(|_| is_plain) else { return Ok(None) };
            if scope.index_entry(&path).is_none() {
                if scope.ignores_case {
                    return Ok(None);
                }
                with_untracked_changes.extend(scope.repo.as_ref().map(|(at, _)| at));
            }
            scopes.push(scope.clone());
        }
        for at in with_untracked_changes {
            if !self.has_same_own_rules(at, last)? {
                return Ok(None);
            }
        }
        Ok(Some(scopes))
    }
}
