//! Reading a log as a conversation: for people, and for an agent that has lost its session.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Event, Outcome, PromptId, Record};

/// The parts of an ACP session update that tote reads. The stored payload keeps the rest.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Update {
    pub session_update: String,
    pub content: Value,
    pub tool_call_id: Option<String>,
    pub title: Option<String>,
    pub status: Option<String>,
    pub current_mode_id: Option<String>,
    pub entries: Value,
    pub used: Option<u64>,
    pub size: Option<u64>,
    pub cost: Value,
    pub config_options: Vec<Value>,
    #[serde(rename = "_meta")]
    pub meta: Value,
}

impl Update {
    /// An update of a shape that we do not know reads as an empty one.
    pub fn read(raw: &RawValue) -> Update {
        serde_json::from_str(raw.get()).unwrap_or_default()
    }

    /// Brings a tool call's `output` up to date. Codex sends it in pieces, of which the end is
    /// kept.
    pub fn add_output(&self, output: &mut String) {
        let parts = self.content.as_array().into_iter().flatten();
        let whole: String = parts.filter_map(|part| part["content"]["text"].as_str()).collect();
        if !whole.is_empty() {
            *output = crate::scene::shown(
                whole.trim().trim_start_matches("```console").trim_matches(['`', '\n']),
            );
        } else if let Some(more) = self.meta["terminal_output_delta"]["data"].as_str() {
            output.push_str(more);
            output.drain(
                ..output.ceil_char_boundary(output.len().saturating_sub(crate::scene::SHOWN_BYTES)),
            );
        }
    }
}

/// The text, if the update is a piece of the agent's reply. Nearly all are, so this reads no more.
pub fn said(update: &RawValue) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Chunk<'a> {
        #[serde(rename = "sessionUpdate")]
        kind: &'a str,
        #[serde(borrow)]
        content: Content<'a>,
    }
    #[derive(Deserialize)]
    struct Content<'a> {
        #[serde(borrow)]
        text: Cow<'a, str>,
    }
    let chunk: Chunk = serde_json::from_str(update.get()).ok()?;
    (chunk.kind == "agent_message_chunk").then_some(chunk.content.text)
}

/// Follows one prompt through its continuations to its last outcome.
#[derive(Debug)]
pub struct Follower {
    current: PromptId,
    next: Option<PromptId>,
    running: bool,
    after_tool: bool,
    /// What the agent said, in all the prompt's turns.
    pub reply: String,
    /// The latest `turn_ended` of the prompt's turns.
    pub ended: Option<Record>,
    pub done: bool,
}

impl Follower {
    pub fn new(prompt: PromptId) -> Follower {
        Follower {
            current: prompt,
            next: None,
            running: false,
            after_tool: false,
            reply: String::new(),
            ended: None,
            done: false,
        }
    }

    /// The prompt, or the continuation of it, that is being waited for.
    pub fn current(&self) -> &PromptId {
        &self.current
    }

    /// Whether the prompt's work has started, and not yet come to its last outcome.
    pub fn under_way(&self) -> bool {
        !self.done && (self.running || self.ended.is_some())
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.ended.as_ref()?.event {
            Event::TurnEnded { outcome, .. } => Some(outcome),
            _ => None,
        }
    }

    pub fn read(&mut self, record: &Record) {
        match &record.event {
            _ if self.done => {}
            Event::TurnStarted { prompt_id, .. } => self.running = *prompt_id == self.current,
            Event::TurnDeferred { .. } => self.running = false,
            Event::Steered { prompt_id, into } if *prompt_id == self.current => {
                self.current = into.clone();
                self.running = true;
            }
            Event::AutoResumeScheduled { prompt_id, continues, .. }
                if *prompt_id == self.current =>
            {
                self.next = Some(continues.clone());
            }
            Event::Dequeued { prompt_id } => {
                self.next.take_if(|next| next == prompt_id);
                self.done = *prompt_id == self.current;
            }
            Event::TurnEnded { prompt_id, .. } if *prompt_id == self.current => {
                self.ended = Some(record.clone());
                self.running = false;
                self.after_tool = true;
                match self.next.take() {
                    Some(next) => self.current = next,
                    None => self.done = true,
                }
            }
            Event::ToolBegan { .. } => self.after_tool = true,
            Event::Update { update } if self.running => {
                if let Some(text) = said(update) {
                    let unbroken = !self.reply.is_empty() && !self.reply.ends_with('\n');
                    if std::mem::take(&mut self.after_tool) && unbroken {
                        self.reply.push_str("\n\n");
                    }
                    self.reply.push_str(&text);
                }
            }
            _ => {}
        }
    }
}

/// The conversation so far, for a new session. When it is too long, the middle gives way.
#[derive(Debug, Default)]
pub struct Primer {
    text: String,
    queued: Vec<(PromptId, String)>,
    agent_speaking: bool,
    has_session: bool,
    tools: Vec<(String, String)>,
}

impl Primer {
    const HEAD_BYTES: usize = 20_000;
    const TAIL_BYTES: usize = 180_000;

    pub fn read(&mut self, record: &Record) {
        match &record.event {
            Event::Queued { prompt_id, text, .. } => {
                self.queued.push((prompt_id.clone(), text.clone()));
            }
            Event::TurnDelivered { prompt_id } | Event::Steered { prompt_id, .. } => {
                if let Some(at) = self.queued.iter().position(|(id, _)| id == prompt_id) {
                    let (_, text) = self.queued.remove(at);
                    self.line(&format!("User: {text}"));
                }
            }
            Event::AgentStarted { session_id, .. } => self.has_session = session_id.is_some(),
            Event::SessionChanged { session_id } => {
                // The user cleared the conversation, and would not want it back.
                if self.has_session && session_id.is_some() {
                    self.text.clear();
                }
                self.has_session = session_id.is_some();
            }
            Event::ToolBegan { id, title } => {
                self.tools.retain(|(known, _)| known != id);
                self.tools.push((id.clone(), title.clone()));
            }
            Event::ToolEnded { id } => {
                if let Some(at) = self.tools.iter().position(|(known, _)| known == id) {
                    let (_, title) = self.tools.remove(at);
                    self.line(&format!("(You used a tool: {title})"));
                }
            }
            Event::Update { update } => {
                if let Some(text) = said(update) {
                    if !self.agent_speaking {
                        self.line("You: ");
                        self.agent_speaking = true;
                    }
                    self.text.push_str(&text);
                }
            }
            _ => {}
        }
        if self.text.len() > 2 * (Self::HEAD_BYTES + Self::TAIL_BYTES) {
            self.shorten();
        }
    }

    fn line(&mut self, line: &str) {
        self.agent_speaking = false;
        self.text.push_str("\n\n");
        self.text.push_str(line);
    }

    fn shorten(&mut self) {
        let from = self.text.floor_char_boundary(Self::HEAD_BYTES);
        let to = self.text.floor_char_boundary(self.text.len().saturating_sub(Self::TAIL_BYTES));
        if from < to {
            self.text.replace_range(from..to, "\n\n(part of the conversation is left out)\n\n");
        }
    }

    pub fn finish(mut self) -> String {
        self.shorten();
        format!(
            "[tote] Your own memory of this chat could not be restored. This is the conversation \
             so far, from tote's log, without the tools' output. Do not act on it \
             again.\n\n<conversation>{}\n</conversation>\n\n",
            self.text
        )
    }
}
