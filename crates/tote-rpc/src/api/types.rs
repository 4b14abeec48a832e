//! What the methods take and give.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tote_core::scene::some_of;
use tote_core::standby::TakeoverOn;
use tote_core::{
    ChatId, Host, Job, Limits, MachineId, Moment, Name, Outcome, Permission, Policy, PromptId,
    Record, ReleaseReason, Resume, Seq, SessionId, Status, TransferId, Usage,
};

use super::{Env, HERE, SetupView};
use crate::data;

data! {
    pub struct Identity {
        id: MachineId,
        hostname: String,
        version: String,
        link_version: u32,
        pid: u32,
        socket: String,
        /// When the daemon's program was last written, as the daemon started.
        built_at: Option<Moment>,
        /// A hash of its source.
        build: Option<String>,
    }

    pub struct SessionPart { length: u64, bytes: String }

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
        #[serde(default)] jobs: Vec<Job>,
        /// What a person has to deal with: a request, or the text of a dialog.
        waiting_for: Option<String>,
        /// It was adopted from the agent's own UI, and now runs without it.
        #[serde(default)] own_ui_left: bool,
        /// Of its latest record.
        #[serde(default)]
        last_seq: Seq,
        /// `cwd`, with `~` for the home on its machine.
        folder: Option<String>,
        standby: Option<StandbyView>,
        /// Of its folder on its standby, or else of the one that it has moved to.
        setup: Option<SetupView>,
        /// This is a standby's copy, and `machine` is what its owner calls itself.
        #[serde(default)]
        replica: bool,
        /// It is on another machine, and has run here before.
        #[serde(default)]
        left_from_here: bool,
        /// It has been taken over from here, and comes home by itself.
        homecoming: Option<HomecomingView>,
        /// Of a replica: its owner is asleep, so a prompt makes it go on here, under a new id.
        #[serde(default)]
        takes_prompts: bool,
        /// Over its whole life.
        #[serde(default)]
        usage: Usage,
        /// What it may still use.
        #[serde(default)]
        allowance: Limits,
        /// When its turn last gave a sign, once that is longer ago than `stall_after`.
        quiet_since: Option<Moment>,
        /// The tool call that it is quiet in.
        quiet_in: Option<String>,
        /// Why the agent is trying its provider again.
        retrying: Option<String>,
    }

    /// What a chat has done since the person last wrote to it.
    pub struct AccountView { since: Moment, lines: Vec<String> }

    /// As a browser's `PushSubscription` gives them.
    #[derive(PartialEq)]
    pub struct PushKeys { p256dh: String, auth: String }

    #[derive(PartialEq)]
    pub struct HomecomingView {
        /// The folder here has what the chat has done.
        files_are_current: bool,
        /// What it waits for, or what stands in its way.
        next: String,
    }

    #[derive(PartialEq)]
    pub struct StandbyView {
        machine: String,
        /// That machine goes on with the chat's work if this one falls silent.
        covered: bool,
        /// The age of the oldest change that the standby lacks.
        behind_ms: u64,
        /// What keeps the standby from catching up or from taking over.
        problem: Option<String>,
    }

    pub struct StandbySet {
        /// The chat that was named comes first.
        chats: Vec<ChatView>,
        /// Its folder on the standby.
        cwd: Option<String>,
        /// How long a busy chat runs on without reaching its standby.
        pauses_after_ms: u64,
        takeover_after_ms: u64,
        takeover: TakeoverOn,
        comes_home: bool,
        warnings: Vec<String>,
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
        /// The pool that has made it.
        pool: Option<Name>,
        /// Why its pool keeps it, though it has no chat.
        kept_because: Option<String>,
    }

    #[derive(Default)]
    pub struct Progress {
        phase: Phase,
        /// While a pool starts the target, or its folder is set up: how far that has come.
        starting: Option<String>,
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
        /// The files that it has removed from the folder where it landed, 10,000 at most.
        #[serde(default)] deleted: Vec<String>,
        /// The branches there that have lost commits.
        #[serde(default)] rewound: Vec<String>,
        warnings: Vec<String>,
        /// Why its turn is not at work there, if it is not. `warnings` repeats this.
        stalled: Option<String>,
    }

    pub struct MoveReport {
        transfer_id: TransferId,
        request: super::Move,
        /// Null if it has failed.
        progress: Option<Progress>,
        error: Option<crate::Error>,
    }

    pub struct FileChange {
        path: String,
        change: String,
        /// Lines. Null for a file that is binary, or too large to compare.
        added: Option<u64>,
        removed: Option<u64>,
    }

    #[derive(Default)]
    pub struct Reviewed {
        branch: Option<String>,
        /// The newest first, and 200 at most.
        commits: Vec<Commit>,
        commit_count: u64,
        /// Those of `files` that the patch leaves out for their size.
        too_large: Vec<String>,
        files: Vec<FileChange>,
        patch: Option<String>,
        /// In base64, if it is not valid UTF-8.
        exact_patch: Option<String>,
        /// It ends at the limit of 16 MiB.
        patch_is_cut: bool,
        /// What the folder was compared with, for people.
        #[serde(default)] since: String,
    }

    pub struct Commit { id: String, subject: String }

    #[derive(Default, PartialEq)]
    pub struct Glanced {
        /// The folder that travels with the chat.
        root: String,
        branch: Option<String>,
        turn_began: Option<Moment>,
        /// Of what the agent has last said or begun.
        last_line: Option<String>,
        changed_files: Option<u64>,
    }

    #[derive(PartialEq)]
    pub struct Port { port: u16, process: String }

    #[derive(Default)]
    pub struct Synced {
        machine: String,
        /// The files that have changed here.
        received: Vec<String>,
        /// The files that have changed there.
        sent: Vec<String>,
        /// Those of either list that have been deleted.
        deleted: Vec<String>,
        /// The branches here that have lost commits.
        #[serde(default)] rewound: Vec<String>,
        warnings: Vec<String>,
    }

    pub struct Cleaned {
        #[serde(flatten)]
        chat: ChatView,
        /// Each with its machine.
        removed: Vec<String>,
        /// Each with its machine, and the reason.
        kept: Vec<String>,
    }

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
        /// Of an agent's programs, by name.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        versions: BTreeMap<String, String>,
        /// A program that the agent needs is not on the PATH.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lacks_program: bool,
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
    SettingUp,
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

