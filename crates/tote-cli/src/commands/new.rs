use std::path::PathBuf;

use clap::Args;
use tote_core::{Event, Host, Name, Policy};
use tote_rpc::api::{self, HERE};
use tote_rpc::{Context, Result};

use super::questions::{SetupFlags, with_spinner};
use crate::connection::Tote;
use crate::output::{say, warn, with_tilde};

/// Create a chat
#[derive(Args)]
#[command(after_help = "Example:\n  tote new parser --agent codex --policy edits")]
pub(crate) struct New {
    name: Name,
    #[command(flatten)]
    options: Options,
}

#[derive(Args, Default)]
pub(super) struct Options {
    /// claude, codex, pi, cursor, gemini, opencode, or one from config.toml
    #[arg(long)]
    pub agent: Option<Name>,
    /// The folder to work in [default: this one]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Run the agent's own UI, in tmux
    #[arg(long)]
    pub terminal: bool,
    /// Which permission requests answer themselves: ask, reads, edits, all or none [default: ask]
    #[arg(long)]
    pub policy: Option<Policy>,
    #[arg(long)]
    pub model: Option<String>,
    /// One of the agent's own modes, such as plan
    #[arg(long)]
    pub mode: Option<String>,
    /// Create it on another machine, in the same folder relative to the home
    #[arg(long, value_name = "MACHINE")]
    pub on: Option<Name>,
    /// Work in a new git worktree beside the repository, on a branch with the chat's name
    #[arg(long)]
    pub worktree: bool,
    #[command(flatten)]
    pub setup: SetupFlags,
    /// Agree to the set-up command that was found
    #[arg(long, short)]
    pub yes: bool,
}

/// For a chat that the user gave no name.
pub(super) fn folder_name() -> Result<Name> {
    Ok(crate::prompt::name_for_folder(&super::this_folder()?))
}

impl Options {
    pub(super) fn request(self, name: Name) -> Result<api::New> {
        let on = self.on.filter(|machine| machine.as_str() != HERE);
        let cwd = match self.cwd {
            Some(cwd) if on.is_some() && (cwd.starts_with(".") || cwd.starts_with("..")) => {
                with_tilde(&cwd.canonicalize().context(cwd.display())?.to_string_lossy()).into()
            }
            Some(cwd) if on.is_some() || cwd.starts_with("~") || cwd.is_absolute() => cwd,
            None if on.is_some() => with_tilde(&super::this_folder()?).into(),
            relative => PathBuf::from(super::this_folder()?).join(relative.unwrap_or_default()),
        };
        Ok(api::New {
            agent: self.agent,
            host: self.terminal.then_some(Host::Terminal),
            policy: self.policy,
            model: self.model,
            mode: self.mode,
            worktree: self.worktree,
            setup: self.setup.choice(),
            yes: self.yes,
            on,
            env: super::env(),
            ..api::New::named(name, cwd.to_string_lossy().into())
        })
    }
}

impl New {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let flags = self.options.setup.clone();
        let request = self.options.request(self.name)?;
        let pools = match &request.on {
            Some(_) => super::machine::pools(tote).await?,
            None => Vec::new(),
        };
        let place = match &request.on {
            Some(name) => pools.iter().any(|view| view.pool.name == *name).then(|| name.clone()),
            None => request.worktree.then(|| Name::like(HERE)),
        };
        if let Some(place) = place.filter(|_| !request.yes) {
            let cwd = tote_agents::env::expand(&request.cwd, &tote_agents::env::current());
            flags.ask(tote, &cwd.to_string_lossy(), &place, &[]).await?;
        }
        let mut chat = with_spinner(
            tote,
            "Making the chat's folder ready",
            request.name.as_str(),
            tote.call(&request),
        )
        .await?;
        let first = api::Log { chat: chat.id.to_string(), after: 0, wait: false, status: None };
        for record in tote.call(&first).await?.parsed() {
            if let Event::Warning { text } = record.event {
                warn(text);
            }
        }
        if chat.host == Host::Terminal {
            chat = tote
                .call(&api::Wake {
                    chat: chat.id.to_string(),
                    env: super::env(),
                    mcp_servers: None,
                })
                .await?;
        }
        tote.report(chat, |chat| {
            let next = if chat.host == Host::Terminal {
                format!("attach {}", chat.name)
            } else {
                format!("send {} TEXT", chat.name)
            };
            say(format_args!(
                "Created {} ({}, in {}). Next: tote {next}",
                chat.name,
                chat.agent,
                with_tilde(&chat.cwd)
            ));
        })
    }
}
