//! The map itself. A copy holds several snapshots of one folder, which differ in a few entries of
//! up to millions. So they share the bulk of their entries, in memory and on disk, and to clone,
//! compare or store one costs only as much as its changes to that.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use itertools::{Either, EitherOrBoth, Itertools};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Delta, Key, Value};
use crate::fingerprint::Fingerprint;

/// A snapshot gets a bulk of its own once its changes are more than so many, and more than one in
/// so many of its entries.
const FEW_CHANGES: usize = 256;
const CHANGES_ONE_IN: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    bulk: Arc<Bulk>,
    changes: BTreeMap<Key, Option<Value>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Bulk {
    /// In key order.
    pub entries: Vec<(Key, Value)>,
    /// The hash of its bytes, once it has been stored.
    #[serde(skip)]
    pub name: OnceLock<blake3::Hash>,
    #[serde(skip)]
    pub fingerprint: OnceLock<Fingerprint>,
}

/// A key, with its old and its new value.
type Difference<'s> = (&'s Key, Option<&'s Value>, Option<&'s Value>);

impl Bulk {
    pub(super) fn position(&self, key: &Key) -> Result<usize, usize> {
        self.entries.binary_search_by(|(other, _)| other.cmp(key))
    }

    fn get_key_value(&self, key: &Key) -> Option<(&Key, &Value)> {
        let (key, value) = &self.entries[self.position(key).ok()?];
        Some((key, value))
    }

    fn get(&self, key: &Key) -> Option<&Value> {
        self.get_key_value(key).map(|(_, value)| value)
    }
}

impl Snapshot {
    pub(crate) fn new() -> Snapshot {
        Snapshot::default()
    }

    pub(crate) fn of_bulk(bulk: Arc<Bulk>) -> Snapshot {
        Snapshot { bulk, changes: BTreeMap::new() }
    }

    pub(crate) fn bulk(&self) -> &Arc<Bulk> {
        &self.bulk
    }

    pub(crate) fn shares_bulk_with(&self, other: &Snapshot) -> bool {
        Arc::ptr_eq(&self.bulk, &other.bulk)
            || (self.bulk.entries.is_empty() && other.bulk.entries.is_empty())
    }

    /// It has no more entries than this, and seldom much fewer.
    pub(crate) fn size(&self) -> usize {
        self.bulk.entries.len() + self.changes.len()
    }

    pub(crate) fn get_key_value(&self, key: &Key) -> Option<(&Key, &Value)> {
        match self.changes.get_key_value(key) {
            Some((key, changed)) => Some((key, changed.as_ref()?)),
            None => self.bulk.get_key_value(key),
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Value> {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub(crate) fn contains_key(&self, key: &Key) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.starting_at(&Key::File(Default::default()))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.iter().map(|(key, _)| key)
    }

    pub(super) fn starting_at<'s>(
        &'s self,
        first: &Key,
    ) -> impl Iterator<Item = (&'s Key, &'s Value)> + use<'s> {
        let (Ok(start) | Err(start)) = self.bulk.position(first);
        let changes = self.changes.range(first..);
        let both = self.bulk.entries[start..].iter().merge_join_by(changes, |a, b| a.0.cmp(b.0));
        both.filter_map(|entry| match entry {
            EitherOrBoth::Left((key, value)) => Some((key, value)),
            EitherOrBoth::Right((key, changed)) | EitherOrBoth::Both(_, (key, changed)) => {
                Some((key, changed.as_ref()?))
            }
        })
    }

