//! The real `tote` program, run as users run it, on throwaway machines.

macro_rules! for_each_agent {
    ($($test:ident),+) => {$(
        mod $test {
            #[test] fn claude() { super::$test("claude") }
            #[test] fn codex() { super::$test("codex") }
            #[test] fn pi() { super::$test("pi") }
        }
    )+};
}

/// For tests that take the flags of `tote new`.
macro_rules! for_each_host {
    ($($test:ident),+) => {$(
        mod $test {
            #[test] fn acp() { super::$test("") }
            #[test] fn terminal() { super::$test("--terminal") }
        }
    )+};
}

mod adopt;
mod chats;
mod continuations;
mod crashes;
mod daemon;
mod daily;
mod deaths;
mod diff;
mod editor;
mod editor_faults;
mod folders;
mod guard;
mod holders;
mod homecoming;
mod hook_files;
mod jobs;
mod landing;
mod limits;
mod many;
mod memory;
mod mishaps;
mod moves;
mod moves_astray;
mod moves_restarted;
mod network;
mod new_server;
mod night;
mod notes;
mod own_ui;
mod pipes;
mod policies;
mod pools;
mod readiness;
mod real_agents;
mod released;
mod rules;
mod scripting;
mod settings;
mod setup;
mod space;
mod standby;
mod standby_faults;
mod standby_forks;
mod standby_strain;
mod store;
mod streams;
mod sync;
mod terminal;
mod terminal_faults;
mod terminal_stops;
mod tui;
mod undo;
mod usage;
mod web;
mod worktrees;

use serde_json::Value;
use tote_testkit::{Link, Machine};

/// A step that runs until its machine has the file `~/open`.
const GATE: &str = "run: echo $$ > ~/tool.pid; until [ -e ~/open ]; do sleep 0.02; done";
/// One pixel, in base64.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8\
                   BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/// `PROGRAM=FILE` tests another build, such as the release binary.
fn machine(name: &str) -> Machine {
    Machine::new(std::env::var("PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_tote").into()), name)
}

/// A machine with the chat `c`.
fn laptop() -> Machine {
    let laptop = machine("laptop");
    laptop.tote("new c");
    laptop
}

/// A laptop with the chat `c`, and a server that it knows as `cloud`.
fn pair() -> (Machine, Machine) {
    let (laptop, server) = (laptop(), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    laptop.add_machine("cloud", &server.link_command());
    (laptop, server)
}

/// Starts the turn `p` of the chat `c`, and gives the pid of its tool once that waits at the gate.
fn start_turn(machine: &Machine) -> u64 {
    let _ = std::fs::remove_file(machine.path("~/tool.pid"));
    machine.queue("c", "p", &format!("{GATE}\nsay: through"));
    machine.await_record("c", serde_json::json!({"kind": "tool_began"}));
    machine.pid_in("~/tool.pid")
}

fn open_gate(machine: &Machine) {
    machine.write("~/open", "");
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(
        text.contains(part),
        "{part:?} is not in: {}",
        text.chars().take(3000).collect::<String>()
    );
}

/// The same, with the test in the middle of the link.
fn linked_pair() -> (Machine, Machine, Link) {
    let (laptop, server) = (laptop(), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    let link = Link::to(&server);
    laptop.add_machine("cloud", &link.command());
    (laptop, server, link)
}

/// A config line with which every notice goes into the file `~/notices`.
const NOTICES: &str = r#"notify_command = ["sh", "-c", 'echo "$0" >> ~/notices']"#;

#[track_caller]
fn await_notice(machine: &Machine, part: &str) {
    tote_testkit::until(part, || machine.read("~/notices").contains(part));
}
