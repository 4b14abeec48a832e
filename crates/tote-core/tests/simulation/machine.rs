//! One daemon: a disk that survives crashes, and the chat's state machine, which does not.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Arrival, Chat, Effect, Fact, Remains, Rules, Step, Timer};
use tote_core::standby::{Covered, Waits};
use tote_core::transfer::{
    Answer, Bar, Custody, Reading, Seal, Source, Target, TargetStep, Verdict, extended, may_land,
};
use tote_core::{
    Event, History, Host, MachineId, Moment, Policy, PromptId, Record, ReleaseReason, Seq,
    Settings, TransferId, Uptime,
};

use crate::agent::Agent;
use crate::standby::{Replica, Replication};

const LEASE: Duration = Duration::from_secs(20);

const JOB_CAP: Duration = Duration::from_secs(90);

/// A record is the same on two machines only if it is the very one that its writer committed.
pub(crate) type Log = Vec<Rc<Record>>;

/// What a round of copying carries.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub log: Log,
    pub folder: u64,
}

/// The store refused a step.
pub(crate) struct DiskFull;

pub(crate) struct Machine {
    pub id: MachineId,
    pub now: Moment,
    pub uptime: Uptime,
    /// How fast its clocks run, in percent.
    pub pace: u32,
    /// Its clocks go on.
    pub asleep: bool,
    /// Its system has announced a sleep.
    pub is_going_to_sleep: bool,
    /// From its standby, and from those whose standby it is.
    pub partitioned: bool,
    pub full: bool,

    pub log: Log,
    pub custody: Custody,
    /// As it is stored.
    pub covered: Option<Covered>,
    pub replication: Replication,
    /// A standby has taken over with the log up to here, and this machine has yet to give way.
    pub superseded_after: Option<Seq>,
    pub replica: Option<Replica>,
    pub waits: Waits,
    /// How much of the owner's log each cover landed with.
    pub takeovers: BTreeMap<TransferId, Seq>,
    pub landings: usize,
    pub folder_at_turn_ends: BTreeMap<Seq, u64>,
    pub ledger: BTreeMap<TransferId, Verdict>,
    /// How many of the agents' edits the folder has.
    pub folder: u64,
    /// An apply that is neither kept nor undone yet, and the folder before it.
    journal: Option<(TransferId, u64)>,
    /// The folder as the chat last had it here.
    pub folder_left: u64,

    pub chat: Option<Chat>,
    unsaved: Step,
    pub agent: Option<Agent>,
    /// What the agent has said since the last commit, which its holder or its spool still has.
    unstored: Vec<Fact>,
    pub survivals: usize,
    /// Each transfer that has been prepared here, and its latest round.
    pub sources: BTreeMap<TransferId, (Source, Snapshot)>,
    pub crashes: u64,
    pub edits: u64,
    /// Every timer that was ever asked for, so that stale ones ring too.
    pub timers: Vec<(Moment, Timer)>,

    /// Each prompt that reached an agent here.
    pub handed: Vec<PromptId>,
    last_activity: Moment,
    released_while_idle: bool,
    rng: Rng,
}

pub(crate) fn rules() -> Rules {
    Rules {
        idle_timeout: LEASE,
        job_timeout: JOB_CAP,
        stall_after: Duration::from_secs(40),
        resume_delays: vec![Duration::from_secs(3); 6],
    }
}

pub(crate) fn settings() -> Settings {
    Settings {
        name: 1.into(),
        agent: 1.into(),
        host: Host::Acp,
        cwd: "/".into(),
        policy: Policy::Ask,
        model: None,
        mode: None,
    }
}

