//! Merging two commits as `git merge` would, into objects alone.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::read::records;
use super::{Config, Index, Repo};
use crate::error::Result;
use crate::snapshot::{IndexEntry, RelPath, Value};

pub(crate) struct Merge {
    /// Where lines clash, its files have markers.
    pub tree: String,
    /// The index entries of the paths that are not merged.
    pub conflicts: Index,
}

impl Repo {
    /// None for commits with nothing in common, and with a git before 2.38.
    pub(crate) fn merge(&self, ours: &str, theirs: &str) -> Result<Option<Merge>> {
        let args = ["merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs];
        let output = self.output(self.command(&args), &args, b"")?;
        let mut lines = records(&output.stdout);
        let (Some(0 | 1), Some(tree)) = (output.status.code(), lines.next()) else {
            return Ok(None);
        };
        let conflicts = entries(lines, |fields| match fields {
            [mode, id, stage] => entry(mode, id, stage),
            _ => None,
        });
        Ok(Some(Merge { tree: tree.as_bstr().to_string(), conflicts }))
    }

    /// Returns the commit's id.
    pub(crate) fn commit_merge(
        &self,
        merge: &Merge,
        [ours, theirs]: [&str; 2],
        message: &str,
    ) -> Result<String> {
        let args = ["commit-tree", "-p", ours, "-p", theirs, "-m", message, &merge.tree];
        let mut command = self.command(&args);
        let config = Config::of(self)?;
        for (key, part, fallback) in [("user.name", "NAME", "tote"), ("user.email", "EMAIL", "")] {
            let value = config.get(key).unwrap_or(fallback.into());
            command
                .envs(["AUTHOR", "COMMITTER"].map(|role| (format!("GIT_{role}_{part}"), &value)));
        }
        Ok(self.succeed(command, &args, b"")?.trim_ascii().as_bstr().to_string())
    }

    /// The index that a checkout of this tree or commit has.
    pub(crate) fn index_of(&self, tree: &str) -> Result<Index> {
        let listed = self.run(&["ls-tree", "-r", "-z", "--full-tree", tree])?;
        Ok(entries(records(&listed), |fields| match fields {
            [mode, _, id] => entry(mode, id, "0"),
            _ => None,
        }))
    }

    /// The bytes that a checkout would give the file. None if a filter fails.
    pub(crate) fn checked_out(&self, path: &RelPath, blob: &str) -> Result<Option<Vec<u8>>> {
        self.ask(&["cat-file", "--filters", &format!("--path={path}"), blob])
    }
}

fn entry(mode: &str, id: &str, stage: &str) -> Option<IndexEntry> {
    Some(IndexEntry {
        mode: u32::from_str_radix(mode, 8).ok()?,
        oid: id.to_owned(),
        stage: stage.parse().ok()?,
        assume_unchanged: false,
        skip_worktree: false,
        intent_to_add: false,
    })
}

/// Each line has some fields, a tab and a path.
fn entries<'a>(
    lines: impl Iterator<Item = &'a [u8]>,
    parse: impl Fn(&[&str]) -> Option<IndexEntry>,
) -> Index {
    let mut by_path = BTreeMap::<RelPath, Vec<IndexEntry>>::new();
    for (fields, path) in lines.filter_map(|line| line.split_once_str("\t")) {
        let fields = fields.to_str_lossy();
        let entry = parse(&Vec::from_iter(fields.split(' ')));
        by_path.entry(RelPath::default().join(path)).or_default().extend(entry);
    }
    by_path.into_iter().map(|(path, stages)| (path, Value::Staged(stages.into()))).collect()
}
