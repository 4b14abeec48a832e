//! `tote sync`: the folder of a far chat comes here and ours goes there, and the chat stays.
//!
//! Each way is a copy of its own, against the newest snapshot that both have, so it follows the rules
//! of a move. The far folder comes first: a conflict or a refusal then changes nothing anywhere.

mod far;
mod giver;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use far::{done, offer_folder, open, read, wait, write};
pub(super) use giver::Giver;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_core::{ChatId, Status};
use tote_folder::{Records, Review, Switch};
use tote_rpc::api::{self, ChatView, HERE, OnConflict, Synced};
use tote_rpc::{Code, Context, Error, Result};

use super::carry::carry;
use super::folder_chats::tool_is_running;
use super::folder_copy::{FarEnd, FolderCopy, folder_is_moving};
use super::guard::{self, Folders};
use super::offer::with_configured;
use super::protocol::{self, Chunk, Edits, Fetch, Offer, Receive, Taken};
use super::{Ends, names_of, readying, upkeep};
use crate::chats::Summary;
use crate::links::Link;
use crate::{random_id, route};

/// A request answers within about this time, even if nothing has happened.
const WAIT: Duration = Duration::from_secs(20);
const UNATTENDED_WAIT: Duration = Duration::from_millis(500);

/// What a connection remembers between its exchanges, by chat.
#[derive(Default)]
pub(super) struct Syncs(Mutex<HashMap<ChatId, Partner>>);

struct Partner {
    chat: ChatId,
    link: Arc<Link>,
    /// The far [`Giver`].
    far: FarEnd,
    far_change: Option<JoinHandle<Result<bool>>>,
    /// Our folder, and the last offer of the far one.
    ours: Option<(Arc<Giver>, Offer)>,
    last: Last,
    /// An edit of ours has yet to go there.
    owes_push: bool,
    /// Why the last exchange was refused.
    refusal: Option<Error>,
}

/// Who a sync is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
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

pub(crate) async fn sync(ends: &Ends, request: api::SyncFolder) -> Result<Synced> {
    let view = route::certain(&ends.caller, &request.chat).await?;
    sync_with(ends, &view, &request, Mode::Asked).await
}

pub(super) async fn sync_with(
    ends: &Ends,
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
        if let Some(slot) = ends.here.chats.get(&view.id).filter(|_| request.wait) {
            let _ = tokio::time::timeout(WAIT, slot.until(Summary::is_away)).await;
        }
        return Ok(synced);
    }
    let link = ends.caller.links.named(&view.machine)?;
    let (client, mut partners) = (link.client().await?, ends.syncs.0.lock().await);
    partners.retain(|chat, known| {
        *chat != view.id || (known.link.id() == link.id() && !known.far.client.is_closed())
    });
    let partner = partners.entry(view.id.clone()).or_insert_with(|| Partner {
        chat: view.id.clone(),
        link,
        far: FarEnd::new(client),
        far_change: None,
        ours: None,
        last: Last::Unfinished,
        owes_push: false,
        refusal: None,
    });
    let outcome = partner.exchange(ends, view, request, mode, &mut synced).await.map_err(explain);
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

fn explain(error: Error) -> Error {
    let in_words = |text: &str| {
        text.replace("nothing was moved", "nothing was synced")
            .replace("the move", "the sync")
            .replace("move again", "sync again")
    };
    match error.code {
        _ if error == Refusal::StaleTransfer.into() => folder_is_moving(),
        Code::Moved => folder_is_moving(),
        _ => Error {
            message: in_words(&error.message),
            hint: error.hint.as_deref().map(in_words),
            ..error
        },
    }
}

