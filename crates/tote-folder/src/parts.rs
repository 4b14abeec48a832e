//! What the two sides of a copy say to each other.

use std::collections::BTreeMap;

use blake3::Hash;
use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::blocks::{Block, Reuse, Span};
use crate::git::Setup;
use crate::partial::Partial;
use crate::remarks::Remarks;
use crate::snapshot::{Delta, Key, Mode, RelPath, Snapshot};

/// One piece of a round, in the order sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    /// A round begins, with this many bytes of files.
    Begin {
        bytes: u64,
    },
    /// Some of a large file.
    Bytes(BString),
    /// The rest of a file. The receiver names it by its hash.
    Blob(BString),
    /// A whole small file, and where it will turn out to belong.
    File {
        path: RelPath,
        mode: Mode,
        bytes: BString,
    },
    /// A git pack begins.
    Pack {
        repo: RelPath,
        format: String,
    },
    PackBytes(BString),
    Delta(Delta),
    End(Remarks),
    /// Of every repository, ahead of whatever depends on it.
    Setups(Vec<Setup>),
    /// The bytes before this were a file from the store of Git LFS.
    LargeFile {
        repo: RelPath,
        format: String,
    },
    /// Like `Bytes`, for bytes that the target has.
    Reuse(Reuse),
    /// Of the large file with this hash, for when the target sends the next version.
    Blocks(Hash, Vec<Block>),
    /// In place of these files' bytes, and of their entries in a `Delta`.
    FromGit(Vec<FromGit>),
    /// Like `PackBytes` or `Bytes`, for bytes that an earlier attempt has left.
    Salvaged(Partial, Span),
}

/// A file that is, byte for byte, the blob in its index entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FromGit {
    pub(crate) path: RelPath,
    pub(crate) mode: Mode,
    /// git's id already names the content, so a whole hash would be most of the manifest for
    /// nothing.
    pub(crate) hash_start: [u8; 8],
}

impl FromGit {
    pub(crate) fn new(path: RelPath, mode: Mode, hash: &Hash) -> FromGit {
        FromGit { path, mode, hash_start: std::array::from_fn(|at| hash.as_bytes()[at]) }
    }
}

/// Takes a part, or says that nobody wants more.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Part) -> crate::Result<()>;

/// What the target has already, so that it is not sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    /// The folder's place there.
    pub(crate) root: BString,
    /// The newest snapshot that both sides have on record.
    pub(crate) base: Option<String>,
    /// What to send even if it is as in that snapshot.
    pub(crate) lacking: Vec<Key>,
    /// With no base: the target's own files.
    pub(crate) listing: Snapshot,
    /// Left by an earlier attempt.
    pub(crate) blobs: Vec<Hash>,
    /// What such attempts have left of git packs and of large files.
    pub(crate) salvaged: Vec<Block>,
    pub(crate) histories: BTreeMap<RelPath, History>,
    /// These repositories may lack any file of a commit that they have.
    pub(crate) partial_clones: Vec<RelPath>,
    /// The listing is a snapshot that the source's folder descends from, and that it does not have.
    pub(crate) listing_is_base: bool,
    /// Those that are still as in the base.
    pub(crate) large_files: Vec<RelPath>,
}

/// The commits that a repository has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub tips: Vec<String>,
    /// Those whose parents it lacks, if it is shallow.
    pub ends: Vec<String>,
}
