//! One chat on one machine: prompts, the queue, permissions and the lease.

use serde_json::json;
use tote_testkit::{Run, Signal, is_alive, signal, until};

use crate::{GATE, assert_has, laptop, machine, open_gate, start_turn, text};

#[test]
fn a_reply_streams_to_standard_output_and_is_kept() {
    let laptop = laptop();
    let run = laptop.run("send c 'say: one\nrun: touch made\nsay: two'");
    assert_eq!((run.code, run.stdout.as_str()), (0, "one\ntwo\n"));
    assert!(laptop.path("made").exists());
    assert_eq!(laptop.run("last c").stdout, "one\n\ntwo\n");
    assert_has(laptop.run("log c").stdout, "> say: two\n\none\n  $ touch made\ntwo\n");
    assert_eq!(
        laptop.run("log c --json --after 2").stdout.lines().count(),
        laptop.log("c").len() - 2
    );
}

#[test]
fn a_chat_is_found_by_name_id_prefix_or_folder() {
    let laptop = laptop();
    let chat = laptop.tote("show c");
    for field in [
        "id", "name", "agent", "host", "cwd", "policy", "machine", "status", "queue", "pending",
        "resumeAt", "pid", "tmux",
    ] {
        assert!(chat.get(field).is_some(), "{field}");
    }
    for name in [&text(&chat["id"])[..4], ".", "here:c"] {
        assert_eq!(laptop.tote(&format!("show {name}")), chat);
    }
    let mut listed = laptop.tote("ls");
    listed[0]["ports"] = json!([]);
    assert_eq!(listed, json!([chat]));
    assert_eq!(laptop.fails(4, "show nobody")["code"], "not_found");
    laptop.fails(4, &format!("rm {}", &text(&chat["id"])[..3]));
    laptop.tote("new d");
    assert_has(laptop.fails(2, "show ."), "here:c, here:d");
}

#[test]
fn bad_input_is_refused_with_a_next_step() {
    let laptop = laptop();
    for line in [
        "new c",
        "new 'a b'",
        "new d --agent nobody",
        "new d --cwd missing",
        "new d --policy some",
        "send c ' '",
        "send c x --timeout soon",
        "set c",
        "frobnicate",
    ] {
        assert!(laptop.fails(2, line)["hint"].is_string(), "{line}");
    }
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 1);
}

#[test]
fn a_missing_adapter_or_login_says_what_to_run() {
    let mut laptop = machine("laptop");
    laptop.set_env("PATH", &format!("{}:/usr/bin:/bin", laptop.path("~/.local/bin").display()));
    assert_has(
        &laptop.fails(1, "new c --agent codex")["hint"],
        "npm install -g @agentclientprotocol/codex-acp",
    );
    laptop.configure_agent("", &["tote", "scripted-agent", "--signed-out"]);
    laptop.tote("new c");
    assert_has(laptop.fails(1, "send c 'say: hello'"), "not signed in");
    assert!(laptop.log("c").field("auto_resume_scheduled", "reason").is_empty());
}

#[test]
fn a_prompt_file_from_windows_reads_like_a_clean_one() {
    let laptop = laptop();
    laptop.write("prompt", "\u{feff}say: a\r\nsay: b\r");
    assert_eq!(laptop.tote("send c - --prompt-id p < prompt")["reply"], "ab");
    assert_eq!(laptop.log("c").text_of("p"), "say: a\nsay: b\n");
    laptop.write("prompt", b"\xff\xfes\0");
    assert_has(laptop.fails(2, "send c - < prompt"), "UTF-8");
}

#[test]
fn a_prompt_id_runs_once_even_across_a_restart() {
    let laptop = laptop();
    let send = "send c 'run: echo x >> runs\nsay: done' --prompt-id once";
    let first = laptop.tote(send);
    laptop.tote("daemon stop");
    assert_eq!(laptop.tote(send), first);
    assert_eq!(laptop.read("runs"), "x\n");
}

#[test]
fn the_queue_runs_in_order_and_can_be_edited() {
    let laptop = laptop();
    start_turn(&laptop);
    ["a", "b", "c"].iter().for_each(|id| laptop.queue("c", id, "say: hello"));
    laptop.tote("queue c rm b");
    laptop.tote("queue c top c");
    assert_eq!(laptop.tote("show c")["queue"], json!(["c", "a"]));
    laptop.fails(3, "wait c --timeout 50ms");
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed", "c completed", "a completed"]);
}

