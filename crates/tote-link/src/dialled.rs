//! The side that is dialled, once it has answered `hello`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use crate::pulse::Pulse;
use crate::{Acceptor, Error, SILENCE, Stream, StreamId, Traffic, compressed, receive};

/// A stream and the request that names it are sent together, and either may come first.
const CLAIM_WAIT: Duration = Duration::from_secs(60);
const PIPE_BYTES: usize = 512 << 10;

/// The streams that a caller has opened, each until a request claims it.
#[derive(Default)]
pub struct Inbound {
    unclaimed: Mutex<HashMap<StreamId, (Instant, Stream)>>,
    has_grown: Notify,
    opened_here: AtomicU32,
}

impl Inbound {
    pub async fn claim(&self, id: StreamId) -> Result<Stream, Error> {
        let waiting = async {
            loop {
                let has_grown = self.has_grown.notified();
                if let Some((_, stream)) = self.unclaimed().remove(&id) {
                    return stream;
                }
                has_grown.await;
            }
        };
        timeout(CLAIM_WAIT, waiting).await.map_err(|_| Error::Lost)
    }

    /// What [`crate::Connection::open`] is to a caller in this process.
    pub fn open(&self) -> (StreamId, Stream) {
        let id = StreamId(self.opened_here.fetch_add(1, Ordering::Relaxed) + 1);
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        self.add(id, Box::new(ours));
        (id, Box::new(theirs))
    }

    fn add(&self, id: StreamId, stream: Stream) {
        let mut unclaimed = self.unclaimed();
        unclaimed.retain(|_, (since, _)| since.elapsed() < CLAIM_WAIT);
        unclaimed.insert(id, (Instant::now(), stream));
        self.has_grown.notify_waiters();
    }

    fn unclaimed(&self) -> MutexGuard<'_, HashMap<StreamId, (Instant, Stream)>> {
        self.unclaimed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives `answer` the control stream, and `inbound` the others. Returns when `answer` does, or when
/// the link closes or falls silent. Every stream ends with it.
pub async fn serve<Answering: Future<Output = ()>>(
    from: impl AsyncRead + Send + Unpin + 'static,
    to: impl AsyncWrite + Send + Unpin + 'static,
    inbound: &Inbound,
    answer: impl FnOnce(Stream) -> Answering,
) {
    let (from, pulse) = Pulse::of(from);
    let mut acceptor = Acceptor::new(from, to, Traffic::Mixed);
    let (named, mut streams) = mpsc::channel(1);
    let accepting = async {
        while let Some(mut stream) = acceptor.next().await {
            let named = named.clone();
            tokio::spawn(async move {
                if let Ok(id) = receive::<StreamId>(&mut stream).await {
                    let _ = named.send((id, stream)).await;
                }
            });
        }
    };
    let sorting = async {
        while let Some((id, stream)) = streams.recv().await {
            inbound.add(id, stream);
        }
    };
    let answering = async {
        if let Ok(control) = inbound.claim(StreamId::CONTROL).await {
            answer(compressed(control)).await;
        }
    };
    tokio::select! {
        () = accepting => {}
        () = sorting => {}
        () = answering => {}
        () = pulse.silence(SILENCE) => {}
    }
}
