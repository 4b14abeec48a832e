//! Many byte streams over one pair of pipes.

use std::future::poll_fn;
use std::task::{Poll, ready};

use async_compression::Level;
use async_compression::tokio::bufread::ZstdDecoder;
use async_compression::tokio::write::ZstdEncoder;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::{Config, Connection, Mode};

use crate::Error;

/// One too many would end them all, so their users stop well short of this.
const MAX_STREAMS: usize = 2048;
/// On top of the 256 KiB that each stream may have on its way. A request waits behind all of that,
/// which is 0.3 s at 20 Mbit/s.
const SHARED_WINDOW_BYTES: usize = 512 << 10;
const FRAME_BYTES: usize = 128 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// On a link between daemons, a stream begins with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct StreamId(pub(crate) u32);

impl StreamId {
    pub const CONTROL: StreamId = StreamId(0);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Requests, which must not wait long behind bulk data.
    Mixed,
    /// Only throughput counts.
    Bulk,
}

fn multiplex(
    from: impl AsyncRead + Send + Unpin + 'static,
    to: impl AsyncWrite + Send + Unpin + 'static,
    traffic: Traffic,
    mode: Mode,
) -> Connection<Compat<Stream>> {
    let mut config = Config::default();
    config.set_split_send_size(FRAME_BYTES).set_max_num_streams(MAX_STREAMS);
    if traffic == Traffic::Mixed {
        let guaranteed = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize;
        config.set_max_connection_receive_window(Some(guaranteed + SHARED_WINDOW_BYTES));
    }
    let from = BufReader::with_capacity(FRAME_BYTES, from);
    let pipes: Stream = match traffic {
        // A small frame's header and body then leave in one packet.
        Traffic::Mixed => Box::new(tokio::io::join(from, BufWriter::new(to))),
        Traffic::Bulk => Box::new(tokio::io::join(from, to)),
    };
    Connection::new(pipes.compat(), config, mode)
}

/// The end that opens streams. One that comes is closed unread.
#[derive(Clone)]
pub struct Opener(mpsc::Sender<oneshot::Sender<yamux::Stream>>);

impl PartialEq for Opener {
    fn eq(&self, other: &Opener) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl Opener {
    /// The future moves all bytes, until the pipes close or every clone is dropped.
    pub fn new(
        from: impl AsyncRead + Send + Unpin + 'static,
        to: impl AsyncWrite + Send + Unpin + 'static,
        traffic: Traffic,
    ) -> (Opener, impl Future<Output = ()> + Send + 'static) {
        let (opener, mut requests) = mpsc::channel::<oneshot::Sender<yamux::Stream>>(1);
        let mut connection = multiplex(from, to, traffic, Mode::Client);
        let mut waiting = None;
        let driver = poll_fn(move |context| {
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
                } else if !matches!(ready!(connection.poll_next_inbound(context)), Some(Ok(_))) {
                    return Poll::Ready(());
                }
            }
        });
        (Opener(opener), driver)
    }

    /// The other end hears of it with its first byte.
    pub async fn open(&self) -> Result<Stream, Error> {
        let (reply, opened) = oneshot::channel();
        self.0.send(reply).await.map_err(|_| Error::Lost)?;
        Ok(Box::new(opened.await.map_err(|_| Error::Lost)?.compat()))
    }
}

/// The end that streams come to.
pub struct Acceptor(Connection<Compat<Stream>>);

impl Acceptor {
    pub fn new(
        from: impl AsyncRead + Send + Unpin + 'static,
        to: impl AsyncWrite + Send + Unpin + 'static,
        traffic: Traffic,
    ) -> Acceptor {
        Acceptor(multiplex(from, to, traffic, Mode::Server))
    }

    /// None once the pipes have closed. Bytes move only while this is awaited.
    pub async fn next(&mut self) -> Option<Stream> {
        let stream = poll_fn(|context| self.0.poll_next_inbound(context)).await?.ok()?;
        Some(Box::new(stream.compat()))
    }
}

/// The control stream is zstd as a whole, since it carries logs. What is written leaves at a flush.
pub fn compressed(stream: Stream) -> Stream {
    let (from, to) = tokio::io::split(stream);
    let from = ZstdDecoder::new(BufReader::new(from));
    Box::new(tokio::io::join(from, ZstdEncoder::with_quality(to, Level::Precise(1))))
}
