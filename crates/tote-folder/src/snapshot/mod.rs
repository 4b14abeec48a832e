//! A folder as one flat map, so that files, refs and index entries share one diff and one merge.

mod builder;
mod entry;
mod map;
mod path;

pub(crate) use builder::Builder;
pub(crate) use entry::{GitKey, IndexEntry, Key, Mode, Value};
pub(crate) use map::{Bulk, Snapshot};
pub use path::RelPath;
pub(crate) use path::is_dot_git;

/// The new value of each key, or None for one that goes.
pub(crate) type Delta = Vec<(Key, Option<Value>)>;

/// What turns `from` into `to`, in key order.
pub(crate) fn diff(from: &Snapshot, to: &Snapshot) -> Delta {
    let differences = from.differences(to).filter(|(_, old, new)| old != new);
    differences.map(|(key, _, new)| (key.clone(), new.cloned())).collect()
}

/// [`diff`], for those keys that may differ.
pub(crate) fn diff_at<'k>(
    from: &Snapshot,
    to: &Snapshot,
    keys: impl IntoIterator<Item = &'k Key>,
) -> Delta {
    keys.into_iter()
        .filter(|key| from.get(key) != to.get(key))
        .map(|key| (key.clone(), to.get(key).cloned()))
        .collect()
}

/// The files below `folder`.
pub(crate) fn files_in<'s>(
    snapshot: &'s Snapshot,
    folder: &RelPath,
) -> impl Iterator<Item = (&'s RelPath, &'s Value)> + use<'s> {
    let prefix = folder.join(b"");
    snapshot.starting_at(&Key::File(prefix.clone())).map_while(move |(key, value)| match key {
        Key::File(path) if path.as_bytes().starts_with(prefix.as_bytes()) => Some((path, value)),
        Key::File(_) | Key::Git(..) => None,
    })
}

/// The state and the index of the repository at `at`.
pub(crate) fn repo_entries<'s>(
    snapshot: &'s Snapshot,
    at: &'s RelPath,
) -> impl Iterator<Item = (&'s GitKey, &'s Value)> {
    snapshot.starting_at(&GitKey::Format.of(at)).map_while(move |(key, value)| match key {
        Key::Git(repo, key) if repo == at => Some((key, value)),
        Key::File(_) | Key::Git(..) => None,
    })
}

/// Found by jumping from one to the next, past their index entries.
pub(crate) fn repos_in(snapshot: &Snapshot) -> Vec<RelPath> {
    let first_from = |path: RelPath| {
        let (key, _) = snapshot.starting_at(&GitKey::Format.of(&path)).next()?;
        key.repo().cloned()
    };
    let first = first_from(RelPath::default());
    std::iter::successors(first, |repo| first_from(repo.with_ending("\0"))).collect()
}
