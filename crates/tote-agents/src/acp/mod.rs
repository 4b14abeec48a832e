//! The ACP host: an agent that speaks the Agent Client Protocol, as the child of a holder.

mod adoption;
mod choices;
mod claude_code;
mod codex;
mod pipe;
mod requests;
mod session;
mod turn;

use std::time::Duration;

use agent_client_protocol_schema::v1::{
    self as acp, AGENT_METHOD_NAMES as METHODS, CloseSessionRequest, ErrorCode,
};
use futures_util::future::OptionFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::oneshot;
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};

use crate::holder::{Connection, Exit, Holder};
use crate::ports::{Launch, Open, Order, Ports, Report};
use crate::{Tree, failure};
use adoption::Bookmark;
pub use adoption::Unfinished;
use pipe::{Answer, Pipe};

/// Closing lets the agent finish writing its session; it is not worth a long pause.
const CLOSE_WAIT: Duration = Duration::from_secs(3);
/// After this much silence, we look for what an adapter does not tell: its agent's end, or a
/// subagent's.
const SILENCE: Duration = Duration::from_secs(1);

const FACTS_PER_REPORT: usize = 256;
/// Output that gives no facts gets a bookmark all the same after so much, or its holder would keep
/// it.
const MAX_UNREPORTED_BYTES: u64 = 256 << 10;

/// One agent process and its one session. Messages are handled strictly in the order that they
/// came, so a turn's last words are never reported after its end.
struct Acp {
    launch: Launch,
    holder: Holder,
    pipe: Pipe,
    ports: Ports,
    tree: Tree,
    /// Those of one line are always reported together, with the bookmark that follows it.
    facts: Vec<Fact>,
    /// The place in the agent's output of the last report.
    reported: u64,
    signed_in: Option<bool>,
    open: Option<Open>,
    /// While `session/load` replays history that we have already: how many updates it has sent.
    replayed: Option<usize>,
    turn: turn::State,
    background: claude_code::Background,
}

/// A typed reading of part of a message. What an agent leaves out or gets wrong reads as absent.
fn view<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

pub(crate) async fn start(
    launch: Launch,
    holder: Holder,
    ports: Ports,
    released: oneshot::Receiver<()>,
) -> Result<Option<u32>, Failure> {
    let (program, mut args) = launch.agent.acp_program(&launch.env)?;
    args.extend(launch.additions.flags.clone());
    let connection = holder.start(&launch, &program, &args).await.map_err(|cause| {
        let problem =
            format!("cannot run {} in {}: {cause}", program.display(), launch.cwd.display());
        Failure::new(Cause::Refused, problem)
    })?;
    let pid = connection.greeting.pid;
    tokio::spawn(Acp::new(launch, holder, connection, 0, ports).run(released));
    Ok(pid)
}

pub(crate) async fn adopt(
    launch: Launch,
    holder: Holder,
    bookmark: &str,
    unfinished: &Unfinished,
    ports: Ports,
    released: oneshot::Receiver<()>,
) -> Result<Option<u32>, Failure> {
    let connection = holder.connect().await.map_err(|_| failure::exited())?;
    let greeting = connection.greeting.clone();
    let bookmark =
        serde_json::from_str::<Bookmark>(bookmark).ok().filter(|mark| mark.place >= greeting.start);
    let place = bookmark.as_ref().map_or(greeting.start, |bookmark| bookmark.place);
    let mut acp = Acp::new(launch, holder, connection, place, ports);
    let is_known = bookmark.is_some();
    let mut alive = is_known && !greeting.has_exited && !acp.pipe.memo.is_closing;
    let Unfinished { model, mode, .. } = unfinished.clone();
    acp.take_up(bookmark.unwrap_or_default(), unfinished);
    tokio::spawn(async move {
        // Its turn may have ended before it did.
        while is_known
            && greeting.has_exited
            && let Ok(line) = acp.next_line().await
        {
            acp.on_line(line);
        }
        // A change may have been logged and never sent.
        if alive && (&model, &mode) != (&acp.turn.model, &acp.turn.mode) {
            alive = acp.perform(Effect::Configure { model, mode }).await.is_ok();
        }
        acp.report(Fact::CaughtUp { alive });
        acp.run(released).await;
    });
    Ok(greeting.pid)
}

impl Acp {
    fn new(
        launch: Launch,
        holder: Holder,
        connection: Connection,
        place: u64,
        ports: Ports,
    ) -> Acp {
        let greeting = &connection.greeting;
        Acp {
            // Once the agent has exited, its pid may be another's.
            tree: Tree::new(launch.marker.clone(), greeting.pid.filter(|_| !greeting.has_exited)),
            pipe: Pipe::new(connection, place),
            facts: Vec::new(),
            reported: place,
            signed_in: None,
            open: None,
            replayed: None,
            turn: turn::State::default(),
            background: claude_code::Background::default(),
            launch,
            holder,
            ports,
        }
    }

