//! Bytes to messages and back, for agents, clients and links alike.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::sync::watch;

use crate::{Code, Error, Result};

/// The longest line that anyone may send.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// On a link, a line `tote-frame N` announces N bytes of zstd, which hold the line that is meant.
/// That takes base64 back to the size of its bytes.
const FRAME: &str = "tote-frame ";
const MIN_FRAMED_BYTES: usize = 2048;

#[derive(Debug)]
pub enum Line {
    Message(Message),
    /// Not JSON-RPC: a login banner, say, or an agent's own logging.
    Noise {
        text: String,
        is_json: bool,
    },
    /// The line passed the limit. The rest of it is skipped.
    TooLong,
}

#[derive(Debug, Deserialize)]
pub struct Message {
    pub id: Option<Value>,
    pub method: Option<String>,
    pub params: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub result: Option<Box<RawValue>>,
    pub error: Option<Value>,
}

fn even_if_null<'de, D: serde::Deserializer<'de>>(d: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(d).map(Some)
}

pub struct Reader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    expected: Expected,
    takes_frames: bool,
    position: u64,
    heard: watch::Sender<()>,
}

#[derive(Clone, Copy)]
enum Expected {
    Line,
    /// The rest of a line that is too long.
    Excess,
    /// With this many bytes in all.
    Frame(usize),
}

/// Tells when bytes come, whether or not they end a message.
#[derive(Clone)]
pub struct Pulse(watch::Receiver<()>);

impl Pulse {
    /// Returns once no byte has come for `limit`.
    pub async fn silence(mut self, limit: Duration) {
        while let Ok(heard) = tokio::time::timeout(limit, self.0.changed()).await {
            if heard.is_err() {
                // The stream has ended, which its reader reports.
                std::future::pending::<()>().await;
            }
        }
    }
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Reader {
            source: BufReader::with_capacity(64 << 10, source),
            line: Vec::new(),
            expected: Expected::Line,
            takes_frames: false,
            position: 0,
            heard: watch::Sender::new(()),
        }
    }

    /// For the output of another tote, which may use [`framed`].
    pub fn taking_frames(self) -> Self {
        Reader { takes_frames: true, ..self }
    }

    /// How many bytes it has taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn pulse(&self) -> Pulse {
        Pulse(self.heard.subscribe())
    }

    /// `None` at the end of the stream. Cancelling this loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let bytes = self.source.fill_buf().await?;
            if bytes.is_empty() {
                return Ok(None);
            }
            self.heard.send_replace(());
            let end = match self.expected {
                Expected::Line | Expected::Excess => memchr::memchr(b'\n', bytes).map(|at| at + 1),
                Expected::Frame(size) => {
                    Some(size - self.line.len()).filter(|end| *end <= bytes.len())
                }
            };
            let taken = end.unwrap_or(bytes.len());
            if !matches!(self.expected, Expected::Excess) {
                self.line.extend_from_slice(&bytes[..taken]);
            }
            self.source.consume(taken);
            self.position += taken as u64;
            if self.line.len() > MAX_LINE_BYTES {
                self.line = Vec::new();
                self.expected = if end.is_some() { Expected::Line } else { Expected::Excess };
                return Ok(Some(Line::TooLong));
            }
            if end.is_some()
                && let Some(line) = self.finish()?
            {
                return Ok(Some(line));
            }
        }
    }

    /// What was expected is whole.
    fn finish(&mut self) -> io::Result<Option<Line>> {
        let bytes = std::mem::take(&mut self.line);
        match std::mem::replace(&mut self.expected, Expected::Line) {
            Expected::Excess => Ok(None),
            Expected::Frame(_) => unframe(&bytes).map(|line| Some(parse(line))),
            Expected::Line => match frame_size(&bytes).filter(|_| self.takes_frames) {
                Some(size) => {
                    self.expected = Expected::Frame(size);
                    Ok(None)
                }
                None => Ok(Some(parse(bytes))),
            },
        }
    }
}

/// What to write for `line` to a reader that takes frames.
pub fn framed(line: String) -> Vec<u8> {
    let worth_it = (MIN_FRAMED_BYTES..MAX_LINE_BYTES).contains(&line.len());
    match worth_it.then(|| zstd::bulk::compress(line.as_bytes(), 1)) {
        // It ends as a line does, for whatever relays the link by lines.
        Some(Ok(frame)) => {
            [format!("{FRAME}{}\n", frame.len() + 1).as_bytes(), &frame, b"\n"].concat()
        }
        Some(Err(_)) | None => line.into_bytes(),
    }
}

fn frame_size(line: &[u8]) -> Option<usize> {
    let size =
        str::from_utf8(line.strip_prefix(FRAME.as_bytes())?).ok()?.trim_end().parse().ok()?;
    (1..=MAX_LINE_BYTES).contains(&size).then_some(size)
}

fn unframe(frame: &[u8]) -> io::Result<Vec<u8>> {
    let frame = frame.strip_suffix(b"\n").unwrap_or(frame);
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size =
        size.filter(|size| *size <= MAX_LINE_BYTES as u64).ok_or(io::ErrorKind::InvalidData)?;
    zstd::bulk::decompress(frame, size as usize)
}

