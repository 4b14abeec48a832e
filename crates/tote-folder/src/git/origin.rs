//! Fetching a new folder's history from its own remote, which a server reaches faster than a
//! laptop can send. Whatever that fails to bring, the source sends.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::{Config, Repo, format_of, rules};
use crate::error::{At, Result};
use crate::parts::History;

/// A smaller history is sent in less time than a fetch may take to fail.
const WORTH_FETCHING_BYTES: u64 = 4 << 20;
const MAX_TIPS: &str = "--count=200";
/// git reports its progress every second or two.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(10 * 60);
const FETCHED: &str = "refs/tote-fetched";
/// None of these runs a command that the address names.
pub(super) const PROTOCOLS: &str = "https:http:ssh:git:file";
pub(super) const NO_PROMPTS: [(&str, &str); 4] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GCM_INTERACTIVE", "never"),
];

/// A repository's remote, and the commits that it is known to have had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    url: String,
    tips: Vec<String>,
}

impl Origin {
    /// Of the repository at `root`, if it is a whole clone of some size.
    pub fn of(root: &Path) -> Option<Origin> {
        let repo = Repo::at(root)?;
        let config = Config::of(&repo).ok()?;
        let url = rules::without_credentials(config.get("remote.origin.url")?.as_bytes());
        let is_whole = config.promisors().is_empty() && repo.history(&[]).ok()?.ends.is_empty();
        if !is_whole || repo.history_bytes().ok()? < WORTH_FETCHING_BYTES {
            return None;
        }
        let newest = ["for-each-ref", "--sort=-committerdate", MAX_TIPS, "--format=%(objectname)"];
        let tips = repo.run(&[&newest[..], &["refs/remotes/origin"]].concat()).ok()?;
        let tips: Vec<String> = tips.lines().map(|id| id.to_str_lossy().into()).collect();
        (!tips.is_empty()).then(|| Origin { url: url.to_string(), tips })
    }

    pub(crate) fn format(&self) -> &'static str {
        format_of(self.tips.first().map_or("", String::as_str))
    }

    /// Adds objects to the empty `repo`, and no refs. Returns which of the source's commits came.
    pub(crate) fn fetch(&self, repo: &Repo) -> Result<Option<History>> {
        let branches = format!("+refs/heads/*:{FETCHED}/*");
        let mut command = repo.command(&["fetch", "--progress", "--no-tags", "--no-auto-gc"]);
        command.args([
            "--no-recurse-submodules",
            "--no-write-fetch-head",
            "--",
            &self.url,
            &branches,
        ]);
        command.env("GIT_ALLOW_PROTOCOL", PROTOCOLS).envs(NO_PROMPTS);
        command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        if !finishes(command.spawn().at(&repo.work_tree)?) {
            return Ok(None);
        }
        let deletions = repo.run(&["for-each-ref", "--format=delete %(refname)", FETCHED])?;
        repo.feed(&["update-ref", "--stdin"], &deletions)?;
        repo.history(&self.tips).map(Some)
    }
}

/// Waits for a fetch, and ends one that stalls or passes the deadline.
fn finishes(mut fetch: Child) -> bool {
    let mut progress = fetch.stderr.take().expect("it is piped");
    let (tick, ticks) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        while progress.read(&mut [0; 4096]).is_ok_and(|count| count > 0) && tick.send(()).is_ok() {}
    });
    let began = Instant::now();
    loop {
        match ticks.recv_timeout(MAX_SILENCE) {
            Ok(()) if began.elapsed() < DEADLINE => {}
            Err(RecvTimeoutError::Disconnected) => break,
            Ok(()) | Err(RecvTimeoutError::Timeout) => {
                // It has not been waited for, so the group is still its own.
                let _ = kill_process_group(Pid::from_child(&fetch), Signal::KILL);
                break;
            }
        }
    }
    fetch.wait().is_ok_and(|status| status.success())
}
