//! A chat's model and mode are the agent's, and the provider's limits are understood.

use serde_json::{Value, json};
use tote_testkit::Model;

use crate::real_agents::{call, pair_with, with_agent};
use crate::{assert_has, text};

fn model_asked_for(model: &Model) -> String {
    let body: Value = serde_json::from_str(&model.requests().pop().unwrap().body).unwrap();
    text(&body["model"]).into()
}

fn claude_codes_mode_goes_back_to_its_default(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy none --mode acceptEdits {host}"));
    let writes = |name: &str| {
        laptop.ask("c", &call("Write", json!({"file_path": laptop.path(name), "content": "x"})));
        laptop.path(name).exists()
    };
    assert!(writes("asked-for"));
    laptop.tote("set c --mode ''");
    assert!(!writes("unasked"));
}

fn a_mode_that_was_widened_there_does_not_come_home_in_the_session(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy none {host}"));
    laptop.tote("move c cloud");
    laptop.tote("set c --mode acceptEdits");
    laptop.ask("c", "say: there");
    laptop.tote("move c here");
    laptop.ask("c", &call("Write", json!({"file_path": laptop.path("unasked"), "content": "x"})));
    assert!(!laptop.path("unasked").exists());
}

for_each_host!(
    claude_codes_mode_goes_back_to_its_default,
    a_mode_that_was_widened_there_does_not_come_home_in_the_session
);

/// A model of that agent's that is not its default: as it is chosen, and a part of its full name.
fn another_model(agent: &str) -> (&'static str, &'static str) {
    match agent {
        "claude" => ("haiku", "haiku"),
        "codex" => ("gpt-6.2-astra", "astra"),
        _ => ("local/other", "other"),
    }
}

fn the_model_goes_back_to_its_default(agent: &str) {
    for host in ["", "--terminal"] {
        let (model, (chosen, part)) = (Model::start(), another_model(agent));
        let laptop = with_agent("laptop", agent, &model);
        laptop.trust_project(agent);
        laptop.tote(&format!("new c --agent {agent} --model {chosen} {host}"));
        laptop.ask("c", "say: one");
        assert_has(model_asked_for(&model), part);
        laptop.tote("set c --model ''");
        laptop.ask("c", "say: two");
        assert!(!model_asked_for(&model).contains(part), "{host}");
    }
}

fn a_model_that_is_typed_into_the_ui_holds(agent: &str) {
    let (model, (chosen, part)) = (Model::start(), another_model(agent));
    // Another model has other tools, or is named in the system prompt.
    model.allow_edits();
    let (laptop, _server) = pair_with(agent, &model);
    let first = match agent {
        "claude" => "sonnet",
        "codex" => "gpt-5.5",
        _ => "local/local",
    };
    laptop.tote(&format!("new c --agent {agent} --terminal --model {first}"));
    laptop.ask("c", "say: one");
    let pane = laptop.pane_of("c");
    pane.submit(&if agent == "codex" { "/model".into() } else { format!("/model {chosen}") });
    match agent {
        "claude" => drop(pane.await_text("Switch model?")),
        "codex" => {
            pane.await_text("Select Model");
            pane.press("1");
            pane.await_text("Reasoning");
        }
        _ => {}
    }
    tote_testkit::until("the model to change", || {
        pane.press("Enter");
        std::thread::sleep(std::time::Duration::from_secs(1));
        text(&laptop.tote("show c")["model"]).contains(part)
    });
    laptop.tote("move c cloud");
    laptop.ask("c", "say: two");
    assert_has(model_asked_for(&model), part);
}

for_each_agent!(the_model_goes_back_to_its_default, a_model_that_is_typed_into_the_ui_holds);

fn a_session_limit_is_waited_out_until_the_time_that_it_names(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude {host}"));
    laptop.queue("c", "p", "fail: 429 You've hit your session limit · resets 3:07pm (Asia/Tokyo)");
    laptop.await_record("c", json!({"kind": "auto_resume_scheduled", "reason": "usage_limit"}));
    let due = laptop.tote("show c")["resumeAt"].take();
    // Just after that time it tries again in two minutes, not on the next day.
    let has_just_passed = ("06:07".."06:22").contains(&laptop.sh("date -u +%H:%M").trim());
    assert!(text(&due).ends_with("T06:07:00.000Z") || has_just_passed, "{due}");
}

for_each_host!(a_session_limit_is_waited_out_until_the_time_that_it_names);

#[test]
fn a_turn_that_ends_at_the_output_limit_says_so() {
    // Claude Code and Codex ask for the rest by themselves, and fail the turn if they get none.
    for host in ["", "--terminal"] {
        let model = Model::start();
        let laptop = with_agent("laptop", "pi", &model);
        laptop.tote(&format!("new c --agent pi {host}"));
        assert_has(&laptop.tote("send c 'overflow: on and on'")["warnings"], "max_tokens");
    }
    let laptop = crate::laptop();
    let says_so = "tote scripted-agent | while read -r line; do echo \"$line\" | sed \
                   s/end_turn/max_tokens/; done";
    laptop.configure_agent("", &["sh", "-c", says_so]);
    assert_has(&laptop.tote("send c 'say: on and on'")["warnings"], "max_tokens");
}
