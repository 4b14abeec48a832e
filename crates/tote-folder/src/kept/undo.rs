//! Reversing a step. That is an apply like any other, and so leaves a step of its own.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{APPLIES, Cause, Filed, LOCK, Reversal, Step, branches_in, pack_of, unique_word};
use crate::apply::{Journal, Swap};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{Losses, Repo, object_ids};
use crate::plan::{GitChange, merged_stashes};
use crate::records::Records;
use crate::snapshot::{GitKey, RelPath, Value, is_dot_git};

/// What to take back.
#[derive(Clone, Debug)]
pub enum Undo {
    /// The latest change that is neither undone nor an undo.
    Last,
    /// The latest undo.
    Redo,
    /// Only the latest loss of this file, or of files in this folder.
    Path(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Restored {
    /// When the change was made that has been taken back.
    pub at: SystemTime,
    pub cause: Cause,
    pub files: Vec<String>,
    pub removed: Vec<String>,
    pub branches: Vec<String>,
    /// Files and branches that had been changed again since. A redo brings those changes back.
    pub changed_since: Vec<String>,
    /// What only a repository held, which has been deleted or pruned since.
    pub missing: Vec<String>,
}

struct Reverser<'a> {
    records: &'a Records,
    filed: &'a Filed,
    journal: Journal,
    /// The paths whose present content the journal takes away.
    leaving: HashSet<PathBuf>,
    losses: Vec<(RelPath, Losses)>,
    restored: Restored,
}

impl Records {
    /// None if there is nothing to take back. No other apply may be under way in the folder.
    pub fn undo(&self, what: &Undo) -> Result<Option<Restored>> {
        let _alone = self.lock(LOCK)?;
        self.file_leftover_steps()?;
        let only = match what {
            Undo::Path(path) => Some(RelPath::from_root(&self.root, path).ok_or_else(|| {
                Error::Unsupported(format!("{} is not in {}", path.display(), self.root.display()))
            })?),
            Undo::Last | Undo::Redo => None,
        };
        let Some(filed) = self.step_to_reverse(what, only.as_ref())? else { return Ok(None) };
        self.return_lost_objects(filed.number)?;

        let mut reverser = Reverser::new(self, &filed)?;
        reverser.plan_files(only.as_ref())?;
        if only.is_none() {
            reverser.plan_git()?;
        }
        let Reverser { journal, losses, restored, .. } = reverser;
        let cause = if matches!(what, Undo::Redo) { Cause::Redo } else { Cause::Undo };
        let mut step = Step::of(&journal, cause, false);
        if only.is_none() {
            step.made_folders.extend(filed.step.emptied_folders.iter().cloned());
        }
        step.reverses = Some(Reversal { step: filed.number, only: only.clone() });
        let mut unsynced = self.prepare_step(&journal, &step, &losses)?;
        unsynced.extend(
            fs::read_dir(journal.keep.join("new"))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path()),
        );
        disk::sync(&journal.keep, &unsynced)?;

        if self.root.exists() {
            self.prepare_for_new_rules()?;
        }
        self.mark_as_meant()?;
        journal.run(self.state(), &|_| ())?.keep(self.state())?;
        for folder in filed.step.emptied_folders.iter().filter(|_| only.is_none()) {
            let place = folder.under(&self.root);
            if disk::obstacle_between(&self.root, &place)?.is_none()
                && disk::stat(&place)?.is_none()
            {
                fs::create_dir_all(&place).at(&place)?;
            }
        }
        Ok(Some(restored))
    }

    fn step_to_reverse(&self, what: &Undo, only: Option<&RelPath>) -> Result<Option<Filed>> {
        let mut reversals: Vec<Reversal> = Vec::new();
        for filed in self.filed_steps() {
            let filed = filed?;
            let is_reversed = reversals.iter().any(|reversal| {
                reversal.step == filed.number
                    && (reversal.only.is_none() || reversal.only.as_ref() == only)
            });
            let is_an_undo = filed.step.cause == Cause::Undo;
            let fits = match what {
                Undo::Last => !is_an_undo,
                Undo::Redo => is_an_undo,
                Undo::Path(path) => {
                    let lost_it = |swap: &Swap| swap.old.is_some() && swap.path().starts_with(path);
                    !is_an_undo && filed.step.swaps.iter().any(lost_it)
                }
            };
            if fits && !is_reversed {
                return Ok(Some(filed));
            }
            reversals.extend(filed.step.reverses);
        }
        Ok(None)
    }

