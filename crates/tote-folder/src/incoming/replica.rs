//! A standby's copy, which nobody works in. A move lets what was changed on its target stand, but
//! here a takeover would pass that off as the chat's own work, and carry it home.

use serde::{Deserialize, Serialize};

use super::Incoming;
use super::meeting::Kinship;
use crate::error::Result;
use crate::notes::Note;
use crate::plan::{Meanwhile, Resolution};
use crate::records::Records;

/// While snapshots have been applied with no look for damage: how long the replica is known to have
/// been intact, in Unix seconds. A newer snapshot's time would hide what was changed before it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Unchecked(Option<i64>);

impl Note for Unchecked {
    const FILE: &str = "unchecked-1";
}

impl Records {
    /// A replica's file that has not changed since this time is as the snapshot `id` has it.
    pub(super) fn intact_until(&self, id: &str) -> Result<i64> {
        Ok(self.note::<Unchecked>()?.0.unwrap_or(i64::MAX).min(self.time_before(id)))
    }

    fn newest_intact_until(&self) -> Result<i64> {
        self.base_ids().first().map_or(Ok(0), |id| self.intact_until(id))
    }

    fn put_off_look(&self) -> Result<()> {
        let since = self.newest_intact_until()?;
        self.change_note(|unchecked: &mut Unchecked| unchecked.0 = Some(since))
    }

    /// What is no longer as the newest snapshot has it.
    pub fn altered(&self) -> Result<Vec<String>> {
        let Some(id) = self.base_ids().into_iter().next() else { return Ok(Vec::new()) };
        let since = self.intact_until(&id)?;
        let base = self.load(&id)?;
        let meanwhile = Meanwhile::read(&self.root, &base, since, Resolution::Stop, None)?.without(
            &self.note()?,
            &self.root,
            &base,
            true,
        );
        Ok(meanwhile.altered().iter().map(ToString::to_string).collect())
    }
}

impl Incoming {
    /// False for a replica that something else has changed since its last snapshot. Beginning again
    /// mends it.
    pub fn is_intact(&self) -> Result<bool> {
        if !self.placement.is_replica || self.kinship != Kinship::CommonBase {
            return Ok(true);
        }
        let root = self.root();
        let since = self.records.newest_intact_until()?;
        let meanwhile = Meanwhile::read(root, &self.base, since, Resolution::Stop, None)?;
        let altered = meanwhile.without(&self.records.note()?, root, &self.base, true).altered();
        if altered.is_empty() {
            self.records.change_note(|unchecked: &mut Unchecked| unchecked.0 = None)?;
        }
        Ok(altered.is_empty())
    }

    /// Comes before a checkpoint in place of [`Incoming::is_intact`], and leaves to the next look
    /// whatever this one would have found.
    pub fn put_off_look(&self) -> Result<()> {
        self.records.put_off_look()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::disk;
    use crate::snapshot::{Key, RelPath, Snapshot};

    #[test]
    fn an_edit_is_found_though_a_later_checkpoint_was_applied_without_a_look() {
        let folder = tempfile::tempdir().unwrap();
        let state = tempfile::tempdir().unwrap();
        let records = Records::new(state.path(), folder.path());
        let file = folder.path().join("a");
        fs::write(&file, "ours").unwrap();
        let value = disk::value_at(&file).unwrap().unwrap();
        let snapshot = Snapshot::from_iter([(Key::File(RelPath::default().join(b"a")), value)]);
        records.draft("checkpoint", &snapshot).unwrap();
        records.confirm("checkpoint").unwrap();

        fs::write(&file, "edit").unwrap();
        records.put_off_look().unwrap();
        let base = File::open(records.bases().unwrap().join("checkpoint")).unwrap();
        base.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();

        assert_eq!(records.altered().unwrap(), ["a"]);
    }
}
