//! A large file that changed a little sends a little.
//!
//! Such a file is cut where its content says, so an insertion moves no later cut. Both machines
//! keep the list of its blocks, and the next version sends only those that the list lacks.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use blake3::Hash;
use fastcdc::v2020::StreamCDC;
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};
use crate::parts::{Part, Sink};
use crate::snapshot::RelPath;

/// A smaller file is sent whole.
pub(crate) const LARGE_BYTES: u64 = 1 << 20;
pub(crate) const MIN_BLOCK_BYTES: u32 = 16 << 10;
const USUAL_BLOCK_BYTES: u32 = 64 << 10;
const MAX_BLOCK_BYTES: u32 = 256 << 10;
/// So that no one part keeps the target busy for long.
const MAX_REUSE_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Block {
    /// The whole file's hash is checked too, so half of one is enough here.
    hash: [u8; 16],
    length: u32,
}

/// A stretch of an earlier version of the file at `path`, which the target has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reuse {
    pub(crate) path: RelPath,
    pub(crate) version: Hash,
    pub(crate) offset: u64,
    pub length: u64,
}

/// Where each block lies in the version of a file that the target has.
pub(crate) struct Earlier {
    path: RelPath,
    version: Hash,
    offsets: HashMap<Block, u64>,
}

impl Earlier {
    pub(crate) fn new(path: RelPath, version: Hash, blocks: &[Block]) -> Earlier {
        let mut offsets = HashMap::new();
        let mut offset = 0;
        for block in blocks {
            offsets.entry(*block).or_insert(offset);
            offset += u64::from(block.length);
        }
        Earlier { path, version, offsets }
    }

    fn find(&self, block: &Block) -> Option<Reuse> {
        let offset = *self.offsets.get(block)?;
        let length = block.length.into();
        Some(Reuse { path: self.path.clone(), version: self.version, offset, length })
    }
}

/// A whole file, as it was read.
pub(crate) struct Outline {
    pub hash: Hash,
    pub size: u64,
    pub blocks: Vec<Block>,
}

/// Reads `from`, which is the file at `path`, and shows each block to `see`.
pub(crate) fn outline(
    from: impl Read,
    path: &Path,
    mut see: impl FnMut(Block, Vec<u8>) -> Result<()>,
) -> Result<Outline> {
    let mut whole = blake3::Hasher::new();
    let mut blocks = Vec::new();
    for cut in StreamCDC::new(from, MIN_BLOCK_BYTES, USUAL_BLOCK_BYTES, MAX_BLOCK_BYTES) {
        let bytes = cut.at(path)?.data;
        let mut block = Block { hash: [0; 16], length: bytes.len() as u32 };
        blake3::Hasher::new().update(&bytes).finalize_xof().fill(&mut block.hash);
        whole.update(&bytes);
        blocks.push(block);
        see(block, bytes)?;
    }
    Ok(Outline { hash: whole.finalize(), size: whole.count(), blocks })
}

/// Sends the file as one blob, of which only the blocks that `earlier` lacks are bytes.
pub(crate) fn send(
    from: impl Read,
    path: &Path,
    earlier: Option<&Earlier>,
    sink: Sink,
) -> Result<Outline> {
    let mut run: Option<Reuse> = None;
    let outline = outline(from, path, |block, bytes| {
        let found = earlier.and_then(|earlier| earlier.find(&block));
        if let (Some(run), Some(next)) = (&mut run, &found)
            && run.offset + run.length == next.offset
            && run.length < MAX_REUSE_BYTES
        {
            run.length += next.length;
            return Ok(());
        }
        if let Some(ended) = std::mem::replace(&mut run, found) {
            sink(Part::Reuse(ended))?;
        }
        if run.is_none() { sink(Part::Bytes(bytes.into())) } else { Ok(()) }
    })?;
    if let Some(last) = run {
        sink(Part::Reuse(last))?;
    }
    sink(Part::Blob(Vec::new().into()))?;
    Ok(outline)
}
