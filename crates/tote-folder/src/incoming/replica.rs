//! A standby's copy, which nobody works in. A move lets what was changed on its target stand, but
//! here a takeover would pass that off as the chat's own work, and carry it home.

use std::time::{SystemTime, UNIX_EPOCH};

use super::Incoming;
use super::meeting::Kinship;
use crate::error::Result;
use crate::plan::{Meanwhile, Resolution};
use crate::records::Records;

impl Records {
    /// What is no longer as the newest snapshot has it.
    pub fn altered(&self) -> Result<Vec<String>> {
        let Some(id) = self.base_ids().into_iter().next() else { return Ok(Vec::new()) };
        let since = self.time_of(&id);
        let meanwhile = Meanwhile::read(&self.root, &self.load(&id)?, since, Resolution::Stop)?;
        Ok(meanwhile.altered().iter().map(ToString::to_string).collect())
    }
}

impl Incoming {
    /// False for a replica that something else has changed since the last look. Beginning again mends it.
    pub fn is_intact(&mut self) -> Result<bool> {
        if !self.placement.is_replica || self.kinship != Kinship::CommonBase {
            return Ok(true);
        }
        let since = std::mem::replace(&mut self.looked_at, unix_seconds());
        let meanwhile = Meanwhile::read(self.root(), &self.base, since, Resolution::Stop)?;
        Ok(meanwhile.altered().is_empty())
    }
}

/// A little early, since files are stamped by a coarser clock.
pub(super) fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64 - 1
}
