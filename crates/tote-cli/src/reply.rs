//! Following a prompt to its last outcome, and answering what its agent asks on the way.

use std::io::IsTerminal;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tote_core::question::{self, Field};
use tote_core::scene::describe;
use tote_core::transcript::Follower;
use tote_core::{Decision, Event, Outcome, Permission, Record, Resume};
use tote_rpc::api::{self, ChatView, Sent};
use tote_rpc::{Code, Error, Result};

use crate::connection::Tote;
use crate::follow::Tail;
use crate::output::{Stream, Style, warn};
use crate::transcript::Printer;

const MAX_WARNINGS: usize = 100;

/// What a permission request does when there is no terminal to ask on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unattended {
    Wait,
    Fail,
}

pub(crate) struct Reply<'a> {
    tote: &'a Tote,
    unattended: Unattended,
    warnings: Vec<String>,
    /// The dialog or draft that holds the turn up.
    obstacle: Option<String>,
}

impl Reply<'_> {
    pub(crate) fn new(tote: &Tote, unattended: Unattended) -> Reply<'_> {
        Reply { tote, unattended, warnings: Vec::new(), obstacle: None }
    }

    /// A timeout says what held the turn up.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let reason = match (&self.obstacle, self.warnings.last()) {
            _ if error.code != Code::Timeout => return error,
            (Some(obstacle), _) => format!("it waits for:\n{obstacle}"),
            (None, Some(last)) => format!("the last warning was: {last}"),
            (None, None) => return error,
        };
        Error { message: format!("{error}; {reason}"), ..error }
    }

    /// NO-SILENT-AMNESIA: a script hears of these too.
    fn heed(&mut self, event: &Event, goes_on: bool) {
        let matters = match event {
            Event::AgentStarted { resume, .. } => *resume == Resume::Rehydrated,
            Event::TurnEnded { outcome, .. } => *outcome == Outcome::Failed && goes_on,
            other => matches!(other, Event::Warning { .. }),
        };
        if let Some((_, text)) = matters.then(|| describe(event)).flatten() {
            (!self.tote.json).then(|| warn(&text));
            self.warnings.truncate(MAX_WARNINGS - 1);
            self.warnings.push(text);
        }
    }

    pub(crate) async fn follow(&mut self, sent: Sent) -> Result<()> {
        let tote = self.tote;
        let unattended = self.unattended;
        let interactive = std::io::stdin().is_terminal() && Stream::Err.is_terminal();
        let mut tail = Tail::new(tote, sent.chat_id.clone(), sent.seq.saturating_sub(1));
        let mut follower = Follower::new(sent.prompt_id.clone());
        let mut printer = Printer::of_reply();
        let mut keyboard = BufReader::new(tokio::io::stdin()).lines();
        let mut asking = None::<Permission>;
        let mut typed = Vec::new();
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
                if follower.under_way() {
                    (!tote.json).then(|| printer.print(&record));
                    self.heed(&record.event, !follower.done);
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
            let obstacle = page.chat.waiting_for.clone().filter(|_| page.chat.pending.is_empty());
            if obstacle.is_some() && self.obstacle.is_none() && !tote.json {
                printer.end_line();
                tell_of_wait(&page.chat);
            }
            self.obstacle = obstacle;
            if page.chat.pending.first() != asking.as_ref() {
                asking = page.chat.pending.first().cloned();
                typed = Vec::new();
                if let Some(open) = &asking {
                    printer.end_line();
                    ask(tote, &page.chat, open, (!interactive).then_some(unattended))?;
                }
            }
        }
        printer.end_line();
        tote.report(
            json!({
                "promptId": sent.prompt_id,
                "outcome": follower.outcome(),
                "reply": follower.reply,
                "steered": sent.steered,
                "warnings": self.warnings,
            }),
            drop,
        )?;
        verdict(follower.ended)
    }
}

/// Says what the chat waits for, and the command that deals with it.
pub(crate) fn tell_of_wait(chat: &ChatView) {
    let name = &chat.name;
    let words = match (chat.pending.first(), &chat.waiting_for) {
        (Some(open), _) => {
            format!("Waiting for `tote allow {name}` or `tote deny {name}`: {}", open.title)
        }
        (None, Some(what)) if chat.status != tote_core::Status::Waiting => {
            format!("Waiting for {what}")
        }
        (None, Some(what)) => format!("Waiting for you, in `tote attach {name}`:\n{what}"),
        (None, None) => return,
    };
    Stream::Err.line(Style::Yellow, words);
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
        Some(Unattended::Wait) => tell_of_wait(chat),
        Some(Unattended::Fail) if open.form.is_some() => {
            return Err(Code::Unanswered
                .error(format!("nobody is there to answer: {}", open.title))
                .hint("put the answer in the prompt, or use `tote new` and `tote send`"));
        }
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
