//! The sending side of a sync, on either machine. It lasts from one exchange to the next, so that
//! it sees its folder change and hashes no file twice.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tote_core::folder_use::FolderUse;
use tote_core::{ChatId, TransferId};
use tote_folder::Scan;
use tote_link::Stream;
use tote_replica::{Folder, RoundKind, Sender, Tracker, Verdict};
use tote_rpc::Result;

use crate::blocking;
use crate::chats::Here;
use crate::replicas::claims::Claim;
use crate::replicas::offer::{Past, snapshot_id, travelling};
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::replicas::words::replica_error;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Where a look is a whole scan, it rests this many times as long as that took.
const REST_FACTOR: u32 = 3;

pub(super) struct SyncSender {
    pub root: PathBuf,
    chat: ChatId,
    here: Arc<Here>,
    tracker: Tracker,
}

/// One way of one exchange. The folder's snapshots hold still while it lasts.
pub(super) struct Sending {
    folder: Folder,
    snapshot: TransferId,
    tracker: Tracker,
    claim: Arc<Claim>,
    sender: Option<Sender>,
}

impl SyncSender {
    pub(super) fn new(
        here: &Arc<Here>,
        replicas: &Replicas,
        chat: &ChatId,
        root: &Path,
    ) -> SyncSender {
        SyncSender {
            root: root.into(),
            chat: chat.clone(),
            here: here.clone(),
            tracker: replicas.scans_ahead.tracker_for(root),
        }
    }

    /// [`SyncSender::changed`] counts from now.
    pub(super) async fn note_as_seen(&self, include: Vec<String>) -> Result<Option<Scan>> {
        if !self.root.exists() {
            return Ok(None);
        }
        self.tracker.note_as_seen(self.folder(include).await?).await.map_err(replica_error)
    }

    /// For the receiver of the same folder, which then need not look at every file too.
    pub(super) async fn scan(&self) -> Option<Scan> {
        self.tracker.scan().await.ok()?
    }

    /// Returns once the folder differs from what was last sent or seen.
    pub(super) async fn changed(&self) -> Result<()> {
        loop {
            let began = Instant::now();
            if self.tracker.has_changed().await.map_err(replica_error)? {
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY.max(began.elapsed() * REST_FACTOR)).await;
        }
    }

    pub(super) async fn begin(&self, replicas: &Replicas, include: Vec<String>) -> Result<Sending> {
        Ok(Sending {
            claim: Arc::new(replicas.folders.claim(&self.root, FolderUse::Leaving).await?),
            folder: self.folder(include).await?,
            snapshot: snapshot_id("sync", self.chat.as_str()),
            tracker: self.tracker.clone(),
            sender: None,
        })
    }

    async fn folder(&self, include: Vec<String>) -> Result<Folder> {
        let here = self.here.clone();
        let root = self.root.clone();
        blocking(move || travelling(&here, &root, &include)).await
    }
}

impl Sending {
    /// While the receiver looks at its own folder. If it fails, the round can say why.
    pub(super) fn scan_ahead(&self) {
        let tracker = self.tracker.clone();
        let folder = self.folder.clone();
        tokio::spawn(async move { tracker.look_ahead(folder).await });
    }

    pub(super) async fn past(&mut self) -> Result<Past> {
        let folder = self.folder.clone();
        blocking(move || Ok(Past::of(&folder, false))).await
    }

    pub(super) async fn send(&mut self, stream: Stream) -> Result<()> {
        let sender = Sender::new(stream, self.tracker.clone(), self.claim.clone());
        let sender = self.sender.insert(sender);
        sender.meet(Some(self.folder.clone())).await.map_err(replica_error)?;
        sender.start(RoundKind::Checkpoint(self.snapshot.clone()), None, None);
        sender.send_rest(drop).await.map(drop).map_err(replica_error)
    }

    pub(super) async fn finish(self, verdict: Verdict) -> Result<()> {
        let Some(mut sender) = self.sender else { return Ok(()) };
        if verdict == Verdict::Applied {
            upkeep::tidy_later(self.folder.records);
        }
        sender.conclude(self.snapshot, verdict).await.map_err(replica_error)
    }
}
