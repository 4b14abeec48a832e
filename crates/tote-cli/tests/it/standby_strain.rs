//! "Covered" is true, and an answer is final, also when things go wrong around a cover.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tote_testkit::{Link, Machine, Run, Signal, is_alive, is_stopped, signal, until};

use crate::standby::{QUICK, pair_with_standby};
use crate::{GATE, assert_has, linked_pair, open_gate, start_turn};

const PATIENT: &str = "standby.takeover_after = '1h'";

fn freezer_of(machine: &Machine) -> u64 {
    tote_testkit::eventually("the freezer", || machine.processes(" freeze ").pop())
}

#[test]
fn a_write_that_no_watcher_hears_reaches_the_standby() {
    let (laptop, server, _link) = pair_with_standby(PATIENT);
    laptop.sh("echo old > linked; ln linked ~/outside; echo old > mapped");
    let map = "import mmap, time\nfile = open('mapped', 'r+b')\nview = mmap.mmap(file.fileno(), \
               0)\nview[:3] = b'one'\ntime.sleep(6)\nview[:3] = b'new'\ntime.sleep(600)";
    laptop.write("~/map.py", map);
    laptop.queue("c", "p", "run: python3 ~/map.py");
    until("the first copy", || server.read("linked") == "old\n");
    laptop.sh("echo new > ~/outside");
    until("both writes", || [server.read("linked"), server.read("mapped")] == ["new\n", "new\n"]);
}

#[test]
fn such_a_write_reaches_it_though_one_checkpoint_follows_another() {
    let (laptop, server, _link) = pair_with_standby(PATIENT);
    laptop.sh("echo old > linked; ln linked ~/outside");
    laptop.queue("c", "p", &"run: sleep 0.1\n".repeat(2000));
    laptop.await_cover("c");
    laptop.sh("echo new > ~/outside");
    until("the write", || server.read("linked") == "new\n");
    assert_eq!(laptop.tote("show c")["turn"], "p");
}

#[test]
fn a_prompt_does_not_wait_for_a_large_checkpoint_whether_it_has_one_chunk_or_many() {
    for bytes in [900_000, 9_000_000] {
        let (laptop, _server, link) = pair_with_standby(PATIENT);
        let write = format!("head -c {bytes} /dev/urandom > ~/large; mv ~/large .");
        laptop.queue("c", "p", &format!("{GATE}\nrun: {write}"));
        laptop.queue("c", "next", "run: touch ~/next\nrun: sleep 600");
        laptop.await_cover("c");
        let (_until_the_end, held) = std::sync::mpsc::channel::<()>();
        link.meddle_with_data(move |data| {
            if data.bytes.len() > 100_000 {
                let _ = held.recv();
            }
        });
        open_gate(&laptop);
        until("the next turn", || laptop.path("~/next").exists());
        assert_has(laptop.run("ls").stdout, "keep the lid open · catching up with cloud");
    }
}

/// Returns a count of the bytes that the link carries.
fn cut_off(command: &str, laptop: &Machine, server: &Machine, link: &Link) -> Arc<AtomicUsize> {
    laptop.sh("head -c 9000000 /dev/urandom > large");
    let sent = Arc::new(AtomicUsize::new(0));
    let counted = sent.clone();
    let (holding, held) = std::sync::mpsc::channel::<()>();
    link.meddle_with_data(move |data| {
        if counted.fetch_add(data.bytes.len(), Ordering::Relaxed) > 7_000_000 {
            let _ = held.recv();
        }
    });
    let first = laptop.spawn(command);
    until("most of the file", || !server.sh("find ~/.tote -name spool -size +6000k").is_empty());
    link.cut();
    drop(holding);
    assert_has(Run::of(first).stderr, "run it again");
    sent
}

#[test]
fn a_first_copy_that_was_cut_off_is_deleted_with_its_chat() {
    let (laptop, server, link) = linked_pair();
    cut_off("standby c cloud", &laptop, &server, &link);

    laptop.tote("rm c");

    until("it to go", || server.sh("find ~/.tote -type f -size +5000k || true").is_empty());
}

#[test]
fn a_first_copy_that_is_cut_off_goes_on_where_it_stopped_when_it_is_asked_for_again() {
    for has_a_chat in [true, false] {
        let (laptop, server, link) = linked_pair();
        if !has_a_chat {
            laptop.tote("rm c");
        }
        let sent = cut_off("standby . cloud", &laptop, &server, &link);
        assert_eq!(server.tote("ls"), json!([]));

        laptop.tote("standby . cloud");

        assert_eq!(server.sh("cksum large"), laptop.sh("cksum large"));
        assert!(sent.load(Ordering::Relaxed) < 12_000_000, "{sent:?} bytes");
    }
}

/// ONE-OWNER.
#[test]
fn the_agent_is_frozen_though_both_of_totes_processes_were_asked_to_end() {
    let (laptop, server, _link) = pair_with_standby(QUICK);
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    signal(freezer_of(&laptop), Signal::TERM);
    laptop.kill_daemon();
    server.await_owner("c", "here");
    assert!(is_stopped(tool));
}

