//! The owner of a folder's chats.

use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Chat, Effect, Fact};
use tote_core::folder_use::{FolderUse, Precedence};
use tote_core::standby::{
    AtSleep, Cover, Exchange, Next, Outflow, Owner, PendingAnswer, Progress, QUICK_CHECKPOINT,
    Sleeper, Stage, Standing, TakeoverOn, Trouble, hand_over,
};
use tote_core::transfer::{Bar, Verdict};
use tote_core::{Extras, Moment, Record, Seq, Uptime};

use super::server::{Answer, Server, Update, server_id};
use super::{Clock, TAKEOVER_AFTER};
use crate::agent::Agent;
use crate::machine::{rules, settings};

pub(super) struct Laptop {
    pub chats: Vec<Owned>,
    /// When each change to the folder was made.
    pub edits: Vec<Moment>,
    pub is_going_to_sleep: bool,
    pub other_use: Option<FolderUse>,
    takeover_on: TakeoverOn,
    /// The folder's chats take turns.
    checkpoint: Option<Checkpoint>,
    edits_sent: usize,
}

struct Checkpoint {
    at: usize,
    seq: Seq,
    began: Moment,
    edits: usize,
    session: usize,
    is_last: bool,
}

pub(super) struct Owned {
    /// How many steps its agent has taken.
    pub session: usize,
    /// The log's end as of the latest request that was answered.
    pub answered: Seq,
    pub freezer: Freezer,
    chat: Chat,
    agent: Option<Agent>,
    log: Vec<Record>,
    /// Each with the log's end as it was made.
    pending: Vec<(PendingAnswer, Seq)>,
    progress: Progress,
    exchange: Exchange,
    asked: Option<Asked>,
    stage: Stage,
    /// The last failure of each kind of work. That work then rests until a retry.
    checkpoint_trouble: Trouble,
    update_trouble: Trouble,
    is_away: bool,
}

/// It keeps the deadline that it has been given by itself, but is slow to hear of a new one.
#[derive(Default)]
pub(super) struct Freezer {
    pub is_dead: bool,
    /// None with no cover. A deadline of None says to freeze.
    order: Option<Option<Uptime>>,
}

/// A request that is on its way, or its answer.
enum Asked {
    Update {
        update: Update,
        sent: Clock,
        answer: Option<Answer>,
    },
    End {
        cover: Cover,
        answer: Option<Answer>,
    },
    /// The freezer has been told to freeze, so that the cover can be given up.
    Freeze,
}

impl Owned {
    fn new() -> Owned {
        let now = Moment::default();
        let mut chat = Chat::create(settings(), rules(), now);
        let log = chat.take_step().records;
        Owned {
            progress: Progress::begin(chat.last_seq(), now),
            session: 0,
            answered: 0,
            freezer: Freezer::default(),
            chat,
            agent: None,
            log,
            pending: Vec::new(),
            exchange: Exchange::default(),
            asked: None,
            stage: Stage::Awake,
            checkpoint_trouble: Trouble::None,
            update_trouble: Trouble::None,
            is_away: false,
        }
    }

    pub(super) fn can_run(&self, clock: Clock) -> bool {
        let is_in_time = |deadline: Option<Uptime>| deadline.is_some_and(|at| clock.uptime < at);
        !self.is_away && (self.freezer.is_dead || self.freezer.order.is_none_or(is_in_time))
    }

    fn order(&self) -> Option<Option<Uptime>> {
        self.chat.covered().map(|covered| covered.deadline())
    }

    fn freezer_is_current(&self) -> bool {
        !self.freezer.is_dead && self.freezer.order == self.order()
    }

    fn commit(&mut self, rng: &mut Rng) {
        let step = self.chat.take_step();
        step.records.iter().for_each(|record| self.progress.on_record(record));
        self.log.extend(step.records);
        for effect in step.effects {
            match (&mut self.agent, effect) {
                (Some(agent), effect) => drop(agent.obey(effect, rng)),
                (None, Effect::StartAgent { resume }) => self.agent = Some(Agent::start(resume)),
                (None, _) => {}
            }
        }
        let (covered, end) = (self.chat.covered(), self.chat.last_seq());
        self.pending.retain(|(answer, seq)| {
            let standing = answer.standing(covered, end, false);
            if standing == Some(Standing::Kept) {
                self.answered = self.answered.max(*seq);
            }
            standing.is_none()
        });
    }

