//! What becomes of the chats when their daemon ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tote_core::ChatId;
use tote_core::transfer::Custody;
use tote_rpc::api::Surroundings;

use super::agent::LAUNCHES;
use super::recovery::end_all;
use super::{Here, Slot, Summary};

/// An agent gets 10 s to obey a Stop, and its processes 10 more to die.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(25);

/// Their turns go on at the next start.
pub(crate) async fn stop_agents(here: &Here) {
    let stop = async |slot: &Arc<Slot>| {
        slot.observe(|open, now| open.chat().shut_down(now)).await;
        let _ = slot.until_chat(|chat| (!chat.has_agent()).then_some(())).await;
    };
    let chats = chats_without_tmux(here);
    let _ = tokio::time::timeout(SHUTDOWN_WAIT, join_all(chats.iter().map(stop))).await;
}

/// NO-STRAYS: what no chat here has, such as a set-up, or an agent that was started for a chat on
/// its way. After a restart, the next daemon ends them.
pub(crate) async fn end_other_launches(here: &Here) {
    let mut launches = here.store.read(|db| LAUNCHES.all(db)).await.unwrap_or_default();
    launches.retain(|it| here.chats.get(&it.chat).is_none_or(|slot| slot.peek(Summary::is_away)));
    let _ = tokio::time::timeout(SHUTDOWN_WAIT, end_all(here, launches)).await;
}

fn chats_without_tmux(here: &Here) -> Vec<Arc<Slot>> {
    here.chats.matching(|summary| {
        summary.needs_recovery
            && summary.custody == Custody::Owned
            && !summary.outlives_the_daemon()
    })
}

/// What the chats hold only in memory, for the next daemon.
pub(crate) async fn hand_over(here: &Here) -> BTreeMap<ChatId, Surroundings> {
    let mut all = BTreeMap::new();
    for slot in here.chats.matching(|summary| summary.custody == Custody::Owned) {
        let held = slot.surroundings().await;
        if held.env.is_some() {
            all.insert(slot.id.clone(), held);
        }
    }
    all
}
