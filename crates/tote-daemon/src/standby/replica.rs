//! What a standby serves: checkpoints into the replicas of a folder's chats, and their covers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tote_core::chat::Refusal;
use tote_core::{ChatId, Host, Settings, TransferId};
use tote_replica::{Held, session_held_in};
use tote_rpc::{Code, Context, Result};

use super::held::{find, refuse_if_forked};
use super::takeover::Covers;
use crate::admit::target::Target;
use crate::admit::vet::{Vetted, vet, vet_again};
use crate::admit::{guard, preflight};
use crate::blocking;
use crate::chats::{Here, Replica};
use crate::landing::in_place::FolderCopy;
use crate::protocol::{self, CoverEnd, Terms, Updated, Welcome};
use crate::replicas::carried::Carried;
use crate::replicas::upkeep;
use crate::replicas::words::{neighbours, replica_error};
use crate::route::Caller;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

/// The folders that one owner has open here.
pub(crate) struct Ends {
    caller: Arc<Caller>,
    covers: Arc<Covers>,
    copies: Carried<FolderCopy>,
}

impl Ends {
    pub(crate) fn new(caller: &Arc<Caller>, covers: &Arc<Covers>) -> Ends {
        Ends { caller: caller.clone(), covers: covers.clone(), copies: Carried::default() }
    }

    pub(crate) async fn open_folder(&self, step: protocol::OpenFolder) -> Result<()> {
        let here = &self.caller.here;
        let stream = self.caller.streams.claim(step.stream).await?;
        refuse_if_forked(here, &step.terms.offer.chat)?;
        let Vetted { terms, folders, .. } = vet(here, from_an_owner(step.terms), None).await?;
        refuse_if_in_use(here, &terms.offer.chat, &folders.root)?;
        let id = terms.transfer_id.clone();
        let copy =
            FolderCopy::open(here, &self.covers.replicas, terms, folders, None, stream).await?;
        self.copies.insert(&id, &copy)
    }

    pub(crate) async fn join(&self, step: protocol::Join) -> Result<Welcome> {
        let here = &self.caller.here;
        let copy = self.copies.get(&step.terms.transfer_id)?;
        let mut terms = from_an_owner(step.terms);
        terms.offer.bases = Some(Vec::new());
        terms.offer.lineage.clear();
        let log = self.covers.replicas.logs.lock(terms.offer.chat.clone()).await;
        refuse_if_forked(here, &terms.offer.chat)?;
        let vetted = vet(here, terms, Some(copy.root.clone())).await?;
        let warnings = vetted.warnings.clone();
        let Target { slot, terms, root, cwd, settings, .. } = Target::new(here, vetted)?;
        let cwd: String = cwd.to_string_lossy().into();
        let earlier = slot.summary().local.replica;
        let cover = earlier.as_ref().and_then(|earlier| earlier.cover.clone());
        let earlier = earlier.filter(|earlier| earlier.root == root);
        let replica = Replica {
            terms: serde_json::to_value(&terms).context("a replica")?,
            owner: terms.offer.called,
            settings: Settings { cwd: cwd.clone(), ..settings },
            root,
            checkpoint: earlier.as_ref().and_then(|earlier| earlier.checkpoint),
            left_behind: earlier.map(|earlier| earlier.left_behind).unwrap_or_default(),
            cover,
            owner_sleeps: false,
        };
        slot.change_local(|local| {
            local.replica = Some(replica);
            // Whatever went on from an earlier replica is gone.
            local.forked = false;
            local.fork = None;
        })
        .await?;
        let vault = here.home.vault(&slot.id);
        let session = blocking(move || session_held_in(&vault).map_err(replica_error)).await?;
        drop(log);
        copy.receiver.announce(Held { session, ..Held::default() }).await.map_err(replica_error)?;
        Ok(Welcome { cwd, log: slot.summary().tip, new_folder: false, warnings })
    }

    pub(crate) async fn check(&self, step: protocol::CheckReplica) -> Result<()> {
        let here = &self.caller.here;
        let (slot, replica) = find(here, &step.chat)?;
        let target = Target::new(here, vet_again(here, &slot, &replica, false).await?)?;
        let started = target.try_agent().await;
        target.close().await;
        started?;
        target.install_instructions().await?;
        if target.settings.host == Host::Terminal && !target.terms.anyway {
            preflight::check_ui(&target, &target.settings, &self.covers.replicas.preflight).await?;
        }
        Ok(())
    }

    pub(crate) async fn write(&self, step: protocol::WriteCheckpoint) -> Result<bool> {
        let protocol::WriteCheckpoint { transfer_id, chat, seq, owner_sleeps } = step;
        let here = &self.caller.here;
        let copy = self.copies.get(&transfer_id)?;
        let may_apply = async {
            let (_, replica) = find(here, &chat)?;
            refuse_if_in_use(here, &chat, &copy.root)?;
            if replica.root == copy.root { Ok(()) } else { Err(Refusal::StaleTransfer.into()) }
        };
        let applied = copy.update(Some(here.home.vault(&chat)), may_apply).await?;
        if applied.review.is_some() {
            upkeep::compact_later(copy.records());
        }
        let (slot, _) = find(here, &chat)?;
        slot.change_local(|local| {
            let Some(replica) = &mut local.replica else { return };
            replica.checkpoint = Some(seq);
            replica.owner_sleeps = owner_sleeps;
            if let Some(review) = &applied.review {
                replica.left_behind = review.left_behind.clone();
            }
        })
        .await?;
        let mut changed = applied.review.iter().flat_map(|review| &review.changed);
        Ok(changed.any(|path| guard::runs_unasked(&path.to_string().to_lowercase())))
    }

    pub(crate) async fn update(&self, step: protocol::Update) -> Result<Updated> {
        self.covers.update(step).await
    }

    pub(crate) async fn end_cover(&self, step: protocol::EndCover) -> Result<CoverEnd> {
        self.covers.end(step).await
    }

    pub(crate) async fn await_closing(&self) -> bool {
        tokio::select! {
            () = self.covers.until_closing() => true,
            () = tokio::time::sleep(ANSWER_WITHIN) => false,
            () = self.caller.gone() => false,
        }
    }

    pub(crate) async fn release(&self, id: &TransferId) {
        if let Some(copy) = self.copies.remove(id) {
            copy.close().await;
        }
    }

    pub(crate) async fn release_all(&self) {
        for id in self.copies.ids() {
            self.release(&id).await;
        }
    }
}

/// An owner has no say in the ways of a move that only this machine's own courier has.
fn from_an_owner(terms: Terms) -> Terms {
    Terms { fetch: None, for_standby: true, ..terms }
}

/// Files must not change under an agent that is at work.
fn refuse_if_in_use(here: &Here, chat: &ChatId, root: &Path) -> Result<()> {
    match neighbours(here, chat, root, "the standby").pop() {
        Some(neighbour) => {
            Err(Code::Refused.error(neighbour).hint("bring that chat here, or move this one there"))
        }
        None => Ok(()),
    }
}
