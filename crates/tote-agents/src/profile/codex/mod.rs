//! Codex keeps a thread in files under `sessions/YYYY/MM/DD/`.

mod hooks;
mod rollouts;
mod rows;
mod rules;
mod ui;

use std::path::{Path, PathBuf};
use std::{fs, io};

use rollouts::Rollout;
use serde_json::Value;
use sha2::{Digest, Sha256};
use toml_edit::DocumentMut;
use tote_core::chat::{Cause, Failure};
use tote_core::{Host, SessionId, Usage};

use super::shared_file::read_json;
use super::{Asking, Basics, Place, Profile, Run, Tested, outside_tote, reader_of, store, text};
use crate::env::Env;
use crate::meter::Spent;
use crate::past::Setup;
use crate::platform;
use crate::rules::{Additions, Gathering, Site};
use crate::signal::{Signal, Tool, open_at, string, text_of};
use crate::vault::{Content, displace, write_native};

pub(super) struct Codex;

fn home(env: &Env) -> PathBuf {
    store(env, "CODEX_HOME", ".codex")
}

/// Plain `codex` runs its threads in one server, which keeps each open for a minute after its UI.
fn is_shared_server(pid: i32) -> bool {
    platform::command_line(pid).contains("--managed-daemon")
}

impl Profile for Codex {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["codex-acp"],
            packages: &["@agentclientprotocol/codex-acp"],
            login: "run `codex login --device-auth`, which ChatGPT's security settings must \
                    allow, or `codex login`",
            sign_in: &["codex", "login", "--device-auth"],
            store: ".codex",
            store_variables: &["CODEX_HOME", "CODEX_SQLITE_HOME"],
            personal: &[
                ".codex/AGENTS.md",
                ".codex/AGENTS.override.md",
                ".codex/prompts",
                ".codex/skills",
                ".codex/agents",
                ".agents/skills",
            ],
            in_project: &[".codex", ".agents", "AGENTS.md"],
            runs_unasked: &[
                ".codex/config",
                ".codex/hooks",
                ".codex/rules",
                ".codex/plugin",
                ".codex/environments",
            ],
            session_markers: &[
                "CODEX_SANDBOX",
                "CODEX_SANDBOX_NETWORK_DISABLED",
                "CODEX_THREAD_ID",
            ],
            asking: Asking::InSandbox("read-only"),
            starts_early: true,
            counts_tokens: true,
            tested: &[
                Tested { program: "codex", version: "0.177.3", hosts: &[Host::Terminal] },
                Tested { program: "codex-acp", version: "2.13.0", hosts: &[Host::Acp] },
            ],
            ..Basics::default()
        }
    }

    fn store(&self, env: &Env) -> PathBuf {
        home(env)
    }

    fn gather_rules(&self, gathering: &mut Gathering) -> Result<(), Failure> {
        rules::gather(gathering)
    }

    fn apply_rules(
        &self,
        additions: &mut Additions,
        site: Site,
        dir: &Path,
    ) -> Result<(), Failure> {
        rules::apply(additions, site, dir)
    }

    /// Its adapter takes no mode from the config.
    fn named_mode(&self, env: &Env, _: &Path, host: Host) -> Option<String> {
        let has_its_own_way =
            || setting(env, "approval_policy").or(setting(env, "default_permissions"));
        let sandbox = setting(env, "sandbox_mode")
            .or_else(|| has_its_own_way().map(|_| "workspace-write".into()));
        sandbox.filter(|_| host == Host::Terminal).map(|sandbox| mode_of_sandbox(&sandbox).into())
    }

    /// Its encrypted reasoning is tied to an organisation. Which one a key belongs to cannot be
    /// seen.
    fn account(&self, env: &Env) -> Option<String> {
        if setting(env, "model_provider").is_some_and(|name| name != "openai") {
            return None;
        }
        let login = read_json(&home(env).join("auth.json"));
        let key = || login["OPENAI_API_KEY"].as_str().map(|_| "a key");
        let account = login["tokens"]["account_id"].as_str().or_else(key)?;
        Some(format!("{:.16x}", Sha256::digest(account)))
    }

    fn rows(&self, place: Place) -> io::Result<Option<Value>> {
        rows::read(place).map_err(io::Error::other)
    }

    fn restore_rows(&self, place: Place, rows: Option<Value>) -> io::Result<()> {
        rows::restore(place, &rows.unwrap_or_default()).map_err(io::Error::other)
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let all = rollouts::with_subagents(place.env, place.session.as_str());
        all.into_iter().map(|rollout| (rollout.name, rollout.path)).collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let rollout = Rollout::at(rollouts::sessions(place.env).join(name))?;
        (rollout.name == name).then_some(rollout.path)
    }

    fn import(&self, place: Place, name: &str, content: &Content) -> io::Result<()> {
        let Some(rollout) = self.session_path(place, name).and_then(Rollout::at) else {
            return Ok(());
        };
        let compressed = rollout.path.with_added_extension("zst");
        let held = open_at(&rollout.path, 0).or_else(|_| open_at(&compressed, 0));
        // The thread that this one was forked from has a life of its own, so it is only ever
        // extended.
        if rollout.thread != place.session.as_str()
            && !held.map_or(Ok(true), |held| content.starts_with(held))?
        {
            return Ok(());
        }
        write_native(&rollout.path, content)?;
        if compressed.exists() { displace(&compressed) } else { Ok(()) }
    }

    fn finish_import(&self, place: Place, names: &[&str]) -> io::Result<()> {
        let imported = names.iter().filter_map(|name| Rollout::at(self.session_path(place, name)?));
        let own: Vec<Rollout> =
            imported.filter(|one| one.thread == place.session.as_str()).collect();
        let selected = rollouts::newest(&own).map(|current| rollouts::select(place.env, current));
        selected.unwrap_or(Ok(())).map_err(io::Error::other)
    }

    fn transcript(&self, place: Place) -> Vec<(PathBuf, u64)> {
        let chain = rollouts::chain(place.env, place.session.as_str());
        chain.into_iter().map(|(rollout, length)| (rollout.path, length)).collect()
    }

    fn holder(&self, place: Place, file: &Path) -> Option<i32> {
        let reader = reader_of(file)?;
        if !is_shared_server(reader) {
            return Some(reader);
        }
        let mut in_the_folder = outside_tote("codex", place.cwd).into_iter();
        in_the_folder.find(|pid| !platform::command_line(*pid).contains(" app-server"))
    }

    /// Of its commands, only archiving a thread makes the shared server close it.
    fn commands_to_release(&self, place: Place) -> Vec<Vec<String>> {
        let reader = self.transcript(place).pop().and_then(|(file, _)| reader_of(&file));
        let verbs =
            ["archive", "unarchive"].into_iter().filter(|_| reader.is_some_and(is_shared_server));
        verbs.map(|verb| vec![verb.into(), place.session.to_string()]).collect()
    }

    fn mode_obstacle(&self, env: &Env, mode: Option<&str>, run: Run) -> Option<Failure> {
        let unconfined = match mode {
            Some(mode) => mode == "agent-full-access",
            None => setting(env, "sandbox_mode").is_some_and(|mode| mode == "danger-full-access"),
        };
        let (starts, said) = if unconfined { return None } else { run(&["sandbox", "--", "true"]) };
        (!starts).then(|| {
            let problem = format!(
                "Codex's sandbox cannot start, so every command would fail: {}",
                said.trim()
            );
            Failure::new(Cause::Refused, problem).hint(
                "install bubblewrap there and let it use user namespaces (on Ubuntu 24.04 it \
                 needs an AppArmor profile), or do without the sandbox: `tote set CHAT --mode \
                 agent-full-access`",
            )
        })
    }

    fn own_commands_over_acp(&self) -> Option<&'static str> {
        Some("cli")
    }

    fn spent(&self, entry: &Value) -> Option<Spent> {
        let record = entry.get("payload").filter(|_| entry["type"] == "token_usage_record")?;
        let counts = &record["usage"];
        let cached = counts["cached_input_tokens"].as_u64();
        let usage = Usage {
            // Its input has the cached tokens in it.
            input_tokens: Some(
                counts["input_tokens"].as_u64()?.saturating_sub(cached.unwrap_or(0)),
            ),
            cached_tokens: cached,
            output_tokens: counts["output_tokens"].as_u64(),
            cost_usd: None,
        };
        Some(Spent::Reply(text(&record["response_id"])?, usage))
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
            Some("session_meta") if !item["source"].is_object() && !is_a_side_chat(item) => {
                Setup { cwd: text(&item["cwd"]), ..Setup::default() }
            }
            Some("turn_context") => Setup {
                cwd: None,
                moved_to: text(&item["cwd"]),
                model: text(&item["model"]),
                mode: mode.map(String::from),
            },
            _ => Setup::default(),
        }
    }

    fn began_in_a_host(&self, _: &Env, header: &Value) -> bool {
        header["payload"]["originator"] == "tote"
    }

    fn candidates(&self, env: &Env, _cwd: &Path) -> Vec<(SessionId, PathBuf)> {
        let with_thread = |one: Rollout| Some((one.thread.parse().ok()?, one.path));
        rollouts::all(env).into_iter().filter_map(with_thread).collect()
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
            "thread_settings_applied" => {
                Signal::ModelInUse(string(&item["thread_settings"]["model"]))
            }
            "turn_aborted" => Signal::Interrupted,
            _ => return Vec::new(),
        }]
    }
}

fn mode_of_sandbox(sandbox: &str) -> &'static str {
    match sandbox {
        "danger-full-access" => "agent-full-access",
        "read-only" => "read-only",
        _ => "workspace-write",
    }
}

fn config_file(env: &Env) -> PathBuf {
    home(env).join("config.toml")
}

fn setting(env: &Env, key: &str) -> Option<String> {
    config(env).ok()?.get(key)?.as_str().map(String::from)
}

fn config(env: &Env) -> io::Result<DocumentMut> {
    let path = config_file(env);
    if path.exists() {
        fs::read_to_string(path)?.parse().map_err(io::Error::other)
    } else {
        Ok(DocumentMut::new())
    }
}

/// `/side` forks a thread that runs beside its parent, and is thrown away.
fn is_a_side_chat(session_meta: &Value) -> bool {
    session_meta["thread_source"] == "tui_side_chat"
}
