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
    Record, ReleaseReason, RequestId, Resume, Seq, SessionId, Status, TransferId,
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

/// A method's name, and how to get the schemas of its parameters and its answer.
pub type Described = (&'static str, Describe, Describe);
type Describe = fn(&mut schemars::SchemaGenerator) -> schemars::Schema;

/// Declares plain API data: public fields, camelCase in JSON.
#[macro_export]
macro_rules! data {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })+) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        $vis struct $name { $($(#[$field_meta])* pub $field: $type),* }
    )+};
}

/// Declares methods: `"name" => struct Parameters { … } -> Answer;`.
#[macro_export]
macro_rules! methods {
    ($($(#[$meta:meta])* $method:literal => $vis:vis struct $name:ident $fields:tt -> $reply:ty;)+) => {
        $(
            $crate::data! { $(#[$meta])* $vis struct $name $fields }

            impl $crate::api::Request for $name {
                const METHOD: &'static str = concat!("_tote/", $method);
                type Reply = $reply;
            }
        )+

        #[doc(hidden)]
        pub const METHODS: &[$crate::api::Described] = &[$((
            <$name as $crate::api::Request>::METHOD,
            schemars::SchemaGenerator::subschema_for::<$name>,
            schemars::SchemaGenerator::subschema_for::<$reply>,
        )),+];
    };
}

methods! {
    /// Marks the connection as a link: its requests are served here and never passed on.
    "hello" => pub struct Hello { link_version: u32 } -> Identity;
    "status" => pub struct DaemonStatus {} -> Identity;
    "shutdown" => pub struct Shutdown {} -> ();
    /// Stops each turn at a safe point, waiting 30 s at most, and then the daemon. The answer is for the next one.
    "hand_over" => pub struct HandOver {} -> BTreeMap<ChatId, Surroundings>;
    "doctor" => pub struct Doctor { on: Option<Name>, env: Option<Env> } -> Vec<Finding>;
    /// Serves the page, now and after restarts. Answers with its address, or null after `stop`.
    "web" => pub struct Web {
        listen: Option<String>,
        /// More names that the page may be asked for under.
        #[serde(default)] hosts: Vec<String>,
        #[serde(default)] rotate: bool,
        #[serde(default)] stop: bool,
    } -> Option<String>;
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
        /// Work in a new git worktree beside the repository, on a branch with the chat's name.
        #[serde(default)] worktree: bool,
        /// As ACP describes them. They stay on this machine, in memory.
        #[serde(default)] mcp_servers: Vec<serde_json::Value>,
        /// The machine to create it on. `cwd` may then begin with `~`.
        on: Option<Name>,
        env: Option<Env>,
    } -> ChatView;
    /// Those that began outside tote in this folder, or the one with this id. The newest come first.
    "conversations" => pub struct Conversations {
        cwd: String,
        agent: Option<Name>,
        session_id: Option<SessionId>,
        env: Option<Env>,
    } -> Vec<Conversation>;
    /// Refused while another process has the session.
    "adopt" => pub struct Adopt {
        agent: Name,
        session_id: SessionId,
        name: Name,
        #[serde(default)] unique: bool,
        host: Option<Host>,
        policy: Option<Policy>,
        /// Its last turn was interrupted only to quit the agent, and is to go on.
        #[serde(default)] go_on: bool,
        /// Start no turn on this machine until this connection closes.
        #[serde(default)] park: bool,
        env: Option<Env>,
    } -> ChatView;
    /// A new chat with the same past, on the same machine and in the same folder.
    "fork" => pub struct Fork { chat: String, name: Name } -> ChatView;
    /// The first line of an export. The chat's records follow it, one a line.
    "export" => pub struct Export { chat: String } -> serde_json::Value;
    /// A fork of the chat in an export, at `path` on this machine.
    "import" => pub struct Import { path: String, name: Option<Name>, cwd: String } -> ChatView;
    /// Prompts, replies and tool calls that have all these words, on every machine.
    "search" => pub struct Search { text: String } -> Vec<Hit>;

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
    /// Answers once the agent is ready, or a terminal chat has a pane to attach to.
    "wake" => pub struct Wake { chat: String, env: Option<Env>, mcp_servers: Option<Vec<serde_json::Value>> } -> ChatView;
    "remove" => pub struct Remove { chat: String } -> ChatView;
    #[derive(Default)]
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
        /// With `dryRun`: send even a folder that is new there, to serve the real move.
        #[serde(default)] pre_copy: bool,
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

    pub struct QueuedPrompt {
        prompt_id: PromptId,
        /// At most its first 10,000 characters.
        text: String,
        /// `text` is all that there is to it.
        whole: bool,
        not_before: Option<Moment>,
        held: bool,
    }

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
        /// What is known so far. `moved` repeats them.
        warnings: Vec<String>,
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

    /// What a daemon holds only in memory about how a chat's agent is started.
    #[derive(Default)]
    pub struct Surroundings { env: Option<Env>, mcp_servers: Vec<serde_json::Value> }

    pub struct Conversation {
        agent: Name,
        session_id: SessionId,
        cwd: String,
        updated_at: Moment,
        /// The start of its first prompt.
        title: String,
        /// Its last turn has no end.
        unfinished: bool,
        /// The process that has it open.
        pid: Option<u32>,
    }

    pub struct Hit { chat_id: ChatId, name: Name, machine: String, seq: Seq, snippet: String }

    pub struct Finding {
        subject: String,
        health: Health,
        detail: String,
        fix: Option<String>,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueEdit {
    Remove(PromptId),
    Top(PromptId),
    Resume,
}

/// How to reach another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Ssh {
        target: String,
        options: Vec<String>,
    },
    /// A shell command that runs `tote link` there.
    Command(String),
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    #[default]
    Stop,
    Merge,
    Source,
    Target,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Checking,
    Copying,
    WaitingForSafePoint,
    Paused,
    StartingAgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Something optional is not installed.
    Absent,
    SignedOut,
    Broken,
}

impl New {
    pub fn named(name: Name, cwd: String) -> New {
        let (
            agent,
            host,
            policy,
            model,
            mode,
            args,
            unique,
            temporary,
            worktree,
            mcp_servers,
            on,
            env,
        ) = Default::default();
        New {
            name,
            cwd,
            agent,
            host,
            policy,
            model,
            mode,
            args,
            unique,
            temporary,
            worktree,
            mcp_servers,
            on,
            env,
        }
    }
}

impl Send {
    pub fn text(chat: String, text: String, env: Option<Env>) -> Send {
        Send { chat, text, prompt_id: None, steer: false, extras: Extras::default(), env }
    }
}

impl Move {
    /// As `tote move` does it with no flags.
    pub fn to(chat: String, to: Name, env: Option<Env>) -> Move {
        let (no_sync, cwd, policy, include, on_conflict, trust, dry_run, pre_copy, own_wish) =
            Default::default();
        Move {
            chat,
            to,
            interrupt: Interrupt::Safe,
            env,
            no_sync,
            cwd,
            policy,
            include,
            on_conflict,
            trust,
            dry_run,
            pre_copy,
            own_wish,
        }
    }
}

impl ChatView {
    /// Lower for chats that need a person sooner.
    pub fn urgency(&self) -> u8 {
        match self.status {
            Status::Waiting | Status::InDoubt => 0,
            Status::Held => 1,
            Status::Idle if self.last_outcome == Some(Outcome::Failed) => 1,
            Status::Running | Status::Moving => 2,
            Status::Idle | Status::Unreachable => 3,
        }
    }
}

/// Keeps the chats of one machine and folder together, with those that need a person first.
pub fn sort_for_people(chats: &mut [ChatView]) {
    let mut urgency = BTreeMap::new();
    for chat in chats.iter() {
        for group in [(chat.machine.clone(), None), (chat.machine.clone(), Some(chat.cwd.clone()))]
        {
            urgency
                .entry(group)
                .and_modify(|most: &mut u8| *most = chat.urgency().min(*most))
                .or_insert(chat.urgency());
        }
    }
    // Only a need reorders groups, or they would jump with every turn.
    let rank = |chat: &ChatView, cwd| urgency[&(chat.machine.clone(), cwd)].min(2);
    chats.sort_by_cached_key(|chat| {
        let machine = (rank(chat, None), chat.machine != HERE, chat.machine.clone());
        (
            machine,
            rank(chat, Some(chat.cwd.clone())),
            chat.cwd.clone(),
            chat.urgency().min(2),
            chat.name.clone(),
        )
    });
}

impl Phase {
    pub fn words(self) -> &'static str {
        match self {
            Phase::Checking => "Checking both machines",
            Phase::Copying => "Copying while the agent works",
            Phase::WaitingForSafePoint => "Waiting for a good moment to pause",
            Phase::Paused => "Paused: sending the last changes",
            Phase::StartingAgent => "Starting the agent there",
        }
    }
}

impl Page {
    pub fn parsed(&self) -> impl Iterator<Item = Record> {
        self.records.iter().filter_map(|raw| Record::parse(raw.get()).ok())
    }
}
