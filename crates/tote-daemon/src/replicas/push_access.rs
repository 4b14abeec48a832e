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
use crate::protocol;

const PUSH_WAIT: Duration = Duration::from_secs(15);
/// How ssh, curl and our own deadline say that no key would help.
const OUT_OF_REACH: [&str; 6] = [
    "timed out",
    "Could not resolve",
    "Connection refused",
    "unreachable",
    "Failed to connect",
    "no answer",
];

/// None if `folder` has no remote, or the machine cannot say.
pub(crate) async fn push_access(
    far: Client,
    machine: Name,
    folder: String,
    far_folder: Option<String>,
) -> Option<Finding> {
    let Remote(url) = blocking(move || Ok(Remote::of(Path::new(&folder)))).await.ok()??;
    let refusal = far.call(&protocol::TryPush { url: url.clone(), cwd: far_folder }).await.ok()?;
    let subject = "remote".into();
    let Some(refusal) = refusal else {
        return Some(Finding {
            subject,
            health: Health::Ok,
            detail: format!("{machine} can push to {url}"),
            fix: None,
            versions: Default::default(),
            lacks_program: false,
        });
    };
    let fix = if OUT_OF_REACH.iter().any(|words| refusal.contains(words)) {
        "check that machine's network, its firewall and its proxy"
    } else if url.starts_with("http") {
        "sign git in there, as with `gh auth login` or a credential helper"
    } else if url.contains(':') && !url.starts_with("file:") {
        "make a key there with `ssh-keygen`, add it to the repository as a deploy key that may \
         write, and run `git fetch` there once"
    } else {
        "that path is on this machine"
    };
    Some(Finding {
        subject,
        health: Health::Absent,
        detail: format!("{machine} cannot push to {url} ({})", brief(&refusal, 150)),
        fix: Some(format!("{fix}; or push from here, after `tote sync` or a move home")),
        versions: Default::default(),
        lacks_program: false,
    })
}

pub(crate) async fn try_push(here: &Here, step: protocol::TryPush) -> Result<Option<String>> {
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
        return Ok(Some("no answer within 15 s".into()));
    };
    let output = output.context("git")?;
    let said = String::from_utf8_lossy(&output.stderr);
    Ok((!output.status.success())
        .then(|| said.lines().find(|line| !line.starts_with("Warning")).unwrap_or_default().into()))
}
