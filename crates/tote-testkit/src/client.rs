//! A connection to a daemon's API.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

/// A program on the daemon's socket.
pub struct Client(pub(crate) BufReader<UnixStream>);

impl Client {
    pub fn send(&mut self, method: &str, params: Value) {
        self.send_line(
            &json!({
                "jsonrpc": "2.0",
                "id": 1,
                "method": format!("_tote/{method}"),
                "params": params,
            })
            .to_string(),
        );
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.0.get_mut(), "{line}").unwrap();
    }

    pub fn answer(&mut self) -> Result<Value, Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        answer.get("result").cloned().ok_or_else(|| answer["error"]["data"].take())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.send(method, params);
        self.answer()
    }
}
