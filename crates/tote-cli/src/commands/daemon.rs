use std::time::Duration;

use clap::Subcommand;
use serde_json::json;
use tote_daemon::Start;
use tote_rpc::api::{DaemonStatus, Shutdown};
use tote_rpc::{Context, Result};

use crate::connection::{Tote, patiently};
use crate::output::{Stream, json_line, say};

const STOP_WAIT: Duration = Duration::from_secs(40);

/// The background process, which any command starts when it is needed
#[derive(Subcommand)]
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
    /// Stop it and start it again, as after an upgrade
    #[command(after_help = "Example:\n  tote daemon restart")]
    Restart,
    /// Say whether it runs, without starting it
    #[command(after_help = "Example:\n  tote daemon status --json")]
    Status,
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
            Daemon::Restart => {
                stop(tote).await?;
                tote.call(&DaemonStatus {}).await?;
                status(tote).await
            }
            Daemon::Status => status(tote).await,
        }
    }
}

async fn serve(tote: &Tote, start: Start, detach: bool) -> Result<()> {
    if detach {
        rustix::process::setsid().context("leaving the terminal")?;
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    tote_daemon::run(tote.home.clone(), start).await.inspect_err(|error| {
        // For the command that started us.
        detach.then(|| Stream::Out.raw(&json_line(error)));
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
            "The daemon is running: tote {}, pid {}, socket {}",
            daemon.version, daemon.pid, daemon.socket
        ))
    })
}
