//! Collecting a snapshot that is likely to be much like another, without a second copy of all that
//! they have in common.

use std::sync::Arc;

use super::{Bulk, Delta, Key, Snapshot, Value};

#[derive(Default)]
pub(crate) struct Builder {
    bulk: Arc<Bulk>,
    /// For each entry of the bulk.
    has_come: Vec<bool>,
    /// Entries mostly come in order, so this one of the bulk is tried first.
    next: usize,
    others: Delta,
    count: usize,
}

impl Builder {
    pub(crate) fn like(other: &Snapshot) -> Builder {
        let bulk = other.bulk().clone();
        Builder { has_come: vec![false; bulk.entries.len()], bulk, ..Builder::default() }
    }

    /// How many entries have come.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn push(&mut self, key: Key, value: Value) {
        self.count += 1;
        let position = match self.bulk.entries.get(self.next) {
            Some((next, _)) if *next == key => Ok(self.next),
            Some(_) | None => self.bulk.position(&key),
        };
        if let Ok(position) = position {
            self.next = position + 1;
            if self.bulk.entries[position].1.is_exactly(&value) {
                self.has_come[position] = true;
                return;
            }
        }
        self.others.push((key, Some(value)));
    }

    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = (Key, Value)>) {
        for (key, value) in entries {
            self.push(key, value);
        }
    }

    pub(crate) fn finish(mut self) -> Snapshot {
        let entries = self.bulk.entries.iter().zip(self.has_come);
        let gone = entries.filter(|(_, has_come)| !has_come).map(|((key, _), _)| key.clone());
        // A key that has come with another value is among both, and the later counts.
        self.others.splice(..0, gone.map(|key| (key, None)));
        Snapshot::of_bulk(self.bulk).patched(self.others)
    }
}
