//! `tote acp` when other faces, or a lost link, change the chat under it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use tote_testkit::{Machine, until};

use crate::{GATE, assert_has, laptop, open_gate, pair, start_turn};

/// An editor with the chat `c` open.
struct Editor {
    bridge: Child,
    lines: Receiver<String>,
    session: Value,
}

impl Editor {
    fn on(machine: &Machine) -> Editor {
        let mut command = machine.command("tote");
        let mut bridge = command.arg("acp").stdin(Stdio::piped()).spawn().unwrap();
        let (output, (heard, lines)) = (BufReader::new(bridge.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| heard.send(line.unwrap())));
        let mut editor = Editor { bridge, lines, session: machine.tote("show c")["id"].take() };
        editor.send("session/load", json!({"cwd": machine.project}));
        editor.hear("configOptions");
        editor
    }

    fn write(&mut self, message: Value) {
        writeln!(self.bridge.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn send(&mut self, method: &str, mut params: Value) {
        params["sessionId"] = self.session.clone();
        self.write(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
    }

    fn prompt(&mut self, text: &str) {
        self.send("session/prompt", json!({"prompt": [{"type": "text", "text": text}]}));
    }

    #[track_caller]
    fn hear(&self, part: &str) -> Value {
        let next = || self.lines.try_iter().find(|line| line.contains(part));
        serde_json::from_str(&tote_testkit::eventually(part, next)).unwrap()
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        let _ = self.bridge.wait();
    }
}

#[test]
fn it_hears_of_settings_and_failures_that_come_from_elsewhere() {
    let laptop = laptop();
    let editor = Editor::on(&laptop);
    laptop.tote("set c --policy all");
    assert_has(editor.hear("config_option_update"), r#""currentValue":"all""#);
    laptop.queue("c", "p", "fail: boom");
    assert_has(editor.hear("tote: Failed"), "boom");
}

#[test]
fn its_cancel_withdraws_its_own_prompt_and_leaves_anothers_turn() {
    let laptop = laptop();
    start_turn(&laptop);
    let mut editor = Editor::on(&laptop);
    editor.prompt("say: never");
    until("the prompt to queue", || laptop.tote("show c")["queue"][0].is_string());
    editor.send("session/cancel", json!({}));
    editor.hear(r#""id":"session/cancel""#);
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn with_the_link_down_a_session_opens_and_a_cancel_waits_for_it() {
    let (laptop, server) = pair();
    let link = format!("echo $$ > ~/link.pid; test ! -e ~/down && {}", server.link_command());
    laptop.tote("machine rm cloud");
    laptop.add_machine("cloud", &link);
    laptop.tote("move c cloud");
    let mut editor = Editor::on(&laptop);
    editor.prompt(GATE);
    server.pid_in("~/tool.pid");
    editor.hear("tool_call");
    laptop.sh("touch ~/down; kill $(cat ~/link.pid)");
    laptop.await_status("c", "unreachable");

    drop(Editor::on(&laptop));
    editor.send("session/cancel", json!({}));
    editor.hear("still trying");
    laptop.sh("rm ~/down");
    assert_eq!(editor.hear("stopReason")["result"]["stopReason"], "cancelled");
}

#[test]
fn a_question_that_it_cannot_ask_is_shown_as_text() {
    let laptop = laptop();
    let mut editor = Editor::on(&laptop);
    editor.prompt("question: Colour?");
    editor.hear("The agent asks: Colour?");
    assert!(!editor.lines.try_iter().any(|line| line.contains("elicitation/create")));
    laptop.tote("stop c");

    editor.send("initialize", json!({"clientCapabilities": {"elicitation": {"form": {}}}}));
    editor.hear("agentCapabilities");
    editor.prompt("question: Shade?");
    let id = editor.hear("elicitation/create")["id"].take();
    editor.write(json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no"}}));
    editor.hear("The agent asks: Shade?");
}

#[test]
fn closing_a_session_cancels_its_turn_and_merely_leaving_does_not() {
    let laptop = laptop();
    start_turn(&laptop);
    drop(Editor::on(&laptop));
    assert_eq!(laptop.tote("show c")["turn"], "p");
    let mut editor = Editor::on(&laptop);
    editor.send("session/close", json!({}));
    editor.hear(r#""id":"session/close""#);
    assert_eq!(laptop.log("c").turns(), ["p stopped"]);
}

#[test]
fn linked_files_are_named_from_the_folder() {
    let laptop = laptop();
    let mut editor = Editor::on(&laptop);
    let link = |name| {
        json!({
            "type": "resource_link",
            "uri": format!("file://{}/{name}", laptop.project.display()),
        })
    };
    editor.send(
        "session/prompt",
        json!({"prompt": [{"type": "text", "text": "compare"}, link("a"), link("b%20c")]}),
    );
    editor.hear("stopReason");
    assert_eq!(laptop.log("c").field("queued", "text"), ["compare `a`  `b c` "]);
}
