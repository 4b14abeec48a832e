//! git's ignore rules, as they are now and as they were when they were last seen.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use crate::snapshot::RelPath;

/// Where some rules come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RuleSource {
    /// The user's own ignore file and `info/exclude`, for the repository at this path.
    Repository(RelPath),
    /// The `.gitignore` in this folder.
    Folder(RelPath),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuleFile {
    pub text: BString,
    pub ignores_case: bool,
}

pub(crate) type RuleFiles = BTreeMap<RuleSource, RuleFile>;

/// The rules that hold in a folder, from the outermost in.
#[derive(Clone, Default)]
struct Stack(Vec<Arc<Gitignore>>);

#[derive(Clone, Default)]
pub(super) struct Rules {
    now: Stack,
    /// Empty while the rules are as they were.
    former: Vec<Stack>,
}

impl RuleFile {
    /// As git reads them, with no byte-order mark.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.text.lines().map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line))
    }

    /// Like git, this passes over patterns that make no sense.
    pub(super) fn matcher(&self, folder: &Path) -> Gitignore {
        let mut builder = GitignoreBuilder::new(folder);
        let _ = builder.case_insensitive(self.ignores_case);
        for line in self.lines() {
            // To git a brace is a letter; to the matcher it would list alternatives.
            let line = line.to_str_lossy().replace("\\{", "{").replace("\\}", "}");
            let _ = builder.add_line(None, &line.replace('{', "\\{").replace('}', "\\}"));
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

impl Stack {
    fn with(&self, folder: &Path, file: Option<&RuleFile>) -> Stack {
        let inner = file.map(|file| Arc::new(file.matcher(folder)));
        Stack(self.0.iter().cloned().chain(inner).collect())
    }

    fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|file| file.matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

impl Rules {
    pub(super) fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        self.now.ignores(path, is_dir)
    }

    pub(super) fn used_to_ignore(&self, path: &Path, is_dir: bool) -> bool {
        self.former.iter().any(|stack| stack.ignores(path, is_dir))
    }

    /// A repository begins with rules of its own. Either is None if the folder was none at that
    /// time.
    pub(super) fn enter_repository(
        &mut self,
        folder: &Path,
        now: Option<&RuleFile>,
        before: Option<&RuleFile>,
    ) {
        let own = |file| Stack::default().with(folder, Some(file));
        match before {
            Some(_) if before == now => self.former.clear(),
            Some(before) => self.former = vec![own(before)],
            None if now.is_some() => self.former.push(self.now.clone()),
            None => {}
        }
        if let Some(now) = now {
            self.now = own(now);
        }
    }

    /// Adds a folder's `.gitignore`. `older` are other versions that it has had.
    pub(super) fn enter_folder(
        &mut self,
        folder: &Path,
        now: Option<&RuleFile>,
        before: Option<&RuleFile>,
        older: &[RuleFile],
    ) {
        for stack in &mut self.former {
            *stack = stack.with(folder, before);
        }
        if before != now {
            self.former.push(self.now.with(folder, before));
        }
        self.former.extend(older.iter().map(|file| self.now.with(folder, Some(file))));
        if now.is_some() {
            self.now = self.now.with(folder, now);
        }
    }

    /// The former rules say nothing of a file that is made after they were found gone.
    pub(super) fn forget_former(&mut self) {
        self.former.clear();
    }
}
