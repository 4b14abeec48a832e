//! Carrying out a plan so that it can be undone, also after a crash.
//!
//! New content waits in `new/`; what gives way is renamed into `old/`. Where each thing is shows
//! how far the apply got, so the journal is written once and never updated.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::Repo;
use crate::plan::GitChange;
use crate::records::Records;
use crate::snapshot::{GitKey, RelPath, Value};

/// How far an apply has come, for tests that crash there.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Journalled,
    File,
    Git,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Swap {
    /// For the user.
    pub name: String,
    pub path: bstr::BString,
    /// What must give way. If something else is found, it was edited since the plan.
    pub old: Option<Value>,
    /// What waits in `new/` to take its place.
    pub new: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub(crate) id: String,
    pub(crate) root: PathBuf,
    pub(crate) keep: PathBuf,
    pub(crate) swaps: Vec<Swap>,
    /// Folders to remove if they end up empty.
    pub(crate) prune: Vec<RelPath>,
    pub(crate) git: Vec<(RelPath, Vec<GitChange>)>,
}

impl Swap {
    pub(crate) fn of(name: String, path: &Path, old: Option<Value>, new: Option<Value>) -> Swap {
        Swap { name, path: path.as_os_str().as_encoded_bytes().into(), old, new }
    }

    /// For a folder of git's, which may lie outside `root`.
    pub(crate) fn removing_folder(root: &Path, folder: &Path) -> Swap {
        let name = folder.strip_prefix(root).unwrap_or(folder).display().to_string();
        Swap::of(name, folder, Some(Value::Dir), None)
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&self.path))
    }
}

/// In an apply's folder, once it stands.
pub(crate) const HAS_RUN: &str = "stands";

impl Journal {
    /// Makes its folder, `keep`, afresh.
    pub(crate) fn empty(id: &str, root: &Path, keep: PathBuf) -> Result<Journal> {
        disk::remove_tree(&keep)?;
        ["old", "new"].iter().try_for_each(|side| fs::create_dir_all(keep.join(side)).at(&keep))?;
        let id = id.to_owned();
        let root = root.to_owned();
        Ok(Journal { id, root, keep, swaps: Vec::new(), prune: Vec::new(), git: Vec::new() })
    }

    /// For the folder of an apply that has no open journal.
    pub(crate) fn has_run(keep: &Path) -> bool {
        keep.join(HAS_RUN).exists()
    }

    fn file(state: &Path, id: &str) -> PathBuf {
        state.join("journals-1").join(id)
    }

    /// Applies that a crash interrupted. Each must be kept or undone.
    pub fn unfinished(state: &Path) -> Result<Vec<Journal>> {
        let files = fs::read_dir(Journal::file(state, "")).into_iter().flatten().flatten();
        let read = |path: PathBuf| match fs::read(&path).map(|bytes| postcard::from_bytes(&bytes)) {
            Ok(Ok(journal)) => Ok(Some(journal)),
            // A power cut tore it, and a journal is whole before anything is touched.
            Ok(Err(_)) => disk::remove_tree(&path).map(|()| None),
            // Another folder's apply has just ended.
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause).at(&path),
        };
        files.filter_map(|entry| read(entry.path()).transpose()).collect()
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn slot(keep: &Path, side: &str, number: usize, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        keep.join(side).join(format!("{number}-{}", &name[..name.floor_char_boundary(200)]))
    }

    fn slots(&self) -> impl DoubleEndedIterator<Item = (&Swap, PathBuf, PathBuf)> {
        self.swaps.iter().enumerate().map(|(number, swap)| {
            let slot = |side| Journal::slot(&self.keep, side, number, swap.path());
            (swap, slot("old"), slot("new"))
        })
    }

