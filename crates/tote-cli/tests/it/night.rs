//! A chat that nobody watches: its limits, its stalls, and the account of it afterwards.

use serde_json::{Value, json};
use tote_testkit::{is_alive, until};

use crate::homecoming::{SOON, await_home};
use crate::standby::pair_with_standby;
use crate::{GATE, NOTICES, assert_has, await_notice, laptop, open_gate, start_turn};

#[test]
fn at_a_time_limit_the_tool_ends_the_queue_is_held_and_raising_it_goes_on() {
    let laptop = laptop();
    laptop.configure(NOTICES);
    laptop.fails(2, "set c --max-time soon");
    laptop.tote("set c --max-time 1S");
    laptop.queue(
        "c",
        "p",
        &format!("{GATE}; touch whole\nrun: until [ -e ~/more ]; do sleep 0.02; done"),
    );
    laptop.queue("c", "next", "say: next");
    until("its time to be up", || laptop.tote("show c")["allowance"]["timeMs"] == 0);
    open_gate(&laptop);
    await_notice(&laptop, "c has reached its time limit");
    laptop.await_status("c", "held");
    assert!(laptop.path("whole").exists());

    laptop.tote("daemon restart");
    laptop.fails(1, "send c 'say: later'");
    assert_has(laptop.run("ls").stdout, "at its time limit");
    assert_eq!(laptop.read("~/notices").lines().count(), 1);
    laptop.sh("touch ~/more; tote set c --max-time 1h; tote wait c");
    assert_eq!(
        laptop.log("c").turns()[..3],
        ["p stopped", "p~resume-1 completed", "next completed"]
    );
    assert_eq!(laptop.tote("last c")["reply"], "later");
}

#[test]
fn a_quiet_turn_gives_one_notice_with_its_tool_and_is_not_ended() {
    let laptop = laptop();
    laptop.configure(&format!("{NOTICES}\nstall_after = '2s'"));
    let tool = start_turn(&laptop);
    await_notice(&laptop, "~/tool.pid");
    laptop.tote("daemon restart");
    assert!(laptop.tote("show c")["quietSince"].is_string() && is_alive(tool));
    assert_has(laptop.run("ls").stdout, "quiet for");
    open_gate(&laptop);
    assert_eq!(laptop.tote("wait c")["quietSince"], Value::Null);
    assert_eq!(laptop.read("~/notices").matches("c has been quiet for").count(), 1);
}

#[test]
fn a_takeovers_limit_holds_there_and_the_morning_has_one_account_everywhere() {
    let (laptop, server, link) = pair_with_standby(&format!("{SOON}\nstandby.max_time = '1h'"));
    laptop.sh(
        "git init -q; GIT_COMMITTER_DATE=2020-01-01T00:00 git commit -q --allow-empty -m first",
    );
    let work = "run: echo a > parser; git add .; git commit -qm 'Add the parser'; echo b > notes";
    laptop.queue("c", "p", &format!("{GATE}\n{work}\nask: execute rm -r important\nsay: done"));
    laptop.await_cover("c");
    link.take_down();
    open_gate(&server);
    server.await_owner("c", "here");
    assert!(server.await_status("c", "waiting")["allowance"]["timeMs"].is_u64());
    server.sh("tote deny c; tote wait c");
    link.restore();

    await_notice(&laptop, "1 commit: Add the parser");
    await_home(&laptop);
    assert_eq!(laptop.tote("show c")["allowance"], json!({"timeMs": null, "costUsd": null}));
    let shown = laptop.run("show c").stdout;
    for line in [
        "meanwhile 1 turn completed",
        " 1 commit: Add the parser\n",
        " 2 files changed: notes; parser\n",
        " Denied: rm -r important\n",
    ] {
        assert_has(&shown, line);
    }
    laptop.terminal((100, 30), "tote").await_text("Denied: rm -r important");
    laptop.ask("c", "say: thanks");
    assert!(!laptop.run("show c").stdout.contains("meanwhile"));
}
