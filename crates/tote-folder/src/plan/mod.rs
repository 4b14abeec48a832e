//! The three-way comparison. It looks at the disk and changes nothing.
//!
//! For each file, ref and index entry: if theirs equals the base or ours, leave it; if ours equals
//! the base, take theirs; otherwise it is a conflict. What is checked out is judged first, as a whole.

mod checkout;
mod files;
mod meanwhile;
mod repo;
mod stand_in;
mod worktrees;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub(crate) use checkout::name_of_head;
pub(crate) use meanwhile::Meanwhile;
use serde::{Deserialize, Serialize};
pub(crate) use stand_in::{clean_part, drop_unrelated};

use crate::error::{Error, Result};
use crate::git::{Setup, State};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, diff_at};

/// The way out of a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Stop,
    /// Merge lines; where that cannot be done, what came wins over all but a deletion.
    Merge,
    Theirs,
    Ours,
}

#[derive(Clone, Debug)]
pub(crate) struct FileChange {
    pub path: RelPath,
    /// What is there now. `Dir` stands for a folder with all that is left in it.
    pub old: Option<Value>,
    pub new: Option<Value>,
    /// `new` is to be merged with `old`.
    pub merge: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GitChange {
    pub key: GitKey,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// Deletions, then the rest.
    pub files: Vec<FileChange>,
    /// Folders to remove if they end up empty.
    pub prune: Vec<RelPath>,
    pub git: BTreeMap<RelPath, Vec<GitChange>>,
    /// Files that came and lost a conflict.
    pub losers: Vec<(RelPath, Value)>,
    /// Index entries that lost a conflict: the repository, the path in it, and the blob.
    pub staged_losers: Vec<(RelPath, RelPath, String)>,
    /// Git settings that stay different here. They go into this machine's record of the move, or
    /// they would look like edits on the way back.
    pub own_settings: Delta,
    pub conflicts: Vec<String>,
    pub warnings: Vec<String>,
}

pub(crate) struct Sides<'a> {
    pub root: &'a Path,
    pub base: &'a Snapshot,
    pub theirs: &'a Snapshot,
    /// Where those two may differ.
    pub touched: &'a BTreeSet<Key>,
    pub meanwhile: &'a Meanwhile,
    pub setups: &'a [Setup],
    /// The base was made up from what is clean here, so it says nothing about refs.
    pub first_meeting: bool,
    pub resolution: Resolution,
    /// The source's name and the target's, for the refs that keep a loser's commits.
    pub machines: &'a [String; 2],
}

/// Their value of each key that is to be judged.
type Changes = BTreeMap<Key, Option<Value>>;

pub(crate) fn plan(sides: &Sides) -> Result<Plan> {
    let mut planner = Planner {
        sides,
        base: Cow::Borrowed(sides.base),
        plan: Plan::default(),
        states: HashMap::new(),
        following: BTreeSet::new(),
        contested: BTreeSet::new(),
        shared: HashMap::new(),
        leaving: BTreeSet::new(),
        inodes: BTreeSet::new(),
        folders: HashMap::new(),
    };
    let mut changes = Changes::from_iter(diff_at(sides.base, sides.theirs, sides.touched));
    let changed_repos: BTreeSet<RelPath> = changes.keys().filter_map(Key::repo).cloned().collect();
    changed_repos.iter().try_for_each(|at| planner.choose_checkout(at, &mut changes))?;

    let (mut files, mut repos) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (key, theirs) in changes {
        match key {
            Key::File(path) => files.push((path, theirs)),
            Key::Git(repo, key) => repos.entry(repo).or_default().push((key, theirs)),
        }
    }
    // That looks like a folder that somebody has cleared away, and not like a chat's work.
    let top = RelPath::default();
    let format = GitKey::Format.of(&top);
    let has_lost_its_repo = sides.base.contains_key(&format) && !sides.theirs.contains_key(&format);
    if has_lost_its_repo
        && files.iter().any(|(_, theirs)| theirs.is_none())
        && planner.find_repo(&top)?.is_some()
    {
        planner.plan.conflicts.push(format.to_string());
        files.retain(|(_, theirs)| theirs.is_some() || sides.resolution == Resolution::Theirs);
    }
    let gone = files.iter().filter(|(_, theirs)| theirs.is_none()).map(|(path, _)| path);
    planner.plan.prune = planner.vanished_folders(gone);
    let (kept, deleted): (Vec<_>, Vec<_>) = repos
        .into_iter()
        .partition(|(at, _)| sides.theirs.contains_key(&Key::Git(at.clone(), GitKey::Format)));
    deleted.iter().try_for_each(|(at, _)| planner.deleted_repo(at))?;
    files.sort_by_key(|(_, theirs)| theirs.is_some());
    files.into_iter().try_for_each(|(path, theirs)| planner.file(path, theirs))?;
    kept.into_iter().try_for_each(|(at, changes)| planner.repo(at, changes))?;

    let mut plan = planner.plan;
    plan.conflicts.sort();
    plan.conflicts.dedup();
    match sides.resolution {
        Resolution::Stop if !plan.conflicts.is_empty() => Err(Error::Conflict(plan.conflicts)),
        _ => Ok(plan),
    }
}

struct Planner<'a> {
    sides: &'a Sides<'a>,
    /// Where a checkout follows the chat's, it has what our own commits made of the files.
    base: Cow<'a, Snapshot>,
    plan: Plan,
    /// Of the repositories that have been read.
    states: HashMap<RelPath, State>,
    /// The repositories whose checkout follows the chat's.
    following: BTreeSet<RelPath>,
    /// Parts of a checkout that is in conflict. They go with the side that wins it.
    contested: BTreeSet<Key>,
    /// By common git directory, what is planned for the refs that its worktrees share.
    shared: HashMap<PathBuf, Vec<GitChange>>,
    /// Paths that the plan clears, and their inodes.
    leaving: BTreeSet<RelPath>,
    inodes: BTreeSet<u64>,
    folders: HashMap<RelPath, files::Parent>,
}
