//! Turning a plan into a journal, and running it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use blake3::Hash;
use bstr::ByteSlice;

use super::{Incoming, Kinship, Review, repo_in};
use crate::apply::{Journal, Progress, Swap};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{self, Repo};
use crate::plan::{FileChange, Plan};
use crate::records::{LOSERS, REPLACED};
use crate::snapshot::{GitKey, RelPath, Value, diff_at, patch};
use crate::staging::Staging;

impl Incoming {
    /// Changes the folder, if `approve` agrees. The caller must then keep or undo the journal.
    pub fn apply<E: From<Error>>(
        &mut self,
        state: &Path,
        approve: impl FnOnce(&Review) -> Result<(), E>,
        progress: &dyn Fn(Progress),
    ) -> Result<(Review, Journal), E> {
        let (review, plan) = self.reviewed()?;
        approve(&review)?;
        self.draft.append(&plan.own_settings)?;
        Ok(self.carry_out(plan, review, self.id.clone(), state, progress)?)
    }

    /// Changes the folder for good, as the snapshot `id`, if `approve` agrees. It is then ready for
    /// more rounds.
    pub fn checkpoint(
        &mut self,
        state: &Path,
        id: &str,
        approve: impl FnOnce(&Review) -> Result<()>,
    ) -> Result<Review> {
        let (mut review, plan) = self.reviewed()?;
        approve(&review)?;
        let own_settings = plan.own_settings.clone();
        self.draft.append(&own_settings)?;
        self.records.draft_checkpoint(&self.id, id)?;
        self.has_checkpoints = true;
        if self.mirror.is_some() {
            fs::write(self.records.unused_mark(), "").at(&self.records.dir)?;
        }
        let journal;
        (review, journal) = self.carry_out(plan, review, id.into(), state, &|_| ())?;
        let replaced = journal.keep.clone();
        journal.keep(state)?;
        if !review.resolved.is_empty() {
            let area = replaced.display();
            review.warnings.push(format!("the versions that lost are kept for 7 days in {area}"));
        } else if review.deleted.is_empty() || self.placement.is_replica {
            // The source had itself replaced all that gave way. Only a deletion is likely to be regretted.
            disk::remove_tree(&replaced)?;
        }
        self.records.drop_checkpoints_before(id)?;

        let applied = diff_at(&self.base, &self.theirs, &std::mem::take(&mut self.touched));
        patch(&mut self.base, applied);
        patch(&mut self.base, own_settings.clone());
        patch(&mut self.theirs, own_settings);
        (self.mirror, self.kinship, self.own_files) = (None, Kinship::CommonBase, Vec::new());
        self.staging = Staging::open(&self.stage)?.0;
        Ok(review)
    }

    fn carry_out(
        &mut self,
        plan: Plan,
        mut review: Review,
        id: String,
        state: &Path,
        progress: &dyn Fn(Progress),
    ) -> Result<(Review, Journal)> {
        let root = self.records.root.clone();
        let area = if plan.conflicts.is_empty() { REPLACED } else { LOSERS };
        let mut journal = self.stage_plan(plan, &root, self.stage.join(area).join(&id))?;
        journal.id = id;
        if let Some(mirror) = &self.mirror {
            let slot = Journal::slot(&journal.keep, "new", 0, &root);
            fs::rename(mirror, &slot).at(mirror)?;
            self.staging.unsynced.push(slot);
            journal.swaps.push(Swap::of(root.display().to_string(), &root, None, Some(Value::Dir)));
        }
        self.staging.sync()?;
        let journal = journal.run(state, progress)?;
        let linked = self.link_worktrees(&journal);
        match linked.and_then(|warnings| self.apply_setups(&root).map(|()| warnings)) {
            Ok(warnings) => review.warnings.extend(warnings),
            Err(error) => return Err(journal.undo(state).err().unwrap_or(error)),
        }
        disk::remove_tree(&self.stage.join("blobs"))?;
        if self.mirror.is_some() {
            self.records.mark_as_made()?;
        }
        Ok((review, journal))
    }

