//! Gathering a round's pieces into chunks.

use tokio::sync::mpsc;
use tote_folder::{Part, Reuse};
use tote_link::Packed;

use crate::error::{Error, Result};
use crate::messages::{Chunk, Piece, SessionPiece};

pub(crate) const CHUNK_BYTES: usize = 128 << 10;

pub(crate) struct Packer {
    pieces: Vec<Piece>,
    bytes: usize,
    file_bytes: u64,
    has_sent_a_chunk: bool,
    out: mpsc::Sender<Chunk>,
}

impl Packer {
    pub(crate) fn new(out: mpsc::Sender<Chunk>) -> Packer {
        Packer { pieces: Vec::new(), bytes: 0, file_bytes: 0, has_sent_a_chunk: false, out }
    }

    pub(crate) fn push(&mut self, piece: Piece) -> Result<()> {
        self.bytes += match &piece {
            Piece::Folder(
                Part::Bytes(bytes)
                | Part::PackBytes(bytes)
                | Part::Blob(bytes)
                | Part::File { bytes, .. },
            ) => {
                self.file_bytes += bytes.len() as u64;
                bytes.len() + 64
            }
            Piece::Folder(Part::Reuse(Reuse { span, .. }) | Part::Salvaged(_, span)) => {
                self.file_bytes += span.length;
                64
            }
            Piece::Folder(Part::Blocks(_, blocks)) => blocks.len() * 20,
            Piece::Folder(Part::Delta(entries)) => entries.len() * 100,
            Piece::Folder(Part::FromGit(files)) => files.len() * 50,
            Piece::Session(SessionPiece::Bytes { bytes, .. }) => bytes.len(),
            Piece::Records(lines) => lines.iter().map(String::len).sum(),
            Piece::Folder(_) | Piece::Session(SessionPiece::End(_)) | Piece::Snapshot(_) => 0,
        };
        // git can then finish a large pack while we compare the files with it. A small round stays
        // one chunk.
        let ends_a_large_pack =
            self.has_sent_a_chunk && matches!(piece, Piece::Folder(Part::PackBytes(_)));
        self.pieces.push(piece);
        if self.bytes >= CHUNK_BYTES || ends_a_large_pack { self.flush(false) } else { Ok(()) }
    }

    pub(crate) fn end_round(mut self) -> Result<()> {
        self.flush(true)
    }

    fn flush(&mut self, is_last: bool) -> Result<()> {
        let pieces = Packed::of(&std::mem::take(&mut self.pieces))?;
        let chunk = Chunk { is_last, file_bytes: std::mem::take(&mut self.file_bytes), pieces };
        self.bytes = 0;
        self.has_sent_a_chunk = true;
        self.out.blocking_send(chunk).map_err(|_| Error::Closed)
    }
}
