//! What is outside a daemon, for one test machine.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use futures_util::future::{BoxFuture, ready};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tote_agents::env::Env;
use tote_agents::{Holder, Host, Launch, Marker, Root};
use tote_core::chat::Failure;
use tote_core::{Name, Uptime};
use tote_link::Connection;
use tote_rpc::api::{Identity, Route};
use tote_rpc::{Code, Result};
use tote_sleep::Power;

use super::agent;
use crate::clock::uptime;
use crate::outside::{Freezer, Outside};
use crate::requests::Services;
use crate::{lock, server};

const PIPE_BYTES: usize = 1 << 20;

/// The machines of one test.
pub(super) type World = Arc<Mutex<Vec<Weak<StandIn>>>>;

pub(super) struct StandIn {
    pub home: PathBuf,
    pub world: World,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the name of the machine that each leads to.
    pub wires: HashMap<Name, Wire>,
    pub notices: Vec<String>,
    pub power: Option<mpsc::Sender<Power>>,
    pub is_lid_shut: bool,
    pub is_signed_out: bool,
    /// ONE-OWNER: the chats whose agent here has been able to work while another was.
    pub shared_chats: Vec<String>,
    /// The chats whose agent is in a turn.
    at_work: HashSet<String>,
    /// By chat, when it is frozen.
    deadlines: HashMap<String, Uptime>,
}

impl StandIn {
    pub(super) fn variables(&self) -> Env {
        let home = self.home.to_str().unwrap();
        let all = [("HOME", home), ("PATH", "/usr/bin:/bin"), ("GIT_CONFIG_NOSYSTEM", "1")];
        all.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub(super) fn is_frozen(&self, chat: &str) -> bool {
        lock(&self.state).deadlines.get(chat).is_some_and(|deadline| *deadline <= uptime())
    }

    pub(super) fn is_in_a_turn(&self, chat: &str) -> bool {
        lock(&self.state).at_work.contains(chat)
    }

    pub(super) fn begin_work(&self, chat: &str) {
        lock(&self.state).at_work.insert(chat.into());
        self.count_owners(chat);
    }

    pub(super) fn end_work(&self, chat: &str) {
        lock(&self.state).at_work.remove(chat);
    }

    /// Comes whenever an agent may have become able to work.
    fn count_owners(&self, chat: &str) {
        let machines: Vec<_> = lock(&self.world).iter().filter_map(Weak::upgrade).collect();
        let owners = machines.iter().filter(|one| one.is_in_a_turn(chat) && !one.is_frozen(chat));
        if owners.count() > 1 {
            lock(&self.state).shared_chats.push(chat.into());
        }
    }
}

impl Outside for Arc<StandIn> {
    fn user_home(&self) -> PathBuf {
        self.home.clone()
    }

    fn env(&self) -> BoxFuture<'_, Env> {
        Box::pin(ready(self.variables()))
    }

    fn start_acp(&self, launch: Launch, _: Holder) -> BoxFuture<'_, Result<Host, Failure>> {
        Box::pin(ready(Ok(agent::start(self.clone(), launch))))
    }

    fn freezer(&self, order: PathBuf, _sockets: &Path) -> Box<dyn Freezer> {
        let chat = order.file_name().unwrap().to_string_lossy().into();
        Box::new(Deadline { machine: self.clone(), chat })
    }

    fn dial(
        &self,
        name: Name,
        _: Route,
        _: Option<Env>,
    ) -> BoxFuture<'_, Result<(Connection, Identity)>> {
        Box::pin(lock(&self.state).wires[&name].clone().dial(name))
    }

    fn notify(&self, mut words: Vec<String>, _: Env) -> BoxFuture<'_, ()> {
        lock(&self.state).notices.extend(words.pop());
        Box::pin(ready(()))
    }

    fn watch_power(&self, events: mpsc::Sender<Power>) -> BoxFuture<'_, io::Result<()>> {
        lock(&self.state).power = Some(events);
        Box::pin(std::future::pending())
    }

    fn is_lid_shut(&self) -> BoxFuture<'_, bool> {
        Box::pin(ready(lock(&self.state).is_lid_shut))
    }
}

