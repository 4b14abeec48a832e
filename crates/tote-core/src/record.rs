//! The log's vocabulary. Names and fields here are public: add, never rename.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    ChatId, Decision, Limit, Limits, Moment, Name, Policy, PromptId, RequestId, SessionId,
    TransferId, Usage,
};

/// A record's place in its chat's log, from 1, across machines.
pub type Seq = u64;

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Record {
    pub seq: Seq,
    pub at: Moment,
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// Reads one line of a log. A kind or a value that only a later version knows gives
    /// [`Event::Unknown`]: such lines are kept, carried and skipped.
    pub fn parse(line: &str) -> Result<Record, serde_json::Error> {
        #[derive(Deserialize)]
        struct Head {
            seq: Seq,
            at: Moment,
            kind: String,
            update: Option<Box<RawValue>>,
        }
        let Head { seq, at, kind, update } = serde_json::from_str(line)?;
        let event = match update {
            Some(update) if kind == "update" => Event::Update { update },
            _ => serde_json::from_str(line).unwrap_or(Event::Unknown),
        };
        Ok(Record { seq, at, event })
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Created(Settings),
    SettingsChanged(Settings),

    Queued {
        prompt_id: PromptId,
        text: String,
        not_before: Option<Moment>,
        #[serde(flatten)]
        extras: Extras,
    },
    Dequeued {
        prompt_id: PromptId,
    },
    QueueOrder {
        prompt_ids: Vec<PromptId>,
    },
    QueueHeld,
    QueueResumed,

    TurnStarted {
        prompt_id: PromptId,
        /// A person typed it into the agent's own UI.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        typed: bool,
    },
    TurnDelivered {
        prompt_id: PromptId,
    },
    /// A person's own turn got into the agent's UI first, so this one is back at the queue's head.
    TurnDeferred {
        prompt_id: PromptId,
    },
    /// A queued prompt entered the running turn.
    Steered {
        prompt_id: PromptId,
        into: PromptId,
    },
    /// The turn was told to end, and gets this outcome unless it completes first.
    TurnStopping {
        prompt_id: PromptId,
        outcome: Outcome,
    },
    TurnEnded {
        prompt_id: PromptId,
        outcome: Outcome,
        error: Option<String>,
        tail: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hint: Option<String>,
    },

    /// An ACP session update, byte for byte as the agent sent it. The fold never needs one.
    #[serde(skip_deserializing)]
    Update {
        update: Box<RawValue>,
    },
    /// Repeated when the agent gives the call a better title.
    ToolBegan {
        id: String,
        title: String,
    },
    ToolEnded {
        id: String,
    },
    PermissionAsked(Permission),
    PermissionAnswered {
        id: RequestId,
        decision: Decision,
        /// To a question, in words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer: Option<String>,
    },

    AutoResumeScheduled {
        reason: ResumeReason,
        prompt_id: PromptId,
        continues: PromptId,
        /// How many of the capped attempts the prompt has used, with this one.
        #[serde(default)]
        attempts: usize,
    },
    /// A timed retry has come from a machine whose clock differs. This is its time by ours.
    Rescheduled {
        prompt_id: PromptId,
        not_before: Moment,
    },
    AutoResumeExhausted {
        prompt_id: PromptId,
    },

    AgentStarted {
        resume: Resume,
        session_id: Option<SessionId>,
    },
    /// The agent began another session, as on `/clear`. With no id, the old one cannot be used.
    SessionChanged {
        session_id: Option<SessionId>,
    },
    /// The agent opened the session of that other chat, and so was released.
    SessionTaken {
        chat: ChatId,
        name: Name,
    },
    /// The whole list. A release of the agent empties it.
    JobsChanged {
        jobs: Vec<Job>,
    },
    /// The chat was adopted from the agent's own UI, and goes on without it.
    OwnUiLeft,
    AgentReleased {
        reason: ReleaseReason,
    },
    /// The records before this are another chat's. With no id, the agent has no session for them.
    Forked {
        session_id: Option<SessionId>,
    },
    /// Told to the agent with its next prompt. A later note on the same topic replaces it.
    Note {
        topic: Topic,
        text: String,
    },
    /// The notes so far went to the agent with a prompt that a person typed.
    NotesTold,
    /// Told to the user.
    Warning {
        text: String,
    },

    /// `reading` is what the session has used by its own count, and `usage` what the chat has in
    /// all.
    Metered {
        session_id: SessionId,
        reading: Usage,
        usage: Usage,
    },
    /// As totals over the chat's life. Those of a takeover end at the next move.
    LimitsChanged {
        limits: Limits,
        takeover_limits: Limits,
    },
    LimitReached {
        limit: Limit,
    },
    /// The running turn has given no sign for `stall_after`.
    Quiet(Quiet),
    QuietEnded,
    /// The agent tries its provider again, for this reason. With none, it has got through.
    Retrying {
        reason: Option<String>,
    },
    /// The machine was asleep or off from then until this record.
    Slept {
        since: Moment,
    },

    TransferBegun {
        transfer_id: TransferId,
    },
    TransferOut {
        transfer_id: TransferId,
        continues: Option<PromptId>,
    },
    TransferAborted {
        transfer_id: TransferId,
    },
    TransferredIn {
        transfer_id: TransferId,
        /// What the user calls the machine that it landed on, or else its host name.
        machine: String,
        /// `cwd`, with `~` for the home folder there.
        #[serde(default)]
        folder: String,
        /// Chosen by the receiver, whatever the sender's records say.
        #[serde(flatten)]
        settings: Settings,
    },

    #[serde(other)]
    Unknown,
}

impl Event {
    pub(crate) fn queued(prompt_id: PromptId, text: String) -> Event {
        Event::Queued { prompt_id, text, not_before: None, extras: Extras::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Settings {
    pub name: Name,
    pub agent: Name,
    pub host: Host,
    pub cwd: String,
    pub policy: Policy,
    pub model: Option<String>,
    pub mode: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    pub id: RequestId,
    pub title: String,
    /// ACP's tool kind, such as `read`, `edit` or `execute`.
    pub tool_kind: String,
    pub tool_id: Option<String>,
    /// For a question rather than a tool call: the JSON Schema of its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<serde_json::Value>,
    /// What `allow_always` would allow, in the agent's words. Without it, that is a plain yes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub always: Option<String>,
    /// The plan that is to be approved, in markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Quiet {
    pub since: Moment,
    /// The call that it is in.
    pub tool: Option<String>,
}

/// Work that outlasts its turn: a background shell or subagent, a monitor, a timer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Job {
    pub title: String,
}

/// What a prompt may have beside its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Extras {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    /// The agent's own UI is to obey it, as with `/clear` or `!ls`, and not take it for text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub command: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub name: Name,
    pub mime_type: String,
    /// Base64.
    pub data: std::sync::Arc<str>,
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(
            Clone,
            Copy,
            Debug,
            PartialEq,
            Eq,
            PartialOrd,
            Ord,
            Serialize,
            Deserialize,
            schemars::JsonSchema,
        )]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

words!(
    /// What runs the agent.
    Host { Acp = "acp", Terminal = "terminal" }
);
words!(Outcome { Completed = "completed", Stopped = "stopped", Cut = "cut", Failed = "failed" });
words!(
    /// How an agent that has just started came by its memory.
    Resume { New = "new", Exact = "exact", Rehydrated = "rehydrated" }
);
words!(ResumeReason {
    Moved = "moved",
    DaemonRestart = "daemon_restart",
    AgentExit = "agent_exit",
    ProviderError = "provider_error",
    UsageLimit = "usage_limit",
    Adopted = "adopted",
    HostChanged = "host_changed",
    Limit = "limit",
});
words!(ReleaseReason {
    IdleExpiry = "idle_expiry",
    ExplicitClose = "explicit_close",
    ProviderExit = "provider_exit",
    SessionLoss = "session_loss",
    Moved = "moved",
    DaemonStop = "daemon_stop",
});
words!(Topic {
    Place = "place",
    Move = "move",
    Processes = "processes",
    Jobs = "jobs",
    Files = "files",
    Setup = "setup",
});
words!(Status {
    Idle = "idle",
    Running = "running",
    Waiting = "waiting",
    Held = "held",
    Moving = "moving",
    InDoubt = "in_doubt",
    Unreachable = "unreachable",
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_is_kept_byte_for_byte() {
        let line = concat!(
            r#"{"seq":1,"at":"2026-01-02T03:04:05.678Z","kind":"update","update":{"z":1.50,"#,
            r#""a":[]}}"#,
        );
        assert_eq!(Record::parse(line).unwrap().to_line(), line);
    }

    #[test]
    fn a_kind_from_a_later_version_is_skipped() {
        let line = r#"{"seq":7,"at":"2026-01-02T03:04:05Z","kind":"teleported","far":true}"#;
        assert!(matches!(Record::parse(line), Ok(Record { seq: 7, event: Event::Unknown, .. })));
    }
}
