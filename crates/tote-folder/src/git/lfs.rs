//! Git LFS keeps a large file's versions beside the repository. Those that no remote has yet exist
//! nowhere else, so they go where their commits go.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::Repo;
use super::setup::LFS;
use crate::disk;
use crate::error::{At, Result};
use crate::parts::History;

impl Repo {
    fn large_file(&self, id: &str) -> Result<PathBuf> {
        Ok(self.dirs()?.common.join(LFS).join("objects").join(&id[..2]).join(&id[2..4]).join(id))
    }

    /// The stored files that `wanted` points to, and neither `held` nor a remote does.
    pub(crate) fn unpushed_large_files(
        &self,
        wanted: &[String],
        held: &History,
    ) -> Result<Vec<PathBuf>> {
        let excluded = self.present(&held.tips)?.into_iter().map(|id| format!("^{id}"));
        let revisions: String =
            wanted.iter().cloned().chain(excluded).map(|line| line + "\n").collect();
        // A pointer is a blob of under 1 KiB.
        let small_blobs = [
            "rev-list",
            "--objects",
            "--no-object-names",
            "--filter=object:type=blob",
            "--filter=blob:limit=1024",
            "--filter-provided-objects",
            "--missing=allow-any",
            "--stdin",
            "--not",
            "--remotes",
        ];
        let blobs =
            self.feed(&["cat-file", "--batch"], &self.feed(&small_blobs, revisions.as_bytes())?)?;
        let ids = blobs.lines().filter_map(|line| line.strip_prefix(b"oid sha256:"));
        let ids = ids.filter(|id| id.len() == 64 && super::rules::is_object_id(id));
        let mut files =
            ids.map(|id| self.large_file(&id.to_str_lossy())).collect::<Result<Vec<_>>>()?;
        files.retain(|file| file.is_file());
        Ok(files)
    }

    /// Files it under its own hash, and returns where.
    pub(crate) fn store_large_file(&self, file: &Path) -> Result<PathBuf> {
        let mut hasher = Sha256::new();
        fs::File::open(file).and_then(|mut file| std::io::copy(&mut file, &mut hasher)).at(file)?;
        let stored = self.large_file(&format!("{:x}", hasher.finalize()))?;
        disk::make_parent(&stored)?;
        // A linked worktree's repository may be on another file system.
        let draft = stored.with_extension("tote");
        fs::copy(file, &draft).and_then(|_| fs::rename(&draft, &stored)).at(&stored)?;
        Ok(stored)
    }

    pub(super) fn take_large_files_of(&self, other: &Repo) -> Result<()> {
        let all = walkdir::WalkDir::new(other.dirs()?.common.join(LFS).join("objects")).into_iter();
        let mut files = all.flatten().filter(|entry| entry.file_type().is_file());
        files.try_for_each(|entry| self.store_large_file(entry.path()).map(drop))
    }
}
