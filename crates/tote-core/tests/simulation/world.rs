//! The user, the couriers, and a link that loses, delays and repeats their messages.

use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Chat, Refusal};
use tote_core::standby::TakeoverOn;
use tote_core::transfer::{Answer, Courier, CourierStep, Custody, Interrupt, Pause, Source};
use tote_core::{Decision, Extras, Moment, PromptId, Seq, TransferId};

use crate::machine::{DiskFull, Machine, Snapshot};
use crate::{promises, standby};

const MACHINES: usize = 3;
const ANSWER_WAIT: Duration = Duration::from_secs(40);
const SETTLE_STEPS: usize = 100_000;

#[derive(Clone)]
struct Job {
    id: TransferId,
    source: usize,
    target: usize,
}

struct MoveTask {
    job: Job,
    courier: Courier,
    /// False for a rival, whose end does not end the job.
    own: bool,
    /// The call that it waits on, and since when.
    waiting: Option<(u64, Moment)>,
    /// The last round, which came with the seal.
    copy: Snapshot,
}

#[derive(Clone)]
enum Message {
    Call {
        call: u64,
        job: Job,
        step: CourierStep,
        copy: Snapshot,
    },
    /// A begin that waits, on the source, for the pause.
    Pausing {
        call: u64,
        job: Job,
        asked: Moment,
    },
    Answer {
        call: u64,
        answer: Answer,
        copy: Snapshot,
    },
}

pub(crate) struct World {
    pub rng: Rng,
    pub machines: [Machine; MACHINES],
    /// On the disk of machine 0, which dialled.
    jobs: Vec<Job>,
    tasks: Vec<MoveTask>,
    link: Vec<Message>,
    count: u64,
    /// How often machine 0 had crashed when its couriers started.
    crashes_seen: u64,
    /// In order, and whether each was a steer.
    pub acknowledged: Vec<(PromptId, bool)>,
    /// Those of them whose answer still waits for the standby, each with its record.
    pub unacknowledged: Vec<(PromptId, Seq)>,
    /// In half of all runs, each machine has the next as its standby.
    has_standbys: bool,
    pub takeover_on: TakeoverOn,
    pub to_standbys: Vec<standby::Message>,
    /// Made after a standby's last checkpoint. They stay in the old owner's folder.
    pub edits_left_behind: u64,
}

