//! The scripted agent: an ACP agent with no model, which takes each line of a prompt as a step.
//!
//! | Step | What it does |
//! |---|---|
//! | `say: TEXT` | Replies with the text |
//! | `run: COMMAND` | Runs a shell command, as a tool call |
//! | `ask: KIND TITLE` | Asks permission, and says the answer |
//! | `question: TEXT` | Asks the user to choose red or green, and says the answer |
//! | `recall:` | Says all that its session holds |
//! | `fail: MESSAGE` | Fails the turn |
//! | `flood: N` | Replies with N chunks |
//! | `emit: FILE` | Copies the file to its standard output, as it is |
//!
//! Its session is a file, so after a move it skips the steps that it has finished.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use clap::Args;
use serde_json::{Value, json};
use tokio::io::Stdin;
use tote_rpc::wire::{self, Line, Message, Reader};
use tote_rpc::{Code, Context, Result};

/// Under the home folder.
pub(super) const SESSIONS: &str = ".scripted-agent";
const QUOTE: &str = "The user's request was:";

#[derive(Args)]
pub(crate) struct ScriptedAgent {
    #[arg(long)]
    signed_out: bool,
    #[arg(long)]
    no_steering: bool,
}

struct Agent {
    options: ScriptedAgent,
    input: Reader<Stdin>,
    session: String,
    cwd: PathBuf,
    steps: VecDeque<(String, String)>,
}

/// The turn was cancelled.
struct Cancelled;

fn send(line: &str) {
    let _ = std::io::stdout().write_all(line.as_bytes());
}

