//! What moves take of disks and memory, and give back.

use tote_testkit::{Fate, Machine, until};

use crate::{assert_has, linked_pair, pair, start_turn};

fn megabytes_of_state(machine: &Machine) -> u64 {
    machine.sh("du -sm ~/.tote/folders").split_whitespace().next().unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
mod on_another_disk {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    /// That takes a view of the disk of its own.
    fn can_mount(machine: &Machine) -> bool {
        if !machine.has_its_own_disk() {
            // Past the test harness, which hides what a test prints unless it fails.
            std::io::stderr().write_all(b"NOT TESTED: mounting a disk needs root\n").unwrap();
        }
        machine.has_its_own_disk()
    }

    /// Puts the machine's whole home on a disk of 20 MB.
    fn shrink(server: &Machine) -> bool {
        if !can_mount(server) {
            return false;
        }
        server.tote("daemon stop");
        server.sh("cp -a ~ ~/../saved; mount -t tmpfs -o size=20m none ~; cp -a ~/../saved/. ~");
        true
    }

    fn free_megabytes(server: &Machine) -> u64 {
        server.sh("df -m --output=avail ~ | tail -1").trim().parse().unwrap()
    }

    #[test]
    fn a_standby_whose_disk_is_full_leaves_the_chat_working() {
        let (laptop, server) = pair();
        if !shrink(&server) {
            return;
        }
        laptop.configure(crate::standby::QUICK);
        laptop.tote("standby c cloud");
        start_turn(&laptop);
        laptop.await_cover("c");
        server.sh("cat /dev/zero > ~/filler || true");
        laptop.queue("c", "next", &format!("{}\nsay: next", "words ".repeat(20_000)));
        until("the cover to end", || laptop.run("ls").stdout.contains("uncovered: "));
        crate::open_gate(&laptop);
        laptop.tote("wait c");
    }

    #[test]
    fn a_volume_takes_edits_and_its_unmounting_deletes_nothing_unasked() {
        let (laptop, server) = pair();
        if !can_mount(&server) {
            return;
        }
        laptop.sh("touch a b c d e f; mkdir results; tote move c cloud");
        server.sh("mkdir ~/volume; echo 1 > ~/volume/one; mount --bind ~/volume results");
        laptop.sh("tote sync c; echo 2 | tee results/one results/two; tote sync c");
        assert_eq!(server.sh("ls -A ~/volume; cat ~/volume/one"), "one\ntwo\n2\n");

        server.sh("umount results");
        for command in ["sync c", "sync c", "move c here"] {
            assert_eq!(laptop.fails(5, command)["files"], json!(["results/one", "results/two"]));
        }
        laptop.tote("sync c --yes");
        assert_eq!(laptop.sh("ls results"), "");
    }

    #[test]
    fn what_gives_way_is_kept_in_totes_state_or_else_left_alone() {
        let (laptop, server) = pair();
        if !can_mount(&laptop) {
            return;
        }
        laptop.sh("mkdir -p ~/.tote/folders; mount -t tmpfs -o size=3m none ~/.tote/folders");
        laptop.sh(
            "git init -q; head -c 4000000 /dev/urandom > large; echo mine > small; touch stays",
        );
        laptop.tote("move c cloud");
        server.sh("rm small");
        laptop.tote("sync c");
        assert_eq!(
            laptop.sh("git status --short; git clean -qfdx -e large -e stays"),
            "?? large\n?? stays\n"
        );

        server.sh("rm large");
        assert_has(&laptop.fails(1, "sync c")["message"], "what would be replaced needs 4 MiB");
        laptop.tote("undo");
        assert_eq!(laptop.sh("ls; cat small"), "large\nsmall\nstays\nmine\n");
    }

    #[test]
    fn a_session_or_a_folder_that_does_not_fit_is_refused_before_the_cut() {
        for (large, mend) in [("~/bulk.jsonl", "echo > ~/bulk.jsonl"), ("a", "rm a b")] {
            let (laptop, server) = pair();
            [&laptop, &server].iter().for_each(|machine| machine.keep_in_session("~/bulk.jsonl"));
            if !shrink(&server) {
                return;
            }
            laptop
                .sh(&format!("head -c 12000000 /dev/urandom > {large}; [ ! -e a ] || cat a a > b"));
            let tool = start_turn(&laptop);
            for flag in ["--dry-run", "--interrupt"] {
                let refusal = laptop.fails(1, &format!("move c cloud {flag}"));
                assert_has(&refusal["message"], "on cloud, the disk of");
                assert_has(&refusal["hint"], "free some space");
            }
            assert!(tote_testkit::is_alive(tool) && free_megabytes(&server) > 15);
            laptop.sh(mend);
            laptop.tote("move c cloud --interrupt");
        }
    }

    #[test]
    fn a_disk_that_fills_during_the_pause_gives_the_chat_back_and_gets_its_room_back() {
        let (laptop, server, link) = linked_pair();
        if !shrink(&server) {
            return;
        }
        laptop.sh("head -c 8000000 /dev/urandom > large");
        start_turn(&laptop);
        let mut fill = server.command("sh");
        fill.args(["-c", "cat /dev/zero > ~/filler"]);
        link.meddle(move |message| {
            if message.method == "transfer_finish" && !message.is_answer {
                fill.output().unwrap();
            }
            Fate::Pass
        });
        assert_has(laptop.fails(1, "move c cloud --interrupt"), "space");
        assert_eq!(laptop.await_status("c", "running")["machine"], "here");
        assert!(free_megabytes(&server) >= 7);
    }
}

#[test]
fn a_lock_that_git_left_is_named_before_the_cut() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; git commit -q --allow-empty -m first");
    laptop.tote("move c cloud");
    laptop.sh("touch -t 202001010000 .git/index.lock");
    assert_has(&laptop.tote("move c here --dry-run")["warnings"], "index.lock");
    server.sh("touch new; git add .");
    for flag in ["--dry-run", ""] {
        assert_has(&laptop.fails(1, &format!("move c here {flag}"))["message"], "index.lock");
    }
    assert_eq!(laptop.log("c").field("transfer_out", "transferId").len(), 1);
}

