//! Byte streams to another machine, for `exec` and `ports`.
//!
//! The command dials the machine's route itself, and its `tote link` serves the streams in place of
//! the daemon. So they end with the command, and never stand in the way of a prompt.

mod run;
mod serve;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use serve::serve;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;
use tote_core::ChatId;
use tote_daemon::platform::{keep_freed_memory, widen_pipe};
use tote_link::{Opener, Stream, Traffic, receive, send};
use tote_rpc::api::Route;
use tote_rpc::{Code, Error, Result};

/// The first line from each side. All that follows is yamux.
pub(crate) const GREETING: &str = "tote-streams 1\n";
const DIAL_WAIT: Duration = Duration::from_secs(30);
/// A link that has died with its network shows no other sign.
const OPEN_WAIT: Duration = Duration::from_secs(10);
const MAX_BANNER_BYTES: u64 = 1 << 20;
const MAX_COMPLAINT_BYTES: u64 = 4096;
/// Each takes a file descriptor on both machines, which are usually allowed 1,024.
pub(crate) const MAX_STREAMS: usize = 900;
pub(crate) const BUFFER_BYTES: usize = 128 << 10;

/// A stream's first message. The answer is a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Then the bytes of a connection to that port, on the machine's loopback.
    Port(u16),
    /// Then [`Input`] one way and [`Output`] the other.
    Command(Job),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub chat: ChatId,
    pub cwd: String,
    /// Empty for a login shell.
    pub words: Vec<String>,
    /// Its `TERM` and its size.
    pub terminal: Option<(String, Size)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Input {
    Bytes(Vec<u8>),
    End,
    Resize(Size),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Output {
    Out(Vec<u8>),
    Err(Vec<u8>),
    Exit(u8),
}

/// The connection closes once every clone is dropped.
#[derive(Clone, PartialEq)]
pub(crate) struct Streams(Opener);

impl Streams {
    pub(crate) async fn dial(machine: &str, route: &Route) -> Result<Streams> {
        let unreachable = |why: &dyn std::fmt::Display| {
            Code::Unreachable
                .error(format!("cannot reach {machine}: {why}"))
                .hint("`tote machine ls` says more")
        };
        let mut link = tote_daemon::link_command(route, tote_agents::env::current());
        let mut child = link.spawn().map_err(|cause| unreachable(&cause))?;
        let (mut to, from) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
        widen_pipe(&to);
        widen_pipe(&from);
        keep_freed_memory();
        let mut from = BufReader::new(from);
        let _ = to.write_all(GREETING.as_bytes()).await;
        match timeout(DIAL_WAIT, await_greeting(&mut from)).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return Err(unreachable(&complaint(&mut child).await)),
            Err(_) => return Err(unreachable(&"it did not answer within 30 s")),
        }
        if let Some(mut rest) = child.stderr.take() {
            tokio::spawn(async move { tokio::io::copy(&mut rest, &mut tokio::io::sink()).await });
        }
        let (opener, driver) = Opener::new(from, to, Traffic::Bulk);
        tokio::spawn(async move {
            driver.await;
            drop(child);
        });
        Ok(Streams(opener))
    }

    /// The outer error is the link's, and the inner one is what the other machine has said.
    pub(crate) async fn open(&self, purpose: &Purpose) -> Result<Result<Stream, String>> {
        let opening = async {
            let mut stream = self.0.open().await.ok()?;
            send(&mut stream, purpose).await.ok()?;
            let answer: Result<(), String> = receive(&mut stream).await.ok()?;
            Some(answer.map(|()| stream))
        };
        timeout(OPEN_WAIT, opening).await.ok().flatten().ok_or_else(lost)
    }
}

pub(crate) fn lost() -> Error {
    tote_link::Error::Lost.into()
}

async fn await_greeting(from: &mut BufReader<ChildStdout>) -> std::io::Result<()> {
    let mut banner = from.take(MAX_BANNER_BYTES);
    loop {
        let mut line = Vec::new();
        if banner.read_until(b'\n', &mut line).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        } else if line == GREETING.as_bytes() {
            return Ok(());
        }
    }
}

async fn complaint(child: &mut Child) -> String {
    let mut text = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = timeout(
            Duration::from_secs(1),
            stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut text),
        )
        .await;
    }
    String::from_utf8_lossy(&text).trim().into()
}

/// Servers that listen on `localhost` take whichever of its two addresses comes first.
pub(crate) async fn connect_to_loopback(port: u16) -> std::io::Result<TcpStream> {
    let addresses = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let stream = TcpStream::connect::<&[std::net::SocketAddr]>(&addresses).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Passes bytes both ways until both have ended.
pub(crate) async fn join(a: &mut TcpStream, b: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    let _ = tokio::io::copy_bidirectional_with_sizes(a, b, BUFFER_BYTES, BUFFER_BYTES).await;
}
