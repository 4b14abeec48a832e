//! An owner's dealings with its standby, over a link that loses, delays and repeats their messages.

use std::time::Duration;

use tote_core::chat::Chat;
use tote_core::standby::{
    Checkpoints, Cover, Owner, Reception, Renewal, TakeoverOn, Trouble, kept_after_takeover,
    may_share, may_take_over,
};
use tote_core::transfer::{Answer, Custody, Target};
use tote_core::{ChatId, Event, Record, Seq, TransferId, Uptime};

use crate::machine::{Log, Machine};
use crate::world::World;

const TAKEOVER_AFTER: Duration = Duration::from_secs(24);

fn the_chat() -> ChatId {
    1.into()
}

/// What a standby has on its disk, beside the log and the folder.
#[derive(Clone)]
pub(crate) struct Replica {
    pub checkpoint: Seq,
    pub cover: Option<Cover>,
}

/// What an owner knows of its standby. A restart forgets it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Replication {
    checkpoint: Option<Seq>,
    shared: Option<Seq>,
}

#[derive(Clone)]
pub(crate) struct Message {
    owner: usize,
    standby: usize,
    /// A copy of a folder belongs to a connection, and does not outlast a change of owner.
    landings: usize,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Checkpoint { folder: u64, seq: Seq },
    Checkpointed { seq: Seq },
    Update { cover: Option<Cover>, log: Log, sent: Uptime, is_given_up: bool },
    Updated { cover: Option<TransferId>, shared: Seq, sent: Uptime },
    End(TransferId),
    Settled(TransferId, Answer),
}

impl World {
    /// Whatever the owner's daemon may do next about its standby.
    pub(crate) fn replicate(&mut self, owner: usize, faults: bool) {
        let (standby, id) = ((owner + 1) % self.machines.len(), TransferId::from(self.fresh()));
        let (choice, standby_id) = (self.rng.u8(..20), self.machines[standby].id.clone());
        let machine = &mut self.machines[owner];
        let (uptime, Replication { checkpoint, shared }) = (machine.uptime, machine.replication);
        let is_superseded = machine.superseded_after.is_some();
        if machine.custody != Custody::Owned || machine.commit().is_err() {
            return;
        }
        machine.observe(|chat, _| chat.check_cover(uptime));
        let chat = machine.chat.as_ref().unwrap();
        let (covered, has_work) = (chat.covered().cloned(), chat.has_work());
        let rules = Owner {
            takeover_on: Some(self.takeover_on),
            has_work,
            is_going_to_sleep: machine.is_going_to_sleep,
            is_checked: true,
            checkpoints: if checkpoint.is_some() {
                Checkpoints::Current
            } else {
                Checkpoints::Behind
            },
            trouble: Trouble::None,
        };
        let body = match (covered, choice) {
            (_, 19) if faults && self.takeover_on == TakeoverOn::Sleep => {
                return machine.is_going_to_sleep ^= true;
            }
            (None, _) if !faults => return,
            (_, 0..=4) if !is_superseded => {
                Body::Checkpoint { folder: machine.folder, seq: chat.last_seq() }
            }
            (None, 5..=14) if let Some(shared) = shared.filter(|_| rules.may_take_cover()) => {
                let is_awake = self.takeover_on == TakeoverOn::Sleep && !machine.is_going_to_sleep;
                assert!(!is_awake, "NEVER-WAITS: it takes a cover while it is awake");
                let take = |chat: &mut Chat, _| {
                    chat.take_cover(id, standby_id, TAKEOVER_AFTER, shared, uptime)
                };
                return drop(machine.attempt(take));
            }
            (Some(covered), _) if rules.must_end(&covered) || !faults || choice == 5 => {
                Body::End(covered.cover.id)
            }
            (Some(_), 6) => {
                return machine.observe(|chat, _| chat.freeze_until(uptime + TAKEOVER_AFTER / 4));
            }
            (Some(_), 7) => {
                let give_up = |chat: &mut Chat, _| {
                    chat.give_up();
                    Ok::<(), ()>(())
                };
                return drop(machine.attempt(give_up));
            }
            (covered, _) => {
                let unsent = machine.log.iter().skip(shared.unwrap_or(0) as usize);
                let held = unsent.skip_while(|record| may_share(record, checkpoint.unwrap_or(0)));
                Body::Update {
                    log: machine.log[..machine.log.len() - held.count()].to_vec(),
                    is_given_up: covered.as_ref().is_some_and(|covered| covered.given_up),
                    cover: covered.map(|covered| covered.cover),
                    sent: uptime,
                }
            }
        };
        self.to_standbys.push(Message { owner, standby, landings: self.landings(), body });
    }

