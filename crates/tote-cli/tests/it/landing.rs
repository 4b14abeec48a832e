//! MOVED-MEANS-WORKING: a move is refused before the cut, or its turn is at work, or it exits 8.

use serde_json::json;
use tote_testkit::{Machine, Model, Sshd, until};

use crate::real_agents::{call, pair_with, with_agent};
use crate::{GATE, NOTICES, assert_has, await_notice, open_gate, text};

/// Starts the turn `p` of the new chat `c`, whose reply on the laptop never ends.
fn start_streaming(laptop: &Machine, model: &Model, flags: &str) {
    laptop.tote(&format!("new c --policy all {flags}"));
    laptop.queue("c", "p", "stream: on and on");
    until("the stream", || !model.turns_with("on and on").is_empty());
}

#[track_caller]
fn assert_uncut(laptop: &Machine) {
    let chat = laptop.tote("show c");
    assert_eq!([&chat["machine"], &chat["turn"]], ["here", "p"]);
}

/// Makes the agent open with a dialog, and gives some of its words.
fn raise_a_dialog(machine: &Machine, agent: &str) -> &'static str {
    let (file, answer, words) = match agent {
        "claude" => ("~/.claude.json", "hasSeenAutoDefaultNudge", "auto mode"),
        _ => ("~/.codex/config.toml", "notice.model_migrations", "Try new model"),
    };
    machine.write(file, machine.read(file).replace(answer, "unused"));
    words
}

fn a_dialog_there_refuses_the_move_or_makes_it_exit_8(agent: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with(agent, &model);
    server.configure(NOTICES);
    let words = raise_a_dialog(&server, agent);
    // A mode in the laptop's settings would travel, and settle that dialog.
    laptop.write("~/.claude/settings.json", "{}");
    let mode = if agent == "claude" { "--mode default" } else { "" };
    start_streaming(&laptop, &model, &format!("--agent {agent} --terminal {mode}"));
    if agent == "codex" {
        // Its answer here would travel too.
        raise_a_dialog(&laptop, agent);
    }

    for flags in ["--dry-run", ""] {
        assert_has(&laptop.fails(1, &format!("move c cloud {flags}"))["message"], words);
        assert_uncut(&laptop);
    }
    assert!(!server.project.exists());
    assert_eq!(server.processes("TOTE_LAUNCH"), [0; 0]);

    assert_has(&laptop.fails(8, "move c cloud --anyway")["message"], words);
    let chat = laptop.tote("ls")[0].take();
    assert_eq!([&chat["machine"], &chat["status"]], ["cloud", "waiting"]);
    assert_has(&chat["waitingFor"], words);
    assert_has(laptop.run("show c").stdout, words);
    assert_has(laptop.run("ls").stdout, "waits for: ");
    assert_has(laptop.run("send c 'say: next' --timeout 2s").stderr, words);
    await_notice(&server, "c is waiting for you: ");

    let pane = server.pane_of("c");
    until("the dialog to close", || {
        let open = pane.screen().contains(words);
        open.then(|| pane.press("Down Enter"));
        // Claude Code ignores a key that comes soon after another.
        std::thread::sleep(std::time::Duration::from_secs(2));
        !open
    });
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns()[..2], ["p cut", "p~resume-1 completed"]);
}

#[test]
fn a_dialog_of_claude_code_there_refuses_the_move_or_makes_it_exit_8() {
    a_dialog_there_refuses_the_move_or_makes_it_exit_8("claude");
}

#[test]
fn a_dialog_of_codex_there_refuses_the_move_or_makes_it_exit_8() {
    a_dialog_there_refuses_the_move_or_makes_it_exit_8("codex");
}

#[test]
fn a_dialog_of_codex_that_was_answered_here_does_not_come_again_there() {
    let model = Model::start();
    let (laptop, server) = pair_with("codex", &model);
    raise_a_dialog(&server, "codex");
    start_streaming(&laptop, &model, "--agent codex --terminal");
    laptop.tote("move c cloud");
}

#[test]
fn a_dialog_that_the_folder_itself_raises_is_found_though_the_folder_is_new_there() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    start_streaming(&laptop, &model, "--agent claude --terminal");
    laptop.write(".mcp.json", json!({"mcpServers": {"tracker": {"command": "true"}}}).to_string());
    assert_has(&laptop.fails(1, "move c cloud")["message"], "tracker");
    assert_uncut(&laptop);
}

fn bypass_mode_is_refused_on_a_root_account(host: &str) {
    let model = Model::start();
    let (mut laptop, server) = pair_with("claude", &model);
    laptop.set_env("IS_SANDBOX", "1");
    let settings = json!({"skipDangerousModePermissionPrompt": true}).to_string();
    [&laptop, &server]
        .iter()
        .for_each(|machine| machine.write("~/.claude/settings.json", &settings));
    start_streaming(&laptop, &model, &format!("--agent claude --mode bypassPermissions {host}"));
    if laptop.sh("id -u") == "0\n" {
        let refusal = laptop.fails(1, "move c cloud");
        assert_has(&refusal["message"], "root account");
        assert_has(&refusal["hint"], "--mode acceptEdits");
        assert_uncut(&laptop);
    } else {
        laptop.tote("move c cloud");
    }
}