impl Partner {
    async fn exchange(
        &mut self,
        ends: &Ends,
        view: &ChatView,
        request: &api::SyncFolder,
        mode: Mode,
        synced: &mut Synced,
    ) -> Result<()> {
        let (mut pulls, mut pushes, mid_tool) = (true, true, mode == Mode::Unattended);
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
        if pushes && !mid_tool && view.turn.is_some() && !self.far.client.call(&any_moment).await? {
            return Err(tool_is_running());
        }
        let syncing = ends.transfers.syncing.of(self.chat.clone());
        let _no_move = syncing.try_write().map_err(|_| folder_is_moving())?;
        if pulls {
            let edits = edits_in(self.pull(ends, request, pushes, mid_tool).await?, HERE);
            synced.received = edits.changed;
            synced.deleted = edits.deleted;
            synced.rewound = edits.rewound;
            synced.warnings = edits.warnings;
        }
        if pushes {
            let pushed = self.push(ends, request).await;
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
        let client = self.far.client.clone();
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
                Some((giver, _)) => giver.changed().await,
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
        ends: &Ends,
        request: &api::SyncFolder,
        will_push: bool,
        mid_tool: bool,
    ) -> Result<Review> {
        let (far, id) = (self.far.client.clone(), self.far.id.clone());
        let step = protocol::SyncOffer {
            transfer_id: id.clone(),
            chat: self.chat.clone(),
            include: with_configured(&ends.here, request.include.clone()),
            mid_tool,
        };
        let offer = far.call(&step).await?;
        let outcome = self.take(ends, request, offer, will_push).await;
        far.call(&protocol::SyncDone { transfer_id: id, taken: taken(&outcome) }).await?;
        outcome
    }

    async fn take(
        &mut self,
        ends: &Ends,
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
        let terms = Receive {
            on_conflict: request.on_conflict,
            yes: request.yes,
            fetch: Some(Fetch { trust: request.trust, env: None }),
            ..Receive::plain(random_id(), offer.clone(), request.include.clone())
        };
        let folders = our_folders(ends, &terms).await?;
        let giver =
            self.ours.take().map(|(giver, _)| giver).filter(|giver| giver.root == folders.root);
        let (giver, _) = self
            .ours
            .insert((giver.unwrap_or_else(|| Giver::new(ends, &self.chat, &folders.root)), offer));
        // If the pull is refused, a watch tries again at the next change, and no sooner.
        if will_push {
            giver.note_as_seen(request.include.clone()).await?;
        }

        ends.transfers.close_folder_copy(&folders.root).await;
        let (copy, held) = FolderCopy::open(ends, terms, folders).await?;
        let (far, review) = (&self.far, &std::sync::Mutex::new(Review::default()));
        let read = |held| async move {
            far.client.call(&protocol::SyncRead { transfer_id: far.id.clone(), held }).await
        };
        let (copy, records) = (&copy, Records::new(&ends.here.home.folders(), &copy.root));
        let write = |chunk: Chunk| async move {
            let applied = copy.write(chunk, None, async { Ok(()) }).await?;
            if let Some(found) = applied.and_then(|applied| applied.review) {
                *crate::lock(review) = found;
            }
            Ok(())
        };
        let carried = async {
            let first = read(Some(held)).await?.ok_or(Refusal::StaleTransfer)?;
            let is_all = first.last;
            write(first).await?;
            if is_all { Ok(()) } else { carry(|| read(None), write).await }
        };
        let outcome = carried.await;
        copy.close().await;
        outcome?;
        upkeep::tidy_later(records);
        Ok(std::mem::take(&mut crate::lock(review)))
    }

    async fn push(&self, ends: &Ends, request: &api::SyncFolder) -> Result<Edits> {
        let (giver, far_offer) = self.ours.as_ref().ok_or(Refusal::StaleTransfer)?;
        let (far, edits) =
            (&FarEnd::new(self.far.client.clone()), &std::sync::Mutex::new(Edits::default()));
        let pushing = async {
            let past = giver.begin(request.include.clone()).await?;
            let offer = Offer {
                source: ends.here.id.clone(),
                called: ends.here.hostname.clone(),
                root: ends.here.with_tilde(&giver.root),
                bases: past.bases,
                lineage: past.lineage,
                ..far_offer.clone()
            };
            let terms = Receive {
                called: Some(self.link.name()),
                // This way round, the user's side is the source.
                on_conflict: match request.on_conflict {
                    OnConflict::Target => OnConflict::Source,
                    OnConflict::Source => OnConflict::Target,
                    OnConflict::Stop | OnConflict::Merge => OnConflict::Stop,
                },
                yes: request.yes,
                ..Receive::plain(far.id.clone(), offer, past.include)
            };
            let held = far.client.call(&protocol::SyncOpen { terms }).await?;
            giver.start(held).await?;
            let write = |chunk| async move {
                let step = protocol::SyncWrite {
                    transfer_id: far.id.clone(),
                    chat: self.chat.clone(),
                    chunk,
                };
                if let Some(made) = far.client.call(&step).await? {
                    *crate::lock(edits) = made;
                }
                Ok(())
            };
            carry(|| giver.next(), write).await
        };
        let outcome = pushing.await;
        giver.finish(taken(&outcome)).await?;
        outcome.map(|()| std::mem::take(&mut *crate::lock(edits)))
    }
}

fn edits_in(review: Review, place: &str) -> Edits {
    let mut warnings = Vec::new();
    if !review.resolved.is_empty() {
        warnings.push(format!("changed on both machines: {}", review.resolved.join(", ")));
    }
    if let Some(Switch::OnSource(branch)) = &review.switch {
        warnings.push(format!("{branch} is now checked out {place}"));
    }
    warnings.extend(readying::changed_lockfiles(&review).filter(|_| place == HERE));
    warnings.extend(review.warnings);
    Edits {
        changed: names_of(&review.changed),
        deleted: names_of(&review.deleted),
        rewound: review.rewound,
        warnings,
    }
}

fn taken<T>(outcome: &Result<T>) -> Taken {
    match outcome.as_ref().map_err(|error| error.code) {
        Ok(_) => Taken::Yes,
        Err(Code::Conflict | Code::Accident | Code::Refused | Code::Busy) => Taken::No,
        Err(_) => Taken::Unknown,
    }
}

/// Where a fetch would put the folder.
async fn our_folders(ends: &Ends, terms: &Receive) -> Result<Folders> {
    let (here, offer) = (&ends.here, &terms.offer);
    let owner = offer.source.clone();
    let known = here.chats.get(&offer.chat).map_or_else(
        || Summary::new(offer.chat.clone(), Custody::Away { owner }),
        |slot| slot.summary(),
    );
    let folders = guard::folders(here, terms, &known, &*here.env().await).await?;
    // FAR-SIDE-IS-A-GUEST: this folder's files will go there, so it must not be one that it merely names.
    let has_met = || {
        let ours = Records::new(&here.home.folders(), &folders.root).base_ids();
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