#[test]
fn a_failed_turn_holds_the_queue_until_it_is_resumed() {
    let laptop = laptop();
    laptop.queue("c", "p", &format!("{GATE}\nfail: the request is wrong"));
    laptop.queue("c", "next", "say: hello");
    open_gate(&laptop);
    laptop.fails(1, "wait c");
    assert_eq!(laptop.tote("show c")["status"], "held");
    laptop.tote("queue c resume");
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p failed", "next completed"]);
}

#[test]
fn stop_ends_the_turn_and_withdraws_nothing() {
    let laptop = laptop();
    start_turn(&laptop);
    laptop.queue("c", "next", "say: hello");
    let waiting = laptop.spawn("send c x --prompt-id p");
    laptop.tote("stop c");
    assert_eq!(Run::of(waiting).code, 1);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p stopped", "next completed"]);
}

#[test]
fn an_agent_that_ignores_a_stop_is_ended_and_resumed() {
    let laptop = laptop();
    start_turn(&laptop);
    signal(laptop.agent_pid("c"), Signal::STOP);
    laptop.tote("stop c");
    assert_has(laptop.ask("c", "recall:"), "tool.pid");
    assert_eq!(laptop.log("c").turns()[0], "p stopped");
}

#[test]
fn a_timeout_or_ctrl_c_leaves_the_turn_running() {
    let laptop = laptop();
    start_turn(&laptop);
    laptop.fails(3, "send c x --prompt-id p --timeout 50ms");
    let waiting = laptop.spawn("send c 'say: later' --prompt-id next");
    laptop.await_record("c", json!({"kind": "queued", "promptId": "next"}));
    signal(waiting.id().into(), Signal::INT);
    assert_eq!(Run::of(waiting).code, 130);
    assert_eq!(laptop.tote("show c")["status"], "running");
}

#[test]
fn a_steer_enters_the_turn_or_else_goes_first_and_says_so() {
    for (flags, steered, turns) in [
        (&[][..], true, &["p completed", "next completed"][..]),
        (&["--no-steering"], false, &["p completed", "steer completed", "next completed"]),
    ] {
        let laptop = laptop();
        laptop.configure_agent("", &[&["tote", "scripted-agent"], flags].concat());
        start_turn(&laptop);
        laptop.queue("c", "next", "say: hello");
        assert_eq!(
            laptop.tote(
                "send c --steer --no-wait --prompt-id steer 'run: touch \
                         steered'"
            )["steered"],
            steered
        );
        open_gate(&laptop);
        laptop.tote("wait c");
        assert_eq!(laptop.log("c").turns(), turns);
        assert!(laptop.path("steered").exists());
    }
}

#[test]
fn a_permission_request_waits_for_a_person_who_comes_later() {
    let laptop = laptop();
    for (answer, reply) in
        [("allow c", "allow_once"), ("allow c --always", "allow_always"), ("deny c", "reject_once")]
    {
        laptop.tote("send c --no-wait 'ask: execute rm -r build'");
        assert_eq!(laptop.tote("wait c --until permission")["pending"][0]["title"], "rm -r build");
        laptop.tote(answer);
        laptop.tote("wait c");
        assert_eq!(laptop.tote("last c")["reply"], reply);
    }
}

#[test]
fn a_stop_cancels_an_open_request() {
    let laptop = laptop();
    laptop.queue("c", "p", "ask: execute rm");
    laptop.await_status("c", "waiting");
    laptop.tote("stop c");
    let log = laptop.log("c");
    assert_eq!(
        (log.field("permission_answered", "decision"), log.turns()),
        (vec!["cancelled"], vec!["p stopped".into()])
    );
}

#[test]
fn a_policy_answers_its_own_kinds_and_a_wider_one_answers_what_waits() {
    let laptop = laptop();
    laptop.tote("set c --policy edits");
    assert_eq!(laptop.ask("c", "ask: edit a file"), "allow_once");
    laptop.queue("c", "p", "ask: execute a command");
    laptop.await_status("c", "waiting");
    laptop.tote("set c --policy all");
    laptop.tote("wait c");
    laptop.tote("set c --policy none");
    assert_eq!(laptop.ask("c", "ask: read a file"), "reject_once");
}

