//! What a command has done.

use std::process::Child;

use crate::{Signal, patience};

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(child: Child) -> Run {
        let (pid, (done, output)) = (child.id(), std::sync::mpsc::channel());
        std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
        let Ok(output) = output.recv_timeout(patience()) else {
            crate::signal(pid.into(), Signal::KILL);
            panic!("a command hung");
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Run {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
