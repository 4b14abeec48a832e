//! Connections: lines in, answers out, and noticing that the other end has gone.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tote_link::HEARTBEAT_EVERY;
use tote_rpc::Client;
use tote_rpc::api::{Hello, Request};
use tote_rpc::wire::{self, Line, Message, Reader};

use crate::platform::explained;
use crate::requests::{self, Peer, Services};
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

pub(crate) async fn serve(
    services: Arc<Services>,
    from: impl AsyncRead + Send + Unpin + 'static,
    mut to: impl AsyncWrite + Send + Unpin + 'static,
) {
    let peer = Arc::new(Peer::new(services));
    let open = Arc::new(Semaphore::new(MAX_OPEN_REQUESTS));
    let mut reader = Reader::new(from);
    match opening(&peer, &mut reader, &mut to).await {
        Opening::Request(first) => answer(&peer, &open, Some(first), reader, to).await,
        Opening::Link => {
            let on_control = |control| {
                let (from, to) = tokio::io::split(control);
                answer(&peer, &open, None, Reader::new(from), to)
            };
            tote_link::serve(reader.into_rest(), to, &peer.caller.streams, on_control).await;
        }
        Opening::Closed => {}
    }
    peer.caller.mark_as_gone();
    // At once, and again for one that an open request was still creating.
    peer.remove_temporary_chats().await;
    let _ = open.acquire_many(MAX_OPEN_REQUESTS as u32).await;
    peer.clean_up().await;
}

enum Opening {
    /// The connection goes on in lines, of which this is the first.
    Request(Line),
    /// Another daemon's `hello` has been answered.
    Link,
    Closed,
}

async fn opening(
    peer: &Peer,
    reader: &mut Reader<impl AsyncRead + Unpin>,
    to: &mut (impl AsyncWrite + Unpin),
) -> Opening {
    while let Ok(Some(line)) = reader.next().await {
        let hello = match line {
            Line::Message(hello) if hello.method.as_deref() == Some(Hello::METHOD) => hello,
            other => return Opening::Request(other),
        };
        peer.caller.mark_as_link();
        let outcome = requests::dispatch(peer, Hello::METHOD, hello.params.as_deref()).await;
        // With no id it comes from `tote link`, and only confines the connection.
        let Some(id) = hello.id else { continue };
        let is_agreed = outcome.is_ok();
        if to.write_all(wire::response(&id, outcome).as_bytes()).await.is_ok() && is_agreed {
            return Opening::Link;
        }
    }
    Opening::Closed
}

async fn answer(
    peer: &Arc<Peer>,
    open: &Arc<Semaphore>,
    mut first: Option<Line>,
    mut reader: Reader<impl AsyncRead + Unpin>,
    to: impl AsyncWrite + Send + Unpin + 'static,
) {
    let (answers, lines) = mpsc::channel::<String>(16);
    tokio::spawn(write_answers(peer.caller.is_link(), lines, to));
    while let Ok(permit) = open.clone().acquire_owned().await {
        let line = match first.take() {
            Some(line) => Ok(Some(line)),
            None => reader.next().await,
        };
        let (id, method, params) = match line {
            Ok(Some(Line::Message(Message { id, method: Some(method), params, .. }))) => {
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
        let peer = peer.clone();
        let answers = answers.clone();
        // A request runs to its end even if its sender leaves, so none stops in the middle of a
        // commit.
        tokio::spawn(async move {
            let outcome = requests::dispatch(&peer, &method, params.as_deref()).await;
            if let Some(id) = id {
                let _ = answers.send(wire::response(&id, outcome.map_err(explained))).await;
            }
            drop(permit);
        });
    }
}

async fn write_answers(
    is_link: bool,
    mut lines: mpsc::Receiver<String>,
    mut to: impl AsyncWrite + Unpin,
) {
    loop {
        let line = match timeout(HEARTBEAT_EVERY, lines.recv()).await {
            Ok(Some(line)) => line,
            Ok(None) => return,
            // Its pings may be waiting behind a slow upload.
            Err(_) if is_link => "\n".into(),
            Err(_) => continue,
        };
        if to.write_all(line.as_bytes()).await.is_err() || to.flush().await.is_err() {
            return;
        }
    }
}
