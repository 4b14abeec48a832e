//! One run of a set-up's command: with no terminal, within limits, and leaving nothing behind.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tote_agents::env::{self, Env};
use tote_agents::{Checkout, Tree};
use tote_folder::needs::{FOLDER_VARIABLES, MAIN_CHECKOUT_VARIABLES, stand_in_for_main_checkout};
use tote_rpc::{Context, Result};

use super::{Readiness, Setup};
use crate::chats::Here;
use crate::{blocking, random_id};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const KEPT_BYTES: usize = 4 << 10;
const KEPT_LINES: usize = 15;
/// Something that it has left running may keep its output open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Exited(ExitStatus),
    TooSlow(Duration),
    TooLoud,
    Unwanted,
}

impl End {
    pub(super) fn problem(self) -> Option<String> {
        Some(match self {
            End::Exited(status) if status.success() => return None,
            End::Exited(status) => format!("failed ({status})"),
            End::TooSlow(limit) => format!(
                "was ended after {}, which is `receive.setup_timeout`",
                humantime::format_duration(limit)
            ),
            End::TooLoud => format!("was ended after {} MiB of output", MAX_OUTPUT_BYTES >> 20),
            End::Unwanted => "was interrupted".into(),
        })
    }
}

pub(super) async fn run(
    here: &Here,
    setup: &Setup,
    env: Env,
    report: &watch::Sender<Readiness>,
    unwanted: &mut oneshot::Receiver<()>,
) -> Result<End> {
    let env = with_places(here, setup, env).await?;
    let limit = here.config.get().receive.setup_timeout;
    let marker = here.record_launch(&random_id()).await?;
    let running = async {
        let (mut child, mut output) = spawn(setup, marker.on(env)).context("the shell")?;
        let mut reading = std::pin::pin!(read(&mut output, report).fuse());
        let end = tokio::select! {
            status = child.wait() => End::Exited(status.context("the shell")?),
            Err(end) = &mut reading => end,
            () = tokio::time::sleep(limit) => End::TooSlow(limit),
            _ = unwanted => End::Unwanted,
        };
        if !reading.is_terminated() {
            let _ = tokio::time::timeout(LAST_OUTPUT_WAIT, reading).await;
        }
        Ok(end)
    };
    let end = running.await;
    Tree::new(marker.clone(), None).end().await;
    here.forget_launch(marker).await;
    end
}

/// With the variables that other tools give their set-up scripts.
async fn with_places(here: &Here, setup: &Setup, mut env: Env) -> Result<Env> {
    let root = setup.root.clone();
    let records = here.records(&setup.root);
    let main = blocking(move || match Checkout::around(&root).filter(Checkout::is_linked) {
        Some(checkout) => Ok(checkout.main),
        None => stand_in_for_main_checkout(&records).context("the folder's records"),
    });
    for (names, place) in
        [(&MAIN_CHECKOUT_VARIABLES[..], &main.await?), (&FOLDER_VARIABLES, &setup.root)]
    {
        env.extend(names.iter().map(|name| (name.to_string(), place.display().to_string())));
    }
    env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
    Ok(env)
}

fn spawn(setup: &Setup, env: Env) -> std::io::Result<(Child, pipe::Receiver)> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = Command::new(env::find("bash", &env).unwrap_or("/bin/sh".into()));
    command.args(["-c", "--", &setup.command]).env_clear().envs(env).current_dir(&setup.dir);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    Ok((command.spawn()?, pipe::Receiver::from_owned_fd(reader.into())?))
}

/// Reports its last lines as they come.
async fn read(output: &mut pipe::Receiver, report: &watch::Sender<Readiness>) -> Result<(), End> {
    let mut buffer = vec![0; 64 << 10];
    let mut kept = Vec::new();
    let mut total = 0;
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
        report.send_modify(|readiness| readiness.last_lines = last_lines(&kept));
        total += count as u64;
        if total > MAX_OUTPUT_BYTES {
            return Err(End::TooLoud);
        }
    }
    Ok(())
}

/// A progress bar draws each of its states after a carriage return.
fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines =
        text.lines().filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
    let mut last: Vec<&str> = lines.rev().take(KEPT_LINES).collect();
    last.reverse();
    last.join("\n")
}
