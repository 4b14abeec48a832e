//! Pi keeps `sessions/--<folder>--/<time>_<id>.jsonl`, and runs tools in the folder that the file's
//! first line names, whatever it is told.

mod rules;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use tote_core::chat::Failure;
use tote_core::{Host, SessionId, Usage};

use super::shared_file::{edit_json, read_json, set_json};
use super::{
    Asking, Basics, Place, Profile, Run, Sink, Tested, children, file_name, keys, newest,
    outside_tote, store, temporary_folder, text, with_session,
};
use crate::env::{self, Env};
use crate::meter::Spent;
use crate::past::Setup;
use crate::ports::Open;
use crate::rules::{Additions, Gathering, Site};
use crate::signal::{Signal, Tool, string, sum_of, text_of};
use crate::terminal::{Composer, Defaults, PaneDir, Screen, Ui, UiTraits, options};
use crate::vault::{Content, SideFolder, displace, write_native};

pub(super) struct Pi;

fn home(env: &Env) -> PathBuf {
    store(env, "PI_CODING_AGENT_DIR", ".pi/agent")
}

fn setting(env: &Env, cwd: &Path, key: &str) -> Option<String> {
    let files = [cwd.join(".pi"), home(env)].map(|folder| folder.join("settings.json"));
    files.iter().find_map(|file| text(&read_json(file)[key]))
}

fn sessions(env: &Env) -> PathBuf {
    home(env).join("sessions")
}

/// The one folder that the user has chosen for sessions, if there is one.
fn chosen_folder(env: &Env, cwd: &Path) -> Option<PathBuf> {
    let chosen =
        env.get("PI_CODING_AGENT_SESSION_DIR").cloned().or_else(|| setting(env, cwd, "sessionDir"));
    chosen.filter(|path| !path.is_empty()).map(|path| cwd.join(env::expand(&path, env)))
}

fn sessions_of(env: &Env, cwd: &Path) -> PathBuf {
    if let Some(chosen) = chosen_folder(env, cwd) {
        return chosen;
    }
    sessions(env).join(format!(
        "--{}--",
        cwd.to_string_lossy().trim_start_matches('/').replace(['/', '\\', ':'], "-")
    ))
}

fn is_session(place: Place, file: &str) -> bool {
    !file.contains('/') && file.ends_with(&format!("_{}.jsonl", place.session))
}

fn with_cwd(content: &[u8], cwd: &Path) -> io::Result<Vec<u8>> {
    let end = content.iter().position(|byte| *byte == b'\n').unwrap_or(content.len());
    let mut header: serde_json::Map<String, Value> = serde_json::from_slice(&content[..end])?;
    header.insert("cwd".into(), cwd.to_string_lossy().into());
    Ok([&serde_json::to_vec(&header)?, &content[end..]].concat())
}

