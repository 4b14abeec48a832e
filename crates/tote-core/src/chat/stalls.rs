//! Noticing a turn that gives no sign. It is never ended for that.

use std::time::Duration;

use super::Chat;
use crate::{Event, Moment, Quiet};

const MAX_LOOK_EVERY: Duration = Duration::from_secs(10);
const MIN_LOOK_EVERY: Duration = Duration::from_millis(100);
/// A look that comes this much too late has spanned a sleep.
const SLEPT: Duration = Duration::from_secs(5);

/// Kept while the agent should be at work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vigil {
    last_sign: Moment,
    pub next_look: Moment,
}

impl Chat {
    /// Before any input, since the first after a sleep need not be the timer.
    pub(super) fn discount_sleep(&mut self, awake_at: Moment) {
        let Some(vigil) = &mut self.vigil else { return };
        if self.now.since(vigil.next_look) > SLEPT && self.history.leaving.is_none() {
            vigil.last_sign = vigil.last_sign + self.now.since(awake_at);
            self.log(Event::Slept { since: awake_at });
        }
    }

    pub(super) fn note_sign(&mut self) {
        if let Some(vigil) = &mut self.vigil {
            vigil.last_sign = self.now;
        }
        if self.history.quiet.is_some() {
            self.log(Event::QuietEnded);
        }
    }

    pub(super) fn on_retrying(&mut self, reason: Option<String>) {
        if self.history.turn.is_some() && reason.is_some() != self.history.retrying.is_some() {
            self.log(Event::Retrying { reason });
        }
    }

    pub(super) fn keep_vigil(&mut self) {
        let is_held_up =
            self.obstacle.is_some() || self.is_frozen() || self.history.leaving.is_some();
        if is_held_up || !self.history.is_working() {
            self.vigil = None;
            return;
        }
        let now = self.now;
        let stall_after = self.rules.stall_after;
        let vigil = self.vigil.get_or_insert(Vigil { last_sign: now, next_look: now });
        if vigil.next_look <= now {
            vigil.next_look = now + (stall_after / 4).clamp(MIN_LOOK_EVERY, MAX_LOOK_EVERY);
        }
        let since = vigil.last_sign;
        if now.since(since) >= stall_after && self.history.quiet.is_none() {
            let tool = self.history.turn.as_ref().and_then(|turn| turn.tools.last());
            self.log(Event::Quiet(Quiet { since, tool: tool.map(|tool| tool.title.clone()) }));
        }
    }
}
