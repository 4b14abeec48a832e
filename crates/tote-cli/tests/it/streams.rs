//! `tote exec` and `tote ports`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::{Value, json};
use tote_testkit::{Model, Network, Sshd, Wire, is_alive, quoted, until};

use crate::real_agents::{call, with_agent};
use crate::{assert_has, laptop, machine, pair, text};

/// Answers each connection with its machine's name and all that it was sent.
const SERVER: &str = "require('net').createServer({allowHalfOpen: true}, (c) => {
  c.on('error', () => {}); c.write(process.env.HOME.split('/').pop() + ':'); c.pipe(c)
}).listen(0, 'localhost')";

fn exchange(port: &Value, bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut stream, mut answer) =
        (TcpStream::connect(("127.0.0.1", port.as_u64()? as u16)).ok()?, Vec::new());
    let mut sending = stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            sending.write_all(bytes).and_then(|()| sending.shutdown(Shutdown::Write))
        });
        stream.read_to_end(&mut answer).ok()
    })?;
    Some(answer).filter(|answer| !answer.is_empty())
}

#[test]
fn a_command_has_its_input_output_and_exit_code_wherever_the_chat_is() {
    let (laptop, server) = pair();
    laptop.sh("head -c 3000000 /dev/urandom > ~/noise");
    for machine in [&laptop, &server] {
        let run = laptop.run("exec c -- sh -c 'pwd; echo \"$1\" >&2; exit 42' sh '$(touch no) *'");
        assert_eq!(
            (run.code, run.stdout.trim(), run.stderr.as_str()),
            (42, machine.project.to_str().unwrap(), "$(touch no) *\n")
        );
        laptop.sh("tote exec c -- cat < ~/noise | cmp - ~/noise; tote exec c -- yes | head -1");
        assert_eq!(laptop.run("exec c -- no-such-program").code, 127);
        laptop.run("move c cloud");
    }
    assert_eq!(laptop.run("exec c -- sh -c 'kill -9 $$'").code, 137);
}

#[test]
fn a_command_ends_with_its_caller_even_on_a_server_that_ignores_signals() {
    let (laptop, server) = (laptop(), machine("server"));
    laptop.add_machine("cloud", &format!("trap '' HUP INT; {}", server.link_command()));
    laptop.tote("move c cloud");
    assert_eq!(laptop.run("exec c -- sh -c 'kill -INT $$'").code, 130);
    let mut waiting = laptop.spawn("exec c -- sh -c 'echo $$ > ~/pid; exec sleep 600'");
    let far = server.pid_in("~/pid");
    waiting.kill().and_then(|()| waiting.wait()).unwrap();
    until("the far command to be hung up on", || !is_alive(far));
}

#[test]
fn a_shell_has_a_terminal_that_follows_the_window() {
    let (laptop, server) = (laptop(), machine("server"));
    let sshd = Sshd::serving(&server);
    laptop.sh(&format!("tote machine add cloud {}; tote move c cloud", sshd.arguments));
    let screen = laptop.terminal((90, 20), "tote exec c; echo left with $?");
    screen.await_screen("a prompt", |screen| screen.contains(['$', '#']));
    screen.submit("stty size; basename $(dirname $PWD)");
    screen.await_text("20 90\nserver");
    screen.tmux(&["resize-window", "-x", "70", "-y", "15"]);
    screen.submit(
        "until [ \"$(stty size)\" = '15 70' ]; do :; done; sh -c 'echo $((6 * 7)); exec sleep 600'",
    );
    screen.await_text("42");
    screen.press("C-c");
    screen.submit("exit 3");
    screen.await_text("left with 3");
}

#[test]
fn ports_are_found_as_they_open_and_survive_a_dead_link_and_a_move() {
    let (laptop, server) = (laptop(), machine("server"));
    let sshd = Sshd::serving(&server);
    let wire = Wire::to(&sshd);
    laptop.write("server.js", SERVER);
    laptop.sh(&format!("tote machine add cloud {}; tote move c cloud", wire.arguments));
    let ports = laptop.keep_running("ports c");
    let start = "run: node server.js > /dev/null 2>&1 &";
    laptop.ask("c", start);
    let far = ports.await_line(|line| line["machine"] == "cloud");
    assert_eq!(laptop.tote("show c")["ports"][0]["port"], far["port"]);
    let noise: Vec<u8> = (0..5_000_000).map(|_| fastrand::u8(..)).collect();
    assert!(exchange(&far["local"], &noise).unwrap() == [b"server:", &noise[..]].concat());
    let elsewhere = ("127.0.0.2", far["local"].as_u64().unwrap() as u16);
    assert!(TcpStream::connect(elsewhere).is_err(), "it listens on more than localhost");

    wire.silence();
    assert_eq!(exchange(&far["local"], b"again").unwrap(), b"server:again");
    laptop.tote("daemon restart");

    laptop.tote("move c here");
    laptop.ask("c", start);
    let near = ports.await_line(|line| line["machine"] == "here");
    assert_eq!(exchange(&near["local"], b"home").unwrap(), b"laptop:home");
    assert_eq!(ports.interrupt(), 130);
    assert_eq!(exchange(&far["local"], b""), None);
}

