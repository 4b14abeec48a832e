//! Changes to a folder that are nobody's work: what a set-up wrote, and what an agent wrote after
//! its standby's last checkpoint. They are in conflict with nothing, and give way to what comes.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::Result;
use crate::git::Repo;
use crate::notes::Note;
use crate::records::Records;
use crate::scan::{Includes, Scanner};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, diff};

/// File systems stamp with a clock that lags a little.
const CLOCK_LAG: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Yielding {
    /// What it has written is not known yet.
    setup_is_running: bool,
    files: BTreeMap<RelPath, Write>,
    /// A snapshot's id, and the changes since which the next copy that builds on it takes back.
    to_take_back: Option<(String, Delta)>,
}

/// It counts only while the base and the disk are as it has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Write {
    before: Option<Value>,
    after: Option<Value>,
    is_of_setup: bool,
}

impl Note for Yielding {
    const FILE: &str = "yielding-1";
}

impl Yielding {
    /// Whether the file's change from `base` to `now` is such a one. In a replica, whatever changes
    /// while a set-up runs is that set-up's doing.
    pub(crate) fn covers(
        &self,
        path: &RelPath,
        [base, now]: [Option<&Value>; 2],
        is_replica: bool,
    ) -> bool {
        (is_replica && self.setup_is_running) || self.write_at(path, [base, now]).is_some()
    }

    fn write_at(&self, path: &RelPath, change: [Option<&Value>; 2]) -> Option<&Write> {
        self.files.get(path).filter(|write| [write.before.as_ref(), write.after.as_ref()] == change)
    }

    pub(crate) fn before_setup(&self, path: &RelPath, on_disk: Option<Value>) -> Option<Value> {
        let write = self.files.get(path).filter(|it| it.is_of_setup && it.after == on_disk);
        write.map_or(on_disk, |write| write.before.clone())
    }

    /// A set-up's files are for its own machine, until git is told of them. `delta` is a change to
    /// `sent`, on the way to `now`.
    pub(crate) fn keep_at_home(&self, delta: &mut Delta, sent: &Snapshot, now: &Snapshot) {
        if self.files.is_empty() {
            return;
        }
        let is_of_setup = |key: &Key| {
            let Key::File(path) = key else { return false };
            self.write_at(path, [sent.get(key), now.get(key)]).is_some_and(|it| it.is_of_setup)
        };
        let staged = delta.iter().filter_map(|(key, _)| match key {
            Key::Git(at, GitKey::Index(path)) => Some(Key::File(at.join(path.as_bytes()))),
            Key::Git(..) | Key::File(_) => None,
        });
        let released: Vec<Key> = staged.filter(is_of_setup).collect();
        delta.retain(|(key, _)| !is_of_setup(key));
        delta.extend(released.into_iter().map(|key| (key.clone(), now.get(&key).cloned())));
        delta.sort_by(|(a, _), (b, _)| a.cmp(b));
    }
}

/// When an agent that has been taken over may have written to its old folder.
pub struct LastRun {
    /// The end of its run, as far as that is known.
    pub until: SystemTime,
    /// When it was frozen, if that was later: after a sleep it runs for an instant.
    pub frozen_at: Option<SystemTime>,
    /// Nobody else can have written then, so its files may be taken back. Otherwise each stays
    /// until the chat changes it.
    pub was_alone: bool,
}

impl LastRun {
    fn includes(&self, time: SystemTime) -> bool {
        const INSTANT: Duration = Duration::from_secs(1);
        time <= self.until || self.frozen_at.is_some_and(|at| (at - INSTANT..=at).contains(&time))
    }
}

impl Records {
    pub fn begin_setup(&self) -> Result<()> {
        self.change_note(|note: &mut Yielding| note.setup_is_running = true)
    }

