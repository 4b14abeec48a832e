//! The three-way comparison. It looks at the disk and changes nothing.
//!
//! For each file, ref and index entry: if theirs equals the base or ours, leave it; if ours equals
//! the base, take theirs; otherwise it is a conflict. What is checked out is judged first, as a
//! whole.

mod accident;
mod checkout;
mod databases;
mod files;
mod meanwhile;
mod merge;
mod repo;
mod stand_in;
mod worktrees;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use accident::Accident;
pub(crate) use accident::Signs;
pub(crate) use checkout::name_of_head;
pub(crate) use meanwhile::Meanwhile;
pub(crate) use repo::merged_stashes;
use serde::{Deserialize, Serialize};
pub(crate) use stand_in::{clean_part, drop_unrelated};

use crate::error::{Error, Result};
use crate::git::{Clashes, Losses, Setup, State};
use crate::snapshot::{Delta, GitKey, Key, RelPath, Snapshot, Value, diff_at};
use crate::yielding::Yielding;

/// The way out of a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Stop,
    /// Merge commits and lines; where that cannot be done, what came wins over all but a deletion.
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
    pub merge: Option<Clashes>,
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
    pub losses: Vec<(RelPath, Losses)>,
    /// What repositories keep of linked worktrees that have been deleted.
    pub worktree_entries: Vec<PathBuf>,
    /// The contents of files that git has merged.
    pub merged_contents: Vec<Vec<u8>>,
    /// A sentence for each branch whose commits have been merged.
    pub merges: Vec<String>,
    /// Files that came and lost a conflict.
    pub losers: Vec<(RelPath, Value)>,
    /// Index entries that lost a conflict: the repository, the path in it, and the blob.
    pub staged_losers: Vec<(RelPath, RelPath, String)>,
    /// Git settings that stay different here. They go into this machine's record of the move, or
    /// they would look like edits on the way back.
    pub own_settings: Delta,
    pub conflicts: Vec<String>,
    /// An accident has come, and the user has chosen this side's files.
    pub overrules_an_accident: bool,
    pub warnings: Vec<String>,
}

pub(crate) struct Sides<'a> {
    pub root: &'a Path,
    /// Where the folder will be. It differs from `root` while a new one is being built.
    pub place: &'a Path,
    pub base: &'a Snapshot,
    pub theirs: &'a Snapshot,
    /// Where those two may differ.
    pub touched: &'a BTreeSet<Key>,
    pub meanwhile: &'a Meanwhile,
    pub yielding: &'a Yielding,
    pub is_replica: bool,
    pub setups: &'a [Setup],
    /// The base was made up from what is clean here, so it says nothing about refs.
    pub first_meeting: bool,
    pub resolution: Resolution,
    /// None if whatever has happened there is to be mirrored.
    pub signs: Option<Signs<'a>>,
    /// The source's name and the target's, for the refs that keep a loser's commits.
    pub machines: &'a [String; 2],
}

/// Their value of each key that is to be judged.
type Changes = BTreeMap<Key, Option<Value>>;

pub(crate) fn plan(sides: &Sides) -> Result<Plan> {
    let all_changes = || Changes::from_iter(diff_at(sides.base, sides.theirs, sides.touched));
    let plan = judge(sides, all_changes())?;
    let Some(kind) = accident::find(sides, &plan) else { return Ok(plan) };
    if sides.resolution != Resolution::Ours {
        return Err(Error::Accident { files: kind.victims(&plan), kind });
    }
    let mut changes = all_changes();
    changes.retain(|key, theirs| !kind.involves(key, theirs.as_ref()));
    let mut plan = Plan { overrules_an_accident: true, ..judge(sides, changes)? };
    plan.warnings.push(format!("{kind}; the files on {} stay as they were", sides.machines[1]));
    Ok(plan)
}

fn judge(sides: &Sides, mut changes: Changes) -> Result<Plan> {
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
    let changed_repos: BTreeSet<RelPath> = changes.keys().filter_map(Key::repo).cloned().collect();
    changed_repos.iter().try_for_each(|at| planner.choose_checkout(at, &mut changes))?;
    if sides.resolution == Resolution::Merge {
        planner.merge_branches(&changed_repos, &mut changes)?;
    }
    planner.judge_databases(&mut changes)?;

    let mut files = Vec::new();
    let mut repos = BTreeMap::<_, Vec<_>>::new();
    for (key, theirs) in changes {
        match key {
            Key::File(path) => files.push((path, theirs)),
            Key::Git(repo, key) => repos.entry(repo).or_default().push((key, theirs)),
        }
    }
    let (kept, deleted): (Vec<_>, Vec<_>) = repos
        .into_iter()
        .partition(|(at, _)| sides.theirs.contains_key(&Key::Git(at.clone(), GitKey::Format)));
    for (at, _) in &deleted {
        if !planner.delete_repo(at)? && at.is_root() {
            files.retain(|(_, theirs)| theirs.is_some());
        }
    }
    let gone = files.iter().filter(|(_, theirs)| theirs.is_none()).map(|(path, _)| path);
    planner.plan.prune = planner.vanished_folders(gone.chain(&planner.leaving));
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
