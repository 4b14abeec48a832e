//! The folder, as the commands carry it.

use serde_json::json;

use crate::{assert_has, machine, pair, start_turn};

#[test]
fn a_conflict_gives_the_chat_back_and_each_way_out_settles_it() {
    for (way, result) in [
        ("merge", "here\n2\n3\nthere\n"),
        ("source", "1\n2\n3\nthere\n"),
        ("target", "here\n2\n3\n4\n"),
    ] {
        let (laptop, server) = pair();
        laptop.write("file", "1\n2\n3\n4\n");
        laptop.sh("git init -q; git add .; git commit -qm first");
        laptop.tote("move c cloud");
        laptop.write("file", "here\n2\n3\n4\n");
        server.write("file", "1\n2\n3\nthere\n");

        assert_eq!(laptop.fails(5, "move c here")["files"], json!(["file"]));
        assert_eq!(laptop.tote("show c")["machine"], "cloud");
        assert_has(
            &laptop.tote(&format!("move c here --on-conflict {way}"))["warnings"],
            "changed on both machines: file",
        );
        assert_eq!(laptop.read("file"), result);
        assert_has(laptop.ask("c", "recall:"), "changed on both machines: file");
    }
}

#[test]
fn included_files_travel_and_the_folder_remembers_them() {
    let (laptop, server) = pair();
    laptop.sh("printf '.env*\\nnode_modules\\n' > .gitignore; mkdir node_modules; touch .env \
             .env.local");
    laptop.configure("[folder]\ninclude = ['.env.local']");
    assert_eq!(
        laptop.tote("move c cloud --dry-run")["leftBehind"],
        json!([".env", "node_modules/"])
    );
    laptop.tote("move c cloud --include '.env.*' --include .env");
    laptop.tote("move c here");
    laptop.write(".env.test", "later");
    assert_eq!(laptop.tote("move c cloud")["leftBehind"], json!(["node_modules/"]));
    assert_eq!(server.sh("ls -A"), ".env\n.env.local\n.env.test\n.gitignore\n");
}

#[test]
fn a_chat_in_a_subfolder_returns_to_that_subfolder_or_not_at_all() {
    let (laptop, server) = pair();
    laptop
        .sh("git init -q; mkdir app; touch app/x; git add .; git commit -qm x; tote new d --cwd \
             app");
    laptop.sh("git bundle create -q ~/bundle --all");
    server.write("~/bundle", std::fs::read(laptop.path("~/bundle")).unwrap());
    server.sh("git clone -q ~/bundle ~/project");
    laptop.tote("move d cloud --no-sync");
    server.write("app/x", "there");
    assert_eq!(laptop.tote("move d here")["cwd"], json!(laptop.path("app")));
    assert_eq!(laptop.read("app/x"), "there");

    laptop.sh("mkdir -p ~/work/app; tote new e --cwd ~/work/app; tote move e cloud");
    server.sh("git init -q ~/work");
    assert_has(&laptop.fails(1, "move e here")["message"], "now travels with all of ~/work");
}

#[test]
fn chats_that_share_a_folder_move_one_after_another() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; mkdir app; touch app/x; tote new d --cwd app");
    start_turn(&laptop);
    let moved = laptop.tote("move d cloud");
    assert_has(&moved["warnings"], "the chat c is still at work");
    assert_eq!(moved["cwd"], json!(server.path("app")));

    laptop.write("from-c", "");
    laptop.ask("d", "run: touch from-d");
    laptop.tote("move c cloud --interrupt");
    laptop.tote("move d here");
    [&laptop, &server].iter().for_each(|machine| {
        assert!(machine.path("from-c").exists() && machine.path("app/from-d").exists())
    });
}

#[test]
fn a_home_folder_is_refused_with_the_way_around() {
    let (laptop, _server) = pair();
    laptop.tote("new home --cwd ~");
    assert_has(&laptop.fails(1, "move home cloud")["hint"], "--no-sync");
    laptop.tote("move home cloud --no-sync");
}

#[test]
fn a_far_login_may_use_fish_print_a_banner_and_have_a_bare_path() {
    let (mut laptop, server) = (machine("laptop"), machine("server"));
    let login = format!(
        "{} env -i HOME={1} TOTE_HOME={1}/.tote SHELL=/bin/sh PATH=/usr/bin:/bin $(command -v \
         fish)",
        server.entry(),
        server.home.display()
    );
    laptop.fake(
        "ssh",
        &format!("printf 'Welcome!'; for last; do :; done; exec {login} -c \"$last\""),
    );
    laptop.tote("new c");
    laptop.tote("machine add cloud me@server");
    laptop.tote("move c cloud");
    assert_eq!(laptop.ask("c", "say: hello"), "hello");
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_that_the_watcher_cannot_see_is_named_after_the_move() {
    let (laptop, _server, link) = crate::linked_pair();
    laptop.sh("touch file; ln file ~/outside");
    let outside = laptop.path("~/outside");
    link.meddle(move |message| {
        (message.method == "transfer_check").then(|| std::fs::write(&outside, "late").unwrap());
        tote_testkit::Fate::Pass
    });
    assert_has(&laptop.tote("move c cloud")["warnings"], "stayed behind: file");
}

#[test]
fn a_moved_agent_cannot_reach_the_folder_that_it_left() {
    let (laptop, server) = pair();
    laptop.tote("move c cloud");
    laptop.ask("c", &format!("run: ls -d {} > seen", laptop.project.display()));
    assert_eq!(server.read("seen").is_empty(), server.has_its_own_disk());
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
