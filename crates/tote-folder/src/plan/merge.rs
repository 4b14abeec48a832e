//! Commits on both sides of a branch. They are merged as git would merge them: into a commit, or
//! else into a merge that is under way. What either side has not committed is then judged as usual.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::ByteSlice;

use super::checkout::Checkout;
use super::repo::keeping_ref;
use super::{Changes, Planner};
use crate::error::Result;
use crate::git::{Index, Merge, Repo};
use crate::snapshot::{GitKey, IndexEntry, Key, Mode, RelPath, Value};

const SYMLINK: u32 = 0o120000;

/// A branch on which each side has commits that the other lacks.
struct Diverged {
    at: RelPath,
    repo: Repo,
    branch: GitKey,
    ours: String,
    theirs: String,
    /// The chat has it checked out in this repository.
    is_checked_out: bool,
}

/// The trees of one merge, and the index here.
struct Trees {
    ours: Index,
    theirs: Index,
    merged: Index,
    our_index: Index,
    /// The paths whose file or index entry here differs from the commit that is checked out.
    our_edits: BTreeSet<RelPath>,
}

impl Planner<'_> {
    pub(super) fn merge_branches(
        &mut self,
        repos: &BTreeSet<RelPath>,
        changes: &mut Changes,
    ) -> Result<()> {
        // Worktrees share their branches, so each is merged once: where it is checked out, if
        // anywhere.
        let mut by_branch = BTreeMap::<(PathBuf, GitKey), Vec<Diverged>>::new();
        for at in repos {
            for diverged in self.diverged_branches(at, changes)? {
                let branch = (diverged.repo.common_dir()?, diverged.branch.clone());
                by_branch.entry(branch).or_default().push(diverged);
            }
        }
        for mut views in by_branch.into_values() {
            views.sort_by_key(|view| !view.is_checked_out);
            if self.merge_branch(&views[0], changes)? {
                for sibling in &views[1..] {
                    changes.remove(&sibling.branch.of(&sibling.at));
                }
            }
        }
        Ok(())
    }

    fn diverged_branches(&mut self, at: &RelPath, changes: &Changes) -> Result<Vec<Diverged>> {
        let Some(repo) = self.find_repo(at)? else { return Ok(Vec::new()) };
        let state = repo.state()?;
        let chats = Checkout::of(self.sides.theirs, at);
        let mut diverged = Vec::new();
        for (branch, ours) in state.iter().filter(|(key, _)| key.is_branch()) {
            let key = branch.of(at);
            let is_checked_out = chats.branch().as_ref() == Some(branch);
            if let (Some(our_tip), Some(Some(Value::Text(their_tip)))) =
                (ours.text(), changes.get(&key))
                && self.sides.base.get(&key) != Some(ours)
                && !(is_checked_out && chats.operation.is_some())
                && !repo.is_ancestor(our_tip, their_tip)?
                && !repo.is_ancestor(their_tip, our_tip)?
            {
                diverged.push(Diverged {
                    at: at.clone(),
                    repo: repo.clone(),
                    branch: branch.clone(),
                    ours: our_tip.to_string(),
                    theirs: their_tip.to_string(),
                    is_checked_out,
                });
            }
        }
        Ok(diverged)
    }

    /// False if the branch is left to be judged as a conflict.
    fn merge_branch(&mut self, diverged: &Diverged, changes: &mut Changes) -> Result<bool> {
        let Diverged { at, repo, branch, ours, theirs, is_checked_out } = diverged;
        let name = branch.branch_in_words(at).unwrap_or_default();
        let merge = repo.merge(ours, theirs)?;
        let Some(merge) = merge.filter(|merge| *is_checked_out || merge.conflicts.is_empty())
        else {
            self.plan.warnings.push(format!("the commits on {name} could not be merged"));
            return Ok(false);
        };
        if *is_checked_out {
            self.check_out_merge(diverged, &merge, changes)?;
        }
        let [source, target] = self.sides.machines;
        let message = format!("Merge the work on {source} into {name}");
        let text = |text: &str| Some(Value::Text(text.into()));
        let tip = if merge.conflicts.is_empty() {
            self.plan.merges.push(format!("the commits of both machines on {name} were merged"));
            repo.commit_merge(&merge, [ours, theirs], &message)?
        } else {
            self.plan.merges.push(format!(
                "the commits of {source} are being merged into {name} on {target}: settle the \
                 conflicts, and `git commit`"
            ));
            let state = repo.state()?;
            let operation = merge_under_way(theirs, &message);
            let running = state.get(&GitKey::Operation).cloned();
            self.force(GitKey::Operation.of(at), running, Some(operation), changes);
            // `git merge --abort` must not lose them.
            let keeping = keeping_ref(source, branch);
            self.force(keeping.of(at), state.get(&keeping).cloned(), text(theirs), changes);
            ours.clone()
        };
        self.force(branch.of(at), text(ours), text(&tip), changes);
        Ok(true)
    }

    /// Has `key` go from `ours` to `new`, with no conflict.
    fn force(&mut self, key: Key, ours: Option<Value>, new: Option<Value>, changes: &mut Changes) {
        self.contested.remove(&key);
        self.base.to_mut().patch(vec![(key.clone(), ours)]);
        changes.insert(key, new);
    }

    fn check_out_merge(
        &mut self,
        diverged: &Diverged,
        merge: &Merge,
        changes: &mut Changes,
    ) -> Result<()> {
        let Diverged { at, repo, ours, theirs, .. } = diverged;
        let trees = Trees {
            ours: repo.index_of(ours)?,
            theirs: repo.index_of(theirs)?,
            merged: repo.index_of(&merge.tree)?,
            our_index: repo.index()?,
            our_edits: &repo.staged()? | &repo.unstaged()?,
        };
        let paths = trees.ours.keys().chain(trees.theirs.keys()).chain(trees.merged.keys());
        for path in BTreeSet::from_iter(paths.chain(merge.conflicts.keys())) {
            let merged = trees.merged.get(path);
            let conflict = merge.conflicts.get(path);
            let is_as_both = [&trees.ours, &trees.theirs].iter().all(|one| one.get(path) == merged);
            if is_as_both && conflict.is_none() {
                continue;
            }
            let key = GitKey::Index(path.clone()).of(at);
            let our_entry = trees.our_index.get(path);
            let they_staged = self.sides.theirs.get(&key) != trees.theirs.get(path);
            let we_staged = trees.our_edits.contains(path) && our_entry != trees.ours.get(path);
            if conflict.is_some() || !(they_staged || we_staged) {
                self.force(key, our_entry.cloned(), conflict.or(merged).cloned(), changes);
            }
            self.check_out_file(diverged, &trees, path, changes)?;
            self.plan.conflicts.extend(conflict.map(|_| at.join(path.as_bytes()).to_string()));
        }
        Ok(())
    }

    /// git's version of a file stands if neither side has edited it since its commit.
    fn check_out_file(
        &mut self,
        Diverged { at, repo, .. }: &Diverged,
        trees: &Trees,
        path: &RelPath,
        changes: &mut Changes,
    ) -> Result<()> {
        let file = at.join(path.as_bytes());
        let merged = trees.merged.get(path);
        if self.broken_parent(&file)?.is_some_and(|(_, parent)| parent.is_in_the_way()) {
            return Ok(());
        }
        let key = Key::File(file.clone());
        let on_disk = self.on_disk(&file)?;
        let base = self.base.get(&key);
        let theirs = self.sides.theirs.get(&key);
        // Where only one side has changed it, the usual judgement gives the same.
        let is_plain = (merged == trees.theirs.get(path) && on_disk.as_ref() == base)
            || (merged == trees.our_index.get(path) && !changes.contains_key(&key));
        let is_clean_here = match on_disk {
            None => !trees.our_edits.contains(path),
            Some(Value::Dir) => false,
            Some(_) => trees.our_index.contains_key(path) && !trees.our_edits.contains(path),
        };
        if is_plain || !is_clean_here {
            return Ok(());
        }
        let committed_there = file_of(repo, path, trees.theirs.get(path))?;
        if committed_there.as_ref().map(|(value, _)| value) != theirs {
            return Ok(());
        }
        let (value, content) = file_of(repo, path, merged)?.unzip();
        if value.is_some() == merged.is_some() {
            self.plan.merged_contents.extend(content);
            self.force(key, on_disk, value, changes);
        }
        Ok(())
    }
}

/// The file or link that a checkout makes of an entry, with its bytes.
fn file_of(repo: &Repo, path: &RelPath, entry: Option<&Value>) -> Result<Option<(Value, Vec<u8>)>> {
    let Some(Value::Staged(entries)) = entry else { return Ok(None) };
    let Some(IndexEntry { mode, oid, .. }) = entries.first().filter(|one| one.is_blob()) else {
        return Ok(None);
    };
    Ok(repo.checked_out(path, oid)?.map(|bytes| {
        let value = match *mode {
            SYMLINK => Value::Link(bytes.as_bstr().into()),
            mode => {
                let hash = blake3::hash(&bytes);
                let size = bytes.len() as u64;
                Value::File { hash, size, mode: Mode(mode & 0o777) }
            }
        };
        (value, bytes)
    }))
}

fn merge_under_way(theirs: &str, message: &str) -> Value {
    let files = [("MERGE_HEAD", format!("{theirs}\n")), ("MERGE_MSG", format!("{message}\n"))];
    let named = files.map(|(name, text)| (RelPath::default().join(name.as_bytes()), text.into()));
    Value::Files(named.into())
}
