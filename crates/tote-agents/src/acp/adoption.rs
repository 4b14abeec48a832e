//! Taking up the agent that the last daemon left with its holder.
//!
//! Two records say where things stand. The bookmark, committed with the chat's records, has what
//! the agent has said. The holder's memo has what the agent has been sent.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tote_core::chat::{Ending, Fact};
use tote_core::{PromptId, RequestId};

use super::claude_code::Background;
use super::{Acp, turn};
use crate::ports::Open;

/// The next daemon may be of a later version: add only fields that have a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Bookmark<'a> {
    /// In the agent's output.
    pub place: u64,
    turn: Cow<'a, turn::State>,
    background: Cow<'a, Background>,
    in_own_turn: bool,
}

/// What the chat's log holds open, and the settings that it has for the agent.
#[derive(Clone, Debug, Default)]
pub struct Unfinished {
    pub turn: Option<PromptId>,
    pub requests: Vec<RequestId>,
    pub model: Option<String>,
    pub mode: Option<String>,
}

impl Acp {
    pub(super) fn bookmark(&self) -> String {
        let bookmark = Bookmark {
            place: self.pipe.place,
            turn: Cow::Borrowed(&self.turn),
            background: Cow::Borrowed(&self.background),
            in_own_turn: self.background.own_turn.is_some(),
        };
        serde_json::to_string(&bookmark).expect("it has only string keys")
    }

    pub(super) fn take_up(&mut self, bookmark: Bookmark, unfinished: &Unfinished) {
        self.open = Some(Open { cwd: self.launch.cwd.clone(), ..Open::default() });
        self.turn = bookmark.turn.into_owned();
        self.background = bookmark.background.into_owned();
        self.background.own_turn = bookmark.in_own_turn.then_some(Ending::Completed);
        self.report(self.background.situation.jobs());

        match self.pipe.memo.prompt.clone().filter(|(_, id)| unfinished.turn.as_ref() == Some(id)) {
            // ACKED-IS-KEPT: it has the prompt, whether or not it has shown any sign of it.
            Some((request, _)) => {
                if self.turn.prompt != Some(request) {
                    self.begin_turn(request);
                }
                self.report(Fact::Delivered);
            }
            None => self.turn.prompt = None,
        }
        let unseen =
            self.pipe.memo.steers.iter().filter(|(request, _)| *request > self.turn.last_steer);
        self.turn.steers.extend(unseen.cloned().collect::<Vec<_>>());
        self.turn.last_steer = self.pipe.memo.last_id;
        self.turn.doubt_again();
        self.take_up_requests(&unfinished.requests);
        if self.adapter_hides_exit() {
            self.tree.survey();
        }
    }
}