impl Machine {
    pub(crate) fn new(number: u64, mut rng: Rng) -> Machine {
        // No two clocks agree.
        let now = Moment::default() + Duration::from_secs(number * 1000);
        let mut machine = Machine {
            id: number.into(),
            now,
            uptime: Uptime::default(),
            pace: rng.u32(85..=115),
            asleep: false,
            is_going_to_sleep: false,
            partitioned: false,
            covered: None,
            replication: Replication::default(),
            superseded_after: None,
            replica: None,
            waits: Waits::default(),
            takeovers: BTreeMap::new(),
            landings: 0,
            folder_at_turn_ends: BTreeMap::new(),
            full: false,
            log: Log::new(),
            custody: Custody::Away { owner: 0.into() },
            ledger: BTreeMap::new(),
            folder: 0,
            journal: None,
            folder_left: 0,
            chat: (number == 0).then(|| Chat::create(settings(), rules(), now)),
            unsaved: Step::default(),
            agent: None,
            unstored: Vec::new(),
            survivals: 0,
            sources: BTreeMap::new(),
            crashes: 0,
            edits: 0,
            timers: Vec::new(),
            handed: Vec::new(),
            last_activity: now,
            released_while_idle: false,
            rng,
        };
        machine.observe(|_, _| ());
        machine
    }

    pub(crate) fn heal(&mut self) {
        (self.full, self.asleep, self.partitioned) = (false, false, false);
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.asleep || self.partitioned
    }

    /// The process beside the agent keeps the deadline, whatever the daemon has noticed.
    pub(crate) fn may_run_its_agent(&self) -> bool {
        let is_in_time = |covered: &Covered| covered.deadline().is_some_and(|at| self.uptime < at);
        self.custody == Custody::Owned && self.covered.as_ref().is_none_or(is_in_time)
    }

    pub(crate) fn lasting_log(&self) -> &[Rc<Record>] {
        &self.log[..self.superseded_after.map_or(self.log.len(), |kept| kept as usize)]
    }

    pub(crate) fn fold(&mut self) {
        let history = History::fold(self.log.iter().map(|record| Record::clone(record)));
        self.chat = history.map(|history| {
            Chat::open(history, self.log.len() as u64, self.custody.clone(), rules())
                .under(self.covered.clone())
        });
        self.timers.clear();
    }

    /// The next daemon takes up an agent that has survived, and ends any other before all else.
    pub(crate) fn crash(&mut self) {
        self.crashes += 1;
        let (lost, agent) = (std::mem::take(&mut self.unsaved), self.agent.take());
        let unstored = std::mem::take(&mut self.unstored);
        self.sources.clear();
        self.replication = Replication::default();
        self.covered = serde_json::from_value(serde_json::json!(self.covered)).unwrap();
        self.waits = Waits::default();
        self.hold_stored_cover();
        self.fold();
        if let Some((id, _)) = self.journal.clone() {
            self.decide(&id, Target::recover(self.ledger.get(&id).copied()), 0, false);
        }
        let may_adopt = self.chat.as_ref().is_some_and(Chat::may_adopt);
        if let Some(mut agent) =
            agent.filter(|_| may_adopt && lost.effects.is_empty() && self.rng.bool())
        {
            let running = self.chat.as_ref().and_then(|chat| chat.history().running());
            if agent.take_up(unstored, running) {
                self.agent = Some(agent);
                self.survivals += 1;
                self.count_activity();
                return self.observe(|chat, now| chat.recover(Remains::Survivor, now));
            }
        }
        let running = self.chat.as_ref().and_then(|chat| chat.history().running());
        let prompt_in_session = running.is_some_and(|id| self.handed.contains(id));
        self.observe(|chat, now| {
            chat.recover(Remains::Gone { prompt_in_session, ended_processes: Vec::new() }, now)
        });
    }

