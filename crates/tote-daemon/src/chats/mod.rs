//! The chats that this machine owns or has a copy of.
//!
//! Each is a [`Slot`]. Its summary is always in memory, for listing and for waiting on. Its state
//! machine is folded from the log when something first needs it.

mod account;
mod agent;
mod agent_task;
mod baseline;
mod draft;
mod freezing;
mod here;
mod metering;
pub(crate) mod notice;
mod open;
pub(crate) mod push;
mod recovery;
pub(crate) mod setup;
mod shutdown;
mod standby;
mod standby_choice;
mod timer;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

pub(crate) use agent::Spare;
use agent::{LAUNCHES, Launched};
pub(crate) use baseline::Since;
pub(crate) use here::Here;
pub(crate) use open::{Extra, Open};
pub(crate) use recovery::recover;
use serde::{Deserialize, Serialize};
pub(crate) use shutdown::{end_other_launches, hand_over, stop_agents};
pub(crate) use standby::{Replica, Replication, SetupCheck, will_pass};
pub(crate) use standby_choice::{Choice, ChosenStandby};
use tokio::sync::watch;
use tote_core::chat::Chat;
use tote_core::standby::Covered;
use tote_core::transfer::Custody;
use tote_core::{ChatId, MachineId, Moment, Name, Policy, Seq, SessionId, Status, TransferId};
use tote_rpc::api::{ChatView, SetupView};
use tote_rpc::{Code, Result};

use crate::lock;
use crate::store::tables::{self, Table, Tip};

pub(crate) const CHATS: Table<Summary> = Table::named("chats");
pub(crate) const MAX_CHATS: usize = 10_000;

/// What is stored about a chat beside its log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub id: ChatId,
    pub custody: Custody,
    pub tip: Tip,
    /// As it last was here. None for a chat that has never been here, only on its way.
    pub view: Option<ChatView>,
    pub transfer: Option<TransferId>,
    pub needs_recovery: bool,
    pub local: Local,
    #[serde(default)]
    pub covered: Option<Covered>,
    #[serde(skip)]
    pub replication: Replication,
    /// A courier is at work on its transfer, so a seal is no cause for doubt.
    #[serde(skip)]
    pub attended: bool,
    #[serde(skip)]
    pub removed: bool,
}

/// Facts about this machine, which never travel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Local {
    /// The folder that last left here with the chat. Its cwd may be further in.
    pub root: Option<std::path::PathBuf>,
    /// The transfer that took it, which names that folder's snapshot.
    pub left_by: Option<TransferId>,
    /// Its folder when it last arrived here.
    pub came_to: Option<std::path::PathBuf>,
    /// Its policy on the machine that it last came from.
    pub came_with: Option<Policy>,
    /// The worktree that `--worktree` made for it, and its branch.
    pub worktree: Option<(std::path::PathBuf, String)>,
    /// The folder in which `--worktree` was given.
    pub worktree_from: Option<std::path::PathBuf>,
    /// Its folder here before the agent first went into another worktree.
    pub began_in: Option<std::path::PathBuf>,
    /// For the agent's own UI.
    pub args: Vec<String>,
    /// How far the log has followed the pane of a terminal chat.
    pub bookmark: Option<String>,
    pub temporary: bool,
    /// It exists only to try a standby for a folder that has no chat yet.
    pub is_a_trial: bool,
    /// How the set-up of its folder here has gone.
    pub setup: Option<SetupView>,
    /// A take-back made a fork of it here.
    pub forked: bool,
    /// That fork, until the two have met.
    pub fork: Option<Fork>,
    /// It has last left here by a takeover, and is to come home by itself.
    pub comes_home: bool,
    /// What the person had typed into its UI here as it was taken over.
    pub draft: Option<String>,
    /// When a copy of it first came here, or was first sent from here.
    pub first_offered: Option<Moment>,
    /// The folder that it was first offered for.
    pub staged_for: Option<std::path::PathBuf>,
    pub standby: Option<Choice>,
    /// The standby that has a replica of it.
    pub replicated_to: Option<MachineId>,
    pub replica: Option<Replica>,
}

/// A chat that goes on from this one's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Fork {
    pub id: ChatId,
    /// The last record that the two have in common.
    pub since: Seq,
    /// Both have worked, and this one has been stopped for that.
    pub is_stopped: bool,
}

impl Local {
    /// So that what is left on another machine goes with the chat. What a stand-in has sent is for
    /// the chat that follows it.
    pub(crate) fn note_as_offered(&mut self) {
        if !self.temporary && !self.is_a_trial {
            self.first_offered.get_or_insert_with(crate::now);
        }
    }

    pub(crate) fn has_travelled(&self) -> bool {
        self.root.is_some()
            || self.came_to.is_some()
            || self.first_offered.is_some()
            || self.replicated_to.is_some()
    }
}

impl Summary {
    pub(crate) fn new(id: ChatId, custody: Custody) -> Summary {
        Summary {
            id,
            custody,
            tip: Tip::default(),
            view: None,
            transfer: None,
            needs_recovery: false,
            local: Local::default(),
            covered: None,
            replication: Replication::default(),
            attended: false,
            removed: false,
        }
    }

