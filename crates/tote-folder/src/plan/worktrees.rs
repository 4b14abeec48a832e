//! Branches that other worktrees have checked out. Such a branch may move only along with the
//! files of its worktree.

use bstr::{BString, ByteSlice};

use super::Planner;
use super::checkout::Checkout;
use crate::error::Result;
use crate::git::{Repo, State};
use crate::snapshot::{GitKey, RelPath, Value, repos_in};

impl Planner<'_> {
    /// Those of the worktrees that do not come with this folder.
    pub(super) fn branches_in_use_outside(
        &self,
        repo: &Repo,
        at: &RelPath,
        head: Option<&Value>,
    ) -> Result<Vec<BString>> {
        let mut in_use = repo.branches_in_use(head)?;
        if in_use.is_empty() {
            return Ok(in_use);
        }
        let own = self.sides.setups.iter().find(|setup| setup.at == *at);
        let linked = (self.sides.setups.iter())
            .filter(|setup| setup.at != *at && own.is_some_and(|own| own.shares_refs_with(setup)));
        let mut removed = repos_in(self.sides.base);
        removed.retain(|other| !self.sides.theirs.contains_key(&GitKey::Format.of(other)));
        for other in linked.map(|setup| &setup.at).chain(&removed) {
            let Some(worktree) = Repo::at(&other.under(self.sides.root)) else { continue };
            let state = worktree.state()?;
            let branch = Checkout::read(|key| state.get(key)).branch();
            in_use.retain(|name| branch != Some(GitKey::Ref(name.clone())));
        }
        Ok(in_use)
    }

    /// A branch that a sibling has checked out on both machines is that sibling's work, and not the
    /// chat's. If it has only gone on there, it is left as it is here.
    pub(super) fn leave_siblings_branches(
        &mut self,
        repo: &Repo,
        at: &RelPath,
        in_use: &[BString],
        ours: &State,
        changes: &mut Vec<(GitKey, Option<Value>)>,
    ) -> Result<()> {
        let setup = self.sides.setups.iter().find(|setup| setup.at == *at);
        let busy_there = setup.into_iter().flat_map(|setup| &setup.busy_branches);
        for name in busy_there.filter(|name| in_use.contains(name)) {
            let key = GitKey::Ref(name.clone());
            let Some(number) = changes.iter().position(|(changed, _)| *changed == key) else {
                continue;
            };
            if let (Some(Value::Text(older)), Some(Value::Text(newer))) =
                (ours.get(&key), &changes[number].1)
                && older != newer
                && repo.is_ancestor(older, newer)?
            {
                changes.remove(number);
                self.plan.own_settings.push((key.of(at), ours.get(&key).cloned()));
                let branch = name.strip_prefix(b"refs/heads/").unwrap_or(name).as_bstr();
                self.plan.warnings.push(format!(
                    "{branch} is left as it was, since another worktree has it checked out"
                ));
            }
        }
        Ok(())
    }
}
