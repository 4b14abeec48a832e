//! Where a round's bytes wait until its plan is made.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use blake3::Hash;
use tempfile::NamedTempFile;

use crate::blocks::{MIN_BLOCK_BYTES, Span};
use crate::error::{At, Error, Result};
use crate::git::{Intake, Repo};
use crate::partial::{Partial, Partials};
use crate::snapshot::{Mode, Value};
use crate::{MAX_FILE_BYTES, disk};

pub(crate) struct Staging {
    dir: PathBuf,
    spool: Option<(File, blake3::Hasher)>,
    /// What the round declared and has not sent yet.
    bytes_due: AtomicU64,
    /// The same for the blocks in lists of them.
    blocks_due: u64,
    /// git works on a pack while the rest of it comes, and then the files.
    intake: Option<Intake>,
    /// Files that went straight to their place, in case another has the same content.
    placed: HashMap<Hash, PathBuf>,
    pub unsynced: Vec<PathBuf>,
}

/// A file that a thread has written, and of which its [`Staging`] has yet to be told.
pub(crate) struct Written {
    pub hash: Hash,
    pub size: u64,
    /// If not, it is a blob.
    pub is_in_place: bool,
    path: PathBuf,
}

impl Staging {
    /// Also returns the blobs that an earlier attempt has left whole.
    pub(crate) fn open(dir: &Path) -> Result<(Staging, Vec<Hash>)> {
        let blobs = dir.join("blobs");
        let mut intact = Vec::new();
        // Inside the user's folder, git must not add what waits here.
        if let Some(ours) = dir.parent().filter(|parent| parent.ends_with(disk::STAGE_NAME)) {
            fs::create_dir_all(ours)
                .and_then(|()| fs::write(ours.join(".gitignore"), "*\n"))
                .at(ours)?;
        }
        for entry in
            fs::create_dir_all(&blobs).and_then(|()| fs::read_dir(&blobs)).at(&blobs)?.flatten()
        {
            match entry.metadata().and_then(|meta| disk::read(&entry.path(), &meta)) {
                Ok(Some(Value::File { hash, .. })) if entry.file_name() == *hash.to_hex() => {
                    intact.push(hash)
                }
                _ => disk::remove_tree(&entry.path())?,
            }
        }
        let staging = Staging {
            dir: dir.to_owned(),
            spool: None,
            bytes_due: AtomicU64::new(0),
            blocks_due: 0,
            intake: None,
            placed: HashMap::new(),
            unsynced: Vec::new(),
        };
        Ok((staging, intact))
    }

    pub(crate) fn blob(&self, hash: &Hash) -> PathBuf {
        self.dir.join("blobs").join(hash.to_string())
    }

    pub(crate) fn expect(&mut self, bytes: u64) -> Result<()> {
        if let Err(lack) = disk::ensure_space(&[(&self.dir, bytes)]) {
            // The next attempt may find room in their place.
            return Partials::of(&self.dir).clear().and(Err(lack));
        }
        self.bytes_due = AtomicU64::new(bytes);
        // A file's last block may be a short one.
        self.blocks_due = 2 * bytes / u64::from(MIN_BLOCK_BYTES);
        self.placed.clear();
        Ok(())
    }

    pub(crate) fn count_blocks(&mut self, count: usize) -> Result<()> {
        let too_many = || Error::Invalid("more blocks than its files can have".into());
        self.blocks_due = self.blocks_due.checked_sub(count as u64).ok_or_else(too_many)?;
        Ok(())
    }

    /// Spools all that `from`, which reads the file at `path`, gives.
    pub(crate) fn spool_from(&mut self, from: &mut dyn Read, path: &Path) -> Result<()> {
        disk::each_piece(from, path, |piece| self.spool(&piece))
    }

