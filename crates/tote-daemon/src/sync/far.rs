//! The steps of a sync that the machine which has the chat serves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::Custody;
use tote_core::{ChatId, TransferId};
use tote_rpc::{Reason, Result};

use super::edits::{edits_in, news_for_agents};
use super::sending::{Sending, SyncSender};
use crate::admit::guard::Folders;
use crate::blocking;
use crate::chats::{Here, Slot};
use crate::landing::in_place::FolderCopy;
use crate::protocol::{self, Edits, Offer, Terms};
use crate::replicas::carried::Carried;
use crate::replicas::folder_chats::{chat_with_a_tool, has_a_tool, tell_agents, tool_is_running};
use crate::replicas::offer::{Files, offer, travelling};
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::route::{Caller, find_here};

/// A request answers within about this time, even if nothing has happened.
pub(super) const WAIT: Duration = Duration::from_secs(20);
/// A move of the chat waits meanwhile.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// What a tool has written by then is worth showing, though it may be half done.
const LONG_TOOL: Duration = Duration::from_secs(3);

/// The folders that one other machine is following here.
pub(crate) struct Ends {
    caller: Arc<Caller>,
    replicas: Arc<Replicas>,
    senders: Carried<SyncSender>,
    /// From an offer until it is done.
    sendings: Carried<Mutex<Option<Sending>>>,
}

impl Ends {
    pub(crate) fn new(caller: &Arc<Caller>, replicas: &Arc<Replicas>) -> Ends {
        Ends {
            caller: caller.clone(),
            replicas: replicas.clone(),
            senders: Carried::default(),
            sendings: Carried::default(),
        }
    }

    pub(crate) async fn wait(&self, step: protocol::SyncWait) -> Result<bool> {
        let here = &self.caller.here;
        let slot = find_here(here, step.chat.as_str())?;
        let cwd = slot.view()?.cwd;
        let waiting = async {
            if let Some(id) = &step.transfer_id {
                let sender = self.senders.get(id)?;
                let has_left = slot.until(|summary| {
                    summary.is_away() || summary.view.as_ref().is_some_and(|view| view.cwd != cwd)
                });
                tokio::select! {
                    changed = sender.changed() => changed?,
                    () = has_left => {}
                }
            }
            let limit = if step.mid_tool { LONG_TOOL } else { Duration::MAX };
            at_rest_or_mid_tool(here, &step.chat, limit).await
        };
        tokio::select! {
            outcome = timeout(WAIT, waiting) => {
                outcome.map_or(Ok(false), |rest| rest.map(|_| true))
            },
            () = self.caller.gone() => Ok(false),
        }
    }

    pub(crate) async fn offer(&self, step: protocol::SyncOffer) -> Result<Offer> {
        let here = &self.caller.here;
        let id = &step.transfer_id;
        let (slot, root) = match step.mid_tool {
            true => at_rest_or_mid_tool(here, &step.chat, Duration::ZERO).await?,
            false => at_rest(here, &step.chat, BRIEF_WAIT).await?,
        };
        let known = self.senders.get(id).ok().filter(|sender| sender.root == root);
        let sender = known
            .unwrap_or_else(|| Arc::new(SyncSender::new(here, &self.replicas, &slot.id, &root)));
        self.senders.insert(id, &sender)?;
        let sending = sender.begin(&self.replicas, step.include).await?;
        sending.scan_ahead();
        let files = Files { include: Vec::new(), with_origin: false };
        let (offer, _) = offer(&slot, &root, Some(files)).await?;
        self.sendings.insert(id, &Arc::new(Mutex::new(Some(sending))))?;
        Ok(offer)
    }

    pub(crate) async fn read(&self, step: protocol::SyncRead) -> Result<()> {
        let stream = self.caller.streams.claim(step.stream).await?;
        let sending = self.sendings.get(&step.transfer_id)?;
        let mut sending = sending.lock().await;
        sending.as_mut().ok_or(Refusal::StaleTransfer)?.send(stream).await
    }

