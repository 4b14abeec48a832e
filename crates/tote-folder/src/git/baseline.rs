//! What has changed in a folder since some moment, as git would show it.
//!
//! A folder's files are written as a git tree, by way of a copy of its index and into objects of
//! our own, so that neither the folder nor its repository is altered.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::streaming::Streaming;
use super::{Repo, cannot_run};
use crate::error::{At, Error, Result};

/// A file that is in no commit is compared only by its time past these.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_BYTES: u64 = 128 << 20;
const MAX_LOOSE_FILES: usize = 20_000;
const MAX_PATCH_BYTES: u64 = 16 << 20;
const MAX_COMMITS: usize = 200;
/// In each repository.
const MAX_NESTED: usize = 50;

/// A folder as it was at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    root: PathBuf,
    commit: Option<String>,
    tree: String,
    at: SystemTime,
    /// Of its submodules and other repositories, by path.
    #[serde(default)]
    nested: BTreeMap<String, Baseline>,
    /// The files that the tree lacks for their size.
    #[serde(default)]
    too_large: Vec<String>,
}

/// A folder's files, as git objects.
struct Written {
    tree: String,
    /// The files that were left out for their size, and when each was last written.
    too_large: Vec<(String, SystemTime)>,
    /// Repositories further in, of which the tree has at most a commit's id.
    nested: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// The id and subject of each, from the newest back, and 200 at most for each repository.
    pub commits: Vec<(String, String)>,
    pub commit_count: u64,
    /// Those of `files` that are too large for the patch.
    pub too_large: Vec<String>,
    pub files: Vec<ChangedFile>,
    pub patch: Vec<u8>,
    pub patch_is_cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangedFile {
    pub path: String,
    /// `added`, `changed` or `deleted`.
    pub change: &'static str,
    /// Lines added and removed. None for a file that is binary, or too large to compare.
    pub lines: Option<(u64, u64)>,
}

/// git, for one folder, with an index and new objects that are thrown away or ours.
struct Scratch {
    repo: Repo,
    objects: PathBuf,
    borrowed: Vec<PathBuf>,
    temporary: tempfile::TempDir,
}

/// The branch that is checked out, or else the start of the commit's id.
pub fn branch_of(root: &Path) -> Option<String> {
    let head = fs::read_to_string(Repo::at(root)?.dirs().ok()?.own.join("HEAD")).ok()?;
    let branch = head.trim_end().strip_prefix("ref: refs/heads/");
    Some(branch.map_or_else(|| head.chars().take(8).collect(), String::from))
}

impl Baseline {
    /// `store` keeps the versions of files that the repository does not have.
    pub fn take(root: &Path, store: &Path) -> Result<Baseline> {
        let at = SystemTime::now();
        let mut scratch = Scratch::new(root, store)?;
        scratch.objects = store.join("objects");
        let Written { tree, nested, too_large } = scratch.write_tree()?;
        let too_large = too_large.into_iter().map(|(path, _)| path).collect();
        let of_nested =
            |path: String| Some((path.clone(), Baseline::take(&root.join(path), store).ok()?));
        let nested = nested.into_iter().filter_map(of_nested).collect();
        Ok(Baseline {
            root: root.into(),
            commit: scratch.commit("HEAD"),
            tree,
            at,
            nested,
            too_large,
        })
    }

    /// The folder as it was last committed by then. None if it has no such commit.
    pub fn of_history(root: &Path, store: &Path, at: SystemTime) -> Option<Baseline> {
        Repo::at(root)?;
        let seconds = at.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        let search =
            ["rev-list", "-1", "--first-parent", &format!("--min-age={seconds}"), "HEAD", "--"];
        let found = Scratch::new(root, store).ok()?.feed(&search, b"").ok()?;
        let commit =
            Some(found.trim_ascii().to_str_lossy().into_owned()).filter(|id| !id.is_empty())?;
        Some(Baseline {
            root: root.into(),
            tree: commit.clone(),
            commit: Some(commit),
            at,
            nested: BTreeMap::new(),
            too_large: Vec::new(),
        })
    }

    pub fn taken_at(&self) -> SystemTime {
        self.at
    }

