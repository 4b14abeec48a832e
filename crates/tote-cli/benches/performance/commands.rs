//! Commands and the daemon, with the scripted agent behind both tote and acpx.

use std::process::Stdio;

use serde_json::json;
use tote_testkit::Machine;

use crate::{machine, median, memory, row, timed};

/// The median time of the whole command, with no shell around it.
fn command(machine: &Machine, runs: usize, words: &[&str]) -> f64 {
    let run = || {
        assert!(
            machine
                .command(words[0])
                .args(&words[1..])
                .stdout(Stdio::null())
                .output()
                .unwrap()
                .status
                .success(),
            "{words:?}"
        )
    };
    run();
    median((0..runs).map(|_| timed(run)))
}

pub(crate) fn beside_acpx() {
    let laptop = machine("laptop");
    laptop.sh("tote new c; tote send c hello; touch ~/.scripted-agent/$(acpx --agent 'tote \
               scripted-agent' sessions new).jsonl");
    let cases: [(&str, &[&str], &[&str], f64); 3] = [
        ("A prompt to a warm instant agent", &["send", "c", "say: hello"], &["say: hello"], 100.0),
        ("`ls`", &["ls"], &["sessions", "list", "--local"], 50.0),
        (
            "Relaying and storing 100,000 chunks",
            &["send", "c", "flood: 100000"],
            &["exec", "flood: 100000"],
            4.0,
        ),
    ];
    for (work, ours, theirs, factor) in cases {
        let ours =
            command(&laptop, if factor > 4.0 { 101 } else { 7 }, &[&["tote"], ours].concat());
        let theirs =
            command(&laptop, 5, &[&["acpx", "--agent", "tote scripted-agent"], theirs].concat());
        row(
            work,
            ours,
            theirs / factor,
            "ms",
            format_args!("acpx {theirs:.0} ms, {:.1} x", theirs / ours),
        );
    }
}

pub(crate) fn with_chats(chats: usize, records_each: usize) -> Machine {
    let laptop = machine("laptop");
    laptop.tote("ls");
    let mut client = laptop.connect();
    for name in (0..chats).map(|number| format!("c{number}")) {
        client.call("new", json!({"name": name, "cwd": laptop.project})).unwrap();
        if records_each > 0 {
            laptop.sh(&format!(
                "tote send {name} 'flood: {records_each}' >/dev/null; tote close {name}"
            ));
        }
    }
    laptop
}

pub(crate) fn live_chats() {
    let laptop = with_chats(200, 0);
    (0..200).for_each(|number| drop(laptop.ask(&format!("c{number}"), "say: hello")));
    let share = crate::idle_cpu(&laptop);
    row("Daemon memory with 200 live chats", memory(&laptop, "VmRSS"), 50.0, "MB", "");
    row("… its idle CPU", share, 0.1, "%", "");
}

pub(crate) fn restart_with_busy_chats() {
    let laptop = with_chats(20, 0);
    for chat in (0..20).map(|number| format!("c{number}")) {
        laptop.queue(&chat, "p", "flood: 1000\nrun: exec sleep 600");
        laptop.await_record(&chat, serde_json::json!({"kind": "tool_began"}));
    }
    let private = |pid: u64| {
        let sum = "awk '/^Private_/ { kb += $2 } END { print kb }'";
        laptop.sh(&format!("{sum} /proc/{pid}/smaps_rollup")).trim().parse::<f64>().unwrap()
            * 1024.0
            / 1e6
    };
    row(
        "A holder's private memory",
        median(laptop.holders().into_iter().map(private)),
        1.0,
        "MB",
        "",
    );
    let restart = |_| timed(|| laptop.sh("tote daemon restart; tote queue c19"));
    row("`daemon restart` with 20 busy chats", median((0..7).map(restart)), 1000.0, "ms", "");
    assert!(laptop.tote("ls").as_array().unwrap().iter().all(|chat| chat["turn"] == "p"));
}

pub(crate) fn large_store() {
    let laptop = with_chats(1000, 1000);
    row("`ls` with 1,000 chats", command(&laptop, 21, &["tote", "ls"]), 30.0, "ms", "");
    let start = |_| {
        laptop.tote("daemon stop");
        timed(|| laptop.tote("show c1"))
    };
    row(
        "Daemon start to first answer, 1,000 chats and 1,000,000 records",
        median((0..7).map(start)),
        100.0,
        "ms",
        "",
    );
}
