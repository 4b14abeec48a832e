//! `tote sync`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;
use tote_testkit::folder::contents;
use tote_testkit::{Fate, Machine, Run, is_alive, until};

use crate::{GATE, assert_has, linked_pair, open_gate, pair, start_turn};

#[test]
fn edits_pass_both_ways_and_the_agent_is_told_and_the_chat_stays() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo .env > .gitignore; echo 1 > ours; git add .; git commit -qm \
               first; echo KEY=1 > .env");
    assert_eq!(laptop.tote("sync c")["machine"], "here");
    laptop.tote("move c cloud");
    assert_has(&laptop.fails(2, "move c cloud --include .env")["hint"], "tote sync c --include");
    laptop.ask("c", "run: echo work > theirs; git add theirs; git commit -qm work");
    laptop.write("ours", "2\n");

    let synced = laptop.tote("sync c --include .env");
    assert_eq!(
        [&synced["received"], &synced["sent"]],
        [&json!(["theirs"]), &json!([".env", "ours"])]
    );
    assert_eq!(
        [server.read(".env"), server.read("ours"), laptop.sh("git log -1 --format=%s")],
        ["KEY=1\n", "2\n", "work\n"]
    );
    assert_eq!(laptop.tote("sync c")["sent"], json!([]));
    assert_has(laptop.ask("c", "recall:"), "read them again before you edit them: .env, ours");

    laptop.write("ours", "3\n");
    laptop.ask("c", "run: echo more >> theirs");
    laptop.tote("move c here");
    assert_eq!([laptop.read("ours"), laptop.read("theirs")], ["3\n", "work\nmore\n"]);
}

#[test]
fn what_the_move_has_said_of_git_hooks_is_not_said_again_at_each_sync() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q; mkdir -p .git/hooks; install /dev/null .git/hooks/pre-commit");
    assert_has(&laptop.tote("move c cloud")["warnings"], "pre-commit");
    laptop.write("file", "edit");

    let synced = laptop.tote("sync c");

    assert_eq!([&synced["sent"], &synced["warnings"]], [&json!(["file"]), &json!([])]);
}

#[test]
fn it_waits_for_the_tool_and_the_running_turn_hears_of_the_edit() {
    let (laptop, server) = pair();
    laptop.tote("move c cloud");
    laptop.queue("c", "p", &format!("{GATE}\nask: execute more"));
    server.pid_in("~/tool.pid");
    server.await_record("c", json!({"kind": "tool_began"}));
    laptop.write("file", "edit");
    let syncing = laptop.spawn("sync c");
    laptop.tote("show c");
    assert!(is_alive(syncing.id().into()) && !server.path("file").exists());
    open_gate(&server);
    assert_eq!(Run::of(syncing).code, 0);
    server.await_record("c", json!({"kind": "steered"}));
    laptop.sh("tote allow c; tote wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn a_conflict_or_an_untrusted_change_changes_nothing_on_either_side() {
    for (way, winner) in [("source", "theirs"), ("target", "ours")] {
        let (laptop, server) = pair();
        laptop.sh("echo base > both; tote move c cloud; printf ours > both; touch only-ours");
        server.sh("printf theirs > both; touch only-theirs; echo {} > .mcp.json");
        let before = [&laptop, &server].map(|machine| contents(&machine.project));
        assert_eq!(laptop.fails(5, "sync c")["files"], json!(["both"]));
        assert_eq!(
            laptop.fails(1, &format!("sync c --on-conflict {way}"))["files"],
            json!([".mcp.json"])
        );
        assert_eq!([&laptop, &server].map(|machine| contents(&machine.project)), before);

        assert_has(
            &laptop.tote(&format!("sync c --on-conflict {way} --trust"))["warnings"],
            "kept for 7 days",
        );
        assert_eq!(
            (contents(&laptop.project), server.read("both")),
            (contents(&server.project), winner.into())
        );
    }
}

#[test]
fn a_clean_merge_is_called_a_merge_and_nothing_is_said_to_have_lost() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; seq 9 > both; git add both; tote move c cloud; echo ours >> both");
    server.sh("(echo theirs; seq 9) > both");

    let warnings = laptop.tote("sync c --on-conflict merge")["warnings"].to_string();

    assert_has(&warnings, "they are merged");
    assert!(!warnings.contains("lost"), "{warnings}");
    assert_eq!(server.sh("grep -v '[0-9]' both"), "theirs\nours\n");
}

#[test]
fn the_far_side_cannot_have_another_folder_sent_to_it() {
    let (laptop, server, link) = linked_pair();
    laptop.sh("mkdir ~/private; echo secret > ~/private/notes");
    server.sh("mkdir -p ~/work");
    laptop.tote("new far --on cloud --cwd '~/work'");
    link.meddle(|message| {
        if message.method == "sync_offer" && message.is_answer {
            message.json["result"]["root"] = "~/private".into();
        }
        Fate::Pass
    });
    assert_has(&laptop.fails(1, "sync far --on-conflict merge")["message"], "did not come from it");
    assert!(contents(&server.path("~/work")).is_empty());
}

