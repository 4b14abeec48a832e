//! The calling end of a connection.
//!
//! FAR-SIDE-IS-A-GUEST: a client has no handlers. A request from the other end goes nowhere.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};

use crate::api::Request;
use crate::wire::{self, Line, Reader};
use crate::{Code, Context, Error, Result};

/// More lines than this in a row that answer nothing are not a login banner.
const MAX_STRAY_LINES: usize = 10_000;

type Waiting = HashMap<u64, oneshot::Sender<Result<Box<RawValue>>>>;

/// Calls may overlap. The connection closes when the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    outgoing: mpsc::Sender<String>,
    shared: Arc<Shared>,
}

/// A way to the daemon that outlasts any one connection.
pub trait Calls {
    fn call<R: Request>(&self, request: &R) -> impl Future<Output = Result<R::Reply>>;
}

/// Does not keep the connection open.
pub struct WeakClient {
    outgoing: mpsc::WeakSender<String>,
    shared: Arc<Shared>,
}

impl WeakClient {
    pub fn upgrade(&self) -> Option<Client> {
        Some(Client { outgoing: self.outgoing.upgrade()?, shared: self.shared.clone() })
    }

    pub async fn closed(&self) -> Error {
        self.shared.closed().await
    }
}

struct Shared {
    next_id: AtomicU64,
    answers: AtomicU64,
    waiting: Mutex<Waiting>,
    closed: watch::Sender<Option<Error>>,
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn closed(&self) -> Error {
        let mut closed = self.closed.subscribe();
        let why = closed.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        why.unwrap_or_default()
    }

    fn close(&self, why: &str) {
        self.closed.send_modify(|closed| {
            closed.get_or_insert_with(|| Code::Unreachable.error(why));
        });
    }
}

impl Client {
    pub fn new(
        from: impl AsyncRead + Send + Unpin + 'static,
        mut to: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Client {
        let (outgoing, mut lines) = mpsc::channel::<String>(16);
        let reader = Reader::new(from);
        let shared = Arc::new(Shared {
            next_id: AtomicU64::new(1),
            answers: AtomicU64::new(0),
            waiting: Mutex::default(),
            closed: watch::Sender::new(None),
        });
        let task = shared.clone();
        tokio::spawn(async move {
            let mut closed = task.closed.subscribe();
            let write = async {
                while let Some(line) = lines.recv().await {
                    if to.write_all(line.as_bytes()).await.is_err() || to.flush().await.is_err() {
                        return;
                    }
                }
            };
            let why = tokio::select! {
                why = read_answers(reader, &task) => why,
                () = write => "the connection closed",
                _ = closed.wait_for(Option::is_some) => "",
            };
            task.close(why);
        });
        Client { outgoing, shared }
    }

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let reply = self.call_raw(R::METHOD, &wire::raw(request)).await?;
        serde_json::from_str(reply.get()).context(format_args!("the answer to {}", R::METHOD))
    }

    pub async fn call_raw(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>> {
        let id = self.shared.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.shared.waiting().insert(id, sender);
        let exchange = async {
            self.outgoing.send(wire::request(Some(id), method, params)).await.ok()?;
            answer.await.ok()
        };
        tokio::select! {
            biased;
            Some(answer) = exchange => answer,
            error = self.closed() => Err(error),
        }
    }

    pub fn downgrade(&self) -> WeakClient {
        WeakClient { outgoing: self.outgoing.downgrade(), shared: self.shared.clone() }
    }

    /// How many answers have come.
    pub fn answers(&self) -> u64 {
        self.shared.answers.load(Ordering::Relaxed)
    }

    pub fn close(&self, why: &str) {
        self.shared.close(why);
    }

    pub fn is_closed(&self) -> bool {
        self.shared.closed.borrow().is_some()
    }

    pub async fn closed(&self) -> Error {
        self.shared.closed().await
    }
}

async fn read_answers(mut reader: Reader<impl AsyncRead + Unpin>, shared: &Shared) -> &'static str {
    let mut stray = 0;
    while stray < MAX_STRAY_LINES {
        stray += 1;
        let message = match reader.next().await {
            Ok(Some(Line::Message(message))) if message.method.is_none() => message,
            Ok(Some(Line::Message(_) | Line::Noise { .. })) => continue,
            Ok(Some(Line::TooLong)) => return "the other side sent a line longer than 64 MiB",
            Ok(None) | Err(_) => return "the connection closed",
        };
        let id = message.id.as_ref().and_then(serde_json::Value::as_u64);
        if let Some(caller) = id.and_then(|id| shared.waiting().remove(&id)) {
            stray = 0;
            shared.answers.fetch_add(1, Ordering::Relaxed);
            let _ = caller.send(message.outcome());
        }
    }
    "the other side keeps sending text that answers nothing"
}
