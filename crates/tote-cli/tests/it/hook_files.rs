//! SAME-RULES, IGNORED-STAYS and SECRETS-STAY, for the files that a hook reads or only names.

use serde_json::json;
use tote_testkit::{Machine, Model};

use crate::assert_has;
use crate::real_agents::pair_with;
use crate::rules::hook;

const PASSWORD: &str = "Xk29fjq8Lm3z";

fn add_script(machine: &Machine, path: &str, text: &str) {
    machine.write(path, text);
    machine.sh(&format!("chmod +x {path}"));
}

/// Each command gets the tool call on its standard input.
fn set_hooks(machine: &Machine, commands: &[&str]) {
    let groups: Vec<_> =
        commands.iter().map(|command| hook(command)["PreToolUse"][0].take()).collect();
    machine.write("~/.claude/settings.json", json!({"hooks": {"PreToolUse": groups}}).to_string());
}

#[test]
fn a_hook_has_the_files_beside_it_that_it_reads_and_needs_none_that_it_protects() {
    let model = Model::start();
    let (laptop, server) = pair_with("claude", &model);
    laptop.sh(&format!(
        "printf '.env\nprivate.csv\n' > .gitignore; echo {PASSWORD} | tee .env private.csv"
    ));
    add_script(
        &laptop,
        "~/bin/words.sh",
        r#"#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
if grep -qf "$(dirname "$0")/first.txt" -f "$here/../lists/second.txt"; then exit 2; fi"#,
    );
    laptop.write("~/bin/first.txt", "quince\n");
    laptop.write("~/lists/second.txt", "medlar\n");
    laptop.write("~/bin/unrelated.sh", PASSWORD);
    laptop.write(
        "~/bin/guard.cjs",
        r#"const call = require("fs").readFileSync(0, "utf8");
const guarded = ["../.docker/config.json", require("./patterns.cjs")];
process.exit(guarded.some((word) => call.includes(word)) ? 2 : 0);"#,
    );
    laptop.write("~/.docker/config.json", PASSWORD);
    laptop.write("~/bin/patterns.cjs", "module.exports = 'sloe';");
    add_script(
        &laptop,
        "~/bin/protect.sh",
        r#"#!/bin/sh
secrets="$CLAUDE_PROJECT_DIR/.env"
if grep -qF -e "$secrets" -e "$CLAUDE_PROJECT_DIR/private.csv"; then exit 2; fi"#,
    );
    set_hooks(&laptop, &["~/bin/words.sh", "node ~/bin/guard.cjs", "~/bin/protect.sh"]);

    laptop.sh("tote new c --agent claude --policy all; tote move c cloud");
    laptop.ask("c", "run: touch quince\nrun: touch medlar\nrun: touch sloe\nrun: touch plum");
    assert_eq!(server.sh(&format!("ls; grep -rl {PASSWORD} ~ || true")), "a\nplum\n");
}

#[test]
fn what_a_hook_reads_stays_if_it_is_ignored_or_sets_a_key_and_then_so_does_the_chat() {
    let model = Model::start();
    let (laptop, server) = pair_with("claude", &model);
    std::fs::create_dir(&server.project).unwrap();
    laptop.sh("echo local/ > .gitignore; tote new c --agent claude --policy all");
    laptop.write("local/names.sh", "FORBIDDEN=quince");
    laptop.write("~/bin/database.sh", format!("export DB_PASSWORD={PASSWORD}"));
    let guard_reading = |file: &str| {
        let script = format!("#!/bin/sh\n. \"{file}\"\nif grep -q \"$FORBIDDEN\"; then exit 2; fi");
        add_script(&laptop, "scripts/guard", &script);
    };
    set_hooks(&laptop, &["$CLAUDE_PROJECT_DIR/scripts/guard"]);

    guard_reading("$HOME/bin/database.sh");
    assert_has(&laptop.fails(1, "move c cloud")["message"], "database.sh, which your PreToolUse");
    for file in ["$CLAUDE_PROJECT_DIR/local/names.sh", "${0%/*}/../local/names.sh"] {
        guard_reading(file);
        assert_has(&laptop.fails(1, "move c cloud")["hint"], "--include 'local/names.sh'");
    }
    assert_eq!(server.sh(&format!("grep -rle {PASSWORD} -e quince ~ || true")), "");

    laptop.tote("move c cloud --include local/names.sh");
    laptop.ask("c", "run: touch quince\nrun: touch plum");
    assert_eq!(server.sh("ls"), "a\nlocal\nplum\nscripts\n");
}
