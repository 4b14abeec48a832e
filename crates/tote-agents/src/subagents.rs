//! Subagents whose work only their own transcripts tell of. Each is a job while it is at work.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tote_core::chat::Fact;

use crate::Place;
use crate::ports::Launch;
use crate::signal::{Signal, cut, entries};
use crate::situation::{MAX_TITLE_CHARS, Situation};

/// One that rests is still followed, since another can set it to work again. Past this many, the
/// oldest is not.
const MAX_RESTING: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subagents(Vec<Subagent>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Subagent {
    /// Of its session.
    pub id: String,
    pub task: String,
    /// None until it has been found among the agent's sessions.
    pub transcript: Option<PathBuf>,
    pub read: u64,
}

impl Subagents {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn begin(
        &mut self,
        mut subagent: Subagent,
        situation: &mut Situation,
        facts: &mut Vec<Fact>,
    ) {
        subagent.task = cut(&subagent.task, MAX_TITLE_CHARS);
        self.0.retain(|known| known.id != subagent.id);
        let resting: Vec<usize> =
            (0..self.0.len()).filter(|at| !situation.has_job(&self.0[*at].id)).collect();
        if resting.len() >= MAX_RESTING {
            self.0.remove(resting[0]);
        }
        situation.begin_job(&subagent.id, &subagent.title(), facts);
        self.0.push(subagent);
    }

    pub(crate) fn follow(
        &mut self,
        launch: &Launch,
        situation: &mut Situation,
        facts: &mut Vec<Fact>,
    ) {
        for subagent in &mut self.0 {
            match subagent.read_on(launch) {
                Some(State::AtWork) if !situation.has_job(&subagent.id) => {
                    situation.begin_job(&subagent.id, &subagent.title(), facts)
                }
                Some(State::Resting) => situation.end_job(&subagent.id, facts),
                Some(State::AtWork) | None => {}
            }
        }
    }
}

enum State {
    AtWork,
    Resting,
}

impl State {
    fn after(signal: &Signal) -> Option<State> {
        match signal {
            Signal::Prompt(_) | Signal::Said(_) | Signal::ToolBegan(_) => Some(State::AtWork),
            Signal::Completed { .. } | Signal::Failed(_) | Signal::Interrupted => {
                Some(State::Resting)
            }
            _ => None,
        }
    }
}

impl Subagent {
    fn title(&self) -> String {
        format!("a subagent: {}", self.task)
    }

    /// The last state that the new entries of its transcript show.
    fn read_on(&mut self, launch: &Launch) -> Option<State> {
        let profile = launch.agent.profile_of_its_kind();
        if self.transcript.is_none() {
            let place =
                Place { env: &launch.env, cwd: &launch.cwd, session: &self.id.parse().ok()? };
            self.transcript = profile.transcript(place).pop().map(|(path, _)| path);
        }
        let mut state = None;
        for (entry, end) in entries(self.transcript.as_ref()?, self.read) {
            state = profile.read_entry(&entry).iter().rev().find_map(State::after).or(state);
            self.read = end;
        }
        state
    }
}
