//! The standby: a replica on another machine, which lands by itself if the owner falls silent.
//! The rules that keep ONE-OWNER are in [`tote_core::standby`]; this is their I/O.
//!
//! The owner has a [`keeper`] for each chat, which sends [`checkpoints`] and keeps up the [`cover`].
//! The standby takes them into a [`replica`], and waits for its [`takeover`].

mod checkpoints;
mod choice;
mod cover;
mod forks;
mod give_way;
mod homecoming;
mod keeper;
mod pause;
mod replica;
mod sender;
mod setup;
mod sleep;
mod status;
mod takeover;
mod waking;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

pub(super) use choice::drop_replica;
pub(crate) use choice::end_cover_for_good;
pub(super) use forks::{awake, fork_of, stop_unattended};
pub(super) use homecoming::doings;
use keeper::Keeper;
pub(super) use pause::{Paused, pause, pause_folder};
pub(super) use replica::{check, join, open_folder, vet_again, write};
pub(super) use sender::Sender;
pub(super) use setup::set_up;
pub(super) use takeover::{Waits, await_closing, end_cover, update};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tote_core::ChatId;
use tote_core::transfer::Custody;
use tote_rpc::api::Request;
use tote_rpc::{Client, Result};

use super::Moves;
use super::ends::Transfers;
use crate::chats::{Here, Slot, Summary, Wish, will_pass};
use crate::links::{Link, Links};
use crate::lock;
use crate::pools::Pools;

/// A link that died with its network must be dialled again well before the chat freezes.
const LINK_SILENCE: Duration = Duration::from_secs(10);

/// This machine's dealings with the standbys of its chats.
pub(crate) struct Standbys {
    moves: Arc<Moves>,
    here: Arc<Here>,
    links: Arc<Links>,
    pools: Arc<Pools>,
    transfers: Arc<Transfers>,
    /// The chats that have a keeper.
    kept: Mutex<HashSet<ChatId>>,
    /// The folders whose chats are on their way home.
    coming_home: Mutex<HashSet<PathBuf>>,
    watching_for_sleep: Once,
    watching_for_wakes: Once,
    /// Changes each time that the machine is found to have slept, with a notice or without.
    wakes: watch::Sender<()>,
    is_asleep: watch::Sender<bool>,
    gets_no_notice_of_sleep: AtomicBool,
}

impl Standbys {
    pub(crate) fn new(moves: &Arc<Moves>) -> Arc<Standbys> {
        Arc::new(Standbys {
            moves: moves.clone(),
            here: moves.here.clone(),
            links: moves.links.clone(),
            pools: moves.pools.clone(),
            transfers: moves.transfers.clone(),
            kept: Mutex::default(),
            coming_home: Mutex::default(),
            watching_for_sleep: Once::new(),
            watching_for_wakes: Once::new(),
            wakes: watch::Sender::new(()),
            is_asleep: watch::Sender::new(false),
            gets_no_notice_of_sleep: AtomicBool::new(false),
        })
    }

    /// Takes up the covers that the last daemon left, on either side. An idle chat gets its keeper
    /// only once its log grows.
    pub(crate) fn resume(self: &Arc<Self>) {
        takeover::resume(&self.here, &self.transfers);
        let (standbys, mut grown) = (self.clone(), self.here.grown.subscribe());
        self.keep_those_at_work();
        for slot in self.here.chats.matching(|summary| summary.local.replicated_to.is_some()) {
            self.watch_for_wakes();
            self.bring_home(&slot);
        }
        tokio::spawn(async move {
            loop {
                let next = tokio::select! {
                    next = grown.recv() => next,
                    () = standbys.here.config.changed.notified() => {
                        standbys.reconsider();
                        continue;
                    }
                };
                match next {
                    Ok(id) => {
                        standbys.here.chats.get(&id).iter().for_each(|slot| standbys.keep(slot))
                    }
                    Err(RecvError::Lagged(_)) => standbys.keep_those_at_work(),
                    Err(RecvError::Closed) => return,
                }
            }
        });
    }

    /// The daemon is about to stop, and an owner that then found no standby would have to pause.
    pub(crate) async fn close(&self) {
        self.transfers.waits.close().await;
    }

    /// The machine that is wished for, or the pool's member that has been started for the chat.
    fn link_for(&self, wish: &Wish, summary: &Summary) -> Result<Arc<Link>> {
        let is_its_member = |link: &Arc<Link>| {
            self.pools.pool_of(link.name().as_str()).as_ref() == Some(&wish.machine)
        };
        let replica_on = summary.local.replicated_to.as_ref().and_then(|id| self.links.with_id(id));
        replica_on.filter(is_its_member).map_or_else(|| self.links.named(wish.machine.as_str()), Ok)
    }

    /// The config or a folder's choice has changed, so any chat may have gained or lost its standby.
    fn reconsider(self: &Arc<Self>) {
        let kept = lock(&self.kept).clone();
        kept.iter().filter_map(|id| self.here.chats.get(id)).for_each(|slot| slot.wake_watchers());
        self.keep_those_at_work();
    }

    fn keep_those_at_work(self: &Arc<Self>) {
        for slot in self.here.chats.matching(|_| true) {
            if slot.peek(|summary| summary.covered.is_some() || summary.has_work())
                || has_an_unwanted_replica(&slot)
            {
                self.keep(&slot);
            }
        }
    }

    /// Gives the chat a keeper, if it needs one and has none.
    fn keep(self: &Arc<Self>, slot: &Arc<Slot>) {
        let is_needed = has_a_standby(slot) || has_an_unwanted_replica(slot);
        if !is_needed || !lock(&self.kept).insert(slot.id.clone()) {
            return;
        }
        self.watching_for_sleep.call_once(|| drop(tokio::spawn(sleep::watch(self.clone()))));
        self.watch_for_wakes();
        let (standbys, slot) = (self.clone(), slot.clone());
        tokio::spawn(async move {
            Keeper::new(standbys.clone(), slot.clone()).run().await;
            if has_an_unwanted_replica(&slot) {
                drop_replica(&standbys.links, &slot, None).await;
                standbys.pools.look_again();
            }
            lock(&standbys.kept).remove(&slot.id);
            // It may have been needed again as it ended.
            if has_a_standby(&slot) {
                standbys.keep(&slot);
            }
        });
    }
}

fn has_a_standby(slot: &Slot) -> bool {
    slot.peek(|summary| summary.covered.is_some() || slot.wish(summary).is_some())
}

/// A chat that is leaving or away has no wish either, but its replica may be where it lands.
fn has_an_unwanted_replica(slot: &Slot) -> bool {
    let has_one = slot.peek(|summary| {
        let is_ours =
            summary.custody == Custody::Owned && !summary.removed && !summary.local.forked;
        is_ours && summary.replication.moves == 0 && summary.local.replicated_to.is_some()
    });
    has_one && !has_a_standby(slot)
}

async fn call<R: Request>(standby: &Client, request: &R) -> Result<R::Reply> {
    tokio::select! {
        outcome = standby.call(request) => outcome,
        () = standby.pulse().silence(LINK_SILENCE) => {
            standby.close("the link has been silent for 10 s");
            Err(standby.closed().await)
        }
    }
}
