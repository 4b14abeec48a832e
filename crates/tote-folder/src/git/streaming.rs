//! A git command whose input and output pass in pieces.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, ChildStdout, Command};
use std::thread::JoinHandle;

const LAST_LINES: usize = 20;

/// It is ended if it is dropped.
pub(super) struct Streaming {
    child: Child,
    /// In a damaged repository git complains of each object, and would stop at a full pipe.
    complaints: Option<JoinHandle<Vec<u8>>>,
}

impl Streaming {
    pub(super) fn start(mut command: Command) -> io::Result<(Streaming, ChildStdin, ChildStdout)> {
        let mut child = command.spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("they are piped")
        };
        let complaints = Some(std::thread::spawn(|| last_lines(errors)));
        Ok((Streaming { child, complaints }, input, output))
    }

    /// Waits for its end. If it has failed, returns its last words.
    pub(super) fn failure(&mut self) -> Option<Vec<u8>> {
        if self.child.wait().is_ok_and(|status| status.success()) {
            return None;
        }
        Some(self.complaints.take().and_then(|reader| reader.join().ok()).unwrap_or_default())
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn last_lines(from: impl Read) -> Vec<u8> {
    let mut lines = VecDeque::new();
    for line in BufReader::new(from).split(b'\n').map_while(Result::ok) {
        if lines.len() == LAST_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }
    bstr::join("\n", lines)
}
