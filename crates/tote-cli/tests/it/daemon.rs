//! The daemon and its machine: starting, the socket, config and environments.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use tote_testkit::{Run, Signal, eventually, is_alive, signal};

use crate::{assert_has, laptop, machine, open_gate, start_turn, text};

#[test]
fn ten_first_commands_start_one_daemon_whatever_its_lock_file_says() {
    let laptop = machine("laptop");
    let mut bystander = laptop.command("sleep").arg("600").spawn().unwrap();
    laptop.write("~/.tote/daemon.lock", bystander.id().to_string());
    laptop.write("~/.tote/tote.sock", "");
    assert_eq!(laptop.tote("daemon status")["running"], false);
    let commands: Vec<_> = (0..10).map(|number| laptop.spawn(&format!("new c{number}"))).collect();
    commands.into_iter().map(Run::of).for_each(|run| assert_eq!(run.code, 0, "{run:?}"));
    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 10);
    assert_eq!(laptop.read("~/.tote/daemon.log").matches("is serving").count(), 1);
    assert_has(laptop.fails(1, "daemon run"), "already running");
    assert!(is_alive(bystander.id().into()));
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
fn the_socket_is_private_and_answers_bad_lines_with_errors() {
    let laptop = laptop();
    let socket = std::fs::metadata(text(&laptop.tote("daemon status")["socket"])).unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o600);
    let mut client = laptop.connect();
    client.send_line("not json");
    assert_eq!(client.answer().unwrap_err()["code"], "usage");
    assert_eq!(client.call("teleport", json!({})).unwrap_err()["code"], "unknown_method");
    assert_eq!(client.call("show", json!({"chat": 7})).unwrap_err()["code"], "usage");
    assert_eq!(client.call("show", json!({"chat": "c"})).unwrap()["name"], "c");
}

#[test]
fn a_person_is_told_when_the_daemon_is_of_another_release() {
    let laptop = laptop();
    let mut old = laptop.connect().call("status", json!({})).unwrap();
    old["version"] = "0.0.1".into();
    laptop.tote("daemon stop");
    let socket = UnixListener::bind(laptop.path("~/.tote/tote.sock")).unwrap();
    let terminal = laptop.terminal((100, 24), "sh -c 'tote ls; cat'");

    socket.set_nonblocking(true).unwrap();
    let (stream, _) = eventually("the command to connect", || socket.accept().ok());
    stream.set_nonblocking(false).unwrap();
    let request: Value =
        serde_json::Deserializer::from_reader(&stream).into_iter().next().unwrap().unwrap();
    writeln!(&stream, "{}", json!({"jsonrpc": "2.0", "id": request["id"], "result": old})).unwrap();
    terminal.await_text("the daemon is tote 0.0.1; `tote daemon restart`");
    std::fs::remove_file(laptop.path("~/.tote/tote.sock")).unwrap();
}

#[test]
fn a_home_too_deep_for_a_socket_path_works() {
    let laptop = machine(&"déep home ".repeat(12).replace(' ', "_"));
    laptop.tote("new c");
    assert_eq!(laptop.ask("c", "say: hello"), "hello");
    let socket = std::path::PathBuf::from(text(&laptop.tote("daemon status")["socket"]));
    laptop.tote("daemon stop");
    std::fs::remove_dir(socket.parent().unwrap()).unwrap();
}

