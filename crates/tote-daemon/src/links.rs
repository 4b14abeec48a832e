//! Other machines, and the connections that we dial to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tote_agents::env::{self, Env};
use tote_core::{ChatId, MachineId, Name, Status};
use tote_link::Connection;
use tote_rpc::api::{ChatView, Identity, List, RemoveCopy, Route};
use tote_rpc::{Client, Code, Context, Result};

use crate::lock;
use crate::outside::Outside;
use crate::store::Store;
use crate::store::tables::Table;

const MACHINES: Table<Machine> = Table::named("machines");
const MAX_COPIES_TO_REMOVE: usize = 1000;
/// `rm` does not hang on a machine that is off, which loses its copy at the next connection.
const REMOVE_WAIT: Duration = Duration::from_secs(2);
/// A link that nothing has asked for in this time is closed, so that an idle daemon sends nothing.
const UNUSED_FOR: Duration = Duration::from_secs(60);
/// `ls` should not hang on a machine that is off.
const LIST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub name: Name,
    pub route: Route,
    pub id: MachineId,
    /// As it last listed them.
    pub chats: Vec<ChatView>,
    /// Chats that have been deleted, of which it may still have a copy.
    #[serde(default)]
    pub copies_to_remove: Vec<ChatId>,
}

/// Under way or over. Everyone who needs the machine meanwhile shares its result.
type Dial = Shared<BoxFuture<'static, Result<(Connection, Identity)>>>;

pub(crate) struct Link {
    store: Store,
    outside: Arc<dyn Outside>,
    machine: Mutex<Machine>,
    /// Of the latest local client, for its ssh agent.
    env: Arc<Mutex<Option<Env>>>,
    dial: Mutex<Option<Dial>>,
    last_used: Mutex<Instant>,
    reached: watch::Sender<()>,
}

pub(crate) struct Links {
    store: Store,
    outside: Arc<dyn Outside>,
    env: Arc<Mutex<Option<Env>>>,
    by_name: Mutex<BTreeMap<Name, Arc<Link>>>,
    added: watch::Sender<()>,
    reached: watch::Sender<()>,
}

impl Links {
    pub(crate) async fn load(store: &Store, outside: &Arc<dyn Outside>) -> Result<Links> {
        let links = Links {
            store: store.clone(),
            outside: outside.clone(),
            env: Arc::default(),
            by_name: Mutex::default(),
            added: watch::Sender::default(),
            reached: watch::Sender::default(),
        };
        for machine in store.read(|db| MACHINES.all(db)).await? {
            links.insert(machine, None);
        }
        Ok(links)
    }

    fn insert(&self, machine: Machine, connection: Option<(Connection, Identity)>) -> Arc<Link> {
        let name = machine.name.clone();
        let link = Arc::new(Link {
            store: self.store.clone(),
            outside: self.outside.clone(),
            machine: machine.into(),
            env: self.env.clone(),
            dial: Mutex::new(connection.map(|live| std::future::ready(Ok(live)).boxed().shared())),
            last_used: Mutex::new(Instant::now()),
            reached: self.reached.clone(),
        });
        tokio::spawn(link.clone().hang_up_when_unused());
        lock(&self.by_name).insert(name, link.clone());
        self.added.send_replace(());
        link
    }

    pub(crate) fn remember_env(&self, env: Option<&Env>) {
        if let Some(env) = env {
            *lock(&self.env) = Some(env::without_markers(env.clone()));
        }
    }

    pub(crate) fn client_env(&self) -> Option<Env> {
        lock(&self.env).clone()
    }

    /// Returns at once, unless the machine has been removed: there is no use in trying it then.
    pub(crate) async fn until_known(&self, id: &MachineId) {
        let _ = self.added.subscribe().wait_for(|()| self.with_id(id).is_some()).await;
    }

