//! Codex keeps `sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toml_edit::DocumentMut;
use tote_core::Decision;

use super::{Basics, Place, Profile, children, file_name, replace, store, text};
use crate::env::Env;
use crate::host::Open;
use crate::past::Setup;
use crate::signal::{Signal, Tool, string, text_of};
use crate::terminal::{Booth, Composer, Habits, Reply, Screen, Ui, options};

pub(super) struct Codex;

fn sessions(env: &Env) -> PathBuf {
    store(env, "CODEX_HOME", ".codex").join("sessions")
}

fn rollouts(env: &Env) -> impl Iterator<Item = PathBuf> {
    children(&sessions(env))
        .flat_map(|year| children(&year))
        .flat_map(|month| children(&month))
        .flat_map(|day| children(&day))
}

fn is_rollout(place: Place, file: &str) -> bool {
    file.starts_with("rollout-") && file.ends_with(&format!("-{}.jsonl", place.session))
}

impl Profile for Codex {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["codex-acp"],
            packages: &["@agentclientprotocol/codex-acp"],
            login: "run `codex login`",
            sign_in: &["codex", "login", "--device-auth"],
            personal: &[".codex/AGENTS.md", ".codex/prompts", ".codex/skills", ".agents/skills"],
            starts_early: true,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let root = sessions(place.env);
        rollouts(place.env)
            .filter(|path| is_rollout(place, file_name(path)))
            .filter_map(|path| Some((path.strip_prefix(&root).ok()?.to_str()?.to_owned(), path)))
            .collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let (date, file) = name.rsplit_once('/')?;
        let dated = date.split('/').all(|part| part.parse::<u16>().is_ok());
        (dated && is_rollout(place, file)).then(|| sessions(place.env).join(name))
    }

    fn setup(&self, entry: &Value) -> Setup {
        let item = &entry["payload"];
        let mode =
            match (item["sandbox_policy"]["type"].as_str(), item["approvals_reviewer"].as_str()) {
                (Some("danger-full-access"), _) => Some("agent-full-access"),
                (Some("workspace-write"), Some("auto_review")) => Some("agent"),
                (mode, _) => mode.filter(|mode| ["read-only", "workspace-write"].contains(mode)),
            };
        match entry["type"].as_str() {
            // A subagent's session has an object for its source.
            Some("session_meta") if !item["source"].is_object() => {
                Setup { cwd: text(&item["cwd"]), ..Setup::default() }
            }
            Some("turn_context") => {
                Setup { cwd: None, model: text(&item["model"]), mode: mode.map(String::from) }
            }
            _ => Setup::default(),
        }
    }

    fn began_in_a_host(&self, _: &Env, header: &Value) -> bool {
        header["payload"]["originator"] == "tote"
    }

    fn candidates(&self, env: &Env, _cwd: &Path) -> Vec<PathBuf> {
        rollouts(env).collect()
    }

    fn mcp_servers(&self, env: &Env, _cwd: &Path) -> Vec<String> {
        let config = config(env).unwrap_or_default();
        let servers = config.get("mcp_servers").and_then(|servers| servers.as_table_like());
        servers
            .into_iter()
            .flat_map(|servers| servers.iter())
            .map(|(name, _)| name.into())
            .collect()
    }

    fn read_entry(&self, entry: &Value) -> Vec<Signal> {
        let item = &entry["payload"];
        let text = text_of(&item["content"]);
        vec![match item["type"].as_str().unwrap_or_default() {
            "message" if item["role"] == "assistant" => Signal::Said(text),
            "message" if item["role"] == "user" && text.starts_with("<image name=") => {
                let words = text.rsplit_once("</image>\n").map_or("(an image)", |(_, words)| words);
                Signal::Prompt(words.into())
            }
            // Its own context comes in the user's name.
            "message"
                if item["role"] == "user"
                    && !text.starts_with('<')
                    && !text.starts_with("# AGENTS.md") =>
            {
                Signal::Prompt(text)
            }
            "function_call" | "custom_tool_call" => Signal::ToolBegan(Tool {
                id: string(&item["call_id"]),
                name: string(&item["name"]),
                input: serde_json::from_str(item["arguments"].as_str().unwrap_or_default())
                    .unwrap_or_default(),
            }),
            "function_call_output" | "custom_tool_call_output" => Signal::ToolEnded {
                id: string(&item["call_id"]),
                failed: false,
                output: text_of(&item["output"]),
            },
            "task_complete" if item["error"].is_object() => {
                Signal::Failed(string(&item["error"]["message"]))
            }
            "task_complete" => Signal::Completed { last: None },
            "turn_aborted" => Signal::Interrupted,
            _ => return Vec::new(),
        }]
    }
}

fn config_file(env: &Env) -> PathBuf {
    store(env, "CODEX_HOME", ".codex").join("config.toml")
}

fn config(env: &Env) -> io::Result<DocumentMut> {
    let path = config_file(env);
    if path.exists() {
        fs::read_to_string(path)?.parse().map_err(io::Error::other)
    } else {
        Ok(DocumentMut::new())
    }
}