    /// Whether taking one is quick enough to wait for.
    pub fn is_quick(root: &Path) -> bool {
        let index =
            Repo::at(root).and_then(|repo| repo.dirs().ok()?.own.join("index").metadata().ok());
        index.is_none_or(|index| index.len() < 500_000)
    }

    /// With no baseline, the changes are those since the last commit.
    pub fn changes(
        baseline: Option<&Baseline>,
        root: &Path,
        store: &Path,
        with_patch: bool,
    ) -> Result<Changes> {
        let mut comparison = Comparison { store, with_patch, changes: Changes::default() };
        comparison.add(baseline, root, "")?;
        let mut changes = comparison.changes;
        changes.patch_is_cut = changes.patch.len() as u64 == MAX_PATCH_BYTES;
        Ok(changes)
    }
}

struct Comparison<'a> {
    store: &'a Path,
    with_patch: bool,
    changes: Changes,
}

impl Comparison<'_> {
    /// `prefix` is the path of a nested repository, with its slash.
    fn add(&mut self, baseline: Option<&Baseline>, root: &Path, prefix: &str) -> Result<()> {
        let scratch = Scratch::new(root, self.store)?;
        let commit = match baseline {
            Some(baseline) => baseline.commit.as_ref().and_then(|commit| scratch.commit(commit)),
            // What was cloned is not the chat's work.
            None if !prefix.is_empty() => scratch.last_cloned_commit(),
            None => None,
        };
        // In another worktree, the files that were not committed in the first are no part of it.
        let tree =
            baseline.filter(|baseline| baseline.root == root).map(|baseline| baseline.tree.clone());
        let old = match tree.or(commit.clone()) {
            Some(old) => old,
            None if prefix.is_empty() => scratch.commit("HEAD").ok_or_else(|| {
                Error::Unsupported("there is no earlier state of this folder on record".into())
            })?,
            None => scratch.empty_tree()?,
        };
        let Written { tree: new, too_large, nested } = scratch.write_tree()?;
        let since = baseline.map_or(SystemTime::UNIX_EPOCH, |baseline| baseline.at);
        let written = too_large.into_iter().filter(|(_, modified)| *modified > since);
        let large: Vec<ChangedFile> = written
            .map(|(path, _)| {
                let was_large = baseline.is_some_and(|baseline| baseline.too_large.contains(&path));
                let is_new = !was_large && !scratch.has_file(&old, &path);
                ChangedFile { path, change: if is_new { "added" } else { "changed" }, lines: None }
            })
            .collect();
        self.changes.too_large.extend(large.iter().map(|file| format!("{prefix}{}", file.path)));
        let files = scratch.files(&old, &new)?.into_iter().chain(large);
        let changes = &mut self.changes;
        changes.files.extend(
            files.map(|file| ChangedFile { path: format!("{prefix}{}", file.path), ..file }),
        );
        if (baseline.is_some() || !prefix.is_empty()) && scratch.commit("HEAD").is_some() {
            let range = commit.map_or("HEAD".into(), |commit| format!("{commit}..HEAD"));
            let commits = scratch.newest_commits(&range)?;
            changes.commit_count += match commits.len() {
                MAX_COMMITS => scratch.count_commits(&range)?,
                all => all as u64,
            };
            let place = if prefix.is_empty() { String::new() } else { format!("[{prefix}] ") };
            changes
                .commits
                .extend(commits.into_iter().map(|(id, subject)| (id, format!("{place}{subject}"))));
        }
        if self.with_patch {
            let room = MAX_PATCH_BYTES - changes.patch.len() as u64;
            changes.patch.extend(scratch.patch(&old, &new, prefix, room)?);
        }
        let whole = |path: &str, change| ChangedFile {
            path: format!("{prefix}{path}/"),
            change,
            lines: None,
        };
        let earlier = baseline
            .filter(|baseline| baseline.root == root)
            .into_iter()
            .flat_map(|baseline| baseline.nested.keys());
        changes.files.extend(
            earlier.filter(|path| !root.join(path).exists()).map(|path| whole(path, "deleted")),
        );
        for path in nested {
            let its_own = baseline.and_then(|baseline| baseline.nested.get(&path));
            // One that git cannot read must not hide the rest.
            if self.add(its_own, &root.join(&path), &format!("{prefix}{path}/")).is_err() {
                self.changes.files.push(whole(&path, "changed"));
            }
        }
        Ok(())
    }
}

