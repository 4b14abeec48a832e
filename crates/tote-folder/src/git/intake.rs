//! Taking in a pack while it comes. git keeps it apart until it is whole, so a link that breaks
//! leaves nothing in the repository.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Child;

use super::Repo;
use super::objects::index_pack;
use crate::disk;
use crate::error::{At, Error, Result};

pub(crate) struct Intake {
    repo: Repo,
    /// The object store that git writes to meanwhile.
    quarantine: PathBuf,
    /// None once it has ended.
    git: Option<Child>,
    pub bytes: u64,
}

impl Intake {
    /// Makes the folder `quarantine` afresh.
    pub(crate) fn begin(repo: Repo, from_partial: bool, quarantine: &Path) -> Result<Intake> {
        let objects = repo.common_dir()?.join("objects");
        disk::remove_tree(quarantine)?;
        // A thin pack refers to those. By way of a link, their path needs no quoting.
        fs::create_dir_all(quarantine.join("info"))
            .and_then(|()| symlink(objects, quarantine.join("known")))
            .and_then(|()| fs::write(quarantine.join("info/alternates"), "known\n"))
            .at(quarantine)?;
        let mut command = repo.command(&index_pack(from_partial));
        let git = command.env("GIT_OBJECT_DIRECTORY", quarantine).spawn().at(quarantine)?;
        Ok(Intake { repo, quarantine: quarantine.into(), git: Some(git), bytes: 0 })
    }

    pub(crate) fn take(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        let input = self.git.as_mut().and_then(|git| git.stdin.as_mut());
        if input.is_some_and(|input| input.write_all(bytes).is_ok()) {
            return Ok(());
        }
        self.await_git().and(Err(Error::Invalid("more than a pack".into())))
    }

    /// Adds its objects, which nothing names yet, so no state of the repository changes.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.await_git()?;
        let made = self.quarantine.join("pack");
        let packs = self.repo.common_dir()?.join("objects/pack");
        let names = fs::read_dir(&made).at(&made)?.map(|entry| entry.map(|it| it.file_name()));
        let mut names: Vec<_> = names.collect::<Result<_, _>>().at(&made)?;
        // git counts a pack as there once its index is.
        names.sort_by_key(|name| name.as_encoded_bytes().ends_with(b".idx"));
        fs::create_dir_all(&packs).at(&packs)?;
        for name in names {
            match disk::move_new(&made.join(&name), &packs.join(&name)) {
                // It is named by its content.
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome.at(&packs)?,
            }
        }
        disk::sync(&packs, &[])
    }

    fn await_git(&mut self) -> Result<()> {
        let Some(git) = self.git.take() else { return Err(Error::Abandoned) };
        let output = git.wait_with_output().at(&self.quarantine)?;
        if output.status.success() {
            Ok(())
        } else {
            Err(self.repo.failure(&["index-pack"], &output.stderr))
        }
    }
}

/// The next attempt must not meet this one's git.
impl Drop for Intake {
    fn drop(&mut self) {
        if let Some(mut git) = self.git.take() {
            let _ = git.kill();
            let _ = git.wait();
        }
        let _ = disk::remove_tree(&self.quarantine);
    }
}
