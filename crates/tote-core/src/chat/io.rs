//! What goes into a chat, and what comes out.

use std::time::Duration;

use serde_json::value::RawValue;

use crate::lease::Generation;
use crate::transfer::Custody;
use crate::{
    ChatId, Decision, Extras, Job, Moment, Name, Pane, Permission, PromptId, Record, RequestId,
    SessionId, Usage,
};

/// The parts of the config that decisions depend on.
#[derive(Clone, Debug)]
pub struct Rules {
    pub idle_timeout: Duration,
    /// Takes the place of `idle_timeout` while the agent has jobs.
    pub job_timeout: Duration,
    pub stall_after: Duration,
    /// Its length is the cap on attempts; empty turns continuations off.
    pub resume_delays: Vec<Duration>,
}

/// What a host reports. Both hosts speak only this, so that no rule is written twice.
#[derive(Clone, Debug)]
pub enum Fact {
    /// The agent can take a prompt. `resumed` is false if it could not get its session back.
    Ready {
        session: Option<SessionId>,
        resumed: bool,
    },
    /// What the last daemon's agent did meanwhile has been reported. It may not have lasted.
    CaughtUp {
        alive: bool,
    },
    SessionChanged(SessionId),
    /// The agent has opened the session of another chat, which must stay its only owner.
    SessionTaken {
        chat: ChatId,
        name: Name,
    },
    ModeChanged(String),
    ModelChanged(String),
    /// The agent now works in another worktree of its repository.
    FolderChanged(String),
    /// All that the agent has going outside its turns.
    Jobs(Vec<Job>),
    /// The agent has begun work that no prompt asked for.
    Woke {
        id: PromptId,
    },
    /// That work is over.
    Rested(Ending),
    /// The agent's first sign of the prompt.
    Delivered,
    /// A person submitted a prompt in the agent's own UI.
    Typed {
        id: PromptId,
        text: String,
    },
    /// These notes, from [`Effect::OfferNotes`], went with such a prompt.
    NotesTaken(String),
    SteerAnswered {
        id: PromptId,
        taken: bool,
    },
    Output(Box<RawValue>),
    /// A compaction counts as a tool call.
    ToolBegan {
        id: String,
        title: String,
    },
    ToolEnded {
        id: String,
    },
    PermissionAsked(Permission),
    /// The request was settled without us: in the agent's own UI, or by the agent.
    PermissionSettled {
        id: RequestId,
        decision: Decision,
    },
    /// What is in the way of a prompt, such as the text of a dialog. None once nothing is.
    Blocked(Option<String>),
    /// What has to run before the agent can start. None once it has.
    Preparing(Option<String>),
    /// Why the agent is trying its provider again. None once it has got through.
    Retrying(Option<String>),
    /// The session's totals so far. A figure that is None is no news.
    Used(Usage),
    /// Those of a session, as it was when the agent was started in it.
    UsedBefore(SessionId, Usage),
    /// Something reached the agent that is not worth a record, such as a key press.
    Activity,
    TurnEnded(Ending),
    Warning(String),
    Pane(Pane),
    /// NO-STRAYS: the agent and everything that it started are gone. Always a host's last fact.
    Gone {
        failure: Option<Failure>,
        ended_processes: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Cancelled,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    pub hint: Option<String>,
    /// The agent's last lines.
    pub tail: Option<String>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Failure {
        Failure { cause, message: message.into(), hint: None, tail: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Failure {
        Failure { hint: Some(hint.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Overload or a dropped connection.
    Provider,
    UsageLimit {
        resets: Option<Moment>,
    },
    AgentExit,
    SignIn,
    /// The provider takes the session only from the account that began it.
    ForeignSession,
    /// Trying again would give the same answer.
    Refused,
}

/// What the daemon does for a chat, once the step's records are on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    StartAgent {
        resume: Option<SessionId>,
    },
    /// With `primer`, the session is new and the conversation so far must go in front.
    Deliver {
        id: PromptId,
        text: String,
        extras: Extras,
        primer: bool,
    },
    Steer {
        id: PromptId,
        text: String,
    },
    Answer {
        id: RequestId,
        decision: Decision,
        /// The answer to a question.
        content: Option<serde_json::Value>,
    },
    Configure {
        model: Option<String>,
        mode: Option<String>,
    },
    /// For the next prompt that a person types into the agent's UI. Empty withdraws them.
    OfferNotes(String),
    Cancel,
    /// End the agent's whole process tree, then report [`Fact::Gone`].
    Release,
}

/// The result of some inputs. Records and custody are committed in one transaction.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub records: Vec<Record>,
    pub custody: Option<Custody>,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Lease(Generation),
    /// Some other deadline; the chat looks at the time to see which.
    Deadline,
}

/// What a new daemon found of a chat's last agent.
#[derive(Clone, Debug)]
pub enum Remains {
    /// It had a pane or a holder, and may still run there. Only for a chat that
    /// [`super::Chat::may_adopt`].
    Survivor,
    Gone {
        prompt_in_session: bool,
        ended_processes: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the chat is not on this machine")]
    NotHere,
    #[error("the chat is already being moved")]
    Moving,
    #[error("a turn is running")]
    TurnRunning,
    #[error("the transfer is over or unknown")]
    StaleTransfer,
    #[error("the chat is sealed for another machine, which may be running it")]
    Sealed,
    #[error("a standby covers the chat")]
    Covered,
    #[error("the chat is paused, because its standby cannot be reached and may be running it")]
    Frozen,
    #[error("it is done here, but the chat's standby cannot be reached and may go on without it")]
    Unconfirmed,
    #[error("prompt {0} is not in the queue")]
    NotQueued(PromptId),
    #[error("no such permission request is open")]
    NoRequest,
    #[error("the prompt is empty")]
    EmptyPrompt,
    #[error("the prompt is larger than {} MiB", super::MAX_PROMPT_BYTES >> 20)]
    PromptTooLarge,
    #[error("the prompt's files are larger than {} MiB", super::MAX_FILES_BYTES >> 20)]
    FilesTooLarge,
    #[error("the queue is full, at {} prompts", super::MAX_QUEUE)]
    QueueFull,
    #[error("a prompt id has at most 128 bytes and cannot contain `~resume-`")]
    ReservedId,
}
