//! The laptop is back: a chat's way home, and its meeting with a fork.

use std::time::Duration;

use fastrand::Rng;
use tote_core::chat::{Chat, Effect};
use tote_core::standby::{Away, Homecoming, Meeting, is_work};
use tote_core::transfer::Interrupt;
use tote_core::{Event, Extras, Moment, Outcome, Record, Uptime};

use crate::agent::Agent;
use crate::machine::{rules, settings};

const STEPS: usize = 200;
const BRIEF_WAKE: Duration = Duration::from_secs(60);

/// A chat with its agent, on a machine that has no faults of its own.
#[derive(Default)]
struct Side {
    agent: Option<Agent>,
    log: Vec<Record>,
    /// Prompts that a person has given it, and tools that its agent has run.
    deeds: usize,
}

impl Side {
    fn step(&mut self, chat: &mut Chat, rng: &mut Rng, is_lively: bool, now: Moment) {
        if is_lively && rng.u8(..12) == 0 {
            let sent = chat.send(rng.u64(..).into(), "work".into(), Extras::default(), false, now);
            self.deeds += usize::from(sent.is_ok());
        } else if let Some(fact) = self.agent.as_mut().and_then(|agent| agent.next(rng, is_lively))
        {
            self.agent.take_if(|agent| agent.has_ended() && !agent.has_news());
            chat.on_fact(fact, now);
        }
        if let Some((_, timer)) = chat.next_timer().filter(|(due, _)| *due <= now) {
            chat.on_timer(timer, now);
        }
        let step = chat.take_step();
        let is_a_tool = |record: &&Record| matches!(record.event, Event::ToolBegan { .. });
        self.deeds += step.records.iter().filter(is_a_tool).count();
        self.log.extend(step.records);
        for effect in step.effects {
            match (&mut self.agent, effect) {
                (Some(agent), effect) => drop(agent.obey(effect, rng)),
                (None, Effect::StartAgent { resume }) => self.agent = Some(Agent::start(resume)),
                (None, _) => {}
            }
        }
    }
}

fn comes_home(seed: u64) {
    let (mut rng, mut far, mut rules_for_home) =
        (Rng::with_seed(seed), Side::default(), Homecoming::default());
    let (mut now, mut uptime) = (Moment::default(), Uptime::default());
    let mut chat = Chat::create(settings(), rules(), now);
    let (mut lid_is_shut, mut woke_at, mut link_lost_at, mut was_reached) =
        (rng.bool(), uptime, None, false);
    for number in 0.. {
        assert!(number < 100 * STEPS, "COMES-HOME: it stays away");
        let is_lively = number < STEPS;
        let span = Duration::from_millis(rng.u64(..2000));
        now = now + span;
        uptime = uptime + span;
        far.step(&mut chat, &mut rng, is_lively, now);
        match rng.u8(..20) {
            0 if is_lively => {
                rules_for_home.on_wake();
                (lid_is_shut, woke_at, link_lost_at, was_reached) =
                    (rng.bool(), uptime, None, false);
            }
            1 if is_lively => {
                rules_for_home.lose_link();
                link_lost_at = Some(uptime).filter(|_| was_reached);
            }
            _ => {
                was_reached = true;
                let has_jobs = !chat.history().jobs.is_empty();
                let away = Away { is_busy: chat.is_busy(), has_jobs, ..Away::default() };
                if rules_for_home.stays_for(&away, lid_is_shut, uptime).is_none() {
                    assert!(
                        !lid_is_shut || uptime.since(woke_at) > BRIEF_WAKE,
                        "COMES-HOME: to a shut lid"
                    );
                    let is_steady =
                        link_lost_at.is_none_or(|at| uptime.since(at) > Duration::from_secs(4));
                    assert!(is_steady, "COMES-HOME: on a link that flaps");
                    break;
                }
            }
        }
    }
    chat.begin(seed.into(), Interrupt::Now, now).unwrap();
    let before = far.log.len();
    while chat.paused(now).is_none() {
        far.step(&mut chat, &mut rng, false, now);
    }
    let is_a_loss = |record: &Record| {
        matches!(
            record.event,
            Event::AutoResumeScheduled { .. } | Event::TurnEnded { outcome: Outcome::Cut, .. }
        )
    };
    assert!(!far.log[before..].iter().any(is_a_loss), "COMES-HOME: it cuts a turn or ends a job");
}

fn meets_its_fork(seed: u64) {
    let (mut rng, now) = (Rng::with_seed(seed), Moment::default());
    let mut run = |is_a_fork| {
        let (mut side, mut chat) = (Side::default(), Chat::create(settings(), rules(), now));
        if is_a_fork {
            chat.replace_lost(settings(), None, now);
        }
        chat.wake_agent(now).unwrap();
        (0..rng.usize(..30)).for_each(|_| side.step(&mut chat, &mut rng, true, now));
        (side.log.iter().any(|record| is_work(&record.event)), side.deeds)
    };
    let [(ours_has_worked, our_deeds), (theirs_has_worked, their_deeds)] =
        [false, true].map(&mut run);
    match Meeting::of(ours_has_worked, theirs_has_worked) {
        Meeting::OursGoesOn => assert_eq!(their_deeds, 0, "ACKED-IS-KEPT: their work is deleted"),
        Meeting::TheirsGoesOn => assert_eq!(our_deeds, 0, "ACKED-IS-KEPT: our work is deleted"),
        Meeting::BothHaveWorked => {
            assert!(our_deeds > 0 && their_deeds > 0, "they stay two chats for nothing")
        }
    }
}

#[test]
fn a_chat_comes_home_at_a_moment_that_costs_nothing_and_a_fork_gives_way_only_if_it_has_nothing() {
    for seed in crate::seeds() {
        std::panic::catch_unwind(|| (comes_home(seed), meets_its_fork(seed)))
            .unwrap_or_else(|_| panic!("seed {seed} failed: SEEDS={seed}..{}", seed + 1));
    }
}
