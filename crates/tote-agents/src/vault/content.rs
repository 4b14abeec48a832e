//! A session's file as a stream, since a long session is far larger than a daemon should be.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;

use crate::signal::open_at;

const PIECE_BYTES: u64 = 256 << 10;
/// A longer line comes in several pieces, and a replacement that spans two is missed.
const MAX_LINE_BYTES: u64 = 16 << 20;

type Pieces = Box<dyn Iterator<Item = io::Result<Vec<u8>>>>;

/// Can be read any number of times, in pieces of whole lines.
#[derive(Clone)]
pub struct Content(Arc<dyn Fn() -> io::Result<Pieces> + Send + Sync>);

/// A file that ends in `.zst` gives what it holds.
impl From<PathBuf> for Content {
    fn from(path: PathBuf) -> Content {
        Content::after(path, 0)
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Content {
        let bytes: Arc<[u8]> = bytes.into();
        Content(Arc::new(move || Ok(pieces_of(Cursor::new(bytes.clone())))))
    }
}

fn pieces_of(from: impl Read + 'static) -> Pieces {
    let mut reader = BufReader::new(from);
    let mut next = move || {
        let mut piece = Vec::new();
        (&mut reader).take(PIECE_BYTES).read_to_end(&mut piece)?;
        (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece)?;
        Ok((!piece.is_empty()).then_some(piece))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

impl Content {
    pub(crate) fn after(path: PathBuf, offset: u64) -> Content {
        Content(Arc::new(move || Ok(pieces_of(open_at(&path, offset)?))))
    }

    /// The file's bytes as they are, whatever its name.
    pub(crate) fn verbatim(path: PathBuf) -> Content {
        Content(Arc::new(move || Ok(pieces_of(std::fs::File::open(&path)?))))
    }

    pub(crate) fn pieces(&self) -> io::Result<Pieces> {
        (self.0)()
    }

    /// `change` also gets the number of each piece.
    pub(crate) fn map(
        self,
        change: impl Fn(usize, Vec<u8>) -> io::Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Content {
        let change = Arc::new(change);
        Content(Arc::new(move || {
            let change = change.clone();
            Ok(Box::new(
                self.pieces()?.enumerate().map(move |(number, piece)| change(number, piece?)),
            ))
        }))
    }

    /// With each first text of a pair replaced by the second.
    pub(crate) fn replacing(self, pairs: Vec<(String, String)>) -> Content {
        self.map(move |_, piece| {
            Ok(pairs.iter().fold(piece, |piece, (old, new)| piece.replace(old, new)))
        })
    }

    /// Whether it begins with all that `start` gives.
    pub(crate) fn starts_with(&self, mut start: impl Read) -> io::Result<bool> {
        for piece in self.pieces()? {
            let piece = piece?;
            let mut theirs = Vec::new();
            (&mut start).take(piece.len() as u64).read_to_end(&mut theirs)?;
            if theirs != piece {
                return Ok(piece.starts_with(&theirs));
            }
        }
        Ok(start.read(&mut [0])? == 0)
    }

    /// Sessions grow at the end, so only the pieces that differ are written.
    pub(crate) fn write_to(&self, path: &Path) -> io::Result<()> {
        let pieces = self.pieces()?;
        // Claude Code refuses a temporary folder that others can read.
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
        let old_length = file.metadata()?.len();
        let mut length = 0;
        let mut changed = false;
        for piece in pieces {
            let piece = piece?;
            let mut old = vec![0; piece.len()];
            if file.read_exact_at(&mut old, length).is_err() || old != piece {
                file.write_all_at(&piece, length)?;
                changed = true;
            }
            length += piece.len() as u64;
        }
        file.set_len(length)?;
        // Claude Code deletes sessions by their age.
        file.set_modified(SystemTime::now())?;
        if changed || length != old_length { file.sync_data() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_is_made_in_every_piece_and_a_prefix_is_known_for_one() {
        let folder = tempfile::tempdir().unwrap();
        let text = "one /old/place\n".repeat(100_000);
        let pairs = vec![("/old/place".into(), "/new".into())];
        let content = Content::from(text.into_bytes()).replacing(pairs);
        let path = folder.path().join("f");
        content.write_to(&path).unwrap();
        let written = std::fs::read(path).unwrap();
        assert!(written == "one /new\n".repeat(100_000).as_bytes());
        assert!(content.starts_with(&written[..500_001]).unwrap());
        assert!(!content.starts_with(written.chain(&b"more"[..])).unwrap());
    }
}
