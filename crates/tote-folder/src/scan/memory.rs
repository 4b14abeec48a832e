//! What spares a scan from reading again: the hashes of files, and the indexes of repositories,
//! each with the stamp that it was read at. A folder's scanners share it, and it outlasts them for
//! a while. A large folder's hashes are on disk too, so a later command reads only what has
//! changed.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use blake3::Hash;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{At, Result};
use crate::git::Index;
use crate::records::Records;
use crate::snapshot::{Key, Mode, RelPath, Snapshot, Value};

/// A file can change again within its clock's tick and keep its stamp.
const TICK_SECONDS: i64 = 2;
/// A write through a memory map leaves the stamp as it is until the page has been written back,
/// which takes about half a minute.
const WRITTEN_BACK_WITHIN_SECONDS: i64 = 90;
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_FOLDERS_KEPT: usize = 8;
/// The hashes are saved once more than so many are new, and more than one in so many.
const FEW_UNSAVED: usize = 1000;
const UNSAVED_ONE_IN: usize = 32;

/// From the longest unused on.
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    root: PathBuf,
    last_used: Instant,
    memory: SharedMemory,
}

#[derive(Clone, Default)]
pub(super) struct SharedMemory(Arc<Mutex<Memory>>);

/// It changes when its file does. With another build of tote it may, too.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp(u64);

#[derive(Default)]
pub(super) struct Memory {
    /// A walk asks for them in about this order.
    files: BTreeMap<RelPath, Hashed>,
    /// How many that are not recent have been added since they were saved.
    unsaved: usize,
    pub indexes: HashMap<RelPath, (Stamp, Arc<Index>)>,
    /// What the last whole scan was compared with. Its bulk need then not be loaded again.
    pub known: Snapshot,
}

#[derive(Serialize, Deserialize)]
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

impl SharedMemory {
    /// What the folder's other scanners have read, as far as a new one may trust that.
    pub(super) fn of(records: &Records) -> SharedMemory {
        let root = records.root();
        let known = kept().iter().find(|kept| kept.root == root).map(|kept| kept.memory.clone());
        let memory = known.unwrap_or_else(|| SharedMemory(Arc::new(Memory::load(records).into())));
        memory.keep_for(root);
        memory.lock().forget_recent_hashes();
        memory
    }

    pub(super) fn keep_for(&self, root: &Path) {
        let mut all = kept();
        let mut dropped: Vec<Kept> = all.extract_if(.., |kept| kept.root == root).collect();
        if all.len() == MAX_FOLDERS_KEPT {
            dropped.push(all.remove(0));
        }
        all.push(Kept { root: root.into(), last_used: Instant::now(), memory: self.clone() });
        // A large one takes a while to free.
        drop(all);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Memory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Memory {
    /// Hashes that cannot be read are made again.
    fn load(records: &Records) -> Memory {
        let bytes = fs::read(records.hashes()).unwrap_or_default();
        let files: Vec<(RelPath, Hashed)> = postcard::from_bytes(&bytes).unwrap_or_default();
        Memory { files: files.into_iter().collect(), ..Memory::default() }
    }

    pub(super) fn has_much_to_save(&self) -> bool {
        self.unsaved > FEW_UNSAVED.max(self.files.len() / UNSAVED_ONE_IN)
    }

    pub(super) fn save(&mut self, records: &Records) -> Result<()> {
        self.unsaved = 0;
        // On a full disk it takes what it has written with it.
        let scratch = records.scratch()?;
        let draft = scratch.path().join("hashes");
        disk::replace(&draft, &postcard::to_stdvec(&self.files).expect("hashes serialise"))?;
        fs::rename(&draft, records.hashes()).at(&draft)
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
            self.unsaved += usize::from(!is_recent);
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
    let is_old = |kept: &mut Kept| kept.last_used.elapsed() > KEPT_FOR && !kept.memory.is_in_use();
    let old: Vec<Kept> = kept().extract_if(.., is_old).collect();
    drop(old);
}

fn kept() -> MutexGuard<'static, Vec<Kept>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    enum Next {
        Scanner,
        Daemon,
    }

    /// Whether the next one takes the file's hash on trust, if it was read so long after its last
    /// change.
    fn is_trusted(next: Next, seconds: i64, meanwhile: impl Fn(&Path, &Records)) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::new(&folder.path().join("state"), folder.path());
        let name = RelPath::default().join(b"file");
        let file = name.under(folder.path());
        fs::write(&file, "old").unwrap();
        let meta = file.metadata().unwrap();
        let memory = SharedMemory::of(&records);
        let value = disk::read(&file, &meta).unwrap().unwrap();
        memory.lock().note(&name, &meta, &value, meta.ctime() + seconds);
        if let Next::Daemon = next {
            memory.lock().save(&records).unwrap();
            kept().retain(|kept| kept.root != folder.path());
        }
        meanwhile(&file, &records);
        let next = SharedMemory::of(&records);
        next.lock().value_of(&name, &file.metadata().unwrap()) == Some(value)
    }

    #[test]
    fn a_hash_serves_the_next_scanner_only_if_no_write_can_have_gone_unseen() {
        for next in [Next::Scanner, Next::Daemon] {
            assert!(is_trusted(next, 600, |_, _| ()));
            assert!(!is_trusted(next, 30, |_, _| ()));
            assert!(!is_trusted(next, 600, |file, _| fs::write(file, "longer").unwrap()));
        }
    }

    #[test]
    fn saved_hashes_that_are_damaged_are_made_again() {
        let damage = |_: &Path, records: &Records| fs::write(records.hashes(), [0xff; 9]).unwrap();
        assert!(!is_trusted(Next::Daemon, 600, damage));
    }
}
