use std::io::IsTerminal;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use tote_core::{Event, Host, Status};
use tote_rpc::api::{self, ChatView, HERE, Route};
use tote_rpc::{Code, Context, Result};

use crate::connection::{Patient, Tote};
use crate::follow::Tail;
use crate::output::say;

/// For the daemon to notice that a pane has ended.
const SETTLE_WAIT: Duration = Duration::from_secs(1);

/// Open a terminal chat's own UI, wherever it runs; any other chat opens in the TUI
#[derive(Args)]
#[command(after_help = "Example:\n  tote attach parser\n\nCtrl-\\ detaches, and the chat goes on.")]
pub(crate) struct Attach {
    #[arg(value_parser = super::chat)]
    pub chat: String,
    /// Run by another machine's `attach`, which has the last word
    #[arg(long, hide = true)]
    pub quiet: bool,
}

pub(super) fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

/// The TUI, until the user quits. It steps aside for an agent's own UI, and comes back.
pub(super) async fn tui(tote: &Tote, chat: Option<ChatView>) -> Result<()> {
    tote.call(&api::DaemonStatus {}).await?;
    let mut start = tote_tui::Start {
        chat: chat.map(|chat| chat.id),
        cwd: super::this_folder()?,
        env: super::env(),
        problem: None,
    };
    while let Some(chat) = tote_tui::run(&Patient(tote), start.clone()).await? {
        start.chat = Some(chat.id.clone());
        start.problem = Attach { chat: String::new(), quiet: false }.own_ui(tote, chat).await.err();
    }
    Ok(())
}

impl Attach {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let chat = tote.call(&api::Show { chat: self.chat.clone() }).await?;
        if !has_terminal() {
            return Err(Code::Usage
                .error("attaching needs a terminal")
                .hint(format!("`tote log {} --follow` needs none", chat.name)));
        }
        if chat.host == Host::Acp {
            tui(tote, Some(chat)).await
        } else {
            self.own_ui(tote, chat).await
        }
    }

    async fn own_ui(self, tote: &Tote, mut chat: ChatView) -> Result<()> {
        let end =
            api::Log { chat: chat.id.to_string(), after: u64::MAX, wait: false, status: None };
        let seen = tote.call(&end).await?.last_seq;
        loop {
            // Only an agent on this machine may have this shell's environment, and the daemon sees to that.
            chat = tote
                .call(&api::Wake {
                    chat: chat.id.to_string(),
                    env: super::env().filter(|_| !self.quiet),
                    mcp_servers: None,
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
    let warnings = page.parsed().filter_map(|record| {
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
    let Route::Ssh { target, options } = super::machine::route_of(tote, &chat.machine).await?
    else {
        return Err(Code::Usage
            .error(format!("{} is not reached over ssh", chat.machine))
            .hint(format!("run `tote attach {}` there", chat.name)));
    };
    Ok(tote_daemon::ssh(
        &target,
        &options,
        &["-t"],
        &format!("exec tote attach --quiet {}", chat.id),
    ))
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
