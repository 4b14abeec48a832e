//! Cutting a chat into chunks, a round at a time: its folder, its session and its log, and of each
//! only what the target lacks. Everything here blocks.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Agent, Place, Vault, is_annex};
use tote_core::{ChatId, Seq, SessionId};
use tote_folder::{Outgoing, Part};
use tote_rpc::{Code, Context, Result};

use super::folder_error;
use super::protocol::{Chunk, Packed, Piece, SessionFile};
use crate::store::{Store, tables};

const CHUNK_BYTES: usize = 512 << 10;

pub(super) struct Feed {
    pub chat: ChatId,
    pub store: Store,
    pub vault: Vault,
    pub folder: Option<Outgoing>,
    pub folder_only: bool,
    pub with_annexes: bool,
    pub log_sent: Seq,
    pub session_sent: Vec<SessionFile>,
    pub chunks_sent: u64,
}

/// The agent's session, as it is when a round begins.
pub(super) struct Session {
    pub id: SessionId,
    pub agent: Agent,
    pub env: Env,
    pub cwd: PathBuf,
}

struct Packer<'a> {
    pieces: Vec<Piece>,
    bytes: usize,
    file_bytes: u64,
    index: &'a mut u64,
    out: &'a mpsc::Sender<Result<Chunk>>,
}

impl Packer<'_> {
    fn push(&mut self, piece: Piece) -> Result<()> {
        self.bytes += match &piece {
            Piece::Folder(Part::Bytes(bytes) | Part::Blob(bytes) | Part::File { bytes, .. }) => {
                self.file_bytes += bytes.len() as u64;
                bytes.len() + 64
            }
            Piece::Folder(Part::Delta(entries)) => entries.len() * 100,
            Piece::Session { bytes, .. } => bytes.len(),
            Piece::Records(lines) => lines.iter().map(String::len).sum(),
            Piece::Folder(_) | Piece::SessionEnd(_) => 0,
        };
        self.pieces.push(piece);
        if self.bytes >= CHUNK_BYTES { self.flush(false) } else { Ok(()) }
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        let pieces = Packed::of(&std::mem::take(&mut self.pieces))?;
        let chunk = Chunk {
            index: *self.index,
            last,
            file_bytes: std::mem::take(&mut self.file_bytes),
            pieces,
        };
        *self.index += 1;
        self.bytes = 0;
        self.out
            .blocking_send(Ok(chunk))
            .map_err(|_| Code::Failed.error("the transfer was given up"))
    }
}

impl Feed {
    /// `paused` says that the agent is gone, so that its files hold still.
    pub(super) fn round(
        &mut self,
        session: Option<&Session>,
        paused: bool,
        out: &mpsc::Sender<Result<Chunk>>,
    ) -> Result<()> {
        // A session that has to be exported is too slow to be worth a second round before the pause.
        let again = self.chunks_sent > 0 && !paused;
        let session = session
            .filter(|session| !self.folder_only && (!again || session.agent.takes_session_early()));
        let mut packer = Packer {
            pieces: Vec::new(),
            bytes: 0,
            file_bytes: 0,
            index: &mut self.chunks_sent,
            out,
        };
        let (vault, sent, with_annexes) = (&self.vault, &mut self.session_sent, self.with_annexes);
        let (folder, tails) = std::thread::scope(|scope| {
            let tails = scope.spawn(|| {
                session.map(|session| tails(vault, session, sent, with_annexes, paused)).transpose()
            });
            let mut sink =
                |part| packer.push(Piece::Folder(part)).map_err(|_| tote_folder::Error::Abandoned);
            (self.folder.as_mut().map(|folder| folder.round(&mut sink)).transpose(), tails.join())
        });
        folder.map_err(folder_error)?;
        let tails = tails.map_err(|_| Code::Failed.error("reading the session failed"))??;
        let none = paused.then(|| vec![Piece::SessionEnd(None)]);
        tails.or(none).into_iter().flatten().try_for_each(|piece| packer.push(piece))?;
        // A log that is still growing is followed no further than a page that does not fill a chunk.
        let mut more = !self.folder_only;
        while more {
            let lines = self
                .store
                .read_blocking(|db| tables::page(db, &self.chat, self.log_sent, CHUNK_BYTES))?;
            more = !lines.is_empty()
                && (paused || lines.iter().map(String::len).sum::<usize>() > CHUNK_BYTES / 2);
            self.log_sent += lines.len() as u64;
            packer.push(Piece::Records(lines))?;
        }
        packer.flush(true)
    }
}

/// The hash of the bytes just before `end`.
fn ending(file: &File, end: u64) -> Option<blake3::Hash> {
    let mut bytes = vec![0; end.min(16 << 10) as usize];
    let start = end - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).ok().map(|()| blake3::hash(&bytes))
}

/// What the target lacks of the session's files.
fn tails(
    vault: &Vault,
    session: &Session,
    sent: &mut Vec<SessionFile>,
    with_annexes: bool,
    paused: bool,
) -> Result<Vec<Piece>> {
    let place = Place { env: &session.env, cwd: &session.cwd, session: &session.id };
    let only_grown = paused
        && sent.iter().any(|file| file.ending.is_some())
        && vault.save_additions(&session.agent, place);
    let saved = if only_grown { Ok(()) } else { vault.save(&session.agent, place) };
    // While the agent runs, a file may go between listing it and reading it.
    if paused {
        saved.context("reading the agent's session")?;
    }
    let files = if with_annexes { vault.files(&session.id) } else { vault.own_files(&session.id) };
    let mut pieces = Vec::new();
    for (name, path) in &files {
        let held =
            sent.extract_if(.., |file| file.session == session.id && file.name == *name).next();
        let (mut file, mut hasher) =
            (File::open(path).context(path.display())?, blake3::Hasher::new());
        let from = match &held {
            // The pause's round is the last, so no hash is needed after it.
            Some(held)
                if only_grown
                    && !is_annex(name)
                    && held.ending.is_some()
                    && held.ending == ending(&file, held.length) =>
            {
                held.length
            }
            Some(held)
                if hasher
                    .update_reader((&file).take(held.length))
                    .context(path.display())?
                    .finalize()
                    == held.hash =>
            {
                held.length
            }
            _ => hasher.reset().count(),
        };
        let mut rest = Vec::new();
        file.seek(SeekFrom::Start(from))
            .and_then(|_| file.read_to_end(&mut rest))
            .context(path.display())?;
        let piece = |offset: usize, bytes: &[u8]| Piece::Session {
            session: session.id.clone(),
            name: name.clone(),
            offset: from + offset as u64,
            bytes: bytes.into(),
        };
        pieces.extend(
            rest.chunks(CHUNK_BYTES).enumerate().map(|(n, bytes)| piece(n * CHUNK_BYTES, bytes)),
        );
        pieces.extend((from == 0 && rest.is_empty()).then(|| piece(0, &[])));
        let (length, hash) = (from + rest.len() as u64, hasher.update(&rest).finalize());
        sent.push(SessionFile {
            session: session.id.clone(),
            name: name.clone(),
            length,
            hash,
            ending: ending(&file, length),
        });
    }
    pieces.push(Piece::SessionEnd(Some((
        session.id.clone(),
        files.into_iter().map(|(name, _)| name).collect(),
    ))));
    Ok(pieces)
}
