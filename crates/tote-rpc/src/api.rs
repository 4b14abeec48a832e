//! Every method of the socket, with its parameters and its answer.
//!
//! The steps of a move, which only daemons call, are in the daemon.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tote_core::transfer::Interrupt;
use tote_core::{
    ChatId, Decision, Extras, Host, MachineId, Moment, Name, Outcome, Permission, Policy, PromptId,
    ReleaseReason, RequestId, Resume, Seq, SessionId, Status, TransferId,
};

/// Goes up only when two daemons can no longer work together.
pub const LINK_VERSION: u32 = 1;
/// The `machine` of a chat that this daemon owns.
pub const HERE: &str = "here";

/// A client's environment, for the agents that it prompts. SECRETS-STAY: it is held in memory, and
/// removed from any request that goes to another machine.
pub type Env = BTreeMap<String, String>;

pub trait Request: Serialize + DeserializeOwned {
    const METHOD: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

/// Declares plain API data: public fields, camelCase in JSON.
#[macro_export]
macro_rules! data {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })+) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        $vis struct $name { $($(#[$field_meta])* pub $field: $type),* }
    )+};
}

/// Declares methods: `"name" => struct Parameters { … } -> Answer;`.
#[macro_export]
macro_rules! methods {
    ($($(#[$meta:meta])* $method:literal => $vis:vis struct $name:ident $fields:tt -> $reply:ty;)+) => {$(
        $crate::data! { $(#[$meta])* $vis struct $name $fields }

        impl $crate::api::Request for $name {
            const METHOD: &'static str = concat!("_tote/", $method);
            type Reply = $reply;
        }
    )+};
}

methods! {
    /// Marks the connection as a link: its requests are served here and never passed on.
    "hello" => pub struct Hello { link_version: u32 } -> Identity;
    "status" => pub struct DaemonStatus {} -> Identity;
    "shutdown" => pub struct Shutdown {} -> ();
    "agents" => pub struct Agents { env: Option<Env> } -> Vec<AgentView>;

    "new" => pub struct New {
        name: Name,
        agent: Option<Name>,
        host: Option<Host>,
        cwd: String,
        policy: Option<Policy>,
        model: Option<String>,
        mode: Option<String>,
        /// For the agent's own UI. They stay on this machine.
        #[serde(default)] args: Vec<String>,
        /// Number the name if it is taken.
        #[serde(default)] unique: bool,
        /// Remove the chat when this connection closes.
        #[serde(default)] temporary: bool,
        /// The machine to create it on. `cwd` may then begin with `~`.
        on: Option<Name>,
        env: Option<Env>,
    } -> ChatView;
    "list" => pub struct List {} -> Vec<ChatView>;
    "show" => pub struct Show { chat: String } -> ChatView;
    /// Answers once the prompt is on disk.
    "send" => pub struct Send {
        chat: String,
        text: String,
        prompt_id: Option<PromptId>,
        #[serde(default)] steer: bool,
        #[serde(flatten)] extras: Extras,
        env: Option<Env>,
    } -> Sent;
    /// With `wait`, answers once there are records after `after` or the status is no longer
    /// `status`, or else after 20 s.
    "log" => pub struct Log {
        chat: String,
        #[serde(default)] after: Seq,
        #[serde(default)] wait: bool,
        status: Option<Status>,
    } -> Page;
    /// The latest turn that said something or ended.
    "last" => pub struct Last { chat: String } -> LastReply;
    "queue" => pub struct Queue { chat: String, edit: Option<QueueEdit> } -> Vec<QueuedPrompt>;
    "answer" => pub struct Answer {
        chat: String,
        request: Option<RequestId>,
        decision: Decision,
        /// The answer to a question, as its `form` describes it.
        content: Option<serde_json::Value>,
    } -> Permission;
    /// Answers once the turn has ended, with its prompt's id.
    "stop" => pub struct Stop { chat: String } -> Option<PromptId>;
    /// Answers once the agent is gone.
    "close" => pub struct Close { chat: String } -> ChatView;
    /// Answers once a terminal chat has a pane to attach to.
    "wake" => pub struct Wake { chat: String, env: Option<Env> } -> ChatView;
    "remove" => pub struct Remove { chat: String } -> ChatView;
    "set" => pub struct Set {
        chat: String,
        name: Option<Name>,
        policy: Option<Policy>,
        model: Option<String>,
        mode: Option<String>,
        host: Option<Host>,
        /// It gets the conversation from the log.
        agent: Option<Name>,
    } -> ChatView;

    "machine_add" => pub struct MachineAdd { name: Name, route: Route, env: Option<Env> } -> MachineView;
    "machine_list" => pub struct MachineList {} -> Vec<MachineView>;
    "machine_remove" => pub struct MachineRemove { name: Name } -> ();

    /// Starts a move, which goes on if the caller leaves.
    "move" => pub struct Move {
        chat: String,
        to: Name,
        #[serde(default)] interrupt: Interrupt,
        #[serde(default)] no_sync: bool,
        cwd: Option<String>,
        policy: Option<Policy>,
        #[serde(default)] include: Vec<String>,
        #[serde(default)] on_conflict: OnConflict,
        #[serde(default)] trust: bool,
        #[serde(default)] dry_run: bool,
        /// The chat's own agent is asking.
        #[serde(default)] own_wish: bool,
        env: Option<Env>,
    } -> TransferId;
    /// Answers when the move is over, or with its progress after 100 ms.
    "move_progress" => pub struct MoveProgress { transfer_id: TransferId } -> Progress;
    /// Forks the local copy of a chat whose owner cannot be reached.
    "take_back" => pub struct TakeBack { chat: String, env: Option<Env> } -> ChatView;
    /// What has changed in a far chat's folder since it left here.
    "diff" => pub struct Diff { chat: String } -> Vec<FileChange>;
}

data! {
    pub struct Identity {
        id: MachineId,
        hostname: String,
        version: String,
        link_version: u32,
        pid: u32,
        socket: String,
    }

    #[derive(PartialEq)]
    pub struct ChatView {
        id: ChatId,
        name: Name,
        agent: Name,
        host: Host,
        cwd: String,
        policy: Policy,
        machine: String,
        status: Status,
        queue: Vec<PromptId>,
        pending: Vec<Permission>,
        resume_at: Option<Moment>,
        pid: Option<u32>,
        tmux: Option<Tmux>,
        model: Option<String>,
        mode: Option<String>,
        /// The prompt whose turn is running.
        turn: Option<PromptId>,
        held: Vec<PromptId>,
        /// A turn runs, or will start by itself.
        busy: bool,
        last_outcome: Option<Outcome>,
        session_id: Option<SessionId>,
        resume: Option<Resume>,
        released: Option<ReleaseReason>,
    }

    #[derive(PartialEq)]
    pub struct Tmux { socket: String, pane: String }

    pub struct AgentView {
        name: Name,
        hosts: Vec<Host>,
        /// What to run to get the hosts that are missing.
        install: Vec<String>,
        /// False if it was built from its documentation and never run.
        verified: bool,
    }

    pub struct Sent {
        chat_id: ChatId,
        prompt_id: PromptId,
        /// Of its `queued` record.
        seq: Seq,
        /// The id was known, so nothing was added.
        repeated: bool,
        /// For a steer: whether it entered the running turn, rather than the head of the queue.
        steered: Option<bool>,
    }

    pub struct Page { records: Vec<Box<RawValue>>, last_seq: Seq, chat: ChatView }

    pub struct LastReply { prompt_id: Option<PromptId>, outcome: Option<Outcome>, reply: String }

    pub struct QueuedPrompt { prompt_id: PromptId, text: String, not_before: Option<Moment>, held: bool }

    pub struct MachineView {
        name: Name,
        route: Route,
        /// Null when it cannot be reached; `problem` then says why.
        identity: Option<Identity>,
        problem: Option<String>,
    }

    #[derive(Default)]
    pub struct Progress {
        phase: Phase,
        bytes_sent: u64,
        /// Of the folder's files, before compression.
        bytes_done: u64,
        bytes_total: u64,
        moved: Option<Moved>,
    }

    pub struct Moved {
        transfer_id: TransferId,
        machine: String,
        cwd: String,
        continues: Option<PromptId>,
        /// Null in a dry run, or if the agent did not come up.
        resume: Option<Resume>,
        pause_ms: u64,
        bytes_sent: u64,
        left_behind: Vec<String>,
        files_changed: u64,
        warnings: Vec<String>,
    }

    pub struct FileChange { path: String, change: String }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueEdit {
    Remove(PromptId),
    Top(PromptId),
    Resume,
}

/// How to reach another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Ssh {
        target: String,
        options: Vec<String>,
    },
    /// A shell command that runs `tote link` there.
    Command(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    #[default]
    Stop,
    Merge,
    Source,
    Target,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Checking,
    Copying,
    WaitingForSafePoint,
    Paused,
    StartingAgent,
}
