//! The three-way comparison. It looks at the disk and changes nothing.
//!
//! For each file, ref and index entry: if theirs equals the base or ours, leave it; if ours equals
//! the base, take theirs; otherwise it is a conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{At, Error, Result};
use crate::git::Repo;
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value, diff_at, repos_in};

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
    pub git: BTreeMap<RelPath, Vec<GitChange>>,
    /// Files that came and lost a conflict.
    pub losers: Vec<(RelPath, Value)>,
    pub conflicts: Vec<String>,
}

pub(crate) struct Sides<'a> {
    pub root: &'a Path,
    pub base: &'a Snapshot,
    pub theirs: &'a Snapshot,
    /// Where those two may differ.
    pub touched: &'a BTreeSet<Key>,
    /// The base was made up from what is clean here, so it says nothing about refs.
    pub first_meeting: bool,
    pub resolution: Resolution,
    /// The source's name and the target's, for the refs that keep a loser's commits.
    pub machines: &'a [String; 2],
}

pub(crate) fn plan(sides: &Sides) -> Result<Plan> {
    let mut planner = Planner {
        sides,
        plan: Plan::default(),
        leaving: BTreeSet::new(),
        inodes: BTreeSet::new(),
        folders: HashMap::new(),
    };
    let (mut files, mut repos) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (key, theirs) in diff_at(sides.base, sides.theirs, sides.touched) {
        match key {
            Key::File(path) => files.push((path, theirs)),
            Key::Git(repo, key) => repos.entry(repo).or_default().push((key, theirs)),
        }
    }
    files.sort_by_key(|(_, theirs)| theirs.is_some());
    files.into_iter().try_for_each(|(path, theirs)| planner.file(path, theirs))?;
    repos.into_iter().try_for_each(|(at, changes)| planner.repo(at, changes))?;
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
    plan: Plan,
    /// Paths that the plan clears, and their inodes.
    leaving: BTreeSet<RelPath>,
    inodes: BTreeSet<u64>,
    folders: HashMap<RelPath, Parent>,
}

#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Folder,
    Absent,
    /// A file, or a symlink, which is never followed.
    InTheWay,
}

