//! Every method, with its parameters and its answer.

use std::collections::BTreeMap;

use tote_core::standby::TakeoverOn;
use tote_core::transfer::Interrupt;
use tote_core::{
    ChatId, Decision, Extras, Host, Name, Permission, Policy, PromptId, RequestId, Seq, SessionId,
    Status, TransferId,
};

use super::Env;
use super::kept::*;
use super::pools::*;
use super::setup::*;
use super::types::*;
use crate::methods;

methods! {
    /// Marks the connection as a link: its requests are served here and never passed on.
    "hello" => pub struct Hello { link_version: u32 } -> Identity;
    "status" => pub struct DaemonStatus {} -> Identity;
    "shutdown" => pub struct Shutdown {} -> ();
    /// Starts `program` as the next daemon, with this environment, and ends. Agents and their turns
    /// go on.
    "restart" => pub struct Restart { program: String, env: Env, unattended: bool } -> ();
    /// The answer is for the next daemon. A `shutdown` that follows on this connection leaves the
    /// agents to it.
    "hand_over" => pub struct HandOver {} -> BTreeMap<ChatId, Surroundings>;
    "doctor" => pub struct Doctor {
        on: Option<Name>,
        /// With `on`: find out whether that machine can push to this folder's remote.
        cwd: Option<String>,
        env: Option<Env>,
    } -> Vec<Finding>;
    /// Serves the page, now and after restarts. Answers with its address, or null after `stop`.
    #[derive(Default)]
    "web" => pub struct Web {
        /// The machine that is to serve it.
        on: Option<Name>,
        listen: Option<String>,
        /// More names that the page may be asked for under.
        #[serde(default)] hosts: Vec<String>,
        #[serde(default)] rotate: bool,
        #[serde(default)] stop: bool,
    } -> Option<String>;
    /// The key with which a browser subscribes to this machine's notices, in URL-safe base64.
    "push_key" => pub struct PushKey {} -> String;
    /// Sends the notices to this HTTPS endpoint too. `origin` is the page's, as a contact for the
    /// push service.
    "push_subscribe" => pub struct PushSubscribe {
        endpoint: String,
        keys: PushKeys,
        origin: Option<String>,
    } -> ();
    "push_unsubscribe" => pub struct PushUnsubscribe { endpoint: String } -> ();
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
        setup: Option<SetupChoice>,
        /// Agree to the set-up command that the folder declares or implies.
        #[serde(default)] yes: bool,
        /// As ACP describes them. They stay on this machine, in memory.
        #[serde(default)] mcp_servers: Vec<serde_json::Value>,
        /// The machine to create it on. `cwd` may then begin with `~`.
        on: Option<Name>,
        env: Option<Env>,
    } -> ChatView;
    /// Those that began outside tote in this folder, or the one with this id. The newest come
    /// first.
    "conversations" => pub struct Conversations {
        cwd: String,
        agent: Option<Name>,
        session_id: Option<SessionId>,
        env: Option<Env>,
    } -> Vec<Conversation>;
    /// The chat whose session the agent's UI would open with these arguments, if there is one.
    "resumed_chat" => pub struct ResumedChat {
        agent: Name,
        cwd: String,
        args: Vec<String>,
        env: Option<Env>,
    } -> Option<ChatView>;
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
        /// The conversation's folder, for an agent that may keep its sessions there.
        cwd: Option<String>,
        env: Option<Env>,
    } -> ChatView;
    /// A new chat with the same past, on the same machine and in the same folder.
    "fork" => pub struct Fork { chat: String, name: Name } -> ChatView;
    /// The first line of an export. The chat's records follow it, one a line.
    "export" => pub struct Export { chat: String } -> serde_json::Value;
    /// The same, but the files of a large session are only listed, in `parts`. The caller follows
    /// it with their `export_part`s, one a line.
    "export_in_parts" => pub struct ExportInParts { chat: String } -> serde_json::Value;
    /// Deletes this machine's read-only copy of a chat, never a chat that it has. False while a
    /// move of it is unsettled.
    "remove_copy" => pub struct RemoveCopy { chat: ChatId } -> bool;
    /// Up to 1 MiB of a session's file.
    "export_part" => pub struct ExportPart {
        chat: String,
        session: SessionId,
        name: String,
        offset: u64,
        end: u64,
    } -> SessionPart;
    /// A fork of the chat in an export, at `path` on this machine.
    "import" => pub struct Import { path: String, name: Option<Name>, cwd: String } -> ChatView;
    /// Prompts, replies and tool calls that have all these words, on every machine.
    "search" => pub struct Search { text: String } -> Vec<Hit>;

    "list" => pub struct List {} -> Vec<ChatView>;
    "show" => pub struct Show { chat: String } -> ChatView;
    /// The same, but it waits up to 10 s for a chat that is in doubt, and fails if that stays so.
    "locate" => pub struct Locate { chat: String } -> ChatView;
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
    /// Null unless the person's last prompt was over 10 minutes ago, or the chat has moved since.
    "account" => pub struct Account { chat: String } -> Option<AccountView>;
    "queue" => pub struct Queue { chat: String, edit: Option<QueueEdit> } -> Vec<QueuedPrompt>;
    "answer" => pub struct Answer {
        chat: String,
        request: Option<RequestId>,
        decision: Decision,
        /// The answer to a question, as its `form` describes it.
        content: Option<serde_json::Value>,
    } -> Permission;
    /// Answers once the turn has ended, with its prompt's id.
    "stop" => pub struct Stop {
        chat: String,
        /// Do nothing unless this is the turn that runs.
        turn: Option<PromptId>,
    } -> Option<PromptId>;
    /// What a terminal chat's pane shows.
    "screen" => pub struct Screen { chat: String } -> String;
    /// Pastes `text` into a terminal chat's pane, and then presses `keys`, by tmux's names.
    "keys" => pub struct Keys {
        chat: String,
        #[serde(default)] text: String,
        #[serde(default)] keys: Vec<String>,
    } -> ();
    /// Answers once the agent is gone.
    "close" => pub struct Close { chat: String } -> ChatView;
    /// Answers once the agent is ready, or a terminal chat has a pane to attach to.
    "wake" => pub struct Wake {
        chat: String,
        env: Option<Env>,
        mcp_servers: Option<Vec<serde_json::Value>>,
    } -> ChatView;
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
        /// How long it may work from now on, such as `2h`. Empty lifts the limit.
        max_time: Option<String>,
        /// How many US dollars it may spend from now on. Empty lifts the limit.
        max_cost: Option<String>,
        /// With `host`: cut a running turn at a safe point, and go on with it under the new host.
        #[serde(default)] interrupt: bool,
    } -> ChatView;

    "machine_add" => pub struct MachineAdd {
        name: Name,
        route: Route,
        env: Option<Env>,
    } -> MachineView;
    "machine_list" => pub struct MachineList {} -> Vec<MachineView>;
    /// The machines and pools that a chat can be sent to. Nothing is dialled.
    "machine_names" => pub struct MachineNames {} -> Vec<Name>;
    /// How a machine is reached. Nothing is dialled.
    "machine_route" => pub struct MachineRoute { name: String } -> Route;
    /// Answers once the machine has, and at once for a pool.
    "reach" => pub struct Reach { machine: Name } -> ();
    "machine_remove" => pub struct MachineRemove { name: Name } -> ();
    /// The same, and says what that leaves. A pool's member is deleted if it holds nothing, or with
    /// `force`.
    "machine_retire" => pub struct MachineRetire {
        name: Name,
        #[serde(default)] force: bool,
        env: Option<Env>,
    } -> Retired;
    "pool_add" => pub struct PoolAdd { pool: Pool, env: Option<Env> } -> PoolView;
    "pool_list" => pub struct PoolList {} -> Vec<PoolView>;
    /// Gives a member, or all members of a pool, this daemon's build. Answers with their names.
    "pool_upgrade" => pub struct PoolUpgrade { name: Name, env: Option<Env> } -> Vec<Name>;
    /// Deletes a member now if it holds nothing. Answers with why it stays, if that is not for a
    /// chat.
    "pool_settle" => pub struct PoolSettle { machine: Name } -> Option<String>;
    /// What would be lost with this machine. `lineage` names the snapshots that the caller's folder
    /// descends from.
    "holdings" => pub struct Holdings { lineage: Vec<String> } -> Holding;

    /// Before the folder of `chat`, which may be a path, goes to `machine` or gets a new worktree
    /// here.
    "questions" => pub struct ListQuestions {
        chat: String,
        machine: Name,
        #[serde(default)] include: Vec<String>,
    } -> Questions;
    /// The person's answers to them: which of its `files` travel, and which stay.
    "answers" => pub struct Answers {
        folder: String,
        setup: Option<SetupChoice>,
        send: Vec<String>,
        keep: Vec<String>,
    } -> ();
    /// Removes the daemon with its service, program and state. Refused while that state is the only
    /// copy of anything.
    "uninstall" => pub struct Uninstall {
        on: Option<Name>,
        #[serde(default)] dry_run: bool,
    } -> Leavings;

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
        /// Do not try the agent's own UI there first.
        #[serde(default)] anyway: bool,
        setup: Option<SetupChoice>,
        /// Agree to the set-up command that was found, and mirror even what looks like an accident.
        #[serde(default)] yes: bool,
        #[serde(default)] dry_run: bool,
        /// With `dryRun`: send even a folder that is new there, to serve the real move.
        #[serde(default)] pre_copy: bool,
        /// The chat's own agent is asking.
        #[serde(default)] own_wish: bool,
        env: Option<Env>,
    } -> TransferId;
    /// Answers when the move is over, or with its progress after 100 ms.
    "move_progress" => pub struct MoveProgress { transfer_id: TransferId } -> Progress;
    /// The latest move of the chat that this daemon has carried since it started.
    "last_move" => pub struct LastMove { chat: ChatId } -> Option<MoveReport>;
    /// Forks the local copy of a chat whose owner cannot be reached.
    "take_back" => pub struct TakeBack { chat: String, env: Option<Env> } -> ChatView;
    /// Gives the chats of this chat's folder a standby, or with null none. Answers once the standby
    /// has a checkpoint and has passed every check; if it does not, nothing changes.
    "standby" => pub struct Standby {
        chat: String,
        machine: Option<Name>,
        /// The chat's folder there.
        cwd: Option<String>,
        /// Null for the config's.
        takeover: Option<TakeoverOn>,
        /// A chat that has been taken over does not come home by itself.
        #[serde(default)] stay: bool,
        #[serde(default)] include: Vec<String>,
        /// The chat's policy there.
        policy: Option<Policy>,
        /// Do not try the agent's own UI there.
        #[serde(default)] anyway: bool,
        setup: Option<SetupChoice>,
        /// Agree to the set-up command that was found, and mirror even what looks like an accident.
        #[serde(default)] yes: bool,
        env: Option<Env>,
    } -> StandbySet;
    /// What has changed in the chat's folder since it began here. Asked by another machine, since
    /// it last arrived here. With `whole`, since it began on whatever machine.
    "review" => pub struct Review {
        chat: String,
        #[serde(default)] patch: bool,
        #[serde(default)] whole: bool,
    } -> Reviewed;
    /// What a dashboard shows beside the chat's view. Counting the changed files takes a scan.
    "glance" => pub struct Glance { chat: String, #[serde(default)] count_files: bool } -> Glanced;
    /// The TCP ports that the chat's tools listen on.
    "ports" => pub struct Ports { chat: String } -> Vec<Port>;
    /// Exchanges edits with a far chat's folder. Refused as `busy` if a tool runs for 20 s on end.
    "sync" => pub struct SyncFolder {
        chat: String,
        #[serde(default)] include: Vec<String>,
        #[serde(default)] on_conflict: OnConflict,
        #[serde(default)] trust: bool,
        /// Mirror even what looks like an accident.
        #[serde(default)] yes: bool,
        /// First wait up to 20 s for a change since this connection's last `sync`.
        #[serde(default)] wait: bool,
    } -> Synced;
    /// Takes back the last change that tote made to the chat's folder on this machine. `chat` may
    /// be the path of a folder that has none. Refused as `busy` while a tool runs there.
    "undo" => pub struct Undo {
        chat: String,
        /// Take back the last undo instead.
        #[serde(default)] redo: bool,
        /// Restore only the last version that was taken from this absolute path.
        file: Option<String>,
    } -> Undone;
    /// The changes that `undo` can take back, from the newest on, and 1,000 at most.
    "restorable" => pub struct ListRestorable { chat: String } -> Vec<Restorable>;
    /// Like `remove`, and also removes the worktree, branch and far folders that were made for the
    /// chat.
    "remove_and_clean" => pub struct RemoveAndClean { chat: String } -> Cleaned;
    /// What has changed in a far chat's folder since it left here.
    "diff" => pub struct Diff { chat: String } -> Vec<FileChange>;
}

impl New {
    pub fn named(name: Name, cwd: String) -> New {
        New {
            name,
            cwd,
            agent: None,
            host: None,
            policy: None,
            model: None,
            mode: None,
            args: Vec::new(),
            unique: false,
            temporary: false,
            worktree: false,
            setup: None,
            yes: false,
            mcp_servers: Vec::new(),
            on: None,
            env: None,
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
            anyway: false,
            setup: None,
            yes: false,
            dry_run,
            pre_copy,
            own_wish,
        }
    }
}
