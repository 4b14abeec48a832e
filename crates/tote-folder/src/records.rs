//! What this machine remembers about one folder: the snapshots of past moves, the files that the
//! user includes, and the keep area.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use blake3::Hash;

use crate::blocks::Block;
use crate::disk;
use crate::error::{At, Result};
use crate::lineage::Lineage;
use crate::snapshot::Snapshot;

/// Begins the name of each folder of bases.
pub(crate) const BASES: &str = "bases-1-";

#[derive(Clone, Debug)]
pub struct Records {
    pub(crate) root: PathBuf,
    pub(crate) dir: PathBuf,
}

impl Records {
    /// The records that `state` holds for the folder at `root`.
    pub fn new(state: &Path, root: &Path) -> Records {
        let name = blake3::hash(root.as_os_str().as_encoded_bytes()).to_hex();
        Records { root: root.to_owned(), dir: state.join(&name[..24]) }
    }

    pub(crate) fn state(&self) -> &Path {
        self.dir.parent().unwrap_or(&self.dir)
    }

    /// Makes [`Records::all`] find these.
    pub(crate) fn register(&self) -> Result<()> {
        let path = self.dir.join("root");
        disk::make_parent(&path)?;
        fs::write(&path, self.root.as_os_str().as_encoded_bytes()).at(&path)
    }

    /// Bases are filed by the folder's identity: one that was deleted and made again has none.
    pub(crate) fn bases(&self) -> Option<PathBuf> {
        let meta = fs::metadata(&self.root).ok()?;
        let born = meta.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        Some(self.dir.join(format!(
            "{BASES}{}-{}",
            meta.ino(),
            born.unwrap_or_default().as_nanos()
        )))
    }

    /// From the newest back.
    pub fn base_ids(&self) -> Vec<String> {
        let entries = self.bases().and_then(|dir| fs::read_dir(dir).ok()).into_iter().flatten();
        let mut found: Vec<_> = entries
            .filter_map(|entry| {
                let entry = entry.ok()?;
                Some((
                    entry.metadata().ok()?.modified().ok()?,
                    entry.file_name().into_string().ok()?,
                ))
            })
            .collect();
        found.sort();
        found.into_iter().rev().map(|(_, id)| id).collect()
    }

    /// The ids of the snapshots that the folder descends from, also those that it has never had.
    pub fn lineage(&self) -> Vec<String> {
        self.ancestors().ids().to_vec()
    }

    pub(crate) fn ancestors(&self) -> Lineage {
        let noted = self.bases().map(|bases| read_lineage(&bases)).unwrap_or_default();
        // Store 1 has bases and no lineage.
        Lineage::of(self.base_ids().iter().map(String::as_str)).joined(&noted)
    }

    /// Notes what the folder will descend from once transfer `id` is confirmed.
    pub(crate) fn inherit(&self, id: &str, ancestors: &Lineage) -> Result<()> {
        write_lineage(&self.draft_path(id), ancestors)
    }

    /// When a base was put on record, in Unix seconds.
    pub(crate) fn time_of(&self, id: &str) -> i64 {
        let meta = self.bases().and_then(|dir| fs::metadata(dir.join(id)).ok());
        meta.map_or(0, |meta| meta.ctime())
    }

    /// A little before a base was written, and so before its apply began, in Unix seconds.
    pub(crate) fn time_before(&self, id: &str) -> i64 {
        let meta = self.bases().and_then(|dir| fs::metadata(dir.join(id)).ok());
        meta.map_or(0, |meta| meta.mtime() - 2)
    }

    pub(crate) fn drafts(&self) -> PathBuf {
        self.dir.join("drafts")
    }

    /// If a crash leaves it, it expires with the drafts.
    pub(crate) fn scratch(&self) -> Result<tempfile::TempDir> {
        let drafts = self.drafts();
        fs::create_dir_all(&drafts).and_then(|()| tempfile::tempdir_in(&drafts)).at(&drafts)
    }

    pub(crate) fn blocks(&self) -> PathBuf {
        self.dir.join("blocks")
    }

    pub(crate) fn hashes(&self) -> PathBuf {
        self.dir.join("hashes-1")
    }

    pub(crate) fn draft_path(&self, id: &str) -> PathBuf {
        self.drafts().join(id)
    }

    /// None if they are not known, and the file's next version has to travel whole.
    pub(crate) fn blocks_of(&self, file: &Hash) -> Option<Vec<Block>> {
        postcard::from_bytes(&fs::read(self.blocks().join(file.to_string())).ok()?).ok()
    }

    pub(crate) fn save_blocks(&self, file: &Hash, blocks: &[Block]) -> Result<()> {
        let path = self.blocks().join(file.to_string());
        disk::make_parent(&path)?;
        fs::write(&path, postcard::to_stdvec(blocks).expect("blocks serialise")).at(&path)
    }

