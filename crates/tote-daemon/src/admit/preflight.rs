//! MOVED-MEANS-WORKING: before the cut, the target starts the agent's own UI as the chat will have
//! it.
//!
//! A folder that is new here, or not trusted yet, cannot serve for that, since nothing may change
//! before the chat lands. A stand-in with the folder's agent settings takes its place.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tote_agents::{Agent, Launch, Open};
use tote_core::Settings;
use tote_replica::Receiver;
use tote_rpc::{Code, Context, Error, Result};

use super::target::Target;
use crate::blocking;

const MAX_FILES_COPIED: usize = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) async fn check_ui(
    target: &Target,
    settings: &Settings,
    turn: &tokio::sync::Mutex<()>,
) -> Result<()> {
    let here = &target.slot.here;
    let agent = &target.agent;
    let env = &target.env;
    let is_trusted = {
        let agent = agent.clone();
        let env = env.clone();
        let places = [Some(target.cwd.clone()), target.worktree_of.clone()];
        blocking(move || Ok(places.iter().flatten().any(|folder| agent.trusts(&env, folder))))
            .await?
    };
    let will_be_trusted = is_trusted || target.brings_trust();

    let _one_at_a_time = turn.lock().await;
    let cwd = match target.cwd.is_dir() && is_trusted == will_be_trusted {
        true => target.cwd.clone(),
        false => stand_in(target, will_be_trusted).await?,
    };
    // Rules that name the folder must name the one that the UI is tried in.
    let tried = Settings { cwd: cwd.to_string_lossy().into(), ..settings.clone() };
    let additions = here.additions(&target.slot.id, agent, env, &tried).await?;
    let marker = here.record_launch(&target.slot.id).await?;
    let launch = Launch {
        additions,
        ..here.launch(&target.slot.id, agent, env, cwd.clone(), marker.clone())
    };
    let open =
        Open { cwd: cwd.clone(), model: tried.model, mode: target.mode(), ..Open::default() };
    let verdict =
        tote_agents::preflight(launch, here.pane_dir(&marker), open, &target.flags()).await;
    here.forget_launch(marker).await;
    verdict.map_err(|failure| refusal(target, &cwd, failure.into()))
}

fn refusal(target: &Target, tried_in: &Path, error: Error) -> Error {
    let machine = target.name();
    let agent = &target.agent.name;
    let screen = error.message.replace(&*tried_in.to_string_lossy(), &target.cwd.to_string_lossy());
    let withheld = target.terms.offer.trusted && !target.brings_trust();
    let trust =
        if withheld { "--trust brings the agent's trust in the folder along; else " } else { "" };
    let way_on = match target.terms.for_standby {
        true => "then run `tote standby` again; with --anyway a takeover waits at that screen",
        false => "or move with --anyway and answer it in `tote attach`",
    };
    Code::Refused
        .error(format!("on {machine}, {screen}"))
        .hint(format!("{trust}run `{agent}` there once and answer it, {way_on}"))
}

/// Always the same folder, so that the agent's settings gain one trusted folder and no more.
async fn stand_in(target: &Target, trusted: bool) -> Result<PathBuf> {
    let lobby =
        target.slot.here.home.state.join(if trusted { "trusted-lobby" } else { "untrusted-lobby" });
    let being_built =
        |receiver: &Receiver| Some(receiver.staged().folder.as_ref()?.root().to_owned());
    let staged = target.receiver.as_ref().and_then(being_built);
    let root = staged.unwrap_or(target.root.clone());
    let inner = root.join(&target.terms.offer.within);
    let agent = target.agent.clone();
    let env = target.env.clone();
    blocking(move || {
        let furnish = || {
            let _ = fs::remove_dir_all(&lobby);
            fs::create_dir_all(&lobby)?;
            if root.join(".git").exists() {
                Command::new("git")
                    .args(["init", "--quiet"])
                    .current_dir(&lobby)
                    .env_clear()
                    .envs(&env)
                    .output()?;
            }
            [&root, &inner].iter().try_for_each(|folder| copy_settings(folder, &lobby))?;
            let lobby = lobby.canonicalize()?;
            if trusted { agent.trust(&env, &lobby).map(|()| lobby) } else { Ok(lobby) }
        };
        furnish().context("making a folder to try the agent's UI in")
    })
    .await
}

fn copy_settings(from: &Path, to: &Path) -> io::Result<()> {
    let below = |name: &str| {
        let all = walkdir::WalkDir::new(from.join(name)).follow_root_links(false).into_iter();
        all.filter_entry(|entry| entry.file_name() != "worktrees").flatten()
    };
    let is_small = |meta: fs::Metadata| meta.is_file() && meta.len() <= MAX_FILE_BYTES;
    let files = Agent::project_settings()
        .flat_map(below)
        .filter(|entry| entry.metadata().is_ok_and(is_small));
    for file in files.take(MAX_FILES_COPIED) {
        let copy = to.join(file.path().strip_prefix(from).map_err(io::Error::other)?);
        fs::create_dir_all(copy.with_file_name(""))?;
        fs::copy(file.path(), copy)?;
    }
    Ok(())
}
