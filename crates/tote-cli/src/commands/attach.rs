use std::io::IsTerminal;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use tokio::time::timeout;
use tote_agents::PaneDir;
use tote_core::{ChatId, Event, Host, ReleaseReason, Status};
use tote_rpc::api::{self, ChatView, HERE, Route};
use tote_rpc::{Code, Context, Result};

use tote_tui::Aside;

use crate::connection::{Patient, Tote, patiently};
use crate::follow::Tail;
use crate::output::{agree, ask, say};
use crate::terminal;

/// For the daemon or tmux to say what has become of a pane.
const SETTLE_WAIT: Duration = Duration::from_secs(1);
/// For the daemon to notice that a pane has gone, and to save its agent's session.
const CLOSE_WAIT: Duration = Duration::from_secs(60);

const SSH_FAILED: i32 = 255;
const LAST_RECORDS: u64 = 20;

/// Open a terminal chat's own UI, wherever it runs; any other chat opens in the TUI
#[derive(Args)]
#[command(after_help = "Example:\n  tote attach parser\n\nCtrl-\\ or Ctrl-Z detaches, and the \
                        chat goes on.")]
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
    let mut drafts = tote_tui::Drafts::default();
    while let Some((chat, aside)) =
        tote_tui::dashboard(&Patient(tote), start.clone(), &mut drafts).await?
    {
        start.chat = Some(chat.id.clone());
        start.problem = match aside {
            Aside::OwnUi => Attach { chat: String::new(), quiet: false }.own_ui(tote, chat).await,
            Aside::Diff => step_aside(&["diff", "--patch", chat.id.as_str()], true).await,
            Aside::Shell => step_aside(&["exec", chat.id.as_str()], false).await,
            Aside::Ports => step_aside(&["ports", chat.id.as_str()], false).await,
        }
        .err();
    }
    Ok(())
}

/// Gives the terminal to another command of ours, which also gets its Ctrl-C.
async fn step_aside(words: &[&str], is_for_reading: bool) -> Result<()> {
    let _caught = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt());
    let mut command = tokio::process::Command::new(super::program()?);
    // Without `F`, less waits for a key even if the text is short.
    let is_paged =
        is_for_reading && tote_agents::env::find("less", &tote_agents::env::current()).is_some();
    command.envs(is_paged.then_some([("PAGER", "less"), ("LESS", "R")]).into_iter().flatten());
    let code = command.args(words).status().await.context("running tote")?.code();
    if (is_for_reading && !is_paged) || matches!(code, Some(1..=8)) {
        ask("Enter goes back.");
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
        if chat.host == Host::Terminal {
            self.own_ui(tote, chat).await
        } else if chat.own_ui_left && wants_own_ui(&chat) {
            Attach::own_ui_of(tote, chat.id).await
        } else {
            tui(tote, Some(chat)).await
        }
    }

    /// Changes the chat's host if need be, also in the middle of a turn.
    pub(super) async fn own_ui_of(tote: &Tote, chat: ChatId) -> Result<()> {
        let mut chat = tote.call(&api::Show { chat: chat.to_string() }).await?;
        if chat.host != Host::Terminal {
            if chat.turn.is_some() {
                say("Its turn goes on in the UI, after the tool that is running.");
            }
            let switch = api::Set {
                chat: chat.id.to_string(),
                host: Some(Host::Terminal),
                interrupt: true,
                ..api::Set::default()
            };
            chat = tote.call(&switch).await?;
        }
        Box::pin(Attach { chat: chat.id.to_string(), quiet: false }.own_ui(tote, chat)).await
    }

    async fn own_ui(self, tote: &Tote, mut chat: ChatView) -> Result<()> {
        let end =
            api::Log { chat: chat.id.to_string(), after: u64::MAX, wait: false, status: None };
        let seen = tote.call(&end).await?.last_seq;
        loop {
            // Only an agent on this machine may have this shell's environment, and the daemon sees
            // to that.
            chat = tote
                .call(&api::Wake {
                    chat: chat.id.to_string(),
                    env: super::env().filter(|_| !self.quiet),
                    mcp_servers: None,
                })
                .await?;
            if chat.tmux.is_none() {
                if let Some(owner) = owner_of_its_session(tote, &chat, seen).await? {
                    return Attach::own_ui_of(tote, owner).await;
                }
                return Err(Code::Failed.error(
                    last_warning(tote, &chat, seen)
                        .await
                        .unwrap_or("the agent did not start".into()),
                ));
            }
            let code = view(tote, &chat).await?;
            if self.quiet {
                std::process::exit(code);
            }
            if code == PaneDir::TAKE_BACK_STATUS && chat.machine == HERE {
                // The standby may have answered since the key was pressed.
                let taken_back = tote
                    .call(&api::TakeBack { chat: chat.id.to_string(), env: super::env() })
                    .await;
                chat = taken_back.unwrap_or(chat);
                continue;
            }
            let after = match settled(tote, &chat, code).await {
                Err(gone) if gone.code == Code::NotFound => {
                    successor(tote, &chat).await.ok_or(gone)?
                }
                after => after?,
            };
            if after.id != chat.id {
                chat = after;
                continue;
            }
            if after.tmux.is_none()
                && let Some(owner) = owner_of_its_session(tote, &after, seen).await?
            {
                return Attach::own_ui_of(tote, owner).await;
            }
            if after.machine != chat.machine || (after.tmux.is_some() && after.pid != chat.pid) {
                if after.machine != chat.machine {
                    say(format_args!("Following {} to {}.", after.name, after.machine));
                }
                continue;
            }
            if after.tmux.is_none()
                && let Some(warning) = last_warning(tote, &after, seen).await
            {
                crate::output::warn(warning);
            }
            if after.tmux.is_none() && after.standby.is_some() {
                // It may be about to give way to what has gone on from its replica.
                tokio::time::sleep(SETTLE_WAIT / 4).await;
                if let Some(next) = successor(tote, &chat).await {
                    chat = next;
                    continue;
                }
            }
            let state = if after.tmux.is_some() { "goes on" } else { "is closed" };
            say(format_args!("{0} {state}. `tote attach {0}` returns to it.", after.name));
            return Ok(());
        }
    }
}

