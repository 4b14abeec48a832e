//! Ending a turn in an agent's own UI, with more input waiting or by quitting.

use serde_json::json;
use tote_testkit::{Model, until};

use crate::real_agents::with_agent;
use crate::terminal::{start_tool, talking};
use crate::{assert_has, open_gate};

#[test]
fn a_stop_also_stops_a_steer_that_was_waiting() {
    for agent in ["claude", "codex"] {
        let model = Model::start();
        let laptop = talking(agent, &model, "", "--policy all");
        start_tool(&laptop);
        assert_eq!(laptop.tote("send c --steer --no-wait 'stream: on and on'")["steered"], true);
        laptop.tote("stop c");
        assert_eq!(laptop.ask("c", "say: next"), "next", "{agent}");
    }
}

#[test]
fn quitting_the_agent_stops_the_turn_for_good() {
    for (agent, quit) in [("claude", "/exit"), ("pi", "/quit")] {
        let model = Model::start();
        let laptop = talking(agent, &model, "auto_resume_delays_ms = [1]", "--policy all");
        start_tool(&laptop);
        laptop.pane_of("c").submit(quit);
        laptop.await_record("c", json!({"kind": "agent_released"}));
        assert_eq!(laptop.log("c").turns(), ["first completed", "p stopped"], "{agent}");
    }
}

#[test]
fn a_fetch_from_codexs_sandbox_needs_no_trust_and_names_what_waited_in_its_ui() {
    let model = Model::start();
    let (server, laptop) =
        (talking("codex", &model, "", "--policy all"), with_agent("home", "codex", &model));
    laptop.trust_project("codex");
    laptop.add_machine("cloud", &server.link_command());
    start_tool(&server);
    let pane = server.pane_of("c");
    pane.draft("say: later");
    pane.press("Tab");
    pane.await_text("Queued follow-up");

    open_gate(&laptop);
    laptop.tote("move c here --interrupt --policy all");
    until("the turn to end", || laptop.tote("show c")["status"] == "idle");
    assert_has(laptop.log("c").field("warning", "text").concat(), "messages were waiting");
}
