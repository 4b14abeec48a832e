//! What one machine holds for another's copies, by id, until that lets go.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tote_core::TransferId;
use tote_core::chat::Refusal;
use tote_link::Connection;
use tote_rpc::{Code, Result};

use crate::{lock, protocol, random_id};

const MAX_PER_CONNECTION: usize = 64;

/// The side that holds them. It lasts as long as its connection.
pub(crate) struct Carried<T>(Mutex<HashMap<TransferId, Arc<T>>>);

impl<T> Default for Carried<T> {
    fn default() -> Self {
        Carried(Mutex::default())
    }
}

impl<T> Carried<T> {
    pub(crate) fn insert(&self, id: &TransferId, value: &Arc<T>) -> Result<()> {
        let mut all = lock(&self.0);
        if all.len() >= MAX_PER_CONNECTION && !all.contains_key(id) {
            return Err(Code::Busy
                .error("64 folders are being copied on this connection")
                .hint("wait for some to end"));
        }
        all.insert(id.clone(), value.clone());
        Ok(())
    }

    pub(crate) fn get(&self, id: &TransferId) -> Result<Arc<T>> {
        Ok(lock(&self.0).get(id).cloned().ok_or(Refusal::StaleTransfer)?)
    }

    pub(crate) fn remove(&self, id: &TransferId) -> Option<Arc<T>> {
        lock(&self.0).remove(id)
    }

    pub(crate) fn ids(&self) -> Vec<TransferId> {
        lock(&self.0).keys().cloned().collect()
    }
}

/// The side that asks. Dropping it frees what the other holds under its id.
pub(crate) struct FarEnd {
    pub id: TransferId,
    pub link: Connection,
    runtime: tokio::runtime::Handle,
}

impl FarEnd {
    pub(crate) fn new(link: Connection) -> FarEnd {
        FarEnd { id: random_id(), link, runtime: tokio::runtime::Handle::current() }
    }
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        let link = self.link.clone();
        let transfer_id = self.id.clone();
        self.runtime.spawn(async move { link.call(&protocol::Release { transfer_id }).await });
    }
}
