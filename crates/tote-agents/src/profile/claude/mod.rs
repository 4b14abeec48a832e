//! Claude Code keeps `projects/<folder>/<id>.jsonl`, and beside it `<id>/` for subagents and large
//! tool results.

mod question;
mod rules;
mod ui;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::{Value, json};
use tote_core::chat::{Cause, Failure};
use tote_core::{Host, SessionId, Usage};

use super::shared_file::read_json;
use super::{
    Asking, Basics, Place, Profile, Run, Tested, children, file_name, keys, newest, store,
    temporary_folder, text, with_session,
};
use crate::Checkout;
use crate::env::{self, Env};
use crate::meter::Spent;
use crate::past::Setup;
use crate::platform::IS_MACOS;
use crate::rules::{Additions, Gathering, Site, merge};
use crate::signal::{Signal, Tool, inside, string, sum_of, text_of};
use crate::vault::{Content, SideFolder, files_below};

pub(super) struct Claude;

fn home(env: &Env) -> PathBuf {
    store(env, "CLAUDE_CONFIG_DIR", ".claude")
}

fn projects(place: Place) -> PathBuf {
    home(place.env).join("projects")
}

/// Its settings for `cwd`, from those that win on.
fn settings(env: &Env, cwd: &Path) -> [Value; 3] {
    let project = |name| cwd.join(".claude").join(name);
    [project("settings.local.json"), project("settings.json"), home(env).join("settings.json")]
        .map(|path| read_json(&path))
}

/// It resumes from any project's folder, and prefers that of the cwd.
fn main_file(place: Place) -> Option<PathBuf> {
    let name = format!("{}.jsonl", place.session);
    let here = Claude.session_path(place, &name).filter(|path| path.exists());
    here.or_else(|| newest(children(&projects(place)).map(|project| project.join(&name))))
}

/// All worktrees of a repository share one.
fn memory_folder(place: Place) -> PathBuf {
    // Only the user's own settings, since a project's come from the other machine.
    let own = read_json(&home(place.env).join("settings.json"));
    let chosen = text(&own["autoMemoryDirectory"]).map(|path| env::expand(&path, place.env));
    let project = Checkout::around(place.cwd).map_or(place.cwd.into(), |checkout| checkout.main);
    let usual = || projects(place).join(project_name(&project)).join("memory");
    chosen.map_or_else(usual, |path| path.components().collect())
}

/// For the session's scratchpad and the output of its jobs.
fn scratch_folder(place: Place) -> PathBuf {
    let chosen = place.env.get("CLAUDE_CODE_TMPDIR").map(PathBuf::from);
    let own = format!("claude-{}", rustix::process::getuid().as_raw());
    // Its build for macOS pays no heed to TMPDIR.
    let usual = (!IS_MACOS).then(|| temporary_folder(place.env));
    let tops = chosen.into_iter().chain(usual).chain(["/tmp".into()]);
    let tops: Vec<PathBuf> = tops.map(|top| top.canonicalize().unwrap_or(top).join(&own)).collect();
    let used = tops
        .iter()
        .flat_map(|top| children(top))
        .map(|project| project.join(place.session.as_str()));
    newest(used)
        .unwrap_or_else(|| tops[0].join(project_name(place.cwd)).join(place.session.as_str()))
}

