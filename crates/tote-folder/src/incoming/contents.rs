//! The three ways in which a file's bytes get here: sent, taken from its last version, or built
//! from a git object.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};

use blake3::Hash;

use super::{Incoming, MIRROR};
use crate::blocks::{LARGE_BYTES, Reuse};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::{format_of, indexed_in};
use crate::parts::FromGit;
use crate::snapshot::{Delta, Key, Mode, RelPath, Value, files_in};

impl Incoming {
    pub(super) fn accept_file(&mut self, path: &RelPath, mode: Mode, bytes: &[u8]) -> Result<Hash> {
        if self.direct
            && self.first_round
            && let Some(hash) = self.staging.place(&self.stage.join(MIRROR), path, mode, bytes)?
        {
            let size = bytes.len() as u64;
            self.base.insert(Key::File(path.clone()), Value::File { hash, size, mode });
            self.touched.insert(Key::File(path.clone()));
            return self.check_size().map(|()| hash);
        }
        self.staging.end_blob(bytes)
    }

    /// A blob is named by its hash, so if the last version has changed meanwhile, nothing uses it.
    pub(super) fn reuse(&mut self, reuse: &Reuse) -> Result<()> {
        let Reuse { path, version, offset, length } = reuse;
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
        let mut file = disk::open(&earlier).at(&earlier)?;
        file.seek(SeekFrom::Start(*offset)).at(&earlier)?;
        self.staging.spool_from(&mut file.take(*length), &earlier)
    }

    /// Builds `files` from the blobs that the index entries in `delta` name, and gives their own
    /// entries.
    pub(super) fn build_from_git(&mut self, files: &[FromGit], delta: &Delta) -> Result<Delta> {
        let unlike = |file: &FromGit| Error::Invalid(format!("{} without its content", file.path));
        let blobs = indexed_in(delta);
        let mut by_repo = BTreeMap::<&RelPath, (Vec<&FromGit>, Vec<&str>)>::new();
        for file in files {
            let blob = blobs.get(&file.path).ok_or_else(|| unlike(file))?;
            let (files, ids) = by_repo.entry(blob.repo).or_default();
            files.push(file);
            ids.push(blob.id);
        }
        let mut built = Delta::new();
        for (at, (files, ids)) in by_repo {
            let repo = self.object_store(at, format_of(ids[0]))?;
            repo.each_blob(&ids, |number, size, content| {
                let FromGit { path, mode, hash_start } = files[number];
                let hash = if size >= LARGE_BYTES {
                    self.staging.spool_from(content, &repo.dot_git)?;
                    self.staging.end_blob(&[])?
                } else {
                    let mut bytes = Vec::with_capacity(size as usize);
                    content.read_to_end(&mut bytes).at(&repo.dot_git)?;
                    self.accept_file(path, *mode, &bytes)?
                };
                if !hash.as_bytes().starts_with(hash_start) {
                    return Err(unlike(files[number]));
                }
                built
                    .push((Key::File(path.clone()), Some(Value::File { hash, size, mode: *mode })));
                Ok(())
            })?;
        }
        Ok(built)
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
