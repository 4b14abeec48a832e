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
use crate::snapshot::{Delta, Key, Mode, RelPath, Value, files_in};

/// A file that came as the git object `blob` alone.
struct Unbuilt<'a> {
    path: &'a RelPath,
    mode: Mode,
    blob: &'a str,
}

impl Incoming {
    pub(super) fn accept_file(&mut self, path: RelPath, mode: Mode, bytes: &[u8]) -> Result<()> {
        if !(self.direct && self.first_round) {
            return self.staging.end_blob(bytes);
        }
        if let Some(value) = self.staging.place(&self.stage.join(MIRROR), &path, mode, bytes)? {
            self.base.insert(Key::File(path.clone()), value);
            self.touched.insert(Key::File(path));
        }
        self.check_size()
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

    /// Builds each file of `delta` whose bytes have not come from the blob in its index entry.
    pub(super) fn build_from_git(&mut self, delta: &Delta) -> Result<()> {
        let (blobs, mut have) = (indexed_in(delta), self.staging.take_arrived());
        let mut by_repo = BTreeMap::<&RelPath, Vec<Unbuilt>>::new();
        for (key, value) in delta {
            if let (Key::File(path), Some(Value::File { hash, mode, .. })) = (key, value)
                && let Some(blob) = blobs.get(path)
                && have.insert(*hash)
            {
                by_repo.entry(blob.repo).or_default().push(Unbuilt {
                    path,
                    mode: *mode,
                    blob: blob.id,
                });
            }
        }
        for (at, files) in by_repo {
            let ids: Vec<&str> = files.iter().map(|file| file.blob).collect();
            let repo = self.object_store(at, format_of(ids[0]))?;
            repo.each_blob(&ids, |number, size, content| {
                if size >= LARGE_BYTES {
                    self.staging.spool_from(content, &repo.dot_git)?;
                    return self.staging.end_blob(&[]);
                }
                let mut bytes = Vec::with_capacity(size as usize);
                content.read_to_end(&mut bytes).at(&repo.dot_git)?;
                self.accept_file(files[number].path.clone(), files[number].mode, &bytes)
            })?;
        }
        self.staging.take_arrived();
        Ok(())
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
