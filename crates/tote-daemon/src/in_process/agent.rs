//! A host with no process behind it, whose agent takes each line of a prompt as a step.
//!
//! | Step | What it does |
//! |---|---|
//! | `say: TEXT` | Replies with the text |
//! | `run: COMMAND` | Runs a shell command as a tool call, which takes no time |
//! | `wait: NAME` | A tool call that lasts until its machine has the file `~/NAME` |
//! | `ask: TITLE` | Asks permission |
//! | `recall:` | Says all that its session holds |
//!
//! Its session is a file, so after a move it skips the steps that it has finished.

use std::collections::VecDeque;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tote_agents::{Host, Launch, Open, Order, Ports, Report};
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};
use tote_core::{Permission, SessionId};

use super::stand_in::StandIn;

pub(super) const SESSION_FILE: &str = "~/.sessions/{session}.jsonl";
const QUOTE: &str = "The user's request was:";
const BEGUN: &str = "begun";
const FINISHED: &str = "finished";
const LOOK_EVERY: Duration = Duration::from_millis(250);

struct Agent {
    machine: Arc<StandIn>,
    launch: Launch,
    orders: mpsc::UnboundedReceiver<Order>,
    reports: mpsc::Sender<Report>,
    cwd: PathBuf,
    session: PathBuf,
}

struct Cancelled;

pub(super) fn start(machine: Arc<StandIn>, launch: Launch) -> Host {
    let (host, ports, released) = Host::new(&launch);
    tokio::spawn(run(machine, launch, ports, released));
    host
}

async fn run(machine: Arc<StandIn>, launch: Launch, ports: Ports, released: oneshot::Receiver<()>) {
    let Ports { orders, reports } = ports;
    let (cwd, session) = Default::default();
    let mut agent = Agent { machine, launch, orders, reports, cwd, session };
    tokio::select! {
        biased;
        _ = released => {}
        () = agent.serve() => {}
    }
    agent.machine.end_work(agent.chat());
    agent.report(Fact::Gone { failure: None, ended_processes: Vec::new() }).await;
}

fn steps_in(prompt: &str) -> VecDeque<(String, String)> {
    let steps = prompt.lines().filter_map(|line| line.split_once(':'));
    let known = steps.filter(|(verb, _)| ["say", "run", "wait", "ask", "recall"].contains(verb));
    known.map(|(verb, rest)| (verb.into(), rest.trim().into())).collect()
}

impl Agent {
    fn chat(&self) -> &str {
        &self.launch.env["TOTE_CHAT"]
    }

    async fn report(&self, fact: Fact) {
        let _ = self.reports.send(fact.into()).await;
    }

    async fn until_thawed(&self) {
        while self.machine.is_frozen(self.chat()) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn check_sign_in(&self) -> Result<(), Failure> {
        match crate::lock(&self.machine.state).is_signed_out {
            true => Err(Failure::new(Cause::SignIn, "the agent is not signed in")),
            false => Ok(()),
        }
    }

    async fn serve(&mut self) {
        while let Some(order) = self.orders.recv().await {
            self.until_thawed().await;
            match order {
                Order::Check(verdict) => drop(verdict.send(self.check_sign_in())),
                Order::Open(open) => self.open(open).await,
                Order::Do(Effect::Deliver { text, .. }) => {
                    self.machine.begin_work(self.chat());
                    let ending = self.turn(&text).await;
                    self.machine.end_work(self.chat());
                    let ending = ending.map_or(Ending::Cancelled, |()| Ending::Completed);
                    self.report(Fact::TurnEnded(ending)).await;
                }
                Order::Do(_) | Order::Stored(_) => {}
            }
        }
    }

    async fn open(&mut self, Open { cwd, resume, .. }: Open) {
        let file_of = |id: &SessionId| {
            let path = SESSION_FILE.replace("{session}", id.as_str());
            tote_agents::env::expand(&path, &self.launch.env)
        };
        let found = resume.filter(|id| file_of(id).exists());
        let resumed = found.is_some();
        let id = found.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().parse().unwrap());
        self.cwd = cwd;
        self.session = file_of(&id);
        self.report(Fact::Ready { session: Some(id), resumed }).await;
    }

    fn remember(&self, entry: &str) {
        std::fs::create_dir_all(self.session.with_file_name("")).unwrap();
        let file = std::fs::File::options().create(true).append(true).open(&self.session);
        file.unwrap().write_all(format!("{}\n", json!(entry)).as_bytes()).unwrap();
    }

    fn memory(&self) -> Vec<String> {
        let text = std::fs::read_to_string(&self.session).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// None unless `prompt` continues the last task that it remembers.
    fn finished_steps_of(&self, prompt: &str) -> Option<usize> {
        let memory = self.memory();
        let begun = memory.iter().rposition(|entry| entry == BEGUN)?;
        (prompt.contains(QUOTE) && steps_in(&memory[begun - 1]) == steps_in(prompt))
            .then(|| memory[begun..].iter().filter(|entry| *entry == FINISHED).count())
    }

    async fn turn(&mut self, prompt: &str) -> Result<(), Cancelled> {
        // A new session is given the past first.
        let prompt = prompt.rsplit("</conversation>").next().unwrap_or_default();
        let finished = self.finished_steps_of(prompt);
        self.remember(prompt);
        if finished.is_none() {
            self.remember(BEGUN);
        }
        self.report(Fact::Delivered).await;
        self.update("agent_thought_chunk", "Following the steps.").await;
        for (verb, rest) in steps_in(prompt).into_iter().skip(finished.unwrap_or(0)) {
            self.until_thawed().await;
            match verb.as_str() {
                "say" => self.update("agent_message_chunk", &rest).await,
                "recall" => self.update("agent_message_chunk", &self.memory().join("\n")).await,
                "ask" => self.ask(rest).await?,
                _ => self.call_tool(&verb, &rest).await?,
            }
            self.remember(FINISHED);
        }
        Ok(())
    }

    async fn update(&self, kind: &str, text: &str) {
        let update = json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}});
        self.report(Fact::Output(tote_rpc::wire::raw(&update))).await;
    }

    async fn call_tool(&mut self, verb: &str, rest: &str) -> Result<(), Cancelled> {
        let id = uuid::Uuid::new_v4().to_string();
        self.report(Fact::ToolBegan { id: id.clone(), title: rest.into() }).await;
        if verb == "run" {
            let mut shell = Command::new("sh");
            shell.args(["-c", rest]).current_dir(&self.cwd).env_clear().envs(&self.launch.env);
            shell.output().unwrap();
        } else {
            let gate = self.machine.home.join(rest);
            while !gate.exists() || self.machine.is_frozen(self.chat()) {
                tokio::time::timeout(LOOK_EVERY, self.hear()).await.unwrap_or(Ok(()))?;
            }
        }
        self.report(Fact::ToolEnded { id }).await;
        Ok(())
    }

    async fn ask(&mut self, title: String) -> Result<(), Cancelled> {
        let request = json!({"id": "request", "title": title, "toolKind": "execute"});
        let permission: Permission = serde_json::from_value(request).unwrap();
        self.report(Fact::PermissionAsked(permission)).await;
        self.hear().await
    }

    /// Returns once an answer has come.
    async fn hear(&mut self) -> Result<(), Cancelled> {
        loop {
            match self.orders.recv().await {
                Some(Order::Do(Effect::Answer { .. })) => return Ok(()),
                Some(Order::Do(Effect::Cancel)) | None => return Err(Cancelled),
                Some(_) => {}
            }
        }
    }
}
