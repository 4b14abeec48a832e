//! `tote hook`: what an agent's hooks run. It only writes to a file, so it needs no daemon.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::pane_dir;

const MAX_EVENT_BYTES: u64 = 64 << 20;
/// Of each string in a tool's input or result. The agent's own session has the rest.
const MAX_TOOL_TEXT_BYTES: usize = 64 << 10;
const PROMPT_EVENT: &str = "UserPromptSubmit";
const ANSWER_POLL: Duration = Duration::from_millis(25);

/// Spools the event on `input`, and returns what the agent should read. With `wait`, that is the
/// host's answer. Outside a chat it does nothing.
pub fn hook(input: impl Read, wait: bool) -> io::Result<String> {
    let Some(dir) = std::env::var_os(pane_dir::VARIABLE).map(PathBuf::from) else {
        return Ok(String::new());
    };
    let mut bytes = Vec::new();
    input.take(MAX_EVENT_BYTES).read_to_end(&mut bytes)?;
    let mut event = Value::Object(serde_json::from_str(&tote_rpc::wire::text(bytes))?);
    for key in ["tool_input", "tool_response"] {
        if let Some(value) = event.get_mut(key) {
            shorten(value);
        }
    }
    // Places the event among the transcript's entries.
    let transcript = event["transcript_path"].as_str().and_then(|path| fs::metadata(path).ok());
    event["transcript_bytes"] = transcript.map_or(0, |meta| meta.len()).into();
    let request = crate::ports::request_id();
    event["request"] = request.as_str().into();

    if event["prompt"].is_null() {
        File::create(dir.join(pane_dir::TYPING))?.lock_shared()?;
    }
    let is_a_prompt = event["hook_event_name"] == PROMPT_EVENT && event["agent_id"].is_null();
    if let Some(notes) = is_a_prompt.then(|| take_notes(&dir)).flatten() {
        event["notes"] = notes.as_str().into();
        pane_dir::append(&dir, &event)?;
        let output = json!({"hookEventName": PROMPT_EVENT, "additionalContext": notes});
        return Ok(json!({"hookSpecificOutput": output}).to_string());
    }
    pane_dir::append(&dir, &event)?;
    while wait && dir.exists() {
        match fs::read_to_string(dir.join(pane_dir::answer_name(request.as_str()))) {
            Ok(answer) => return Ok(answer),
            Err(_) => std::thread::sleep(ANSWER_POLL),
        }
    }
    Ok(String::new())
}

fn take_notes(dir: &Path) -> Option<String> {
    let taken = dir.join(pane_dir::NOTES).with_extension("taken");
    fs::rename(dir.join(pane_dir::NOTES), &taken).and_then(|()| fs::read_to_string(taken)).ok()
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => text.truncate(text.floor_char_boundary(MAX_TOOL_TEXT_BYTES)),
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
