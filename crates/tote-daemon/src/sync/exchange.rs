//! The side of a sync that asks: it waits for a change, pulls, and pushes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_core::{ChatId, Status};
use tote_folder::Review;
use tote_link::alongside;
use tote_replica::Verdict;
use tote_rpc::api::{self, ChatView, HERE, OnConflict, Synced};
use tote_rpc::{Code, Context, Error, Reason, Result};

use super::edits::edits_in;
use super::far::WAIT;
use super::sending::SyncSender;
use crate::admit::guard::{self, Folders};
use crate::chats::{Here, Summary};
use crate::landing::in_place::FolderCopy;
use crate::links::Link;
use crate::protocol::{self, Edits, Fetch, Offer, Terms};
use crate::random_id;
use crate::replicas::carried::FarEnd;
use crate::replicas::claims::folder_is_in_use;
use crate::replicas::folder_chats::tool_is_running;
use crate::replicas::offer::with_configured;
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::route::{self, Caller};

const UNATTENDED_WAIT: Duration = Duration::from_millis(500);

/// What a connection remembers between its exchanges, by chat.
pub(crate) struct Syncs {
    caller: Arc<Caller>,
    replicas: Arc<Replicas>,
    partners: Mutex<HashMap<ChatId, Partner>>,
}

struct Partner {
    chat: ChatId,
    link: Arc<Link>,
    /// The far [`SyncSender`].
    far: FarEnd,
    far_change: Option<JoinHandle<Result<bool>>>,
    /// Our folder, and the last offer of the far one.
    ours: Option<(SyncSender, Offer)>,
    last: Last,
    /// An edit of ours has yet to go there.
    owes_push: bool,
    /// Why the last exchange was refused.
    refusal: Option<Error>,
}

/// Who a sync is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It waits for a moment with no tool running.
    Asked,
    /// For a chat that is to come home. It waits only briefly for a change, and fetches the files
    /// during a long tool too.
    Unattended,
}

/// How the last exchange ended.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Done,
    /// It would fail again until something changes.
    Refused,
    Unfinished,
}

impl Syncs {
    pub(crate) fn new(caller: &Arc<Caller>, replicas: &Arc<Replicas>) -> Syncs {
        Syncs { caller: caller.clone(), replicas: replicas.clone(), partners: Mutex::default() }
    }

    pub(crate) async fn sync(&self, request: api::SyncFolder) -> Result<Synced> {
        let view = route::certain(&self.caller, &request.chat).await?;
        self.sync_with(&view, &request, Mode::Asked).await
    }

    pub(crate) async fn sync_with(
        &self,
        view: &ChatView,
        request: &api::SyncFolder,
        mode: Mode,
    ) -> Result<Synced> {
        let mut synced = Synced { machine: view.machine.clone(), ..Synced::default() };
        if view.status == Status::Unreachable {
            return Err(Code::Unreachable
                .error(format!("the machine that has {} cannot be reached", view.name))
                .hint("`tote machine ls` says why"));
        } else if view.machine == HERE {
            if let Some(slot) = self.caller.here.chats.get(&view.id).filter(|_| request.wait) {
                let _ = tokio::time::timeout(WAIT, slot.until(Summary::is_away)).await;
            }
            return Ok(synced);
        }
        let link = self.caller.links.named(&view.machine)?;
        let connection = link.connection().await?;
        let mut partners = self.partners.lock().await;
        partners.retain(|chat, known| {
            *chat != view.id
                || (known.link.id() == link.id() && !known.far.link.control.is_closed())
        });
        let partner = partners.entry(view.id.clone()).or_insert_with(|| Partner {
            chat: view.id.clone(),
            link,
            far: FarEnd::new(connection),
            far_change: None,
            ours: None,
            last: Last::Unfinished,
            owes_push: false,
            refusal: None,
        });
        let outcome =
            partner.exchange(self, view, request, mode, &mut synced).await.map_err(explain);
        match &outcome {
            Ok(()) => {}
            Err(error) if matches!(error.code, Code::Conflict | Code::Accident | Code::Refused) => {
                partner.last = Last::Refused;
                partner.refusal = Some(error.clone());
            }
            Err(_) => partner.last = Last::Unfinished,
        }
        outcome.map(|()| synced)
    }
}

/// A chat that is being moved, or a copy that has made way for a move, is soon over.
fn explain(error: Error) -> Error {
    if error.is(Reason::StaleTransfer) || error.code == Code::Moved {
        folder_is_in_use()
    } else {
        error
    }
}

