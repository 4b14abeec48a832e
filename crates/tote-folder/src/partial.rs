//! What has come of git packs and large files. If their round is cut off, the next attempt sends
//! only the blocks that are missing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::blocks::{self, Block, Held, LARGE_BYTES, Span, Stretch};
use crate::error::{At, Result};
use crate::parts::{Part, Sink};
use crate::records::Records;
use crate::{MAX_FILE_BYTES, disk};

/// Where bytes that come in pieces belong.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Partial {
    Pack,
    File,
}

impl Partial {
    /// Sends all that `from`, which reads `path`, gives, but for what the target has `salvaged`.
    pub(crate) fn send(
        self,
        from: &mut dyn Read,
        path: &Path,
        salvaged: &Held,
        sink: Sink,
    ) -> Result<()> {
        let new = |bytes: Vec<u8>| match self {
            Partial::Pack => Part::PackBytes(bytes.into()),
            Partial::File => Part::Bytes(bytes.into()),
        };
        if salvaged.is_empty() {
            return disk::each_piece(from, path, |piece| sink(new(piece)));
        }
        let send = |stretch| match stretch {
            Stretch::New(bytes) => sink(new(bytes)),
            Stretch::Held((), span) => sink(Part::Salvaged(self, span)),
        };
        blocks::compare(from, path, |block| Some(((), salvaged.find(block)?)), send).map(drop)
    }
}

/// A stage's place for them, which lasts until a round has ended.
pub(crate) struct Partials(PathBuf);

impl Partials {
    pub(crate) fn of(stage: &Path) -> Partials {
        Partials(stage.join("partial"))
    }

    pub(crate) fn exist(&self) -> bool {
        self.0.exists()
    }

    /// Where this attempt writes.
    pub(crate) fn folder(&self) -> PathBuf {
        self.0.join("coming")
    }

    /// The blocks of earlier attempts, each once.
    fn salvaged(&self) -> PathBuf {
        self.0.join("salvaged")
    }

    /// Adds what the last attempt has left to what is salvaged, and lists all of that. On a full
    /// disk, or past the limit of one file, all is sent again.
    pub(crate) fn salvage(&self) -> Result<Vec<Block>> {
        let is_within_limit = |_: &Vec<Block>| disk::bytes_in(&self.salvaged()) <= MAX_FILE_BYTES;
        match self.gather().ok().filter(is_within_limit) {
            Some(blocks) => disk::remove_tree(&self.folder()).map(|()| blocks),
            None => self.clear().map(|()| Vec::new()),
        }
    }

    fn gather(&self) -> Result<Vec<Block>> {
        let salvaged = self.salvaged();
        if !self.exist() {
            return Ok(Vec::new());
        }
        let store = File::options().read(true).append(true).create(true).open(&salvaged);
        let mut store = store.at(&salvaged)?;
        let mut blocks = blocks::outline(&store, &salvaged, |_, _| Ok(()))?.blocks;
        let mut known: HashSet<Block> = blocks.iter().copied().collect();
        let is_large = |meta: fs::Metadata| meta.is_file() && meta.len() >= LARGE_BYTES;
        let left = walkdir::WalkDir::new(self.folder()).into_iter().flatten();
        for entry in left.filter(|entry| entry.metadata().is_ok_and(is_large)) {
            let path = entry.path();
            blocks::outline(disk::open(path).at(path)?, path, |block, bytes| {
                if known.insert(block) {
                    store.write_all(&bytes).at(&salvaged)?;
                    blocks.push(block);
                }
                Ok(())
            })?;
        }
        Ok(blocks)
    }

    pub(crate) fn read(&self, span: Span, take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let salvaged = self.salvaged();
        disk::each_piece(&mut span.in_file(&salvaged)?, &salvaged, take)
    }

    pub(crate) fn clear(&self) -> Result<()> {
        disk::remove_tree(&self.0)
    }
}

impl Records {
    /// For a copy that has been refused for lack of room, which the next may then find.
    pub fn discard_partials(&self) -> Result<()> {
        Partials::of(&self.stage()?).clear()
    }
}
