//! The one error that crosses the API, with a code for programs and a next step for people.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use tote_core::chat::{Cause, Failure, Refusal};
use tote_core::transfer::{Unfit, Verdict};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Usage,
    Config,
    UnknownMethod,
    Timeout,
    NotFound,
    Conflict,
    /// What has happened to the folder looks like one, and is mirrored only with `yes`.
    Accident,
    InDoubt,
    Unanswered,
    /// The chat has moved, and its turn is not at work there.
    Stalled,
    Interrupted,
    /// The connection failed, so the request may or may not have been carried out.
    Unreachable,
    /// Another machine has the chat.
    Moved,
    Busy,
    Sealed,
    Refused,
    #[default]
    #[serde(other)]
    Failed,
}

impl Code {
    pub fn exit_status(self) -> u8 {
        match self {
            Code::Usage | Code::Config => 2,
            Code::Timeout => 3,
            Code::NotFound => 4,
            Code::Conflict | Code::Accident => 5,
            Code::InDoubt => 6,
            Code::Unanswered => 7,
            Code::Stalled => 8,
            Code::Interrupted => 130,
            Code::UnknownMethod
            | Code::Unreachable
            | Code::Moved
            | Code::Busy
            | Code::Sealed
            | Code::Refused
            | Code::Failed => 1,
        }
    }

    pub fn error(self, message: impl Display) -> Error {
        Error { code: self, message: message.to_string(), ..Error::default() }
    }
}

/// Narrows a [`Code`], where tote's next step depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The transfer has been given up, or has made way for another.
    StaleTransfer,
    /// The request stands here, and the chat's standby may go on without it.
    Unconfirmed,
    /// The standby has gone on from the chat's replica.
    Forked,
    /// A cover has ended with nothing to take over.
    NothingToTakeOver,
    ToolRunning,
    SignedOut,
    /// The machine answers, and has no tote or another version of it.
    NeedsSetup,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Error {
    pub code: Code,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    pub message: String,
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

impl Error {
    pub fn hint(self, hint: impl Display) -> Error {
        Error { hint: Some(hint.to_string()), ..self }
    }

    /// A hint that does not know its chat has `CHAT` for the name.
    pub fn about(self, chat: &str) -> Error {
        Error { hint: self.hint.map(|hint| hint.replace("CHAT", chat)), ..self }
    }

    pub fn because(self, reason: Reason) -> Error {
        Error { reason: Some(reason), ..self }
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.reason == Some(reason)
    }

    /// With its files and its hint, for a face that has room for no more.
    pub fn in_one_line(&self) -> String {
        let parts = [&self.message].into_iter().chain(&self.files).chain(&self.hint);
        parts.map(String::as_str).collect::<Vec<_>>().join("; ")
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        let reason = match refusal {
            Refusal::StaleTransfer => Some(Reason::StaleTransfer),
            Refusal::Unconfirmed => Some(Reason::Unconfirmed),
            _ => None,
        };
        let (code, hint) = match refusal {
            Refusal::NotHere => (Code::Moved, "`tote ls` shows where it runs"),
            Refusal::Moving => {
                (Code::Busy, "wait for that move; `tote ls` shows where the chat is")
            }
            Refusal::TurnRunning => {
                (Code::Busy, "wait for it with `tote wait`, or end it with `tote stop`")
            }
            Refusal::StaleTransfer => (Code::Refused, "start the move again"),
            Refusal::Sealed => (Code::Sealed, "it settles once that machine can be reached"),
            Refusal::Covered => (Code::Busy, "`tote standby CHAT off` ends the cover"),
            Refusal::Unconfirmed => (
                Code::InDoubt,
                "once the standby answers, `tote ls` shows whether it has taken over; if so, ask \
                 again",
            ),
            Refusal::Frozen => (
                Code::InDoubt,
                "it settles by itself once the standby answers; if that is gone, run `tote move \
                 CHAT here --take-back`",
            ),
            Refusal::NotQueued(_) => (Code::Failed, "`tote queue CHAT` lists the ids"),
            Refusal::NoRequest => (Code::Failed, "`tote show CHAT` lists the open ones"),
            Refusal::EmptyPrompt => (Code::Usage, "give some text, or `-` to read standard input"),
            Refusal::PromptTooLarge => {
                (Code::Usage, "put the text in a file and name it in the prompt")
            }
            Refusal::FilesTooLarge => {
                (Code::Usage, "put them in the chat's folder and name them in the prompt")
            }
            Refusal::QueueFull => (Code::Busy, "wait, or remove some with `tote queue CHAT rm ID`"),
            Refusal::ReservedId => (Code::Usage, "choose another --prompt-id"),
        };
        Error { reason, ..code.error(refusal).hint(hint) }
    }
}

impl From<Unfit> for Error {
    fn from(unfit: Unfit) -> Error {
        let is_harmless = matches!(unfit, Unfit::NoWork | Unfit::Settled(Verdict::Barred));
        let reason = is_harmless.then_some(Reason::NothingToTakeOver);
        Error { reason, ..Code::Refused.error(unfit) }
    }
}

impl From<Failure> for Error {
    fn from(Failure { cause, message, hint, tail }: Failure) -> Error {
        let message = tail.map_or(message.clone(), |tail| format!("{message}\n{tail}"));
        let reason = (cause == Cause::SignIn).then_some(Reason::SignedOut);
        Error { reason, hint, ..Code::Failed.error(message) }
    }
}

/// Turns any error into ours, saying what was being done.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Code::Failed.error(format!("{doing}: {cause}")))
    }
}
