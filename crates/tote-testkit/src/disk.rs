//! A machine's own view of the disk, in which the folders of all other machines are missing.
//!
//! On a shared disk, an agent that has moved could still reach the paths that it left. The test
//! itself stays outside every view, and sees all machines.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Covers the folder that holds every machine, puts this one's back, and waits for the test's end.
const HIDE_THE_OTHERS: &str = r#"own=$PWD
mount -t tmpfs none "${own%/*}" && mkdir "$own" && mount --no-canonicalize --bind . "$own" &&
echo ready && exec cat"#;

pub(crate) struct Disk {
    folder: TempDir,
    /// Keeps the mount namespace. None where the system gives this user none.
    keeper: Option<Child>,
}

impl Disk {
    pub(crate) fn shared() -> Disk {
        let user = rustix::process::getuid().as_raw();
        let all = std::env::temp_dir().canonicalize().unwrap().join(format!("tote-tests-{user}"));
        std::fs::create_dir_all(&all).unwrap();
        Disk { folder: tempfile::Builder::new().prefix("m").tempdir_in(all).unwrap(), keeper: None }
    }

    pub(crate) fn separate() -> Disk {
        let mut disk = Disk::shared();
        disk.keeper = hide_the_others(disk.path());
        assert!(
            disk.keeper.is_some() || std::env::var_os("CI").is_none(),
            "in CI, each machine must have a mount namespace: run the tests as root, on Linux"
        );
        disk
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn is_separate(&self) -> bool {
        self.keeper.is_some()
    }

    /// The words that go before a program, to run it in this view and in the folder `cwd`.
    pub(crate) fn entry(&self, cwd: &Path) -> Vec<PathBuf> {
        let Some(keeper) = &self.keeper else { return Vec::new() };
        let namespace = format!("--mount=/proc/{}/ns/mnt", keeper.id());
        let words = ["/usr/bin/nsenter", &namespace, "/usr/bin/env", "-C"];
        words.iter().map(PathBuf::from).chain([cwd.to_owned()]).collect()
    }
}

fn hide_the_others(own: &Path) -> Option<Child> {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", HIDE_THE_OTHERS]).current_dir(own);
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut keeper = command.spawn().ok()?;
    if BufReader::new(keeper.stdout.take()?).lines().next().is_some() {
        return Some(keeper);
    }
    keeper.wait().unwrap();
    None
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.kill();
            let _ = keeper.wait();
        }
    }
}