    fn sleeper(&self) -> Sleeper {
        let trouble = self.checkpoint_trouble.max(self.update_trouble);
        Sleeper {
            stage: self.stage,
            has_work: self.chat.has_work(),
            is_in_trouble: self.is_away || trouble != Trouble::None,
            covered: self.chat.covered().cloned().filter(|_| !self.is_away),
        }
    }

    /// Returns whether the freezer has said that it is frozen.
    fn freeze(&mut self, clock: Clock) -> bool {
        self.chat.freeze_until(clock.uptime + Duration::from_secs(4));
        self.freezer_is_current()
    }
}

impl Laptop {
    pub(super) fn new(chats: usize, takeover_on: TakeoverOn) -> Laptop {
        Laptop {
            chats: (0..chats).map(|_| Owned::new()).collect(),
            edits: Vec::new(),
            is_going_to_sleep: false,
            other_use: None,
            takeover_on,
            checkpoint: None,
            edits_sent: 0,
        }
    }

    pub(super) fn at_work(&self) -> Vec<usize> {
        (0..self.chats.len()).filter(|at| self.chats[*at].chat.has_work()).collect()
    }

    pub(super) fn has_a_frozen_chat(&self) -> bool {
        self.chats.iter().any(|own| own.chat.is_frozen())
    }

    /// A prompt or a Stop, which may repeat an earlier one and add no record.
    pub(super) fn request(&mut self, at: usize, rng: &mut Rng, clock: Clock) {
        let own = &mut self.chats[at];
        let outcome = match rng.u8(..4) {
            0 => own.chat.stop(clock.now).map(drop),
            _ => own
                .chat
                .send(rng.u64(..6).into(), "work".into(), Extras::default(), false, clock.now)
                .map(drop),
        };
        if outcome.is_ok() {
            own.pending.push((own.chat.pending_answer(), own.chat.last_seq()));
        }
        own.commit(rng);
    }

    pub(super) fn hear_agent(&mut self, at: usize, rng: &mut Rng, clock: Clock) {
        let own = &mut self.chats[at];
        let is_running = own.can_run(clock);
        let agent = own.agent.as_mut().filter(|_| is_running);
        let Some(fact) = agent.and_then(|agent| agent.next(rng, true)) else { return };
        match fact {
            Fact::Gone { .. } => own.agent = None,
            Fact::ToolEnded { .. } => own.session += 1,
            _ => {}
        }
        own.chat.on_fact(fact, clock.now);
        own.commit(rng);
    }

    /// A long tool call or a job changes a file, and no record says so.
    pub(super) fn write_unrecorded(&mut self, at: usize, clock: Clock) {
        let own = &mut self.chats[at];
        if own.can_run(clock) && own.chat.has_work() {
            own.session += 1;
            self.edits.push(clock.now);
        }
    }

    /// Between two checkpoints, the folder is compared with what has been sent. During one, it is
    /// the link that is looked at, and each edit is taken for a large file.
    pub(super) fn look(&mut self, at: usize, clock: Clock) {
        if let Some(Checkpoint { at, began, edits, .. }) = self.checkpoint {
            let bytes = (edits - self.edits_sent) as u64 * 100_000;
            let progress = &mut self.chats[at].progress;
            progress.on_outflow(Outflow { bytes, since: Some(began) }, began, clock.now);
            let took = clock.now.since(began);
            let counts = took < QUICK_CHECKPOINT || progress.behind(clock.now) >= took;
            assert!(counts, "COVERED-IS-TRUE: a slow checkpoint is no lag");
            return;
        }
        let (own, oldest) = (&mut self.chats[at], self.edits.get(self.edits_sent));
        own.progress.on_look(oldest.is_some(), clock.now);
        let truly = oldest.map_or(Duration::ZERO, |made| clock.now.since(*made));
        assert!(own.progress.behind(clock.now) >= truly, "COVERED-IS-TRUE: the lag is too small");
    }

    pub(super) fn drop_checkpoint(&mut self) {
        if let Some(Checkpoint { at, .. }) = self.checkpoint.take() {
            self.chats[at].progress.on_failed_checkpoint();
        }
    }

