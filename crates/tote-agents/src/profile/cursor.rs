//! Cursor's CLI, from its documentation alone: nothing here has been run against it.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tote_core::chat::Failure;

use super::shared_file::{read_json, set_json};
use super::{Basics, Place, Profile, Run, children, keys, store};
use crate::env::Env;
use crate::ports::Open;
use crate::rules::Gathering;
use crate::signal::{Signal, string};
use crate::terminal::{Composer, PaneDir, Screen, Ui, UiTraits, options};
use crate::vault::files_below;

pub(super) struct Cursor;

/// One name that it does not know would turn the whole file off, without a word.
const EVENTS: [&str; 6] = [
    "sessionStart",
    "beforeSubmitPrompt",
    "preToolUse",
    "postToolUse",
    "afterAgentResponse",
    "stop",
];

fn home(env: &Env) -> PathBuf {
    store(env, "CURSOR_CONFIG_DIR", ".cursor")
}

fn acp_session(place: Place) -> PathBuf {
    home(place.env).join("acp-sessions").join(place.session.as_str())
}

/// Under the MD5 of the folder's path.
fn ui_session(place: Place) -> PathBuf {
    use md5::Digest;
    let folder = format!("{:x}", md5::Md5::digest(place.cwd.as_os_str().as_encoded_bytes()));
    home(place.env).join("chats").join(folder).join(place.session.as_str())
}

impl Profile for Cursor {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["cursor-agent", "acp"],
            login: "run `cursor-agent login`, or set CURSOR_API_KEY",
            sign_in: &["cursor-agent", "login"],
            store: ".cursor",
            store_variables: &["CURSOR_CONFIG_DIR"],
            personal: &[".cursor/skills", ".cursor/commands", ".cursor/agents"],
            in_project: &[".cursor", "AGENTS.md"],
            runs_unasked: &[
                ".cursor/cli",
                ".cursor/hooks",
                ".cursor/mcp",
                ".cursor/environment",
                ".cursor/worktrees",
            ],
            ..Basics::default()
        }
    }

    fn store(&self, env: &Env) -> PathBuf {
        home(env)
    }

    /// It takes rules only from its own files.
    fn gather_rules(&self, gathering: &mut Gathering) -> Result<(), Failure> {
        let store = home(gathering.env);
        for pointer in ["/permissions/deny", "/sandbox/mode"] {
            gathering.require_setting(&store.join("cli-config.json"), pointer)?;
        }
        for event in ["beforeShellExecution", "beforeMCPExecution", "beforeReadFile"] {
            gathering.require_setting(&store.join("hooks.json"), &format!("/hooks/{event}"))?;
        }
        let servers = gathering.read(&store.join("mcp.json"))?;
        gathering.leave_mcp_servers(&servers["mcpServers"]);
        Ok(())
    }

    fn mcp_servers(&self, env: &Env, _cwd: &Path) -> Vec<String> {
        keys(&read_json(&home(env).join("mcp.json"))["mcpServers"])
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let anywhere = children(&home(place.env).join("chats"))
            .map(|folder| folder.join(place.session.as_str()));
        let ui = [ui_session(place)].into_iter().chain(anywhere).find(|folder| folder.exists());
        let sides =
            [("acp", acp_session(place))].into_iter().chain(ui.map(|folder| ("ui", folder)));
        sides
            .flat_map(|(side, folder)| {
                files_below(&folder)
                    .into_iter()
                    .map(move |(name, path)| (format!("{side}/{name}"), path))
            })
            .collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        match name.split_once('/')? {
            ("acp", file) => Some(acp_session(place).join(file)),
            ("ui", file) => Some(ui_session(place).join(file)),
            _ => None,
        }
    }
}

fn is_ours(hook: &Value) -> bool {
    hook["command"]
        .as_str()
        .is_some_and(|command| command.contains("tote") && command.ends_with(" hook"))
}

