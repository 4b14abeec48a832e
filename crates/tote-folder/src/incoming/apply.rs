//! Turning a plan into a journal, and running it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use blake3::Hash;
use bstr::ByteSlice;

use super::{Incoming, Kinship, Review};
use crate::apply::{Journal, Progress, Swap};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{self, Clashes, Repo};
use crate::kept::{APPLIES, Step};
use crate::plan::{FileChange, GitChange, Plan};
use crate::remarks::MAX_NAMED;
use crate::snapshot::{GitKey, Key, RelPath, Value};
use crate::staging::Staging;

/// Of each file, for conflict markers.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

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
        self.draft.save(&self.theirs.patched(plan.own_settings.clone()))?;
        Ok(self.carry_out(plan, review, self.id.clone(), state, progress)?)
    }

    /// Changes the folder for good, as the snapshot `id`, if `approve` agrees. It is then ready for
    /// more rounds.
    pub fn checkpoint<E: From<Error>>(
        &mut self,
        state: &Path,
        id: &str,
        approve: impl FnOnce(&Review) -> Result<(), E>,
    ) -> Result<Review, E> {
        let (mut review, plan) = self.reviewed()?;
        approve(&review)?;
        let outcome = self.theirs.patched(plan.own_settings.clone());
        self.records.draft_checkpoint(&self.id, id, &outcome)?;
        self.has_checkpoints = true;
        if self.mirror.is_some() {
            fs::write(self.records.unused_mark(), "").at(&self.records.dir)?;
        }
        let journal;
        (review, journal) = self.carry_out(plan, review, id.into(), state, &|_| ())?;
        let (_, kept) = journal.keep(state)?;
        review.warnings.extend(review.where_the_losers_are(&kept));
        self.records.drop_checkpoints_before(id)?;

        self.theirs = outcome;
        self.count_as_applied();
        self.mirror = None;
        self.kinship = Kinship::CommonBase;
        self.own_files = Vec::new();
        self.remarks.emptied_volumes.clear();
        self.staging = Staging::open(&self.stage)?.0;
        Ok(review)
    }

    fn carry_out(
        &mut self,
        mut plan: Plan,
        mut review: Review,
        id: String,
        state: &Path,
        progress: &dyn Fn(Progress),
    ) -> Result<(Review, Journal)> {
        let root = self.records.root.clone();
        let losses = std::mem::take(&mut plan.losses);
        let had_conflicts = !plan.conflicts.is_empty();
        self.protect_ignored_files(&plan)?;
        if plan.overrules_an_accident {
            self.records.mark_as_meant()?;
        }
        let mut journal = self.stage_plan(plan, &root, self.stage.join(APPLIES).join(&id))?;
        journal.id = id;
        if let Some(mirror) = &self.mirror {
            let slot = Journal::slot(&journal.keep, "new", 0, &root);
            fs::rename(mirror, &slot).at(mirror)?;
            self.staging.unsynced.push(slot);
            journal.swaps.push(Swap::of(root.display().to_string(), &root, None, Some(Value::Dir)));
        } else {
            let step = Step::of(&journal, self.placement.cause, had_conflicts);
            self.staging.unsynced.extend(self.records.prepare_step(&journal, &step, &losses)?);
        }
        self.staging.sync()?;
        let journal = journal.run(state, progress)?;
        let linked = self.link_worktrees(&journal);
        match linked.and_then(|warnings| self.apply_setups(&root).map(|()| warnings)) {
            Ok(warnings) => review.warnings.extend(warnings),
            Err(error) => return Err(journal.undo(state).err().unwrap_or(error)),
        }
        if review.is_merged && had_conflicts {
            let marked = review.changed.iter().filter(|path| has_markers(&path.under(&root)));
            review.marked = Some(marked.take(MAX_NAMED).map(ToString::to_string).collect());
        }
        disk::remove_tree(&self.stage.join("blobs"))?;
        if self.mirror.is_some() {
            self.records.mark_as_made()?;
        }
        self.records.keep_carried(std::mem::take(&mut self.carried));
        self.records.note_state(self.their_fingerprint)?;
        Ok((review, journal))
    }

    /// IGNORED-STAYS: the other machine can change the rules here, and the index.
    fn protect_ignored_files(&self, plan: &Plan) -> Result<()> {
        let holds_rules = |path: &RelPath| {
            [".gitignore", ".git"].iter().any(|name| path.as_path().ends_with(name))
        };
        let mut changes_rules = plan.files.iter().any(|change| holds_rules(&change.path));
        let mut foreign_entries = Vec::new();
        let arriving: HashSet<&RelPath> = plan.files.iter().map(|change| &change.path).collect();
        for (at, changes) in &plan.git {
            for GitChange { key, old, new } in changes {
                changes_rules |= matches!(key, GitKey::Format | GitKey::Meta(_));
                let (GitKey::Index(path), Some(entry)) = (key, new) else { continue };
                let file = at.join(path.as_bytes());
                if !arriving.contains(&file)
                    && let Some(ours) = disk::value_at(&file.under(self.root())).ok().flatten()
                    && ours != Value::Dir
                    && self.theirs.get(&Key::File(file.clone())) != Some(&ours)
                {
                    foreign_entries.push((file, old.is_none(), entry.clone()));
                }
            }
        }
        if changes_rules {
            self.records.prepare_for_new_rules()?;
        }
        self.records.note_foreign_entries(foreign_entries)
    }

    /// Puts everything that the plan needs into `keep`, ready to be renamed into place.
    pub(super) fn stage_plan(&mut self, plan: Plan, root: &Path, keep: PathBuf) -> Result<Journal> {
        let empty = Journal::empty(&self.id, root, keep.clone())?;
        plan.merged_contents.iter().try_for_each(|bytes| self.staging.add_blob(bytes).map(drop))?;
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
                if let Some(clashes) = change.merge {
                    self.merge(change, &path, &slot, clashes)?;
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
            let staged = self.object_store(at, &format.to_str_lossy())?;
            let path = at.under(root).join(".git");
            fs::rename(&staged.dot_git, Journal::slot(&keep, "new", swaps.len(), &path))
                .at(&path)?;
            swaps.push(Swap::of(at.join(b".git").to_string(), &path, None, Some(Value::Dir)));
        }
        swaps.extend(plan.worktree_entries.iter().map(|entry| Swap::removing_folder(root, entry)));
        let git = plan.git.into_iter().filter(|(_, changes)| !changes.is_empty()).collect();
        Ok(Journal { swaps, prune: plan.prune, git, ..empty })
    }

    fn merge(
        &self,
        change: &FileChange,
        ours: &Path,
        theirs: &Path,
        clashes: Clashes,
    ) -> Result<()> {
        let base = self.stage.join("merge-base");
        fs::write(&base, self.records.original(&self.base, &change.path)).at(&base)?;
        git::merge_file(ours, &base, theirs, clashes)?
            .map_or(Ok(()), |merged| fs::write(theirs, merged).at(theirs))
    }
}

fn has_markers(file: &Path) -> bool {
    let is_a_marker = |line: Vec<u8>| line.starts_with(b"<<<<<<< ");
    let Ok(file) = disk::open(file) else { return false };
    BufReader::new(file.take(MAX_SEARCHED_BYTES))
        .split(b'\n')
        .map_while(Result::ok)
        .any(is_a_marker)
}
