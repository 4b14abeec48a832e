//! CUT-GOES-ON, however a real agent is ended: its last words must not pass for a user's Stop.

use serde_json::json;
use tote_testkit::{Machine, Model, Signal, is_alive, signal, until};

use crate::real_agents::with_agent;
use crate::terminal::{start_tool, talking};
use crate::{assert_has, open_gate};

const QUICK_RETRY: &str = "auto_resume_delays_ms = [1]";

/// Starts the turn `id`, which talks until it is cut, and calls `end` in the middle of it.
#[track_caller]
fn assert_goes_on(laptop: &Machine, model: &Model, id: &str, end: impl FnOnce()) {
    let prompt = format!("stream: {id}");
    laptop.queue("c", id, &prompt);
    until("the stream", || !model.turns_with(&prompt).is_empty());
    end();
    laptop.tote("wait c");
    let turns = laptop.log("c").turns();
    let expected = [format!("{id} failed"), format!("{id}~resume-1 completed")];
    assert!(turns.ends_with(&expected), "{turns:?}");
}

fn in_its_own_ui_a_turn_outlives_sigterm_and_a_hangup(agent: &str) {
    let model = Model::start();
    let config = format!("{QUICK_RETRY}\nwatchdog_interval = '200ms'");
    let laptop = talking(agent, &model, &config, "--policy all");
    assert_goes_on(&laptop, &model, "term", || signal(laptop.agent_pid("c"), Signal::TERM));
    assert_goes_on(&laptop, &model, "hangup", || drop(laptop.pane_of("c").tmux(&["kill-server"])));
}

fn over_acp_a_turn_outlives_the_adapter_and_the_agent_behind_it(agent: &str) {
    let model = Model::start();
    let laptop = with_agent("laptop", agent, &model);
    laptop.configure(QUICK_RETRY);
    laptop.tote(&format!("new c --agent {agent}"));
    laptop.ask("c", "Remember plum.\nsay: noted");
    let kill_the_agent_behind = || {
        let adapter = laptop.agent_pid("c");
        let behind = laptop.processes("TOTE_LAUNCH").into_iter().filter(|pid| *pid != adapter);
        for pid in behind {
            signal(pid, Signal::KILL);
            until("its end", || !is_alive(pid));
        }
    };

    assert_goes_on(&laptop, &model, "term", || signal(laptop.agent_pid("c"), Signal::TERM));
    assert_goes_on(&laptop, &model, "killed", kill_the_agent_behind);
    assert_eq!(laptop.log("c").field("agent_released", "reason"), ["provider_exit"; 2]);

    kill_the_agent_behind();
    assert_eq!(laptop.ask("c", "say: back"), "back", "after a death between turns");
    assert_has(&model.turns_with("say: back").pop().unwrap().body, "plum");
}

for_each_agent!(
    in_its_own_ui_a_turn_outlives_sigterm_and_a_hangup,
    over_acp_a_turn_outlives_the_adapter_and_the_agent_behind_it
);

#[test]
fn a_tool_that_pi_aborts_at_a_shutdown_counts_as_unfinished() {
    let model = Model::start();
    let laptop = talking("pi", &model, "", "--policy all");
    start_tool(&laptop);
    let pi = laptop.agent_pid("c");
    laptop.kill_daemon();
    signal(pi, Signal::TERM);
    until("Pi to exit", || !is_alive(pi));
    laptop.power_off();
    open_gate(&laptop);
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert_eq!(log.turns(), ["first completed", "p cut", "p~resume-1 completed"]);
    assert_eq!(log.text_of("p~resume-1").matches("sh gate.sh").count(), 2, "quoted, and listed");
}

#[test]
fn a_refusal_that_makes_codex_cancel_stops_the_turn_for_good() {
    let model = Model::start();
    let laptop = with_agent("laptop", "codex", &model);
    laptop.configure(QUICK_RETRY);
    laptop.tote("new c --agent codex --mode read-only");
    let call = crate::terminal::escalated_touch("denied");
    laptop.queue("c", "p", &format!("tool: exec_command {call}"));
    laptop.tote("wait c --until permission");
    laptop.tote("deny c");
    laptop.await_record("c", json!({"kind": "turn_ended"}));
    assert_eq!(laptop.log("c").turns(), ["p stopped"]);
}

#[test]
fn an_agent_that_cancels_by_itself_and_lives_on_has_stopped_the_turn() {
    let laptop = crate::laptop();
    let cancelling = concat!(
        r#"while read -r line; do id=${line#*\"id\":}; "#,
        r#"echo "{\"id\":${id%%,*},\"result\":{\"sessionId\":\"s\","#,
        r#"\"stopReason\":\"cancelled\"}}"; done"#,
    );
    laptop.configure_agent(QUICK_RETRY, &["sh", "-c", cancelling]);
    laptop.queue("c", "p", "hello");
    laptop.await_record("c", json!({"kind": "turn_ended"}));
    assert_eq!(laptop.log("c").turns(), ["p stopped"]);
}
