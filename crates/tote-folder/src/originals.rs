//! The bytes that files had in a base, which a merge needs once both machines have changed them.
//!
//! git has most. Of the others a copy is saved soon after each base. The person or the agent may be
//! quicker than that, so both machines also keep the small files that their latest rounds carried.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use blake3::Hash;
use bstr::BString;
use itertools::Itertools;

use crate::disk;
use crate::error::{At, Result};
use crate::git::{FEW_FILES, Repo};
use crate::records::Records;
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value, files_in, repo_entries};
use crate::upkeep::entries;

/// Past these, `--on-conflict merge` has no base for a file that git does not have either.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 64 << 20;
/// A takeover may build on an earlier checkpoint than the newest.
const MAX_EARLIER_BYTES: u64 = 4 << 20;
/// What even an empty copy takes.
const MIN_FILE_BYTES: u64 = 4096;
/// In memory, and about as much in each of the two lists on disk.
const MAX_CARRIED_BYTES: usize = 2 << 20;
/// The draft of the snapshot whose originals were last saved. No transfer can have this id.
const PREPARED: &str = "originals.base";

/// The contents of the last small files that have travelled.
#[derive(Default)]
pub(crate) struct Carried {
    files: VecDeque<BString>,
    bytes: usize,
}

impl Carried {
    pub(crate) fn add(&mut self, content: &[u8]) {
        // No base is as good as an empty one.
        self.files.extend((!content.is_empty()).then(|| content.into()));
        self.bytes += content.len();
        while self.bytes > MAX_CARRIED_BYTES {
            self.bytes -= self.files.pop_front().map_or(0, |oldest| oldest.len());
        }
    }
}

impl Records {
    fn originals(&self) -> PathBuf {
        self.dir.join("originals")
    }

    /// The newer list comes first.
    fn carried_lists(&self) -> [PathBuf; 2] {
        ["carried-1", "carried-before-1"].map(|name| self.dir.join(name))
    }

    /// It is not synced, and may fail: at worst a merge marks more lines than it had to.
    pub(crate) fn keep_carried(&self, Carried { files, .. }: Carried) {
        let [newer, older] = self.carried_lists();
        let append = || {
            if newer.metadata().is_ok_and(|meta| meta.len() > MAX_CARRIED_BYTES as u64) {
                fs::rename(&newer, older)?;
            }
            let entry = postcard::to_stdvec(&files).map_err(io::Error::other)?;
            File::options().create(true).append(true).open(&newer)?.write_all(&entry)
        };
        // Nothing could be read after half an entry.
        if !files.is_empty() && append().is_err() {
            let _ = fs::remove_file(&newer);
        }
    }

    fn find_carried(&self, hash: &Hash, size: u64) -> Option<Vec<u8>> {
        let is_it = |bytes: &&[u8]| bytes.len() as u64 == size && blake3::hash(bytes) == *hash;
        for list in self.carried_lists().iter().filter_map(|list| fs::read(list).ok()) {
            let mut rest = &list[..];
            while let Ok((files, after)) = postcard::take_from_bytes::<Vec<&[u8]>>(rest) {
                if let Some(found) = files.into_iter().find(is_it) {
                    return Some(found.to_vec());
                }
                rest = after;
            }
        }
        None
    }

    /// Saves the newest base's originals, for a folder that another machine may be about to change,
    /// as the person may.
    pub fn prepare_for_merges(&self) -> Result<()> {
        let _alone = self.lock("preparing")?;
        let Some(newest) = self.base_ids().into_iter().next() else { return Ok(()) };
        let base = self.load(&newest)?;
        let prepared = self.load_draft(PREPARED).ok().filter(|_| self.originals().exists());
        let has_saved_all = match prepared.and_then(|prepared| few_changes(&prepared, &base)) {
            Some(changed) if changed.is_empty() => return Ok(()),
            // git may have some of these, but to ask it would cost more than their copies.
            Some(changed) => {
                self.save_originals(&base, |path, is_saved| is_saved || changed.contains(path))?
            }
            None => false,
        };
        if !has_saved_all {
            let outside_git = self.outside_git(&base)?;
            self.save_originals(&base, |path, _| outside_git.contains(path))?;
        }
        self.draft(PREPARED, &base).map(drop)
    }

