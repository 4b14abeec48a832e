//! A policy is never wider than it says, whatever the agent's own default.

use serde_json::json;
use tote_testkit::Model;

use crate::assert_has;
use crate::real_agents::{pair_with, with_agent};

fn the_policy_holds_where_the_agents_own_default_would_never_ask(host: &str) {
    for agent in ["claude", "codex"] {
        let model = Model::start();
        let laptop = with_agent("laptop", agent, &model);
        laptop.trust_project(agent);
        laptop.write(
            "~/.claude/settings.json",
            json!({"permissions": {"defaultMode": "acceptEdits"}}).to_string(),
        );
        laptop.write("a", "");
        laptop.tote(&format!("new c --agent {agent} --policy none {host}"));
        laptop.run("send c 'run: rm a'");
        assert_eq!(model.turns_with("rm a").len(), 1);
        assert!(laptop.path("a").exists(), "{agent}");
    }
}

fn codex_can_write_once_its_policy_is_all(host: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with("codex", &model);
    for chat in ["set", "moved"] {
        laptop.tote(&format!("new {chat} --agent codex {host}"));
        laptop.ask(chat, &format!("run: touch {chat}-too-soon"));
    }
    laptop.tote("set set --policy all");
    laptop.ask("set", "run: touch here");
    laptop.tote("move moved cloud --policy all");
    laptop.ask("moved", "run: touch there");
    laptop.tote("set moved --policy none");
    laptop.ask("moved", "run: touch too-late");

    assert_eq!(server.sh("ls"), "a\nhere\nthere\n");
}

#[test]
fn a_sandbox_that_the_project_names_holds_in_codexs_ui_under_any_policy() {
    let model = Model::start();
    let (laptop, _server) = pair_with("codex", &model);
    laptop.write(".codex/config.toml", "sandbox_mode = 'read-only'");
    laptop.tote("new c --agent codex --terminal");
    laptop.ask("c", "say: hello");
    laptop.tote("set c --policy all");
    laptop.ask("c", "run: touch made");
    assert!(!laptop.path("made").exists());
}

for_each_host!(
    the_policy_holds_where_the_agents_own_default_would_never_ask,
    codex_can_write_once_its_policy_is_all
);

#[test]
fn a_policy_that_is_narrowed_narrows_the_mode_and_one_that_cannot_hold_is_named() {
    let model = Model::start();
    let mut laptop = with_agent("laptop", "codex", &model);
    laptop.tote("new c --agent codex --policy all");
    laptop.ask("c", "run: touch a");
    laptop.tote("set c --policy none");
    laptop.ask("c", "run: rm a");
    assert!(laptop.path("a").exists());

    laptop.install("pi", &model);
    assert_has(
        laptop.run("new p --agent pi --policy none").stderr,
        "the policy none does not limit it",
    );
    assert_eq!(laptop.run("new q --agent pi --policy all").stderr, "");
}
