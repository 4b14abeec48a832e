//! One number for all of a folder's files, by which a state that it has had before is recognised.

use std::fs::{self, File};
use std::io::Write;

use crate::error::{At, Result};
use crate::records::Records;
use crate::snapshot::{Delta, Key, RelPath, Snapshot, Value, files_in};

const FILE: &str = "states-1";
/// At this many, the older half is forgotten.
const MAX_STATES: usize = 20_000;
const BYTES: usize = size_of::<u128>();

/// A sum over the files, so that a change costs only the files that it touches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fingerprint(u128);

impl Fingerprint {
    pub(crate) fn of(snapshot: &Snapshot) -> Fingerprint {
        let files = files_in(snapshot, &RelPath::default());
        Fingerprint(files.map(|(path, value)| term(path, Some(value))).fold(0, u128::wrapping_add))
    }

    /// Applies `delta` to the snapshot that this is the fingerprint of.
    pub(crate) fn patch(&mut self, snapshot: &mut Snapshot, delta: Delta) {
        for (key, new) in delta {
            if let Key::File(path) = &key {
                let (old, new) = (term(path, snapshot.get(&key)), term(path, new.as_ref()));
                self.0 = self.0.wrapping_sub(old).wrapping_add(new);
            }
            match new {
                Some(value) => snapshot.insert(key, value),
                None => snapshot.remove(&key),
            };
        }
    }
}

fn term(path: &RelPath, value: Option<&Value>) -> u128 {
    let content: &[u8] = match value {
        Some(Value::File { hash, .. }) => hash.as_bytes(),
        Some(Value::Link(target)) => target,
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
