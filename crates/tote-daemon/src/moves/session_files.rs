//! The receiver's copy of a session: what it holds, and adding what comes. Everything here blocks.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use tote_agents::Vault;
use tote_core::SessionId;
use tote_rpc::{Code, Context, Result};

use super::protocol::SessionFile;

const MAX_BYTES: u64 = 4 << 30;
const MAX_PIECES: u64 = 100_000;

/// How much of a session has come.
#[derive(Default)]
pub(super) struct Tally {
    pub bytes: u64,
    pieces: u64,
}

impl Tally {
    pub(super) fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        self.pieces += 1;
        if self.bytes > MAX_BYTES || self.pieces > MAX_PIECES {
            let problem = "the other machine sent a session of over 4 GiB or 100,000 files";
            return Err(Code::Refused.error(problem));
        }
        Ok(())
    }
}

pub(super) fn held_in(vault: &Vault) -> Result<Vec<SessionFile>> {
    let mut held = Vec::new();
    for session in vault.sessions() {
        for (name, path) in vault.files(&session) {
            let mut hasher = blake3::Hasher::new();
            File::open(&path)
                .and_then(|file| hasher.update_reader(file).map(drop))
                .context(path.display())?;
            let (session, length, hash) = (session.clone(), hasher.count(), hasher.finalize());
            held.push(SessionFile { session, name, length, hash, ending: None });
        }
    }
    Ok(held)
}

/// The file then ends after `bytes`.
pub(super) fn write(
    vault: &Vault,
    session: &SessionId,
    name: &str,
    offset: u64,
    bytes: &[u8],
) -> Result<()> {
    let Some(path) = vault.path(session, name) else {
        return Err(Code::Refused.error(format!(
            "the other machine sent the session file {name:?}, which leads outside"
        )));
    };
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        if offset > file.metadata()?.len() {
            return Err(std::io::Error::other("the other machine left a gap in it"));
        }
        file.write_all_at(bytes, offset)?;
        file.set_len(offset + bytes.len() as u64)?;
        file.sync_data()
    };
    write().context(path.display())
}
