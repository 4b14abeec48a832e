//! What goes over the stream: a packed [`Held`] one way, and [`Chunk`]s the other.

use bstr::BString;
use serde::{Deserialize, Serialize};
use tote_core::{SessionId, TransferId};
use tote_folder::{Holdings, Part};
use tote_link::Packed;

/// What a receiver has already.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Held {
    pub folder: Holdings,
    pub session: Vec<SessionFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionFile {
    pub(crate) session: SessionId,
    pub(crate) name: String,
    pub(crate) length: u64,
    pub(crate) hash: blake3::Hash,
    /// The hash of its last bytes, if an earlier round has sent it.
    #[serde(skip)]
    pub(crate) ending: Option<blake3::Hash>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    /// It ends its round.
    pub is_last: bool,
    /// How much of the folder's files is in it.
    pub file_bytes: u64,
    /// A list of [`Piece`]s.
    pub pieces: Packed,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Piece {
    Folder(Part),
    Session(SessionPiece),
    Records(Vec<String>),
    /// The sender has put the folder, as it has been sent, on record under this id.
    Snapshot(TransferId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum SessionPiece {
    /// The file ends after these bytes, until a later piece says more.
    Bytes { session: SessionId, name: String, offset: u64, bytes: BString },
    /// The session and the names of all its files. None if the sender has no session.
    End(Option<(SessionId, Vec<String>)>),
}
