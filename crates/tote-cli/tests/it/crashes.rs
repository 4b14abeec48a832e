//! ONE-OWNER and NO-LOST-FILE with real daemons: a crash at every durable step, a cut at every
//! message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tote_testkit::folder::{GIT_STATE, contents};
use tote_testkit::{Fate, Link, Machine, Message, until};

use crate::{assert_has, linked_pair, open_gate, start_turn};

/// A chat in the middle of a turn, with a prompt queued, whose repository both machines have had.
struct Sweep {
    laptop: Machine,
    server: Machine,
    link: Link,
    here: bool,
    edits: u32,
}

fn describe(machine: &Machine) -> String {
    format!("{:?}\n{}", contents(&machine.project), machine.sh(GIT_STATE))
}

impl Sweep {
    fn new() -> Sweep {
        let (laptop, server, link) = linked_pair();
        [&laptop, &server].iter().for_each(|machine| {
            machine.configure(&format!("auto_resume_delays_ms = {:?}", [1; 500]))
        });
        laptop.sh("git init -q; touch 0; git add .; git commit -qm first");
        start_turn(&laptop);
        laptop.queue("c", "next", "run: echo once >> runs");
        laptop.tote("move c cloud --interrupt");
        Sweep { laptop, server, link, here: false, edits: 0 }
    }

    /// The source and the target.
    fn ends(&self) -> (&Machine, &Machine) {
        if self.here { (&self.laptop, &self.server) } else { (&self.server, &self.laptop) }
    }

    /// Whatever goes wrong, the target's folder ends as it was or as the source's, by where the
    /// chat is.
    fn try_move(&mut self, what: &str) {
        self.edits += 1;
        let (source, target) = self.ends();
        source.sh(&format!(
            "git mv {} {1}; echo {1} > {1}; git commit -qam {1}; echo {1} > staged; git add \
             staged; echo {1} > loose",
            self.edits - 1,
            self.edits
        ));
        let before = (describe(source), describe(target));
        let run = self
            .laptop
            .run(&format!("move c {} --interrupt", if self.here { "cloud" } else { "here" }));
        let here = self.laptop.settled_with(&self.server, "c");

        assert!(run.code != 0 || here != self.here, "{what}: {run:?}");
        assert_eq!(describe(source), before.0, "{what}");
        let expected = if here == self.here { before.1 } else { before.0 };
        until(&format!("the folder after {what}"), || describe(target) == expected);
        self.here = here;
    }

    fn start_from(&mut self, here: bool) {
        self.link.restore();
        if self.here != here {
            self.try_move("a plain move");
            assert_eq!(self.here, here);
        }
    }

    fn finish(mut self) {
        self.start_from(true);
        open_gate(&self.laptop);
        self.laptop.tote("wait c");
        let turns = self.laptop.log("c").turns();
        let (cut, last) = turns.split_at(turns.len() - 2);
        assert!(cut.iter().all(|turn| turn.ends_with(" cut")), "{turns:?}");
        assert_eq!(last, [format!("p~resume-{} completed", cut.len()), "next completed".into()]);
        assert_eq!(self.laptop.read("runs"), "once\n");
        until("the server to have no agent", || self.server.processes("TOTE_LAUNCH").is_empty());
    }
}

/// The message that carries the seal, in either direction.
fn is_seal(message: &Message) -> bool {
    (message.method, message.is_answer) == ("transfer_finish", false)
        || (message.is_answer && ["transfer_begin", "transfer_seal"].contains(&message.method))
}

fn crash_at_every_step(from_here: bool) {
    let on_source = ["begun", "paused", "before-seal", "sealed", "before-commit", "committed"];
    let on_target =
        ["staged", "apply-journalled", "apply-file", "apply-git", "applied", "landed", "barred"];
    let mut sweep = Sweep::new();
    for point in on_source.into_iter().chain(on_target).chain(["carrying-seal"]) {
        sweep.start_from(from_here);
        let crashes = match point {
            "carrying-seal" => &sweep.laptop,
            _ if on_source.contains(&point) => sweep.ends().0,
            _ => sweep.ends().1,
        };
        crashes.write("~/.tote/crash-at", point);
        let armed = crashes.path("~/.tote/crash-at");
        sweep.link.meddle(move |message| {
            if point == "barred" && is_seal(&message) { Fate::Cut } else { Fate::Pass }
        });
        sweep.try_move(point);
        assert!(!armed.exists(), "{point} was never reached");
    }
    sweep.finish();
}

