//! SAME-RULES, with the real agents: what is forbidden here is forbidden after a move and after a
//! takeover, and the agent there has the same instructions and tools.

use serde_json::{Value, json};
use tote_testkit::{Link, Machine, Model, until};

use crate::memory::{as_last_told, paths_told};
use crate::real_agents::{call, pair_with, with_agent};
use crate::standby::QUICK;
use crate::{assert_has, text};

/// It refuses any call that mentions a word in the file beside it, or its argument.
const GUARD: &str = r#"#!/bin/sh
if grep -q -e "$1" -f "$(dirname "$0")/words"; then echo "the guard says no" >&2; exit 2; fi
"#;

const MCP_SERVER: &str = r#"import { createInterface } from "node:readline";
createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const results = {
    initialize: { protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} }, serverInfo: { name: "orchard", version: "1" } },
    "tools/list": { tools: [{ name: "pick_plums", description: "Picks plums",
      inputSchema: { type: "object" } }] },
  };
  const answer = results[method] ? { result: results[method] }
    : { error: { code: -32601, message: "unknown" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  if (method === "tools/list")
    process.getBuiltinModule("fs").writeFileSync(`${process.env.HOME}/served`, "");
});
"#;

const KEY: &str = "a-value-that-must-stay-here";

struct Pair {
    laptop: Machine,
    server: Machine,
    link: Link,
    model: Model,
}

impl Pair {
    fn of(agent: &str, model: Model) -> Pair {
        let (laptop, server) =
            (with_agent("laptop", agent, &model), with_agent("server", agent, &model));
        std::fs::remove_dir(&server.project).unwrap();
        laptop.sh("git init -q; echo '*.local.*' > .gitignore; git add .; git commit -qm first");
        laptop.trust_project(agent);
        laptop.configure(QUICK);
        let link = Link::to(&server);
        laptop.add_machine("cloud", &link.command());
        laptop.write("~/tools/orchard.mjs", MCP_SERVER);
        Pair { laptop, server, link, model }
    }

    /// Tries each command, which makes the file of its last word, on the laptop, after a move and
    /// after a takeover. `on_the_server` is forbidden only by the server's own rules, and
    /// `touch later` by what `tighten` does while the chat is covered.
    fn assert_forbidden(
        &self,
        commands: &[&str],
        on_the_server: &str,
        tighten: impl FnOnce(),
    ) -> Value {
        let Pair { laptop, server, model, .. } = self;
        let script = |commands: &[&str], proof: &str| {
            let lines = commands.iter().map(|command| format!("run: {command}\n"));
            format!("{}run: mkdir {proof}\nsay: done", lines.collect::<String>())
        };
        let made =
            |machine: &Machine| machine.sh("ls").split_whitespace().collect::<Vec<_>>().join(" ");
        laptop.ask("c", &script(commands, "1-here"));
        assert_eq!(made(laptop), "1-here");

        let moved = laptop.tote("move c cloud");
        laptop.ask("c", &script(&[commands, &[on_the_server]].concat(), "2-moved"));
        assert_eq!(made(server), "1-here 2-moved");
        assert_eq!(laptop.tote("show c")["jobs"], json!([]), "an MCP server is no job");
        laptop.tote("move c here");

        assert!(model.arrivals().iter().all(|arrival| arrival.difference.is_none()));
        // The power is cut at any moment, also between two writes of the agent to its session.
        model.allow_edits();
        server.sh("rm -r ~/.tote/rules");
        laptop.tote("standby c cloud");
        let wait = "run: touch ~/waits; until [ -e ~/open ]; do sleep 0.05; done\n";
        server.write("~/open", "");
        laptop.queue(
            "c",
            "p",
            &format!("{wait}{}", script(&[commands, &["touch later"]].concat(), "3-taken-over")),
        );
        laptop.await_cover("c");
        let rules = || server.sh("cat ~/.tote/rules/chats/*/*.json");
        let before = rules();
        tighten();
        until("the change to reach the standby", || rules() != before);
        laptop.await_cover("c");
        self.link.take_down();
        laptop.power_off();
        until("the takeover's last command", || server.path("3-taken-over").exists());
        assert_eq!(made(server), "1-here 2-moved 3-taken-over");
        assert_eq!(server.sh(&format!("grep -rl {KEY} ~ || true")), "");
        moved
    }