    /// Notes what has been written since it `began`.
    pub fn end_setup(&self, began: SystemTime, includes: &Includes) -> Result<()> {
        let mut writes = Vec::new();
        if let Some(id) = self.base_ids().first() {
            let (base, mut changes) = self.changes_since(id, includes)?;
            changes.retain(|(key, _)| {
                matches!(key, Key::File(_)) && self.last_changed(key) >= began - CLOCK_LAG
            });
            writes = writes_in(&changes, &base, true);
        }
        self.change_note(|note: &mut Yielding| {
            note.setup_is_running = false;
            note.files.extend(writes);
        })
    }

    /// Notes what that agent wrote after the snapshot `id`. Returns the files that will be taken
    /// back.
    pub fn note_late_writes(
        &self,
        id: &str,
        run: &LastRun,
        includes: &Includes,
    ) -> Result<Vec<String>> {
        let (base, mut changes) = self.changes_since(id, includes)?;
        changes.retain(|(key, _)| run.includes(self.last_changed(key)));
        let is_a_setting = |key: &Key| matches!(key, Key::Git(_, key) if key.is_setting());
        changes.retain(|(key, _)| !is_a_setting(key));
        let writes = writes_in(&changes, &base, false);
        changes.retain(|(key, _)| run.was_alone || key.repo().is_some());
        let files = changes.iter().filter(|(key, _)| key.repo().is_none());
        let names = files.map(|(key, _)| key.to_string()).collect();
        self.change_note(|note: &mut Yielding| {
            note.files.retain(|_, write| write.is_of_setup);
            note.files.extend(writes);
            note.to_take_back = Some((id.into(), changes));
        })?;
        Ok(names)
    }

    /// Of those changes since the snapshot `id`, the ones that nobody has built on.
    pub(crate) fn to_take_back(&self, id: &str) -> Result<Delta> {
        let noted = self.note::<Yielding>()?.to_take_back.filter(|(base, _)| base == id);
        let mut standing = Delta::new();
        let mut moved_on = HashSet::new();
        for (key, value) in noted.map(|(_, changes)| changes).unwrap_or_default() {
            let now = match &key {
                Key::File(path) => disk::value_at(&path.under(&self.root))?,
                Key::Git(at, name @ GitKey::Ref(_)) => match Repo::at(&at.under(&self.root)) {
                    Some(repo) => repo.state()?.get(name).cloned(),
                    None => None,
                },
                Key::Git(..) => value.clone(),
            };
            match now == value {
                true => standing.push((key, value)),
                false => moved_on.extend(key.repo().cloned()),
            }
        }
        standing.retain(|(key, _)| key.repo().is_none_or(|at| !moved_on.contains(at)));
        Ok(standing)
    }

    /// The snapshot, and what makes the folder of it.
    fn changes_since(&self, id: &str, includes: &Includes) -> Result<(Snapshot, Delta)> {
        let base = self.load(id)?;
        let changes = diff(&base, &Scanner::new(self, includes)?.scan(&base)?.snapshot);
        Ok((base, changes))
    }

    /// For what is gone, that of the folder that it was in. For a repository, when HEAD last moved.
    fn last_changed(&self, key: &Key) -> SystemTime {
        let path = match key {
            Key::File(path) => path.under(&self.root),
            Key::Git(at, _) => {
                let repo = Repo::at(&at.under(&self.root)).and_then(|repo| repo.dirs().ok());
                let log = repo.map(|dirs| dirs.own.join("logs/HEAD")).filter(|log| log.exists());
                log.unwrap_or_else(|| at.under(&self.root).join(".git"))
            }
        };
        let meta = path.ancestors().find_map(|path| path.symlink_metadata().ok());
        meta.map_or(UNIX_EPOCH, |meta| {
            UNIX_EPOCH + Duration::new(meta.ctime() as u64, meta.ctime_nsec() as u32)
        })
    }
}

fn writes_in(changes: &Delta, base: &Snapshot, is_of_setup: bool) -> Vec<(RelPath, Write)> {
    let write = |(key, after): &(Key, Option<Value>)| {
        let Key::File(path) = key else { return None };
        let before = base.get(key).cloned();
        let after = after.clone();
        Some((path.clone(), Write { before, after, is_of_setup }))
    };
    changes.iter().filter_map(write).collect()
}