    fn count(&self, size: u64) -> Result<()> {
        let left = |due: u64| due.checked_sub(size);
        match self.bytes_due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, left) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Invalid("more data than it declared".into())),
        }
    }

    /// Adds a span of what an earlier attempt has left to the pack or the file that is coming.
    pub(crate) fn add_salvaged(&mut self, kind: Partial, span: Span) -> Result<()> {
        Partials::of(&self.dir).read(span, |piece| match kind {
            Partial::Pack => self.add_to_pack(&piece),
            Partial::File => self.spool(&piece),
        })
    }

    fn spool_path(&self) -> PathBuf {
        Partials::of(&self.dir).folder().join("spool")
    }

    pub(crate) fn spool(&mut self, bytes: &[u8]) -> Result<()> {
        let path = self.spool_path();
        let (file, hasher) = match &mut self.spool {
            Some(spool) => spool,
            none => {
                disk::make_parent(&path)?;
                none.insert((File::create(&path).at(&path)?, blake3::Hasher::new()))
            }
        };
        if hasher.update(bytes).count() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        file.write_all(bytes).at(&path)
    }

    /// Returns the hash that it is filed under.
    pub(crate) fn end_blob(&mut self, rest: &[u8]) -> Result<Hash> {
        self.count(
            self.spool.as_ref().map_or(0, |(_, hasher)| hasher.count()) + rest.len() as u64,
        )?;
        let Some((mut file, mut hasher)) = self.spool.take() else { return self.add_blob(rest) };
        let hash = hasher.update(rest).finalize();
        let blob = self.blob(&hash);
        file.write_all(rest).and_then(|()| fs::rename(self.spool_path(), &blob)).at(&blob)?;
        self.unsynced.push(blob);
        Ok(hash)
    }

    pub(crate) fn add_blob(&mut self, bytes: &[u8]) -> Result<Hash> {
        let hash = blake3::hash(bytes);
        let blob = self.blob(&hash);
        fs::write(&blob, bytes).at(&blob)?;
        self.unsynced.push(blob);
        Ok(hash)
    }

    /// Writes a file at `place`, or else as a blob. Several threads may do so at once. `place` is
    /// in a folder of our own that has no symlinks yet.
    pub(crate) fn write(
        &self,
        place: Option<(PathBuf, Mode)>,
        size: u64,
        content: &mut dyn BufRead,
    ) -> Result<Written> {
        if size > MAX_FILE_BYTES {
            return Err(too_large());
        }
        self.count(size)?;
        // Names that fold into one are refused later, by name.
        if let Some((path, mode)) = place
            && let Ok(file) = create_with_folders(&path)
        {
            let hash = copy_and_hash(content, &file).at(&path)?;
            file.set_permissions(Permissions::from_mode(mode.0 & 0o777)).at(&path)?;
            return Ok(Written { hash, size, is_in_place: true, path });
        }
        let blobs = self.dir.join("blobs");
        let draft = NamedTempFile::new_in(&blobs).at(&blobs)?;
        let hash = copy_and_hash(content, draft.as_file()).at(&blobs)?;
        let path = self.blob(&hash);
        draft.persist(&path).map_err(io::Error::from).at(&path)?;
        Ok(Written { hash, size, is_in_place: false, path })
    }

    pub(crate) fn note(&mut self, file: Written) {
        if file.is_in_place {
            self.placed.insert(file.hash, file.path.clone());
        }
        self.unsynced.push(file.path);
    }

    pub(crate) fn begin_pack(&mut self, repo: Repo, from_partial: bool) -> Result<()> {
        self.await_objects()?;
        self.intake = Some(Intake::begin(repo, from_partial, &Partials::of(&self.dir).folder())?);
        Ok(())
    }

    pub(crate) fn add_to_pack(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.intake {
            Some(intake) if intake.bytes > MAX_FILE_BYTES => Err(too_large()),
            Some(intake) => intake.take(bytes),
            None => Err(Error::Invalid("part of a pack that it had not begun".into())),
        }
    }

    pub(crate) fn end_large_file(&mut self, repo: &Repo) -> Result<()> {
        self.spool.take().ok_or_else(|| Error::Invalid("an empty large file".into()))?;
        self.unsynced.push(repo.store_large_file(&self.spool_path())?);
        disk::remove_tree(&self.spool_path())
    }

    pub(crate) fn await_objects(&mut self) -> Result<()> {
        self.intake.take().map_or(Ok(()), Intake::finish)
    }

    /// `uses` counts how often each content is still needed, so that its last use can be a rename.
    pub(crate) fn materialise(
        &self,
        value: &Value,
        to: &Path,
        uses: &mut HashMap<Hash, usize>,
    ) -> Result<()> {
        match value {
            Value::File { hash, mode, .. } => {
                let blob = self.blob(hash);
                let left = uses.entry(*hash).and_modify(|n| *n -= 1).or_default();
                let made = match self.placed.get(hash) {
                    None if *left == 0 => fs::rename(&blob, to),
                    twin => fs::copy(twin.unwrap_or(&blob), to).map(drop),
                };
                let file = made.and_then(|()| File::open(to)).at(&blob)?;
                // With an old time on it, build tools would trust their stale outputs.
                file.set_modified(SystemTime::now()).at(to)?;
                file.set_permissions(Permissions::from_mode(mode.0 & 0o777)).at(to)
            }
            Value::Link(target) => {
                let target = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(target);
                std::os::unix::fs::symlink(target, to).at(to)
            }
            _ => fs::create_dir(to).at(to),
        }
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        disk::sync(&self.dir, &std::mem::take(&mut self.unsynced))
    }
}

fn too_large() -> Error {
    Error::Invalid(format!("a file larger than {} GiB", MAX_FILE_BYTES >> 30))
}

fn create_with_folders(path: &Path) -> io::Result<File> {
    File::create_new(path).or_else(|_| {
        fs::create_dir_all(path.with_file_name(""))?;
        File::create_new(path)
    })
}

fn copy_and_hash(from: &mut dyn BufRead, mut to: &File) -> io::Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    loop {
        let piece = from.fill_buf()?;
        if piece.is_empty() {
            return Ok(hasher.finalize());
        }
        hasher.update(piece);
        to.write_all(piece)?;
        let length = piece.len();
        from.consume(length);
    }
}
