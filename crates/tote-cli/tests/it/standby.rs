//! The lid is shut with nothing typed, and the standby goes on.

use serde_json::json;
use tote_testkit::{Link, Machine, Model, Run, is_alive, is_stopped, until};

use crate::real_agents::pair_with;
use crate::{GATE, NOTICES, assert_has, await_notice, linked_pair, open_gate, start_turn};

/// Long enough that a busy test machine causes no takeover of its own. A chat stays where it lands.
pub(crate) const QUICK: &str = "standby.takeover_after = '6s'\nstandby.come_home = false";

/// The chat `c` has the standby `cloud`.
pub(crate) fn pair_with_standby(config: &str) -> (Machine, Machine, Link) {
    let (laptop, server, link) = linked_pair();
    laptop.configure(&format!("{NOTICES}\n{config}"));
    server.configure(NOTICES);
    laptop.tote("standby c cloud");
    (laptop, server, link)
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Sleep,
    LinkCut,
    DaemonKilled,
}

fn the_turn_and_its_queue_finish_on_the_standby(agent: &str, host: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with(agent, &model);
    let link = Link::to(&server);
    laptop.add_machine("cloud", &link.command());
    laptop.configure(&format!("{NOTICES}\n{QUICK}"));
    laptop.write(
        "wait.sh",
        "case $PWD in */laptop/*) while :; do sleep 0.1; done;; *) cat $1 >> found;; esac",
    );
    laptop.tote(&format!("new c --agent {agent} --policy all {host}"));
    laptop.tote("standby c cloud");
    laptop.ask("c", "Remember the word plum.\nsay: noted");

    for loss in [Loss::Sleep, Loss::LinkCut, Loss::DaemonKilled] {
        let id = format!("{loss:?}");
        laptop.queue(
            "c",
            &id,
            &format!("run: echo {id} > {id}\nrun: sh wait.sh {id}\nsay: finished"),
        );
        laptop.queue("c", &format!("after-{id}"), &format!("run: echo {id} >> queued"));
        until("the last tool", || {
            laptop
                .log("c")
                .field("tool_began", "title")
                .last()
                .is_some_and(|title| title.contains(&format!("wait.sh {id}")))
        });
        until("it to run", || !laptop.processes(&format!("wait.sh {id}")).is_empty());
        server.await_saved_call(&format!("sh wait.sh {id}"));
        let old_agent = laptop.await_cover("c")["pid"].as_u64().unwrap();

        let mut stopped = Vec::new();
        match loss {
            Loss::Sleep => stopped = laptop.sleep(),
            Loss::LinkCut => link.take_down(),
            Loss::DaemonKilled => laptop.kill_daemon(),
        }
        server.await_owner("c", "here");
        assert!(is_stopped(old_agent), "ONE-OWNER, after {loss:?}");
        server.tote("wait c");
        laptop.wake(stopped);
        link.restore();
        laptop.await_owner("c", "cloud");
        assert!(!is_alive(old_agent));
        until("the old agent's tools to end", || laptop.processes("TOTE_LAUNCH").is_empty());
        await_notice(&laptop, "c went on on cloud, and has finished");
        laptop.write("~/notices", "");

        assert_eq!(laptop.tote("move --all here")[0]["resume"], "exact");
        let turns = laptop.log("c").turns();
        let expected = [
            format!("{id} cut"),
            format!("{id}~resume-1 completed"),
            format!("after-{id} completed"),
        ];
        assert_eq!(turns[turns.len() - 3..], expected);
    }
    let once_each = "Sleep\nLinkCut\nDaemonKilled\n";
    assert_eq!([laptop.read("found"), laptop.read("queued")], [once_each; 2]);
    let continuations = model.turns_with("[tote] Your last turn");
    assert_eq!(continuations.len(), 3);
    continuations.iter().for_each(|request| assert_has(&request.body, "plum"));
}

fn claude_code_goes_on(host: &str) {
    the_turn_and_its_queue_finish_on_the_standby("claude", host);
}

fn codex_goes_on(host: &str) {
    the_turn_and_its_queue_finish_on_the_standby("codex", host);
}

for_each_host!(claude_code_goes_on, codex_goes_on);

