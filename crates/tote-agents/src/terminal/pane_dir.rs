//! Where one launch of an agent's UI lives: its tmux socket, and a folder that it shares with the
//! host. Both outlast the daemon.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tote_rpc::api;

use super::tmux::{PANE, Tmux};
use crate::env::Env;
use crate::tree::Marker;

pub(super) const VARIABLE: &str = "TOTE_SPOOL";
/// Hooks append a line for each event, and the host one before it types.
pub(super) const SPOOL: &str = "spool";
/// Hooks wait for a lock on this.
pub(super) const TYPING: &str = "typing";
/// What the hook of the next prompt adds to it.
pub(super) const NOTES: &str = "notes";
/// Holds the agent's process id.
pub(super) const PID: &str = "pid";
const PID_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct PaneDir {
    pub(crate) dir: PathBuf,
    socket: PathBuf,
    /// The program that the hooks run.
    pub(crate) tote: PathBuf,
    pub(super) watch_every: Duration,
}

impl PaneDir {
    /// How a viewer exits when its pane is closed.
    pub const CLOSED_STATUS: i32 = 75;
    /// How it exits when the person has chosen to work on here with a frozen chat.
    pub const TAKE_BACK_STATUS: i32 = 76;

    pub fn new(
        state: &Path,
        sockets: &Path,
        marker: &Marker,
        tote: PathBuf,
        watch_every: Duration,
    ) -> PaneDir {
        let socket = sockets.join(format!("tmux-{:.12}", marker.0));
        PaneDir { dir: state.join("panes").join(&marker.0), socket, tote, watch_every }
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    pub(crate) fn address(&self) -> api::Tmux {
        api::Tmux { socket: self.socket.to_string_lossy().into(), pane: PANE.into() }
    }

    pub(super) fn tmux(&self, env: &Env) -> Tmux {
        Tmux { socket: self.socket.clone(), env: env.clone(), pid_file: Some(self.dir.join(PID)) }
    }

    pub(super) async fn await_agent_pid(&self) -> Option<u32> {
        let written = async {
            loop {
                match read_pid(&self.dir.join(PID)) {
                    Some(pid) => return pid,
                    None => tokio::time::sleep(Duration::from_millis(1)).await,
                }
            }
        };
        tokio::time::timeout(PID_WAIT, written).await.ok()
    }

    /// A shell command.
    pub(crate) fn hook_command(&self) -> String {
        format!("{} hook", quoted(&self.tote))
    }

    /// While the host holds this, no new dialog can open under what it types.
    pub(super) fn hold_hooks(&self) -> Option<File> {
        File::create(self.dir.join(TYPING)).ok().filter(|file| file.try_lock().is_ok())
    }

    /// Makes the file appear whole, for a reader that is watching for it.
    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        let path = self.dir.join(name);
        let draft = self.dir.join("draft");
        fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
        fs::write(&draft, content)?;
        fs::rename(draft, &path).map(|()| path)
    }

    /// Ends the tmux server, if there is one, and removes what it used.
    pub async fn clear(&self, env: &Env) {
        if self.socket.exists() {
            let tmux = self.tmux(env);
            // A viewer that the server's end throws out says so. Its status tells `attach` why it
            // left.
            let leave = format!("exit {}", PaneDir::CLOSED_STATUS);
            let _ = tmux.run(&["detach-client", "-s", "tote", "-E", &leave]).await;
            let _ = tmux.run(&["kill-server"]).await;
        }
        let _ = fs::remove_file(&self.socket);
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// In one write, so that lines from several processes do not mix.
pub(super) fn append(dir: &Path, event: &Value) -> io::Result<()> {
    File::options()
        .create(true)
        .append(true)
        .open(dir.join(SPOOL))?
        .write_all(format!("\n{event}\n").as_bytes())
}

pub(super) fn read_pid(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok()
}

pub(super) fn answer_name(request: &str) -> String {
    format!("answers/{request}")
}

/// As one word of a POSIX shell.
pub fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
