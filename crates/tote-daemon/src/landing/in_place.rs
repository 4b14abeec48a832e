//! A folder that is changed in place, a checkpoint at a time: for a standby, and for `sync`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tote_agents::Vault;
use tote_core::chat::Refusal;
use tote_core::folder_use::FolderUse;
use tote_folder::{Cause, Records, Review, Scan};
use tote_link::Stream;
use tote_replica::{Held, Receiver};
use tote_rpc::Result;

use super::decision::claim_to_change;
use crate::admit::guard::{self, Folders};
use crate::chats::Here;
use crate::protocol::Terms;
use crate::replicas::claims::Claim;
use crate::replicas::shared::Replicas;
use crate::replicas::words::{folder_error, replica_error};
use crate::{blocking, lock};

/// It is open until it is closed or dropped, or until a move needs the folder.
pub(crate) struct FolderCopy {
    pub root: PathBuf,
    pub receiver: Receiver,
    here: Arc<Here>,
    terms: Terms,
    /// None once it is closed.
    claim: Mutex<Option<Arc<Claim>>>,
}

/// A whole checkpoint. Nothing else gets the folder while this lasts.
pub(crate) struct Applied {
    /// None if the folder has not changed.
    pub review: Option<Review>,
    _claim: Arc<Claim>,
}

impl FolderCopy {
    /// Tells the sender on `stream` what this machine has of the folder.
    pub(crate) async fn open(
        here: &Arc<Here>,
        replicas: &Replicas,
        terms: Terms,
        folders: Folders,
        scan: Option<Scan>,
        stream: Stream,
    ) -> Result<Arc<FolderCopy>> {
        let (purpose, cause) = match terms.for_standby {
            true => (FolderUse::TakingCheckpoints(terms.offer.source.clone()), Cause::Checkpoint),
            false => (FolderUse::TakingEdits, Cause::Sync),
        };
        let claim = Arc::new(claim_to_change(here, replicas, &folders.root, purpose).await?);
        let copy = Arc::new(FolderCopy {
            root: folders.root.clone(),
            receiver: Receiver::new(stream).keeping(claim.clone()),
            here: here.clone(),
            terms,
            claim: Mutex::new(Some(claim.clone())),
        });
        claim.on_displaced(&copy, async |copy| copy.close().await);
        let meeting = copy.clone();
        let folder = blocking(move || {
            let _claim = claim;
            let FolderCopy { here, terms, receiver, .. } = &*meeting;
            meeting.records().include(&terms.include).map_err(folder_error)?;
            terms.meet(here, &folders, cause, scan, receiver)
        });
        let held = Held { folder: folder.await?, session: Vec::new() };
        copy.receiver.announce(held).await.map_err(replica_error)?;
        Ok(copy)
    }

    pub(crate) fn records(&self) -> Records {
        self.here.records(&self.root)
    }

    /// Takes a checkpoint, and applies it once `may_apply` agrees. A session goes into `vault`.
    pub(crate) async fn update(
        self: &Arc<Self>,
        vault: Option<Vault>,
        may_apply: impl Future<Output = Result<()>>,
    ) -> Result<Applied> {
        let claim = lock(&self.claim).clone().ok_or(Refusal::StaleTransfer)?;
        let taken = self.receiver.take_checkpoint(self.here.home.state.clone()).await;
        taken.map_err(|error| self.terms.refusal(error))?;
        may_apply.await?;
        let copy = self.clone();
        blocking(move || {
            let state = copy.here.home.folders();
            let terms = &copy.terms;
            let approve = |review: &Review| {
                if !terms.for_standby {
                    guard::branch_in_a_sync(terms, review)?;
                    guard::files(terms, review)?;
                }
                Ok(())
            };
            let applied = copy.receiver.staged().apply_checkpoint(&state, vault.as_ref(), approve);
            Ok(Applied { review: applied.map_err(|error| terms.refusal(error))?, _claim: claim })
        })
        .await
    }

    /// Waits for a checkpoint that is being applied.
    pub(crate) async fn close(&self) {
        self.receiver.close().await;
        lock(&self.claim).take();
    }
}