#[test]
fn switching_it_on_says_what_it_costs_and_both_machines_list_it() {
    let (laptop, server, _link) = linked_pair();
    laptop.write("file", "one");
    laptop.tote("new d");
    let said = laptop.run("standby c cloud").stdout.replace(server.home.to_str().unwrap(), "~");
    insta::assert_snapshot!(said, @r"
    c, d have a standby on cloud, in ~/project. The folder is copied there while a chat works in it.
    A busy chat goes on there when this machine sleeps, or has been silent for 45s.
    So it pauses if cloud cannot be reached for 30s; with --takeover sleep it never does.
    It comes home by itself once this machine is back.
    ");
    assert_eq!(server.read("file"), "one");
    assert_eq!(laptop.tote("new later")["standby"]["machine"], "cloud");
    assert_has(laptop.run("show c").stdout, "here · safe to shut the lid · standby on cloud");

    start_turn(&laptop);
    laptop.await_cover("c");
    assert_has(laptop.run("ls").stdout, "covered by cloud");
    let listed = server.tote("ls")[0].take();
    assert_eq!(
        [&listed["name"], &listed["replica"], &listed["standby"]["covered"]],
        [&json!("c"), &json!(true), &json!(true)]
    );
    assert_has(server.run("ls").stdout, "replica");
    assert_has(&server.fails(1, "send c hello")["message"], "only its replica");

    laptop.tote("standby c off");
    assert!(laptop.tote("show c")["standby"].is_null());
    until("the replicas to go", || server.tote("ls") == json!([]));
    assert_eq!(server.read("file"), "one");
}

#[test]
fn one_line_of_config_covers_every_chat_and_chats_of_a_folder_go_together() {
    let (laptop, server, _link) = linked_pair();
    laptop.configure(&format!("standby.machine = 'cloud'\n{QUICK}"));
    laptop.sh("git init -q");
    laptop.tote("new d");
    laptop.tote("new idle");
    for chat in ["c", "d"] {
        laptop.queue(chat, "p", &format!("run: touch {chat}\n{GATE}\nsay: through"));
        until("its edit", || laptop.path(chat).exists());
        laptop.await_cover(chat);
    }
    let waiting = laptop.spawn("send c again --prompt-id p");
    let stopped = laptop.sleep();
    open_gate(&server);
    for chat in ["c", "d"] {
        server.await_owner(chat, "here");
        server.tote(&format!("wait {chat}"));
        assert!(server.path(chat).exists());
    }
    server.fails(4, "show idle");
    laptop.wake(stopped);
    assert_has(Run::of(waiting).stdout, "through");
    laptop.await_owner("d", "cloud");
    assert_eq!(laptop.tote("move --all here").as_array().unwrap().len(), 2);
}

#[test]
fn a_folders_standby_serves_its_forks_its_worktrees_and_chats_that_come_after_the_last() {
    let (laptop, _server) = crate::pair();
    let standby_of = |chat| laptop.tote(&format!("show {chat}"))["standby"]["machine"].take();
    laptop.sh("git init -q; git commit -q --allow-empty -m first; tote new d");
    assert_eq!(laptop.tote("standby . cloud")["chats"].as_array().unwrap().len(), 2);
    laptop.sh("tote fork c forked; tote new tree --worktree");
    assert_eq!(["forked", "tree"].map(standby_of), ["cloud", "cloud"]);

    laptop.sh("tote rm c d forked; tote daemon restart; tote new later");
    assert_eq!(standby_of("later"), "cloud");

    laptop.sh("tote rm later; tote standby . off; tote new last");
    assert_eq!(["last", "tree"].map(standby_of), [json!(null), json!(null)]);
}

#[test]
fn a_standby_that_would_meet_a_login_or_a_conflict_is_refused_and_nothing_changes() {
    let (laptop, server, _link) = linked_pair();
    server.configure_agent("", &["tote", "scripted-agent", "--signed-out"]);
    assert_has(&laptop.fails(1, "standby c cloud")["message"], "on cloud");
    assert!(laptop.tote("show c")["standby"].is_null());
    assert_eq!(server.tote("ls"), json!([]));

    server.configure("");
    [(&laptop, "ours"), (&server, "theirs")]
        .iter()
        .for_each(|(machine, text)| machine.write("file", text));
    assert_eq!(laptop.fails(5, "standby c cloud")["files"], json!(["file"]));
    assert_eq!(server.read("file"), "theirs");
    laptop.fails(4, "standby c nowhere");
    laptop.tote("standby c cloud --cwd '~/other'");
    assert_eq!(server.read("~/other/file"), "ours");
}

#[test]
fn the_agents_ui_shows_the_cover_and_follows_the_chat_after_a_sleep() {
    let model = Model::start();
    let (laptop, server) = pair_with("pi", &model);
    let sshd = tote_testkit::Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.configure(&format!("standby.machine = 'cloud'\n{QUICK}"));
    laptop.tote("new c --agent pi --terminal");
    let screen = laptop.terminal((120, 30), "tote attach c");
    screen.await_text("standby on cloud");
    start_turn(&laptop);
    screen.await_text("covered by cloud");
    server.await_saved_call("echo $$");
    laptop.await_cover("c");

    let stopped = laptop.sleep();
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    laptop.wake(stopped);
    server.ask("c", "run: echo far$((40 + 2))");
    screen.await_text("far42");
}

#[cfg(target_os = "linux")]
#[test]
fn at_logind_s_notice_the_chat_is_handed_over_at_once_with_its_latest_edits() {
    let (laptop, server, _link) = linked_pair();
    let logind = tote_testkit::Logind::on(&laptop);
    laptop.configure(&format!("{NOTICES}\nstandby.takeover_after = '1h'"));
    laptop.tote("standby c cloud --stay");
    until("the inhibitor", || logind.inhibitors() == ["sleep tote delay"]);
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    laptop.write("latest", "edit");

    logind.prepare_for_sleep(true);
    until("the machine to be let sleep", || logind.inhibitors().is_empty());
    server.await_owner("c", "here");
    assert_eq!(server.read("latest"), "edit");
    until("the old tool to end", || !is_alive(tool));
    open_gate(&server);
    server.tote("wait c");
    assert_eq!(laptop.read("~/notices"), "");

    logind.prepare_for_sleep(false);
    await_notice(&laptop, "c went on on cloud, and has finished: \"through\"");
    until("the inhibitor", || logind.inhibitors().len() == 1);
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 1);
}
