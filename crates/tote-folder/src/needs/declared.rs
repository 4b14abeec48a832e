//! The set-up commands that a repository has for other tools.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Found, all_of, quoted};
use crate::error::{At, Error, Result};

const MAX_BYTES: u64 = 1 << 20;

/// Gives the commands in a file.
type Reader = fn(&Value) -> Vec<String>;

/// The first that has a command counts.
const DECLARATIONS: [(&str, Reader); 7] = [
    (".cursor/environment.json", |file| text(&file["install"])),
    (".cursor/worktrees.json", cursor_worktrees),
    (".codex/environments/environment.toml", codex),
    (".conductor/settings.toml", conductor),
    ("conductor.json", conductor),
    (".devcontainer/devcontainer.json", dev_container),
    (".devcontainer.json", dev_container),
];

pub(super) fn is_declaration(path: &Path) -> bool {
    DECLARATIONS.iter().any(|(name, _)| path.as_os_str() == *name)
}

pub(super) fn command(root: &Path) -> Result<Option<Found>> {
    for (name, commands_in) in DECLARATIONS.iter().filter(|(name, _)| root.join(name).is_file()) {
        if let Some(command) = all_of(commands_in(&read(&root.join(name))?)) {
            return Ok(Some(Found { command, source: name.to_string() }));
        }
    }
    Ok(None)
}

fn read(path: &Path) -> Result<Value> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::Unsupported(format!("{} cannot be read: {why}", path.display()))
    };
    if path.metadata().at(path)?.len() > MAX_BYTES {
        return Err(unusable(&"it has over 1 MiB"));
    }
    let text = fs::read_to_string(path).at(path)?;
    match path.extension().is_some_and(|ending| ending == "toml") {
        true => toml::from_str(&text).map_err(|cause| unusable(&cause.message())),
        false => json5::from_str(&text).map_err(|cause| unusable(&cause)),
    }
}

fn text(value: &Value) -> Vec<String> {
    let command = value.as_str().map(|text| text.trim().replace("\r\n", "\n"));
    command.into_iter().filter(|command| !command.is_empty()).collect()
}

/// A list of commands, or the path of a script beside the file.
fn cursor_worktrees(file: &Value) -> Vec<String> {
    match file.get("setup-worktree-unix").unwrap_or(&file["setup-worktree"]) {
        Value::Array(commands) => commands.iter().flat_map(text).collect(),
        Value::String(script) => vec![format!("bash {}", quoted(&format!(".cursor/{script}")))],
        _ => Vec::new(),
    }
}

/// The owner may be a Mac, and a server seldom is.
fn codex(file: &Value) -> Vec<String> {
    let scripts = [&file["setup"]["linux"]["script"], &file["setup"]["script"]];
    scripts.into_iter().flat_map(text).take(1).collect()
}

fn conductor(file: &Value) -> Vec<String> {
    text(&file["scripts"]["setup"])
}

fn dev_container(file: &Value) -> Vec<String> {
    let stages = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
    let in_the_folder = |command: String| {
        command.replace("${containerWorkspaceFolder}", ".").replace("${localWorkspaceFolder}", ".")
    };
    stages.iter().flat_map(|stage| lifecycle_commands(&file[stage])).map(in_the_folder).collect()
}

/// One for a shell, one as a list of words, or several of either by name.
fn lifecycle_commands(value: &Value) -> Vec<String> {
    match value {
        Value::Array(words) => {
            let words: Vec<String> = words.iter().filter_map(Value::as_str).map(quoted).collect();
            text(&words.join(" ").into())
        }
        Value::Object(named) => named.values().flat_map(lifecycle_commands).collect(),
        other => text(other),
    }
}
