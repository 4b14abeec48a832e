//! A link with the test in the middle, to cut it, delay it, or put words in the far side's mouth.

use std::collections::HashMap;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::tcp::OwnedReadHalf;
use tokio::task::block_in_place;
use tokio::time::Instant;
use tote_link::{Acceptor, Opener, Stream, StreamId, Traffic, compressed};

use crate::Machine;

pub struct Message<'a> {
    /// Without `_tote/`. An answer has the method of its request.
    pub method: &'a str,
    pub is_answer: bool,
    pub json: &'a mut Value,
}

pub enum Fate {
    Pass,
    /// The message is lost, and the connection with it.
    Cut,
    /// The same, and no new connection gets through until [`Link::restore`].
    Down,
    /// These bytes go first.
    After(Vec<u8>),
}

/// A message on a stream of bulk data.
pub struct Data<'a> {
    pub is_from_far: bool,
    pub bytes: &'a mut Vec<u8>,
}

type Meddler = Box<dyn FnMut(Message) -> Fate + Send>;
type DataMeddler = Box<dyn FnMut(Data) + Send>;

pub struct Link {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    meddler: Mutex<Meddler>,
    data_meddler: Mutex<DataMeddler>,
    down: AtomicBool,
    delay: Mutex<Duration>,
    open: Mutex<Vec<TcpStream>>,
}

impl Link {
    pub fn to(far: &Machine) -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            meddler: Mutex::new(Box::new(|_| Fate::Pass)),
            data_meddler: Mutex::new(Box::new(|_| {})),
            down: AtomicBool::new(false),
            delay: Mutex::default(),
            open: Mutex::default(),
        });
        let link = Link { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        let command = far.link_command();
        std::thread::spawn(move || {
            for near in
                listener.incoming().flatten().filter(|_| !shared.down.load(Ordering::SeqCst))
            {
                let shared = shared.clone();
                let command = command.clone();
                std::thread::spawn(move || {
                    let mut runtime = tokio::runtime::Builder::new_multi_thread();
                    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
                    runtime.block_on(shared.serve(near, &command));
                    runtime.shutdown_background();
                });
            }
        });
        link
    }

    /// For `tote machine add NAME --command`.
    pub fn command(&self) -> String {
        format!("exec bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}; cat <&3 & exec cat >&3'", self.port)
    }

    pub fn meddle(&self, meddler: impl FnMut(Message) -> Fate + Send + 'static) {
        *self.shared.meddler.lock().unwrap() = Box::new(meddler);
    }

    pub fn meddle_with_data(&self, meddler: impl FnMut(Data) + Send + 'static) {
        *self.shared.data_meddler.lock().unwrap() = Box::new(meddler);
    }

    pub fn set_round_trip(&self, time: Duration) {
        *self.shared.delay.lock().unwrap() = time / 2;
    }

    pub fn cut(&self) {
        self.shared.cut();
    }

    pub fn take_down(&self) {
        self.shared.down.store(true, Ordering::SeqCst);
        self.cut();
    }

    pub fn restore(&self) {
        self.meddle(|_| Fate::Pass);
        self.meddle_with_data(|_| {});
        self.shared.down.store(false, Ordering::SeqCst);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.take_down();
    }
}

impl Shared {
    fn cut(&self) {
        for stream in self.open.lock().unwrap().drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, command: &str) {
        socket.set_nodelay(true).unwrap();
        socket.set_nonblocking(true).unwrap();
        self.open.lock().unwrap().push(socket.try_clone().unwrap());
        let mut far = tokio::process::Command::new("sh")
            .args(["-c", command])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let pipes = tokio::io::join(far.stdout.take().unwrap(), far.stdin.take().unwrap());
        let (near, delayed) = tokio::io::duplex(1 << 20);
        let (from_near, to_near) = tokio::net::TcpStream::from_std(socket).unwrap().into_split();
        let (from_us, to_us) = tokio::io::split(delayed);
        tokio::join!(
            self.delay(from_near, to_us, acknowledge_at_once),
            self.delay(from_us, to_near, |_| {}),
            self.clone().relay(Box::new(near), Box::new(pipes)),
        );
        let _ = far.wait().await;
    }

