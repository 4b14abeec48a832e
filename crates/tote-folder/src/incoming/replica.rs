//! A standby's copy, which nobody works in. A move lets what was changed on its target stand, but
//! here a takeover would pass that off as the chat's own work, and carry it home.

use super::Incoming;
use super::meeting::Kinship;
use crate::error::Result;
use crate::plan::{Meanwhile, Resolution};
use crate::records::Records;

impl Records {
    /// What is no longer as the newest snapshot has it.
    pub fn altered(&self) -> Result<Vec<String>> {
        let Some(id) = self.base_ids().into_iter().next() else { return Ok(Vec::new()) };
        let (since, base) = (self.time_before(&id), self.load(&id)?);
        let meanwhile = Meanwhile::read(&self.root, &base, since, Resolution::Stop)?.without(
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
        let since = self.records.base_ids().first().map_or(0, |id| self.records.time_before(id));
        let meanwhile = Meanwhile::read(self.root(), &self.base, since, Resolution::Stop)?;
        Ok(meanwhile
            .without(&self.records.note()?, self.root(), &self.base, true)
            .altered()
            .is_empty())
    }
}