    async fn run(mut self, released: oneshot::Receiver<()>) {
        let failure = tokio::select! {
            Err(failure) = self.serve() => Some(failure),
            _ = released => None,
        };
        self.pipe.memo.is_closing = true;
        self.pipe.save_memo();
        self.tree.survey();
        if failure.is_none() && self.can_close() && self.pipe.memo.session.is_some() {
            let close = CloseSessionRequest::new(self.pipe.memo.session_id());
            let _ = self.call_within(CLOSE_WAIT, METHODS.session_close, close).await;
        }
        let ended_processes = self.tree.clone().end().await;
        self.send_report().await;
        // Only a failure is worth waiting for the agent's last words.
        let wait = if failure.is_some() { CLOSE_WAIT } else { Duration::ZERO };
        let Exit { status, stderr } =
            tokio::time::timeout(wait, self.pipe.finish()).await.unwrap_or_default();
        self.holder.clear().await;

        let tail = Some(stderr).filter(|text| !text.is_empty());
        let failure = failure.map(|failure| match status {
            Some(status) if failure == failure::exited() => Failure {
                message: format!("{} ended ({status})", self.launch.agent.name),
                tail,
                ..failure
            },
            _ if failure.cause == Cause::AgentExit => Failure { tail, ..failure },
            _ => failure,
        });
        let _ = self.ports.reports.send(Fact::Gone { failure, ended_processes }.into()).await;
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Failure> {
        if self.open.is_none() {
            self.initialize().await?;
        }
        loop {
            self.report_if_due().await;
            let doubted = self.turn.doubted_until.map(tokio::time::sleep_until);
            let watched = self.turn.is_open() && self.adapter_hides_exit();
            let has_subagents = !self.background.subagents.is_empty();
            tokio::select! {
                biased;
                Some(order) = self.ports.orders.recv() => match order {
                    Order::Check(reply) => drop(reply.send(self.check_sign_in().await?)),
                    Order::Open(open) => self.open_session(open).await?,
                    Order::Do(effect) => self.perform(effect).await?,
                    Order::Stored(bookmark) => self.release_output(&bookmark),
                },
                line = self.pipe.next() => self.on_line(line?),
                Some(()) = OptionFuture::from(doubted) => self.end_turn(Ending::Cancelled),
                () = tokio::time::sleep(SILENCE), if watched => {
                    self.hidden_exit().map_or(Ok(()), Err)?
                },
                () = tokio::time::sleep(SILENCE), if has_subagents => self.follow_subagents(),
            }
        }
    }

    /// Sends a request and waits for its answer, handling whatever else comes meanwhile. The outer
    /// error is the end of the agent; the inner one is its refusal.
    async fn call_within(
        &mut self,
        limit: Duration,
        method: &str,
        params: impl Serialize,
    ) -> Result<Answer, Failure> {
        let id = self.pipe.request(method, &params);
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let Ok(line) = tokio::time::timeout_at(deadline, self.next_line()).await else {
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
                other => self.on_line(other),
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

    fn can_close(&self) -> bool {
        self.pipe.memo.capabilities().session_capabilities.close.is_some()
    }

    fn report(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    async fn next_line(&mut self) -> Result<pipe::Heard, Failure> {
        self.report_if_due().await;
        self.pipe.next().await
    }

    async fn report_if_due(&mut self) {
        if self.facts.len() >= FACTS_PER_REPORT
            || self.pipe.place - self.reported >= MAX_UNREPORTED_BYTES
            || (!self.facts.is_empty() && !self.pipe.has_line())
        {
            self.send_report().await;
        }
    }

    /// Cancelling this loses nothing.
    async fn send_report(&mut self) {
        // An agent that has no session yet is not worth taking up, so none of its output is kept.
        let bookmark = self.open.is_some().then(|| self.bookmark());
        if bookmark.is_none() {
            self.pipe.stored(self.pipe.place);
        }
        if (bookmark.is_some() || !self.facts.is_empty())
            && let Ok(permit) = self.ports.reports.reserve().await
        {
            permit.send(Report { facts: std::mem::take(&mut self.facts), bookmark, pid: None });
        }
        self.facts.clear();
        self.reported = self.pipe.place;
    }

    fn release_output(&self, bookmark: &str) {
        if let Ok(Bookmark { place, .. }) = serde_json::from_str(bookmark) {
            self.pipe.stored(place);
        }
    }

    fn failure(&self, error: &acp::Error) -> Failure {
        let message = &error.message;
        let data = error.data.as_ref().unwrap_or(&Value::Null);
        if error.code == ErrorCode::AuthRequired {
            return failure::signed_out(&self.launch.agent, message);
        }
        let detail = ["message", "details"].iter().find_map(|key| data.get(key)?.as_str());
        let message = detail.map_or(message.clone(), |detail| format!("{message}: {detail}"));
        let details = format!("{} {data} {}", i32::from(error.code), self.turn.limit_resets);
        failure::classify(&self.launch, &message, &details)
    }
}
