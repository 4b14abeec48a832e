//! Claude Code keeps `projects/<folder>/<id>.jsonl`, and beside it `<id>/` for subagents and large
//! tool results.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tote_core::Decision;

use super::{
    Basics, Place, Profile, children, file_name, keys, newest, read_json, set_json, store, text,
};
use crate::env::Env;
use crate::host::Open;
use crate::past::Setup;
use crate::signal::{Signal, Tool, string, text_of};
use crate::terminal::{Booth, Composer, Habits, Reply, Screen, Ui, options};
use crate::vault::files_below;

/// The reason that its `SessionEnd` hook gives when the user quits.
const QUIT: &str = "prompt_input_exit";

pub(super) struct Claude;

fn home(env: &Env) -> PathBuf {
    store(env, "CLAUDE_CONFIG_DIR", ".claude")
}

fn projects(place: Place) -> PathBuf {
    home(place.env).join("projects")
}

/// What it remembers of each project in the home folder, and where that belongs in another home.
pub(super) fn memories(home: &Path, far_home: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let (near, far) = (project_name(home) + "-", project_name(far_home));
    children(&home.join(".claude/projects")).filter_map(move |project| {
        Some((
            project.join("memory"),
            format!(".claude/projects/{far}-{}/memory", file_name(&project).strip_prefix(&near)?)
                .into(),
        ))
    })
}

impl Profile for Claude {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["claude-agent-acp"],
            packages: &["@agentclientprotocol/claude-agent-acp"],
            login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
            sign_in: &["claude", "auth", "login"],
            personal: &[
                ".claude/CLAUDE.md",
                ".claude/skills",
                ".claude/commands",
                ".claude/agents",
                ".claude/rules",
            ],
            starts_early: true,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let (id, name) = (place.session.as_str(), format!("{}.jsonl", place.session));
        // It resumes from any project's folder, and prefers that of the cwd.
        let here = self.session_path(place, &name).filter(|path| path.exists());
        let anywhere = || newest(children(&projects(place)).map(|project| project.join(&name)));
        let Some(main) = here.or_else(anywhere) else { return Vec::new() };
        let beside = files_below(&main.with_file_name(id)).into_iter();
        beside.map(|(name, path)| (format!("{id}/{name}"), path)).chain([(name, main)]).collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let rest = name.strip_prefix(place.session.as_str())?;
        (rest == ".jsonl" || rest.starts_with('/'))
            .then(|| projects(place).join(project_name(place.cwd)).join(name))
    }

    fn setup(&self, entry: &Value) -> Setup {
        let replied = text(&entry["message"]["model"]).filter(|model| model != "<synthetic>");
        // `/model` changes its own setting, which then holds.
        let said = entry["message"]["content"].as_str().unwrap_or_default();
        let model =
            replied.or(said.starts_with("<local-command-stdout>Set model").then(String::new));
        Setup { cwd: text(&entry["cwd"]), model, mode: text(&entry["permissionMode"]) }
    }

    fn began_in_a_host(&self, _: &Env, header: &Value) -> bool {
        header["entrypoint"] == "sdk-ts"
    }

    fn candidates(&self, env: &Env, cwd: &Path) -> Vec<PathBuf> {
        children(&home(env).join("projects").join(project_name(cwd))).collect()
    }

    fn holder(&self, place: Place, _file: &Path) -> Option<i32> {
        let running = children(&home(place.env).join("sessions")).map(|path| read_json(&path));
        let mut pids = running
            .filter(|process| process["sessionId"] == place.session.as_str())
            .filter_map(|process| process["pid"].as_i64());
        pids.find_map(|pid| crate::platform::process(pid as i32)).map(|process| process.pid)
    }

    fn mcp_servers(&self, env: &Env, cwd: &Path) -> Vec<String> {
        let state = read_json(&state_file(env));
        [
            keys(&state["mcpServers"]),
            keys(&state["projects"][&*cwd.to_string_lossy()]["mcpServers"]),
        ]
        .concat()
    }

    fn read_entry(&self, entry: &Value) -> Vec<Signal> {
        let (message, mut signals) = (&entry["message"], Vec::new());
        let text = text_of(&message["content"]);
        match entry["type"].as_str() {
            _ if ["isSidechain", "isMeta", "isCompactSummary"]
                .iter()
                .any(|key| entry[key] == true) =>
            {
                return signals;
            }
            Some("assistant") if entry["isApiErrorMessage"] == true => {
                signals.push(Signal::Failed(text))
            }
            Some("assistant") if message["model"] == "<synthetic>" => return signals,
            Some("assistant") => signals.push(Signal::Said(text)),
            Some("user") if text.starts_with("[Request interrupted by user") => {
                signals.push(Signal::Interrupted)
            }
            Some("user") if text.starts_with("<command-message>") => {
                let words = ["command-name", "command-args"]
                    .map(|tag| inside(&text, tag).unwrap_or_default());
                signals.push(Signal::Prompt(words.join(" ").trim_end().into()))
            }
            // Its own notes about commands come in the user's name.
            Some("user")
                if !text.is_empty()
                    && !["<command-", "<local-command", "<bash-", "<task-"]
                        .iter()
                        .any(|tag| text.starts_with(tag)) =>
            {
                signals.push(Signal::Prompt(text))
            }
            _ => {}
        }
        signals.extend(message["content"].as_array().into_iter().flatten().filter_map(|block| {
            match block["type"].as_str()? {
                "tool_use" => Some(Signal::ToolBegan(Tool {
                    id: string(&block["id"]),
                    name: string(&block["name"]),
                    input: block["input"].clone(),
                })),
                "tool_result" => Some(Signal::ToolEnded {
                    id: string(&block["tool_use_id"]),
                    failed: block["is_error"] == true,
                    output: text_of(&block["content"]),
                }),
                _ => None,
            }
        }));
        signals.extend(
            (message["stop_reason"] == "end_turn" && !text_of(&message["content"]).is_empty())
                .then_some(Signal::Completed { last: None }),
        );
        signals
    }
}

