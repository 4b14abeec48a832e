//! After a move, every file that a session refers to opens, and the agent has the right past.

use std::path::Path;

use serde_json::json;
use tote_testkit::{Machine, Model, Pane, until};

use crate::real_agents::{call, pair_with, with_agent};
use crate::{assert_has, text};

/// The paths in the model's latest request that have `part` in them.
pub(crate) fn paths_told(model: &Model, part: &str) -> Vec<String> {
    let body = model.requests().pop().unwrap().body;
    let words = body.split(|c: char| !(c.is_alphanumeric() || "/._-".contains(c)));
    let paths: Vec<String> = words
        .filter(|word| word.starts_with('/') && word.contains(part))
        .map(|path| path.trim_end_matches('.').into())
        .collect();
    assert!(!paths.is_empty(), "the model was told of no {part}");
    paths
}

/// Where the latest word of a move says that `path` is now.
pub(crate) fn as_last_told(model: &Model, path: String) -> String {
    let body = model.requests().pop().unwrap().body;
    let lines = body.rsplit("This chat has moved").next().unwrap().split("\\n- ");
    let mut places =
        lines.filter_map(|line| line.split(['\\', '"']).next()?.split_once(" is now "));
    let moved = places.find(|(old, _)| path.starts_with(old));
    moved.map_or(path.clone(), |(old, new)| path.replacen(old, new, 1))
}

#[track_caller]
fn assert_all_open_on(machine: &Machine, model: &Model, part: &str) {
    // The word of a move names only the start of such paths.
    let whole = paths_told(model, part).into_iter().filter(|path| !path.ends_with("tool_"));
    for path in whole.map(|path| as_last_told(model, path)) {
        assert!(Path::new(&path).starts_with(&machine.home) && Path::new(&path).exists(), "{path}");
    }
}

/// Has Claude Code plan and then leave plan mode. Gives the plan's path from the home.
pub(crate) fn write_a_plan(machine: &Machine, model: &Model, chat: &str) -> String {
    machine.ask(chat, &call("EnterPlanMode", json!({})));
    let path = paths_told(model, "/plans/").remove(0);
    let write = call("Write", json!({"file_path": path, "content": "the plan"}));
    machine.ask(chat, &(write + &call("ExitPlanMode", json!({}))));
    Path::new(&path).strip_prefix(&machine.home).unwrap().display().to_string()
}

fn claude_codes_plan_tasks_history_and_results_open_wherever_it_is(host: &str) {
    let model = Model::start();
    let (mut laptop, mut server) =
        (with_agent("laptop", "claude", &model), with_agent("server", "claude", &model));
    for machine in [&mut laptop, &mut server] {
        ["CLAUDE_CODE_ENABLE_TASKS", "CLAUDE_CODE_ENABLE_TODO_TOOLS"]
            .iter()
            .for_each(|name| machine.set_env(name, "1"));
    }
    laptop.trust_project("claude");
    laptop.add_machine("cloud", &server.link_command());
    laptop.tote(&format!("new c --agent claude --policy all {host}"));
    laptop.write("~/.claude/plans/of-another-chat.md", "private");
    let plan = format!("~/{}", write_a_plan(&laptop, &model, "c"));
    let task = call("TaskCreate", json!({"subject": "Pick plums", "description": "All of them"}));
    let job = call("Bash", json!({"command": "echo done", "run_in_background": true}));
    laptop.ask("c", &format!("{task}{job}run: seq 30000"));
    until("the job to end", || laptop.tote("wait c")["jobs"] == json!([]));

    laptop.tote("move c cloud");
    laptop.ask("c", &(call("TaskList", json!({})) + "run: seq 30001"));
    assert_has(&model.requests().pop().unwrap().body, "#1 [pending] Pick plums");
    let parts = ["/plans/", "/tool-results/", ".output"];
    parts.iter().for_each(|part| assert_all_open_on(&server, &model, part));
    let history = "cat ~/.claude/file-history/*/* 2>/dev/null || true";
    assert_eq!(server.sh(history), laptop.sh(history));
    assert_eq!(server.sh("grep -rlx private ~/.claude ~/.tote || true"), "");

    server.write(&plan, "a better plan");
    laptop.tote("move c here");
    laptop.ask("c", "say: home");
    parts.iter().for_each(|part| assert_all_open_on(&laptop, &model, part));
    assert_eq!(laptop.read(&plan), "a better plan");
    assert_eq!(laptop.sh("find ~/.claude -name '*.displaced' -exec cat {} +"), "the plan");
}

