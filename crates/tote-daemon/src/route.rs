//! Finding a chat by what a person calls it, and getting a request to its owner.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tote_core::ChatId;
use tote_core::chat::Refusal;
use tote_core::transfer::Custody;
use tote_rpc::api::{self, ChatView, HERE, Request};
use tote_rpc::{Client, Code, Error, Result};

use crate::chats::{Here, Slot, Summary, in_doubt};
use crate::links::{Link, Links};

/// A chat that moves faster than a request can follow it is not chased for ever.
const MAX_HOPS: u32 = 8;
/// For a laptop that has just woken to reach its standby.
const DOUBT_WAIT: Duration = Duration::from_secs(10);
/// A shorter word is more likely a name, and would fit some other chat's id by chance.
const MIN_ID_PREFIX: usize = 4;

/// Whoever asks, and the machines that they may reach.
pub(crate) struct Caller {
    pub here: Arc<Here>,
    pub links: Arc<Links>,
    pub streams: tote_link::Inbound,
    is_link: AtomicBool,
    gone: watch::Sender<bool>,
}

impl Caller {
    pub(crate) fn new(here: &Arc<Here>, links: &Arc<Links>) -> Arc<Caller> {
        Arc::new(Caller {
            here: here.clone(),
            links: links.clone(),
            is_link: AtomicBool::new(false),
            streams: Default::default(),
            gone: watch::Sender::new(false),
        })
    }

    /// Another machine: it is served from here alone, and cannot use our links.
    pub(crate) fn is_link(&self) -> bool {
        self.is_link.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_as_link(&self) {
        self.is_link.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn gone(&self) {
        let _ = self.gone.subscribe().wait_for(|gone| *gone).await;
    }

    pub(crate) fn mark_as_gone(&self) {
        self.gone.send_replace(true);
    }
}

/// A request about one chat.
pub(crate) trait ChatRequest: Request + Clone {
    fn chat(&mut self) -> &mut String;

    async fn serve(self, slot: &Arc<Slot>) -> Result<Self::Reply>;

    /// SECRETS-STAY: removes what must not go to another machine.
    fn strip(&mut self) {}

    /// The part of the answer that says where the chat is.
    fn view(_reply: &mut Self::Reply) -> Option<&mut ChatView> {
        None
    }

    /// Whether an old copy is better than no answer.
    fn accepts_a_copy(&self) -> bool {
        false
    }
}

impl ChatRequest for api::Show {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        slot.view()
    }

    fn view(reply: &mut ChatView) -> Option<&mut ChatView> {
        Some(reply)
    }

    fn accepts_a_copy(&self) -> bool {
        true
    }
}

pub(crate) enum Place {
    Here(Arc<Slot>),
    Far(Arc<Link>, ChatId),
}

impl Place {
    pub(crate) fn id(&self) -> &ChatId {
        match self {
            Place::Here(slot) => &slot.id,
            Place::Far(_, id) => id,
        }
    }
}

/// How well some words name a chat, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    IdPrefix,
    Name,
    /// The chat began in the folder, and has gone into a worktree.
    EarlierFolder,
    /// A nearer folder has a longer path.
    Folder(usize),
    Id,
}

/// With its fit, and whether it is the chat itself and no old copy.
type Candidate = ((Fit, bool), Place);

pub(crate) async fn on_owner<R: ChatRequest>(caller: &Caller, mut request: R) -> Result<R::Reply> {
    let spec = request.chat().clone();
    let mut place = find(caller, &spec).await?;
    for hop in 0..MAX_HOPS {
        let id = place.id().clone();
        let from_memory = hop == 0 && matches!(place, Place::Far(..));
        // Its owner has the last word on a name, which may have passed to another chat.
        *request.chat() = name_in(&spec).filter(|_| from_memory).unwrap_or(id.as_str()).into();
        let copy =
            || {
                caller.here.chats.get(&id).filter(|slot| {
                    request.accepts_a_copy() && !caller.is_link() && slot.view().is_ok()
                })
            };
        let outcome = match &place {
            Place::Here(slot) if slot.peek(Summary::is_away) && copy().is_none() => {
                return Err(moved_away(slot));
            }
            Place::Here(slot) => request.clone().serve(slot).await,
            Place::Far(link, _) => {
                let client = link.client().await;
                if client.is_err()
                    && let Some(owner) = other_owner(caller, link, &id).await
                {
                    place = Place::Far(owner, id);
                    continue;
                }
                let outcome = match (forward(client, request.clone()).await, copy()) {
                    (Err(error), Some(copy)) if error.code == Code::Unreachable => {
                        request.clone().serve(&copy).await
                    }
                    (outcome, _) => outcome,
                };
                located::<R>(&caller.here, link, outcome)
            }
        };
        place = match outcome {
            Err(error) if error.code == Code::NotFound && from_memory => {
                locate(caller, &spec, true).await?
            }
            Err(error) if error.code == Code::Moved && !caller.is_link() => {
                tokio::time::sleep(Duration::from_millis(20) * hop).await;
                locate(caller, id.as_str(), hop > 0 || from_memory).await?
            }
            Err(error) => return Err(error.about(name_in(&spec).unwrap_or(id.as_str()))),
            outcome => return outcome,
        };
    }
    Err(Code::Busy.error("the chat keeps moving").hint("try again"))
}

