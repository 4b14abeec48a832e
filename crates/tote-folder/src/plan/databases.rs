//! A database and its journal are judged as one file. One side's journal would ruin the other's
//! pages.

use std::collections::BTreeSet;

use super::{Changes, Planner, Resolution};
use crate::database;
use crate::error::Result;
use crate::snapshot::{Key, RelPath, Value};

impl Planner<'_> {
    pub(super) fn judge_databases(&mut self, changes: &mut Changes) -> Result<()> {
        let candidates = changes.iter().filter_map(|(key, theirs)| match key {
            Key::File(path) => database::candidate(path, theirs.as_ref().or(self.base.get(key))),
            Key::Git(..) => None,
        });
        for main in BTreeSet::from_iter(candidates) {
            if self.broken_parent(&main)?.is_none() && database::is_at(&main.under(self.sides.root))
            {
                self.judge_database(&main, changes)?;
            }
        }
        Ok(())
    }

    fn judge_database(&mut self, main: &RelPath, changes: &mut Changes) -> Result<()> {
        let paths = database::parts(main);
        let keys = paths.clone().map(Key::File);
        let on_disk = paths.iter().map(|path| self.on_disk(path)).collect::<Result<Vec<_>>>()?;
        let parts =
            || paths.iter().zip(&keys).zip(on_disk.iter().map(|ours| unless_empty(ours.as_ref())));
        let is_untouched = parts().all(|((path, key), ours)| {
            let base = self.base.get(key);
            unless_empty(base) == ours
                || self.sides.yielding.covers(path, [base, ours], self.sides.is_replica)
        });
        let is_theirs =
            parts().all(|((_, key), ours)| unless_empty(self.sides.theirs.get(key)) == ours);
        let theirs = keys.clone().map(|key| self.sides.theirs.get(&key).cloned());
        for key in keys.iter().chain([&Key::File(database::shared_memory(main))]) {
            changes.remove(key);
        }
        if is_theirs {
            return Ok(());
        } else if !is_untouched {
            self.plan.conflicts.push(main.to_string());
            let they_win = match self.sides.resolution {
                Resolution::Theirs => true,
                Resolution::Merge => theirs[0].is_some(),
                Resolution::Ours | Resolution::Stop => false,
            };
            if !they_win {
                let losers = paths.into_iter().zip(theirs);
                self.plan.losers.extend(losers.filter_map(|(path, value)| Some((path, value?))));
                return Ok(());
            }
        }
        for ((path, ours), theirs) in paths.into_iter().zip(on_disk).zip(theirs) {
            if ours != theirs {
                self.change(path, ours, theirs, None)?;
            }
        }
        // It describes the log that gives way, to a program that may still have it open.
        let shared_memory = database::shared_memory(main);
        match self.on_disk(&shared_memory)? {
            Some(old) => self.change(shared_memory, Some(old), None, None),
            None => Ok(()),
        }
    }
}

/// A reader leaves an empty log, which says nothing.
fn unless_empty(value: Option<&Value>) -> Option<&Value> {
    value.filter(|value| !matches!(value, Value::File { size: 0, .. }))
}
