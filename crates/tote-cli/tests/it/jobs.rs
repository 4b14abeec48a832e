//! Work that outlasts its turn keeps the agent, shows, and goes on after a move.

use serde_json::{Value, json};
use tote_testkit::{Machine, Model, until};

use crate::real_agents::{call, pair_with, with_agent};
use crate::{NOTICES, assert_has, await_notice, open_gate, text};

const JOB: &str = "until [ -e ~/open ]; do sleep 0.1; done; touch finished";

fn in_the_background(command: &str) -> String {
    call("Bash", json!({"command": command, "description": "Wait", "run_in_background": true}))
}

fn titles(chat: &Value) -> Vec<String> {
    chat["jobs"].as_array().unwrap().iter().map(|job| text(&job["title"]).into()).collect()
}

/// Waits until another chat, which became idle later than `c`, has been released.
fn outlast_the_lease(laptop: &Machine) {
    laptop.tote("new clock");
    laptop.ask("clock", "say: now");
    laptop.await_record("clock", json!({"reason": "idle_expiry"}));
    assert_eq!(laptop.tote("show c")["released"], Value::Null);
}

fn a_background_shell_keeps_claude_code_and_wakes_it_to_a_turn(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.configure("idle_timeout = '3s'");
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    laptop.ask("c", &in_the_background(JOB));
    assert_eq!(titles(&laptop.tote("show c")), [JOB]);
    assert_has(laptop.run("ls").stdout, "job: until");
    outlast_the_lease(&laptop);

    open_gate(&laptop);
    laptop.await_record("c", json!({"reason": "idle_expiry"}));
    assert!(laptop.path("finished").exists());
    assert_eq!(laptop.log("c").field("turn_ended", "outcome"), ["completed"; 2]);
}

fn a_turn_that_claude_code_starts_by_itself_is_running_and_can_be_stopped(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    // The notice of the job's end quotes this, and so scripts the model.
    let job =
        json!({"command": JOB, "description": "\nstream: woken\n", "run_in_background": true});
    laptop.ask("c", &call("Bash", job));
    open_gate(&laptop);
    laptop.await_status("c", "running");
    until("the stream", || model.requests().len() > 2);
    laptop.tote("stop c");
    assert_eq!(laptop.ask("c", "say: next"), "next");
    assert_eq!(
        laptop.log("c").field("turn_ended", "outcome"),
        ["completed", "stopped", "completed"]
    );
}

fn an_idle_chats_jobs_are_quoted_to_the_agent_where_it_lands(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    let timer = call("CronCreate", json!({"cron": "0 3 1 1 *", "prompt": "check the build"}));
    laptop.queue("c", "p", &(in_the_background(JOB) + &timer));
    laptop.tote("wait c");

    assert_eq!(laptop.tote("move --all cloud")[0]["continues"], "p~resume-1");
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert_eq!(log.turns()[..2], ["p completed", "p~resume-1 completed"]);
    for quoted in [JOB, "cron 0 3 1 1 *, repeating): check the build"] {
        assert_has(log.text_of("p~resume-1"), quoted);
        assert_eq!(
            model.turns_with(quoted).last().unwrap().prompt.matches("interrupted to move").count(),
            1
        );
    }
    assert_eq!(laptop.processes("TOTE_LAUNCH"), [0; 0]);
}

fn a_subagent_of_codex_is_a_job_for_as_long_as_it_works(host: &str) {
    let task = format!("run: {JOB}");
    let first_tools =
        ("", "multi_agent_v1.spawn_agent", json!({"message": task}), "a subagent: run: until");
    let second_tools = (
        "[features.multi_agent_v2]\nenabled = true",
        "collaboration.spawn_agent",
        json!({"message": task, "task_name": "helper", "fork_turns": "none"}),
        "a subagent: ",
    );
    for (setting, tool, input, shown) in [first_tools, second_tools] {
        let model = Model::start();
        let laptop = with_agent("laptop", "codex", &model);
        laptop.trust_project("codex");
        let config = "~/.codex/config.toml";
        laptop.write(config, format!("{}\n{setting}", laptop.read(config)));
        laptop.configure("idle_timeout = '3s'");
        laptop.tote(&format!("new c --agent codex --mode agent-full-access {host}"));
        laptop.ask("c", &call(tool, input));
        let is_a_subagent = |title: &String| title.starts_with(shown);
        until("the subagent to show", || titles(&laptop.tote("show c")).iter().any(is_a_subagent));
        outlast_the_lease(&laptop);

        open_gate(&laptop);
        laptop.await_record("c", json!({"reason": "idle_expiry"}));
        assert!(laptop.path("finished").exists());
    }
}

