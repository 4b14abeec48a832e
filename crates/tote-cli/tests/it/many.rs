//! Several chats at once, cleaning up after them, and what a machine remembers of one.

use serde_json::json;
use tote_testkit::Sshd;

use crate::{GATE, assert_has, laptop, machine, open_gate, pair};

#[test]
fn all_busy_chats_leave_together_and_all_that_left_come_home() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; mkdir sub ~/other; tote new d --cwd sub; tote new e --cwd ~/other; \
               tote new idle");
    for chat in ["c", "d", "e"] {
        laptop.queue(chat, "p", &format!("run: touch {chat}\n{GATE}"));
    }
    let said = laptop
        .run("move --all cloud --interrupt")
        .stdout
        .replace(server.home.to_str().unwrap(), "~");
    assert_eq!(said.lines().filter(|line| line.contains("  cloud  ")).count(), 3, "{said}");
    assert_has(&said, "Skipped (not busy): idle.");
    assert_has(laptop.run("ls").stdout, "  ~/other");

    open_gate(&server);
    laptop.sh("for chat in c d e; do tote wait $chat; done; tote new theirs --on cloud --cwd \
             '~/other'");
    assert_eq!(laptop.tote("move --all here").as_array().unwrap().len(), 3);
    assert!(["c", "sub/d", "~/other/e"].iter().all(|file| laptop.path(file).exists()));
}

#[test]
fn move_close_and_rm_take_several_chats_and_a_wrong_name_changes_nothing() {
    let (laptop, _server) = pair();
    laptop.tote("new d");
    for command in ["move c,nope cloud", "close c nope", "rm c,nope"] {
        laptop.fails(4, command);
    }
    assert_eq!(laptop.tote("show c")["machine"], "here");
    assert_eq!(laptop.tote("move c,d cloud")[1]["machine"], "cloud");
    assert_eq!(laptop.tote("close c d")[1]["name"], "d");
    assert_eq!(laptop.tote("rm c,d").as_array().unwrap().len(), 2);
    assert_eq!(laptop.tote("ls"), json!([]));
}

#[test]
fn clean_removes_what_tote_made_once_it_holds_nothing_of_its_own() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo build > .gitignore; git add .; git commit -qm first");
    let chat = |name: &str, work: &str, comes_home: bool| {
        laptop.sh(&format!("tote new {name} --worktree; tote move {name} cloud"));
        laptop.ask(name, &format!("run: {work}"));
        if comes_home {
            laptop.tote(&format!("move {name} here"));
        }
    };
    let commit = "touch work; git add .; git commit -qm work";
    chat("merged", commit, true);
    chat("unmerged", &format!("touch more; {commit}"), true);
    chat("away", "touch work", false);
    chat("ignored", "touch build", true);
    chat("dirty", "touch work", true);
    laptop.sh("git merge -q merged");

    let said = laptop.run("rm --clean merged unmerged away ignored dirty").stdout;
    insta::assert_snapshot!(said, @r"
    Removed merged.
      Removed ~/project-merged on cloud.
      Removed ~/project-merged here.
      Removed the branch merged here.
    Removed unmerged.
      Removed ~/project-unmerged on cloud.
      Removed ~/project-unmerged here.
      Kept the branch unmerged here: it has commits that are not merged or pushed.
    Removed away.
      Removed ~/project-away here.
      Removed the branch away here.
      Kept ~/project-away on cloud: it has changes that have not come back, such as work.
    Removed ignored.
      Removed ~/project-ignored here.
      Removed the branch ignored here.
      Kept ~/project-ignored on cloud: it has ignored files, such as build.
    Removed dirty.
      Removed ~/project-dirty on cloud.
      Kept ~/project-dirty here: it has files that are in no commit, such as work.
    ");
    assert_eq!(server.sh("cd; ls -d project*"), "project-away\nproject-ignored\n");

    server.sh("mkdir ~/project");
    laptop.tote("move c cloud");
    assert_eq!(laptop.tote("rm --clean c")["removed"], json!([]));
}

#[test]
fn the_policy_chosen_for_a_machine_holds_on_the_next_trip_there() {
    let (laptop, _server) = pair();
    let policy_after = |command: &str| {
        laptop.tote(command);
        laptop.tote("show c")["policy"].take()
    };
    assert_eq!(policy_after("move c cloud --policy all"), "all");
    assert_eq!(policy_after("move c here"), "ask");
    assert_eq!(policy_after("move c cloud"), "all");
    laptop.sh("tote move c here; tote set c --policy none");
    assert_eq!(policy_after("move c cloud"), "none");
}

#[test]
fn a_move_and_the_doctor_say_when_the_server_cannot_push() {
    let (laptop, server, forge) = (laptop(), machine("server").with_only(&[]), machine("forge"));
    let sshd = Sshd::serving(&forge);
    forge.sh("git init -q --bare");
    let ssh = |options: &str| {
        server.sh(&format!(
            "git config --global core.sshCommand 'ssh -F {} {options}'",
            sshd.client_config.display()
        ))
    };
    ssh("-oPubkeyAuthentication=no");
    laptop.sh(&format!(
        "git init -q; git commit -q --allow-empty -m first; git remote add origin far:{}",
        forge.project.display()
    ));
    laptop.add_machine("cloud", &server.link_command());
    let finding = || {
        let findings: serde_json::Value =
            serde_json::from_str(&laptop.run("doctor --on cloud --json").stdout).unwrap();
        findings
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["subject"] == "remote")
            .unwrap()
            .clone()
    };
    assert_has(finding(), "deploy key");
    ssh("");
    assert_eq!(finding()["health"], "ok");
    assert_eq!(forge.sh("git for-each-ref"), "");

    laptop.sh("git remote set-url origin ~/nowhere.git");
    assert_has(&laptop.tote("move c cloud")["warnings"], "cloud cannot push to");
}

#[test]
fn a_move_of_several_names_what_each_left_behind_and_every_failure() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo data > .gitignore; touch data both; mkdir ~/other; tote new d \
               --cwd ~/other");
    laptop.fails(4, "move --all nowhere");
    assert_has(laptop.run("move c,d cloud").stdout, "c left behind: data.");
    laptop.write("both", "ours");
    server.sh("echo theirs > both; echo {} > ~/other/.mcp.json");
    let error = laptop.fails(5, "move c,d here");
    assert_eq!(error["files"], json!(["both", ".mcp.json"]));
    assert_has(&error["hint"], "--trust");
}

#[test]
fn clean_lets_ignored_caches_go_with_their_folder() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q; echo __pycache__ > .gitignore; git add .; git commit -qm first; tote \
               new w --worktree");
    let cache = "run: mkdir __pycache__; touch __pycache__/a";
    laptop.ask("w", cache);
    laptop.tote("move w cloud");
    laptop.ask("w", cache);
    assert_eq!(laptop.tote("rm --clean w")["kept"], json!([]));
}

#[test]
fn a_move_speaks_of_a_remote_by_any_name_also_if_that_does_not_answer() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; git remote add upstream ~/nowhere.git");
    assert_has(&laptop.tote("move c cloud --dry-run")["warnings"], "cloud cannot push to");
    laptop.sh("git remote set-url upstream forge:project");
    server.sh("git config --global core.sshCommand 'sleep 20; :'");
    assert_has(&laptop.tote("move c cloud")["warnings"], "tote doctor --on cloud");
}