impl Scratch {
    fn new(root: &Path, store: &Path) -> Result<Scratch> {
        fs::create_dir_all(store.join("objects")).at(store)?;
        let temporary = tempfile::tempdir_in(store).at(store)?;
        let dir = temporary.path();
        let mut borrowed = vec![store.join("objects")];
        fs::create_dir_all(dir.join("objects")).at(dir)?;
        let repo = match Repo::at(root) {
            Some(repo) => {
                let dirs = repo.dirs()?;
                borrowed.push(dirs.common.join("objects"));
                copy_index(&dirs.own.join("index"), &dir.join("index"))?;
                repo
            }
            None => {
                if walkdir::WalkDir::new(root).into_iter().nth(MAX_LOOSE_FILES).is_some() {
                    return Err(Error::Unsupported(format!(
                        "{} is no git repository, and has over {MAX_LOOSE_FILES} files",
                        root.display()
                    )));
                }
                // The least that git takes for a repository.
                fs::create_dir(dir.join("refs"))
                    .and_then(|()| fs::write(dir.join("HEAD"), "ref: refs/heads/none\n"))
                    .at(dir)?;
                Repo { work_tree: root.into(), dot_git: dir.into() }
            }
        };
        Ok(Scratch { repo, objects: dir.join("objects"), borrowed, temporary })
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self
            .repo
            .command(&[&["-c", "core.splitIndex=false", "-c", "core.fsync=none"], args].concat());
        let quoted = |path: &PathBuf| format!("{:?}", path.to_string_lossy());
        let borrowed: Vec<String> = self.borrowed.iter().map(quoted).collect();
        command.env("GIT_INDEX_FILE", self.temporary.path().join("index"));
        command.env("GIT_OBJECT_DIRECTORY", &self.objects);
        command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", borrowed.join(":"));
        command
    }

    fn feed(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.repo.succeed(self.command(args), args, input)
    }