fn wants_own_ui(chat: &ChatView) -> bool {
    let question = format!("Open {} in {}'s own UI, where it began?", chat.name, chat.agent);
    agree(question, true) == Some(true)
}

/// The chat whose session the person has picked in this chat's UI. A chat that was made only to
/// show that picker is removed.
async fn owner_of_its_session(tote: &Tote, chat: &ChatView, after: u64) -> Result<Option<ChatId>> {
    let page = last_records(tote, chat, after).await?;
    let taken = page.parsed().find_map(|record| match record.event {
        Event::SessionTaken { chat, name } => Some((chat, name)),
        _ => None,
    });
    let Some((owner, name)) = taken else { return Ok(None) };
    say(format_args!("That conversation is the chat {name}."));
    if chat.session_id.is_none() && chat.last_outcome.is_none() && chat.queue.is_empty() {
        tote.call(&api::Remove { chat: chat.id.to_string() }).await?;
    }
    Ok(Some(owner))
}

/// The records of an agent's last moments, as far as they come after `after`.
async fn last_records(tote: &Tote, chat: &ChatView, after: u64) -> Result<api::Page> {
    let end = Tail::new(tote, chat.id.clone(), u64::MAX).page().await?.last_seq;
    Tail::new(tote, chat.id.clone(), after.max(end.saturating_sub(LAST_RECORDS))).page().await
}

/// What the agent printed as it died has gone with its pane.
async fn last_warning(tote: &Tote, chat: &ChatView, after: u64) -> Option<String> {
    let page = last_records(tote, chat, after).await.ok()?;
    let warnings = page.parsed().filter_map(|record| {
        if let Event::Warning { text } = record.event { Some(text) } else { None }
    });
    warnings.last()
}

