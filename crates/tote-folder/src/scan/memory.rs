//! What spares a scan from reading again: the hashes of files, and the indexes of repositories,
//! each with the stamp that it was read at. It outlasts its scanner for a while, so that the next
//! command in the folder costs about as much as `git status`.

use std::collections::HashMap;
use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use blake3::Hash;

use crate::git::Index;
use crate::snapshot::{Key, Mode, RelPath, Snapshot, Value};

/// A file can change again within its clock's tick and keep its stamp.
const TICK_SECONDS: i64 = 2;
/// A write through a memory map leaves the stamp as it is until the page has been written back,
/// which takes about half a minute.
const WRITTEN_BACK_WITHIN_SECONDS: i64 = 90;
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_FOLDERS_KEPT: usize = 8;

/// From the oldest on.
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    root: PathBuf,
    since: Instant,
    memory: Memory,
}

/// It changes when its file does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp(u64);

#[derive(Default)]
pub(super) struct Memory {
    files: HashMap<RelPath, Hashed>,
    pub indexes: HashMap<RelPath, (Stamp, Arc<Index>)>,
    /// What the last whole scan was compared with. Its bulk need then not be loaded again.
    pub known: Snapshot,
}

struct Hashed {
    stamp: Stamp,
    hash: Hash,
    /// A write through a memory map may have followed it, and left the stamp as it was.
    is_recent: bool,
}

impl Stamp {
    pub(super) fn of(meta: &Metadata) -> Stamp {
        let times = [meta.ctime(), meta.ctime_nsec(), meta.mtime(), meta.mtime_nsec()];
        let all = (times, meta.size(), meta.dev(), meta.ino(), meta.mode());
        Stamp(BuildHasherDefault::<DefaultHasher>::new().hash_one(all))
    }
}

impl Memory {
    /// Takes what an earlier scanner of the folder has left.
    pub(super) fn of(root: &Path) -> Memory {
        let kept = kept().extract_if(.., |kept| kept.root == root).next();
        kept.map(|kept| kept.memory).unwrap_or_default()
    }

    pub(super) fn keep_for(mut self, root: &Path) {
        self.forget_recent_hashes();
        let mut all = kept();
        // One that has scanned beside it may know more.
        if all.iter().any(|kept| kept.root == root && kept.memory.files.len() > self.files.len()) {
            return;
        }
        let mut dropped: Vec<Kept> = all.extract_if(.., |kept| kept.root == root).collect();
        if all.len() == MAX_FOLDERS_KEPT {
            dropped.push(all.remove(0));
        }
        all.push(Kept { root: root.into(), since: Instant::now(), memory: self });
        // A large one takes a while to free.
        drop(all);
    }

    /// None unless the file has been hashed, and has not changed since.
    pub(super) fn value_of(&self, path: &RelPath, meta: &Metadata) -> Option<Value> {
        let Hashed { hash, .. } = self.files.get(path).filter(|it| it.stamp == Stamp::of(meta))?;
        Some(Value::File { hash: *hash, size: meta.size(), mode: Mode(meta.mode() & 0o777) })
    }

    /// The file had `meta`, and was then read, no sooner than `now` in Unix seconds.
    pub(super) fn note(&mut self, path: &RelPath, meta: &Metadata, value: &Value, now: i64) {
        let age = now - meta.ctime();
        if let Value::File { hash, size, .. } = *value
            && size == meta.size()
            && age > TICK_SECONDS
        {
            let is_recent = age <= WRITTEN_BACK_WITHIN_SECONDS;
            self.files.insert(path.clone(), Hashed { stamp: Stamp::of(meta), hash, is_recent });
        }
    }

    pub(super) fn forget(&mut self, path: &RelPath) {
        self.files.remove(path);
    }

    /// Not every scanner hears of the files that are deleted.
    pub(super) fn forget_all_but(&mut self, scanned: &Snapshot) {
        if self.files.len() > scanned.size() {
            self.files.retain(|path, _| scanned.contains_key(&Key::File(path.clone())));
        }
    }

    pub(super) fn forget_recent_hashes(&mut self) {
        self.files.retain(|_, hashed| !hashed.is_recent);
    }
}

/// Frees what is remembered of the folders that have not been scanned for ten minutes.
pub fn forget_old_scans() {
    let old: Vec<Kept> = kept().extract_if(.., |kept| kept.since.elapsed() > KEPT_FOR).collect();
    drop(old);
}

fn kept() -> MutexGuard<'static, Vec<Kept>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::disk;

    /// Whether the next scanner takes the file's hash on trust, if it was read so long after its
    /// last change.
    fn is_trusted(seconds: i64, meanwhile: impl Fn(&Path)) -> bool {
        let (folder, name) = (tempfile::tempdir().unwrap(), RelPath::default().join(b"file"));
        let file = name.under(folder.path());
        fs::write(&file, "old").unwrap();
        let (meta, mut memory) = (file.metadata().unwrap(), Memory::of(folder.path()));
        let value = disk::read(&file, &meta).unwrap().unwrap();
        memory.note(&name, &meta, &value, meta.ctime() + seconds);
        memory.keep_for(folder.path());
        meanwhile(&file);
        Memory::of(folder.path()).value_of(&name, &file.metadata().unwrap()) == Some(value)
    }

    #[test]
    fn a_hash_serves_the_next_scanner_only_if_no_write_can_have_gone_unseen() {
        assert!(is_trusted(600, |_| ()));
        assert!(!is_trusted(30, |_| ()));
        assert!(!is_trusted(600, |file| fs::write(file, "longer").unwrap()));
    }
}
