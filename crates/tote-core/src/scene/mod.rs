//! A log as the TUI and the page show it: a list of items, of which only the last few ever change.

mod words;

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
pub use words::{Tone, brief, counted, describe, plain, some_of, span};

use crate::transcript::Update;
use crate::{Event, PromptId, Record, Seq};

/// A long reply becomes several items, so that a new chunk never means laying out all of it again.
const ITEM_BYTES: usize = 16 << 10;
/// Of a prompt, a tool's output, or each side of a diff. The log has the rest.
pub(crate) const SHOWN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Scene {
    /// Each with the record that last changed it.
    pub items: Vec<(Seq, Item)>,
    pub last_seq: Seq,
    /// Each step, and its ACP status.
    pub plan: Vec<(String, String)>,
    /// Tokens used, and the size of the context.
    pub usage: Option<(u64, u64)>,
    /// The agent's ACP config options.
    pub options: Vec<Value>,
    queued: HashMap<PromptId, String>,
    tools: HashMap<String, usize>,
    /// The name of the machine that shows it.
    hostname: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Item {
    Prompt {
        text: String,
    },
    /// Markdown.
    Reply {
        text: String,
    },
    Thought {
        text: String,
    },
    Tool(Tool),
    Notice {
        tone: Tone,
        text: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tool {
    pub title: String,
    /// ACP's word, or `cut`.
    pub status: String,
    pub output: String,
    /// Each line begins with `+`, `-`, a space, or `@` before a path.
    pub diff: Vec<String>,
}

pub(crate) fn shown(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!(
        "{start}{}",
        if start.len() < text.len() { "\n… (`tote log --json` has the rest)" } else { "" }
    )
}

impl Scene {
    /// One that calls the machine with this name "here".
    pub fn seen_on(hostname: Option<String>) -> Scene {
        Scene { hostname, ..Scene::default() }
    }

    /// A record that it has had already changes nothing.
    pub fn read(&mut self, record: &Record) {
        if record.seq <= self.last_seq {
            return;
        }
        self.last_seq = record.seq;
        match &record.event {
            Event::Update { update } => self.update(Update::read(update)),
            Event::Queued { prompt_id, text, extras, .. } if !prompt_id.is_continuation() => {
                let files = extras.files.iter().map(|file| format!("\n[{}]", file.name));
                self.queued.insert(prompt_id.clone(), shown(text) + &files.collect::<String>());
            }
            Event::TurnStarted { prompt_id, .. } | Event::Steered { prompt_id, .. } => {
                match self.queued.remove(prompt_id) {
                    Some(text) => self.push(Item::Prompt { text }),
                    None if prompt_id.is_continuation() => self
                        .push(Item::Notice { tone: Tone::Quiet, text: "The turn goes on".into() }),
                    None => {}
                }
            }
            Event::TransferredIn { machine, folder, .. }
                if Some(machine) == self.hostname.as_ref() =>
            {
                return self.push(Item::Notice {
                    tone: Tone::Move,
                    text: format!("Moved here, to {folder}"),
                });
            }
            Event::TurnEnded { .. } => {
                for (_, at) in self.tools.drain() {
                    if let (changed, Item::Tool(tool)) = &mut self.items[at]
                        && !matches!(tool.status.as_str(), "completed" | "failed")
                    {
                        *changed = record.seq;
                        tool.status = "cut".into();
                    }
                }
            }
            _ => {}
        }
        if let Some((tone, text)) = describe(&record.event) {
            self.push(Item::Notice { tone, text });
        }
    }

    /// The values and names that the agent offers for `model` or `mode`.
    pub fn choices(&self, category: &str) -> Vec<(String, String)> {
        let options = self.options.iter().filter(|option| option["category"] == category);
        let listed = options.flat_map(|option| list(&option["options"]));
        let choices = listed.flat_map(|choice| list(&choice["options"]).chain([choice]));
        choices
            .filter_map(|choice| {
                Some((choice["value"].as_str()?.into(), choice["name"].as_str()?.into()))
            })
            .collect()
    }

    fn push(&mut self, item: Item) {
        self.items.push((self.last_seq, item));
    }

    fn update(&mut self, update: Update) {
        match update.session_update.as_str() {
            kind @ ("agent_message_chunk" | "agent_thought_chunk") => {
                let mut rest = update.content["text"].as_str().unwrap_or_default();
                while !rest.is_empty() {
                    let most = rest.floor_char_boundary(ITEM_BYTES);
                    let paragraphs = rest[..most].rfind("\n\n").map(|end| end + 2);
                    let (piece, more) = rest.split_at(paragraphs.unwrap_or(most));
                    self.append(kind == "agent_thought_chunk", piece);
                    rest = more;
                }
            }
            "tool_call" | "tool_call_update" => self.tool(update),
            "plan" => {
                self.plan = list(&update.entries)
                    .map(|step| (word(&step["content"]).into(), word(&step["status"]).into()))
                    .collect()
            }
            "usage_update" => self.usage = update.used.zip(update.size),
            "config_option_update" => self.options = update.config_options,
            _ => {}
        }
    }

    fn append(&mut self, thought: bool, piece: &str) {
        let has_room = |text: &str| {
            // Between paragraphs, so that no table, list or code block is split.
            let may_break =
                || text.ends_with("\n\n") && text.matches("```").count().is_multiple_of(2);
            text.len() < ITEM_BYTES || (text.len() < SHOWN_BYTES && !may_break())
        };
        match (self.items.last_mut(), thought) {
            (Some((changed, Item::Reply { text })), false)
            | (Some((changed, Item::Thought { text })), true)
                if has_room(text) =>
            {
                *changed = self.last_seq;
                text.push_str(piece);
            }
            (_, false) => self.push(Item::Reply { text: piece.into() }),
            (_, true) => self.push(Item::Thought { text: piece.into() }),
        }
    }

    fn tool(&mut self, update: Update) {
        let id = update.tool_call_id.clone().unwrap_or_default();
        if update.session_update == "tool_call" && !self.tools.contains_key(&id) {
            self.tools.insert(id.clone(), self.items.len());
            self.push(Item::Tool(Tool::default()));
        }
        let Some((changed, Item::Tool(tool))) = self.tools.get(&id).map(|at| &mut self.items[*at])
        else {
            return;
        };
        *changed = self.last_seq;
        if let Some(title) = &update.title {
            tool.title = shown(title);
        }
        update.add_output(&mut tool.output);
        if let Some(status) = update.status {
            tool.status = status;
        }
        if list(&update.content).any(|part| part["type"] == "diff") {
            tool.diff = list(&update.content)
                .filter(|part| part["type"] == "diff")
                .flat_map(diff)
                .collect();
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn diff(part: &Value) -> Vec<String> {
    let old = shown(word(&part["oldText"]));
    let new = shown(word(&part["newText"]));
    let diff = TextDiff::from_lines(&old, &new);
    let operations = diff.grouped_ops(2).concat();
    let lines =
        operations.iter().flat_map(|operation| diff.iter_changes(operation)).map(|change| {
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            format!("{sign}{}", change.value().trim_end_matches('\n'))
        });
    [format!("@ {}", word(&part["path"]))].into_iter().chain(lines).collect()
}