/// An agent's JSON, such that a broken character costs only itself.
pub fn text(mut bytes: Vec<u8>) -> String {
    mend_surrogates(&mut bytes);
    String::from_utf8(bytes)
        .unwrap_or_else(|broken| String::from_utf8_lossy(broken.as_bytes()).into_owned())
}

fn parse(bytes: Vec<u8>) -> Line {
    let text = text(bytes);
    match serde_json::from_str::<Message>(&text) {
        Ok(m) if m.method.is_some() || m.result.is_some() || m.error.is_some() => Line::Message(m),
        _ => Line::Noise {
            is_json: serde_json::from_str::<&RawValue>(&text).is_ok(),
            text: text.trim_end().chars().take(500).collect(),
        },
    }
}

/// JavaScript agents cut strings between the halves of an emoji, and JSON parsers refuse that.
fn mend_surrogates(line: &mut [u8]) {
    let unit = |line: &[u8], at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = line.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match (unit(line, at), unit(line, at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                line[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
}

pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("API types have only string keys")
}

fn line(id: Option<&Value>, fields: std::fmt::Arguments<'_>) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    let line = format!("{{\"jsonrpc\":\"2.0\",{id}{fields}}}\n");
    if line.is_ascii() {
        return line;
    }
    // Some readers take these for line ends.
    line.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029").replace('\u{85}', "\\u0085")
}

/// With no id, a notification.
pub fn request(id: Option<u64>, method: &str, params: &RawValue) -> String {
    line(
        id.map(Value::from).as_ref(),
        format_args!(r#""method":{},"params":{params}"#, json!(method)),
    )
}

pub fn response(id: &Value, outcome: Result<Box<RawValue>>) -> String {
    let error = match outcome {
        Ok(result) => return line(Some(id), format_args!(r#""result":{result}"#)),
        Err(error) => error,
    };
    let code = match error.code {
        Code::UnknownMethod => -32601,
        Code::Usage => -32602,
        _ => 1,
    };
    failure(id, code, &error)
}

/// The answer to a line that is no request.
pub fn rejection(line: Line) -> String {
    let (code, problem) = match line {
        Line::TooLong => (-32600, "a line may have at most 64 MiB"),
        Line::Noise { is_json: false, .. } => (-32700, "that line is not JSON"),
        Line::Noise { .. } | Line::Message(_) => (-32600, "that line is not one JSON-RPC request"),
    };
    failure(&Value::Null, code, &Code::Usage.error(problem))
}

fn failure(id: &Value, code: i32, error: &Error) -> String {
    let error = json!({"code": code, "message": error.message, "data": error});
    line(Some(id), format_args!(r#""error":{error}"#))
}

pub(crate) fn error_of(mut error: Value) -> Error {
    serde_json::from_value(error["data"].take())
        .unwrap_or_else(|_| Code::Failed.error(&error["message"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_all(bytes: &[u8]) -> Vec<String> {
        let (mut reader, mut seen) = (Reader::new(bytes).taking_frames(), Vec::new());
        while let Some(line) = reader.next().await.unwrap() {
            seen.push(match line {
                Line::Message(m) => serde_json::from_str(m.result.unwrap().get()).unwrap(),
                Line::Noise { .. } => "noise".to_owned(),
                Line::TooLong => "too long".to_owned(),
            });
        }
        seen
    }

    #[tokio::test]
    async fn whatever_is_not_json_rpc_is_noise() {
        let bytes = b"migrating...\n\x1b[0m\n42\n{\"id\":1,\"level\":\"info\"}\n{\"id\":1,\"result\":\"ok\"}\r\n";
        assert_eq!(read_all(bytes).await, ["noise", "noise", "noise", "noise", "ok"]);
    }

    #[tokio::test]
    async fn broken_text_costs_one_character_and_not_the_message() {
        let bytes = b"{\"result\":\"a\\ud83d b\xff \\ud83d\\ude00 \\\\ud83d \xe2\x80\xa8\"}\n";
        assert_eq!(read_all(bytes).await, ["a\u{fffd} b\u{fffd} \u{1f600} \\ud83d \u{2028}"]);
    }

    #[tokio::test]
    async fn a_line_past_the_limit_is_dropped_and_the_next_is_read() {
        let mut bytes = vec![b'x'; MAX_LINE_BYTES + 100_000];
        bytes.extend(b"\n{\"result\":\"next\"}\n");
        assert_eq!(read_all(&bytes).await, ["too long", "next"]);
    }

    #[tokio::test]
    async fn a_long_line_travels_as_a_smaller_frame_between_plain_ones() {
        let (long, answer) =
            ("line\n".repeat(100_000), |text: &str| format!("{}\n", json!({"result": text})));
        let bytes = ["before", &long, "after"].map(|text| framed(answer(text))).concat();
        assert!(bytes.len() < 1000);
        assert_eq!(read_all(&bytes).await, ["before", &long, "after"]);
    }

    #[test]
    fn a_line_that_is_no_request_gets_the_standard_code() {
        for (line, code) in [("{bad", "-32700"), ("[]", "-32600"), (r#"{"id":7}"#, "-32600")] {
            assert!(rejection(parse(line.into())).contains(code), "{line}");
        }
    }

    #[test]
    fn unicode_line_separators_are_escaped_on_the_way_out() {
        assert!(request(None, "m", &raw(&"\u{2028}\u{2029}\u{85}")).is_ascii());
    }
}
