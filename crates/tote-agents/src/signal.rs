//! What an agent's hooks and session files say, in words that are the same for every agent.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};
use tote_core::chat::Fact;
use tote_rpc::wire;

const MAX_TITLE_CHARS: usize = 10_000;
pub(crate) const MAX_PLAN_CHARS: usize = 100_000;

/// What a person approves must not look whole when it is not.
pub(crate) fn cut(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}… [cut short]", &text[..end]),
        None => text.into(),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Signal {
    Started {
        resumed: bool,
    },
    Prompt(String),
    Said(String),
    ToolBegan(Tool),
    ToolEnded {
        id: String,
        failed: bool,
        output: String,
    },
    /// A tool waits for permission. It has no id here, and is known by its title.
    Asked(Tool),
    Dialog(bool),
    /// With its last words, which the transcript may not have yet.
    Completed {
        last: Option<String>,
    },
    Interrupted,
    Failed(String),
    /// The reply reached the model's output limit.
    CutOff,
    /// A person has chosen this model.
    ModelChosen(String),
    /// The agent has this model, which may be the one that it had before.
    ModelInUse(String),
    /// A person has run this command in the agent's shell.
    ShellCommand(String),
    /// That command goes on in the background, as the job with this id.
    JobBegan(String),
    JobEnded(String),
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tool {
    pub id: String,
    pub name: String,
    pub input: Value,
}

pub(crate) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text between `<tag>` and `</tag>`.
pub(crate) fn inside<'t>(text: &'t str, tag: &str) -> Option<&'t str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.rsplit_once(&format!("</{tag}>"))?.0)
}

/// The text in a message's content, whether that is a string or a list of blocks.
pub(crate) fn text_of(content: &Value) -> String {
    let blocks =
        content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}

impl Signal {
    /// Reads a hook event in Claude Code's vocabulary, which Codex shares and our Pi extension
    /// extends.
    pub(crate) fn of_hook(event: &Value) -> Option<Signal> {
        let tool = || Tool {
            id: string(&event["tool_use_id"]),
            name: string(&event["tool_name"]),
            input: event["tool_input"].clone(),
        };
        let ended = |id: String, failed| {
            let response = &event["tool_response"];
            let output = [
                response,
                &response["stdout"],
                &response["stderr"],
                &response["content"],
                &event["error"],
            ]
            .map(text_of)
            .concat();
            Signal::ToolEnded { id, failed, output }
        };
        let compaction = Tool {
            id: "compaction".into(),
            name: "Compacting the conversation".into(),
            input: Value::Null,
        };
        Some(match event["hook_event_name"].as_str()? {
            "SessionStart" => Signal::Started { resumed: event["source"] == "resume" },
            "UserPromptSubmit" => Signal::Prompt(string(&event["prompt"])),
            "PreToolUse" => Signal::ToolBegan(tool()),
            "PostToolUse" => ended(tool().id, false),
            "PostToolUseFailure" => ended(tool().id, true),
            "PreCompact" => Signal::ToolBegan(compaction),
            "PostCompact" => ended(compaction.id, false),
            // Not a fallback, nor what a resumed session brings with it.
            "PostModelSwitch" if event["source"] == "command" || event["source"] == "picker" => {
                Signal::ModelChosen(
                    event["requested_model"].as_str().or(event["to_model"].as_str())?.into(),
                )
            }
            "PermissionRequest" => Signal::Asked(tool()),
            "Stop" => Signal::Completed {
                last: event["last_assistant_message"].as_str().map(String::from),
            },
            "StopFailure" => Signal::Failed(format!(
                "{} ({})",
                string(&event["last_assistant_message"]),
                string(&event["error"])
            )),
            "Said" => Signal::Said(string(&event["text"])),
            "Dialog" => Signal::Dialog(event["open"] == true),
            "Interrupted" => Signal::Interrupted,
            "CutOff" => Signal::CutOff,
            _ => return None,
        })
    }
}

