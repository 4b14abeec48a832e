//! A server from its first sign-in until tote leaves it again.

use tote_testkit::{Model, Sshd, until};

use crate::real_agents::with_agent;
use crate::{assert_has, machine, pair, start_turn};

/// Claude Code itself, but for the sign-in, which only reads a code and then counts as done.
const CLAUDE: &str = r#"[ "$1 $2" = "auth status" ] && exit
[ "$1 $2" = "auth login" ] || exec "$REAL_CLAUDE" "$@"
printf 'Paste code here: '; read -r code; [ "$code" = plum ]"#;

#[test]
fn a_sign_in_over_ssh_reads_its_code_under_bash_and_leaves_no_first_run_question() {
    let model = Model::start();
    let (laptop, mut server) =
        (machine("laptop"), with_agent("server", "claude", &model).with_only(&["claude"]));
    server.set_env("REAL_CLAUDE", server.sh("command -v claude").trim());
    server.fake("claude", CLAUDE);
    server.set_env("SHELL", "/bin/bash");
    server.write(
        "~/.claude.json",
        server.read("~/.claude.json").replace("hasCompletedOnboarding", "unused"),
    );
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));
    let finding = || laptop.run("doctor --on cloud").stdout;
    assert_has(finding(), "first-run questions");

    let login = format!(
        "ssh -t -F {} far '~/.local/bin/tote agent login claude'",
        sshd.client_config.display()
    );
    let log_in = || laptop.terminal((100, 30), &format!("{login}; echo exit $?; sleep 600"));
    let with_key = server.read("~/.profile");
    server.write("~/.profile", format!("{with_key}unset ANTHROPIC_API_KEY\n"));
    let screen = log_in();
    screen.await_text("Paste code here");
    screen.press("plum Enter");
    screen.await_text("exit 0");
    server.write("~/.profile", with_key);
    assert_has(finding(), "starts, and is signed in");
    drop(screen);

    server.write("~/.claude.json", "{}");
    assert_has(finding(), "run `tote agent login claude`");
    log_in().await_screen("the key to serve", |shown| {
        shown.contains("no sign-in") && shown.contains("exit 0")
    });
    assert_has(finding(), "starts, and is signed in");
}

#[test]
fn a_profile_that_ends_in_another_shell_still_gives_the_agent_its_variables() {
    let (laptop, server) = pair();
    server.write("~/.profile", server.read("~/.profile") + "export FRUIT=plum\nexec fish\n");
    laptop.tote("move c cloud");
    laptop.ask("c", "run: echo $FRUIT > ~/fruit");
    assert_eq!(server.read("~/fruit"), "plum\n");
}

#[test]
fn an_uninstall_waits_for_the_last_chat_and_leaves_only_the_persons_own_files() {
    let (laptop, server) = pair();
    laptop.write("file", "mine");
    laptop.tote("move c cloud");
    assert_has(&laptop.fails(1, "uninstall --on cloud --yes")["message"], "these chats: c");
    laptop.sh("tote move c here; tote standby c cloud");
    start_turn(&laptop);
    laptop.await_cover("c");
    laptop.fails(2, "uninstall --on cloud");

    assert_eq!(laptop.tote("uninstall --on cloud --yes")["folders"][0], "~/project");
    assert_eq!(
        server.sh("cd; ls -A .tote .local/bin project"),
        ".local/bin:\n\n.tote:\nconfig.toml\n\nproject:\nfile\n"
    );
    until("its processes to end", || server.processes("").is_empty());
    assert_eq!(laptop.tote("show c")["status"], "running");

    laptop.sh("tote rm c; tote uninstall --yes");
    assert_eq!(laptop.sh("ls -A ~/.tote"), "config.toml\n");
}
