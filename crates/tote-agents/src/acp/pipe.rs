//! An agent's three pipes. None of them can stall the host.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tote_core::chat::Failure;
use tote_rpc::wire::{self, Line, Reader};

const STDERR_KEPT_BYTES: usize = 4096;

pub(super) enum Heard {
    Answer { id: u64, outcome: Result<Value, Value> },
    Call { id: Option<Value>, method: String, params: Box<RawValue> },
    TooLong,
}

pub(super) struct Pipe {
    reader: Reader<ChildStdout>,
    /// Bounded by the chat, which has one prompt and its steers outstanding.
    writer: mpsc::UnboundedSender<String>,
    stderr: JoinHandle<VecDeque<u8>>,
    last_id: u64,
}

impl Pipe {
    pub(super) fn new(child: &mut Child) -> Pipe {
        let mut stdin = child.stdin.take().expect("it is piped");
        let mut stderr = child.stderr.take().expect("it is piped");
        let (writer, mut lines) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let stderr = tokio::spawn(async move {
            let (mut tail, mut buffer) = (VecDeque::new(), [0; 1024]);
            while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
                tail.extend(&buffer[..count]);
                tail.drain(..tail.len().saturating_sub(STDERR_KEPT_BYTES));
            }
            tail
        });
        Pipe {
            reader: Reader::new(child.stdout.take().expect("it is piped")),
            writer,
            stderr,
            last_id: 0,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Heard, Failure> {
        loop {
            let message = match self.reader.next().await {
                Ok(Some(Line::Message(message))) => message,
                Ok(Some(Line::TooLong)) => return Ok(Heard::TooLong),
                Ok(Some(Line::Noise { text, .. })) => {
                    tracing::debug!("an agent printed {text:?}");
                    continue;
                }
                Ok(None) | Err(_) => return Err(crate::failure::exited()),
            };
            if let Some(method) = message.method {
                return Ok(Heard::Call {
                    id: message.id,
                    method,
                    params: message.params.unwrap_or_default(),
                });
            } else if let Some(id) = message.id.as_ref().and_then(Value::as_u64) {
                let result = || message.result.and_then(|raw| serde_json::from_str(raw.get()).ok());
                let outcome = message.error.map_or_else(|| Ok(result().unwrap_or_default()), Err);
                return Ok(Heard::Answer { id, outcome });
            }
        }
    }

    pub(super) fn request(&mut self, method: &str, params: &Value) -> u64 {
        self.last_id += 1;
        let _ = self.writer.send(wire::request(Some(self.last_id), method, &wire::raw(params)));
        self.last_id
    }

    pub(super) fn notify(&self, method: &str, params: &Value) {
        let _ = self.writer.send(wire::request(None, method, &wire::raw(params)));
    }

    pub(super) fn respond(&self, id: &Value, outcome: tote_rpc::Result<Value>) {
        let _ = self.writer.send(wire::response(id, outcome.map(|value| wire::raw(&value))));
    }

    /// The end of standard error, once the process is gone.
    pub(super) async fn last_words(&mut self) -> Option<String> {
        let tail =
            tokio::time::timeout(Duration::from_secs(1), &mut self.stderr).await.ok()?.ok()?;
        Some(String::from_utf8_lossy(&Vec::from(tail)).trim().to_owned())
            .filter(|text| !text.is_empty())
    }
}
