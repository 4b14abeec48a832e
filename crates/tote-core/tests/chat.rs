//! One chat's rules for the lease, the watchdog and continuations, an input at a time.

use std::time::Duration;

use serde_json::{Value, json};
use tote_core::chat::{Arrival, Cause, Chat, Effect, Ending, Fact, Failure, Rules, Timer};
use tote_core::transfer::{Custody, Interrupt};
use tote_core::{Extras, History, Host, Moment, Pane, Policy, Record, Settings, Usage};

const LEASE: Duration = Duration::from_secs(60);
const STALL_AFTER: Duration = Duration::from_secs(600);
const JOB_CAP: Duration = Duration::from_secs(24 * 3600);

fn rules() -> Rules {
    Rules {
        idle_timeout: LEASE,
        job_timeout: JOB_CAP,
        stall_after: STALL_AFTER,
        resume_delays: vec![Duration::from_secs(3600); 4],
    }
}

struct Bench {
    chat: Chat,
    now: Moment,
    log: Vec<Value>,
    effects: Vec<Effect>,
}

impl Bench {
    /// With the turn `p` under way.
    fn running() -> Bench {
        let settings = Settings {
            name: 1.into(),
            agent: 1.into(),
            host: Host::Terminal,
            cwd: "/".into(),
            policy: Policy::Ask,
            model: None,
            mode: None,
        };
        let now = Moment::default();
        let mut bench = Bench {
            chat: Chat::create(settings, rules(), now),
            now,
            log: Vec::new(),
            effects: Vec::new(),
        };
        bench.send("p");
        bench.ready();
        bench.fact(Fact::Delivered);
        bench
    }

    fn idle() -> Bench {
        let mut bench = Bench::running();
        bench.fact(Fact::TurnEnded(Ending::Completed));
        bench
    }

    fn input<T>(&mut self, input: impl FnOnce(&mut Chat, Moment) -> T) -> T {
        self.now = self.now + Duration::from_secs(1);
        let result = input(&mut self.chat, self.now);
        let step = self.chat.take_step();
        self.log.extend(step.records.iter().map(|record| json!(record)));
        self.effects.extend(step.effects);
        result
    }

    fn send(&mut self, id: &str) {
        self.input(|chat, now| {
            chat.send(id.parse().unwrap(), id.into(), Extras::default(), false, now)
        })
        .unwrap();
    }

    fn fact(&mut self, fact: Fact) {
        self.input(|chat, now| chat.on_fact(fact, now));
    }

    fn ready(&mut self) {
        self.fact(Fact::Ready { session: Some(1.into()), resumed: self.log.len() > 4 });
    }

    fn gone(&mut self) {
        self.fact(Fact::Gone { failure: None, ended_processes: Vec::new() });
    }

    fn ring(&mut self, (due, timer): (Moment, Timer)) {
        self.now = self.now.max(due);
        self.input(|chat, now| chat.on_timer(timer, now));
    }

    fn field(&self, kind: &str, field: &str) -> Vec<&str> {
        self.log
            .iter()
            .filter(|record| record["kind"] == kind)
            .map(|record| record[field].as_str().unwrap_or("null"))
            .collect()
    }

    fn delivered(&self) -> Vec<&str> {
        self.effects
            .iter()
            .filter_map(|effect| {
                if let Effect::Deliver { id, .. } = effect { Some(id.as_str()) } else { None }
            })
            .collect()
    }

    fn is_released(&self) -> bool {
        self.effects.contains(&Effect::Release)
    }
}

fn dead() -> Fact {
    Fact::Pane(Pane::Dead { last_lines: "out of cheese".into() })
}

fn failed(cause: Cause) -> Fact {
    Fact::TurnEnded(Ending::Failed(Failure::new(cause, "the real error")))
}

#[test]
fn an_expiry_from_before_newer_activity_does_nothing() {
    let mut bench = Bench::idle();
    let stale = bench.chat.next_timer().unwrap();
    bench.fact(Fact::Activity);
    bench.ring(stale);
    assert!(!bench.is_released());

    bench.ring(bench.chat.next_timer().unwrap());
    bench.gone();
    assert_eq!(bench.field("agent_released", "reason"), ["idle_expiry"]);
}

#[test]
fn a_turn_typed_into_the_pane_holds_off_the_expiry() {
    let mut bench = Bench::idle();
    let stale = bench.chat.next_timer().unwrap();
    bench.fact(Fact::Typed { id: 7.into(), text: "mine".into() });
    bench.ring(stale);
    bench.pass(LEASE * 2);
    assert!(!bench.is_released());
}

#[test]
fn input_that_races_an_expiry_is_delivered_once_to_a_resumed_agent() {
    let mut bench = Bench::idle();
    bench.ring(bench.chat.next_timer().unwrap());
    bench.send("late");
    assert_eq!(bench.delivered(), ["p"]);

    bench.gone();
    assert_eq!(bench.effects.last(), Some(&Effect::StartAgent { resume: Some(1.into()) }));
    bench.ready();
    assert_eq!(bench.delivered(), ["p", "late"]);
    assert_eq!(bench.field("turn_ended", "promptId"), ["p"]);
}

