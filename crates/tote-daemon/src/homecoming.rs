//! A folder's chats that have been taken over: their files are kept in step, and they come home by
//! an ordinary move. The core's [`Homecoming`] says when.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use tote_agents::{StatusLine, Tree};
use tote_core::standby::{Away, Homecoming, StaysFor};
use tote_core::transfer::{Custody, Interrupt};
use tote_core::{ChatId, Name, Status};
use tote_rpc::api::{self, ChatView, HERE, HomecomingView, Moved, OnConflict};
use tote_rpc::{Code, Error, Result};

use crate::chats::{Here, Slot, Summary, notice, will_pass};
use crate::clock::uptime;
use crate::links::Link;
use crate::moves::Moves;
use crate::protocol::{AskDoings, Doings};
use crate::route::{Caller, find_here};
use crate::standby::{Standbys, call, retry_delay, stop_and_tell};
use crate::sync::{Mode, Syncs};
use crate::{blocking, lock};

/// A move that was refused for a reason that no file shows is tried again after so long.
const RETRY_MOVE_AFTER: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(500);

fn is_to_return(summary: &Summary) -> bool {
    summary.local.comes_home && summary.is_away() && !summary.removed
}

pub(crate) struct Homecomings {
    standbys: Arc<Standbys>,
    moves: Arc<Moves>,
    /// The folders whose chats are on their way home.
    under_way: Arc<Mutex<HashSet<PathBuf>>>,
}

impl Homecomings {
    pub(crate) fn new(standbys: &Arc<Standbys>, moves: &Arc<Moves>) -> Homecomings {
        Homecomings { standbys: standbys.clone(), moves: moves.clone(), under_way: Arc::default() }
    }

    /// Sees to the chats that the last daemon left away, and to each that is taken over later.
    pub(crate) async fn run(self) {
        loop {
            for slot in self.standbys.here.chats.matching(is_to_return) {
                let root = slot.peek(|summary| summary.local.root.clone());
                if let Some(root) = root.filter(|root| lock(&self.under_way).insert(root.clone())) {
                    tokio::spawn(self.way_home(root).run());
                }
            }
            self.standbys.replicas.taken_over.notified().await;
        }
    }

    fn way_home(&self, root: PathBuf) -> WayHome {
        let caller = Caller::new(&self.standbys.here, &self.standbys.links);
        WayHome {
            standbys: self.standbys.clone(),
            moves: self.moves.clone(),
            under_way: self.under_way.clone(),
            syncs: Syncs::new(&caller, &self.standbys.replicas),
            root,
            rules: Homecoming::default(),
            lines: HashMap::new(),
            files_are_current: false,
            sync_refusal: None,
            move_refusal: None,
            told: None,
        }
    }
}

struct WayHome {
    standbys: Arc<Standbys>,
    moves: Arc<Moves>,
    under_way: Arc<Mutex<HashSet<PathBuf>>>,
    syncs: Syncs,
    root: PathBuf,
    rules: Homecoming,
    /// What each chat's UI there shows.
    lines: HashMap<ChatId, String>,
    files_are_current: bool,
    sync_refusal: Option<Error>,
    move_refusal: Option<(Error, Instant)>,
    /// The refusal that the person knows of.
    told: Option<(Code, Vec<String>)>,
}

impl WayHome {
    async fn run(mut self) {
        let mut wakes = self.standbys.wakes.subscribe();
        let mut failures = 0;
        while let Some(chats) = self.chats() {
            self.standbys.until_awake().await;
            if wakes.has_changed().unwrap_or(false) {
                wakes.mark_unchanged();
                self.rules.on_wake();
                failures = 0;
            }
            let Err(error) = self.step(&chats).await else {
                failures = 0;
                continue;
            };
            if error.code == Code::Unreachable {
                self.rules.lose_link();
                self.files_are_current = false;
                self.show(&chats, api::OUT_OF_REACH.into());
            }
            let _ =
                timeout(retry_delay(&error, failures), self.standbys.wakes.subscribe().changed())
                    .await;
            failures += 1;
        }
    }

    /// None once all are home, or are to stay.
    fn chats(&self) -> Option<Vec<Arc<Slot>>> {
        let mut coming_home = lock(&self.under_way);
        let is_ours = |it: &Summary| is_to_return(it) && it.local.root.as_ref() == Some(&self.root);
        let mut chats = self.standbys.here.chats.matching(is_ours);
        chats.sort_by_key(|slot| slot.id.clone());
        if chats.is_empty() {
            coming_home.remove(&self.root);
        }
        (!chats.is_empty()).then_some(chats)
    }

