//! A repository's refs, stashes, settings and index entries.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};

use super::checkout::{is_in_history, points_to};
use super::files::Parent;
use super::{GitChange, Planner, Resolution};
use crate::error::{Error, Result};
use crate::git::{Repo, State};
use crate::snapshot::{GitKey, RelPath, Value, repo_entries};

enum Judgement {
    Leave,
    Set(Option<Value>),
    Conflict,
}

/// A repository's state, as it will be after the changes planned so far.
struct Outcome {
    state: State,
    changes: Vec<GitChange>,
}

impl Outcome {
    fn set(&mut self, key: GitKey, new: Option<Value>) {
        let old = match new.clone() {
            Some(value) => self.state.insert(key.clone(), value),
            None => self.state.remove(&key),
        };
        self.changes.extend((old != new).then_some(GitChange { key, old, new }));
    }

    /// git cannot hold `fix` beside `fix/parser`.
    fn in_the_way_of(&self, name: &[u8]) -> Vec<GitKey> {
        let above = name.find_iter("/").map(|end| GitKey::Ref(name[..end].into()));
        let folder = [name, b"/"].concat();
        let later = self.state.range(GitKey::Ref(folder.clone().into())..).map(|(key, _)| key);
        let below = later.take_while(|key| matches!(key, GitKey::Ref(n) if n.starts_with(&folder)));
        above.filter(|key| self.state.contains_key(key)).chain(below.cloned()).collect()
    }

    /// Adds a ref that keeps the commits of one that lost a conflict.
    fn keep(
        &mut self,
        machine: &str,
        name: &[u8],
        loser: Option<Value>,
        coming: &BTreeSet<GitKey>,
    ) {
        let id = loser.as_ref().and_then(Value::text).filter(|id| !id.starts_with(b"ref: "));
        let Some(id) = id.and_then(|id| id.get(..12)) else { return };
        let branch = name.strip_prefix(b"refs/heads/").unwrap_or(name);
        let names = [branch.to_vec(), [&branch.replace("/", "-")[..], b"-", id].concat()];
        let free = |name: &BString| {
            let key = GitKey::Ref(name.clone());
            !self.state.contains_key(&key)
                && !coming.contains(&key)
                && self.in_the_way_of(name).is_empty()
        };
        let names = names.map(|name| keeping_name(machine, &name));
        if let Some(name) = names.into_iter().find(free) {
            self.set(GitKey::Ref(name), loser);
        }
    }
}