fn inside<'t>(text: &'t str, tag: &str) -> Option<&'t str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.rsplit_once(&format!("</{tag}>"))?.0)
}

/// Onboarding and trust are kept here, not with the settings.
fn state_file(env: &Env) -> PathBuf {
    store(env, "CLAUDE_CONFIG_DIR", "").join(".claude.json")
}

/// What the process says of itself: `status` is `idle`, `busy` or `waiting`.
fn presence(screen: &Screen, env: &Env) -> Value {
    read_json(&home(env).join(format!("sessions/{}.json", screen.pid)))
}

impl Ui for Claude {
    fn habits(&self) -> Habits {
        Habits {
            program: "claude",
            package: Some("@anthropic-ai/claude-code"),
            other_uses: &[
                "-p",
                "--print",
                "agents",
                "attach",
                "auth",
                "auto-mode",
                "config",
                "doctor",
                "gateway",
                "import",
                "install",
                "logs",
                "mcp",
                "plugin",
                "plugins",
                "purge",
                "respawn",
                "rm",
                "setup-token",
                "stop",
                "kill",
                "ultrareview",
                "update",
                "upgrade",
            ],
            lasting_switches: &[
                "--dangerously-skip-permissions",
                "--strict-mcp-config",
                "--verbose",
                "--chrome",
                "--ide",
            ],
            lasting_options: &[
                "--model",
                "--effort",
                "--agent",
                "--plugin-dir",
                "--append-system-prompt",
                "--system-prompt",
                "--settings",
                "--setting-sources",
            ],
            lasting_lists: &[
                "--add-dir",
                "--allowedTools",
                "--allowed-tools",
                "--disallowedTools",
                "--disallowed-tools",
                "--tools",
                "--mcp-config",
            ],
            announces_start: true,
            distrusts_long_pastes: true,
            steers_only_in_tools: true,
            ..Habits::default()
        }
    }