    fn landings(&self) -> usize {
        self.machines.iter().map(|machine| machine.landings).sum()
    }

    pub(crate) fn deliver_about_cover(&mut self, faults: bool) {
        let Some(at) = self.rng.choice(0..self.to_standbys.len()) else { return };
        let Message { owner, standby, landings, .. } = self.to_standbys[at];
        if [owner, standby].iter().any(|end| self.machines[*end].is_cut_off()) {
            return;
        }
        let is_current =
            landings == self.landings() && self.machines[owner].superseded_after.is_none();
        let answer = match self.to_standbys.swap_remove(at).body {
            Body::Checkpoint { folder, seq } if is_current => {
                self.machines[standby].take_checkpoint(folder, seq)
            }
            Body::Checkpointed { seq } if is_current => {
                let checkpoint = &mut self.machines[owner].replication.checkpoint;
                return *checkpoint = (*checkpoint).max(Some(seq));
            }
            Body::Checkpoint { .. } | Body::Checkpointed { .. } => None,
            Body::Update { cover, log, sent, is_given_up } => {
                let ledger = &self.machines[standby].ledger;
                let renewal = cover.as_ref().map(|cover| Renewal {
                    cover,
                    ledger: ledger.get(&cover.id).copied(),
                    is_given_up,
                });
                let answer = self.machines[standby].take_update(renewal, &log, sent);
                let has_all = matches!(answer, Some(Body::Updated { .. }));
                if renewal.is_some_and(|renewal| renewal.lands_at_once(has_all)) {
                    self.take_over(standby, faults);
                }
                answer
            }
            Body::Updated { cover, shared, sent } => {
                let machine = &mut self.machines[owner];
                let uptime = machine.uptime;
                if is_current {
                    machine.replication.shared = machine.replication.shared.max(Some(shared));
                }
                if let Some(id) = cover {
                    machine.observe(|chat, now| chat.on_renewal(&id, sent, shared, uptime, now));
                }
                None
            }
            Body::End(id) => Some(Body::Settled(id.clone(), self.machines[standby].forget(&id))),
            Body::Settled(id, answer) => {
                let kept = self.machines[standby].takeovers.get(&id).copied();
                self.machines[owner].settle_cover(&id, answer, kept);
                None
            }
        };
        self.to_standbys.extend(answer.map(|body| Message { owner, standby, landings, body }));
    }

    pub(crate) fn watch_cover(&mut self, at: usize, faults: bool) {
        let machine = &self.machines[at];
        if machine.held_cover().is_some_and(|(_, time_left)| time_left.is_zero()) {
            self.take_over(at, faults);
        }
    }

    fn take_over(&mut self, at: usize, faults: bool) {
        let machine = &mut self.machines[at];
        let Some((cover, _)) = machine.held_cover() else { return };
        let ledger = machine.ledger.get(&cover.id).copied();
        let fits = machine.replica.is_some()
            && machine.chat.as_ref().is_some_and(|replica| {
                may_take_over(&cover, &machine.id, ledger, replica, &machine.unsaved_records())
                    .is_ok()
            });
        let answer =
            machine.decide(&cover.id, Target::finish(ledger, fits), machine.folder, faults);
        if let (Answer::Done | Answer::Barred(_), Some(verdict)) =
            (answer, machine.ledger.get(&cover.id))
        {
            machine.waits.on_verdict(&the_chat(), &cover.id, *verdict);
        }
        if ledger.is_none()
            && let Some(kept) = machine.takeovers.get(&cover.id).copied()
        {
            self.on_takeover(at, kept);
        }
    }

