//! The holder: a small process that owns an ACP agent's pipes, so that the agent outlives the
//! daemon.
//!
//! It keeps the agent's output until a daemon says that it is stored. The next daemon goes on from
//! the bookmark that was committed with the records, as it does with a pane's spool.
//!
//! Both sides of its socket speak in lines. The holder begins with a [`Greeting`]; the daemon sends
//! [`Command`]s, and after `from` it gets the agent's output as it is.

mod process;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, io};

pub use process::hold;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::ports::Launch;
use crate::tree::Marker;

/// Of the protocol. A daemon must go on taking up the holders of every earlier version, and a
/// holder must go on serving the version that its daemon asks for, since an upgrade leaves both
/// running.
const VERSION: u32 = 1;
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const MAX_GREETING_BYTES: u64 = 16 << 20;
/// The holder adds this notification to the agent's output, as its last line, with an [`Exit`].
pub(crate) const EXITED: &str = "_tote/agent_exited";

/// What a holder is started with, on its standard input.
#[derive(Serialize, Deserialize)]
struct Setup {
    version: u32,
    socket: PathBuf,
    marker: String,
    timeout: Duration,
    cwd: PathBuf,
    program: PathBuf,
    args: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub version: u32,
    /// The agent's.
    pub pid: Option<u32>,
    /// The place of the first byte of output that it still has.
    pub start: u64,
    pub has_exited: bool,
    /// What came with the last input.
    pub memo: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Exit {
    /// None if it has only closed its output.
    pub status: Option<String>,
    /// The end of its standard error.
    pub stderr: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Command<'a> {
    /// Send the output from this place on.
    From(u64),
    /// The output before this place is stored.
    Stored(u64),
    /// Give the agent this line, if it is not empty, and keep the memo. Neither happens without the
    /// other, so the memo tells the next daemon exactly what the agent has been sent.
    Input {
        memo: &'a str,
        line: &'a str,
    },
    Quit,
}

impl fmt::Display for Command<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Command::From(place) => writeln!(f, "from {place}"),
            Command::Stored(place) => writeln!(f, "stored {place}"),
            // JSON has no bare tab.
            Command::Input { memo, line } => writeln!(f, "input {memo}\t{}", line.trim_end()),
            Command::Quit => writeln!(f, "quit "),
        }
    }
}

impl Command<'_> {
    /// None for a command of a later version.
    fn parse(line: &str) -> Option<Command<'_>> {
        match line.split_once(' ')? {
            ("from", place) => place.parse().ok().map(Command::From),
            ("stored", place) => place.parse().ok().map(Command::Stored),
            ("input", rest) => {
                rest.split_once('\t').map(|(memo, line)| Command::Input { memo, line })
            }
            ("quit", _) => Some(Command::Quit),
            _ => None,
        }
    }
}

/// Where one launch's holder listens, and how to start it.
#[derive(Clone, Debug)]
pub struct Holder {
    socket: PathBuf,
    tote: PathBuf,
    timeout: Duration,
}

pub(crate) struct Connection {
    pub greeting: Greeting,
    pub output: BufReader<OwnedReadHalf>,
    pub commands: OwnedWriteHalf,
}

impl Holder {
    /// With no daemon for `timeout`, it ends its agent and itself.
    pub fn new(sockets: &Path, marker: &Marker, tote: PathBuf, timeout: Duration) -> Holder {
        Holder { socket: sockets.join(format!("hold-{:.12}", marker.0)), tote, timeout }
    }

    /// Starts the holder, which starts the agent.
    pub(crate) async fn start(
        &self,
        launch: &Launch,
        program: &Path,
        args: &[String],
    ) -> io::Result<Connection> {
        let setup = Setup {
            version: VERSION,
            socket: self.socket.clone(),
            marker: launch.marker.0.clone(),
            timeout: self.timeout,
            cwd: launch.cwd.clone(),
            program: program.into(),
            args: args.into(),
        };
        let mut command = tokio::process::Command::new(&self.tote);
        command.arg("hold").env_clear().envs(&launch.env).envs(&launch.additions.env);
        command.current_dir("/").process_group(0);
        let mut holder =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        holder.stdin.take().expect("it is piped").write_all(&serde_json::to_vec(&setup)?).await?;
        // An empty line says that it listens, and any other why it does not.
        let mut said = BufReader::new(holder.stdout.take().expect("it is piped"));
        let mut problem = String::new();
        tokio::time::timeout(ANSWER_WAIT, said.read_line(&mut problem)).await??;
        match problem.trim() {
            "" => self.connect().await,
            problem => Err(io::Error::other(problem)),
        }
    }

    /// Takes the place of any other connection.
    pub(crate) async fn connect(&self) -> io::Result<Connection> {
        let (output, commands) = UnixStream::connect(&self.socket).await?.into_split();
        let mut output = BufReader::new(output);
        let mut line = String::new();
        let mut limited = (&mut output).take(MAX_GREETING_BYTES);
        tokio::time::timeout(ANSWER_WAIT, limited.read_line(&mut line)).await??;
        Ok(Connection { greeting: serde_json::from_str(&line)?, output, commands })
    }

    /// Whether it is there, and of a version that this one knows.
    pub async fn can_be_taken_up(&self) -> bool {
        self.connect().await.is_ok_and(|holder| holder.greeting.version <= VERSION)
    }

    /// Ends it, if it is there. Its agent must be gone already.
    pub async fn clear(&self) {
        if let Ok(mut holder) = self.connect().await {
            let _ = holder.commands.write_all(Command::Quit.to_string().as_bytes()).await;
            let _ = tokio::time::timeout(ANSWER_WAIT, holder.output.read(&mut [0])).await;
        }
        let _ = std::fs::remove_file(&self.socket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holders that speak these very words outlive any upgrade.
    #[test]
    fn the_first_version_of_the_protocol_stays_as_it_is() {
        let input = Command::Input { memo: "{}", line: r#"{"id":1}"# };
        for (command, line) in [
            (Command::From(7), "from 7"),
            (Command::Stored(9), "stored 9"),
            (input, "input {}\t{\"id\":1}"),
            (Command::Quit, "quit "),
        ] {
            assert_eq!(command.to_string(), format!("{line}\n"));
            assert_eq!(Command::parse(line), Some(command));
        }
        let greeting = r#"{"version":1,"pid":4,"start":2,"has_exited":false,"memo":""}"#;
        assert_eq!(serde_json::from_str::<Greeting>(greeting).unwrap().start, 2);
    }
}
