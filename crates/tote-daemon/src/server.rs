//! Connections: lines in, answers out, and cleaning up after whoever has gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tote_core::ChatId;
use tote_rpc::Client;
use tote_rpc::api::{Hello, Remove, Request};
use tote_rpc::wire::{self, Line, Reader};

use crate::chats::Slot;
use crate::daemon::Daemon;
use crate::moves::Ends;
use crate::{lock, requests};

/// Past this, a connection's next request waits in its socket.
const MAX_OPEN_REQUESTS: usize = 1024;
/// The machine that dialled pings every 5 s, so this much silence is a link that died without closing.
const LINK_SILENCE: Duration = Duration::from_secs(120);
const PIPE_BYTES: usize = 1 << 20;

/// The other end of a connection, and what exists only as long as it does.
pub(crate) struct Peer {
    pub daemon: Arc<Daemon>,
    link: AtomicBool,
    pub transfers: Ends,
    /// To be removed when it leaves, on whichever machine they are.
    pub temporary: Mutex<Vec<ChatId>>,
    pub parked: Mutex<Vec<Arc<Slot>>>,
    gone: watch::Sender<bool>,
}

impl Peer {
    /// Another machine: it is served from here alone, and cannot use our links.
    pub(crate) fn is_link(&self) -> bool {
        self.link.load(Ordering::Relaxed)
    }

    pub(crate) async fn gone(&self) {
        let _ = self.gone.subscribe().wait_for(|gone| *gone).await;
    }

    async fn remove_temporary_chats(&self) {
        let chats = std::mem::take(&mut *lock(&self.temporary));
        for chat in chats {
            let _ = requests::remove(self, Remove { chat: chat.to_string() }).await;
        }
    }
}

pub(crate) async fn accept(daemon: &Arc<Daemon>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (from, to) = stream.into_split();
                tokio::spawn(serve(daemon.clone(), from, to));
            }
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// A connection to this very daemon, so that a courier treats both ends of a move alike.
pub(crate) fn loopback(daemon: &Arc<Daemon>) -> Client {
    let ((client_to, server_from), (server_to, client_from)) =
        (tokio::io::duplex(PIPE_BYTES), tokio::io::duplex(PIPE_BYTES));
    tokio::spawn(serve_boxed(daemon.clone(), server_from, server_to));
    Client::new(client_from, client_to)
}

/// Boxed, because a request can lead here again, and the compiler cannot see through that circle.
fn serve_boxed(
    daemon: Arc<Daemon>,
    from: tokio::io::DuplexStream,
    to: tokio::io::DuplexStream,
) -> futures_util::future::BoxFuture<'static, ()> {
    Box::pin(serve(daemon, from, to))
}

async fn serve(
    daemon: Arc<Daemon>,
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Send + Unpin + 'static,
) {
    let (link, transfers, temporary, parked, gone) = Default::default();
    let peer = Arc::new(Peer { daemon, link, transfers, temporary, parked, gone });
    let (answers, mut lines) = mpsc::channel::<String>(16);
    tokio::spawn(async move {
        while let Some(line) = lines.recv().await
            && to.write_all(line.as_bytes()).await.is_ok()
        {}
    });
    let (mut reader, open) = (Reader::new(from), Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)));
    while let Ok(permit) = open.clone().acquire_owned().await
        && let Ok(Ok(Some(line))) =
            timeout(if peer.is_link() { LINK_SILENCE } else { Duration::MAX }, reader.next()).await
    {
        let (id, method, params) = match line {
            Line::Message(wire::Message { id, method: Some(method), params, .. }) => {
                (id, method, params)
            }
            Line::Noise { text, .. } if text.is_empty() => continue,
            other => {
                let _ = answers.send(wire::rejection(other)).await;
                continue;
            }
        };
        peer.link.fetch_or(method == Hello::METHOD, Ordering::Relaxed);
        let (peer, answers) = (peer.clone(), answers.clone());
        // A request runs to its end even if its sender leaves, so none stops in the middle of a commit.
        tokio::spawn(async move {
            let outcome = requests::dispatch(&peer, &method, params.as_deref()).await;
            if let Some(id) = id {
                let _ = answers.send(wire::response(&id, outcome)).await;
            }
            drop(permit);
        });
    }
    peer.gone.send_replace(true);
    // At once, and again for one that an open request was still creating.
    peer.remove_temporary_chats().await;
    let _ = open.acquire_many(MAX_OPEN_REQUESTS as u32).await;
    peer.remove_temporary_chats().await;
    peer.transfers.abandon().await;
    let parked = lock(&peer.parked).clone();
    for slot in parked {
        slot.observe(|open, now| open.chat().unpark(now)).await;
    }
}
