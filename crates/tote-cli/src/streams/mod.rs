//! Byte streams to another machine, for `exec` and `ports`.
//!
//! The command dials the machine's route itself, and its `tote link` serves the streams in place of
//! the daemon. So they end with the command, and never stand in the way of a prompt.
//!
//! FAR-SIDE-IS-A-GUEST: only the side that dialled opens streams. One that comes is closed unread.

mod run;
mod serve;

use std::future::poll_fn;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::task::{Poll, ready};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub(crate) use serve::serve;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tote_core::ChatId;
use tote_rpc::api::Route;
use tote_rpc::{Code, Context, Error, Result};
use yamux::{Config, Connection, Mode};

/// The first line from each side. All that follows is yamux.
pub(crate) const GREETING: &str = "tote-streams 1\n";
const DIAL_WAIT: Duration = Duration::from_secs(30);
/// A link that has died with its network shows no other sign.
const OPEN_WAIT: Duration = Duration::from_secs(10);
const MAX_BANNER_BYTES: u64 = 1 << 20;
const MAX_COMPLAINT_BYTES: u64 = 4096;
const MAX_MESSAGE_BYTES: u32 = 4 << 20;
/// Each takes a file descriptor on both machines, which are usually allowed 1,024.
pub(crate) const MAX_STREAMS: usize = 900;
pub(crate) const BUFFER_BYTES: usize = 128 << 10;

pub(crate) type Stream = Compat<yamux::Stream>;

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
#[derive(Clone)]
pub(crate) struct Streams(mpsc::Sender<oneshot::Sender<yamux::Stream>>);

impl PartialEq for Streams {
    fn eq(&self, other: &Streams) -> bool {
        self.0.same_channel(&other.0)
    }
}

fn config() -> Config {
    let mut config = Config::default();
    config.set_split_send_size(BUFFER_BYTES);
    // One too many would end them all, and some that have ended may still be counted.
    config.set_max_num_streams(2 * MAX_STREAMS);
    config
}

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
        let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
        let _ = to.write_all(GREETING.as_bytes()).await;
        match timeout(DIAL_WAIT, await_greeting(&mut from)).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return Err(unreachable(&complaint(&mut child).await)),
            Err(_) => return Err(unreachable(&"it did not answer within 30 s")),
        }
        if let Some(mut rest) = child.stderr.take() {
            tokio::spawn(async move { tokio::io::copy(&mut rest, &mut tokio::io::sink()).await });
        }
        let (requests, waiting) = mpsc::channel(1);
        tokio::spawn(async move {
            drive(
                Connection::new(tokio::io::join(from, to).compat(), config(), Mode::Client),
                waiting,
            )
            .await;
            drop(child);
        });
        Ok(Streams(requests))
    }

    /// The outer error is the link's, and the inner one is what the other machine has said.
    pub(crate) async fn open(&self, purpose: &Purpose) -> Result<Result<Stream, String>> {
        let opening = async {
            let (reply, opened) = oneshot::channel();
            self.0.send(reply).await.ok()?;
            let mut stream = opened.await.ok()?.compat();
            send(&mut stream, purpose).await.ok()?;
            let answer: Result<(), String> = receive(&mut stream).await.ok()?;
            Some(answer.map(|()| stream))
        };
        timeout(OPEN_WAIT, opening).await.ok().flatten().ok_or_else(lost)
    }
}

pub(crate) fn lost() -> Error {
    Code::Unreachable.error("the connection to the other machine was lost")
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

async fn drive<T: AsyncRead + AsyncWrite + Unpin>(
    mut connection: Connection<Compat<T>>,
    mut requests: mpsc::Receiver<oneshot::Sender<yamux::Stream>>,
) {
    let mut waiting = None;
    poll_fn(|context| {
        loop {
            if waiting.is_none()
                && let Poll::Ready(request) = requests.poll_recv(context)
            {
                let Some(request) = request else { return Poll::Ready(()) };
                waiting = Some(request);
            }
            if waiting.is_some()
                && let Poll::Ready(opened) = connection.poll_new_outbound(context)
            {
                let Some((stream, reply)) = opened.ok().zip(waiting.take()) else {
                    return Poll::Ready(());
                };
                let _ = reply.send(stream);
            } else if !matches!(ready!(connection.poll_next_inbound(context)), Some(Ok(_unasked))) {
                return Poll::Ready(());
            }
        }
    })
    .await
}

pub(crate) async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<()> {
    let bytes = postcard::to_stdvec(message).context("a message")?;
    let framed = [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
    to.write_all(&framed).await.map_err(|_| lost())
}

pub(crate) async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let length = from.read_u32().await.map_err(|_| lost())?;
    if length > MAX_MESSAGE_BYTES {
        return Err(Code::Refused.error("the other machine sent a message of over 4 MiB"));
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).await.map_err(|_| lost())?;
    postcard::from_bytes(&bytes).context("the other machine's message")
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
