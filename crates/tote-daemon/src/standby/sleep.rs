//! At the system's notice of sleep, a folder's chats are handed over at once, with nothing missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{join_all, select_all, try_join_all};
use tokio::sync::mpsc;
use tote_core::standby::{AtSleep, Sleeper, Stage, hand_over};
use tote_rpc::Result;
use tote_sleep::{GRACE, Power};

use super::cover::give_up;
use super::owner::Standbys;
use crate::blocking;
use crate::chats::{Slot, Summary};
use crate::clock::uptime;

pub(super) async fn watch(standbys: Arc<Standbys>) {
    let (events, mut power) = mpsc::channel(1);
    let listener = standbys.clone();
    tokio::spawn(async move {
        if let Err(cause) = listener.here.outside.watch_power(events).await {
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
            reach(&slot, Stage::Awake);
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
        chats.retain(|slot| slot.peek(|summary| slot.chosen_standby(summary).is_some()));
        chats
    }
}

async fn hand_over_all(mut chats: Vec<Arc<Slot>>) -> Result<()> {
    // An idle chat's replica may be prompted meanwhile, and should have the person's last edits.
    chats.retain(|slot| {
        slot.peek(|summary| {
            summary.has_work() || summary.replication.progress.checkpoint().is_some()
        })
    });
    let by_folder = blocking(move || {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for slot in chats {
            by_folder.entry(slot.root().ok()).or_default().push(slot);
        }
        Ok(by_folder)
    });
    join_all(by_folder.await?.values().map(|chats| hand_over_folder(chats))).await;
    Ok(())
}

async fn hand_over_folder(chats: &[Arc<Slot>]) -> Result<()> {
    let mut changes: Vec<_> = chats.iter().map(|slot| slot.changes()).collect();
    loop {
        let sleepers: Vec<_> =
            changes.iter_mut().map(|it| sleeper(&it.borrow_and_update())).collect();
        match hand_over(&sleepers) {
            AtSleep::Freeze(those) => {
                try_join_all(those.into_iter().map(|at| freeze(&chats[at]))).await?;
            }
            AtSleep::Checkpoint(those) => {
                for at in those {
                    reach(&chats[at], Stage::WantsCheckpoint);
                }
            }
            AtSleep::GiveUp(those) => {
                try_join_all(those.into_iter().map(|at| give_up(&chats[at]))).await?;
            }
            AtSleep::Wait => {
                drop(select_all(changes.iter_mut().map(|it| Box::pin(it.changed()))).await)
            }
            AtSleep::Done => return Ok(()),
        }
    }
}

fn sleeper(summary: &Summary) -> Sleeper {
    let has_failed = summary.replication.trouble.all().next().is_some();
    Sleeper {
        stage: summary.replication.hand_over,
        has_work: summary.has_work(),
        is_in_trouble: has_failed || summary.is_away() || summary.removed,
        covered: summary.covered.clone().filter(|_| !summary.removed),
    }
}

fn reach(slot: &Slot, stage: Stage) {
    slot.change_replication(|replication| replication.hand_over = stage);
}

async fn freeze(slot: &Arc<Slot>) -> Result<()> {
    slot.observe(|open, _| open.chat().freeze_until(uptime() + GRACE)).await;
    slot.await_frozen().await?;
    reach(slot, Stage::Frozen);
    Ok(())
}
