//! The far side of streams: `tote link`, once it has had the greeting.

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;

use rustix::process::{getpgid, getppid, setpgid, setsid};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tote_daemon::platform::{keep_freed_memory, widen_pipe};
use tote_link::{Acceptor, Stream, Traffic, receive, send};
use tote_rpc::{Context, Result};

use super::{GREETING, Purpose, connect_to_loopback, join, run};

pub(crate) async fn serve() -> Result<()> {
    leave_the_terminal();
    let from = pipe::Receiver::from_owned_fd_unchecked(nonblocking(std::io::stdin())?)
        .context("the link")?;
    let mut to = pipe::Sender::from_owned_fd_unchecked(nonblocking(std::io::stdout())?)
        .context("the link")?;
    widen_pipe(&from);
    widen_pipe(&to);
    keep_freed_memory();
    // A login script may have left half a line.
    to.write_all(format!("\n{GREETING}").as_bytes()).await.context("the link")?;
    let mut acceptor = Acceptor::new(from, to, Traffic::Bulk);
    let mut streams = JoinSet::new();
    let mut ending = std::pin::pin!(ending_signal()?);
    loop {
        let next = tokio::select! {
            next = acceptor.next() => next,
            () = &mut ending => None,
        };
        let Some(stream) = next else { break };
        streams.spawn(serve_one(stream));
        while streams.try_join_next().is_some() {}
    }
    // Dropping a command's task hangs up on its processes.
    streams.shutdown().await;
    Ok(())
}

/// A `--command` may have left us in the background of the user's terminal, where a login shell
/// stops its whole process group. Over ssh there is no terminal, and both calls fail.
fn leave_the_terminal() {
    // The leader of a group cannot begin a session.
    let _ = getpgid(getppid()).and_then(|parents| setpgid(None, Some(parents)));
    let _ = setsid();
}

/// Under `nohup` or `&` these are ignored, and commands would inherit that. They inherit no
/// handler.
fn ending_signal() -> Result<impl Future<Output = ()>> {
    let kinds = [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
    ];
    let signals: std::io::Result<Vec<Signal>> = kinds.into_iter().map(signal).collect();
    let mut signals = signals.context("signals")?;
    Ok(poll_fn(move |context| {
        let has_come = signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
        if has_come { Poll::Ready(()) } else { Poll::Pending }
    }))
}

/// tokio's own standard streams pass every read and write to another thread.
fn nonblocking(stream: impl AsFd) -> Result<OwnedFd> {
    let fd = stream.as_fd().try_clone_to_owned().context("the link")?;
    rustix::io::ioctl_fionbio(&fd, true).context("the link").map(|()| fd)
}

async fn serve_one(mut stream: Stream) -> Result<()> {
    match receive(&mut stream).await? {
        Purpose::Command(job) => run::run(job, stream).await,
        Purpose::Port(port) => {
            let server = connect_to_loopback(port).await;
            send(&mut stream, &server.as_ref().map(drop).map_err(ToString::to_string)).await?;
            join(&mut server.context(port)?, &mut stream).await;
            Ok(())
        }
    }
}