    async fn step(&mut self, chats: &[Arc<Slot>]) -> Result<()> {
        if let Some(slot) = chats.iter().find(|slot| slot.peek(|summary| summary.local.forked)) {
            return self.stop_beside_its_fork(slot).await;
        }
        let asking = try_join_all(chats.iter().map(|slot| self.doings_of(slot)));
        let (all, lid_is_shut) = tokio::join!(asking, self.standbys.here.outside.is_lid_shut());
        let (all, lines): (Vec<Doings>, HashMap<_, _>) = all?.into_iter().unzip();
        self.lines = lines;
        let stays_for = self.rules.stays_for(&together(&all), lid_is_shut, uptime());
        self.move_refusal.take_if(|(_, at)| at.elapsed() > RETRY_MOVE_AFTER);
        let refusal =
            self.sync_refusal.clone().or(self.move_refusal.clone().map(|(error, _)| error));
        match (refusal, stays_for) {
            (Some(refusal), _) => self.tell_once(chats, &all[0].chat, refusal).await,
            (None, Some(reason)) => {
                for (slot, doings) in chats.iter().zip(&all) {
                    self.show(std::slice::from_ref(slot), wait_in_words(reason, doings));
                }
            }
            (None, None) => {
                self.show(chats, "coming home".into());
                return self.move_home(chats, &all).await;
            }
        }
        self.keep_in_step(&all[0].chat).await
    }

    fn link_to(&self, slot: &Slot) -> Result<Arc<Link>> {
        let owner = slot.peek(|summary| match &summary.custody {
            Custody::Away { owner } => self.standbys.links.with_id(owner),
            Custody::Owned | Custody::Sealed { .. } => None,
        });
        owner.ok_or_else(|| Code::Refused.error("its standby is not on this machine's list"))
    }

    /// With the line that its UI now shows.
    async fn doings_of(&self, slot: &Arc<Slot>) -> Result<(Doings, (ChatId, String))> {
        let link = self.link_to(slot)?;
        let mut ours = ChatView { machine: link.name().to_string(), ..slot.view()? };
        slot.add_to_far_view(&mut ours);
        let line = ours.whereabouts().filter(|_| ours.homecoming.is_some()).unwrap_or_default();
        let news = Some(line.clone()).filter(|line| self.lines.get(&slot.id) != Some(line));
        let asked =
            call(&link.connection().await?, &AskDoings { chat: slot.id.clone(), line: news }).await;
        // It has been deleted there, or moved on by hand.
        if asked.as_ref().is_err_and(|error| error.code == Code::NotFound)
            && slot.peek(Summary::is_away)
        {
            slot.change_local(|local| local.comes_home = false).await?;
            slot.change_replication(|replication| replication.homecoming = None);
        }
        let mut doings = asked?;
        // FAR-SIDE-IS-A-GUEST: it has no say in which chat this is, or where.
        doings.chat = ChatView { id: slot.id.clone(), machine: ours.machine, ..doings.chat };
        // A new pane has no line yet.
        let shown = if doings.chat.tmux.is_some() { line } else { String::new() };
        Ok((doings, (slot.id.clone(), shown)))
    }

    fn show(&self, chats: &[Arc<Slot>], next: String) {
        let view = HomecomingView { files_are_current: self.files_are_current, next };
        for slot in chats {
            slot.change_replication(|replication| replication.homecoming = Some(view.clone()));
        }
    }

    /// One exchange, or a short wait for a change.
    async fn keep_in_step(&mut self, chat: &ChatView) -> Result<()> {
        let request = api::SyncFolder {
            chat: chat.id.to_string(),
            include: Vec::new(),
            on_conflict: OnConflict::Stop,
            trust: false,
            yes: false,
            wait: true,
        };
        let outcome = self.syncs.sync_with(chat, &request, Mode::Unattended).await;
        match outcome {
            Err(error) if will_pass(&error) => return Err(error),
            Err(refusal) => {
                self.sync_refusal = Some(refusal);
                sleep(LOOK_EVERY).await;
            }
            Ok(synced) => {
                if self.sync_refusal.take().is_some()
                    || !synced.received.is_empty()
                    || !synced.sent.is_empty()
                {
                    self.move_refusal = None;
                }
            }
        }
        self.files_are_current = self.sync_refusal.is_none();
        Ok(())
    }

    async fn move_home(&mut self, chats: &[Arc<Slot>], all: &[Doings]) -> Result<()> {
        for (slot, doings) in chats.iter().zip(all) {
            match self.move_one(slot, &doings.chat).await {
                Ok(moved) => tell_of_arrival(slot, moved).await,
                Err(error) if will_pass(&error) || !slot.peek(is_to_return) => return Err(error),
                Err(refusal) => {
                    self.move_refusal = Some((refusal, Instant::now()));
                    break;
                }
            }
        }
        Ok(())
    }

