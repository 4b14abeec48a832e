//! Snapshots on disk.
//!
//! A draft or a base is a series of deltas. They are changes to nothing, unless the file begins
//! with a zero byte and the name of a [`Bulk`], which has a file of its own.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use blake3::{Hash, OUT_LEN};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::records::{BASES, Records};
use crate::snapshot::{Bulk, Snapshot};
use crate::upkeep::entries;

/// The folder of a folder's bulks, and the lock that is held to read, write or remove one.
const BULKS: &str = "bulks-1";
/// No delta begins so, since none is empty.
const HAS_BULK: u8 = 0;

/// The bulks that this process has in memory, by name. None is loaded a second time.
static LOADED: Mutex<BTreeMap<[u8; OUT_LEN], Weak<Bulk>>> = Mutex::new(BTreeMap::new());

/// A snapshot on its way to becoming a base. Each round adds a delta, so that the pause writes only
/// the last changes.
pub(crate) struct Draft {
    records: Records,
    id: String,
    file: File,
    saved: Snapshot,
}

impl Draft {
    pub(crate) fn save(&mut self, snapshot: &Snapshot) -> Result<()> {
        if !snapshot.shares_bulk_with(&self.saved) {
            *self = self.records.draft(&self.id, snapshot)?;
            return Ok(());
        }
        let delta: Vec<_> = self.saved.differences(snapshot).map(|(k, _, new)| (k, new)).collect();
        if !delta.is_empty() {
            self.write(&postcard::to_stdvec(&delta).expect("snapshots serialise"))?;
            self.saved = snapshot.clone();
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let path = self.records.draft_path(&self.id);
        self.file.write_all(bytes).and_then(|()| self.file.sync_data()).at(&path)
    }
}

impl Records {
    pub(crate) fn draft(&self, id: &str, snapshot: &Snapshot) -> Result<Draft> {
        let path = self.draft_path(id);
        let bulk = snapshot.bulk();
        disk::make_parent(&path)?;
        self.register()?;
        let file = File::create(&path).at(&path)?;
        let saved = Snapshot::of_bulk(bulk.clone());
        let mut draft = Draft { records: self.clone(), id: id.into(), file, saved };
        if !bulk.entries.is_empty() {
            let _alone = self.lock(BULKS)?;
            let name = self.store_bulk(bulk)?;
            draft.write(&[&[HAS_BULK], name.as_slice()].concat())?;
        }
        draft.save(snapshot)?;
        Ok(draft)
    }

    pub(crate) fn load(&self, id: &str) -> Result<Snapshot> {
        let missing = || Error::Invalid("a snapshot id that is not on record here".into());
        let dir = self.bases().filter(|_| self.base_ids().iter().any(|known| known == id));
        self.read_snapshot(dir.ok_or_else(missing)?.join(id))
    }

    pub(crate) fn load_draft(&self, id: &str) -> Result<Snapshot> {
        self.read_snapshot(self.draft_path(id))
    }

    fn read_snapshot(&self, path: PathBuf) -> Result<Snapshot> {
        let _alone = self.lock(BULKS)?;
        let bytes = fs::read(&path).at(&path)?;
        let (mut snapshot, mut rest) = match split_off_bulk(&bytes) {
            Some((name, rest)) => (Snapshot::of_bulk(self.load_bulk(name)?), rest),
            None => (Snapshot::new(), &bytes[..]),
        };
        let mut changes = Vec::new();
        while !rest.is_empty() {
            let delta: Vec<_>;
            (delta, rest) = postcard::take_from_bytes(rest).map_err(io::Error::other).at(&path)?;
            changes.extend(delta);
        }
        // A key may have changed in many rounds, and counts once.
        snapshot.patch(BTreeMap::from_iter(changes).into_iter().collect());
        Ok(snapshot)
    }

    fn bulk_path(&self, name: Hash) -> PathBuf {
        self.dir.join(BULKS).join(name.to_string())
    }

    fn load_bulk(&self, name: Hash) -> Result<Arc<Bulk>> {
        if let Some(bulk) = loaded(|all| all.get(name.as_bytes())?.upgrade()) {
            return Ok(bulk);
        }
        let path = self.bulk_path(name);
        let bytes = fs::read(&path).at(&path)?;
        let bulk = Arc::new(postcard::from_bytes(&bytes).map_err(io::Error::other).at(&path)?);
        note_as_loaded(&bulk, name);
        Ok(bulk)
    }

