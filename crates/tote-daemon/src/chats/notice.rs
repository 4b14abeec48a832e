//! Running `notify_command` when a chat needs its owner.

use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tote_core::scene::{brief, plain};
use tote_core::{Event, Name, Outcome, Record, ReleaseReason, Seq, Status};
use tote_rpc::api::ChatView;

use super::Here;
use super::Slot;

const COMMAND_WAIT: Duration = Duration::from_secs(30);
const VIEWER_WAIT: Duration = Duration::from_secs(1);
const FINISHED: &str = "has finished";

pub(super) fn consider(slot: &Slot, before: Option<ChatView>, records: &[Record]) {
    let Ok(after) = slot.view() else { return };
    let Some(news) = news(before.as_ref(), &after, records) else { return };
    let (here, end) = (slot.here.clone(), slot.peek(|summary| summary.tip.seq));
    tokio::spawn(async move {
        if news != FINISHED || !is_watched(&here, &after, end).await {
            send(&here, &after.name, &news).await;
        }
    });
}

pub(crate) async fn send(here: &Here, chat: &Name, news: &str) {
    let words = here.notify_command().await;
    let Some((program, args)) = words.split_first() else { return };
    let mut command = tokio::process::Command::new(program);
    let message = plain(brief(&format!("{chat} {news}"), 300));
    command.args(args).arg(message).stdin(Stdio::null()).kill_on_drop(true);
    match tokio::time::timeout(COMMAND_WAIT, command.envs(here.env().await).status()).await {
        Ok(Ok(status)) if status.success() => {}
        outcome => tracing::warn!("notify_command failed: {outcome:?}"),
    }
}

/// A viewer may be between two requests just as the turn ends.
async fn is_watched(here: &Here, chat: &ChatView, end: Seq) -> bool {
    if let Some(pane) = &chat.tmux
        && tote_agents::has_viewer(pane, here.env().await).await
    {
        return true;
    }
    tokio::time::sleep(VIEWER_WAIT).await;
    here.chats.get(&chat.id).is_none_or(|slot| slot.seen.load(Ordering::Relaxed) >= end)
}

fn news(before: Option<&ChatView>, after: &ChatView, records: &[Record]) -> Option<String> {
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
        return Some(format!(
            "had no turn for a whole `job_timeout`, so its jobs were ended: {}",
            job.title
        ));
    }
    match ending {
        Some((Outcome::Failed, error)) => Some(format!("failed: {}", error.unwrap_or_default())),
        // A menu that a person has opened in an idle chat is no news to them.
        _ if became(Status::Waiting) && (after.busy || !after.pending.is_empty()) => {
            Some(match after.pending.first() {
                Some(open) => format!("asks: {}", open.title),
                None => format!(
                    "is waiting for you: {}",
                    after.waiting_for_in_short().unwrap_or_default()
                ),
            })
        }
        _ if became(Status::Held) => Some("is held".into()),
        Some((Outcome::Completed, _)) => Some(FINISHED.into()),
        _ => None,
    }
}