    async fn move_one(&self, slot: &Arc<Slot>, there: &ChatView) -> Result<Moved> {
        let moves = &self.moves;
        let env = slot.surroundings().await.env;
        let _alone = self.standbys.replicas.coming_home.lock(slot.id.clone()).await;
        if !slot.peek(is_to_return) {
            return Err(Code::Busy.error("it has been moved by hand"));
        }
        // A wider policy was for the standby alone, so its end is no news.
        let (policy_here, _) = slot.summary().ceiling();
        // A turn that begins meanwhile makes the move fail, and is not cut.
        let request = api::Move {
            interrupt: Interrupt::Never,
            policy: (there.policy > policy_here).then_some(policy_here),
            ..api::Move::to(slot.id.to_string(), Name::like(HERE), env)
        };
        let id = moves.begin_with(there.clone(), request).await?;
        loop {
            if let Some(moved) = moves.reports.progress(&id).await?.moved {
                return Ok(moved);
            }
        }
    }

    async fn tell_once(&mut self, chats: &[Arc<Slot>], chat: &ChatView, refusal: Error) {
        let name = &chat.name;
        let settling = match refusal.code {
            Code::Conflict => Some("--on-conflict merge"),
            Code::Accident => Some("--yes"),
            Code::Refused if !refusal.files.is_empty() => Some("--trust"),
            _ => None,
        };
        let hint = settling.map(|flag| format!("`tote move {name} here {flag}` settles it"));
        self.show(
            chats,
            format!("cannot come home: {}", hint.as_ref().unwrap_or(&refusal.message)),
        );
        let cause = Some((refusal.code, refusal.files.clone()));
        if self.told != cause {
            self.told = cause;
            let what = format!(
                "cannot come home by itself{}",
                hint.as_ref().map(|hint| format!(", and {hint}")).unwrap_or_default()
            );
            let refusal = Error { hint: refusal.hint.filter(|_| hint.is_none()), ..refusal };
            notice::send(&self.standbys.here, chat, &what, &refusal.in_one_line()).await;
        }
    }

    /// It was taken back here, and must not do the work a second time.
    async fn stop_beside_its_fork(&self, slot: &Arc<Slot>) -> Result<()> {
        let link = self.link_to(slot)?;
        let summary = slot.summary();
        let since = summary.local.fork.map_or(summary.tip.seq, |fork| fork.since);
        match stop_and_tell(&link, &slot.here, &slot.view()?, slot.id.clone(), since).await? {
            Some(_) => slot.change_local(|local| local.comes_home = false).await,
            None => slot.remove().await,
        }
    }
}

fn together(all: &[Doings]) -> Away {
    Away {
        is_busy: all.iter().any(|one| one.chat.busy || one.chat.status == Status::Moving),
        has_jobs: all.iter().any(|one| one.has_jobs),
        draft: all.iter().filter_map(|one| one.draft.as_deref()).collect(),
        draft_can_travel: all.iter().all(|one| one.draft_is_whole),
    }
}

/// A folder's chats come home together, so one may wait for another's work.
fn wait_in_words(reason: StaysFor, doings: &Doings) -> String {
    let own = together(std::slice::from_ref(doings));
    match reason {
        StaysFor::Turn if !own.is_busy => "comes home after another chat's turn".into(),
        StaysFor::Jobs if !own.has_jobs => "comes home after another chat's jobs".into(),
        _ => reason.to_string(),
    }
}

/// Only what the person would not expect is worth a notice.
async fn tell_of_arrival(slot: &Arc<Slot>, moved: Moved) {
    slot.change_replication(|replication| replication.homecoming = None);
    let news: Vec<String> = moved.losses_in_words().into_iter().chain(moved.warnings).collect();
    if let (Ok(view), false) = (slot.view(), news.is_empty()) {
        let here = slot.here.clone();
        tokio::spawn(async move { notice::send(&here, &view, "is home", &news.join("; ")).await });
    }
}

pub(crate) async fn doings(here: &Here, step: AskDoings) -> Result<Doings> {
    let slot = find_here(here, step.chat.as_str())?;
    let chat = slot.view()?;
    if slot.peek(Summary::is_away) {
        return Err(Code::NotFound.error("the chat has left its standby"));
    }
    if let Some((pane, text)) = chat.tmux.as_ref().zip(step.line) {
        let line = StatusLine { text: tote_core::scene::brief(&text, 200), is_frozen: false };
        tote_agents::show_status(pane, &*here.env().await, &line).await;
    }
    let draft = if chat.busy { None } else { slot.draft().await };
    // A lone job that listens on a port is a server, which nobody waits for.
    let id = chat.id.clone();
    let pid = chat.pid;
    let jobs = chat.jobs.len();
    let has_jobs = jobs > 1
        || (jobs == 1 && blocking(move || Ok(Tree::ports_of(&id, pid).is_empty())).await?);
    Ok(Doings {
        chat,
        has_jobs,
        draft_is_whole: draft.as_ref().is_none_or(|draft| draft.is_whole),
        draft: draft.map(|draft| draft.text),
    })
}