    pub(crate) fn is_away(&self) -> bool {
        matches!(self.custody, Custody::Away { .. })
    }

    pub(crate) fn has_never_landed(&self) -> bool {
        let is_a_whole_replica =
            self.local.replica.as_ref().is_some_and(|replica| replica.checkpoint.is_some());
        self.is_away() && self.view.is_none() && !is_a_whole_replica
    }

    /// As its replica has it, or else as it last was here.
    pub(crate) fn known_view(&self) -> Option<Cow<'_, ChatView>> {
        let replica = self.local.replica.as_ref().map(|replica| replica.view(&self.id));
        replica.map(Cow::Owned).or(self.view.as_ref().map(Cow::Borrowed))
    }

    /// Now, or when it last was here.
    pub(crate) fn works_in(&self, folder: &std::path::Path) -> bool {
        self.view.as_ref().is_some_and(|view| std::path::Path::new(&view.cwd).starts_with(folder))
    }

    pub(crate) fn outlives_the_daemon(&self) -> bool {
        self.view.as_ref().is_some_and(|view| view.tmux.is_some()) && !self.local.temporary
    }

    /// Whether its name is in use on this machine.
    pub(crate) fn is_listed(&self) -> bool {
        !self.is_away() && !self.local.forked
    }

    pub(crate) fn view(&self) -> Result<ChatView> {
        let mut view = self.known_view().filter(|_| !self.removed).ok_or_else(gone)?.into_owned();
        self.hide_unsettled_end(&mut view);
        view.status = match self.custody {
            Custody::Owned if self.is_frozen() => Status::InDoubt,
            Custody::Owned => view.status,
            Custody::Sealed { .. } if self.attended => Status::Moving,
            Custody::Sealed { .. } => Status::InDoubt,
            Custody::Away { .. } => Status::Unreachable,
        };
        Ok(view)
    }

    /// The widest policy and mode that it may come back with.
    pub(crate) fn ceiling(&self) -> (Policy, Option<String>) {
        self.view.as_ref().map_or_else(Default::default, |view| (view.policy, view.mode.clone()))
    }
}

pub(crate) fn in_doubt(chat: impl std::fmt::Display) -> tote_rpc::Error {
    let problem =
        format!("the move of {chat} is in doubt: the other machine may or may not be running it");
    let hint = format!(
        "it settles by itself once that machine can be reached; if it is gone for good, run `tote \
         move {chat} here --take-back`"
    );
    Code::InDoubt.error(problem).hint(hint)
}

fn gone() -> tote_rpc::Error {
    Code::NotFound.error("the chat has been removed").hint("`tote ls` lists the chats")
}

pub(crate) struct Slot {
    pub id: ChatId,
    pub here: Arc<Here>,
    /// Changes after each commit, and only then.
    summary: watch::Sender<Summary>,
    state: Arc<tokio::sync::Mutex<open::State>>,
    /// How far its furthest viewer has read.
    pub seen: AtomicU64,
    order: Mutex<Option<freezing::Order>>,
}

impl Slot {
    pub(crate) fn summary(&self) -> Summary {
        self.summary.borrow().clone()
    }

    pub(crate) fn peek<T>(&self, look: impl FnOnce(&Summary) -> T) -> T {
        look(&self.summary.borrow())
    }

    pub(crate) fn view(&self) -> Result<ChatView> {
        self.peek(|summary| self.view_of(summary))
    }

    pub(crate) fn view_of(&self, summary: &Summary) -> Result<ChatView> {
        let view = summary.view()?;
        Ok(ChatView {
            last_seq: summary.settled(),
            folder: Some(self.here.with_tilde(view.cwd.as_ref()).trim_end_matches('/').into()),
            setup: match &summary.replication.setup {
                Some(on_standby) => Some(on_standby.view()),
                None => {
                    summary.local.setup.clone().filter(|_| self.chosen_standby(summary).is_none())
                }
            },
            standby: self.standby_view(summary).or(view.standby),
            ..view
        })
    }