    pub(crate) fn commit(&mut self) -> Result<(), DiskFull> {
        let Some(chat) = &mut self.chat else { return Ok(()) };
        let step = chat.take_step();
        self.unsaved.records.extend(step.records);
        self.unsaved.effects.extend(step.effects);
        let terms = |covered: &Covered| (covered.cover.clone(), covered.given_up);
        let is_unchanged = self.unsaved.records.is_empty()
            && *chat.custody() == self.custody
            && chat.covered().map(terms) == self.covered.as_ref().map(terms);
        if self.full && !is_unchanged {
            return Err(DiskFull);
        }
        (self.custody, self.covered) = (chat.custody().clone(), chat.covered().cloned());
        self.unstored.clear();
        self.timers.extend(chat.next_timer().filter(|timer| !self.timers.contains(timer)));
        let Step { records, effects, .. } = std::mem::take(&mut self.unsaved);
        for record in records {
            assert_eq!(record.seq, self.log.len() as u64 + 1, "the log has a gap");
            if matches!(record.event, Event::AgentReleased { reason: ReleaseReason::IdleExpiry }) {
                assert!(self.released_while_idle, "BUSY-NEVER-EXPIRES");
            }
            if matches!(record.event, Event::TurnEnded { .. }) && self.superseded_after.is_none() {
                self.folder_at_turn_ends.insert(record.seq, self.folder);
            }
            self.log.push(Rc::new(record));
        }
        for effect in effects {
            match (&mut self.agent, effect) {
                (Some(agent), effect) => self.handed.extend(agent.obey(effect, &mut self.rng)),
                (None, Effect::StartAgent { resume }) => self.agent = Some(Agent::start(resume)),
                (None, _) => {}
            }
        }
        Ok(())
    }

    /// Something that has happened: with a full disk it waits to be saved.
    pub(crate) fn observe(&mut self, input: impl FnOnce(&mut Chat, Moment)) {
        self.chat.iter_mut().zip([input]).for_each(|(chat, input)| input(chat, self.now));
        let _ = self.commit();
    }

    /// A request: with a full disk it never happened. None if it was refused.
    pub(crate) fn attempt<T, E>(
        &mut self,
        input: impl FnOnce(&mut Chat, Moment) -> Result<T, E>,
    ) -> Result<Option<T>, DiskFull> {
        self.commit()?;
        let before = self.full.then(|| self.chat.clone());
        let outcome = self.chat.as_mut().and_then(|chat| input(chat, self.now).ok());
        self.commit()
            .inspect_err(|_| (self.chat, self.unsaved) = (before.flatten(), Step::default()))?;
        Ok(outcome)
    }

    pub(crate) fn count_activity(&mut self) {
        self.last_activity = self.now;
    }

    pub(crate) fn hear_agent(&mut self, faults: bool) {
        // The daemon reads no more from an agent while it cannot save what it has.
        if self.commit().is_err() {
            return;
        }
        let is_frozen = !self.may_run_its_agent();
        let agent = self.agent.as_mut().filter(|agent| !is_frozen || agent.has_ended());
        let Some(fact) = agent.and_then(|agent| agent.next(&mut self.rng, faults)) else {
            return;
        };
        self.unstored.push(fact.clone());
        match fact {
            Fact::Pane(_) => {}
            Fact::Gone { .. } => self.agent = None,
            Fact::ToolEnded { .. } if !is_frozen => {
                self.count_activity();
                (self.folder, self.edits) = (self.folder + 1, self.edits + 1);
                self.folder_left = self.folder;
            }
            _ => self.count_activity(),
        }
        self.observe(|chat, now| chat.on_fact(fact, now));
    }

    pub(crate) fn ring(&mut self) {
        let due: Vec<usize> =
            (0..self.timers.len()).filter(|at| self.timers[*at].0 <= self.now).collect();
        let (Some(at), Some(chat)) = (self.rng.choice(due), &mut self.chat) else { return };
        let (was_closing, idle) = (
            chat.is_closing(),
            chat.history().running().is_none() && chat.history().pending.is_empty(),
        );
        let lease = if chat.history().jobs.is_empty() { LEASE } else { JOB_CAP };
        chat.on_timer(self.timers.swap_remove(at).1, self.now);
        if chat.is_closing() && !was_closing {
            self.released_while_idle = idle && self.now >= self.last_activity + lease;
        }
        let _ = self.commit();
    }

    /// Takes what it lacks of another machine's log.
    pub(crate) fn stage(&mut self, log: &Log) -> Answer {
        if self.full
            || self.commit().is_err()
            || !self.log.iter().zip(log).all(|(ours, theirs)| Rc::ptr_eq(ours, theirs))
        {
            return Answer::Refused;
        }
        let (tail, custody) = (log.get(self.log.len()..).unwrap_or_default(), self.custody.clone());
        let Ok(custody) = tail
            .iter()
            .zip(self.log.len() as u64..)
            .try_fold(custody, |custody, (next, last)| extended(&custody, last, next))
        else {
            return Answer::Refused;
        };
        if !tail.is_empty() {
            self.custody = custody;
            self.log.extend_from_slice(tail);
            self.fold();
        }
        Answer::Done
    }

