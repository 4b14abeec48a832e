//! The real agents over ACP, against the stand-in model.

use serde_json::json;
use tote_testkit::{Machine, Model, Sshd, until};

use crate::{assert_has, machine, text};

/// On the laptop it waits for ever; anywhere else it reports what it finds.
pub(crate) const WORK: &str = r#"case $PWD in
*/laptop/*) echo before-the-cut > edit.txt; while :; do sleep 0.1; done;;
*) echo "found $(cat edit.txt) in $PWD" | tee found.txt;;
esac"#;

pub(crate) fn with_agent(name: &str, agent: &str, model: &Model) -> Machine {
    let mut machine = machine(name);
    machine.install(agent, model);
    machine
}

/// A laptop whose agent trusts the project, and a server that it knows as `cloud`.
pub(crate) fn pair_with(agent: &str, model: &Model) -> (Machine, Machine) {
    let (laptop, server) = (with_agent("laptop", agent, model), with_agent("server", agent, model));
    std::fs::remove_dir(&server.project).unwrap();
    laptop.sh("git init -q; echo a > a; git add .; git commit -qm first");
    laptop.trust_project(agent);
    laptop.add_machine("cloud", &server.link_command());
    (laptop, server)
}

#[test]
fn an_agent_that_fails_under_an_old_node_is_refused_with_that_cause() {
    let (laptop, server) = pair_with("pi", &Model::start());
    let node = server.sh("mkdir ~/old; echo ~/old/node");
    server.write("~/old/node", "#!/bin/sh\n[ \"$1\" = --version ] && echo v20.1.0\n");
    server.sh("chmod +x ~/old/node");
    server.configure(&format!("[agents.pi.env]\nPATH = '{}'", server.sh("printf %s ~/old:$PATH")));
    laptop.tote("new c --agent pi --policy all");
    let hint = laptop.fails(1, "move c cloud")["hint"].take();
    assert_has(hint, &format!("{} is Node 20.1.0", node.trim()));
}

/// A line of a prompt that has the model call this tool.
pub(crate) fn call(tool: &str, input: serde_json::Value) -> String {
    format!("tool: {tool} {input}\n")
}

/// The whole job, over a real sshd, between different homes and folders.
pub(crate) fn moves_mid_turn_and_back(
    agent: &str,
    new_flags: &str,
    prepare: impl FnOnce(&Machine),
) {
    let model = Model::start();
    let (laptop, server) =
        (with_agent("laptop", agent, &model), with_agent("server", agent, &model));
    let (sshd, far) = (Sshd::serving(&server), server.path("~/work/my_repo.v2"));
    laptop.write("work.sh", WORK);
    laptop.sh("git init -q; git add .; git commit -qm first");
    prepare(&laptop);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.tote(&format!("new c --agent {agent} --policy all {new_flags}"));
    assert_eq!(
        laptop.tote("send c --prompt-id p-first 'Remember the word plum.\nsay: noted'")["reply"],
        "noted"
    );
    laptop.queue("c", "p-turn", "run: sh work.sh\nsay: finished");
    laptop.queue("c", "p-next", "run: echo once >> next.txt");
    until("the tool to run", || !laptop.read("edit.txt").is_empty());
    laptop.await_record("c", json!({"kind": "tool_began"}));
    assert!(!laptop.processes("work.sh").is_empty());

    let moved = laptop.tote(&format!("move c cloud --interrupt --cwd {}", far.display()));
    assert_eq!([&moved["continues"], &moved["resume"]], ["p-turn~resume-1", "exact"], "{moved}");
    assert_eq!(laptop.processes("TOTE_LAUNCH"), [0; 0]);
    assert_eq!(laptop.tote("wait c")["machine"], "cloud");
    assert_eq!(
        laptop.log("c").turns(),
        ["p-first completed", "p-turn cut", "p-turn~resume-1 completed", "p-next completed"]
    );
    let found = format!("found before-the-cut in {}", far.display());
    assert_eq!(server.read("~/work/my_repo.v2/found.txt").trim(), found);
    let continuations = model.turns_with("[tote] Your last turn");
    assert_eq!(continuations.len(), 1);
    ["plum", "noted", "did not reject"]
        .iter()
        .for_each(|part| assert_has(&continuations[0].body, part));

    let back = laptop.tote("move c here");
    assert_eq!(
        (text(&back["cwd"]), text(&back["resume"])),
        (laptop.project.to_str().unwrap(), "exact")
    );
    assert_eq!(
        (laptop.read("found.txt").trim(), laptop.read("next.txt").as_str()),
        (found.as_str(), "once\n")
    );
    assert_eq!(laptop.ask("c", "run: pwd > home.txt\nsay: home"), "home");
    assert_eq!(laptop.read("home.txt").trim(), laptop.project.to_str().unwrap());
    ["plum", &found]
        .iter()
        .for_each(|part| assert_has(&model.turns_with("home.txt")[0].body, part));
    assert_eq!(server.processes("TOTE_LAUNCH"), [0; 0]);
}

#[test]
fn claude_code_moves_mid_turn_and_back() {
    moves_mid_turn_and_back("claude", "", |_| ());
}

#[test]
fn codex_moves_mid_turn_and_back() {
    moves_mid_turn_and_back("codex", "", |_| ());
}

#[test]
fn pi_moves_mid_turn_and_back() {
    moves_mid_turn_and_back("pi", "", |_| ());
}

#[test]
fn gemini_moves_mid_turn_and_back() {
    moves_mid_turn_and_back("gemini", "", |_| ());
}

#[test]
fn opencode_moves_mid_turn_and_back() {
    moves_mid_turn_and_back("opencode", "", |_| ());
}

#[test]
fn a_provider_failure_is_recorded_as_failed_however_the_agent_ends_the_turn() {
    for agent in ["claude", "codex", "pi"] {
        let model = Model::start();
        let laptop = with_agent("laptop", agent, &model);
        laptop.configure("auto_resume_delays_ms = [1]");
        laptop.tote(&format!("new c --agent {agent}"));
        assert_has(laptop.tote("send c --prompt-id p 'fail: 500\nsay: recovered'"), "recovered");
        let log = laptop.log("c");
        assert_eq!(log.turns(), ["p failed", "p~resume-1 completed"], "{agent}");
        assert_eq!(log.field("auto_resume_scheduled", "reason"), ["provider_error"]);
    }
}

#[test]
fn claude_code_goes_on_after_sigkill_of_the_daemon_and_its_holder() {
    let model = Model::start();
    let laptop = with_agent("laptop", "claude", &model);
    laptop.tote("new c --agent claude --policy all");
    laptop.queue("c", "p", "run: [ -e tool.pid ] || { echo $$ > tool.pid; tail -f /dev/null; }");
    laptop.queue("c", "next", "run: echo once >> runs");
    let tool = laptop.pid_in("tool.pid");
    laptop.kill_daemon_and_holders();
    laptop.tote("wait c");
    assert!(!tote_testkit::is_alive(tool));
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed", "next completed"]);
    assert_eq!(laptop.read("runs"), "once\n");
}

#[test]
fn a_server_with_no_login_refuses_before_the_cut() {
    for (agent, login) in [("claude", "claude auth login"), ("codex", "codex login")] {
        let model = Model::start();
        let (laptop, server) = (with_agent("laptop", agent, &model), machine("server"));
        laptop.add_machine("cloud", &server.link_command());
        laptop.tote(&format!("new c --agent {agent}"));
        assert_has(&laptop.fails(1, "move c cloud")["hint"], login);
    }
}

#[test]
fn the_demo_runs_with_a_real_agent() {
    let model = Model::start();
    assert_eq!(
        with_agent("laptop", "claude", &model).tote("demo --agent claude")["moves"][1]["resume"],
        "exact"
    );
}

#[test]
fn claude_codes_subagents_large_results_and_compacted_session_travel_and_no_other_chats() {
    let model = Model::start();
    let (laptop, server) =
        (with_agent("laptop", "claude", &model), with_agent("server", "claude", &model));
    laptop.add_machine("cloud", &server.link_command());
    // Claude Code files both folders under one name.
    laptop.sh("mkdir -p my_repo.v2/'é 日本' my_repo.v2/'é 中国'; ln -s my_repo.v2/'é 日本' link");
    laptop.tote("new c --agent claude --policy all --cwd link");
    laptop.tote("new other --agent claude --cwd 'my_repo.v2/é 中国'");
    laptop.ask("other", "say: private");
    let subagent = json!({
        "description": "Help",
        "prompt": "say: helped",
        "subagent_type": "general-purpose",
        "run_in_background": false,
    });
    laptop.ask("c", &format!("tool: Agent {subagent}\nrun: seq 30000\nsay: plum"));
    laptop.ask("c", "/compact");
    // A running Claude Code would delete sessions of this age, as the server's must not.
    ["close c", "close other"].iter().for_each(|line| drop(laptop.tote(line)));
    laptop.sh("find ~/.claude/projects -type f -exec touch -t 202001010000 {} +");

    assert_eq!(laptop.tote("move c cloud")["resume"], "exact");
    let files = server.sh("cd ~/.claude/projects; find . -type f -mtime -1");
    ["/subagents/", "/tool-results/"].iter().for_each(|part| assert_has(&files, part));
    assert_eq!(server.sh("grep -rl 'say: private' ~/.claude ~/.tote || true"), "");
    assert_eq!(laptop.ask("c", "say: after"), "after");
    assert_has(&model.turns_with("say: after")[0].body, "continued from a previous conversation");
}
