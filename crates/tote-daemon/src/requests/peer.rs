//! What requests are served by, and what a connection holds for as long as it lasts.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tote_core::{ChatId, TransferId};
use tote_rpc::api::{Identity, LINK_VERSION, Remove, Restart};

use crate::chats::{Here, Slot};
use crate::links::Links;
use crate::lock;
use crate::moves::{self, Moves};
use crate::pools::Pools;
use crate::replicas::shared::Replicas;
use crate::route::Caller;
use crate::standby::{self, Covers, Standbys};
use crate::sync::{self, Syncs};
use crate::web::Web;

pub(crate) struct Services {
    pub here: Arc<Here>,
    pub links: Arc<Links>,
    pub pools: Arc<Pools>,
    pub replicas: Arc<Replicas>,
    pub moves: Arc<Moves>,
    pub standbys: Arc<Standbys>,
    pub covers: Arc<Covers>,
    pub web: Web,
    /// The first to come counts.
    pub end: mpsc::Sender<End>,
}

/// How the daemon is to end.
pub(crate) enum End {
    /// With the agents that have no pane.
    Stop,
    /// Leaving every agent to the next daemon.
    Leave,
    Restart(Restart),
    /// Deleting its service, its program and its state.
    Uninstall,
}

impl Services {
    pub(super) fn identity(&self) -> Identity {
        Identity {
            id: self.here.id.clone(),
            hostname: self.here.hostname.clone(),
            version: self.here.build.version.clone(),
            build: self.here.build.id.clone(),
            link_version: LINK_VERSION,
            pid: std::process::id(),
            socket: self.here.home.socket().to_string_lossy().into(),
            built_at: self.here.built_at,
        }
    }
}

/// The other end of a connection.
pub(crate) struct Peer {
    pub caller: Arc<Caller>,
    pub(super) services: Arc<Services>,
    pub(super) move_ends: moves::Ends,
    pub(super) standby_ends: standby::Ends,
    pub(super) sync_ends: sync::Ends,
    pub(super) syncs: Syncs,
    /// To be removed when it leaves, on whichever machine they are.
    pub(super) temporary: Mutex<Vec<ChatId>>,
    /// Those on another machine last only as long as the link that made them.
    pub(super) links_in_use: Mutex<Vec<tote_rpc::Client>>,
    pub(super) parked: Mutex<Vec<Arc<Slot>>>,
    /// It is about to start the next daemon.
    pub(super) has_taken_over: AtomicBool,
}

impl Peer {
    pub(crate) fn new(services: Arc<Services>) -> Peer {
        let caller = Caller::new(&services.here, &services.links);
        Peer {
            move_ends: services.moves.ends_for(&caller),
            standby_ends: standby::Ends::new(&caller, &services.covers),
            sync_ends: sync::Ends::new(&caller, &services.replicas),
            syncs: Syncs::new(&caller, &services.replicas),
            caller,
            services,
            temporary: Mutex::default(),
            links_in_use: Mutex::default(),
            parked: Mutex::default(),
            has_taken_over: AtomicBool::new(false),
        }
    }

    pub(crate) async fn remove_temporary_chats(&self) {
        let chats = std::mem::take(&mut *lock(&self.temporary));
        for chat in chats {
            let _ = super::remove::remove(self, Remove { chat: chat.to_string() }).await;
        }
    }

    pub(super) async fn release(&self, id: &TransferId) {
        self.move_ends.release(id).await;
        self.standby_ends.release(id).await;
        self.sync_ends.release(id);
    }

    /// Once it has gone, and its last request has ended.
    pub(crate) async fn clean_up(&self) {
        self.remove_temporary_chats().await;
        self.move_ends.release_all().await;
        self.standby_ends.release_all().await;
        self.sync_ends.release_all();
        let parked = lock(&self.parked).clone();
        for slot in parked {
            slot.observe(|open, now| open.chat().unpark(now)).await;
        }
    }
}
