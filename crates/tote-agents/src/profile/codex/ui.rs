//! Codex's own UI.

use std::io;
use std::path::Path;

use serde_json::{Value, json};
use tote_core::Decision;

use super::{Codex, config, config_file, hooks, is_a_side_chat, rules, setting};
use crate::Checkout;
use crate::env::Env;
use crate::ports::Open;
use crate::profile::Run;
use crate::profile::shared_file::rewrite;
use crate::rules::merge;
use crate::signal::{Tool, entries};
use crate::terminal::{Composer, Defaults, PaneDir, Reply, Screen, Ui, UiTraits, options};

const EVENTS: [&str; 7] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PermissionRequest",
    "PreCompact",
    "PostCompact",
];

/// With our hooks, and without the dialogs at which nobody may be there to answer.
fn settings_for_this_run(carried: &Value, hook_command: &str) -> Value {
    let mut settings = json!({
        "check_for_update_on_startup": false,
        "notice": {"hide_rate_limit_model_nudge": true},
    });
    merge(&mut settings, carried.clone());
    for event in EVENTS {
        let group = json!({"hooks": [{"type": "command", "command": hook_command}]});
        merge(&mut settings, json!({"hooks": {event: [group]}}));
    }
    hooks::trust(&mut settings);
    settings
}

impl Ui for Codex {
    fn traits(&self) -> UiTraits {
        UiTraits {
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
                "--approve-for-me",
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
            mode_flags: &[
                "-s",
                "--sandbox",
                "-a",
                "--ask-for-approval",
                "-p",
                "--profile",
                "--yolo",
                "--dangerously-bypass-approvals-and-sandbox",
                "--approve-for-me",
                "sandbox_mode",
                "approval_policy",
            ],
            resumes_newest: &["--last"],
            resumes_named: &["resume"],
            forks: &["fork"],
            draws_composer_early: true,
            ends_turns_in_transcript: true,
            approving_key: "y",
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
        let is_reverted = open.resume.is_some()
            && (open.reverted.mode || open.reverted.policy)
            && !self.traits().names_a_mode(user);
        let (sandbox, approval) = match open.mode.as_deref() {
            // A session that is resumed has the sandbox of its last turn.
            None if is_reverted => rules::usual_limits(carried, env, &open.cwd).map(Some).into(),
            None | Some("agent") => (None, None),
            mode @ Some("read-only" | "workspace-write") => (mode, Some("on-request")),
            Some("agent-full-access") => (Some("danger-full-access"), Some("never")),
            Some(other) => {
                return Err(io::Error::other(format!(
                    "its modes are agent, read-only, workspace-write and agent-full-access, not \
                     {other:?}"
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
        let alone = ["--no-daemon".into()];
        let settings = rules::overrides(&settings_for_this_run(carried, &pane_dir.hook_command()))?;
        Ok([subcommand, &ours, &alone, &settings, user].concat())
    }

    fn defaults(&self, env: &Env, _: &Path) -> Defaults {
        Defaults { model: setting(env, "model"), mode: None }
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

    fn is_of_a_side_chat(&self, event: &Value) -> bool {
        let header =
            event["transcript_path"].as_str().and_then(|path| entries(path.as_ref(), 0).next());
        header.is_some_and(|(header, _)| is_a_side_chat(&header["payload"]))
    }

    fn holds_messages(&self, screen: &Screen) -> bool {
        screen.shows("Messages to be submitted") || screen.shows("Queued follow-up inputs")
    }

    fn is_asking(&self, screen: &Screen, _: &Env) -> bool {
        screen.title.contains("Action Required") && !screen.cursor_shown
    }

    /// A hook that waited for our answer would hide the dialog from a person at the keyboard.
    fn reply(&self, decision: Decision, _: Option<&Tool>, _: &Value) -> Reply {
        match decision {
            Decision::Allow | Decision::AllowAlways => Reply::Key,
            Decision::Deny | Decision::Cancelled => Reply::Interrupt,
        }
    }

    fn obstacle(&self, env: &Env, run: Run) -> Option<String> {
        let own_provider = setting(env, "model_provider").is_some_and(|name| name != "openai");
        (!own_provider && !run(&["login", "status"]).0).then(|| "it has no login".into())
    }

    fn trusts(&self, env: &Env, cwd: &Path) -> bool {
        let Ok(config) = config(env) else { return false };
        let level = |folder: &Path| {
            config.get("projects")?.get(folder.to_str()?)?.get("trust_level")?.as_str()
        };
        level(cwd).or_else(|| level(&Checkout::around(cwd)?.root)) == Some("trusted")
    }

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()> {
        rewrite(&config_file(env), || {
            let mut config = config(env)?;
            let mut table = toml_edit::Table::new();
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
            Ok(Some(config.to_string()))
        })
    }
}
