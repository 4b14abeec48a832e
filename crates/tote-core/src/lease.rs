//! The only idle timer, for every agent and both hosts.
//!
//! BUSY-NEVER-EXPIRES: each change starts a new generation, so an expiry that was set before newer
//! activity names an old one and does nothing.

use crate::Moment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unarmed,
    Until(Moment),
    Paused,
    Stopped,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Lease {
    generation: Generation,
    state: State,
}

impl Lease {
    /// Counts activity. Refused once teardown has begun.
    pub(crate) fn arm(&mut self, deadline: Moment) {
        match self.state {
            State::Unarmed | State::Until(_) => self.enter(State::Until(deadline)),
            State::Paused => self.enter(State::Paused),
            State::Stopped => {}
        }
    }

    /// Work owns the agent until [`Lease::unpause`].
    pub(crate) fn pause(&mut self) {
        if !matches!(self.state, State::Stopped | State::Paused) {
            self.enter(State::Paused);
        }
    }

    pub(crate) fn unpause(&mut self, deadline: Moment) {
        if self.state == State::Paused {
            self.enter(State::Until(deadline));
        }
    }

    pub(crate) fn stop(&mut self) {
        self.enter(State::Stopped);
    }

    /// Starts over for the chat's next agent, with generations that the last one never had.
    pub(crate) fn renew(&mut self) {
        self.enter(State::Unarmed);
    }

    /// Whether the agent is to be released now. True at most once.
    pub(crate) fn expire(&mut self, generation: Generation) -> bool {
        let current = self.deadline().is_some_and(|(_, armed)| armed == generation);
        if current {
            self.stop();
        }
        current
    }

    pub(crate) fn deadline(&self) -> Option<(Moment, Generation)> {
        match self.state {
            State::Until(deadline) => Some((deadline, self.generation)),
            State::Unarmed | State::Paused | State::Stopped => None,
        }
    }

    fn enter(&mut self, state: State) {
        self.generation.0 += 1;
        self.state = state;
    }
}
