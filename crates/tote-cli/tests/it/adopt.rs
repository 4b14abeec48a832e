//! From a bare server and a plain agent's conversation to a chat that runs there.

use serde_json::{Value, json};
use tote_testkit::{Machine, Model, Run, Sshd, until};

use crate::real_agents::{WORK, with_agent};
use crate::{PNG, assert_has, text};

fn converse(laptop: &Machine, agent: &str, word: &str) {
    let program = match agent {
        "claude" => "claude --model haiku --permission-mode acceptEdits -p",
        "codex" => "codex exec --skip-git-repo-check --sandbox workspace-write",
        _ => "pi -p",
    };
    laptop.sh(&format!("{program} 'Remember {word}.\nsay: noted'"));
}

fn two_commands_get_it_running_on_a_bare_server(agent: &str, instructions: &str) {
    let model = Model::start();
    // An agent has other tools over ACP than where the conversation began.
    model.allow_edits();
    let (laptop, mut server) = (
        with_agent("laptop", agent, &model),
        with_agent("server", agent, &model).with_only(&[agent]),
    );
    let sshd = Sshd::serving_a_new_user(&mut server);
    assert_eq!(server.sh("ls -A ~; command -v tote || true"), "");
    let skills = format!("~/.{agent}/skills/deploy");
    for file in [
        "notes",
        instructions,
        &format!("{skills}/SKILL.md"),
        &format!("{skills}/.env"),
        &format!("{skills}/credentials.json"),
    ] {
        laptop.write(file, "mine");
    }
    laptop.sh(&format!("mkdir ~/.kube; touch ~/.kube/config; ln -s ~/.kube {skills}/kube"));
    converse(&laptop, agent, "plum");

    let add = |flags: &str| format!("machine add cloud {flags} {}", sshd.arguments);
    assert_has(&laptop.fails(1, &add(""))["hint"], "--yes");
    let said = laptop.run(&add("--yes")).stderr;
    ["linger is off", "deploy/credentials.json"].iter().for_each(|part| assert_has(&said, part));
    let chat = laptop.tote("adopt --to cloud");

    assert_eq!([&chat["machine"], &chat["resume"], &chat["agent"]], ["cloud", "exact", agent]);
    assert_eq!(
        text(&chat["mode"]),
        if agent == "claude" { "acceptEdits" } else { "workspace-write" }
    );
    assert_eq!(laptop.ask("project", "say: far"), "far");
    let request: Value = serde_json::from_str(&model.turns_with("say: far")[0].body).unwrap();
    assert_has(&request, "Remember plum");
    assert_eq!(request["model"], chat["model"]);
    assert_has(laptop.run("log project").stdout, "> Remember plum.\n> say: noted\n\nnoted\n");

    assert_eq!(
        [
            server.read("~/project/notes"),
            server.read(instructions),
            server.sh(&format!("ls -A {skills}; git config user.name"))
        ],
        ["mine", "mine", "SKILL.md\nTest\n"]
    );
    assert_has(server.read("~/.config/systemd/user/tote.service"), ".local/bin/tote\" daemon run");
    laptop.tote("machine setup cloud");
}

#[test]
fn two_commands_move_a_claude_conversation_to_a_bare_server() {
    two_commands_get_it_running_on_a_bare_server("claude", "~/.claude/CLAUDE.md");
}

#[test]
fn two_commands_move_a_codex_conversation_to_a_bare_server() {
    two_commands_get_it_running_on_a_bare_server("codex", "~/.codex/AGENTS.md");
}

