//! Commits, trees and blobs, as packs.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::Repo;
use crate::error::{At, Result};
use crate::snapshot::{History, Value};

/// Fewer are sent in less time than it takes to walk a large tree.
const MANY_OBJECTS: usize = 200;
const MAX_TREES: usize = 200;

/// The objects that a git entry may name. A rebase's files abbreviate some.
pub(crate) fn object_ids(value: &Value) -> Vec<String> {
    let ids_in = |text: &[u8]| -> Vec<String> {
        let words = text.fields_with(|c| !c.is_ascii_alphanumeric());
        let ids =
            words.filter(|w| (7..=64).contains(&w.len()) && w.iter().all(u8::is_ascii_hexdigit));
        ids.map(|id| id.to_str_lossy().into_owned()).collect()
    };
    match value {
        Value::Text(text) => ids_in(text),
        Value::List(lines) => lines.iter().flat_map(|line| ids_in(line)).collect(),
        Value::Files(files) => files.values().flat_map(|content| ids_in(content)).collect(),
        Value::Staged(entries) => {
            entries.iter().filter(|entry| entry.is_blob()).map(|e| e.oid.clone()).collect()
        }
        Value::File { .. } | Value::Link(_) | Value::Dir => Vec::new(),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Packing {
    /// The receiver has every file of the commits that it holds, so a change can refer to those.
    pub thin: bool,
    pub from_partial: bool,
}

impl Repo {
    /// The full ids of those of `ids` that are here.
    pub(crate) fn present(&self, ids: &[String]) -> Result<Vec<String>> {
        let hex = ids.iter().filter(|id| id.bytes().all(|b| b.is_ascii_hexdigit()));
        self.resolve(hex.flat_map(|id| [id, "\n"]).collect())
    }

    /// The ids of those of the names in `input`, one a line, that name an object.
    fn resolve(&self, input: String) -> Result<Vec<String>> {
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let args = ["cat-file", "--buffer", "--batch-check=%(objectname)"];
        let found = self.feed(&args, input.as_bytes())?;
        let found = found.lines().filter(|line| super::rules::is_object_id(line));
        Ok(found.map(|id| id.to_str_lossy().into_owned()).collect())
    }

    fn trees_of(&self, commits: &[String]) -> Result<Vec<String>> {
        self.resolve(commits.iter().take(MAX_TREES).map(|id| format!("{id}^{{tree}}\n")).collect())
    }

    /// What this repository has of `tips`.
    pub(crate) fn history(&self, tips: &[String]) -> Result<History> {
        let ends = std::fs::read_to_string(self.dirs()?.meta("shallow")).unwrap_or_default();
        Ok(History { tips: self.present(tips)?, ends: ends.lines().map(String::from).collect() })
    }

    /// What its objects take on disk.
    pub(crate) fn history_bytes(&self) -> Result<u64> {
        let counts = self.run(&["count-objects", "-v"])?;
        let kibibytes = |line: &[u8]| {
            let number = line.strip_prefix(b"size: ").or(line.strip_prefix(b"size-pack: "))?;
            number.to_str().ok()?.parse::<u64>().ok()
        };
        Ok(counts.lines().filter_map(kibibytes).sum::<u64>() << 10)
    }

    /// The parents of `commits`, where this repository has both.
    pub(crate) fn parents(&self, commits: &[String]) -> Result<Vec<String>> {
        let input: String = self.present(commits)?.iter().map(|id| format!("{id}^@\n")).collect();
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let parents = self.feed(&["rev-list", "--no-walk", "--stdin"], input.as_bytes())?;
        Ok(parents.lines().map(|id| id.to_str_lossy().into_owned()).collect())
    }

    /// Reads the commit itself, since git shows no parents where a shallow history ends.
    pub(crate) fn has_parents_of(&self, commit: &[u8]) -> Result<bool> {
        let text = self.ask(&["cat-file", "commit", &commit.to_str_lossy()])?.unwrap_or_default();
        let header = text.lines().take_while(|line| !line.is_empty());
        let parents = header.filter_map(|line| line.strip_prefix(b"parent "));
        let parents: Vec<String> = parents.map(|id| id.to_str_lossy().into_owned()).collect();
        Ok(self.present(&parents)?.len() == parents.len())
    }

    pub(crate) fn has_history_of(&self, commit: &[u8]) -> Result<bool> {
        Ok(self
            .ask(&["rev-list", "--quiet", "--end-of-options", &commit.to_str_lossy()])?
            .is_some())
    }

    /// Writes nothing if the blob is not here.
    pub(crate) fn save_blob(&self, id: &str, to: &Path) -> Result<()> {
        let file = File::create(to).at(to)?;
        self.command(&["cat-file", "blob", id]).stdout(file).output().at(to).map(drop)
    }

    /// Lets `read` consume a pack of all that `wanted` reaches and `held` does not.
    pub(crate) fn pack(
        &self,
        wanted: &[String],
        held: &History,
        packing: Packing,
        read: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let (ends, tips) = (self.present(&held.ends)?, self.present(&held.tips)?);
        // git leaves out a held commit's files only where it sends a child of that commit.
        let trees = if packing.thin && wanted.len() > MANY_OBJECTS {
            self.trees_of(&tips)?
        } else {
            Vec::new()
        };
        let lines = [("--shallow ", &ends[..]), ("", wanted), ("^", &tips), ("^", &trees)];
        let revisions: String = lines
            .iter()
            .flat_map(|(prefix, ids)| ids.iter().map(move |id| format!("{prefix}{id}\n")))
            .collect();
        let mut args = vec!["pack-objects", "--delta-base-offset", "--stdout", "--quiet"];
        args.extend(packing.thin.then_some("--thin"));
        args.extend(packing.from_partial.then_some("--missing=allow-promisor"));
        // Only `rev-list` passes over a missing tree, and only `pack-objects` can be told of shallow ends.
        let input = if packing.from_partial && ends.is_empty() {
            self.feed(
                &["rev-list", "--objects", "--missing=allow-promisor", "--stdin"],
                revisions.as_bytes(),
            )?
        } else {
            args.push("--revs");
            revisions.into_bytes()
        };
        let mut child = self.command(&args).spawn().at(&self.work_tree)?;
        // git reads all its input before it writes anything.
        let fed = child.stdin.take().expect("it is piped").write_all(&input);
        let consumed = read(&mut child.stdout.take().expect("it is piped"));
        let output = child.wait_with_output().at(&self.work_tree)?;
        consumed?;
        if output.status.success() {
            fed.at(&self.work_tree)
        } else {
            Err(self.failure(&args, &output.stderr))
        }
    }

    /// Adds objects that nothing names yet, so no state of the repository changes.
    pub(crate) fn unpack(&self, pack: &Path, from_partial: bool) -> Result<()> {
        let mut args = vec!["index-pack", "--stdin", "--fix-thin"];
        // git takes what such a pack's objects refer to for something that a remote has.
        args.extend(from_partial.then_some("--promisor"));
        let output = self.command(&args).stdin(File::open(pack).at(pack)?).output().at(pack)?;
        if output.status.success() { Ok(()) } else { Err(self.failure(&args, &output.stderr)) }
    }
}
