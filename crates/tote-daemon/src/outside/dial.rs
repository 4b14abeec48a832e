//! Reaching another machine's `tote link`, over ssh or by any command.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;
use tote_agents::env::{self, Env};
use tote_core::Name;
use tote_link::Connection;
use tote_rpc::api::{Identity, Route};
use tote_rpc::{Code, Error, Reason, Result};

/// A shell's exit status for a program that it cannot find.
const NOT_FOUND: i32 = 127;
const DIAL_WAIT: Duration = Duration::from_secs(30);
/// For a command that has failed to connect to say why.
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);
const STDERR_KEPT_BYTES: u64 = 4096;

/// Runs a script over ssh, whatever the login shell and its PATH. Fish and csh read some characters
/// inside quotes, so it must be one line with no `'`, `\` or `!`.
fn remote_command(script: &str) -> String {
    format!("sh -c '{}'", tote_provision::with_path(script))
}

/// ssh keeps the first value that it is given, so the user's `options` win over `ours`.
pub fn ssh(target: &str, options: &[String], ours: &[&str], script: &str) -> std::process::Command {
    let mut command = std::process::Command::new("ssh");
    command.args(options).args(ours).args([
        "-oConnectTimeout=10",
        "-oClearAllForwardings=yes",
        "-oRemoteCommand=none",
        // A shared master that this starts would otherwise outlive its network, and hang later
        // dials.
        "-oServerAliveInterval=10",
        "-oServerAliveCountMax=3",
    ]);
    command.args(["--", target, &remote_command(script)]);
    command
}

/// What runs `tote link` on another machine, with its input and output piped.
pub fn link_command(route: &Route, env: Env) -> Command {
    let mut command = command(route);
    // TOTE_HOME is about this machine, and would send a `--command` straight back here.
    command.env_clear().envs(env).env_remove("TOTE_HOME").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

fn command(route: &Route) -> Command {
    match route {
        Route::Ssh { target, options } => {
            ssh(target, options, &["-T", "-oBatchMode=yes", "-oForwardAgent=no"], "exec tote link")
                .into()
        }
        Route::Command(line) => {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]);
            shell
        }
    }
}

pub(super) async fn dial(
    name: &Name,
    route: &Route,
    env: Option<Env>,
) -> Result<(Connection, Identity)> {
    let mut command = link_command(route, env.unwrap_or_else(env::current));
    let mut child =
        command.spawn().map_err(|cause| unreachable(name, route, &cause.to_string()))?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("they are piped")
    };
    let complaint = tokio::spawn(async move {
        let mut text = Vec::new();
        let _ = (&mut stderr).take(STDERR_KEPT_BYTES).read_to_end(&mut text).await;
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        String::from_utf8_lossy(&text).trim().to_owned()
    });
    let answer = timeout(DIAL_WAIT, Connection::dial(stdout, stdin)).await;
    match answer.unwrap_or_else(|_| Err(Code::Unreachable.error("it did not answer within 30 s"))) {
        Ok((connection, identity)) => {
            let link = connection.control.downgrade();
            tokio::spawn(async move {
                link.closed().await;
                drop(child);
            });
            Ok((connection, identity))
        }
        Err(error) if error.code == Code::Unreachable => {
            let status = timeout(LAST_WORDS_WAIT, child.wait()).await.ok().and_then(Result::ok);
            drop(child);
            let said = timeout(LAST_WORDS_WAIT, complaint).await.ok().and_then(Result::ok);
            let why = said.filter(|said| !said.is_empty()).unwrap_or(error.message);
            // A `--command` may as well lack some other program.
            if status.and_then(|status| status.code()) == Some(NOT_FOUND)
                && matches!(route, Route::Ssh { .. })
            {
                return Err(Code::Unreachable
                    .error(format!("{name} has no tote on its PATH"))
                    .hint("`tote machine add` with --yes installs it")
                    .because(Reason::NeedsSetup));
            }
            Err(unreachable(name, route, &why))
        }
        Err(error) if error.code == Code::Refused => Err(Code::Refused
            .error(format!("{name} has another version of tote: {error}"))
            .hint(format!("`tote machine setup {name}` gives it this one, and cuts no turn there"))
            .because(Reason::NeedsSetup)),
        Err(error) => Err(Error { message: format!("{name}: {error}"), ..error }),
    }
}

fn unreachable(name: &Name, route: &Route, why: &str) -> Error {
    let hint = match route {
        Route::Ssh { target, .. } => format!(
            "check that `ssh {target} true` works without asking anything; `ssh-add` loads a \
             key's passphrase"
        ),
        Route::Command(_) => "check that the command runs `tote link` there".to_owned(),
    };
    Code::Unreachable.error(format!("cannot reach {name}: {why}")).hint(hint)
}
