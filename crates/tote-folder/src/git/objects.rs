//! Commits, trees and blobs, as packs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::streaming::Streaming;
use super::{Config, Repo};
use crate::error::{At, Result};
use crate::parts::History;
use crate::snapshot::{RelPath, Value};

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

/// The command that takes in a pack from its input.
pub(super) fn index_pack(from_partial: bool) -> Vec<&'static str> {
    let mut args = vec!["index-pack", "--stdin", "--fix-thin"];
    // git takes what such a pack's objects refer to for something that a remote has.
    args.extend(from_partial.then_some("--promisor"));
    args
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
        Ok(self.ids_of(hex.map(String::as_bytes))?.into_iter().flatten().collect())
    }

    pub(crate) fn present_among(&self, ids: Vec<String>) -> Result<HashSet<String>> {
        Ok(self.present(&ids)?.into_iter().collect())
    }

    /// For each name, the id of the object that it names here.
    pub(super) fn ids_of(
        &self,
        names: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Vec<Option<String>>> {
        let mut input = Vec::new();
        for name in names {
            // git reads one name a line, and takes an empty one for missing.
            let name = Some(name.as_ref()).filter(|name| name.find_byteset("\r\n").is_none());
            input.extend(name.unwrap_or_default());
            input.push(b'\n');
        }
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.feed(&["cat-file", "--buffer", "--batch-check=%(objectname)"], &input)?;
        let id = |line: &[u8]| super::rules::is_object_id(line).then(|| line.as_bstr().to_string());
        Ok(found.lines().map(id).collect())
    }

    /// For each path, the id of what `commit` has there.
    pub(crate) fn ids_in<'p>(
        &self,
        commit: &str,
        paths: impl Iterator<Item = &'p RelPath>,
    ) -> Result<Vec<Option<String>>> {
        self.ids_of(paths.map(|path| [commit.as_bytes(), b":", path.as_bytes()].concat()))
    }

    /// The contents of those of the names that name a file. A reflog that is too short ends git, so
    /// a name that needs one goes last.
    pub(crate) fn texts(&self, names: &[String]) -> Result<Vec<Vec<u8>>> {
        let args = ["cat-file", "--batch"];
        let output = self.output(self.command(&args), &args, names.join("\n").as_bytes())?.stdout;
        let mut texts = Vec::new();
        let mut rest = &output[..];
        while let Some((header, after)) = rest.split_once_str("\n") {
            let size =
                header.rsplit_str(" ").next().and_then(|size| size.to_str().ok()?.parse().ok());
            let (content, after) = after.split_at_checked(size.unwrap_or(0)).unwrap_or_default();
            texts.extend(header.contains_str(" blob ").then(|| content.to_vec()));
            rest = after;
        }
        Ok(texts)
    }

    fn trees_of(&self, commits: &[String]) -> Result<Vec<String>> {
        let names = commits.iter().take(MAX_TREES).map(|id| format!("{id}^{{tree}}"));
        Ok(self.ids_of(names)?.into_iter().flatten().collect())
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
        let ends = self.present(&held.ends)?;
        let tips = self.present(&held.tips)?;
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
        // Only `rev-list` passes over a missing tree, and only `pack-objects` can be told of
        // shallow ends.
        let input = if packing.from_partial && ends.is_empty() {
            self.feed(
                &["rev-list", "--objects", "--missing=allow-promisor", "--stdin"],
                revisions.as_bytes(),
            )?
        } else {
            args.push("--revs");
            revisions.into_bytes()
        };
        let (mut git, mut questions, mut pack) =
            Streaming::start(self.command(&args)).at(&self.work_tree)?;
        // git reads all its input before it writes anything.
        let fed = questions.write_all(&input);
        drop(questions);
        read(&mut pack)?;
        match git.failure() {
            Some(words) => Err(self.failure(&args, &words)),
            None => fed.at(&self.work_tree),
        }
    }

    /// Writes a pack of all that `wanted` reaches and `held` does not, which needs no other object.
    pub(super) fn pack_into(&self, wanted: &[String], held: &History, to: &Path) -> Result<()> {
        let from_partial = !Config::of(self)?.promisors().is_empty();
        self.pack(wanted, held, Packing { thin: false, from_partial }, |bytes| {
            File::create(to).and_then(|mut file| std::io::copy(bytes, &mut file)).at(to).map(drop)
        })
    }

    /// Adds objects that nothing names yet, so no state of the repository changes.
    pub(crate) fn unpack(&self, pack: &Path, from_partial: bool) -> Result<()> {
        let args = index_pack(from_partial);
        let output = self.command(&args).stdin(File::open(pack).at(pack)?).output().at(pack)?;
        if output.status.success() { Ok(()) } else { Err(self.failure(&args, &output.stderr)) }
    }
}
