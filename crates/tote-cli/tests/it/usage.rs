//! What a chat has used, as the real agents report it, and whether they are trying their provider
//! again.

use serde_json::{Value, json};
use tote_testkit::{CACHED_TOKENS, INPUT_TOKENS, Link, Machine, Model, OUTPUT_TOKENS, until};

use crate::real_agents::{call, with_agent};
use crate::standby::QUICK;
use crate::{NOTICES, assert_has, await_notice};

macro_rules! for_each_agent_and_host {
    ($($test:ident),+) => {$(
        mod $test {
            #[test] fn claude_acp() { super::$test("claude", "") }
            #[test] fn claude_terminal() { super::$test("claude", "--terminal") }
            #[test] fn codex_acp() { super::$test("codex", "") }
            #[test] fn codex_terminal() { super::$test("codex", "--terminal") }
            #[test] fn pi_acp() { super::$test("pi", "") }
            #[test] fn pi_terminal() { super::$test("pi", "--terminal") }
        }
    )+};
}

fn with_chat(agent: &str, host: &str, model: &Model) -> Machine {
    let laptop = prepared(agent, model);
    laptop.tote(&format!("new c --agent {agent} --policy all {host}"));
    laptop
}

fn prepared(agent: &str, model: &Model) -> Machine {
    let laptop = with_agent("laptop", agent, model);
    laptop.sh("git init -q; git commit -q --allow-empty -m first");
    laptop.trust_project(agent);
    if agent == "pi" {
        let file = "~/.pi/agent/models.json";
        let mut models: Value = serde_json::from_str(&laptop.read(file)).unwrap();
        // Ten cents for each reply.
        let prices = json!({"input": 0, "output": 100_000, "cacheRead": 0, "cacheWrite": 0});
        models["providers"]["local"]["models"][0]["cost"] = prices;
        laptop.write(file, models.to_string());
    }
    laptop
}

fn tokens(machine: &Machine) -> [u64; 3] {
    let usage = machine.tote("show c")["usage"].take();
    ["inputTokens", "cachedTokens", "outputTokens"].map(|kind| usage[kind].as_u64().unwrap_or(0))
}

fn reported_by(model: &Model) -> [u64; 3] {
    [INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS].map(|each| each * model.requests().len() as u64)
}

fn every_token_is_counted_once_across_a_restart_a_move_and_a_takeover(agent: &str, host: &str) {
    let model = Model::start();
    let (laptop, server) = (with_chat(agent, host, &model), with_agent("server", agent, &model));
    std::fs::remove_dir(&server.project).unwrap();
    let link = Link::to(&server);
    laptop.configure(QUICK);
    laptop.add_machine("cloud", &link.command());

    laptop.ask("c", "run: true\nsay: one");
    laptop.tote("daemon restart");
    laptop.ask("c", "say: two");
    until("the cost, if it has one", || {
        laptop.tote("show c")["usage"]["costUsd"].is_null() == (agent == "codex")
    });
    laptop.tote("move c cloud");
    laptop.ask("c", "say: three");
    laptop.tote("move c here");
    assert_eq!(tokens(&laptop), reported_by(&model));

    model.allow_edits();
    laptop.tote("standby c cloud");
    server.write("~/open", "");
    laptop.queue(
        "c",
        "p",
        "run: touch ~/waits; until [ -e ~/open ]; do sleep 0.05; done\nsay: four",
    );
    until("the tool", || laptop.path("~/waits").exists());
    until("its reply to count", || tokens(&laptop) == reported_by(&model));
    laptop.await_cover("c");
    link.take_down();
    laptop.power_off();
    server.await_owner("c", "here");
    server.sh("tote wait c; tote close c");
    assert_eq!(tokens(&server), reported_by(&model));
}

fn a_retry_shows_at_once(agent: &str, host: &str) {
    let model = Model::start();
    let mut laptop = prepared(agent, &model);
    laptop.set_env("CLAUDE_CODE_MAX_RETRIES", "10");
    let retries_off = [
        ("~/.pi/agent/settings.json", r#""enabled":false"#),
        ("~/.codex/config.toml", "stream_max_retries = 0"),
    ];
    for (file, setting) in retries_off {
        laptop.write(file, laptop.read(file).replace(setting, ""));
    }
    laptop.tote(&format!("new c --agent {agent} --policy all {host}"));
    laptop.queue("c", "p", "fail: 500");
    until("the retry", || laptop.run("ls").stdout.contains("retrying its provider"));
    laptop.tote("stop c");
    assert_eq!(laptop.tote("show c")["retrying"], Value::Null);
}

for_each_agent_and_host!(
    every_token_is_counted_once_across_a_restart_a_move_and_a_takeover,
    a_retry_shows_at_once
);

#[test]
fn a_subagent_a_compaction_and_a_fork_are_counted_once() {
    let model = Model::start();
    let laptop = with_chat("claude", "", &model);
    let task =
        json!({"description": "look", "prompt": "say: looked", "subagent_type": "general-purpose"});
    laptop.ask("c", &(call("Agent", task) + "say: done"));
    until("its jobs to end", || laptop.tote("show c")["jobs"] == json!([]));
    laptop.sh("tote wait c; tote send c /compact; tote close c");
    assert_eq!(tokens(&laptop), reported_by(&model));
    laptop
        .sh("tote fork c d; tote rm c; tote set d --name c; tote send c 'say: more'; tote close c");
    assert_eq!(tokens(&laptop), reported_by(&model));
}

#[test]
fn a_turn_stops_at_its_cost_limit_and_goes_on_when_that_is_lifted() {
    let model = Model::start();
    let laptop = with_chat("pi", "", &model);
    laptop.configure(NOTICES);
    laptop.tote("set c --max-cost 0.15");
    laptop.queue("c", "p", "run: true\nrun: true\nrun: until [ -e ~/open ]; do sleep 0.05; done");
    await_notice(&laptop, "c has reached its cost limit");
    laptop.await_status("c", "held");
    laptop.sh("touch ~/open; tote set c --max-cost ''; tote wait c");
    assert_eq!(laptop.log("c").turns(), ["p stopped", "p~resume-1 completed"]);
}

#[test]
fn claude_codes_own_status_line_still_runs_and_its_cost_comes_during_the_turn() {
    let model = Model::start();
    let laptop = prepared("claude", &model);
    let file = "~/.claude/settings.json";
    let mut settings: Value = serde_json::from_str(&laptop.read(file)).unwrap_or_default();
    settings["statusLine"] =
        json!({"type": "command", "command": "grep -o total_cost_usd > ~/line # mine"});
    laptop.write(file, settings.to_string());
    laptop.tote("new c --agent claude --policy all --terminal");
    laptop.queue("c", "p", "run: until [ -e ~/open ]; do sleep 0.05; done");
    until("its cost", || laptop.tote("show c")["usage"]["costUsd"].is_f64());
    until("its line", || laptop.read("~/line").contains("total_cost_usd"));
}

#[test]
fn a_cost_limit_is_refused_for_an_agent_that_reports_no_cost() {
    let laptop = with_chat("codex", "", &Model::start());
    assert_has(laptop.fails(1, "set c --max-cost 5"), "codex reports no cost");
}
