//! NO-LOST-FILE: what some changes take out of a repository's reach, and git may therefore prune.

use std::path::Path;

use bstr::ByteSlice;

use super::{Repo, object_ids};
use crate::error::Result;
use crate::parts::History;
use crate::plan::GitChange;
use crate::snapshot::{GitKey, Value};

#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// The branches that lose commits, and the stash if it does.
    pub rewound: Vec<GitKey>,
    /// Those of them that gain none.
    pub set_back: Vec<GitKey>,
    /// Commits and tags to which no ref will lead.
    tips: Vec<String>,
    /// Staged files that no commit holds.
    blobs: Vec<String>,
    /// What the refs will name.
    staying: Vec<String>,
}

impl Losses {
    pub(crate) fn has_commits(&self) -> bool {
        !self.tips.is_empty()
    }

    pub(crate) fn has_objects(&self) -> bool {
        self.has_commits() || !self.blobs.is_empty()
    }
}

/// A remote's branch counts for nothing, since the next fetch may drop it.
fn held_by(key: &GitKey, value: Option<&Value>) -> Vec<String> {
    let holds = matches!(key, GitKey::Ref(_) | GitKey::Stash | GitKey::Operation);
    let value = value.filter(|value| holds && !key.mirrors_a_remote() && !value.is_symbolic());
    value.map(object_ids).unwrap_or_default()
}

impl Repo {
    /// For changes that have yet to be made.
    pub(crate) fn losses(&self, changes: &[GitChange]) -> Result<Losses> {
        let mut losses = Losses { blobs: self.uncommitted_blobs(changes)?, ..Losses::default() };
        let mut dropped = Vec::new();
        let mut deleted_branches = Vec::new();
        for GitChange { key, old, new } in changes {
            let [old, new] = [old, new].map(|value| held_by(key, value.as_ref()));
            match (key, &old[..], &new[..]) {
                (GitKey::Ref(_), [old], [new])
                    if self.is_ancestor(old.as_ref(), new.as_ref())? =>
                {
                    continue;
                }
                (_, [old], [new]) if key.is_branch() => {
                    losses.rewound.push(key.clone());
                    if self.is_ancestor(new.as_ref(), old.as_ref())? {
                        losses.set_back.push(key.clone());
                    }
                }
                (_, [old], []) if key.is_branch() => deleted_branches.push((key, old.clone())),
                (GitKey::Stash, ..) if old.iter().any(|id| !new.contains(id)) => {
                    losses.rewound.push(key.clone());
                }
                _ => {}
            }
            dropped.extend(old.into_iter().filter(|id| !new.contains(id)));
        }
        if dropped.is_empty() {
            return Ok(losses);
        }
        losses.staying = self.tips_after(changes)?;
        losses.tips = self.out_of_reach(self.present(&dropped)?, &losses.staying)?;
        deleted_branches.retain(|(_, tip)| losses.tips.contains(tip));
        losses.rewound.extend(deleted_branches.into_iter().map(|(key, _)| key.clone()));
        Ok(losses)
    }

    pub(crate) fn save_lost(&self, losses: &Losses, pack: &Path) -> Result<()> {
        let held = History { tips: losses.staying.clone(), ends: Vec::new() };
        self.pack_into(&[&losses.tips[..], &losses.blobs].concat(), &held, pack)
    }

    fn uncommitted_blobs(&self, changes: &[GitChange]) -> Result<Vec<String>> {
        let mut staged = Vec::new();
        for change in changes {
            if let (GitKey::Index(path), Some(old)) = (&change.key, &change.old) {
                staged.extend(object_ids(old).into_iter().map(|id| (path, id)));
            }
        }
        let committed = self.ids_in("HEAD", staged.iter().map(|(path, _)| *path))?;
        let differing = staged
            .into_iter()
            .zip(committed)
            .filter_map(|((_, id), committed)| (committed.as_ref() != Some(&id)).then_some(id));
        self.present(&Vec::from_iter(differing))
    }

    fn tips_after(&self, changes: &[GitChange]) -> Result<Vec<String>> {
        let mut state = self.state()?;
        for GitChange { key, new, .. } in changes {
            match new {
                Some(new) => state.insert(key.clone(), new.clone()),
                None => state.remove(key),
            };
        }
        // An operation's files are gone as soon as it ends.
        state.remove(&GitKey::Operation);
        let tips = state.iter().flat_map(|(key, value)| held_by(key, Some(value)));
        self.present(&Vec::from_iter(tips))
    }

    /// Those of `ids` to which none of `staying` leads.
    fn out_of_reach(&self, ids: Vec<String>, staying: &[String]) -> Result<Vec<String>> {
        let commits = self.ids_of(ids.iter().map(|id| format!("{id}^{{commit}}")))?;
        let wanted = commits.iter().flatten().map(|id| format!("{id}\n"));
        let input: String = wanted.chain(staying.iter().map(|id| format!("^{id}\n"))).collect();
        let lost = self.feed(&["rev-list", "--stdin"], input.as_bytes())?;
        let is_lost = |(id, commit): &(String, Option<String>)| {
            // A tag is an object of its own.
            commit.as_ref() != Some(id) || lost.contains_str(id)
        };
        Ok(ids.into_iter().zip(commits).filter(is_lost).map(|(id, _)| id).collect())
    }
}