impl Planner<'_> {
    pub(super) fn find_repo(&mut self, at: &RelPath) -> Result<Option<Repo>> {
        let reachable = self.broken_parent(&at.join(b".git"))?.is_none();
        Ok(Repo::at(&at.under(self.sides.root)).filter(|_| reachable))
    }

    /// The source no longer has this repository. Returns false if it stays here: it has changed
    /// since the base, or it is the folder's own, whose loss is seldom a chat's work.
    pub(super) fn delete_repo(&mut self, at: &RelPath) -> Result<bool> {
        let Some(repo) = self.find_repo(at)? else { return Ok(true) };
        let entry = repo.worktree_entry();
        let is_work = |key: &GitKey| {
            !key.is_setting() && !key.mirrors_a_remote() && (entry.is_none() || !key.is_shared())
        };
        let ours = repo.state_and_index()?;
        let is_as_in_base = (ours.iter().filter(|(key, _)| is_work(key)))
            .eq(repo_entries(&self.base, at).filter(|(key, _)| is_work(key)));
        if !is_as_in_base || (at.is_root() && self.sides.signs.is_some()) {
            self.plan.conflicts.push(GitKey::Format.of(at).to_string());
            if self.sides.resolution != Resolution::Theirs {
                return Ok(false);
            }
        }
        self.plan.worktree_entries.extend(entry);
        let dot_git = at.join(b".git");
        self.change(dot_git.clone(), self.on_disk(&dot_git)?, None, None).map(|()| true)
    }

    pub(super) fn repo(
        &mut self,
        at: RelPath,
        mut changes: Vec<(GitKey, Option<Value>)>,
    ) -> Result<()> {
        let format = GitKey::Format.of(&at);
        let Some(repo) = self.find_repo(&at)? else {
            let blocked =
                matches!(self.broken_parent(&at.join(b".git"))?, Some((_, Parent::InTheWay)));
            if blocked || self.base.contains_key(&format) {
                self.plan.conflicts.push(format.to_string());
            } else {
                let present = changes.into_iter().filter(|(_, new)| new.is_some());
                let changes = present.map(|(key, new)| GitChange { key, old: None, new });
                self.plan.git.insert(at, changes.collect());
            }
            return Ok(());
        };
        let mut state = self.states.remove(&at).map_or_else(|| repo.state(), Ok)?;
        if state.get(&GitKey::Format) != self.sides.theirs.get(&format) {
            return Err(Error::Unsupported(format!(
                "the two copies of {format} use different hash functions"
            )));
        }
        if changes.iter().any(|(key, _)| matches!(key, GitKey::Index(_))) {
            state.extend(repo.index()?.into_iter().map(|(path, v)| (GitKey::Index(path), v)));
        }
        let common = repo.common_dir()?;
        let mut outcome = Outcome { state, changes: Vec::new() };
        for GitChange { key, new, .. } in self.shared.get(&common).into_iter().flatten() {
            outcome.set(key.clone(), new.clone());
        }
        outcome.changes.clear();

        let our_head = outcome.state.get(&GitKey::head()).cloned();
        let mut settings: BTreeSet<GitKey> = changes.iter().map(|(key, _)| key.clone()).collect();
        if !self.base.contains_key(&format) {
            settings.extend(outcome.state.keys().filter(|key| key.is_setting()).cloned());
        }
        settings.retain(GitKey::is_setting);
        let in_use = self.branches_in_use_outside(&repo, &at, our_head.as_ref())?;
        self.leave_siblings_branches(&repo, &at, &in_use, &outcome.state, &mut changes)?;
        // Deletions go first, to make room for names.
        changes.sort_by_key(|(_, theirs)| theirs.is_some());
        self.settle(&repo, &at, changes, &mut outcome)?;
        refuse_branches_in_use(&repo, &in_use, &outcome)?;

        for key in settings {
            let ours = outcome.state.get(&key);
            if ours != self.sides.theirs.get(&key.of(&at)) {
                self.plan.own_settings.push((key.of(&at), ours.cloned()));
            }
        }
        let shared = outcome.changes.iter().filter(|change| change.key.is_shared()).cloned();
        self.shared.entry(common).or_default().extend(shared);
        if self.sides.root == self.sides.place {
            self.plan.losses.push((at.clone(), repo.losses(&outcome.changes)?));
        }
        self.plan.git.insert(at, outcome.changes);
        Ok(())
    }

    fn settle(
        &mut self,
        repo: &Repo,
        at: &RelPath,
        changes: Vec<(GitKey, Option<Value>)>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let refs = changes.iter().map(|(key, _)| key).filter(|key| matches!(key, GitKey::Ref(_)));
        let coming: BTreeSet<GitKey> = refs.cloned().collect();
        let our_head = outcome.state.get(&GitKey::head()).filter(|_| !self.following.contains(at));
        let heads = [our_head, self.sides.theirs.get(&GitKey::head().of(at))];
        let heads = heads.map(|head| points_to(head).map(BString::from));
        let we_win = self.sides.resolution == Resolution::Ours;
        let loser = &self.sides.machines[usize::from(!we_win)];
        for (key, theirs) in changes {
            let ours = outcome.state.get(&key);
            let base = self.base.get(&key.of(at));
            let judgement = match &key {
                _ if ours == theirs.as_ref() => continue,
                _ if self.contested.contains(&key.of(at)) => Judgement::Conflict,
                _ => self.judge(repo, &key, [base, ours, theirs.as_ref()], &heads)?,
            };
            let mut rivals = match (&key, &theirs) {
                (GitKey::Ref(name), Some(_)) => outcome.in_the_way_of(name),
                _ => Vec::new(),
            };
            match judgement {
                Judgement::Leave => continue,
                Judgement::Set(new) if rivals.is_empty() => outcome.set(key, new),
                Judgement::Set(_) if key.mirrors_a_remote() => continue,
                Judgement::Set(_) | Judgement::Conflict => {
                    self.plan.conflicts.push(key.of(at).to_string());
                    if we_win {
                        self.keep(at, loser, (&key, theirs), &coming, outcome);
                        continue;
                    }
                    rivals.push(key.clone());
                    for rival in rivals {
                        let ours = outcome.state.get(&rival).cloned();
                        self.keep(at, loser, (&rival, ours), &coming, outcome);
                        outcome.set(rival.clone(), theirs.clone().filter(|_| rival == key));
                    }
                }
            }
        }
        Ok(())
    }

    /// Saves what has lost a conflict.
    fn keep(
        &mut self,
        at: &RelPath,
        machine: &str,
        lost: (&GitKey, Option<Value>),
        coming: &BTreeSet<GitKey>,
        outcome: &mut Outcome,
    ) {
        match lost {
            (GitKey::Ref(name), value) => outcome.keep(machine, name, value, coming),
            (GitKey::Index(path), Some(Value::Staged(entries))) => {
                let blobs = entries.iter().filter(|entry| entry.stage == 0 && entry.is_blob());
                let losers = blobs.map(|entry| (at.clone(), path.clone(), entry.oid.clone()));
                self.plan.staged_losers.extend(losers);
            }
            _ => {}
        }
    }

    /// `heads` are the branches that the two sides have checked out.
    fn judge(
        &self,
        repo: &Repo,
        key: &GitKey,
        sides @ [base, ours, theirs]: [Option<&Value>; 3],
        heads: &[Option<BString>],
    ) -> Result<Judgement> {
        let take = || Judgement::Set(theirs.cloned());
        Ok(match (key, ours, theirs) {
            (GitKey::Meta(name), ..) if name == "shallow" => {
                Judgement::Set(text_of(history_ends(repo, sides.map(lines))?))
            }
            // No line is ever dropped: it may be all that keeps a secret from travelling.
            (GitKey::Meta(name), ..) if name == "info/exclude" => {
                let ours = lines(ours);
                let theirs = lines(theirs);
                match ours.iter().all(|line| theirs.contains(line)) {
                    true => take(),
                    false => Judgement::Set(text_of(merge_lists([vec![], ours, theirs]))),
                }
            }
            _ if ours == base => take(),
            (GitKey::Config(_) | GitKey::Meta(_) | GitKey::Format, ..) => Judgement::Leave,
            (GitKey::Stash, ..) => Judgement::Set(merged_stashes(sides)),
            (GitKey::Ref(name), Some(Value::Text(ours)), Some(Value::Text(theirs)))
                if name != "HEAD" =>
            {
                let is_head = heads.iter().flatten().any(|head| head == name);
                let may_advance = self.sides.first_meeting
                    || key.mirrors_a_remote()
                    || (name.starts_with(b"refs/heads/")
                        && !is_head
                        && is_in_history(repo, base, sides[1])?);
                if may_advance && repo.is_ancestor(ours, theirs)? {
                    take()
                } else if key.mirrors_a_remote() || (!is_head && repo.is_ancestor(theirs, ours)?) {
                    Judgement::Leave
                } else {
                    Judgement::Conflict
                }
            }
            _ if key.mirrors_a_remote() => Judgement::Leave,
            (GitKey::Ref(_) | GitKey::Operation | GitKey::Index(_), ..) => Judgement::Conflict,
        })
    }
}