    pub(super) fn lose_link(&mut self) {
        self.drop_checkpoint();
        for own in &mut self.chats {
            own.asked.take_if(|asked| !matches!(asked, Asked::Freeze));
            own.exchange = Exchange::default();
        }
    }

    pub(super) fn retry(&mut self) {
        for own in &mut self.chats {
            own.checkpoint_trouble = Trouble::None;
            own.update_trouble = Trouble::None;
        }
    }

    /// The daemon looks at each freezer more often than a deadline can pass.
    pub(super) fn keep_deadlines(&mut self, clock: Clock) {
        for at in 0..self.chats.len() {
            self.chats[at].chat.check_cover(clock.uptime);
            self.run_freezer(at);
        }
    }

    /// The freezer reads its order, or one that has died is replaced.
    pub(super) fn run_freezer(&mut self, at: usize) -> bool {
        let own = &mut self.chats[at];
        let was_current = own.freezer_is_current();
        own.freezer = Freezer { is_dead: false, order: own.order() };
        !was_current
    }

    /// Begins the chat's checkpoint if one is due, or ends it.
    pub(super) fn checkpoint(&mut self, at: usize, server: &mut Server, clock: Clock) -> bool {
        let own = &mut self.chats[at];
        if let Some(sent) = self.checkpoint.take_if(|sent| sent.at == at) {
            assert!(self.other_use.is_none(), "NO-LOST-FILE: a checkpoint passes a sync");
            if !server.take_checkpoint(at, sent.seq, sent.edits, sent.session) {
                own.progress.on_failed_checkpoint();
                own.checkpoint_trouble = Trouble::Unfit;
                return true;
            }
            self.edits_sent = sent.edits;
            own.progress.on_checkpoint(sent.seq, sent.began);
            if sent.is_last {
                own.stage = Stage::HasCheckpoint;
            }
            return true;
        }
        let is_last = own.stage == Stage::WantsCheckpoint;
        let is_due = is_last || (own.progress.lacks_files() && !own.chat.is_frozen());
        let is_refused =
            |other| FolderUse::SendingCheckpoints.meets(other, true) == Precedence::IsRefused;
        let may_begin = self.checkpoint.is_none()
            && !self.other_use.as_ref().is_some_and(is_refused)
            && own.checkpoint_trouble == Trouble::None;
        if is_due && may_begin {
            let (seq, edits, session) = (own.chat.last_seq(), self.edits.len(), own.session);
            self.checkpoint =
                Some(Checkpoint { at, seq, began: clock.now, edits, session, is_last });
        }
        is_due && may_begin
    }

    pub(super) fn hand_over(&mut self, clock: Clock) -> bool {
        if !self.is_going_to_sleep {
            return false;
        }
        let sleepers: Vec<Sleeper> = self.chats.iter().map(Owned::sleeper).collect();
        match hand_over(&sleepers) {
            AtSleep::Freeze(those) => {
                for at in those {
                    if self.chats[at].freeze(clock) {
                        self.chats[at].stage = Stage::Frozen;
                    }
                }
            }
            AtSleep::Checkpoint(those) => {
                those.into_iter().for_each(|at| self.chats[at].stage = Stage::WantsCheckpoint);
            }
            AtSleep::GiveUp(those) => {
                those.into_iter().for_each(|at| self.chats[at].chat.give_up())
            }
            AtSleep::Wait | AtSleep::Done => return false,
        }
        true
    }

    fn owner(&self, at: usize, clock: Clock) -> Owner {
        let Owned { chat, progress, checkpoint_trouble, update_trouble, .. } = &self.chats[at];
        let is_refused = *update_trouble == Trouble::Refused;
        Owner {
            takeover_on: Some(self.takeover_on),
            has_work: chat.has_work(),
            is_going_to_sleep: self.is_going_to_sleep,
            is_checked: true,
            checkpoints: progress.checkpoints(chat.covered(), chat.last_seq(), clock.now),
            trouble: if is_refused { Trouble::Refused } else { *checkpoint_trouble },
        }
    }