impl Partner {
    async fn exchange(
        &mut self,
        syncs: &Syncs,
        view: &ChatView,
        request: &api::SyncFolder,
        mode: Mode,
        synced: &mut Synced,
    ) -> Result<()> {
        let mut pulls = true;
        let mut pushes = true;
        let mid_tool = mode == Mode::Unattended;
        if request.wait && self.last != Last::Unfinished && !self.far_has_moved(view) {
            let limit = if mid_tool { UNATTENDED_WAIT } else { Duration::MAX };
            let change = tokio::time::timeout(limit, self.await_change(mid_tool)).await;
            let far_has_changed = change.unwrap_or(Ok(None))?;
            if self.last == Last::Done {
                pulls = far_has_changed == Some(true);
                pushes = far_has_changed == Some(false) || self.owes_push;
            } else if far_has_changed.is_none() {
                return self.refusal.clone().filter(|_| mid_tool).map_or(Ok(()), Err);
            }
            if !pulls && !pushes {
                return Ok(());
            }
        }
        let any_moment =
            protocol::SyncWait { chat: self.chat.clone(), transfer_id: None, mid_tool };
        if pushes && !mid_tool && view.turn.is_some() && !self.far.link.call(&any_moment).await? {
            return Err(tool_is_running());
        }
        let syncing = syncs.replicas.syncing.of(self.chat.clone());
        let _no_move = syncing.try_write().map_err(|_| folder_is_in_use())?;
        if pulls {
            let edits = edits_in(self.pull(syncs, request, pushes, mid_tool).await?, HERE);
            synced.received = edits.changed;
            synced.deleted = edits.deleted;
            synced.rewound = edits.rewound;
            synced.warnings = edits.warnings;
        }
        if pushes {
            let pushed = self.push(syncs, request).await;
            self.owes_push =
                mid_tool && pushed.as_ref().is_err_and(|error| error.code == Code::Busy);
            let edits = if self.owes_push { Edits::default() } else { pushed? };
            synced.sent = edits.changed;
            synced.deleted.extend(edits.deleted);
            synced.warnings.extend(edits.warnings);
            let lost = |branch| format!("{branch} has lost commits on {}", view.machine);
            synced.warnings.extend(edits.rewound.into_iter().map(lost));
        }
        self.last = Last::Done;
        Ok(())
    }

    /// The agent has gone to another worktree, of which ours is not the copy.
    fn far_has_moved(&self, view: &ChatView) -> bool {
        self.ours.as_ref().is_none_or(|(_, offer)| offer.settings.cwd != view.cwd)
    }

