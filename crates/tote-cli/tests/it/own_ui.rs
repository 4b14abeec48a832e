//! `tote claude` is as good as `claude`.

use serde_json::json;
use tote_testkit::{Machine, Model, Pane, Sshd, eventually, until};

use crate::real_agents::{call, pair_with, with_agent};
use crate::terminal::talking;
use crate::{NOTICES, assert_has, await_notice, open_gate, text};

const ATTACHED: &str = "Ctrl-\\ detaches";

fn names(laptop: &Machine) -> Vec<String> {
    laptop.tote("ls").as_array().unwrap().iter().map(|chat| text(&chat["name"]).into()).collect()
}

fn resuming_a_chats_session_opens_that_chat(agent: &str) {
    let model = Model::start();
    let laptop = talking(agent, &model, "", "");
    let session = laptop.tote("show c")["sessionId"].take();
    let (newest, named) = match agent {
        "claude" => ("--continue", "--resume"),
        "codex" => ("resume --last", "resume"),
        _ => ("--continue", "--session"),
    };
    for args in [newest.into(), format!("{named} {}", text(&session))] {
        let own = laptop.terminal((100, 30), &format!("tote {agent} {args}"));
        own.await_text(ATTACHED);
        assert_eq!(names(&laptop), ["c"]);
        own.press("C-\\");
        own.await_text("c goes on");
    }
}

for_each_agent!(resuming_a_chats_session_opens_that_chat);

#[test]
fn a_session_that_is_continued_or_picked_opens_where_its_chat_runs_and_leaving_is_quiet() {
    let model = Model::start();
    let (laptop, server) =
        (talking("claude", &model, "", ""), with_agent("server", "claude", &model));
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.tote("move c cloud");
    let await_viewer =
        || until("the viewer", || !server.pane_of("c").tmux(&["list-clients"]).is_empty());

    let own = laptop.terminal((100, 30), "tote claude -c; exec cat");
    await_viewer();
    own.await_text(ATTACHED);
    own.press("C-z");
    assert_eq!(
        last_words(&own, "returns to it")[1..],
        ["c goes on. `tote attach c` returns to it."]
    );
    assert_eq!(laptop.ask("c", "say: not suspended"), "not suspended");

    let own = laptop.terminal((100, 30), "tote claude --resume; exec cat");
    own.await_text("Remember plum");
    own.press("Enter");
    await_viewer();
    assert_eq!(names(&laptop), ["c"]);
    own.await_text("not suspended");
    own.submit("/exit");
    assert_eq!(
        last_words(&own, "returns to it"),
        ["That conversation is the chat c.", "c is closed. `tote attach c` returns to it."]
    );
}

/// All that the user's own terminal shows, once it shows `end`.
fn last_words(own: &Pane, end: &str) -> Vec<String> {
    own.await_text(end)
        .lines()
        .map(|line| line.trim().to_owned())
        .filter(|line| !line.is_empty())
        .collect()
}

#[test]
fn totes_words_do_not_become_the_sessions_title() {
    let model = Model::start();
    let (laptop, server) = pair_with("claude", &model);
    laptop.tote("new c --agent claude --terminal");
    laptop.tote("move c cloud");
    laptop.queue("c", "p", "Mend the parser\nstream: on and on");
    until("the stream", || !model.turns_with("on and on").is_empty());
    laptop.tote("move c here");
    laptop.tote("wait c");
    laptop.tote("close c");
    for machine in [&laptop, &server] {
        let picker = machine.terminal((100, 30), "claude --resume");
        assert_has(picker.await_text("· main ·"), "❯ Mend the parser");
    }
}

#[test]
fn a_finished_turn_is_a_notice_only_when_nobody_is_attached() {
    let model = Model::start();
    let laptop = talking("claude", &model, NOTICES, "");
    let own = laptop.terminal((100, 30), "tote attach c");
    own.await_text(ATTACHED);
    laptop.queue("c", "watched", "say: seen");
    laptop.await_record("c", json!({"kind": "turn_ended", "promptId": "watched"}));
    laptop.tote("set c --name unwatched");
    own.press("C-\\");
    own.await_text("goes on");

    laptop.queue("unwatched", "p", "say: unseen");
    await_notice(&laptop, "has finished");
    assert_eq!(laptop.read("~/notices"), "unwatched has finished: unseen\n");
}