impl Profile for Pi {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["pi-acp"],
            packages: &["@earendil-works/pi-coding-agent", "pi-acp"],
            login: "run `pi`, then type /login",
            sign_in: &["pi"],
            store: ".pi/agent",
            store_variables: &["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"],
            personal: &[
                ".pi/agent/AGENTS.md",
                ".pi/agent/AGENTS.override.md",
                ".pi/agent/CLAUDE.md",
                ".pi/agent/SYSTEM.md",
                ".pi/agent/APPEND_SYSTEM.md",
                ".pi/agent/prompts",
                ".pi/agent/skills",
                ".agents/skills",
            ],
            read_above: &["AGENTS.md", "AGENTS.override.md", "CLAUDE.md"],
            in_project: &[".pi", ".agents", "AGENTS.md"],
            runs_unasked: &[".pi/settings", ".pi/extensions", ".pi/mcp", ".pi/npm", ".pi/git"],
            asking: Asking::OnlyIfSetTo,
            counts_tokens: true,
            knows_prices: true,
            tested: &[
                Tested { program: "pi", version: "1.10.0", hosts: &[Host::Acp, Host::Terminal] },
                Tested { program: "pi-acp", version: "0.0.34", hosts: &[Host::Acp] },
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

    fn mcp_servers(&self, env: &Env, _cwd: &Path) -> Vec<String> {
        keys(&read_json(&home(env).join("mcp.json"))["mcpServers"])
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let folders = children(&sessions(place.env)).chain(chosen_folder(place.env, place.cwd));
        let all = folders.flat_map(|folder| children(&folder));
        let found = newest(all.filter(|path| is_session(place, file_name(path))));
        found.map(|path| (file_name(&path).to_owned(), path)).into_iter().collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        is_session(place, name).then(|| sessions_of(place.env, place.cwd).join(name))
    }

    fn side_folders(&self, place: Place) -> Vec<SideFolder> {
        vec![SideFolder::outputs("outputs", temporary_folder(place.env), "pi-")]
    }

    /// The adapter does not look for a session in every place that Pi does.
    fn before_resume(&self, place: Place) -> io::Result<()> {
        let file =
            chosen_folder(place.env, place.cwd).and_then(|_| self.session_files(place).pop());
        let Some((_, file)) = file else { return Ok(()) };
        let map = adapters_map(place.env);
        let id = place.session.as_str();
        set_json(&map, &["version"], 1.into())?;
        set_json(
            &map,
            &["sessions", id],
            json!({"sessionId": id, "cwd": place.cwd, "sessionFile": file}),
        )
    }

    fn is_verbatim(&self) -> bool {
        false
    }

    /// With no folder in it, every machine's copy is a prefix of the next.
    fn export(&self, place: Place, sink: Sink) -> io::Result<()> {
        let neutral = |path: PathBuf| in_folder(path.into(), "/".into());
        self.session_files(place)
            .into_iter()
            .try_for_each(|(name, path)| sink(&name, neutral(path)))
    }

    fn import(&self, place: Place, name: &str, content: &Content) -> io::Result<()> {
        let Some(path) = self.session_path(place, name) else { return Ok(()) };
        // A copy under another folder's name would be found just as well, and run tools there.
        for (_, stale) in self.session_files(place).into_iter().filter(|(_, old)| *old != path) {
            displace(&stale)?;
        }
        write_native(&path, &in_folder(content.clone(), place.cwd.into()))?;
        forget_location(place)
    }

    fn spent(&self, entry: &Value) -> Option<Spent> {
        let counts = entry["message"].get("usage").or(entry.get("usage"))?;
        let usage = Usage {
            input_tokens: sum_of(counts, &["input", "cacheWrite"]),
            cached_tokens: counts["cacheRead"].as_u64(),
            output_tokens: counts["output"].as_u64(),
            // For a model with no price it writes zero.
            cost_usd: counts["cost"]["total"].as_f64().filter(|usd| *usd > 0.0),
        };
        Some(Spent::Reply(text(&entry["id"])?, usage))
    }

    fn setup(&self, entry: &Value) -> Setup {
        let model = text(&entry["provider"])
            .zip(text(&entry["modelId"]))
            .map(|(provider, model)| format!("{provider}/{model}"));
        Setup {
            cwd: text(&entry["cwd"]),
            moved_to: None,
            model,
            mode: text(&entry["thinkingLevel"]),
        }
    }

    fn began_in_a_host(&self, env: &Env, header: &Value) -> bool {
        read_json(&adapters_map(env))["sessions"].get(string(&header["id"])).is_some()
    }

    fn candidates(&self, env: &Env, cwd: &Path) -> Vec<(SessionId, PathBuf)> {
        children(&sessions_of(env, cwd)).filter_map(with_session).collect()
    }

    /// It leaves no sign of which session it has, so any Pi in the folder counts that is not a
    /// chat's.
    fn holder(&self, place: Place, _file: &Path) -> Option<i32> {
        outside_tote("pi", place.cwd).pop()
    }

    fn read_entry(&self, entry: &Value) -> Vec<Signal> {
        let message = &entry["message"];
        let text = text_of(&message["content"]);
        let calls = message["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "toolCall");
        let calls = calls.map(|call| {
            Signal::ToolBegan(Tool {
                id: string(&call["id"]),
                name: string(&call["name"]),
                input: call["arguments"].clone(),
            })
        });
        let ending = match message["stopReason"].as_str() {
            Some("stop" | "length") => Some(Signal::Completed { last: None }),
            Some("aborted") => Some(Signal::Interrupted),
            Some("error") => Some(Signal::Failed(string(&message["errorMessage"]))),
            _ => None,
        };
        match message["role"].as_str() {
            Some("user") => vec![Signal::Prompt(text)],
            Some("assistant") => {
                let cut_off = (message["stopReason"] == "length").then_some(Signal::CutOff);
                [Signal::Said(text)].into_iter().chain(calls).chain(cut_off).chain(ending).collect()
            }
            Some("toolResult") => vec![Signal::ToolEnded {
                id: string(&message["toolCallId"]),
                failed: message["isError"] == true,
                output: text,
            }],
            _ => Vec::new(),
        }
    }

    fn adapter_hides_exit(&self) -> bool {
        true
    }

    fn unreported_ending(&self, place: Place) -> Vec<Signal> {
        let content =
            self.session_files(place).pop().and_then(|(_, file)| fs::read_to_string(file).ok());
        let mut entries = content
            .iter()
            .flat_map(|text| text.lines().rev())
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .find(|entry| entry["message"].is_object())
            .map_or(Vec::new(), |last| self.read_entry(&last))
    }
}

fn in_folder(session: Content, cwd: PathBuf) -> Content {
    session.map(move |number, piece| if number == 0 { with_cwd(&piece, &cwd) } else { Ok(piece) })
}

fn trust_file(env: &Env) -> PathBuf {
    home(env).join("trust.json")
}

impl Ui for Pi {
    fn traits(&self) -> UiTraits {
        UiTraits {
            program: "pi",
            package: Some("@earendil-works/pi-coding-agent"),
            other_uses: &[
                "-p",
                "--print",
                "--mode",
                "--export",
                "--list-models",
                "install",
                "remove",
                "uninstall",
                "update",
                "list",
                "config",
                "auth",
                "mcp",
            ],
            lasting_switches: &[
                "--offline",
                "--no-extensions",
                "--no-skills",
                "--no-tools",
                "--no-builtin-tools",
                "--no-mcp",
                "--no-prompt-templates",
                "--no-context-files",
                "--no-approve",
                "-ne",
                "-ns",
                "-nt",
                "-nbt",
                "-np",
                "-nc",
                "-na",
                "--verbose",
            ],
            lasting_options: &[
                "--provider",
                "--model",
                "--thinking",
                "--tools",
                "-t",
                "--exclude-tools",
                "-xt",
                "--prompt-template",
                "-e",
                "--extension",
                "--skill",
                "--system-prompt",
                "--append-system-prompt",
            ],
            resumes_newest: &["-c", "--continue"],
            resumes_named: &["--session", "--session-id"],
            announces_start: true,
            has_inbox: true,
            ..UiTraits::default()
        }
    }

    fn arguments(
        &self,
        pane_dir: &PaneDir,
        open: &Open,
        _carried: &Value,
        _: &Env,
        user: &[String],
    ) -> io::Result<Vec<String>> {
        let extension = pane_dir.put("tote.mjs", include_str!("extension.mjs"))?;
        let ours = options([
            ("-e", extension.to_str()),
            ("--session", open.resume.as_ref().map(|id| id.as_str())),
            ("--model", open.model.as_deref()),
            ("--thinking", open.mode.as_deref()),
        ]);
        Ok([&ours, user].concat())
    }

    fn defaults(&self, env: &Env, cwd: &Path) -> Defaults {
        let model = setting(env, cwd, "defaultProvider").zip(setting(env, cwd, "defaultModel"));
        Defaults {
            model: model.map(|(provider, model)| format!("{provider}/{model}")),
            mode: setting(env, cwd, "defaultThinkingLevel").or(Some("medium".into())),
        }
    }

    fn composer(&self, screen: &Screen, _: &Env) -> Composer {
        match [-1, 1].map(|below| screen.row(below).starts_with('─')) {
            [true, true] if screen.row(0).is_empty() => Composer::Empty,
            [false, false] => Composer::Dialog,
            _ => Composer::Draft,
        }
    }

    fn obstacle(&self, _: &Env, run: Run) -> Option<String> {
        run(&["--offline", "--list-models"])
            .1
            .contains("No models available")
            .then(|| "it has no model to use".into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let decisions = read_json(&trust_file(env));
        cwd.ancestors().find_map(|folder| decisions[&*folder.to_string_lossy()].as_bool())
            == Some(true)
    }

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        set_json(&trust_file(env), &[&cwd.to_string_lossy()], true.into())
    }
}

fn adapters_map(env: &Env) -> PathBuf {
    env::home(env).join(".pi/pi-acp/session-map.json")
}

/// The adapter remembers where each session was, and would load the old copy without a word.
fn forget_location(place: Place) -> io::Result<()> {
    let path = adapters_map(place.env);
    if !path.exists() {
        return Ok(());
    }
    edit_json(&path, |map| {
        if let Some(sessions) = map.get_mut("sessions").and_then(Value::as_object_mut) {
            sessions.remove(place.session.as_str());
        }
        Ok(())
    })
}
