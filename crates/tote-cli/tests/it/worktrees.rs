//! A chat is where its agent really works, and that checkout is what travels.

use serde_json::json;
use tote_testkit::{Model, until};

use crate::real_agents::{call, pair_with};
use crate::{assert_has, pair, text};

const FEAT: &str = ".claude/worktrees/feat";

fn the_worktree_that_claude_code_enters_travels_without_its_siblings(host: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with("claude", &model);
    laptop.sh("git worktree add -q .claude/worktrees/other; touch .claude/worktrees/other/theirs \
               main-only");
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    laptop.ask(
        "c",
        &(call("EnterWorktree", json!({"name": "feat"}))
            + "run: echo loose > a; mkdir sub; cd sub"),
    );

    assert_eq!(laptop.tote("ls")[0]["cwd"], json!(laptop.path(FEAT)));
    assert_eq!(laptop.tote("show .")["name"], "c");
    assert_has(laptop.sh(&format!("cd {FEAT}; tote show .")), FEAT);
    assert_eq!(laptop.tote("move . cloud")["cwd"], json!(server.path(FEAT)));
    assert_eq!(server.sh("find ~/project -name theirs -o -name main-only"), "");
    laptop.ask("c", "run: git commit -qam far");

    laptop.tote("move c here");
    laptop.ask("c", "run: git commit -q --allow-empty -m near");
    let logs =
        "git log --format=%s worktree-feat; git show worktree-feat:a; git log --format=%s main";
    assert_eq!(laptop.sh(logs), "near\nfar\nfirst\nloose\nfirst\n");
}

fn a_worktree_that_is_entered_there_comes_home_as_a_worktree(host: &str) {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    laptop.tote("move c cloud");
    let enter = call("EnterWorktree", json!({"name": "feat"}));
    laptop.ask(
        "c",
        &format!("run: touch before\n{enter}run: echo far > a; git commit -qam far; touch loose"),
    );
    laptop.sh("git commit -q --allow-empty -m meanwhile");

    let back = laptop.tote("move c here");
    assert_eq!(back["cwd"], json!(laptop.path(FEAT)));
    assert_has(&back["warnings"], &format!("on {}: before", laptop.sh("uname -n").trim()));
    assert_eq!(
        laptop.sh("git branch --show-current; git log -1 --format=%s worktree-feat; cat a"),
        "main\nfar\na\n"
    );
    laptop.ask("c", "run: git status --short --branch > ~/status");
    assert_eq!(laptop.read("~/status"), "## worktree-feat\n?? loose\n");
    laptop.tote("move c cloud");
}

for_each_host!(
    the_worktree_that_claude_code_enters_travels_without_its_siblings,
    a_worktree_that_is_entered_there_comes_home_as_a_worktree
);

#[test]
fn leaving_a_worktree_or_losing_it_puts_the_chat_back() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote("new c --agent claude --policy all");
    let enter = call("EnterWorktree", json!({"name": "feat"}));
    laptop.ask("c", &(enter.clone() + &call("ExitWorktree", json!({"action": "remove"}))));
    assert_eq!(laptop.tote("show c")["cwd"], json!(laptop.project));

    laptop.ask("c", &enter);
    laptop.tote("close c");
    laptop.sh(&format!("git worktree remove -ff {FEAT}"));
    assert_has(&laptop.tote("send c 'run: pwd > ~/where'")["warnings"], "is gone");
    assert_eq!(laptop.read("~/where").trim(), laptop.project.to_str().unwrap());
}

#[test]
fn a_conversation_that_went_into_a_worktree_is_adopted_there_from_either_folder() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.write("prompt", call("EnterWorktree", json!({"name": "feat"})) + "say: entered");
    laptop.sh("claude -p --allowedTools EnterWorktree < prompt");
    for folder in [".", FEAT] {
        laptop.sh(&format!("cd {folder}; tote adopt --name c"));
        assert_eq!(laptop.tote("show c")["cwd"], json!(laptop.path(FEAT)));
        laptop.tote("rm c");
    }
}

#[test]
fn a_worktree_in_codexs_own_store_lands_beside_its_repository() {
    let model = Model::start();
    let (laptop, server) = pair_with("codex", &model);
    let own =
        laptop.terminal((100, 30), "tote codex -s workspace-write --worktree 'run: touch mine'");
    own.await_text("Ctrl-\\ detaches");
    laptop.await_record("project", json!({"kind": "turn_ended"}));
    until("the worktree", || text(&laptop.tote("show project")["cwd"]).contains("/.codex/"));

    let far = laptop.tote("move project cloud")["cwd"].take();
    assert!(text(&far).starts_with(&format!("{}-", server.project.display())), "{far}");
    assert!(std::path::Path::new(text(&far)).join("mine").exists());
    assert_has(&laptop.tote("move project here")["cwd"], "/.codex/");
}

#[test]
fn a_subagents_ignored_worktree_travels_without_its_siblings() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; echo .claude/worktrees/ > .gitignore; git add .; git commit -qm first");
    laptop.sh("for name in agent-1 feat; do git worktree add -q .claude/worktrees/$name; done; \
               touch .claude/worktrees/agent-1/work");
    laptop.tote("move c cloud");
    assert_eq!(
        server.sh("cd .claude/worktrees; ls; git -C agent-1 status --short"),
        "agent-1\n?? work\n"
    );

    laptop.tote("new d --cwd .claude/worktrees/feat");
    assert_has(&laptop.tote("move d cloud --dry-run")["warnings"], "only their commits travel");
}
