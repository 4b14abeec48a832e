//! The baselines for a pause: the same agent moved with no tote.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::SystemTime;

use serde_json::{Value, json};
use tote_testkit::{Machine, Model};

use crate::pause::{CONTINUATION, Pause, await_stream};

struct Agent {
    process: Child,
    output: BufReader<ChildStdout>,
    sent: u64,
}

impl Agent {
    fn start(machine: &Machine, agent: &str) -> Agent {
        let program = if agent == "claude" { "claude-agent-acp" } else { "codex-acp" };
        let mut process =
            machine.command(program).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut agent =
            Agent { output: BufReader::new(process.stdout.take().unwrap()), process, sent: 0 };
        agent.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        agent
    }

    fn send(&mut self, method: &str, params: Value) {
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        if method != "session/cancel" {
            self.sent += 1;
            message["id"] = self.sent.into();
        }
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn answer(&mut self) -> Value {
        let mut messages = (&mut self.output)
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
        let answer = messages
            .find(|message| message["id"] == self.sent && message["method"].is_null())
            .unwrap();
        answer.get("result").unwrap_or_else(|| panic!("{answer}")).clone()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.answer()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.process.stdin.take();
        let _ = self.process.wait();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Way {
    /// Cancel, close, copy the session, and resume in a process that has started.
    Floor,
    /// Exit, rsync the folder too, and start cold.
    Script,
}

pub(crate) fn pause([from, to]: [&Machine; 2], agent: &str, model: &Model, way: Way) -> Pause {
    let mut source = Agent::start(from, agent);
    let warm = (way != Way::Script).then(|| Agent::start(to, agent));
    let session =
        source.call("session/new", json!({"cwd": from.project, "mcpServers": []}))["sessionId"]
            .clone();
    let prompt =
        |text: &str| json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]});
    let mark = format!("stream: {}", fastrand::u64(..));
    source.send("session/prompt", prompt(&mark));
    await_stream(model, &mark);
    let file = from.sh(&format!("cd; find .{agent} -name '*'{session}.jsonl")).trim().to_owned();
    let copy_session = || {
        let copy = to.home.join(&file);
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(from.home.join(&file), copy).unwrap();
    };
    let resume = json!({"sessionId": session, "cwd": to.project, "mcpServers": []});

    source.send("session/cancel", json!({"sessionId": session}));
    source.answer();
    source.call("session/close", json!({"sessionId": session}));
    let stopped = SystemTime::now();
    match way {
        Way::Floor => copy_session(),
        Way::Script => {
            drop(source);
            from.sh(&format!("rsync -a --delete ./ {}/", to.path("~/mirror").display()));
            copy_session();
        }
    }
    let arrived = SystemTime::now();
    let mut target = warm.unwrap_or_else(|| Agent::start(to, agent));
    target.call("session/resume", resume);
    let resumed = SystemTime::now();
    target.call("session/prompt", prompt(&format!("{CONTINUATION}\n{mark}")));
    Pause::seen_by(model, &mark, [stopped, arrived, resumed])
}
