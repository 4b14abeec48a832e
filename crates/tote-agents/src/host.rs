//! The one interface to a running agent, whichever host runs it.

use std::path::PathBuf;

use tokio::sync::{mpsc, oneshot};
use tote_core::chat::{Effect, Fact, Failure};
use tote_core::{RequestId, SessionId};

use crate::env::Env;
use crate::tree::Marker;
use crate::{Agent, acp};

/// When this many facts wait for the store, the agent's output waits in its pipe.
const FACT_BACKLOG: usize = 1024;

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
}

pub(crate) enum Order {
    /// Answer whether the agent could work here, before there is a session for it.
    Check(oneshot::Sender<Result<(), Failure>>),
    Open(Open),
    Do(Effect),
}

/// Dropping it releases the agent.
pub struct Host {
    orders: mpsc::UnboundedSender<Order>,
    release: Option<oneshot::Sender<()>>,
    /// Ends with [`Fact::Gone`].
    pub facts: mpsc::Receiver<Fact>,
    pub marker: Marker,
    pub pid: Option<u32>,
}

/// The host task's ends of the same channels.
pub(crate) struct Ports {
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub facts: mpsc::Sender<Fact>,
}

impl Host {
    /// Starts the agent's ACP program. It has no session until [`Host::open`].
    pub fn acp(launch: Launch) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(launch.marker.clone());
        host.pid = acp::start(launch, ports, released)?;
        Ok(host)
    }

    fn new(marker: Marker) -> (Host, Ports, oneshot::Receiver<()>) {
        let (orders, their_orders) = mpsc::unbounded_channel();
        let (their_facts, facts) = mpsc::channel(FACT_BACKLOG);
        let (release, released) = oneshot::channel();
        let host = Host { orders, release: Some(release), facts, marker, pid: None };
        (host, Ports { orders: their_orders, facts: their_facts }, released)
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
            Effect::Release => self.release = None,
            effect => drop(self.orders.send(Order::Do(effect))),
        }
    }

    /// Releases the agent and waits until it is gone. Returns why it failed, if it did.
    pub async fn end(&mut self) -> Option<Failure> {
        self.perform(Effect::Release);
        while let Some(fact) = self.facts.recv().await {
            if let Fact::Gone { failure, .. } = fact {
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