    async fn delay<Reader: AsyncRead + Unpin>(
        &self,
        mut from: Reader,
        mut to: impl AsyncWrite + Unpin,
        after_each_read: fn(&Reader),
    ) {
        let (queue, mut queued) = tokio::sync::mpsc::unbounded_channel();
        let reading = async move {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer).await {
                after_each_read(&from);
                let delay = Some(*self.delay.lock().unwrap()).filter(|delay| !delay.is_zero());
                let _ = queue.send((delay.map(|it| Instant::now() + it), buffer[..count].to_vec()));
            }
        };
        let writing = async move {
            while let Some((due, bytes)) = queued.recv().await {
                if let Some(due) = due {
                    tokio::time::sleep_until(due).await;
                }
                let _ = to.write_all(&bytes).await;
            }
            let _ = to.shutdown().await;
        };
        tokio::join!(reading, writing);
    }

    /// The releases that some tests run speak lines throughout.
    async fn relay(self: Arc<Self>, near: Stream, far: Stream) {
        let mut near = BufReader::new(near);
        let mut far = BufReader::new(far);
        let methods = Mutex::default();
        let Some(hello) = self.pass_line(&mut near, &mut far, &methods).await else { return };
        let Some(answer) = self.pass_line(&mut far, &mut near, &methods).await else { return };
        if hello["params"]["linkVersion"] == 1 || answer["result"].is_null() {
            return self.relay_lines(Box::new(near), Box::new(far), methods).await;
        }
        let ((from_near, to_near), (from_far, to_far)) =
            (tokio::io::split(near), tokio::io::split(far));
        let mut acceptor = Acceptor::new(from_near, to_near, Traffic::Mixed);
        let (opener, driver) = Opener::new(from_far, to_far, Traffic::Mixed);
        let accepting = async {
            while let Some(stream) = acceptor.next().await {
                tokio::spawn(self.clone().relay_stream(stream, opener.clone()));
            }
        };
        // What the far side has said last is still on its way.
        let far_has_gone = async {
            driver.await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        tokio::select! {
            () = accepting => {}
            () = far_has_gone => {}
        }
    }

    async fn relay_stream(self: Arc<Self>, mut near: Stream, opener: Opener) -> Option<()> {
        let id: StreamId = tote_link::receive(&mut near).await.ok()?;
        let mut far = opener.open().await.ok()?;
        tote_link::send(&mut far, &id).await.ok()?;
        if id == StreamId::CONTROL {
            self.relay_lines(compressed(near), compressed(far), Mutex::default()).await;
            return Some(());
        }
        let ((from_near, to_near), (from_far, to_far)) =
            (tokio::io::split(near), tokio::io::split(far));
        tokio::select! {
            end = self.pass_data(from_near, to_far, false) => end,
            end = self.pass_data(from_far, to_near, true) => end,
        }
    }

    async fn pass_data(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        is_from_far: bool,
    ) -> Option<()> {
        loop {
            let mut bytes = vec![0; from.read_u32().await.ok()? as usize];
            from.read_exact(&mut bytes).await.ok()?;
            block_in_place(|| {
                self.data_meddler.lock().unwrap()(Data { is_from_far, bytes: &mut bytes })
            });
            let _ = to.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await;
        }
    }

    async fn relay_lines(self: &Arc<Self>, near: Stream, far: Stream, methods: Methods) {
        let ((from_near, to_near), (from_far, to_far)) =
            (tokio::io::split(near), tokio::io::split(far));
        let methods = Arc::new(methods);
        let mut directions = tokio::task::JoinSet::new();
        for (from, mut to) in [(from_near, to_far), (from_far, to_near)] {
            let shared = self.clone();
            let methods = methods.clone();
            let mut from = BufReader::new(from);
            directions.spawn(async move {
                while shared.pass_line(&mut from, &mut to, &methods).await.is_some() {}
            });
        }
        directions.join_next().await;
    }

    /// None once the connection has ended.
    async fn pass_line(
        &self,
        from: &mut (impl AsyncBufRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
        methods: &Methods,
    ) -> Option<Value> {
        let mut json = loop {
            let line = (&mut *from).lines().next_line().await.ok()??;
            if let Ok(json) = serde_json::from_str::<Value>(&line) {
                break json;
            }
        };
        let asked = json["method"].as_str().map(|method| method.replace("_tote/", ""));
        let is_answer = asked.is_none();
        // A release never hears of frames, so that every message stays a line.
        if asked.as_deref() == Some("use_frames") {
            json["method"] = "unknown".into();
        }
        let id = json["id"].as_u64().unwrap_or(0);
        let method = methods.lock().unwrap().entry(id).or_insert(asked.unwrap_or_default()).clone();
        let message = Message { method: &method, is_answer, json: &mut json };
        let mut bytes = match block_in_place(|| self.meddler.lock().unwrap()(message)) {
            Fate::Pass => Vec::new(),
            Fate::After(bytes) => bytes,
            fate @ (Fate::Cut | Fate::Down) => {
                self.down.fetch_or(matches!(fate, Fate::Down), Ordering::SeqCst);
                self.cut();
                return None;
            }
        };
        bytes.extend(format!("{json}\n").bytes());
        let _ = to.write_all(&bytes).await.and(to.flush().await);
        Some(json)
    }
}

/// Unlike ssh, bash leaves Nagle's algorithm on, so a late acknowledgement would hold back its next
/// write for 40 ms.
#[cfg(target_os = "linux")]
fn acknowledge_at_once(socket: &OwnedReadHalf) {
    let _ = socket.as_ref().set_quickack(true);
}

#[cfg(not(target_os = "linux"))]
fn acknowledge_at_once(_: &OwnedReadHalf) {}

/// Of each request, by its id.
type Methods = Mutex<HashMap<u64, String>>;
