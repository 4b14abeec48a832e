//! One chat, as a state machine.
//!
//! Each input changes the state at once and adds to a [`Step`]. The caller takes the step, commits
//! its records and only then performs its effects or acknowledges anything.

mod commands;
mod cover;
mod facts;
mod io;
mod jobs;
mod leave;
mod limits;
mod notes;
mod origin;
mod stalls;
mod turn;

use std::collections::BTreeSet;
use std::time::Duration;

pub use commands::Accepted;
pub(crate) use facts::WOKE_BY_ITSELF;
pub use io::*;
pub use leave::{Arrival, Paused, SAFE_POINT_WAIT, Uptake};

use crate::lease::Lease;
use crate::standby::Covered;
use crate::transfer::Custody;
use crate::watchdog::Watchdog;
use crate::{Event, History, Moment, Name, PromptId, Record, ReleaseReason, Seq, Settings, Status};
use leave::Departure;
use stalls::Vigil;

pub const MAX_PROMPT_BYTES: usize = 4 << 20;
pub const MAX_FILES_BYTES: usize = 16 << 20;
pub const MAX_QUEUE: usize = 1000;
/// How long an agent may ignore a Stop before it is ended.
const STOP_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Agent {
    Absent,
    Starting,
    Ready,
    Releasing(ReleaseReason),
}

/// When an absent agent is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    ForATurn,
    /// A person waits for its UI, or the chat has just landed.
    AtOnce,
}

/// Whether the open turn's prompt has been handed to the agent that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Delivery {
    Unsent,
    Sent,
}

/// Why the agent cannot take a prompt.
#[derive(Clone, Debug)]
enum Obstacle {
    /// What it shows or lacks, which a person has to deal with.
    Dialog(String),
    /// What runs before it starts.
    Preparation(String),
}

/// Whether turns may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    Open,
    /// The chat has just been adopted, and is about to be moved.
    Parked,
    ShuttingDown,
}

#[derive(Clone, Debug)]
pub struct Chat {
    history: History,
    custody: Custody,
    last_seq: Seq,
    rules: Rules,
    now: Moment,
    step: Step,

    agent: Agent,
    start: Start,
    /// Release the agent as soon as no turn holds it.
    release_wanted: Option<ReleaseReason>,
    delivery: Delivery,
    stop_deadline: Option<Moment>,
    /// At a limit, for the call that is running.
    tool_may_run_until: Option<Moment>,
    vigil: Option<Vigil>,
    /// Steers that the agent has yet to take or refuse.
    steering: BTreeSet<PromptId>,
    /// The notes that went with the latest prompt.
    notes_delivered: String,
    /// What the agent's UI has for the next prompt that a person types, if that is known.
    notes_offered: Option<String>,
    obstacle: Option<Obstacle>,
    gate: Gate,
    departure: Option<Departure>,
    covered: Option<Covered>,
    displaced: Option<Name>,
    lease: Lease,
    watchdog: Watchdog,
}

impl Chat {
    pub fn create(settings: Settings, rules: Rules, now: Moment) -> Chat {
        let created = Record { seq: 1, at: now, event: Event::Created(settings) };
        let history = History::fold([created.clone()]).expect("it starts with `created`");
        let mut chat = Chat::open(history, 1, Custody::Owned, rules);
        chat.step = Step { records: vec![created], custody: Some(Custody::Owned), effects: vec![] };
        chat
    }

    /// A chat read from the store. Follow with [`Chat::recover`] or [`Chat::land`].
    pub fn open(history: History, last_seq: Seq, custody: Custody, rules: Rules) -> Chat {
        Chat {
            history,
            custody,
            last_seq,
            rules,
            now: Moment::default(),
            step: Step::default(),
            agent: Agent::Absent,
            start: Start::ForATurn,
            release_wanted: None,
            delivery: Delivery::Unsent,
            stop_deadline: None,
            tool_may_run_until: None,
            vigil: None,
            steering: BTreeSet::new(),
            notes_delivered: String::new(),
            notes_offered: None,
            obstacle: None,
            gate: Gate::Open,
            departure: None,
            covered: None,
            displaced: None,
            lease: Lease::default(),
            watchdog: Watchdog::default(),
        }
    }

