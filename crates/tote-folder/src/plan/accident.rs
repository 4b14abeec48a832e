//! Changes that look like an accident on the other machine, and are not mirrored unasked.

use std::fmt;

use super::{FileChange, GitChange, Plan, Sides};
use crate::database;
use crate::remarks::MAX_NAMED;
use crate::snapshot::{GitKey, Key, RelPath, Value, files_in, repo_entries};

/// Fewer may be over half of a folder and still be an ordinary clearing up.
const MANY_DELETED: usize = 5;
/// Fewer are often set back by hand.
const MANY_SET_BACK: usize = 3;
/// With no git to tell what is scratch, so many deletions may be a restored backup.
const MANY_TAKEN_BACK: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Accident {
    MostIsGone { gone: usize, of: usize },
    EmptiedVolume(RelPath),
    WentBack,
}

/// What is known beyond the two snapshots.
#[derive(Clone, Copy)]
pub(crate) struct Signs<'a> {
    pub emptied_volumes: &'a [RelPath],
    /// The source's files are exactly as this folder has had them before.
    pub is_earlier_state: bool,
    /// False for a standby, which follows its owner through every `git checkout .`.
    pub minds_going_back: bool,
}

impl fmt::Display for Accident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Accident::MostIsGone { gone, of } => {
                write!(f, "{gone} of the folder's {of} files are gone on one machine")
            }
            Accident::EmptiedVolume(at) => {
                write!(f, "the volume that was mounted on {at}/ is gone or empty on one machine")
            }
            Accident::WentBack => {
                f.write_str("the folder has only gone back to an earlier state on one machine")
            }
        }
    }
}

impl Accident {
    /// Whether a change that came is a part of it.
    pub(super) fn involves(&self, key: &Key, theirs: Option<&Value>) -> bool {
        let (Key::File(path) | Key::Git(path, _)) = key;
        let is_a_deletion = theirs.is_none() && !matches!(key, Key::Git(at, _) if at.is_root());
        match self {
            Accident::MostIsGone { .. } => is_a_deletion,
            Accident::EmptiedVolume(at) => path.is_within(at),
            Accident::WentBack => true,
        }
    }

    /// The first of the files and branches that it would take away.
    pub(super) fn victims(&self, plan: &Plan) -> Vec<String> {
        let is_hit = |change: &&FileChange| {
            change.old.is_some()
                && self.involves(&Key::File(change.path.clone()), change.new.as_ref())
        };
        let branches = plan.rewound().into_iter().map(|name| format!("commits on {name}"));
        let files = plan.files.iter().filter(is_hit).map(|change| change.path.to_string());
        branches.chain(files).take(MAX_NAMED).collect()
    }
}

impl Plan {
    /// The branches that lose commits, for people.
    pub(crate) fn rewound(&self) -> Vec<String> {
        let all =
            self.losses.iter().flat_map(|(at, lost)| lost.rewound.iter().map(move |key| (at, key)));
        all.filter_map(|(at, key)| key.branch_in_words(at)).collect()
    }

    fn deletions(&self) -> impl Iterator<Item = &RelPath> {
        let is_one = |change: &&FileChange| change.new.is_none() && change.old != Some(Value::Dir);
        let deleted = self.files.iter().filter(is_one).map(|change| &change.path);
        // A database's journal comes and goes.
        deleted.filter(|path| database::main_file_of(path).is_none())
    }

    fn git_changes(&self) -> impl Iterator<Item = &GitChange> {
        self.git.values().flatten()
    }
}

pub(super) fn find(sides: &Sides, plan: &Plan) -> Option<Accident> {
    // What gives way at a first meeting is clean in git.
    let takes_anything = plan.files.iter().any(|change| change.old.is_some());
    let signs = sides.signs.filter(|_| !sides.first_meeting && takes_anything)?;
    let is_hit = |volume: &&RelPath| plan.deletions().any(|path| path.is_within(volume));
    if let Some(volume) = signs.emptied_volumes.iter().find(is_hit) {
        return Some(Accident::EmptiedVolume(volume.clone()));
    }
    most_is_gone(sides, plan)
        .or_else(|| went_back(sides, plan, signs).then_some(Accident::WentBack))
}

fn most_is_gone(sides: &Sides, plan: &Plan) -> Option<Accident> {
    let top = RelPath::default();
    let is_added = |change: &&FileChange| change.old.is_none() && change.new != Some(Value::Dir);
    // A refactoring deletes files too, and adds about as many.
    let gone = plan.deletions().count().checked_sub(plan.files.iter().filter(is_added).count())?;
    if gone < 2 || plan.git_changes().any(is_a_switch) {
        return None;
    }
    let in_index = |path: &RelPath| GitKey::Index(path.clone()).of(&top);
    let tracked: Vec<Key> =
        plan.deletions().map(in_index).filter(|key| sides.base.contains_key(key)).collect();
    let tracks_any = repo_entries(sides.base, &top).any(|(key, _)| matches!(key, GitKey::Index(_)));
    if tracks_any && tracked.is_empty() {
        // That is `git clean`.
        return None;
    }
    let of = files_in(sides.base, &top).filter(|(_, value)| **value != Value::Dir).count();
    let is_by_git = tracks_any && tracked.iter().all(|key| !sides.theirs.contains_key(key));
    let is_most = if is_by_git { gone * 10 > of * 9 } else { gone * 2 > of };
    // `rm -rf *` spares what is hidden.
    let is_visible = |(path, value): (&RelPath, &Value)| {
        !path.as_bytes().starts_with(b".") && *value != Value::Dir
    };
    let is_all = !files_in(sides.theirs, &top).any(is_visible);
    (is_all || (is_most && gone >= MANY_DELETED)).then_some(Accident::MostIsGone { gone, of })
}

/// To another branch, or to another part of a sparse checkout.
fn is_a_switch(change: &GitChange) -> bool {
    change.key == GitKey::head() || (change.key.is_setting() && !change.key.is_shared())
}

fn went_back(sides: &Sides, plan: &Plan, signs: Signs) -> bool {
    let set_back: Vec<&GitKey> = plan.losses.iter().flat_map(|(_, lost)| &lost.set_back).collect();
    let is_news = |GitChange { key, new, .. }: &GitChange| match key {
        GitKey::Index(_) => false,
        GitKey::Ref(_) => new.is_some() && !key.mirrors_a_remote() && !set_back.contains(&key),
        _ => true,
    };
    if !signs.minds_going_back || plan.git_changes().any(is_news) {
        return false;
    }
    let top = RelPath::default();
    let written: Vec<&FileChange> = plan.files.iter().filter(|one| one.new.is_some()).collect();
    if !set_back.is_empty() && plan.losses.iter().any(|(_, lost)| lost.has_commits()) {
        let is_by_git = |change: &&FileChange| {
            let key = GitKey::Index(change.path.clone()).of(&top);
            change.old.is_some() || sides.theirs.contains_key(&key)
        };
        return signs.is_earlier_state || written.iter().all(is_by_git);
    }
    let is_many = match written.is_empty() {
        true => {
            plan.files.len() >= MANY_TAKEN_BACK
                && !sides.base.contains_key(&GitKey::Format.of(&top))
        }
        false => plan.files.len() >= MANY_SET_BACK,
    };
    signs.is_earlier_state && is_many
}
