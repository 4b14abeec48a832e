//! What a chat knows of its standby: how far that has caught up.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tote_agents::uptime;
use tote_core::chat::Refusal;
use tote_core::standby::{
    self, Checkpoints, Cover, Covered, Owner, TakeoverOn, calls_for_checkpoint,
};
use tote_core::{ChatId, Event, Moment, Record, Seq, Settings, Status, TransferId};
use tote_rpc::api::{ChatView, HERE, HomecomingView, StandbyView};
use tote_rpc::{Code, Error, Result};

use super::setup::Readiness;
use super::{Here, Slot, Summary};
use crate::now;

/// A restart of the daemon freezes a covered chat for about a round trip.
const THAW_WAIT: Duration = Duration::from_secs(3);

/// A standby's copy of a chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replica {
    /// What its owner calls itself.
    pub owner: String,
    /// As it would have them here.
    pub settings: Settings,
    /// The move that a takeover stands for, as its `transfer_receive` would put it.
    pub terms: serde_json::Value,
    pub root: PathBuf,
    /// The log's end as the last whole checkpoint began.
    pub checkpoint: Option<Seq>,
    pub left_behind: Vec<String>,
    pub cover: Option<Cover>,
    /// Its owner has announced its sleep, so a prompt need not wait for that machine.
    #[serde(default)]
    pub owner_sleeps: bool,
}

/// The owner's account of its standby. A restart begins it afresh.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Replication {
    pub log: Lag,
    pub files: Lag,
    /// The log's end as the last whole checkpoint began.
    pub checkpoint: Option<Seq>,
    /// The latest start or end of a turn.
    pub boundary: Seq,
    /// The standby has made the checks of a move, and none has failed.
    pub is_checked: bool,
    /// The cover that the standby is known to hold.
    pub acknowledged: Option<TransferId>,
    pub trouble: Trouble,
    /// Of its folder there.
    pub setup: Option<Readiness>,
    pub setup_check: SetupCheck,
    /// Why there is no set-up, though the folder calls for one.
    pub setup_warning: Option<String>,
    pub warnings: Vec<String>,
    /// The warnings that came only once, for a `tote standby` that is waiting.
    pub news: Vec<String>,
    /// The chat's folder on the standby.
    pub cwd: Option<String>,
    /// How many moves of the chat are being prepared or carried.
    pub moves: u32,
    /// Counts the times that the user has asked for the standby.
    pub attempt: u32,
    /// The chat's folder, agent or standby has changed, so a takeover would land the wrong thing.
    pub is_outdated: bool,
    /// The checkpoint that is under way has much to send, and has taken a while.
    pub is_slow: bool,
    /// From the system's notice of sleep until it wakes.
    pub is_going_to_sleep: bool,
    pub hand_over: Option<HandOver>,
    /// While it is away, and is to come home by itself.
    pub homecoming: Option<HomecomingView>,
}

/// Whether what is known of the set-up on the standby is current.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SetupCheck {
    #[default]
    Due,
    /// By the person, so that one that has failed is tried again.
    AskedFor,
    UnderWay,
    Done,
}

/// The machine is about to sleep, and the agent is frozen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HandOver {
    WantsCheckpoint,
    HasCheckpoint,
}

/// The last failure of each kind of work for the standby, until that work next succeeds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Trouble {
    pub check: Option<Error>,
    pub checkpoint: Option<Error>,
    pub update: Option<Error>,
}

/// How far one part of a replica is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lag {
    /// The record that it has to reach.
    pub due: Seq,
    pub since: Option<Moment>,
}

impl Lag {
    pub(crate) fn raise(&mut self, due: Seq, at: Moment) {
        self.due = self.due.max(due);
        self.since.get_or_insert(at);
    }

    /// The standby has all up to `seq`, as it was at `as_of`.
    pub(crate) fn reach(&mut self, seq: Seq, as_of: Moment) {
        self.since = (seq < self.due).then_some(as_of);
    }

    pub(crate) fn age(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now().since(since))
    }
}

impl Trouble {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Error> {
        [&self.check, &self.checkpoint, &self.update].into_iter().flatten()
    }

    fn worst(&self) -> standby::Trouble {
        match &self.update {
            Some(error) if !will_pass(error) => standby::Trouble::Refused,
            _ if !self.all().all(will_pass) => standby::Trouble::Unfit,
            _ if self.checkpoint.is_some() => standby::Trouble::Outage,
            _ => standby::Trouble::None,
        }
    }
}

/// Whether an error says nothing against a takeover.
pub(crate) fn will_pass(error: &Error) -> bool {
    matches!(error.code, Code::Unreachable | Code::Busy)
}

impl Replication {
    pub(super) fn note(&mut self, record: &Record) {
        self.log.raise(record.seq, record.at);
        if calls_for_checkpoint(&record.event) {
            self.files.raise(record.seq, record.at);
        }
        if matches!(record.event, Event::TurnStarted { .. } | Event::TurnEnded { .. }) {
            self.boundary = record.seq;
        }
    }
}

impl Summary {
    /// The records up to this one stay, whether or not a standby takes over.
    pub(crate) fn settled(&self) -> Seq {
        self.covered.as_ref().map_or(self.tip.seq, |covered| covered.settled().min(self.tip.seq))
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.covered.as_ref().is_some_and(|covered| covered.is_frozen())
    }

    /// Whether another machine may be running it. Just after a wake, the chat has yet to notice.
    pub(crate) fn is_in_doubt(&self) -> bool {
        let is_overdue = |covered: &Covered| covered.deadline().is_none_or(|at| at <= uptime());
        self.covered.as_ref().is_some_and(is_overdue)
            || self.view().is_ok_and(|view| view.status == Status::InDoubt)
    }

