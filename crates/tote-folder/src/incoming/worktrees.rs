//! Giving the repositories that an apply has made the layout that they had on the source.

use std::path::Path;

use super::{Incoming, repo_in};
use crate::apply::Journal;
use crate::disk;
use crate::error::Result;
use crate::git::{self, Repo, Setup};
use crate::snapshot::{GitKey, RelPath};

impl Incoming {
    /// Returns a warning for each worktree that stays apart from its repository.
    pub(super) fn link_worktrees(&mut self, journal: &Journal) -> Result<Vec<String>> {
        let root = &self.records.root;
        let scratch = journal.keep.join("linking");
        let was_made = |at: &RelPath| {
            journal.git.iter().any(|(repo, changes)| {
                repo == at && changes.iter().any(|change| change.key == GitKey::Format)
            })
        };
        let mut warnings = Vec::new();
        for setup in self.setups.iter().filter(|setup| self.mirror.is_some() || was_made(&setup.at))
        {
            let Some(checkout) = repo_in(root, &setup.at) else { continue };
            let Some(main) = self.repository_for(setup, &checkout, &scratch)? else { continue };
            if checkout.link_to(&main, &scratch)? {
                self.setups_are_new = true;
            } else {
                warnings.push(format!(
                    "{} is a repository of its own, because it holds what {} cannot take",
                    checkout.work_tree.display(),
                    main.work_tree.display()
                ));
            }
        }
        disk::remove_tree(&scratch).map(|()| warnings)
    }

    /// The repository that `checkout` is to be linked to. A git directory with a name of its own is
    /// put in its place first.
    fn repository_for(
        &self,
        setup: &Setup,
        checkout: &Repo,
        scratch: &Path,
    ) -> Result<Option<Repo>> {
        let root = &self.records.root;
        if let Some(main) = &setup.linked_to {
            return Ok(repo_in(root, main));
        }
        let Some(git_dir) = &setup.git_dir else {
            let outside = self.placement.worktree_of.as_deref().filter(|_| setup.at.is_root());
            return Ok(outside.and_then(Repo::at));
        };
        let place = git_dir.at.under(root);
        if git::serves_a_checkout_in(&place, root) {
            return Ok(git_dir.is_shared.then(|| Repo::bare(&place)));
        }
        // Files that were received must not become a repository's hooks or config.
        if disk::stat(&place)?.is_some() || disk::obstacle_between(root, &place)?.is_some() {
            Ok(None)
        } else if git_dir.is_shared {
            checkout.copy_as_bare(&place, scratch).map(Some)
        } else {
            checkout.move_git_dir(&place, git_dir.is_bare).map(|()| None)
        }
    }
}
