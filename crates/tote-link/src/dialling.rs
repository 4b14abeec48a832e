//! The side that dials.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tote_rpc::api::{DaemonStatus, Hello, Identity, LINK_VERSION, Request};
use tote_rpc::wire::{self, Line, Reader};
use tote_rpc::{Client, Code, Context, Result, WeakClient};

use crate::pulse::Pulse;
use crate::{HEARTBEAT_EVERY, Opener, SILENCE, Stream, StreamId, Traffic, compressed, send};

/// What a login may print before the answer to `hello`.
const MAX_BANNER_BYTES: u64 = 1 << 20;

/// It lasts until it is closed, or until no clone of it or of its `control` is left.
#[derive(Clone)]
pub struct Connection {
    pub control: Client,
    opener: Opener,
    pulse: Pulse,
    streams_opened: Arc<AtomicU32>,
}

impl Connection {
    /// Fails with [`Code::Refused`] if the other end has another link version.
    pub async fn dial(
        from: impl AsyncRead + Send + Unpin + 'static,
        mut to: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(Connection, Identity)> {
        let hello = wire::raw(&Hello { link_version: LINK_VERSION });
        // If it has gone, the end of its output says so.
        let _ = to.write_all(wire::request(Some(0), Hello::METHOD, &hello).as_bytes()).await;
        let mut reader = Reader::new(from.take(MAX_BANNER_BYTES));
        let identity = read_identity(&mut reader).await?;
        let mut rest = reader.into_rest();
        rest.get_mut().set_limit(u64::MAX);

        let (from, pulse) = Pulse::of(rest);
        let (opener, driver) = Opener::new(from, to, Traffic::Mixed);
        let driver = tokio::spawn(driver);
        let (from, to) = tokio::io::split(compressed(open(&opener, StreamId::CONTROL).await?));
        let control = Client::new(from, to);
        let link = control.downgrade();
        let heard = pulse.clone();
        let keeps_driving = opener.clone();
        tokio::spawn(async move {
            watch_over(link, heard).await;
            drop(keeps_driving);
            driver.abort();
        });
        Ok((Connection { control, opener, pulse, streams_opened: Arc::default() }, identity))
    }

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.control.call(request).await
    }

    /// Ends the connection if no byte comes for `limit` while it waits.
    pub async fn call_unless_silent_for<R: Request>(
        &self,
        limit: Duration,
        request: &R,
    ) -> Result<R::Reply> {
        tokio::select! {
            outcome = self.control.call(request) => outcome,
            () = self.pulse.clone().silence(limit) => {
                self.control.close(&silent_for(limit));
                Err(self.control.closed().await)
            }
        }
    }

    /// A stream for bulk data, and the number by which a request names it.
    pub async fn open(&self) -> Result<(StreamId, Stream)> {
        let id = StreamId(self.streams_opened.fetch_add(1, Ordering::Relaxed) + 1);
        Ok((id, open(&self.opener, id).await?))
    }
}

/// Runs a request beside this end's work on its stream. A request that fails ends the stream, and
/// its error says more than that does.
pub fn alongside<A, W>(
    asking: impl Future<Output = Result<A>>,
    working: impl Future<Output = Result<W>>,
) -> impl Future<Output = Result<(A, W)>> {
    // Joining holds each future more than once, and these can be large.
    let asking = Box::pin(asking);
    let working = Box::pin(working);
    let working = async {
        match working.await {
            Err(error) if error.code != Code::Unreachable => Err(error),
            outcome => Ok(outcome),
        }
    };
    async {
        let (answer, worked) = tokio::try_join!(biased; asking, working)?;
        Ok((answer, worked?))
    }
}

async fn open(opener: &Opener, id: StreamId) -> Result<Stream> {
    let mut stream = opener.open().await?;
    send(&mut stream, &id).await?;
    Ok(stream)
}

async fn read_identity(reader: &mut Reader<impl AsyncRead + Unpin>) -> Result<Identity> {
    while let Ok(Some(line)) = reader.next().await {
        if let Line::Message(message) = line
            && message.method.is_none()
        {
            return serde_json::from_str(message.outcome()?.get()).context("the answer to hello");
        }
    }
    Err(Code::Unreachable.error(match reader.position() {
        MAX_BANNER_BYTES.. => "the other side keeps sending text that answers nothing",
        _ => "the connection closed",
    }))
}

fn silent_for(limit: Duration) -> String {
    format!("the link has been silent for {} s", limit.as_secs())
}

/// Returns at the link's end. It closes one that has gone quiet, as after a change of network.
async fn watch_over(link: WeakClient, pulse: Pulse) {
    let ping = async {
        loop {
            tokio::time::sleep(HEARTBEAT_EVERY).await;
            let Some(client) = link.upgrade() else { return };
            // Giving up the wait lets a connection close that nobody else has.
            tokio::spawn(tokio::time::timeout(HEARTBEAT_EVERY, async move {
                client.call(&DaemonStatus {}).await
            }));
        }
    };
    tokio::select! {
        biased;
        _ = link.closed() => {}
        () = ping => {}
        () = pulse.silence(SILENCE) => {
            if let Some(client) = link.upgrade() {
                client.close(&silent_for(SILENCE));
            }
        }
    }
}
