//! What a daemon needs of other processes and of the system. The tests in `in_process` stand in for
//! all of it, and so run several daemons in one process.

pub(crate) mod dial;
mod system;

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use futures_util::future::BoxFuture;
pub use system::Start;
pub(crate) use system::System;
use tokio::sync::mpsc;
use tote_agents::env::Env;
use tote_agents::{Holder, Host, Launch, Marker, Root};
use tote_core::chat::Failure;
use tote_core::{Name, Uptime};
use tote_link::Connection;
use tote_rpc::Result;
use tote_rpc::api::{Identity, Route};
use tote_sleep::Power;

pub(crate) trait Outside: Send + Sync {
    fn user_home(&self) -> PathBuf;

    /// For agents that no client has given an environment.
    fn env(&self) -> BoxFuture<'_, Env>;

    fn start_acp(&self, launch: Launch, holder: Holder) -> BoxFuture<'_, Result<Host, Failure>>;

    /// The one whose orders go into this file.
    fn freezer(&self, order: PathBuf, sockets: &Path) -> Box<dyn Freezer>;

    fn dial(
        &self,
        name: Name,
        route: Route,
        env: Option<Env>,
    ) -> BoxFuture<'_, Result<(Connection, Identity)>>;

    /// Runs a `notify_command`, whose last word is the notice.
    fn notify(&self, words: Vec<String>, env: Env) -> BoxFuture<'_, ()>;

    /// Reports for as long as the events are read. Fails where the system gives no notice of sleep.
    fn watch_power(&self, events: mpsc::Sender<Power>) -> BoxFuture<'_, io::Result<()>>;

    fn is_lid_shut(&self) -> BoxFuture<'_, bool>;
}

/// See [`tote_agents::Freezer`].
pub(crate) trait Freezer: Send + Sync {
    fn set(&self, deadline: Option<Uptime>, launches: &[(Marker, Option<Root>)]) -> io::Result<()>;
    fn frozen(&self) -> BoxFuture<'_, ()>;
    fn stopped_at(&self) -> Option<SystemTime>;
    fn dismiss(&self);
}
