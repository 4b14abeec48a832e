//! What has come of a git pack or a large file. If its round is cut off, the next attempt sends only
//! the blocks that are missing.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::blocks::{self, Block, LARGE_BYTES, Span};
use crate::disk;
use crate::error::{At, Result};
use crate::upkeep::entries;

const SALVAGED: &str = "salvaged";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Partial {
    Pack,
    File,
}

impl Partial {
    /// Where those of this kind are written, which lasts until their round has ended.
    pub(crate) fn folder(self, stage: &Path) -> PathBuf {
        stage.join(match self {
            Partial::Pack => "partial-packs",
            Partial::File => "partial-files",
        })
    }

    /// Keeps only the longest that earlier attempts have left, and lists its blocks.
    pub(crate) fn salvage(self, stage: &Path) -> Result<Vec<Block>> {
        let folder = self.folder(stage);
        let all = walkdir::WalkDir::new(&folder).into_iter().flatten();
        let files = all.filter(|entry| entry.file_type().is_file());
        let sized = files.filter_map(|file| Some((file.metadata().ok()?.len(), file.into_path())));
        let Some((_, longest)) = sized.max().filter(|(length, _)| *length >= LARGE_BYTES) else {
            return disk::remove_tree(&folder).map(|()| Vec::new());
        };
        let salvaged = folder.join(SALVAGED);
        fs::rename(&longest, &salvaged).at(&longest)?;
        for (other, _) in entries(&folder).iter().filter(|(path, _)| *path != salvaged) {
            disk::remove_tree(other)?;
        }
        let file = disk::open(&salvaged).at(&salvaged)?;
        Ok(blocks::outline(file, &salvaged, |_, _| Ok(()))?.blocks)
    }

    /// Passes on that span of what was salvaged.
    pub(crate) fn read(
        self,
        stage: &Path,
        span: Span,
        take: impl FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let salvaged = self.folder(stage).join(SALVAGED);
        disk::each_piece(&mut span.in_file(&salvaged)?, &salvaged, take)
    }

    pub(crate) fn drop_all(stage: &Path) -> Result<()> {
        let kinds = [Partial::Pack, Partial::File];
        kinds.iter().try_for_each(|kind| disk::remove_tree(&kind.folder(stage)))
    }
}
