use std::time::Duration;

use clap::Subcommand;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tote_agents::env;
use tote_daemon::{Start, platform};
use tote_rpc::api::{DaemonStatus, Restart, Shutdown};
use tote_rpc::{Code, Context, Result};

use crate::connection::{Tote, patiently};
use crate::output::{Stream, json_line, say, warn};

const STOP_WAIT: Duration = Duration::from_secs(40);

const SUCCESSOR_WAIT: Duration = Duration::from_secs(5);

/// The background process, which any command starts when it is needed
#[derive(Subcommand)]
#[command(after_help = "Example:\n  tote daemon status")]
pub(crate) enum Daemon {
    /// Run it in the foreground
    #[command(after_help = "Example:\n  tote daemon run")]
    Run {
        /// Take the agents' environment from the login shell, as a service should
        #[arg(long)]
        unattended: bool,
        #[arg(long, hide = true)]
        detach: bool,
    },
    /// Stop it; turns that this cuts go on at its next start
    #[command(after_help = "Example:\n  tote daemon stop")]
    Stop,
    /// Start it afresh, as after an upgrade; agents and their turns are not disturbed
    #[command(after_help = "Example:\n  tote daemon restart")]
    Restart {
        /// Take the agents' environment from the login shell, as is done over ssh
        #[arg(long)]
        unattended: bool,
    },
    /// Say whether it runs, without starting it
    #[command(after_help = "Example:\n  tote daemon status --json")]
    Status,
    /// Have systemd or launchd start it, so that cut turns go on after a reboot
    #[command(after_help = "Example:\n  tote daemon install")]
    Install,
}

impl Daemon {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        match self {
            Daemon::Run { unattended, detach } => {
                serve(tote, if unattended { Start::Unattended } else { Start::FromShell }, detach)
                    .await
            }
            Daemon::Stop => {
                let stopped = stop(tote).await?;
                tote.report(json!({"stopped": stopped}), |_| {
                    say(if stopped { "Stopped the daemon." } else { "The daemon was not running." })
                })
            }
            Daemon::Restart { unattended } => {
                // Over ssh, this shell has none of what the user's login gives an agent.
                restart(tote, unattended || env::is_over_ssh()).await?;
                status(tote).await
            }
            Daemon::Status => status(tote).await,
            Daemon::Install => {
                let (file, advice) = platform::install_service(&tote.home, &super::program()?)?;
                tote.report(json!({"installed": file.to_string_lossy(), "advice": advice}), |_| {
                    if let Some(advice) = advice {
                        warn(advice);
                    }
                    say(format_args!(
                        "Installed {}. The daemon now starts by itself after a reboot.",
                        file.display()
                    ));
                })
            }
        }
    }
}

async fn restart(tote: &Tote, unattended: bool) -> Result<()> {
    let start = if unattended { Start::Unattended } else { Start::FromShell };
    let Some(old) = tote.running().await? else { return tote.start(start).await.map(drop) };
    let program = super::program()?.to_string_lossy().into();
    match old.call(&Restart { program, env: env::current(), unattended }).await {
        Err(error) if error.code != Code::Unreachable => return Err(error),
        Ok(()) | Err(_) => {}
    }
    let hint = format!("see {}", tote.home.log().display());
    patiently(Some(STOP_WAIT), &hint, async { Ok(old.closed().await) }).await?;
    // If it does not come, starting one says why.
    await_successor(tote).await;
    tote.start(start).await.map(drop)
}

pub(super) async fn await_successor(tote: &Tote) {
    let successor = async {
        while !answers(tote).await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = tokio::time::timeout(SUCCESSOR_WAIT, successor).await;
}

async fn answers(tote: &Tote) -> bool {
    let Ok(Some(daemon)) = tote.running().await else { return false };
    daemon.call(&DaemonStatus {}).await.is_ok()
}

async fn serve(tote: &Tote, start: Start, detach: bool) -> Result<()> {
    let mut inherited = Default::default();
    if detach {
        rustix::process::setsid().context("leaving the terminal")?;
        // `nohup` and `&` leave these ignored, which every agent and tool would inherit.
        // A handler is not inherited, and stays after its stream is dropped.
        for kind in [SignalKind::hangup(), SignalKind::quit()] {
            drop(signal(kind).context("signals")?);
        }
        inherited = serde_json::from_reader(std::io::stdin().lock()).unwrap_or_default();
    }
    // On a full disk, a complaint about the log would itself fail, and panic.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let build = crate::build_info::this_build().id;
    tote_daemon::run(build, tote.home.clone(), start, inherited).await.inspect_err(|error| {
        // For the command that started us.
        if detach {
            Stream::Out.raw(&json_line(error));
        }
    })
}

/// Returns once the daemon is gone. False if there was none.
pub(crate) async fn stop(tote: &Tote) -> Result<bool> {
    let Some(daemon) = tote.running().await? else { return Ok(false) };
    let stopping = async {
        let _ = daemon.call(&Shutdown {}).await;
        daemon.closed().await;
        Ok(true)
    };
    patiently(Some(STOP_WAIT), "it is still stopping its agents", stopping).await
}

async fn status(tote: &Tote) -> Result<()> {
    let Some(daemon) = tote.running().await? else {
        return tote.report(
            json!({"running": false, "pid": null, "socket": tote.home.socket().to_string_lossy()}),
            |_| say("The daemon is not running."),
        );
    };
    let daemon = daemon.call(&DaemonStatus {}).await?;
    let mut fields = json!(daemon);
    fields["running"] = true.into();
    tote.report(fields, |_| {
        say(format_args!(
            "The daemon is running: {}, pid {}, socket {}",
            daemon.build_words(),
            daemon.pid,
            daemon.socket
        ))
    })
}
