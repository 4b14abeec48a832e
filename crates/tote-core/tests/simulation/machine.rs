//! One daemon: a disk that survives crashes, and the chat's state machine, which does not.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Arrival, Chat, Effect, Fact, Remains, Rules, Step, Timer};
use tote_core::transfer::{Answer, Bar, Custody, Seal, Verdict, extended, may_land};
use tote_core::{
    Event, History, Host, MachineId, Moment, Policy, PromptId, Record, ReleaseReason, Settings,
    TransferId,
};

use crate::agent::Agent;

const LEASE: Duration = Duration::from_secs(20);

const JOB_CAP: Duration = Duration::from_secs(90);

/// A record is the same on two machines only if it is the very one that its writer committed.
pub(crate) type Log = Vec<Rc<Record>>;

/// The store refused a step.
pub(crate) struct DiskFull;

pub(crate) struct Machine {
    pub id: MachineId,
    pub now: Moment,
    pub full: bool,

    pub log: Log,
    pub custody: Custody,
    ledger: BTreeMap<TransferId, Verdict>,

    pub chat: Option<Chat>,
    unsaved: Step,
    pub agent: Option<Agent>,
    pub called_off: Vec<TransferId>,
    /// Every timer that was ever asked for, so that stale ones ring too.
    pub timers: Vec<(Moment, Timer)>,

    /// Each prompt that reached an agent here.
    pub handed: Vec<PromptId>,
    last_activity: Moment,
    released_while_idle: bool,
    rng: Rng,
}

fn rules() -> Rules {
    Rules {
        idle_timeout: LEASE,
        job_timeout: JOB_CAP,
        resume_delays: vec![Duration::from_secs(3); 6],
    }
}

fn settings() -> Settings {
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
    pub(crate) fn new(number: u64, rng: Rng) -> Machine {
        let (
            now,
            full,
            log,
            ledger,
            unsaved,
            agent,
            timers,
            handed,
            last_activity,
            released_while_idle,
        ) = Default::default();
        let (id, custody) = (number.into(), Custody::Away { owner: 0.into() });
        let chat = (number == 0).then(|| Chat::create(settings(), rules(), now));
        let mut machine = Machine {
            id,
            now,
            full,
            log,
            custody,
            ledger,
            chat,
            unsaved,
            agent,
            timers,
            handed,
            last_activity,
            released_while_idle,
            rng,
            called_off: Vec::new(),
        };
        machine.observe(|_, _| ());
        machine
    }

    fn fold(&mut self) {
        let history = History::fold(self.log.iter().map(|record| Record::clone(record)));
        self.chat = history.map(|history| {
            Chat::open(history, self.log.len() as u64, self.custody.clone(), rules())
        });
        self.timers.clear();
    }

    /// The agent is ended by the next daemon, before that does anything else.
    pub(crate) fn crash(&mut self) {
        (self.unsaved, self.agent, self.called_off) = Default::default();
        self.fold();
        let running = self.chat.as_ref().and_then(|chat| chat.history().running());
        let prompt_in_session = running.is_some_and(|id| self.handed.contains(id));
        self.observe(|chat, now| {
            chat.recover(Remains::Gone { prompt_in_session, ended_processes: Vec::new() }, now)
        });
    }

    fn commit(&mut self) -> Result<(), DiskFull> {
        let Some(chat) = &mut self.chat else { return Ok(()) };
        let step = chat.take_step();
        self.unsaved.records.extend(step.records);
        self.unsaved.effects.extend(step.effects);
        if self.full && !(self.unsaved.records.is_empty() && *chat.custody() == self.custody) {
            return Err(DiskFull);
        }
        self.custody = chat.custody().clone();
        self.timers.extend(chat.next_timer().filter(|timer| !self.timers.contains(timer)));
        let Step { records, effects, .. } = std::mem::take(&mut self.unsaved);
        for record in records {
            assert_eq!(record.seq, self.log.len() as u64 + 1, "the log has a gap");
            if matches!(record.event, Event::AgentReleased { reason: ReleaseReason::IdleExpiry }) {
                assert!(self.released_while_idle, "BUSY-NEVER-EXPIRES");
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
        let Some(fact) = self.agent.as_mut().and_then(|agent| agent.next(&mut self.rng, faults))
        else {
            return;
        };
        match fact {
            Fact::Pane(_) => {}
            Fact::Gone { .. } => self.agent = None,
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

    pub(crate) fn finish(&mut self, seal: &Seal, log: &Log) -> Answer {
        let id = &seal.transfer_id;
        let staged = self.stage(log) == Answer::Done;
        if staged
            && may_land(
                seal,
                &self.id,
                self.ledger.get(id).copied(),
                &self.custody,
                self.log.len() as u64,
            )
            .is_ok()
        {
            let arrival = Arrival {
                transfer: id.clone(),
                machine: String::new(),
                folder: String::new(),
                settings: settings(),
                note: String::new(),
                session_came: true,
            };
            let land = |chat: &mut Chat, now| {
                chat.land(arrival, now);
                Ok::<(), ()>(())
            };
            if self.attempt(land).is_ok() {
                self.ledger.insert(id.clone(), Verdict::Landed);
            }
        }
        self.forget(id)
    }

    pub(crate) fn forget(&mut self, id: &TransferId) -> Answer {
        match self.ledger.get(id) {
            Some(Verdict::Landed) => Answer::Done,
            _ if self.full => Answer::Refused,
            _ => {
                self.ledger.insert(id.clone(), Verdict::Barred);
                Answer::Barred(Bar { transfer_id: id.clone(), target: self.id.clone() })
            }
        }
    }
}