impl Phase {
    pub fn words(self) -> &'static str {
        match self {
            Phase::Checking => "Checking both machines",
            Phase::Copying => "Copying while the agent works",
            Phase::SettingUp => "Setting the folder up there",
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

impl Finding {
    pub fn fine(subject: impl ToString, detail: impl ToString) -> Finding {
        Finding {
            subject: subject.to_string(),
            health: Health::Ok,
            detail: detail.to_string(),
            fix: None,
            versions: BTreeMap::new(),
            lacks_program: false,
        }
    }

    pub fn problem(
        subject: impl ToString,
        health: Health,
        detail: impl ToString,
        fix: impl ToString,
    ) -> Finding {
        Finding { health, fix: Some(fix.to_string()), ..Finding::fine(subject, detail) }
    }
}

impl Identity {
    /// Its version and its build, for people.
    pub fn build_words(&self) -> String {
        match &self.build {
            Some(build) => format!("tote {} build {build}", self.version),
            None => format!("tote {}", self.version),
        }
    }
}

impl Moved {
    /// Of a move of which no more is known than that it has landed.
    pub fn to(machine: String, cwd: String, transfer_id: TransferId) -> Moved {
        Moved {
            transfer_id,
            machine,
            cwd,
            continues: None,
            resume: None,
            pause_ms: 0,
            bytes_sent: 0,
            left_behind: Vec::new(),
            files_changed: 0,
            deleted: Vec::new(),
            rewound: Vec::new(),
            warnings: Vec::new(),
            stalled: None,
        }
    }

    /// For people: what it has taken from the folder where it landed, and the way to get that back.
    pub fn losses_in_words(&self) -> Option<String> {
        let lists = [("deleted", &self.deleted), ("took commits off", &self.rewound)];
        let parts: Vec<String> = (lists.iter().filter(|(_, names)| !names.is_empty()))
            .map(|(what, names)| format!("{what} {}", some_of(names)))
            .collect();
        let place = if self.machine == HERE { HERE.into() } else { format!("on {}", self.machine) };
        let way_back = format!("`tote undo` {place} takes that back");
        (!parts.is_empty()).then(|| format!("the move {}; {way_back}", parts.join(", and ")))
    }
}

impl Progress {
    /// What the move is doing, for people.
    pub fn words(&self) -> &str {
        self.starting.as_deref().unwrap_or(self.phase.words())
    }
}