/// Shows the chat's pane until the viewer exits, and returns its status.
async fn view(tote: &Tote, chat: &ChatView) -> Result<i32> {
    // The runtime goes on meanwhile, and so notices a daemon that is restarted.
    let run = async |mut viewer: tokio::process::Command| {
        let before = terminal::Saved::now()?;
        let code = viewer.status().await.context("running tmux or ssh")?.code().unwrap_or(1);
        // It is the tmux server that restores the terminal, unless it dies or is out of reach.
        if before.has_changed() || code == SSH_FAILED {
            terminal::reset_screen();
        }
        Ok(code)
    };
    let Some(pane) = chat.tmux.as_ref().filter(|_| chat.machine == HERE) else {
        return run(far_viewer(tote, chat).await?.into()).await;
    };
    let tmux = |command| {
        let mut tmux = tokio::process::Command::new("tmux");
        // Without TMUX it attaches from inside the user's own tmux too.
        tmux.args(["-u", "-N", "-S", &pane.socket, command, "-t", &pane.pane]).env_remove("TMUX");
        tmux
    };
    let code = run(tmux("attach")).await?;
    let is_lost = async || {
        let asking = tmux("has-session").kill_on_drop(true).output();
        matches!(timeout(SETTLE_WAIT, asking).await, Ok(Ok(answer)) if !answer.status.success())
    };
    Ok(if code == 1 && is_lost().await { PaneDir::CLOSED_STATUS } else { code })
}

async fn far_viewer(tote: &Tote, chat: &ChatView) -> Result<Command> {
    let Route::Ssh { target, options } = super::machine::route_of(tote, &chat.machine).await?
    else {
        let mut exec = Command::new(super::program()?);
        let id = chat.id.as_str();
        exec.args(["exec", id, "--", "tote", "attach", "--quiet", id]);
        return Ok(exec);
    };
    Ok(tote_daemon::ssh(
        &target,
        &options,
        &["-t", "-oLogLevel=error"],
        &format!("exec tote attach --quiet {}", chat.id),
    ))
}

/// The chat that has gone on from a copy of this one, under its name.
async fn successor(tote: &Tote, chat: &ChatView) -> Option<ChatView> {
    let named = tote.call(&api::Show { chat: chat.name.to_string() }).await.ok()?;
    (named.id != chat.id && named.agent == chat.agent && named.host == Host::Terminal)
        .then_some(named)
}

/// The chat once any move that ended its pane is over, or its turn has been taken up again. The
/// viewer has exited with `code`.
async fn settled(tote: &Tote, chat: &ChatView, code: i32) -> Result<ChatView> {
    let detached = code == 0;
    let wait = if code == PaneDir::CLOSED_STATUS { CLOSE_WAIT } else { SETTLE_WAIT };
    let is_to_restart = |now: &ChatView| {
        let has_gone = now.tmux.is_none() && now.released != Some(ReleaseReason::ExplicitClose);
        has_gone && now.busy && now.host == Host::Terminal && now.machine == chat.machine
    };
    let mut has_said_so = false;
    let mut tail = Tail::new(tote, chat.id.clone(), u64::MAX);
    let mut page = tail.page().await?;
    loop {
        tail.after = page.last_seq;
        page = match page.chat.status {
            // A move may wait for hours, during which a person can detach as ever.
            Status::Moving if !detached || page.chat.turn.is_none() => tail.next().await?,
            Status::InDoubt if !detached => match successor(tote, chat).await {
                Some(fork) => return Ok(fork),
                None => match timeout(SETTLE_WAIT, tail.next()).await {
                    Ok(next) => next?,
                    Err(_) => page,
                },
            },
            _ if !detached && is_to_restart(&page.chat) => {
                if !std::mem::replace(&mut has_said_so, true) {
                    say("Its agent has gone, and will be started again. Ctrl-C stops waiting.");
                }
                let hint = format!("`tote attach {}` returns to it", chat.name);
                let next = patiently(None, &hint, tail.next()).await?;
                terminal::discard_keys();
                next
            }
            _ if detached || page.chat.tmux.is_none() || page.chat.pid != chat.pid => {
                return Ok(page.chat);
            }
            _ => timeout(wait, tail.next()).await.unwrap_or_else(|_| {
                Err(Code::Failed.error("lost the connection to the chat's pane"))
            })?,
        };
    }
}