#[test]
fn a_port_can_be_named_and_a_local_number_that_is_taken_is_refused() {
    let (laptop, _server) = pair();
    laptop.tote("move c cloud");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    assert_has(&laptop.fails(1, &format!("ports c 9:{port}"))["message"], "cannot listen");
    laptop.fails(2, "ports c 70000");
    let again = laptop.keep_running(&format!("ports c {port}"));
    assert_ne!(again.await_line(|line| line["port"] == port)["local"], port);
}

/// yamux's frame that opens stream 2, as only a server would, and asks in it for a port.
fn unasked_stream(port: u16) -> Vec<u8> {
    let purpose = [0, port as u8 | 0x80, (port >> 7) as u8 | 0x80, (port >> 14) as u8];
    [&[0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 8, 0, 0, 0, 4][..], &purpose].concat()
}

#[test]
fn the_far_side_cannot_open_a_stream_or_make_this_machine_connect() {
    let (laptop, server) = pair();
    laptop.tote("move c cloud");
    let private = TcpListener::bind("127.0.0.1:0").unwrap();
    laptop.write("~/frame", unasked_stream(private.local_addr().unwrap().port()));
    // It serves the daemon's link as ever, and on a link for streams it speaks first.
    let hostile = format!(
        "if [ -e ~/hostile ]; then echo 'tote-streams 1'; cat ~/frame; head -c 60 > ~/heard; else \
         {}; fi",
        server.link_command()
    );
    laptop.add_machine("cloud", &hostile);
    laptop.write("~/hostile", "");
    assert_ne!(laptop.run("exec c -- true").code, 0);
    assert_has(
        String::from_utf8_lossy(&std::fs::read(laptop.path("~/heard")).unwrap()),
        "tote-streams 1",
    );
    private.set_nonblocking(true).unwrap();
    assert!(private.accept().is_err());
}

const BROWSER: &str = r#"
import { chromium } from "playwright-core";
import { writeFileSync } from "node:fs";
const browser = await chromium.launch({ executablePath: process.argv[3] });
const page = await browser.newPage();
page.setDefaultTimeout(100_000);
const connected =
  page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
await page.goto(process.argv[2]);
await page.getByText("made on the server").waitFor();
await connected;
writeFileSync("main.js", "document.body.textContent = 'edited on the laptop';\n");
await page.getByText("edited on the laptop").waitFor();
await browser.close();
"#;

#[test]
#[cfg(target_os = "linux")]
fn claude_codes_dev_server_is_used_edited_and_reviewed_from_the_laptop() {
    let (network, near_model) = (Network::separate(), Model::start());
    let far_model = network.inside(Model::start);
    let (laptop, server) =
        (with_agent("laptop", "claude", &near_model), with_agent("server", "claude", &far_model));
    let sshd = network.inside(|| Sshd::serving(&server));
    laptop.write("index.html", "<body><script type=module src=main.js></script>\n");
    laptop.sh("git init -q; printf 'node_modules\\n.vite\\n' > .gitignore; echo > main.js; git \
               add .; git commit -qm first");
    laptop.tote(&format!("machine add cloud {} {}", sshd.arguments, network.ssh_option()));
    laptop.sh("tote new c --agent claude --policy all; tote move c cloud");
    let (ports, _sync) = (laptop.keep_running("ports c"), laptop.keep_running("sync c --watch"));

    let edit = "run: echo \"document.body.textContent = 'made on the server';\" > main.js; echo \
                notes > untracked\n";
    let vite = call("Bash", json!({"command": "vite", "run_in_background": true}));
    laptop.ask("c", &format!("{edit}{vite}say: serving"));
    let served = ports
        .await_line(|line| line["port"].as_u64().is_some_and(|port| (5173..5200).contains(&port)));
    assert!(!network.is_separate() || served["local"] == 5173);
    until("the agent's edit to show here", || {
        laptop.read("main.js").contains("made on the server")
    });
    let chromium = laptop.sh("command -v chromium");
    laptop.node(BROWSER, &format!("{} {}", quoted(text(&served["url"])), chromium.trim()));

    let gits_own = server.sh("git add --intent-to-add .; git diff HEAD");
    assert_has(&gits_own, "edited on the laptop");
    assert_eq!(laptop.run("diff c --patch").stdout, gits_own);
}

#[test]
fn a_command_runs_at_a_terminal_that_the_link_has_inherited() {
    let (laptop, _server) = pair();
    laptop.tote("move c cloud");
    laptop
        .terminal((80, 24), "tote exec c -- expr 6 '*' 7; echo left with $?")
        .await_text("42\nleft with 0");
}

#[test]
fn a_terminal_that_reads_slowly_gets_the_end_of_the_output() {
    let (laptop, _server) = pair();
    laptop.tote("move c cloud");
    let slow_reader = "import os, pty, time\ndef read(fd):\n    time.sleep(0.02)\n    return \
                       os.read(fd, 4096)\npty.spawn(['tote', 'exec', 'c', '--', 'seq', '80000'], \
                       read)";
    let output = laptop.sh(&format!("python3 -c {}", quoted(slow_reader)));
    assert_eq!(output.split_whitespace().next_back(), Some("80000"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_an_error() {
    let (laptop, _server) = pair();
    laptop.tote("move c cloud");
    assert_has(laptop.run("exec c -- echo hi > /dev/full").stderr, "No space left");
}
