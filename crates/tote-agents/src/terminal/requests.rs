//! The permission requests that are open in an agent's UI.
//!
//! A hook tells of each before its dialog is drawn, and none tells of an answer at the keyboard.
//! Dialogs need not come in the order of their hooks, so which one is showing is never assumed.

use serde::{Deserialize, Serialize};
use tote_core::RequestId;

use crate::signal::Tool;

/// One look can fall between two dialogs.
const LOOKS_UNTIL_ANSWERED: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Requests {
    open: Vec<Request>,
    /// Approvals that are still to be given with a key.
    approvals: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    pub id: RequestId,
    pub tool: Option<String>,
    /// What was asked for. Its input is kept only for a question.
    #[serde(default)]
    pub call: Option<Tool>,
    /// How many looks in a row have found no dialog. None until one has found a dialog.
    misses: Option<u8>,
}

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn is_open_for(&self, tool: &str) -> bool {
        self.open.iter().any(|request| request.tool.as_deref() == Some(tool))
    }

    pub(super) fn open(&mut self, id: RequestId, tool: Option<String>, call: Option<Tool>) {
        self.open.push(Request { id, tool, call, misses: None });
    }

    pub(super) fn close(&mut self, id: &RequestId) -> Option<Request> {
        self.open.extract_if(.., |request| request.id == *id).next()
    }

    pub(super) fn close_for(&mut self, tool: &str) -> Vec<RequestId> {
        self.close_if(|request| request.tool.as_deref() == Some(tool))
    }

    pub(super) fn close_all(&mut self) -> Vec<RequestId> {
        self.forget_approvals();
        self.close_if(|_| true)
    }

    /// Notes one look at the screen, and closes those that were answered at the keyboard.
    pub(super) fn look(&mut self, shows_dialog: bool) -> Vec<RequestId> {
        self.close_if(|request| {
            request.misses = if shows_dialog { Some(0) } else { request.misses.map(|n| n + 1) };
            request.misses == Some(LOOKS_UNTIL_ANSWERED)
        })
    }

    fn close_if(&mut self, settled: impl FnMut(&mut Request) -> bool) -> Vec<RequestId> {
        self.open.extract_if(.., settled).map(|request| request.id).collect()
    }

    pub(super) fn owe_approval(&mut self) {
        self.approvals += 1;
    }

    /// Only when nothing is left undecided is every dialog one that has been approved.
    pub(super) fn may_approve(&self) -> bool {
        self.approvals > 0 && self.open.is_empty()
    }

    pub(super) fn spend_approval(&mut self) {
        self.approvals -= 1;
    }

    pub(super) fn forget_approvals(&mut self) {
        self.approvals = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(name: &str) -> RequestId {
        name.parse().unwrap()
    }

    fn with(names: &[&str]) -> Requests {
        let mut requests = Requests::default();
        for name in names {
            requests.open(id(name), None, None);
        }
        requests
    }

    fn answered(requests: &mut Requests, looks: &[bool]) -> Vec<RequestId> {
        looks.iter().flat_map(|shows_dialog| requests.look(*shows_dialog)).collect()
    }

    #[test]
    fn a_dialog_that_closes_answers_no_later_request() {
        let mut requests = with(&["first"]);
        requests.look(true);
        requests.open(id("second"), None, None);
        assert_eq!(answered(&mut requests, &[false; 5]), [id("first")]);
        assert_eq!(answered(&mut requests, &[true, false, false]), [id("second")]);
    }

    #[test]
    fn the_gap_between_two_dialogs_is_no_answer() {
        assert_eq!(answered(&mut with(&["one", "two"]), &[true, false, true, false, true]), []);
    }

    #[test]
    fn an_approval_waits_while_the_dialog_could_be_that_of_another_request() {
        let mut requests = with(&["one", "two"]);
        let mut approve = |name| {
            requests.close(&id(name));
            requests.owe_approval();
            requests.may_approve()
        };
        assert_eq!([approve("one"), approve("two")], [false, true]);
        requests.spend_approval();
        requests.open(id("three"), None, None);
        assert!(!requests.may_approve());
    }
}
