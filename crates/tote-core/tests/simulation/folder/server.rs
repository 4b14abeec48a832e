//! The standby of a folder's chats.

use std::collections::BTreeMap;
use std::time::Duration;

use tote_core::chat::Chat;
use tote_core::standby::{Cover, Reception, Renewal, Waits, may_take_over};
use tote_core::transfer::{Custody, Verdict};
use tote_core::{ChatId, History, MachineId, Record, Seq, TransferId};

use super::Clock;
use super::laptop::Laptop;
use crate::machine::rules;

#[derive(Default)]
pub(super) struct Server {
    pub replicas: Vec<Replica>,
    /// How many of the laptop's edits its folder has.
    pub edits: usize,
    pub waits: Waits,
    /// It can still bar, from the store's reserve.
    pub is_full: bool,
    ledger: BTreeMap<TransferId, Verdict>,
}

#[derive(Clone, Default)]
pub(super) struct Replica {
    pub log: Vec<Record>,
    pub session: usize,
    pub has_landed: bool,
    checkpoint: Seq,
    cover: Option<Cover>,
}

pub(super) struct Update {
    pub after: Option<Seq>,
    pub records: Vec<Record>,
    pub cover: Option<Cover>,
    pub is_given_up: bool,
    pub is_all: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Held(Seq),
    MustFollow,
    Ended(Verdict),
    Unreachable,
    Refused,
}

pub(super) fn server_id() -> MachineId {
    2.into()
}

fn chat_id(at: usize) -> ChatId {
    (at as u64).into()
}

impl Server {
    pub(super) fn new(chats: usize) -> Server {
        Server { replicas: vec![Replica::default(); chats], ..Server::default() }
    }

    pub(super) fn has_taken_any(&self) -> bool {
        self.replicas.iter().any(|replica| replica.has_landed)
    }

    /// False if it is refused: files must not change under an agent that is at work.
    pub(super) fn take_checkpoint(
        &mut self,
        at: usize,
        seq: Seq,
        edits: usize,
        session: usize,
    ) -> bool {
        if self.is_full || self.has_taken_any() {
            return false;
        }
        self.edits = edits;
        self.replicas[at].checkpoint = seq;
        self.replicas[at].session = session;
        true
    }

    pub(super) fn update(
        &mut self,
        at: usize,
        update: &Update,
        laptop: &Laptop,
        clock: Clock,
    ) -> Answer {
        let renewal = update.cover.as_ref().map(|cover| Renewal {
            cover,
            ledger: self.ledger.get(&cover.id).copied(),
            is_given_up: update.is_given_up,
        });
        match (self.waits.on_update(&chat_id(at), renewal), &update.cover) {
            (Reception::Take, _) => {}
            (Reception::MustFollow, _) => return Answer::MustFollow,
            (Reception::Settle, Some(cover)) => return self.bar(at, cover),
            (Reception::Settle | Reception::Decline, _) => return Answer::Unreachable,
        }
        let replica = &mut self.replicas[at];
        let fits = update.after == Some(replica.log.len() as Seq);
        let has_to_write = (fits && !update.records.is_empty()) || replica.cover != update.cover;
        if self.is_full && (has_to_write || update.cover.is_none()) {
            return Answer::Refused;
        }
        if fits {
            replica.log.extend_from_slice(&update.records);
        }
        let shared = replica.log.len() as Seq;
        if let Some(renewal @ Renewal { cover, .. }) = renewal {
            replica.cover = Some(cover.clone());
            self.waits.hold(&chat_id(at), "/".into(), cover.clone(), clock.uptime);
            if renewal.lands_at_once(update.is_all && fits) {
                return self.take_over(at, cover, laptop, clock);
            }
        }
        Answer::Held(shared)
    }

    pub(super) fn bar(&mut self, at: usize, cover: &Cover) -> Answer {
        self.decide(at, cover, Verdict::Barred)
    }

    pub(super) fn end_waits(&mut self, laptop: &Laptop, clock: Clock) {
        for at in 0..self.replicas.len() {
            if let Some(cover) = self.replicas[at].cover.clone()
                && self.waits.time_left(&chat_id(at), &cover.id, clock.uptime)
                    == Some(Duration::ZERO)
            {
                self.take_over(at, &cover, laptop, clock);
            }
        }
    }

    fn take_over(&mut self, at: usize, cover: &Cover, laptop: &Laptop, clock: Clock) -> Answer {
        let Replica { log, checkpoint, .. } = &self.replicas[at];
        let (ledger, end) = (self.ledger.get(&cover.id).copied(), log.len() as Seq);
        let unsaved = log.get(*checkpoint as usize..).unwrap_or_default();
        let fits = History::fold(log.iter().cloned()).is_some_and(|history| {
            let copy = Chat::open(history, end, Custody::Away { owner: 1.into() }, rules());
            may_take_over(cover, &server_id(), ledger, &copy, unsaved).is_ok()
        });
        if !fits || self.is_full {
            return self.bar(at, cover);
        }
        let old = &laptop.chats[at];
        assert!(!old.can_run(clock), "ONE-OWNER: it runs after a takeover");
        assert!(old.answered <= end, "ANSWER-IS-FINAL: a takeover lacks what was answered");
        self.replicas[at].has_landed = true;
        self.decide(at, cover, Verdict::Landed)
    }

    fn decide(&mut self, at: usize, cover: &Cover, verdict: Verdict) -> Answer {
        let verdict = *self.ledger.entry(cover.id.clone()).or_insert(verdict);
        if self.waits.on_verdict(&chat_id(at), &cover.id, verdict) {
            self.replicas[at].cover = None;
        }
        Answer::Ended(verdict)
    }
}
