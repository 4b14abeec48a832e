//! One chat's private tmux server. Every call has a deadline, and none but the first can start one.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tote_core::Pane;

use super::pane_dir::{PaneDir, read_pid};
use super::screen::Screen;
use crate::env::{self, Env};

/// The server's first pane. An id is exact, where a name would match by prefix.
pub(super) const PANE: &str = "%0";
const DEADLINE: Duration = Duration::from_secs(10);
const LAST_LINES: usize = 20;
const FORMAT: &str = "#{pane_id} #{pane_dead} #{pane_pid} #{window_activity} #{cursor_x} \
                      #{cursor_y} #{cursor_flag} #{pane_dead_status}#{pane_dead_signal} \
                      #{?#{==:#{pane_title},#{host}},,#{pane_title}}";

pub(super) struct Tmux {
    pub socket: PathBuf,
    pub env: Env,
    /// Names the agent, which is the child of the pane's process.
    pub pid_file: Option<PathBuf>,
}

pub(super) enum Sight {
    Alive(Screen),
    Dead { last_lines: String, quit: bool },
    Missing,
    Unknown,
}

impl From<Sight> for Pane {
    fn from(sight: Sight) -> Pane {
        match sight {
            Sight::Alive(_) => Pane::Alive,
            Sight::Dead { last_lines, .. } => Pane::Dead { last_lines },
            Sight::Missing => Pane::Missing,
            Sight::Unknown => Pane::Unknown,
        }
    }
}

impl Tmux {
    pub(super) fn of(pane: &tote_rpc::api::Tmux, env: &Env) -> Tmux {
        Tmux { socket: pane.socket.clone().into(), env: env.clone(), pid_file: None }
    }

    /// The error is what tmux said.
    pub(super) async fn call(&self, args: &[&str], input: &[u8]) -> Result<String, String> {
        let output = self.output(args, input).await?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        }
    }

    /// Fails only if tmux has given no answer.
    async fn output(&self, args: &[&str], input: &[u8]) -> Result<Output, String> {
        let mut command = tokio::process::Command::new(
            env::find("tmux", &self.env).ok_or("tmux is not on the PATH")?,
        );
        command.arg("-u").arg("-S").arg(&self.socket).args(args);
        command.env_clear().envs(&self.env).current_dir("/").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let run = async {
            let mut child = command.spawn()?;
            // If tmux stops reading, its exit status says why.
            let _ = child.stdin.take().expect("it is piped").write_all(input).await;
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(DEADLINE, run)
            .await
            .map_err(|_| "tmux did not answer within 10 s")?;
        output.map_err(|cause| format!("cannot run tmux: {cause}"))
    }

    pub(super) async fn run(&self, args: &[&str]) -> Result<String, String> {
        self.call(&[&["-N"], args].concat(), b"").await
    }

    pub(super) async fn look(&self) -> Sight {
        let display = ["-N", "display", "-p", "-t", PANE, FORMAT];
        let both = [&display[..], &[";", "capture-pane", "-p", "-e", "-t", PANE]].concat();
        let text = match self.output(&both, b"").await {
            Ok(output) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).into_owned()
            }
            Ok(_) if self.has_no_pane().await => return Sight::Missing,
            Ok(_) | Err(_) => return Sight::Unknown,
        };
        let (head, body) = text.split_once('\n').unwrap_or_default();
        let number = |field: &str| field.parse().unwrap_or_default();
        match head.splitn(9, ' ').collect::<Vec<_>>()[..] {
            [PANE, "1", _, _, _, _, _, status, _] => Sight::Dead {
                last_lines: self.last_lines().await,
                quit: matches!(status, "0" | ""),
            },
            [PANE, "0", pid, activity, x, y, shown, _, title] => Sight::Alive(Screen {
                pid: self.pid_file.as_deref().and_then(read_pid).unwrap_or(number(pid)),
                last_output: activity.to_owned(),
                cursor: (number(x) as usize, number(y) as usize),
                cursor_shown: shown == "1",
                title: title.to_owned(),
                rows: super::screen::rows(body),
                retry: super::screen::retry(body, number(y) as usize),
            }),
            _ => Sight::Unknown,
        }
    }

    /// tmux has one exit status for all its failures, and most of them prove nothing.
    async fn has_no_pane(&self) -> bool {
        if let Err(cause) = UnixStream::connect(&self.socket).await {
            return matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        }
        // Unlike `list-panes`, this works on a server with no session.
        let panes = self.run(&["list-sessions", "-F", "#{W:#{P:#{pane_id} }}"]).await;
        panes.is_ok_and(|panes| panes.split_whitespace().all(|pane| pane != PANE))
    }

    async fn last_lines(&self) -> String {
        let text = self
            .run(&["capture-pane", "-p", "-J", "-S", "-200", "-t", PANE])
            .await
            .unwrap_or_default();
        let lines: Vec<&str> = text
            .lines()
            .map(str::trim_end)
            .filter(|line| !line.is_empty() && !line.starts_with("Pane is dead"))
            .collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
    }

    /// The text goes in on standard input, so tmux never parses it. Pasting into a dead pane
    /// crashes tmux 3.3, and in copy mode a paste loses its brackets.
    pub(super) async fn paste(&self, text: &str) -> Result<(), String> {
        let paste = format!("copy-mode -q -t {PANE} ; paste-buffer -p -r -d -b tote -t {PANE}");
        let args = [
            "-N",
            "load-buffer",
            "-b",
            "tote",
            "-",
            ";",
            "if",
            "-F",
            "-t",
            PANE,
            "#{pane_dead}",
            "",
            &paste,
        ];
        self.call(&args, text.as_bytes()).await.map(drop)
    }

    pub(super) async fn press(&self, key: &str) {
        if let Err(said) =
            self.run(&["copy-mode", "-q", "-t", PANE, ";", "send-keys", "-t", PANE, key]).await
        {
            tracing::warn!("pressing {key}: {said}");
        }
    }
}

