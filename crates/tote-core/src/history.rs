//! A chat's durable state: the fold of its log. A restart and an arrival both begin here.

use std::collections::{BTreeMap, BTreeSet};

use crate::continuation::Task;
use crate::queue::{Prompt, Queue};
use crate::tally::Tally;
use crate::{
    Event, Extras, Job, Moment, Outcome, Permission, Policy, PromptId, Quiet, Record,
    ReleaseReason, Resume, Seq, SessionId, Settings, Topic, TransferId,
};

#[derive(Clone, Debug)]
pub struct History {
    pub settings: Settings,
    pub pending: Vec<Permission>,
    pub jobs: Vec<Job>,
    pub last_outcome: Option<Outcome>,
    pub tally: Tally,
    pub quiet: Option<Quiet>,
    /// Why the agent is trying its provider again.
    pub retrying: Option<String>,
    pub created_at: Moment,
    pub first_moved_at: Option<Moment>,
    pub reverted: Reverted,
    /// It began in the agent's own UI, and has had no other host than ACP since it was adopted.
    pub own_ui_left: bool,
    /// The prompt behind the last turn, whichever of its continuations that turn was.
    pub(crate) last_task: Option<PromptId>,
    /// Why the agent was last released, while none runs.
    pub released: Option<ReleaseReason>,
    /// How the agent that runs came by its memory.
    pub resume: Option<Resume>,
    pub session: Option<SessionId>,
    /// The last agent opened another chat's session.
    pub(crate) session_taken: bool,
    /// An agent writes a session only once it has had a prompt.
    pub(crate) session_used: bool,
    pub(crate) has_conversation: bool,
    pub(crate) queue: Queue,
    pub(crate) turn: Option<Turn>,
    pub(crate) notes: BTreeMap<Topic, String>,
    pub(crate) leaving: Option<Leaving>,
    pub(crate) used_transfers: BTreeSet<TransferId>,
    /// Where each prompt was first logged. ACKED-IS-KEPT: an id in here is never queued again.
    pub(crate) prompts: BTreeMap<PromptId, Seq>,
    /// The task behind each queued continuation.
    tasks: BTreeMap<PromptId, Task>,
}

/// The settings that had a value and are now back at the agent's default. A resumed session
/// remembers the old value, so the default has to be set like any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reverted {
    pub model: bool,
    pub mode: bool,
    /// The policy has been widened to `all`, so the mode that made the agent ask is not needed.
    pub policy: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Turn {
    pub prompt: PromptId,
    pub started_at: Seq,
    pub text: String,
    pub extras: Extras,
    pub task: Task,
    pub typed: bool,
    pub delivered: bool,
    pub stopping: Option<Outcome>,
    pub continuation: Option<PromptId>,
    /// Calls that have begun and not ended.
    pub tools: Vec<Tool>,
    pub finished_a_tool: bool,
}

