//! This machine, as its chats know it: its folders, config and store, and the chats themselves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{Mutex, broadcast};
use tote_agents::Agent;
use tote_agents::env::Env;
use tote_core::{ChatId, MachineId, Moment};
use tote_folder::{Includes, Records};
use tote_provision::Build;
use tote_rpc::{Context, Result};

use super::Chats;
use super::freezing::Launches;
use super::setup::Runs;
use super::standby_choice::FolderChoices;
use crate::blocking;
use crate::config::ConfigFile;
use crate::home::Home;
use crate::outside::Outside;
use crate::store::{Store, tables};

pub(crate) struct Here {
    pub home: Home,
    pub outside: Arc<dyn Outside>,
    pub id: MachineId,
    pub hostname: String,
    /// Found at the start: after an upgrade, the system names only the deleted file.
    pub program: PathBuf,
    pub built_at: Option<Moment>,
    pub build: Build,
    pub config: ConfigFile,
    pub store: Store,
    pub chats: Chats,
    pub standby_choices: FolderChoices,
    /// Held from checking that a name is free until the chat has it. A chat that others can reach
    /// is opened first.
    pub naming: tokio::sync::Mutex<()>,
    /// Names each chat whose log has grown.
    pub grown: broadcast::Sender<ChatId>,
    pub(super) launches: Launches,
    pub(super) setups: Runs,
    user_home: PathBuf,
    env: Mutex<Option<Arc<Env>>>,
}

impl Here {
    pub(crate) async fn open(
        home: Home,
        outside: Arc<dyn Outside>,
        program: PathBuf,
        build: Build,
    ) -> Result<Arc<Here>> {
        let store = Store::open(&home.store())?;
        let user_home = outside.user_home();
        Ok(Arc::new(Here {
            user_home: user_home.canonicalize().unwrap_or(user_home),
            id: store.read(tables::identity).await?,
            hostname: rustix::system::uname().nodename().to_string_lossy().into(),
            built_at: program.metadata().and_then(|meta| meta.modified()).ok().map(Moment::from),
            program,
            config: ConfigFile::open(&home.config)?,
            chats: Chats::default(),
            standby_choices: FolderChoices::load(&store).await?,
            naming: tokio::sync::Mutex::default(),
            grown: broadcast::Sender::new(1024),
            launches: Launches::default(),
            setups: Runs::default(),
            env: Mutex::default(),
            build,
            home,
            store,
            outside,
        }))
    }

    /// For agents that no client has given an environment.
    pub(crate) async fn env(&self) -> Arc<Env> {
        let mut known = self.env.lock().await;
        if known.is_none() {
            *known = Some(Arc::new(self.outside.env().await));
        }
        known.clone().expect("it has been read")
    }

    /// Before a check of what can run here: Node or a key may have been added since the last.
    pub(crate) async fn renew_env(&self) {
        let env = Arc::new(self.outside.env().await);
        *self.env.lock().await = Some(env);
    }

    /// What tells the user that a chat needs them. Empty if nothing can.
    pub(crate) async fn notify_command(&self) -> Vec<String> {
        match &self.config.get().notify_command {
            Some(command) => command.clone(),
            None => crate::platform::desktop_notice(&*self.env().await),
        }
    }

    pub(crate) fn records(&self, root: &Path) -> Records {
        Records::new(&self.home.folders(), root)
    }

    /// The folder that travels with a chat in `cwd`.
    pub(crate) async fn root_of(&self, cwd: impl AsRef<Path>) -> Result<PathBuf> {
        let cwd = cwd.as_ref().to_owned();
        let home = self.user_home();
        blocking(move || Ok(tote_folder::root_of(&cwd, &home))).await
    }

    /// What travels with a folder though git ignores it. Chats of any agent may share the folder.
    pub(crate) fn includes(&self, records: &Records) -> Result<Includes> {
        let remembered = records.include(&[]).context("the folder's records")?;
        let worktrees = Agent::built_in().flat_map(|agent| agent.subagent_worktrees());
        Ok(Includes {
            files: [remembered, self.config.get().folder.include.clone()].concat(),
            worktrees: worktrees.map(ToString::to_string).collect(),
        })
    }

    /// With `~` for the home folder.
    pub(crate) fn with_tilde(&self, path: &Path) -> String {
        let inside = path.strip_prefix(self.user_home());
        inside.map_or(path.into(), |rest| Path::new("~").join(rest)).to_string_lossy().into()
    }

    pub(crate) fn user_home(&self) -> PathBuf {
        self.user_home.clone()
    }
}
