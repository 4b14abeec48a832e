//! The commands, in files by what they are about.

mod adopt;
mod agent;
pub(crate) mod agent_ui;
mod attach;
pub(crate) mod completions;
mod control;
mod copies;
pub(crate) mod daemon;
mod diff;
mod doctor;
mod exec;
mod inspect;
mod link;
mod machine;
mod move_many;
pub(crate) mod moving;
mod new;
mod pane;
mod pool;
mod ports;
mod questions;
mod search;
mod send;
mod setup;
mod standby;
mod sync;
mod undo;
mod uninstall;
mod web;

use std::time::Duration;

use clap::Subcommand;
use tote_core::Decision;
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::demo;
use crate::output::Stream;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start Claude Code in its own UI, as a chat named for this folder
    Claude(agent_ui::AgentUi),
    /// Start Codex in its own UI, as a chat named for this folder
    Codex(agent_ui::AgentUi),
    /// Start Pi in its own UI, as a chat named for this folder
    Pi(agent_ui::AgentUi),
    /// Start Cursor's agent in its own UI, as a chat named for this folder
    Cursor(agent_ui::AgentUi),
    New(new::New),
    Adopt(adopt::Adopt),
    Send(send::Send),
    Run(send::Run),
    Attach(attach::Attach),
    Move(moving::Move),
    Standby(standby::Standby),
    Ls(inspect::Ls),
    Show(inspect::Show),
    Last(inspect::Last),
    Log(inspect::Log),
    Wait(inspect::Wait),
    Diff(diff::Diff),
    Sync(sync::Sync),
    Undo(undo::Undo),
    Exec(exec::Exec),
    Ports(ports::Ports),
    Screen(pane::Screen),
    Keys(pane::Keys),
    Queue(control::Queue),
    Allow(control::Allow),
    Deny(control::Deny),
    Stop(control::Stop),
    Close(control::Close),
    Rm(control::Rm),
    Set(control::Set),
    Search(search::Search),
    Fork(copies::Fork),
    Export(copies::Export),
    Import(copies::Import),
    Web(web::Web),
    Acp(crate::editor::Acp),
    #[command(subcommand)]
    Machine(machine::Machine),
    #[command(subcommand)]
    Agent(agent::Agent),
    #[command(subcommand)]
    Daemon(daemon::Daemon),
    Doctor(doctor::Doctor),
    Uninstall(uninstall::Uninstall),
    Completions(completions::Completions),
    Man(completions::Man),
    Link(link::Link),
    Demo(demo::Demo),
    #[command(subcommand, hide = true)]
    Session(moving::Session),
    #[command(hide = true)]
    ScriptedAgent(demo::ScriptedAgent),
    /// What the hooks of an agent's own UI run
    #[command(hide = true)]
    Hook {
        #[arg(long)]
        wait: bool,
    },
}

/// Plain `tote`: the TUI, or with no terminal the list.
pub(crate) async fn home(tote: &Tote) -> Result<()> {
    match attach::has_terminal() && !tote.json {
        true => attach::tui(tote, None).await,
        false => inspect::Ls {}.run(tote).await,
    }
}

impl Command {
    pub(crate) fn is_the_daemon(&self) -> bool {
        matches!(self, Command::Daemon(daemon::Daemon::Run { .. }))
    }

