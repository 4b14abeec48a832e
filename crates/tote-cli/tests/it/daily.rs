//! The commands around the main job.

use serde_json::json;
use tote_testkit::{Model, Run, until};

use crate::real_agents::with_agent;
use crate::{GATE, PNG, assert_has, laptop, machine, open_gate, pair, start_turn, text};

#[test]
fn a_fork_has_the_past_and_neither_the_turn_nor_the_session() {
    let (laptop, server) = pair();
    laptop.ask("c", "say: plum");
    start_turn(&laptop);
    laptop.queue("c", "next", "say: hello");
    laptop.tote("move c cloud --interrupt");
    let fork = laptop.tote("fork c d");
    assert_eq!(
        (&fork["machine"], &fork["status"], &fork["queue"]),
        (&json!("cloud"), &json!("idle"), &json!([]))
    );
    assert_has(laptop.ask("d", "say: fig\nrecall:"), "plum");
    laptop.fails(2, "fork c d");

    open_gate(&server);
    assert!(!laptop.ask("c", "recall:").contains("fig"));
    assert_eq!(laptop.log("d").field("agent_started", "resume").last(), Some(&"exact"));
}

#[test]
fn real_agents_resume_a_fork_exactly() {
    for agent in ["claude", "codex", "pi", "gemini"] {
        let model = Model::start();
        let laptop = with_agent("laptop", agent, &model);
        laptop.tote(&format!("new c --agent {agent}"));
        laptop.ask("c", "Remember plum.\nsay: noted");
        laptop.tote("fork c d");
        laptop.ask("d", "say: forked");
        assert_has(&model.turns_with("say: forked")[0].body, "Remember plum");
        assert_eq!(laptop.log("d").field("agent_started", "resume"), ["new", "exact"], "{agent}");

        laptop.tote("close c");
        laptop.ask("c", "say: original");
        let remembered = &model.turns_with("say: original")[0].body;
        assert!(
            remembered.contains("Remember plum") && !remembered.contains("say: forked"),
            "{agent}"
        );
    }
}

#[test]
fn an_import_is_a_fork_with_this_folder_and_the_default_policy() {
    let (laptop, other) = (laptop(), machine("other"));
    laptop.tote("set c --policy all");
    laptop.ask("c", "say: plum");
    laptop.tote("export c saved");
    other.write("saved", format!("\u{feff}{}", laptop.read("saved").replace('\n', "\r\n")));
    let chat = other.tote("import saved");
    assert_eq!((&chat["policy"], &chat["cwd"]), (&json!("ask"), &json!(other.project)));
    assert_ne!(chat["id"], laptop.tote("show c")["id"]);
    assert_has(other.ask("c", "recall:"), "plum");
    assert_eq!(other.tote("import saved")["name"], "c-2");

    other.sh("sed 3d saved > torn; head -3 saved > short; echo hello > text");
    ["torn", "short", "text", "missing"]
        .iter()
        .for_each(|file| assert_has(other.fails(2, &format!("import {file}")), "cannot import"));
    assert_eq!(other.tote("ls").as_array().unwrap().len(), 2);
}

#[test]
fn an_export_replaces_an_earlier_export_and_nothing_else() {
    let laptop = laptop();
    laptop.sh("touch saved; echo work > notes; mkfifo pipe; tote export c saved");
    laptop.ask("c", "say: plum");
    laptop.sh("ln -s saved link; ln -s nowhere dangling; tote export c link; test -L link");
    assert_has(laptop.read("saved"), "plum");
    for taken in ["notes", "pipe", ".", "dangling"] {
        assert_has(laptop.fails(2, &format!("export c {taken}")), "is not an export");
    }
    assert_eq!(laptop.read("notes"), "work\n");
}