#[test]
fn run_leaves_no_chat_however_it_ends() {
    let laptop = machine("laptop");
    assert_eq!(laptop.run("run 'say: hello'").stdout, "hello\n");
    laptop.fails(7, "run 'ask: execute rm'");
    laptop.fails(3, "run 'run: sleep 600' --timeout 200ms");
    assert_eq!(laptop.tote("ls"), json!([]));

    let mut killed = laptop.spawn(&format!("run '{GATE}'"));
    let tool = laptop.pid_in("~/tool.pid");
    killed.kill().and_then(|()| killed.wait()).unwrap();
    until("the chat to be removed", || laptop.tote("ls") == json!([]));
    assert!(!is_alive(tool));
}

#[test]
fn the_model_and_mode_are_set_again_for_each_new_agent() {
    let laptop = machine("laptop");
    laptop.tote("new c --model small --mode plan");
    laptop.tote("set c --name d --model large");
    laptop.tote("daemon stop");
    laptop.ask("d", "say: hello");
    laptop.tote("close d");
    let memory = laptop.ask("d", "recall:");
    assert_eq!(["large", "plan", "small"].map(|word| memory.matches(word).count()), [2, 2, 0]);
}

/// NO-STRAYS.
#[test]
fn every_release_ends_all_that_the_agent_started() {
    const STUBBORN: &str = "run: sh -c 'trap \"\" TERM; echo $$ > ~/stubborn.pid; while :; do \
                            sleep 1; done' & until [ -s ~/stubborn.pid ]; do sleep 0.01; done";
    for (release, reason) in
        [("close c", "explicit_close"), ("daemon stop", "daemon_stop"), ("ls", "idle_expiry")]
    {
        let laptop = laptop();
        laptop.configure_agent(
            // What it leaves running is a job, which would keep the agent or bring it back.
            if release == "ls" {
                "idle_timeout = '200ms'\njob_timeout = '200ms'"
            } else {
                "auto_resume_delays_ms = []"
            },
            &["sh", "-c", "tote scripted-agent; true"],
        );
        laptop.ask("c", STUBBORN);
        laptop.tote(release);
        laptop.await_record("c", json!({"kind": "agent_released", "reason": reason}));
        assert!(!is_alive(laptop.pid_in("~/stubborn.pid")));
        assert_eq!(laptop.processes("TOTE_LAUNCH"), [0; 0]);
        assert_has(laptop.ask("c", "recall:"), "stubborn");
    }
}

#[test]
fn rm_deletes_the_chat_and_its_agent_but_not_its_folder() {
    let laptop = laptop();
    laptop.write("work", "kept");
    let tool = start_turn(&laptop);
    laptop.tote("rm c");
    laptop.fails(4, "show c");
    assert!(!is_alive(tool));
    assert_eq!(laptop.read("work"), "kept");
}

/// BUSY-NEVER-EXPIRES.
#[test]
fn a_turn_outlasts_the_lease() {
    let laptop = laptop();
    laptop.configure("idle_timeout = '50ms'");
    assert_eq!(laptop.ask("c", "run: sleep 0.5\nsay: done"), "done");
    laptop.await_record("c", json!({"kind": "agent_released", "reason": "idle_expiry"}));
    assert_eq!(laptop.log("c").turns().len(), 1);
}

/// NO-SILENT-AMNESIA.
#[test]
fn a_deleted_session_comes_back_from_our_copy_and_a_lost_one_is_rehydrated_aloud() {
    let laptop = laptop();
    laptop.ask("c", "say: the word is plum");
    laptop.tote("close c");
    laptop.sh("rm -r ~/.scripted-agent");
    assert_has(laptop.ask("c", "recall:"), "plum");
    laptop.tote("close c");
    laptop.sh("rm -r ~/.scripted-agent ~/.tote/sessions");
    assert_has(laptop.ask("c", "recall:"), "You: the word is plum");
    assert_eq!(laptop.log("c").field("agent_started", "resume"), ["new", "exact", "rehydrated"]);
    assert_has(laptop.run("log c").stdout, "could not be restored");
}

#[test]
fn the_owner_is_notified_when_a_chat_needs_them() {
    let laptop = laptop();
    laptop.configure(r#"notify_command = ["sh", "-c", "echo \"$0\" >> ~/notices"]"#);
    laptop.queue("c", "p", "ask: execute $(reboot)\nfail: no");
    until("the question", || laptop.read("~/notices") == "c asks: $(reboot)\n");
    laptop.tote("allow c");
    until("the failure", || laptop.read("~/notices").contains("c failed: no"));
}
