//! Each stated limit, at it and just past it, and a disk that takes no more.

use serde_json::json;

use crate::{assert_has, laptop, pair, start_turn};

#[test]
fn a_prompt_has_4_mib_and_its_files_16() {
    let laptop = laptop();
    for (line, limit) in [("send c - < in.png", 4), ("send c x --file in.png", 16)] {
        let filler = if limit == 4 { b'x' } else { 0 };
        laptop.write("in.png", vec![filler; limit << 20]);
        laptop.tote(line);
        laptop.write("in.png", vec![filler; (limit << 20) + 1]);
        assert_has(laptop.fails(2, line), &format!("larger than {limit} MiB"));
    }
    let refusal =
        laptop.connect().call("send", json!({"chat": "c", "text": "x".repeat((4 << 20) + 1)}));
    assert_has(refusal.unwrap_err(), "larger than 4 MiB");
    assert_eq!(laptop.log("c").turns().len(), 2);
}

#[test]
fn a_line_has_64_mib_and_the_connection_outlives_a_longer_one() {
    let laptop = laptop();
    let mut client = laptop.connect();
    client.send_line(&" ".repeat(64 << 20));
    assert_has(client.answer().unwrap_err(), "at most 64 MiB");
    client.call("list", json!({})).unwrap();
}

#[test]
fn a_machine_has_10000_chats() {
    let laptop = laptop();
    laptop.tote("daemon stop");
    let copies = "WITH RECURSIVE n(i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < 10000)
    INSERT INTO chats SELECT 'x' || i, json_set(value, '$.id', 'x' || i, '$.view.id', 'x' || i, \
                  '$.view.name', 'x' || i) FROM n, chats";
    rusqlite::Connection::open(laptop.path("~/.tote/tote.db"))
        .unwrap()
        .execute(copies, [])
        .unwrap();
    assert_has(laptop.fails(1, "new more"), "10000 chats");
    laptop.tote("rm c");
    laptop.tote("new more");
}

#[test]
fn a_file_has_16_gib() {
    let (laptop, _server) = pair();
    std::fs::File::create(laptop.path("huge"))
        .and_then(|file| file.set_len((16 << 30) + 1))
        .unwrap();
    assert_has(laptop.fails(1, "move c cloud"), "huge is larger than 16 GiB");
}

/// ACKED-IS-KEPT. Only Linux lets one process set another's limits.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_acknowledges_nothing_and_loses_nothing() {
    let laptop = crate::machine("laptop");
    laptop.sh("trap '' XFSZ; tote new c");
    start_turn(&laptop);
    let allow = |bytes| {
        laptop.sh(&format!("prlimit --pid {} --fsize={bytes}:", laptop.daemon_pid().unwrap()))
    };

    allow("0");
    assert_has(&laptop.fails(1, "send c --prompt-id refused hello")["hint"], "disk may be full");
    crate::open_gate(&laptop);
    tote_testkit::until("the agent to finish", || {
        laptop.sh("cat ~/.scripted-agent/*").matches("finished").count() == 2
    });
    assert_eq!(laptop.tote("show c")["status"], "running");

    allow("unlimited");
    laptop.tote("wait c");
    laptop.kill_daemon();
    assert_eq!(laptop.tote("last c")["reply"], "through");
    assert_eq!(laptop.log("c").field("queued", "promptId"), ["p"]);
}