fn claude_codes_questions_are_shown_and_answered_from_outside(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    let asked = |question: &str, several: bool| {
        let options =
            ["Postgres", "SQLite"].map(|label| json!({"label": label, "description": "A store"}));
        json!({"question": question, "header": "Store", "multiSelect": several, "options": options})
    };
    let questions = [asked("Which first?", false), asked("Which later?", true)];
    laptop.queue("c", "p", &call("AskUserQuestion", json!({"questions": questions})));
    until("the question", || laptop.tote("show c")["pending"] != json!([]));
    assert_has(laptop.run("show c").stdout, "Which first?  1. Postgres  2. SQLite");

    laptop.tote("allow c --answer sqlite --answer '' --answer 1,2");
    laptop.tote("wait c");
    let body = model.requests().pop().unwrap().body.replace("\\\"", "");
    ["Which first?=SQLite", "Which later?=Postgres, SQLite"]
        .iter()
        .for_each(|answer| assert_has(&body, answer));
}

for_each_host!(claude_codes_questions_are_shown_and_answered_from_outside);

#[test]
fn an_adopted_conversation_gets_its_ui_back_in_the_middle_of_a_turn() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.write("gate.sh", "echo $$ > tool.pid; until [ -e ~/open ]; do sleep 0.05; done");
    laptop.sh("claude -p 'Remember plum.'");
    assert_has(
        laptop.run("adopt --name c --policy all").stdout,
        "`tote attach c` offers that back",
    );
    laptop.queue("c", "p", "run: sh gate.sh\nstream: on and on");
    laptop.pid_in("tool.pid");

    let own = laptop.terminal((100, 30), "tote attach c");
    own.await_text("own UI, where it began? [Y/n]");
    own.press("Enter");
    own.await_text("after the tool");
    open_gate(&laptop);
    own.await_text(ATTACHED);
    assert_eq!(laptop.tote("wait c")["host"], "terminal");
    assert_eq!(laptop.log("c").turns()[1..], ["p cut", "p~resume-1 completed"]);
    assert_has(&model.requests().pop().unwrap().body, "Remember plum");
}

#[test]
fn codex_is_adopted_as_soon_as_it_is_quit_though_its_server_has_the_thread() {
    let model = Model::start();
    let (laptop, _server) = pair_with("codex", &model);
    // Its server would let go by itself only after the test has given up.
    laptop.write(
        "~/.codex/config.toml",
        format!("thread_unload_delay_secs = 3600\n{}", laptop.read("~/.codex/config.toml")),
    );
    let plain = laptop.terminal((100, 30), "codex 'Remember plum.'");
    plain.await_text("Worked for");
    let adopting = laptop.terminal((100, 30), "tote adopt --name c --terminal");
    adopting.await_text("still has this conversation open");
    plain.press("C-d");

    eventually("the chat", || laptop.tote("ls").get(0).cloned());
    laptop.ask("c", "say: back");
    assert_has(&model.turns_with("say: back")[0].body, "Remember plum");
}

#[test]
fn codexs_side_chat_ends_no_turn() {
    let model = Model::start();
    // The last request before the move is the side chat's.
    model.allow_edits();
    let (laptop, _server) = pair_with("codex", &model);
    laptop.tote("new c --agent codex --terminal --mode agent-full-access");
    laptop.ask("c", "say: damson");

    laptop.queue("c", "p", "stream: plum");
    until("the stream", || !model.turns_with("stream: plum").is_empty());
    laptop.pane_of("c").submit("/side say: aside");
    until("the side chat", || !model.turns_with("say: aside").is_empty());
    let moved = laptop.tote("move c cloud --interrupt");
    assert_eq!([&moved["resume"], &moved["continues"]], ["exact", "p~resume-1"]);
    laptop.tote("wait c");
    let request = model.requests().pop().unwrap().body;
    assert!(request.contains("damson") && !request.contains("say: aside"));
}

#[test]
fn what_keys_do_in_claude_code_without_a_hook_holds_after_a_move() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote("new c --agent claude --terminal --mode acceptEdits");
    laptop.ask("c", "say: plum");
    let pane = laptop.pane_of("c");
    let session = laptop.tote("show c")["sessionId"].take();
    pane.press("Left");
    // So that the first screen which the next daemon sees has the new mode already.
    laptop.tote("daemon stop");
    for shown in ["plan mode on", "auto mode on", "manual mode on"] {
        pane.press("BTab");
        pane.await_text(shown);
    }
    until("the mode", || laptop.tote("show c")["mode"] == "default");
    pane.type_text("!");
    pane.submit("sleep 600");
    pane.await_text("ctrl+b");
    until("the job", || {
        pane.press("C-b");
        laptop.tote("show c")["jobs"][0]["title"] == "sleep 600"
    });

    laptop.tote("wait c");
    pane.press("BTab BTab");
    pane.await_text("plan mode on");
    let moved = laptop.tote("move c cloud --interrupt");
    assert_eq!(moved["resume"], "exact");
    assert_has(laptop.log("c").text_of(text(&moved["continues"])), "sleep 600");
    let chat = laptop.tote("show c");
    assert_eq!([&chat["mode"], &chat["sessionId"]], [&json!("plan"), &session]);
}