#[test]
fn only_the_second_missing_pane_in_a_row_fails_the_turn() {
    let mut bench = Bench::running();
    let before = (bench.log.len(), bench.effects.len());
    [Pane::Missing, Pane::Alive, Pane::Missing, Pane::Unknown, Pane::Missing]
        .into_iter()
        .for_each(|pane| bench.fact(Fact::Pane(pane)));
    assert_eq!((bench.log.len(), bench.effects.len()), before);

    bench.fact(Fact::Pane(Pane::Missing));
    bench.gone();
    assert_eq!(bench.field("turn_ended", "outcome"), ["failed"]);
    assert_eq!(bench.field("agent_released", "reason"), ["session_loss"]);
}

#[test]
fn a_dead_pane_fails_the_turn_at_once_with_its_last_lines() {
    let mut bench = Bench::running();
    bench.fact(dead());
    assert_eq!(bench.field("turn_ended", "tail"), ["out of cheese"]);
}

#[test]
fn a_failed_turn_keeps_its_error_whatever_tmux_reports_later() {
    for cause in [Cause::Provider, Cause::Refused] {
        let mut bench = Bench::running();
        [failed(cause), Fact::Pane(Pane::Missing), Fact::Pane(Pane::Missing), dead()]
            .into_iter()
            .for_each(|fact| bench.fact(fact));
        bench.gone();
        assert_eq!(bench.field("turn_ended", "error"), ["the real error"]);
    }
}

/// BUSY-NEVER-EXPIRES and ONE-OUTCOME.
#[test]
fn in_any_interleaving_only_an_idle_chat_expires_and_the_first_outcome_stands() {
    for seed in 0..20_000 {
        let (mut rng, mut bench) = (fastrand::Rng::with_seed(seed), Bench::running());
        let (mut timers, mut active_at) = (Vec::new(), bench.now);
        for number in 0..14 {
            timers.extend(bench.chat.next_timer().filter(|(_, timer)| *timer != Timer::Deadline));
            let (running, closing) =
                (bench.chat.history().running().is_some(), bench.chat.is_closing());
            let choice = rng.u8(..10);
            match choice {
                0 => bench.fact(Fact::Activity),
                1 => bench.send(&format!("q{number}")),
                2 => bench.fact(Fact::Typed { id: number.into(), text: "mine".into() }),
                3 => bench.fact(Fact::TurnEnded(Ending::Completed)),
                4 => bench.fact(failed(Cause::Refused)),
                5 => bench.ready(),
                6 if closing => bench.gone(),
                6 | 7 => bench.fact(
                    rng.choice([
                        dead(),
                        Fact::Pane(Pane::Missing),
                        Fact::Pane(Pane::Missing),
                        Fact::Pane(Pane::Alive),
                    ])
                    .unwrap(),
                ),
                _ => {
                    rng.choice(&timers).into_iter().for_each(|timer| bench.ring(*timer));
                    let expired = bench.chat.is_closing() && !closing;
                    assert!(
                        !expired || (!running && bench.now >= active_at + LEASE),
                        "seed {seed}"
                    );
                }
            }
            active_at = if choice < 6 { bench.now } else { active_at };
        }
        let mut ended = bench.field("turn_ended", "promptId");
        let count = ended.len();
        ended.sort();
        ended.dedup();
        assert_eq!(ended.len(), count, "seed {seed}");
    }
}

#[test]
fn a_prompt_that_a_persons_turn_overtakes_runs_after_it() {
    let mut bench = Bench::idle();
    bench.send("ours");
    bench.fact(Fact::Typed { id: "theirs".parse().unwrap(), text: "mine".into() });
    for fact in
        [Fact::TurnEnded(Ending::Completed), Fact::Delivered, Fact::TurnEnded(Ending::Completed)]
    {
        bench.fact(fact);
    }
    assert_eq!(bench.field("turn_ended", "promptId"), ["p", "theirs", "ours"]);
}

#[test]
fn a_prompt_that_lands_inside_a_persons_turn_is_not_run_again() {
    let mut bench = Bench::idle();
    bench.send("ours");
    bench.fact(Fact::Typed { id: 7.into(), text: "mine".into() });
    bench.fact(Fact::SteerAnswered { id: "ours".parse().unwrap(), taken: true });
    bench.fact(Fact::TurnEnded(Ending::Completed));
    assert_eq!((bench.field("steered", "promptId"), bench.chat.is_busy()), (vec!["ours"], false));
}

#[test]
fn a_stop_during_compaction_withdraws_nothing() {
    let mut bench = Bench::running();
    bench.send("next");
    bench.fact(Fact::ToolBegan { id: "compaction".into(), title: "Compacting".into() });
    bench.input(|chat, now| chat.begin(1.into(), Interrupt::Now, now)).unwrap();
    bench.fact(Fact::TurnEnded(Ending::Cancelled));
    let queue: Vec<&str> =
        bench.chat.history().queue().iter().map(|prompt| prompt.id.as_str()).collect();
    assert_eq!(queue, ["p~resume-1", "next"]);
}

