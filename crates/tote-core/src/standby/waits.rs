//! The standby's side of its covers: it waits, and a folder's chats go on together.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Cover;
use crate::transfer::Verdict;
use crate::{ChatId, TransferId, Uptime};

/// The covers that one machine holds.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    by_chat: BTreeMap<ChatId, Wait>,
    /// The daemon is about to stop.
    is_closing: bool,
}

#[derive(Clone, Debug)]
struct Wait {
    cover: Cover,
    folder: PathBuf,
    due: Uptime,
    /// Another chat of its folder has been taken over.
    must_follow: bool,
}

/// The cover that has come with an update.
#[derive(Clone, Copy, Debug)]
pub struct Renewal<'a> {
    pub cover: &'a Cover,
    /// What the ledger has under its id.
    pub ledger: Option<Verdict>,
    /// The owner will not run the agent again under it.
    pub is_given_up: bool,
}

/// What the standby does with an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    /// Append its records, and [`Waits::hold`] its cover.
    Take,
    /// Bar the cover unless it has landed, and say which.
    Settle,
    /// The owner is to give the cover up, which is renewed no more.
    MustFollow,
    /// No new cover may come of it.
    Decline,
}

impl Renewal<'_> {
    /// Whether the standby need not wait. `has_all` says that it has every record that will come.
    pub fn lands_at_once(&self, has_all: bool) -> bool {
        self.is_given_up && has_all
    }
}

impl Waits {
    pub fn on_update(&self, chat: &ChatId, renewal: Option<Renewal>) -> Reception {
        let Some(Renewal { cover, ledger, is_given_up }) = renewal else {
            return if self.is_closing { Reception::Decline } else { Reception::Take };
        };
        if self.is_closing || ledger.is_some() {
            Reception::Settle
        } else if !is_given_up && self.wait(chat, &cover.id).is_some_and(|wait| wait.must_follow) {
            Reception::MustFollow
        } else {
            Reception::Take
        }
    }

    /// Begins the wait, or begins it again: at a renewal and after a restart. Returns whether it is
    /// a new one.
    pub fn hold(&mut self, chat: &ChatId, folder: PathBuf, cover: Cover, now: Uptime) -> bool {
        let earlier = self.wait(chat, &cover.id).map(|wait| wait.must_follow);
        let due = now + cover.takeover_after;
        let must_follow = earlier.unwrap_or(false);
        self.by_chat.insert(chat.clone(), Wait { cover, folder, due, must_follow });
        earlier.is_none()
    }

    /// Zero once the standby is to land the chat or bar the cover. None if it does not hold that.
    pub fn time_left(&self, chat: &ChatId, cover: &TransferId, now: Uptime) -> Option<Duration> {
        self.wait(chat, cover).map(|wait| wait.due.since(now))
    }

    /// The ledger has the cover's verdict. Returns whether it was being waited for.
    pub fn on_verdict(&mut self, chat: &ChatId, cover: &TransferId, verdict: Verdict) -> bool {
        let Some(folder) = self.wait(chat, cover).map(|wait| wait.folder.clone()) else {
            return false;
        };
        self.by_chat.remove(chat);
        for neighbour in self.by_chat.values_mut().filter(|wait| wait.folder == folder) {
            neighbour.must_follow |= verdict == Verdict::Landed;
        }
        true
    }

    /// From now on, each owner that is heard from gets its bar, and so works on uncovered.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub fn is_empty(&self) -> bool {
        self.by_chat.is_empty()
    }

    fn wait(&self, chat: &ChatId, cover: &TransferId) -> Option<&Wait> {
        self.by_chat.get(chat).filter(|wait| wait.cover.id == *cover)
    }
}
