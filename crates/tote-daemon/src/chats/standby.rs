//! What a chat knows of its standby: how far that has caught up.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tote_core::chat::Refusal;
use tote_core::standby::{
    self, Cover, Covered, Owner, PendingAnswer, Progress, Stage, Standing, TakeoverOn,
};
use tote_core::{ChatId, Seq, Settings, Status};
use tote_rpc::api::{CURRENT_WITHIN_MS, ChatView, HERE, HomecomingView, StandbyView};
use tote_rpc::{Code, Error, Result};

use super::setup::Readiness;
use super::{Here, Slot, Summary};
use crate::clock::uptime;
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
    /// The move that a takeover stands for, as the link's terms. Those are of a later layer.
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
    pub progress: Progress,
    /// The standby has made the checks of a move, and none has failed.
    pub is_checked: bool,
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
    /// From the system's notice of sleep until it wakes.
    pub is_going_to_sleep: bool,
    pub hand_over: Stage,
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

/// The last failure of each kind of work for the standby, until that work next succeeds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Trouble {
    pub check: Option<Error>,
    pub checkpoint: Option<Error>,
    pub update: Option<Error>,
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

impl Summary {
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

    /// The records up to this one stay, whether or not a standby takes over.
    pub(crate) fn settled(&self) -> Seq {
        standby::settled(self.covered.as_ref(), self.tip.seq)
    }

    /// A turn's end is not shown while a takeover could still undo it.
    pub(super) fn hide_unsettled_end(&self, view: &mut ChatView) {
        let progress = &self.replication.progress;
        if progress.is_boundary_unsettled(self.covered.as_ref(), self.tip.seq) && !view.busy {
            view.busy = true;
            if matches!(view.status, Status::Idle | Status::Held) {
                view.status = Status::Running;
            }
        }
    }
}

impl Replica {
    pub(super) fn view(&self, id: &ChatId) -> ChatView {
        let machine = HERE.into();
        let covered = self.cover.is_some();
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
        let chosen = self.chosen_standby(summary).filter(|_| is_staying);
        Owner {
            takeover_on: chosen.map(|chosen| chosen.takeover_on(&self.here.config.get())),
            has_work: summary.has_work(),
            is_going_to_sleep: replication.is_going_to_sleep,
            is_checked: replication.is_checked,
            checkpoints: replication.progress.checkpoints(
                summary.covered.as_ref(),
                summary.tip.seq,
                now(),
            ),
            trouble: replication.trouble.worst(),
        }
    }

    /// Whether the standby would go on with the chat's work, if the lid were shut now.
    pub(crate) fn is_covered(&self, summary: &Summary) -> bool {
        let owner = self.as_owner(summary);
        let is_reached = summary.replication.trouble.update.is_none();
        summary.covered.as_ref().is_some_and(|it| summary.replication.progress.is_held_there(it))
            || (owner.takeover_on == Some(TakeoverOn::Sleep) && owner.is_ready() && is_reached)
    }

    pub(super) fn standby_view(&self, summary: &Summary) -> Option<StandbyView> {
        let machine = self.chosen_standby(summary)?.machine;
        let replication = &summary.replication;
        // An idle chat's replica is brought up to date as soon as its folder is free again.
        let matters = |error: &&Error| error.code != Code::Busy || summary.has_work();
        let trouble = replication.trouble.all().find(matters).map(Error::in_one_line);
        let behind_ms = replication.progress.behind(now()).as_millis() as u64;
        // With no cover held, the hand-over has to get through in the last seconds before sleep.
        let is_in_time = summary.covered.is_some() || behind_ms < CURRENT_WITHIN_MS;
        let moving = (replication.moves > 0).then(|| "it is being moved".into());
        Some(StandbyView {
            machine: machine.to_string(),
            covered: self.is_covered(summary) && is_in_time,
            behind_ms,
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

    /// After a restart or a wake it is frozen until its standby has answered, or has failed to.
    pub(crate) async fn await_first_answer(&self) {
        let is_known = |it: &Summary| !it.is_frozen() || it.replication.trouble.update.is_some();
        let _ = tokio::time::timeout(THAW_WAIT, self.until(is_known)).await;
    }

    /// Fails if the chat stays frozen.
    pub(super) async fn await_thaw(&self) -> Result<()> {
        let thawed = self.until(|summary| !summary.is_frozen());
        Ok(tokio::time::timeout(THAW_WAIT, thawed).await.map_err(|_| Refusal::Frozen)?)
    }

    /// ACKED-IS-KEPT: returns once a takeover would keep what the request did, or one has kept it.
    pub(super) async fn await_standing(&self, answer: PendingAnswer) -> Result<()> {
        let standing = |summary: &Summary| {
            answer.standing(summary.covered.as_ref(), summary.tip.seq, summary.is_away())
        };
        loop {
            self.until(|summary| standing(summary).is_some()).await;
            match self.peek(standing) {
                Some(Standing::Kept) => return Ok(()),
                Some(Standing::Lost) => return Err(Refusal::NotHere.into()),
                Some(Standing::Unconfirmed) | None => {
                    self.view()?;
                    self.await_thaw().await.map_err(|_| Refusal::Unconfirmed)?;
                }
            }
        }
    }
}
