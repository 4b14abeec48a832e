//! A move is a durable job of the daemon that dialled, and outlives the command.

use serde::{Deserialize, Serialize};
use tote_core::{ChatId, MachineId, Name, TransferId};
use tote_rpc::{Result, api};

use crate::store::Store;
use crate::store::tables::Table;

pub(super) const JOBS: Table<Job> = Table::named("jobs");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub id: TransferId,
    pub chat: ChatId,
    pub source: MachineId,
    pub target: MachineId,
    /// With the chat's name, if a restart has cut the move short and it is to be made afresh.
    #[serde(default)]
    pub again: Option<(api::Move, Name)>,
    /// A source that has been told so has forgotten the transfer, and would accept its abort.
    #[serde(default)]
    pub has_landed: bool,
}

impl Job {
    pub(super) async fn save(&self, store: &Store) -> Result<()> {
        let job = self.clone();
        store.write(move |db| JOBS.put(db, &job.id, &job)).await
    }

    pub(super) async fn delete(&self, store: &Store) -> Result<()> {
        let id = self.id.clone();
        store.write(move |db| JOBS.delete(db, id)).await
    }

    pub(super) async fn note_landing(&self, store: &Store) -> Result<()> {
        let id = self.id.clone();
        let note = move |db: &_| match JOBS.get(db, &id)? {
            Some(job) => JOBS.put(db, id, &Job { has_landed: true, ..job }),
            None => Ok(()),
        };
        store.write(note).await
    }
}