impl Planner<'_> {
    fn on_disk(&self, path: &RelPath) -> Result<Option<Value>> {
        let full = path.under(self.sides.root);
        let Some(meta) = disk::stat(&full)? else { return Ok(None) };
        // Where names fold, `README` finds the `Readme` that is being deleted.
        if meta.nlink() == 1 && self.inodes.contains(&meta.ino()) {
            return Ok(None);
        }
        let special = || Error::Unsupported(format!("{} is a socket or a device", full.display()));
        disk::read(&full, &meta).at(&full)?.ok_or_else(special).map(Some)
    }

    /// The first of `path`'s parents that is not a real folder.
    fn broken_parent(&mut self, path: &RelPath) -> Result<Option<(RelPath, Parent)>> {
        for parent in path.parents() {
            let state = match self.folders.get(&parent) {
                _ if self.leaving.contains(&parent) => Parent::Absent,
                Some(state) => *state,
                None => match disk::stat(&parent.under(self.sides.root))? {
                    Some(meta) if meta.is_dir() => Parent::Folder,
                    Some(_) => Parent::InTheWay,
                    None => Parent::Absent,
                },
            };
            if state != Parent::Folder {
                self.folders.insert(parent.clone(), state);
                return Ok(Some((parent, state)));
            }
            self.folders.insert(parent, state);
        }
        Ok(None)
    }

    fn change(
        &mut self,
        path: RelPath,
        old: Option<Value>,
        new: Option<Value>,
        merge: bool,
    ) -> Result<()> {
        if new.is_none() {
            self.inodes.extend(disk::stat(&path.under(self.sides.root))?.map(|meta| meta.ino()));
            self.leaving.insert(path.clone());
        }
        self.plan.files.push(FileChange { path, old, new, merge });
        Ok(())
    }

    fn file(&mut self, path: RelPath, theirs: Option<Value>) -> Result<()> {
        let base = self.sides.base.get(&Key::File(path.clone()));
        let ours = match self.broken_parent(&path)? {
            None => self.on_disk(&path)?,
            Some((parent, Parent::InTheWay)) if theirs.is_some() => {
                self.plan.conflicts.push(parent.to_string());
                if self.sides.resolution == Resolution::Ours {
                    self.plan.losers.extend(theirs.map(|theirs| (path, theirs)));
                    return Ok(());
                }
                self.change(parent.clone(), self.on_disk(&parent)?, None, false)?;
                None
            }
            Some(_) => None,
        };
        let untouched = match (&ours, &theirs) {
            _ if ours == theirs => return Ok(()),
            // A folder is removed only if it ends up empty, which is seen to afterwards.
            (Some(Value::Dir), None) => return Ok(()),
            (Some(_), None) if base == Some(&Value::Dir) => return Ok(()),
            (Some(Value::Dir), Some(_)) => self.empties(&path)?,
            (None, _) => base.is_none_or(|base| *base == Value::Dir),
            (Some(ours), _) => base == Some(ours),
        };
        if untouched {
            return self.change(path, ours, theirs, false);
        }
        self.plan.conflicts.push(path.to_string());
        let both_files =
            matches!((&ours, &theirs), (Some(Value::File { .. }), Some(Value::File { .. })));
        match self.sides.resolution {
            Resolution::Merge if theirs.is_some() => self.change(path, ours, theirs, both_files)?,
            Resolution::Theirs => self.change(path, ours, theirs, false)?,
            Resolution::Merge | Resolution::Ours | Resolution::Stop => {
                self.plan.losers.extend(theirs.map(|theirs| (path, theirs)));
            }
        }
        Ok(())
    }

    /// Whether the plan deletes every file in this folder, ignored ones too.
    fn empties(&self, folder: &RelPath) -> Result<bool> {
        let full = folder.under(self.sides.root);
        for entry in walkdir::WalkDir::new(&full) {
            let entry = entry.at(&full)?;
            let inside = entry.path().strip_prefix(&full).unwrap_or(entry.path());
            let path = folder.join(inside.as_os_str().as_encoded_bytes());
            if !entry.file_type().is_dir() && !self.leaving.contains(&path) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn repo(&mut self, at: RelPath, mut changes: Vec<(GitKey, Option<Value>)>) -> Result<()> {
        let Sides { root, base, theirs, .. } = *self.sides;
        let key = |key: &GitKey| Key::Git(at.clone(), key.clone());
        // A repository is never deleted: it may hold commits that exist nowhere else.
        let Some(format) = theirs.get(&key(&GitKey::Format)) else { return Ok(()) };
        let repo = match self.broken_parent(&at.join(b".git"))? {
            None => Repo::at(&at.under(root)),
            Some((_, Parent::InTheWay)) => {
                self.plan.conflicts.push(key(&GitKey::Format).to_string());
                return Ok(());
            }
            Some(_) => None,
        };
        let Some(repo) = repo else {
            if base.contains_key(&key(&GitKey::Format)) {
                self.plan.conflicts.push(key(&GitKey::Format).to_string());
            } else {
                let changes =
                    changes.into_iter().map(|(key, new)| GitChange { key, old: None, new });
                self.plan.git.insert(at, changes.collect());
            }
            return Ok(());
        };
        let mut ours = repo.state()?;
        if ours.get(&GitKey::Format) != Some(format) {
            return Err(Error::Unsupported(format!(
                "the two copies of {} use different hash functions",
                key(&GitKey::Format)
            )));
        }
        if changes.iter().any(|(key, _)| matches!(key, GitKey::Index(_))) {
            ours.extend(
                repo.index()?.into_iter().map(|(path, value)| (GitKey::Index(path), value)),
            );
        }
        let mut refs_taken: BTreeSet<GitKey> =
            ours.keys().filter(|key| matches!(key, GitKey::Ref(_))).cloned().collect();
        refs_taken.extend(
            changes.iter().map(|(key, _)| key).filter(|key| matches!(key, GitKey::Ref(_))).cloned(),
        );
        let head = GitKey::Ref("HEAD".into());
        let in_use = repo.branches_in_use(ours.get(&head))?;
        let (our_head, their_head) = (ours.get(&head).cloned(), theirs.get(&key(&head)));
        let mut planned = Vec::new();
        for (name, theirs) in changes.drain(..) {
            let (ours, base) = (ours.remove(&name), base.get(&key(&name)));
            if ours == theirs {
                continue;
            }
            let is_head = |branch: &BString| {
                [our_head.as_ref(), their_head]
                    .into_iter()
                    .any(|head| points_to(head) == Some(branch))
            };
            let new =
                match self.judge(&repo, &name, [base, ours.as_ref(), theirs.as_ref()], is_head)? {
                    Judgement::Leave => continue,
                    Judgement::Set(new) => new,
                    Judgement::Conflict => {
                        self.plan.conflicts.push(key(&name).to_string());
                        let we_win = self.sides.resolution == Resolution::Ours;
                        let [source, target] = self.sides.machines;
                        let (machine, loser) =
                            if we_win { (source, &theirs) } else { (target, &ours) };
                        planned.extend(keepsake(machine, &name, loser, &refs_taken));
                        if we_win {
                            continue;
                        }
                        theirs
                    }
                };
            if let GitKey::Ref(name) = &name
                && let Some(branch) =
                    in_use.iter().find(|b| *b == name || points_to(new.as_ref()) == Some(b))
            {
                return Err(Error::Unsupported(format!(
                    "{branch} is checked out in another worktree of {}",
                    repo.work_tree.display()
                )));
            }
            planned.push(GitChange { key: name, old: ours, new });
        }
        self.plan.git.insert(at, planned);
        Ok(())
    }

    fn judge(
        &self,
        repo: &Repo,
        key: &GitKey,
        [base, ours, theirs]: [Option<&Value>; 3],
        is_head: impl Fn(&BString) -> bool,
    ) -> Result<Judgement> {
        let take = || Judgement::Set(theirs.cloned());
        Ok(match (key, ours, theirs) {
            // A whole history is not cut short for the sake of a shallow clone of it.
            (GitKey::Meta(name), None, Some(Value::Text(ends))) if name == "shallow" => {
                let whole = |end: &[u8]| {
                    repo.ask(&["rev-list", "--quiet", "--end-of-options", &end.to_str_lossy()])
                };
                if ends.lines().all(|end| matches!(whole(end), Ok(Some(_)))) {
                    Judgement::Leave
                } else {
                    take()
                }
            }
            _ if ours == base => take(),
            (GitKey::Config(_) | GitKey::Meta(_) | GitKey::Format, ..) => Judgement::Leave,
            (GitKey::Stash, ..) => Judgement::Set(merge_stashes([base, ours, theirs])),
            (GitKey::Ref(name), Some(Value::Text(ours)), Some(Value::Text(theirs)))
                if name != "HEAD" =>
            {
                let mirrors_a_remote = name.starts_with(b"refs/remotes/");
                if (self.sides.first_meeting || mirrors_a_remote)
                    && repo.is_ancestor(ours, theirs)?
                {
                    take()
                } else if mirrors_a_remote || (!is_head(name) && repo.is_ancestor(theirs, ours)?) {
                    Judgement::Leave
                } else {
                    Judgement::Conflict
                }
            }
            (GitKey::Ref(name), ..) if name.starts_with(b"refs/remotes/") => Judgement::Leave,
            (GitKey::Ref(_) | GitKey::Operation | GitKey::Index(_), ..) => Judgement::Conflict,
        })
    }
}

enum Judgement {
    Leave,
    Set(Option<Value>),
    Conflict,
}

fn points_to(head: Option<&Value>) -> Option<&[u8]> {
    if let Some(Value::Text(text)) = head { text.strip_prefix(b"ref: ") } else { None }
}

/// Ours without those that they dropped, then those that they added.
fn merge_stashes(sides: [Option<&Value>; 3]) -> Option<Value> {
    let [base, ours, theirs] =
        sides.map(|side| if let Some(Value::List(list)) = side { &list[..] } else { &[] });
    let kept = ours.iter().filter(|stash| !base.contains(stash) || theirs.contains(stash));
    let added = theirs.iter().filter(|stash| !base.contains(stash) && !ours.contains(stash));
    Some(Value::List(kept.chain(added).cloned().collect()))
}

/// A ref that keeps the commits of a branch that lost a conflict.
fn keepsake(
    machine: &str,
    key: &GitKey,
    loser: &Option<Value>,
    taken: &BTreeSet<GitKey>,
) -> Option<GitChange> {
    let (GitKey::Ref(name), Some(Value::Text(id))) = (key, loser) else { return None };
    let machine = machine.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!(
        "refs/tote/{machine}/{}",
        name.strip_prefix(b"refs/heads/").unwrap_or(name).as_bstr()
    );
    let names = [name.clone(), format!("{name}-{}", id.get(..12)?.as_bstr())];
    let key =
        names.into_iter().map(|name| GitKey::Ref(name.into())).find(|key| !taken.contains(key))?;
    let change = GitChange { key, old: None, new: loser.clone() };
    points_to(loser.as_ref()).is_none().then_some(change)
}

/// With no snapshot in common: whatever this checkout could get back from its own commits.
pub(crate) fn clean_part(root: &Path, ours: &Snapshot) -> Result<Snapshot> {
    let mut clean = Snapshot::new();
    for (key, _) in ours.iter().filter(|(key, _)| matches!(key, Key::Git(_, GitKey::Format))) {
        let Key::Git(at, _) = key else { continue };
        let Some(repo) = Repo::at(&at.under(root)) else { continue };
        let (staged, unstaged) = (repo.staged()?, repo.unstaged()?);
        let mut keep = |key: Key| clean.extend(ours.get(&key).cloned().map(|value| (key, value)));
        for (path, value) in repo.index()?.into_iter().filter(|(path, _)| !staged.contains(path)) {
            // git does not look at a file with either flag, so it may hold anything.
            let unwatched = matches!(&value, Value::Staged(e) if e.iter().any(|e| e.assume_unchanged || e.skip_worktree));
            if !unstaged.contains(&path) && !unwatched {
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
    Ok(clean)
}

/// A clean checkout stands in for a base only against another copy of the same history. Against
/// anything else, all its files would look deleted.
pub(crate) fn drop_unrelated(root: &Path, base: &mut Snapshot, theirs: &Snapshot) -> Result<()> {
    for at in repos_in(base) {
        let value = |name: &[u8]| theirs.get(&Key::Git(at.clone(), GitKey::Ref(name.into())));
        let head = points_to(value(b"HEAD")).map_or(value(b"HEAD"), value);
        let related = match (head, Repo::at(&at.under(root))) {
            (Some(Value::Text(id)), Some(repo)) => {
                repo.ask(&["merge-base", "--end-of-options", "HEAD", &id.to_str_lossy()])?.is_some()
            }
            _ => false,
        };
        base.retain(|key, _| {
            related
                || match key {
                    Key::File(path) => path.strip(&at).is_none(),
                    Key::Git(repo, _) => *repo != at,
                }
        });
    }
    Ok(())
}
