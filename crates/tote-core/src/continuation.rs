//! CUT-GOES-ON: whether, when and with what words a cut turn is taken up again.

use std::fmt::Write;
use std::time::Duration;

use crate::history::Turn;
use crate::{Event, Job, Moment, PromptId, Record, ResumeReason};

const LIMIT_POLL: Duration = Duration::from_secs(30 * 60);
/// A day of polls.
const MAX_LIMIT_WAITS: u32 = 48;

/// What the user asked for, which outlives any number of continuations.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub id: PromptId,
    pub text: String,
    pub steers: Vec<String>,
    pub continuations: u32,
    pub attempts: usize,
    pub limit_waits: u32,
}

impl Task {
    pub(crate) fn new(id: PromptId, text: String) -> Task {
        Task { id, text, steers: Vec::new(), continuations: 0, attempts: 0, limit_waits: 0 }
    }

    /// For a continuation that follows no cut turn. Its own text is the task.
    pub(crate) fn after_jobs(id: PromptId, continuation: &PromptId) -> Task {
        Task { continuations: continuation.continuation_number(), ..Task::new(id, String::new()) }
    }

    /// The task as its next continuation will hold it.
    pub(crate) fn continued(&self, reason: ResumeReason, attempts: usize) -> Task {
        let limit_waits = if reason == ResumeReason::UsageLimit { self.limit_waits + 1 } else { 0 };
        Task { continuations: self.continuations + 1, attempts, limit_waits, ..self.clone() }
    }
}

#[derive(Debug)]
pub(crate) enum Plan {
    Off,
    Exhausted,
    GoOn { id: PromptId, not_before: Option<Moment>, attempts: usize },
}

pub(crate) fn plan(
    turn: &Turn,
    reason: ResumeReason,
    limit_resets: Option<Moment>,
    delays: &[Duration],
    now: Moment,
) -> Plan {
    let task = &turn.task;
    if delays.is_empty() {
        return Plan::Off;
    }
    let (attempts, not_before) = match (reason, delays.get(task.attempts)) {
        // A chat that is getting work done may be moved any number of times.
        (ResumeReason::Moved | ResumeReason::HostChanged, _) if turn.finished_a_tool => {
            (task.attempts, None)
        }
        (ResumeReason::Limit, _) => (task.attempts, None),
        (ResumeReason::UsageLimit, _) if task.limit_waits < MAX_LIMIT_WAITS => {
            (task.attempts, Some(limit_resets.filter(|at| *at > now).unwrap_or(now + LIMIT_POLL)))
        }
        (ResumeReason::UsageLimit, _) | (_, None) => return Plan::Exhausted,
        (ResumeReason::AgentExit | ResumeReason::ProviderError, Some(delay)) => {
            (task.attempts + 1, Some(now + *delay))
        }
        (
            ResumeReason::Moved
            | ResumeReason::DaemonRestart
            | ResumeReason::Adopted
            | ResumeReason::HostChanged,
            Some(_),
        ) => (task.attempts + 1, None),
    };
    let id = task.id.continuation(task.continuations + 1);
    Plan::GoOn { id, not_before, attempts }
}

fn cause(reason: ResumeReason) -> &'static str {
    match reason {
        ResumeReason::Moved => "to move this chat to another machine",
        ResumeReason::DaemonRestart => "because tote, which runs this chat, was restarted",
        ResumeReason::AgentExit => "because the agent's process ended",
        ResumeReason::ProviderError => "by an error at the model provider",
        ResumeReason::UsageLimit => "by a usage limit",
        ResumeReason::Limit => "by a limit on time or cost, which the user has now lifted",
        ResumeReason::Adopted => "to bring this conversation into tote",
        ResumeReason::HostChanged => "to show this chat in another interface",
    }
}

pub(crate) fn ended_jobs(jobs: &[Job]) -> String {
    let mut text = String::from(
        "The background work below was ended, and will not wake you. Check how far each got, and \
         start again those that are still needed:",
    );
    for job in jobs {
        let _ = write!(text, "\n- {}", job.title);
    }
    text
}

pub(crate) fn words_for_jobs(jobs: &[Job], reason: ResumeReason) -> String {
    format!("[tote] You were interrupted {}. {}", cause(reason), ended_jobs(jobs))
}

/// About the tool calls in records that came after a standby's last checkpoint.
pub(crate) fn unsaved_calls(records: &[Record]) -> String {
    let mut calls: Vec<(&str, &str)> = Vec::new();
    for record in records {
        if let Event::ToolBegan { id, title } = &record.event {
            calls.retain(|(known, _)| known != id);
            calls.push((id, title));
        }
    }
    if calls.is_empty() {
        return String::new();
    }
    let mut text = String::from(
        "\nYou made these tool calls after the last copy of your files and memory was taken. \
         Their edits may be missing, and what they did elsewhere, such as a push, may have \
         happened:\n",
    );
    for (_, title) in calls {
        let _ = writeln!(text, "- {title}");
    }
    text
}

pub(crate) fn words(turn: &Turn, reason: ResumeReason, more: &str) -> String {
    let mut text = format!("[tote] Your last turn was interrupted {}.", cause(reason));
    if !matches!(reason, ResumeReason::ProviderError | ResumeReason::UsageLimit) {
        text += " Processes that you started (dev servers, watchers) did not come along: start \
                 again any that you need.";
    }
    text += " The user did not stop you and did not reject any tool call, whatever a tool result \
             says. Go on with the task from where you were, without repeating finished work.\n";
    if !turn.tools.is_empty() {
        text +=
            "\nThese tool calls were unfinished and may be half done, so check their effects:\n";
        for tool in &turn.tools {
            let _ = writeln!(text, "- {}", tool.title);
        }
    }
    let _ = write!(text, "{more}\nThe user's request was:\n\n{}", turn.task.text);
    for steer in &turn.task.steers {
        let _ = write!(text, "\n\nWhile you worked, the user added:\n\n{steer}");
    }
    text
}