    /// Puts everything that the plan needs into `keep`, ready to be renamed into place.
    pub(super) fn stage_plan(&mut self, plan: Plan, root: &Path, keep: PathBuf) -> Result<Journal> {
        disk::remove_tree(&keep)?;
        ["old", "new"].iter().try_for_each(|side| fs::create_dir_all(keep.join(side)).at(&keep))?;
        let mut uses: HashMap<Hash, usize> = HashMap::new();
        let values = plan.files.iter().flat_map(|change| &change.new);
        for value in values.chain(plan.losers.iter().map(|(_, value)| value)) {
            if let Value::File { hash, .. } = value {
                *uses.entry(*hash).or_default() += 1;
            }
        }
        let mut swaps = Vec::new();
        for change in &plan.files {
            let path = change.path.under(root);
            let mut new = change.new.clone();
            if let Some(value) = &change.new {
                let slot = Journal::slot(&keep, "new", swaps.len(), &path);
                self.staging.materialise(value, &slot, &mut uses)?;
                if change.merge {
                    self.merge(change, &path, &slot)?;
                    new = disk::value_at(&slot)?;
                }
                self.staging.unsynced.push(slot);
            }
            swaps.push(Swap::of(change.path.to_string(), &path, change.old.clone(), new));
        }
        for (number, (path, value)) in plan.losers.iter().enumerate() {
            let slot = Journal::slot(&keep, "not-applied", number, path.as_path());
            disk::make_parent(&slot)?;
            self.staging.materialise(value, &slot, &mut uses)?;
        }
        for (number, (at, path, blob)) in plan.staged_losers.iter().enumerate() {
            let slot = Journal::slot(&keep, "staged", number, path.as_path());
            disk::make_parent(&slot)?;
            Repo::at(&at.under(root)).map_or(Ok(()), |repo| repo.save_blob(blob, &slot))?;
        }
        for (at, changes) in &plan.git {
            let Some(Some(Value::Text(format))) =
                changes.iter().find(|c| c.key == GitKey::Format).map(|c| &c.new)
            else {
                continue;
            };
            let (staged, path) =
                (self.object_store(at, &format.to_str_lossy())?, at.under(root).join(".git"));
            fs::rename(&staged.dot_git, Journal::slot(&keep, "new", swaps.len(), &path))
                .at(&path)?;
            swaps.push(Swap::of(at.join(b".git").to_string(), &path, None, Some(Value::Dir)));
        }
        let git = plan.git.into_iter().filter(|(_, changes)| !changes.is_empty()).collect();
        Ok(Journal {
            id: self.id.clone(),
            root: root.to_owned(),
            keep,
            swaps,
            prune: plan.prune,
            git,
        })
    }

    fn merge(&self, change: &FileChange, ours: &Path, theirs: &Path) -> Result<()> {
        let base = self.stage.join("merge-base");
        fs::write(&base, self.records.original(&self.base, &change.path)).at(&base)?;
        git::merge_file(ours, &base, theirs)?
            .map_or(Ok(()), |merged| fs::write(theirs, merged).at(theirs))
    }

    /// Links the worktrees that `journal` has just made. Returns a warning for each that stays apart.
    fn link_worktrees(&mut self, journal: &Journal) -> Result<Vec<String>> {
        let (root, mut warnings) = (&self.records.root, Vec::new());
        let made = |at: &RelPath| {
            journal.git.iter().any(|(repo, changes)| {
                repo == at && changes.iter().any(|change| change.key == GitKey::Format)
            })
        };
        for setup in self.setups.iter().filter(|setup| self.mirror.is_some() || made(&setup.at)) {
            let main = match &setup.linked_to {
                Some(main) => repo_in(root, main),
                None => self
                    .placement
                    .worktree_of
                    .as_deref()
                    .filter(|_| setup.at.is_root())
                    .and_then(Repo::at),
            };
            let Some((worktree, main)) = repo_in(root, &setup.at).zip(main) else { continue };
            if worktree.link_to(&main, &journal.keep.join("linking"))? {
                self.setups_are_new = true;
            } else {
                warnings.push(format!(
                    "{} is a repository of its own, because it holds what {} cannot take",
                    worktree.work_tree.display(),
                    main.work_tree.display()
                ));
            }
        }
        Ok(warnings)
    }
}
