//! The ACP host: an agent as a child process that speaks the Agent Client Protocol.

mod claude_code;
mod pipe;
mod session;
mod turn;

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::{Value, json};
use tokio::process::Child;
use tokio::sync::oneshot;
use tote_core::SessionId;
use tote_core::chat::{Cause, Ending, Fact, Failure};

use crate::ports::{Launch, Open, Order, Ports};
use crate::{Tree, failure};
use pipe::Pipe;

/// Closing lets the agent finish writing its session; it is not worth a long pause.
const CLOSE_WAIT: Duration = Duration::from_secs(3);
/// After this much silence in a turn, we look whether the agent behind its adapter is there.
const SILENCE: Duration = Duration::from_secs(1);

/// One agent process and its one session. Messages are handled strictly in the order that they
/// came, so a turn's last words are never reported after its end.
struct Acp {
    launch: Launch,
    pipe: Pipe,
    ports: Ports,
    tree: Tree,
    /// The answer to `initialize`.
    hello: Value,
    signed_in: Option<bool>,
    open: Option<Open>,
    session: Option<SessionId>,
    /// The answer that opened the session, which lists its models and modes.
    options: Value,
    /// While `session/load` replays history that we have already: how many updates it has sent.
    replayed: Option<usize>,
    turn: turn::State,
    background: claude_code::Background,
}

pub(crate) fn start(
    launch: Launch,
    ports: Ports,
    released: oneshot::Receiver<()>,
) -> Result<Option<u32>, Failure> {
    let (program, args) = launch.agent.acp_program(&launch.env)?;
    let mut command = tokio::process::Command::new(&program);
    command
        .args(args)
        .env_clear()
        .envs(launch.marker.on(launch.env.clone()))
        .current_dir(&launch.cwd)
        .process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|cause| {
        Failure::new(
            Cause::Refused,
            format!("cannot run {} in {}: {cause}", program.display(), launch.cwd.display()),
        )
    })?;
    let pid = child.id();
    let acp = Acp {
        pipe: Pipe::new(&mut child),
        tree: Tree::new(launch.marker.clone(), pid),
        hello: Value::Null,
        signed_in: None,
        open: None,
        session: None,
        options: Value::Null,
        replayed: None,
        turn: turn::State::default(),
        background: claude_code::Background::default(),
        launch,
        ports,
    };
    tokio::spawn(acp.live(child, released));
    Ok(pid)
}

impl Acp {
    async fn live(mut self, mut child: Child, released: oneshot::Receiver<()>) {
        // A tool may hold the pipe open after the agent has died. What is in it is read first.
        let died = async {
            let _ = child.wait().await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        let failure = tokio::select! {
            Err(failure) = self.serve() => Some(failure),
            () = died => Some(failure::exited()),
            _ = released => None,
        };
        self.tree.survey();
        if failure.is_none()
            && self.can("close")
            && let Some(session) = self.session.clone()
        {
            let _ =
                self.call_within(CLOSE_WAIT, "session/close", json!({"sessionId": session})).await;
        }
        let ended_processes = self.tree.clone().end().await;
        let status = tokio::time::timeout(CLOSE_WAIT, child.wait()).await;
        let tail = self.pipe.last_words().await;
        let failure = failure.map(|failure| match status {
            Ok(Ok(status)) if failure == failure::exited() => Failure {
                message: format!("{} ended ({status})", self.launch.agent.name),
                tail,
                ..failure
            },
            _ if failure.cause == Cause::AgentExit => Failure { tail, ..failure },
            _ => failure,
        });
        self.report(Fact::Gone { failure, ended_processes }).await;
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Failure> {
        self.initialize().await?;
        loop {
            let doubted = self.turn.doubted_until.map(tokio::time::sleep_until);
            let watched = self.turn.is_open() && self.adapter_hides_exit();
            tokio::select! {
                biased;
                Some(order) = self.ports.orders.recv() => match order {
                    Order::Check(reply) => drop(reply.send(self.check_sign_in().await?)),
                    Order::Open(open) => self.open_session(open).await?,
                    Order::Do(effect) => self.perform(effect).await?,
                },
                line = self.pipe.next() => self.on_line(line?).await,
                Some(()) = OptionFuture::from(doubted) => self.end_turn(Ending::Cancelled).await,
                () = tokio::time::sleep(SILENCE), if watched => self.hidden_exit().map_or(Ok(()), Err)?,
            }
        }
    }

    /// Sends a request and waits for its answer, handling whatever else comes meanwhile. The outer
    /// error is the end of the agent; the inner one is its refusal.
    async fn call_within(
        &mut self,
        limit: Duration,
        method: &str,
        params: Value,
    ) -> Result<Result<Value, Value>, Failure> {
        let id = self.pipe.request(method, &params);
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let Ok(line) = tokio::time::timeout_at(deadline, self.pipe.next()).await else {
                let text = format!(
                    "{} did not answer {method} within {} s",
                    self.launch.agent.name,
                    limit.as_secs()
                );
                return Err(Failure::new(Cause::AgentExit, text));
            };
            match line? {
                pipe::Heard::Answer { id: answered, outcome } if answered == id => {
                    return Ok(outcome);
                }
                other => self.on_line(other).await,
            }
        }
    }

    fn adapter_hides_exit(&self) -> bool {
        self.launch.agent.profile_of_its_kind().adapter_hides_exit()
    }

    fn hidden_exit(&self) -> Option<Failure> {
        (self.adapter_hides_exit() && self.tree.has_lost_its_children())
            .then(|| Failure::new(Cause::AgentExit, format!("{} ended", self.launch.agent.name)))
    }

    fn can(&self, session_method: &str) -> bool {
        self.hello["agentCapabilities"]["sessionCapabilities"][session_method].is_object()
    }

    async fn report(&self, fact: Fact) {
        let _ = self.ports.reports.send(fact.into()).await;
    }

    fn failure(&self, error: &Value) -> Failure {
        let message = error["message"].as_str().unwrap_or("the agent reported an error");
        if error["code"] == -32000 {
            return failure::signed_out(&self.launch.agent, message);
        }
        let detail = ["message", "details"].iter().find_map(|key| error["data"][key].as_str());
        let message = detail.map_or(message.to_owned(), |detail| format!("{message}: {detail}"));
        let details = format!("{} {} {}", error["code"], error["data"], self.turn.limit_resets);
        failure::classify(&self.launch, &message, &details)
    }
}
