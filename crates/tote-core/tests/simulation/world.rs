//! The user, the couriers, and a link that loses, delays and repeats their messages.

use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Chat, Refusal};
use tote_core::transfer::{Answer, Courier, Custody, Errand, Interrupt};
use tote_core::{Decision, Extras, Moment, PromptId, TransferId};

use crate::machine::{DiskFull, Log, Machine};
use crate::promises;

const ANSWER_WAIT: Duration = Duration::from_secs(40);
const SETTLE_STEPS: usize = 100_000;

#[derive(Clone)]
struct Job {
    id: TransferId,
    source: usize,
}

struct Trip {
    job: Job,
    courier: Courier,
    /// False for a rival, whose end does not end the job.
    own: bool,
    /// The call that it waits on, and since when.
    waiting: Option<(u64, Moment)>,
    /// As it was at the seal.
    log: Log,
}

#[derive(Clone)]
enum Message {
    Call {
        call: u64,
        job: Job,
        errand: Errand,
        log: Log,
    },
    /// A begin that waits, on the source, for the pause.
    Pausing {
        call: u64,
        job: Job,
    },
    Answer {
        call: u64,
        answer: Answer,
        log: Log,
    },
}

pub(crate) struct World {
    rng: Rng,
    pub machines: [Machine; 2],
    /// On the disk of machine 0, which dialled.
    jobs: Vec<Job>,
    trips: Vec<Trip>,
    link: Vec<Message>,
    count: u64,
    /// In order, and whether each was a steer.
    pub acknowledged: Vec<(PromptId, bool)>,
}

impl World {
    pub(crate) fn new(seed: u64) -> World {
        let (mut rng, (jobs, trips, link, count, acknowledged)) =
            (Rng::with_seed(seed), Default::default());
        World {
            machines: [0, 1].map(|number| Machine::new(number, rng.fork())),
            rng,
            jobs,
            trips,
            link,
            count,
            acknowledged,
        }
    }

