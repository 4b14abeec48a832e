//! The bytes of the files that gave way, each kept once. One that the repository holds is not kept
//! at all, and a large one is kept in blocks, so that a file that grows costs only its growth.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use blake3::Hash;

use super::{Filed, KEEP_FOR, LOCK, Step, is_missing};
use crate::apply::Journal;
use crate::blocks::{self, LARGE_BYTES};
use crate::disk;
use crate::error::{At, Result};
use crate::git::{BlobCheck, Repo, object_ids};
use crate::records::Records;
use crate::snapshot::{GitKey, RelPath, Value};
use crate::upkeep::{entries, is_older};

/// In a step's folder once its files are filed: for each swap that the repository holds, its blob.
const IN_GIT: &str = "in-git-1";
/// A content's time is that of the last step to need it, and it must outlast that step.
const MARGIN: Duration = Duration::from_secs(24 * 3600);

type InGit = BTreeMap<usize, String>;

/// A file that gave way in a step, and that is still in the step's own folder.
struct Loose {
    number: usize,
    slot: PathBuf,
    path: Option<RelPath>,
    hash: Hash,
    size: u64,
}

impl Records {
    fn contents(&self) -> PathBuf {
        self.kept().join("contents")
    }

    fn content(&self, hash: &Hash) -> PathBuf {
        self.contents().join(hash.to_string())
    }

    fn block_list(&self, hash: &Hash) -> PathBuf {
        self.content(hash).with_extension("blocks")
    }

    /// Frees the room of whatever the keep area holds twice.
    pub fn compact_kept(&self) -> Result<()> {
        let _alone = self.lock(LOCK)?;
        let dirs = self.step_numbers().into_iter().rev().map(|number| self.step_dir(number));
        let new: Vec<PathBuf> = dirs.take_while(|dir| !dir.join(IN_GIT).exists()).collect();
        new.iter().rev().try_for_each(|dir| self.compact(dir, &Step::read(dir)?))
    }

    fn compact(&self, dir: &Path, step: &Step) -> Result<()> {
        // The person has been told to look for the losers of a conflict in the step's folder.
        let loose = if step.had_conflicts { Vec::new() } else { self.loose_files(dir, step)? };
        let in_git = self.blobs_of(&loose, step)?;
        fs::create_dir_all(self.contents()).at(&self.dir)?;
        let mut written = Vec::new();
        for file in loose.iter().filter(|file| !in_git.contains_key(&file.number)) {
            self.add_content(file, &mut written)?;
        }
        disk::sync(dir, &written)?;
        let list = postcard::to_stdvec(&in_git).expect("ids serialise");
        write_whole(&dir.join(IN_GIT), &list)?;
        disk::sync(dir, &[dir.join(IN_GIT)])?;
        loose.iter().try_for_each(|file| disk::remove_tree(&file.slot))?;
        let _ = fs::remove_dir(dir.join("old"));
        Ok(())
    }

    /// Leaves out a file that a program has written since it gave way, having it open still.
    fn loose_files(&self, dir: &Path, step: &Step) -> Result<Vec<Loose>> {
        let mut loose = Vec::new();
        for (number, swap) in step.swaps.iter().enumerate() {
            let Some(Value::File { hash, size, .. }) = swap.old else { continue };
            let slot = Journal::slot(dir, "old", number, swap.path());
            if disk::value_at(&slot).is_ok_and(|found| found == swap.old) {
                let path = RelPath::from_root(&self.root, swap.path());
                loose.push(Loose { number, slot, path, hash, size });
            }
        }
        Ok(loose)
    }

    /// Looks in the commit that is checked out, and in those that the step has moved a branch from.
    /// Should tote take any of them off its branch, it keeps a pack of it for as long.
    fn blobs_of(&self, files: &[Loose], step: &Step) -> Result<InGit> {
        let mut in_git = InGit::new();
        let Some(repo) = Repo::at(&self.root).filter(|_| !files.is_empty()) else {
            return Ok(in_git);
        };
        let changes = step.git.iter().filter(|(at, _)| at.is_root()).flat_map(|(_, all)| all);
        let moved = changes.filter(|change| change.key.is_branch() || change.key == GitKey::head());
        let mut commits: Vec<String> = moved
            .filter_map(|change| change.old.as_ref().filter(|old| !old.is_symbolic()))
            .flat_map(object_ids)
            .collect();
        commits.push("HEAD".into());
        for commit in commits {
            let wanted = files.iter().filter(|file| !in_git.contains_key(&file.number));
            let wanted: Vec<_> =
                wanted.filter_map(|file| Some((file, file.path.as_ref()?))).collect();
            let ids = repo.ids_in(&commit, wanted.iter().map(|(_, path)| *path))?;
            for ((file, _), id) in wanted.into_iter().zip(ids) {
                if let Some(id) = id
                    && is_blob(file, &id)?
                {
                    in_git.insert(file.number, id);
                }
            }
        }
        Ok(in_git)
    }

