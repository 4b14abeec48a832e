//! What a standby costs, and how quickly it takes over.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use tote_testkit::{Fate, Link, Logind, Machine, Model, Sshd, Wire};

use crate::{at_most, await_closely, idle_cpu, machine, median, ms, pair, repository, row, timed};

const GATE: &str = "run: until [ -e ~/open ]; do sleep 0.2; done";

/// The chat `c` in a repository of 50,000 files, with a standby 100 ms away.
fn far_standby(laptop: &Machine, server: &Machine, flags: &str) -> Link {
    let link = Link::to(server);
    std::fs::remove_dir(&server.project).unwrap();
    repository(laptop, 50_000);
    laptop.add_machine("cloud", &link.command());
    laptop.sh(&format!("tote new c --policy all {flags}; tote standby c cloud --stay; sync"));
    link.set_round_trip(Duration::from_millis(100));
    link
}

pub(crate) fn lag_and_hand_over() {
    let (laptop, server) = (machine("laptop"), machine("server"));
    let logind = Logind::on(&laptop);
    let _link = far_standby(&laptop, &server, "");

    let edit = |number| {
        format!(
            "run: sleep 2; for f in src/30/1*; do echo {number} >> $f; done; touch edit-{number}\n"
        )
    };
    laptop.queue("c", "edits", &format!("{}{GATE}", (0..9).map(edit).collect::<String>()));
    let lags = (0..9).map(|number| {
        let file = format!("edit-{number}");
        await_closely(|| laptop.path(&file).exists());
        timed(|| await_closely(|| server.path(&file).exists()))
    });
    let lags: Vec<f64> = lags.collect();
    row("The replica behind a tool's end", median(lags.clone()), 1000.0, "ms", at_most(&lags));

    let hand_over = |number| {
        laptop.await_cover("c");
        sleep(Duration::from_secs(2));
        laptop.write("latest", format!("{number}"));
        let signalled = SystemTime::now();
        logind.prepare_for_sleep(true);
        sleep(Duration::from_secs(4));
        logind.prepare_for_sleep(false);
        let log = server.log("c");
        let landed =
            humantime::parse_rfc3339(log.field("transferred_in", "at").last().unwrap()).unwrap();
        assert_eq!(server.read("latest"), format!("{number}"));
        laptop.sh("tote stop c; tote move c here");
        laptop.queue("c", &format!("p{number}"), GATE);
        ms(landed.duration_since(signalled).unwrap())
    };
    let times: Vec<f64> = (0..5).map(hand_over).collect();
    row(
        "From the sleep signal to the chat's landing",
        median(times.clone()),
        1000.0,
        "ms",
        at_most(&times),
    );
}

pub(crate) fn cost_of_a_cover() {
    let (model, mut laptop, mut server) = (Model::start(), machine("laptop"), machine("server"));
    laptop.install("claude", &model);
    server.install("claude", &model);
    let link = far_standby(&laptop, &server, "--agent claude");
    let step = |number| format!("run: echo line >> src/40/{number}.txt; sleep 1\n");
    let prompt = format!("{}say: done", (0..20).map(step).collect::<String>());
    laptop.ask("c", "say: hello");
    let turn = |standby| {
        laptop.sh(&format!("tote standby c {standby}; sleep 3"));
        timed(|| laptop.ask("c", &prompt))
    };
    let runs = [(); 3].map(|()| ["off", "cloud"].map(turn));
    let [alone, covered] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
    let baseline = format!("{:.2} s; uncovered {:.2} s", covered / 1000.0, alone / 1000.0);
    row(
        "A covered turn of Claude Code is slower by",
        (covered / alone - 1.0) * 100.0,
        2.0,
        "%",
        baseline,
    );

    // The folder's copy closes after 30 s, and the link a minute after its last use.
    sleep(Duration::from_secs(100));
    let messages = Arc::new(AtomicU64::new(0));
    let counted = messages.clone();
    link.meddle(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Fate::Pass
    });
    let share = idle_cpu(&laptop);
    row(
        "An idle chat with a standby, in 30 s: messages",
        messages.load(Ordering::Relaxed) as f64,
        0.0,
        "",
        "",
    );
    row("… the daemon's CPU", share, 0.01, "%", "");
}

