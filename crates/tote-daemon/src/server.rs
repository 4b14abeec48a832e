//! Connections: lines in, answers out, and noticing that the other end has gone.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tote_rpc::Client;
use tote_rpc::api::{Hello, Request};
use tote_rpc::wire::{self, Line, Pulse, Reader};

use crate::links::{HEARTBEAT_EVERY, LINK_SILENCE};
use crate::platform::explained;
use crate::requests::{self, Peer, Services};
use crate::route::Caller;
use crate::web::Connector;

/// Past this, a connection's next request waits in its socket.
const MAX_OPEN_REQUESTS: usize = 1024;
const PIPE_BYTES: usize = 1 << 20;

pub(crate) async fn accept(services: &Arc<Services>, listener: &UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (from, to) = stream.into_split();
                tokio::spawn(serve(services.clone(), from, to));
            }
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Makes connections to this very daemon, for the page, which is a client like any other.
pub(crate) fn connector(services: Weak<Services>) -> Connector {
    Box::new(move || {
        let (client_to, server_from) = tokio::io::duplex(PIPE_BYTES);
        let (server_to, client_from) = tokio::io::duplex(PIPE_BYTES);
        if let Some(services) = services.upgrade() {
            tokio::spawn(serve(services, server_from, server_to));
        }
        Client::new(client_from, client_to)
    })
}

async fn serve(
    services: Arc<Services>,
    from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Send + Unpin + 'static,
) {
    let peer = Arc::new(Peer::new(services));
    let (answers, lines) = mpsc::channel::<String>(16);
    tokio::spawn(write_answers(peer.caller.clone(), lines, to));
    let mut reader = Reader::new(from).taking_frames();
    let open = Arc::new(Semaphore::new(MAX_OPEN_REQUESTS));
    while let Ok(permit) = open.clone().acquire_owned().await {
        let line = tokio::select! {
            () = dead_link(&peer.caller, reader.pulse()) => break,
            line = reader.next() => line,
        };
        let (id, method, params) = match line {
            Ok(Some(Line::Message(wire::Message { id, method: Some(method), params, .. }))) => {
                (id, method, params)
            }
            Ok(Some(Line::Noise { text, .. })) if text.is_empty() => continue,
            Ok(Some(other)) => {
                let _ = answers.send(wire::rejection(other)).await;
                continue;
            }
            Ok(None) | Err(_) => break,
        };
        if method == Hello::METHOD {
            peer.caller.mark_as_link();
        }
        let (peer, answers) = (peer.clone(), answers.clone());
        // A request runs to its end even if its sender leaves, so none stops in the middle of a commit.
        tokio::spawn(async move {
            let outcome = requests::dispatch(&peer, &method, params.as_deref()).await;
            if let Some(id) = id {
                let _ = answers.send(wire::response(&id, outcome.map_err(explained))).await;
            }
            drop(permit);
        });
    }
    peer.caller.mark_as_gone();
    // At once, and again for one that an open request was still creating.
    peer.remove_temporary_chats().await;
    let _ = open.acquire_many(MAX_OPEN_REQUESTS as u32).await;
    peer.clean_up().await;
}

/// The machine that dialled pings all the time, so silence is a link that died without closing.
async fn dead_link(caller: &Caller, pulse: Pulse) {
    if caller.is_link() { pulse.silence(LINK_SILENCE).await } else { std::future::pending().await }
}

async fn write_answers(
    caller: Arc<Caller>,
    mut lines: mpsc::Receiver<String>,
    mut to: impl AsyncWrite + Unpin,
) {
    loop {
        let bytes = match timeout(HEARTBEAT_EVERY, lines.recv()).await {
            Ok(Some(line)) if caller.takes_frames() => wire::framed(line),
            Ok(Some(line)) => line.into_bytes(),
            Ok(None) => return,
            // Its pings may be waiting behind a slow upload.
            Err(_) if caller.takes_frames() => b"\n".to_vec(),
            Err(_) => continue,
        };
        if to.write_all(&bytes).await.is_err() {
            return;
        }
    }
}
