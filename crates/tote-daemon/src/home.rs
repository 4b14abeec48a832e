//! Where one daemon keeps its config, state and sockets.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, Xdg};
use tote_core::ChatId;
use tote_rpc::api::Env;
use tote_rpc::{Code, Context, Result};

/// macOS allows 104 bytes for a socket's path, and the longest name in the folder takes 22.
const MAX_SOCKET_FOLDER_BYTES: usize = 80;

#[derive(Clone, Debug)]
pub struct Home {
    pub state: PathBuf,
    pub config: PathBuf,
}

impl Home {
    /// `TOTE_HOME`, else the XDG folders.
    pub fn find() -> Result<Home> {
        let xdg = Xdg::new().ok().map(|xdg| Home {
            state: xdg.state_dir().unwrap_or_else(|| xdg.data_dir()).join("tote"),
            config: xdg.config_dir().join("tote/config.toml"),
        });
        let Some(chosen) = std::env::var_os("TOTE_HOME").filter(|path| !path.is_empty()) else {
            return xdg.ok_or_else(|| {
                Code::Config.error("there is no home folder").hint("set HOME or TOTE_HOME")
            });
        };
        let state = std::path::absolute(chosen).context("TOTE_HOME")?;
        // Agents are always given TOTE_HOME, and their `tote` must read the same config as ours.
        Ok(xdg
            .filter(|xdg| xdg.state == state)
            .unwrap_or(Home { config: state.join("config.toml"), state }))
    }

    /// Makes the folders, for this user alone even in a `TOTE_HOME` that others can read.
    pub fn prepare(&self) -> Result<()> {
        let inside = ["sessions", "folders", "panes", "freezers", "baselines"]
            .map(|name| self.state.join(name));
        for folder in [&self.state, &self.sockets()].into_iter().chain(&inside) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| {
                let problem = format!("cannot make the folder {}: {cause}", folder.display());
                Code::Config.error(problem).hint("set TOTE_HOME to a folder of your own")
            })?;
        }

        self.check_sockets()
    }

    /// Deletes all that tote has put there. `TOTE_HOME` may be a folder with other things in it.
    pub(crate) fn remove(&self) {
        const FOLDERS: [&str; 10] = [
            "sessions",
            "folders",
            "panes",
            "freezers",
            "baselines",
            "rules",
            "agents",
            "lobby",
            "trusted-lobby",
            "untrusted-lobby",
        ];
        const FILES: [&str; 6] = ["tote.", "daemon.", "tmux-", "hold-", "bell-", "reserve"];
        for records in tote_folder::Records::all(&self.folders()) {
            records.remove_stage();
        }
        for folder in FOLDERS {
            let _ = std::fs::remove_dir_all(self.state.join(folder));
        }
        for folder in [self.sockets(), self.state.clone()] {
            for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
                if FILES.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
                {
                    let _ = std::fs::remove_file(entry.path());
                }
            }
            let _ = std::fs::remove_dir(folder);
        }
    }

    /// A folder in `/tmp` may have been made by someone else, to receive our clients' environments.
    pub fn check_sockets(&self) -> Result<()> {
        let folder = self.sockets();
        match folder.symlink_metadata() {
            Ok(meta)
                if folder != self.state && meta.uid() != rustix::process::getuid().as_raw() =>
            {
                let problem = format!("{} belongs to another user", folder.display());
                Err(Code::Config.error(problem).hint("set TOTE_HOME to a shorter path"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn sockets(&self) -> PathBuf {
        let state = self.state.components().collect::<PathBuf>().into_os_string();
        if state.len() <= MAX_SOCKET_FOLDER_BYTES {
            return self.state.clone();
        }
        Path::new("/tmp")
            .join(format!("tote-{}", &blake3::hash(state.as_encoded_bytes()).to_hex()[..24]))
    }

    pub fn socket(&self) -> PathBuf {
        self.sockets().join("tote.sock")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.state.join("tote.db")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }

    /// The first daemon makes it, and nothing writes to it.
    pub(crate) fn lock_file(&self) -> PathBuf {
        self.state.join("daemon.lock")
    }

    /// `None` if a daemon holds it. The kernel lets go of it however that daemon ends.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let path = self.lock_file();
        let file = File::options().create(true).append(true).open(&path).context(path.display())?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause).context(path.display()),
        }
    }

    /// Where `tote agent install` puts its packages.
    pub fn packages(&self) -> PathBuf {
        self.state.join("agents")
    }

    /// With the programs of those packages at the end of its PATH.
    pub fn with_packages(&self, mut env: Env) -> Env {
        let installed = self.packages().join("node_modules/.bin");
        if installed.exists() {
            *env.entry("PATH".into()).or_default() += &format!(":{}", installed.display());
        }
        env
    }

    pub(crate) fn baselines(&self, chat: &ChatId) -> PathBuf {
        self.state.join("baselines").join(chat.as_str())
    }

    pub(crate) fn freezers(&self) -> PathBuf {
        self.state.join("freezers")
    }

    pub(crate) fn folders(&self) -> PathBuf {
        self.state.join("folders")
    }

    pub(crate) fn all_rules(&self) -> PathBuf {
        self.state.join("rules")
    }

    /// Those that have come with the chat.
    pub(crate) fn rules(&self, chat: &ChatId) -> tote_agents::Received {
        tote_agents::Received::new(self.all_rules(), chat)
    }

    pub(crate) fn vault(&self, chat: &ChatId) -> tote_agents::Vault {
        tote_agents::Vault::new(self.state.join("sessions").join(chat.as_str()))
    }
}