impl Turn {
    /// Text put in front of a slash command would turn it into prose.
    pub(crate) fn takes_notes(&self) -> bool {
        let word = self.text.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
        !self.typed && !self.extras.command && word.is_none_or(|rest| rest.contains('/'))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tool {
    pub id: String,
    pub title: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Leaving {
    pub transfer: TransferId,
    /// When `transfer_out` was logged, by the source's clock. Then the agent is gone and the log is
    /// complete.
    pub out: Option<Moment>,
}

impl History {
    /// `None` unless the first record is `created`. `update` records may be left out.
    pub fn fold(records: impl IntoIterator<Item = Record>) -> Option<History> {
        let mut records = records.into_iter();
        let Record { at: created_at, event: Event::Created(settings), .. } = records.next()? else {
            return None;
        };
        let mut history = History {
            settings,
            pending: Vec::new(),
            jobs: Vec::new(),
            last_outcome: None,
            tally: Tally::default(),
            quiet: None,
            retrying: None,
            created_at,
            first_moved_at: None,
            reverted: Reverted::default(),
            own_ui_left: false,
            last_task: None,
            released: None,
            resume: None,
            session: None,
            session_taken: false,
            session_used: false,
            has_conversation: false,
            queue: Queue::default(),
            turn: None,
            notes: BTreeMap::new(),
            leaving: None,
            used_transfers: BTreeSet::new(),
            prompts: BTreeMap::new(),
            tasks: BTreeMap::new(),
        };
        for record in records {
            history.apply(&record);
        }
        Some(history)
    }

    pub fn queue(&self) -> &[Prompt] {
        self.queue.prompts()
    }

    pub fn running(&self) -> Option<&PromptId> {
        self.turn.as_ref().map(|turn| &turn.prompt)
    }

    /// The record with which the running turn began.
    pub fn turn_began(&self) -> Option<Seq> {
        self.turn.as_ref().map(|turn| turn.started_at)
    }

    /// The text of an open turn that the agent has shown no sign of.
    pub fn undelivered(&self) -> Option<&str> {
        self.turn.as_ref().filter(|turn| !turn.delivered).map(|turn| turn.text.as_str())
    }

    /// The session to resume, if the agent has written one.
    pub fn resumable(&self) -> Option<&SessionId> {
        self.session.as_ref().filter(|_| self.session_used)
    }

    /// A turn is open, and waits for no answer.
    pub(crate) fn is_working(&self) -> bool {
        self.turn.is_some() && self.pending.is_empty()
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        let was_working = self.is_working();
        self.tally.apply(record, was_working, self.session.as_ref());
        match &record.event {
            Event::Quiet(quiet) => self.quiet = Some(quiet.clone()),
            Event::QuietEnded => self.quiet = None,
            Event::Retrying { reason } => self.retrying = reason.clone(),
            Event::SettingsChanged(settings) => self.set(settings),
            Event::JobsChanged { jobs } => self.jobs = jobs.clone(),
            Event::SessionTaken { .. } => self.session_taken = true,
            Event::OwnUiLeft => self.own_ui_left = true,
            Event::AutoResumeScheduled { prompt_id, continues, .. } if self.turn.is_none() => {
                self.tasks
                    .insert(continues.clone(), Task::after_jobs(prompt_id.clone(), continues));
            }

            Event::Queued { prompt_id, text, not_before, extras } => {
                self.prompts.entry(prompt_id.clone()).or_insert(record.seq);
                let id = prompt_id.clone();
                let text = text.clone();
                let extras = extras.clone();
                self.queue.push(Prompt { id, text, extras, not_before: *not_before, held: false });
            }
            Event::Dequeued { prompt_id } => {
                self.queue.remove(prompt_id);
                self.tasks.remove(prompt_id);
                if let Some(turn) = &mut self.turn {
                    turn.continuation.take_if(|id| id == prompt_id);
                }
            }
            Event::QueueOrder { prompt_ids } => self.queue.reorder(prompt_ids),
            Event::Rescheduled { prompt_id, not_before } => {
                self.queue.reschedule(prompt_id, *not_before)
            }
            Event::QueueHeld => self.queue.hold(|_| true),
            Event::QueueResumed => self.queue.release(),

            Event::TurnStarted { prompt_id, typed } => {
                self.start_turn(prompt_id, *typed, record.seq)
            }
            Event::TurnDeferred { .. } => self.defer_turn(),
            Event::TurnEnded { outcome, .. } => self.end_turn(*outcome),
            Event::TurnDelivered { .. }
            | Event::Steered { .. }
            | Event::TurnStopping { .. }
            | Event::ToolBegan { .. }
            | Event::ToolEnded { .. }
            | Event::AutoResumeScheduled { .. } => self.apply_to_turn(&record.event),

            Event::PermissionAsked(permission) => self.pending.push(permission.clone()),
            Event::PermissionAnswered { id, .. } => self.pending.retain(|open| open.id != *id),

            Event::AgentStarted { resume, session_id } => {
                self.session_used = *resume == Resume::Exact;
                self.has_conversation |= self.session_used;
                self.session = session_id.clone();
                self.resume = Some(*resume);
                self.released = None;
                self.session_taken = false;
            }
            Event::SessionChanged { session_id } => {
                // A session that replaces a known one is a fresh start that the user asked for.
                if session_id.is_some() && self.session.is_some() {
                    self.has_conversation = false;
                }
                self.session_used &= self.session.is_none();
                self.session = session_id.clone();
            }
            Event::Forked { session_id } => {
                self.session = session_id.clone();
                self.session_used = session_id.is_some();
                self.resume = None;
                self.released = None;
                self.leaving = None;
                self.jobs.clear();
            }
            Event::AgentReleased { reason } => {
                self.resume = None;
                self.released = Some(*reason);
                self.jobs.clear();
            }
            Event::NotesTold => self.notes.clear(),
            Event::Note { topic, text } => drop(self.notes.insert(*topic, text.clone())),

            Event::TransferBegun { transfer_id } => {
                self.used_transfers.insert(transfer_id.clone());
                self.leaving = Some(Leaving { transfer: transfer_id.clone(), out: None });
            }
            Event::TransferOut { transfer_id, .. } => {
                self.leaving =
                    Some(Leaving { transfer: transfer_id.clone(), out: Some(record.at) });
            }
            Event::TransferAborted { .. } => self.leaving = None,
            Event::TransferredIn { settings, .. } => {
                self.leaving = None;
                self.first_moved_at.get_or_insert(record.at);
                self.set(settings);
                self.notes.remove(&Topic::Move);
                self.notes.remove(&Topic::Setup);
            }

            Event::Created(_)
            | Event::Update { .. }
            | Event::AutoResumeExhausted { .. }
            | Event::Warning { .. }
            | Event::Metered { .. }
            | Event::LimitsChanged { .. }
            | Event::LimitReached { .. }
            | Event::Slept { .. }
            | Event::Unknown => {}
        }
    }

    fn set(&mut self, new: &Settings) {
        let old = &self.settings;
        let was = self.reverted;
        self.reverted = Reverted {
            model: new.model.is_none() && (old.model.is_some() || was.model),
            mode: new.mode.is_none() && (old.mode.is_some() || was.mode),
            policy: new.policy == Policy::All && (old.policy < Policy::All || was.policy),
        };
        self.own_ui_left &= (&old.agent, old.host) == (&new.agent, new.host);
        self.settings = new.clone();
    }

    fn start_turn(&mut self, id: &PromptId, typed: bool, started_at: Seq) {
        let Some(Prompt { id, text, extras, .. }) = self.queue.remove(id) else { return };
        let mut task =
            self.tasks.remove(&id).unwrap_or_else(|| Task::new(id.clone(), String::new()));
        if task.text.is_empty() {
            task.text = text.clone();
        }
        self.last_task = Some(task.id.clone());
        self.turn = Some(Turn {
            task,
            prompt: id,
            started_at,
            text,
            extras,
            typed,
            delivered: false,
            stopping: None,
            continuation: None,
            tools: Vec::new(),
            finished_a_tool: false,
        });
    }

    fn defer_turn(&mut self) {
        let Some(Turn { prompt: id, text, extras, task, .. }) = self.turn.take() else { return };
        self.tasks.insert(id.clone(), task);
        self.queue.put_back(Prompt { id, text, extras, not_before: None, held: false });
    }

    fn end_turn(&mut self, outcome: Outcome) {
        self.turn = None;
        self.quiet = None;
        self.retrying = None;
        self.last_outcome = Some(outcome);
        match outcome {
            Outcome::Completed => self.queue.release(),
            Outcome::Failed => self.queue.hold(|id| !id.is_continuation()),
            Outcome::Stopped | Outcome::Cut => {}
        }
    }

    fn apply_to_turn(&mut self, event: &Event) {
        let Some(turn) = &mut self.turn else { return };
        match event {
            Event::TurnDelivered { .. } => {
                turn.delivered = true;
                self.session_used = true;
                self.has_conversation = true;
                if turn.takes_notes() {
                    self.notes.clear();
                }
            }
            Event::Steered { prompt_id, .. } => {
                turn.task.steers.extend(self.queue.remove(prompt_id).map(|steer| steer.text));
            }
            Event::TurnStopping { outcome, .. } => turn.stopping = Some(*outcome),
            Event::ToolBegan { id, title } => {
                turn.tools.retain(|tool| tool.id != *id);
                turn.tools.push(Tool { id: id.clone(), title: title.clone() });
            }
            Event::ToolEnded { id } => {
                turn.tools.retain(|tool| tool.id != *id);
                turn.finished_a_tool = true;
            }
            Event::AutoResumeScheduled { reason, continues, attempts, .. } => {
                turn.continuation = Some(continues.clone());
                self.tasks.insert(continues.clone(), turn.task.continued(*reason, *attempts));
            }
            _ => {}
        }
    }
}