/// For whatever is about to use the chat's folder: that of a chat in doubt may be stale.
pub(crate) async fn certain(caller: &Caller, spec: &str) -> Result<ChatView> {
    let show = || on_owner(caller, api::Show { chat: spec.into() });
    let view = show().await?;
    let Some(slot) = caller.here.chats.get(&view.id).filter(|slot| slot.peek(Summary::is_in_doubt))
    else {
        return Ok(view);
    };
    let known = slot.until(|summary| !summary.is_in_doubt());
    match tokio::time::timeout(DOUBT_WAIT, known).await {
        Ok(()) => show().await,
        Err(_) if slot.peek(Summary::is_frozen) => Err(Refusal::Frozen.into()),
        Err(_) => Err(in_doubt(view.name)),
    }
}

/// The chat may have gone on from a machine that cannot say so now.
async fn other_owner(caller: &Caller, silent: &Link, id: &ChatId) -> Option<Arc<Link>> {
    let has_it = async |link: Arc<Link>| {
        link.clone().chats().await.ok()?.iter().any(|view| view.id == *id).then_some(link)
    };
    let others = caller.links.all().into_iter().filter(|link| link.id() != silent.id());
    join_all(others.map(has_it)).await.into_iter().flatten().next()
}

fn moved_away(slot: &Slot) -> Error {
    match slot.view() {
        Ok(ChatView { replica: true, name, machine, .. }) => Code::Moved
            .error(format!("{name} runs on {machine}, and this machine has only its replica"))
            .hint(format!(
                "if {machine} is gone for good, `tote move {name} here --take-back` goes on from \
                 the replica"
            )),
        Ok(view) => gone_elsewhere(view.name),
        Err(_) => gone_elsewhere(&slot.id),
    }
}

pub(crate) fn gone_elsewhere(name: impl std::fmt::Display) -> Error {
    Code::Moved.error(format!("{name} has moved to another machine, and no known one has it")).hint(
        format!(
            "`tote machine add` that machine; if the chat is gone there, `tote move {name} here \
             --take-back` goes on from this copy, and `tote rm here:{name}` deletes it"
        ),
    )
}

async fn forward<R: ChatRequest>(client: Result<Client>, mut request: R) -> Result<R::Reply> {
    request.strip();
    client?.call(&request).await
}

fn located<R: ChatRequest>(
    here: &Here,
    link: &Link,
    outcome: Result<R::Reply>,
) -> Result<R::Reply> {
    let mut reply = outcome?;
    if let Some(view) = R::view(&mut reply) {
        view.machine = link.name().to_string();
        view.left_from_here = false;
        view.homecoming = None;
        if let Some(slot) = here.chats.get(&view.id) {
            slot.add_to_far_view(view);
        }
    }
    Ok(reply)
}

/// `spec` is a name, an id prefix or an absolute path, with or without `MACHINE:` before it.
pub(crate) async fn find(caller: &Caller, spec: &str) -> Result<Place> {
    locate(caller, spec, false).await
}

async fn locate(caller: &Caller, spec: &str, stale: bool) -> Result<Place> {
    match split(spec) {
        (Some(HERE), spec) => find_here(&caller.here, spec).map(Place::Here),
        _ if caller.is_link() => find_here(&caller.here, spec).map(Place::Here),
        (machine, spec) => {
            let only = machine.map(|name| caller.links.named(name)).transpose()?;
            search(caller, spec, only, stale).await
        }
    }
}

/// The machine, if one is given, and the rest.
fn split(spec: &str) -> (Option<&str>, &str) {
    let parts = spec.split_once(':').filter(|_| !spec.starts_with('/'));
    parts.map_or((None, spec), |(machine, rest)| (Some(machine), rest))
}

/// None if it is a folder.
fn name_in(spec: &str) -> Option<&str> {
    Some(split(spec).1).filter(|name| !name.starts_with('/'))
}

/// Among the chats and copies on this machine.
pub(crate) fn find_here(here: &Here, spec: &str) -> Result<Arc<Slot>> {
    let candidates = local(here, spec)
        .into_iter()
        .map(|(fit, slot)| ((fit, slot.peek(Summary::is_listed)), Place::Here(slot)));
    match best(spec, candidates.collect())? {
        Place::Here(slot) => Ok(slot),
        Place::Far(..) => unreachable!("every candidate is here"),
    }
}

fn local(here: &Here, spec: &str) -> Vec<(Fit, Arc<Slot>)> {
    let fit = |summary: &Summary| {
        let began_there = summary
            .local
            .began_in
            .as_ref()
            .is_some_and(|folder| Path::new(spec).starts_with(folder));
        fit(spec, summary.known_view()?.as_ref()).or(began_there.then_some(Fit::EarlierFolder))
    };
    here.chats
        .matching(|summary| fit(summary).is_some())
        .into_iter()
        .filter_map(|slot| Some((slot.peek(fit)?, slot)))
        .collect()
}

