//! Worktrees that are made for a chat, and removed with it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{NO_FETCHING, Repo, cannot_run};
use crate::clean::is_of_a_tool;
use crate::error::{Error, Result};

/// Makes a linked worktree beside the repository that holds `cwd`, on a new branch, and returns the
/// place in it that matches `cwd`.
pub fn add_worktree(cwd: &Path, branch: &str) -> Result<PathBuf> {
    let outside = || Error::Unsupported(format!("{} is not in a git repository", cwd.display()));
    let repo = cwd.ancestors().find_map(Repo::at).ok_or_else(outside)?;
    let root = format!("{}-{branch}", repo.work_tree.display());
    let args = ["worktree", "add", "--quiet", "-b", branch, "--", &root];
    let mut command = repo.command(&args);
    for (name, _) in NO_FETCHING {
        command.env_remove(name);
    }
    let done = command.output().map_err(|cause| repo.failure(&args, &cannot_run(&cause)))?;
    if !done.status.success() {
        return Err(repo.failure(&args, &done.stderr));
    }
    let place = Path::new(&root).join(cwd.strip_prefix(&repo.work_tree).unwrap_or(cwd));
    Ok(if place.is_dir() { place.components().collect() } else { root.into() })
}

/// NO-LOST-FILE: refuses a worktree with anything that git cannot bring back, ignored files too,
/// unless they are dependencies or caches.
/// Returns the git directory of its repository.
pub fn remove_worktree(root: &Path) -> Result<PathBuf> {
    let unique = |what: &str| Error::Unsupported(format!("it has {what}"));
    let repo = Repo::at(root).filter(|repo| repo.dot_git.is_file());
    let repo =
        repo.ok_or_else(|| Error::Unsupported("it is no longer a linked worktree".into()))?;
    let status =
        repo.run(&["status", "--porcelain", "-z", "--ignored", "--untracked-files=normal"])?;
    let is_a_cache = |entry: &[u8]| {
        entry.strip_prefix(b"!! ").is_some_and(|path| is_of_a_tool(&path.to_str_lossy()))
    };
    if let Some(path) =
        status.split_str("\0").find(|entry| !is_a_cache(entry)).and_then(|entry| entry.get(3..))
    {
        return Err(unique(&format!("files that are in no commit, such as {}", path.as_bstr())));
    }
    // `git status` does not look at a file that is marked as unchanged.
    if repo.run(&["ls-files", "-v"])?.lines().any(|line| !line.starts_with(b"H")) {
        return Err(unique("files that git has been told not to look at"));
    }
    if repo.run(&["for-each-ref", "--count=1", "--contains=HEAD"])?.is_empty() {
        return Err(unique("commits that are on no branch"));
    }
    let common = repo.dirs()?.common.canonicalize().map_err(|_| unique("lost its repository"))?;
    let main = Repo::bare(&common);
    let args = ["worktree", "remove"];
    let mut command = super::git(&common);
    let done = command.args(args).arg("--").arg(root).output();
    match done.map_err(|cause| main.failure(&args, &cannot_run(&cause)))? {
        done if done.status.success() => Ok(common),
        done => Err(main.failure(&args, &done.stderr)),
    }
}

/// NO-LOST-FILE: refuses a branch with commits that no other ref has.
pub fn remove_branch(git_directory: &Path, branch: &str) -> Result<()> {
    let repo = Repo::bare(git_directory);
    let name = format!("refs/heads/{branch}");
    let holders =
        repo.run(&["for-each-ref", "--format=%(refname)", &format!("--contains={name}")])?;
    if holders.lines().all(|holder| holder == name.as_bytes()) {
        return Err(Error::Unsupported("it has commits that are not merged or pushed".into()));
    }
    repo.run(&["branch", "--quiet", "-D", "--", branch]).map(drop)
}
