//! The terminal host against a scripted stand-in for Cursor, and against tmux's own faults.

use serde_json::json;
use tote_testkit::{Machine, Signal, is_alive, signal, until};

use crate::{assert_has, machine};

fn with_cursor(name: &str) -> Machine {
    let machine = machine(name);
    machine.write("~/cursor-agent.mjs", include_str!("cursor-agent.mjs"));
    machine.sh("chmod +x ~/cursor-agent.mjs; ln -s ~/cursor-agent.mjs ~/.local/bin/cursor-agent");
    machine.write(
        "~/.cursor/hooks.json",
        json!({"version": 1, "hooks": {"stop": [{"command": "cat > own-hook"}]}}).to_string(),
    );
    machine.configure("watchdog_interval = '200ms'\nauto_resume_delays_ms = [1]");
    assert_has(machine.fails(1, "new c --agent cursor --terminal"), "tote agent install cursor");
    machine.tote("agent install cursor");
    machine
}

pub(crate) fn laptop() -> Machine {
    let laptop = with_cursor("laptop");
    laptop.tote("new c --agent cursor --terminal");
    laptop
}

fn start_work(laptop: &Machine) {
    laptop.queue("c", "p", "work");
    laptop.await_record("c", json!({"kind": "tool_began"}));
}

#[test]
fn a_swallowed_enter_is_pressed_again_and_the_text_is_not_doubled() {
    let (laptop, lines) = (laptop(), (1..=50).map(|n| format!("line {n}\n")).collect::<String>());
    assert_eq!(laptop.ask("c", &format!("{lines}recall")), format!("{lines}recall \n"));
    assert!(laptop.path("own-hook").exists());
}

#[test]
fn a_quick_reply_that_quotes_the_busy_hint_ends_its_turn() {
    let laptop = laptop();
    assert_eq!(laptop.ask("c", "hello"), "ctrl+c to stop, esc to interrupt");
    assert_eq!(laptop.tote("show c")["status"], "idle");
    start_work(&laptop);
    assert_eq!(laptop.tote("show c")["status"], "running");
}

#[test]
fn a_prompt_reaches_a_pane_in_copy_mode() {
    let laptop = laptop();
    laptop.pane_of("c").tmux(&["copy-mode"]);
    assert_has(laptop.ask("c", "a; b #{pane_id} $(x)\nrecall"), "a; b #{pane_id} $(x)\n");
}

#[test]
fn removing_a_chat_spares_those_with_similar_names() {
    let laptop = with_cursor("laptop");
    let pids = ["api", "api-2", "v1.2"].map(|name| {
        laptop.tote(&format!("new {name} --agent cursor --terminal"))["pid"].as_u64().unwrap()
    });

    laptop.tote("rm api");
    assert_eq!(pids.map(is_alive), [false, true, true]);
    ["api-2", "v1.2"].iter().for_each(|name| assert_has(laptop.ask(name, "recall"), "recall"));
}

#[test]
fn a_dead_pane_fails_the_turn_with_its_last_lines() {
    let laptop = laptop();
    laptop.tote("send c --prompt-id p crash");
    let log = laptop.log("c");
    assert_eq!(log.turns(), ["p failed", "p~resume-1 completed"]);
    assert_has(log.field("turn_ended", "tail")[0], "out of cheese");
    assert_eq!(log.field("agent_released", "reason"), ["provider_exit"]);
}

#[test]
fn a_lost_pane_fails_the_turn_once_and_it_goes_on() {
    let laptop = laptop();
    start_work(&laptop);
    laptop.pane_of("c").tmux(&["kill-server"]);
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert_eq!(log.turns(), ["p failed", "p~resume-1 completed"]);
    assert_eq!(log.field("agent_released", "reason"), ["session_loss"]);
}

#[test]
fn an_attached_ui_waits_for_the_retry_of_a_turn_whose_pane_was_lost() {
    let laptop = laptop();
    laptop.configure("watchdog_interval = '2s'\nauto_resume_delays_ms = [1000]");
    laptop.tote("daemon restart");
    let screen = laptop.terminal((100, 24), "tote attach c; echo detached; read line");
    start_work(&laptop);
    until("the viewer", || !laptop.pane_of("c").tmux(&["list-clients"]).is_empty());

    laptop.pane_of("c").tmux(&["kill-server"]);

    laptop.tote("wait c");
    until("a new viewer", || !laptop.pane_of("c").tmux(&["list-clients"]).is_empty());
    laptop.pane_of("c").tmux(&["detach-client"]);
    screen.await_text("c goes on.");
}

#[test]
fn a_viewer_whose_tmux_server_dies_restores_the_terminal_so_that_ctrl_c_ends_its_wait() {
    let laptop = laptop();
    laptop.configure("watchdog_interval = '200ms'\nauto_resume_delays_ms = [600000]");
    laptop.tote("daemon restart");
    let screen = laptop.terminal((100, 24), "trap : INT; tote attach c; echo ended $?; read line");
    start_work(&laptop);
    screen.await_text("detaches");

    let server = laptop.pane_of("c").tmux(&["display", "-p", "#{pid}"]);
    signal(server.trim().parse().unwrap(), Signal::KILL);

    screen.await_text("will be started again");
    assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on}#{mouse_any_flag}"]).trim(), "00");
    screen.tmux(&["send-keys", "C-c"]);
    screen.await_text("ended 130");
    assert_eq!(laptop.tote("show c")["queue"], json!(["p~resume-1"]));
}

#[test]
fn a_ui_that_cannot_start_says_why() {
    let laptop = with_cursor("laptop");
    laptop.terminal((80, 24), "tote cursor --model broken").await_text("Unknown model: broken");
    assert_has(laptop.fails(1, "send project hello"), "Unknown model: broken");
}

#[test]
fn a_session_that_is_lost_is_rehydrated_aloud() {
    let laptop = laptop();
    laptop.ask("c", "plum");
    laptop.tote("close c");
    laptop.sh("rm -r ~/.cursor/chats ~/.tote/sessions");
    assert_has(laptop.ask("c", "recall"), "User: plum");
    assert_eq!(laptop.log("c").field("agent_started", "resume"), ["new", "rehydrated"]);
}

#[test]
fn cursor_is_marked_unverified_and_its_stand_in_moves_mid_turn() {
    let (laptop, server) = (laptop(), with_cursor("server"));
    assert!(
        laptop
            .run("agent ls")
            .stdout
            .lines()
            .any(|line| line.starts_with("cursor") && line.contains("unverified"))
    );
    laptop.add_machine("cloud", &server.link_command());
    laptop.ask("c", "plum");
    start_work(&laptop);
    assert_eq!(laptop.tote("move c cloud --interrupt")["resume"], "exact");
    assert_has(laptop.ask("c", "recall"), "plum");
    until("its tmux to be gone", || laptop.processes("tmux").is_empty());
}
