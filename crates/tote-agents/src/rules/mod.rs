//! SAME-RULES: the person's rules, instructions and tools for an agent, on their way to another
//! machine.
//!
//! The machine that dials [gathers](gather) them, and the other keeps them apart from its own
//! ([`received`]). Each launch there gets them as flags and variables ([`apply`]). Only
//! instructions go into its home folder, where agents look for them ([`instructions`]). Everything
//! here blocks.

mod apply;
mod files;
mod gather;
mod instructions;
mod neighbours;
mod received;
mod scripts;
mod secrets;
mod shell;
mod tools;

use std::path::{Path, PathBuf};

pub use apply::{Additions, Site};
pub use files::{Listing, personal_files};
pub(crate) use gather::Gathering;
pub use gather::{Gathered, Travelling};
pub use instructions::COPY_DATE;
pub use received::Received;
pub(crate) use received::put;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use shell::commands_in;
use tote_core::MachineId;

/// In a command or a setting, this stands for the folder of the chat's own copies of tools.
const TOOLS: &str = "{tools}";

/// What one machine has for one chat's agent. It holds no secret, and its paths are that machine's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub machine: Option<MachineId>,
    agent: String,
    home: PathBuf,
    /// The folder that travels.
    root: PathBuf,
    /// From there to the chat's own folder.
    within: PathBuf,
    /// In the agent's own shape.
    pub(crate) settings: Value,
    /// The mode that its settings name.
    pub(crate) mode: Option<String>,
    /// For its own UI.
    pub(crate) flags: Vec<String>,
    /// What is loaded by its path: a plugin, an extension, a file of rules.
    pub(crate) modules: Vec<Module>,
    /// Working folders besides the one that travels.
    pub(crate) folders: Vec<PathBuf>,
    hooks: Vec<Hook>,
    mcp_servers: Vec<McpServer>,
    pub files: Vec<File>,
    /// Without these the chat does not go.
    limits: Vec<Limit>,
    /// What stays, in words for the person and the agent.
    stays: Vec<String>,
}

impl Rules {
    /// Where the folder that travels is, on a machine where the chat works in `cwd`.
    fn root_at<'a>(&self, cwd: &'a Path) -> &'a Path {
        let top = cwd.ancestors().nth(self.within.components().count());
        top.filter(|_| cwd.ends_with(&self.within)).unwrap_or(cwd)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Module {
    pub kind: String,
    pub place: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hook {
    event: String,
    /// A matcher with one handler.
    group: Value,
    title: String,
    needs: Vec<Need>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct McpServer {
    name: String,
    /// Null if it cannot leave.
    definition: Value,
    needs: Vec<Need>,
}

/// Something that restricts the agent, and holds only on a machine that has what it needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Limit {
    title: String,
    needs: Vec<Need>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    Program(String),
    Variable(String),
    Path(String),
    /// A file of the project that git ignores.
    Ignored {
        path: String,
        pattern: String,
    },
    /// The agent cannot be given this for one chat, so that machine's own file must have it.
    Setting {
        file: String,
        pointer: String,
        digests: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: PathBuf,
    pub length: u64,
    /// In milliseconds since 1970. With the length, it tells whether a copy is current.
    modified: u64,
    is_executable: bool,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    /// With its path from a home folder in which the agent's store is in the usual place.
    Instruction(PathBuf),
    /// With the words in it that name other tools, and what each becomes.
    Tool(Vec<(String, String)>),
}

/// Lays `upper` over `lower` as agents do: tables by key, lists joined, any other value replaced.
pub(crate) fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (_, Value::Null) => {}
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(lower), Value::Array(mut upper)) => {
            upper.retain(|item| !lower.contains(item));
            lower.extend(upper);
        }
        (lower, upper) => *lower = upper,
    }
}

/// Nothing, unless `value` is a list.
pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).filter_map(Value::as_str)
}

/// Nothing, unless `value` is a table.
pub(crate) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Removes the field and gives it, or null.
pub(crate) fn take(value: &mut Value, key: &str) -> Value {
    value.as_object_mut().and_then(|table| table.shift_remove(key)).unwrap_or_default()
}

/// One digest for each item of a list, or for any other value.
fn digests(value: &Value) -> Vec<String> {
    use sha2::{Digest, Sha256};
    let digest = |item: &Value| {
        let mut item = item.clone();
        item.sort_all_objects();
        format!("{:x}", Sha256::digest(item.to_string()))
    };
    match value {
        Value::Null => Vec::new(),
        Value::Array(all) => all.iter().map(digest).collect(),
        one => vec![digest(one)],
    }
}

/// A settings file in TOML, or in JSON as people write it. Null if there is none.
pub(crate) fn read_settings(path: &Path) -> Result<Value, String> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => return Ok(Value::Null),
        Ok(text) => text,
        Err(_) if !path.exists() => return Ok(Value::Null),
        Err(cause) => return Err(cause.to_string()),
    };
    // A parser's own words may quote the line, and with it a key.
    match path.extension().is_some_and(|end| end == "toml") {
        true => toml::from_str(&text).map_err(|cause| cause.message().to_owned()),
        false => json5::from_str(&text).map_err(|_| "it is not valid JSON".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_layer_adds_to_the_lists_below_it_and_replaces_other_values() {
        let mut lower = json!({"permissions": {"deny": ["a"], "mode": "x"}, "kept": 1});
        merge(&mut lower, json!({"permissions": {"deny": ["b", "a"], "mode": "y"}}));
        assert_eq!(lower, json!({"permissions": {"deny": ["a", "b"], "mode": "y"}, "kept": 1}));
    }

    #[test]
    fn settings_are_read_as_people_save_them() {
        let folder = tempfile::tempdir().unwrap();
        let saved = [
            ("a.json", "\u{feff}{\r\n// why\r\n\"a\": [1,],\r\n}"),
            ("a.toml", "\u{feff}a = [1]\r\n"),
        ];
        for (name, text) in saved {
            let path = folder.path().join(name);
            std::fs::write(&path, text).unwrap();
            assert_eq!(read_settings(&path), Ok(json!({"a": [1]})), "{name}");
        }
    }
}
