//! How far a standby has one chat, as its owner knows it.
//!
//! COVERED-IS-TRUE: the lag counts from the oldest change that the standby lacks, whether or not a
//! record tells of it.

use std::time::Duration;

use super::{Checkpoints, Covered, calls_for_checkpoint, settled};
use crate::{Event, Moment, Record, Seq, TransferId};

/// A checkpoint that takes longer counts as lag, whatever it was for.
pub const QUICK_CHECKPOINT: Duration = Duration::from_secs(1);
/// A slow checkpoint with more than this is not worth waiting for.
const FEW_BYTES: u64 = 128 << 10;
/// Nor is one that the link has not taken after so long. That is found out before the link has room
/// for more of it, behind which the next request would wait.
const LINK_IS_FULL_AFTER: Duration = Duration::from_millis(250);

/// What a checkpoint has given the link so far.
#[derive(Clone, Copy, Default)]
pub struct Outflow {
    pub bytes: u64,
    /// When its first chunk was ready. None before that, and once the link has taken its last.
    pub since: Option<Moment>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    log: Lag,
    files: Lag,
    /// The log's end as the last whole checkpoint began.
    checkpoint: Option<Seq>,
    /// The standby is known to have the folder as it was then.
    same_at: Moment,
    /// The checkpoint that is under way has much to send, and has taken a while.
    is_slow: bool,
    /// The latest start or end of a turn.
    boundary: Seq,
    /// The cover that the standby is known to hold.
    acknowledged: Option<TransferId>,
}

/// How far one part of a replica is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Lag {
    /// The record that it has to reach.
    due: Seq,
    since: Option<Moment>,
}

impl Lag {
    fn raise(&mut self, due: Seq, at: Moment) {
        self.due = self.due.max(due);
        self.since = Some(self.since.map_or(at, |since| since.min(at)));
    }

    /// The standby has all up to `seq`, as it was at `as_of`.
    fn reach(&mut self, seq: Seq, as_of: Moment) {
        self.since = (seq < self.due).then_some(as_of);
    }

    fn age(&self, now: Moment) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now.since(since))
    }
}

impl Progress {
    /// Nothing is known of the standby, and the log ends at `end`.
    pub fn begin(end: Seq, now: Moment) -> Progress {
        let lag = Lag { due: end, since: Some(now) };
        Progress { log: lag, files: lag, same_at: now, boundary: end, ..Progress::default() }
    }

    pub fn on_record(&mut self, record: &Record) {
        self.log.raise(record.seq, record.at);
        if calls_for_checkpoint(&record.event) {
            self.files.raise(record.seq, record.at);
        }
        if matches!(record.event, Event::TurnStarted { .. } | Event::TurnEnded { .. }) {
            self.boundary = record.seq;
        }
    }

    /// The folder has been compared with what the standby has, beginning at `began`.
    pub fn on_look(&mut self, has_changed: bool, began: Moment) {
        if has_changed {
            self.files.raise(0, self.same_at);
        } else {
            self.same_at = began;
        }
    }

    /// The checkpoint that began at `began` is still under way.
    pub fn on_outflow(&mut self, outflow: Outflow, began: Moment, now: Moment) {
        let has_much_to_send = outflow.bytes > FEW_BYTES;
        let fills_the_link = has_much_to_send
            && outflow.since.is_some_and(|since| now.since(since) > LINK_IS_FULL_AFTER);
        if fills_the_link || now.since(began) >= QUICK_CHECKPOINT {
            self.files.raise(0, began);
            self.is_slow = has_much_to_send;
        }
    }

    /// The standby has the whole checkpoint that began at `began`, when the log ended at `seq`.
    pub fn on_checkpoint(&mut self, seq: Seq, began: Moment) {
        self.checkpoint = Some(seq);
        self.files.reach(seq, began);
        self.same_at = began;
        self.is_slow = false;
    }

    pub fn on_failed_checkpoint(&mut self) {
        self.is_slow = false;
    }

    /// The standby has the log up to `shared`, which was read at `read_at`, and holds `cover`.
    pub fn on_update(&mut self, shared: Seq, read_at: Moment, cover: Option<TransferId>) {
        self.log.reach(shared, read_at);
        self.acknowledged = cover;
    }

    pub fn behind(&self, now: Moment) -> Duration {
        self.log.age(now).max(self.files.age(now))
    }

    pub fn checkpoint(&self) -> Option<Seq> {
        self.checkpoint
    }

    pub fn lacks_records(&self) -> bool {
        self.log.since.is_some()
    }

    pub fn lacks_files(&self) -> bool {
        self.files.since.is_some()
    }

    /// Whether a takeover could still undo the latest start or end of a turn.
    pub fn is_boundary_unsettled(&self, covered: Option<&Covered>, end: Seq) -> bool {
        self.boundary > settled(covered, end)
    }

    pub fn checkpoints(&self, covered: Option<&Covered>, end: Seq, now: Moment) -> Checkpoints {
        let is_overdue = |covered: &Covered| self.files.age(now) > covered.cover.takeover_after;
        let is_waited_for = self.is_slow && self.is_boundary_unsettled(covered, end);
        if self.checkpoint.is_some_and(|checkpoint| checkpoint >= self.boundary) {
            Checkpoints::Current
        } else if is_waited_for || covered.is_some_and(is_overdue) {
            Checkpoints::HoldingUp
        } else {
            Checkpoints::Behind
        }
    }

    /// Whether the standby would take the chat over, if its owner fell silent now.
    pub fn is_held_there(&self, covered: &Covered) -> bool {
        self.acknowledged.as_ref() == Some(&covered.cover.id)
            && covered.shared >= covered.cover.since
    }
}
