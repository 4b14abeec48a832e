//! Real servers, containers and pods, with real Claude Code. `scripts/check-machines` runs these.

mod arm64;
mod kubernetes;
mod podman;
mod servers;

use std::path::PathBuf;

use serde_json::json;
use tote_testkit::{Machine, Model, NODE_ADDRESS, until};

/// Waits for as long as it is on the laptop, and elsewhere until its folder has the file `go`.
const WAIT: &str = "hostname >> visited; case $PWD in */laptop/*) while :; do sleep 0.1; done;; \
                    esac
touch ~/.waiting; until [ -e go ]; do sleep 0.1; done; echo done > result";

fn top(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap().join(path)
}

fn laptop(model: &Model) -> Machine {
    let program = std::env::var("PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_tote").into());
    let mut laptop = Machine::on_the_shared_disk(program, "laptop");
    laptop.install("claude", model);
    laptop.write("wait.sh", WAIT);
    laptop.sh("git init -q; git add .; git commit -qm first");
    laptop.trust_project("claude");
    laptop
}

fn model() -> Model {
    Model::start_at(NODE_ADDRESS)
}

/// The chat `c` has a memory, and is in the middle of the turn `p`.
fn start_turn(laptop: &Machine, host: &str) {
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    laptop.ask("c", "Remember the word plum.\nsay: noted");
    laptop.queue("c", "p", "run: sh wait.sh\nsay: finished");
    until("the tool to run", || !laptop.read("visited").is_empty());
}

/// Lets the turn end where it is, and brings the chat home.
fn finish_and_fetch(laptop: &Machine, model: &Model) {
    assert_eq!(laptop.run("exec c -- touch go").code, 0);
    laptop.tote("wait c");
    assert_eq!(laptop.tote("move c here")["resume"], "exact");

    let turns = laptop.log("c").turns();
    assert!(turns.last().unwrap().ends_with("completed"), "{turns:?}");
    assert_eq!(turns.iter().filter(|turn| turn.ends_with("completed")).count(), 2, "{turns:?}");
    assert_eq!(laptop.tote("last c")["reply"], json!("finished"));
    assert_eq!(laptop.read("result"), "done\n");
    assert!(model.requests().last().unwrap().body.contains("Remember the word plum"));
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}