#[test]
fn search_finds_whole_messages_on_every_machine() {
    let (laptop, _server) = pair();
    laptop.tote("new d");
    laptop.ask("c", "say: a ripe water\nsay: melon");
    laptop.ask("d", "run: echo watermelons");
    let found = |words: &str| {
        laptop
            .tote(&format!("search {words}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| {
                format!(
                    "{}:{} {}",
                    text(&hit["machine"]),
                    text(&hit["name"]),
                    text(&hit["snippet"])
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(found("RIPE watermelon"), ["here:c a ripe watermelon"]);
    laptop.tote("move c cloud");
    laptop.tote("rm d");
    assert_eq!(found("watermelon"), ["cloud:c a ripe watermelon"]);
    assert_eq!(found("'\" OR text:*('"), [""; 0]);
}

#[test]
fn a_worktree_is_made_beside_the_repository() {
    let laptop = machine("laptop");
    assert_has(laptop.fails(2, "new idea --worktree"), "not in a git repository");
    laptop.sh("git init -q; git commit -q --allow-empty -m first");
    assert_eq!(laptop.tote("new idea --worktree")["cwd"], json!(laptop.path("~/project-idea")));
    assert_eq!(laptop.sh("git -C ~/project-idea branch --show-current"), "idea\n");
}

#[test]
fn run_on_another_machine_leaves_no_chat_there() {
    let (laptop, server) = pair();
    laptop.tote("run --on cloud --cwd '~' 'run: touch ran'");
    server.sh("mkdir ~/project");
    laptop.sh("mkdir sub; cd sub; tote run --on cloud --cwd .. 'run: touch ran'");
    assert!(server.path("~/ran").exists() && server.path("~/project/ran").exists());
    let mut killed = laptop.spawn(&format!("run --on cloud --cwd '~' '{GATE}'"));
    server.pid_in("~/tool.pid");
    killed.kill().and_then(|()| killed.wait()).unwrap();
    until("the chat to be removed", || server.tote("ls") == json!([]));
}

#[test]
fn files_reach_the_model_and_another_agent_takes_over_from_the_log() {
    let model = Model::start();
    let mut laptop = with_agent("laptop", "claude", &model);
    laptop.install("codex", &model);
    laptop.sh(&format!("echo {PNG} | base64 -d > shot.png; echo plum > notes.txt"));
    laptop.tote("new c --agent claude");
    laptop.tote("send c 'say: seen' --file shot.png --file notes.txt");
    ["image/png", "plum"]
        .iter()
        .for_each(|part| assert_has(&model.turns_with("say: seen")[0].body, part));

    assert_has(laptop.run("set c --agent codex").stdout, "gets the conversation from tote's log");
    laptop.ask("c", "say: taken");
    assert_has(&model.turns_with("say: taken")[0].body, "You: seen");
    assert_eq!(laptop.log("c").field("agent_started", "resume"), ["new", "rehydrated"]);
}

#[test]
fn a_move_names_what_the_far_agent_will_lack() {
    let model = Model::start();
    let (laptop, server) =
        (with_agent("laptop", "codex", &model), with_agent("server", "codex", &model));
    laptop.add_machine("cloud", &server.link_command());
    laptop.sh("printf '[mcp_servers.tickets]\\ncommand = \"true\"\\nenv.KEY = \"x\"\\n' >> \
               ~/.codex/config.toml");
    laptop.sh("printf '.env\\n*.local.json\\n' > .gitignore; touch .env app.local.json; tote new \
               c --agent codex");
    let said = laptop.run("move c cloud --dry-run").stderr;
    ["MCP servers: tickets", "will lack .env, app.local.json", "--policy"]
        .iter()
        .for_each(|part| assert_has(&said, part));
}

#[test]
fn doctor_gives_a_fix_for_each_problem_here_and_there() {
    let (mut laptop, mut server) = (machine("laptop"), machine("server"));
    for machine in [&mut laptop, &mut server] {
        machine
            .set_env("PATH", &format!("{}:/usr/bin:/bin", machine.path("~/.local/bin").display()));
        machine.fake_systemd();
    }
    laptop.add_machine("cloud", &server.link_command());
    assert_has(laptop.run("doctor").stdout, "run `tote daemon install`");
    laptop.tote("doctor --on cloud");

    server.configure_agent("", &["tote", "scripted-agent", "--signed-out"]);
    let run = laptop.run("doctor --on cloud");
    assert_eq!(run.code, 1);
    assert_has(
        run.stdout,
        "✗ scripted  scripted is not signed in (Authentication required)\n            sign in with",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_installed_service_takes_up_a_cut_turn_after_a_reboot() {
    let mut laptop = machine("laptop");
    laptop.fake_systemd();
    laptop.tote("new c");
    assert_has(&laptop.tote("daemon install")["advice"], "enable-linger");
    assert_eq!(laptop.read("~/../systemctl"), "--user enable tote.service\n");
    laptop.queue("c", "p", &format!("{GATE}\nrun: touch done"));
    laptop.pid_in("~/tool.pid");
    laptop.power_off();
    open_gate(&laptop);
    laptop.sh("sh -c \"$(sed -n 's/^ExecStart=//p' ~/.config/systemd/user/tote.service)\" \
               >/dev/null 2>&1 &");
    until("the turn to go on", || laptop.path("done").exists());
}

#[test]
fn a_restart_waits_for_the_tool_and_hands_the_environment_over() {
    let mut laptop = laptop();
    laptop.set_env("ONLY_THEN", "kept");
    laptop.queue(
        "c",
        "p",
        &format!("{GATE}; touch finished\nask: execute more\nrun: echo $ONLY_THEN > seen"),
    );
    laptop.pid_in("~/tool.pid");
    laptop.set_env("ONLY_THEN", "lost");
    let restarting = laptop.spawn("daemon restart");
    open_gate(&laptop);
    assert_eq!(Run::of(restarting).code, 0);
    laptop.tote("set c --policy all");
    laptop.tote("wait c");
    assert_eq!((laptop.path("finished").exists(), laptop.read("seen").as_str()), (true, "kept\n"));
    assert_eq!(laptop.log("c").turns(), ["p completed"]);

    // The next agent gets it too, from a daemon that never had it.
    laptop.tote("close c");
    let send = json!({"chat": "c", "text": "run: echo $ONLY_THEN > seen-later"});
    laptop.connect().call("send", send).unwrap();
    laptop.tote("wait c");
    assert_eq!(laptop.read("seen-later"), "kept\n");
}

#[test]
fn an_agent_can_restart_its_own_daemon() {
    let laptop = laptop();
    let old = laptop.daemon_pid();
    assert_eq!(laptop.ask("c", "run: tote daemon restart\nsay: done"), "done");
    assert_ne!(laptop.daemon_pid(), old);
    assert_eq!(laptop.log("c").turns().len(), 1);
}

#[test]
fn a_question_is_answered_by_a_flag_or_at_the_terminal() {
    let laptop = laptop();
    laptop.tote("set c --policy all");
    laptop.queue("c", "p", "question: Which colour?");
    laptop.await_status("c", "waiting");
    assert_has(laptop.run("show c").stdout, "1. red  2. green");
    laptop.fails(2, "allow c --answer blue");
    laptop.tote("allow c --answer Green");
    assert_eq!(laptop.tote("send c x --prompt-id p")["reply"], "You chose green.");

    let terminal = laptop.terminal((80, 24), "tote send c 'question: Which colour?'");
    terminal.await_text("2. green:");
    terminal.press("1 Enter");
    terminal.await_text("You chose red.");
}

#[cfg(target_os = "linux")]
#[test]
fn with_a_desktop_a_turn_that_finishes_unwatched_is_noticed() {
    let mut laptop = machine("laptop");
    laptop.fake("notify-send", "echo \"$@\" >> ~/notices");
    laptop.set_env("DISPLAY", "none");
    laptop.tote("new c");
    laptop.queue("c", "p", "say: hello");
    until("the notice", || laptop.read("~/notices") == "-- tote c has finished: hello\n");
}

#[test]
fn completions_know_chats_and_machines_and_each_command_has_a_man_page() {
    let (laptop, _server) = pair();
    laptop.tote("new parser");
    let complete = |line: &str| {
        laptop.sh(&format!("fish -c 'tote completions fish | source; complete -C \"{line}\"'"))
    };
    assert_eq!(
        ["tote move pa", "tote move parser cl", "tote move --all cl"].map(complete),
        ["parser\n", "cloud\n", "cloud\n"]
    );
    assert_has(
        laptop.sh("tote completions bash; tote man man; cat man/tote-move.1"),
        r"\-\-interrupt",
    );
}

#[test]
fn machines_are_listed_and_removed() {
    let (laptop, _server) = pair();
    assert_eq!(laptop.tote("machine ls")[0]["name"], "cloud");
    laptop.tote("machine rm cloud");
    laptop.fails(4, "machine setup cloud");
}
