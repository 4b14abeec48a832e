//! The lid is opened with nothing typed, and the chat comes home.

use serde_json::json;
use tote_testkit::{Link, Machine, Model, is_alive, is_stopped, until};

use crate::real_agents::pair_with;
use crate::standby::pair_with_standby;
use crate::{GATE, NOTICES, assert_has, await_notice, linked_pair, open_gate, start_turn};

pub(crate) const SOON: &str = "standby.takeover_after = '6s'";

/// The laptop sleeps in the middle of the open turn, and wakes once the server has it.
fn sleep_until_taken_over(laptop: &Machine, server: &Machine) {
    laptop.await_cover("c");
    let stopped = laptop.sleep();
    server.await_owner("c", "here");
    laptop.wake(stopped);
    laptop.await_owner("c", "cloud");
}

#[track_caller]
fn await_line(laptop: &Machine, part: &str) {
    until(part, || laptop.run("ls").stdout.contains(part));
}

#[track_caller]
pub(crate) fn await_home(laptop: &Machine) {
    until("the chat to be home", || {
        let shown = laptop.run("show c --json").stdout;
        shown.contains(r#""machine":"here""#) && shown.contains(r#""status":"idle""#)
    });
}

#[test]
fn the_folders_are_kept_in_step_during_the_turn_and_the_chat_comes_home_after_it() {
    let (laptop, server, _link) = pair_with_standby(SOON);
    let work = format!("run: basename ~ > where; {}", &GATE[5..]);
    laptop.queue(
        "c",
        "p",
        &format!("{work}\nrun: until [ -e mine ] || [ -e ~/done ]; do sleep 0.02; done"),
    );
    laptop.pid_in("~/tool.pid");
    sleep_until_taken_over(&laptop, &server);
    until("the agent's work, while its tool runs", || laptop.read("where") == "server\n");
    await_line(&laptop, "on cloud · files here are current · comes home after its turn");
    laptop.write("mine", "typed");
    open_gate(&server);
    server.write("~/done", "");

    await_home(&laptop);
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed"]);
    assert_eq!(laptop.read("mine"), "typed");
    laptop.tote("move c here");
    laptop.queue("c", "again", GATE);
    laptop.await_cover("c");
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 1);
}

#[test]
fn the_agent_is_not_in_conflict_with_itself_and_what_the_person_saved_meanwhile_stays() {
    for is_asleep in [true, false] {
        let (laptop, server, link) = pair_with_standby(SOON);
        laptop.write("append.sh", "basename ~ >> numbers");
        laptop.sh("git init -q; seq 9 > numbers; git add append.sh; git commit -qm first");
        let late = "until [ -e ~/late ]; do sleep 0.02; done";
        let work = "basename ~ >> log; sh append.sh; [ -e ~/open ] || echo half > scratch";
        let commit = "git add log; git commit -qm mine";
        laptop.queue("c", "p", &format!("run: {late}; {work}; {commit}; {}", &GATE[5..]));
        laptop.await_record("c", json!({"kind": "tool_began"}));
        laptop.await_cover("c");
        until("its original to be saved", || {
            !laptop.sh("grep -rlx 9 ~/.tote/folders/*/originals || true").is_empty()
        });
        link.take_down();
        laptop.sh("seq 9 | sed s/1/one/ > numbers; echo typed > notes; touch ~/late");
        laptop.pid_in("~/tool.pid");
        let stopped = if is_asleep { laptop.sleep() } else { Vec::new() };
        server.sh("touch ~/open ~/late");
        server.await_owner("c", "here");
        server.tote("wait c");
        laptop.wake(stopped);
        link.restore();

        await_notice(&laptop, "clash with its work: notes, numbers");
        await_home(&laptop);
        assert_eq!(laptop.sh("cat log notes; git log --format=%s"), "server\ntyped\nmine\nfirst\n");
        assert_eq!(laptop.read("numbers"), "one\n2\n3\n4\n5\n6\n7\n8\n9\nserver\n");
        assert_eq!(laptop.path("scratch").exists(), !is_asleep);
        laptop.tote("undo c");
        assert_eq!(laptop.sh("cat log scratch; tail -1 numbers"), "laptop\nhalf\nlaptop\n");
    }
}

#[test]
fn a_conflict_keeps_it_away_and_the_person_is_told_once_what_settles_it() {
    let (laptop, server, link) = pair_with_standby(SOON);
    laptop.write("shared", "one\ntwo\nthree\nfour\n");
    laptop.queue("c", "p", &format!("{GATE}\nrun: sed -i.old s/one/ONE/ shared; rm shared.old"));
    laptop.pid_in("~/tool.pid");
    laptop.await_cover("c");
    link.take_down();
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    laptop.write("shared", "one\ntwo\nthree\nFOUR\n");
    link.restore();

    await_notice(&laptop, "`tote move c here --on-conflict merge` settles it");
    await_line(&laptop, "on cloud · files here are old · cannot come home");
    laptop.tote("move c here --on-conflict merge");
    assert_eq!(laptop.read("shared"), "ONE\ntwo\nthree\nFOUR\n");
    assert_eq!(laptop.read("~/notices").matches("cannot come home").count(), 1);
}

