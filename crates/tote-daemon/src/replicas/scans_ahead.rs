//! Scanning a folder that is about to be asked for, while the other machine gets ready.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tote_replica::Tracker;

use super::offer::travelling;
use crate::chats::Slot;
use crate::{blocking, lock};

/// A sender trusts the watcher for the time since the scan, so that is kept short.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct ScansAhead(Arc<Mutex<HashMap<PathBuf, Tracker>>>);

impl ScansAhead {
    /// A scan that fails is left to the sender, which can say why.
    pub(crate) fn start(&self, slot: Arc<Slot>) {
        let scans = self.0.clone();
        tokio::spawn(async move {
            let finding = move || travelling(&slot.here, &slot.root()?, &[]);
            let Ok(folder) = blocking(finding).await else { return };
            let root = folder.records.root().to_owned();
            let tracker = lock(&scans).entry(root.clone()).or_default().clone();
            let _ = tracker.look_ahead(folder).await;
            drop(tracker);
            tokio::time::sleep(KEPT_FOR).await;
            let unused = lock(&scans).remove(&root);
            tokio::task::spawn_blocking(move || drop(unused));
        });
    }

    /// For a new sender of the folder.
    pub(crate) fn tracker_for(&self, root: &Path) -> Tracker {
        lock(&self.0).remove(root).unwrap_or_default()
    }
}
