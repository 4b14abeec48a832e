//! At the system's notice of sleep, a folder's chats are handed over at once, with nothing missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tote_agents::uptime;
use tote_rpc::Result;
use tote_sleep::{GRACE, Power};

use super::Standbys;
use super::cover::give_up;
use crate::blocking;
use crate::chats::{HandOver, Slot, Summary};

pub(super) async fn watch(standbys: Arc<Standbys>) {
    let ((events, mut power), listener) = (mpsc::channel(1), standbys.clone());
    tokio::spawn(async move {
        if let Err(cause) = tote_sleep::watch(events).await {
            listener.gets_no_notice_of_sleep.store(true, Ordering::Relaxed);
            tracing::info!("this machine gives no notice of sleep, so covers alone serve: {cause}");
        }
    });
    while let Some(event) = power.recv().await {
        let chats = standbys.note_sleep(matches!(event, Power::AboutToSleep(_)));
        let Power::AboutToSleep(delay) = event else { continue };
        // What is not handed over in time, its cover takes care of.
        let _ = tokio::time::timeout(GRACE, hand_over_all(chats.clone())).await;
        for slot in chats {
            slot.change_replication(|replication| replication.hand_over = None);
        }
        drop(delay);
    }
    standbys.note_sleep(false);
}

impl Standbys {
    /// Returns the chats that have a standby.
    fn note_sleep(&self, is_asleep: bool) -> Vec<Arc<Slot>> {
        if self.is_asleep.send_replace(is_asleep) && !is_asleep {
            self.wakes.send_replace(());
        }
        let mut chats = self.here.chats.matching(|_| true);
        for slot in &chats {
            slot.change_replication(|replication| replication.is_going_to_sleep = is_asleep);
        }
        chats.retain(|slot| slot.peek(|summary| slot.wish(summary).is_some()));
        chats
    }
}

async fn hand_over_all(mut chats: Vec<Arc<Slot>>) -> Result<()> {
    // An idle chat's replica may be prompted meanwhile, and should have the person's last edits.
    chats.retain(|slot| {
        slot.peek(|summary| summary.has_work() || summary.replication.checkpoint.is_some())
    });
    let by_folder = blocking(move || {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for slot in chats {
            by_folder.entry(slot.root().ok()).or_default().push(slot);
        }
        Ok(by_folder)
    });
    join_all(by_folder.await?.values().map(|chats| hand_over(chats))).await;
    Ok(())
}

/// Each step is done for all of a folder's chats before the next: once one chat has gone on
/// there, the standby takes no more checkpoints of that folder.
async fn hand_over(chats: &[Arc<Slot>]) -> Result<()> {
    try_join_all(chats.iter().map(freeze)).await?;
    join_all(chats.iter().map(await_last_checkpoint)).await;
    try_join_all(chats.iter().map(let_go)).await.map(drop)
}

fn is_in_trouble(summary: &Summary) -> bool {
    summary.is_away() || summary.replication.trouble.all().next().is_some()
}

fn stays(summary: &Summary) -> bool {
    !summary.has_work() || is_in_trouble(summary)
}

fn has_last_checkpoint(summary: &Summary) -> bool {
    summary.replication.hand_over == Some(HandOver::HasCheckpoint)
}

async fn freeze(slot: &Arc<Slot>) -> Result<()> {
    slot.until(|summary| summary.covered.is_some() || stays(summary)).await;
    if slot.peek(stays) {
        return Ok(());
    }
    slot.observe(|open, _| open.chat().freeze_until(uptime() + GRACE)).await;
    slot.await_frozen().await
}

async fn await_last_checkpoint(slot: &Arc<Slot>) {
    slot.change_replication(|replication| replication.hand_over = Some(HandOver::WantsCheckpoint));
    slot.until(|summary| has_last_checkpoint(summary) || is_in_trouble(summary)).await;
}

async fn let_go(slot: &Arc<Slot>) -> Result<()> {
    if slot.peek(|summary| summary.is_frozen() && has_last_checkpoint(summary)) {
        give_up(slot).await?;
        slot.until(|summary| summary.covered.is_none() || stays(summary)).await;
    }
    Ok(())
}