/// The agent's tool writes down the time as fast as it can.
pub(crate) fn window_after_a_wake() {
    let (laptop, server) = pair();
    laptop.configure("standby = { machine = 'cloud', takeover_after = '3s', come_home = false }");
    laptop.write("tick.sh", "until [ -e ~/open ]; do echo $EPOCHREALTIME; done > ~/ticks");
    server.write("~/open", "");
    laptop.sh("git init -q; tote new c");
    let window = |number| {
        laptop.queue("c", &format!("p{number}"), "run: bash tick.sh");
        laptop.await_cover("c");
        sleep(Duration::from_millis(500));
        let stopped = laptop.sleep();
        server.await_owner("c", "here");
        server.tote("wait c");
        let before = laptop.read("~/ticks").lines().count();
        laptop.wake(stopped);
        sleep(Duration::from_secs(1));
        laptop.await_owner("c", "cloud");
        laptop.tote("move c here");
        // The first may have been read from the clock before the sleep.
        let ticks: Vec<f64> =
            laptop.read("~/ticks").lines().skip(before + 1).flat_map(str::parse).collect();
        ticks.last().zip(ticks.first()).map_or(0.0, |(last, first)| (last - first) * 1000.0)
    };
    let windows: Vec<f64> = (0..15).map(window).collect();
    println!(
        "| A woken agent runs before it is frozen | {:.1} ms | | {} | |",
        median(windows.clone()),
        at_most(&windows)
    );
}

/// The laptop sleeps in the middle of a turn, which ends on the standby or is still running there.
pub(crate) fn way_home() {
    let (laptop, server) = (machine("laptop"), machine("server"));
    laptop.configure("standby.takeover_after = '6s'");
    let link = far_standby(&laptop, &server, "");
    laptop.tote("standby c cloud");
    server.write("~/open", "");
    let round = |(number, is_running): (u32, bool)| {
        let edits =
            format!("run: for f in src/30/1*; do echo {number} >> $f; done; touch edit-{number}");
        let rest = format!("run: until [ -e ~/end-{number} ]; do sleep 0.2; done");
        let end_turn = || server.write(&format!("~/end-{number}"), "");
        laptop.queue("c", &format!("p{number}"), &format!("{GATE}\n{edits}\n{rest}"));
        laptop.await_cover("c");
        sleep(Duration::from_secs(2));
        let stopped = laptop.sleep();
        await_closely(|| server.path(&format!("edit-{number}")).exists());
        if !is_running {
            end_turn();
        }
        // Long enough for the link to have been given up, as after any real sleep.
        link.take_down();
        sleep(Duration::from_secs(5));
        link.restore();
        laptop.wake(stopped);
        let current = timed(|| await_closely(|| laptop.path(&format!("edit-{number}")).exists()));
        end_turn();
        [current, current + timed(|| await_closely(|| is_home(&laptop)))]
    };
    let ended: Vec<[f64; 2]> = (0..3).zip([false; 3]).map(round).collect();
    let running: Vec<[f64; 2]> = (3..6).zip([true; 3]).map(round).collect();
    for (work, rounds, at, goal) in [
        ("From the lid's opening to current files", &ended, 0, 2000.0),
        ("… while the turn still runs", &running, 0, 2000.0),
        ("… to an idle chat at home", &ended, 1, 3000.0),
    ] {
        let times: Vec<f64> = rounds.iter().map(|round| round[at]).collect();
        row(work, median(times.clone()), goal, "ms", at_most(&times));
    }
}

fn is_home(laptop: &Machine) -> bool {
    sleep(Duration::from_millis(20));
    let chat = laptop.tote("ls")[0].take();
    chat["machine"] == "here" && chat["status"] == "idle"
}