    /// On failure, the folder is as it was.
    pub(crate) fn run(self, state: &Path, progress: &dyn Fn(Progress)) -> Result<Journal> {
        let file = Journal::file(state, &self.id);
        disk::make_parent(&file)?;
        // Renamed in, because an arrival in another folder may be reading the journals.
        let draft = state.join(format!("{}.journal", self.id));
        let bytes = postcard::to_stdvec(&self).expect("journals serialise");
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &file)).at(&file)?;
        disk::sync(state, &[file])?;
        progress(Progress::Journalled);
        match self.forward(progress) {
            Ok(()) => Ok(self),
            Err(error) => Err(match self.undo(state) {
                Ok(()) => error,
                Err(next) => {
                    Error::Unsupported(format!("{error}; undoing that failed too: {next}"))
                }
            }),
        }
    }

    pub(crate) fn forward(&self, progress: &dyn Fn(Progress)) -> Result<()> {
        for (swap, old, new) in self.slots() {
            let path = swap.path();
            let late_edit = || Error::Conflict(vec![swap.name.clone()]);
            if swap.old.is_some() {
                disk::move_new(path, &old).at(path)?;
                if disk::value_at(&old)? != swap.old {
                    return Err(late_edit());
                }
            }
            if swap.new.is_some() {
                self.make_parents(path)?;
                match disk::move_new(&new, path) {
                    Err(e) if e.kind() == ErrorKind::AlreadyExists => return Err(late_edit()),
                    other => other.at(path)?,
                }
            }
            progress(Progress::File);
        }
        for (at, changes) in &self.git {
            if let Some(repo) = Repo::at(&at.under(&self.root)) {
                repo.write(changes)?;
                progress(Progress::Git);
            }
        }
        for folder in &self.prune {
            let _ = fs::remove_dir(folder.under(&self.root));
        }
        let touched: Vec<PathBuf> = self.swaps.iter().map(|swap| swap.path().to_owned()).collect();
        disk::sync(&self.keep, &touched)
    }

    /// A symlink that an earlier swap put in place must not become a way out of the folder.
    fn make_parents(&self, path: &Path) -> Result<()> {
        match disk::obstacle_between(&self.root, path)? {
            Some(parent) => {
                Err(Error::Invalid(format!("a path through the link or file {}", parent.display())))
            }
            None => disk::make_parent(path),
        }
    }

    /// The chat did not land: puts back all that nobody has changed since. Safe to repeat.
    pub fn undo(self, state: &Path) -> Result<()> {
        for (swap, old, new) in self.slots().rev() {
            let path = swap.path();
            if swap.new.is_some()
                && disk::stat(&new)?.is_none()
                && disk::value_at(path)? == swap.new
            {
                disk::move_new(path, &new).at(path)?;
                let made = path
                    .ancestors()
                    .skip(1)
                    .take_while(|p| p.starts_with(&self.root) && *p != self.root);
                for folder in made {
                    let _ = fs::remove_dir(folder);
                }
            }
            if disk::stat(&old)?.is_some() {
                disk::make_parent(path)?;
                match disk::move_new(&old, path) {
                    // Someone has written there since. Theirs stands, and ours stays in the keep
                    // area.
                    Err(e) if e.kind() == ErrorKind::AlreadyExists => {}
                    other => other.at(path)?,
                }
            }
        }
        // After the files, because an intent to add needs its file.
        for (at, changes) in self.git.iter().rev() {
            if let Some(repo) = Repo::at(&at.under(&self.root)) {
                undo_git(&repo, changes)?;
            }
        }
        let records = Records::new(state, &self.root);
        records.discard(&self.id);
        // A crash may have come between putting it on record and closing its journal.
        records.withdraw(&self.id)?;
        disk::remove_tree(&self.keep.join(HAS_RUN))?;
        disk::remove_tree(&Journal::file(state, &self.id))?;
        records.discard_step(&self.keep)
    }

    /// The apply stands, and its snapshot becomes the folder's base. Also returns where what gave
    /// way is.
    pub fn keep(self, state: &Path) -> Result<(Records, PathBuf)> {
        let records = Records::new(state, &self.root);
        records.confirm(&self.id)?;
        fs::create_dir_all(self.keep.join(HAS_RUN)).at(&self.keep)?;
        disk::remove_tree(&Journal::file(state, &self.id))?;
        let kept = records.file_step(&self.keep)?;
        Ok((records, kept))
    }
}

/// Reverses those changes that took effect, and that nobody has built on since.
fn undo_git(repo: &Repo, changes: &[GitChange]) -> Result<()> {
    let mut now = repo.state_and_index()?;
    let reversed = changes.iter().filter_map(|GitChange { key, old, new }| {
        let now = now.remove(key);
        let ours_to_undo =
            now == *new || (!matches!(key, GitKey::Ref(_)) && is_half_written(&now, [old, new]));
        (ours_to_undo && now != *old).then(|| GitChange {
            key: key.clone(),
            old: now,
            new: old.clone(),
        })
    });
    repo.write(&reversed.collect::<Vec<_>>())
}

/// Whether a crash could have left `now`, on the way to or from one of `ends`.
fn is_half_written(now: &Option<Value>, ends: [&Option<Value>; 2]) -> bool {
    let Some(now) = now else { return true };
    ends.into_iter().flatten().any(|end| match (now, end) {
        (Value::List(now), Value::List(end)) => end.starts_with(now),
        (Value::Files(now), Value::Files(end)) => now.iter().all(|(name, bytes)| {
            end.get(name) == Some(bytes) || name.as_bytes().ends_with(b".tote")
        }),
        (Value::Staged(now), Value::Staged(end)) => {
            now.iter().map(|entry| &entry.oid).eq(end.iter().map(|entry| &entry.oid))
        }
        _ => false,
    })
}