    fn fresh(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub(crate) fn step(&mut self, faults: bool) {
        let at = self.rng.usize(..2);
        match self.rng.u8(if faults { 0..100 } else { 18..100 }) {
            0..=2 => self.fault(at),
            3..=5 => self.machines[at].full = false,
            6..=17 => self.user(at),
            18..=23 => self.pass_time(),
            24..=33 => self.machines[at].ring(),
            34..=59 => self.machines[at].hear_agent(faults),
            60..=74 => self.carry(),
            _ => self.deliver(),
        }
        promises::always(self);
    }

    fn pass_time(&mut self) {
        let most = if self.rng.u8(..10) == 0 { 45_000 } else { 3000 };
        let span = Duration::from_millis(self.rng.u64(..most));
        self.machines.iter_mut().for_each(|machine| machine.now = machine.now + span);
    }

    fn fault(&mut self, at: usize) {
        let message = (!self.link.is_empty()).then(|| self.rng.usize(..self.link.len()));
        match (self.rng.u8(..8), message) {
            (0, _) => self.machines[at].full = true,
            (1, _) => self.trips.extend(
                self.rng.choice(&self.jobs).map(|job| Trip::new(job, Courier::resume(), false)),
            ),
            (2, _) => {
                self.machines[at].crash();
                // Its connections end with it, and a begin can seal only on the one that prepared it.
                self.link.retain(|message| !matches!(message, Message::Call { job, errand: Errand::Begin, .. } | Message::Pausing { job, .. } if job.source == at));
                if at == 0 {
                    self.trips = self
                        .jobs
                        .iter()
                        .map(|job| Trip::new(job, Courier::resume(), true))
                        .collect();
                }
            }
            (3, Some(message)) => drop(self.link.swap_remove(message)),
            (4 | 5, Some(message)) => self.link.push(self.link[message].clone()),
            // The connection breaks, as the courier sees it. What it sent may arrive all the same.
            _ => self.trips.iter_mut().for_each(|trip| trip.hear(Answer::Silence)),
        }
    }

    fn user(&mut self, at: usize) {
        let (fresh, choice) = (self.fresh(), self.rng.u8(..12));
        let machine = &mut self.machines[at];
        match choice {
            0..=4 => {
                let again = self
                    .rng
                    .choice(&self.acknowledged)
                    .filter(|_| choice == 0)
                    .map(|(id, _)| id.clone());
                let (id, steer) = (again.unwrap_or(fresh.into()), choice == 1);
                let sent = machine.attempt(|chat, now| {
                    chat.send(id.clone(), "work".into(), Extras::default(), steer, now)
                });
                if sent.is_ok_and(|sent| sent.is_some_and(|sent| !sent.repeated)) {
                    assert!(
                        !self.acknowledged.iter().any(|(known, _)| *known == id),
                        "ACKED-IS-KEPT: {id} was taken twice"
                    );
                    machine.count_activity();
                    self.acknowledged.push((id, steer));
                }
            }
            5 => drop(machine.attempt(Chat::stop)),
            6 => drop(machine.attempt(|chat, now| chat.answer(None, Decision::Allow, None, now))),
            // Also while an earlier move is unsettled: a rival, or an early return.
            _ if self.jobs.len() < 3 && machine.custody == Custody::Owned => {
                self.jobs.push(Job { id: fresh.into(), source: at });
                self.trips
                    .extend(self.jobs.last().map(|job| Trip::new(job, Courier::start(), true)));
            }
            _ => {}
        }
    }

    fn carry(&mut self) {
        let (call, now) = (self.fresh(), self.machines[0].now);
        let Some(at) = self.rng.choice(0..self.trips.len()) else { return };
        let trip = &mut self.trips[at];
        match (trip.waiting, trip.courier.errand().clone()) {
            (Some((_, since)), _) if now.since(since) > ANSWER_WAIT => trip.hear(Answer::Silence),
            (Some(_), _) => {}
            (None, Errand::Done) => {
                let trip = self.trips.swap_remove(at);
                self.jobs.retain(|job| !(trip.own && job.id == trip.job.id));
            }
            (None, errand) => {
                let log = if errand == Errand::Copy {
                    &self.machines[trip.job.source].log
                } else {
                    &trip.log
                };
                self.link.push(Message::Call {
                    call,
                    job: trip.job.clone(),
                    errand,
                    log: log.clone(),
                });
                trip.waiting = Some((call, now));
            }
        }
    }

    fn deliver(&mut self) {
        let Some(at) = self.rng.choice(0..self.link.len()) else { return };
        let (call, job, answer) = match self.link.swap_remove(at) {
            Message::Answer { call, answer, log } => {
                for trip in self
                    .trips
                    .iter_mut()
                    .filter(|trip| trip.waiting.is_some_and(|(awaited, _)| awaited == call))
                {
                    trip.log = log.clone();
                    trip.hear(answer.clone());
                }
                return;
            }
            Message::Call { call, job, errand, log } => {
                (call, job.clone(), self.serve(&job, errand, &log))
            }
            Message::Pausing { call, job } => {
                let source = &self.machines[job.source];
                let answer = match source.chat.as_ref().filter(|chat| {
                    chat.transfer() == Some(&job.id) && *chat.custody() == Custody::Owned
                }) {
                    Some(chat) => chat
                        .paused(source.now)
                        .filter(|_| chat.last_seq() == source.log.len() as u64)
                        .map(|_| Answer::Done),
                    None => Some(Answer::Refused),
                };
                if answer == Some(Answer::Done) && self.rng.bool() {
                    self.serve(&job, Errand::Seal, &Log::new());
                }
                (call, job, answer)
            }
        };
        let sealed = matches!(answer, Some(Answer::Sealed(_)));
        let log = if sealed { self.machines[job.source].log.clone() } else { Log::new() };
        self.link.push(answer.map_or(Message::Pausing { call, job }, |answer| Message::Answer {
            call,
            answer,
            log,
        }));
    }

    /// None while a begin waits.
    fn serve(&mut self, job: &Job, errand: Errand, log: &Log) -> Option<Answer> {
        let [source, target] =
            self.machines.get_disjoint_mut([job.source, 1 - job.source]).unwrap();
        let id = &job.id;
        source.called_off.extend(matches!(errand, Errand::Abort(_)).then(|| id.clone()));
        let outcome = match errand {
            Errand::Copy => return Some(target.stage(log)),
            Errand::Finish(seal) => return Some(target.finish(&seal, log)),
            Errand::Forget => return Some(target.forget(id)),
            Errand::Begin => {
                let how = self
                    .rng
                    .choice([
                        Interrupt::Now,
                        Interrupt::Now,
                        Interrupt::Safe,
                        Interrupt::AfterTurn,
                        Interrupt::Never,
                    ])
                    .unwrap();
                let begun = source.attempt(|chat, now| chat.begin(id.clone(), how, now));
                return (!matches!(begun, Ok(Some(())))).then_some(Answer::Refused);
            }
            Errand::Seal if source.called_off.contains(id) => Ok(None),
            Errand::Seal => source.attempt(|chat, _| chat.seal(id, &target.id).map(Answer::Sealed)),
            Errand::Abort(bar) => {
                source.attempt(|chat, now| chat.abort(id, bar.as_ref(), now).map(|()| Answer::Done))
            }
            Errand::Commit | Errand::Done => source.attempt(|chat, _| {
                chat.commit(id);
                Ok::<_, Refusal>(Answer::Done)
            }),
        };
        Some(
            outcome.map_or_else(
                |DiskFull| Answer::Silence,
                |answer| answer.unwrap_or(Answer::Refused),
            ),
        )
    }

    pub(crate) fn heal_and_settle(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.full = false);
        for _ in 0..SETTLE_STEPS {
            self.step(false);
            let mut quiet = self.trips.is_empty() && self.link.is_empty();
            for machine in &mut self.machines {
                let Some(chat) =
                    machine.chat.as_ref().filter(|chat| *chat.custody() == Custody::Owned)
                else {
                    continue;
                };
                quiet &= !chat.is_busy()
                    && chat.transfer().is_none()
                    && !machine.agent.as_ref().is_some_and(|agent| agent.has_news());
                if quiet && !chat.history().queue().is_empty() {
                    quiet = false;
                    let _ = machine.attempt(Chat::resume_queue);
                } else if let Some(due) = chat.resume_at().filter(|_| self.trips.is_empty()) {
                    machine.now = machine.now.max(due);
                }
            }
            if quiet {
                return self.machines.iter_mut().for_each(|machine| machine.observe(|_, _| ()));
            }
        }
        panic!("it does not settle");
    }
}

impl Trip {
    fn new(job: &Job, courier: Courier, own: bool) -> Trip {
        Trip { job: job.clone(), courier, own, waiting: None, log: Log::new() }
    }

    fn hear(&mut self, answer: Answer) {
        if self.waiting.take().is_some() {
            self.courier.advance(answer);
        }
    }
}