#[test]
fn a_job_keeps_it_away_and_a_move_by_hand_decides_where_it_stays() {
    let (laptop, server, _link) = pair_with_standby(SOON);
    let attic = crate::machine("attic");
    laptop.add_machine("attic", &attic.link_command());
    laptop.queue("c", "p", &format!("{GATE}\nrun: nohup sleep 600 >/dev/null 2>&1 &"));
    laptop.pid_in("~/tool.pid");
    open_gate(&server);
    sleep_until_taken_over(&laptop, &server);
    await_line(&laptop, "comes home after its jobs");
    laptop.tote("move c attic");
    await_line(&laptop, "on attic · files here may be old");
}

#[test]
fn while_it_is_in_doubt_nothing_answers_from_the_stale_folder() {
    let (laptop, server, link) = pair_with_standby(SOON);
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    laptop.power_off();
    server.await_owner("c", "here");
    laptop.tote("daemon restart");
    let commands =
        ["move --all here", "sync c", "diff c", "exec c -- true"].map(|line| laptop.spawn(line));
    assert_eq!(commands.map(|command| tote_testkit::Run::of(command).code), [6; 4]);
    link.restore();
    assert_eq!(laptop.tote("move --all here --interrupt")[0]["machine"], "here");
}

#[cfg(target_os = "linux")]
#[test]
fn with_takeover_at_sleep_an_outage_holds_nothing_up_and_a_shut_lid_keeps_it_away() {
    let (laptop, server, link) = linked_pair();
    let logind = tote_testkit::Logind::on(&laptop);
    laptop.configure(&format!("{NOTICES}\nstandby.takeover_after = '3s'"));
    assert_has(laptop.run("standby c cloud --takeover sleep").stdout, "is never paused");
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    laptop.queue("c", "next", "say: next");
    await_notice(&laptop, "c is uncovered");
    assert!(!is_stopped(tool));
    assert_eq!(server.tote("ls")[0]["replica"], true);

    link.restore();
    laptop.await_cover("c");
    logind.set_lid_shut(true);
    logind.prepare_for_sleep(true);
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    until("the old tool to end", || !is_alive(tool));
    logind.prepare_for_sleep(false);
    await_line(&laptop, "comes home when the lid is open");
    logind.set_lid_shut(false);
    await_home(&laptop);
    assert_eq!(laptop.log("c").turns(), ["p cut", "p~resume-1 completed", "next completed"]);
}

#[cfg(target_os = "linux")]
#[test]
fn takeover_at_sleep_is_refused_where_no_sleep_is_announced() {
    let (laptop, _server, _link) = linked_pair();
    assert_has(laptop.fails(1, "standby c cloud --takeover sleep"), "no notice of sleep");
}

fn an_attached_ui_follows_it_home_with_its_draft(agent: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with(agent, &model);
    laptop.configure(SOON);
    laptop.tote(&format!("new c --agent {agent} --terminal --policy all"));
    laptop.tote("standby c cloud");
    laptop.write(
        "wait.sh",
        "case $PWD in */laptop/*) touch ~/begun; sleep 600;; *) echo far > made;; esac",
    );
    let screen = laptop.terminal((140, 30), "tote attach c");
    screen.await_text("standby on cloud");
    laptop.queue("c", "p", "run: sh wait.sh\nsay: finished");
    until("the tool", || laptop.path("~/begun").exists());
    screen.await_text("here · safe to shut the lid · covered by cloud");
    screen.draft("run: cp made ~/seen");
    server.await_saved_call("sh wait.sh");
    let socket = laptop.await_cover("c")["tmux"]["socket"].take();
    until("tote to have seen the draft", || {
        laptop.sh(&format!("tmux -N -S {socket} list-buffers")).contains("run: cp made")
    });

    let stopped = laptop.sleep();
    server.await_owner("c", "here");
    server.tote("wait c");
    let there = server.terminal((140, 30), "tote attach c");
    there.await_text("finished");
    there.draft("say: typed there");
    laptop.wake(stopped);
    await_home(&laptop);
    screen.await_screen("both drafts at home", |shown| {
        ["here · ", "standby on", "run: cp made", "typed there"]
            .iter()
            .all(|part| shown.contains(part))
    });
    until("the prompt to run here", || {
        screen.press("Enter");
        std::thread::sleep(std::time::Duration::from_millis(500));
        laptop.read("~/seen") == "far\n"
    });
}

for_each_agent!(an_attached_ui_follows_it_home_with_its_draft);

#[test]
fn a_frozen_ui_says_why_and_one_key_works_on_here() {
    let model = Model::start();
    let (laptop, server) = pair_with("pi", &model);
    let link = Link::to(&server);
    laptop.add_machine("cloud", &link.command());
    laptop.configure(SOON);
    laptop.sh("tote new c --agent pi --terminal; tote standby c cloud");
    let screen = laptop.terminal((140, 30), "tote attach c");
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    screen.await_text(
        "paused: cloud cannot be reached, and may have taken over · Ctrl-G works on here",
    );
    open_gate(&laptop);
    screen.press("C-g");
    screen.await_text("[tote] Your last turn");
    laptop.tote("wait c");
    assert_eq!(laptop.tote("last c")["reply"], "through");
}