fn cut_at_every_message(from_here: bool) {
    let mut sweep = Sweep::new();
    for number in 0.. {
        sweep.start_from(from_here);
        let (cut, mut seen) = (Arc::new(AtomicBool::new(false)), 0);
        let told = cut.clone();
        sweep.link.meddle(move |message| {
            let counts = message.method.starts_with("transfer_");
            seen += usize::from(counts);
            if counts && seen == number + 1 && !told.swap(true, Ordering::SeqCst) {
                Fate::Cut
            } else {
                Fate::Pass
            }
        });
        sweep.try_move(&format!("a cut at message {number}"));
        if !cut.load(Ordering::SeqCst) {
            assert!(number > 8);
            break;
        }
    }
    sweep.finish();
}

#[test]
fn a_push_survives_a_crash_at_every_step() {
    crash_at_every_step(true);
}

#[test]
fn a_fetch_survives_a_crash_at_every_step() {
    crash_at_every_step(false);
}

#[test]
fn a_push_survives_a_cut_at_every_message() {
    cut_at_every_message(true);
}

#[test]
fn a_fetch_survives_a_cut_at_every_message() {
    cut_at_every_message(false);
}

/// The link goes down for good with the seal on its way, or with the target's answer.
fn in_doubt(landed: bool) -> (Machine, Machine, Link) {
    let (laptop, server, link) = linked_pair();
    start_turn(&laptop);
    link.meddle(move |message| {
        if message.method == "transfer_finish" && message.is_answer == landed {
            Fate::Down
        } else {
            Fate::Pass
        }
    });
    laptop.fails(6, "move c cloud --interrupt");
    assert_has(laptop.run("ls").stdout, "in_doubt");
    laptop.fails(6, "send c hello");
    (laptop, server, link)
}

#[test]
fn a_move_in_doubt_settles_by_itself_even_across_a_restart() {
    for landed in [false, true] {
        let (laptop, server, link) = in_doubt(landed);
        laptop.kill_daemon();
        assert_eq!(laptop.tote("show c")["status"], "in_doubt");
        assert_eq!(laptop.processes("TOTE_LAUNCH"), [0; 0]);
        link.restore();
        assert_eq!(laptop.settled_with(&server, "c"), !landed);
    }
}

#[test]
fn removing_a_machine_names_what_it_strands_and_adding_it_again_settles_that() {
    let (laptop, server, link) = in_doubt(false);
    assert_has(laptop.run("machine rm cloud").stdout, "`tote move c here --take-back`");
    link.restore();
    laptop.add_machine("again", &link.command());
    assert!(laptop.settled_with(&server, "c"));
}

#[test]
fn take_back_forks_the_copy_and_an_original_that_comes_back_is_held() {
    let (laptop, server, link) = in_doubt(false);
    let original = laptop.tote("show c")["id"].clone();
    open_gate(&laptop);
    assert_has(laptop.run("move c here --take-back").stderr, "work may be repeated");
    assert_ne!(laptop.tote("wait c")["id"], original);
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed"]);

    link.restore();
    assert_eq!(laptop.await_status(&original.to_string(), "held")["name"], "c-2");
    assert_eq!(server.tote("ls"), json!([]));
    laptop.fails(1, "move c here --take-back");
}

#[test]
fn a_short_soak_loses_no_number_and_repeats_no_prompt() {
    let soak = tote_testkit::soak(env!("CARGO_BIN_EXE_tote"), 12, 1);
    assert!(soak.numbers_written > 0 && soak.daemons_killed > 0, "{soak:?}");
}
