//! `send` and `run`: one prompt, followed to its last outcome.

use std::time::Duration;

use clap::Args;
use tote_core::{Extras, PromptId};
use tote_rpc::{Code, Result, api};

use super::new::Options;
use crate::connection::{Tote, patiently};
use crate::output::{Stream, Style, say, warn, with_tilde};
use crate::prompt;
use crate::reply::{Reply, Unattended};

/// Queue a prompt and stream its reply
#[derive(Args)]
#[command(after_help = "Example:\n  git diff | tote send parser -")]
pub(crate) struct Send {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// The prompt, or - for standard input
    #[arg(allow_hyphen_values = true, value_parser = prompt::argument)]
    text: String,
    /// Return once the prompt is on disk
    #[arg(long)]
    no_wait: bool,
    /// Add it to the running turn, or else put it first in the queue
    #[arg(long)]
    steer: bool,
    /// Send this image or file along; may be repeated
    #[arg(long, value_name = "FILE")]
    file: Vec<std::path::PathBuf>,
    /// On a terminal chat, have the agent's UI obey it, as with /clear or !ls
    #[arg(long, conflicts_with_all = ["file", "steer"])]
    command: bool,
    /// A prompt with this id runs once, however often it is sent
    #[arg(long, value_name = "ID")]
    prompt_id: Option<PromptId>,
    /// Stop waiting after this long; the turn goes on
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
}

/// Run one turn in a temporary chat
#[derive(Args)]
#[command(after_help = "Example:\n  tote run 'Explain this repository' --policy reads")]
pub(crate) struct Run {
    /// The prompt, or - for standard input
    #[arg(allow_hyphen_values = true, value_parser = prompt::argument)]
    text: String,
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

impl Send {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let mut text = prompt::text(self.text)?;
        let mut extras = Extras { files: Vec::new(), command: self.command };
        self.file.iter().try_for_each(|path| prompt::attach(path, &mut text, &mut extras))?;
        let request = api::Send {
            chat: self.chat,
            text,
            extras,
            prompt_id: self.prompt_id,
            steer: self.steer,
            env: super::env(),
        };
        let hint = "a prompt that was queued goes on: `tote log CHAT --follow` shows it, and \
                    `tote stop CHAT` ends it";
        let mut reply = Reply::new(tote, Unattended::Wait);
        let turn = async {
            let sent = tote.call(&request).await?;
            if sent.steered == Some(false) && !tote.json {
                Stream::Err.line(
                    Style::Dim,
                    "It could not enter a running turn, so it goes first in the queue.",
                );
            }
            if !self.no_wait {
                return reply.follow(sent).await;
            }
            tote.report(sent, |sent| {
                sent.repeated.then(|| warn("that prompt id was sent before, so nothing was added"));
                say(sent.prompt_id)
            })
        };
        let outcome = patiently(self.timeout, hint, turn).await;
        outcome.map_err(|error| reply.explain(error))
    }
}

impl Run {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let text = prompt::text(self.text)?;
        let name = "run".parse().expect("it is a name");
        let new = api::New { unique: true, temporary: true, ..self.options.request(name)? };
        // The chat lives as long as this one connection.
        let daemon = tote.client().await?;
        let chat = daemon.call(&new).await?;
        if new.worktree && !tote.json {
            let note = format!("It works in {}, which stays.", with_tilde(&chat.cwd));
            Stream::Err.line(Style::Dim, note);
        }
        let chat = chat.id.to_string();
        let mut reply = Reply::new(tote, Unattended::Fail);
        let turn = async {
            let prompt = api::Send::text(chat.clone(), text, super::env());
            tokio::select! {
                biased;
                _ = daemon.closed() => Err(Code::Failed
                    .error("the daemon stopped, and the run with it")
                    .hint("a chat from `tote new` goes on through a restart")),
                outcome = async { reply.follow(daemon.call(&prompt).await?).await } => outcome,
            }
        };
        let hint = "the turn was stopped; a chat from `tote new` would have gone on";
        let outcome = patiently(self.timeout, hint, turn).await;
        // The daemon does this too when the connection closes, but not before the command returns.
        let _ = daemon.call(&api::Remove { chat }).await;
        outcome.map_err(|error| reply.explain(error))
    }
}
