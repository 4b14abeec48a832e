//! Freeing what past moves have left in a folder's records. None of it runs during a pause.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::apply::Journal;
use crate::disk;
use crate::error::Result;
use crate::kept::{APPLIES, EARLIER_AREAS, KEEP_FOR};
use crate::records::Records;
use crate::snapshot::{RelPath, Snapshot, files_in};

const BASES_KEPT: usize = 16;
/// When no chat is left in the folder.
const BASES_KEPT_UNUSED: usize = 4;
/// For a copy that failed to serve the next try.
const KEEP_STAGED_FOR: Duration = Duration::from_secs(24 * 3600);
/// On a disk with less than this left, a failed copy is not kept for the next try.
pub const PLENTY_BYTES: u64 = 1 << 30;

impl Records {
    /// Those of every folder that `state` knows.
    pub fn all(state: &Path) -> Vec<Records> {
        let roots =
            entries(state).into_iter().filter_map(|(dir, _)| fs::read(dir.join("root")).ok());
        roots.map(|root| Records::new(state, Path::new(OsStr::from_bytes(&root)))).collect()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// After a move: saves what a later merge needs, and drops old snapshots.
    pub fn tidy(&self) -> Result<()> {
        self.compact_kept()?;
        let Some(newest) = self.base_ids().into_iter().next() else { return Ok(()) };
        let base = self.load(&newest)?;
        self.note_ignored_if_outdated()?;
        self.prepare_for_merges()?;
        self.drop_blocks_not_in(&base)?;
        self.drop_bases_after(BASES_KEPT)
    }

    /// Drops what has grown old. No move into the folder may be under way.
    pub fn expire(&self) -> Result<()> {
        if self.has_open_journal()? {
            return Ok(());
        }
        self.file_leftover_steps()?;
        self.expire_kept()?;
        for (draft, changed) in entries(&self.drafts()) {
            if is_older(changed, KEEP_FOR) {
                disk::remove_tree(&draft)?;
            }
        }
        if self.staged()?.iter().all(|(_, changed)| is_older(*changed, KEEP_STAGED_FOR)) {
            self.discard_staged()?;
        }
        Ok(())
    }

    /// The folder's last chat is gone. The keep area stays for its seven days, and a few bases for
    /// the next chat. No move into the folder may be under way.
    pub fn release(&self) -> Result<()> {
        if self.has_open_journal()? {
            return Ok(());
        }
        self.discard_staged()?;
        self.drop_originals()?;
        self.drop_bases_after(BASES_KEPT_UNUSED)?;
        [self.blocks(), self.hashes()].iter().try_for_each(|path| disk::remove_tree(path))
    }

    /// Frees what a copy that failed has left. No move into the folder may be under way.
    pub fn discard_staged(&self) -> Result<()> {
        self.staged()?.iter().try_for_each(|(path, _)| disk::remove_tree(path))
    }

    fn staged(&self) -> Result<Vec<(PathBuf, SystemTime)>> {
        let mut staged = entries(&self.stage()?);
        let areas = || EARLIER_AREAS.iter().chain([&APPLIES]);
        staged.retain(|(path, _)| !areas().any(|area| path.ends_with(area)));
        Ok(staged)
    }

    fn drop_bases_after(&self, count: usize) -> Result<()> {
        let Some(bases) = self.bases() else { return Ok(()) };
        self.base_ids().iter().skip(count).try_for_each(|id| disk::remove_tree(&bases.join(id)))?;
        self.drop_unused_bulks()
    }

    fn drop_blocks_not_in(&self, base: &Snapshot) -> Result<()> {
        let in_use: BTreeSet<PathBuf> = files_in(base, &RelPath::default())
            .filter_map(|(_, value)| value.large_hash())
            .map(|hash| self.blocks().join(hash.to_string()))
            .collect();
        let mut unused = entries(&self.blocks())
            .into_iter()
            .filter(|(path, saved)| !in_use.contains(path) && is_older(*saved, KEEP_STAGED_FOR));
        unused.try_for_each(|(path, _)| disk::remove_tree(&path))
    }

    /// Its undo needs what it displaced.
    fn has_open_journal(&self) -> Result<bool> {
        let journals = Journal::unfinished(self.state())?;
        Ok(journals.iter().any(|journal| journal.root() == self.root))
    }
}

/// With when each last changed, from the newest back.
pub(crate) fn entries(dir: &Path) -> Vec<(PathBuf, SystemTime)> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut found: Vec<_> = all
        .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.modified().ok()?)))
        .collect();
    found.sort_by_key(|(_, changed)| std::cmp::Reverse(*changed));
    found
}

pub(crate) fn is_older(time: SystemTime, limit: Duration) -> bool {
    time.elapsed().is_ok_and(|age| age > limit)
}
