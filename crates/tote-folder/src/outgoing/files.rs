//! Sending the bytes of the files that a round has found changed.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use blake3::Hash;
use tempfile::TempDir;

use super::Outgoing;
use super::clean_files::CleanFiles;
use crate::blocks::{self, Block, Held, LARGE_BYTES, Outline, Reuse, Stretch};
use crate::error::{At, Error, Result};
use crate::git::BlobCheck;
use crate::partial::Partial;
use crate::parts::{FromGit, Part, Sink};
use crate::snapshot::{Delta, Key, Mode, RelPath, Value};
use crate::{database, disk};

/// A file as it was read for sending.
struct Content {
    hash: Hash,
    size: u64,
    /// Its bytes are in the pack, and were not sent again.
    is_blob: bool,
}

/// Consistent copies of databases, to be read in place of their files.
#[derive(Default)]
pub(super) struct Captures {
    pub copies: HashMap<RelPath, PathBuf>,
    _folders: Vec<TempDir>,
}

impl Outgoing {
    /// Puts all the files of each database that has changed into `delta`, as they were at one
    /// moment.
    pub(super) fn capture_databases(&self, delta: &mut Delta) -> Result<Captures> {
        let candidates = delta.iter().filter_map(|(key, value)| match key {
            Key::File(path) => database::candidate(path, value.as_ref()),
            Key::Git(..) => None,
        });
        let travels = |main: &RelPath| {
            let scan = self.last.as_ref().filter(|scan| !scan.withholds(main));
            scan.is_some_and(|scan| scan.snapshot.contains_key(&Key::File(main.clone())))
        };
        let mut captures = Captures::default();
        let mut captured = HashMap::new();
        for main in BTreeSet::from_iter(candidates.filter(travels)) {
            let place = self.scanner.on_disk(&main);
            if !database::is_at(&place) {
                continue;
            }
            let folder = self.records.scratch()?;
            let copies = database::capture(&place, folder.path())?;
            for (part, copy) in database::parts(&main).into_iter().zip(copies) {
                let value = copy.as_deref().map(disk::value_at).transpose()?.flatten();
                let has_content = |value: &Value| !matches!(value, Value::File { size: 0, .. });
                captured.insert(part.clone(), value.filter(has_content));
                captures.copies.extend(copy.map(|copy| (part, copy)));
            }
            captures._folders.push(folder);
        }
        delta.retain(|(key, _)| !matches!(key, Key::File(path) if captured.contains_key(path)));
        let parts = captured.into_iter().map(|(path, value)| (Key::File(path), value));
        delta.extend(parts.filter(|(key, value)| value.is_some() || self.sent.contains_key(key)));
        Ok(captures)
    }

    /// The agent may be writing still, so `delta` is corrected to what was read. Returns the files
    /// that the target is to build from the pack, which has the blobs that `in_pack` names.
    pub(super) fn send_files(
        &mut self,
        delta: &mut Delta,
        in_pack: &HashMap<RelPath, String>,
        clean: &CleanFiles,
        captures: &Captures,
        sink: Sink,
    ) -> Result<Vec<FromGit>> {
        // The target uses up a round's blobs, so none is counted on in the next.
        let mut held = std::mem::take(&mut self.blobs_held);
        let mut from_git = Vec::new();
        for (key, value) in delta {
            if let (Key::File(path), Some(Value::File { hash, size, mode })) = (&*key, &*value)
                && !held.contains(hash)
            {
                let mode = *mode;
                let blob = in_pack.get(path).map(String::as_str);
                let content = match blob.and(clean.hash_of(path)) {
                    Some(hash) => Some(Content { hash, size: *size, is_blob: true }),
                    None => {
                        let copy = captures.copies.get(path).cloned();
                        let place = copy.unwrap_or_else(|| self.scanner.on_disk(path));
                        self.send_file(path, place, *size, mode, blob, sink)?
                    }
                };
                let Some(Content { hash, size, is_blob }) = content else {
                    *value = None;
                    continue;
                };
                held.insert(hash);
                if is_blob {
                    from_git.push(FromGit::new(path.clone(), mode, &hash));
                }
                *value = Some(Value::File { hash, size, mode });
            }
        }
        Ok(from_git)
    }

    /// Sends at most `size` bytes, or none if they are many and are those of `blob`. `None` if the
    /// file is gone.
    fn send_file(
        &mut self,
        name: &RelPath,
        path: PathBuf,
        size: u64,
        mode: Mode,
        blob: Option<&str>,
        sink: Sink,
    ) -> Result<Option<Content>> {
        let file = match disk::open(&path) {
            Ok(file) => file,
            Err(_) if disk::stat(&path)?.is_none_or(|meta| !meta.is_file()) => return Ok(None),
            Err(cause) => return Err(Error::Io { path, cause }),
        };
        if size < LARGE_BYTES {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes).at(&path)?;
            let hash = blake3::hash(&bytes);
            let size = bytes.len() as u64;
            self.old_place.look_in(name, &bytes);
            self.carried.add(&bytes);
            sink(Part::File { path: name.clone(), mode, bytes: bytes.into() })?;
            return Ok(Some(Content { hash, size, is_blob: false }));
        }
        let check = blob.map(|id| BlobCheck::new(id, size));
        let as_blob =
            check.map(|check| outline_if_blob(&file, size, &path, check)).transpose()?.flatten();
        let is_blob = as_blob.is_some();
        let Outline { hash, size, blocks } = match as_blob {
            Some(outline) => outline,
            None => self.send_blocks(name, file.take(size), &path, sink)?,
        };
        self.records.save_blocks(&hash, &blocks)?;
        self.large_held.insert(name.clone());
        sink(Part::Blocks(hash, blocks))?;
        Ok(Some(Content { hash, size, is_blob }))
    }

    /// Sends a large file as one blob, of which only the blocks that the target lacks are bytes.
    fn send_blocks(
        &self,
        name: &RelPath,
        from: impl Read,
        path: &Path,
        sink: Sink,
    ) -> Result<Outline> {
        let earlier = self.earlier(name);
        // A block's place is a version of this file, or else among those that were salvaged.
        let find = |block: &Block| {
            let in_earlier = earlier
                .as_ref()
                .and_then(|(version, held)| Some((Some(*version), held.find(block)?)));
            in_earlier.or_else(|| Some((None, self.salvaged.find(block)?)))
        };
        let outline = blocks::compare(from, path, find, |stretch| {
            sink(match stretch {
                Stretch::New(bytes) => Part::Bytes(bytes.into()),
                Stretch::Held(Some(version), span) => {
                    Part::Reuse(Reuse { path: name.clone(), version, span })
                }
                Stretch::Held(None, span) => Part::Salvaged(Partial::File, span),
            })
        })?;
        sink(Part::Blob(Vec::new().into()))?;
        Ok(outline)
    }

    /// The version of a large file that the target has.
    fn earlier(&self, name: &RelPath) -> Option<(Hash, Held)> {
        let sent =
            self.sent.get(&Key::File(name.clone())).filter(|_| self.large_held.contains(name));
        let version = sent?.large_hash()?;
        Some((version, Held::new(&self.records.blocks_of(&version)?)))
    }
}

/// Leaves the file ready to be read again.
fn outline_if_blob(
    mut file: &File,
    size: u64,
    path: &Path,
    mut check: BlobCheck,
) -> Result<Option<Outline>> {
    let outline = blocks::outline(file.take(size), path, |_, bytes| {
        check.update(&bytes);
        Ok(())
    })?;
    file.rewind().at(path)?;
    Ok(check.matches().then_some(outline))
}
