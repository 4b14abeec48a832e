//! Running `notify_command` when a chat needs its owner.

use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tote_core::scene::{brief, plain};
use tote_core::transcript::said;
use tote_core::{ChatId, Event, Outcome, Record, ReleaseReason, Seq, Status};
use tote_rpc::Result;
use tote_rpc::api::ChatView;

use super::Here;
use super::Slot;
use crate::store::tables;

const COMMAND_WAIT: Duration = Duration::from_secs(30);
const VIEWER_WAIT: Duration = Duration::from_secs(1);
const FINISHED: &str = "has finished";
const MAX_DETAIL_CHARS: usize = 300;
/// A reply's last lines are looked for among so many records.
const LAST_RECORDS: u64 = 500;

pub(super) fn consider(slot: &Slot, before: Option<ChatView>, records: &[Record]) {
    let Ok(after) = slot.view() else { return };
    let Some((what, mut details)) = news(before.as_ref(), &after, records) else { return };
    let (here, end) = (slot.here.clone(), slot.peek(|summary| summary.tip.seq));
    tokio::spawn(async move {
        if what == FINISHED {
            if is_watched(&here, &after, end).await {
                return;
            }
            details = end_of_reply(&here, after.id.clone(), end).await.unwrap_or_default();
        }
        send(&here, &after, what, &details).await;
    });
}

/// What the agent said after its last tool call, up to the record `end`.
async fn end_of_reply(here: &Here, chat: ChatId, end: Seq) -> Result<String> {
    let mut reply = String::new();
    let read = move |db: &_| {
        tables::each_record(db, &chat, end.saturating_sub(LAST_RECORDS), |record| {
            match &record.event {
                _ if record.seq > end => {}
                Event::Update { update } => reply.push_str(&said(update).unwrap_or_default()),
                Event::ToolBegan { .. } | Event::TurnStarted { .. } => reply.clear(),
                _ => {}
            }
        })?;
        Ok(reply)
    };
    let reply = here.store.read(read).await?;
    Ok(match reply.trim().char_indices().nth_back(MAX_DETAIL_CHARS - 2) {
        Some((start @ 1.., _)) => format!("…{}", &reply.trim()[start..]),
        Some(_) | None => reply,
    })
}

/// `what` is in our own words. `details` may hold the chat's, and so can be left out by a setting.
pub(crate) async fn send(here: &Here, chat: &ChatView, what: &str, details: &str) {
    let (words, config) = (here.notify_command().await, here.config.get());
    let Some((program, args)) = words.split_first() else { return };
    let mut command = tokio::process::Command::new(program);
    let mut message = format!("{} {what}", chat.name);
    if config.notify_text && !details.trim().is_empty() {
        message += &format!(": {}", brief(details, MAX_DETAIL_CHARS));
    }
    if let Some(origin) = &config.notify_page {
        message += &format!("\n{origin}/open.html#{}", chat.id);
    }
    let message = plain(message);
    command.args(args).arg(message).stdin(Stdio::null()).kill_on_drop(true);
    match tokio::time::timeout(COMMAND_WAIT, command.envs(&*here.env().await).status()).await {
        Ok(Ok(status)) if status.success() => {}
        outcome => tracing::warn!("notify_command failed: {outcome:?}"),
    }
}

/// A viewer may be between two requests just as the turn ends.
async fn is_watched(here: &Here, chat: &ChatView, end: Seq) -> bool {
    if let Some(pane) = &chat.tmux
        && tote_agents::has_viewer(pane, &*here.env().await).await
    {
        return true;
    }
    tokio::time::sleep(VIEWER_WAIT).await;
    here.chats.get(&chat.id).is_none_or(|slot| slot.seen.load(Ordering::Relaxed) >= end)
}

fn news(
    before: Option<&ChatView>,
    after: &ChatView,
    records: &[Record],
) -> Option<(&'static str, String)> {
    let ending = records.iter().rev().find_map(|record| match &record.event {
        Event::TurnEnded { outcome, error, .. } if !after.busy => {
            Some((*outcome, error.as_deref()))
        }
        _ => None,
    });
    let became = |status| after.status == status && before.is_none_or(|view| view.status != status);
    let expired = after.released == Some(ReleaseReason::IdleExpiry);
    let ended_job = before.and_then(|view| view.jobs.first()).filter(|_| expired);
    if let Some(job) = ended_job {
        return Some((
            "had no turn for a whole `job_timeout`, so its jobs were ended",
            job.title.clone(),
        ));
    }
    match ending {
        Some((Outcome::Failed, error)) => Some(("failed", error.unwrap_or_default().into())),
        // A menu that a person has opened in an idle chat is no news to them.
        _ if became(Status::Waiting) && (after.busy || !after.pending.is_empty()) => {
            Some(match after.pending.first() {
                Some(open) => ("asks", open.plan.clone().unwrap_or(open.title.clone())),
                None => {
                    ("is waiting for you", after.waiting_for_in_short().unwrap_or_default().into())
                }
            })
        }
        _ if became(Status::Held) => Some(("is held", String::new())),
        Some((Outcome::Completed, _)) => Some((FINISHED, String::new())),
        _ => None,
    }
}