/// Settings that add our hooks, and trust them and no others, for this run alone.
fn hooks(command: &str) -> Vec<String> {
    let events = [
        ("SessionStart", "session_start"),
        ("UserPromptSubmit", "user_prompt_submit"),
        ("PreToolUse", "pre_tool_use"),
        ("PostToolUse", "post_tool_use"),
        ("PermissionRequest", "permission_request"),
        ("PreCompact", "pre_compact"),
        ("PostCompact", "post_compact"),
    ];
    let trusted = events.map(|(_, name)| {
let identity = json!({"event_name": name, "hooks": [{"async": false, "command": command, "timeout": 600, "type": "command"}]});
format!(r#""/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{:x}"}}"#, Sha256::digest(identity.to_string()))
});
    let added = events.map(|(event, _)| {
        format!(r#"hooks.{event}=[{{hooks=[{{type="command",command={}}}]}}]"#, json!(command))
    });
    added
        .into_iter()
        .chain([format!("hooks.state={{{}}}", trusted.join(","))])
        .flat_map(|setting| ["-c".into(), setting])
        .collect()
}

impl Ui for Codex {
    fn habits(&self) -> Habits {
        Habits {
            program: "codex",
            package: Some("@openai/codex"),
            other_uses: &[
                "agents",
                "exec",
                "e",
                "review",
                "login",
                "logout",
                "mcp",
                "plugin",
                "app-server",
                "apply",
                "cloud",
                "remote-control",
                "completion",
                "update",
                "doctor",
                "sandbox",
                "debug",
                "queue",
                "archive",
                "unarchive",
                "delete",
                "exec-server",
                "features",
                "help",
            ],
            lasting_switches: &[
                "--yolo",
                "--dangerously-bypass-approvals-and-sandbox",
                "--search",
                "--oss",
                "--no-alt-screen",
            ],
            lasting_options: &[
                "-m",
                "--model",
                "-s",
                "--sandbox",
                "-a",
                "--ask-for-approval",
                "-p",
                "--profile",
                "-c",
                "--config",
                "--add-dir",
                "--enable",
                "--disable",
            ],
            ends_turns_in_transcript: true,
            approving_key: "y",
            ..Habits::default()
        }
    }

    fn arguments(&self, booth: &Booth, open: &Open, user: &[String]) -> io::Result<Vec<String>> {
        let (sandbox, approval) = match open.mode.as_deref() {
            None | Some("agent") => (None, None),
            mode @ Some("read-only" | "workspace-write") => (mode, Some("on-request")),
            Some("agent-full-access") => (Some("danger-full-access"), Some("never")),
            Some(other) => {
                return Err(io::Error::other(format!(
                    "its modes are agent, read-only, workspace-write and agent-full-access, not {other:?}"
                )));
            }
        };
        let subcommand = user.first().is_some_and(|word| word == "resume" || word == "fork");
        let (subcommand, user) = user.split_at(subcommand.into());
        let ours = options([
            ("resume", open.resume.as_ref().map(|id| id.as_str())),
            ("-C", open.cwd.to_str()),
            ("--model", open.model.as_deref()),
            ("--sandbox", sandbox),
            ("--ask-for-approval", approval),
        ]);
        // Otherwise turns run in a shared server that outlives the pane.
        Ok([subcommand, &ours, &["--no-daemon".into()], &hooks(&booth.hook_command()), user]
            .concat())
    }

    fn composer(&self, screen: &Screen, _: &Env) -> Composer {
        match screen.row(0) {
            _ if !screen.cursor_shown || screen.is_blank() => Composer::Dialog,
            "›" if screen.row(1).trim_matches('─').is_empty() => Composer::Empty,
            _ => Composer::Draft,
        }
    }

    fn is_busy(&self, screen: &Screen, _: &Env) -> Option<bool> {
        // A spinner, made of Braille patterns.
        Some(screen.title.starts_with(|c| ('\u{2800}'..='\u{28ff}').contains(&c)))
    }

    fn holds_messages(&self, screen: &Screen) -> bool {
        screen.shows("Messages to be submitted") || screen.shows("Queued follow-up inputs")
    }

    fn is_asking(&self, screen: &Screen, _: &Env) -> bool {
        screen.title.contains("Action Required") && !screen.cursor_shown
    }

    /// A hook that waited for our answer would hide the dialog from a person at the keyboard.
    fn reply(&self, decision: Decision) -> Reply {
        match decision {
            Decision::Allow | Decision::AllowAlways => Reply::Key,
            Decision::Deny | Decision::Cancelled => Reply::Interrupt,
        }
    }

    fn obstacle(&self, env: &Env, run: &dyn Fn(&[&str]) -> (bool, String)) -> Option<String> {
        let own_provider = config(env).is_ok_and(|config| {
            config
                .get("model_provider")
                .and_then(|name| name.as_str())
                .is_some_and(|name| name != "openai")
        });
        (!own_provider && !run(&["login", "status"]).0).then(|| "it has no login".into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let Ok(config) = config(env) else { return false };
        let level = |folder: &Path| {
            config.get("projects")?.get(folder.to_str()?)?.get("trust_level")?.as_str()
        };
        let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
        level(cwd).or(repository.and_then(level)) == Some("trusted")
    }

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        let (mut config, mut table) = (config(env)?, toml_edit::Table::new());
        table.set_implicit(true);
        let projects = config.entry("projects").or_insert(table.into()).as_table_like_mut();
        let project = projects.and_then(|all| {
            all.entry(&cwd.to_string_lossy()).or_insert(toml_edit::table()).as_table_like_mut()
        });
        // A folder that the user has chosen not to trust stays so.
        project
            .ok_or_else(|| io::Error::other("`projects` is not a table"))?
            .entry("trust_level")
            .or_insert("trusted".into());
        replace(&config_file(env), config.to_string().as_bytes())
    }
}
