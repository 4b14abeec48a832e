//! What an owner has for the standbys of all its chats.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tote_core::{ChatId, MachineId};
use tote_rpc::Result;

use super::sender::FolderSender;
use crate::chats::{ChosenStandby, Here, Slot, Summary};
use crate::links::{Link, Links};
use crate::pools::Pools;
use crate::replicas::locks::Live;
use crate::replicas::shared::Replicas;

pub(crate) struct Standbys {
    pub here: Arc<Here>,
    pub links: Arc<Links>,
    pub replicas: Arc<Replicas>,
    /// Changes each time that the machine is found to have slept, with a notice or without.
    pub wakes: watch::Sender<()>,
    pub(super) pools: Arc<Pools>,
    pub(super) senders: Live<(PathBuf, MachineId), FolderSender>,
    /// The chats that have a replicator.
    pub(super) replicated: Mutex<HashSet<ChatId>>,
    /// A machine that no chat needs a standby for is not watched for sleep.
    pub(super) has_a_replicator: watch::Sender<bool>,
    pub(super) is_asleep: watch::Sender<bool>,
    pub(super) gets_no_notice_of_sleep: AtomicBool,
}

impl Standbys {
    pub(crate) fn new(
        here: &Arc<Here>,
        links: &Arc<Links>,
        pools: &Arc<Pools>,
        replicas: &Arc<Replicas>,
    ) -> Arc<Standbys> {
        Arc::new(Standbys {
            here: here.clone(),
            links: links.clone(),
            replicas: replicas.clone(),
            wakes: watch::Sender::new(()),
            pools: pools.clone(),
            senders: Live::default(),
            replicated: Mutex::default(),
            has_a_replicator: watch::Sender::new(false),
            is_asleep: watch::Sender::new(false),
            gets_no_notice_of_sleep: AtomicBool::new(false),
        })
    }

    pub(crate) async fn until_awake(&self) {
        let _ = self.is_asleep.subscribe().wait_for(|is_asleep| !is_asleep).await;
    }

    /// Whether the chat, which has just been taken over, is to come home by itself.
    pub(super) fn is_to_come_home(&self, slot: &Slot, summary: &Summary) -> bool {
        self.here.config.get().standby.come_home
            && slot.chosen_standby(summary).is_none_or(|chosen| !chosen.stay)
    }

    /// The machine that was chosen, or the pool's member that has been started for the chat.
    pub(super) fn link_for(&self, chosen: &ChosenStandby, summary: &Summary) -> Result<Arc<Link>> {
        let is_its_member = |link: &Arc<Link>| {
            self.pools.pool_of(link.name().as_str()).as_ref() == Some(&chosen.machine)
        };
        let replica_on = summary.local.replicated_to.as_ref().and_then(|id| self.links.with_id(id));
        replica_on
            .filter(is_its_member)
            .map_or_else(|| self.links.named(chosen.machine.as_str()), Ok)
    }
}