    fn store_bulk(&self, bulk: &Arc<Bulk>) -> Result<Hash> {
        if let Some(name) = bulk.name.get().filter(|name| self.bulk_path(**name).exists()) {
            return Ok(*name);
        }
        self.remove_unnamed_bulks()?;
        let bytes = postcard::to_stdvec(&**bulk).expect("snapshots serialise");
        let name = blake3::hash(&bytes);
        let path = self.bulk_path(name);
        disk::make_parent(&path)?;
        disk::replace(&path, &bytes)?;
        disk::sync(&self.dir, &[path])?;
        note_as_loaded(bulk, name);
        Ok(name)
    }

    pub(crate) fn drop_unused_bulks(&self) -> Result<()> {
        let _alone = self.lock(BULKS)?;
        self.remove_unnamed_bulks()
    }

    fn remove_unnamed_bulks(&self) -> Result<()> {
        // Drafts first, since one may become a base meanwhile. The bases of a folder that was here
        // before count too, since it may be put back.
        let mut named = self.bulks_named_in(&self.drafts())?;
        for (dir, _) in entries(&self.dir) {
            if dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(BASES)) {
                named.extend(self.bulks_named_in(&dir)?);
            }
        }
        let all = entries(&self.dir.join(BULKS)).into_iter().map(|(path, _)| path);
        all.filter(|path| !named.contains(path)).try_for_each(|path| disk::remove_tree(&path))
    }

    fn bulks_named_in(&self, dir: &Path) -> Result<HashSet<PathBuf>> {
        let mut named = HashSet::new();
        if !dir.is_dir() {
            return Ok(named);
        }
        for entry in fs::read_dir(dir).at(dir)? {
            let path = entry.at(dir)?.path();
            let mut start = Vec::new();
            let read = |file: File| file.take(1 + OUT_LEN as u64).read_to_end(&mut start);
            match File::open(&path).and_then(read) {
                Ok(_) => named.extend(split_off_bulk(&start).map(|(name, _)| self.bulk_path(name))),
                Err(_) if !path.is_file() => {}
                Err(cause) => return Err(cause).at(&path),
            }
        }
        Ok(named)
    }
}

fn split_off_bulk(stored: &[u8]) -> Option<(Hash, &[u8])> {
    let (name, rest) = stored.strip_prefix(&[HAS_BULK])?.split_first_chunk()?;
    Some((Hash::from_bytes(*name), rest))
}

fn loaded<T>(work: impl FnOnce(&mut BTreeMap<[u8; OUT_LEN], Weak<Bulk>>) -> T) -> T {
    work(&mut LOADED.lock().unwrap_or_else(PoisonError::into_inner))
}

fn note_as_loaded(bulk: &Arc<Bulk>, name: Hash) {
    bulk.name.get_or_init(|| name);
    loaded(|all| {
        all.retain(|_, bulk| bulk.strong_count() > 0);
        all.insert(name.into(), Arc::downgrade(bulk));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::{Key, RelPath, Value, diff};

    fn folders(names: std::ops::Range<u32>) -> Snapshot {
        let path = |name: u32| RelPath::default().join(name.to_string().as_bytes());
        names.map(|name| (Key::File(path(name)), Value::Dir)).collect()
    }

    fn put_on_record(records: &Records, id: &str, snapshot: &Snapshot) {
        records.draft(id, snapshot).unwrap();
        records.confirm(id).unwrap();
    }

    #[test]
    fn a_base_takes_only_the_room_of_its_changes_and_its_bulk_stays_until_no_base_needs_it() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::new(&folder.path().join("state"), folder.path());
        let bulks = || entries(&records.dir.join(BULKS)).len();
        let first = folders(0..5000);
        put_on_record(&records, "first", &first);
        put_on_record(&records, "second", &first.patched(diff(&first, &folders(1..5001))));
        put_on_record(&records, "other", &folders(9000..9999));
        drop(first);
        assert!(disk::bytes_in(&records.bases().unwrap().join("second")) < 100);
        assert_eq!(bulks(), 2);

        records.withdraw("first").unwrap();
        records.withdraw("other").unwrap();
        records.drop_unused_bulks().unwrap();

        assert_eq!(bulks(), 1);
        assert_eq!(diff(&records.load("second").unwrap(), &folders(1..5001)), []);
    }
}
