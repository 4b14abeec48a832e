//! The order of a move's steps, and what to do when one goes wrong.
//!
//! The courier never decides who owns the chat. It only carries the source's seal to the target,
//! or the target's bar to the source, so any number of couriers may work on one transfer.

use super::{Bar, Seal};

/// What the courier does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Errand {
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

/// How an errand went.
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
    errand: Errand,
    /// A begin may have sealed the source, which then will not take the chat back by itself.
    maybe_sealed: bool,
    landed: bool,
}

impl Courier {
    pub fn start() -> Courier {
        Courier { errand: Errand::Copy, maybe_sealed: false, landed: false }
    }

    /// For a transfer whose courier died at an unknown step.
    pub fn resume() -> Courier {
        Courier { errand: Errand::Abort(None), maybe_sealed: true, landed: false }
    }

    pub fn errand(&self) -> &Errand {
        &self.errand
    }

    pub fn landed(&self) -> bool {
        self.landed
    }

    pub fn advance(&mut self, answer: Answer) {
        self.errand = match (&self.errand, answer) {
            (Errand::Copy, Answer::Done) => Errand::Begin,
            (Errand::Copy, _) => Errand::Done,
            (Errand::Begin, Answer::Done) => Errand::Seal,
            (Errand::Seal, Answer::Sealed(seal)) => Errand::Finish(seal),
            (Errand::Begin | Errand::Seal, _) => Errand::Abort(None),

            (Errand::Finish(_) | Errand::Forget, Answer::Done) => Errand::Commit,
            (Errand::Finish(_) | Errand::Forget, Answer::Barred(bar)) => Errand::Abort(Some(bar)),
            (Errand::Finish(_) | Errand::Forget, _) => Errand::Forget,

            (Errand::Commit | Errand::Abort(_), Answer::Done) => Errand::Done,
            (Errand::Abort(None), Answer::Refused) => Errand::Forget,
            (Errand::Abort(None), _) if !self.maybe_sealed => Errand::Done,
            (again @ (Errand::Commit | Errand::Abort(_) | Errand::Done), _) => again.clone(),
        };
        self.maybe_sealed |= self.errand == Errand::Begin;
        self.landed |= self.errand == Errand::Commit;
    }
}
