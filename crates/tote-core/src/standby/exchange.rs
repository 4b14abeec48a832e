//! What an owner says to its standby next: the log flows, and a cover is renewed or ended.

use std::time::Duration;

use super::{Cover, Covered, Owner, Progress, may_share};
use crate::{Record, Seq, TransferId, Uptime};

/// One chat's, on one connection. After any failure it begins afresh.
#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// Where the replica's log ends. It is a start of ours.
    shared: Option<Seq>,
    /// The next record is this turn's end, which waits for its checkpoint.
    held_back: Option<Seq>,
    /// The cover that was last sent and answered, and when it was sent.
    renewed: Option<(TransferId, Uptime)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// Send the records that may go, with the cover if there is one.
    Update,
    /// Ask for this cover's bar.
    End(Cover),
    /// Until something changes, or for so long.
    Wait(Option<Duration>),
}

impl Exchange {
    /// The chat's log ends at `end`.
    pub fn next(
        &self,
        owner: &Owner,
        progress: &Progress,
        covered: Option<&Covered>,
        end: Seq,
        now: Uptime,
    ) -> Next {
        let awaits_checkpoint = self.held_back.is_some_and(|seq| progress.checkpoint() < Some(seq));
        let has_news = !awaits_checkpoint && (self.shared != Some(end) || progress.lacks_records());
        let Some(covered) = covered else {
            let has_replica = owner.takeover_on.is_some() && progress.checkpoint().is_some();
            let is_worth_it = has_replica && (has_news || owner.may_take_cover());
            return if is_worth_it { Next::Update } else { Next::Wait(None) };
        };
        if owner.must_end(covered) {
            return Next::End(covered.cover.clone());
        }
        let renewed = self.renewed.as_ref().filter(|(id, _)| *id == covered.cover.id);
        match renewed.map(|(_, at)| (*at + covered.cover.renew_every()).since(now)) {
            Some(wait) if !has_news && !covered.given_up && !wait.is_zero() => {
                Next::Wait(Some(wait))
            }
            Some(_) | None => Next::Update,
        }
    }

    /// None until the standby has said where its log ends.
    pub fn shared(&self) -> Option<Seq> {
        self.shared
    }

    /// How many of the records after [`Exchange::shared`] may go now. None stands for a record of
    /// an unknown kind.
    pub fn choose(
        &mut self,
        unsent: impl IntoIterator<Item = Option<Record>>,
        progress: &Progress,
    ) -> usize {
        self.held_back = None;
        let mut count = 0;
        for record in unsent {
            if let Some(record) = record
                && !may_share(&record, progress.checkpoint().unwrap_or(0))
            {
                self.held_back = Some(record.seq);
                break;
            }
            count += 1;
        }
        count
    }

    /// Whether an update with `count` records leaves none that could go.
    pub fn is_all(&self, count: usize, end: Seq) -> bool {
        self.held_back.is_some() || self.shared.is_some_and(|shared| shared + count as Seq >= end)
    }

    /// The standby has answered an update of `count` records that left at `sent`, and its log ends
    /// at `shared`. False if it has passed them over.
    pub fn on_answer(
        &mut self,
        count: usize,
        shared: Seq,
        cover: Option<&Cover>,
        sent: Uptime,
    ) -> bool {
        let before = self.shared.replace(shared);
        let has_taken_them = before.is_some_and(|before| before + count as Seq == shared);
        if !has_taken_them {
            self.held_back = None;
        }
        self.renewed = cover.map(|cover| (cover.id.clone(), sent));
        has_taken_them || before != Some(shared)
    }
}
