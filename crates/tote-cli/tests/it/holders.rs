//! ACP agents outlive the daemon.

use serde_json::json;
use tote_testkit::{Machine, Model, Signal, is_alive, signal, until};

use crate::real_agents::{call, with_agent};
use crate::{PNG, laptop, machine, open_gate, start_turn};

const WAYS: [fn(&Machine); 2] =
    [|machine| drop(machine.tote("daemon restart")), Machine::kill_daemon];

fn a_tool_and_an_open_request_go_on_through_a_restart_and_a_crash(agent: &str) {
    let model = Model::start();
    let laptop = with_agent("laptop", agent, &model);
    let mode = if agent == "codex" { "--mode read-only" } else { "--mode default" };
    laptop.tote(&format!("new c --agent {agent} {mode}"));
    for (number, end_daemon) in WAYS.into_iter().enumerate() {
        let id = format!("p{number}");
        let command = format!(
            "echo $$ > {id}.pid; echo ran >> {id}; until [ -e open-{id} ]; do sleep 0.02; done"
        );
        let outside_the_sandbox = json!({
            "cmd": command,
            "sandbox_permissions": "require_escalated",
            "justification": "test",
            "yield_time_ms": 30_000,
        });
        let step = if agent == "codex" {
            call("exec_command", outside_the_sandbox)
        } else {
            format!("run: {command}\n")
        };
        laptop.queue("c", &id, &format!("{step}say: through"));
        let asking = laptop.await_status("c", "waiting");
        end_daemon(&laptop);
        assert_eq!(laptop.tote("show c")["pending"], asking["pending"]);
        laptop.tote("allow c");

        let tool = laptop.pid_in(&format!("{id}.pid"));
        end_daemon(&laptop);
        assert!(is_alive(tool));
        let asked = model.requests().len();
        laptop.write(&format!("open-{id}"), "");
        until("the agent to go on by itself", || model.requests().len() > asked);
        laptop.tote("wait c");
        assert_eq!(laptop.tote("last c")["reply"], "through");
        assert_eq!(
            (laptop.read(&id).as_str(), &laptop.tote("show c")["pid"]),
            ("ran\n", &asking["pid"])
        );
    }
    let log = laptop.log("c");
    assert_eq!(log.turns(), ["p0 completed", "p1 completed"]);
    assert_eq!(log.field("agent_started", "resume"), ["new"]);
    assert_eq!(log.field("permission_answered", "decision"), ["allow", "allow"]);
    laptop.tote("close c");
    assert!(laptop.processes("TOTE_LAUNCH").is_empty() && laptop.holders().is_empty());
}

#[test]
fn claude_codes_tool_and_request_go_on() {
    a_tool_and_an_open_request_go_on_through_a_restart_and_a_crash("claude");
}

#[test]
fn codexs_tool_and_request_go_on() {
    a_tool_and_an_open_request_go_on_through_a_restart_and_a_crash("codex");
}

#[test]
fn no_output_is_lost_or_doubled_however_often_the_daemon_dies() {
    let laptop = laptop();
    laptop.tote("new calm");
    let steps = "flood: 3000\nrun: sleep 0.1\n".repeat(10);
    let expected = laptop.ask("calm", &steps);
    laptop.queue("c", "p", &steps);
    laptop.queue("c", "next", "run: echo once >> runs");
    laptop.await_record("c", json!({"kind": "turn_delivered"}));
    while laptop.tote("show c")["busy"] == true {
        laptop.kill_daemon();
    }
    assert_eq!(laptop.log("c").turns(), ["p completed", "next completed"]);
    assert!(laptop.tote("send c again --prompt-id p")["reply"] == expected);
    assert_eq!(laptop.read("runs"), "once\n");
}

