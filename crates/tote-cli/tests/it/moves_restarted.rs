//! A daemon at either end is restarted or stopped during a move.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tote_testkit::{Fate, Machine, Run, is_alive, until};

use crate::{GATE, NOTICES, assert_has, linked_pair, open_gate, start_turn};

#[test]
fn a_move_goes_on_when_the_far_daemon_is_restarted_whichever_way_it_goes() {
    let (laptop, server, _link) = linked_pair();
    for (from, to) in [(&laptop, "cloud"), (&server, "here")] {
        laptop.queue("c", to, GATE);
        from.pid_in("~/tool.pid");
        let moving = laptop.spawn(&format!("move c {to} --after-turn"));
        from.await_status("c", "moving");

        server.tote("daemon restart");
        open_gate(from);

        assert_eq!(Run::of(moving).code, 0);
        assert_eq!(laptop.tote("show c")["machine"], to);
    }
    assert_eq!(laptop.log("c").turns(), ["cloud completed", "here completed"]);
}

/// NO-STRAYS.
#[test]
fn a_daemon_that_is_stopped_ends_the_agent_that_it_started_for_a_chat_on_its_way() {
    let (laptop, server, link) = linked_pair();
    server.configure_agent("", &["sh", "-c", "echo $$ > ~/agent.pid; exec sleep 3000"]);
    let moving = laptop.spawn("move c cloud");
    let agent = server.pid_in("~/agent.pid");
    link.meddle(|message| if message.method == "hello" { Fate::Down } else { Fate::Pass });

    server.tote("daemon stop");

    assert_ne!(Run::of(moving).code, 0);
    assert!(!is_alive(agent));
    until("its holder's end", || server.processes("tote hold").is_empty());
}

#[test]
fn a_move_that_has_outlasted_a_restart_can_be_called_off() {
    let (laptop, server, link) = linked_pair();
    start_turn(&laptop);
    let moving = laptop.spawn("move c cloud --after-turn");
    laptop.await_status("c", "moving");
    let has_begun_again = Arc::new(AtomicBool::new(false));
    let seen = has_begun_again.clone();
    link.meddle(move |message| {
        seen.fetch_or(message.method == "transfer_check", Ordering::SeqCst);
        Fate::Pass
    });
    server.tote("daemon restart");
    until("the move to begin again", || has_begun_again.load(Ordering::SeqCst));
    laptop.await_status("c", "moving");

    assert_has(laptop.fails(2, "move c here"), "called off");

    assert_eq!(Run::of(moving).code, 1);
    assert_eq!(laptop.tote("show c")["status"], "running");
}

#[test]
fn a_move_goes_on_when_its_daemon_is_restarted() {
    let (laptop, server, _link) = linked_pair();
    start_turn(&laptop);
    let moving = laptop.spawn("move c cloud --after-turn");
    laptop.await_status("c", "moving");
    laptop.tote("daemon restart");
    open_gate(&laptop);
    let moved = Run::of(moving);
    assert_eq!(moved.code, 0, "{moved:?}");
    assert_eq!(server.tote("show c")["machine"], "here");
}

/// Its agent takes up a session only once `~/open` is there.
fn resume_slowly(machine: &Machine) {
    let script = r#"while read -r line; do
        case $line in *session/load*|*session/resume*)
            touch ~/resuming; until [ -e ~/open ]; do sleep 0.02; done
        esac
        printf '%s\n' "$line"
    done | tote scripted-agent"#;
    machine.configure_agent("", &["sh", "-c", script]);
}

/// Leaves the move at its last step: the chat has landed, and the laptop has let go of it.
fn move_until_the_agent_starts(laptop: &Machine, server: &Machine) -> std::process::Child {
    resume_slowly(server);
    start_turn(laptop);
    let moving = laptop.spawn("move c cloud --interrupt --json");
    until("the agent to start", || server.path("~/resuming").exists());
    laptop.await_owner("c", "cloud");
    moving
}

#[test]
fn a_move_succeeds_though_its_daemon_is_restarted_as_the_agent_starts() {
    let (laptop, server, _link) = linked_pair();
    let moving = move_until_the_agent_starts(&laptop, &server);

    laptop.tote("daemon restart");
    open_gate(&server);

    let moved = Run::of(moving);
    assert_eq!(moved.code, 0, "{moved:?}");
    assert_has(&moved.stdout, r#""resume":"exact""#);
    assert_has(&moved.stdout, &server.project.to_string_lossy());
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed"]);
}

#[test]
fn a_move_that_has_landed_is_not_reported_as_failed_after_a_crash() {
    let (laptop, server, link) = linked_pair();
    laptop.configure(NOTICES);
    let moving = move_until_the_agent_starts(&laptop, &server);
    let has_asked = Arc::new(AtomicBool::new(false));
    let seen = has_asked.clone();
    link.meddle(move |message| {
        seen.fetch_or(message.method == "transfer_forget" && message.is_answer, Ordering::SeqCst);
        Fate::Pass
    });

    laptop.kill_daemon();
    open_gate(&server);
    Run::of(moving);

    laptop.tote("wait c");
    until("the next daemon to settle the move", || has_asked.load(Ordering::SeqCst));
    laptop.tote("move c here");
    assert!(!laptop.read("~/notices").contains("did not move"));
}

/// NO-STRAYS.
#[test]
fn a_daemon_that_is_stopped_ends_a_set_up() {
    let (laptop, server, link) = linked_pair();
    let moving = laptop.spawn("move c cloud --setup 'echo $$ > ~/setup.pid; exec sleep 3000'");
    let setup = server.pid_in("~/setup.pid");
    link.meddle(|message| if message.method == "hello" { Fate::Down } else { Fate::Pass });

    server.tote("daemon stop");

    assert_ne!(Run::of(moving).code, 0);
    assert!(!is_alive(setup));
}