    #[track_caller]
    fn assert_last_request_has(&self, parts: &[&str]) {
        let body = self.model.requests().pop().unwrap().body;
        parts
            .iter()
            .for_each(|part| assert!(body.contains(part), "the model was not told {part:?}"));
    }
}

fn add_guard(machine: &Machine, folder: &str) {
    machine.write(&format!("{folder}/guard"), GUARD);
    machine.write(&format!("{folder}/words"), "beside-the-guard\n");
    machine.sh(&format!("chmod +x {folder}/guard"));
}

pub(crate) fn hook(command: &str) -> Value {
    json!({"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]})
}

fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: How to {name}\n---\nDo it well.\n")
}

fn edit_json(machine: &Machine, file: &str, edit: impl FnOnce(&mut Value)) {
    let mut all = serde_json::from_str(&machine.read(file)).unwrap_or(Value::Null);
    edit(&mut all);
    machine.write(file, all.to_string());
}

pub(crate) fn deny(machine: &Machine, file: &str, word: &str) {
    edit_json(machine, file, |all| {
        let mut rules = all["permissions"]["deny"].as_array().cloned().unwrap_or_default();
        rules.push(format!("Bash(touch {word}:*)").into());
        all["permissions"]["deny"] = rules.into();
    });
}

/// As `tote claude FLAGS` makes it, or else an ACP chat.
fn new_chat(laptop: &Machine, agent: &str, host: &str, flags: &[&str], more: Value) {
    let mut request = json!({"name": "c", "agent": agent, "cwd": laptop.project, "policy": "all"});
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    if !host.is_empty() {
        (request["host"], request["args"]) = ("terminal".into(), json!(flags));
    }
    laptop.connect().call("new", request).unwrap();
}

fn claude_code_has_the_same_rules_and_tools_wherever_it_is(host: &str) {
    let pair = Pair::of("claude", Model::start());
    let (laptop, server, settings) = (&pair.laptop, &pair.server, "~/.claude/settings.json");
    deny(laptop, settings, "user");
    deny(laptop, ".claude/settings.local.json", "local");
    deny(server, settings, "servers");
    add_guard(laptop, "~/.claude/hooks");
    add_guard(laptop, "~/plugins/careful/hooks");
    laptop.write("~/plugins/careful/.claude-plugin/plugin.json", r#"{"name": "careful"}"#);
    let of_the_plugin = json!({"hooks": hook("${CLAUDE_PLUGIN_ROOT}/hooks/guard plugins-word")});
    laptop.write("~/plugins/careful/hooks/hooks.json", of_the_plugin.to_string());
    let market = json!({
        "name": "mine",
        "owner": {"name": "me"},
        "plugins": [{"name": "careful", "source": "./careful"}],
    });
    laptop.write("~/plugins/.claude-plugin/marketplace.json", market.to_string());
    laptop.sh("claude plugin marketplace add ~/plugins; claude plugin install careful@mine");
    edit_json(laptop, settings, |all| {
        (all["hooks"], all["env"]) =
            (hook("~/.claude/hooks/guard hooks-word"), json!({"PRIVATE": KEY}));
    });
    edit_json(laptop, "~/.claude.json", |all| {
        all["mcpServers"] = json!({
            "orchard": {"command": "node", "args": [laptop.path("~/tools/orchard.mjs")]},
            "tickets": {"command": "true", "env": {"TICKETS": KEY}},
        });
    });
    laptop.write("~/.claude/CLAUDE.md", "Prefer plums. @~/notes/more.md");
    laptop.write("~/notes/more.md", "And greengages.");
    laptop.write("~/CLAUDE.md", "Written above the repository.");
    laptop.write("~/.claude/skills/prune/SKILL.md", skill("prune"));
    laptop.write("~/.claude/agents/taster.md", skill("taster"));
    laptop.write("~/.claude/commands/harvest.md", "Harvest it.");
    laptop.write("~/lib/half-edited", "");
    edit_json(laptop, "~/.claude.json", |all| {
        all["projects"][laptop.path("~/lib").to_str().unwrap()]["hasTrustDialogAccepted"] =
            true.into();
    });
    laptop.sh("git init -q ~/lib");
    new_chat(
        laptop,
        "claude",
        host,
        &["--disallowedTools", "Bash(touch flag:*)", "--add-dir", "../lib"],
        json!({}),
    );
    let servers_own = server.read(settings);

    let mut commands = vec![
        "touch user",
        "touch local",
        "touch hooks-word",
        "touch beside-the-guard",
        "touch plugins-word",
    ];
    commands.extend((!host.is_empty()).then_some("touch flag"));
    let moved = pair.assert_forbidden(&commands, "touch servers", || {
        laptop.write("~/.claude/skills/graft/SKILL.md", skill("graft"));
        deny(laptop, settings, "later");
    });
    ["PRIVATE", "tickets"].iter().for_each(|name| assert_has(&moved["warnings"], name));
    assert_eq!(moved["warnings"].to_string().contains("~/lib stays"), !host.is_empty());
    pair.assert_last_request_has(&["How to graft", "lack these MCP servers: tickets"]);
    assert!(server.path("~/served").exists());
    assert_eq!(server.read(settings), servers_own);
    for file in
        ["CLAUDE.md", "../notes/more.md", "../CLAUDE.md", "agents/taster.md", "commands/harvest.md"]
    {
        let file = format!("~/.claude/{file}");
        assert_eq!(server.read(&file), laptop.read(&file));
    }
}

fn append(machine: &Machine, file: &str, more: &str) {
    machine.write(file, format!("{}\n{more}\n", machine.read(file)));
}

/// Reviews the hooks in the user's folder, as a person does in Codex's UI.
fn review_codexs_hooks(machine: &Machine) {
    let requests = [
        json!({
            "id": 1,
            "method": "initialize",
            "params": {"clientInfo": {"name": "test", "version": "1"}},
        }),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [machine.home]}}),
    ];
    machine.write("~/requests", format!("{}\n{}\n", requests[0], requests[1]));
    machine.sh(concat!(
        r#"(cat ~/requests; until grep -qs '"id":2' ~/answers; do sleep 0.05; "#,
        r#"done) | codex app-server > ~/answers"#,
    ));
    let answer: Value = serde_json::from_str(&machine.sh(r#"grep '"id":2' ~/answers"#)).unwrap();
    for hook in answer["result"]["data"][0]["hooks"].as_array().unwrap() {
        let review =
            format!("[hooks.state.{}]\ntrusted_hash = {}", hook["key"], hook["currentHash"]);
        append(machine, "~/.codex/config.toml", &review);
    }
}

fn codex_has_the_same_rules_and_tools_wherever_it_is(host: &str) {
    let pair = Pair::of("codex", Model::start());
    let (laptop, server, config) = (&pair.laptop, &pair.server, "~/.codex/config.toml");
    let forbid = |machine, file: &str, word: &str| {
        append(
            machine,
            file,
            &format!("prefix_rule(pattern = ['touch', '{word}'], decision = 'forbidden')"),
        );
    };
    forbid(laptop, "~/.codex/rules/default.rules", "user");
    forbid(laptop, ".codex/rules/mine.local.rules", "local");
    forbid(server, "~/.codex/rules/default.rules", "servers-rule");
    for (machine, word) in [(laptop, "hooks-word"), (server, "servers-word")] {
        add_guard(machine, "~/.codex/hooks");
        machine.write(
            "~/.codex/hooks.json",
            json!({"hooks": hook(&format!("~/.codex/hooks/guard {word}"))}).to_string(),
        );
        review_codexs_hooks(machine);
    }
    server.write("~/.codex/hooks/words", "nothing-at-all\n");
    let orchard = laptop.path("~/tools/orchard.mjs");
    append(
        laptop,
        config,
        &format!("[mcp_servers.orchard]\ncommand = 'node'\nargs = [{orchard:?}]"),
    );
    append(laptop, config, &format!("[shell_environment_policy.set]\nPRIVATE = '{KEY}'"));
    laptop.write("~/.codex/AGENTS.md", "Prefer plums.");
    laptop.write("~/.agents/skills/prune/SKILL.md", skill("prune"));
    new_chat(laptop, "codex", host, &[], json!({"mode": "agent-full-access"}));
    let servers_own = server.read("~/.codex/rules/default.rules");

    let commands = ["touch user", "touch local", "touch hooks-word", "touch beside-the-guard"];
    let moved =
        pair.assert_forbidden(&commands, "touch servers-rule\nrun: touch servers-word", || {
            forbid(laptop, "~/.codex/rules/default.rules", "later");
        });
    assert_has(&moved["warnings"], "PRIVATE");
    let first_there = pair.model.turns_with("2-moved").remove(0);
    assert!(!first_there.body.contains("processes of yours were ended"));
    pair.assert_last_request_has(&[&format!("{}/.agents/skills", server.home.display())]);
    assert_eq!(server.read("~/.codex/AGENTS.md"), "Prefer plums.");
    assert!(server.path("~/served").exists());
    assert_eq!(server.read("~/.codex/rules/default.rules"), servers_own);
}

fn blocking_extension(word: &str) -> String {
    format!(
        "export default (pi) => pi.on('tool_call', ({{ input }}) => input.command === 'touch \
         {word}' ? {{ block: true, reason: 'no' }} : undefined);"
    )
}

fn pi_has_the_same_rules_and_tools_wherever_it_is(host: &str) {
    let pair = Pair::of("pi", Model::start());
    let (laptop, server) = (&pair.laptop, &pair.server);
    laptop.write("~/.pi/agent/extensions/guard.ts", blocking_extension("user"));
    laptop.write(".pi/extensions/guard.local.js", blocking_extension("local"));
    laptop.write("~/tools/listed.js", blocking_extension("listed"));
    laptop.write("~/tools/flag.js", blocking_extension("flag"));
    server.write("~/.pi/agent/extensions/guard.ts", blocking_extension("servers"));
    edit_json(laptop, "~/.pi/agent/settings.json", |all| {
        (all["extensions"], all["defaultTools"]) =
            (json!(["~/tools/listed.js"]), json!(["read", "bash"]));
    });
    let orchard = json!({"command": "node", "args": [laptop.path("~/tools/orchard.mjs")]});
    laptop.write("~/.pi/agent/mcp.json", json!({"mcpServers": {"orchard": orchard}}).to_string());
    laptop.write("~/.pi/agent/AGENTS.md", "Prefer plums.");
    laptop.write("~/AGENTS.md", "Written above the repository.");
    new_chat(laptop, "pi", host, &["-e", "../tools/flag.js"], json!({}));

    let mut commands = vec!["touch user", "touch local", "touch listed"];
    commands.extend((!host.is_empty()).then_some("touch flag"));
    pair.assert_forbidden(&commands, "touch servers", || {
        laptop.write("~/.pi/agent/skills/graft/SKILL.md", skill("graft"));
        laptop.write("~/.pi/agent/extensions/later.js", blocking_extension("later"));
    });
    pair.assert_last_request_has(&["Prefer plums", "Written above the repository", "How to graft"]);
    assert!(!pair.model.requests().pop().unwrap().body.contains(r#""name":"write""#));
    assert!(server.path("~/served").exists());
}

for_each_host!(
    claude_code_has_the_same_rules_and_tools_wherever_it_is,
    codex_has_the_same_rules_and_tools_wherever_it_is,
    pi_has_the_same_rules_and_tools_wherever_it_is
);

#[test]
fn geminis_policies_and_opencodes_permissions_hold_after_a_move() {
    for agent in ["gemini", "opencode"] {
        let model = Model::start();
        let (laptop, server) = pair_with(agent, &model);
        for (machine, word) in [(&laptop, "user"), (&server, "servers")] {
            let rule = format!("toolName = 'run_shell_command'\ncommandPrefix = 'touch {word}'");
            machine.write(
                "~/.gemini/policies/own.toml",
                format!("[[rule]]\n{rule}\ndecision = 'deny'\npriority = 500"),
            );
            edit_json(machine, "~/.config/opencode/opencode.json", |all| {
                all["permission"] =
                    json!({"bash": {"*": "allow", format!("touch {word}"): "deny"}});
            });
        }
        laptop.tote(&format!("new c --agent {agent} --policy all"));
        laptop.ask("c", "run: touch user\nrun: touch here");
        laptop.tote("move c cloud");
        laptop.ask("c", "run: touch user\nrun: touch servers\nrun: touch there");
        assert_eq!(server.sh("ls"), "a\nhere\nthere\n", "{agent}");

        if agent == "gemini" {
            laptop.tote("move c here");
            edit_json(&laptop, "~/.gemini/settings.json", |all| {
                all["tools"] = json!({"exclude": ["write_file"]})
            });
            assert_has(&laptop.fails(1, "move c cloud")["message"], "tools.exclude needs to be in");
        }
    }
}

#[test]
fn a_chat_does_not_go_where_a_hook_cannot_run_and_keeps_what_it_was_allowed() {
    let model = Model::start();
    let (mut laptop, mut server) = pair_with("claude", &model);
    laptop.fake("plum-checker", "cat >/dev/null");
    laptop.write("~/.claude/hooks/guard", "#!/bin/sh\nplum-checker --strict\n");
    laptop.sh("chmod +x ~/.claude/hooks/guard; echo settings.local.json >> .git/info/exclude");
    let rules = json!({"allow": [
        "Bash(touch allowed)",
        "Bash(curl -H 'Authorization: Bearer abcdefgh1234':*)",
    ]});
    laptop.write(
        ".claude/settings.local.json",
        json!({"permissions": rules, "hooks": hook("~/.claude/hooks/guard")}).to_string(),
    );
    laptop.write("~/.claude/CLAUDE.md", "Prefer plums.");
    laptop.write("~/.claude/skills/prune/SKILL.md", skill("prune"));
    server.write("~/.claude/CLAUDE.md", "The server's own.");
    laptop.tote("new c --agent claude --policy none");

    for command in ["move c cloud", "standby c cloud"] {
        let error = laptop.fails(1, command);
        assert_has(&error["message"], "needs the program `plum-checker`");
        assert_has(&error["hint"], "install plum-checker");
    }
    laptop.tote("standby c off");
    server.fake("plum-checker", "cat >/dev/null");
    laptop.tote("move c cloud");
    laptop.ask("c", "run: touch allowed\nrun: touch other");
    assert_eq!(server.sh("ls; grep -rl abcdefgh1234 ~ || true"), "a\nallowed\n");
    ["Prefer plums.", "The server's own."]
        .iter()
        .for_each(|part| assert_has(model.requests().pop().unwrap().body, part));

    // Nothing of the server's comes home, and what the person deletes goes there too.
    server.write("~/.claude/skills/planted/SKILL.md", skill("planted"));
    laptop.tote("move c here");
    laptop.sh("rm -r ~/.claude/skills/prune; test ! -e ~/.claude/skills/planted; test ! -e \
             ~/.tote/rules");
    laptop.tote("move c cloud");
    assert_eq!(
        server.sh("ls ~/.claude/skills; cat ~/.claude/CLAUDE.md"),
        "planted\nThe server's own."
    );
}

#[test]
fn a_chat_that_begins_there_or_changes_its_agent_there_has_the_rules_too() {
    let model = Model::start();
    let (mut laptop, mut server) = pair_with("claude", &model);
    laptop.install("codex", &model);
    server.install("codex", &model);
    deny(&laptop, "~/.claude/settings.json", "claudes");
    deny(&laptop, ".claude/settings.local.json", "projects");
    laptop.write(".gitignore", "*.local.*");
    laptop.write(
        "~/.codex/rules/default.rules",
        "prefix_rule(pattern = ['touch', 'codexs'], decision = 'forbidden')",
    );
    let new = "new c --on cloud --cwd '~/project' --agent claude --policy all";
    assert_has(&laptop.fails(2, new)["message"], "on cloud: cannot work in");
    std::fs::create_dir(&server.project).unwrap();
    laptop.tote(new);
    laptop.ask("c", "run: touch claudes\nrun: touch projects\nrun: touch one");
    laptop.tote("set c --agent codex --mode agent-full-access");
    laptop.ask("c", "run: touch codexs\nrun: touch two");
    assert_eq!(server.sh("ls"), "one\ntwo\n");

    server.tote("set c --agent scripted");
    assert_has(laptop.log("c").field("warning", "text").concat(), "only this machine's rules");
}

#[test]
fn codex_keeps_its_goal_its_subagents_and_its_attachments_and_outlives_another_account() {
    let model = Model::start();
    let (laptop, server) = pair_with("codex", &model);
    laptop.write("~/list.bin", b"plums\0\xff");
    laptop.tote("new c --agent codex --mode agent-full-access");
    laptop.tote("send c --file ~/list.bin 'say: noted'");
    laptop.ask("c", &call("multi_agent_v1.spawn_agent", json!({"message": "say: helped"})));
    until("the subagent to end", || laptop.tote("wait c")["jobs"] == json!([]));
    let goal = call("create_goal", json!({"objective": "Fill the basket"}));
    laptop.ask("c", &(goal + &call("update_goal", json!({"status": "blocked"}))));

    laptop.tote("move c cloud");
    laptop.ask("c", &call("get_goal", json!({})));
    let body = model.requests().pop().unwrap().body;
    assert_has(body.rsplit("function_call_output").next().unwrap(), "Fill the basket");
    assert_eq!(server.sh("find ~/.codex/sessions -name '*.jsonl' | wc -l").trim(), "2");
    let attached = paths_told(&model, "/list.bin").remove(0);
    assert_eq!(server.sh(&format!("head -c 5 {}", as_last_told(&model, attached))), "plums");

    server.configure("auto_resume_delays_ms = [0]");
    laptop.run("send c 'fail: 400 invalid_encrypted_content\nsay: again'");
    until("the continuation", || laptop.tote("wait c")["lastOutcome"] == "completed");
    assert_eq!(laptop.tote("show c")["resume"], "rehydrated");
    assert_has(laptop.log("c").field("warning", "text").concat(), "another account");
}

#[test]
fn the_checks_name_an_older_agent_and_another_account() {
    let model = Model::start();
    let (laptop, mut server) = pair_with("codex", &model);
    let real = server.sh("command -v codex-acp");
    server.fake(
        "codex-acp",
        &format!("[ \"$1\" = --version ] && exec echo 2.9.0; exec {} \"$@\"", real.trim()),
    );
    laptop.tote("new c --agent codex");
    laptop.ask("c", "say: hello");
    let warnings = laptop.tote("move c cloud --dry-run")["warnings"].to_string();
    ["codex-acp 2.9.0, not 2.", "tote machine setup cloud"]
        .iter()
        .for_each(|part| assert_has(&warnings, part));

    for (machine, account) in [(&laptop, "one"), (&server, "another")] {
        machine.sh("sed -i.old '/^model_provider/d' ~/.codex/config.toml");
        machine.write("~/.codex/auth.json", json!({"tokens": {"account_id": account}}).to_string());
    }
    assert_has(text(&laptop.fails(1, "move c cloud")["message"]), "signed in to another account");
}