    pub(crate) async fn run(self, tote: &Tote) -> Result<()> {
        match self {
            Command::Claude(command) => command.run(tote, "claude").await,
            Command::Codex(command) => command.run(tote, "codex").await,
            Command::Pi(command) => command.run(tote, "pi").await,
            Command::Cursor(command) => command.run(tote, "cursor").await,
            Command::New(command) => command.run(tote).await,
            Command::Send(command) => command.run(tote).await,
            Command::Run(command) => command.run(tote).await,
            Command::Attach(command) => command.run(tote).await,
            Command::Move(command) | Command::Session(moving::Session::Move(command)) => {
                command.run(tote).await
            }
            Command::Standby(command) => command.run(tote).await,
            Command::Ls(command) => command.run(tote).await,
            Command::Show(command) => command.run(tote).await,
            Command::Last(command) => command.run(tote).await,
            Command::Log(command) => command.run(tote).await,
            Command::Wait(command) => command.run(tote).await,
            Command::Diff(command) => command.run(tote).await,
            Command::Sync(command) => command.run(tote).await,
            Command::Undo(command) => command.run(tote).await,
            Command::Exec(command) => command.run(tote).await,
            Command::Ports(command) => command.run(tote).await,
            Command::Screen(command) => command.run(tote).await,
            Command::Keys(command) => command.run(tote).await,
            Command::Queue(command) => command.run(tote).await,
            Command::Allow(command) => command.run(tote).await,
            Command::Adopt(command) => command.run(tote).await,
            Command::Search(command) => command.run(tote).await,
            Command::Fork(command) => command.run(tote).await,
            Command::Export(command) => command.run(tote).await,
            Command::Import(command) => command.run(tote).await,
            Command::Web(command) => command.run(tote).await,
            Command::Acp(command) => command.run(tote).await,
            Command::Doctor(command) => command.run(tote).await,
            Command::Uninstall(command) => command.run(tote).await,
            Command::Completions(command) => command.run(tote),
            Command::Man(command) => command.run(tote),
            Command::Deny(command) => command.request.answer(tote, Decision::Deny, None).await,
            Command::Stop(command) => command.run(tote).await,
            Command::Close(command) => command.run(tote).await,
            Command::Rm(command) => command.run(tote).await,
            Command::Set(command) => command.run(tote).await,
            Command::Machine(command) => command.run(tote).await,
            Command::Agent(command) => command.run(tote).await,
            Command::Daemon(command) => command.run(tote).await,
            Command::Link(command) => command.run(tote).await,
            Command::Demo(command) => command.run(tote).await,
            Command::ScriptedAgent(command) => command.run().await,
            Command::Hook { wait } => tote_agents::hook(std::io::stdin(), wait)
                .map(|answer| Stream::Out.raw(&answer))
                .context("the hook"),
        }
    }
}

/// The daemon knows `.` by the folder's real path.
fn chat(word: &str) -> Result<String> {
    if word == "." { this_folder() } else { Ok(word.into()) }
}

/// No name has a comma, so commas may part them too.
fn chats(words: &[String]) -> Result<Vec<String>> {
    let several = |word: &String| {
        if word.starts_with('/') {
            vec![word.clone()]
        } else {
            word.split(',').map(String::from).collect()
        }
    };
    words.iter().flat_map(several).map(|word| chat(&word)).collect()
}

/// Fails unless all are there, so that a typing mistake leaves nothing half done.
async fn show_each(tote: &Tote, chats: &[String]) -> Result<Vec<ChatView>> {
    let mut views: Vec<ChatView> = Vec::new();
    for chat in chats {
        let view = tote.call(&api::Show { chat: chat.clone() }).await?;
        if views.iter().all(|known| known.id != view.id) {
            views.push(view);
        }
    }
    Ok(views)
}

fn duration(word: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(&word.to_lowercase())
        .map_err(|_| "write a duration such as 500ms, 30s or 3h")
}

/// One of the API's fixed words, in any letter case.
fn word<T: serde::de::DeserializeOwned>(word: &str) -> serde_json::Result<T> {
    serde_json::from_value(word.to_lowercase().into())
}

pub(crate) fn program() -> Result<std::path::PathBuf> {
    std::env::current_exe().context("finding the tote program")
}

pub(crate) fn this_folder() -> Result<String> {
    let unusable = |why| {
        Code::Usage.error(format!("this folder {why}")).hint("change to another folder first")
    };
    let folder =
        std::env::current_dir().map_err(|_| unusable("has been deleted, or is closed to you"))?;
    folder.into_os_string().into_string().map_err(|_| unusable("has a path that is not UTF-8"))
}

pub(crate) fn env() -> Option<tote_rpc::api::Env> {
    Some(tote_agents::env::current())
}
