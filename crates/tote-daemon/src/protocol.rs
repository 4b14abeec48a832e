//! What daemons ask of each other: the steps of a move, of a standby and of a sync.
//!
//! Bulk data goes on a stream, which the step that begins a copy names.

use serde::{Deserialize, Serialize};
use tote_agents::Versions;
use tote_core::chat::Paused;
use tote_core::standby::Cover;
use tote_core::transfer::{Bar, Interrupt, Seal};
use tote_core::{
    ChatId, Limits, MachineId, Moment, Name, Policy, Resume, Seq, Settings, TransferId,
};
use tote_folder::Origin;
use tote_link::StreamId;
use tote_replica::Verdict;
use tote_rpc::api::{ChatView, Env, FileChange, New, OnConflict};
use tote_rpc::{Error, Result, data, methods};

use crate::chats::Fork;
use crate::chats::setup::{IfFailed, Readiness, WantedSetup};
use crate::store::tables::Tip;

methods! {
    "transfer_prepare" => pub(crate) struct Prepare {
        transfer_id: TransferId,
        stream: StreamId,
        chat: String,
        sync: bool,
        include: Vec<String>,
        dry_run: bool,
    } -> Offer;
    /// Takes the person's rules for the chat's agent, until the stream ends.
    "rules_write" => pub(crate) struct WriteRules { chat: ChatId, stream: StreamId } -> ();
    /// The machine that asks chooses the id, so that its rules can come first.
    "chat_new" => pub(crate) struct NewChat { id: ChatId, request: New } -> ChatView;
    /// Every check that can refuse. The target starts its agent, and says what it has.
    "transfer_receive" => pub(crate) struct Receive { terms: Terms, stream: StreamId } -> Welcome;
    /// The source hears what the target has, whose log ends at `log`.
    "transfer_plan" => pub(crate) struct Plan {
        transfer_id: TransferId,
        log: Tip,
        folder_only: bool,
    } -> Load;
    /// Whether the target's disks have room for that load.
    "transfer_room" => pub(crate) struct Room { transfer_id: TransferId, sizes: Sizes } -> ();
    /// Sends the rest of a round, which begins at its first read.
    "transfer_read" => pub(crate) struct Read { transfer_id: TransferId, round: u32 } -> ();
    /// Stages a round.
    "transfer_write" => pub(crate) struct Write { transfer_id: TransferId } -> ();
    /// Whether what has come so far could be applied. The target also gets ahead with the session.
    "transfer_check" => pub(crate) struct Check {
        transfer_id: TransferId,
        dry_run: bool,
    } -> Checked;
    /// Puts the folder, as it has been sent so far, on the source's record as this snapshot.
    "transfer_snapshot" => pub(crate) struct Snapshot {
        transfer_id: TransferId,
        snapshot: TransferId,
    } -> ();
    /// Puts that snapshot in its final place, if one is named, and starts the set-up. Answers at
    /// its end, or after a second.
    "transfer_set_up" => pub(crate) struct SetUp {
        transfer_id: TransferId,
        snapshot: Option<TransferId>,
    } -> Readiness;
    /// Answers once the chat is paused. It is taken back if this connection closes before the seal.
    "transfer_begin" => pub(crate) struct Begin {
        chat: String,
        #[serde(default)] interrupt: Interrupt,
        transfer_id: Option<TransferId>,
        /// To be done at once if the pause comes quickly, which saves the pause a round trip.
        then: Option<SealUp>,
    } -> Begun;
    /// Whether the courier may read more rounds while its begin waits. If so, that begin does not
    /// seal.
    "transfer_keep_up" => pub(crate) struct KeepUp { transfer_id: TransferId } -> bool;
    /// The courier is still at work.
    "transfer_hold" => pub(crate) struct Hold { transfer_id: TransferId } -> ();
    /// Sends a chunk of the last round, and seals if that is the end of it.
    "transfer_seal" => pub(crate) struct SealUp {
        transfer_id: TransferId,
        target: MachineId,
        round: u32,
    } -> Sealing;
    /// Decides the move. With `takesRound`, it first stages the last round.
    "transfer_finish" => pub(crate) struct Finish { seal: Seal, takes_round: bool } -> Finished;
    /// Bars the transfer, unless it has landed.
    "transfer_forget" => pub(crate) struct Forget { transfer_id: TransferId } -> Finished;
    "transfer_commit" => pub(crate) struct Commit { transfer_id: TransferId } -> ();
    "transfer_abort" => pub(crate) struct Abort {
        transfer_id: TransferId,
        bar: Option<Bar>,
    } -> Aborted;
    /// Answers once the agent of a chat that has landed is up, or has failed.
    "transfer_settle" => pub(crate) struct Settle {
        chat: ChatId,
        draft: Option<String>,
    } -> Settled;
    /// Waits for that agent to take up its turn, and says why if it does not.
    "transfer_at_work" => pub(crate) struct IsAtWork { chat: ChatId } -> AtWork;
    /// The files that differ, by a whole scan, from what was sent.
    "transfer_missed" => pub(crate) struct Missed { transfer_id: TransferId } -> Vec<String>;
    /// Frees what this connection holds for the transfer, as closing it would.
    "transfer_release" => pub(crate) struct Release { transfer_id: TransferId } -> ();

    /// How the chat's folder differs from the snapshot of a transfer.
    "changes" => pub(crate) struct Changes { chat: ChatId, since: TransferId } -> Vec<FileChange>;

    /// Begins a copy of the folder that all its chats' checkpoints go by, on this connection.
    "standby_open" => pub(crate) struct OpenFolder { terms: Terms, stream: StreamId } -> ();
    /// Makes or renews a chat's replica, in the folder that `terms.transferId` has opened.
    "standby_join" => pub(crate) struct Join { terms: Terms } -> Welcome;
    /// Takes the checkpoint that began at record `seq`, and answers whether the agent's settings in
    /// the folder have changed.
    "standby_write" => pub(crate) struct WriteCheckpoint {
        transfer_id: TransferId,
        chat: ChatId,
        seq: Seq,
        owner_sleeps: bool,
    } -> bool;
    /// Starts the agent as a takeover would, to show that it is signed in and meets no dialog.
    "standby_check" => pub(crate) struct CheckReplica { chat: ChatId } -> ();
    /// Starts the set-up of the replica's folder if need be, and answers at its end or after a
    /// second.
    "standby_set_up" => pub(crate) struct SetUpReplica {
        chat: ChatId,
        wanted: WantedSetup,
        if_failed: IfFailed,
    } -> Result<Option<Readiness>, String>;
    /// The command that the machine sets folders up with by itself.
    "own_setup" => pub(crate) struct OwnSetup {} -> Vec<String>;
    /// Renews the cover, and appends the records if the replica's log ends at `after`.
    "standby_update" => pub(crate) struct Update {
        chat: ChatId,
        after: Option<Tip>,
        records: Vec<String>,
        cover: Option<Cover>,
        /// The owner will not run the agent again under this cover.
        given_up: bool,
        /// It has no more records for now. With `givenUp`, the standby need not wait.
        is_all: bool,
    } -> Updated;
    /// The owner is awake. Answers with those of these chats that have gone on here from their
    /// replicas.
    "standby_awake" => pub(crate) struct Awake { chats: Vec<ChatId> } -> Vec<ChatId>;
    /// What has gone on here from the chat's replica, if anything has.
    "standby_fork" => pub(crate) struct ForkOf { chat: ChatId } -> Option<FarFork>;
    /// Stops a chat that runs beside the owner's. It is deleted unless it has worked after the
    /// record `since`.
    "standby_stop" => pub(crate) struct StopUnattended {
        chat: ChatId,
        since: Seq,
    } -> Option<Stopped>;
    /// What a chat that is to come home is doing. `line` goes into its UI's status line.
    "standby_doings" => pub(crate) struct AskDoings {
        chat: ChatId,
        line: Option<String>,
    } -> Doings;
    /// Answers within 20 s whether the daemon is about to stop.
    "standby_await_closing" => pub(crate) struct AwaitClosing {} -> bool;
    /// Bars the cover, unless it has landed.
    "standby_end" => pub(crate) struct EndCover { chat: ChatId, cover_id: TransferId } -> CoverEnd;

    /// Waits up to 20 s for a moment with no tool running, at which the folder has changed since
    /// this id last sent it. Without an id, any such moment will do. With `midTool` a long tool is
    /// not waited out.
    "sync_wait" => pub(crate) struct SyncWait {
        chat: ChatId,
        transfer_id: Option<TransferId>,
        mid_tool: bool,
    } -> bool;
    /// Begins to send the folder of a chat that stays. The id may be used again.
    "sync_offer" => pub(crate) struct SyncOffer {
        transfer_id: TransferId,
        chat: ChatId,
        include: Vec<String>,
        mid_tool: bool,
    } -> Offer;
    /// Hears what the other machine has, and sends the rest.
    "sync_read" => pub(crate) struct SyncRead { transfer_id: TransferId, stream: StreamId } -> ();
    "sync_done" => pub(crate) struct SyncDone { transfer_id: TransferId, verdict: Verdict } -> ();
    /// Takes edits into the folder of a chat that is here, and answers with what has changed.
    /// `offeredAs` is the id of the last offer.
    "sync_write" => pub(crate) struct SyncWrite {
        offered_as: TransferId,
        terms: Terms,
        stream: StreamId,
    } -> Edits;

    /// Whether git may push to `url` from here, with the settings of the clone in `cwd`.
    "try_push" => pub(crate) struct TryPush { url: String, cwd: Option<String> } -> PushTrial;
    /// Removes what was made here for the chat, which is about to be removed. `lineage` is that of
    /// the caller's own folder.
    "clean_folder" => pub(crate) struct CleanFolder {
        chat: ChatId,
        lineage: Vec<String>,
    } -> Vec<Cleaning>;
}

