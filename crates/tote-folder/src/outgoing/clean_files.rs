//! Finding the small files that are, byte for byte, the blobs in their index entries. It goes on
//! while the pack is being sent.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use blake3::Hash;

use super::Outgoing;
use super::files::Captures;
use super::old_place::OldPlace;
use crate::blocks::LARGE_BYTES;
use crate::disk;
use crate::git::{Blob, BlobCheck};
use crate::snapshot::{Delta, Key, RelPath, Value};

pub(super) struct Candidate<'d> {
    name: &'d RelPath,
    place: PathBuf,
    size: u64,
    blob: &'d str,
}

#[derive(Default)]
pub(super) struct CleanFiles(HashMap<RelPath, Hash>);

impl Outgoing {
    /// One for each content that the target lacks.
    pub(super) fn likely_blobs<'d>(
        &self,
        delta: &'d Delta,
        blobs: &HashMap<RelPath, Blob<'d>>,
        captures: &Captures,
    ) -> Vec<Candidate<'d>> {
        let mut is_thin = HashMap::new();
        let mut seen = HashSet::new();
        let mut candidates = Vec::new();
        for (key, value) in delta {
            if let (Key::File(name), Some(Value::File { hash, size, .. })) = (key, value)
                && let Some(blob) = blobs.get(name)
                && *is_thin.entry(blob.repo).or_insert_with(|| self.packing_for(blob.repo).thin)
                && *size < LARGE_BYTES
                && !captures.copies.contains_key(name)
                && !self.blobs_held.contains(hash)
                && seen.insert(hash)
            {
                let place = self.scanner.on_disk(name);
                candidates.push(Candidate { name, place, size: *size, blob: blob.id });
            }
        }
        candidates
    }
}

impl CleanFiles {
    /// A file that cannot be read is left to its sender, which can say why.
    pub(super) fn among(candidates: Vec<Candidate>, old_place: &mut OldPlace) -> CleanFiles {
        let mut clean = HashMap::new();
        let mut bytes = Vec::new();
        for Candidate { name, place, size, blob } in candidates {
            bytes.clear();
            let read = disk::open(&place).and_then(|file| file.take(size).read_to_end(&mut bytes));
            let mut check = BlobCheck::new(blob, size);
            check.update(&bytes);
            if read.is_ok() && check.matches() {
                old_place.look_in(name, &bytes);
                clean.insert(name.clone(), blake3::hash(&bytes));
            }
        }
        CleanFiles(clean)
    }

    pub(super) fn hash_of(&self, name: &RelPath) -> Option<Hash> {
        self.0.get(name).copied()
    }
}