#[test]
fn a_watch_goes_on_through_a_cut_link_a_conflict_and_moves() {
    let (laptop, server, link) = linked_pair();
    laptop.tote("move c cloud");
    let watch = laptop.keep_running("sync c --watch");
    let arrives = |from: &Machine, to: &Machine, text: &str| {
        from.write("file", text);
        until(text, || to.read("file") == text);
    };
    arrives(&server, &laptop, "first");
    arrives(&laptop, &server, "second");

    link.take_down();
    [(&laptop, "ours"), (&server, "theirs")]
        .iter()
        .for_each(|(machine, text)| machine.write("file", text));
    link.restore();
    watch.await_line(|line| line["error"]["files"] == json!(["file"]));
    laptop.write("file", "theirs");
    laptop.write("settled", "");
    until("the conflict to end", || server.path("settled").exists());

    laptop.sh("tote move c here; tote move c cloud");
    arrives(&server, &laptop, "after the moves");
    start_turn(&server);
    assert_eq!(watch.interrupt(), 130);
}

/// Each side has files of its own, which it writes, renames and deletes, and both add to one
/// folder.
#[test]
fn whatever_both_sides_edit_during_a_watch_nothing_is_lost() {
    for seed in 0..std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let (laptop, server, link) = linked_pair();
        laptop.sh("git init -q; git commit -q --allow-empty -m first; tote move c cloud");
        let (_watch, mut rng) =
            (laptop.keep_running("sync c --watch"), fastrand::Rng::with_seed(seed));
        let mut expected = BTreeMap::new();
        for step in 0..150 {
            let (side, machine) = if rng.bool() { ("ours", &laptop) } else { ("theirs", &server) };
            let name =
                |rng: &mut fastrand::Rng| format!("dir{}/{side}-{}", rng.u8(..2), rng.u8(..4));
            let (path, other) = (name(&mut rng), name(&mut rng));
            match (rng.u8(..20), expected.remove(&path)) {
                (0..=3, Some(_)) => std::fs::remove_file(machine.path(&path)).unwrap(),
                (4..=6, Some(text)) if machine.path(&other).with_file_name("").exists() => {
                    std::fs::rename(machine.path(&path), machine.path(&other)).unwrap();
                    expected.insert(other, text);
                }
                (choice, _) => {
                    // Few texts, so that files often go back to what they were.
                    let text =
                        if choice < 12 { rng.u8(..2).to_string() } else { format!("step {step}") };
                    machine.write(&path, &text);
                    expected.insert(path, text);
                }
            }
            if rng.u8(..60) == 0 {
                link.cut();
            }
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..40)));
        }
        let files = |machine: &Machine| {
            let names = machine.sh("find dir* -type f 2>/dev/null || true");
            names
                .lines()
                .map(|name| (name.to_owned(), machine.read(name)))
                .collect::<BTreeMap<_, _>>()
        };
        until(&format!("both folders to hold every edit, with seed {seed}"), || {
            files(&laptop) == expected && files(&server) == expected
        });
    }
}

#[test]
fn a_switch_of_branch_here_takes_the_agent_along_only_if_the_user_says_so() {
    let (laptop, server) = pair();
    laptop.sh("git init -qb main; git commit -q --allow-empty -m first; git switch -qc feat");
    laptop.sh("tote move c cloud; git switch -q main");
    assert_has(&laptop.fails(5, "sync c")["hint"], "switch back");
    server.write("work", "");
    laptop.fails(5, "sync c");
    assert!(!laptop.path("work").exists());
    assert_eq!(server.sh("git branch --show-current"), "feat\n");

    assert_has(
        &laptop.tote("sync c --on-conflict target")["warnings"],
        "main is now checked out there",
    );
    assert_has(laptop.ask("c", "recall:"), "The user has checked out main");
    server.sh("git switch -q feat");
    assert_has(&laptop.tote("sync c")["warnings"], "feat is now checked out here");
}

#[test]
fn deleting_the_folder_here_sends_no_ignored_file_and_destroys_no_far_work() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo .env > .gitignore; git add .; git commit -qm first; touch .env");
    laptop.sh("mkdir src; echo '*.o' > src/.gitignore; git add src; git commit -qm src");
    laptop.sh("echo precious > early; touch late stays; tote move c cloud; rm early");
    let watch = laptop.keep_running("sync c --watch");
    watch.await_line(|line| line["deleted"] == json!(["early"]));
    assert_eq!(server.tote("undo --list")[0]["deleted"], json!(["early"]));

    laptop.sh("touch ~/new.c; mv ~/new.c src; rm src/.gitignore");
    until("the edits", || server.sh("ls -A src") == "new.c\n");

    laptop.sh("rm .gitignore");
    watch.await_line(|line| line["warnings"].to_string().contains("held back"));
    drop(watch);
    laptop.sh("rm -rf .env .git late");
    assert_eq!(laptop.fails(5, "sync c")["files"], json!([".git"]));
    assert_eq!(server.sh("ls -A"), ".git\nlate\nsrc\nstays\n");
}

#[test]
fn it_waits_for_the_tool_of_any_chat_in_the_folder_and_tells_them_all() {
    let (laptop, server) = pair();
    laptop.sh("tote new idle; tote move c,idle cloud");
    start_turn(&server);
    server.await_record("c", json!({"kind": "tool_began"}));
    laptop.write("file", "edit");
    let mut syncing = laptop.command("tote");
    let mut syncing = syncing.args(["sync", "idle"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(syncing.stderr.take().unwrap()).lines();
    assert_has(said.next().unwrap().unwrap(), "has a tool running");
    open_gate(&server);
    assert!(syncing.wait().unwrap().success());
    for chat in ["c", "idle"] {
        assert_has(laptop.ask(chat, "recall:"), "before you edit them: file");
    }
}
