//! What a source says of a round, beside its content.

use std::collections::BTreeSet;
use std::fs;

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{At, Result};
use crate::notes::Note;
use crate::records::Records;
use crate::scan::Scan;
use crate::snapshot::{Delta, Key, RelPath, Snapshot, files_in};

pub(crate) const MAX_NAMED: usize = 100;
/// Past this many, a warning may come a second time.
const MAX_TOLD: usize = 10_000;
/// Exists from when the person vouches for the folder's state until another machine has taken it.
const MEANT: &str = "meant";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remarks {
    pub left_behind: Vec<String>,
    news: Vec<News>,
    /// Mount points that have lost their volume, or all that was on it.
    pub(crate) emptied_volumes: Vec<RelPath>,
    /// The person has brought this state about, so it is no accident.
    pub(crate) is_meant: bool,
}

/// Something that the person is told once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum News {
    HeldBack(String),
    NamesTheOldPlace(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Told {
    due: BTreeSet<News>,
    /// Those of `due` that the latest round has carried.
    sent: Vec<News>,
    told: BTreeSet<News>,
}

impl Note for Told {
    const FILE: &str = "told-1";
}

/// The folders that have been seen to be mount points.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Volumes(BTreeSet<RelPath>);

impl Note for Volumes {
    const FILE: &str = "volumes-1";
}

impl Remarks {
    pub fn warnings(&self) -> Vec<String> {
        let mut held_back = Vec::new();
        let mut stale = Vec::new();
        for news in &self.news {
            match news {
                News::HeldBack(name) => held_back.push(name.as_str()),
                News::NamesTheOldPlace(name) => stale.push(name.as_str()),
            }
        }
        let sentences = [
            (
                "held back, since git has ignored them (`--include` or `git add` sends them)",
                held_back,
            ),
            ("these name the folder by its path on the machine that they came from", stale),
        ];
        let said = sentences.into_iter().filter(|(_, names)| !names.is_empty());
        said.map(|(what, names)| format!("{what}: {}", names.join(", "))).collect()
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// A volume that an earlier round found emptied is in no later delta.
    pub(crate) fn follow_with(&mut self, later: Remarks) {
        let earlier = std::mem::replace(self, later).emptied_volumes;
        self.emptied_volumes.extend(earlier);
        self.emptied_volumes.truncate(MAX_NAMED);
    }
}

impl Records {
    /// The person has chosen the folder's state, so the next machine does not take it for an
    /// accident.
    pub fn mark_as_meant(&self) -> Result<()> {
        let mark = self.dir.join(MEANT);
        disk::make_parent(&mark)?;
        fs::write(&mark, "").at(&mark)
    }

    /// Another machine has taken the last round, and the person has heard its warnings.
    pub fn mark_as_delivered(&self) -> Result<()> {
        disk::remove_tree(&self.dir.join(MEANT))?;
        self.change_note(|note: &mut Told| {
            if note.told.len() > MAX_TOLD {
                note.told.clear();
            }
            for news in std::mem::take(&mut note.sent) {
                note.due.remove(&news);
                note.told.insert(news);
            }
        })
    }

    pub(crate) fn note_held_back(&self, names: &[String]) -> Result<()> {
        self.add_news(names.iter().cloned().map(News::HeldBack).collect())
    }

    pub(crate) fn note_old_places(&self, names: Vec<String>) -> Result<()> {
        self.add_news(names.into_iter().map(News::NamesTheOldPlace).collect())
    }

    fn add_news(&self, all: Vec<News>) -> Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        self.change_note(|note: &mut Told| {
            note.due.extend(all.into_iter().take(MAX_NAMED).filter(|one| !note.told.contains(one)));
        })
    }

    pub(crate) fn note_volumes(&self, mounted: &[RelPath]) -> Result<()> {
        if mounted.is_empty() {
            return Ok(());
        }
        self.change_note(|volumes: &mut Volumes| volumes.0.extend(mounted.iter().cloned()))
    }

    /// For a round that sends `delta` of `scan`. Only a first round is a change to what the target
    /// is known to have taken.
    pub(crate) fn remarks(&self, scan: &Scan, delta: &Delta, is_first: bool) -> Result<Remarks> {
        let mut news = Vec::new();
        self.change_note(|note: &mut Told| {
            note.due.retain(|news| match news {
                // It may have been included or added since.
                News::HeldBack(name) => scan.left_behind.contains(name),
                News::NamesTheOldPlace(_) => true,
            });
            note.sent = note.due.iter().take(MAX_NAMED).cloned().collect();
            news = note.sent.clone();
        })?;
        Ok(Remarks {
            left_behind: scan.left_behind.iter().take(MAX_NAMED).cloned().collect(),
            news,
            emptied_volumes: self.emptied_volumes(delta, &scan.snapshot, is_first)?,
            is_meant: self.dir.join(MEANT).exists(),
        })
    }

    /// Forgets a volume that is gone, once its files are.
    fn emptied_volumes(
        &self,
        delta: &Delta,
        now: &Snapshot,
        may_forget: bool,
    ) -> Result<Vec<RelPath>> {
        let mut emptied = Vec::new();
        self.change_note(|volumes: &mut Volumes| {
            volumes.0.retain(|volume| {
                let is_mounted = disk::is_mount_point(&volume.under(&self.root));
                let loses_files = delta.iter().any(|(key, value)| {
                    value.is_none()
                        && matches!(key, Key::File(path) if path.strip(volume).is_some())
                });
                if loses_files && (!is_mounted || files_in(now, volume).next().is_none()) {
                    emptied.push(volume.clone());
                }
                is_mounted || loses_files || !may_forget
            });
        })?;
        Ok(emptied)
    }
}