for_each_host!(
    a_subagent_of_codex_is_a_job_for_as_long_as_it_works,
    a_background_shell_keeps_claude_code_and_wakes_it_to_a_turn,
    a_turn_that_claude_code_starts_by_itself_is_running_and_can_be_stopped,
    an_idle_chats_jobs_are_quoted_to_the_agent_where_it_lands
);

fn a_process_that_a_call_leaves_running_is_a_job(agent: &str) {
    for host in ["", "--terminal"] {
        let model = Model::start();
        let laptop = with_agent("laptop", agent, &model);
        laptop.trust_project(agent);
        laptop.configure("idle_timeout = '3s'");
        laptop.write("job.sh", JOB);
        laptop.sh("chmod +x job.sh; sed -i.old '1i\\\n#!/bin/sh\n' job.sh");
        laptop.tote(&format!("new c --agent {agent} --policy all {host}"));
        let (prompt, command) = match agent {
            "codex" => {
                (call("exec_command", json!({"cmd": "./job.sh", "yield_time_ms": 500})), "./job.sh")
            }
            _ => ("run: nohup ./job.sh >/dev/null 2>&1 &".into(), "nohup ./job.sh"),
        };
        laptop.ask("c", &prompt);
        let jobs = titles(&laptop.tote("show c"));
        assert!(jobs.len() == 1 && jobs[0].contains(command), "{jobs:?}");
        outlast_the_lease(&laptop);

        open_gate(&laptop);
        laptop.await_record("c", json!({"reason": "idle_expiry"}));
        assert!(laptop.path("finished").exists());
    }
}

for_each_agent!(a_process_that_a_call_leaves_running_is_a_job);

#[test]
fn at_the_cap_jobs_are_ended_and_both_the_user_and_the_agent_are_told() {
    let laptop = crate::laptop();
    laptop.configure(&format!("idle_timeout = '1s'\njob_timeout = '3s'\n{NOTICES}"));
    laptop.ask("c", "run: nohup sleep 600 >/dev/null 2>&1 &");
    await_notice(&laptop, "its jobs were ended: nohup sleep 600");
    let log = laptop.log("c");
    assert_has(log.field("warning", "text")[0], "`job_timeout`");
    assert_has(log.field("note", "text")[0], "- nohup sleep 600");
    assert_eq!(laptop.processes("sleep 600"), [0; 0]);
}

#[test]
fn jobs_that_a_restart_ends_go_on_and_those_in_a_pane_stay_listed() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    let both = in_the_background(JOB) + "run: nohup sleep 600 >/dev/null 2>&1 &";
    for (chat, host) in [("c", ""), ("pane", "--terminal")] {
        laptop.tote(&format!("new {chat} --agent claude --policy all {host}"));
        laptop.queue(chat, "p", &both);
        laptop.tote(&format!("wait {chat}"));
    }
    let before = titles(&laptop.tote("show pane"));
    let held = titles(&laptop.tote("show c"));
    laptop.kill_daemon();
    assert_eq!(laptop.tote("send c --prompt-id again 'say: still here'")["reply"], "still here");
    assert_eq!((titles(&laptop.tote("show c")), held.len()), (held, 2));
    laptop.kill_daemon_and_holders();

    laptop.await_record("c", json!({"kind": "turn_ended", "promptId": "again~resume-1"}));
    assert_has(laptop.log("c").text_of("again~resume-1"), JOB);
    assert_eq!(laptop.tote("last c")["promptId"], "again~resume-1");
    assert_eq!((titles(&laptop.tote("show pane")), before.len()), (before, 2));
}