    fn commit(&self, name: &str) -> Option<String> {
        let found =
            self.feed(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")], b"");
        Some(found.ok()?.trim_ascii().to_str_lossy().into())
    }

    fn last_cloned_commit(&self) -> Option<String> {
        let found = self.feed(&["merge-base", "HEAD", "origin/HEAD"], b"").ok()?;
        Some(found.trim_ascii().to_str_lossy().into())
    }

    fn empty_tree(&self) -> Result<String> {
        Ok(self.feed(&["mktree"], b"")?.trim_ascii().to_str_lossy().into())
    }

    /// `listed` has the untracked ones, with a slash at their end.
    fn nested_repos(&self, listed: &[u8]) -> Result<Vec<String>> {
        let has_submodules = self.repo.work_tree.join(".gitmodules").exists();
        let index = if has_submodules {
            self.feed(&["ls-files", "-z", "--stage"], b"")?
        } else {
            Vec::new()
        };
        let submodules = index
            .split_str("\0")
            .filter_map(|entry| Some(entry.strip_prefix(b"160000 ")?.split_once_str("\t")?.1));
        let untracked = listed.split_str("\0").filter_map(|name| name.strip_suffix(b"/"));
        // A linked worktree has some other chat's work.
        let is_its_own = |path: &String| {
            let dirs = Repo::at(&self.repo.work_tree.join(path)).and_then(|repo| repo.dirs().ok());
            dirs.is_some_and(|dirs| dirs.own == dirs.common)
        };
        let paths = submodules.chain(untracked).map(|path| path.to_str_lossy().into_owned());
        Ok(paths.filter(is_its_own).take(MAX_NESTED).collect())
    }

    fn write_tree(&self) -> Result<Written> {
        let listed = self.feed(
            &["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--deduplicate"],
            b"",
        )?;
        let mut taken = Vec::new();
        let mut too_large = Vec::new();
        let mut total = 0;
        // A name that ends in a slash is a nested repository.
        let is_ours = |name: &&[u8]| {
            !name.is_empty()
                && !name.ends_with(b"/")
                && !name.starts_with(crate::disk::STAGE_NAME.as_bytes())
        };
        for name in listed.split_str("\0").filter(is_ours) {
            let meta = self.repo.work_tree.join(name.to_path_lossy()).symlink_metadata().ok();
            let size = meta.as_ref().map_or(0, fs::Metadata::len);
            if size <= MAX_FILE_BYTES
                && total + size <= MAX_TOTAL_BYTES
                && taken.len() < MAX_LOOSE_FILES
            {
                total += size;
                taken.push([name, b"\0"].concat());
            } else {
                too_large.extend(
                    meta.and_then(|meta| meta.modified().ok())
                        .map(|at| (name.to_str_lossy().into(), at)),
                );
            }
        }
        if !taken.is_empty() {
            self.feed(
                &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"],
                &taken.concat(),
            )?;
        }
        let tree = self.feed(&["write-tree", "--missing-ok"], b"")?;
        Ok(Written {
            tree: tree.trim_ascii().to_str_lossy().into(),
            too_large,
            nested: self.nested_repos(&listed)?,
        })
    }

    fn files(&self, old: &str, new: &str) -> Result<Vec<ChangedFile>> {
        let listing = self.feed(
            &["diff-tree", "-r", "-z", "--no-renames", "--raw", "--numstat", old, new],
            b"",
        )?;
        let mut fields = listing.split_str("\0").peekable();
        let mut files = Vec::new();
        while let Some(entry) = fields.next_if(|field| field.starts_with(b":")) {
            let change = match entry.last() {
                Some(b'A') => "added",
                Some(b'D') => "deleted",
                _ => "changed",
            };
            let path = fields.next().unwrap_or_default().to_str_lossy().into();
            files.push(ChangedFile { path, change, lines: None });
        }
        for (file, counts) in files.iter_mut().zip(fields) {
            let mut numbers =
                counts.split_str("\t").map(|number| number.to_str().ok()?.parse().ok());
            file.lines = numbers.next().flatten().zip(numbers.next().flatten());
        }
        Ok(files)
    }

    fn has_file(&self, tree: &str, path: &str) -> bool {
        self.feed(&["cat-file", "-e", &format!("{tree}:{path}")], b"").is_ok()
    }

    fn count_commits(&self, range: &str) -> Result<u64> {
        let count = self.feed(&["rev-list", "--count", range, "--"], b"")?;
        Ok(count.trim_ascii().to_str_lossy().parse().unwrap_or_default())
    }

    fn newest_commits(&self, range: &str) -> Result<Vec<(String, String)>> {
        let most = format!("--max-count={MAX_COMMITS}");
        let log =
            self.feed(&["log", &most, "--no-show-signature", "--format=%h %s", range, "--"], b"")?;
        let log = log.to_str_lossy();
        Ok(log
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(id, subject)| (id.into(), subject.into()))
            .collect())
    }

    fn patch(&self, old: &str, new: &str, prefix: &str, most_bytes: u64) -> Result<Vec<u8>> {
        let args = [
            "diff",
            "--no-color",
            "--no-ext-diff",
            &format!("--src-prefix=a/{prefix}"),
            &format!("--dst-prefix=b/{prefix}"),
            old,
            new,
            "--",
        ];
        let (mut git, _input, output) = Streaming::start(self.command(&args))
            .map_err(|cause| self.repo.failure(&args, &cannot_run(&cause)))?;
        let mut patch = Vec::new();
        output.take(most_bytes).read_to_end(&mut patch).at(&self.repo.work_tree)?;
        match git.failure().filter(|_| (patch.len() as u64) < most_bytes) {
            Some(words) => Err(self.repo.failure(&args, &words)),
            None => Ok(patch),
        }
    }
}

/// With its time, by which git tells whether a file may have changed in the instant of indexing.
fn copy_index(from: &Path, to: &Path) -> Result<()> {
    let Ok(modified) = from.metadata().and_then(|meta| meta.modified()) else { return Ok(()) };
    fs::copy(from, to)
        .and_then(|_| fs::File::options().write(true).open(to)?.set_modified(modified))
        .at(from)
}