#[test]
fn a_chat_thaws_though_its_freezer_has_died() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    server.sh("cd; mv project elsewhere");
    until("the tool to be frozen", || is_stopped(tool));
    crate::await_notice(&server, "could not be taken over");
    signal(freezer_of(&laptop), Signal::KILL);
    link.restore();
    open_gate(&laptop);
    laptop.tote("wait c");
}

#[test]
fn a_stop_or_a_send_that_the_standby_lacks_fails_and_says_what_stands() {
    let (laptop, server, link) = pair_with_standby("standby.takeover_after = '12s'");
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    server.kill_daemon();
    let sending = laptop.spawn("send c --no-wait --prompt-id mine 'say: once'");
    until("the prompt", || laptop.tote("show c")["queue"] == json!(["mine"]));
    let stops = [laptop.spawn("stop c"), laptop.spawn("stop c")];
    let sent = Run::of(sending);
    assert_eq!(sent.code, 6);
    assert_has(sent.stderr, "the prompt mine is queued here");
    assert_eq!(stops.map(|stop| Run::of(stop).code), [6, 6]);
}

#[test]
fn a_standby_that_is_shut_down_in_order_leaves_the_chat_working() {
    let (laptop, server, _link) = pair_with_standby("standby.takeover_after = '12s'");
    let tool = start_turn(&laptop);
    laptop.await_cover("c");
    server.write("~/../gone", "");
    server.tote("daemon stop");
    until("the cover to end", || laptop.run("ls").stdout.contains("uncovered: "));
    assert!(!is_stopped(tool));
    open_gate(&laptop);
    laptop.tote("wait c");
}

#[test]
fn a_restart_raises_no_doubt_in_the_list_while_the_standby_answers() {
    let (laptop, _server, link) = pair_with_standby(PATIENT);
    start_turn(&laptop);
    laptop.await_cover("c");
    link.set_round_trip(std::time::Duration::from_millis(100));
    laptop.tote("daemon restart");
    until("a list that no slow machine has outlasted", || {
        let began = std::time::Instant::now();
        let status = laptop.tote("ls")[0]["status"].take();
        assert!(status == "running" || began.elapsed().as_secs() >= 3, "{status}");
        status == "running"
    });
}

#[test]
fn a_takeover_leaves_no_lock_of_gits_behind() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    laptop.sh("git init -q; echo 1 > a; git add .; git commit -qm first; echo 2 > a");
    laptop.write(".git/hooks/pre-commit", "#!/bin/sh\ntouch ~/committing; sleep 600\n");
    laptop.sh("chmod +x .git/hooks/pre-commit");
    laptop.queue("c", "p", "run: git commit -qam second; true");
    until("the hook", || laptop.path("~/committing").exists());
    laptop.await_cover("c");
    assert!(laptop.path(".git/index.lock").exists());
    link.take_down();
    server.await_owner("c", "here");
    link.restore();
    laptop.await_owner("c", "cloud");
    assert!(!laptop.path(".git/index.lock").exists());
}

/// NO-STRAYS.
#[cfg(target_os = "linux")]
#[test]
fn an_orphan_with_no_environment_is_frozen_and_ended() {
    let (laptop, server, link) = pair_with_standby(QUICK);
    laptop.write("~/orphan.sh", "echo $$ > \"$1\"; exec sleep 600");
    let start = "run: (env -i setsid sh ~/orphan.sh ~/orphan.pid >/dev/null 2>&1 &)";
    laptop.queue("c", "p", &format!("{start}\n{GATE}"));
    let orphan = laptop.pid_in("~/orphan.pid");
    laptop.pid_in("~/tool.pid");
    laptop.await_cover("c");
    link.take_down();
    server.await_owner("c", "here");
    assert!(is_stopped(orphan));
    link.restore();
    until("the orphan to end", || !is_alive(orphan));
}

#[cfg(target_os = "linux")]
#[test]
fn at_sleep_every_chat_of_a_folder_has_its_last_checkpoint() {
    let (laptop, server, _link) = linked_pair();
    let logind = tote_testkit::Logind::on(&laptop);
    laptop.configure(PATIENT);
    laptop.keep_in_session("~/.scripted-agent/{session}.more");
    server.keep_in_session("~/.scripted-agent/{session}.more");
    laptop.sh("tote new d; tote standby c cloud --stay");
    until("the inhibitor", || logind.inhibitors().len() == 1);
    let more = ["c", "d"].map(|chat| {
        laptop.queue(chat, "p", GATE);
        laptop.await_record(chat, json!({"kind": "tool_began"}));
        format!("~/.scripted-agent/{}.more", crate::text(&laptop.await_cover(chat)["sessionId"]))
    });
    more.iter().for_each(|file| laptop.write(file, "latest"));
    logind.prepare_for_sleep(true);
    for (chat, file) in ["c", "d"].into_iter().zip(more) {
        server.await_owner(chat, "here");
        assert_eq!(server.read(&file), "latest");
    }
}