    /// Reads a whole round of a transfer that is prepared here.
    pub(crate) fn read(&mut self, id: &TransferId, round: u32) -> Option<Snapshot> {
        self.commit().ok()?;
        let chat = self.chat.as_ref().filter(|chat| chat.may_be_copied())?;
        let (source, copy) = self.sources.get_mut(id)?;
        if let Reading::Start { .. } = source.read(round, chat, self.now) {
            *copy = Snapshot { log: self.log.clone(), folder: self.folder };
            source.end_round();
        }
        Some(copy.clone())
    }

    /// `faults` lets the apply fail, and the daemon die between any two steps.
    pub(crate) fn finish(&mut self, seal: &Seal, copy: &Snapshot, faults: bool) -> Answer {
        let ledger = self.ledger.get(&seal.transfer_id).copied();
        let fits = self.stage(&copy.log) == Answer::Done
            && may_land(seal, &self.id, ledger, &self.custody, self.log.len() as u64).is_ok();
        self.decide(&seal.transfer_id, Target::finish(ledger, fits), copy.folder, faults)
    }

    pub(crate) fn forget(&mut self, id: &TransferId) -> Answer {
        self.decide(id, Target::forget(self.ledger.get(id).copied()), 0, false)
    }

    pub(crate) fn decide(
        &mut self,
        id: &TransferId,
        mut target: Target,
        folder: u64,
        faults: bool,
    ) -> Answer {
        loop {
            if faults && self.rng.u8(..30) == 0 {
                self.crash();
                return Answer::Silence;
            }
            let succeeded = match target.step() {
                TargetStep::Apply if faults && self.rng.u8(..10) == 0 => false,
                TargetStep::Apply => {
                    self.journal = Some((id.clone(), std::mem::replace(&mut self.folder, folder)));
                    self.full |= faults && self.rng.u8(..20) == 0;
                    true
                }
                TargetStep::Land => self.land(id),
                TargetStep::Keep => {
                    (self.journal, self.folder_left) = (None, self.folder);
                    true
                }
                TargetStep::Undo => {
                    self.folder = self.journal.take().unwrap().1;
                    true
                }
                TargetStep::Bar if self.full => false,
                TargetStep::Bar => {
                    self.ledger.insert(id.clone(), Verdict::Barred);
                    true
                }
                TargetStep::Answer(Verdict::Landed) => return Answer::Done,
                TargetStep::Answer(Verdict::Barred) => {
                    return Answer::Barred(Bar {
                        transfer_id: id.clone(),
                        target: self.id.clone(),
                    });
                }
                TargetStep::Fail => return Answer::Refused,
            };
            target.advance(succeeded);
        }
    }

    fn land(&mut self, id: &TransferId) -> bool {
        let arrival = Arrival {
            transfer: id.clone(),
            machine: String::new(),
            folder: String::new(),
            settings: settings(),
            note: String::new(),
            session_came: true,
        };
        let cover = self.replica.as_ref().and_then(|replica| replica.cover.as_ref());
        let unsaved = cover.filter(|cover| cover.id == *id).map(|_| self.unsaved_records());
        let silence = cover.map(|cover| cover.takeover_after).unwrap_or_default();
        let kept = self.log.len() as Seq;
        let land = |chat: &mut Chat, now| {
            match &unsaved {
                Some(unsaved) => chat.take_over(arrival, unsaved, now - silence, now),
                None => chat.land(arrival, now),
            }
            Ok::<(), ()>(())
        };
        if self.attempt(land).is_err() {
            return false;
        }
        self.ledger.insert(id.clone(), Verdict::Landed);
        self.takeovers.extend(unsaved.map(|_| (id.clone(), kept)));
        (self.replica, self.replication) = Default::default();
        self.landings += 1;
        true
    }
}