/// Whether somebody is attached to the pane.
pub async fn has_viewer(pane: &tote_rpc::api::Tmux, env: &Env) -> bool {
    Tmux::of(pane, env).run(&["list-clients"]).await.is_ok_and(|clients| !clients.is_empty())
}

/// What the pane shows, without colours.
pub async fn screen_of(pane: &tote_rpc::api::Tmux, env: &Env) -> Result<String, String> {
    let screen = Tmux::of(pane, env).run(&["capture-pane", "-p", "-t", PANE]).await?;
    Ok(screen.trim_end().to_owned())
}

/// Pastes `text`, and then presses `keys`. A word that names no key is typed as it is.
pub async fn type_into(
    pane: &tote_rpc::api::Tmux,
    env: &Env,
    text: &str,
    keys: &[String],
) -> Result<(), String> {
    let tmux = Tmux::of(pane, env);
    if !text.is_empty() {
        tmux.paste(&tote_core::scene::plain(text)).await?;
    }
    // tmux takes a final `;` for the command's end.
    let keys: Vec<String> = keys
        .iter()
        .map(|key| key.strip_suffix(';').map_or(key.clone(), |rest| format!("{rest}\\;")))
        .collect();
    let command = ["copy-mode", "-q", "-t", PANE, ";", "send-keys", "-t", PANE, "--"];
    tmux.run(&command.into_iter().chain(keys.iter().map(String::as_str)).collect::<Vec<_>>())
        .await
        .map(drop)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusLine {
    pub text: String,
    /// The agent is frozen, so the line stands out and offers a key to work on here.
    pub is_frozen: bool,
}

pub async fn show_status(pane: &tote_rpc::api::Tmux, env: &Env, line: &StatusLine) {
    // With `#` it could hold a style, and tmux takes a final `;` for the command's end.
    let text = tote_core::scene::plain(&line.text).replace(['#', '\n'], " ");
    let leave = format!("exit {}", PaneDir::TAKE_BACK_STATUS);
    let (text, style, key): (_, _, &[&str]) = match line.is_frozen {
        true => (
            format!("{text} · Ctrl-G works on here · "),
            "reverse,bold",
            &["bind", "-n", "C-g", "detach-client", "-E", &leave],
        ),
        false if text.is_empty() => (text, "dim", &["unbind", "-nq", "C-g"]),
        false => (format!("{text} · "), "dim", &["unbind", "-nq", "C-g"]),
    };
    let style = format!("bg=default,fg=default,{style}");
    let show = ["set", "-g", "--", "@status", &text, ";", "set", "-g", "status-style", &style, ";"];
    let _ = Tmux::of(pane, env).run(&[&show, key].concat()).await;
}
