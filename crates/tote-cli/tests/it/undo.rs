//! NO-LOST-FILE and IGNORED-STAYS, as a person meets them: `tote undo`, accidents, and warnings.

use serde_json::json;
use tote_testkit::folder::{GIT_STATE, contents};
use tote_testkit::{Machine, until};

use crate::standby::{QUICK, pair_with_standby};
use crate::{NOTICES, assert_has, await_notice, pair, start_turn};

const MANY_FILES: &str = "mkdir data; for n in $(seq 400); do echo $n > data/$n; done";

fn describe(machine: &Machine) -> String {
    format!("{:?}\n{}", contents(&machine.project), machine.sh(GIT_STATE))
}

#[test]
fn a_far_reset_is_asked_about_and_named_and_one_undo_takes_it_back() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q; for n in 1 2 3 4; do echo $n > f$n; git add .; git commit -qm $n; done
        echo staged > f1; git add f1; echo edit >> f1; echo mine > notes");
    let before = describe(&laptop);
    laptop.tote("move c cloud");
    laptop.ask("c", "run: git reset -q --hard HEAD~3; git clean -qfdx");

    let refusal = laptop.fails(5, "move c here");
    assert_eq!(refusal["files"], json!(["commits on main", "f2", "f3", "f4", "notes", "f1"]));
    assert_has(&refusal["hint"], "--yes");
    assert_eq!(describe(&laptop), before);
    let planned = laptop.tote("move c here --yes --dry-run");
    assert_eq!(planned["deleted"], json!(["f2", "f3", "f4", "notes"]));
    assert_eq!(planned["rewound"], json!(["main"]));
    assert_has(
        laptop.sh("tote move --all here --yes"),
        "deleted f2, f3, f4, notes, and took commits off main; `tote undo` here",
    );

    laptop.sh("tote rm c; tote daemon restart");
    assert_eq!(laptop.tote("undo --list")[0]["deleted"], planned["deleted"]);
    assert_eq!(laptop.tote("undo")["branches"], json!(["main"]));
    assert_eq!(describe(&laptop), before);
    laptop.fails(4, "undo");
    laptop.tote("undo --redo");
    assert_eq!(laptop.sh("ls"), "f1\n");
}

#[test]
fn a_stash_that_is_dropped_there_is_named_and_restored() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo 1 > f; git add f; git commit -qm 1; echo 2 > f; git stash -q");
    laptop.tote("move c cloud");
    server.sh("git stash clear");
    assert_has(laptop.sh("tote move c here 2>&1"), "took commits off the stash");
    assert_eq!(laptop.tote("undo --list")[0]["branches"], json!(["the stash"]));
    assert_eq!(laptop.tote("undo")["branches"], json!(["the stash"]));
    assert_eq!(laptop.sh("git show stash:f"), "2\n");
}

#[test]
fn what_a_watch_deleted_outlasts_later_syncs_and_the_agent_hears_of_an_undo() {
    let (laptop, server) = pair();
    laptop
        .sh("head -c 20000000 /dev/urandom > data; cp data ~/data; echo mine > notes; touch stays");
    laptop.tote("move c cloud");
    let watch = laptop.keep_running("sync c --watch");
    for (work, file, is_there) in
        [("rm data notes", "notes", false), ("touch tmp", "tmp", true), ("rm tmp", "tmp", false)]
    {
        server.sh(work);
        until(work, || laptop.path(file).exists() == is_there);
    }
    laptop.tote("undo c --file notes");
    until("the watch to send it", || server.read("notes") == "mine\n");
    drop(watch);

    laptop.sh("tote move c here; mkdir sub; cd sub; tote undo --file ../data; cmp ../data ~/data");
    assert_has(laptop.ask("c", "recall:"), "set these back in your folder, so look again: data");
}

#[test]
fn cleaning_the_far_folder_during_a_watch_deletes_nothing_here() {
    let (laptop, server) = pair();
    laptop.sh(&format!("{MANY_FILES}; tote move c cloud"));
    let before = contents(&laptop.project);
    let watch = laptop.keep_running("sync c --watch");
    watch.await_line(|line| line["machine"] == "cloud");
    assert_eq!(laptop.tote("rm --clean c")["removed"], json!(["~/project on cloud"]));
    watch.await_line(|line| line["error"]["code"] == "not_found");
    assert_eq!(contents(&laptop.project), before);

    server.tote("undo ~/project");
    assert_eq!(contents(&server.project), before);
}

#[test]
fn a_standby_is_not_sent_what_was_ignored_and_says_so_once() {
    let (laptop, server) = pair();
    laptop.configure(NOTICES);
    laptop.sh("git init -q; git commit -q --allow-empty -m first; git branch old
        echo .env > .gitignore; git add .; git commit -qm rules; echo SECRET > .env");
    laptop.tote("standby c cloud");
    for work in ["git checkout -q old", "echo SECRET-2 > .env", "touch last"] {
        laptop.ask("c", &format!("run: {work}"));
    }
    until("the checkpoint", || server.path("last").exists());
    assert_eq!(server.sh("grep -rl SECRET . || true"), "");
    await_notice(&laptop, "held back");
    assert_eq!(laptop.log("c").field("warning", "text").len(), 1);
}

#[test]
fn a_file_that_was_ignored_as_the_chat_began_stays_at_its_first_move() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo .env > .gitignore; touch .env");
    laptop.ask("c", "run: rm .gitignore");
    assert_has(&laptop.tote("move c cloud")["warnings"], "held back");
    assert!(!server.path(".env").exists());
}

#[test]
fn the_far_agent_cannot_commit_an_included_file_and_its_edit_comes_home() {
    let (laptop, server) = pair();
    laptop.configure("folder.include = ['.env']");
    laptop
        .sh("git init -q; mkdir -p ~/.config/git; echo .env > ~/.config/git/ignore; touch .env a");
    let excludes = laptop.read(".git/info/exclude");
    laptop.tote("move c cloud");
    assert_eq!(server.sh("echo far > .env; git add -A; git ls-files"), "a\n");
    laptop.tote("move c here");
    assert_eq!([laptop.read(".env"), laptop.read(".git/info/exclude")], ["far\n".into(), excludes]);
}

#[test]
fn a_standby_mirrors_an_accident_only_once_the_person_agrees() {
    let (laptop, server, _link) = pair_with_standby(QUICK);
    laptop.ask("c", &format!("run: {MANY_FILES}"));
    until("the checkpoint", || server.path("data/400").exists());
    laptop.ask("c", "run: mv data ~/data");
    start_turn(&laptop);
    until("the refusal", || laptop.run("ls").stdout.contains("uncovered: 400 of the folder's 400"));
    assert!(server.path("data/1").exists());

    laptop.tote("standby c cloud --yes");
    laptop.await_cover("c");
    assert!(!server.path("data").exists());
    assert_eq!(server.tote("undo --list")[0]["files"], 400);
}

#[test]
fn the_configs_standby_gets_only_a_repository_in_which_a_chat_has_work() {
    let (laptop, server) = pair();
    laptop.configure("standby.machine = 'cloud'");
    laptop.sh("mkdir ~/Documents ~/idle; touch ~/Documents/letter; git init -q; git init -q ~/idle
        tote new idle --cwd ~/idle; tote new letters --cwd ~/Documents");
    laptop.queue("letters", "p", crate::GATE);
    start_turn(&laptop);
    laptop.await_cover("c");
    until("the refusal", || laptop.tote("show letters").to_string().contains("no git repository"));
    assert_eq!(server.sh("ls ~"), "project\n");

    laptop.tote("standby letters cloud");
    assert!(server.path("~/Documents/letter").exists());
}
