//! A base for two folders that have no snapshot in common.

use std::path::Path;

use bstr::ByteSlice;

use super::checkout::points_to;
use crate::error::Result;
use crate::git::Repo;
use crate::snapshot::{GitKey, Key, Snapshot, Value, repos_in};

/// Whatever this checkout could get back from its own commits.
pub(crate) fn clean_part(root: &Path, ours: &Snapshot) -> Result<Snapshot> {
    let mut clean = Vec::new();
    for (key, _) in ours.iter().filter(|(key, _)| matches!(key, Key::Git(_, GitKey::Format))) {
        let Key::Git(at, _) = key else { continue };
        let Some(repo) = Repo::at(&at.under(root)) else { continue };
        let staged = repo.staged()?;
        let unstaged = repo.unstaged()?;
        let mut keep = |key: Key| clean.extend(ours.get(&key).cloned().map(|value| (key, value)));
        for (path, value) in repo.index()?.into_iter().filter(|(path, _)| !staged.contains(path)) {
            if !unstaged.contains(&path) && !value.is_unwatched() {
                keep(Key::File(at.join(path.as_bytes())));
            }
            keep(Key::Git(at.clone(), GitKey::Index(path)));
        }
        let head = Key::Git(at.clone(), GitKey::Ref("HEAD".into()));
        let reachable = || {
            repo.run(&["for-each-ref", "--count=1", "--contains=HEAD"])
                .is_ok_and(|refs| !refs.is_empty())
        };
        if !ours.contains_key(&Key::Git(at.clone(), GitKey::Operation))
            && (points_to(ours.get(&head)).is_some() || reachable())
        {
            keep(head);
        }
    }
    Ok(Snapshot::from_iter(clean))
}

/// A clean checkout stands in for a base only against another copy of the same history. Against
/// anything else, all its files would look deleted. Returns whether the two share any history.
pub(crate) fn drop_unrelated(root: &Path, base: &mut Snapshot, theirs: &Snapshot) -> Result<bool> {
    let mut any_related = false;
    for at in repos_in(base) {
        let value = |name: &[u8]| theirs.get(&Key::Git(at.clone(), GitKey::Ref(name.into())));
        let head = points_to(value(b"HEAD")).map_or(value(b"HEAD"), value);
        let related = match (head, Repo::at(&at.under(root))) {
            (Some(Value::Text(id)), Some(repo)) => {
                repo.ask(&["merge-base", "--end-of-options", "HEAD", &id.to_str_lossy()])?.is_some()
            }
            _ => false,
        };
        any_related |= related;
        base.retain(|key| {
            related
                || match key {
                    Key::File(path) => path.strip(&at).is_none(),
                    Key::Git(repo, _) => *repo != at,
                }
        });
    }
    Ok(any_related)
}
