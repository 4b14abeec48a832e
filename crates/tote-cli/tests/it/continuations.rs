//! CUT-GOES-ON, for every cause but a move.

use serde_json::json;
use tote_testkit::{Run, Signal, is_alive, signal};

use crate::{assert_has, laptop, open_gate, start_turn};

#[test]
fn after_sigkill_of_daemon_and_holder_the_old_agent_is_ended_and_every_prompt_runs_once() {
    let laptop = laptop();
    let tool = start_turn(&laptop);
    let agent = laptop.agent_pid("c");
    ["a", "b"].iter().for_each(|id| laptop.queue("c", id, &format!("run: echo {id} >> runs")));
    // Frozen and orphaned, the agent dies of the kernel's SIGHUP before it can end its tool.
    signal(agent, Signal::STOP);
    laptop.kill_daemon_and_holders();
    assert!(is_alive(tool));

    laptop.await_record("c", json!({"kind": "turn_delivered", "promptId": "p~resume-1"}));
    assert!(!is_alive(tool) && !is_alive(agent));
    open_gate(&laptop);
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert_eq!(log.turns(), ["p cut", "p~resume-1 completed", "a completed", "b completed"]);
    assert_eq!(log.field("auto_resume_scheduled", "reason"), ["daemon_restart"]);
    assert_eq!(laptop.read("runs"), "a\nb\n");
}

#[test]
fn a_waiting_send_follows_its_turn_through_a_stop_and_a_crash_of_the_daemon() {
    let laptop = laptop();
    start_turn(&laptop);
    let waiting = laptop.spawn("send c 'say: after' --prompt-id next");
    laptop.await_record("c", json!({"kind": "queued", "promptId": "next"}));
    laptop.tote("daemon stop");
    laptop.await_record("c", json!({"kind": "turn_delivered", "promptId": "p~resume-1"}));
    laptop.kill_daemon();
    open_gate(&laptop);
    assert_eq!(Run::of(waiting).stdout, "after\n");
}

#[test]
fn an_agent_that_dies_is_resumed_after_the_delay() {
    let laptop = laptop();
    laptop.configure("auto_resume_delays_ms = [10]");
    assert_eq!(
        laptop.ask("c", "run: [ -e died ] || { touch died; kill -9 $PPID; }\nsay: done"),
        "done"
    );
    let log = laptop.log("c");
    assert_eq!(log.field("auto_resume_scheduled", "reason"), ["agent_exit"]);
    assert_eq!(log.field("agent_released", "reason"), ["provider_exit"]);
    assert_eq!(log.field("turn_ended", "outcome"), ["failed", "completed"]);
}

#[test]
fn past_the_cap_or_with_no_delays_nothing_goes_on() {
    for (delays, turns, exhausted) in [
        ("[1, 1]", &["p failed", "p~resume-1 failed", "p~resume-2 failed"][..], 1),
        ("[]", &["p failed"], 0),
    ] {
        let laptop = laptop();
        laptop.configure(&format!("auto_resume_delays_ms = {delays}"));
        laptop.queue("c", "p", &"fail: 529 overloaded\n".repeat(5));
        laptop.fails(1, "wait c");
        let log = laptop.log("c");
        assert_eq!(log.turns(), turns);
        assert_eq!(log.field("auto_resume_exhausted", "promptId").len(), exhausted);
    }
}

#[test]
fn a_timed_retry_survives_a_restart_and_yields_to_a_new_prompt_or_a_stop() {
    let laptop = laptop();
    laptop.configure("auto_resume_delays_ms = [3600000]");
    for id in ["p", "q"] {
        laptop.queue("c", id, "fail: connection reset\nsay: recovered");
        laptop.await_record("c", json!({"kind": "turn_ended", "promptId": id}));
        let due = laptop.tote("show c")["resumeAt"].clone();
        laptop.kill_daemon();
        assert!(due.is_string() && laptop.tote("show c")["resumeAt"] == due);
        laptop.tote(if id == "p" { "send c 'say: hello' --prompt-id new" } else { "stop c" });
    }
    assert_eq!(
        laptop.log("c").turns(),
        ["p failed", "p~resume-1 completed", "new completed", "q failed"]
    );
    assert_eq!(laptop.tote("show c")["queue"], json!([]));
}

#[test]
fn a_usage_limit_waits_for_its_reset_and_ls_shows_when() {
    let laptop = laptop();
    laptop.queue("c", "p", "fail: usage limit reached|4102444800");
    laptop.await_record("c", json!({"kind": "auto_resume_scheduled", "reason": "usage_limit"}));
    assert_has(laptop.run("ls").stdout, "goes on at 2100-01-01T00:00:00");
}