fn claude_codes_project_memory_merges_both_ways(host: &str) {
    let model = Model::start();
    let (laptop, server) = pair_with("claude", &model);
    laptop.tote(&format!("new c --agent claude --worktree {host}"));
    laptop.ask("c", "say: hello");
    let folder_told =
        || as_last_told(&model, paths_told(&model, "/memory/").remove(0)).replace("MEMORY.md", "");
    let near = folder_told();
    let write =
        |folder: &str, name: &str, content: &str| laptop.write(&format!("{folder}{name}"), content);
    [("MEMORY.md", "- old\n- stale\n"), ("stale.md", "stale")]
        .iter()
        .for_each(|(name, content)| write(&near, name, content));

    laptop.tote("move c cloud");
    laptop.ask("c", "say: there");
    assert_all_open_on(&server, &model, "/memory/");
    let far = folder_told();
    assert_eq!(server.sh(&format!("cd {far}; cat MEMORY.md; rm stale.md")), "- old\n- stale\n");
    [("MEMORY.md", "- old\n- far\n"), ("far.md", "far")]
        .iter()
        .for_each(|(name, content)| write(&far, name, content));
    [("MEMORY.md", "- old\n- stale\n- near\n"), ("near.md", "near")]
        .iter()
        .for_each(|(name, content)| write(&near, name, content));

    let listing = |folder: &str| format!("cd {folder}; ls *.md; cat MEMORY.md");
    let merged = "MEMORY.md\nfar.md\nnear.md\n- old\n- near\n- far\n";
    laptop.tote("move c here");
    assert_eq!(laptop.sh(&listing(&near)), merged);
    laptop.tote("move c cloud");
    assert_eq!(server.sh(&listing(&far)), merged);
}

for_each_host!(
    claude_codes_plan_tasks_history_and_results_open_wherever_it_is,
    claude_codes_project_memory_merges_both_ways
);

#[test]
fn the_large_results_of_the_other_agents_open_after_a_move() {
    for (agent, part) in [("pi", "/pi-bash-"), ("opencode", "/tool-output/")] {
        let model = Model::start();
        let (laptop, server) = pair_with(agent, &model);
        laptop.tote(&format!("new c --agent {agent} --policy all"));
        laptop.ask("c", "run: seq 30000");
        assert_eq!(laptop.tote("move c cloud")["resume"], "exact");
        laptop.ask("c", "say: there");
        assert_all_open_on(&server, &model, part);
    }
}

/// Goes back to before the last prompt, as a person does who wants to edit it.
fn take_back_the_last_prompt(pane: &Pane) {
    until("the transcript browser", || {
        pane.press("Escape");
        std::thread::sleep(std::time::Duration::from_millis(500));
        pane.screen().contains("rewind")
    });
    pane.press("Enter");
    pane.await_text("reverted");
    pane.press("C-c");
}

#[track_caller]
fn assert_remembers(laptop: &Machine, model: &Model, chat: &str, expected: &[&str]) {
    assert_eq!(laptop.ask(chat, "say: recall"), "recall");
    let body = model.requests().pop().unwrap().body;
    let known = ["plum", "fig", "pear", "lime", "kiwi"]
        .into_iter()
        .filter(|word| body.contains(&format!("Remember {word}")));
    assert_eq!(known.collect::<Vec<_>>(), expected);
    assert_eq!(laptop.tote(&format!("show {chat}"))["resume"], "exact");
}

#[test]
fn codex_goes_on_in_the_branch_of_an_edited_prompt_and_of_a_fork() {
    let model = Model::start();
    let (laptop, server) = pair_with("codex", &model);
    let remember = |word: &str| laptop.ask("c", &format!("Remember {word}.\nsay: noted"));
    laptop.tote("new c --agent codex --terminal");
    remember("plum");
    remember("fig");
    take_back_the_last_prompt(&laptop.pane_of("c"));
    remember("pear");
    laptop.tote("move c cloud");
    assert_remembers(&laptop, &model, "c", &["plum", "pear"]);

    remember("lime");
    take_back_the_last_prompt(&server.pane_of("c"));
    remember("kiwi");
    laptop.tote("move c here");
    assert_remembers(&laptop, &model, "c", &["plum", "pear", "kiwi"]);

    laptop.tote("fork c copy");
    assert_remembers(&laptop, &model, "copy", &["plum", "pear", "kiwi"]);
    let session = laptop.tote("rm copy")["sessionId"].take();
    laptop.tote(&format!("adopt {} --name again", text(&session)));
    let prompts = laptop.log("again").field("queued", "text").concat();
    assert!(
        prompts.contains("plum") && prompts.contains("kiwi") && !prompts.contains("fig"),
        "{prompts}"
    );

    let pane = laptop.pane_of("c");
    pane.submit("/fork");
    pane.await_text("Where should the forked conversation run");
    pane.press("Enter");
    remember("lime");
    server.sh("rm -r ~/.codex/sessions ~/.codex/*.sqlite*");
    laptop.tote("move c cloud");
    assert_remembers(&laptop, &model, "c", &["plum", "pear", "lime", "kiwi"]);
}

