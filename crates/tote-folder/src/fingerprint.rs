//! One number for all of a folder's files, by which a state that it has had before is recognised.

use std::fs::{self, File};
use std::io::Write;

use crate::error::{At, Result};
use crate::records::Records;
use crate::snapshot::{Key, Snapshot, Value};

const FILE: &str = "states-1";
/// At this many, the older half is forgotten.
const MAX_STATES: usize = 20_000;
const BYTES: usize = size_of::<u128>();

/// A sum over the files, so that a change costs only the files that it touches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fingerprint(u128);

impl Fingerprint {
    pub(crate) fn of(snapshot: &Snapshot) -> Fingerprint {
        let bulk = snapshot.bulk();
        let Fingerprint(of_bulk) = *bulk.fingerprint.get_or_init(|| {
            let terms = bulk.entries.iter().map(|(key, value)| term(key, Some(value)));
            Fingerprint(terms.fold(0, u128::wrapping_add))
        });
        let changes = snapshot.changes();
        let terms = changes.map(|(key, old, new)| term(key, new).wrapping_sub(term(key, old)));
        Fingerprint(terms.fold(of_bulk, u128::wrapping_add))
    }
}

fn term(key: &Key, value: Option<&Value>) -> u128 {
    let (path, content): (_, &[u8]) = match (key, value) {
        (Key::File(path), Some(Value::File { hash, .. })) => (path, hash.as_bytes()),
        (Key::File(path), Some(Value::Link(target))) => (path, target),
        _ => return 0,
    };
    let hash = blake3::hash(&[path.as_bytes(), b"\0", content].concat());
    u128::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

impl Records {
    pub(crate) fn has_had(&self, state: Fingerprint) -> bool {
        let all = fs::read(self.dir.join(FILE)).unwrap_or_default();
        all.as_chunks::<BYTES>().0.contains(&state.0.to_le_bytes())
    }

    /// It is not synced: without it, one question goes unasked.
    pub(crate) fn note_state(&self, state: Fingerprint) -> Result<()> {
        let path = self.dir.join(FILE);
        let mut file = File::options().create(true).append(true).open(&path).at(&path)?;
        file.write_all(&state.0.to_le_bytes()).at(&path)?;
        if file.metadata().at(&path)?.len() >= (MAX_STATES * BYTES) as u64 {
            let all = fs::read(&path).at(&path)?;
            fs::write(&path, &all[all.len().saturating_sub(MAX_STATES / 2 * BYTES)..]).at(&path)?;
        }
        Ok(())
    }
}
