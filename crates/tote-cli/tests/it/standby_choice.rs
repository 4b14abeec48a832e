//! Which chats have a standby, and what switching it on and off does.

use std::time::Duration;

use serde_json::{Value, json};
use tote_testkit::{Machine, until};

use crate::standby::pair_with_standby;
use crate::{assert_has, linked_pair, open_gate, pair, start_turn};

const PATIENT: &str = "standby.takeover_after = '1h'";

fn standby_of(machine: &Machine, chat: &str) -> Value {
    machine.tote(&format!("show {chat}"))["standby"]["machine"].take()
}

#[test]
fn a_folders_standby_serves_its_forks_its_worktrees_and_chats_that_come_after_the_last() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q; git commit -q --allow-empty -m first; tote new d");
    assert_eq!(laptop.tote("standby . cloud")["chats"].as_array().unwrap().len(), 2);
    laptop.sh("tote fork c forked; tote new tree --worktree");
    assert_eq!(["forked", "tree"].map(|chat| standby_of(&laptop, chat)), ["cloud", "cloud"]);

    laptop.sh("tote rm c d forked; tote daemon restart; tote new later");
    assert_eq!(standby_of(&laptop, "later"), "cloud");

    laptop.sh("tote rm later; tote standby . off; tote new last");
    assert_eq!(["last", "tree"].map(|chat| standby_of(&laptop, chat)), [Value::Null, Value::Null]);
}

#[test]
fn off_holds_for_later_chats_and_for_those_that_are_away_whatever_the_config_says() {
    let (laptop, _server, _link) = pair_with_standby("standby.machine = 'cloud'");
    laptop.sh("tote new d; tote move c cloud; tote standby d off; tote new e; tote move c here");
    assert_eq!(["c", "d", "e"].map(|chat| standby_of(&laptop, chat)), [const { Value::Null }; 3]);
}

#[test]
fn an_idle_chat_that_comes_home_has_its_standby_again() {
    let (laptop, server, link) = pair_with_standby(PATIENT);
    link.set_round_trip(Duration::from_millis(200));
    laptop.sh("tote move c cloud; tote move c here");
    until("a replica", || server.tote("ls")[0]["replica"] == true);
    until("no trouble", || laptop.run("ls").stdout.contains("standby on cloud"));
}

#[test]
fn each_chat_of_the_folder_is_checked_and_one_that_cannot_be_covered_is_named() {
    let (laptop, server) = pair();
    server.configure("receive.max_policy = 'edits'");
    laptop.tote("new bold --policy all");
    assert_has(&laptop.tote("standby c cloud")["warnings"], "bold is uncovered");
}

#[test]
fn a_standby_that_the_config_gains_during_a_long_tool_covers_that_turn_until_it_is_taken_out() {
    let (laptop, server) = pair();
    laptop.sh("git init -q");
    start_turn(&laptop);
    laptop.await_record("c", json!({"kind": "tool_began"}));
    laptop.configure(&format!("standby.machine = 'cloud'\n{PATIENT}"));
    laptop.await_cover("c");
    laptop.configure("");
    assert_eq!(standby_of(&laptop, "c"), Value::Null);
    until("the replica to go", || server.tote("ls") == json!([]));
}

#[test]
fn an_off_that_the_standby_does_not_hear_leaves_the_cover_in_view() {
    let (laptop, _server, link) = pair_with_standby(PATIENT);
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    laptop.fails(6, "standby c off");
    assert_eq!(laptop.tote("show c")["standby"]["covered"], true);
}

#[test]
fn removing_the_machine_ends_its_cover_first_and_the_turn_runs_on() {
    let (laptop, server, _link) = pair_with_standby(PATIENT);
    start_turn(&laptop);
    laptop.await_cover("c");
    laptop.tote("machine rm cloud");
    assert_eq!(server.tote("ls"), json!([]));
    open_gate(&laptop);
    laptop.sh("tote wait c; tote new d");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
    assert_eq!(standby_of(&laptop, "d"), Value::Null);
}

#[test]
fn the_standby_cannot_take_back_a_chat_that_its_owner_is_running() {
    let (laptop, server, _link) = pair_with_standby(PATIENT);
    start_turn(&laptop);
    laptop.await_cover("c");
    assert_has(&server.fails(1, "move c here --take-back")["message"], "is not lost");
}

#[test]
fn a_takeover_does_not_bring_back_a_wider_policy_of_an_earlier_trip() {
    let (laptop, server, link) = linked_pair();
    laptop.configure(crate::standby::QUICK);
    laptop.sh("tote move c cloud --policy all; tote move c here; tote standby c cloud");
    laptop.queue("c", "p", "ask: execute rm -rf data");
    laptop.await_status("c", "waiting");
    laptop.await_cover("c");
    link.take_down();
    server.await_owner("c", "here");
    assert_eq!(server.await_status("c", "waiting")["policy"], "ask");
}
