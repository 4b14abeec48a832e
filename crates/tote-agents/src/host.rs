//! The one interface to a running agent, whichever host runs it.

use std::path::PathBuf;

use tokio::sync::{mpsc, oneshot};
use tote_core::chat::{Effect, Fact, Failure};
use tote_core::{RequestId, SessionId};
use tote_rpc::api::Tmux;

use crate::env::Env;
use crate::tree::Marker;
use crate::{Agent, Booth, acp, terminal};

/// When this many facts wait for the store, the agent's output waits in its pipe.
const FACT_BACKLOG: usize = 4096;

pub struct Launch {
    pub agent: Agent,
    pub env: Env,
    pub cwd: PathBuf,
    /// On record before the launch, so that a new daemon can find what a crashed one left.
    pub marker: Marker,
}

/// Which session the agent is to work in.
#[derive(Clone, Debug)]
pub struct Open {
    pub cwd: PathBuf,
    pub resume: Option<SessionId>,
    pub model: Option<String>,
    pub mode: Option<String>,
    /// As an editor described them over ACP.
    pub mcp_servers: Vec<serde_json::Value>,
}

/// Facts that are committed together.
pub struct Report {
    pub facts: Vec<Fact>,
    /// How far a terminal host has got with these facts, for a new daemon to go on from.
    pub bookmark: Option<String>,
}

impl From<Fact> for Report {
    fn from(fact: Fact) -> Report {
        Report { facts: vec![fact], bookmark: None }
    }
}

pub(crate) enum Order {
    /// Answer whether the agent could work here, before there is a session for it.
    Check(oneshot::Sender<Result<(), Failure>>),
    Open(Open),
    Do(Effect),
}

/// Dropping it releases an ACP agent, and leaves a terminal one to the next daemon.
pub struct Host {
    orders: mpsc::UnboundedSender<Order>,
    release: Option<oneshot::Sender<()>>,
    /// Ends with [`Fact::Gone`].
    pub reports: mpsc::Receiver<Report>,
    pub marker: Marker,
    pub pid: Option<u32>,
    pub tmux: Option<Tmux>,
}

/// The host task's ends of the same channels.
pub(crate) struct Ports {
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub reports: mpsc::Sender<Report>,
}

impl Host {
    /// Starts the agent's ACP program. It has no session until [`Host::open`].
    pub fn acp(launch: Launch) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(launch.marker.clone());
        host.pid = acp::start(launch, ports, released)?;
        Ok(host)
    }

    /// Starts the agent's own UI in tmux, in its session. `args` are the user's, for that UI.
    pub async fn terminal(
        launch: Launch,
        booth: Booth,
        open: Open,
        args: Vec<String>,
    ) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(launch.marker.clone());
        host.tmux = Some(booth.address());
        host.pid = terminal::start(launch, booth, open, args, ports, released).await?;
        Ok(host)
    }

    /// Takes over the pane that the last daemon left, or what remains of it.
    pub async fn adopt(launch: Launch, booth: Booth, bookmark: &str) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(launch.marker.clone());
        host.tmux = Some(booth.address());
        host.pid = terminal::adopt(launch, booth, bookmark, ports, released).await?;
        Ok(host)
    }

    fn new(marker: Marker) -> (Host, Ports, oneshot::Receiver<()>) {
        let (orders, their_orders) = mpsc::unbounded_channel();
        let (their_reports, reports) = mpsc::channel(FACT_BACKLOG);
        let (release, released) = oneshot::channel();
        let host = Host { orders, release: Some(release), reports, marker, pid: None, tmux: None };
        (host, Ports { orders: their_orders, reports: their_reports }, released)
    }

    /// Whether the agent starts and is signed in.
    pub async fn check(&mut self) -> Result<(), Failure> {
        let (reply, verdict) = oneshot::channel();
        let _ = self.orders.send(Order::Check(reply));
        match verdict.await {
            Ok(verdict) => verdict,
            Err(_) => Err(self.end().await.unwrap_or_else(crate::failure::exited)),
        }
    }

    pub fn open(&self, open: Open) {
        let _ = self.orders.send(Order::Open(open));
    }

    pub fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Release => drop(self.release.take().map(|release| release.send(()))),
            effect => drop(self.orders.send(Order::Do(effect))),
        }
    }

    /// Releases the agent and waits until it is gone. Returns why it failed, if it did.
    pub async fn end(&mut self) -> Option<Failure> {
        self.perform(Effect::Release);
        while let Some(mut report) = self.reports.recv().await {
            if let Some(Fact::Gone { failure, .. }) = report.facts.pop() {
                return failure;
            }
        }
        None
    }
}

/// Short enough to type.
pub(crate) fn request_id() -> RequestId {
    let random = uuid::Uuid::new_v4().simple().to_string();
    random[..8].parse().expect("hex digits make an id")
}

pub(crate) fn prompt_id() -> tote_core::PromptId {
    uuid::Uuid::new_v4().as_u64_pair().0.into()
}