impl World {
    pub(crate) fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        World {
            machines: std::array::from_fn(|number| Machine::new(number as u64, rng.fork())),
            unacknowledged: Vec::new(),
            has_standbys: rng.bool(),
            takeover_on: if rng.u8(..5) == 0 { TakeoverOn::Sleep } else { TakeoverOn::Silence },
            to_standbys: Vec::new(),
            edits_left_behind: 0,
            rng,
            jobs: Vec::new(),
            tasks: Vec::new(),
            link: Vec::new(),
            count: 0,
            crashes_seen: 0,
            acknowledged: Vec::new(),
        }
    }

    pub(crate) fn fresh(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    fn owner(&self) -> Option<usize> {
        let owns = |machine: &Machine| {
            machine.custody == Custody::Owned && machine.superseded_after.is_none()
        };
        self.machines.iter().position(owns)
    }

    pub(crate) fn step(&mut self, faults: bool) {
        // Most of what happens, happens where the chat is.
        let owner = self.owner();
        let at = owner.filter(|_| self.rng.u8(..4) == 0).unwrap_or(self.rng.usize(..MACHINES));
        let choices = if self.has_standbys { 170 } else { 100 };
        match self.rng.u8(if faults { 0 } else { 18 }..choices) {
            0..=2 => self.fault(at),
            3..=5 => self.machines[at].heal(),
            6..=17 | 24..=59 | 100..=129 if self.machines[at].asleep => {}
            100..=124 => self.replicate(at, faults),
            125..=129 => self.watch_cover(at, faults),
            130.. => self.deliver_about_cover(faults),
            6..=17 => self.user(at),
            18..=23 => self.pass_time(),
            24..=33 => self.machines[at].ring(),
            34..=59 => self.machines[at].hear_agent(faults),
            60..=74 => self.carry(),
            _ => self.deliver(faults),
        }
        if std::mem::replace(&mut self.crashes_seen, self.machines[0].crashes) < self.crashes_seen {
            self.tasks =
                self.jobs.iter().map(|job| MoveTask::new(job, Courier::resume(), true)).collect();
        }
        if let Some(chat) = self.owner().and_then(|at| self.machines[at].chat.as_ref()) {
            self.unacknowledged.retain(|(_, seq)| !chat.is_settled(*seq));
        }
        promises::always(self);
    }

    fn pass_time(&mut self) {
        let most = if self.rng.u8(..10) == 0 { 45_000 } else { 3000 };
        let span = Duration::from_millis(self.rng.u64(..most));
        for machine in &mut self.machines {
            let span = span * machine.pace / 100;
            (machine.now, machine.uptime) = (machine.now + span, machine.uptime + span);
        }
    }

    fn fault(&mut self, at: usize) {
        if self.has_standbys && self.rng.bool() {
            return self.fault_about_cover(at);
        }
        let message = (!self.link.is_empty()).then(|| self.rng.usize(..self.link.len()));
        match (self.rng.u8(..8), message) {
            (0, _) => self.machines[at].full = true,
            (1, _) => self.tasks.extend(
                self.rng.choice(&self.jobs).map(|job| MoveTask::new(job, Courier::resume(), false)),
            ),
            (2, _) => self.machines[at].crash(),
            (3, Some(message)) => drop(self.link.swap_remove(message)),
            (4 | 5, Some(message)) => self.link.push(self.link[message].clone()),
            // The connection breaks, as the courier sees it. What it sent may arrive all the same.
            _ => self.tasks.iter_mut().for_each(|task| task.hear(Answer::Silence)),
        }
    }

    fn fault_about_cover(&mut self, at: usize) {
        match (self.rng.u8(..6), self.rng.choice(0..self.to_standbys.len())) {
            (0, _) => self.machines[at].asleep = true,
            (1, _) => self.machines[at].partitioned = true,
            (2, Some(message)) => drop(self.to_standbys.swap_remove(message)),
            (_, message) => self.to_standbys.extend(message.map(|at| self.to_standbys[at].clone())),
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
                let is_answered =
                    |seq| machine.chat.as_ref().is_some_and(|chat| chat.is_settled(seq));
                if let Ok(Some(sent)) = sent
                    && !sent.repeated
                    && (machine.superseded_after.is_none() || is_answered(sent.seq))
                {
                    self.unacknowledged.push((id.clone(), sent.seq));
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
            7..=10 if self.has_standbys => {}
            _ if self.jobs.len() < 3 && machine.custody == Custody::Owned => {
                let (id, target) =
                    (TransferId::from(fresh), (at + self.rng.usize(1..MACHINES)) % MACHINES);
                machine.sources.insert(id.clone(), (Source::new(id.clone()), Snapshot::default()));
                self.jobs.push(Job { id, source: at, target });
                self.tasks
                    .extend(self.jobs.last().map(|job| MoveTask::new(job, Courier::start(), true)));
            }
            _ => {}
        }
    }

    fn carry(&mut self) {
        let (call, now) = (self.fresh(), self.machines[0].now);
        let Some(at) = self.rng.choice(0..self.tasks.len()) else { return };
        let task = &mut self.tasks[at];
        match (task.waiting, task.courier.step().clone()) {
            (Some((_, since)), _) if now.since(since) > ANSWER_WAIT => task.hear(Answer::Silence),
            (Some(_), _) => {}
            (None, CourierStep::Done) => {
                let task = self.tasks.swap_remove(at);
                self.jobs.retain(|job| !(task.own && job.id == task.job.id));
            }
            (None, step) => {
                self.link.push(Message::Call {
                    call,
                    job: task.job.clone(),
                    step,
                    copy: task.copy.clone(),
                });
                task.waiting = Some((call, now));
            }
        }
    }

    fn deliver(&mut self, faults: bool) {
        let Some(at) = self.rng.choice(0..self.link.len()) else { return };
        let next = match self.link.swap_remove(at) {
            Message::Answer { call, answer, copy } => {
                let awaits =
                    |task: &&mut MoveTask| task.waiting.is_some_and(|(awaited, _)| awaited == call);
                for task in self.tasks.iter_mut().filter(awaits) {
                    task.copy = copy.clone();
                    task.hear(answer.clone());
                }
                return;
            }
            Message::Call { call, job, step: CourierStep::Begin, .. } => self.begin(call, job),
            Message::Call { call, job, step, copy } => {
                let (answer, copy) = self.serve(&job, step, &copy, faults);
                Message::Answer { call, answer, copy }
            }
            Message::Pausing { call, job, asked } => self.await_pause(call, job, asked),
        };
        self.link.push(next);
    }

    fn begin(&mut self, call: u64, job: Job) -> Message {
        let ways = [
            Interrupt::Now,
            Interrupt::Now,
            Interrupt::Safe,
            Interrupt::AfterTurn,
            Interrupt::Never,
        ];
        let (source, how) = (&mut self.machines[job.source], self.rng.choice(ways).unwrap());
        match source.attempt(|chat, now| chat.begin(job.id.clone(), how, now)) {
            Ok(Some(())) => Message::Pausing { call, asked: source.now, job },
            Ok(None) | Err(DiskFull) => {
                Message::Answer { call, answer: Answer::Refused, copy: Snapshot::default() }
            }
        }
    }

    fn await_pause(&mut self, call: u64, job: Job, asked: Moment) -> Message {
        let source = &self.machines[job.source];
        let chat = source.chat.as_ref().unwrap();
        let answer = match Pause::of(chat, &job.id, asked, source.now) {
            // The same begin, repeated by the link, has sealed it.
            None if *chat.custody() != Custody::Owned => Answer::Silence,
            None => return Message::Pausing { call, job, asked },
            Some(Pause::CalledOff) => Answer::Refused,
            Some(Pause::Late(_)) => Answer::Done,
            Some(Pause::Prompt(_)) => {
                self.serve(&job, CourierStep::Seal, &Snapshot::default(), false);
                Answer::Done
            }
        };
        Message::Answer { call, answer, copy: Snapshot::default() }
    }

    fn serve(
        &mut self,
        job: &Job,
        step: CourierStep,
        copy: &Snapshot,
        faults: bool,
    ) -> (Answer, Snapshot) {
        let [source, target] = self.machines.get_disjoint_mut([job.source, job.target]).unwrap();
        let (id, mut read) = (&job.id, None);
        let outcome = match step {
            CourierStep::Copy => Ok(source.read(id, 1).map(|copy| target.stage(&copy.log))),
            CourierStep::Finish(seal) => Ok(Some(target.finish(&seal, copy, faults))),
            CourierStep::Forget => Ok(Some(target.forget(id))),
            CourierStep::Seal => {
                read = source.read(id, 2);
                let rules = source.sources.get(id).map(|(rules, _)| rules.clone());
                let seal = |chat: &mut Chat, _| {
                    rules.ok_or(Refusal::StaleTransfer)?.seal(chat, &target.id)
                };
                source.attempt(seal).map(|seal| seal.map(Answer::Sealed))
            }
            CourierStep::Abort(bar) => {
                if let Some((rules, _)) = source.sources.get_mut(id) {
                    rules.call_off();
                }
                source.attempt(|chat, now| chat.abort(id, bar.as_ref(), now).map(|()| Answer::Done))
            }
            CourierStep::Commit => source.attempt(|chat, _| {
                chat.commit(id);
                Ok::<_, Refusal>(Answer::Done)
            }),
            CourierStep::Begin | CourierStep::Done => unreachable!("it is not served here"),
        };
        let answer = outcome.map_or(Answer::Silence, |answer| answer.unwrap_or(Answer::Refused));
        (answer, read.unwrap_or_default())
    }

    pub(crate) fn heal_and_settle(&mut self) {
        self.machines.iter_mut().for_each(Machine::heal);
        for _ in 0..SETTLE_STEPS {
            self.step(false);
            let mut quiet =
                self.tasks.is_empty() && self.link.is_empty() && self.to_standbys.is_empty();
            for machine in &mut self.machines {
                let Some(chat) =
                    machine.chat.as_ref().filter(|chat| *chat.custody() == Custody::Owned)
                else {
                    continue;
                };
                quiet &= !chat.is_busy()
                    && chat.transfer().is_none()
                    && chat.covered().is_none()
                    && !machine.agent.as_ref().is_some_and(|agent| agent.has_news());
                if quiet && !chat.history().queue().is_empty() {
                    quiet = false;
                    let _ = machine.attempt(Chat::resume_queue);
                } else if let Some(due) = chat.resume_at().filter(|_| self.tasks.is_empty()) {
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

impl MoveTask {
    fn new(job: &Job, courier: Courier, own: bool) -> MoveTask {
        MoveTask { job: job.clone(), courier, own, waiting: None, copy: Snapshot::default() }
    }

    fn hear(&mut self, answer: Answer) {
        if self.waiting.take().is_some() {
            self.courier.advance(answer);
        }
    }
}