/// Asks the other machines only when what we know gives no single answer, or is known to be
/// `stale`.
async fn search(
    caller: &Caller,
    spec: &str,
    only: Option<Arc<Link>>,
    stale: bool,
) -> Result<Place> {
    let mut known = candidates(caller, spec, only.as_ref(), &[]);
    // What looks like part of an id may be the name of a chat that we have not heard of.
    known.retain(|((fit, _), _)| *fit > Fit::IdPrefix);
    if !stale && let Ok(place) = best(spec, known) {
        return Ok(place);
    }
    let links = only.clone().map_or_else(|| caller.links.all(), |link| vec![link]);
    let asked = join_all(
        links.into_iter().map(|link| async { link.clone().chats().await.is_ok().then_some(link) }),
    )
    .await;
    best(
        spec,
        candidates(caller, spec, only.as_ref(), &asked.into_iter().flatten().collect::<Vec<_>>()),
    )
}

/// The machines in `heard` have just listed their chats, which outweighs where we last sent one.
fn candidates(
    caller: &Caller,
    spec: &str,
    only: Option<&Arc<Link>>,
    heard: &[Arc<Link>],
) -> Vec<Candidate> {
    let here = &caller.here;
    let mut found = Vec::new();
    let listed_by = |id: &ChatId| {
        heard.iter().find(|link| link.known_chats().iter().any(|view| view.id == *id))
    };
    for (fit, slot) in local(&caller.here, spec) {
        let Summary { custody, local, .. } = slot.summary();
        let owner = match custody {
            // The listing has its present name, and is read below.
            Custody::Away { .. } if fit == Fit::Name && listed_by(&slot.id).is_some() => continue,
            Custody::Away { owner } => listed_by(&slot.id).cloned().or_else(|| {
                caller
                    .links
                    .with_id(&owner)
                    .filter(|link| !heard.iter().any(|h| Arc::ptr_eq(h, link)))
            }),
            Custody::Owned | Custody::Sealed { .. } => None,
        };
        let current = !local.forked && (owner.is_some() || !slot.peek(Summary::is_away));
        match owner {
            Some(link) => found.push(((fit, current), Place::Far(link, slot.id.clone()))),
            // An old copy whose owner we cannot reach counts only once the others have been asked.
            None if current || heard.len() == caller.links.all().len() || fit == Fit::Id => {
                found.push(((fit, current), Place::Here(slot)))
            }
            None => {}
        }
    }
    // A far folder says nothing about the one that the user stands in.
    for link in caller.links.all().into_iter().filter(|_| !spec.starts_with('/')) {
        for view in link.known_chats() {
            let copy = here.chats.get(&view.id).map(|slot| slot.summary());
            if let Some(fit) = fit(spec, &view)
                && copy.as_ref().is_none_or(Summary::is_away)
                && !found
                    .iter()
                    .any(|(_, place)| *place.id() == view.id && matches!(place, Place::Far(..)))
            {
                found.push((
                    (fit, !copy.is_some_and(|copy| copy.local.forked)),
                    Place::Far(link.clone(), view.id),
                ));
            }
        }
    }
    found.retain(|(_, place)| {
        only.is_none_or(|only| matches!(place, Place::Far(link, _) if Arc::ptr_eq(link, only)))
    });
    found
}

fn fit(spec: &str, view: &ChatView) -> Option<Fit> {
    if spec.starts_with('/') {
        Path::new(spec).starts_with(&view.cwd).then_some(Fit::Folder(view.cwd.len()))
    } else if view.id.as_str() == spec {
        Some(Fit::Id)
    } else if view.name.as_str() == spec {
        Some(Fit::Name)
    } else {
        (spec.len() >= MIN_ID_PREFIX && view.id.as_str().starts_with(spec)).then_some(Fit::IdPrefix)
    }
}

fn best(spec: &str, mut candidates: Vec<Candidate>) -> Result<Place> {
    let top = candidates.iter().map(|(rank, _)| *rank).max();
    candidates.retain(|(rank, _)| Some(*rank) == top);
    if candidates.len() > 1 {
        let address = |(_, place): &(_, Place)| match place {
            Place::Here(slot) => format!(
                "{HERE}:{}",
                slot.view().map_or(slot.id.to_string(), |view| view.name.to_string())
            ),
            Place::Far(link, id) => format!("{}:{id}", link.name()),
        };
        let mut all: Vec<String> = candidates.iter().take(10).map(address).collect();
        all.sort();
        return Err(Code::Usage
            .error(format!("{spec:?} fits several chats: {}", all.join(", ")))
            .hint("use one of those, or an id from `tote ls`"));
    }
    let missing = if spec.starts_with('/') {
        format!("no chat works in {spec}")
    } else {
        format!("there is no chat called {spec:?}")
    };
    candidates
        .pop()
        .map(|(_, place)| place)
        .ok_or_else(|| Code::NotFound.error(missing).hint("`tote ls` lists the chats"))
}