    fn arguments(&self, booth: &Booth, open: &Open, user: &[String]) -> io::Result<Vec<String>> {
        // It reads only one `--settings`, so the user's and ours become one.
        let (mut user, mut settings) = (user.to_vec(), json!({}));
        if let Some(at) = user.windows(2).position(|pair| pair[0] == "--settings") {
            let given = user.drain(at..at + 2).next_back().unwrap_or_default();
            let text = if given.starts_with('{') {
                given
            } else {
                std::fs::read_to_string(open.cwd.join(given))?
            };
            settings = Value::Object(serde_json::from_str(&text)?);
        }
        let mut hooks = settings["hooks"].as_object().cloned().unwrap_or_default();
        for event in [
            "SessionStart",
            "UserPromptSubmit",
            "PreToolUse",
            "PostToolUse",
            "PostToolUseFailure",
            "PermissionRequest",
            "PreCompact",
            "PostCompact",
            "Stop",
            "StopFailure",
            "SessionEnd",
        ] {
            let hook = match event {
                // As long as its timers go: a request waits for a person.
                "PermissionRequest" => {
                    json!({"type": "command", "command": format!("{} --wait", booth.hook_command()), "timeout": 2_000_000})
                }
                _ => json!({"type": "command", "command": booth.hook_command()}),
            };
            let mut group = json!({"hooks": [hook]});
            if event == "SessionEnd" {
                group["matcher"] = QUIT.into();
            }
            hooks
                .entry(event)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|list| list.push(group.take()));
        }
        settings["hooks"] = hooks.into();
        let settings = booth.put("settings.json", settings.to_string())?;
        let ours = options([
            ("--settings", settings.to_str()),
            ("--resume", open.resume.as_ref().map(|id| id.as_str())),
            ("--model", open.model.as_deref()),
            ("--permission-mode", open.mode.as_deref()),
        ]);
        Ok([ours, user].concat())
    }

    fn composer(&self, screen: &Screen, env: &Env) -> Composer {
        if presence(screen, env)["status"] == "waiting" {
            Composer::Dialog
        } else if screen.row(0) == "❯" && screen.row(1).starts_with('─') {
            Composer::Empty
        } else if (1..screen.rows.len() as isize).any(|below| screen.row(below).starts_with('─'))
        {
            Composer::Draft
        } else {
            Composer::Dialog
        }
    }

    fn is_busy(&self, screen: &Screen, env: &Env) -> Option<bool> {
        presence(screen, env)["status"].as_str().map(|status| status == "busy")
    }

    fn is_asking(&self, screen: &Screen, env: &Env) -> bool {
        presence(screen, env)["status"] == "waiting"
    }

    fn reply(&self, decision: Decision) -> Reply {
        let decision = match decision {
            Decision::Allow | Decision::AllowAlways => json!({"behavior": "allow"}),
            Decision::Deny => json!({"behavior": "deny", "message": "The user refused this."}),
            Decision::Cancelled => return Reply::Hook(String::new()),
        };
        Reply::Hook(json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}).to_string())
    }

    fn hook_signal(&self, event: &Value) -> Option<Signal> {
        match event["hook_event_name"] == "SessionEnd" && event["reason"] == QUIT {
            true => Some(Signal::Interrupted),
            false => Signal::of_hook(event),
        }
    }

    fn mode(&self, event: &Value) -> Option<String> {
        event["permission_mode"].as_str().map(String::from)
    }

    fn obstacle(&self, env: &Env, run: &dyn Fn(&[&str]) -> (bool, String)) -> Option<String> {
        let state = read_json(&state_file(env));
        let answered = |key: &String| {
            let ending = &key[key.floor_char_boundary(key.len().saturating_sub(20))..];
            ["approved", "rejected"].iter().any(|list| {
                state["customApiKeyResponses"][list]
                    .as_array()
                    .is_some_and(|keys| keys.contains(&ending.into()))
            })
        };
        if state["hasCompletedOnboarding"] != true
            || env.get("ANTHROPIC_API_KEY").is_some_and(|key| !answered(key))
        {
            return Some(
                "it has first-run questions: run `claude` there once, and answer them".into(),
            );
        }
        (!run(&["auth", "status"]).0).then(|| "it has no login or key".into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let state = read_json(&state_file(env));
        cwd.ancestors().any(|folder| {
            state["projects"][&*folder.to_string_lossy()]["hasTrustDialogAccepted"] == true
        })
    }

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        set_json(
            &state_file(env),
            &["projects", &cwd.to_string_lossy(), "hasTrustDialogAccepted"],
            true.into(),
        )
    }
}

fn project_name(cwd: &Path) -> String {
    const LONGEST: usize = 200;
    let units: Vec<u16> = cwd.to_string_lossy().encode_utf16().collect();
    let plain = |unit: &u16| {
        char::from_u32((*unit).into()).filter(char::is_ascii_alphanumeric).unwrap_or('-')
    };
    let name: String = units.iter().take(LONGEST).map(plain).collect();
    if units.len() <= LONGEST {
        return name;
    }
    let hash =
        units.iter().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add((*unit).into()));
    let places =
        std::iter::successors(Some(hash.unsigned_abs()), |rest| (*rest >= 36).then(|| rest / 36));
    let digits: Vec<char> = places.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{name}-{}", digits.iter().rev().collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_named_as_claude_code_names_it() {
        assert_eq!(project_name(Path::new("/w/my_repo.v2/é 😀")), "-w-my-repo-v2-----");
    }
}