impl Tool {
    /// ACP's name for what it does.
    pub(crate) fn kind(&self) -> &'static str {
        match self.name.to_lowercase().as_str() {
            "bash" | "shell" | "exec_command" | "shell_command" => "execute",
            "read" | "view_image" => "read",
            "grep" | "glob" | "find" | "ls" => "search",
            "edit" | "write" | "multiedit" | "notebookedit" | "apply_patch" => "edit",
            "webfetch" | "websearch" => "fetch",
            _ => "other",
        }
    }

    fn field(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.input[key].as_str())
    }

    pub(crate) fn title(&self) -> String {
        let title = match self.field(&[
            "command",
            "cmd",
            "file_path",
            "pattern",
            "path",
            "url",
            "query",
            "description",
        ]) {
            Some(command) if self.kind() == "execute" => command.to_owned(),
            Some(subject) => format!("{} {subject}", self.name),
            None => self.name.clone(),
        };
        cut(&title, MAX_TITLE_CHARS)
    }

    /// The same facts as an ACP agent's call gives.
    pub(crate) fn began(&self) -> [Fact; 2] {
        let diff = self
            .field(&["new_string", "newText", "content"])
            .filter(|_| self.kind() == "edit")
            .map(|new| {
                json!({
                    "type": "diff",
                    "path": self.field(&["file_path", "path"]),
                    "oldText": self.field(&["old_string", "oldText"]),
                    "newText": new,
                })
            });
        let call = json!({
            "sessionUpdate": "tool_call", "toolCallId": self.id,
            "title": self.title(), "kind": self.kind(),
            "status": "in_progress", "rawInput": self.input, "content": diff.as_slice(),
        });
        [
            Fact::Output(wire::raw(&call)),
            Fact::ToolBegan { id: self.id.clone(), title: self.title() },
        ]
    }
}

pub(crate) fn tool_ended(id: String, failed: bool, output: &str) -> [Fact; 2] {
    let status = if failed { "failed" } else { "completed" };
    let mut update =
        json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status});
    if !output.is_empty() {
        update["content"] =
            json!([{"type": "content", "content": {"type": "text", "text": output}}]);
    }
    [Fact::Output(wire::raw(&update)), Fact::ToolEnded { id }]
}

pub(crate) fn said(text: &str) -> Fact {
    Fact::Output(wire::raw(
        &json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
    ))
}

/// A file that ends in `.zst` is read as what it holds.
pub(crate) fn open_at(path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
    let mut file = File::open(path)?;
    if path.extension().is_some_and(|end| end == "zst") {
        let mut text = zstd::Decoder::new(file)?;
        io::copy(&mut text.by_ref().take(offset), &mut io::sink())?;
        return Ok(Box::new(text));
    }
    file.seek(SeekFrom::Start(offset))?;
    Ok(Box::new(file))
}

/// The whole lines from `offset` on, each with the offset of its end. What is over the limit comes
/// in pieces.
pub(crate) fn lines(path: &Path, offset: u64) -> impl Iterator<Item = (Vec<u8>, u64)> + use<> {
    use std::io::{BufRead, BufReader};
    let mut reader = open_at(path, offset).ok().map(BufReader::new);
    let mut end = offset;
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let limit = wire::MAX_LINE_BYTES;
        reader.as_mut()?.take(limit as u64).read_until(b'\n', &mut line).ok()?;
        end += line.len() as u64;
        (line.ends_with(b"\n") || line.len() == limit).then_some((line, end))
    })
}

/// Null for a line that is no JSON.
pub(crate) fn parsed(line: Vec<u8>) -> Value {
    serde_json::from_str(&wire::text(line)).unwrap_or_default()
}

pub(crate) fn entries(path: &Path, offset: u64) -> impl Iterator<Item = (Value, u64)> + use<> {
    lines(path, offset).map(|(line, end)| (parsed(line), end))
}

/// The sum of those of these counts that `object` has.
pub(crate) fn sum_of(object: &Value, keys: &[&str]) -> Option<u64> {
    keys.iter().filter_map(|key| object[key].as_u64()).reduce(u64::saturating_add)
}
