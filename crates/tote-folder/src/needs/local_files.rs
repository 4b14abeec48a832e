//! Small files that git ignores, and that the project needs all the same.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ignore::gitignore::Gitignore;

use crate::disk;
use crate::error::{At, Result};
use crate::git::Repo;
use crate::records::Records;

const WORKTREE_INCLUDE: &str = ".worktreeinclude";
/// Beside `.env.*`.
const USUAL: [&str; 6] = [".env", ".envrc", ".npmrc", ".yarnrc.yml", ".pypirc", ".dev.vars"];
const MAX_OFFERED_BYTES: u64 = 1 << 20;
const MAX_OFFERED: usize = 100;

fn is_usual(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(".env.") || USUAL.contains(&&*name)
}

/// The likes of `.env`, and what `.worktreeinclude` names, unless `included` patterns do.
pub fn local_files(root: &Path, included: &[String]) -> Result<Vec<String>> {
    let mut matcher = ignore::gitignore::GitignoreBuilder::new(root);
    for pattern in included {
        let _ = matcher.add_line(None, pattern.trim_start_matches("./"));
    }
    let included = matcher.build().unwrap_or_else(|_| Gitignore::empty());
    let is_offered = |path: &PathBuf| {
        let meta = root.join(path).symlink_metadata();
        meta.is_ok_and(|meta| meta.is_file() && meta.len() <= MAX_OFFERED_BYTES)
            && !included.matched_path_or_any_parents(path, false).is_ignore()
    };
    let files = ignored_files(root, is_usual)?.into_iter().filter(is_offered);
    Ok(files.take(MAX_OFFERED).map(|path| path.display().to_string()).collect())
}

/// The include pattern that names this file and no other.
pub fn pattern_for(path: &str) -> String {
    let escaped = |c: char| if "*?[]{}\\ !#".contains(c) { format!("\\{c}") } else { c.into() };
    format!("/{}", path.chars().map(escaped).collect::<String>())
}

/// Gives a new worktree the ignored files that `.worktreeinclude` names in the checkout `from`.
pub fn copy_worktree_includes(from: &Path, to: &Path) -> Result<()> {
    if !from.join(WORKTREE_INCLUDE).exists() {
        return Ok(());
    }
    for path in ignored_files(from, |_| false)? {
        let copy = to.join(&path);
        if disk::stat(&copy)?.is_none() && disk::obstacle_between(to, &copy)?.is_none() {
            disk::make_parent(&copy)?;
            disk::copy_tree(&from.join(&path), &copy).at(&copy)?;
        }
    }
    Ok(())
}

/// Those that `.worktreeinclude` names, and those outside ignored folders that are `wanted`.
fn ignored_files(root: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let Some(repo) = Repo::at(root) else { return Ok(Vec::new()) };
    let list = |more: &[&str]| -> Result<Vec<PathBuf>> {
        let listing = repo.run(&[&["ls-files", "-z", "--others", "--ignored"], more].concat())?;
        let names = listing.split_str("\0").filter(|name| !name.is_empty());
        Ok(names.map(|name| name.to_path_lossy().into()).collect())
    };
    let ignored = list(&["--exclude-standard", "--directory"])?;
    let mut files: Vec<PathBuf> = ignored.iter().filter(|path| wanted(path)).cloned().collect();
    if root.join(WORKTREE_INCLUDE).exists() {
        let named = list(&["--exclude-from", WORKTREE_INCLUDE])?;
        let is_ignored = |path: &PathBuf| ignored.iter().any(|entry| path.starts_with(entry));
        let is_a_dependency = |path: &PathBuf| path.iter().any(|name| name == "node_modules");
        files.extend(named.into_iter().filter(|path| is_ignored(path) && !is_a_dependency(path)));
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// A script that was written for worktrees copies `.env` from the main checkout, and `cp` refuses
/// to copy a file onto itself. This makes a folder that can pass for that checkout.
pub fn stand_in_for_main_checkout(records: &Records) -> Result<PathBuf> {
    let root = &records.root;
    let stand_in = records.dir.join("main-checkout");
    fs::create_dir_all(&stand_in).at(&stand_in)?;
    for entry in fs::read_dir(root).at(root)?.flatten() {
        let path = entry.path();
        let twin = stand_in.join(entry.file_name());
        // The script may have linked the file to its twin.
        if path.read_link().is_ok_and(|target| target == twin) {
            continue;
        }
        disk::remove_tree(&twin)?;
        match is_usual(&path) && path.is_file() {
            true => fs::copy(&path, &twin).map(drop).at(&twin)?,
            false => std::os::unix::fs::symlink(&path, &twin).at(&twin)?,
        }
    }
    Ok(stand_in)
}
