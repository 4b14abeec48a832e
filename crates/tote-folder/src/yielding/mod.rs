//! Changes to a folder that are nobody's work: what a set-up wrote, and what an agent wrote after
//! its standby's last checkpoint. They are in conflict with nothing, and give way to what comes.
//!
//! The person may have saved a file in that time too, and no file says who wrote it. So one counts
//! as the agent's only if a tool call names it. Of any other, only lines that clash give way.

mod git_work;

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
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
    by: Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Writer {
    SetUp,
    Agent,
    AgentOrPerson,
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

    /// Whether that change is covered, and yet may be the person's.
    pub(crate) fn is_uncertain(&self, path: &RelPath, change: [Option<&Value>; 2]) -> bool {
        self.write_at(path, change).is_some_and(|write| write.by == Writer::AgentOrPerson)
    }

    fn write_at(&self, path: &RelPath, change: [Option<&Value>; 2]) -> Option<&Write> {
        self.files.get(path).filter(|write| [write.before.as_ref(), write.after.as_ref()] == change)
    }

    pub(crate) fn before_setup(&self, path: &RelPath, on_disk: Option<Value>) -> Option<Value> {
        let write = self.files.get(path).filter(|it| it.by == Writer::SetUp && it.after == on_disk);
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
            self.write_at(path, [sent.get(key), now.get(key)])
                .is_some_and(|it| it.by == Writer::SetUp)
        };
        let staged = delta.iter().filter_map(|(key, _)| staged_file(key)).map(Key::File);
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
    /// The machine went to sleep, and so the person had hardly any of that time.
    pub was_alone: bool,
    /// The titles of the tool calls and jobs that ran in that time.
    pub commands: Vec<String>,
}

/// What has changed in a [`LastRun`].
#[derive(Default)]
pub struct LateWrites {
    pub taken_back: Vec<String>,
    /// They may be the person's.
    pub staying: Vec<String>,
}

impl LastRun {
    fn names(&self, file: &RelPath) -> bool {
        self.commands.iter().any(|command| has_word(command, &file.to_string()))
    }
}

fn has_word(text: &str, word: &str) -> bool {
    let is_part = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let stands_alone =
        |at: usize| !text[..at].ends_with(is_part) && !text[at + word.len()..].starts_with(is_part);
    text.match_indices(word).any(|(at, _)| stands_alone(at))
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
                let Key::File(path) = key else { return false };
                last_changed(&path.under(&self.root)) >= began - CLOCK_LAG
            });
            writes = writes_in(&changes, &base, Writer::SetUp);
        }
        self.change_note(|note: &mut Yielding| {
            note.setup_is_running = false;
            note.files.extend(writes);
        })
    }

    /// Notes what that agent may have written after the snapshot `id`.
    pub fn note_late_writes(
        &self,
        id: &str,
        run: &LastRun,
        includes: &Includes,
    ) -> Result<LateWrites> {
        let (base, mut changes) = self.changes_since(id, includes)?;
        let git_work = git_work::made_in(run, &self.root, &base, &changes)?;
        changes.retain(|(key, _)| match key {
            Key::File(path) => last_changed(&path.under(&self.root)) <= run.until,
            Key::Git(..) => git_work.contains(key),
        });
        let staged: HashSet<RelPath> =
            changes.iter().filter_map(|(key, _)| staged_file(key)).collect();
        let is_the_agents = |key: &Key| {
            let Key::File(path) = key else { return true };
            staged.contains(path) || (run.was_alone && run.names(path))
        };
        let (certain, uncertain): (Delta, Delta) =
            changes.into_iter().partition(|(key, _)| is_the_agents(key));
        let late = LateWrites { taken_back: names_in(&certain), staying: names_in(&uncertain) };
        self.change_note(|note: &mut Yielding| {
            note.files.retain(|_, write| write.by == Writer::SetUp);
            note.files.extend(writes_in(&certain, &base, Writer::Agent));
            note.files.extend(writes_in(&uncertain, &base, Writer::AgentOrPerson));
            note.to_take_back = Some((id.into(), certain));
        })?;
        Ok(late)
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
}

/// For what is gone, that of the folder that it was in.
fn last_changed(path: &Path) -> SystemTime {
    let meta = path.ancestors().find_map(|path| path.symlink_metadata().ok());
    meta.map_or(UNIX_EPOCH, |meta| {
        UNIX_EPOCH + Duration::new(meta.ctime() as u64, meta.ctime_nsec() as u32)
    })
}

/// The file that an entry of the index is for.
fn staged_file(key: &Key) -> Option<RelPath> {
    let Key::Git(at, GitKey::Index(path)) = key else { return None };
    Some(at.join(path.as_bytes()))
}

/// Its files and branches, for people.
fn names_in(changes: &Delta) -> Vec<String> {
    let name = |(key, _): &(Key, _)| match key {
        Key::File(path) => Some(path.to_string()),
        Key::Git(at, key) => Some(format!("the commits on {}", key.branch_in_words(at)?)),
    };
    changes.iter().filter_map(name).collect()
}

fn writes_in(changes: &Delta, base: &Snapshot, by: Writer) -> Vec<(RelPath, Write)> {
    let write = |(key, after): &(Key, Option<Value>)| {
        let Key::File(path) = key else { return None };
        let before = base.get(key).cloned();
        let after = after.clone();
        Some((path.clone(), Write { before, after, by }))
    };
    changes.iter().filter_map(write).collect()
}
