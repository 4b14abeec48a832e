use std::io::IsTerminal;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use tote_core::{Event, Host, Status};
use tote_rpc::api::{self, ChatView, HERE, Route};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::follow::{Tail, records};
use crate::output::say;

/// For the daemon to notice that a pane has ended.
const SETTLE_WAIT: Duration = Duration::from_secs(1);

/// Open a terminal chat's own UI, wherever it runs; on any other chat, follow its transcript
#[derive(Args)]
#[command(after_help = "Example:\n  tote attach parser\n\nCtrl-\\ detaches, and the chat goes on.")]
pub(crate) struct Attach {
    #[arg(value_parser = super::chat)]
    pub chat: String,
    /// Run by another machine's `attach`, which has the last word
    #[arg(long, hide = true)]
    pub quiet: bool,
}

impl Attach {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let mut chat = tote.call(&api::Show { chat: self.chat }).await?;
        if chat.host == Host::Acp {
            return super::inspect::Log { chat: chat.id.to_string(), after: 0, follow: true }
                .run(tote)
                .await;
        } else if !std::io::stdin().is_terminal() {
            return Err(Code::Usage
                .error("attaching needs a terminal")
                .hint(format!("`tote log {} --follow` needs none", chat.name)));
        }
        let end =
            api::Log { chat: chat.id.to_string(), after: u64::MAX, wait: false, status: None };
        let seen = tote.call(&end).await?.last_seq;
        loop {
            // Only an agent on this machine may have this shell's environment, and the daemon sees to that.
            chat = tote
                .call(&api::Wake {
                    chat: chat.id.to_string(),
                    env: super::env().filter(|_| !self.quiet),
                })
                .await?;
            if chat.tmux.is_none() {
                return Err(Code::Failed.error(
                    last_warning(tote, &chat, seen)
                        .await
                        .unwrap_or("the agent did not start".into()),
                ));
            }
            let status = viewer(tote, &chat).await?.status().context("running tmux or ssh")?;
            if self.quiet {
                return Ok(());
            }
            let after = settled(tote, &chat, status.success()).await?;
            if after.machine != chat.machine || (after.tmux.is_some() && after.pid != chat.pid) {
                say(format_args!("Following {} to {}.", after.name, after.machine));
                continue;
            }
            if after.tmux.is_none()
                && let Some(warning) = last_warning(tote, &after, seen).await
            {
                crate::output::warn(warning);
            }
            let state = if after.tmux.is_some() { "goes on" } else { "is closed" };
            say(format_args!("{0} {state}. `tote attach {0}` returns to it.", after.name));
            return Ok(());
        }
    }
}

/// What the agent printed as it died has gone with its pane.
async fn last_warning(tote: &Tote, chat: &ChatView, after: u64) -> Option<String> {
    let page = Tail::new(tote, chat.id.clone(), after).page().await.ok()?;
    let warnings = records(&page).filter_map(|record| {
        if let Event::Warning { text } = record.event { Some(text) } else { None }
    });
    warnings.last()
}

async fn viewer(tote: &Tote, chat: &ChatView) -> Result<Command> {
    if let Some(pane) = chat.tmux.as_ref().filter(|_| chat.machine == HERE) {
        let mut tmux = Command::new("tmux");
        // Without TMUX it attaches from inside the user's own tmux too.
        tmux.args(["-u", "-N", "-S", &pane.socket, "attach", "-t", &pane.pane]).env_remove("TMUX");
        return Ok(tmux);
    }
    let machines = tote.call(&api::MachineList {}).await?;
    let Some(Route::Ssh { target, options }) = machines
        .into_iter()
        .find(|machine| machine.name.as_str() == chat.machine)
        .map(|machine| machine.route)
    else {
        return Err(Code::Usage
            .error(format!("{} is not reached over ssh", chat.machine))
            .hint(format!("run `tote attach {}` there", chat.name)));
    };
    let mut ssh = Command::new("ssh");
    ssh.args(options).args([
        "-t",
        "-oRemoteCommand=none",
        "--",
        &target,
        &tote_daemon::remote_command(&format!("attach --quiet {}", chat.id)),
    ]);
    Ok(ssh)
}

/// The chat once any move that ended its pane is over.
async fn settled(tote: &Tote, chat: &ChatView, detached: bool) -> Result<ChatView> {
    let mut tail = Tail::new(tote, chat.id.clone(), u64::MAX);
    let mut page = tail.page().await?;
    loop {
        tail.after = page.last_seq;
        page = match page.chat.status {
            Status::Moving => tail.next().await?,
            _ if detached || page.chat.tmux.is_none() || page.chat.pid != chat.pid => {
                return Ok(page.chat);
            }
            _ => tokio::time::timeout(SETTLE_WAIT, tail.next()).await.unwrap_or_else(|_| {
                Err(Code::Failed.error("lost the connection to the chat's pane"))
            })?,
        };
    }
}
