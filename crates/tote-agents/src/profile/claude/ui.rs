//! Claude Code's own UI.

use std::io;
use std::path::Path;

use serde_json::{Value, json};
use tote_core::{Decision, SessionId};

use super::{Claude, home, question, settings, state_file};
use crate::Checkout;
use crate::env::Env;
use crate::ports::Open;
use crate::profile::shared_file::{read_json, set_json};
use crate::profile::{Run, text};
use crate::rules::merge;
use crate::rules::strings;
use crate::signal::{Signal, Tool};
use crate::terminal::{Composer, Defaults, PaneDir, Reply, Screen, Ui, UiTraits, options, quoted};

/// The reason that its `SessionEnd` hook gives when the user quits.
const QUIT: &str = "prompt_input_exit";

/// As the footer has them.
const MODES: [(&str, &str); 6] = [
    ("manual mode on", "default"),
    ("accept edits on", "acceptEdits"),
    ("plan mode on", "plan"),
    ("auto mode on", "auto"),
    ("don't ask on", "dontAsk"),
    ("bypass permissions on", "bypassPermissions"),
];

/// The values of `status`, besides `busy`.
const RESTING: [&str; 3] = ["idle", "shell", "waiting"];

/// In the pane's folder: what its status line was last given.
const STATUS: &str = "status.json";
/// With one of these it may leave settings files unread, and so must not run a command from them.
const NARROWING_FLAGS: [&str; 4] = ["--setting-sources", "--restricted", "--safe-mode", "--bare"];

/// Only a status line is told the cost while it runs. Ours keeps that, and then runs the person's
/// own.
fn status_line(pane_dir: &PaneDir, own: Option<Value>) -> Value {
    let file = quoted(pane_dir.dir.join(STATUS));
    let mut line = own.unwrap_or(json!({}));
    let own_command = text(&line["command"]).unwrap_or(":".into());
    line["type"] = "command".into();
    line["command"] =
        format!("cat > {file}.new && mv {file}.new {file}; {{ {own_command}\n}} < {file}").into();
    line
}

/// What the process says of itself.
fn presence(screen: &Screen, env: &Env) -> Value {
    read_json(&home(env).join(format!("sessions/{}.json", screen.pid)))
}

