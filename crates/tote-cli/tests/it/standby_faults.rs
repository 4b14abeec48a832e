//! Covers under outages, restarts, and standbys that fail.

use serde_json::json;
use tote_testkit::{Fate, Run, is_alive, is_stopped, until};

use crate::standby::{QUICK, pair_with_standby};
use crate::{GATE, assert_has, await_notice, open_gate, start_turn};

#[test]
fn a_short_outage_and_a_restart_of_either_side_cut_nothing() {
    let (laptop, server, link) = pair_with_standby("standby.takeover_after = '1h'");
    start_turn(&laptop);
    let agent = laptop.await_cover("c")["pid"].take();

    link.take_down();
    let sending = laptop.spawn("send c --no-wait --prompt-id next 'say: next'");
    until("the outage to show", || laptop.run("ls").stdout.contains("covered by cloud, but"));
    assert!(is_alive(sending.id().into()), "the prompt was acknowledged without the standby");
    link.restore();
    assert_eq!(Run::of(sending).code, 0);
    assert_eq!(server.log("c").field("queued", "promptId"), ["p", "next"]);

    server.kill_daemon();
    laptop.tote("daemon restart");
    laptop.await_cover("c");
    laptop.await_status("c", "running");
    open_gate(&laptop);
    assert_eq!(laptop.tote("wait c")["pid"], agent);
    assert_eq!(laptop.log("c").turns(), ["p completed", "next completed"]);
}

#[test]
fn a_frozen_chat_thaws_when_its_standby_answers_without_having_taken_over() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    server.kill_daemon();
    laptop.await_status("c", "in_doubt");
    until("the tool to be frozen", || is_stopped(tool));
    assert_has(&laptop.fails(6, "send c hello")["hint"], "--take-back");
    laptop.fails(6, "move c cloud");
    await_notice(&laptop, "c is paused, because cloud cannot be reached");

    link.restore();
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn a_take_back_is_the_way_out_and_the_original_never_runs_beside_it() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    let tool = start_turn(&laptop);
    let original = laptop.await_cover("c")["id"].take();
    link.take_down();
    server.kill_daemon();
    laptop.await_status("c", "in_doubt");
    laptop.tote("move c here --take-back");
    assert!(!is_alive(tool));
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.tote("last c")["reply"], "through");

    link.restore();
    until("the original to go", || laptop.run(&format!("show {original}")).code == 4);
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 1);
}

#[test]
fn calls_after_the_last_checkpoint_are_named_and_leave_no_second_chat() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    let second_gate = "run: until [ -e ~/again ]; do sleep 0.02; done";
    laptop.queue(
        "c",
        "p",
        &format!(
            "{GATE}\nrun: touch unsaved\n{second_gate}\nrun: touch unsent\nrun: case $PWD in \
             */laptop/*) sleep 600;; esac"
        ),
    );
    laptop.pid_in("~/tool.pid");
    laptop.await_cover("c");
    link.meddle(|message| {
        if message.method == "standby_write" && !message.is_answer {
            message.json["params"]["transferId"] = "unknown".into();
        }
        Fate::Pass
    });
    open_gate(&laptop);
    server.await_record("c", json!({"kind": "tool_began", "title": &second_gate[5..]}));
    link.take_down();
    laptop.write("~/again", "");
    until("the laptop to work on", || laptop.path("unsent").exists());

    server.await_owner("c", "here");
    assert!(!server.path("unsaved").exists());
    assert_has(server.log("c").text_of("p~resume-1"), "touch unsaved");
    link.restore();
    await_notice(&laptop, "c went on on cloud");
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 1);
    assert!(laptop.path("unsent").exists());
}

#[test]
fn a_replica_of_an_idle_chat_is_never_taken_over_and_can_be_taken_back() {
    let (laptop, server, _link) = pair_with_standby(QUICK);
    laptop.ask("c", "run: echo edit > file\nsay: plum");
    until("the replica to have it all", || laptop.tote("show c")["standby"]["behindMs"] == 0);
    laptop.power_off();
    assert_eq!(server.tote("last c")["reply"], "plum");
    server.tote("move c here --take-back");
    assert_has(server.ask("c", "recall:"), "say: plum");
    assert_eq!(
        (server.read("file").as_str(), &server.tote("show c")["resume"]),
        ("edit\n", &json!("exact"))
    );
}

#[test]
fn a_power_cut_loses_no_acknowledged_prompt() {
    let (laptop, server, _link) = pair_with_standby(QUICK);
    start_turn(&laptop);
    laptop.await_cover("c");
    laptop.queue("c", "next", "run: echo once >> runs");
    laptop.power_off();
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    laptop.await_owner("c", "cloud");
    laptop.tote("move c here");
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed", "next completed"]);
    assert_eq!(laptop.read("runs"), "once\n");
}

#[test]
fn a_short_soak_of_takeovers_loses_no_prompt_and_no_file() {
    let tally = tote_testkit::takeovers(env!("CARGO_BIN_EXE_tote"), 2, 1);
    assert!(tally.prompts_acknowledged >= 8);
}
