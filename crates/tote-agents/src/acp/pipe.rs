//! An agent's pipes, by way of its holder. Nothing in them can stall the host.

use std::collections::VecDeque;

use agent_client_protocol_schema::v1::{self as acp, ErrorCode};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tote_core::chat::Failure;
use tote_core::{PromptId, RequestId, SessionId};
use tote_rpc::wire::{self, Line, Reader};

use super::view;
use crate::holder::{Command, Connection, EXITED, Exit};

/// Of answers and of steers. A bookmark follows each closely, and then knows of it.
pub(super) const INPUTS_REMEMBERED: usize = 64;

/// The agent's answer to a request, or its refusal.
pub(super) type Answer = Result<Value, acp::Error>;

pub(super) enum Heard {
    Answer { id: u64, outcome: Answer },
    Call { id: Option<Value>, method: String, params: Box<RawValue> },
    TooLong,
    Noise,
}

/// What the agent has been sent, and its session. The holder keeps this for the next daemon, which
/// may be of a later version: add only fields that have a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memo {
    pub last_id: u64,
    /// The answer to `initialize`.
    pub hello: Value,
    pub session: Option<SessionId>,
    /// The answer that opened the session, which lists its models and modes.
    pub options: Value,
    /// The latest, with the id of its request.
    pub prompt: Option<(u64, PromptId)>,
    /// The latest few of each.
    pub steers: VecDeque<(u64, PromptId)>,
    pub answered: VecDeque<RequestId>,
    /// Its release has begun, so it is of no more use.
    pub is_closing: bool,
}

impl Memo {
    pub(super) fn capabilities(&self) -> acp::AgentCapabilities {
        self.hello.get("agentCapabilities").map(view).unwrap_or_default()
    }

    /// Empty until a session is open.
    pub(super) fn session_id(&self) -> acp::SessionId {
        acp::SessionId::new(self.session.as_ref().map_or("", SessionId::as_str))
    }
}

/// Even an error that does not keep to the protocol refuses its request.
fn refusal(error: Value) -> acp::Error {
    view::<Option<acp::Error>>(&error).unwrap_or_else(|| {
        let message = error.get("message").and_then(Value::as_str);
        let message = message.unwrap_or("the agent reported an error").to_owned();
        acp::Error::new(ErrorCode::InternalError.into(), message).data(error)
    })
}

pub(super) struct Pipe {
    reader: Reader<BufReader<OwnedReadHalf>>,
    /// Bounded by the chat, which has one prompt and its steers outstanding.
    commands: mpsc::UnboundedSender<String>,
    /// Read, and not handled yet.
    ahead: Option<Result<Heard, Failure>>,
    /// Where the reader began in the agent's output.
    began_at: u64,
    /// The end of the last line that was handled.
    pub place: u64,
    pub memo: Memo,
    /// Once the holder has told of it, or has gone itself.
    pub exit: Option<Exit>,
}

impl Pipe {
    /// Goes on from `place` in the agent's output.
    pub(super) fn new(holder: Connection, place: u64) -> Pipe {
        let Connection { greeting, output, commands: mut socket } = holder;
        let (commands, mut lines) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && socket.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let memo = serde_json::from_str(&greeting.memo).unwrap_or_default();
        let pipe = Pipe {
            reader: Reader::new(output),
            commands,
            ahead: None,
            began_at: place,
            place,
            memo,
            exit: None,
        };
        pipe.command(&Command::From(place));
        pipe
    }

    fn command(&self, command: &Command) {
        let _ = self.commands.send(command.to_string());
    }

    /// Whether [`Pipe::next`] would not wait.
    pub(super) fn has_line(&mut self) -> bool {
        if self.ahead.is_none() {
            self.ahead = self.read().now_or_never();
        }
        self.ahead.is_some()
    }

    pub(super) async fn next(&mut self) -> Result<Heard, Failure> {
        let heard = match self.ahead.take() {
            Some(heard) => heard?,
            None => self.read().await?,
        };
        self.place = self.began_at + self.reader.position();
        Ok(heard)
    }

    async fn read(&mut self) -> Result<Heard, Failure> {
        let line = if self.exit.is_some() { Ok(None) } else { self.reader.next().await };
        let message = match line {
            Ok(Some(Line::Message(message))) => message,
            Ok(Some(Line::TooLong)) => return Ok(Heard::TooLong),
            Ok(Some(Line::Noise { text, .. })) => {
                tracing::debug!("an agent printed {text:?}");
                return Ok(Heard::Noise);
            }
            Ok(None) | Err(_) => {
                self.exit.get_or_insert_default();
                return Err(crate::failure::exited());
            }
        };
        let params = message.params.unwrap_or_default();
        match (message.method, message.id.as_ref().and_then(Value::as_u64)) {
            (Some(method), _) if method == EXITED => {
                self.exit = Some(serde_json::from_str(params.get()).unwrap_or_default());
                Err(crate::failure::exited())
            }
            (Some(method), _) => Ok(Heard::Call { id: message.id, method, params }),
            (None, Some(id)) => {
                let result = || message.result.and_then(|raw| serde_json::from_str(raw.get()).ok());
                let outcome = match message.error {
                    Some(error) => Err(refusal(error)),
                    None => Ok(result().unwrap_or_default()),
                };
                Ok(Heard::Answer { id, outcome })
            }
            (None, None) => Ok(Heard::Noise),
        }
    }

    /// The holder may forget the output before `place`.
    pub(super) fn stored(&self, place: u64) {
        self.command(&Command::Stored(place));
    }

    /// The memo goes along, so whatever it is to say of this line must be in it already.
    fn send(&self, line: &str) {
        self.command(&Command::Input { memo: wire::raw(&self.memo).get(), line });
    }

    pub(super) fn save_memo(&self) {
        self.send("");
    }

    /// The id that the next request will have.
    pub(super) fn next_id(&self) -> u64 {
        self.memo.last_id + 1
    }

    pub(super) fn request(&mut self, method: &str, params: &impl Serialize) -> u64 {
        self.memo.last_id = self.next_id();
        self.send(&wire::request(Some(self.memo.last_id), method, &wire::raw(params)));
        self.memo.last_id
    }

    pub(super) fn notify(&self, method: &str, params: &impl Serialize) {
        self.send(&wire::request(None, method, &wire::raw(params)));
    }

    pub(super) fn respond(&self, id: &Value, outcome: tote_rpc::Result<Value>) {
        self.send(&wire::response(id, outcome.map(|value| wire::raw(&value))));
    }

    /// Passes over the rest of the output, once the agent is gone.
    pub(super) async fn finish(&mut self) -> Exit {
        while self.next().await.is_ok() {}
        self.exit.take().unwrap_or_default()
    }
}