fn hooks_of(env: &Env, event: &str) -> Vec<Value> {
    read_json(&home(env).join("hooks.json"))["hooks"][event].as_array().cloned().unwrap_or_default()
}

fn trust_file(env: &Env, cwd: &Path) -> PathBuf {
    let slug = cwd.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    home(env).join("projects").join(slug.trim_matches('-')).join(".workspace-trusted")
}

impl Ui for Cursor {
    fn traits(&self) -> UiTraits {
        UiTraits {
            program: "cursor-agent",

            other_uses: &[
                "-p",
                "--print",
                "acp",
                "login",
                "logout",
                "status",
                "whoami",
                "mcp",
                "models",
                "update",
                "upgrade",
                "about",
                "create-chat",
                "help",
            ],
            lasting_switches: &["--force", "-f", "--approve-mcps"],
            lasting_options: &["--model", "--mode", "--sandbox"],
            resumes_named: &["--resume"],
            ..UiTraits::default()
        }
    }

    fn has_hooks(&self, env: &Env) -> bool {
        EVENTS.iter().all(|event| hooks_of(env, event).iter().any(is_ours))
    }

    /// It has no flag for the hooks of one run. Outside a chat, ours does nothing.
    fn install_hooks(&self, env: &Env, command: &str) -> io::Result<()> {
        let path = home(env).join("hooks.json");
        for event in EVENTS {
            let others = hooks_of(env, event).into_iter().filter(|hook| !is_ours(hook));
            set_json(
                &path,
                &["hooks", event],
                others.chain([json!({"command": command})]).collect(),
            )?;
        }
        set_json(&path, &["version"], 1.into())
    }

    fn arguments(
        &self,
        _: &PaneDir,
        open: &Open,
        _: &Value,
        _: &Env,
        user: &[String],
    ) -> io::Result<Vec<String>> {
        let ours = options([
            ("--workspace", open.cwd.to_str()),
            ("--resume", open.resume.as_ref().map(|id| id.as_str())),
            ("--model", open.model.as_deref()),
            ("--mode", open.mode.as_deref()),
        ]);
        Ok([&ours, user].concat())
    }

    fn composer(&self, screen: &Screen, _: &Env) -> Composer {
        let typed = screen
            .rows
            .iter()
            .rev()
            .find_map(|row| row.trim_start_matches(['│', ' ']).strip_prefix('→'));
        match typed {
            _ if screen.shows("Run this command?") => Composer::Dialog,
            Some(typed) if typed.trim_matches(['│', ' ']).is_empty() => Composer::Empty,
            Some(_) => Composer::Draft,
            None => Composer::Dialog,
        }
    }

    fn hook_signal(&self, event: &Value) -> Option<Signal> {
        let name = match event["hook_event_name"].as_str()? {
            "sessionStart" => "SessionStart",
            "beforeSubmitPrompt" => "UserPromptSubmit",
            "preToolUse" => "PreToolUse",
            "postToolUse" => "PostToolUse",
            "afterAgentResponse" => return Some(Signal::Said(string(&event["text"]))),
            "stop" if event["status"] == "aborted" => "Interrupted",
            "stop" if event["status"] == "error" => {
                return Some(Signal::Failed("Cursor ended the turn with an error".into()));
            }
            "stop" => "Stop",
            _ => return None,
        };
        let mut event = event.clone();
        event["hook_event_name"] = name.into();
        Signal::of_hook(&event)
    }

    fn obstacle(&self, env: &Env, run: Run) -> Option<String> {
        let signed_in = || {
            let (has_run, said) = run(&["status"]);
            has_run && !said.to_lowercase().contains("not logged in")
        };
        (!env.contains_key("CURSOR_API_KEY") && !signed_in())
            .then(|| "it has no login or key".into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        trust_file(env, cwd).exists()
    }

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        set_json(&trust_file(env, cwd), &["workspacePath"], json!(cwd))
    }
}
