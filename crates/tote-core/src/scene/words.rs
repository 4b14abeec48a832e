//! What every face says about a record or a chat, and how foreign text is made safe to show.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use crate::{Decision, Event, Outcome, ReleaseReason, Resume, ResumeReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Quiet,
    Move,
    Warning,
    Error,
}

/// A line for the transcript, if this is news to a person.
pub fn describe(event: &Event) -> Option<(Tone, String)> {
    Some(match event {
        Event::Queued { not_before: Some(due), .. } => {
            (Tone::Quiet, format!("It tries again at {due}"))
        }
        Event::PermissionAsked(open) if open.form.is_some() => {
            (Tone::Warning, format!("Asks: {}", open.title))
        }
        Event::PermissionAsked(open) => (Tone::Quiet, format!("Asks permission: {}", open.title)),
        Event::PermissionAnswered { decision: Decision::Deny, .. } => {
            (Tone::Quiet, "Denied".into())
        }
        Event::PermissionAnswered { answer: Some(answer), .. } if !answer.is_empty() => {
            (Tone::Quiet, format!("Answered: {answer}"))
        }
        Event::PermissionAnswered { decision: Decision::Allow | Decision::AllowAlways, .. } => {
            (Tone::Quiet, "Allowed".into())
        }
        Event::TurnEnded { outcome: Outcome::Failed, error, tail, hint, .. } => (
            Tone::Error,
            format!(
                "Failed: {}",
                [error, tail, hint].into_iter().flatten().cloned().collect::<Vec<_>>().join("\n")
            ),
        ),
        Event::TurnEnded { outcome: Outcome::Stopped, .. } => (Tone::Quiet, "Stopped".into()),
        Event::AutoResumeScheduled { reason, .. } => {
            (Tone::Quiet, format!("Interrupted {}", cause(*reason)))
        }
        Event::AutoResumeExhausted { .. } => {
            (Tone::Warning, "Interrupted too often to go on by itself".into())
        }
        Event::AgentStarted { resume: Resume::Rehydrated, .. } => (
            Tone::Warning,
            "The agent's own session could not be restored, so it was given the conversation from \
             tote's log"
                .into(),
        ),
        Event::AgentReleased { reason } => (Tone::Quiet, release(*reason)?.into()),
        Event::SessionTaken { name, .. } => (
            Tone::Warning,
            format!("That conversation is the chat {name}, so it was not opened a second time"),
        ),
        Event::Forked { .. } => (Tone::Move, "Forked from here on".into()),
        Event::TransferredIn { machine, folder, .. } => {
            (Tone::Move, format!("Moved to {machine}, in {folder}"))
        }
        Event::TransferAborted { .. } => (Tone::Warning, "The move did not happen".into()),
        Event::LimitReached { limit } => {
            (Tone::Warning, format!("It has reached its {limit} limit"))
        }
        Event::Quiet(_) => (Tone::Warning, "The turn has gone quiet".into()),
        Event::Retrying { reason: Some(reason) } => {
            (Tone::Warning, format!("Trying its provider again: {reason}"))
        }
        Event::Warning { text } => (Tone::Warning, text.clone()),
        _ => return None,
    })
}

fn release(reason: ReleaseReason) -> Option<&'static str> {
    Some(match reason {
        ReleaseReason::IdleExpiry => "The agent was idle, and was closed",
        ReleaseReason::ExplicitClose => "The agent was closed",
        ReleaseReason::ProviderExit => "The agent exited",
        ReleaseReason::SessionLoss => "The agent's pane was lost",
        ReleaseReason::DaemonStop => "The agent was closed as tote stopped",
        ReleaseReason::Moved => return None,
    })
}

fn cause(reason: ResumeReason) -> &'static str {
    match reason {
        ResumeReason::Moved => "for a move",
        ResumeReason::DaemonRestart => "by a restart of tote",
        ResumeReason::AgentExit => "because the agent exited",
        ResumeReason::ProviderError => "by an error at the provider",
        ResumeReason::UsageLimit => "by a usage limit",
        ResumeReason::Limit => "at its limit",
        ResumeReason::Adopted => "to bring it into tote",
        ResumeReason::HostChanged => "to change its host",
    }
}

/// With every control character but line feed and tab made visible.
pub fn plain(text: impl Display) -> String {
    let visible = |c: char| match c {
        '\n' | '\t' => Some(c),
        '\r' => None,
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(c)),
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Some('\u{fffd}'),
        _ => Some(c),
    };
    text.to_string().chars().filter_map(visible).collect()
}

/// The start of `text`, on one line.
pub fn brief(text: &str, chars: usize) -> String {
    let mut line = text.split_whitespace().take(chars).collect::<Vec<_>>().join(" ");
    if let Some((cut, _)) = line.char_indices().nth(chars) {
        line.replace_range(cut.., "…");
    }
    line
}

/// The first few, for a sentence.
pub fn some_of(names: &[String]) -> String {
    const MAX_LISTED: usize = 20;
    match names.split_at_checked(MAX_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// With its unit, and no more exact than a person cares for.
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds => format!("{}h{:02}", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn counted(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