#[test]
fn a_rollout_that_codex_has_compressed_is_adopted_and_moves() {
    let model = Model::start();
    let (laptop, _server) = pair_with("codex", &model);
    laptop.sh("codex exec 'Remember plum.'");
    let compress = || {
        let plain = laptop.sh("find ~/.codex/sessions -name '*.jsonl'");
        let packed = zstd::encode_all(&std::fs::read(plain.trim()).unwrap()[..], 3).unwrap();
        laptop.write(&format!("{}.zst", plain.trim()), packed);
        std::fs::remove_file(plain.trim()).unwrap();
    };
    compress();
    laptop.tote("adopt --name c");
    laptop.tote("move c cloud");
    laptop.ask("c", "Remember fig.\nsay: noted");
    laptop.tote("move c here");
    assert_remembers(&laptop, &model, "c", &["plum", "fig"]);
}

fn pi_keeps_its_sessions_where_each_machine_says(host: &str) {
    let model = Model::start();
    let (laptop, mut server) =
        (with_agent("laptop", "pi", &model), with_agent("server", "pi", &model));
    let settings = "~/.pi/agent/settings.json";
    laptop.write(settings, laptop.read(settings).replacen('{', r#"{"sessionDir": "~/kept","#, 1));
    server.set_env("PI_CODING_AGENT_SESSION_DIR", "~/elsewhere");
    laptop.add_machine("cloud", &server.link_command());
    laptop.sh("pi -p 'Remember plum.'");
    laptop.tote(&format!("adopt --name c {host}"));

    laptop.tote("move c cloud");
    laptop.ask("c", "Remember fig.\nsay: noted");
    assert_has(server.sh("cat ~/elsewhere/*.jsonl"), "Remember fig");
    laptop.tote("move c here");
    assert_remembers(&laptop, &model, "c", &["plum", "fig"]);
}

for_each_host!(pi_keeps_its_sessions_where_each_machine_says);

#[test]
fn a_large_session_is_exported_in_parts_and_comes_back_whole() {
    let model = Model::start();
    let (laptop, _server) = pair_with("claude", &model);
    laptop.tote("new c --agent claude");
    laptop.ask("c", "Remember plum.\nsay: noted");
    laptop.tote("close c");
    laptop.sh(concat!(
        r#"printf '{"type":"padding","text":"%s"}\n' $(head -c 13000000 /dev/urandom | base64) "#,
        r#">> $(ls ~/.claude/projects/*/*.jsonl)"#,
    ));
    laptop.tote("export c ~/c.tote");
    assert!(laptop.read("~/c.tote").starts_with(r#"{"toteExport":2,"#));
    laptop.tote("import ~/c.tote --name again");
    laptop.tote("fork c other");
    let paddings = laptop
        .sh("for file in ~/.tote/sessions/*/*/*.jsonl; do grep padding $file | cksum; done | \
             uniq -c");
    assert!(paddings.trim().starts_with("3 "), "{paddings}");
    laptop.ask("again", "say: here");
    assert_eq!(laptop.tote("show again")["resume"], "exact");
}

/// What the manual says of them. No tote takes part.
#[test]
fn some_agents_rewrite_their_system_prompt_when_they_resume_in_another_place() {
    let resumes = [
        (
            "pi",
            "pi --model local/other -p FIRST; cd ~; pi --model local/other --fork \
             ~/.pi/agent/sessions/*/*.jsonl -p NEXT",
        ),
        (
            "opencode",
            "opencode run FIRST; mkdir ~/other; TMPDIR=~/other opencode run --continue NEXT",
        ),
        (
            "gemini",
            "gemini -p FIRST; mkdir ~/other; cp -r ~/.gemini ~/other; GEMINI_CLI_HOME=~/other \
             gemini --resume latest -p NEXT",
        ),
    ];
    for (agent, script) in resumes {
        let model = Model::start();
        model.allow_edits();
        let script = script
            .replace("FIRST", "'Hello.\nsay: hello\n'")
            .replace("NEXT", "'This chat has moved to the machine next door.'");
        with_agent("laptop", agent, &model).sh(&script);
        assert!(model.arrivals()[0].repeated < 1.0, "{agent}");
    }
}
