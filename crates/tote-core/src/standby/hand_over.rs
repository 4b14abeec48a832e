//! Sleep is one step for a folder: all its chats are frozen, then all have a last checkpoint, and
//! only then is any given up. Once one has gone on there, the standby takes no more of the folder.

use super::Covered;

/// How far one chat has come since the notice of sleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Awake,
    /// Its freezer has said so.
    Frozen,
    WantsCheckpoint,
    HasCheckpoint,
}

#[derive(Clone, Debug)]
pub struct Sleeper {
    pub stage: Stage,
    pub has_work: bool,
    /// It has left, or work for its standby has failed. Nothing waits for such a chat.
    pub is_in_trouble: bool,
    pub covered: Option<Covered>,
}

/// What to do now. Chats are named by their place in the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AtSleep {
    Freeze(Vec<usize>),
    Checkpoint(Vec<usize>),
    GiveUp(Vec<usize>),
    /// For any of them to change.
    Wait,
    Done,
}

pub fn hand_over(chats: &[Sleeper]) -> AtSleep {
    let those = |test: fn(&Sleeper) -> bool| {
        let found: Vec<usize> = (0..chats.len()).filter(|at| test(&chats[*at])).collect();
        (!found.is_empty()).then_some(found)
    };
    if let Some(running) = those(|chat| chat.is_running() && chat.covered.is_some()) {
        AtSleep::Freeze(running)
    } else if chats.iter().any(Sleeper::is_running) {
        AtSleep::Wait
    } else if let Some(all) = those(|chat| matches!(chat.stage, Stage::Awake | Stage::Frozen)) {
        AtSleep::Checkpoint(all)
    } else if chats.iter().any(Sleeper::awaits_checkpoint) {
        AtSleep::Wait
    } else if let Some(ready) = those(Sleeper::may_be_given_up) {
        AtSleep::GiveUp(ready)
    } else if chats.iter().any(Sleeper::awaits_takeover) {
        AtSleep::Wait
    } else {
        AtSleep::Done
    }
}

impl Sleeper {
    fn is_to_go(&self) -> bool {
        self.has_work && !self.is_in_trouble
    }

    fn is_running(&self) -> bool {
        self.stage == Stage::Awake && self.is_to_go()
    }

    fn awaits_checkpoint(&self) -> bool {
        self.stage == Stage::WantsCheckpoint && !self.is_in_trouble
    }

    fn may_be_given_up(&self) -> bool {
        let is_held = |covered: &Covered| covered.is_frozen() && !covered.given_up;
        self.stage == Stage::HasCheckpoint && self.covered.as_ref().is_some_and(is_held)
    }

    fn awaits_takeover(&self) -> bool {
        self.is_to_go() && self.covered.as_ref().is_some_and(|covered| covered.given_up)
    }
}