#[test]
fn setup_goes_through_dotfile_links_and_keeps_the_servers_own_files_and_identity() {
    let model = Model::start();
    let (laptop, mut server) = (
        with_agent("laptop", "codex", &model),
        with_agent("server", "codex", &model).with_only(&["codex"]),
    );
    let sshd = Sshd::serving_a_new_user(&mut server);
    laptop.write("~/.dotfiles/AGENTS.md", "mine");
    laptop.write("~/.dotfiles/deploy/SKILL.md", "mine");
    laptop.sh("cd ~/.codex; mkdir skills; ln -s ~/.dotfiles/AGENTS.md; ln -s ~/.dotfiles/deploy \
             skills");
    converse(&laptop, "codex", "plum");
    server.sh("cd; mkdir dots; ln -s dots .codex; echo its own > dots/AGENTS.md
        git config -f id user.email bot@example.com; git config --global include.path ~/id");

    laptop.sh(&format!("cp {} config", sshd.client_config.display()));
    laptop.tote("machine add cloud --yes far -- -F config");
    assert_eq!(
        server.sh("cd ~/dots; cat AGENTS.md skills/deploy/SKILL.md; git config user.email"),
        "its own\nminebot@example.com\n"
    );
}

#[test]
fn the_newest_a_given_or_a_picked_conversation_is_adopted_once() {
    let model = Model::start();
    let laptop = with_agent("laptop", "pi", &model);
    laptop.fails(4, "adopt");
    ["plum", "fig", "pear"].iter().for_each(|word| converse(&laptop, "pi", word));

    let newest = laptop.tote("adopt --name c");
    assert_eq!(newest["model"], "local/local");
    laptop.ask("c", "say: again");
    assert_has(&model.turns_with("say: again")[0].body, "Remember pear");
    assert_has(laptop.fails(2, &format!("adopt {}", newest["sessionId"])), "already the chat c");
    laptop.tote("close c");

    let picker = laptop.terminal((120, 10), "tote adopt --pick --agent pi");
    let fig = picker.await_text("Which one?").split_whitespace().nth(3).unwrap().to_owned();
    picker.press("2 Enter");
    picker.await_text("Adopted \"Remember plum");
    assert_has(laptop.run(&format!("adopt {fig}")).stdout, "Adopted \"Remember fig");
}

#[test]
fn the_users_own_conversation_comes_before_one_that_tote_left() {
    for agent in ["claude", "codex", "pi"] {
        let model = Model::start();
        let laptop = with_agent("laptop", agent, &model);
        converse(&laptop, agent, "plum");
        laptop.tote(&format!("run --agent {agent} 'say: throwaway'"));
        assert_has(laptop.run("adopt --to clodu").stderr, "nothing was adopted");
        assert_has(laptop.run("adopt").stdout, "Adopted \"Remember plum");
    }
}

#[test]
fn a_slash_command_and_a_prompt_with_an_image_are_prompts() {
    let model = Model::start();
    let mut laptop = with_agent("laptop", "claude", &model);
    laptop.install("codex", &model);
    laptop.write(".claude/commands/fix.md", "say: fixed $ARGUMENTS");
    laptop.sh("claude --model sonnet -p '/fix 123'; tote adopt --name c");
    assert_eq!(laptop.log("c").field("queued", "text"), ["/fix 123"]);
    assert_eq!(laptop.ask("c", "say: again"), "again");
    assert_eq!(laptop.log("c").field("warning", "text"), [""; 0]);

    laptop.sh(&format!("echo {PNG} | base64 -d > shot.png"));
    laptop.sh("codex exec --skip-git-repo-check 'say: seen' -i shot.png; tote adopt --name d");
    assert_eq!(laptop.log("d").field("queued", "text"), ["say: seen"]);
}

/// The entries are as Claude Code writes them for `/rewind` and `/model`.
#[test]
fn a_rewound_turn_and_a_model_that_was_left_stay_behind() {
    let model = Model::start();
    let laptop = with_agent("laptop", "claude", &model);
    converse(&laptop, "claude", "plum");
    let file = laptop.sh("printf %s ~/.claude/projects/*/*.jsonl");
    let mut session = laptop.read(&file);
    let mut ids =
        session.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["uuid"].take());
    let last = ids.rfind(Value::is_string).unwrap();
    for (id, parent, text) in [
        ("a", last.clone(), "undone"),
        ("b", last, "kept"),
        ("c", json!("b"), "[Request interrupted by user]"),
        ("d", json!("c"), "<local-command-stdout>Set model to `Opus`</local-command-stdout>"),
    ] {
        let entry =
            json!({"type": "user", "uuid": id, "parentUuid": parent, "message": {"content": text}});
        session += &format!("{entry}\n");
    }
    laptop.write(&file, session);
    assert_eq!(laptop.tote("adopt --name c")["model"], Value::Null);
    assert_eq!(laptop.log("c").field("queued", "text"), ["Remember plum.\nsay: noted", "kept"]);
}

fn it_waits_for_the_original_to_quit_and_its_turn_goes_on_there(agent: &str, program: &str) {
    let model = Model::start();
    // An agent has other tools over ACP than in its own UI.
    model.allow_edits();
    let (laptop, server) =
        (with_agent("laptop", agent, &model), with_agent("server", agent, &model));
    std::fs::remove_dir(&server.project).unwrap();
    laptop.trust_project(agent);
    laptop.add_machine("cloud", &server.link_command());
    laptop.write("work.sh", WORK);
    let original = laptop.terminal((100, 30), &format!("{program} 'run: sh work.sh'"));
    until("the tool to run", || !laptop.read("edit.txt").is_empty());

    let adopting = laptop.spawn("adopt --to cloud --policy all 2> ~/said");
    until("the request to quit", || laptop.read("~/said").contains("Quit it"));
    assert_has(server.sh("find ~/.tote/folders -name edit.txt"), "edit.txt");
    assert_eq!(laptop.tote("ls"), json!([]));
    original.tmux(&["kill-server"]);
    assert_eq!(Run::of(adopting).code, 0, "{}", laptop.read("~/said"));

    assert_eq!(laptop.tote("wait project")["machine"], "cloud");
    assert_has(server.read("found.txt"), "found before-the-cut");
    assert_eq!(laptop.log("project").field("auto_resume_scheduled", "reason"), ["adopted"]);
}

#[test]
fn a_running_claude_is_waited_for() {
    it_waits_for_the_original_to_quit_and_its_turn_goes_on_there(
        "claude",
        "claude --allowedTools=Bash",
    );
}

#[test]
fn a_running_codex_is_waited_for() {
    it_waits_for_the_original_to_quit_and_its_turn_goes_on_there("codex", "codex --no-daemon");
}

#[test]
fn a_running_pi_is_waited_for() {
    it_waits_for_the_original_to_quit_and_its_turn_goes_on_there("pi", "pi");
}
