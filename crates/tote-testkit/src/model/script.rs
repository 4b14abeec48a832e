//! Deciding a reply from a request in any of the four formats.

use serde_json::{Value, json};

const SHELL_TOOLS: [&str; 5] =
    ["Bash", "bash", "exec_command", "shell_command", "run_shell_command"];
const VERBS: [&str; 6] = ["say", "run", "tool", "stream", "overflow", "fail"];

#[derive(Default)]
pub(super) struct Reply {
    pub text: String,
    pub endless: bool,
    pub overflows: bool,
    pub calls: Vec<(String, Value)>,
    pub failure: Option<(u16, String)>,
    /// The prompt, and how many tool results have come since. None for a side request.
    pub scripted_by: Option<(String, usize)>,
}

enum Item<'a> {
    User(&'a str),
    Said,
    Call,
    Result,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn items(request: &Value) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for message in ["messages", "input", "contents"].iter().flat_map(|key| list(&request[key])) {
        let text = |text| match message["role"].as_str() {
            Some("user") => Some(Item::User(text)),
            Some("assistant" | "model") => Some(Item::Said),
            Some("tool") => Some(Item::Result),
            _ => None,
        };
        items.extend(message["content"].as_str().and_then(text));
        for block in ["content", "parts", "tool_calls"]
            .iter()
            .flat_map(|key| list(&message[key]))
            .chain([message])
        {
            items.extend(match block["type"].as_str() {
                Some("tool_result" | "function_call_output") => Some(Item::Result),
                Some("tool_use" | "function" | "function_call") => Some(Item::Call),
                // A subagent's task, which Codex passes on as the model wrote it.
                Some("encrypted_content") => block["encrypted_content"].as_str().map(Item::User),
                _ if block["functionResponse"].is_object() => Some(Item::Result),
                _ if block["functionCall"].is_object() => Some(Item::Call),
                _ => block["text"].as_str().and_then(text),
            });
        }
    }
    items
}

fn steps(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let own = text.rsplit("</conversation>").next().unwrap_or_default();
    own.lines()
        .filter_map(|line| line.trim().split_once(": "))
        .filter(|(verb, _)| VERBS.contains(verb))
}

fn is_context(text: &str) -> bool {
    text.trim_start().starts_with('<') && !text.contains("[tote]")
}

/// The user's message that the turn is about. Agents put context of their own in the user's name.
fn prompt(request: &Value) -> (&str, usize) {
    let mut results = 0;
    let mut unscripted = "";
    let mut before_call = false;
    for item in items(request).into_iter().rev() {
        match item {
            Item::User(text) if steps(text).next().is_some() => return (text, results),
            Item::User(text) if unscripted.is_empty() && !is_context(text) => unscripted = text,
            Item::Result => results += 1,
            Item::Said if !before_call => break,
            Item::Call => before_call = true,
            Item::User(_) => before_call = false,
            Item::Said => {}
        }
    }
    (unscripted, results)
}

pub(super) fn opening(request: &Value) -> &str {
    let scripted = items(request).into_iter().find_map(|item| match item {
        Item::User(text) if steps(text).next().is_some() => Some(text),
        _ => None,
    });
    scripted.unwrap_or_default().trim_end()
}

fn shell_call(request: &Value, command: &str) -> Option<(String, Value)> {
    let tools = list(&request["tools"])
        .flat_map(|tool| list(&tool["functionDeclarations"]).chain([tool, &tool["function"]]));
    let tool =
        tools.into_iter().find(|tool| SHELL_TOOLS.iter().any(|name| tool["name"] == *name))?;
    let takes = |key: &str| {
        ["input_schema", "parameters", "parametersJsonSchema"]
            .iter()
            .any(|schema| tool[schema]["properties"][key].is_object())
    };
    // Without `yield_time_ms`, Codex leaves a command behind after 10 s.
    let mut arguments = json!({
        "command": command,
        "cmd": command,
        "description": "Run a command",
        "yield_time_ms": 30_000,
    });
    arguments.as_object_mut()?.retain(|key, _| takes(key));
    Some((tool["name"].as_str()?.into(), arguments))
}

fn tool_calls(name: &str, arguments: &str) -> Vec<(String, Value)> {
    let each = match serde_json::from_str(arguments).unwrap() {
        Value::Array(several) => several,
        one => vec![one],
    };
    each.into_iter().map(|arguments| (name.into(), arguments)).collect()
}

impl Reply {
    pub(super) fn to(request: &Value) -> Reply {
        let mut reply = Reply::default();
        // Codex asks for a title with its tools on offer, and with a format for the answer.
        // For its later models it lists them among the input.
        let in_input = list(&request["input"]).any(|item| item["type"] == "additional_tools");
        if (in_input || list(&request["tools"]).next().is_some())
            && request["text"]["format"].is_null()
        {
            let (prompt, results) = prompt(request);
            reply.scripted_by = Some((prompt.into(), results));
            reply.follow(request, prompt, results);
        }
        if reply.text.is_empty() && reply.calls.is_empty() {
            reply.text = "ok".into();
        }
        reply
    }

    fn follow(&mut self, request: &Value, prompt: &str, mut calls_done: usize) {
        let continued = prompt.contains("[tote] Your last turn");
        for (verb, rest) in steps(prompt) {
            let (first, others) = rest.split_once(' ').unwrap_or((rest, ""));
            let calls: Vec<_> = match verb {
                "run" => shell_call(request, rest).into_iter().collect(),
                "tool" => tool_calls(first, others),
                _ => Vec::new(),
            };
            match verb {
                _ if calls_done > 0 => calls_done = calls_done.saturating_sub(calls.len()),
                "run" | "tool" => return self.calls = calls,
                "fail" if continued => {}
                "fail" => {
                    return self.failure =
                        Some((first.parse().unwrap(), format!("scripted failure {rest}")));
                }
                _ => {
                    self.text += rest;
                    self.overflows |= verb == "overflow";
                    self.endless |= verb == "stream" && !continued;
                }
            }
        }
    }
}