    /// Whether it is the far folder that has changed, or ours. None if neither has for a while.
    async fn await_change(&mut self, mid_tool: bool) -> Result<Option<bool>> {
        let client = self.far.link.clone();
        let step = protocol::SyncWait {
            chat: self.chat.clone(),
            transfer_id: Some(self.far.id.clone()),
            mid_tool,
        };
        let far_change = self
            .far_change
            .get_or_insert_with(|| tokio::spawn(async move { client.call(&step).await }));
        let our_change = async {
            match &self.ours {
                Some((sender, _)) => sender.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            answer = far_change => {
                self.far_change = None;
                Ok(answer.context("waiting for a change")??.then_some(true))
            }
            changed = our_change => changed.map(|()| Some(false)),
        }
    }

    async fn pull(
        &mut self,
        syncs: &Syncs,
        request: &api::SyncFolder,
        will_push: bool,
        mid_tool: bool,
    ) -> Result<Review> {
        let far = self.far.link.clone();
        let id = self.far.id.clone();
        let step = protocol::SyncOffer {
            transfer_id: id.clone(),
            chat: self.chat.clone(),
            include: with_configured(&syncs.caller.here, request.include.clone()),
            mid_tool,
        };
        let offer = far.call(&step).await?;
        let outcome = self.take(syncs, request, offer, will_push).await;
        far.call(&protocol::SyncDone { transfer_id: id, verdict: verdict(&outcome) }).await?;
        outcome
    }

    async fn take(
        &mut self,
        syncs: &Syncs,
        request: &api::SyncFolder,
        offer: Offer,
        will_push: bool,
    ) -> Result<Review> {
        // FAR-SIDE-IS-A-GUEST: of the offer, only what the far side has a say in is used.
        let offer = Offer {
            chat: self.chat.clone(),
            source: self.link.id(),
            called: self.link.name().to_string(),
            origin: None,
            ..offer
        };
        let terms = Terms {
            on_conflict: request.on_conflict,
            yes: request.yes,
            fetch: Some(Fetch { trust: request.trust, env: None }),
            ..Terms::plain(random_id(), offer.clone(), request.include.clone())
        };
        let here = &syncs.caller.here;
        let folders = our_folders(here, &terms).await?;
        let known = self.ours.take().map(|(sender, _)| sender).filter(|it| it.root == folders.root);
        let sender = known
            .unwrap_or_else(|| SyncSender::new(here, &syncs.replicas, &self.chat, &folders.root));
        let (sender, _) = self.ours.insert((sender, offer));
        // If the pull is refused, a watch tries again at the next change, and no sooner.
        let scan = match will_push {
            true => sender.note_as_seen(request.include.clone()).await?,
            false => sender.scan().await,
        };

        let (id, stream) = self.far.link.open().await?;
        let read = protocol::SyncRead { transfer_id: self.far.id.clone(), stream: id };
        let taking = async {
            let copy =
                FolderCopy::open(here, &syncs.replicas, terms, folders, scan, stream).await?;
            let applied = copy.update(None, async { Ok(()) }).await;
            copy.close().await;
            upkeep::tidy_later(copy.records());
            Ok(applied?.review.unwrap_or_default())
        };
        Ok(alongside(self.far.link.call(&read), taking).await?.1)
    }

    async fn push(&self, syncs: &Syncs, request: &api::SyncFolder) -> Result<Edits> {
        let here = &syncs.caller.here;
        let far = &self.far.link;
        let (sender, far_offer) = self.ours.as_ref().ok_or(Refusal::StaleTransfer)?;
        let mut sending = sender.begin(&syncs.replicas, request.include.clone()).await?;
        let past = sending.past().await?;
        let offer = Offer {
            source: here.id.clone(),
            called: here.hostname.clone(),
            root: here.with_tilde(&sender.root),
            bases: past.bases,
            lineage: past.lineage,
            ..far_offer.clone()
        };
        let terms = Terms {
            called: Some(self.link.name()),
            // This way round, the user's side is the source.
            on_conflict: match request.on_conflict {
                OnConflict::Target => OnConflict::Source,
                OnConflict::Source => OnConflict::Target,
                OnConflict::Stop | OnConflict::Merge => OnConflict::Stop,
            },
            yes: request.yes,
            ..Terms::plain(random_id(), offer, past.include)
        };
        let (id, stream) = far.open().await?;
        let write = protocol::SyncWrite { offered_as: self.far.id.clone(), terms, stream: id };
        let outcome = alongside(far.call(&write), sending.send(stream)).await;
        sending.finish(verdict(&outcome)).await?;
        Ok(outcome?.0)
    }
}

fn verdict<T>(outcome: &Result<T>) -> Verdict {
    match outcome.as_ref().map_err(|error| error.code) {
        Ok(_) => Verdict::Applied,
        Err(Code::Conflict | Code::Accident | Code::Refused | Code::Busy) => Verdict::Refused,
        Err(_) => Verdict::Unknown,
    }
}

/// Where a fetch would put the folder.
async fn our_folders(here: &Here, terms: &Terms) -> Result<Folders> {
    let offer = &terms.offer;
    let owner = offer.source.clone();
    let known = here.chats.get(&offer.chat).map_or_else(
        || Summary::new(offer.chat.clone(), Custody::Away { owner }),
        |slot| slot.summary(),
    );
    let folders = guard::folders(here, terms, &known, &*here.env().await).await?;
    // FAR-SIDE-IS-A-GUEST: this folder's files will go there, so it must not be one that it merely
    // names.
    let has_met = || {
        let ours = here.records(&folders.root).base_ids();
        offer.lineage.iter().chain(offer.bases.iter().flatten()).any(|id| ours.contains(id))
    };
    let left_from_it = known.view.is_some() && offer.arrived_in.is_none();
    if folders.root.exists() && !left_from_it && !has_met() {
        return Err(Code::Refused
            .error(format!(
                "{} is here already, and the chat's folder did not come from it",
                folders.root.display()
            ))
            .hint("move the chat here once, with --cwd if need be"));
    }
    Ok(folders)
}
