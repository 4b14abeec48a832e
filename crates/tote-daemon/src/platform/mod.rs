//! The desktop, the service manager and the package manager: all that differs between systems.

mod macos;
mod packages;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub(crate) use macos::{blind_spot, explained};
pub use packages::{PACKAGE_MANAGERS, install_line, is_at_least};
use tote_agents::env::{self, Env};
use tote_rpc::{Code, Context, Result};

use crate::Home;

const MACOS: bool = cfg!(target_os = "macos");
const LABEL: &str = "dev.tote.daemon";

/// The command that shows a desktop notice, given as its last argument. Empty with no desktop.
pub(crate) fn desktop_notice(env: &Env) -> Vec<String> {
    let words: &[&str] = if MACOS && !env.contains_key("SSH_CONNECTION") {
        &[
            "osascript",
            "-e",
            "on run argv",
            "-e",
            "display notification (item 1 of argv) with title \"tote\"",
            "-e",
            "end run",
        ]
    } else if ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env.contains_key(*name))
        && env::find("notify-send", env).is_some()
    {
        &["notify-send", "--", "tote"]
    } else {
        &[]
    };
    words.iter().map(|word| (*word).into()).collect()
}

/// A Mac does not go to sleep while this lives, unless its lid is shut on battery power.
pub(crate) fn keep_awake() -> Option<tokio::process::Child> {
    let mut command = tokio::process::Command::new("/usr/bin/caffeinate");
    MACOS.then(|| {
        command
            .args(["-i", "-s", "-w", &std::process::id().to_string()])
            .kill_on_drop(true)
            .spawn()
            .ok()
    })?
}

/// Lets the processes at its ends work longer without waiting for each other. Only Linux can, and
/// only for a pipe.
pub fn widen_pipe(end: impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&end, 512 << 10);
    drop(end);
}

/// For a process that passes on many large frames. glibc would give the memory of each back to the
/// system, until it has once seen a larger block freed (see `M_MMAP_THRESHOLD` in mallopt(3)).
pub fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
}

pub(crate) fn service_file(env: &Env) -> PathBuf {
    let config = env.get("XDG_CONFIG_HOME").map_or(env::home(env).join(".config"), PathBuf::from);
    if MACOS {
        env::home(env).join(format!("Library/LaunchAgents/{LABEL}.plist"))
    } else {
        config.join("systemd/user/tote.service")
    }
}

/// What to do, if the user's processes would end at logout and not start at boot.
pub(crate) fn linger_advice(env: &Env) -> Option<&'static str> {
    let user = rustix::process::getuid().as_raw().to_string();
    let said = Command::new(env::find("loginctl", env)?)
        .args(["show-user", &user, "--property=Linger"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    (said.stdout.trim_ascii() != b"Linger=yes").then_some(
        "linger is off, so chats may end at logout and wait for a login after a reboot: run \
         `loginctl enable-linger`",
    )
}

/// Has the daemon start at boot or login. Returns the file, and advice if there is any.
pub fn install_service(home: &Home, program: &Path) -> Result<(PathBuf, Option<&'static str>)> {
    let env = env::current();
    if !MACOS && env::find("systemctl", &env).is_none() {
        let hint = format!(
            "have this run at boot, as with `@reboot` in a crontab: {} daemon run --unattended",
            program.display()
        );
        return Err(Code::Failed.error("this machine has no systemd").hint(hint));
    }
    let (file, [program, state]) =
        (service_file(&env), [program, &home.state].map(Path::to_string_lossy));
    let text = if MACOS {
        plist(&program, &state, env.get("PATH").map_or("", String::as_str))
    } else {
        unit(&program, &state)
    };
    std::fs::create_dir_all(file.with_file_name(""))
        .and_then(|()| std::fs::write(&file, text))
        .context(file.display())?;
    // launchd reads its folder at each login by itself.
    if !MACOS {
        let done = Command::new("systemctl")
            .args(["--user", "enable", "tote.service"])
            .output()
            .context("systemctl")?;
        if !done.status.success() {
            let _ = std::fs::remove_file(&file);
            let said = String::from_utf8_lossy(&done.stderr);
            return Err(Code::Failed.error(format!("systemctl: {}", said.trim())).hint(
                "it needs a user session: run `loginctl enable-linger`, log in again and repeat \
                 this",
            ));
        }
    }
    Ok((file, linger_advice(&env)))
}

pub(crate) fn remove_service(env: &Env) {
    let file = service_file(env);
    if let Some(systemctl) = env::find("systemctl", env).filter(|_| file.exists() && !MACOS) {
        let _ = Command::new(systemctl).args(["--user", "disable", "tote.service"]).output();
    }
    let _ = std::fs::remove_file(file);
}

/// The names under which `program` has been installed in the user's home, by tote or by cargo.
pub(crate) fn installed_programs(program: &Path, env: &Env) -> Vec<PathBuf> {
    let places = [".local/bin/tote", ".cargo/bin/tote"].map(|path| env::home(env).join(path));
    places
        .into_iter()
        .filter(|path| path.canonicalize().is_ok_and(|real| real == program))
        .collect()
}

/// `KillMode=process` spares holders and tmux servers, and on SIGUSR1 the daemon leaves every
/// agent.
fn unit(program: &str, state: &str) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('\n', "\\n")
        )
    };
    format!(
        "[Unit]\nDescription=tote\n\n[Service]\nExecStart={} daemon run \
         --unattended\nEnvironment={}\nKillMode=process\nRestartKillSignal=SIGUSR1\\
         nRestart=on-abnormal\n\n[Install]\nWantedBy=default.target\n",
        quoted(program),
        quoted(&format!("TOTE_HOME={state}"))
    )
}

/// launchd's own PATH lacks Homebrew, and it throttles a job that names no `ProcessType`.
fn plist(program: &str, state: &str, path: &str) -> String {
    let string = |text: &str| {
        format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;"))
    };
    let entries = [
        ("Label", string(LABEL)),
        (
            "ProgramArguments",
            format!(
                "<array>{}</array>",
                [program, "daemon", "run", "--unattended"].map(string).concat()
            ),
        ),
        (
            "EnvironmentVariables",
            format!(
                "<dict><key>TOTE_HOME</key>{}<key>PATH</key>{}</dict>",
                string(state),
                string(path)
            ),
        ),
        ("ProcessType", string("Interactive")),
        ("StandardErrorPath", string(&format!("{state}/daemon.log"))),
        ("RunAtLoad", "<true/>".into()),
        ("AbandonProcessGroup", "<true/>".into()),
        ("KeepAlive", "<dict><key>Crashed</key><true/></dict>".into()),
    ];
    let entries = entries.map(|(key, value)| format!("<key>{key}</key>{value}\n")).concat();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist \
         version=\"1.0\"><dict>\n{entries}</dict></plist>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_stay_paths_in_both_service_files() {
        assert!(unit("/a b/100%/tote", "/\"s\"").contains(
            "ExecStart=\"/a b/100%%/tote\" daemon run \
             --unattended\nEnvironment=\"TOTE_HOME=/\\\"s\\\"\"\n"
        ));
        assert!(
            plist("/R&D/<tote", "/s", "/bin")
                .contains("<array><string>/R&amp;D/&lt;tote</string><string>daemon</string>")
        );
    }
}
