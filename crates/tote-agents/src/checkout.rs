//! Which worktree of which repository a folder is in, as agents work it out: from git's own files.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    pub root: PathBuf,
    /// The repository's main worktree, under which agents keep their trust and their memory.
    pub main: PathBuf,
}

impl Checkout {
    pub fn around(folder: &Path) -> Option<Checkout> {
        let root = folder.ancestors().find(|folder| folder.join(".git").exists())?;
        Some(Checkout { root: root.into(), main: main_worktree(root).unwrap_or(root.into()) })
    }

    pub fn is_linked(&self) -> bool {
        self.root != self.main
    }
}

fn main_worktree(linked: &Path) -> Option<PathBuf> {
    let pointer = fs::read_to_string(linked.join(".git")).ok()?;
    let own = linked.join(pointer.strip_prefix("gitdir: ")?.trim_end());
    let common = fs::read_to_string(own.join("commondir")).ok()?;
    let common = own.join(common.trim_end()).canonicalize().ok()?;
    Some(if common.ends_with(".git") { common.parent()?.into() } else { common })
}

/// The worktree that an agent has gone to from `folder`, if its shell's `cwd` is in another one of
/// the same repository. A subfolder, a submodule or an unrelated folder is only a visit.
pub(crate) fn entered(folder: &Path, cwd: &Path) -> Option<PathBuf> {
    let now = Checkout::around(cwd)?;
    let is_another = |was: Checkout| was.main == now.main && was.root != now.root;
    (!folder.exists() || Checkout::around(folder).is_some_and(is_another)).then_some(now.root)
}
