//! What this machine holds for the transfers that it is an end of.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tote_core::chat::Refusal;
use tote_core::{ChatId, MachineId, TransferId};
use tote_rpc::{Code, Result};

use super::folder_copy::FolderCopy;
use super::source::Source;
use super::standby::{Sender, Waits};
use super::sync::{Giver, Syncs};
use super::target::Target;
use crate::chats::{Here, Slot};
use crate::lock;
use crate::route::Caller;

const MAX_TRANSFERS_PER_CONNECTION: usize = 64;
/// For another arrival in the same folder to end.
const STAGING_WAIT: Duration = Duration::from_secs(60);
const EVICT_EVERY: Duration = Duration::from_millis(100);

/// Values by key, each for as long as something else keeps it.
pub(super) struct Live<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Live<K, V> {
    fn default() -> Self {
        Live(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Live<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.upgrade()
    }

    pub(super) fn insert(&self, key: K, value: &Arc<V>) {
        let mut all = lock(&self.0);
        all.retain(|_, value| value.strong_count() > 0);
        all.insert(key, Arc::downgrade(value));
    }

    pub(super) fn matching(&self, test: impl Fn(&K) -> bool) -> Vec<Arc<V>> {
        let all = lock(&self.0);
        all.iter().filter(|(key, _)| test(key)).filter_map(|(_, value)| value.upgrade()).collect()
    }

    /// The value for `key`, which is made if there is none.
    pub(super) fn of(&self, key: K) -> Arc<V>
    where
        V: Default,
    {
        let mut all = lock(&self.0);
        all.retain(|_, value| value.strong_count() > 0);
        let found = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&found));
        found
    }
}

/// A lock for each key.
pub(super) type Locks<K> = Live<K, tokio::sync::Mutex<()>>;

impl<K: Eq + Hash> Locks<K> {
    pub(super) async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        self.of(key).lock_owned().await
    }
}

/// What the transfers of all connections share.
#[derive(Default)]
pub(super) struct Transfers {
    /// ONE-OWNER: a finish and a forget of one transfer never overlap.
    pub deciding: Locks<TransferId>,
    /// A folder has one staging area, so it takes one arrival at a time.
    pub staging: Locks<PathBuf>,
    /// Tries of an agent's UI share a folder.
    pub preflight: tokio::sync::Mutex<()>,
    /// An abort may come on any connection.
    pub leaving: Live<TransferId, Source>,
    /// Each chat's latest attempt to come here.
    pub arriving: Live<ChatId, Target>,
    /// The folders that moves are carrying from here. No checkpoint leaves or enters them meanwhile.
    pub leaving_folders: Live<PathBuf, ()>,
    /// On an owner: what sends a folder's checkpoints to a standby.
    pub senders: Live<(PathBuf, MachineId), Sender>,
    /// What takes checkpoints here, by folder.
    pub folder_copies: Live<PathBuf, FolderCopy>,
    /// On a standby: held while a replica's log or cover changes.
    pub replicas: Locks<ChatId>,
    pub waits: Waits,
    /// Held while a chat makes its own move home.
    pub coming_home: Locks<ChatId>,
    /// An exchange of edits holds this alone, and the chat's moves share it.
    pub syncing: Live<ChatId, tokio::sync::RwLock<()>>,
}

impl Transfers {
    /// Holds the folder for an arrival. A standby's copy of it gives way, and is opened again later.
    pub(super) async fn reserve(&self, root: &Path) -> Result<OwnedMutexGuard<()>> {
        let keep_evicting = async {
            loop {
                self.close_folder_copy(root).await;
                tokio::time::sleep(EVICT_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            guard = self.staging.lock(root.into()) => Ok(guard),
            _ = tokio::time::timeout(STAGING_WAIT, keep_evicting) => Err(Code::Busy
                .error(format!("another chat is being moved into {}", root.display()))
                .hint("try again when that move is done")),
        }
    }

    pub(super) async fn close_folder_copy(&self, root: &Path) {
        if let Some(copy) = self.folder_copies.get(&root.into()) {
            copy.close().await;
        }
    }
}

/// This machine's ends of the transfers that one courier is carrying.
pub(crate) struct Ends {
    pub(super) here: Arc<Here>,
    pub(super) caller: Arc<Caller>,
    pub(super) transfers: Arc<Transfers>,
    pub(super) syncs: Syncs,
    carried: Mutex<HashMap<TransferId, Carried>>,
}

#[derive(Clone, Default)]
pub(super) struct Carried {
    pub source: Option<Arc<Source>>,
    pub begun: Option<Arc<Slot>>,
    pub target: Option<Arc<Target>>,
    pub folder_copy: Option<Arc<FolderCopy>>,
    pub giver: Option<Arc<Giver>>,
}

impl Ends {
    pub(super) fn new(caller: &Arc<Caller>, transfers: &Arc<Transfers>) -> Ends {
        Ends {
            here: caller.here.clone(),
            caller: caller.clone(),
            transfers: transfers.clone(),
            syncs: Syncs::default(),
            carried: Mutex::default(),
        }
    }

    pub(super) fn update(&self, id: &TransferId, change: impl FnOnce(&mut Carried)) -> Result<()> {
        let mut carried = lock(&self.carried);
        if carried.len() >= MAX_TRANSFERS_PER_CONNECTION && !carried.contains_key(id) {
            return Err(Code::Busy
                .error("64 folders are being copied on this connection")
                .hint("wait for some to end"));
        }
        change(carried.entry(id.clone()).or_default());
        Ok(())
    }

    pub(super) fn get<T>(
        &self,
        id: &TransferId,
        part: impl FnOnce(Carried) -> Option<T>,
    ) -> Result<T> {
        Ok(lock(&self.carried).get(id).cloned().and_then(part).ok_or(Refusal::StaleTransfer)?)
    }

    /// A begin that was refused holds nothing, unless the transfer was prepared.
    pub(super) fn drop_unprepared(&self, id: &TransferId) {
        lock(&self.carried).retain(|known, carried| known != id || carried.source.is_some());
    }

    pub(super) async fn release(&self, id: &TransferId) {
        let Some(Carried { source, begun, target, folder_copy, giver }) =
            lock(&self.carried).remove(id)
        else {
            return;
        };
        if let Some(copy) = folder_copy {
            copy.close().await;
        }
        if let Some(slot) =
            begun.filter(|slot| slot.peek(|summary| summary.transfer.as_ref() == Some(id)))
        {
            // Refused once sealed: then the chat is in doubt until a courier comes with an answer.
            slot.observe(|open, now| drop(open.chat().abort(id, None, now))).await;
            slot.set_attended(false);
        }
        if let Some(target) = &target {
            target.close().await;
            let _deciding = self.transfers.deciding.lock(id.clone()).await;
            super::space::free_if_short(target).await;
        }
        // A large folder's snapshots take a while to free.
        tokio::task::spawn_blocking(move || drop((source, target, giver)));
    }

    pub(crate) async fn release_all(&self) {
        let ids: Vec<TransferId> = lock(&self.carried).keys().cloned().collect();
        for id in ids {
            self.release(&id).await;
        }
    }
}