impl Profile for Claude {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["claude-agent-acp"],
            packages: &["@agentclientprotocol/claude-agent-acp"],
            login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
            sign_in: &["claude", "auth", "login"],
            install_scripts: &["@anthropic-ai/claude-code"],
            store: ".claude",
            store_variables: &["CLAUDE_CONFIG_DIR"],
            personal: &[
                ".claude/CLAUDE.md",
                ".claude/skills",
                ".claude/commands",
                ".claude/agents",
                ".claude/rules",
                ".claude/output-styles",
            ],
            read_above: &["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md"],
            in_project: &[".claude", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md"],
            runs_unasked: &[".claude/settings", ".claude/hooks", ".claude/plugin", ".mcp.json"],
            session_markers: &[
                "CLAUDECODE",
                "CLAUDE_CODE_CHILD_SESSION",
                "CLAUDE_CODE_ENTRYPOINT",
                "CLAUDE_CODE_SESSION_ID",
                "CLAUDE_CODE_SSE_PORT",
            ],
            asking: Asking::InMode("default"),
            starts_early: true,
            counts_tokens: true,
            knows_prices: true,
            tested: &[
                Tested { program: "claude", version: "2.1.358", hosts: &[Host::Terminal] },
                Tested { program: "claude-agent-acp", version: "0.101.0", hosts: &[Host::Acp] },
            ],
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

    fn named_mode(&self, env: &Env, cwd: &Path, _: Host) -> Option<String> {
        settings(env, cwd).iter().find_map(|settings| text(&settings["permissions"]["defaultMode"]))
    }

    fn memories(&self, home: &Path, far_home: &Path) -> Vec<(PathBuf, PathBuf)> {
        let near = project_name(home) + "-";
        let far = project_name(far_home);
        let placed = children(&home.join(".claude/projects")).filter_map(|project| {
            let rest = file_name(&project).strip_prefix(&near)?;
            Some((project.join("memory"), format!(".claude/projects/{far}-{rest}/memory").into()))
        });
        placed.collect()
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let id = place.session.as_str();
        let name = format!("{}.jsonl", place.session);
        let Some(main) = main_file(place) else { return Vec::new() };
        let beside = files_below(&main.with_file_name(id)).into_iter();
        beside.map(|(name, path)| (format!("{id}/{name}"), path)).chain([(name, main)]).collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let rest = name.strip_prefix(place.session.as_str())?;
        (rest == ".jsonl" || rest.starts_with('/'))
            .then(|| projects(place).join(project_name(place.cwd)).join(name))
    }

    fn side_folders(&self, place: Place) -> Vec<SideFolder> {
        let id = place.session.as_str();
        let store = home(place.env);
        let beside = projects(place).join(project_name(place.cwd)).join(id);
        let own = ["tasks", "file-history", "image-cache"]
            .map(|name| SideFolder::own(name, store.join(name).join(id)));
        let others = [
            SideFolder::path("beside", beside),
            // A rewind restores a file only to the folder that it was in.
            SideFolder::bookkeeping("edited", r#""realParentDir":""#, place.cwd.into()),
            SideFolder::outputs("scratch", scratch_folder(place), ""),
            SideFolder::plans(store.join("plans")),
            SideFolder::memory(memory_folder(place)),
        ];
        own.into_iter().chain(others).collect()
    }

    /// A session that has entered a worktree goes back into it on resume. After a move that is the
    /// other machine's, so the session is told that it has left it.
    fn before_resume(&self, place: Place) -> io::Result<()> {
        let Some(main) = main_file(place) else { return Ok(()) };
        let mut state = Value::Null;
        let mut ends_a_line = true;
        for piece in Content::verbatim(main.clone()).pieces()? {
            let piece = piece?;
            let mut lines = piece.rsplit_str("\n");
            if let Some(line) = lines.find(|line| line.starts_with(br#"{"type":"worktree-state""#))
            {
                state = serde_json::from_slice(line).unwrap_or_default();
            }
            ends_a_line = piece.ends_with(b"\n");
        }
        let Some(worktree) = state["worktreeSession"]["worktreePath"].as_str() else {
            return Ok(());
        };
        if Checkout::around(place.cwd)
            .is_some_and(|here| here.is_linked() && here.root == Path::new(worktree))
        {
            return Ok(());
        }
        let left =
            json!({"type": "worktree-state", "worktreeSession": null, "sessionId": place.session});
        let gap = if ends_a_line { "" } else { "\n" };
        File::options().append(true).open(main)?.write_all(format!("{gap}{left}\n").as_bytes())
    }

    fn mode_obstacle(&self, env: &Env, mode: Option<&str>, _: Run) -> Option<Failure> {
        let is_root = rustix::process::geteuid().is_root() && !env.contains_key("IS_SANDBOX");
        (is_root && mode == Some("bypassPermissions")).then(|| {
            let problem = "Claude Code refuses the mode bypassPermissions on a root account";
            Failure::new(Cause::Refused, problem).hint(
                "reach that machine as another user, or run `tote set CHAT --mode acceptEdits` \
                 and move with --policy all",
            )
        })
    }

    /// Only the `Stop` hook is told of timers. This one repeats its event, which the SDK passes on.
    fn session_meta(&self, additions: &Additions) -> Value {
        let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": "cat >&2"}]}]});
        let news =
            ["api_retry", "background_tasks_changed", "session_state_changed", "hook_response"]
                .map(|subtype| json!({"type": "system", "subtype": subtype}));
        let wanted = [&news[..], &[json!({"type": "result"})]].concat();
        let mut options = rules::sdk_options(additions);
        merge(&mut options, json!({"includeHookEvents": true, "settings": {"hooks": hooks}}));
        json!({"claudeCode": {"options": options, "emitRawSDKMessages": wanted}})
    }

    /// Those of its Agent tool, and those of a workflow's agents.
    fn subagent_worktrees(&self) -> &'static [&'static str] {
        &[".claude/worktrees/agent-*", ".claude/worktrees/wf[-_]*"]
    }

    fn declares_jobs(&self) -> bool {
        true
    }

    /// It lists a session under its last prompt that does not begin with a tag.
    fn aside_mark(&self) -> &'static str {
        "<aside /> "
    }

    /// Only the totals that it writes as it exits have the requests for titles and summaries.
    fn spent(&self, entry: &Value) -> Option<Spent> {
        if entry["type"] == "cost-state" {
            let of_a_model = |counts: &Value| Usage {
                input_tokens: sum_of(counts, &["inputTokens", "cacheCreationInputTokens"]),
                cached_tokens: counts["cacheReadInputTokens"].as_u64(),
                output_tokens: counts["outputTokens"].as_u64(),
                cost_usd: None,
            };
            let cost = Usage::costing(entry["totalCostUSD"].as_f64()?);
            let models = entry["modelUsage"].as_object()?.values().map(of_a_model);
            return Some(Spent::SoFar(models.fold(cost, |sum, model| sum + model)));
        }
        let counts = entry.pointer("/message/usage").filter(|_| entry["type"] == "assistant")?;
        let usage = Usage {
            input_tokens: sum_of(counts, &["input_tokens", "cache_creation_input_tokens"]),
            cached_tokens: sum_of(counts, &["cache_read_input_tokens"]),
            output_tokens: counts["output_tokens"].as_u64(),
            cost_usd: None,
        };
        Some(Spent::Reply(text(&entry["message"]["id"])?, usage))
    }

    fn setup(&self, entry: &Value) -> Setup {
        let replied = text(&entry["message"]["model"]).filter(|model| model != "<synthetic>");
        // `/model` changes its own setting, which then holds.
        let said = entry["message"]["content"].as_str().unwrap_or_default();
        let model =
            replied.or(said.starts_with("<local-command-stdout>Set model").then(String::new));
        Setup {
            cwd: text(&entry["cwd"]),
            moved_to: text(&entry["relocatedCwd"]),
            model,
            mode: text(&entry["permissionMode"]),
        }
    }

    fn began_in_a_host(&self, _: &Env, header: &Value) -> bool {
        header["entrypoint"] == "sdk-ts"
    }

    /// It files a session that enters a worktree under that worktree.
    fn candidates(&self, env: &Env, cwd: &Path) -> Vec<(SessionId, PathBuf)> {
        let own = project_name(cwd);
        let worktrees = project_name(&cwd.join(".claude/worktrees"));
        let is_near = |project: &PathBuf| {
            file_name(project) == own || file_name(project).starts_with(&worktrees)
        };
        let projects = children(&home(env).join("projects")).filter(is_near);
        projects.flat_map(|project| children(&project)).filter_map(with_session).collect()
    }

    /// Several folders can have one name, so the repository has to match too.
    fn was_held_in(&self, cwd: &Path, file: &Path, began_in: &Path) -> bool {
        let [here, there] = [cwd, began_in].map(Checkout::around);
        let is_sibling = here.zip(there).is_some_and(|(a, b)| a.main == b.main && a.root != b.root);
        let filed_here =
            file.parent().is_some_and(|project| file_name(project) == project_name(cwd));
        began_in == cwd || (is_sibling && (filed_here || began_in.starts_with(cwd)))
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
        let message = &entry["message"];
        let mut signals = Vec::new();
        let text = text_of(&message["content"]);
        match entry["type"].as_str() {
            _ if ["isSidechain", "isMeta", "isCompactSummary"]
                .iter()
                .any(|key| entry[key] == true) =>
            {
                return signals;
            }
            Some("queue-operation") if entry["operation"] == "enqueue" => {
                let notice = entry["content"].as_str().filter(|text| text.contains("<status>"));
                let job = notice.and_then(|text| inside(text, "task-id"));
                signals.extend(job.map(|id| Signal::JobEnded(id.into())));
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
            Some("user") if text.starts_with("<bash-input>") => signals.extend(
                inside(&text, "bash-input")
                    .map(|command| Signal::ShellCommand(command.trim().into())),
            ),
            // By Ctrl-B, or for taking too long.
            Some("user")
                if text.starts_with("<bash-stdout>Command ") && text.contains("background") =>
            {
                let id = text
                    .split_once("ID: ")
                    .and_then(|(_, rest)| rest.split(|c: char| !c.is_alphanumeric()).next());
                signals.extend(id.map(|id| Signal::JobBegan(id.into())))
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

/// Onboarding and trust are kept here, not with the settings.
fn state_file(env: &Env) -> PathBuf {
    store(env, "CLAUDE_CONFIG_DIR", "").join(".claude.json")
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
