//! The order of a move's steps, and what to do when one goes wrong.
//!
//! The courier never decides who owns the chat. It only carries the source's seal to the target,
//! or the target's bar to the source, so any number of couriers may work on one transfer.

use super::{Bar, Seal};

/// What the courier does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CourierStep {
    /// Both ends' checks, and the copy while the agent works.
    Copy,
    Begin,
    /// The last changes, and the source's seal.
    Seal,
    Finish(Seal),
    /// Have the target say that the chat landed, or bar the transfer.
    Forget,
    Commit,
    Abort(Option<Bar>),
    Done,
}

/// How a step went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Sealed(Seal),
    Barred(Bar),
    Refused,
    /// It may or may not have happened.
    Silence,
}

#[derive(Clone, Debug)]
pub struct Courier {
    step: CourierStep,
    /// A begin may have sealed the source, which then will not take the chat back by itself.
    maybe_sealed: bool,
    landed: bool,
}

impl Courier {
    pub fn start() -> Courier {
        Courier { step: CourierStep::Copy, maybe_sealed: false, landed: false }
    }

    /// For a transfer whose courier died at an unknown step.
    pub fn resume() -> Courier {
        Courier { step: CourierStep::Abort(None), maybe_sealed: true, landed: false }
    }

    pub fn step(&self) -> &CourierStep {
        &self.step
    }

    pub fn landed(&self) -> bool {
        self.landed
    }

    pub fn advance(&mut self, answer: Answer) {
        self.step = match (&self.step, answer) {
            (CourierStep::Copy, Answer::Done) => CourierStep::Begin,
            (CourierStep::Copy, _) => CourierStep::Done,
            (CourierStep::Begin, Answer::Done) => CourierStep::Seal,
            (CourierStep::Seal, Answer::Sealed(seal)) => CourierStep::Finish(seal),
            (CourierStep::Begin | CourierStep::Seal, _) => CourierStep::Abort(None),

            (CourierStep::Finish(_) | CourierStep::Forget, Answer::Done) => CourierStep::Commit,
            (CourierStep::Finish(_) | CourierStep::Forget, Answer::Barred(bar)) => {
                CourierStep::Abort(Some(bar))
            }
            (CourierStep::Finish(_) | CourierStep::Forget, _) => CourierStep::Forget,

            (CourierStep::Commit | CourierStep::Abort(_), Answer::Done) => CourierStep::Done,
            (CourierStep::Abort(None), Answer::Refused) => CourierStep::Forget,
            (CourierStep::Abort(None), _) if !self.maybe_sealed => CourierStep::Done,
            (again @ (CourierStep::Commit | CourierStep::Abort(_) | CourierStep::Done), _) => {
                again.clone()
            }
        };
        self.maybe_sealed |= self.step == CourierStep::Begin;
        self.landed |= self.step == CourierStep::Commit;
    }
}
