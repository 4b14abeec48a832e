//! One daemon's shared state, its start and its end.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, OnceCell};
use tote_agents::env::{self, Env};
use tote_core::chat::SAFE_POINT_WAIT;
use tote_core::transfer::Custody;
use tote_core::{ChatId, MachineId};
use tote_rpc::api::{Identity, LINK_VERSION, Surroundings};
use tote_rpc::{Code, Context, Result};

use crate::chats::{self, Chats, Slot};
use crate::config::ConfigFile;
use crate::links::Links;
use crate::moves::{self, Moves};
use crate::store::{Store, tables};
use crate::{Home, server};

/// An agent gets 10 s to obey a Stop, and its processes 10 more to die.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(25);

/// Who started the daemon, which says whether its environment is fit for agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    FromShell,
    /// By a link or a service manager.
    Unattended,
}

pub(crate) struct Daemon {
    pub home: Home,
    pub id: MachineId,
    pub hostname: String,
    /// Found at the start: after an upgrade, the system names only the deleted file.
    pub program: std::path::PathBuf,
    pub config: ConfigFile,
    pub store: Store,
    pub chats: Chats,
    pub links: Links,
    pub moves: Moves,
    pub web: crate::web::Web,
    /// Held from checking that a name is free until the chat has it.
    pub naming: tokio::sync::Mutex<()>,
    pub stop: Notify,
    start: Start,
    env: OnceCell<Env>,
}

impl Daemon {
    pub(crate) async fn env(&self) -> &Env {
        let ask = || async {
            match self.start {
                Start::FromShell => env::current(),
                Start::Unattended => env::of_login_shell().await,
            }
        };
        self.env.get_or_init(ask).await
    }

    /// What tells the user that a chat needs them. Empty if nothing can.
    pub(crate) async fn notify_command(&self) -> Vec<String> {
        match &self.config.get().notify_command {
            Some(command) => command.clone(),
            None => crate::platform::desktop_notice(self.env().await),
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity {
            id: self.id.clone(),
            hostname: self.hostname.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            link_version: LINK_VERSION,
            pid: std::process::id(),
            socket: self.home.socket().to_string_lossy().into(),
        }
    }
}

/// Serves `home` until it is told to stop. `inherited` is what the last daemon handed over.
pub async fn run(
    home: Home,
    start: Start,
    inherited: BTreeMap<ChatId, Surroundings>,
) -> Result<()> {
    home.prepare()?;
    let running = || {
        Code::Busy
            .error("a daemon is already running for this home")
            .hint("`tote daemon stop` ends it")
    };
    // Never closed: the next daemon must not start before this process is gone.
    std::mem::forget(home.try_lock()?.ok_or_else(running)?);
    let store = Store::open(&home.store())?;
    let daemon = Arc::new(Daemon {
        id: store.read(tables::identity).await?,
        hostname: rustix::system::uname().nodename().to_string_lossy().into(),
        program: std::env::current_exe().context("finding the tote program")?,
        config: ConfigFile::open(&home.config)?,
        links: Links::load(&store).await?,
        chats: Chats::default(),
        moves: Moves::default(),
        web: Default::default(),
        naming: tokio::sync::Mutex::default(),
        stop: Notify::new(),
        env: OnceCell::new(),
        home,
        store,
        start,
    });
    let mut terminate = signal(SignalKind::terminate()).context("signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("signals")?;
    let listener = listen(&daemon.home)?;
    moves::settle_journals(&daemon).await?;
    chats::recover(&daemon, inherited).await?;
    crate::web::resume(daemon.clone()).await;
    moves::resume_jobs(&daemon).await?;
    tracing::info!("tote {} is serving {}", env!("CARGO_PKG_VERSION"), daemon.home.state.display());

    tokio::select! {
        () = server::accept(&daemon, listener) => {}
        () = daemon.stop.notified() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = std::fs::remove_file(daemon.home.socket());
    let _ =
        tokio::time::timeout(SHUTDOWN_WAIT, join_all(mortal(&daemon).iter().map(put_down))).await;
    Ok(())
}

/// The chats whose agents end with the daemon.
fn mortal(daemon: &Daemon) -> Vec<Arc<Slot>> {
    daemon.chats.matching(|summary| {
        summary.needs_recovery
            && summary.custody == Custody::Owned
            && !summary.outlives_the_daemon()
    })
}

/// Stops each turn when it has no tool running. The caller then stops the daemon.
pub(crate) async fn hand_over(daemon: &Daemon) -> BTreeMap<ChatId, Surroundings> {
    let wind_down = async |slot: &Arc<Slot>| {
        let safe = slot.until_chat(|chat| chat.at_safe_point().then_some(()));
        let _ = tokio::time::timeout(SAFE_POINT_WAIT, safe).await;
        slot.observe(|open, now| open.chat().shut_down(now)).await;
    };
    let mortal = mortal(daemon);
    join_all(mortal.iter().map(wind_down)).await;
    let mut all = BTreeMap::new();
    for slot in daemon.chats.matching(|summary| summary.custody == Custody::Owned) {
        all.extend(
            Some(slot.surroundings().await)
                .filter(|held| held.env.is_some())
                .map(|held| (slot.id.clone(), held)),
        );
    }
    all
}

fn listen(home: &Home) -> Result<UnixListener> {
    let (socket, draft) = (home.socket(), home.socket().with_extension("new"));
    let _ = std::fs::remove_file(&draft);
    // It gets its name only once it has its mode.
    let listener = UnixListener::bind(&draft).context(draft.display())?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o600))
        .and_then(|()| std::fs::rename(&draft, &socket))
        .context(socket.display())?;
    Ok(listener)
}

async fn put_down(slot: &Arc<Slot>) {
    slot.observe(|open, now| open.chat().shut_down(now)).await;
    let _ = slot.until_chat(|chat| (!chat.has_agent()).then_some(())).await;
}
