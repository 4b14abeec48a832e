//! The real agents' own UIs in the real tmux, against the stand-in model.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tote_testkit::{Machine, Model, Signal, Sshd, eventually, signal, until};

use crate::real_agents::{moves_mid_turn_and_back, with_agent};
use crate::{assert_has, open_gate, text};

/// It stays inside the project, and so inside Codex's sandbox.
const GATE: &str = "run: sh gate.sh";

/// A machine whose terminal chat `c` has had one turn.
pub(crate) fn talking(agent: &str, model: &Model, config: &str, flags: &str) -> Machine {
    let laptop = with_agent("laptop", agent, model);
    laptop.trust_project(agent);
    laptop.configure(config);
    laptop.write("gate.sh", "echo $$ > tool.pid; until [ -e ~/open ]; do sleep 0.05; done");
    laptop.tote(&format!("new c --agent {agent} --terminal {flags}"));
    assert_eq!(
        laptop.tote("send c --prompt-id first 'Remember plum.\nsay: noted'")["reply"],
        "noted"
    );
    laptop
}

pub(crate) fn start_tool(laptop: &Machine) {
    laptop.queue("c", "p", &format!("{GATE}\nsay: through"));
    laptop.pid_in("tool.pid");
}

/// Lets this much time pass, doing `meanwhile` twice a second.
fn for_longer_than(lease: Duration, mut meanwhile: impl FnMut()) {
    let began = Instant::now();
    while began.elapsed() < lease * 3 / 2 {
        meanwhile();
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn every_input_keeps_it_alive_and_idleness_does_not(agent: &str) {
    let (model, lease) = (Model::start(), Duration::from_secs(4));
    let laptop = talking(agent, &model, "idle_timeout = '4s'", "--policy all");

    start_tool(&laptop);
    for_longer_than(lease, || ());
    assert_eq!(laptop.tote("send c --steer --no-wait 'say: steered'")["steered"], true);
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_has(&model.requests().last().unwrap().body, "say: steered");
    for_longer_than(lease, || drop(laptop.ask("c", "say: again")));
    let pane = laptop.pane_of("c");
    for_longer_than(lease, || pane.type_text("x"));
    assert_eq!(laptop.log("c").field("agent_released", "reason"), [""; 0]);

    laptop.await_record("c", json!({"kind": "agent_released", "reason": "idle_expiry"}));
    assert_eq!(laptop.tote("show c")["released"], "idle_expiry");
    assert_eq!(laptop.processes("TOTE_LAUNCH"), [0; 0]);
    assert_eq!(laptop.ask("c", "say: back"), "back");
    assert_has(&model.turns_with("say: back")[0].body, "plum");
    assert_eq!(laptop.log("c").field("agent_started", "resume"), ["new", "exact"]);
}

fn input_is_safe_and_a_persons_turns_are_logged(agent: &str) {
    let model = Model::start();
    let laptop = talking(agent, &model, "", "--policy all");
    let long: String = (1..=50).map(|n| format!("line {n} é😀\n")).collect();
    for prompt in ["!touch obeyed", "/model", "exit", "ends in \\", "ends in @gate", &long] {
        assert_eq!(laptop.ask("c", prompt), "ok");
        let request = model.requests().pop().unwrap();
        assert_has(&request.prompt, prompt.trim());
        assert!(!request.prompt.contains("pasted_content"));
    }
    assert!(!laptop.path("obeyed").exists());

    let pane = laptop.pane_of("c");
    pane.draft("say: my own");
    laptop.queue("c", "p", "say: queued");
    // Pi takes prompts without the keyboard, and the others wait for it.
    laptop.await_status("c", if agent == "pi" { "idle" } else { "waiting" });
    pane.press("Enter");
    laptop.await_record("c", json!({"kind": "queued", "text": "say: my own"}));
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert!(log.field("turn_ended", "outcome").iter().all(|outcome| *outcome == "completed"));
    assert_eq!(
        ["my own", "queued"].map(|text| model.turns_with(&format!("say: {text}")).len()),
        [1, 1]
    );

    laptop.tote(if agent == "claude" {
        "send c --command /clear"
    } else {
        "send c --command /new"
    });
    laptop.ask("c", "Remember fig.\nsay: noted");
    laptop.tote("close c");
    laptop.ask("c", "say: after");
    let body = &model.turns_with("say: after")[0].body;
    assert!(body.contains("Remember fig") && !body.contains("Remember plum"));
}

fn stops_failures_and_deaths_each_end_the_turn_once(agent: &str) {
    let model = Model::start();
    let laptop = talking(agent, &model, "auto_resume_delays_ms = [1]", "--policy all");
    laptop.queue("c", "stream", "stream: on and on");
    until("the stream", || !model.turns_with("on and on").is_empty());
    laptop.tote("stop c");
    laptop.tote("send c --prompt-id overload 'fail: 500\nsay: recovered'");
    start_tool(&laptop);
    signal(laptop.agent_pid("c"), Signal::KILL);
    laptop.await_record("c", json!({"kind": "agent_released", "reason": "provider_exit"}));
    open_gate(&laptop);
    laptop.tote("wait c");
    let turns = [
        "first completed",
        "stream stopped",
        "overload failed",
        "overload~resume-1 completed",
        "p failed",
        "p~resume-1 completed",
    ];
    assert_eq!(laptop.log("c").turns(), turns);
}

fn a_new_daemon_adopts_the_pane_and_after_a_reboot_the_turn_goes_on(agent: &str) {
    let model = Model::start();
    let laptop = talking(agent, &model, "", "--policy all");
    start_tool(&laptop);
    let (pane, pid) = (laptop.pane_of("c"), laptop.tote("show c")["pid"].clone());
    laptop.tote("daemon stop");
    assert_eq!(laptop.tote("show c")["status"], "running");
    laptop.kill_daemon();
    open_gate(&laptop);
    pane.await_screen("the reply", |screen| screen.matches("through").count() > 1);
    assert_eq!(laptop.tote("wait c")["pid"], pid);
    assert_eq!(laptop.tote("last c")["reply"], "through");

    laptop.sh("rm ~/open tool.pid");
    laptop.queue("c", "cut", GATE);
    laptop.pid_in("tool.pid");
    laptop.power_off();
    open_gate(&laptop);
    laptop.tote("wait c");
    let log = laptop.log("c");
    assert_eq!(
        log.turns(),
        ["first completed", "p completed", "cut cut", "cut~resume-1 completed"]
    );
    assert_eq!(log.field("auto_resume_scheduled", "reason"), ["daemon_restart"]);
}

fn it_moves_into_a_folder_that_the_far_agent_has_never_seen(agent: &str) {
    moves_mid_turn_and_back(agent, "--terminal", |laptop| {
        laptop.trust_project(agent);
        // Pi asks only about a folder that has something for it.
        laptop.write(".pi/prompts/hello.md", "hello");
    });
}

fn the_conversation_goes_on_in_the_other_host(agent: &str) {
    let model = Model::start();
    let laptop = talking(agent, &model, "", "");
    laptop.tote("set c --host acp");
    laptop.ask("c", "Remember fig.\nsay: noted");
    laptop.tote("set c --host terminal");
    laptop.ask("c", "say: last");
    ["plum", "fig"]
        .iter()
        .for_each(|word| assert_has(&model.turns_with("say: last")[0].body, word));
    assert_eq!(laptop.log("c").field("agent_started", "resume"), ["new", "exact", "exact"]);
}

fn permissions_are_answered_from_outside_or_at_the_keyboard(
    agent: &str,
    flags: &str,
    call: impl Fn(&str) -> String,
) {
    let model = Model::start();
    let laptop = talking(agent, &model, "idle_timeout = '4s'", flags);
    for (name, answer) in
        [("allowed", "allow c"), ("denied", "deny c"), ("keyed", ""), ("stopped", "stop c")]
    {
        laptop.queue("c", name, &call(name));
        until("the request", || {
            laptop.tote("show c")["pending"][0]["title"].to_string().contains(name)
        });
        if name == "allowed" {
            assert_eq!(laptop.tote("send c --steer --no-wait 'say: not a yes'")["steered"], false);
            for_longer_than(Duration::from_secs(4), || assert!(!laptop.path(name).exists()));
        }
        if answer.is_empty() {
            let pane = laptop.pane_of("c");
            pane.await_text("1. Yes");
            until("the key to count", || {
                pane.press("Enter");
                laptop.path(name).exists()
            });
        } else {
            laptop.tote(answer);
        }
        assert_eq!(laptop.tote("wait c")["pending"], json!([]));
    }
    assert_eq!(
        ["allowed", "denied", "keyed", "stopped"].map(|name| laptop.path(name).exists()),
        [true, false, true, false]
    );
    assert_eq!(laptop.log("c").field("agent_released", "reason"), [""; 0]);
}

for_each_agent!(
    every_input_keeps_it_alive_and_idleness_does_not,
    input_is_safe_and_a_persons_turns_are_logged,
    stops_failures_and_deaths_each_end_the_turn_once,
    a_new_daemon_adopts_the_pane_and_after_a_reboot_the_turn_goes_on,
    it_moves_into_a_folder_that_the_far_agent_has_never_seen,
    the_conversation_goes_on_in_the_other_host
);

#[test]
fn claude_codes_permission_requests_are_answered() {
    permissions_are_answered_from_outside_or_at_the_keyboard("claude", "", |name| {
        format!("run: touch {name}")
    });
}

/// The arguments of a call that Codex asks about.
pub(crate) fn escalated_touch(name: &str) -> Value {
    json!({
        "cmd": format!("touch {name}"),
        "sandbox_permissions": "require_escalated",
        "justification": "to test",
    })
}

#[test]
fn codexs_permission_requests_are_answered() {
    permissions_are_answered_from_outside_or_at_the_keyboard("codex", "--mode read-only", |name| {
        format!("tool: exec_command {}", escalated_touch(name))
    });
}

#[test]
fn of_several_dialogs_in_codex_none_is_approved_in_the_place_of_another() {
    let model = Model::start();
    let laptop = talking("codex", &model, "", "--mode read-only");
    let pane = laptop.pane_of("c");
    // Raises two requests, and gives the id of the one whose dialog is hidden.
    let raise = |names: [&'static str; 2]| {
        let calls = json!(names.map(escalated_touch));
        laptop.queue("c", names[0], &format!("tool: exec_command {calls}"));
        let pending = eventually("both requests", || {
            laptop.tote("show c")["pending"].as_array().filter(|open| open.len() == 2).cloned()
        });
        let screen = pane.await_text("1. Yes");
        let is_hidden = |open: &&Value| !screen.contains(&format!("$ {}", text(&open["title"])));
        text(&pending.iter().find(is_hidden).unwrap()["id"]).to_owned()
    };

    laptop.tote(&format!("allow c {}", raise(["one", "two"])));
    for_longer_than(Duration::from_secs(1), || ());
    laptop.tote("deny c");
    laptop.tote("wait c");

    laptop.tote(&format!("allow c {}", raise(["three", "four"])));
    laptop.tote("daemon stop");
    laptop.tote("allow c");
    laptop.tote("wait c");
    assert_eq!(
        ["one", "two", "three", "four"].map(|name| laptop.path(name).exists()),
        [false, false, true, true]
    );
    assert_eq!(laptop.ask("c", "say: no key is left over"), "no key is left over");
}

#[test]
fn dialogs_before_and_after_the_start_hold_the_prompt_and_show_as_waiting() {
    let model = Model::start();
    let laptop = with_agent("laptop", "claude", &model);
    laptop.write(
        "~/.claude.json",
        laptop.read("~/.claude.json").replace("hasSeenAutoDefaultNudge", "unused"),
    );
    laptop.tote("new c --agent claude --terminal");
    laptop.queue("c", "p", "say: hello");
    laptop.await_status("c", "waiting");
    let pane = laptop.pane_of("c");
    assert!(!pane.await_text("trust").contains("hello"));
    pane.press("Down Enter");
    pane.await_text("Make auto mode your default");
    laptop.await_status("c", "waiting");
    // It ignores a key that comes soon after its opening, or after another key.
    until("the dialog to close", || {
        let open = pane.screen().contains("Make auto mode");
        open.then(|| pane.press("Escape"));
        std::thread::sleep(Duration::from_secs(2));
        !open
    });
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn a_far_agent_that_needs_onboarding_refuses_the_move_before_the_cut() {
    let model = Model::start();
    let (laptop, server) =
        (talking("claude", &model, "", "--policy all"), with_agent("server", "claude", &model));
    server.write("~/.claude.json", "{}");
    laptop.add_machine("cloud", &server.link_command());
    start_tool(&laptop);
    assert_has(laptop.fails(1, "move c cloud --interrupt"), "first-run questions");
    assert_eq!(laptop.tote("show c")["turn"], "p");
}

#[test]
fn tote_claude_feels_like_claude_inside_the_users_tmux_and_follows_a_move_over_ssh() {
    let model = Model::start();
    let (laptop, server) =
        (with_agent("laptop", "claude", &model), with_agent("server", "claude", &model));
    let sshd = Sshd::serving(&server);
    laptop.trust_project("claude");
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    assert_has(laptop.sh("tote claude --version"), "Claude Code");
    let own = laptop.terminal((100, 30), "tote claude 'say: hello there'");
    own.await_text("Ctrl-\\ detaches");
    laptop.await_record("project", json!({"kind": "turn_ended"}));
    assert_eq!(laptop.tote("last .")["reply"], "hello there");
    assert_has(own.tmux(&["capture-pane", "-p", "-e"]), "\x1b[38;");

    own.type_text("first line");
    own.press("S-Enter");
    own.submit("say: second line");
    until("the turn", || laptop.log("project").turns().len() == 2);
    assert_eq!(laptop.log("project").field("queued", "text")[1], "first line\nsay: second line");
    own.tmux(&["resize-window", "-x", "90", "-y", "25"]);
    until("the size to follow", || {
        laptop.pane_of("project").tmux(&["display", "-p", "#{pane_width}"]) == "90\n"
    });

    laptop.tote("daemon restart");
    laptop.tote("move project cloud");

    until("the viewer", || !server.pane_of("project").tmux(&["list-clients"]).is_empty());
    own.submit("say: from afar");
    until("the turn", || laptop.tote("last project")["reply"] == "from afar");
    assert_eq!(model.turns_with("say: hello there").len(), 1);
    own.press("C-\\");
    own.await_text("project goes on");
    assert_eq!(text(&laptop.tote("show project")["machine"]), "cloud");
}
