//! The part of a chat's fold that counts: its working time, its usage, and the limits on them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Event, Limit, Limits, Moment, Record, SessionId, Usage};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub usage: Usage,
    /// In turns, up to `counted_to`. Waiting for a person and sleep are left out.
    pub(crate) worked: Duration,
    pub(crate) counted_to: Moment,
    /// Each session's own totals, as last read.
    pub(crate) readings: BTreeMap<SessionId, Usage>,
    /// Both are totals over the chat's life.
    pub(crate) limits: Limits,
    pub(crate) takeover_limits: Limits,
    /// What holds the queue, until the person changes a limit or releases the queue.
    pub(crate) stopped_by: Option<Limit>,
}

impl Tally {
    /// `was_working` and `session` are as they were before the record.
    pub(crate) fn apply(
        &mut self,
        record: &Record,
        was_working: bool,
        session: Option<&SessionId>,
    ) {
        let worked_until = match record.event {
            Event::Slept { since } => since,
            _ => record.at,
        };
        if was_working {
            self.worked += worked_until.since(self.counted_to);
        }
        self.counted_to = record.at;
        match &record.event {
            Event::Metered { session_id, reading, usage } => {
                self.readings.insert(session_id.clone(), *reading);
                self.usage = *usage;
            }
            // The copy of a session has the totals of its original.
            Event::Forked { session_id: Some(copy) } => {
                let reading = session.and_then(|session| self.readings.get(session)).copied();
                self.readings.insert(copy.clone(), reading.unwrap_or_default());
            }
            Event::LimitsChanged { limits, takeover_limits } => {
                self.limits = *limits;
                self.takeover_limits = *takeover_limits;
                self.stopped_by = None;
            }
            Event::LimitReached { limit } => self.stopped_by = Some(*limit),
            Event::QueueResumed | Event::TurnStarted { typed: false, .. } => self.stopped_by = None,
            Event::TransferredIn { .. } => self.takeover_limits = Limits::default(),
            _ => {}
        }
    }
}