    /// Puts the snapshot of transfer `id` on record. It serves as a base only if both sides do so.
    pub fn confirm(&self, id: &str) -> Result<()> {
        let (draft, Some(bases)) = (self.draft_path(id), self.bases()) else { return Ok(()) };
        if draft.exists() {
            let inherited = self.ancestors().joined(&read_lineage(&draft));
            write_lineage(&bases, &Lineage::of([id]).joined(&inherited))?;
            fs::create_dir_all(&bases)
                .and_then(|()| fs::rename(&draft, bases.join(id)))
                .at(&draft)?;
            disk::sync(&bases, &[lineage_file(&bases)])?;
            self.discard(id);
        }
        Ok(())
    }

    /// Drafts `snapshot` as `checkpoint`, for transfer `id`, which goes on.
    pub(crate) fn draft_checkpoint(
        &self,
        id: &str,
        checkpoint: &str,
        snapshot: &Snapshot,
    ) -> Result<()> {
        self.draft(checkpoint, snapshot)?;
        let draft = self.draft_path(id);
        let copy = self.draft_path(checkpoint);
        if lineage_file(&draft).exists() {
            fs::rename(lineage_file(&draft), lineage_file(&copy)).at(&copy)?;
        }
        Ok(())
    }

    /// Both machines have `checkpoint`. Those before it would crowd out the bases of moves.
    pub fn drop_checkpoints_before(&self, checkpoint: &str) -> Result<()> {
        let Some(bases) = self.bases() else { return Ok(()) };
        let lineage = self.ancestors();
        let old = lineage.superseded_by(checkpoint);
        old.iter().try_for_each(|id| disk::remove_tree(&bases.join(id)))?;
        write_lineage(&bases, &lineage.without(&old))
    }

    /// The other machine has refused this checkpoint, so it will never be a base.
    pub fn withdraw(&self, checkpoint: &str) -> Result<()> {
        let is_on_record = |bases: &PathBuf| bases.join(checkpoint).exists();
        let Some(bases) = self.bases().filter(is_on_record) else { return Ok(()) };
        let lineage = self.ancestors().without(&[checkpoint.into()]);
        disk::remove_tree(&bases.join(checkpoint))?;
        write_lineage(&bases, &lineage)
    }

    /// Exists while the folder is a standby's copy in which no chat has run.
    pub(crate) fn unused_mark(&self) -> PathBuf {
        self.dir.join("unused")
    }

    pub fn is_unused(&self) -> bool {
        self.unused_mark().exists()
    }

    pub fn mark_as_used(&self) {
        let _ = fs::remove_file(self.unused_mark());
    }

    pub(crate) fn discard(&self, id: &str) {
        let draft = self.draft_path(id);
        let _ = fs::remove_file(lineage_file(&draft));
        let _ = fs::remove_file(draft);
    }

    /// Adds to the patterns that are remembered for this folder, and returns them all.
    pub fn include(&self, more: &[String]) -> Result<Vec<String>> {
        let path = self.dir.join("include");
        let known = fs::read_to_string(&path).unwrap_or_default();
        let mut all: Vec<String> = known.lines().map(String::from).collect();
        let count = all.len();
        all.extend(more.iter().filter(|new| !known.lines().any(|old| old == *new)).cloned());
        if all.len() > count {
            disk::make_parent(&path)?;
            fs::write(&path, all.join("\n")).at(&path)?;
        }
        Ok(all)
    }

    /// Staging must share the folder's file system, for renames to work.
    pub(crate) fn stage(&self) -> Result<PathBuf> {
        self.stage_beside(&self.root)
    }

    /// For an uninstall: it may lie outside tote's own folder.
    pub fn remove_stage(&self) {
        if let Ok(stage) = self.stage() {
            let _ = disk::remove_tree(&stage);
            let _ = stage.parent().map(fs::remove_dir);
        }
    }

    pub(crate) fn stage_beside(&self, folder: &Path) -> Result<PathBuf> {
        fs::create_dir_all(&self.dir).at(&self.dir)?;
        let device = |path: &Path| fs::metadata(path).map(|meta| meta.dev()).at(path);
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
        if device(nearest)? == device(&self.dir)? {
            return Ok(self.dir.join("stage"));
        }
        Ok(nearest.join(disk::STAGE_NAME).join(self.dir.file_name().unwrap_or_default()))
    }
}

/// A lineage is kept beside the draft or the bases that it belongs to.
fn lineage_file(beside: &Path) -> PathBuf {
    beside.with_added_extension("lineage")
}

fn read_lineage(beside: &Path) -> Lineage {
    Lineage::of(fs::read_to_string(lineage_file(beside)).unwrap_or_default().lines())
}

fn write_lineage(beside: &Path, lineage: &Lineage) -> Result<()> {
    let path = lineage_file(beside);
    let draft = beside.with_added_extension("new");
    fs::write(&draft, lineage.to_text()).and_then(|()| fs::rename(&draft, &path)).at(&path)
}
