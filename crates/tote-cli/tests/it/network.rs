//! Links that are slow or silent, and how few bytes a move needs.

use tote_testkit::{Machine, Run, Sshd, Wire, until};

use crate::{GATE, assert_has, laptop, machine, open_gate, pair, start_turn};

/// A laptop with the chat `c`, which reaches its server `cloud` over ssh.
fn wired_pair() -> (Machine, Machine, Wire, Sshd) {
    let (laptop, server) = (laptop(), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    let sshd = Sshd::serving(&server);
    let wire = Wire::to(&sshd);
    laptop.tote(&format!("machine add cloud {}", wire.arguments));
    (laptop, server, wire, sshd)
}

fn bytes_for(wire: &Wire, laptop: &Machine, line: &str) -> u64 {
    let before = wire.bytes();
    laptop.tote(line);
    wire.bytes() - before
}

#[test]
fn a_last_round_that_outlasts_every_timer_arrives_over_a_slow_link() {
    let (laptop, server, wire, _sshd) = wired_pair();
    laptop.tote("move c cloud");
    wire.limit_to_mbit(2);
    laptop.queue("c", "p", &format!("{GATE}\nrun: head -c 6000000 /dev/urandom > noise"));
    let moving = laptop.spawn("move c here --after-turn");
    laptop.await_status("c", "moving");
    open_gate(&server);
    let run = Run::of(moving);
    assert_eq!(run.code, 0, "{run:?}");
    assert_eq!(laptop.sh("cksum noise"), server.sh("cksum noise"));
}

#[test]
fn a_move_that_waits_shows_as_moving_and_keeps_its_copy_current() {
    let (laptop, server) = pair();
    start_turn(&laptop);
    let moving = laptop.spawn("move c cloud --after-turn");
    assert_eq!(laptop.await_status("c", "moving")["turn"], "p");
    laptop.write("meanwhile", "");
    until("the file to be staged", || {
        !server.sh("find ~/.tote/folders -name meanwhile").is_empty()
    });
    assert!(!server.project.exists());
    open_gate(&laptop);
    assert_eq!(Run::of(moving).code, 0);
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn everyone_who_needs_a_machine_that_never_answers_shares_one_dial() {
    let (laptop, server) = (laptop(), machine("server"));
    let hang = "if [ -e ~/hang ]; then echo >> ~/dials; exec cat 3>&1 >/dev/null; fi";
    laptop.add_machine("cloud", &format!("{hang}; {}", server.link_command()));
    laptop.tote("move c cloud");
    laptop.write("~/hang", "");
    laptop.tote("daemon restart");

    let listings: Vec<_> = (0..8).map(|_| laptop.spawn("ls")).collect();
    assert!(listings.into_iter().all(|listing| Run::of(listing).stdout.contains("unreachable")));
    assert_has(laptop.fails(1, "send c hello"), "did not answer within 30 s");
    assert_eq!(laptop.read("~/dials"), "\n");
}

#[test]
fn a_link_that_falls_silent_lets_go_of_its_folder() {
    let (laptop, server, wire, sshd) = wired_pair();
    laptop.tote("new d");
    start_turn(&laptop);
    let moving = laptop.spawn("move c cloud --after-turn");
    laptop.await_status("c", "moving");
    wire.silence();

    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    laptop.tote("move d cloud");
    assert!(server.project.exists());
    assert_eq!(Run::of(moving).code, 1);
    laptop.await_status("c", "running");
}

#[test]
fn a_shared_ssh_master_that_has_lost_its_network_ends_by_itself() {
    let (laptop, _server, wire, _sshd) = wired_pair();
    let master = laptop.path("~/master");
    let sharing = format!("-oControlMaster=auto -oControlPersist=600 -S {}", master.display());
    laptop.tote(&format!("machine add cloud {} {sharing}", wire.arguments));
    laptop.tote("move c cloud");
    assert!(master.exists());

    wire.silence();
    until("the master's end", || !master.exists());
    assert_eq!(laptop.ask("c", "say: again"), "again");
    laptop.sh(&format!("ssh -F none -S {} -O exit far", master.display()));
}

#[test]
fn a_clean_file_travels_only_as_its_git_object_and_any_other_as_it_is() {
    let (laptop, server, wire, _sshd) = wired_pair();
    laptop.sh("git init -q; for n in $(seq 10); do head -c 200000 /dev/urandom > small$n; done");
    laptop.sh("head -c 2000000 /dev/urandom > large; cp small1 twin; printf 'a\\r\\n' > dos.txt; \
               echo old > edited");
    laptop.sh("echo '*.txt text' > .gitattributes; git add . 2>/dev/null; git commit -qm first; \
               echo new > edited");
    assert!(bytes_for(&wire, &laptop, "move c cloud") < 4_200_000);
    let state = "cksum *; git status --porcelain";
    assert_eq!(server.sh(state), laptop.sh(state));
}

#[test]
fn a_large_file_that_changed_a_little_sends_a_little_each_way() {
    let (laptop, server, wire, _sshd) = wired_pair();
    laptop.sh("head -c 12000000 /dev/urandom > large");
    laptop.tote("move c cloud");
    let insert = "{ head -c 5000000 large; head -c 1000 /dev/urandom; tail -c +5000001 large; } > \
                  ~/new; mv ~/new large";
    for (editor, to) in [(&server, "here"), (&laptop, "cloud")] {
        editor.sh(insert);
        assert!(bytes_for(&wire, &laptop, &format!("move c {to}")) < 1_000_000);
        assert_eq!(laptop.sh("cksum large"), server.sh("cksum large"));
    }

    // The version that it would build on is gone.
    laptop.write("large", "mine");
    server.sh(insert);
    laptop.tote("move c here --on-conflict source");
    assert_eq!(laptop.sh("cksum large"), server.sh("cksum large"));
}

#[test]
fn history_comes_from_the_origin_where_the_server_can_reach_it_and_else_from_here() {
    let origin = tempfile::tempdir().unwrap();
    let origin = origin.path().join("origin.git").display().to_string();
    let (laptop, server, wire, _sshd) = wired_pair();
    laptop.sh("git init -q; head -c 5100000 /dev/urandom | split -b 17000; git add .; git commit \
               -qm first");
    laptop.sh(&format!(
        "git init -q --bare {origin}; git remote add origin {origin}; git push -qu origin main"
    ));
    laptop.sh("git push -q origin $(git commit-tree -p HEAD -m ahead \
               HEAD^{tree}):refs/heads/ahead; git branch -qdr origin/ahead; touch untracked");
    let state = "cksum *; git for-each-ref; git status --porcelain; git fsck --no-dangling";

    assert!(bytes_for(&wire, &laptop, "move c cloud") < 100_000);
    assert_eq!(server.sh(state), laptop.sh(state));

    laptop.sh(&format!("tote new d; rm -r {origin}"));
    assert!(bytes_for(&wire, &laptop, "move d cloud --cwd '~/other'") > 5_000_000);
    assert_eq!(server.sh(&format!("cd ~/other; {state}")), laptop.sh(state));
}

#[test]
fn a_machine_that_fetches_a_chat_contacts_no_origin() {
    let (mut laptop, server) = (machine("laptop"), machine("server"));
    laptop.fake("ssh", "touch ~/contacted");
    laptop.sh("rmdir ~/project");
    laptop.add_machine("cloud", &server.link_command());
    server.sh("git init -q; head -c 5000000 /dev/urandom > large; git add .; git commit -qm first");
    server.sh("git remote add origin ssh://origin.invalid/x; git update-ref \
               refs/remotes/origin/main HEAD; tote new c");
    laptop.tote("move c here");
    assert_eq!(laptop.sh("cksum large; ls ~"), format!("{}project\n", server.sh("cksum large")));
}