#[test]
fn a_file_that_is_written_after_the_last_round_is_named() {
    let (laptop, _server, link) = linked_pair();
    laptop.write("app.db", "first page");
    let database = laptop.path("app.db");
    link.meddle(move |message| {
        if message.method == "transfer_finish" {
            std::fs::write(&database, "another page").unwrap();
        }
        Fate::Pass
    });
    assert_has(&laptop.tote("move c cloud")["warnings"], "stayed behind: app.db");
}

#[cfg(target_os = "linux")]
#[test]
fn a_session_larger_than_the_daemon_moves_forks_and_is_exported_as_a_stream() {
    let (laptop, server) = pair();
    [&laptop, &server].iter().for_each(|machine| machine.keep_in_session("~/bulk.jsonl"));
    laptop.ask(
        "c",
        "run: yes '{\"text\": \"all work and no play\"}' | head -c 120000000 > ~/bulk.jsonl",
    );
    laptop.tote("move c cloud");
    assert_eq!(server.sh("cksum < ~/bulk.jsonl"), laptop.sh("cksum < ~/bulk.jsonl"));
    laptop.tote("export c ~/c.tote");
    laptop.tote("import ~/c.tote --name again");
    laptop.tote("fork c other");
    for machine in [&laptop, &server] {
        let status = format!("/proc/{}/status", machine.daemon_pid().unwrap());
        let peak: u64 =
            machine.sh(&format!("awk '/VmHWM/ {{ print $2 }}' {status}")).trim().parse().unwrap();
        assert!(peak < 110_000, "the daemon took {peak} kB");
    }
}

#[test]
fn versions_that_come_and_go_are_kept_once_and_outlast_the_chat_on_both_machines() {
    let (laptop, server) = pair();
    laptop.ask("c", "say: hello");
    let both = [&laptop, &server];
    for machine in both {
        machine.sh("head -c 5000000 /dev/urandom > ~/version");
    }
    for (owner, to) in [(&laptop, "cloud"), (&server, "here")].repeat(5) {
        owner.sh("cp ~/version large");
        laptop.tote(&format!("move c {to}"));
    }
    laptop.tote("rm c");
    until("one copy each", || both.iter().all(|machine| megabytes_of_state(machine) <= 7));
    laptop.sh("tote undo; cmp large ~/version");
    server.fails(4, "log here:c");
    assert_eq!(server.sh("ls ~/.tote/sessions"), "");
    assert_eq!(server.sh("wc -c < large").trim(), "5000000");
}

#[test]
fn a_machine_that_was_off_loses_its_copy_when_it_is_next_reached() {
    let (laptop, server, link) = linked_pair();
    laptop.tote("move c cloud");
    laptop.tote("move c here");
    link.take_down();
    laptop.tote("rm c");
    laptop.tote("daemon restart");
    server.tote("show here:c");
    link.restore();
    laptop.tote("ls");
    until("the copy to go", || server.run("show here:c").code == 4);
}

#[test]
fn the_loser_of_a_conflict_outlasts_its_chat_and_goes_by_age() {
    let (laptop, server) = pair();
    laptop.tote("move c cloud");
    laptop.write("file", "mine");
    server.write("file", "theirs");
    laptop.tote("move c here --on-conflict source");
    laptop.tote("rm c");
    let kept = "find ~/.tote/folders -name '*-file' -exec cat {} +";
    assert_eq!(laptop.sh(kept), "mine");
    laptop.sh("touch -t 202001010000 ~/.tote/folders/*/kept/steps/*; tote daemon restart");
    until("it to go", || {
        laptop.run("ls").code == 0 && laptop.sh(&format!("{kept} || true")).is_empty()
    });
}
