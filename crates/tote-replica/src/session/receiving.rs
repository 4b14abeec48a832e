//! What a vault holds, and adding what comes.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use tote_agents::{Vault, is_side_file};

use crate::error::{Error, Result, about};
use crate::messages::{SessionFile, SessionPiece};

const MAX_BYTES: u64 = 4 << 30;
const MAX_PIECES: u64 = 100_000;
const WHAT: &str = "the agent's session";

/// How much of a session has come.
#[derive(Default)]
pub(crate) struct Tally {
    pub bytes: u64,
    pieces: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, piece: &SessionPiece) -> Result<()> {
        self.pieces += 1;
        self.bytes += match piece {
            SessionPiece::Bytes { bytes, .. } => bytes.len() as u64,
            SessionPiece::End(_) => 0,
        };
        if self.bytes > MAX_BYTES || self.pieces > MAX_PIECES {
            return Err(Error::Unacceptable("a session of over 4 GiB or 100,000 files".into()));
        }
        Ok(())
    }
}

pub fn session_held_in(vault: &Vault) -> Result<Vec<SessionFile>> {
    let mut held = Vec::new();
    for session in vault.sessions() {
        for (name, path) in vault.files(&session) {
            let mut hasher = blake3::Hasher::new();
            File::open(&path)
                .and_then(|file| hasher.update_reader(file).map(drop))
                .map_err(about(path.display()))?;
            let length = hasher.count();
            let hash = hasher.finalize();
            held.push(SessionFile { session: session.clone(), name, length, hash, ending: None });
        }
    }
    Ok(held)
}

/// Returns whether the session's own files have changed in any way but by growing.
pub(crate) fn write(vault: &Vault, piece: &SessionPiece) -> Result<bool> {
    match piece {
        SessionPiece::Bytes { session, name, offset, bytes } => {
            let outside =
                || Error::Unacceptable(format!("the session file {name:?}, which leads outside"));
            let path = vault.path(session, name).ok_or_else(outside)?;
            end_file_with(&path, *offset, bytes).map_err(about(path.display()))?;
            Ok(*offset == 0 && !is_side_file(name))
        }
        SessionPiece::End(Some((session, names))) => {
            vault.keep_only(session, names).map_err(about(WHAT))
        }
        SessionPiece::End(None) => Ok(false),
    }
}

fn end_file_with(path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let file =
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    if offset > file.metadata()?.len() {
        return Err(io::Error::other("the other machine left a gap in it"));
    }
    file.write_all_at(bytes, offset)?;
    file.set_len(offset + bytes.len() as u64)?;
    file.sync_data()
}

/// A session's pieces, which wait for the rest of their checkpoint: a link that fails must not
/// leave a session torn, or ahead of its folder.
pub(crate) struct Spool {
    file: File,
    lengths: Vec<usize>,
}

impl Spool {
    pub(crate) fn new(scratch: &Path) -> Result<Spool> {
        let file = tempfile::tempfile_in(scratch).map_err(about(scratch.display()))?;
        Ok(Spool { file, lengths: Vec::new() })
    }

    pub(crate) fn add(&mut self, piece: &SessionPiece) -> Result<()> {
        let bytes = postcard::to_stdvec(piece).map_err(io::Error::other).map_err(about(WHAT))?;
        self.lengths.push(bytes.len());
        self.file.write_all(&bytes).map_err(about(WHAT))
    }

    pub(crate) fn empty_into(mut self, vault: &Vault) -> Result<()> {
        self.file.rewind().map_err(about(WHAT))?;
        let write_all = || {
            for length in self.lengths {
                let mut bytes = vec![0; length];
                self.file.read_exact(&mut bytes).map_err(about(WHAT))?;
                let piece = postcard::from_bytes(&bytes).map_err(io::Error::other);
                write(vault, &piece.map_err(about(WHAT))?)?;
            }
            Ok(())
        };
        vault.change(write_all).map_err(about(WHAT))?
    }
}
