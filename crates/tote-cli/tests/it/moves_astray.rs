//! Moves that nobody watches, that wait, or whose machines go quiet.

use serde_json::json;
use tote_testkit::{Fate, Machine, until};

use crate::{NOTICES, assert_has, await_notice, linked_pair, start_turn, text};

/// Its caller leaves once it waits for the turn.
fn start_waiting_move(laptop: &Machine) {
    let mut client = laptop.connect();
    let request = json!({"chat": "c", "to": "cloud", "interrupt": "after_turn"});
    let id = json!({"transferId": client.call("move", request).unwrap()});
    until("the copy", || {
        client.call("move_progress", id.clone()).unwrap()["phase"] == "waiting_for_safe_point"
    });
}

#[test]
fn a_waiting_move_that_a_crash_ends_is_reported() {
    let (laptop, _server, _link) = linked_pair();
    laptop.configure(NOTICES);
    start_turn(&laptop);
    start_waiting_move(&laptop);
    laptop.kill_daemon();
    laptop.tote("ls");
    await_notice(&laptop, "c did not move");
    assert_has(laptop.log("c").field("warning", "text").concat(), "move it again");
}

#[test]
fn a_waiting_move_is_called_off_or_replaced_by_the_next() {
    let (laptop, _server, _link) = linked_pair();
    start_turn(&laptop);
    start_waiting_move(&laptop);
    assert_has(laptop.fails(2, "move c here"), "called off");
    start_waiting_move(&laptop);
    assert_eq!(laptop.tote("move c cloud --interrupt")["continues"], "p~resume-1");
}

#[test]
fn an_agent_hears_that_its_move_was_refused() {
    let (laptop, _server, link) = linked_pair();
    link.take_down();
    laptop.ask("c", "run: tote move $TOTE_CHAT cloud || touch refused");
    assert!(laptop.path("refused").exists());
}

#[test]
fn a_prompt_whose_answer_is_lost_comes_with_the_id_that_makes_a_retry_safe() {
    let (laptop, server, link) = linked_pair();
    laptop.tote("move c cloud");
    link.meddle(|message| match (message.method, message.is_answer) {
        ("send", true) => Fate::Cut,
        _ => Fate::Pass,
    });
    let send = "send c 'run: echo once >> ~/ran'";
    let error = laptop.fails(1, send);
    link.restore();
    let flag = text(&error["hint"]).split_once("again with ").unwrap().1.split(',').next().unwrap();
    laptop.tote(&format!("{send} {flag}"));
    assert_eq!(server.read("~/ran"), "once\n");
}

#[test]
fn move_all_does_not_take_a_silent_machines_chats_for_idle() {
    let (laptop, _server, link) = linked_pair();
    laptop.tote("move c cloud");
    link.take_down();
    let run = laptop.run("move --all here");
    assert_eq!(run.code, 1);
    assert_has(run.stdout, "did not move: the machine that has c cannot be reached");
}

#[test]
fn an_original_that_is_fetched_after_a_take_back_is_reported_as_held() {
    let (laptop, _server, link) = linked_pair();
    start_turn(&laptop);
    laptop.tote("move c cloud --interrupt");
    link.take_down();
    laptop.tote("move c here --take-back");
    link.restore();
    let run = laptop.run("move cloud:c here --interrupt");
    assert_has(run.stderr, "`tote queue c-2 resume`");
    assert!(run.stdout.contains("c-2 is here") && !run.stdout.contains("goes on"));
}

#[test]
fn what_a_failed_move_has_left_there_is_deleted_with_the_chat() {
    let (laptop, server, link) = linked_pair();
    laptop.write("notes", "plum");
    laptop.ask("c", "say: plum");
    link.meddle(|message| match message.method == "transfer_check" && message.is_answer {
        true => Fate::Cut,
        false => Fate::Pass,
    });
    assert_ne!(laptop.run("move c cloud").code, 0);
    let holding_it = || server.sh("grep -rl plum ~/.tote --exclude='*.db*' || true");
    assert_ne!(holding_it(), "");

    laptop.tote("rm c");

    until("its copy to go", || holding_it().is_empty());
}