#[cfg(target_os = "linux")]
fn a_codex_sandbox_that_cannot_start_is_refused(host: &str) {
    let model = Model::start();
    let (laptop, mut server) =
        (with_agent("laptop", "codex", &model), with_agent("server", "codex", &model));
    // What it says on a stock Ubuntu 24.04.
    let blocked = "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1";
    server.fake(
        "bwrap",
        &format!(
            "[ $1 != --help ] || exec echo --argv0 --perms --as-pid-1 --ro-bind-fd\n{blocked}"
        ),
    );
    laptop.add_machine("cloud", &server.link_command());
    start_streaming(&laptop, &model, &format!("--agent codex {host}"));
    let refusal = laptop.fails(1, "move c cloud");
    assert_has(&refusal["message"], "RTM_NEWADDR");
    assert_has(&refusal["hint"], "--mode agent-full-access");
    assert_uncut(&laptop);

    laptop.tote("stop c");
    laptop.tote("set c --mode agent-full-access");
    laptop.tote("move c cloud");
}

for_each_host!(bypass_mode_is_refused_on_a_root_account);
#[cfg(target_os = "linux")]
for_each_host!(a_codex_sandbox_that_cannot_start_is_refused);

#[test]
fn three_chats_in_worktrees_leave_with_one_command_finish_untouched_and_come_home() {
    let model = Model::start();
    let (mut laptop, mut server) =
        (with_agent("laptop", "claude", &model), with_agent("server", "claude", &model));
    [&mut laptop, &mut server].into_iter().for_each(|machine| machine.install("codex", &model));
    std::fs::remove_dir(&server.project).unwrap();
    let sshd = Sshd::serving(&server);
    laptop.write(
        "work.sh",
        "touch started; until [ -e ~/open ]; do sleep 0.05; done; pwd > done; git add done; git \
         commit -qm $1",
    );
    laptop.sh("git init -q; echo .claude/worktrees/ > .gitignore; git add .; git commit -qm first");
    ["claude", "codex"].iter().for_each(|agent| laptop.trust_project(agent));
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    open_gate(&server);

    laptop.tote("new one --agent claude --terminal --worktree --policy all");
    laptop
        .tote("new two --agent codex --terminal --worktree --policy all --mode agent-full-access");
    let own = laptop.terminal((100, 30), "tote claude -w three");
    own.await_text("Ctrl-\\ detaches");
    laptop.tote("set project --name three --policy all");
    let plan = crate::memory::write_a_plan(&laptop, &model, "three");
    laptop.ask(
        "three",
        &call("Bash", json!({"command": "sleep 600 # watcher", "run_in_background": true})),
    );
    let folders = [
        ("one", "project-one"),
        ("two", "project-two"),
        ("three", "project/.claude/worktrees/three"),
    ];
    for (chat, folder) in folders {
        laptop.queue(chat, "p", &format!("run: sh work.sh {chat}\nsay: finished"));
        until("the tool", || laptop.home.join(folder).join("started").exists());
    }

    let moves = laptop.tote("move --all cloud --interrupt");
    assert_eq!(
        moves.as_array().unwrap().iter().map(|moved| text(&moved["continues"])).collect::<Vec<_>>(),
        ["p~resume-1"; 3]
    );
    let branches = ["one", "two", "worktree-three"];
    let tip = "git branch --show-current; git log -1 --format=%s; cat done";
    for ((chat, folder), branch) in folders.iter().zip(branches) {
        laptop.tote(&format!("wait {chat}"));
        assert_eq!(laptop.log(chat).turns().last().unwrap(), "p~resume-1 completed");
        let expected = format!("{branch}\n{chat}\n{}\n", server.home.join(folder).display());
        assert_eq!(server.sh(&format!("cd ~/{folder}; {tip}")), expected);
        laptop.tote(&format!("move {chat} here"));
        assert_eq!(laptop.sh(&format!("cd ~/{folder}; test -f .git; {tip}")), expected);
        assert_eq!(laptop.ask(chat, "say: home"), "home");
    }
    assert_has(&model.turns_with("work.sh three")[1].prompt, "- sleep 600 # watcher");
    assert_eq!(server.read(&format!("~/{plan}")), "the plan");
    assert_eq!(laptop.sh("git status --short --branch; git log --format=%s"), "## main\nfirst\n");
}

#[test]
fn a_stalled_move_that_nobody_waited_for_is_told_of() {
    let (laptop, server) = crate::pair();
    laptop.configure(NOTICES);
    laptop.queue("c", "p", GATE);
    laptop.pid_in("~/tool.pid");
    server.configure_agent(
        "",
        &["sh", "-c", "sed -u 's/session.prompt/unknown/' | tote scripted-agent"],
    );
    laptop.connect().call("move", json!({"chat": "c", "to": "cloud", "interrupt": true})).unwrap();
    await_notice(&laptop, "c has moved, but its turn is not at work there");
}