fn refuse_branches_in_use(repo: &Repo, in_use: &[BString], outcome: &Outcome) -> Result<()> {
    let place = repo.work_tree.display();

    for GitChange { key, new, .. } in &outcome.changes {
        let GitKey::Ref(name) = key else { continue };
        let is_touched =
            |branch: &&BString| *branch == name || points_to(new.as_ref()) == Some(branch);
        if let Some(branch) = in_use.iter().find(is_touched) {
            let problem = format!("{branch} is checked out in another worktree of {place}");
            return Err(Error::Unsupported(problem));
        }
    }
    Ok(())
}

/// The sides are the base, ours and theirs.
pub(crate) fn merged_stashes(sides: [Option<&Value>; 3]) -> Option<Value> {
    let stashes = merge_lists(sides.map(lines));
    (!stashes.is_empty()).then_some(Value::List(stashes))
}

/// The ref that keeps `machine`'s commits on a branch.
pub(super) fn keeping_ref(machine: &str, branch: &GitKey) -> GitKey {
    let GitKey::Ref(name) = branch else { return branch.clone() };
    GitKey::Ref(keeping_name(machine, name.strip_prefix(b"refs/heads/").unwrap_or(name)))
}

fn keeping_name(machine: &str, branch: &[u8]) -> BString {
    let machine = machine.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("refs/tote/{machine}/{}", branch.as_bstr()).into()
}

fn lines(value: Option<&Value>) -> Vec<BString> {
    match value {
        Some(Value::List(list)) => list.clone(),
        Some(Value::Text(text)) => text.lines().map(BString::from).collect(),
        _ => Vec::new(),
    }
}

fn text_of(lines: Vec<BString>) -> Option<Value> {
    let text: Vec<u8> = lines.iter().flat_map(|line| [line, &b"\n"[..]].concat()).collect();
    (!text.is_empty()).then(|| Value::Text(text.into()))
}

/// Ours without those that they dropped, then those that they added.
fn merge_lists([base, ours, theirs]: [Vec<BString>; 3]) -> Vec<BString> {
    let kept = ours.iter().filter(|item| !base.contains(item) || theirs.contains(item));
    let added = theirs.iter().filter(|item| !base.contains(item) && !ours.contains(item));
    kept.chain(added).cloned().collect()
}

/// Where a shallow history ends. A whole one is not cut short for the sake of a shallow clone of
/// it, and an end is dropped only once its parents are here.
fn history_ends(repo: &Repo, [base, ours, theirs]: [Vec<BString>; 3]) -> Result<Vec<BString>> {
    let mut ends = BTreeSet::new();
    for end in &ours {
        if !base.contains(end) || theirs.contains(end) || !repo.has_parents_of(end)? {
            ends.insert(end.clone());
        }
    }
    for end in theirs.iter().filter(|end| !ours.contains(end)) {
        if !repo.has_history_of(end)? {
            ends.insert(end.clone());
        }
    }
    Ok(ends.into_iter().collect())
}