    /// A step's files and branches may rest on commits that it, or any later one, has taken away.
    fn return_lost_objects(&self, first_step: u64) -> Result<()> {
        for filed in self.filed_steps() {
            let Filed { number, dir, step } = filed?;
            if number < first_step {
                break;
            }
            for (at, _) in &step.git {
                let pack = pack_of(&dir, at);
                if let Some(repo) = Repo::at(&at.under(&self.root)).filter(|_| pack.exists()) {
                    repo.unpack(&pack, false)?;
                }
            }
        }
        Ok(())
    }
}

impl<'a> Reverser<'a> {
    fn new(records: &'a Records, filed: &'a Filed) -> Result<Reverser<'a>> {
        let id = format!("undo-{}", unique_word());
        let root = &records.root;
        let moves_the_root = filed.step.swaps.iter().any(|swap| swap.path() == root);
        let stage = match root.parent().filter(|_| moves_the_root) {
            Some(parent) => records.stage_beside(parent)?,
            None => records.stage()?,
        };
        Ok(Reverser {
            records,
            filed,
            journal: Journal::empty(&id, root, stage.join(APPLIES).join(&id))?,
            leaving: HashSet::new(),
            losses: Vec::new(),
            restored: Restored {
                at: filed.step.at,
                cause: filed.step.cause,
                files: Vec::new(),
                removed: Vec::new(),
                branches: Vec::new(),
                changed_since: Vec::new(),
                missing: Vec::new(),
            },
        })
    }

    fn plan_files(&mut self, only: Option<&RelPath>) -> Result<()> {
        let root = &self.records.root;
        let step = &self.filed.step;
        let is_wanted = |swap: &Swap| {
            only.is_none_or(|only| swap.old.is_some() && swap.path().starts_with(only.under(root)))
        };
        let swaps: Vec<_> =
            step.swaps.iter().enumerate().filter(|(_, one)| is_wanted(one)).collect();
        let keep = self.journal.keep.clone();
        let copy_of = |number: usize| keep.join("new").join(number.to_string());
        let with_content = swaps.iter().filter(|(_, swap)| swap.old.is_some());
        let wanted: Vec<_> = with_content.map(|(number, _)| (*number, copy_of(*number))).collect();
        self.records.copy_out(self.filed, &wanted)?;

        for (number, swap) in swaps.into_iter().rev() {
            self.plan_swap(swap, &copy_of(number))?;
        }
        if only.is_none() {
            self.journal.prune.extend(step.made_folders.iter().cloned());
        }
        Ok(())
    }

    /// `copy` has what gave way in the swap, if that is still to be had.
    fn plan_swap(&mut self, swap: &Swap, copy: &Path) -> Result<()> {
        let root = &self.records.root;
        let path = swap.path();
        let goes_with_its_folder = path.ancestors().any(|one| self.leaving.contains(one));
        let now = match goes_with_its_folder || disk::obstacle_between(root, path)?.is_some() {
            true => None,
            false => disk::value_at(path)?,
        };
        if let Some(Value::File { mode, .. }) = &swap.old
            && copy.exists()
        {
            fs::set_permissions(copy, Permissions::from_mode(mode.0 & 0o777)).at(copy)?;
        }
        let old = disk::value_at(copy)?;
        let is_git = path.iter().any(|name| is_dot_git(name.as_encoded_bytes()));
        if swap.old.is_some() && old.is_none() {
            self.restored.missing.push(swap.name.clone());
            return Ok(());
        } else if now == old && now != Some(Value::Dir) {
            return disk::remove_tree(copy);
        } else if now == Some(Value::Dir) && old.is_none() && !is_git && path != root {
            // Whatever has been put into it since is no part of the step.
            self.journal.prune.extend(RelPath::from_root(root, path));
            return Ok(());
        }
        if old.is_some() {
            self.clear_the_way_to(path)?;
        }
        // A folder in place of a file has been emptied by the swaps before this one.
        let is_emptied = now == Some(Value::Dir) && old != now && swap.new.is_none();
        let is_as_left = now == swap.new || is_git || is_emptied;
        self.restored.changed_since.extend((!is_as_left).then(|| swap.name.clone()));
        match &old {
            Some(_) => {
                let slot = Journal::slot(&self.journal.keep, "new", self.journal.swaps.len(), path);
                fs::rename(copy, &slot).at(copy)?;
                self.restored.files.push(swap.name.clone());
            }
            None => self.restored.removed.push(swap.name.clone()),
        }
        let worktree = Repo::at(&path.with_file_name("")).filter(|_| path.ends_with(".git"));
        let entry = worktree.filter(|_| old.is_none()).and_then(|repo| repo.worktree_entry());
        self.leaving.extend(now.is_some().then(|| path.to_owned()));
        self.journal.swaps.push(Swap::of(swap.name.clone(), path, now, old));
        let is_a_swap =
            |entry: &PathBuf| self.filed.step.swaps.iter().any(|one| one.path() == entry);
        if let Some(entry) = entry.filter(|entry| !is_a_swap(entry)) {
            self.journal.swaps.push(Swap::removing_folder(root, &entry));
        }
        Ok(())
    }

    /// A file or a link may since have taken the place of one of its folders.
    fn clear_the_way_to(&mut self, path: &Path) -> Result<()> {
        let root = &self.records.root;
        let Some(obstacle) = disk::obstacle_between(root, path)? else { return Ok(()) };
        if !obstacle.ancestors().any(|one| self.leaving.contains(one)) {
            self.leaving.insert(obstacle.to_owned());
            let name = obstacle.strip_prefix(root).unwrap_or(obstacle).display().to_string();
            self.restored.changed_since.push(name.clone());
            self.journal.swaps.push(Swap::of(name, obstacle, disk::value_at(obstacle)?, None));
        }
        Ok(())
    }

    fn plan_git(&mut self) -> Result<()> {
        for (at, changes) in &self.filed.step.git {
            // A repository that the step has made goes as a whole, with the files.
            let was_made = changes.iter().any(|change| change.key == GitKey::Format);
            let Some(repo) = Repo::at(&at.under(&self.records.root)).filter(|_| !was_made) else {
                continue;
            };
            let reversed = self.reversed(&repo, at, changes)?;
            self.losses.push((at.clone(), repo.losses(&reversed)?));
            self.journal.git.push((at.clone(), reversed));
        }
        self.restored.branches = branches_in(&self.journal.git);
        Ok(())
    }

    fn reversed(
        &mut self,
        repo: &Repo,
        at: &RelPath,
        changes: &[GitChange],
    ) -> Result<Vec<GitChange>> {
        let mut state = repo.state_and_index()?;
        let needs = |change: &GitChange| match (&change.key, &change.old) {
            (GitKey::Ref(_), Some(old)) if !old.is_symbolic() => object_ids(old),
            _ => Vec::new(),
        };
        let present = repo.present_among(changes.iter().flat_map(needs).collect())?;
        let mut reversed = Vec::new();
        for change @ GitChange { key, old, new } in changes.iter().rev() {
            let now = state.remove(key);
            let before = match key {
                // A history that has been deepened may stay so.
                GitKey::Meta(name) if name == "shallow" => continue,
                GitKey::Stash => merged_stashes([new.as_ref(), now.as_ref(), old.as_ref()]),
                _ if needs(change).iter().all(|id| present.contains(id)) => old.clone(),
                _ => {
                    self.restored.missing.extend(key.branch_in_words(at));
                    continue;
                }
            };
            if now != before {
                self.restored.changed_since.extend(key.branch_in_words(at).filter(|_| now != *new));
                reversed.push(GitChange { key: key.clone(), old: now, new: before });
            }
        }
        Ok(reversed)
    }
}
