//! What passes between a host's task and whoever runs it.

use std::path::PathBuf;

use tokio::sync::{mpsc, oneshot};
use tote_core::chat::{Effect, Fact, Failure};
use tote_core::{RequestId, Reverted, SessionId};

use crate::env::Env;
use crate::tree::Marker;
use crate::{Additions, Agent};

pub struct Launch {
    pub agent: Agent,
    pub env: Env,
    pub cwd: PathBuf,
    /// On record before the launch, so that a new daemon can find what a crashed one left.
    pub marker: Marker,
    /// The rules that came with the chat.
    pub additions: Additions,
    /// Where the files that prompts bring are kept.
    pub attachments: PathBuf,
}

/// Which session the agent is to work in.
#[derive(Clone, Debug, Default)]
pub struct Open {
    pub cwd: PathBuf,
    pub resume: Option<SessionId>,
    pub model: Option<String>,
    pub mode: Option<String>,
    pub reverted: Reverted,
    /// As an editor described them over ACP.
    pub mcp_servers: Vec<serde_json::Value>,
}

/// Facts that are committed together.
pub struct Report {
    pub facts: Vec<Fact>,
    /// How far the host has got with these facts, for a new daemon to go on from.
    pub bookmark: Option<String>,
    /// The agent's, from a terminal host, which may start it a second time.
    pub pid: Option<u32>,
}

impl From<Fact> for Report {
    fn from(fact: Fact) -> Report {
        Report { facts: vec![fact], bookmark: None, pid: None }
    }
}

pub enum Order {
    /// Answer whether the agent could work here, before there is a session for it.
    Check(oneshot::Sender<Result<(), Failure>>),
    Open(Open),
    Do(Effect),
    /// The report with this bookmark is on disk.
    Stored(String),
}

/// A host task's ends of its channels.
pub struct Ports {
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub reports: mpsc::Sender<Report>,
}

/// Short enough to type.
pub(crate) fn request_id() -> RequestId {
    let random = uuid::Uuid::new_v4().simple().to_string();
    random[..8].parse().expect("hex digits make an id")
}

pub(crate) fn prompt_id() -> tote_core::PromptId {
    uuid::Uuid::new_v4().as_u64_pair().0.into()
}
