//! Sending what the other vault lacks: of a file that has only grown, its new end.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tote_agents::env::Env;
use tote_agents::{Agent, Place, Stamps, Vault, is_side_file};
use tote_core::SessionId;

use crate::error::{Result, about};
use crate::messages::{Piece, SessionFile, SessionPiece};
use crate::packer::{CHUNK_BYTES, Packer};

/// The agent's session, as it is when a round begins.
pub struct Session {
    pub id: SessionId,
    pub agent: Agent,
    pub env: Env,
    pub cwd: PathBuf,
}

/// How the vault's copy of a session was brought up to date.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Saved {
    /// Its own files have only grown since the last round.
    Additions,
    Whole,
}

impl Session {
    fn place(&self) -> Place<'_> {
        Place { env: &self.env, cwd: &self.cwd, session: &self.id }
    }

    /// What its files take in the agent's store.
    pub fn bytes(&self) -> u64 {
        let files = self.agent.session_files(self.place());
        files.iter().filter_map(|(_, path)| path.metadata().ok()).map(|meta| meta.len()).sum()
    }

    pub(crate) fn stamps(&self) -> Stamps {
        let mut stamps = Stamps::default();
        for (_, path) in self.agent.session_files(self.place()) {
            stamps.note(&path);
        }
        stamps
    }

    pub(crate) fn save(&self, vault: &Vault) -> Result<Saved> {
        vault.save(&self.agent, self.place()).map_err(about("reading the agent's session"))?;
        Ok(Saved::Whole)
    }

    /// The agent is gone, and every millisecond counts.
    pub(crate) fn save_in_pause(&self, vault: &Vault, sent: &[SessionFile]) -> Result<Saved> {
        let was_sent = sent.iter().any(|file| file.ending.is_some());
        if was_sent && vault.save_additions(&self.agent, self.place()) {
            return Ok(Saved::Additions);
        }
        self.save(vault)
    }
}

/// `sent` is what the other vault has, before and after.
pub(crate) fn send(
    packer: &mut Packer,
    vault: &Vault,
    id: &SessionId,
    sent: &mut Vec<SessionFile>,
    saved: Saved,
) -> Result<()> {
    let mut held: Vec<SessionFile> = sent.extract_if(.., |file| file.session == *id).collect();
    let files = vault.files(id);
    for (name, path) in &files {
        let held = held.extract_if(.., |file| file.name == *name).next();
        sent.push(send_rest(packer, id, name, path, held, saved)?);
    }
    let names = files.into_iter().map(|(name, _)| name).collect();
    packer.push(Piece::Session(SessionPiece::End(Some((id.clone(), names)))))
}

/// The hash of the bytes just before `end`.
fn ending(file: &File, end: u64) -> Option<blake3::Hash> {
    let mut bytes = vec![0; end.min(16 << 10) as usize];
    let start = end - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).ok().map(|()| blake3::hash(&bytes))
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
    let mut file = File::open(path).map_err(about(path.display()))?;
    let mut hasher = blake3::Hasher::new();
    let mut length = 0;
    if let Some(held) = held {
        // No round follows the pause's, so the hash may then be left incomplete.
        let has_grown = saved == Saved::Additions
            && !is_side_file(name)
            && held.ending.is_some_and(|hash| Some(hash) == ending(&file, held.length));
        if !has_grown {
            hasher.update_reader((&file).take(held.length)).map_err(about(path.display()))?;
        }
        if has_grown || hasher.finalize() == held.hash {
            length = held.length;
        } else {
            hasher.reset();
        }
    }
    file.seek(SeekFrom::Start(length)).map_err(about(path.display()))?;
    loop {
        let mut bytes = Vec::new();
        let count = (&file)
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut bytes)
            .map_err(about(path.display()))?;
        hasher.update(&bytes);
        // An empty file takes a piece too.
        if count > 0 || length == 0 {
            let session = session.clone();
            let name = name.to_owned();
            let piece = SessionPiece::Bytes { session, name, offset: length, bytes: bytes.into() };
            packer.push(Piece::Session(piece))?;
        }
        length += count as u64;
        if count < CHUNK_BYTES {
            let session = session.clone();
            let name = name.to_owned();
            let hash = hasher.finalize();
            return Ok(SessionFile { session, name, length, hash, ending: ending(&file, length) });
        }
    }
}
