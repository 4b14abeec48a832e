//! IGNORED-STAYS: what git has ignored in a folder, remembered beyond the rules that said so.
//!
//! A scan records the ignored paths and the rules. The next one applies those rules once more,
//! which finds a file that was made under them and never seen while they held.

use std::collections::{BTreeMap, BTreeSet};

use blake3::Hash;
use serde::{Deserialize, Serialize};

use super::rules::{RuleFile, RuleFiles, RuleSource};
use super::{Includes, Scanner};
use crate::error::Result;
use crate::notes::Note;
use crate::records::Records;
use crate::snapshot::{RelPath, Value};

/// Past this many, the paths that no longer exist are forgotten.
const MAX_PATHS: usize = 50_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ignored {
    pub(super) paths: BTreeSet<RelPath>,
    /// As the last whole scan found them. None before the first.
    rules: Option<RuleFiles>,
    /// The versions of `.gitignore` that have been applied, by the hash of their text.
    applied: BTreeSet<[u8; 32]>,
    /// An apply has changed the rules since that scan.
    is_outdated: bool,
    /// Index entries that another machine has made for files here, which are not the person's
    /// consent.
    pub(super) foreign_entries: BTreeMap<RelPath, Value>,
}

impl Note for Ignored {
    const FILE: &str = "ignored-1";
}

/// What one scan adds to that.
#[derive(Default)]
pub(super) struct Findings {
    pub ignored: Vec<RelPath>,
    /// Paths that were ignored, and that git now tracks.
    pub released: Vec<RelPath>,
    pub applied: Vec<Hash>,
}

impl Ignored {
    /// What `source` said at the last scan, given what it says `now`.
    pub(super) fn rules_before<'a>(
        &'a self,
        source: &RuleSource,
        now: Option<&'a RuleFile>,
    ) -> Option<&'a RuleFile> {
        self.rules.as_ref().map_or(now, |rules| rules.get(source))
    }

    pub(super) fn has_applied(&self, text: &Hash) -> bool {
        self.applied.contains(text.as_bytes())
    }

    pub(super) fn covers(&self, path: &RelPath) -> bool {
        self.paths.contains(path) || path.parents().any(|folder| self.paths.contains(&folder))
    }

    /// `rules` are those of a whole scan.
    pub(super) fn add(&mut self, records: &Records, found: Findings, rules: Option<&RuleFiles>) {
        for path in &found.released {
            self.paths.remove(path);
            self.foreign_entries.remove(path);
        }
        self.paths.extend(found.ignored);
        self.applied.extend(found.applied.iter().map(Hash::as_bytes));
        if let Some(rules) = rules {
            self.rules = Some(rules.clone());
            self.is_outdated = false;
            if self.paths.len() > MAX_PATHS {
                self.paths.retain(|path| path.under(&records.root).symlink_metadata().is_ok());
            }
        }
    }
}

impl Records {
    /// Notes what git ignores in the folder now, so that it stays whatever becomes of the rules.
    pub fn note_ignored(&self) -> Result<()> {
        Scanner::new(self, &Includes::default())?.survey()
    }

    pub(crate) fn note_ignored_if_outdated(&self) -> Result<()> {
        let known: Ignored = self.note()?;
        if known.rules.is_none() || known.is_outdated { self.note_ignored() } else { Ok(()) }
    }

    /// Comes before an apply that changes the rules.
    pub(crate) fn prepare_for_new_rules(&self) -> Result<()> {
        self.note_ignored()?;
        self.change_note(|known: &mut Ignored| known.is_outdated = true)
    }

    /// Comes before an apply that changes these index entries and leaves their files as they are
    /// here. Each has its path, whether it is new, and its value.
    pub(crate) fn note_foreign_entries(&self, entries: Vec<(RelPath, bool, Value)>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.change_note(|known: &mut Ignored| {
            for (path, is_new, entry) in entries {
                if is_new || known.foreign_entries.contains_key(&path) {
                    known.foreign_entries.insert(path, entry);
                }
            }
        })
    }
}
