//! `doctor`'s checks of the programs that tote and the agents run.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use tote_agents::env::{self, Env};
use tote_rpc::api::{Finding, Health};

use crate::platform;

const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// Distributions' own packages are often too old, and this needs no root.
const INSTALL_NODE: &str =
    "install Node 22 or later, as with `nvm install 22`: https://nodejs.org/en/download";

struct Tool {
    program: &'static str,
    version_flag: &'static str,
    least: &'static str,
    needed_for: &'static str,
    /// If it is missing or too old. An agent that needs Node fails a check of its own.
    if_unfit: Health,
}

const TOOLS: [Tool; 3] = [
    Tool {
        program: "git",
        version_flag: "--version",
        // For `rev-list --filter-provided-objects`.
        least: "2.32",
        needed_for: "carrying a repository",
        if_unfit: Health::Broken,
    },
    Tool {
        program: "tmux",
        version_flag: "-V",
        least: "3.2",
        needed_for: "an agent's own UI",
        if_unfit: Health::Broken,
    },
    Tool {
        program: "node",
        version_flag: "--version",
        least: "22",
        needed_for: "an agent from npm",
        if_unfit: Health::Absent,
    },
];

pub(super) async fn check_all(env: &Env) -> Vec<Finding> {
    join_all(TOOLS.iter().map(|tool| check(tool, env))).await
}

async fn check(tool: &Tool, env: &Env) -> Finding {
    let Tool { program, least, needed_for, .. } = *tool;
    let fix = match program {
        "node" => INSTALL_NODE.into(),
        _ => {
            let has = |manager: &str| env::find(manager, env).is_some();
            format!("get {least} or later: {}", platform::install_line(&[program], has))
        }
    };
    let Some(path) = env::find(program, env) else {
        return Finding::problem(program, tool.if_unfit, format!("{needed_for} needs it"), fix);
    };
    let mut command = tokio::process::Command::new(&path);
    command.arg(tool.version_flag).env_clear().envs(env).stdin(Stdio::null()).kill_on_drop(true);
    let answer =
        tokio::time::timeout(ANSWER_WAIT, command.output()).await.ok().and_then(Result::ok);
    let Some(answer) = answer.filter(|answer| answer.status.success()) else {
        return Finding::problem(
            program,
            Health::Broken,
            format!("{} does not run", path.display()),
            fix,
        );
    };
    let said = String::from_utf8_lossy(&answer.stdout);
    let found = format!("{}, {}", path.display(), said.trim());
    match platform::is_at_least(&said, least) {
        true => Finding::fine(program, found),
        false => Finding::problem(
            program,
            tool.if_unfit,
            format!("{found}; {needed_for} needs {least}"),
            fix,
        ),
    }
}
