//! Which changes to a folder's repositories are an agent's, of those since its last checkpoint.
//!
//! NO-LOST-FILE: a checkout shares its refs with the repository's other worktrees, and the person
//! can make a ref without touching the checkout. So each ref is judged by itself.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::SystemTime;

use bstr::{BStr, BString, ByteSlice};

use super::{LastRun, has_word, last_changed};
use crate::error::Result;
use crate::git::{Dirs, Repo};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, repos_in};

const GIT_WRITES: [&str; 16] = [
    "add",
    "am",
    "branch",
    "checkout",
    "cherry-pick",
    "commit",
    "merge",
    "mv",
    "pull",
    "rebase",
    "reset",
    "restore",
    "revert",
    "rm",
    "stash",
    "switch",
];
const STASH: &str = "refs/stash";

/// `changes` lead from `base` to the folder `root` as it is now.
pub(super) fn made_in(
    run: &LastRun,
    root: &Path,
    base: &Snapshot,
    changes: &Delta,
) -> Result<BTreeSet<Key>> {
    let mut made = BTreeSet::new();
    if !run.commands.iter().any(|command| changes_a_repository(command)) {
        return Ok(made);
    }
    let branches_before = checked_out_in(base);
    let branches_now = checked_out_in(&base.patched(changes.clone()));
    for at in BTreeSet::from_iter(changes.iter().filter_map(|(key, _)| key.repo())) {
        let folder = at.under(root);
        let keys = changes.iter().map(|(key, _)| key).filter(|key| key.repo() == Some(at));
        let Some(repo) = Repo::at(&folder) else {
            made.extend(keys.filter(|_| last_changed(&folder.join(".git")) <= run.until).cloned());
            continue;
        };
        let dirs = repo.dirs()?;
        if head_last_moved(&dirs) > run.until {
            continue;
        }
        let in_use = repo.branches_in_use(None)?;
        let staged = repo.staged()?;
        let is_its_ref = |name: &BStr| {
            let name = BString::from(name);
            let is_its_branch = branches_now.contains(&name)
                || (!in_use.contains(&name)
                    && (branches_before.contains(&name) || may_have_meant(run, name.as_bstr())));
            is_its_branch && ref_last_moved(&dirs, name.as_bstr()) <= run.until
        };
        let has_a_later_index = last_changed(&dirs.own.join("index")) > run.until;
        let is_staged_since = |path: &RelPath| {
            let is_unexplained =
                || !run.names(path) || last_changed(&path.under(&folder)) > run.until;
            has_a_later_index && staged.contains(path) && is_unexplained()
        };
        let is_its = |key: &&Key| match key {
            Key::Git(_, GitKey::Ref(name)) => name == "HEAD" || is_its_ref(name.as_bstr()),
            Key::Git(_, GitKey::Stash) => is_its_ref(STASH.into()),
            Key::Git(_, GitKey::Index(path)) => !is_staged_since(path),
            Key::Git(_, GitKey::Format | GitKey::Operation) => true,
            Key::Git(_, GitKey::Config(_) | GitKey::Meta(_)) | Key::File(_) => false,
        };
        made.extend(keys.filter(is_its).cloned());
    }
    Ok(made)
}

fn changes_a_repository(command: &str) -> bool {
    let has = |word: &&str| has_word(command, word);
    has(&"jj") || (has(&"git") && GIT_WRITES.iter().any(has))
}

/// A branch, a tag or the stash has to be named. Other refs change as a command's side effect.
fn may_have_meant(run: &LastRun, name: &BStr) -> bool {
    let name = name.to_str_lossy();
    let short = ["refs/heads/", "refs/tags/"].iter().find_map(|kind| name.strip_prefix(kind));
    let word = short.or((name == STASH).then_some("stash"));
    word.is_none_or(|word| run.commands.iter().any(|command| has_word(command, word)))
}

fn checked_out_in(snapshot: &Snapshot) -> HashSet<BString> {
    let branch_of = |at: RelPath| match snapshot.get(&GitKey::head().of(&at))? {
        Value::Text(head) => head.strip_prefix(b"ref: ").map(BString::from),
        _ => None,
    };
    repos_in(snapshot).into_iter().filter_map(branch_of).collect()
}

fn head_last_moved(Dirs { own, .. }: &Dirs) -> SystemTime {
    let table = own.join("reftable/tables.list");
    last_changed(&if table.exists() { table } else { own.join("logs/HEAD") })
}

/// Or a later time: a reftable has one for all refs, and a packed ref has that of its folder.
fn ref_last_moved(Dirs { common, .. }: &Dirs, name: &BStr) -> SystemTime {
    let table = common.join("reftable/tables.list");
    last_changed(&if table.exists() { table } else { common.join(name.to_path_lossy()) })
}
