//! Deleting a folder that a move made, once it holds nothing that exists nowhere else.

use std::fs;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::records::Records;
use crate::scan::{Includes, Scan, Scanner};
use crate::snapshot::diff;

/// What tools fill by themselves. Some keep their own `.gitignore`, so it is their contents that
/// are ignored.
const OF_TOOLS: [&str; 17] = [
    "node_modules",
    "venv",
    ".venv",
    ".tox",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".vite",
    ".eslintcache",
    ".DS_Store",
];
/// Build output if ignored as a whole, and otherwise common names for source.
const OUTPUT: [&str; 5] = ["target", "dist", "build", "coverage", "vendor"];
/// As far as `vendor/HOST/OWNER/NAME/.git`.
const CHECKOUT_DEPTH: usize = 4;

pub(crate) fn is_of_a_tool(ignored: &str) -> bool {
    ignored.split('/').any(|name| OF_TOOLS.contains(&name))
}

fn is_rebuilt(root: &Path, ignored: &str) -> bool {
    let folder = ignored.strip_suffix('/').and_then(|path| path.rsplit('/').next());
    let holds_a_checkout = || {
        let mut entries = walkdir::WalkDir::new(root.join(ignored))
            .max_depth(CHECKOUT_DEPTH)
            .into_iter()
            .flatten();
        entries.any(|entry| entry.file_name() == ".git")
    };
    is_of_a_tool(ignored)
        || (folder.is_some_and(|name| OUTPUT.contains(&name)) && !holds_a_checkout())
}

impl Records {
    /// Like the bases, it belongs to the folder's identity and not to its path.
    fn made_mark(&self) -> Option<PathBuf> {
        Some(self.bases()?.with_added_extension("made"))
    }

    pub(crate) fn mark_as_made(&self) -> Result<()> {
        self.made_mark().map_or(Ok(()), |mark| fs::write(&mark, "").at(&mark))
    }

    /// Whether the folder came into being by a move.
    pub fn was_made(&self) -> bool {
        self.made_mark().is_some_and(|mark| mark.exists())
    }

    /// NO-LOST-FILE: the folder must be exactly a snapshot in `lineage`, which is another machine's
    /// [`Records::lineage`] of its own folder. That one may have changed since, so the folder goes
    /// to the keep area, in one rename. Only its ignored dependencies and caches are deleted.
    pub fn remove_folder(&self, lineage: &[String], includes: &Includes) -> Result<()> {
        let unique = |what: String| Err(Error::Unsupported(format!("it has {what}")));
        let scan = match self.scan_if_shared(lineage, includes, is_of_a_tool)? {
            Ok(scan) => scan,
            Err(what) => return unique(what),
        };
        if self.root.join(".git").is_file() || !self.worktrees_elsewhere().is_empty() {
            return unique("linked worktrees".into());
        }
        scan.left_behind.iter().try_for_each(|path| disk::remove_tree(&self.root.join(path)))?;
        self.keep_whole_folder()
    }

    /// Names something that the folder has and no snapshot in `lineage`, apart from ignored
    /// dependencies, build output and caches.
    pub fn only_copy(&self, lineage: &[String], includes: &Includes) -> Result<Option<String>> {
        let may_go = |ignored: &str| is_rebuilt(&self.root, ignored);
        if let Err(what) = self.scan_if_shared(lineage, includes, may_go)? {
            return Ok(Some(what));
        }
        let losers = self.kept_losers()?;
        Ok(losers.map(|place| format!("the files that lost a conflict, in {}", place.display())))
    }

    /// The repository's linked worktrees that lie outside the folder, and so are in no scan of it.
    pub fn worktrees_elsewhere(&self) -> Vec<PathBuf> {
        let entries =
            fs::read_dir(self.root.join(".git/worktrees")).into_iter().flatten().flatten();
        let places = entries.filter_map(|entry| {
            let dot_git = fs::read_to_string(entry.path().join("gitdir")).ok()?;
            entry.path().join(dot_git.trim_end()).parent()?.canonicalize().ok()
        });
        places.filter(|place| !place.starts_with(&self.root)).collect()
    }

    /// The inner error names something that the folder has and no snapshot in `lineage`.
    fn scan_if_shared(
        &self,
        lineage: &[String],
        includes: &Includes,
        may_go: impl Fn(&str) -> bool,
    ) -> Result<Result<Scan, String>> {
        let Some(newest) = self.base_ids().into_iter().find(|id| lineage.contains(id)) else {
            return Ok(Err("no state in common with a folder here".into()));
        };
        let base = self.load(&newest)?;
        let now = Scanner::new(self, includes)?.scan(&base)?;
        if let Some((key, _)) = diff(&base, &now.snapshot).first() {
            return Ok(Err(format!("changes that have not come back, such as {key}")));
        }
        Ok(match now.left_behind.iter().find(|path| !may_go(path)) {
            Some(path) => Err(format!("ignored files, such as {path}")),
            None => Ok(now),
        })
    }
}
