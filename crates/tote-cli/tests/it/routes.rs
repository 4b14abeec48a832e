//! Folders that travel between more than two machines.

use serde_json::json;
use tote_testkit::Machine;

use crate::{assert_has, laptop, machine, pair};

fn server_for(laptop: &Machine, name: &str) -> Machine {
    let server = machine(name);
    std::fs::remove_dir(&server.project).unwrap();
    laptop.add_machine(name, &server.link_command());
    server
}

#[test]
fn what_was_undone_on_the_way_stays_undone_by_whatever_route_the_chat_returns() {
    for setup in ["", "git init -q; git add .; git commit -qm first"] {
        let a = laptop();
        let (b, c) = (server_for(&a, "b"), server_for(&a, "c"));
        a.sh(&format!("echo v0 > f; {setup}"));
        a.tote("move c c");
        a.tote("move c here");

        a.sh("echo v1 > f; touch scratch");
        a.tote("move c b");
        b.sh("echo v0 > f; rm scratch");
        a.tote("move c c");
        c.sh("touch from-c");
        a.tote("move c here");
        assert_eq!(a.sh("cat f; ls"), "v0\nf\nfrom-c\n");

        a.sh("rm from-c");
        a.tote("move c b");
        assert_eq!(b.sh("cat f; ls"), "v0\nf\n");
    }
}

#[test]
fn two_laptops_with_a_folder_of_the_same_name_never_get_each_others_files() {
    const CLONE: &str = "git init -q; touch shared; git add .; GIT_AUTHOR_DATE='1700000000 +0000' \
                         GIT_COMMITTER_DATE='1700000000 +0000' git commit -qm first;";
    for (setup, firsts_work) in [("", "touch first"), (CLONE, "touch first"), (CLONE, "true")] {
        let ((first, server), second) = (pair(), machine("second"));
        second.add_machine("cloud", &server.link_command());
        second.tote("new d");
        first.sh(&format!("{setup} {firsts_work}"));
        second.sh(&format!("{setup} touch second"));
        let before = [&first, &second].map(|laptop| laptop.sh("ls"));

        first.tote("move c cloud");
        let refusal = second.fails(5, "move d cloud");
        assert_has(&refusal["message"], "is the copy of another folder");
        assert_has(&refusal["hint"], "--cwd");
        second.tote("move d cloud --cwd '~/second'");
        first.tote("move c here");
        second.tote("move d here");
        assert_eq!([&first, &second].map(|laptop| laptop.sh("ls")), before);
    }
}

#[test]
fn an_unrelated_folder_is_not_blended_unless_the_user_says_so() {
    let (laptop, server) = pair();
    laptop.write("mine", "");
    server.write("theirs", "");
    assert_eq!(laptop.fails(5, "move c cloud")["files"], json!(["theirs"]));
    assert_eq!(server.sh("ls"), "theirs\n");
    assert_has(&laptop.tote("move c cloud --on-conflict merge")["warnings"], "such as theirs");
    assert_eq!(server.sh("ls"), "mine\ntheirs\n");
}

#[test]
fn a_fresh_clone_in_the_same_place_may_use_the_folder_that_the_last_one_had() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; touch a; git add .; git commit -qm first");
    laptop.tote("move c cloud");
    laptop.tote("rm c");
    laptop.sh("cd; mv project old; git clone -q old project; touch project/b");
    laptop.tote("new d");
    laptop.tote("move d cloud");
    assert_eq!(server.sh("ls"), "a\nb\n");
}

#[test]
fn what_a_person_reads_when_a_folder_is_refused() {
    let (laptop, server) = pair();
    server.configure(crate::NOTICES);
    let said = |line| laptop.run(line).stderr.replace(&*server.home.to_string_lossy(), "[server]");
    laptop.write("notes", "mine");
    server.write("other", "");
    insta::assert_snapshot!(said("move c cloud"), @r"
    error: [server]/project is an unrelated folder, with files of its own
      other
    hint: choose another folder with --cwd, --no-sync for no files, or --on-conflict merge to blend
    ");
    server.sh("mv other notes");
    insta::assert_snapshot!(said("move c cloud"), @r"
    error: some files were changed on both machines, so nothing was copied
      notes
    hint: settle them with --on-conflict merge, source or target
    ");
}