    fn add_content(&self, file: &Loose, written: &mut Vec<PathBuf>) -> Result<()> {
        let mut add = |place: PathBuf, bytes: &[u8]| match File::open(&place) {
            Ok(known) if known.metadata().at(&place)?.len() == bytes.len() as u64 => {
                known.set_modified(SystemTime::now()).at(&place)
            }
            Ok(_) | Err(_) => write_whole(&place, bytes).map(|()| written.push(place)),
        };
        if file.size < LARGE_BYTES {
            return add(self.content(&file.hash), &fs::read(&file.slot).at(&file.slot)?);
        }
        let mut list = Vec::new();
        blocks::outline(File::open(&file.slot).at(&file.slot)?, &file.slot, |_, bytes| {
            let hash = blake3::hash(&bytes);
            list.extend(hash.as_bytes());
            add(self.content(&hash), &bytes)
        })?;
        add(self.block_list(&file.hash), &list)
    }

    pub(super) fn expire_contents(&self) -> Result<()> {
        for (path, needed) in entries(&self.contents()) {
            if is_older(needed, KEEP_FOR + MARGIN) {
                disk::remove_tree(&path)?;
            }
        }
        Ok(())
    }

    /// Copies what gave way in these swaps of a step to the places given. Nothing is put where that
    /// is no longer to be had.
    pub(super) fn copy_out(&self, filed: &Filed, wanted: &[(usize, PathBuf)]) -> Result<()> {
        let list = fs::read(filed.dir.join(IN_GIT)).unwrap_or_default();
        let in_git: InGit = postcard::from_bytes(&list).unwrap_or_default();
        let mut from_git = Vec::new();
        for (number, to) in wanted {
            let swap = &filed.step.swaps[*number];
            let slot = Journal::slot(&filed.dir, "old", *number, swap.path());
            if disk::stat(&slot)?.is_some() {
                disk::copy_tree(&slot, to).at(to)?;
            } else if let Some(id) = in_git.get(number) {
                from_git.push((id.clone(), to));
            } else if let Some(Value::File { hash, .. }) = &swap.old {
                match self.copy_content(hash, to) {
                    Err(cause) if is_missing(&cause) => disk::remove_tree(to)?,
                    outcome => outcome.at(to)?,
                }
            }
        }
        self.copy_blobs(from_git)
    }

    fn copy_content(&self, hash: &Hash, to: &Path) -> io::Result<()> {
        let pieces = match fs::read(self.block_list(hash)) {
            Ok(list) => list.as_chunks().0.iter().copied().map(Hash::from_bytes).collect(),
            Err(_) => vec![*hash],
        };
        let mut file = File::create(to)?;
        for piece in pieces {
            io::copy(&mut File::open(self.content(&piece))?, &mut file)?;
        }
        Ok(())
    }

    fn copy_blobs(&self, mut blobs: Vec<(String, &PathBuf)>) -> Result<()> {
        let Some(repo) = Repo::at(&self.root) else { return Ok(()) };
        let present = repo.present_among(blobs.iter().map(|(id, _)| id.clone()).collect())?;
        blobs.retain(|(id, _)| present.contains(id));
        if blobs.is_empty() {
            return Ok(());
        }
        let ids: Vec<&str> = blobs.iter().map(|(id, _)| id.as_str()).collect();
        repo.each_blob(&ids, |number, _, content| {
            let to = blobs[number].1;
            File::create(to).and_then(|mut file| io::copy(content, &mut file)).at(to).map(drop)
        })
    }
}

fn is_blob(file: &Loose, id: &str) -> Result<bool> {
    let mut check = BlobCheck::new(id, file.size);
    disk::each_piece(&mut File::open(&file.slot).at(&file.slot)?, &file.slot, |piece| {
        check.update(&piece);
        Ok(())
    })?;
    Ok(check.matches())
}

fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name("")).at(path)?;
    draft.write_all(bytes).at(path)?;
    draft.persist(path).at(path).map(drop)
}