    /// What came after the replica's end was never acknowledged, or the promises will miss it.
    fn on_takeover(&mut self, at: usize, kept: Seq) {
        let (folder, log) = (self.machines[at].folder, &self.machines[at].log[..kept as usize]);
        let last_end = log.iter().rfind(|record| matches!(record.event, Event::TurnEnded { .. }));
        let last_end = last_end.map(|record| record.seq);
        let mut at_ends =
            self.machines.iter().filter_map(|old| old.folder_at_turn_ends.get(&last_end?));
        assert!(at_ends.all(|then| *then <= folder), "NO-LOST-FILE: a finished turn lacks an edit");

        self.edits_left_behind =
            self.machines.iter().map(|machine| machine.edits).sum::<u64>() - folder;
        for (id, _) in self.unacknowledged.drain(..).filter(|(_, seq)| *seq > kept) {
            self.acknowledged.retain(|(known, _)| *known != id);
        }
        for (_, old) in self.machines.iter_mut().enumerate().filter(|(number, _)| *number != at) {
            if old.custody == Custody::Owned {
                old.superseded_after.get_or_insert(kept);
                old.folder_at_turn_ends.retain(|seq, _| *seq <= kept);
            }
        }
    }
}

impl Machine {
    pub(crate) fn unsaved_records(&self) -> Vec<Record> {
        let checkpoint = self.replica.as_ref().map_or(0, |replica| replica.checkpoint);
        self.log.iter().skip(checkpoint as usize).map(|record| Record::clone(record)).collect()
    }

    fn take_checkpoint(&mut self, folder: u64, seq: Seq) -> Option<Body> {
        let is_newer = self.replica.as_ref().is_none_or(|replica| replica.checkpoint <= seq);
        if self.full || !matches!(self.custody, Custody::Away { .. }) || !is_newer {
            return None;
        }
        (self.folder, self.folder_left) = (folder, folder);
        self.replica.get_or_insert(Replica { checkpoint: seq, cover: None }).checkpoint = seq;
        Some(Body::Checkpointed { seq })
    }

    fn take_update(&mut self, renewal: Option<Renewal>, log: &Log, sent: Uptime) -> Option<Body> {
        let cover = renewal.map(|renewal| renewal.cover.clone());
        let id = cover.as_ref().map(|cover| cover.id.clone());
        if self.waits.on_update(&the_chat(), renewal) == Reception::Settle {
            let id = id?;
            return Some(Body::Settled(id.clone(), self.forget(&id)));
        }
        if self.replica.is_none() || self.stage(log) != Answer::Done {
            return None;
        }
        if cover.is_some() {
            self.replica.as_mut()?.cover = cover;
            self.hold_stored_cover();
        }
        Some(Body::Updated { cover: id, shared: log.len() as Seq, sent })
    }

    pub(crate) fn hold_stored_cover(&mut self) {
        if let Some(cover) = self.replica.as_ref().and_then(|replica| replica.cover.clone()) {
            self.waits.hold(&the_chat(), "/".into(), cover, self.uptime);
        }
    }

    /// With the time that is left of its wait.
    fn held_cover(&self) -> Option<(Cover, Duration)> {
        let cover = self.replica.as_ref()?.cover.clone()?;
        self.waits.time_left(&the_chat(), &cover.id, self.uptime).map(|left| (cover, left))
    }

    fn settle_cover(&mut self, id: &TransferId, answer: Answer, kept: Option<Seq>) {
        let covered = self.chat.as_ref().and_then(Chat::covered);
        let cover = covered.map(|covered| covered.cover.clone()).filter(|cover| cover.id == *id);
        match (answer, cover.zip(kept)) {
            (Answer::Barred(bar), _) => {
                let end = |chat: &mut Chat, now| {
                    chat.end_cover(&bar, now);
                    Ok::<(), ()>(())
                };
                drop(self.attempt(end));
            }
            (Answer::Done, Some((cover, kept))) => self.give_way(cover, kept),
            _ => {}
        }
    }

    /// Each answer takes it a step further: the agent is ended first.
    fn give_way(&mut self, cover: Cover, kept: Seq) {
        self.observe(Chat::stand_down);
        if self.commit().is_ok() && !self.full && self.agent.is_none() {
            let kept = kept_after_takeover(kept, self.covered.as_ref(), self.log.len() as Seq);
            self.log.truncate(kept as usize);
            self.folder_at_turn_ends.clear();
            (self.custody, self.covered) = (Custody::Away { owner: cover.standby }, None);
            (self.superseded_after, self.replication) = Default::default();
            self.fold();
        }
    }
}
