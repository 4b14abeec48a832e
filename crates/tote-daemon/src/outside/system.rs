//! The real system, and real processes.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tote_agents::env::{self, Env};
use tote_agents::{Holder, Host, Launch, Marker, Root};
use tote_core::chat::Failure;
use tote_core::{Name, Uptime};
use tote_link::Connection;
use tote_rpc::Result;
use tote_rpc::api::{Identity, Route};
use tote_sleep::Power;

use super::{Freezer, Outside, dial};

const NOTIFY_WAIT: Duration = Duration::from_secs(30);

/// Who started the daemon, which says whether its environment is fit for agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    FromShell,
    /// By a link or a service manager.
    Unattended,
}

pub(crate) struct System {
    pub start: Start,
    /// This very tote.
    pub program: PathBuf,
}

impl Outside for System {
    fn user_home(&self) -> PathBuf {
        env::home(&Env::new())
    }

    fn env(&self) -> BoxFuture<'_, Env> {
        Box::pin(async {
            match self.start {
                Start::FromShell => env::current(),
                Start::Unattended => env::of_login_shell(&self.program).await,
            }
        })
    }

    fn start_acp(&self, launch: Launch, holder: Holder) -> BoxFuture<'_, Result<Host, Failure>> {
        Box::pin(Host::acp(launch, holder))
    }

    fn freezer(&self, order: PathBuf, sockets: &Path) -> Box<dyn Freezer> {
        Box::new(tote_agents::Freezer::new(order, sockets, self.program.clone()))
    }

    fn dial(
        &self,
        name: Name,
        route: Route,
        env: Option<Env>,
    ) -> BoxFuture<'_, Result<(Connection, Identity)>> {
        Box::pin(async move { dial::dial(&name, &route, env).await })
    }

    fn notify(&self, words: Vec<String>, env: Env) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some((program, args)) = words.split_first() else { return };
            let mut command = tokio::process::Command::new(program);
            command.args(args).envs(env).stdin(Stdio::null()).kill_on_drop(true);
            match tokio::time::timeout(NOTIFY_WAIT, command.status()).await {
                Ok(Ok(status)) if status.success() => {}
                outcome => tracing::warn!("notify_command failed: {outcome:?}"),
            }
        })
    }

    fn watch_power(&self, events: mpsc::Sender<Power>) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(tote_sleep::watch(events))
    }

    fn is_lid_shut(&self) -> BoxFuture<'_, bool> {
        Box::pin(tote_sleep::is_lid_shut())
    }
}

impl Freezer for tote_agents::Freezer {
    fn set(&self, deadline: Option<Uptime>, launches: &[(Marker, Option<Root>)]) -> io::Result<()> {
        self.set(deadline, launches)
    }

    fn frozen(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.frozen())
    }

    fn stopped_at(&self) -> Option<SystemTime> {
        self.stopped_at()
    }

    fn dismiss(&self) {
        self.dismiss();
    }
}
