//! Files, against the disk itself: ignored ones and parent folders too.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::{FileChange, Planner, Resolution};
use crate::error::{At, Error, Result};
use crate::git::Clashes;
use crate::snapshot::{Key, RelPath, Value, files_in};
use crate::{disk, git, jujutsu, links};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parent {
    Folder,
    Absent,
    /// A file, or a symlink, which is never followed.
    InTheWay,
}

impl Parent {
    pub(super) fn is_in_the_way(self) -> bool {
        self == Parent::InTheWay
    }
}

impl Planner<'_> {
    pub(super) fn on_disk(&self, path: &RelPath) -> Result<Option<Value>> {
        let full = path.under(self.sides.root);
        let Some(meta) = disk::stat(&full)? else { return Ok(None) };
        // Where names fold, `README` finds the `Readme` that is being deleted.
        if meta.nlink() == 1 && self.inodes.contains(&meta.ino()) {
            return Ok(None);
        }
        let special = || Error::Unsupported(format!("{} is a socket or a device", full.display()));
        disk::read(&full, &meta).at(&full)?.ok_or_else(special).map(Some)
    }

    /// The first of `path`'s parents that is not a real folder.
    pub(super) fn broken_parent(&mut self, path: &RelPath) -> Result<Option<(RelPath, Parent)>> {
        for parent in path.parents() {
            let state = match self.folders.get(&parent) {
                _ if self.leaving.contains(&parent) => Parent::Absent,
                Some(state) => *state,
                None => match disk::stat(&parent.under(self.sides.root))? {
                    Some(meta) if meta.is_dir() => {
                        self.refuse_git_dir(&parent)?;
                        Parent::Folder
                    }
                    Some(_) => Parent::InTheWay,
                    None => Parent::Absent,
                },
            };
            if state != Parent::Folder {
                self.folders.insert(parent.clone(), state);
                return Ok(Some((parent, state)));
            }
            self.folders.insert(parent, state);
        }
        Ok(None)
    }

    /// A repository's hooks and config are as dangerous under any other name as under `.git`.
    fn refuse_git_dir(&self, folder: &RelPath) -> Result<()> {
        match git::serves_a_checkout_in(&folder.under(self.sides.root), self.sides.root) {
            true => Err(Error::Invalid(format!("a file inside the git directory {folder}"))),
            false => Ok(()),
        }
    }

    pub(super) fn change(
        &mut self,
        path: RelPath,
        old: Option<Value>,
        new: Option<Value>,
        merge: Option<Clashes>,
    ) -> Result<()> {
        if new.is_none() {
            self.inodes.extend(disk::stat(&path.under(self.sides.root))?.map(|meta| meta.ino()));
            self.leaving.insert(path.clone());
        }
        self.plan.files.push(FileChange { path, old, new, merge });
        Ok(())
    }

    pub(super) fn file(&mut self, path: RelPath, theirs: Option<Value>) -> Result<()> {
        let local = |value| links::local(value, self.sides.place);
        let base = self.base.get(&Key::File(path.clone())).cloned().map(local);
        let theirs = theirs.map(local);
        let ours = match self.broken_parent(&path)? {
            None => self.on_disk(&path)?,
            Some((parent, Parent::InTheWay)) if theirs.is_some() => {
                self.plan.conflicts.push(parent.to_string());
                if self.sides.resolution == Resolution::Ours {
                    self.plan.losers.extend(theirs.map(|theirs| (path, theirs)));
                    return Ok(());
                }
                self.change(parent.clone(), self.on_disk(&parent)?, None, None)?;
                None
            }
            Some(_) => None,
        };
        let our_change = [base.as_ref(), ours.as_ref()];
        let yields = self.sides.yielding.covers(&path, our_change, self.sides.is_replica);
        let both_files =
            matches!((&ours, &theirs), (Some(Value::File { .. }), Some(Value::File { .. })));
        let only_clashes_yield = both_files && self.sides.yielding.is_uncertain(&path, our_change);
        let untouched = match (&ours, &theirs) {
            _ if ours == theirs => return Ok(()),
            (None | Some(Value::File { .. }), _) if jujutsu::is_bookkeeping(&path) => true,
            // A folder is removed only if it ends up empty, which is seen to afterwards.
            (Some(Value::Dir), None) => return Ok(()),
            (Some(_), None) if base == Some(Value::Dir) => return Ok(()),
            (Some(Value::Dir), Some(_)) => self.empties(&path)?,
            _ if yields => true,
            (None, _) => base.is_none_or(|base| base == Value::Dir),
            (Some(_), _) => base == ours,
        };
        if untouched {
            return self.change(
                path,
                ours,
                theirs,
                only_clashes_yield.then_some(Clashes::TheirsWin),
            );
        }
        self.plan.conflicts.push(path.to_string());
        match self.sides.resolution {
            Resolution::Merge if theirs.is_some() => {
                self.change(path, ours, theirs, both_files.then_some(Clashes::Marked))?
            }
            Resolution::Theirs => self.change(path, ours, theirs, None)?,
            Resolution::Merge | Resolution::Ours | Resolution::Stop => {
                self.plan.losers.extend(theirs.map(|theirs| (path, theirs)));
            }
        }
        Ok(())
    }

    /// Whether the plan deletes every file in this folder, ignored ones too.
    fn empties(&self, folder: &RelPath) -> Result<bool> {
        let full = folder.under(self.sides.root);
        for entry in walkdir::WalkDir::new(&full) {
            let entry = entry.at(&full)?;
            let inside = entry.path().strip_prefix(&full).unwrap_or(entry.path());
            let path = folder.join(inside.as_os_str().as_encoded_bytes());
            let is_leaving =
                path.parents().chain([path.clone()]).any(|one| self.leaving.contains(&one));
            if !entry.file_type().is_dir() && !is_leaving {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Folders that the source no longer has, innermost first. `gone` are the paths that it
    /// deleted.
    pub(super) fn vanished_folders<'p>(
        &self,
        gone: impl Iterator<Item = &'p RelPath>,
    ) -> Vec<RelPath> {
        let theirs = self.sides.theirs;
        let was_folder =
            |path: &RelPath| self.base.get(&Key::File(path.clone())) == Some(&Value::Dir);
        let folders: BTreeSet<RelPath> = gone
            .flat_map(|path| path.parents().chain(was_folder(path).then(|| path.clone())))
            .collect();
        let vanished = |folder: &RelPath| {
            !theirs.contains_key(&Key::File(folder.clone()))
                && files_in(theirs, folder).next().is_none()
        };
        folders.into_iter().rev().filter(vanished).collect()
    }
}
