//! A link with the test in the middle, to cut it, delay it, or put words in the far side's mouth.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use serde_json::Value;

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

type Meddler = Box<dyn FnMut(Message) -> Fate + Send>;

pub struct Link {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    meddler: Mutex<Meddler>,
    down: AtomicBool,
    delay: Mutex<Duration>,
    open: Mutex<Vec<TcpStream>>,
}

impl Link {
    pub fn to(far: &Machine) -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (down, delay, open) = Default::default();
        let shared =
            Arc::new(Shared { meddler: Mutex::new(Box::new(|_| Fate::Pass)), down, delay, open });
        let (link, command) = (
            Link { port: listener.local_addr().unwrap().port(), shared: shared.clone() },
            far.link_command(),
        );
        std::thread::spawn(move || {
            for near in
                listener.incoming().flatten().filter(|_| !shared.down.load(Ordering::SeqCst))
            {
                let (shared, command) = (shared.clone(), command.clone());
                std::thread::spawn(move || shared.serve(&near, &command));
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
        self.open
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    fn serve(&self, near: &TcpStream, command: &str) {
        near.set_nodelay(true).unwrap();
        self.open.lock().unwrap().push(near.try_clone().unwrap());
        let mut far = Command::new("sh")
            .args(["-c", command])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (stdin, stdout, methods) =
            (far.stdin.take().unwrap(), far.stdout.take().unwrap(), Mutex::default());
        std::thread::scope(|scope| {
            scope.spawn(|| self.relay(near, stdin, &methods));
            self.relay(stdout, near, &methods);
            let _ = near.shutdown(Shutdown::Both);
        });
        let _ = far.wait();
    }

    fn relay(
        &self,
        from: impl Read,
        mut to: impl Write + Send,
        methods: &Mutex<HashMap<u64, String>>,
    ) {
        let (queue, queued) = mpsc::channel::<(Instant, Vec<u8>)>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                queued.into_iter().try_for_each(|(due, bytes)| {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    to.write_all(&bytes)
                })
            });
            for mut json in BufReader::new(from)
                .lines()
                .map_while(Result::ok)
                .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
            {
                let (id, asked) = (
                    json["id"].as_u64().unwrap_or(0),
                    json["method"].as_str().map(|method| method.replace("_tote/", "")),
                );
                let is_answer = asked.is_none();
                // The far side never hears of frames, so that every message stays a line.
                if asked.as_deref() == Some("use_frames") {
                    json["method"] = "unknown".into();
                }
                let method =
                    methods.lock().unwrap().entry(id).or_insert(asked.unwrap_or_default()).clone();
                let mut bytes = match self.meddler.lock().unwrap()(Message {
                    method: &method,
                    is_answer,
                    json: &mut json,
                }) {
                    Fate::Pass => Vec::new(),
                    Fate::After(bytes) => bytes,
                    fate @ (Fate::Cut | Fate::Down) => {
                        self.down.fetch_or(matches!(fate, Fate::Down), Ordering::SeqCst);
                        self.cut();
                        break;
                    }
                };
                bytes.extend(format!("{json}\n").bytes());
                let _ = queue.send((Instant::now() + *self.delay.lock().unwrap(), bytes));
            }
            drop(queue);
        });
    }
}
