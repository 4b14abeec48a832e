//! HEAD, its commit, the index and the tracked files belong together. Judged key by key, a switch
//! on one machine and a commit on the other would stage one branch's work on another branch.

use bstr::ByteSlice;

use super::{Changes, Planner, Resolution};
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, Value};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checkout {
    head: Option<Value>,
    pub commit: Option<Value>,
    pub operation: Option<Value>,
}

pub(super) fn points_to(head: Option<&Value>) -> Option<&[u8]> {
    head?.text()?.strip_prefix(b"ref: ")
}

pub(crate) fn name_of_head(head: Option<&Value>) -> String {
    let branch = points_to(head).and_then(|to| to.strip_prefix(b"refs/heads/"));
    branch.map_or("a detached HEAD".into(), |name| name.as_bstr().to_string())
}

/// Whether `newer` holds `older`, which it does if there was no older commit.
pub(super) fn is_in_history(
    repo: &Repo,
    older: Option<&Value>,
    newer: Option<&Value>,
) -> Result<bool> {
    match [older, newer].map(|commit| commit.and_then(Value::text)) {
        [Some(older), Some(newer)] => repo.is_ancestor(older, newer),
        [older, _] => Ok(older.is_none()),
    }
}

impl Checkout {
    pub(super) fn read<'v>(value: impl Fn(&GitKey) -> Option<&'v Value>) -> Checkout {
        let head = value(&GitKey::head());
        let commit = points_to(head).map_or(head, |branch| value(&GitKey::Ref(branch.into())));
        let operation = value(&GitKey::Operation).cloned();
        Checkout { head: head.cloned(), commit: commit.cloned(), operation }
    }

    pub(super) fn of(snapshot: &Snapshot, at: &RelPath) -> Checkout {
        Checkout::read(|key| snapshot.get(&key.of(at)))
    }

    /// The one that is checked out, or being rebased.
    pub(super) fn branch(&self) -> Option<GitKey> {
        let rebased = || {
            let Some(Value::Files(files)) = &self.operation else { return None };
            let (_, name) =
                files.iter().find(|(path, _)| path.as_bytes().ends_with(b"/head-name"))?;
            Some(name.trim_ascii_end()).filter(|name| name.starts_with(b"refs/"))
        };
        points_to(self.head.as_ref()).or_else(rebased).map(|name| GitKey::Ref(name.into()))
    }

    /// They differ at most in the branch's commit.
    pub(super) fn is_beside(&self, other: &Checkout) -> bool {
        self.head == other.head && self.operation == other.operation
    }

    pub(super) fn name(&self) -> String {
        name_of_head(self.head.as_ref())
    }
}

impl Planner<'_> {
    pub(super) fn choose_checkout(&mut self, at: &RelPath, changes: &mut Changes) -> Result<()> {
        let base = self.sides.base;
        let theirs = self.sides.theirs;
        if [base, theirs].iter().any(|side| !side.contains_key(&GitKey::Format.of(at))) {
            return Ok(());
        }
        let Some(repo) = self.find_repo(at)? else {
            self.plan.conflicts.push(GitKey::Format.of(at).to_string());
            let restorable = self.sides.meanwhile.detour(at, None).is_some();
            return if restorable { self.follow(at, None, changes) } else { Ok(()) };
        };
        let state = repo.state()?;
        let was = Checkout::of(base, at);
        let chats = Checkout::of(theirs, at);
        let ours = Checkout::read(|key| state.get(key));
        // Whether one side has moved the branch that the other stands on.
        let we_moved_theirs = chats.branch().is_some_and(|branch| {
            [base, theirs].iter().all(|side| side.get(&branch.of(at)) != state.get(&branch))
        });
        let they_moved_ours = ours.branch().is_some_and(|branch| {
            let tip = theirs.get(&branch.of(at));
            ![base.get(&branch.of(at)), state.get(&branch)].contains(&tip)
                || changes.iter().any(|(key, new)| new.is_some() && key.clashes_with(at, &branch))
        });
        self.states.insert(at.clone(), state);
        let both_acted = (ours != was || we_moved_theirs) && (chats != was || they_moved_ours);
        if !both_acted {
            return Ok(());
        }
        if ours.is_beside(&chats) {
            // We have pulled some or all of what the chat pushed, and taken nothing back.
            if let Some(branch) = ours.branch().map(|branch| branch.of(at))
                && ours.operation.is_none()
                && is_in_history(&repo, base.get(&branch), ours.commit.as_ref())?
                && is_in_history(&repo, ours.commit.as_ref(), chats.commit.as_ref())?
            {
                self.follow(at, Some(&ours), changes)?;
                self.base.to_mut().patch(vec![(branch, ours.commit)]);
            }
            return Ok(());
        }

        if ours.is_beside(&was) && chats.operation.is_none() && !we_moved_theirs {
            self.plan.warnings.push(format!(
                "{} now has {} checked out; the commits made there meanwhile are on {}",
                repo.work_tree.display(),
                chats.name(),
                ours.name()
            ));
            return self.follow(at, Some(&ours), changes);
        }
        self.plan.conflicts.push(GitKey::head().of(at).to_string());
        let parts = |side: &Checkout| {
            let keys = [GitKey::head(), GitKey::Operation].into_iter().chain(side.branch());
            keys.map(|key| key.of(at)).collect::<Vec<_>>()
        };
        match self.sides.resolution {
            Resolution::Stop => {}
            Resolution::Ours => {
                self.contested.extend(parts(&ours));
                self.stay(at, changes);
            }
            Resolution::Merge | Resolution::Theirs => {
                for key in parts(&chats) {
                    // A branch that only they have moved is theirs with no contest.
                    if we_moved_theirs || chats.branch().is_none_or(|branch| branch.of(at) != key) {
                        changes.insert(key.clone(), theirs.get(&key).cloned());
                        self.contested.insert(key);
                    }
                }
                if ours != was {
                    self.follow(at, Some(&ours), changes)?;
                }
            }
        }
        Ok(())
    }

    /// Goes from `ours` to the chat's checkout as `git switch` would: what our commits hold gives
    /// way.
    fn follow(
        &mut self,
        at: &RelPath,
        ours: Option<&Checkout>,
        changes: &mut Changes,
    ) -> Result<()> {
        let changed_again = || Error::Shifted(at.under(self.sides.root));
        let detour = self.sides.meanwhile.detour(at, ours).ok_or_else(changed_again)?;
        let theirs = |(key, _): &(Key, _)| (key.clone(), self.sides.theirs.get(key).cloned());
        changes.extend(detour.iter().map(theirs));
        self.following.insert(at.clone());
        self.base.to_mut().patch(detour.clone());
        Ok(())
    }

    /// Keeps our checkout, so what they have staged or committed is not applied.
    fn stay(&mut self, at: &RelPath, changes: &mut Changes) {
        let staged =
            |key: &Key, _: &mut _| matches!(key, Key::Git(repo, GitKey::Index(_)) if repo == at);
        for (key, _) in changes.extract_if(.., staged).collect::<Vec<_>>() {
            let Key::Git(_, GitKey::Index(path)) = key else { continue };
            let path = at.join(path.as_bytes());
            if let Some(Some(theirs)) = changes.remove(&Key::File(path.clone())) {
                self.plan.losers.push((path, theirs));
            }
        }
    }
}
