//! A stand-in for a model provider, on loopback. The lines of the user's prompt script its replies:
//!
//! | Line | Reply |
//! |---|---|
//! | `say: TEXT` | The text |
//! | `run: COMMAND` | A call of the agent's own shell tool; the script goes on after its result |
//! | `tool: NAME JSON` | A call of any tool; with a JSON array, several at once |
//! | `stream: TEXT` | The text and then a dot every 10 ms until the agent hangs up; in a
//! continuation, just the text |
//! | `overflow: TEXT` | The text, ended as by the limit on output tokens |
//! | `fail: STATUS [MESSAGE]` | That HTTP status; in a continuation, nothing |
//!
//! A continuation quotes its prompt, so its script starts again.

mod prefix;
mod script;
mod wire;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use prefix::Arrival;
use script::Reply;
pub use wire::{CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS};

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub body: String,
    /// The first message with a script, which tells conversations apart.
    opening: String,
    /// The message whose script it was answered from.
    pub prompt: String,
    /// How many tool results follow that message.
    pub results: usize,
    /// When the agent broke off the reply.
    pub hung_up: Option<Instant>,
}

pub struct Model {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
    checks_arrivals: AtomicBool,
}

/// SAME-CONVERSATION, in every test that moves a chat.
impl Drop for Model {
    fn drop(&mut self) {
        if *self.checks_arrivals.get_mut() && !std::thread::panicking() {
            for Arrival { difference, .. } in self.arrivals() {
                let [was, is] = difference.unwrap_or_default();
                assert!(
                    was.is_empty(),
                    "the conversation was edited in a move:\nwas {was}\nis  {is}"
                );
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Hidden {
    words: &'static str,
    script: &'static str,
}

impl Model {
    pub fn start() -> Model {
        Model::start_at("127.0.0.1")
    }

    /// For agents in a test's own pods, to which its loopback is closed.
    pub fn start_at(host: &str) -> Model {
        Model::serving(host, None)
    }

    /// A prompt with these words is answered by `script`, which the agent never shows.
    pub fn answering(words: &'static str, script: &'static str) -> Model {
        Model::serving("127.0.0.1", Some(Hidden { words, script }))
    }

    fn serving(host: &str, hidden: Option<Hidden>) -> Model {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let model = Model {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
            checks_arrivals: true.into(),
        };
        let requests = model.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                std::thread::spawn(move || serve(&stream, &requests, hidden));
            }
        });
        model
    }

    /// For a test in which the agent itself changes its earlier words, or a takeover loses some.
    pub fn allow_edits(&self) {
        self.checks_arrivals.store(false, Ordering::Relaxed);
    }

    /// What the first request after each move repeats of the last one before it.
    pub fn arrivals(&self) -> Vec<Arrival> {
        prefix::arrivals(&self.requests())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Those that offer tools: the conversation, without requests for titles and summaries.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The first request of each turn whose prompt has this text.
    pub fn turns_with(&self, text: &str) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.results == 0 && request.prompt.contains(text))
            .collect()
    }
}

fn serve(
    mut stream: &TcpStream,
    requests: &Mutex<Vec<Request>>,
    hidden: Option<Hidden>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let at = Instant::now();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    if let Some(Hidden { words, script }) = hidden {
        body = body.replace(words, &format!("{words}\n{script}\n").replace('\n', "\\n"));
    }
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    let reply = Reply::to(&request);
    if path.ends_with("okens") {
        return whole(stream, 200, &json!({"input_tokens": 10, "totalTokens": 10}));
    }
    let number = reply.scripted_by.clone().map(|(prompt, results)| {
        let mut requests = requests.lock().unwrap();
        requests.push(Request {
            at,
            body,
            opening: script::opening(&request).into(),
            prompt,
            results,
            hung_up: None,
        });
        requests.len() - 1
    });
    let Some(format) = wire::Format::of(path, number.is_some()) else {
        return whole(stream, 404, &json!({}));
    };
    if let Some((status, message)) = &reply.failure {
        return whole(
            stream,
            *status,
            &json!({
                "type": "error",
                "error": {"type": "api_error", "code": status, "message": message},
            }),
        );
    } else if request["stream"] != true && !path.contains(":stream") {
        return whole(stream, 200, &format.unstreamed(&reply.text));
    }
    stream.write_all(
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n",
    )?;
    let mut send = |events: Vec<Value>| {
        stream.write_all(events.iter().map(wire::frame).collect::<String>().as_bytes())
    };
    let model = &request["model"];
    send(format.opening(model))?;
    send(format.text(&reply.text))?;
    if !reply.endless {
        return send(format.closing(&reply));
    }
    until_hang_up(stream, || {
        (&*stream)
            .write_all(format.text(".").iter().map(wire::frame).collect::<String>().as_bytes())
    })?;
    if let Some(number) = number {
        requests.lock().unwrap()[number].hung_up = Some(Instant::now());
    }
    Ok(())
}

fn until_hang_up(
    mut stream: &TcpStream,
    mut tick: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_millis(10)))?;
    while stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        && tick().is_ok()
    {}
    Ok(())
}

fn whole(mut stream: &TcpStream, status: u16, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    write!(
        stream,
        "HTTP/1.1 {status} Scripted\r\ncontent-type: application/json\r\ncontent-length: \
         {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    )
}