    pub(crate) fn has_work(&self) -> bool {
        self.view.as_ref().is_some_and(ChatView::has_work)
    }

    fn checkpoints(&self) -> Checkpoints {
        let Replication { checkpoint, boundary, files, is_slow, .. } = self.replication;
        let is_overdue = |covered: &Covered| files.age() > covered.cover.takeover_after;
        let is_waited_for = is_slow && boundary > self.settled();
        if checkpoint >= Some(boundary) {
            Checkpoints::Current
        } else if is_waited_for || self.covered.as_ref().is_some_and(is_overdue) {
            Checkpoints::HoldingUp
        } else {
            Checkpoints::Behind
        }
    }

    /// Whether the standby would take the chat over, if we fell silent now.
    fn has_a_cover_there(&self) -> bool {
        self.covered.as_ref().is_some_and(|covered| {
            self.replication.acknowledged.as_ref() == Some(&covered.cover.id)
                && covered.shared >= covered.cover.since
        })
    }

    /// A turn's end is not shown while a takeover could still undo it.
    pub(super) fn hide_unsettled_end(&self, view: &mut ChatView) {
        if self.replication.boundary > self.settled() && !view.busy {
            view.busy = true;
            if matches!(view.status, Status::Idle | Status::Held) {
                view.status = Status::Running;
            }
        }
    }
}

impl Replica {
    pub(super) fn view(&self, id: &ChatId) -> ChatView {
        let (machine, covered) = (HERE.into(), self.cover.is_some());
        ChatView {
            machine: self.owner.clone(),
            standby: Some(StandbyView { machine, covered, behind_ms: 0, problem: None }),
            replica: true,
            takes_prompts: self.owner_sleeps && self.cover.is_none(),
            ..ChatView::idle(id.clone(), self.settings.clone())
        }
    }
}

impl Here {
    /// Whether only its own checkpoints should change the folder `root`: no chat works in it or
    /// around it, and no other replica overlaps it.
    pub(crate) fn is_only_a_replica(&self, root: &Path) -> bool {
        let home = self.user_home();
        let overlaps = |other: &Path| {
            other.starts_with(root) || (root.starts_with(other) && !home.starts_with(other))
        };
        let may_change_it = |summary: &Summary| match (&summary.local.replica, &summary.view) {
            (_, Some(view)) if summary.is_listed() => overlaps(Path::new(&view.cwd)),
            (Some(replica), _) => replica.root != root && overlaps(&replica.root),
            (None, _) => false,
        };
        self.chats.matching(may_change_it).is_empty()
    }
}

impl Slot {
    pub(crate) fn as_owner(&self, summary: &Summary) -> Owner {
        let replication = &summary.replication;
        let is_staying =
            summary.transfer.is_none() && replication.moves == 0 && !replication.is_outdated;
        let wish = self.wish(summary).filter(|_| is_staying);
        Owner {
            takeover_on: wish.map(|wish| wish.takeover_on(&self.here.config.get())),
            has_work: summary.has_work(),
            is_going_to_sleep: replication.is_going_to_sleep,
            is_checked: replication.is_checked,
            checkpoints: summary.checkpoints(),
            trouble: replication.trouble.worst(),
        }
    }

    /// Whether the standby would go on with the chat's work, if the lid were shut now.
    pub(crate) fn is_covered(&self, summary: &Summary) -> bool {
        let owner = self.as_owner(summary);
        let is_reached = summary.replication.trouble.update.is_none();
        summary.has_a_cover_there()
            || (owner.takeover_on == Some(TakeoverOn::Sleep) && owner.is_ready() && is_reached)
    }

    pub(super) fn standby_view(&self, summary: &Summary) -> Option<StandbyView> {
        let (machine, replication) = (self.wish(summary)?.machine, &summary.replication);
        let trouble = replication.trouble.all().next().map(Error::in_one_line);
        let moving = (replication.moves > 0).then(|| "it is being moved".into());
        Some(StandbyView {
            machine: machine.to_string(),
            covered: self.is_covered(summary),
            behind_ms: replication.log.age().max(replication.files.age()).as_millis() as u64,
            problem: trouble.or(moving),
        })
    }

    pub(crate) fn change_replication(&self, change: impl FnOnce(&mut Replication)) {
        self.summary.send_if_modified(|summary| {
            let before = summary.replication.clone();
            change(&mut summary.replication);
            summary.replication != before
        });
    }

    /// Fails if the chat stays frozen.
    pub(super) async fn await_thaw(&self) -> Result<()> {
        let thawed = self.until(|summary| !summary.is_frozen());
        Ok(tokio::time::timeout(THAW_WAIT, thawed).await.map_err(|_| Refusal::Frozen)?)
    }

    /// ACKED-IS-KEPT: returns once a takeover would keep the record `seq`, or one has kept it.
    pub(crate) async fn await_settled(&self, seq: Seq) -> Result<()> {
        loop {
            self.until(|summary| {
                summary.settled() >= seq || summary.is_frozen() || summary.is_away()
            })
            .await;
            match self.peek(|summary| (summary.settled() >= seq, summary.is_away())) {
                (true, _) => return Ok(()),
                (false, true) => return Err(Refusal::NotHere.into()),
                (false, false) => {
                    self.view()?;
                    self.await_thaw().await.map_err(|_| Refusal::Unconfirmed)?;
                }
            }
        }
    }
}
