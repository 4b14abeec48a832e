//! A person at a terminal: a tmux pane to look at and type into.

use serde_json::Value;

use crate::{Machine, Run, eventually, quoted};

pub struct Pane<'a> {
    machine: &'a Machine,
    socket: String,
}

impl Machine {
    /// The pane of a terminal chat.
    pub fn pane_of(&self, chat: &str) -> Pane<'_> {
        let socket = |view: Value| view["tmux"]["socket"].as_str().map(String::from);
        Pane {
            machine: self,
            socket: eventually("a pane", || socket(self.tote(&format!("show {chat}")))),
        }
    }

    /// Runs a shell command in the user's own tmux. The pane stays when it ends.
    pub fn terminal(&self, (columns, rows): (u16, u16), command: &str) -> Pane<'_> {
        let socket =
            self.path(&format!("~/.tmp/own-{}", fastrand::u32(..))).to_string_lossy().into_owned();
        // tmux's notice of a dead pane would scroll the first line away.
        self.write(
            "~/.tmp/own.conf",
            "set -g remain-on-exit on\nset -gq remain-on-exit-format ''\nset -g status off\nset \
             -s extended-keys on\nset -s escape-time 0\n",
        );
        self.sh(&format!(
            "tmux -u -S {socket} -f ~/.tmp/own.conf new-session -d -x {columns} -y {rows} {}",
            quoted(command)
        ));
        Pane { machine: self, socket }
    }
}

impl Pane<'_> {
    pub fn tmux(&self, args: &[&str]) -> String {
        Run::of(
            self.machine
                .command("tmux")
                .args(["-u", "-N", "-S", &self.socket])
                .args(args)
                .spawn()
                .unwrap(),
        )
        .stdout
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn await_screen(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        eventually(&format!("{what:?} on the screen"), || {
            Some(self.screen()).filter(|screen| holds(screen))
        })
    }

    pub fn press(&self, keys: &str) {
        self.tmux(&[&["send-keys"], &keys.split(' ').collect::<Vec<_>>()[..]].concat());
    }

    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]);
    }

    /// Pastes a line, and waits until it shows. Codex takes a burst of plain keys for a paste of
    /// unknown length, and an Enter soon after it for a line break.
    #[track_caller]
    pub fn draft(&self, line: &str) {
        let before = self.screen().matches(line).count();
        self.tmux(&["set-buffer", "--", line, ";", "paste-buffer", "-p"]);
        self.await_screen(line, |screen| screen.matches(line).count() > before);
    }

    #[track_caller]
    pub fn submit(&self, line: &str) {
        self.draft(line);
        self.press("Enter");
    }
}

impl Drop for Pane<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- screen\n{}", self.screen().trim_end());
        }
    }
}
