//! IGNORED-STAYS: whether one entry of a folder travels.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::ignored::Ignored;
use super::rules::Rules;
use crate::error::{Error, Result};
use crate::git::Index;
use crate::jujutsu;
use crate::snapshot::{RelPath, Value};

/// What travels though git ignores it, as patterns from the top of the folder.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Includes {
    pub files: Vec<String>,
    /// Linked worktrees, in which git's rules hold again. Only a pattern's last name may be a glob.
    pub worktrees: Vec<String>,
}

pub(super) struct Exceptions {
    root: PathBuf,
    files: Gitignore,
    /// The folders that the patterns spell out, to be entered even if ignored.
    spelled_out: Vec<PathBuf>,
    worktree_patterns: Gitignore,
    worktree_folders: Vec<PathBuf>,
    /// Those that were there at the last look.
    worktrees: Vec<PathBuf>,
}

/// What a folder inherits from those around it.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub repo: Option<(RelPath, Arc<Index>)>,
    pub rules: Rules,
    pub ignores_case: bool,
    pub standing: Standing,
    pub included: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Standing {
    #[default]
    Free,
    Ignored,
    /// It was ignored, and no rule says so any more.
    HeldBack,
    /// The same, for a folder of which git now tracks a part. What else is in it is held back one
    /// by one.
    Released,
}

pub(super) enum Verdict {
    /// With the standing of what is inside it.
    Travels(Standing),
    Stays(Standing),
}

impl Includes {
    /// The worktrees that its patterns name in the folder `root`.
    pub fn worktrees_in(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let mut exceptions = Exceptions::new(root, self)?;
        exceptions.look_for_worktrees();
        Ok(exceptions.worktrees)
    }
}

impl Exceptions {
    pub(super) fn new(root: &Path, includes: &Includes) -> Result<Exceptions> {
        let matcher = |patterns: &[String]| {
            let mut builder = GitignoreBuilder::new(root);
            for pattern in patterns {
                builder.add_line(None, pattern.trim_start_matches("./"))?;
            }
            builder.build()
        };
        let bad_glob = |e| Error::Unsupported(format!("cannot use an include pattern: {e}"));
        let place = |pattern: &String| root.join(pattern.trim_start_matches('/'));
        let mut worktree_folders: Vec<PathBuf> =
            includes.worktrees.iter().map(|pattern| place(pattern).with_file_name("")).collect();
        worktree_folders.dedup();
        Ok(Exceptions {
            root: root.to_owned(),
            files: matcher(&includes.files).map_err(bad_glob)?,
            spelled_out: includes.files.iter().map(place).collect(),
            worktree_patterns: matcher(&includes.worktrees).map_err(bad_glob)?,
            worktree_folders,
            worktrees: Vec::new(),
        })
    }

    /// Returns whether they differ from the last time. No watcher looks into an ignored folder.
    pub(super) fn look_for_worktrees(&mut self) -> bool {
        let entries = self.worktree_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut found: Vec<PathBuf> = entries
            .map(|entry| entry.path())
            .filter(|path| self.worktree_patterns.matched(path, true).is_ignore())
            .filter(|path| path.join(".git").is_file())
            .collect();
        found.sort();
        let has_changed = found != self.worktrees;
        self.worktrees = found;
        has_changed
    }

    pub(super) fn is_worktree(&self, path: &RelPath) -> bool {
        self.worktrees.contains(&path.under(&self.root))
    }

    pub(super) fn include_it_or_a_parent(&self, path: &RelPath) -> bool {
        self.files.matched_path_or_any_parents(path.under(&self.root), false).is_ignore()
    }

    pub(super) fn include(&self, path: &RelPath, is_dir: bool, scope: &Scope) -> bool {
        let is_jujutsus = |(at, _): &(RelPath, _)| at.join(jujutsu::FOLDER.as_bytes()) == *path;
        scope.included
            || (is_dir && scope.repo.as_ref().is_some_and(is_jujutsus))
            || (!self.files.is_empty()
                && self.files.matched(path.under(&self.root), is_dir).is_ignore())
    }

    pub(super) fn judge(
        &self,
        path: &RelPath,
        is_dir: bool,
        scope: &Scope,
        known: &Ignored,
    ) -> Verdict {
        let full = path.under(&self.root);
        let standing = if scope.standing == Standing::Ignored || scope.rules.ignore(&full, is_dir) {
            Standing::Ignored
        } else if scope.standing != Standing::Free
            || known.paths.contains(path)
            || scope.rules.used_to_ignore(&full, is_dir)
        {
            Standing::HeldBack
        } else {
            return Verdict::Travels(Standing::Free);
        };
        let is_foreign = scope.index_entry(path).is_some_and(|entry| {
            known.foreign_entries.get(path).is_some_and(|foreign| foreign == entry)
        });
        let leads_to_an_exception = || {
            self.spelled_out.iter().chain(&self.worktrees).any(|wanted| wanted.starts_with(&full))
        };
        if self.is_worktree(path) {
            Verdict::Travels(Standing::Free)
        } else if scope.tracks(path) && !is_foreign {
            let is_released = standing == Standing::HeldBack;
            Verdict::Travels(if is_released { Standing::Released } else { standing })
        } else if self.include(path, is_dir, scope) || leads_to_an_exception() {
            Verdict::Travels(standing)
        } else {
            Verdict::Stays(standing)
        }
    }
}

impl Scope {
    pub(super) fn index_entry(&self, path: &RelPath) -> Option<&Value> {
        let (repo, index) = self.repo.as_ref()?;
        index.get(&path.strip(repo)?)
    }

    /// Whether git tracks `path`, or anything below it.
    pub(super) fn tracks(&self, path: &RelPath) -> bool {
        self.repo.as_ref().is_some_and(|(repo, index)| {
            let inside = path.strip(repo).unwrap_or_default();
            let below = index.range(inside.join(b"")..).next();
            index.contains_key(&inside)
                || below.is_some_and(|(next, _)| next.strip(&inside).is_some())
        })
    }

    /// For a file that is made after this scan.
    pub(super) fn for_later(&self) -> Scope {
        let mut later = self.clone();
        later.rules.forget_former();
        if later.standing == Standing::Released {
            later.standing = Standing::Free;
        }
        later
    }
}
