//! Taking in a pack while it comes. git keeps it apart until it is whole, so a link that breaks
//! leaves nothing in the repository.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout};

use super::Repo;
use super::objects::index_pack;
use super::streaming::Streaming;
use crate::disk;
use crate::error::{At, Error, Result};

/// When it is dropped, git is ended, and what has come of the pack stays in the quarantine.
pub(crate) struct Intake {
    repo: Repo,
    git: Streaming,
    /// None once git has had all that it will get.
    input: Option<ChildStdin>,
    /// git writes only the pack's name there.
    _output: ChildStdout,
    /// The object store that git writes to meanwhile.
    quarantine: PathBuf,
    pub bytes: u64,
}

impl Intake {
    /// The quarantine is made in `scratch`, which the caller removes.
    pub(crate) fn begin(repo: Repo, from_partial: bool, scratch: &Path) -> Result<Intake> {
        let objects = repo.common_dir()?.join("objects");
        fs::create_dir_all(scratch).at(scratch)?;
        let quarantine = tempfile::tempdir_in(scratch).at(scratch)?.keep();
        let store = quarantine.as_path();
        // A thin pack refers to those. By way of a link, their path needs no quoting.
        fs::create_dir(store.join("info"))
            .and_then(|()| symlink(objects, store.join("known")))
            .and_then(|()| fs::write(store.join("info/alternates"), "known\n"))
            .at(store)?;
        let mut command = repo.command(&index_pack(from_partial));
        command.env("GIT_OBJECT_DIRECTORY", store);
        let (git, input, _output) = Streaming::start(command).at(store)?;
        Ok(Intake { repo, git, input: Some(input), _output, quarantine, bytes: 0 })
    }

    pub(crate) fn take(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        if self.input.as_mut().is_some_and(|input| input.write_all(bytes).is_ok()) {
            return Ok(());
        }
        self.await_git()?;
        Err(Error::Invalid("more than a pack".into()))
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
            // If the rest of the round fails, the next attempt can send it again from this.
            let _ = fs::hard_link(made.join(&name), self.quarantine.join(&name));
            match disk::move_new(&made.join(&name), &packs.join(&name)) {
                // It is named by its content.
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome.at(&packs)?,
            }
        }
        disk::sync(&packs, &[])
    }

    fn await_git(&mut self) -> Result<()> {
        self.input = None;
        self.git.failure().map_or(Ok(()), |words| Err(self.repo.failure(&["index-pack"], &words)))
    }
}