    /// Changes each time that a machine has been dialled, and has answered.
    pub(crate) fn reconnections(&self) -> watch::Receiver<()> {
        self.reached.subscribe()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Link>> {
        lock(&self.by_name).values().cloned().collect()
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<Link>> {
        self.all().into_iter().find(|link| link.name().as_str() == name).ok_or_else(|| {
            Code::NotFound
                .error(format!("there is no machine called {name:?}"))
                .hint("`tote machine ls` lists them, and `tote machine add` adds one")
        })
    }

    pub(crate) fn with_id(&self, id: &MachineId) -> Option<Arc<Link>> {
        self.all().into_iter().find(|link| link.id() == *id)
    }

    /// Adds the machine if it answers. A name that exists gets the new route.
    pub(crate) async fn add(&self, me: &MachineId, name: Name, route: Route) -> Result<Arc<Link>> {
        let (connection, identity) =
            self.outside.dial(name.clone(), route.clone(), self.client_env()).await?;
        if identity.id == *me {
            return Err(Code::Usage
                .error(format!("{name} is this very daemon"))
                .hint("give another machine, or another TOTE_HOME"));
        } else if let Some(twin) = self.with_id(&identity.id).filter(|link| link.name() != name) {
            return Err(Code::Usage
                .error(format!("that machine is already known as {}", twin.name()))
                .hint("use that name, or `tote machine rm` it first"));
        }
        let machine = Machine {
            name,
            route,
            id: identity.id.clone(),
            chats: Vec::new(),
            copies_to_remove: Vec::new(),
        };
        let stored = machine.clone();
        self.store.write(move |db| MACHINES.put(db, &stored.name, &stored)).await?;
        Ok(self.insert(machine, Some((connection, identity))))
    }

    pub(crate) async fn remove(&self, name: &Name) -> Result<()> {
        let stored = self.named(name.as_str())?.name();
        self.store.write(move |db| MACHINES.delete(db, stored)).await?;
        lock(&self.by_name).remove(name);
        Ok(())
    }
}

impl Link {
    pub(crate) fn name(&self) -> Name {
        lock(&self.machine).name.clone()
    }

    pub(crate) fn id(&self) -> MachineId {
        lock(&self.machine).id.clone()
    }

    pub(crate) fn route(&self) -> Route {
        lock(&self.machine).route.clone()
    }

    pub(crate) async fn client(self: &Arc<Self>) -> Result<Client> {
        Ok(self.connection().await?.control)
    }

    pub(crate) async fn connection(self: &Arc<Self>) -> Result<Connection> {
        Ok(self.connect().await?.0)
    }

    /// Dials if the last connection has closed.
    pub(crate) async fn connect(self: &Arc<Self>) -> Result<(Connection, Identity)> {
        self.current_dial().await
    }

    fn current_dial(self: &Arc<Self>) -> Dial {
        let is_good = |dial: &Dial| match dial.clone().now_or_never() {
            Some(outcome) => outcome.is_ok_and(|(link, _)| !link.control.is_closed()),
            None => true,
        };
        let mut current = lock(&self.dial);
        *lock(&self.last_used) = Instant::now();
        if let Some(dial) = current.clone().filter(is_good) {
            return dial;
        }
        let dialling = tokio::spawn(self.clone().dial_again());
        current.insert(async { dialling.await.context("dialling")? }.boxed().shared()).clone()
    }

    async fn dial_again(self: Arc<Self>) -> Result<(Connection, Identity)> {
        let name = self.name();
        let env = lock(&self.env).clone();
        let (connection, identity) = self.outside.dial(name.clone(), self.route(), env).await?;
        // ONE-OWNER: a machine that has lost its ledger cannot say what landed on the old one.
        if identity.id != self.id() {
            let hint = format!("if it was set up afresh, run `tote machine add {name} …` again");
            return Err(Code::Unreachable
                .error(format!("{name} is no longer the machine that was added"))
                .hint(hint));
        }
        self.reached.send_replace(());
        tokio::spawn(self.clone().hang_up_when_unused());
        tokio::spawn(self.remove_copies(connection.control.clone()));
        Ok((connection, identity))
    }

    /// Ends the connection that there is. The next request dials again.
    pub(crate) fn hang_up(&self, why: &str) {
        let dial = lock(&self.dial).take();
        if let Some(Ok((connection, _))) = dial.and_then(FutureExt::now_or_never) {
            connection.control.close(why);
        }
    }

    /// The connection lasts until those who still have it are done.
    async fn hang_up_when_unused(self: Arc<Self>) {
        let link = Arc::downgrade(&self);
        drop(self);
        let mut wait = UNUSED_FOR;
        while !wait.is_zero() {
            tokio::time::sleep(wait).await;
            let Some(link) = link.upgrade() else { return };
            let mut dial = lock(&link.dial);
            wait = UNUSED_FOR.saturating_sub(lock(&link.last_used).elapsed());
            dial.take_if(|_| wait.is_zero());
        }
    }

    /// Has the machine delete its copy of a chat, now or when it is next reached.
    pub(crate) async fn remove_copy(self: Arc<Self>, chat: ChatId) {
        {
            let waiting = &mut lock(&self.machine).copies_to_remove;
            waiting.truncate(MAX_COPIES_TO_REMOVE);
            waiting.insert(0, chat);
        }
        self.save().await;
        let removing = tokio::spawn(async move {
            if let Ok(client) = self.client().await {
                self.remove_copies(client).await;
            }
        });
        let _ = timeout(REMOVE_WAIT, removing).await;
    }

    async fn remove_copies(self: Arc<Self>, client: Client) {
        let waiting = lock(&self.machine).copies_to_remove.clone();
        for chat in waiting {
            if let Ok(true) = client.call(&RemoveCopy { chat: chat.clone() }).await {
                lock(&self.machine).copies_to_remove.retain(|other| *other != chat);
                self.save().await;
            }
        }
    }

    /// Only if it is still there: it may have been removed, or given another route, while we
    /// waited.
    async fn save(&self) {
        let machine = lock(&self.machine).clone();
        let update = move |db: &_| match MACHINES.get(db, &machine.name)? {
            Some(Machine { id, name, route, .. }) if id == machine.id => {
                MACHINES.put(db, name, &Machine { route, ..machine })
            }
            Some(_) | None => Ok(()),
        };
        let _ = self.store.write(update).await;
    }

    /// Its chats as it last listed them.
    pub(crate) fn known_chats(&self) -> Vec<ChatView> {
        lock(&self.machine).chats.clone()
    }

    /// Its chats now. If it does not answer: those that it last had, as unreachable.
    pub(crate) async fn chats(self: Arc<Self>) -> Result<Vec<ChatView>, Vec<ChatView>> {
        // The dial goes on past the wait, so a slow machine is there for the next command.
        let link = self.clone();
        let asking = tokio::spawn(async move { link.client().await?.call(&List {}).await });
        let Ok(Ok(Ok(mut chats))) = timeout(LIST_WAIT, asking).await else {
            return Err(self
                .known_chats()
                .into_iter()
                .map(|view| ChatView { status: Status::Unreachable, ..view })
                .collect());
        };
        chats.truncate(crate::chats::MAX_CHATS);
        for view in &mut chats {
            view.machine = self.name().to_string();
        }
        let names = |chats: &[ChatView]| {
            chats.iter().map(|view| (view.id.clone(), view.name.clone())).collect::<Vec<_>>()
        };
        let before = std::mem::replace(&mut lock(&self.machine).chats, chats.clone());
        if names(&before) != names(&chats) {
            self.save().await;
        }
        Ok(chats)
    }
}
