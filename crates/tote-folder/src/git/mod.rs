//! The `git` program, for history, refs, index entries and the state of a merge or rebase.
//! Working files never pass through it: its filters would change their bytes.

mod baseline;
mod blobs;
mod config;
mod excludes;
mod intake;
mod lfs;
mod link;
mod losses;
mod merge;
mod objects;
mod operation;
mod origin;
mod read;
mod remote;
mod rules;
mod setup;
mod stamps;
mod streaming;
mod worktree;
mod write;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub use baseline::{Baseline, ChangedFile, Changes, branch_of};
pub(crate) use blobs::{Blob, BlobCheck, format_of, indexed_in};
use bstr::ByteSlice;
pub(crate) use config::Config;
pub(crate) use intake::Intake;
pub(crate) use link::serves_a_checkout_in;
pub(crate) use losses::Losses;
pub(crate) use merge::Merge;
pub(crate) use objects::{Packing, object_ids};
pub use origin::Origin;
pub(crate) use read::{Index, State};
pub use remote::Remote;
pub(crate) use rules::{acceptable, runs_commands};
pub use setup::Setup;
pub(crate) use stamps::FEW_FILES;
pub use worktree::{add_worktree, remove_branch, remove_worktree};

use crate::disk;
use crate::error::{At, Error, Result};

const OVERRIDES: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "core.fsync=all", "gc.auto=0"];
/// A partial clone would fetch what it lacks, unasked. Older versions of git know only the second.
const NO_FETCHING: [(&str, &str); 2] = [("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")];

#[derive(Clone, Debug)]
pub(crate) struct Repo {
    pub work_tree: PathBuf,
    /// A folder, or the pointer file of a linked worktree or a submodule.
    pub dot_git: PathBuf,
}

impl Repo {
    pub(crate) fn at(work_tree: &Path) -> Option<Repo> {
        let dot_git = work_tree.join(".git");
        let real = dot_git.is_file() || dot_git.join("HEAD").exists();
        real.then(|| Repo { work_tree: work_tree.to_owned(), dot_git })
    }

    /// A git directory with no work tree.
    pub(crate) fn bare(git_dir: &Path) -> Repo {
        Repo { work_tree: git_dir.to_owned(), dot_git: git_dir.to_owned() }
    }

    /// An empty git directory, to be renamed to `.git` later.
    pub(crate) fn init(dot_git: &Path, format: &str) -> Result<Repo> {
        std::fs::create_dir_all(dot_git).at(dot_git)?;
        let repo = Repo::bare(dot_git);
        repo.run(&["init", "--quiet", &format!("--object-format={format}")])?;
        // `init` recorded the stand-in work tree.
        repo.ask(&["config", "--unset", "core.worktree"])?;
        Ok(repo)
    }

    /// The git directory is always named, so that git cannot discover one among received files.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = git(&self.work_tree);
        command.env("GIT_DIR", &self.dot_git).env("GIT_WORK_TREE", &self.work_tree).args(args);
        command
    }

    /// `args` name the command in an error.
    fn output(&self, mut command: Command, args: &[&str], input: &[u8]) -> Result<Output> {
        let mut child = command.spawn().map_err(|e| self.failure(args, &cannot_run(&e)))?;
        let mut stdin = child.stdin.take().expect("it is piped");
        std::thread::scope(|scope| {
            // If git stops reading, its exit status says why.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().at(&self.work_tree)
        })
    }

    fn failure(&self, args: &[&str], message: &[u8]) -> Error {
        let message = message.trim_ascii().to_str_lossy().into_owned();
        Error::Git { command: args[0].to_owned(), folder: self.work_tree.clone(), message }
    }

    fn feed(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.succeed(self.command(args), args, input)
    }

    fn succeed(&self, command: Command, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.output(command, args, input)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.failure(args, &output.stderr))
        }
    }

    pub(crate) fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.feed(args, b"")
    }

    /// For a command whose failure is an answer.
    pub(crate) fn ask(&self, args: &[&str]) -> Result<Option<Vec<u8>>> {
        let output = self.output(self.command(args), args, b"")?;
        Ok(output.status.success().then_some(output.stdout))
    }

    pub(crate) fn is_ancestor(&self, older: &[u8], newer: &[u8]) -> Result<bool> {
        let older = older.to_str_lossy();
        let newer = newer.to_str_lossy();
        Ok(self
            .ask(&["merge-base", "--is-ancestor", "--end-of-options", &older, &newer])?
            .is_some())
    }
}