    pub(crate) async fn done(&self, step: protocol::SyncDone) -> Result<()> {
        let sending = self.sendings.remove(&step.transfer_id).ok_or(Refusal::StaleTransfer)?;
        let sending = sending.lock().await.take().ok_or(Refusal::StaleTransfer)?;
        sending.finish(step.verdict).await
    }

    pub(crate) async fn write(&self, step: protocol::SyncWrite) -> Result<Edits> {
        let here = &self.caller.here;
        let stream = self.caller.streams.claim(step.stream).await?;
        let terms = Terms { fetch: None, for_standby: false, ..step.terms };
        let sender = self.senders.get(&step.offered_as)?;
        let (slot, root) = at_rest(here, &terms.offer.chat, BRIEF_WAIT).await?;
        // The agent has gone to another worktree since the offer.
        if slot.view()?.cwd != terms.offer.settings.cwd || root != sender.root {
            return Err(Refusal::StaleTransfer.into());
        }
        let machine = here.clone();
        let folder = root.clone();
        blocking(move || travelling(&machine, &folder, &[])).await?;
        let folders = Folders::in_root(root, &terms.offer)?;
        let scan = sender.scan().await;
        let copy = FolderCopy::open(here, &self.replicas, terms, folders, scan, stream).await?;
        let may_apply = async { at_rest(here, &slot.id, BRIEF_WAIT).await.map(drop) };
        let applied = copy.update(None, may_apply).await.map(|applied| applied.review);
        copy.close().await;
        let review = applied?.unwrap_or_default();
        upkeep::tidy_later(copy.records());
        if let Some(text) = news_for_agents(&review) {
            tell_agents(here, &copy.root, &text).await;
        }
        Ok(edits_in(review, "there"))
    }

    pub(crate) fn release(&self, id: &TransferId) {
        self.sendings.remove(id);
        if let Some(sender) = self.senders.remove(id) {
            // A large folder's snapshots take a while to free.
            tokio::task::spawn_blocking(move || drop(sender));
        }
    }

    pub(crate) fn release_all(&self) {
        for id in self.senders.ids() {
            self.release(&id);
        }
    }
}

/// The chat and its folder, at a moment when no chat has a tool running in that.
async fn at_rest(here: &Here, chat: &ChatId, limit: Duration) -> Result<(Arc<Slot>, PathBuf)> {
    let slot = find_here(here, chat.as_str())?;
    let look = |chat: &Chat| match chat.custody() {
        Custody::Owned if chat.transfer().is_none() => chat.at_safe_point().then_some(Ok(())),
        Custody::Owned | Custody::Sealed { .. } | Custody::Away { .. } => {
            Some(Err(Refusal::Moving))
        }
    };
    let resting = async {
        loop {
            slot.until_chat(look).await??;
            let root = here.root_of(&slot.view()?.cwd).await?;
            match chat_with_a_tool(here, &root).await? {
                Some(other) => {
                    drop(other.until_chat(|other| (!has_a_tool(other)).then_some(())).await)
                }
                None => return Ok((slot.clone(), root)),
            }
        }
    };
    timeout(limit, resting).await.map_err(|_| tool_is_running())?
}

/// The same, or at whatever moment it is once `limit` has passed.
async fn at_rest_or_mid_tool(
    here: &Here,
    chat: &ChatId,
    limit: Duration,
) -> Result<(Arc<Slot>, PathBuf)> {
    match at_rest(here, chat, limit).await {
        Err(error) if error.is(Reason::ToolRunning) => {
            let slot = find_here(here, chat.as_str())?;
            if slot.peek(|summary| summary.is_away() || summary.transfer.is_some()) {
                return Err(Refusal::Moving.into());
            }
            let root = here.root_of(&slot.view()?.cwd).await?;
            Ok((slot, root))
        }
        outcome => outcome,
    }
}
