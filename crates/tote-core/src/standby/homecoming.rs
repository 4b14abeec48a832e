//! When a chat that its standby has taken over comes home by itself.

use std::fmt;
use std::time::Duration;

use crate::Uptime;

/// A laptop that wakes for so long with its lid shut is on a desk, with a screen of its own.
const AWAKE_WITH_LID_SHUT: Duration = Duration::from_secs(120);
/// How long a link must hold after its first loss. Each further one doubles that.
const STEADY_AFTER_A_FLAP: Duration = Duration::from_secs(5);
const MAX_STEADY: Duration = Duration::from_secs(60);
/// A draft that has stayed the same for so long is not being typed.
const TYPING_PAUSE: Duration = Duration::from_secs(3);

/// What a folder's chats are doing on the standby.
#[derive(Clone, Debug, Default)]
pub struct Away {
    /// A turn runs, or will start by itself.
    pub is_busy: bool,
    /// Other than a server, which is started again at home.
    pub has_jobs: bool,
    /// What has been typed into their UIs, and not sent.
    pub draft: String,
    /// All of that can be typed again at home.
    pub draft_can_travel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StaysFor {
    Lid,
    Link,
    Turn,
    Jobs,
    Draft,
}

/// One folder's wait for its moment.
#[derive(Clone, Debug, Default)]
pub struct Homecoming {
    /// Since when the standby has answered without a break.
    reached_since: Option<Uptime>,
    flaps: u32,
    /// And since when it has been so.
    draft: (String, Uptime),
}

impl Homecoming {
    pub fn lose_link(&mut self) {
        if self.reached_since.take().is_some() {
            self.flaps += 1;
        }
    }

    /// A sleep is no fault of the link's.
    pub fn on_wake(&mut self) {
        *self = Homecoming::default();
    }

    /// The standby has just answered. None if the chats are to move now.
    pub fn stays_for(&mut self, away: &Away, lid_is_shut: bool, now: Uptime) -> Option<StaysFor> {
        let steady = now.since(*self.reached_since.get_or_insert(now));
        if self.draft.0 != away.draft {
            self.draft = (away.draft.clone(), now);
        }
        let is_typing = now.since(self.draft.1) < TYPING_PAUSE || !away.draft_can_travel;
        let reasons = [
            (lid_is_shut && steady < AWAKE_WITH_LID_SHUT, StaysFor::Lid),
            (away.is_busy, StaysFor::Turn),
            (away.has_jobs, StaysFor::Jobs),
            (!away.draft.is_empty() && is_typing, StaysFor::Draft),
            (steady < self.steady_enough(), StaysFor::Link),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn steady_enough(&self) -> Duration {
        let doublings = self.flaps.checked_sub(1);
        doublings.map_or(Duration::ZERO, |n| MAX_STEADY.min(STEADY_AFTER_A_FLAP * (1 << n.min(8))))
    }
}

impl fmt::Display for StaysFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            StaysFor::Lid => "comes home when the lid is open",
            StaysFor::Link => "comes home when the link is steady",
            StaysFor::Turn => "comes home after its turn",
            StaysFor::Jobs => "comes home after its jobs",
            StaysFor::Draft => "comes home when you stop typing",
        })
    }
}