    pub fn take_step(&mut self) -> Step {
        std::mem::take(&mut self.step)
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn custody(&self) -> &Custody {
        &self.custody
    }

    pub fn last_seq(&self) -> Seq {
        self.last_seq
    }

    pub fn has_agent(&self) -> bool {
        self.agent != Agent::Absent
    }

    pub fn agent_is_ready(&self) -> bool {
        self.agent == Agent::Ready
    }

    /// Whether the agent is on its way out.
    pub fn is_closing(&self) -> bool {
        self.release_wanted.is_some() || matches!(self.agent, Agent::Releasing(_))
    }

    pub fn is_steering(&self, id: &PromptId) -> bool {
        self.steering.contains(id)
    }

    /// Whether a turn runs or will start by itself.
    pub fn is_busy(&self) -> bool {
        self.history.turn.is_some() || self.history.queue.next().is_some()
    }

    /// Whether a new daemon has anything to do for this chat before someone asks about it.
    pub fn needs_recovery(&self) -> bool {
        self.custody == Custody::Owned
            && (self.is_busy() || self.has_agent() || self.history.leaving.is_some())
    }

    /// When a timed retry is due.
    pub fn resume_at(&self) -> Option<Moment> {
        self.history.queue.next()?.not_before
    }

    pub fn status(&self) -> Status {
        match self.custody {
            Custody::Sealed { .. } => Status::InDoubt,
            Custody::Away { .. } => Status::Unreachable,
            Custody::Owned if self.is_frozen() => Status::InDoubt,
            Custody::Owned if self.history.leaving.is_some() => Status::Moving,
            Custody::Owned if self.needs_a_person() => Status::Waiting,
            Custody::Owned if self.departure.is_some() => Status::Moving,
            Custody::Owned if self.history.turn.is_some() => Status::Running,
            Custody::Owned if self.history.queue().iter().any(|p| p.held) => Status::Held,
            Custody::Owned => Status::Idle,
        }
    }

    fn needs_a_person(&self) -> bool {
        !self.history.pending.is_empty() || matches!(self.obstacle, Some(Obstacle::Dialog(_)))
    }

    /// What has to end, or be dealt with, before the chat can go on.
    pub fn waiting_for(&self) -> Option<&str> {
        if self.is_frozen() {
            return Some("word from its standby, which may have taken over");
        }
        let request = self.history.pending.first().map(|open| open.title.as_str());
        let obstacle = self
            .obstacle
            .as_ref()
            .map(|(Obstacle::Dialog(text) | Obstacle::Preparation(text))| &**text);
        request.or(obstacle).or(self.departure.as_ref().and_then(Departure::waiting_for))
    }

    /// When the chat next wants [`Chat::on_timer`].
    pub fn next_timer(&self) -> Option<(Moment, Timer)> {
        let retry = self.resume_at().filter(|_| self.may_start_turn());
        let departure = self.departure.as_ref().and_then(Departure::deadline);
        let is_ours = self.custody == Custody::Owned;
        let look = self.vigil.map(|vigil| vigil.next_look);
        let watches = [look, self.limit_deadline()].into_iter().filter(|_| is_ours);
        let deadlines = [retry, departure, self.stop_deadline].into_iter().chain(watches).flatten();
        let lease = self.lease.deadline().map(|(at, generation)| (at, Timer::Lease(generation)));
        deadlines.map(|at| (at, Timer::Deadline)).chain(lease).min_by_key(|(at, _)| *at)
    }

    pub fn on_timer(&mut self, timer: Timer, now: Moment) {
        self.at(now, |chat| {
            if let Timer::Lease(generation) = timer
                && chat.lease.expire(generation)
            {
                chat.release(ReleaseReason::IdleExpiry);
            }
            if chat.stop_deadline.take_if(|at| *at <= now).is_some() {
                chat.release(chat.release_wanted.unwrap_or(ReleaseReason::ExplicitClose));
            }
        });
    }

    /// The machine slept. Time that nobody could use counts against nobody.
    pub fn on_wake(&mut self, now: Moment) {
        self.at(now, |chat| {
            chat.count_activity();
            chat.stop_deadline = chat.stop_deadline.map(|_| now + STOP_GRACE);
            chat.hear_courier();
        });
    }

    /// Runs one input, then whatever follows from the new state.
    fn at<T>(&mut self, now: Moment, input: impl FnOnce(&mut Chat) -> T) -> T {
        let before = std::mem::replace(&mut self.now, now);
        if self.custody == Custody::Owned {
            self.discount_sleep(before);
        }
        let result = input(self);
        if self.custody == Custody::Owned {
            self.unqueue_notes();
            self.advance_departure();
            self.enforce_limits();
            self.advance_turn();
            self.keep_vigil();
        }
        result
    }

    fn log(&mut self, event: Event) {
        debug_assert_eq!(self.custody, Custody::Owned, "only the owner appends: {event:?}");
        self.last_seq += 1;
        let record = Record { seq: self.last_seq, at: self.now, event };
        self.history.apply(&record);
        self.step.records.push(record);
    }

    fn effect(&mut self, effect: Effect) {
        self.step.effects.push(effect);
    }

    fn set_custody(&mut self, custody: Custody) {
        self.custody = custody.clone();
        self.step.custody = Some(custody);
    }

    /// BUSY-NEVER-EXPIRES: a job keeps the agent, up to a cap of its own.
    fn idle_deadline(&self) -> Moment {
        let Rules { idle_timeout, job_timeout, .. } = self.rules;
        let has_jobs = !self.history.jobs.is_empty();
        self.now + if has_jobs { job_timeout.max(idle_timeout) } else { idle_timeout }
    }

    fn count_activity(&mut self) {
        if self.has_agent() {
            self.lease.arm(self.idle_deadline());
        }
    }

    fn release(&mut self, reason: ReleaseReason) {
        if matches!(self.agent, Agent::Starting | Agent::Ready) {
            self.lease.stop();
            self.agent = Agent::Releasing(reason);
            self.effect(Effect::Release);
        }
    }
}
