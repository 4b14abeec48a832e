//! The environment that agents run in.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
pub use tote_rpc::api::Env;

use crate::tree::MARKER_VARIABLE;

const LOGIN_SHELL_WAIT: Duration = Duration::from_secs(5);
/// The empty field parts the variables from anything that the start-up files print.
const PRINT_VARIABLES: &str = r"printf '\0'; /usr/bin/env -0";

/// The hidden command that runs [`become_login_shell`].
pub const LOGIN_SHELL_COMMAND: &str = "login-shell";
/// Set where the login shell was asked for its variables, and gave none.
pub const NO_LOGIN_VARIABLE: &str = "TOTE_NO_LOGIN_SHELL";

/// Names the chat, in whatever `tote exec` runs for it.
pub const EXEC_VARIABLE: &str = "TOTE_EXEC";

/// Like each agent's, these say "you are inside a session". An agent that inherits one refuses to
/// start or saves no transcript, and a daemon that inherits our own marker would be ended as a
/// stray.
const OWN_MARKERS: [&str; 6] =
    [EXEC_VARIABLE, MARKER_VARIABLE, "TOTE_CHAT", "TOTE_SPOOL", "TMUX", "TMUX_PANE"];

pub fn without_markers(mut env: Env) -> Env {
    for name in OWN_MARKERS.into_iter().chain(crate::Agent::session_markers()) {
        env.remove(name);
    }
    env
}

/// This process's environment, fit to pass on.
pub fn current() -> Env {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    without_markers(std::env::vars_os().filter_map(text).collect())
}

/// This process's environment with what the user's interactive login shell adds. Under ssh or a
/// service manager, that is where the agents' PATH and keys are set.
/// `tote` is this program.
pub async fn of_login_shell(tote: &Path) -> Env {
    let mut env = current();
    let mut shell = tokio::process::Command::new(tote);
    shell.arg(LOGIN_SHELL_COMMAND).kill_on_drop(true);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let asking = async {
        let mut child = shell.spawn()?;
        // For a profile that ends by starting another shell, which knows nothing of `-c`.
        let mut input = child.stdin.take().expect("it is piped");
        let _ = input.write_all(format!("{PRINT_VARIABLES}\n").as_bytes()).await;
        drop(input);
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(LOGIN_SHELL_WAIT, asking).await.ok().and_then(Result::ok);
    let Some(output) = output.filter(|output| output.stdout.contains(&0)) else {
        tracing::warn!("the login shell gave no environment; using the daemon's own");
        env.insert(NO_LOGIN_VARIABLE.into(), "1".into());
        return env;
    };
    let own_path = env.get("PATH").cloned().unwrap_or_default();
    let text = String::from_utf8_lossy(&output.stdout);
    let variables = text.split('\0').skip(1).filter_map(|entry| entry.split_once('='));
    env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    // Some systems' profiles replace PATH outright.
    env.entry("PATH".into()).and_modify(|path| *path = format!("{path}:{own_path}"));
    without_markers(env)
}

/// Becomes the login shell for [`of_login_shell`]. An interactive shell takes its session's
/// terminal and may never hand that back, so it gets a session that has none.
pub fn become_login_shell() -> std::io::Error {
    let _ = rustix::process::setsid();
    let shell = std::env::var_os("SHELL").unwrap_or("/bin/sh".into());
    std::process::Command::new(shell).args(["-l", "-i", "-c", PRINT_VARIABLES]).exec()
}

/// If so, this process may have only the bare PATH that sshd gives a command.
pub fn is_over_ssh() -> bool {
    std::env::var_os("SSH_CONNECTION").is_some()
}

pub fn home(env: &Env) -> PathBuf {
    env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default()
}

/// Where `program` is, by the PATH in `env`.
pub fn find(program: &str, env: &Env) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return Some(expand(program, env)).filter(runnable);
    }
    std::env::split_paths(env.get("PATH")?).map(|folder| folder.join(program)).find(runnable)
}

/// Reads a leading `~` as the home folder.
pub fn expand(path: &str, env: &Env) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or(path.into(), |rest| home(env).join(rest))
}
