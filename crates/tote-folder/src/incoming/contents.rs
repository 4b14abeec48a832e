//! The three ways in which a file's bytes get here: sent, taken from its last version, or built
//! from a git object.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use blake3::Hash;

use super::{Incoming, MIRROR};
use crate::blocks::{LARGE_BYTES, Reuse};
use crate::error::{At, Error, Result};
use crate::git::{Repo, format_of, indexed_in};
use crate::parts::FromGit;
use crate::snapshot::{Delta, GitKey, Key, Mode, RelPath, Value, files_in};
use crate::staging::Written;
use crate::{disk, parallel};

/// The files that a round has built from their blobs.
#[derive(Default)]
pub(super) struct Built {
    pub entries: Delta,
    /// By repository, their paths in it.
    pub paths: BTreeMap<RelPath, HashSet<RelPath>>,
}

impl Incoming {
    pub(super) fn accept_file(
        &mut self,
        path: &RelPath,
        mode: Mode,
        mut bytes: &[u8],
    ) -> Result<()> {
        // Nobody edits a replica, so nothing is merged into one.
        if !self.placement.is_replica {
            self.carried.add(bytes);
        }
        let size = bytes.len() as u64;
        let written = self.staging.write(self.place_of(path, mode), size, &mut bytes)?;
        self.note_written(path, mode, written).map(drop)
    }

    /// Where a file can go at once, with no stop among the blobs.
    fn place_of(&self, path: &RelPath, mode: Mode) -> Option<(PathBuf, Mode)> {
        (self.direct && self.first_round).then(|| (path.under(&self.stage.join(MIRROR)), mode))
    }

    /// Returns the file's entry.
    fn note_written(&mut self, path: &RelPath, mode: Mode, file: Written) -> Result<Value> {
        let value = Value::File { hash: file.hash, size: file.size, mode };
        if file.is_in_place {
            self.base.insert(Key::File(path.clone()), value.clone());
            self.touched.insert(Key::File(path.clone()));
        }
        self.staging.note(file);
        self.check_size().map(|()| value)
    }

    /// A blob is named by its hash, so if the last version has changed meanwhile, nothing uses it.
    pub(super) fn reuse(&mut self, reuse: &Reuse) -> Result<()> {
        let Reuse { path, version, span } = reuse;
        let mut earlier = self.staging.blob(version);
        if !earlier.exists() {
            let root = self.root().canonicalize().at(self.root())?;
            earlier = path.under(&root);
            let in_base = self.base.get(&Key::File(path.clone())).and_then(Value::large_hash);
            if in_base != Some(*version) || earlier.canonicalize().at(&earlier)? != earlier {
                return Err(Error::Invalid(format!(
                    "part of a version of {path} that is not here"
                )));
            }
        }
        self.staging.spool_from(&mut span.in_file(&earlier)?, &earlier)
    }

    /// Builds `files` from the blobs that the index entries in `delta` name.
    pub(super) fn build_from_git(&mut self, files: &[FromGit], delta: &Delta) -> Result<Built> {
        let blobs = indexed_in(delta);
        let mut by_repo = BTreeMap::<&RelPath, Vec<(&FromGit, &str)>>::new();
        for file in files {
            let blob = blobs.get(&file.path).ok_or_else(|| lacks_content(file))?;
            by_repo.entry(blob.repo).or_default().push((file, blob.id));
        }
        let mut built = Built::default();
        for (at, files) in by_repo {
            let repo = self.object_store(at, format_of(files[0].1))?;
            let shares = parallel::map_shares(&files, |share| self.write_blobs(&repo, share));
            let written = shares.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten();
            for ((file, _), written) in files.iter().zip(written) {
                let value = self.note_written(&file.path, file.mode, written)?;
                built.entries.push((Key::File(file.path.clone()), Some(value)));
            }
            let paths = files.iter().filter_map(|(file, _)| file.path.strip(at));
            built.paths.insert(at.clone(), paths.collect());
        }
        Ok(built)
    }

    /// Each of `files` comes with the id of its blob.
    fn write_blobs(&self, repo: &Repo, files: &[(&FromGit, &str)]) -> Result<Vec<Written>> {
        let ids: Vec<&str> = files.iter().map(|(_, id)| *id).collect();
        let mut all = Vec::with_capacity(files.len());
        repo.each_blob(&ids, |number, size, content| {
            let (file, _) = files[number];
            // As a blob, a large file also serves an attempt that follows a broken one.
            let place = self.place_of(&file.path, file.mode).filter(|_| size < LARGE_BYTES);
            let written = self.staging.write(place, size, content)?;
            if !written.hash.as_bytes().starts_with(&file.hash_start) {
                return Err(lacks_content(file));
            }
            all.push(written);
            Ok(())
        })?;
        Ok(all)
    }

    /// For a repository in the mirror, once its index is written.
    pub(super) fn fill_in_stamps(&self, at: &RelPath, built: HashSet<RelPath>) -> Result<()> {
        let format = self.theirs.get(&GitKey::Format.of(at)).and_then(Value::text);
        let Some((repo, format)) = Repo::at(&at.under(self.root())).zip(format) else {
            return Ok(());
        };
        repo.fill_in_stamps(built, &format.to_string())
    }

    pub(super) fn large_files_replaced_by(&self, delta: &Delta) -> Vec<Hash> {
        delta.iter().filter_map(|(key, _)| self.theirs.get(key)?.large_hash()).collect()
    }

    /// A move may wait for hours, and each round may bring another version of a large file.
    pub(super) fn drop_staged(&self, mut versions: Vec<Hash>) -> Result<()> {
        if !versions.is_empty() {
            let top = RelPath::default();
            for in_use in files_in(&self.theirs, &top).filter_map(|(_, value)| value.large_hash()) {
                versions.retain(|version| *version != in_use);
            }
        }
        versions.iter().try_for_each(|version| disk::remove_tree(&self.staging.blob(version)))
    }
}

fn lacks_content(file: &FromGit) -> Error {
    Error::Invalid(format!("{} without its content", file.path))
}

#[cfg(test)]
mod tests {
    use tote_testkit::Machine;

    use super::*;
    use crate::{Outgoing, Part, Records, Resolution};

    #[test]
    fn a_file_that_git_gives_other_bytes_for_is_refused() {
        let machine = Machine::on_the_shared_disk("/bin/false", "home");
        machine.sh("git init -q; echo text > a; git add a");
        let records = |folder| Records::new(&machine.path("~/state"), &machine.path(folder));
        let names = ["there", "here"].map(String::from);
        let (mut incoming, held) = Incoming::meet(
            "t",
            records("~/copy"),
            &Default::default(),
            Default::default(),
            Resolution::Stop,
            names,
        )
        .unwrap();
        let mut outgoing =
            Outgoing::new("t", records("~/project"), &Default::default(), held).unwrap();

        let round = outgoing.round(&mut |mut part| {
            if let Part::FromGit(files) = &mut part {
                files[0].hash_start = [0; 8];
            }
            incoming.accept(part)
        });

        let refusal = round.unwrap_err().to_string();
        assert!(refusal.contains("a without its content"), "{refusal}");
    }
}