data! {
    /// What a machine is asked to take, and how. A replica stores these for its takeover.
    pub(crate) struct Terms {
        transfer_id: TransferId,
        offer: Offer,
        /// The user's name for the target, unless that is `here`.
        called: Option<Name>,
        cwd: Option<String>,
        policy: Option<Policy>,
        on_conflict: OnConflict,
        /// Patterns for the folder to remember, so that they hold on the way back too.
        include: Vec<String>,
        /// Only from the target's own courier.
        fetch: Option<Fetch>,
        /// The agent asked for this move itself.
        own_wish: bool,
        /// Do not try the agent's own UI first.
        #[serde(default)] anyway: bool,
        /// The user agrees to what may look like an accident.
        #[serde(default)] yes: bool,
        #[serde(default)] setup: WantedSetup,
        /// These are the terms of a takeover, which nobody is there to see.
        #[serde(default)] for_standby: bool,
        /// What the chat may use from its takeover on.
        #[serde(default)] takeover_limits: Limits,
    }

    pub(crate) struct Offer {
        chat: ChatId,
        source: MachineId,
        /// The source, for people.
        called: String,
        settings: Settings,
        /// The folder that travels, with `~` for the source's home.
        root: String,
        /// From there to the chat's own folder.
        within: String,
        /// The folder that the chat arrived in, if the agent has gone to another worktree since.
        arrived_in: Option<String>,
        /// Snapshots on record, or null if files stay.
        bases: Option<Vec<String>>,
        /// The snapshots that the folder descends from, by any route.
        #[serde(default)] lineage: Vec<String>,
        /// The repository's remote, from which the target may fetch its history.
        #[schemars(with = "serde_json::Value")] origin: Option<Origin>,
        /// The patterns of the ignored files that travel.
        include: Vec<String>,
        /// The user has told the agent to trust the folder.
        trusted: bool,
        /// By name: those that the agent has from outside the folder.
        mcp_servers: Vec<String>,
        /// Of the agent's programs.
        #[serde(default)] versions: Versions,
        /// Those that the agent has run in this chat. A version is empty unless it matters.
        #[serde(default)] programs: Versions,
        /// A digest of the account that alone can go on with the agent's session.
        account: Option<String>,
        warnings: Vec<String>,
    }

    pub(crate) struct Fetch { trust: bool, env: Option<Env> }

    pub(crate) struct Welcome { cwd: String, log: Tip, new_folder: bool, warnings: Vec<String> }

    #[derive(Default)]
    pub(crate) struct Load {
        files: u64,
        bytes: u64,
        left_behind: Vec<String>,
        /// The target may refuse the folder, even if it is new there.
        has_filters: bool,
        sizes: Sizes,
    }

    /// In bytes, what the target lacks.
    #[derive(Copy, Default)]
    pub(crate) struct Sizes { folder: u64, session: u64, log: u64 }

    pub(crate) struct Begun {
        #[serde(flatten)] paused: Paused,
        sealing: Option<Sealing>,
        draft: Option<String>,
    }

    /// With no seal, the last round has more chunks.
    pub(crate) struct Sealing { seal: Option<Seal> }

    #[derive(Default)]
    pub(crate) struct Outcome {
        files_changed: u64,
        deleted: Vec<String>,
        rewound: Vec<String>,
        left_behind: Vec<String>,
        warnings: Vec<String>,
    }

    pub(crate) struct Checked { outcome: Outcome, needs_setup: bool }

    #[derive(Default)]
    pub(crate) struct AtWork { stalled: Option<String>, warnings: Vec<String> }

    pub(crate) struct Takeover {
        /// The last record that the standby had of the old owner's log.
        kept: Seq,
        /// The folder as it was taken over.
        snapshot: Option<TransferId>,
        at: Option<Moment>,
    }

    pub(crate) struct FarFork {
        #[serde(flatten)] fork: Fork,
        name: Name,
        has_worked: bool,
        /// The folder as it went on.
        snapshot: Option<TransferId>,
    }

    pub(crate) struct Doings {
        chat: ChatView,
        draft: Option<String>,
        draft_is_whole: bool,
        has_jobs: bool,
    }

    /// A chat that has been stopped and kept.
    pub(crate) struct Stopped { name: Name, last_words: String }

    pub(crate) struct Cleaning {
        what: String,
        /// Null if it has been removed.
        kept_because: Option<String>,
    }

    pub(crate) struct Aborted { transfer_id: TransferId }

    pub(crate) struct Settled {
        resume: Option<Resume>,
        problem: Option<String>,
        held_as: Option<Name>,
        cwd: String,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finished {
    Landed(Outcome),
    Barred { bar: Bar, why: Option<Error> },
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Updated {
    /// The replica's log ends here, and the cover, if there is one, is renewed.
    Held(Tip),
    /// Another chat of the folder has been taken over, so this cover is renewed no more.
    MustFollow,
    Ended(CoverEnd),
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CoverEnd {
    Landed(Takeover),
    Barred(Bar),
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PushTrial {
    Accepted,
    Unanswered,
    /// With what git has said.
    Failed(String),
}

/// What one way of a sync has done to a folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Edits {
    pub changed: Vec<String>,
    /// Some of those.
    pub deleted: Vec<String>,
    pub rewound: Vec<String>,
    pub warnings: Vec<String>,
}