impl Ui for Claude {
    fn traits(&self) -> UiTraits {
        UiTraits {
            program: "claude",
            package: Some("@anthropic-ai/claude-code"),
            other_uses: &[
                "-p",
                "--print",
                "--bg",
                "--background",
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
                "--allow-dangerously-skip-permissions",
                "--restricted",
                "--safe-mode",
                "--bare",
                "--disable-slash-commands",
                "--no-chrome",
                "--strict-mcp-config",
                "--verbose",
                "--chrome",
                "--ide",
            ],
            lasting_options: &[
                "--model",
                "--effort",
                "--agent",
                "--agents",
                "--plugin-dir",
                "--plugin-url",
                "--append-system-prompt-file",
                "--system-prompt-file",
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
            mode_flags: &["--permission-mode", "--dangerously-skip-permissions"],
            // Or a long session that has rested asks whether to go on from a summary.
            variables: &[("CLAUDE_CODE_RESUME_THRESHOLD_MINUTES", "52560000")],
            resumes_newest: &["-c", "--continue"],
            resumes_named: &["-r", "--resume"],
            forks: &["--fork-session"],
            announces_start: true,
            distrusts_long_pastes: true,
            steers_only_in_tools: true,
            ..UiTraits::default()
        }
    }

    fn arguments(
        &self,
        pane_dir: &PaneDir,
        open: &Open,
        carried: &Value,
        env: &Env,
        user: &[String],
    ) -> io::Result<Vec<String>> {
        // It reads only one `--settings`, so the user's and ours become one.
        let mut user = user.to_vec();
        let mut settings = json!({});
        merge(&mut settings, carried.clone());
        for given in self.traits().take_values(&mut user, &["--settings"]) {
            let text = if given.starts_with('{') {
                given
            } else {
                std::fs::read_to_string(open.cwd.join(given))?
            };
            merge(&mut settings, Value::Object(json5::from_str(&text).map_err(io::Error::other)?));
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
            "PostModelSwitch",
            "Stop",
            "StopFailure",
            "SessionEnd",
        ] {
            let hook = match event {
                // As long as its timers go: a request waits for a person.
                "PermissionRequest" => {
                    json!({
                        "type": "command",
                        "command": format!("{} --wait", pane_dir.hook_command()),
                        "timeout": 2_000_000,
                    })
                }
                _ => json!({"type": "command", "command": pane_dir.hook_command()}),
            };
            let mut group = json!({"hooks": [hook]});
            if event == "SessionEnd" {
                group["matcher"] = QUIT.into();
            }
            if let Some(list) = hooks.entry(event).or_insert(json!([])).as_array_mut() {
                list.push(group.take());
            }
        }
        settings["hooks"] = hooks.into();
        let is_narrowed =
            user.iter().any(|word| NARROWING_FLAGS.iter().any(|flag| word.starts_with(flag)));
        let files = super::settings(env, &open.cwd).into_iter().filter(|_| !is_narrowed);
        let mut lines =
            [settings.clone()].into_iter().chain(files).map(|all| all["statusLine"].clone());
        settings["statusLine"] = status_line(pane_dir, lines.find(Value::is_object));
        // That view hands the session to a server that all sessions share, and that outlives the
        // pane.
        settings["disableAgentView"] = true.into();
        let settings = pane_dir.put("settings.json", settings.to_string())?;
        let ours = options([
            ("--settings", settings.to_str()),
            ("--resume", open.resume.as_ref().map(|id| id.as_str())),
            ("--model", open.model.as_deref()),
            ("--permission-mode", open.mode.as_deref()),
        ]);
        Ok([ours, user].concat())
    }

    fn cost(&self, pane_dir: &PaneDir, session: &SessionId) -> Option<f64> {
        let status = read_json(&pane_dir.dir.join(STATUS));
        status["cost"]["total_cost_usd"]
            .as_f64()
            .filter(|_| status["session_id"] == session.as_str())
    }

    fn defaults(&self, env: &Env, cwd: &Path) -> Defaults {
        let all = settings(env, cwd);
        let setting = |key| all.iter().find_map(|settings| text(settings.pointer(key)?));
        let model = env.get("ANTHROPIC_MODEL").cloned().or(setting("/model"));
        Defaults {
            model: model.or(Some("default".into())),
            mode: setting("/permissions/defaultMode").or(Some("default".into())),
        }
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
        match presence(screen, env)["status"].as_str()? {
            "busy" => Some(true),
            status => RESTING.contains(&status).then_some(false),
        }
    }

    fn unknown_status(&self, screen: &Screen, env: &Env) -> Option<String> {
        text(&presence(screen, env)["status"]).filter(|_| self.is_busy(screen, env).is_none())
    }

    fn waits_at_limit_menu(&self, screen: &Screen) -> bool {
        screen.shows("Stop and wait for limit to reset")
    }

    fn is_asking(&self, screen: &Screen, env: &Env) -> bool {
        presence(screen, env)["status"] == "waiting"
    }

    fn question(&self, tool: &Tool) -> Option<(String, Value)> {
        (tool.name == question::TOOL)
            .then(|| (question::title(&tool.input), question::form(&tool.input)))
    }

    fn reply(&self, decision: Decision, tool: Option<&Tool>, answer: &Value) -> Reply {
        let decision = match decision {
            // It passes over a bare yes to a dialog that has choices.
            Decision::Allow | Decision::AllowAlways => match tool {
                Some(tool) if tool.name == question::TOOL => {
                    json!({
                        "behavior": "allow",
                        "updatedInput": question::answered(&tool.input, answer),
                    })
                }
                Some(tool) if tool.name == "ExitPlanMode" => {
                    json!({"behavior": "allow", "updatedInput": {}})
                }
                _ => json!({"behavior": "allow"}),
            },
            Decision::Deny => json!({"behavior": "deny", "message": "The user refused this."}),
            Decision::Cancelled => return Reply::Hook(String::new()),
        };
        Reply::Hook(
            json!({"hookSpecificOutput": {
                "hookEventName": "PermissionRequest",
                "decision": decision,
            }})
            .to_string(),
        )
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

    fn mode_shown(&self, screen: &Screen) -> Option<&'static str> {
        let below = (1..screen.rows.len() as isize).map(|below| screen.row(below).trim_start());
        let footer = below.rev().find(|row| row.starts_with(['⏵', '⏸']))?;
        MODES.into_iter().find(|(words, _)| footer.contains(words)).map(|(_, mode)| mode)
    }

    fn obstacle(&self, env: &Env, run: Run) -> Option<String> {
        let state = read_json(&state_file(env));
        let answered =
            |key: &String| ["approved", "rejected"].iter().any(|list| lists_key(&state, list, key));
        if state["hasCompletedOnboarding"] != true
            || env.get("ANTHROPIC_API_KEY").is_some_and(|key| !answered(key))
        {
            return Some("it has first-run questions".into());
        }
        let (is_stored, said) = run(&["auth", "status"]);
        if has_lapsed(&said) {
            return Some("its login has lapsed".into());
        }
        (!is_stored).then(|| "it has no login or key".into())
    }

    fn has_key(&self, env: &Env) -> bool {
        let state = read_json(&state_file(env));
        env.get("ANTHROPIC_API_KEY")
            .is_some_and(|key| !key.is_empty() && !lists_key(&state, "rejected", key))
    }

    /// Or it would ask for a theme, for a second login, and whether to use the key.
    fn finish_sign_in(&self, env: &Env) -> io::Result<()> {
        let file = state_file(env);
        let state = read_json(&file);
        let key = env.get("ANTHROPIC_API_KEY").filter(|_| self.has_key(env));
        if let Some(key) = key.filter(|key| !lists_key(&state, "approved", key)) {
            let earlier = strings(&state["customApiKeyResponses"]["approved"]);
            let approved = earlier.chain([end_of_key(key)]).collect();
            set_json(&file, &["customApiKeyResponses", "approved"], approved)?;
        }
        set_json(&file, &["hasCompletedOnboarding"], true.into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let state = read_json(&state_file(env));
        // A folder above the repository does not count.
        let top = Checkout::around(cwd).map(|checkout| checkout.root).unwrap_or("/".into());
        cwd.ancestors().take_while(|folder| folder.starts_with(&top)).any(|folder| {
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

/// It asks once whether to use a key, and remembers the key's end in one of two lists.
fn lists_key(state: &Value, list: &str, key: &str) -> bool {
    strings(&state["customApiKeyResponses"][list]).any(|end| end == end_of_key(key))
}

fn end_of_key(key: &str) -> &str {
    &key[key.floor_char_boundary(key.len().saturating_sub(20))..]
}

/// `claude auth status` succeeds for any login that is stored.
fn has_lapsed(status: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(status).into_iter::<Value>();
    let status = values.next().and_then(Result::ok).unwrap_or_default();
    let expiry = &status["loginExpiresAt"];
    let as_text = || expiry.as_str()?.parse::<jiff::Timestamp>().ok();
    let expiry = as_text().or_else(|| jiff::Timestamp::from_millisecond(expiry.as_i64()?).ok());
    status["authMethod"] == "claude.ai" && expiry.is_some_and(|at| at < jiff::Timestamp::now())
}
