//! The README's recording: real Claude Code, with a stand-in model, moves to a server and back.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tote_testkit::{Machine, Model, Pane, Sshd};

const PROMPT: &str = "The parser drops the last field of a line. Fix it.";
const SCRIPT: &str = "run: make test\nsay: The last field is kept now, and all 12 tests pass.";
/// On the server it waits for the viewer to see it there.
const MAKE: &str = "sed -i s/drops/keeps/ parse.rs; touch ~/testing; until [ -e ~/seen ]; do \
                    sleep 0.1; done; echo 12 passed";
const FRAME: Duration = Duration::from_millis(100);
const TO_READ: Duration = Duration::from_millis(2500);

struct Recorder<'a> {
    pane: Pane<'a>,
    /// Each temporary home, with what it is called in the picture.
    homes: [(String, &'static str); 2],
    began: Instant,
    frames: Vec<Value>,
}

impl Recorder<'_> {
    fn frame(&mut self) {
        let mut screen = self.pane.tmux(&["capture-pane", "-p", "-e"]);
        for (home, name) in &self.homes {
            screen = screen.replace(home, name);
        }
        if self.frames.last().is_none_or(|last| last["screen"] != screen) {
            self.frames.push(json!({"at": self.began.elapsed().as_secs_f64(), "screen": screen}));
        }
    }

    fn until(&mut self, holds: impl Fn(&str) -> bool) {
        while !holds(&self.pane.screen()) {
            assert!(self.began.elapsed().as_secs() < 120, "the session has stalled");
            self.frame();
            sleep(FRAME);
        }
        self.frame();
    }

    fn pause(&mut self) {
        let from = Instant::now();
        self.until(|_| from.elapsed() > TO_READ);
    }

    /// Types the line, and leaves time to read what follows it.
    fn enter(&mut self, line: &str, answer: &str) {
        for word in line.split_inclusive(' ') {
            self.pane.type_text(word);
            sleep(FRAME * 2);
            self.frame();
        }
        self.pane.press("Enter");
        self.until(|screen| screen.contains(answer));
        self.pause();
    }

    fn detach(&mut self) {
        self.pane.press("C-\\");
        self.until(|screen| screen.trim_end().ends_with('$'));
    }
}

/// Returns the frames, each with its time in seconds and its screen as tmux captures it.
pub(crate) fn record() -> Value {
    let model = Model::answering(PROMPT, SCRIPT);
    let [mut laptop, mut server] =
        ["laptop", "server"].map(|name| Machine::new(env!("CARGO_BIN_EXE_tote"), name));
    for machine in [&mut laptop, &mut server] {
        machine.install("claude", &model);
        machine.fake("make", MAKE);
        machine.configure("notify_command = ['true']");
        let settings =
            json!({"permissions": {"defaultMode": "default", "allow": ["Bash(make test)"]}});
        machine.write("~/.claude/settings.json", settings.to_string());
    }
    std::fs::remove_dir(&server.project).unwrap();
    laptop.sh("echo drops > parse.rs; git init -q; git add .; git commit -qm first");
    laptop.trust_project("claude");
    let sshd = Sshd::serving(&server);
    laptop.tote(&format!("machine add cloud {}", sshd.arguments));

    let home = |machine: &Machine| machine.home.display().to_string();
    let mut recorder = Recorder {
        pane: laptop.terminal((100, 22), "PS1='$ ' sh"),
        homes: [(home(&laptop), "/Users/me"), (home(&server), "/home/me")],
        began: Instant::now(),
        frames: Vec::new(),
    };
    recorder.enter("tote claude", "Claude Code");
    recorder.enter(PROMPT, "make test");
    recorder.detach();
    recorder.enter("tote move . cloud --interrupt", "runs on cloud");
    recorder.enter("tote ls", "running");
    recorder.enter("tote attach .", "make test");
    server.write("~/seen", "");
    recorder.until(|screen| screen.contains("12 tests pass"));
    recorder.pause();
    recorder.detach();
    recorder.enter("tote move . here", "runs here");
    recorder.enter("git status --short", "parse.rs");
    recorder.frames.into()
}
