//! A large file that changed a little sends a little.
//!
//! Such a file is cut where its content says, so an insertion moves no later cut. Both machines
//! keep the list of its blocks, and the next version sends only those that the list lacks.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use blake3::Hash;
use fastcdc::v2020::StreamCDC;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{At, Result};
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

/// Some bytes of something that the target has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    offset: u64,
    pub length: u64,
}

impl Span {
    pub(crate) fn in_file(self, path: &Path) -> Result<impl Read + use<>> {
        let mut file = disk::open(path).at(path)?;
        file.seek(SeekFrom::Start(self.offset)).at(path)?;
        Ok(file.take(self.length))
    }
}

/// A span of an earlier version of the file at `path`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reuse {
    pub(crate) path: RelPath,
    pub(crate) version: Hash,
    pub span: Span,
}

/// Where each block lies in something that the target has.
#[derive(Default)]
pub(crate) struct Held(HashMap<Block, u64>);

impl Held {
    pub(crate) fn new(blocks: &[Block]) -> Held {
        let mut offsets = HashMap::new();
        let mut offset = 0;
        for block in blocks {
            offsets.entry(*block).or_insert(offset);
            offset += u64::from(block.length);
        }
        Held(offsets)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn find(&self, block: &Block) -> Option<Span> {
        Some(Span { offset: *self.0.get(block)?, length: block.length.into() })
    }
}

/// The next part of what is being sent.
pub(crate) enum Stretch<Place> {
    New(Vec<u8>),
    /// The target has it in that place.
    Held(Place, Span),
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

/// Reads `from`, which is the file at `path`, and tells `send` which stretches the target has.
pub(crate) fn compare<Place: PartialEq>(
    from: impl Read,
    path: &Path,
    find: impl Fn(&Block) -> Option<(Place, Span)>,
    mut send: impl FnMut(Stretch<Place>) -> Result<()>,
) -> Result<Outline> {
    let mut run: Option<(Place, Span)> = None;
    let outline = outline(from, path, |block, bytes| {
        let found = find(&block);
        if let (Some((place, run)), Some((next_place, next))) = (&mut run, &found)
            && place == next_place
            && run.offset + run.length == next.offset
            && run.length < MAX_REUSE_BYTES
        {
            run.length += next.length;
            return Ok(());
        }
        if let Some((place, span)) = std::mem::replace(&mut run, found) {
            send(Stretch::Held(place, span))?;
        }
        if run.is_none() { send(Stretch::New(bytes)) } else { Ok(()) }
    })?;
    if let Some((place, span)) = run {
        send(Stretch::Held(place, span))?;
    }
    Ok(outline)
}
