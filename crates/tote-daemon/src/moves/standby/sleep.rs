//! The shortcut at sleep: a covered chat is handed over at once, with nothing missing.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tote_agents::uptime;
use tote_rpc::Result;
use tote_sleep::{GRACE, Power};

use super::Standbys;
use super::cover::give_up;
use crate::chats::{HandOver, Slot, Summary};

pub(super) async fn watch(standbys: Arc<Standbys>) {
    let (events, mut power) = mpsc::channel(1);
    tokio::spawn(async move {
        if let Err(cause) = tote_sleep::watch(events).await {
            tracing::info!("this machine gives no notice of sleep, so covers alone serve: {cause}");
        }
    });
    while let Some(event) = power.recv().await {
        standbys.is_asleep.send_replace(matches!(event, Power::AboutToSleep(_)));
        let Power::AboutToSleep(delay) = event else { continue };
        let mut chats = standbys.here.chats.matching(Summary::has_work);
        chats.retain(|slot| slot.peek(|summary| slot.wish(summary).is_some()));
        // What is not handed over in time, its cover takes care of.
        let _ = tokio::time::timeout(GRACE, join_all(chats.iter().map(hand_over))).await;
        for slot in chats {
            slot.change_replication(|replication| replication.hand_over = None);
        }
        drop(delay);
    }
    standbys.is_asleep.send_replace(false);
}

async fn hand_over(slot: &Arc<Slot>) -> Result<()> {
    let is_lost = |summary: &Summary| {
        !summary.has_work()
            || summary.is_away()
            || summary.replication.trouble.all().next().is_some()
    };
    slot.until(|summary| summary.covered.is_some() || is_lost(summary)).await;
    if slot.peek(is_lost) {
        return Ok(());
    }
    slot.observe(|open, _| open.chat().freeze_until(uptime() + GRACE)).await;
    slot.await_frozen().await?;
    slot.change_replication(|replication| replication.hand_over = Some(HandOver::WantsCheckpoint));
    let is_saved =
        |summary: &Summary| summary.replication.hand_over == Some(HandOver::HasCheckpoint);
    slot.until(|summary| is_saved(summary) || is_lost(summary)).await;
    if slot.peek(is_saved) {
        give_up(slot).await?;
        slot.until(|summary| summary.covered.is_none() || is_lost(summary)).await;
    }
    Ok(())
}
