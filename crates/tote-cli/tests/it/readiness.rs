//! The far folder is made ready while the agent still works here.

use serde_json::json;
use tote_testkit::{Machine, Run, is_alive, until};

use crate::standby::QUICK;
use crate::{GATE, NOTICES, assert_has, await_notice, linked_pair, open_gate, pair, start_turn};

/// A project whose one dependency is a folder of its own, so that npm needs no registry.
fn node_project(machine: &Machine) {
    machine.write("greet/package.json", r#"{"name": "greet", "version": "1.0.0"}"#);
    machine.write("greet/index.js", "module.exports = 'hello'");
    let scripts = json!({"test": "node --env-file=.env -p 'require(\"greet\") + process.env.WHO'"});
    let manifest =
        json!({"name": "app", "scripts": scripts, "dependencies": {"greet": "file:greet"}});
    machine.write("package.json", manifest.to_string());
    machine.write(".gitignore", "node_modules\n.env\n");
    machine.write(".env", "WHO=-world\n");
    machine.sh("npm install --offline --no-audit; git init -q; git add .; git commit -qm first");
}

fn declare(machine: &Machine, command: &str) {
    machine.write(".cursor/environment.json", json!({"install": command}).to_string());
}

#[test]
fn answering_two_questions_takes_a_folder_with_no_chat_to_passing_tests() {
    let (laptop, server, _link) = linked_pair();
    laptop.tote("rm c");
    laptop.configure(QUICK);
    node_project(&laptop);
    let screen = laptop
        .terminal((120, 30), "tote standby . cloud; tote standby . cloud; echo done $?; sleep 600");
    assert_has(screen.await_text("Run that on cloud"), "npm ci");
    screen.press("Enter");
    assert_has(screen.await_text("Send them to cloud? [y/N]"), ".env");
    screen.press("y Enter");
    assert_has(screen.await_text("done 0"), "--policy all");
    assert_eq!(laptop.tote("ls"), json!([]));

    laptop.tote("new c");
    laptop.queue("c", "p", &format!("{GATE}\nrun: npm test > ~/result"));
    until("the set-up to show", || {
        laptop.await_cover("c")["setup"] == json!({"command": "npm ci", "state": "ready"})
    });
    laptop.power_off();
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    assert_has(server.read("~/result"), "hello-world");
}

#[test]
fn it_runs_again_after_the_agent_has_deleted_what_it_installed() {
    let (laptop, server) = pair();
    node_project(&laptop);
    laptop.tote("move c cloud --yes");
    laptop.ask("c", "run: git clean -qfdx");
    assert!(!server.path("node_modules").exists());
    laptop.sh("tote move c here; tote standby c cloud");
    assert!(server.path("node_modules/greet").exists());
}

#[test]
fn with_nobody_to_ask_nothing_runs_and_a_yes_sends_no_secret() {
    let (laptop, server) = pair();
    declare(&laptop, "echo ran >> ~/runs");
    laptop.sh("git init -q; echo .env > .gitignore; echo KEY=1 > .env");
    assert_has(
        &laptop.tote("move c cloud")["warnings"],
        "`echo ran >> ~/runs` has not been agreed to",
    );
    assert_eq!(server.read("~/runs"), "");
    laptop.sh("tote move c here; tote move c cloud --yes");
    assert_eq!([server.read("~/runs"), server.read(".env")], ["ran\n", ""]);
    assert_eq!(laptop.tote("show c")["setup"]["state"], "ready");
}

#[test]
fn it_runs_before_the_cut_and_again_only_for_another_lockfile_or_command() {
    let (laptop, server) = pair();
    laptop.write("web/uv.lock", "1");
    let tool = start_turn(&laptop);
    let setup = "pwd >> ~/runs; until [ -e ~/go ]; do sleep 0.02; done";
    let moving = laptop.spawn(&format!("move c cloud --interrupt --setup '{setup}'"));
    until("the set-up", || server.read("~/runs") == format!("{}\n", server.project.display()));
    assert!(is_alive(tool));
    laptop.write("meanwhile", "edit");
    server.write("~/go", "");
    assert_eq!(Run::of(moving).code, 0);
    assert_eq!(server.read("meanwhile"), "edit");

    let runs_after = |line: &str| {
        laptop.sh(&format!("tote stop c; tote move c here; {line}"));
        server.read("~/runs").lines().count()
    };
    assert_eq!(runs_after("tote move c cloud"), 1);
    assert_eq!(runs_after("echo 2 > web/uv.lock; tote move c cloud"), 2);
    assert_eq!(runs_after("tote move c cloud --setup 'pwd >> ~/runs'"), 3);
    assert_eq!(runs_after("echo 3 > web/uv.lock; tote move c cloud --no-setup"), 3);
    assert_eq!(laptop.read("~/runs"), "");
}

#[test]
fn one_that_fails_hangs_floods_or_wants_a_terminal_leaves_the_chat_at_work_here() {
    let (laptop, server) = pair();
    server.configure("receive.setup_timeout = '20s'");
    let tool = start_turn(&laptop);
    for (setup, words) in [
        ("echo no such package >&2; exit 3", "no such package"),
        ("yes", "MiB of output"),
        ("read -r answer < /dev/tty", "/dev/tty"),
    ] {
        for command in ["move", "standby"] {
            assert_has(
                &laptop.fails(1, &format!("{command} c cloud --setup '{setup}'"))["message"],
                words,
            );
        }
    }
    server.configure("receive.setup_timeout = '1s'");
    assert_has(
        laptop.fails(1, "move c cloud --setup 'sleep 3000 & sleep 3000'"),
        "was ended after 1s",
    );
    assert_eq!(server.processes("sleep 3000"), [0; 0]);
    assert!(is_alive(tool));
    laptop.tote("move c cloud --interrupt --no-setup");
}

#[test]
fn another_move_calls_off_one_that_waits_for_its_set_up() {
    let (laptop, server) = pair();
    let first = laptop.spawn("move c cloud --setup 'echo $$ > ~/setup.pid; exec sleep 3000'");
    let setup = server.pid_in("~/setup.pid");
    laptop.tote("move c cloud --no-setup");
    assert_eq!((Run::of(first).code, is_alive(setup)), (1, false));
}

#[test]
fn what_it_writes_is_no_conflict_and_does_not_come_home() {
    let (laptop, server, link) = linked_pair();
    laptop.configure(QUICK);
    laptop.sh("git init -q; echo 1 | tee Cargo.lock generated; git add .; git commit -qm first");
    laptop.tote("standby c cloud --setup 'echo there | tee -a Cargo.lock generated new >> ~/runs'");
    start_turn(&laptop);
    laptop.write("generated", "2\n");
    until("the edit", || server.read("generated") == "2\n");
    laptop.await_cover("c");
    link.take_down();
    server.await_owner("c", "here");
    link.restore();
    laptop.await_owner("c", "cloud");
    laptop.write("Cargo.lock", "mine\n");
    laptop.tote("move c here --interrupt");
    assert_eq!(
        ["Cargo.lock", "generated", "new"].map(|file| laptop.read(file)),
        ["mine\n", "2\n", ""]
    );
}

#[test]
fn one_that_fails_later_stops_no_takeover_and_both_the_person_and_the_agent_are_told() {
    let (laptop, server, link) = linked_pair();
    laptop.configure(&format!("{NOTICES}\n{QUICK}"));
    laptop.write("go.sum", "good");
    laptop.tote("standby c cloud --setup 'grep good go.sum || { echo checksum mismatch; false; }'");
    laptop.queue("c", "p", &format!("run: echo bad > go.sum\n{GATE}\nrecall:"));
    await_notice(&laptop, "checksum mismatch");
    laptop.pid_in("~/tool.pid");
    assert_eq!(laptop.await_cover("c")["setup"]["state"], "failed");
    assert_has(laptop.run("ls").stdout, "covered by cloud, but its set-up has failed");
    link.take_down();
    open_gate(&server);
    server.await_owner("c", "here");
    server.tote("wait c");
    assert_has(&server.tote("last c")["reply"], "checksum mismatch");
    assert_has(server.run("show c").stdout, "Failed: the folder's set-up");
}

#[test]
fn a_new_worktree_gets_its_included_files_and_only_a_command_that_the_person_has_seen() {
    let laptop = crate::laptop();
    laptop.write(".worktreeinclude", "config/*.local\r\n");
    laptop.write(
        ".cursor/worktrees.json",
        r#"{"setup-worktree": ["cp $ROOT_WORKTREE_PATH/.env .env"]}"#,
    );
    laptop.sh("git init -q; printf '.env\nconfig\n' > .gitignore; git add .; git commit -qm first");
    laptop.sh("mkdir config; touch .env config/db.local config/other");
    laptop.tote("new one --worktree --yes");
    assert_eq!(laptop.sh("cd ../project-one; ls .env config/*"), ".env\nconfig/db.local\n");

    declare(&laptop, "touch ~/unasked");
    laptop.sh("git add .; git commit -qm 'from elsewhere'");
    assert_has(laptop.run("new two --worktree").stderr, "has not been agreed to");
    assert!(!laptop.path("~/unasked").exists());
}

#[test]
fn a_script_for_worktrees_finds_a_main_checkout_on_another_machine_too() {
    let (laptop, server) = pair();
    laptop.write(
        ".conductor/settings.toml",
        "[scripts]\nsetup = 'cp $CONDUCTOR_ROOT_PATH/.env .env'",
    );
    laptop.sh("git init -q; echo .env > .gitignore; echo KEY=1 > .env");
    laptop.tote("move c cloud --yes --include .env");
    assert_eq!(server.read(".env"), "KEY=1\n");
}

#[test]
fn a_lockfile_that_comes_home_is_named_and_runs_nothing() {
    let (laptop, server) = pair();
    laptop.write("yarn.lock", "1");
    laptop.tote("move c cloud --setup 'echo ran >> ~/runs'");
    server.write("yarn.lock", "2");
    assert_has(&laptop.tote("move c here")["warnings"], "installed again, for yarn.lock");
    assert_eq!(laptop.read("~/runs"), "");
}

#[test]
fn the_checks_name_programs_that_the_agent_has_run_and_the_server_lacks() {
    let (mut laptop, mut server) = (crate::machine("laptop"), crate::machine("server"));
    laptop.fake("plumctl", "true");
    laptop.fake("ruby", "echo ruby 3.4.1");
    server.fake("ruby", "echo ruby 2.7.8");
    laptop.add_machine("cloud", &server.link_command());
    laptop.tote("new c");
    laptop.ask("c", "run: plumctl plan && ruby -e 1 | cat");
    assert_has(
        &laptop.tote("move c cloud --dry-run")["warnings"],
        "cloud lacks plumctl; it has ruby 2.7, not 3.4",
    );
}