#[test]
fn without_tote_home_the_xdg_folders_are_used_by_agents_too() {
    let mut laptop = machine("laptop");
    laptop.sh("mkdir -p ~/.config/tote; mv ~/.tote/config.toml ~/.config/tote/");
    laptop.set_env("TOTE_HOME", "");
    laptop.tote("new c");
    laptop.ask("c", "run: tote show $TOTE_CHAT --json > seen");
    assert_has(laptop.read("seen"), r#""status":"running""#);
    assert!(laptop.path("~/.local/state/tote/tote.db").exists());
}

#[test]
fn a_config_error_names_its_line_and_spares_the_running_turn() {
    let laptop = laptop();
    start_turn(&laptop);
    laptop.configure("idle_timeot = '1h'");
    assert_has(laptop.fails(2, "ls"), "config.toml, line 2 (`idle_timeot`)");
    open_gate(&laptop);
    laptop.tote("wait c");
    laptop.tote("daemon stop");
    assert_has(laptop.fails(2, "ls"), "config.toml, line 2 (`idle_timeot`)");
}

#[test]
fn an_agent_gets_the_prompting_shells_environment_without_session_markers() {
    let mut laptop = laptop();
    for (name, value) in [
        ("CLAUDECODE", "1"),
        ("CLAUDE_CODE_CHILD_SESSION", "1"),
        ("CLAUDE_CONFIG_DIR", "/kept"),
        ("SSH_AUTH_SOCK", "/fresh"),
    ] {
        laptop.set_env(name, value);
    }
    laptop.ask("c", "run: env > env");
    let env = laptop.read("env");
    assert!(env.contains("SSH_AUTH_SOCK=/fresh") && env.contains("CLAUDE_CONFIG_DIR=/kept"));
    assert!(!env.contains("CLAUDECODE") && !env.contains("CHILD_SESSION"));
}

#[test]
fn tools_can_be_signalled_though_the_daemon_was_started_under_nohup() {
    let laptop = machine("laptop");
    laptop.sh("trap '' HUP INT QUIT TERM; ulimit -c 0; tote new c");
    laptop.write(
        "probe.sh",
        "for s in HUP INT QUIT TERM; do sh -c \"kill -$s \\$\\$\" || echo $s; done",
    );
    laptop.ask("c", "run: sh probe.sh > fatal");
    assert_eq!(laptop.read("fatal"), "HUP\nINT\nQUIT\nTERM\n");
}

#[test]
fn a_sleep_longer_than_the_lease_ends_no_turn() {
    let laptop = laptop();
    laptop.configure("idle_timeout = '50ms'");
    start_turn(&laptop);
    let sleepers = [laptop.daemon_pid().unwrap(), laptop.agent_pid("c")];
    sleepers.iter().for_each(|pid| signal(*pid, Signal::STOP));
    laptop.sh("sleep 0.5");
    sleepers.iter().for_each(|pid| signal(*pid, Signal::CONT));
    open_gate(&laptop);
    laptop.tote("wait c");
    assert_eq!(laptop.log("c").turns(), ["p completed"]);
}

#[test]
fn a_chat_that_hangs_or_crashes_on_restart_holds_up_no_other() {
    let laptop = machine("laptop");
    let by_folder = "case $PWD in */hangs) [ ! -e ~/broken ] || sleep 600;; */crashes) [ ! -e \
                     ~/broken ] || exit 3;; esac; exec tote scripted-agent";
    laptop.configure_agent("auto_resume_delays_ms = [1, 1]", &["sh", "-c", by_folder]);
    for name in ["hangs", "crashes", "healthy"] {
        laptop.sh(&format!("mkdir {name}; tote new {name} --cwd {name}"));
        laptop.queue(name, "p", crate::GATE);
        laptop.await_record(name, json!({"kind": "tool_began"}));
    }
    laptop.kill_daemon_and_holders();
    laptop.sh("touch ~/broken ~/open");
    laptop.tote("wait healthy");
    laptop.fails(1, "wait crashes");
    assert_eq!(laptop.log("crashes").field("auto_resume_exhausted", "promptId"), ["p~resume-2"]);
    assert_eq!(laptop.tote("show hangs")["status"], "running");
}

#[test]
fn the_demo_moves_a_turn_there_and_back_and_cleans_up() {
    let laptop = machine("laptop");
    let demo = laptop.tote("demo");
    assert_eq!(
        [&demo["moves"][0]["continues"], &demo["moves"][1]["continues"]],
        ["count~resume-1", "count~resume-2"]
    );
    assert_eq!(laptop.sh("ls -A $TMPDIR; ls -A $TOTE_HOME"), "config.toml\n");
}
