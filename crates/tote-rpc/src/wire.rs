//! Bytes to messages and back, for agents, clients and links alike.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::api::Request;
use crate::{Code, Error, Result};

/// The longest line that anyone may send.
pub const MAX_LINE_BYTES: usize = 64 << 20;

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

impl Message {
    /// What an answer says.
    pub fn outcome(self) -> Result<Box<RawValue>> {
        let mut error = self.error.unwrap_or_default();
        self.result.ok_or_else(|| {
            serde_json::from_value(error["data"].take())
                .unwrap_or_else(|_| Code::Failed.error(&error["message"]))
        })
    }
}

pub struct Reader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    /// The rest of a line that is too long has still to come.
    is_skipping: bool,
    position: u64,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Reader {
            source: BufReader::with_capacity(64 << 10, source),
            line: Vec::new(),
            is_skipping: false,
            position: 0,
        }
    }

    /// How many bytes it has taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The bytes after the last line.
    pub fn into_rest(self) -> BufReader<R> {
        self.source
    }

    /// `None` at the end of the stream. Cancelling this loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let bytes = self.source.fill_buf().await?;
            if bytes.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr(b'\n', bytes).map(|at| at + 1);
            let taken = end.unwrap_or(bytes.len());
            if !self.is_skipping {
                self.line.extend_from_slice(&bytes[..taken]);
            }
            self.source.consume(taken);
            self.position += taken as u64;
            if self.line.len() > MAX_LINE_BYTES {
                self.line = Vec::new();
                self.is_skipping = end.is_none();
                return Ok(Some(Line::TooLong));
            }
            if end.is_some() && !std::mem::take(&mut self.is_skipping) {
                return Ok(Some(parse(std::mem::take(&mut self.line))));
            }
        }
    }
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

/// A request's parameters, or an error for its sender.
pub fn params<R: Request>(json: &str) -> Result<R> {
    serde_json::from_str(json).map_err(|cause| Code::Usage.error(format!("{}: {cause}", R::METHOD)))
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

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_all(bytes: &[u8]) -> Vec<String> {
        let mut reader = Reader::new(bytes);
        let mut seen = Vec::new();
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
        let bytes = b"migrating...\n\x1b[0m\n42\n{\"id\":1,\"level\":\"info\"}\n\
                      {\"id\":1,\"result\":\"ok\"}\r\n";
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
