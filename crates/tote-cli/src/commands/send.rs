//! `send` and `run`: one prompt, followed to its last outcome.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use tote_core::transcript::Follower;
use tote_core::{Decision, Event, Extras, Outcome, Permission, PromptId, Record};
use tote_rpc::api::{self, ChatView, Sent};
use tote_rpc::{Code, Error, Result};

use super::new::Options;
use crate::connection::{Tote, patiently};
use crate::follow::Tail;
use crate::output::{Stream, Style, say, warn};
use crate::prompt;
use crate::transcript::Printer;
use tote_core::question::{self, Field};

/// Queue a prompt and stream its reply
#[derive(Args)]
#[command(after_help = "Example:\n  git diff | tote send parser -")]
pub(crate) struct Send {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// The prompt, or - for standard input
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
    text: String,
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

impl Send {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let (mut text, mut extras) =
            (prompt::text(self.text)?, Extras { files: Vec::new(), command: self.command });
        self.file.iter().try_for_each(|path| prompt::attach(path, &mut text, &mut extras))?;
        let request = api::Send {
            chat: self.chat,
            text,
            extras,
            prompt_id: self.prompt_id,
            steer: self.steer,
            env: super::env(),
        };
        let hint = "a prompt that was queued goes on: `tote log CHAT --follow` shows it, and `tote stop CHAT` ends it";
        patiently(self.timeout, hint, async {
            let sent = tote.call(&request).await?;
            if sent.steered == Some(false) && !tote.json {
                Stream::Err.line(
                    Style::Dim,
                    "It could not enter a running turn, so it goes first in the queue.",
                );
            }
            match self.no_wait {
                true => tote.report(sent, |sent| say(sent.prompt_id)),
                false => follow(tote, sent, Unattended::Wait).await,
            }
        })
        .await
    }
}

impl Run {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let (text, name) = (prompt::text(self.text)?, "run".parse().expect("it is a name"));
        let chat = tote
            .call(&api::New { unique: true, temporary: true, ..self.options.request(name)? })
            .await?
            .id
            .to_string();
        let turn = async {
            let sent = tote.call(&api::Send::text(chat.clone(), text, super::env())).await?;
            follow(tote, sent, Unattended::Fail).await
        };
        let outcome = patiently(
            self.timeout,
            "the turn was stopped; a chat from `tote new` would have gone on",
            turn,
        )
        .await;
        // The daemon does this too when the connection closes, but not before the command returns.
        let _ = tote.call(&api::Remove { chat }).await;
        outcome
    }
}

/// What a permission request does when there is no terminal to ask on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unattended {
    Wait,
    Fail,
}

async fn follow(tote: &Tote, sent: Sent, unattended: Unattended) -> Result<()> {
    let interactive = std::io::stdin().is_terminal() && Stream::Err.is_terminal();
    let (mut tail, mut follower) = (
        Tail::new(tote, sent.chat_id.clone(), sent.seq.saturating_sub(1)),
        Follower::new(sent.prompt_id.clone()),
    );
    let (mut printer, mut keyboard) =
        (Printer::of_reply(), BufReader::new(tokio::io::stdin()).lines());
    let (mut asking, mut typed) = (None::<Permission>, Vec::new());
    while !follower.done {
        let page = tokio::select! {
            page = tail.next() => page?,
            Ok(Some(line)) = keyboard.next_line(), if interactive && asking.is_some() => {
                if let Some(open) = &asking {
                    answer(tote, &sent, open, line, &mut typed).await;
                }
                continue;
            }
        };
        for record in page.parsed() {
            follower.read(&record);
            if follower.under_way() && !tote.json {
                printer.print(&record);
            }
        }
        printer.flush();
        if follower.done || tail.after < page.last_seq {
            continue;
        } else if page.chat.held.contains(follower.current()) {
            let hint = format!(
                "`tote log {0}` shows why, and `tote queue {0} resume` releases it",
                page.chat.name
            );
            return Err(Code::Failed.error("the prompt is held in the queue").hint(hint));
        }
        if page.chat.pending.first() != asking.as_ref() {
            (asking, typed) = (page.chat.pending.first().cloned(), Vec::new());
            if let Some(open) = &asking {
                printer.end_line();
                ask(tote, &page.chat, open, (!interactive).then_some(unattended))?;
            }
        }
    }
    printer.end_line();
    tote.report(json!({"promptId": sent.prompt_id, "outcome": follower.outcome(), "reply": follower.reply, "steered": sent.steered}), drop)?;
    verdict(follower.ended)
}

fn ask(
    tote: &Tote,
    chat: &ChatView,
    open: &Permission,
    unattended: Option<Unattended>,
) -> Result<()> {
    match unattended {
        None => {
            (open.form.is_some()).then(|| Stream::Err.line(Style::Yellow, &open.title));
            ask_next(open, 0);
        }
        Some(Unattended::Wait) if tote.json => {}
        Some(Unattended::Wait) => Stream::Err.line(
            Style::Yellow,
            format_args!(
                "Waiting for `tote allow {0}` or `tote deny {0}`: {1}",
                chat.name, open.title
            ),
        ),
        Some(Unattended::Fail) => {
            return Err(Code::Unanswered
                .error(format!("nobody is there to allow: {}", open.title))
                .hint("give a --policy, such as reads, edits or all"));
        }
    }
    Ok(())
}

fn fields(open: &Permission) -> Vec<Field> {
    open.form.iter().flat_map(question::fields).collect()
}

fn ask_next(open: &Permission, answered: usize) {
    let question = fields(open)
        .get(answered)
        .map(|field| format!("{} {}", field.title, field.menu()).trim_end().to_owned());
    Stream::Err.write(
        Style::Yellow,
        question.unwrap_or(format!("Allow {}? [y]es, [a]lways, [n]o", open.title)) + ": ",
    );
}

/// `typed` holds the lines for a question's earlier fields.
async fn answer(
    tote: &Tote,
    sent: &Sent,
    open: &Permission,
    line: String,
    typed: &mut Vec<String>,
) {
    let fields = fields(open);
    let decision = match (fields.get(typed.len()), line.trim().to_lowercase().as_str()) {
        (Some(field), _) => {
            field.read(&line).map_or_else(warn, |_| typed.push(line));
            (typed.len() == fields.len()).then_some(Decision::Allow)
        }
        (None, "y" | "yes") => Some(Decision::Allow),
        (None, "a" | "always") => Some(Decision::AllowAlways),
        (None, "n" | "no") => Some(Decision::Deny),
        _ => None,
    };
    let Some(decision) = decision else { return ask_next(open, typed.len()) };
    let content = open.form.as_ref().and_then(|form| question::answer(form, typed).ok());
    if let Err(error) = tote
        .call(&api::Answer {
            chat: sent.chat_id.to_string(),
            request: Some(open.id.clone()),
            decision,
            content,
        })
        .await
    {
        warn(error);
    }
}

pub(crate) fn verdict(ended: Option<Record>) -> Result<()> {
    let Some(Event::TurnEnded { outcome, error, tail, hint, .. }) =
        ended.map(|record| record.event)
    else {
        return Err(Code::Failed.error("the prompt was removed from the queue"));
    };
    let problem = match outcome {
        Outcome::Completed => return Ok(()),
        Outcome::Stopped => "the turn was stopped".into(),
        Outcome::Cut => "the turn was cut, and does not go on by itself".into(),
        Outcome::Failed => [error, tail].into_iter().flatten().collect::<Vec<_>>().join("\n"),
    };
    Err(Error { hint, ..Code::Failed.error(problem) })
}
