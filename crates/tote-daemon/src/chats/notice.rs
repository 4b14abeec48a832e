//! Telling a chat's owner that it needs them, by `notify_command` and by Web Push.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tote_core::scene::{brief, plain, span};
use tote_core::transcript::said;
use tote_core::{ChatId, Event, Outcome, Record, ReleaseReason, Seq, Status};
use tote_rpc::Result;
use tote_rpc::api::{AccountView, ChatView, Env};

use super::{Here, Slot, push};
use crate::store::tables;

const VIEWER_WAIT: Duration = Duration::from_secs(1);
const MAX_DETAIL_CHARS: usize = 300;
/// With the details, it has to fit into the 4 KB of a push.
const MAX_ACCOUNT_CHARS: usize = 500;
/// A reply's last lines are looked for among so many records.
const LAST_RECORDS: u64 = 500;

enum News {
    /// It is told only if nobody has watched it, and with the end of the reply.
    Finished,
    Other {
        what: String,
        details: String,
    },
}

pub(super) fn consider(slot: &Arc<Slot>, before: Option<ChatView>, records: &[Record]) {
    let Ok(after) = slot.view() else { return };
    let Some(news) = news(before.as_ref(), &after, records) else { return };
    let end = slot.peek(|summary| summary.tip.seq);
    let slot = slot.clone();
    tokio::spawn(async move {
        let here = &slot.here;
        let (what, details) = match news {
            News::Finished if is_watched(here, &after, end).await => return,
            News::Finished => (
                "has finished".into(),
                end_of_reply(here, after.id.clone(), end).await.unwrap_or_default(),
            ),
            News::Other { what, details } => (what, details),
        };
        // Whoever is asked something should not wait for a scan of the folder.
        let account = if after.busy { None } else { slot.account().await.unwrap_or_default() };
        send_with_account(here, &after, &what, &details, account).await;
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
pub(crate) async fn send(here: &Arc<Here>, chat: &ChatView, what: &str, details: &str) {
    send_with_account(here, chat, what, details, None).await;
}

pub(crate) async fn send_with_account(
    here: &Arc<Here>,
    chat: &ChatView,
    what: &str,
    details: &str,
    account: Option<AccountView>,
) {
    let config = here.config.get();
    let title = plain(format_args!("{} {what}", chat.name));
    let account = account.map(|account| brief(&account.lines.join(". "), MAX_ACCOUNT_CHARS));
    let parts = [Some(brief(details, MAX_DETAIL_CHARS)), account].into_iter().flatten();
    let parts = parts.filter(|part| config.notify_text && !part.is_empty());
    let body = plain(parts.collect::<Vec<_>>().join("\n"));

    let pusher = here.clone();
    let pushed = json!({"chat": chat.id, "title": title, "body": body});
    tokio::spawn(async move { push::send(&pusher, pushed).await });

    let mut message = if body.is_empty() { title } else { format!("{title}: {body}") };
    if let Some(origin) = &config.notify_page {
        message += &plain(format_args!("\n{origin}/open.html#{}", chat.id));
    }
    run_command(here, message).await;
}

async fn run_command(here: &Here, message: String) {
    let mut words = here.notify_command().await;
    if !words.is_empty() {
        words.push(message);
        here.outside.notify(words, Env::clone(&*here.env().await)).await;
    }
}

pub(crate) async fn can_reach_someone(here: &Here) -> bool {
    !here.notify_command().await.is_empty() || push::has_subscribers(here).await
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

fn news(before: Option<&ChatView>, after: &ChatView, records: &[Record]) -> Option<News> {
    let trouble = records.iter().find_map(|record| match &record.event {
        Event::LimitReached { limit } => {
            let way_on = format!("`tote set {} --max-{limit} ''` lets it go on", after.name);
            let what = format!("has reached its {limit} limit, and is held; {way_on}");
            Some(News::Other { what, details: String::new() })
        }
        Event::Quiet(quiet) => {
            let what = format!("has been quiet for {}", span(record.at.since(quiet.since)));
            let details = quiet.tool.clone().or(after.retrying.clone()).unwrap_or_default();
            Some(News::Other { what, details })
        }
        _ => None,
    });
    trouble.or_else(|| change_of_state(before, after, records))
}

fn change_of_state(
    before: Option<&ChatView>,
    after: &ChatView,
    records: &[Record],
) -> Option<News> {
    let ending = records.iter().rev().find_map(|record| match &record.event {
        Event::TurnEnded { outcome, error, .. } if !after.busy => {
            Some((*outcome, error.as_deref()))
        }
        _ => None,
    });
    let became = |status| after.status == status && before.is_none_or(|view| view.status != status);
    let expired = after.released == Some(ReleaseReason::IdleExpiry);
    let ended_job = before.and_then(|view| view.jobs.first()).filter(|_| expired);
    let other = |what: &str, details: &str| {
        Some(News::Other { what: what.into(), details: details.into() })
    };
    if let Some(job) = ended_job {
        return other("had no turn for a whole `job_timeout`, so its jobs were ended", &job.title);
    }
    match ending {
        Some((Outcome::Failed, error)) => other("failed", error.unwrap_or_default()),
        // A menu that a person has opened in an idle chat is no news to them.
        _ if became(Status::Waiting) && (after.busy || !after.pending.is_empty()) => {
            match after.pending.first() {
                Some(open) => other("asks", open.plan.as_ref().unwrap_or(&open.title)),
                None => {
                    other("is waiting for you", after.waiting_for_in_short().unwrap_or_default())
                }
            }
        }
        // The person has just done that.
        Some((Outcome::Stopped, _)) => None,
        _ if became(Status::Held) && after.allowance.used_up().is_none() => other("is held", ""),
        Some((Outcome::Completed, _)) => Some(News::Finished),
        _ => None,
    }
}