/// Each figure is from a new pair of machines, since a set-up runs once.
pub(crate) fn cost_of_a_setup() {
    let pause = |flags: &str| {
        let (laptop, _server) = pair();
        laptop.tote("new c");
        laptop.queue("c", "p", GATE);
        laptop.tote(&format!("move c cloud --interrupt {flags}"))["pauseMs"].as_f64().unwrap()
    };
    let takeover = |flags: &str| {
        let (laptop, server) = pair();
        let logind = Logind::on(&laptop);
        laptop.tote("daemon restart");
        laptop.sh(&format!("tote new c; tote standby c cloud {flags}"));
        laptop.queue("c", "p", "run: touch ~/running; until [ -e ~/open ]; do sleep 0.2; done");
        laptop.await_cover("c");
        sleep(Duration::from_secs(1));
        logind.prepare_for_sleep(true);
        timed(|| await_closely(|| server.path("~/running").exists()))
    };
    let measures = [
        ("Pause with a 20 s set-up", pause as fn(&str) -> f64),
        ("From sleep to the turn going on, with one", takeover),
    ];
    for (work, measure) in measures {
        let runs = [(); 3].map(|()| ["--no-setup", "--setup 'sleep 20'"].map(measure));
        let [without, with] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
        row(work, with, without * 1.1 + 30.0, "ms", format!("{without:.0} ms with none"));
    }
}

/// The daemon and the freezers together.
pub(crate) fn frozen_chats() {
    let (laptop, server) = (machine("laptop"), machine("server"));
    let link = Link::to(&server);
    std::fs::remove_dir(&server.project).unwrap();
    laptop.add_machine("cloud", &link.command());
    laptop.sh("git init -q; for n in $(seq 50); do tote new c$n; done; tote standby . cloud");
    for name in (1..=50).map(|number| format!("c{number}")) {
        laptop.queue(&name, "p", "run: sleep 600");
        laptop.await_cover(&name);
    }
    link.take_down();
    server.kill_daemon();
    (1..=50).for_each(|number| drop(laptop.await_status(&format!("c{number}"), "in_doubt")));
    let daemon = laptop.daemon_pid().unwrap();
    // With the time of the children that have ended, which are the tries to dial.
    let ticks = || -> f64 {
        let pids =
            format!("{daemon} $(ps -o pid=,args= --ppid {daemon} | awk '/ freeze /{{print $1}}')");
        let sum = "awk '{sum += $14 + $15 + $16 + $17} END {print sum}'";
        let said = laptop.sh(&format!("for pid in {pids}; do cat /proc/$pid/stat; done | {sum}"));
        said.trim().parse().unwrap()
    };
    // The owner tries to dial less often after its first minute.
    sleep(Duration::from_secs(45));
    let before = ticks();
    sleep(Duration::from_secs(20));
    row("CPU of 50 frozen chats", (ticks() - before) / 20.0, 2.0, "%", "");
}

pub(crate) fn prompt_after_a_large_write() {
    let (laptop, server) = (machine("laptop"), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    let sshd = Sshd::serving(&server);
    let wire = Wire::to(&sshd);
    laptop.sh(&format!("tote machine add cloud {}", wire.arguments));
    laptop.sh("git init -q; tote new c; tote standby c cloud");
    laptop.queue(
        "c",
        "p",
        &format!("{GATE}\nrun: head -c 40000000 /dev/urandom > large; touch ~/written"),
    );
    laptop.queue("c", "next", "run: touch ~/next\nrun: sleep 600");
    laptop.await_cover("c");
    wire.limit_to_mbit(2);
    laptop.write("~/open", "");
    await_closely(|| laptop.path("~/written").exists());
    let took = timed(|| await_closely(|| laptop.path("~/next").exists()));
    assert!(laptop.run("ls").stdout.contains("catching up"));
    // That is how long the link takes for what a stream may have on its way.
    let round_trip = 256.0 * 1024.0 * 8.0 / 2000.0;
    let work = "The next prompt after a turn that wrote 40 MB, at 2 Mbit/s";
    row(work, took, round_trip, "ms", "the goal is one round trip on the full link");
}