    /// Sends a request, has the standby serve it, or hears its answer.
    pub(super) fn exchange(
        &mut self,
        at: usize,
        server: &mut Server,
        rng: &mut Rng,
        clock: Clock,
    ) -> bool {
        let next = match self.chats[at].asked.take() {
            None => return self.ask(at, clock),
            Some(Asked::Update { update, sent, answer: None }) => {
                let answer = Some(server.update(at, &update, self, clock));
                Some(Asked::Update { update, sent, answer })
            }
            Some(Asked::End { cover, answer: None }) => {
                Some(Asked::End { answer: Some(server.bar(at, &cover)), cover })
            }
            Some(Asked::Update { update, sent, answer: Some(Answer::Held(shared)) }) => {
                self.on_held(at, update, sent, shared, rng, clock);
                None
            }
            Some(Asked::Update { update: Update { cover, .. }, answer: Some(answer), .. }) => {
                self.on_other_answer(at, cover, answer, clock)
            }
            Some(Asked::End { cover, answer: Some(answer) }) => {
                self.on_other_answer(at, Some(cover), answer, clock)
            }
            Some(Asked::Freeze) if self.chats[at].freeze(clock) => {
                self.chats[at].chat.give_up();
                None
            }
            Some(Asked::Freeze) => Some(Asked::Freeze),
        };
        self.chats[at].asked = next;
        self.chats[at].commit(rng);
        true
    }

    fn ask(&mut self, at: usize, clock: Clock) -> bool {
        let owner = self.owner(at, clock);
        let own = &mut self.chats[at];
        let (covered, end) = (own.chat.covered(), own.chat.last_seq());
        // No cover leaves unless the agent will freeze without the daemon.
        let rests = covered.is_none() && own.update_trouble != Trouble::None;
        if own.is_away || rests || !own.freezer_is_current() {
            return false;
        }
        own.asked = match own.exchange.next(&owner, &own.progress, covered, end, clock.uptime) {
            Next::Wait(_) => None,
            Next::End(cover) => Some(Asked::End { cover, answer: None }),
            Next::Update => {
                let after = own.exchange.shared();
                let unsent = &own.log[after.unwrap_or(end) as usize..];
                let count = own.exchange.choose(unsent.iter().cloned().map(Some), &own.progress);
                let update = Update {
                    after,
                    records: unsent[..count].to_vec(),
                    cover: covered.map(|covered| covered.cover.clone()),
                    is_given_up: covered.is_some_and(|covered| covered.given_up),
                    is_all: own.exchange.is_all(count, end),
                };
                Some(Asked::Update { update, sent: clock, answer: None })
            }
        };
        own.asked.is_some()
    }

    fn on_held(
        &mut self,
        at: usize,
        update: Update,
        sent: Clock,
        shared: Seq,
        rng: &mut Rng,
        clock: Clock,
    ) {
        let own = &mut self.chats[at];
        own.update_trouble = Trouble::None;
        own.exchange.on_answer(update.records.len(), shared, update.cover.as_ref(), sent.uptime);
        let id = update.cover.map(|cover| cover.id);
        own.progress.on_update(shared, sent.now, id.clone());
        if let Some(id) = id {
            own.chat.on_renewal(&id, sent.uptime, shared, clock.uptime, clock.now);
        } else if self.owner(at, clock).may_take_cover() {
            let chat = &mut self.chats[at].chat;
            chat.take_cover(rng.u64(..).into(), server_id(), TAKEOVER_AFTER, shared, clock.uptime)
                .unwrap();
        }
    }

    fn on_other_answer(
        &mut self,
        at: usize,
        cover: Option<Cover>,
        answer: Answer,
        clock: Clock,
    ) -> Option<Asked> {
        let own = &mut self.chats[at];
        own.update_trouble = match (answer, cover) {
            (Answer::MustFollow, _) => return Some(Asked::Freeze),
            (Answer::Ended(Verdict::Landed), _) => {
                own.is_away = true;
                Trouble::None
            }
            (Answer::Ended(Verdict::Barred), Some(cover)) => {
                own.chat.end_cover(&Bar { transfer_id: cover.id, target: server_id() }, clock.now);
                Trouble::None
            }
            (Answer::Unreachable, _) => Trouble::Outage,
            _ => Trouble::Refused,
        };
        if own.update_trouble != Trouble::None {
            own.exchange = Exchange::default();
        }
        None
    }
}
