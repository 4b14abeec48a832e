//! Counting what the agent uses, and stopping at a limit with nothing lost.

use std::time::Duration;

use super::{Chat, Refusal, SAFE_POINT_WAIT};
use crate::{Event, Limit, Limits, Moment, Outcome, ReleaseReason, ResumeReason, SessionId, Usage};

impl Chat {
    /// Several sources report on one session, so while its agent runs each figure only grows.
    pub(super) fn on_used(&mut self, so_far: Usage) {
        let Some(session) = self.history.session.clone() else { return };
        let last = self.last_reading(&session);
        // It may be all that shows of a subagent's work.
        if so_far.output_tokens > last.output_tokens {
            self.note_sign();
        }
        self.on_reading(session, so_far.at_least(last));
    }

    /// After a takeover the session may lack what the log has counted, which stays counted.
    pub(super) fn on_reading(&mut self, session_id: SessionId, reading: Usage) {
        let last = self.last_reading(&session_id);
        if reading != last {
            let usage = self.history.tally.usage + reading.since(last);
            self.log(Event::Metered { session_id, reading, usage });
        }
    }

    fn last_reading(&self, session: &SessionId) -> Usage {
        self.history.tally.readings.get(session).copied().unwrap_or_default()
    }

    fn worked(&self) -> Duration {
        let tally = &self.history.tally;
        let uncounted = self.history.is_working().then(|| self.now.since(tally.counted_to));
        tally.worked + uncounted.unwrap_or_default()
    }

    /// What it may still use.
    pub fn allowance(&self) -> Limits {
        let tally = &self.history.tally;
        tally.limits.and(tally.takeover_limits).left_after(self.worked(), tally.usage)
    }

    /// From now on. None lifts the limit, also one that a takeover has set.
    pub fn limit_time(&mut self, time: Option<Duration>, now: Moment) -> Result<(), Refusal> {
        self.change_limit(Limit::Time, Limits::new(time, None), now)
    }

    pub fn limit_cost(&mut self, usd: Option<f64>, now: Moment) -> Result<(), Refusal> {
        self.change_limit(Limit::Cost, Limits::new(None, usd), now)
    }

    fn change_limit(&mut self, which: Limit, more: Limits, now: Moment) -> Result<(), Refusal> {
        self.serve(now, |chat| {
            let tally = &chat.history.tally;
            let others = |limits: Limits| match which {
                Limit::Time => Limits { time_ms: None, ..limits },
                Limit::Cost => Limits { cost_usd: None, ..limits },
            };
            let was_stopped = tally.stopped_by.is_some();
            chat.log(Event::LimitsChanged {
                limits: others(tally.limits).and(more.on_top_of(chat.worked(), tally.usage)),
                takeover_limits: others(tally.takeover_limits),
            });
            if was_stopped && chat.allowance().used_up().is_none() {
                chat.log(Event::QueueResumed);
            }
            Ok(())
        })
    }

    /// For a chat that has just been taken over. They hold until it next moves.
    pub fn limit_until_it_moves(&mut self, more: Limits, now: Moment) {
        if more != Limits::default() {
            self.at(now, |chat| {
                let tally = &chat.history.tally;
                let takeover_limits = more.on_top_of(chat.worked(), tally.usage);
                chat.log(Event::LimitsChanged { limits: tally.limits, takeover_limits });
            });
        }
    }

    fn may_be_stopped(&self) -> bool {
        self.history.leaving.is_none() && !self.is_frozen()
    }

    fn has_a_turn_to_stop(&self) -> bool {
        self.history.turn.is_some() && self.stopping().is_none()
    }

    pub(super) fn limit_deadline(&self) -> Option<Moment> {
        let time = self.allowance().time_ms.filter(|_| self.history.is_working());
        let end_of_time = time.map(|ms| self.now + Duration::from_millis(ms));
        let is_due = self.may_be_stopped() && self.has_a_turn_to_stop();
        self.tool_may_run_until.or(end_of_time).filter(|_| is_due)
    }

    pub(super) fn enforce_limits(&mut self) {
        let Some(limit) = self.allowance().used_up().filter(|_| self.may_be_stopped()) else {
            self.tool_may_run_until = None;
            return;
        };
        if self.has_a_turn_to_stop() && !self.at_safe_point() {
            let deadline = *self.tool_may_run_until.get_or_insert(self.now + SAFE_POINT_WAIT);
            if self.now < deadline {
                return;
            }
        }
        self.tool_may_run_until = None;
        if self.history.tally.stopped_by.is_none() {
            self.log(Event::LimitReached { limit });
        }
        // A subagent in the background would go on spending.
        let has_costly_jobs = limit == Limit::Cost && !self.history.jobs.is_empty();
        if self.has_a_turn_to_stop() || (has_costly_jobs && !self.is_closing()) {
            self.release_wanted = Some(ReleaseReason::ExplicitClose);
        }
        if self.has_a_turn_to_stop() {
            self.schedule_continuation(ResumeReason::Limit, None);
            self.interrupt(Outcome::Stopped);
        }
        if self.history.queue.next().is_some() {
            self.log(Event::QueueHeld);
        }
    }
}
