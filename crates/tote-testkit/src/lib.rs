//! What tote's tests stand on: a stand-in model, throwaway machines, and ways to connect them.
//!
//! Nothing here lets tote or an agent see the real home folder, the real environment or the
//! network.

mod agents;
mod client;
mod cluster;
mod disk;
pub mod folder;
mod link;
mod logind;
mod machine;
mod model;
mod network;
mod pane;
mod printing;
mod records;
mod run;
mod soak;
mod sshd;
mod takeovers;
mod wire;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use client::Client;
pub use cluster::{IMAGE, NODE_ADDRESS, Namespace};
pub use link::{Data, Fate, Link, Message};
pub use logind::Logind;
pub use machine::Machine;
pub use model::{Arrival, CACHED_TOKENS, INPUT_TOKENS, Model, OUTPUT_TOKENS, Request};
pub use network::Network;
pub use pane::Pane;
pub use printing::Printing;
pub use records::Records;
pub use run::Run;
pub use soak::{Soak, soak};
pub use sshd::Sshd;
pub use takeovers::{Takeovers, takeovers};
pub use wire::Wire;

/// The top of the repository.
fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Only a hung test waits this long. `PATIENCE=20` makes one fail sooner while you work on it.
fn patience() -> Duration {
    Duration::from_secs(std::env::var("PATIENCE").map_or(300, |seconds| seconds.parse().unwrap()))
}

/// Waits until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience(), "gave up waiting for {what}");
        std::thread::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

fn state_of(pid: u64) -> Option<u8> {
    let ps =
        std::process::Command::new("ps").args(["-o", "state=", "-p", &pid.to_string()]).output();
    ps.unwrap().stdout.trim_ascii().first().copied()
}

pub fn is_alive(pid: u64) -> bool {
    state_of(pid).is_some_and(|state| state != b'Z')
}

pub fn is_stopped(pid: u64) -> bool {
    state_of(pid) == Some(b'T')
}

/// For a process that the test itself has caused to start.
pub fn signal(pid: u64, signal: rustix::process::Signal) {
    let _ =
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal);
}

pub use rustix::process::Signal;

pub fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