    /// Adds what only this machine knows to the view of a chat that has left it.
    pub(crate) fn add_to_far_view(&self, view: &mut ChatView) {
        self.peek(|summary| {
            view.left_from_here = summary.is_away() && summary.view.is_some();
            let is_to_return = summary.is_away() && summary.local.comes_home;
            view.homecoming = summary.replication.homecoming.clone().filter(|_| is_to_return);
        });
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Summary> {
        self.summary.subscribe()
    }

    /// Has all that waits on the summary look again, since something that it depends on has
    /// changed.
    pub(crate) fn wake_watchers(&self) {
        self.summary.send_modify(|_| ());
    }

    pub(crate) fn set_attended(&self, attended: bool) {
        self.summary.send_modify(|summary| summary.attended = attended);
    }

    pub(crate) async fn until(&self, mut holds: impl FnMut(&Summary) -> bool) {
        let _ =
            self.summary.subscribe().wait_for(|summary| summary.removed || holds(summary)).await;
    }

    /// Like [`Slot::until`], for what only the state machine knows.
    pub(crate) async fn until_chat<T>(
        self: &Arc<Self>,
        mut found: impl FnMut(&Chat) -> Option<T>,
    ) -> Result<T> {
        let mut changes = self.summary.subscribe();
        loop {
            changes.mark_unchanged();
            if let Some(value) = found(self.open().await?.chat()) {
                return Ok(value);
            }
            let _ = changes.changed().await;
        }
    }

    /// Ends its agent if it has one, and deletes it. Never its folder, nor the ledger.
    pub(crate) async fn remove(self: &Arc<Self>) -> Result<()> {
        let mut state = loop {
            // One whose log cannot be read has no agent, and must be removable all the same.
            let may_run =
                |summary: &Summary| summary.custody == Custody::Owned && !summary.local.forked;
            if self.peek(may_run) && self.open().await.is_ok() {
                self.command(None, Chat::close).await?;
                self.until_chat(|chat| (!chat.is_closing()).then_some(())).await?;
            }
            let state = self.state.lock().await;
            if !state.has_agent() {
                break state;
            }
        };
        let id = self.id.clone();
        let vault = self.here.home.vault(&id);
        let baselines = self.here.home.baselines(&id);
        let rules = self.here.home.rules(&id);
        let delete =
            move |db: &_| tables::delete_after(db, &id, 0).and_then(|()| CHATS.delete(db, &id));
        // First, so that a full disk has room for the rest.
        crate::blocking(move || {
            vault.remove();
            rules.remove();
            let _ = std::fs::remove_dir_all(baselines);
            Ok(())
        })
        .await?;
        self.here.store.write(delete).await?;
        *state = open::State::default();
        self.summary.send_modify(|summary| (summary.removed, summary.covered) = (true, None));
        self.instruct_freezer()?;
        lock(&self.here.chats.0).remove(&self.id);

        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Chats(Mutex<HashMap<ChatId, Arc<Slot>>>);

impl Chats {
    pub(crate) fn get(&self, id: &ChatId) -> Option<Arc<Slot>> {
        lock(&self.0).get(id).cloned()
    }

    pub(crate) fn matching(&self, test: impl Fn(&Summary) -> bool) -> Vec<Arc<Slot>> {
        lock(&self.0).values().filter(|slot| slot.peek(&test)).cloned().collect()
    }

    /// This machine's own chats that work in `folder`, or further in.
    pub(crate) fn listed_in(&self, folder: &std::path::Path) -> Vec<Arc<Slot>> {
        self.matching(|summary| summary.is_listed() && summary.works_in(folder))
    }

    /// The slot with this summary's id, which is made from it if there is none.
    pub(crate) fn admit(&self, here: &Arc<Here>, summary: Summary) -> Result<Arc<Slot>> {
        let mut slots = lock(&self.0);
        if slots.len() >= MAX_CHATS && !slots.contains_key(&summary.id) {
            return Err(Code::Refused
                .error(format!("this machine has {MAX_CHATS} chats, the most it can"))
                .hint("remove some with `tote rm`"));
        }
        let slot = slots.entry(summary.id.clone()).or_insert_with(|| {
            Arc::new(Slot {
                id: summary.id.clone(),
                here: here.clone(),
                summary: watch::Sender::new(summary),
                state: Arc::default(),
                seen: AtomicU64::new(0),
                order: Mutex::default(),
            })
        });
        Ok(slot.clone())
    }

    /// The chat that has this session, here or on its travels, as it last was here.
    pub(crate) fn with_session(
        &self,
        session: &SessionId,
        other_than: Option<&ChatId>,
    ) -> Option<ChatView> {
        let has_it = |summary: &Summary| {
            let view = summary.view.as_ref().filter(|_| !summary.local.forked);
            Some(&summary.id) != other_than
                && view.is_some_and(|view| view.session_id.as_ref() == Some(session))
        };
        self.matching(has_it).pop()?.view().ok()
    }

    pub(crate) fn name_is_taken(&self, name: &Name, by_other_than: Option<&ChatId>) -> bool {
        let named =
            |summary: &Summary| summary.view.as_ref().is_some_and(|view| view.name == *name);
        !self
            .matching(|summary| {
                summary.is_listed() && named(summary) && Some(&summary.id) != by_other_than
            })
            .is_empty()
    }

    /// `name`, or else the first of `name-2`, `name-3` and so on that no chat here has or left
    /// with.
    pub(crate) fn free_name(&self, name: &Name) -> Name {
        let slots = lock(&self.0);
        let used: Vec<Name> = slots
            .values()
            .filter_map(|slot| slot.peek(|summary| Some(summary.view.as_ref()?.name.clone())))
            .collect();
        let stem = &name.as_str()[..name.as_str().floor_char_boundary(190)];
        let numbered = (2..).filter_map(|number| format!("{stem}-{number}").parse().ok());
        std::iter::once(name.clone())
            .chain(numbered)
            .find(|name| !used.contains(name))
            .expect("there are fewer chats than numbers")
    }
}
