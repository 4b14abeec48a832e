//! Whether another machine could push a chat's work. SECRETS-STAY: no key is lent to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tote_core::Name;
use tote_core::scene::brief;
use tote_folder::Remote;
use tote_rpc::api::{Finding, Health};
use tote_rpc::{Client, Context, Result};

use super::words::folder_error;
use crate::blocking;
use crate::chats::Here;
use crate::protocol::{self, PushTrial};

const PUSH_WAIT: Duration = Duration::from_secs(15);
const SUBJECT: &str = "remote";
/// How ssh and curl say that no key would help. git has one exit status for all its failures.
const OUT_OF_REACH: [&str; 5] =
    ["timed out", "Could not resolve", "Connection refused", "unreachable", "Failed to connect"];

/// None if `folder` has no remote, or the machine cannot say.
pub(crate) async fn push_access(
    far: Client,
    machine: Name,
    folder: String,
    far_folder: Option<String>,
) -> Option<Finding> {
    let Remote(url) = blocking(move || Ok(Remote::of(Path::new(&folder)))).await.ok()??;
    let trial = far.call(&protocol::TryPush { url: url.clone(), cwd: far_folder }).await.ok()?;
    let (why, is_out_of_reach) = match &trial {
        PushTrial::Accepted => {
            return Some(Finding::fine(SUBJECT, format!("{machine} can push to {url}")));
        }
        PushTrial::Unanswered => (format!("no answer within {} s", PUSH_WAIT.as_secs()), true),
        PushTrial::Failed(said) => {
            (brief(said, 150), OUT_OF_REACH.iter().any(|words| said.contains(words)))
        }
    };
    let fix = if is_out_of_reach {
        "check that machine's network, its firewall and its proxy"
    } else if url.starts_with("http") {
        "sign git in there, as with `gh auth login` or a credential helper"
    } else if url.contains(':') && !url.starts_with("file:") {
        "make a key there with `ssh-keygen`, add it to the repository as a deploy key that may \
         write, and run `git fetch` there once"
    } else {
        "that path is on this machine"
    };
    Some(Finding::problem(
        SUBJECT,
        Health::Absent,
        format!("{machine} cannot push to {url} ({why})"),
        format!("{fix}; or push from here, after `tote sync` or a move home"),
    ))
}

pub(crate) async fn try_push(here: &Here, step: protocol::TryPush) -> Result<PushTrial> {
    let scratch = tempfile::tempdir().context("a temporary folder")?;
    let path = scratch.path().to_owned();
    let folder = step.cwd.map(PathBuf::from).filter(|cwd| cwd.is_dir());
    let trial = move || Remote(step.url).trial_push(folder.as_deref(), &path).map_err(folder_error);
    let mut command = tokio::process::Command::from(blocking(trial).await?);
    // As the agent would have them: its PATH for helpers, and its ssh agent.
    let own: Vec<_> = command
        .as_std()
        .get_envs()
        .filter(|(_, value)| value.is_some())
        .map(|(name, _)| name.to_owned())
        .collect();
    let env = here.env().await;
    let env = env.iter().filter(|(name, _)| !own.contains(&name.into()));
    let Ok(output) =
        tokio::time::timeout(PUSH_WAIT, command.envs(env).kill_on_drop(true).output()).await
    else {
        return Ok(PushTrial::Unanswered);
    };
    let output = output.context("git")?;
    if output.status.success() {
        return Ok(PushTrial::Accepted);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let first = said.lines().find(|line| !line.starts_with("Warning"));
    Ok(PushTrial::Failed(first.unwrap_or_default().into()))
}
