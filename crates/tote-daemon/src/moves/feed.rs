//! Cutting a chat into chunks, a round at a time: its folder, its session and its log, and of each
//! only what the target lacks. Everything here blocks.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Agent, Place, Vault, is_annex};
use tote_core::{ChatId, Seq, SessionId, TransferId};
use tote_folder::{Outgoing, Part, Round};
use tote_rpc::{Code, Context, Result};

use super::folder_error;
use super::protocol::{Chunk, Packed, Piece, SessionFile};
use crate::chats::{Here, Open};
use crate::store::{Store, tables};

/// Other requests wait behind at least two of these on a slow link.
const CHUNK_BYTES: usize = 128 << 10;

pub(super) struct Feed {
    pub chat: ChatId,
    pub store: Store,
    pub vault: Vault,
    pub folder: Option<Outgoing>,
    pub folder_only: bool,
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

impl Session {
    /// None if the agent has written none.
    pub(super) async fn of(here: &Here, open: &mut Open) -> Result<Option<Session>> {
        let env = open.session_env().await?;
        let history = open.chat().history();
        let agent = here.config.get().agent(&history.settings.agent)?;
        let cwd = history.settings.cwd.clone().into();
        Ok(history.resumable().map(|id| Session { id: id.clone(), agent, env, cwd }))
    }

    fn place(&self) -> Place<'_> {
        Place { env: &self.env, cwd: &self.cwd, session: &self.id }
    }

    /// What its files take in the agent's store.
    pub(super) fn bytes(&self) -> u64 {
        let files = self.agent.session_files(self.place());
        files.iter().filter_map(|(_, path)| path.metadata().ok()).map(|meta| meta.len()).sum()
    }
}

struct Packer<'a> {
    pieces: Vec<Piece>,
    bytes: usize,
    file_bytes: u64,
    has_sent_a_chunk: bool,
    index: &'a mut u64,
    out: &'a mpsc::Sender<Result<Chunk>>,
}

impl<'a> Packer<'a> {
    fn new(index: &'a mut u64, out: &'a mpsc::Sender<Result<Chunk>>) -> Packer<'a> {
        Packer { pieces: Vec::new(), bytes: 0, file_bytes: 0, has_sent_a_chunk: false, index, out }
    }

    fn push(&mut self, piece: Piece) -> Result<()> {
        self.bytes += match &piece {
            Piece::Folder(Part::Bytes(bytes) | Part::Blob(bytes) | Part::File { bytes, .. }) => {
                self.file_bytes += bytes.len() as u64;
                bytes.len() + 64
            }
            Piece::Folder(Part::Reuse(reuse)) => {
                self.file_bytes += reuse.length;
                64
            }
            Piece::Folder(Part::Blocks(_, blocks)) => blocks.len() * 20,
            Piece::Folder(Part::Delta(entries)) => entries.len() * 100,
            Piece::Folder(Part::FromGit(files)) => files.len() * 50,
            Piece::Session { bytes, .. } => bytes.len(),
            Piece::Records(lines) => lines.iter().map(String::len).sum(),
            Piece::Folder(_) | Piece::SessionEnd(_) | Piece::Snapshot(_) => 0,
        };
        // git can then check a large pack while we compare the files with it. A small round stays one chunk.
        let ends_a_large_pack =
            self.has_sent_a_chunk && matches!(piece, Piece::Folder(Part::Pack { .. }));
        self.pieces.push(piece);
        if self.bytes >= CHUNK_BYTES || ends_a_large_pack { self.flush(false) } else { Ok(()) }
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
        (self.bytes, self.has_sent_a_chunk) = (0, true);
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
        let mut packer = Packer::new(&mut self.chunks_sent, out);
        let (vault, sent) = (&self.vault, &mut self.session_sent);
        let (folder, saved) = std::thread::scope(|scope| {
            let saving = scope
                .spawn(|| session.map(|session| save(vault, session, sent, paused)).transpose());
            let mut sink =
                |part| packer.push(Piece::Folder(part)).map_err(|_| tote_folder::Error::Abandoned);
            (self.folder.as_mut().map(|folder| folder.round(&mut sink)).transpose(), saving.join())
        });
        folder.map_err(folder_error)?;
        let saved = saved.map_err(|_| Code::Failed.error("reading the session failed"))??;
        if let Some((Session { id, .. }, saved)) = session.zip(saved) {
            send_session(&mut packer, id, vault.files(id), sent, saved)?;
        } else if paused {
            packer.push(Piece::SessionEnd(None))?;
        }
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

/// Checkpoints with one `partner` are a series, of which only the latest is kept.
pub(super) fn snapshot_id(kind: &str, partner: &str) -> TransferId {
    let series = blake3::hash(partner.as_bytes()).to_hex();
    let id = format!("{kind}{}-{}", &series[..8], crate::random_id::<TransferId>());
    id.parse().expect("it has only letters, digits and a dash")
}

/// What a [`super::folder_copy::FolderCopy`] applies at once.
pub(super) struct Checkpoint {
    pub vault: Vault,
    pub session: Option<Session>,
    pub session_sent: Vec<SessionFile>,
    /// The folder's id, should it have changed.
    pub snapshot: TransferId,
}

impl Checkpoint {
    /// Also returns whether the folder had changed.
    pub(super) fn send(
        &mut self,
        folder: &mut Outgoing,
        chunks_sent: &mut u64,
        out: &mpsc::Sender<Result<Chunk>>,
    ) -> Result<(Round, bool)> {
        // First, so that the folder has every edit that the agent remembers.
        if let Some(session) = &self.session {
            let saved = self.vault.save(&session.agent, session.place());
            saved.context("reading the agent's session")?;
        }
        let mut packer = Packer::new(chunks_sent, out);
        let mut sink =
            |part| packer.push(Piece::Folder(part)).map_err(|_| tote_folder::Error::Abandoned);
        let round = folder.round(&mut sink).map_err(folder_error)?;
        let has_changed = folder.checkpoint(self.snapshot.as_str()).map_err(folder_error)?;
        if has_changed {
            packer.push(Piece::Snapshot(self.snapshot.clone()))?;
        }
        if let Some(Session { id, .. }) = &self.session {
            send_session(
                &mut packer,
                id,
                self.vault.files(id),
                &mut self.session_sent,
                Saved::Whole,
            )?;
        }
        packer.flush(true).map(|()| (round, has_changed))
    }
}

fn send_session(
    packer: &mut Packer,
    id: &SessionId,
    files: Vec<(String, PathBuf)>,
    sent: &mut Vec<SessionFile>,
    saved: Saved,
) -> Result<()> {
    let (held, others) = std::mem::take(sent).into_iter().partition(|file| file.session == *id);
    let mut held: Vec<SessionFile> = held;
    *sent = others;
    for (name, path) in &files {
        let held = held.extract_if(.., |file| file.name == *name).next();
        sent.push(send_rest(packer, id, name, path, held, saved)?);
    }
    let names = files.into_iter().map(|(name, _)| name).collect();
    packer.push(Piece::SessionEnd(Some((id.clone(), names))))
}

/// The hash of the bytes just before `end`.
fn ending(file: &File, end: u64) -> Option<blake3::Hash> {
    let mut bytes = vec![0; end.min(16 << 10) as usize];
    let start = end - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).ok().map(|()| blake3::hash(&bytes))
}