struct Deadline {
    machine: Arc<StandIn>,
    chat: String,
}

impl Freezer for Deadline {
    fn set(&self, deadline: Option<Uptime>, _: &[(Marker, Option<Root>)]) -> io::Result<()> {
        lock(&self.machine.state).deadlines.insert(self.chat.clone(), deadline.unwrap_or_default());
        self.machine.count_owners(&self.chat);
        Ok(())
    }

    fn frozen(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            while !self.machine.is_frozen(&self.chat) {
                sleep(Duration::from_millis(2)).await;
            }
        })
    }

    fn stopped_at(&self) -> Option<SystemTime> {
        None
    }

    fn dismiss(&self) {
        lock(&self.machine.state).deadlines.remove(&self.chat);
        self.machine.count_owners(&self.chat);
    }
}

/// The network between two machines.
#[derive(Clone)]
pub(super) struct Wire {
    far: Arc<Services>,
    condition: watch::Sender<Condition>,
}

#[derive(Clone, Copy, Default)]
struct Condition {
    is_down: bool,
    /// Nothing gets through, and neither end is told.
    is_silent: bool,
    delay: Duration,
    dials: u32,
    connections: u32,
}

impl Wire {
    pub(super) fn to(far: Arc<Services>) -> Wire {
        Wire { far, condition: watch::Sender::default() }
    }

    pub(super) fn take_down(&self) {
        self.condition.send_modify(|condition| condition.is_down = true);
    }

    pub(super) fn silence(&self) {
        self.condition.send_modify(|condition| condition.is_silent = true);
    }

    pub(super) fn restore(&self) {
        self.condition.send_modify(|it| (it.is_down, it.is_silent) = (false, false));
    }

    pub(super) fn set_round_trip(&self, time: Duration) {
        self.condition.send_modify(|condition| condition.delay = time / 2);
    }

    pub(super) fn dials(&self) -> u32 {
        self.condition.borrow().dials
    }

    pub(super) fn connections(&self) -> u32 {
        self.condition.borrow().connections
    }

    async fn dial(self, name: Name) -> Result<(Connection, Identity)> {
        self.condition.send_modify(|condition| condition.dials += 1);
        let Condition { is_down, is_silent, .. } = *self.condition.borrow();
        if is_down || is_silent {
            sleep(Duration::from_millis(if is_silent { 10_000 } else { 10 })).await;
            return Err(Code::Unreachable.error(format!("cannot reach {name}")));
        }
        let [(near, near_end), (far, far_end)] = [(); 2].map(|()| tokio::io::duplex(PIPE_BYTES));
        let (from, to) = tokio::io::split(far);
        tokio::spawn(server::serve(self.far.clone(), from, to));
        tokio::spawn(async move {
            let ((from_near, to_near), (from_far, to_far)) =
                (tokio::io::split(near_end), tokio::io::split(far_end));
            let mut condition = self.condition.subscribe();
            self.condition.send_modify(|condition| condition.connections += 1);
            tokio::select! {
                biased;
                _ = condition.wait_for(|condition| condition.is_down) => {}
                () = self.carry(from_near, to_far) => {}
                () = self.carry(from_far, to_near) => {}
            }
            self.condition.send_modify(|condition| condition.connections -= 1);
        });
        let (from, to) = tokio::io::split(near);
        Connection::dial(from, to).await
    }

    async fn carry(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let reading = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + self.condition.borrow().delay;
                let _ = queue.send((due, buffer[..count].to_vec()));
            }
        };
        let writing = async {
            let mut condition = self.condition.subscribe();
            loop {
                let next = queued.recv().await;
                drop(condition.wait_for(|condition| !condition.is_silent).await);
                let Some((due, bytes)) = next else { return };
                sleep_until(due).await;
                let _ = to.write_all(&bytes).await;
            }
        };
        tokio::join!(reading, writing);
    }
}