#[test]
fn a_receiver_that_ignores_queue_order_and_unknown_records_still_runs_the_continuation() {
    let mut source = Bench::running();
    source.send("next");
    source.input(|chat, now| chat.begin(1.into(), Interrupt::Now, now)).unwrap();
    source.fact(Fact::TurnEnded(Ending::Cancelled));
    source.gone();

    let known = ["created", "queued", "turn_started", "turn_ended"];
    let read = |record: &Value| {
        let mut record = record.clone();
        if !known.iter().any(|kind| record["kind"] == *kind) {
            record["kind"] = "from_a_later_version".into();
        }
        Record::parse(&record.to_string()).unwrap()
    };
    let history = History::fold(source.log.iter().map(read)).unwrap();
    let arrival = Arrival {
        transfer: 1.into(),
        machine: "far".into(),
        folder: String::new(),
        settings: history.settings.clone(),
        note: String::new(),
        session_came: true,
    };
    let mut target = Bench {
        chat: Chat::open(
            history,
            source.log.len() as u64,
            Custody::Away { owner: 1.into() },
            rules(),
        ),
        effects: Vec::new(),
        ..source
    };
    target.input(|chat, now| chat.land(arrival, now));
    target.ready();
    target.fact(Fact::TurnEnded(Ending::Completed));
    assert_eq!(target.delivered(), ["next", "p~resume-1"]);
}

#[test]
fn a_timed_retry_keeps_its_wait_on_a_machine_whose_clock_differs() {
    let (hour, day) = (Duration::from_secs(3600), Duration::from_secs(24 * 3600));
    for targets_clock in [Moment::default(), Moment::default() + day * 2] {
        let mut source = Bench { now: Moment::default() + day, ..Bench::running() };
        source.gone();
        source.input(|chat, now| chat.begin(1.into(), Interrupt::Now, now)).unwrap();
        let wait = source.chat.resume_at().unwrap().since(source.now);
        assert!(wait > hour / 2);

        let (history, last_seq) = (source.chat.history().clone(), source.chat.last_seq());
        let arrival = Arrival {
            transfer: 1.into(),
            machine: "far".into(),
            folder: String::new(),
            settings: history.settings.clone(),
            note: String::new(),
            session_came: true,
        };
        let mut target = Chat::open(history, last_seq, Custody::Away { owner: 1.into() }, rules());
        target.land(arrival, targets_clock);
        assert_eq!(target.resume_at(), Some(targets_clock + wait));
    }
}

impl Bench {
    /// Lets the chat's timers ring until then.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some((at, timer)) = self.chat.next_timer().filter(|(at, _)| *at <= end) {
            self.now = self.now.max(at);
            self.chat.on_timer(timer, self.now);
        }
        self.now = end;
        self.input(|_, _| ());
    }

    fn count(&self, kind: &str) -> usize {
        self.log.iter().filter(|record| record["kind"] == kind).count()
    }
}

#[test]
fn sleep_is_neither_a_stall_nor_working_time() {
    let mut bench = Bench::running();
    bench.input(|chat, now| chat.limit_time(Some(STALL_AFTER * 2), now)).unwrap();
    bench.pass(STALL_AFTER / 2);
    bench.now = bench.now + JOB_CAP;
    bench.pass(STALL_AFTER / 4);
    assert_eq!([bench.count("quiet"), bench.count("limit_reached")], [0, 0]);
    bench.pass(STALL_AFTER / 2);
    assert_eq!([bench.count("quiet"), bench.count("limit_reached")], [1, 0]);
    bench.pass(STALL_AFTER);
    assert_eq!([bench.count("quiet"), bench.count("limit_reached")], [1, 1]);
}

#[test]
fn at_a_limit_a_tool_that_does_not_end_is_cut_after_a_while() {
    let mut bench = Bench::running();
    bench.fact(Fact::ToolBegan { id: "t".into(), title: "make".into() });
    bench.input(|chat, now| chat.limit_time(Some(Duration::from_secs(5)), now)).unwrap();
    bench.pass(Duration::from_secs(30));
    assert!(!bench.effects.contains(&Effect::Cancel));
    bench.pass(Duration::from_secs(6));
    assert!(bench.effects.contains(&Effect::Cancel));
}

#[test]
fn what_a_restored_session_lacks_stays_counted() {
    let mut bench = Bench::running();
    let session = bench.chat.history().session.clone().unwrap();
    bench.fact(Fact::Used(Usage::costing(5.0)));
    bench.fact(Fact::Used(Usage::costing(2.0)));
    bench.fact(Fact::UsedBefore(session, Usage::costing(3.0)));
    bench.fact(Fact::Used(Usage::costing(4.0)));
    assert_eq!(bench.chat.history().tally.usage, Usage::costing(6.0));
}