/// How our copy of a session was brought up to date.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    /// Its own files have only grown since the last round.
    Additions,
    Whole,
}

fn save(vault: &Vault, session: &Session, sent: &[SessionFile], paused: bool) -> Result<Saved> {
    let was_sent = sent.iter().any(|file| file.ending.is_some());
    if paused && was_sent && vault.save_additions(&session.agent, session.place()) {
        return Ok(Saved::Additions);
    }
    match vault.save(&session.agent, session.place()) {
        // While the agent runs, a file may go between listing it and reading it.
        Err(cause) if paused => Err(cause).context("reading the agent's session"),
        _ => Ok(Saved::Whole),
    }
}

/// Sends what follows `held`, or else the whole file. Returns what the target then has.
fn send_rest(
    packer: &mut Packer,
    session: &SessionId,
    name: &str,
    path: &Path,
    held: Option<SessionFile>,
    saved: Saved,
) -> Result<SessionFile> {
    let (mut file, mut hasher) = (File::open(path).context(path.display())?, blake3::Hasher::new());
    let mut length = 0;
    if let Some(held) = held {
        // No round follows the pause's, so the hash may then be left incomplete.
        let has_grown = saved == Saved::Additions
            && !is_annex(name)
            && held.ending.is_some_and(|hash| Some(hash) == ending(&file, held.length));
        if !has_grown {
            hasher.update_reader((&file).take(held.length)).context(path.display())?;
        }
        if has_grown || hasher.finalize() == held.hash {
            length = held.length;
        } else {
            hasher.reset();
        }
    }
    file.seek(SeekFrom::Start(length)).context(path.display())?;
    loop {
        let mut bytes = Vec::new();
        let count =
            (&file).take(CHUNK_BYTES as u64).read_to_end(&mut bytes).context(path.display())?;
        hasher.update(&bytes);
        // An empty file takes a piece too.
        if count > 0 || length == 0 {
            let (session, name) = (session.clone(), name.to_owned());
            packer.push(Piece::Session { session, name, offset: length, bytes: bytes.into() })?;
        }
        length += count as u64;
        if count < CHUNK_BYTES {
            let (session, name, hash) = (session.clone(), name.to_owned(), hasher.finalize());
            return Ok(SessionFile { session, name, length, hash, ending: ending(&file, length) });
        }
    }
}
