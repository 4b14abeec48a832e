//! A command that runs until it is interrupted, and what it has printed so far.

use std::process::Child;

use serde_json::Value;

use crate::{Machine, Run, Signal, eventually};

pub struct Printing<'a> {
    machine: &'a Machine,
    child: Option<Child>,
    file: String,
}

impl Machine {
    pub fn keep_running(&self, line: &str) -> Printing<'_> {
        let file = format!("~/.tmp/printed-{}", fastrand::u32(..));
        Printing {
            machine: self,
            child: Some(self.spawn(&format!("--json {line} > {file} 2>&1"))),
            file,
        }
    }
}

impl Printing<'_> {
    pub fn lines(&self) -> Vec<Value> {
        self.machine
            .read(&self.file)
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    #[track_caller]
    pub fn await_line(&self, fits: impl Fn(&Value) -> bool) -> Value {
        eventually("a line of output", || self.lines().into_iter().rfind(&fits))
    }

    /// Presses Ctrl-C, and gives the exit code.
    pub fn interrupt(mut self) -> i32 {
        let child = self.child.take().unwrap();
        crate::signal(child.id().into(), Signal::INT);
        Run::of(child).code
    }
}

impl Drop for Printing<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- printed\n{}", self.machine.read(&self.file));
        }
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
