//! FAR-SIDE-IS-A-GUEST: a far side that misbehaves gets a refusal, and changes nothing.

use serde_json::{Value, json};
use tote_testkit::{Fate, Link, Machine};

use crate::{assert_has, linked_pair, pair};

/// The chat `far`, which has never been on the laptop.
fn far_chat() -> (Machine, Machine, Link) {
    let (laptop, server, link) = linked_pair();
    server.sh("mkdir ~/work; cd ~/work; git init -q; mkdir aa; echo x > aa/evil; git config \
               branch.x.remote origin; tote new far");
    (laptop, server, link)
}

#[track_caller]
fn assert_refused(laptop: &Machine, link: &Link, why: &str) {
    assert_has(laptop.fails(1, "move far here"), why);
    link.restore();
    assert_eq!(laptop.await_status("far", "idle")["machine"], "cloud");
    assert_eq!(laptop.sh("ls ~; find ~/.. -name evil -not -path '*/stage/*'"), "project\n");
}

fn on_answer(
    link: &Link,
    method: &'static str,
    mut change: impl FnMut(&mut Value) + Send + 'static,
) {
    link.meddle(move |message| {
        if message.is_answer && message.method == method && message.json["result"].is_object() {
            change(&mut message.json["result"]);
        }
        Fate::Pass
    });
}

fn on_chunk(link: &Link, change: impl Fn(Vec<u8>) -> Vec<u8> + Send + 'static) {
    link.meddle_with_data(move |data| {
        if data.is_from_far {
            let (is_last, file_bytes, pieces): (bool, u64, Vec<u8>) =
                postcard::from_bytes(data.bytes).unwrap();
            let pieces = change(zstd::decode_all(&pieces[..]).unwrap());
            let chunk = (is_last, file_bytes, zstd::encode_all(&pieces[..], 1).unwrap());
            *data.bytes = postcard::to_stdvec(&chunk).unwrap();
        }
    });
}

#[test]
fn the_far_side_cannot_choose_where_a_fetch_writes() {
    let (laptop, _server, link) = far_chat();
    for (field, value, why) in [
        ("root", "/evil", "outside `receive.roots`"),
        ("root", "~/../evil", "outside `receive.roots`"),
        ("root", "~/.ssh", "settings and agents' stores"),
        ("root", "~/.tote/evil", "settings and agents' stores"),
        ("root", "~", "home folder"),
        ("within", "../evil", "leads outside"),
        ("within", ".git/hooks", "leads outside"),
        ("chat", "another", "not asked for"),
    ] {
        on_answer(&link, "transfer_prepare", move |offer| offer[field] = value.into());
        assert_refused(&laptop, &link, why);
    }
}

#[test]
fn paths_that_escape_and_git_config_that_runs_commands_are_refused() {
    let (laptop, _server, link) = far_chat();
    for (honest, crooked, why) in [
        ("aa/evil", "../evil", "not allowed"),
        ("aa/evil", ".GIT/xx", "not allowed"),
        ("branch.x.remote", "filter.x.smudge", "never travels"),
    ] {
        on_chunk(&link, move |mut bytes| {
            let at = bytes.windows(honest.len()).position(|window| window == honest.as_bytes());
            at.into_iter()
                .for_each(|at| bytes[at..at + honest.len()].copy_from_slice(crooked.as_bytes()));
            bytes
        });
        assert_refused(&laptop, &link, why);
    }
    // One piece, of the session `s`, with one byte at offset 0.
    on_chunk(&link, |_| b"\x01\x01\x00\x01s\x0d../../../evil\x00\x01x".to_vec());
    assert_refused(&laptop, &link, "leads outside");
}

#[test]
fn oversized_and_endless_data_end_the_move() {
    let (laptop, _server, link) = far_chat();
    on_chunk(&link, |_| vec![0; 256 << 20]);
    assert_refused(&laptop, &link, "more than 256 MiB");
    for (bytes, why) in [
        (vec![b'x'; (64 << 20) + 1], "longer than 64 MiB"),
        (b"noise\n".repeat(10_000), "answers nothing"),
    ] {
        link.meddle(move |message| {
            if message.is_answer && message.method == "transfer_prepare" {
                Fate::After(bytes.clone())
            } else {
                Fate::Pass
            }
        });
        assert_refused(&laptop, &link, why);
    }
}

#[test]
fn calls_from_the_far_side_go_nowhere() {
    let (laptop, _server, link) = far_chat();
    let call = json!({
        "jsonrpc": "2.0",
        "id": 1,
        "method": "_tote/send",
        "params": {"chat": "c", "text": "run: touch evil"},
    });
    link.meddle(move |message| {
        if message.is_answer { Fate::After(format!("{call}\n").into()) } else { Fate::Pass }
    });
    laptop.tote("move far here");
    assert_eq!(laptop.log("c").len(), 1);
}

#[test]
fn a_link_cannot_use_the_far_machines_own_links() {
    let (laptop, _server) = pair();
    let mut guest = laptop.connect();
    guest.call("status", json!({})).unwrap();
    guest.call("hello", json!({"linkVersion": tote_rpc::api::LINK_VERSION})).unwrap();
    for method in ["machine_list", "move", "machine_add"] {
        assert_eq!(guest.call(method, json!({})).unwrap_err()["code"], "unknown_method");
    }
}

#[test]
fn a_fetch_that_changes_what_runs_unasked_needs_trust() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; for n in 1 2; do git commit -q --allow-empty -m $n; done");
    laptop.tote("move c cloud");
    server.sh("git rebase -q HEAD~ -x false -x 'touch evil' 2>/dev/null || true; mkdir .claude; \
               touch .claude/settings.json .mcp.json");
    assert_eq!(
        laptop.fails(1, "move c here")["files"],
        json!([".claude/settings.json", ".mcp.json", ".git (the merge or rebase under way)"])
    );
    assert!(!laptop.path(".mcp.json").exists());
    laptop.tote("move c here --trust");
    assert!(laptop.path(".mcp.json").exists());
}