    /// The files whose bytes git does not hold. To find them takes as long as `git status`.
    fn outside_git(&self, base: &Snapshot) -> Result<BTreeSet<RelPath>> {
        let top = RelPath::default();
        let unstaged =
            Repo::at(&self.root).map(|repo| repo.unstaged()).transpose()?.unwrap_or_default();
        let in_git = repo_entries(base, &top).filter_map(|(key, _)| match key {
            GitKey::Index(path) if !unstaged.contains(path) => Some(path),
            _ => None,
        });
        let files = files_in(base, &top).map(|(path, _)| path);
        let both = files.merge_join_by(in_git, |file, held| file.cmp(held));
        Ok(both.filter(|entry| !entry.has_right()).filter_map(|it| it.left().cloned()).collect())
    }

    /// Leaves a copy of each small file that `needs_copy`, which is told whether it has one, and
    /// drops most others. Returns whether there was room for all.
    fn save_originals(
        &self,
        base: &Snapshot,
        needs_copy: impl Fn(&RelPath, bool) -> bool,
    ) -> Result<bool> {
        let dir = self.originals();
        fs::create_dir_all(&dir).at(&dir)?;
        let copies = entries(&dir);
        let hash_of = |copy: &Path| Hash::from_hex(copy.file_name()?.as_encoded_bytes()).ok();
        let saved: HashSet<Hash> = copies.iter().filter_map(|(copy, _)| hash_of(copy)).collect();
        let mut total = 0;
        let mut wanted = HashSet::new();
        for (path, value) in files_in(base, &RelPath::default()) {
            let Value::File { hash, size, .. } = value else { continue };
            let fits = *size <= MAX_FILE_BYTES && total <= MAX_BYTES;
            if !fits || !needs_copy(path, saved.contains(hash)) || !wanted.insert(*hash) {
                continue;
            }
            total += MIN_FILE_BYTES.max(*size);
            let copy = dir.join(hash.to_string());
            let on_disk = || {
                fs::read(path.under(&self.root)).ok().filter(|bytes| blake3::hash(bytes) == *hash)
            };
            if mark_as_wanted(&copy).is_err()
                && let Some(bytes) = on_disk().or_else(|| self.find_carried(hash, *size))
            {
                fs::write(&copy, bytes).at(&copy)?;
            }
        }
        // From the last that was wanted on.
        let is_earlier = |copy: &PathBuf| hash_of(copy).is_none_or(|hash| !wanted.contains(&hash));
        let mut spared = 0;
        for copy in copies.into_iter().map(|(copy, _)| copy).filter(is_earlier) {
            spared += MIN_FILE_BYTES.max(copy.metadata().map_or(0, |meta| meta.len()));
            if spared > MAX_EARLIER_BYTES {
                disk::remove_tree(&copy)?;
            }
        }
        Ok(total <= MAX_BYTES)
    }

    /// The bytes that `path` had in `base`, or nothing if they are not to be had.
    pub(crate) fn original(&self, base: &Snapshot, path: &RelPath) -> Vec<u8> {
        let Some(Value::File { hash, size, .. }) = base.get(&Key::File(path.clone())) else {
            return vec![];
        };
        let is_right = |bytes: &Vec<u8>| blake3::hash(bytes) == *hash;
        let from_git = || {
            let key = Key::Git(RelPath::default(), GitKey::Index(path.clone()));
            let Value::Staged(entries) = base.get(&key)? else { return None };
            Repo::at(&self.root)?.checked_out(path, &entries.first()?.oid).ok()?.filter(is_right)
        };
        let saved = fs::read(self.originals().join(hash.to_string())).ok().filter(is_right);
        saved.or_else(from_git).or_else(|| self.find_carried(hash, *size)).unwrap_or_default()
    }

    pub(crate) fn drop_originals(&self) -> Result<()> {
        self.discard(PREPARED);
        self.carried_lists().iter().try_for_each(|list| disk::remove_tree(list))?;
        disk::remove_tree(&self.originals())
    }
}

/// The files that have changed, or whose index entries have. None if they are many.
fn few_changes(before: &Snapshot, now: &Snapshot) -> Option<BTreeSet<RelPath>> {
    let paths = before.differences(now).filter_map(|(key, ..)| match key {
        Key::File(path) => Some(path.clone()),
        Key::Git(repo, GitKey::Index(path)) => Some(repo.join(path.as_bytes())),
        Key::Git(..) => None,
    });
    let changed: Vec<RelPath> = paths.take(FEW_FILES + 1).collect();
    (changed.len() <= FEW_FILES).then(|| changed.into_iter().collect())
}

fn mark_as_wanted(copy: &Path) -> io::Result<()> {
    File::open(copy)?.set_modified(SystemTime::now())
}