    /// Where `new` is not exactly the same, in key order.
    pub(crate) fn differences<'s>(
        &'s self,
        new: &'s Snapshot,
    ) -> impl Iterator<Item = Difference<'s>> {
        let candidates = if self.shares_bulk_with(new) {
            let keys = self.changes.keys().merge(new.changes.keys()).dedup();
            Either::Left(keys.map(|key| (key, self.get(key), new.get(key))))
        } else {
            let both = self.iter().merge_join_by(new.iter(), |a, b| a.0.cmp(b.0));
            Either::Right(both.map(|entry| match entry {
                EitherOrBoth::Left((key, old)) => (key, Some(old), None),
                EitherOrBoth::Right((key, new)) => (key, None, Some(new)),
                EitherOrBoth::Both((key, old), (_, new)) => (key, Some(old), Some(new)),
            }))
        };
        candidates.filter(|(_, old, new)| !are_identical(*old, *new))
    }

    /// Where it differs from its bulk.
    pub(crate) fn changes(&self) -> impl Iterator<Item = Difference<'_>> {
        self.changes.iter().map(|(key, new)| (key, self.bulk.get(key), new.as_ref()))
    }

    pub(crate) fn insert(&mut self, key: Key, value: Value) {
        self.set(key, Some(value));
    }

    fn set(&mut self, key: Key, value: Option<Value>) {
        if are_identical(self.bulk.get(&key), value.as_ref()) {
            self.changes.remove(&key);
        } else {
            self.changes.insert(key, value);
        }
    }

    /// Of two changes to one key, the later counts.
    pub(crate) fn patch(&mut self, delta: Delta) {
        if self.can_hold(delta.len()) {
            for (key, value) in delta {
                self.set(key, value);
            }
            if self.can_hold(self.changes.len()) {
                return;
            }
        } else {
            self.changes.append(&mut BTreeMap::from_iter(delta));
        }
        let mut entries = Vec::with_capacity(self.size());
        let changes = std::mem::take(&mut self.changes);
        let both = self.bulk.entries.iter().merge_join_by(changes, |a, b| a.0.cmp(&b.0));
        entries.extend(both.filter_map(|entry| match entry {
            EitherOrBoth::Left(entry) => Some(entry.clone()),
            EitherOrBoth::Right((key, changed)) | EitherOrBoth::Both(_, (key, changed)) => {
                Some((key, changed?))
            }
        }));
        self.bulk = Arc::new(Bulk { entries, ..Bulk::default() });
    }

    fn can_hold(&self, changes: usize) -> bool {
        changes <= FEW_CHANGES.max(self.bulk.entries.len() / CHANGES_ONE_IN)
    }

    pub(crate) fn patched(&self, delta: Delta) -> Snapshot {
        let mut patched = self.clone();
        patched.patch(delta);
        patched
    }

    pub(crate) fn retain(&mut self, stays: impl Fn(&Key) -> bool) {
        self.patch(self.keys().filter(|key| !stays(key)).map(|key| (key.clone(), None)).collect());
    }

    /// Changes nothing that it says, and frees its own bulk if `other` is much like it.
    pub(crate) fn share_bulk_with(&mut self, other: &Snapshot) {
        if !self.shares_bulk_with(other) {
            let changes = other.differences(self).map(|(key, _, new)| (key.clone(), new.cloned()));
            *self = other.patched(changes.collect());
        }
    }
}

fn are_identical(one: Option<&Value>, other: Option<&Value>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.is_exactly(other),
        _ => one == other,
    }
}

impl FromIterator<(Key, Value)> for Snapshot {
    fn from_iter<I: IntoIterator<Item = (Key, Value)>>(entries: I) -> Snapshot {
        Snapshot::new().patched(entries.into_iter().map(|(key, new)| (key, Some(new))).collect())
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.iter()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Snapshot, D::Error> {
        Vec::deserialize(deserializer).map(Snapshot::from_iter)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Records;
    use crate::snapshot::{Builder, Mode, RelPath, diff};

    fn some_changes(random: &mut fastrand::Rng) -> Delta {
        let count = if random.u8(..8) == 0 { 900 } else { 60 };
        let change = |_| {
            let path = RelPath::default().join(random.u32(..2000).to_string().as_bytes());
            let hash = blake3::hash(&[random.u8(..2)]);
            let mode = Mode(0o600 + random.u32(..2));
            (Key::File(path), (random.u8(..4) > 0).then_some(Value::File { hash, size: 1, mode }))
        };
        (0..count).map(change).collect()
    }

    /// Its text has every permission bit.
    fn text(map: &impl fmt::Debug) -> String {
        format!("{map:?}")
    }

    #[test]
    fn a_snapshot_says_what_a_plain_map_would_however_it_is_changed_rebuilt_and_stored() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::new(&folder.path().join("state"), folder.path());
        let mut random = fastrand::Rng::with_seed(1);
        let mut snapshot = Snapshot::new();
        let mut plain = BTreeMap::new();
        let mut draft = records.draft("0", &snapshot).unwrap();
        for step in 1..=40 {
            let before = snapshot.clone();
            let plain_before = plain.clone();
            let changes = some_changes(&mut random);
            for (key, value) in changes.clone() {
                plain.remove(&key);
                plain.extend(value.map(|value| (key, value)));
            }
            snapshot.patch(changes);
            assert_eq!(text(&snapshot), text(&plain));

            let keys = plain.keys().merge(plain_before.keys()).dedup();
            let changed = keys.filter(|key| plain.get(key) != plain_before.get(key));
            assert!(diff(&before, &snapshot).iter().map(|(key, _)| key).eq(changed));

            let mut builder = Builder::like(&before);
            builder.extend(plain.clone().into_iter().rev());
            let mut rebuilt = builder.finish();
            assert_eq!(text(&rebuilt), text(&plain));
            rebuilt.share_bulk_with(&snapshot);
            assert_eq!(text(&rebuilt), text(&plain));

            let afresh = Snapshot::from_iter(plain.clone());
            assert!(Fingerprint::of(&snapshot) == Fingerprint::of(&afresh));

            draft.save(&snapshot).unwrap();
            if step % 5 == 0 {
                let id = (step - 5).to_string();
                records.confirm(&id).unwrap();
                assert_eq!(text(&records.load(&id).unwrap()), text(&plain));
                draft = records.draft(&step.to_string(), &snapshot).unwrap();
            }
        }
    }
}