fn params(message: &Message) -> Value {
    message.params.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// Without the past that a rehydrated session is given first.
fn request_in(prompt: &str) -> &str {
    prompt.rsplit("</conversation>").next().unwrap_or_default()
}

fn steps_in(text: &str) -> impl Iterator<Item = (String, String)> {
    let steps = text.lines().filter_map(|line| line.split_once(':'));
    let known = steps.filter(|(verb, _)| {
        ["say", "run", "ask", "question", "recall", "fail", "flood", "emit"].contains(verb)
    });
    known.map(|(verb, rest)| (verb.to_owned(), rest.trim().to_owned()))
}

impl ScriptedAgent {
    pub(crate) async fn run(self) -> Result<()> {
        let input = Reader::new(tokio::io::stdin());
        let mut agent = Agent {
            options: self,
            input,
            session: String::new(),
            cwd: PathBuf::new(),
            steps: VecDeque::new(),
        };
        while let Some(message) = agent.next().await {
            let outcome =
                agent.serve(message.method.as_deref().unwrap_or_default(), &params(&message)).await;
            match (&message.id, &message.method) {
                (Some(id), Some(_)) if agent.options.signed_out && outcome.is_err() => {
                    send(&format!(
                        "{}\n",
                        json!({
                            "jsonrpc": "2.0",
                            "id": id,
                            "error": {"code": -32000, "message": "Authentication required"},
                        })
                    ));
                }
                (Some(id), Some(_)) => {
                    send(&wire::response(id, outcome.map(|value| wire::raw(&value))))
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Agent {
    async fn next(&mut self) -> Option<Message> {
        loop {
            if let Line::Message(message) = self.input.next().await.ok()?? {
                return Some(message);
            }
        }
    }

    async fn serve(&mut self, method: &str, params: &Value) -> Result<Value> {
        match method {
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentCapabilities": {
                    "sessionCapabilities": {"resume": {}},
                    "promptCapabilities": {"image": true},
                },
                "_meta": {"steering": {"supported": !self.options.no_steering}},
            })),
            _ if self.options.signed_out => Err(Code::Refused.error("signed out")),
            "session/new" | "session/resume" => {
                self.cwd = params["cwd"].as_str().unwrap_or_default().into();
                self.session = params["sessionId"]
                    .as_str()
                    .map_or_else(|| uuid::Uuid::new_v4().to_string(), String::from);
                let modes = ["default", "plan"].map(|mode| json!({"id": mode, "name": mode}));
                let found = method == "session/new" || self.file().exists();
                found
                    .then(|| {
                        json!({
                            "sessionId": self.session,
                            "modes": {"currentModeId": "default", "availableModes": modes},
                        })
                    })
                    .ok_or_else(|| Code::NotFound.error("no such session"))
            }
            "session/set_model" | "session/set_mode" => {
                self.remember(&format!("{method} {params}")).map(|()| json!({}))
            }
            "session/prompt" => {
                self.turn(params["prompt"][0]["text"].as_str().unwrap_or_default()).await
            }
            "_session/steering" => Ok(json!({"outcome": "promptRequired"})),
            _ => Err(Code::UnknownMethod.error("Method not found")),
        }
    }

    fn file(&self) -> PathBuf {
        std::env::home_dir()
            .unwrap_or_default()
            .join(SESSIONS)
            .join(format!("{}.jsonl", self.session))
    }

    fn remember(&self, entry: &str) -> Result<()> {
        let file = self.file();
        std::fs::create_dir_all(file.with_file_name("")).context("the session")?;
        let opened = std::fs::File::options().create(true).append(true).open(file);
        opened
            .and_then(|mut file| file.write_all(format!("{}\n", json!(entry)).as_bytes()))
            .context("the session")
    }

    fn memory(&self) -> Vec<String> {
        std::fs::read_to_string(self.file())
            .unwrap_or_default()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    fn update(&self, update: Value) {
        send(&wire::request(
            None,
            "session/update",
            &wire::raw(&json!({"sessionId": self.session, "update": update})),
        ));
    }

    fn say(&self, text: &str) {
        self.update(json!({
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": text},
        }));
    }

    /// None unless this continues the last task that it remembers. A standby may continue one
    /// that began after the memory was copied.
    fn finished_steps_of(&self, request: &str) -> Option<usize> {
        let memory = self.memory();
        let begun = memory.iter().rposition(|entry| entry == "begun")?;
        let task: Vec<_> = steps_in(request_in(memory.get(begun.checked_sub(1)?)?)).collect();
        let is_the_same = steps_in(request).take(task.len()).eq(task);
        (request.contains(QUOTE) && is_the_same)
            .then(|| memory[begun..].iter().filter(|entry| *entry == "finished").count())
    }

    async fn turn(&mut self, prompt: &str) -> Result<Value> {
        self.remember(prompt)?;
        let request = request_in(prompt);
        let finished = match self.finished_steps_of(request) {
            Some(finished) => finished,
            None => self.remember("begun").map(|()| 0)?,
        };
        self.steps = steps_in(request).skip(finished).collect();
        self.update(json!({
            "sessionUpdate": "agent_thought_chunk",
            "content": {"type": "text", "text": "Following the script."},
        }));
        while let Some((verb, rest)) = self.steps.pop_front() {
            let done = match verb.as_str() {
                "run" => self.run_tool(&rest).await?,
                "ask" => self.ask(&rest).await,
                "question" => self.question(&rest).await,
                other => self.step(other, &rest).map(Ok)?,
            };
            if done.is_err() {
                return Ok(json!({"stopReason": "cancelled"}));
            }
            self.remember("finished")?;
        }
        Ok(json!({"stopReason": "end_turn"}))
    }

    fn step(&self, verb: &str, rest: &str) -> Result<()> {
        match verb {
            "fail" => return self.remember("finished").and(Err(Code::Failed.error(rest))),
            "recall" => self.say(&self.memory().join("\n")),
            "flood" => (0..rest.parse().unwrap_or(0u64))
                .for_each(|number| self.say(&format!("chunk {number}\n"))),
            "emit" => std::io::stdout()
                .write_all(&std::fs::read(self.cwd.join(rest)).context(rest)?)
                .context(rest)?,
            _ => self.say(rest),
        }
        Ok(())
    }

    /// Takes steers until a cancel or an answer comes.
    async fn listen(&mut self) -> Result<Message, Cancelled> {
        loop {
            let message = self.next().await.ok_or(Cancelled)?;
            match (message.method.as_deref(), &message.id) {
                (Some("session/cancel"), _) => return Err(Cancelled),
                (Some("_session/steering"), Some(id)) => {
                    self.steps.extend(steps_in(
                        params(&message)["prompt"][0]["text"].as_str().unwrap_or_default(),
                    ));
                    send(&wire::response(id, Ok(wire::raw(&json!({"outcome": "injected"})))));
                }
                (Some(_), Some(id)) => send(&wire::response(id, Ok(wire::raw(&json!({}))))),
                _ => return Ok(message),
            }
        }
    }

    async fn run_tool(&mut self, command: &str) -> Result<Result<(), Cancelled>> {
        let id = uuid::Uuid::new_v4().to_string();
        self.update(json!({
            "sessionUpdate": "tool_call",
            "toolCallId": id,
            "title": command,
            "kind": "execute",
        }));
        let mut shell = tokio::process::Command::new("sh");
        // In a group of its own, as real agents do it.
        shell
            .args(["-c", command])
            .current_dir(&self.cwd)
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let mut child = shell.spawn().context("sh")?;
        let status = loop {
            tokio::select! {
                status = child.wait() => break status.context("sh")?,
                Err(cancelled) = self.listen() => return Ok(Err(cancelled)),
                else => {}
            }
        };
        // Whoever killed the tool is about to kill us, and the step is not finished.
        if status.signal().is_some() {
            return Ok(self.listen().await.map(drop));
        }
        self.update(json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": id,
            "status": if status.success() { "completed" } else { "failed" },
        }));
        Ok(Ok(()))
    }

    async fn ask(&mut self, request: &str) -> Result<(), Cancelled> {
        let (kind, title) = request.split_once(' ').unwrap_or((request, "something"));
        let options = ["allow_once", "allow_always", "reject_once"]
            .map(|kind| json!({"optionId": kind, "kind": kind, "name": kind}));
        let params = json!({
            "sessionId": self.session,
            "toolCall": {"toolCallId": "asked", "kind": kind, "title": title},
            "options": options,
        });
        let answer = self.call("session/request_permission", params).await?;
        self.say(answer["outcome"]["optionId"].as_str().ok_or(Cancelled)?);
        Ok(())
    }

    async fn question(&mut self, message: &str) -> Result<(), Cancelled> {
        let form = json!({
            "type": "object",
            "properties": {"colour": {"type": "string", "enum": ["red", "green"]}},
            "required": ["colour"],
        });
        let answer = self
            .call(
                "elicitation/create",
                json!({
                    "sessionId": self.session,
                    "mode": "form",
                    "message": message,
                    "requestedSchema": form,
                }),
            )
            .await?;
        self.say(&format!(
            "You chose {}.",
            answer["content"]["colour"].as_str().unwrap_or("nothing")
        ));
        Ok(())
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value, Cancelled> {
        send(&wire::request(Some(1), method, &wire::raw(&params)));
        Ok(self
            .listen()
            .await?
            .result
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default())
    }
}