fn cannot_run(cause: &std::io::Error) -> Vec<u8> {
    format!("{cause}; is git installed?").into_bytes()
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("GIT_") && !name.starts_with("GIT_CONFIG") {
            command.env_remove(&*name);
        }
    }
    for setting in OVERRIDES {
        command.args(["-c", setting]);
    }
    command.envs(NO_FETCHING);
    command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_LITERAL_PATHSPECS", "1").env("LC_ALL", "C");
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a merge does with lines that both sides have changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Clashes {
    Marked,
    TheirsWin,
}

/// Merges line by line. `None` for binary files.
pub(crate) fn merge_file(
    ours: &Path,
    base: &Path,
    theirs: &Path,
    clashes: Clashes,
) -> Result<Option<Vec<u8>>> {
    let mut command = git(Path::new("/"));
    command.args(["merge-file", "-p", "-L", "this machine", "-L", "base", "-L", "moved here"]);
    command.args((clashes == Clashes::TheirsWin).then_some("--theirs"));
    let output = command.args([ours, base, theirs]).output().at(Path::new("git"))?;
    Ok(output.status.code().filter(|conflicts| *conflicts < 128).map(|_| output.stdout))
}

/// The folder that travels with a chat in `cwd`: its repository, else `cwd` itself. A repository
/// that ignores `cwd`, or that is all of `home`, does not count.
pub fn root_of(cwd: &Path, home: &Path) -> PathBuf {
    let mut folders = cwd.ancestors().take_while(|folder| !home.starts_with(folder));
    let holds_cwd = |repo: &Repo| {
        let mut ignored = repo.command(&["check-ignore", "--quiet", "--"]);
        ignored.env_remove("GIT_LITERAL_PATHSPECS").arg(cwd);
        repo.work_tree == cwd || !ignored.output().is_ok_and(|out| out.status.success())
    };
    folders.find_map(Repo::at).filter(holds_cwd).map_or(cwd.to_owned(), |repo| repo.work_tree)
}

/// Where a repository keeps what is its own, and what it shares with its linked worktrees.
pub(crate) struct Dirs {
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Repo {
    pub(crate) fn dirs(&self) -> Result<Dirs> {
        let follow = |from: &Path, file: &Path, prefix: &str| -> Result<PathBuf> {
            let text = std::fs::read(file).at(file)?;
            let target = text.strip_prefix(prefix.as_bytes()).unwrap_or(&text).trim_ascii_end();
            Ok(from.join(target.to_path_lossy()))
        };
        let own = match self.dot_git.is_file() {
            true => follow(&self.work_tree, &self.dot_git, "gitdir: ")?,
            false => self.dot_git.clone(),
        };
        let common = match disk::stat(&own.join("commondir"))? {
            Some(_) => follow(&own, &own.join("commondir"), "")?,
            None => own.clone(),
        };
        Ok(Dirs { own, common })
    }

    /// The same for every worktree of a repository.
    pub(crate) fn common_dir(&self) -> Result<PathBuf> {
        self.dirs()?.common.canonicalize().at(&self.dot_git)
    }

    /// For a linked worktree, the folder in its repository that holds its HEAD and its index.
    pub(crate) fn worktree_entry(&self) -> Option<PathBuf> {
        let Dirs { own, common } = self.dirs().ok()?;
        own.canonicalize().ok().filter(|_| own != common)
    }
}

impl Dirs {
    fn meta(&self, name: &str) -> PathBuf {
        if name == "info/sparse-checkout" { self.own.join(name) } else { self.common.join(name) }
    }
}