#[test]
fn a_turn_that_ended_with_no_daemon_keeps_its_outcome_even_if_its_agent_has_gone_since() {
    for agent_lasts in [true, false] {
        let laptop = laptop();
        start_turn(&laptop);
        let agent = laptop.agent_pid("c");
        laptop.kill_daemon();
        open_gate(&laptop);
        until("the turn to end", || {
            laptop.sh("cat ~/.scripted-agent/*").matches("finished").count() == 2
        });
        until("its end to be written", || {
            laptop.sh(&format!("ps -o state= -p {agent}")).starts_with('S')
        });
        if !agent_lasts {
            signal(agent, Signal::KILL);
            until("the agent to be gone", || !is_alive(agent));
        }
        laptop.tote("wait c");
        assert_eq!(laptop.log("c").turns(), ["p completed"]);
    }
}

#[test]
fn a_prompt_that_the_agent_has_shown_no_sign_of_is_not_sent_again() {
    let laptop = laptop();
    laptop.ask("c", "say: hello");
    let agent = laptop.agent_pid("c");
    signal(agent, Signal::STOP);
    laptop.queue("c", "p", "run: echo once >> runs");
    laptop.tote("daemon restart");
    signal(agent, Signal::CONT);
    laptop.tote("wait c");
    assert_eq!((laptop.read("runs").as_str(), laptop.agent_pid("c")), ("once\n", agent));
}

#[test]
fn after_a_power_cut_a_prompt_is_not_taken_for_an_earlier_one_with_the_same_words() {
    let laptop = laptop();
    laptop.ask("c", "run: echo ran >> runs");
    signal(laptop.agent_pid("c"), Signal::STOP);
    laptop.sh(&format!("echo {PNG} | base64 -d > pixel.png"));
    laptop.tote("send c --no-wait --prompt-id again --file pixel.png 'run: echo ran >> runs'");
    laptop.power_off();
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns().last().unwrap(), "again completed");
    assert!(laptop.log("c").field("auto_resume_scheduled", "reason").is_empty());
}

#[test]
fn a_holder_with_no_daemon_ends_its_agent_in_time_and_the_turn_goes_on_later() {
    let laptop = machine("laptop");
    laptop.configure("holder_timeout = '200ms'");
    laptop.tote("new c");
    let tool = start_turn(&laptop);
    laptop.kill_daemon();
    until("all of it to end", || !is_alive(tool) && laptop.processes("").is_empty());
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed"]);
}

#[test]
fn a_service_managers_restart_leaves_the_agents_and_a_stop_ends_them() {
    let laptop = laptop();
    let tool = start_turn(&laptop);
    let daemon = laptop.daemon_pid().unwrap();
    signal(daemon, Signal::USR1);
    until("the daemon to end", || !is_alive(daemon));
    assert_eq!(laptop.tote("show c")["turn"], "p");
    assert!(is_alive(tool));
    laptop.tote("daemon stop");
    assert_eq!(laptop.processes(""), [0; 0]);
}

#[test]
fn a_client_that_leaves_in_the_middle_of_a_restart_stops_no_chat() {
    let laptop = laptop();
    start_turn(&laptop);
    laptop.connect().call("hand_over", json!({})).unwrap();
    open_gate(&laptop);
    assert_eq!(laptop.ask("c", "say: next"), "next");

    let (old, program) = (laptop.daemon_pid().unwrap(), laptop.path("~/.local/bin/tote"));
    let env = json!({"HOME": laptop.home, "PATH": "/usr/bin:/bin"});
    laptop.connect().send("restart", json!({"program": program, "env": env, "unattended": true}));
    until("the next daemon", || laptop.daemon_pid().is_some_and(|pid| pid != old));
    assert_eq!(laptop.ask("c", "say: again"), "again");
}

#[test]
fn an_agent_that_cannot_be_taken_up_is_ended() {
    let laptop = laptop();
    let tool = start_turn(&laptop);
    laptop.kill_daemon();
    laptop.write("~/.tote/config.toml", "");
    laptop.await_record("c", json!({"kind": "agent_released"}));
    assert!(!is_alive(tool));
    until("its holder to go", || laptop.holders().is_empty());
}
