//! What scripts do to the commands: locks, pipes, signals and odd arguments.

use std::os::unix::fs::PermissionsExt;

use tote_testkit::{Run, Signal, is_alive, signal, until};

use crate::{GATE, assert_has, laptop, machine, pair};

#[test]
fn a_daemon_keeps_no_pipe_of_the_command_that_started_it() {
    let laptop = machine("laptop");
    assert_eq!(laptop.sh("tote ls 9>&1 >/dev/null | cat; echo over"), "over\n");
    assert!(laptop.daemon_pid().is_some());
}

#[test]
fn a_run_that_is_killed_takes_its_agent_and_its_chat_along() {
    let laptop = machine("laptop");
    let run = laptop.spawn(&format!("run '{GATE}' --policy all"));
    let tool = laptop.pid_in("~/tool.pid");
    signal(run.id().into(), Signal::TERM);
    Run::of(run);
    until("the tool and the chat to go", || !is_alive(tool) && laptop.tote("ls")[0].is_null());
}

#[test]
fn a_run_ends_with_its_daemon_and_says_so() {
    let laptop = machine("laptop");
    let run = laptop.spawn(&format!("run '{GATE}' --policy all"));
    laptop.pid_in("~/tool.pid");
    laptop.tote("daemon stop");
    let run = Run::of(run);
    assert_eq!(run.code, 1);
    assert_has(run.stderr, "the daemon stopped");
    assert_eq!(laptop.daemon_pid(), None);
}

#[test]
fn each_run_gets_a_worktree_of_its_own() {
    let laptop = machine("laptop");
    laptop.sh("git init -q; git commit -qm first --allow-empty");
    for _ in 0..2 {
        assert_has(laptop.run("run 'say: done' --worktree").stderr, "It works in ~/project-run-");
    }
}

#[test]
fn a_prompt_may_begin_with_a_dash_and_a_mistyped_flag_is_no_prompt() {
    let laptop = laptop();
    laptop.tote("send c '- first item'");
    assert_eq!(laptop.run("send c -- --help").code, 0);
    assert_eq!(laptop.run("send c --nowait").code, 2);
    assert_eq!(laptop.log("c").field("queued", "text"), ["- first item", "--help"]);
}

#[test]
fn utf_16_is_refused_by_name_however_it_comes() {
    let laptop = laptop();
    laptop.write("plain", b"h\0i\0");
    laptop.write("marked.json", b"\xff\xfe{\0}\0");
    for line in ["send c - < plain", "send c hello --file marked.json"] {
        assert_has(laptop.fails(2, line), "not UTF-8");
    }
}

#[test]
fn a_file_that_is_no_image_is_saved_for_the_agent_as_long_as_the_chat_lasts() {
    let laptop = laptop();
    laptop.write("data.xlsx", b"PK\0\xff");
    let prompt = laptop.tote("send c recall: --file data.xlsx");
    let saved = crate::text(&prompt["reply"]).split(' ').find(|word| word.contains("/data.xlsx"));
    let saved = saved.unwrap().split_inclusive(".xlsx").next().unwrap();
    laptop.sh(&format!("tote close c; cmp data.xlsx {saved}; tote rm c"));
    tote_testkit::until("it to be removed", || !std::path::Path::new(saved).exists());
}

/// NO-SILENT-AMNESIA.
#[test]
fn a_script_is_warned_of_a_lost_session() {
    let laptop = laptop();
    let forget = "tote close c; rm -r ~/.scripted-agent ~/.tote/sessions/*";
    laptop.ask("c", "say: one");
    laptop.sh(forget);
    assert_has(laptop.run("send c 'say: two'").stderr, "could not be restored");
    laptop.sh(forget);
    assert_has(&laptop.tote("send c 'say: three'")["warnings"], "could not be restored");
}

#[test]
fn a_failure_that_is_tried_again_is_no_secret() {
    let laptop = laptop();
    laptop.configure("auto_resume_delays_ms = [1]");
    let once = "run: test -e died || { touch died; kill -9 $PPID; }";
    let reply = laptop.tote(&format!("send c '{once}'"));
    assert_eq!(reply["outcome"], "completed");
    assert_has(&reply["warnings"], "Failed: scripted ended");
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_an_error() {
    let run = laptop().run("ls > /dev/full");
    assert_eq!(run.code, 1);
    assert_has(run.stderr, "No space left");
}

#[test]
fn the_store_is_private_in_a_home_that_is_not() {
    let laptop = laptop();
    for name in ["tote.db", "tote.db-wal", "sessions", "folders", "panes"] {
        let meta = laptop.path("~/.tote").join(name).metadata().unwrap();
        assert_eq!(meta.permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn a_machine_that_is_down_is_named_and_its_chat_can_be_taken_back_by_its_address() {
    let (laptop, server) = pair();
    laptop.sh("tote move c cloud; tote new c; tote new born --on cloud");
    server.sh("tote daemon stop; rm -r ~/.tote; touch ~/.tote");
    assert_has(laptop.run("search word").stderr, "cloud cannot be reached");
    assert_has(laptop.run("last cloud:c").stderr, "cannot be reached");
    assert_has(laptop.fails(1, "move cloud:c here"), "--take-back");
    assert_has(laptop.fails(1, "move born here --take-back"), "never ran here");
    assert_eq!(laptop.tote("move cloud:c here --take-back")["name"], "c-2");
    server.sh("rm ~/.tote");
}
