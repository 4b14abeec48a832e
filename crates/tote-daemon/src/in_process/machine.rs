//! One test machine: a home folder, a daemon, and a client of that.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tote_core::transfer::Interrupt;
use tote_core::{Name, Status};
use tote_provision::Build;
use tote_rpc::api::{self, ChatView, Moved, Phase, Request, Route, StandbySet};
use tote_rpc::{Client, Result};
use tote_sleep::{Delay, Power};
use tote_testkit::Records;

use super::stand_in::{StandIn, Wire, World};
use super::{PATIENCE, agent, eventually, until};
use crate::chats::Here;
use crate::requests::Services;
use crate::{Home, STORE_VERSION, daemon, lock, server};

pub(super) struct Machine {
    outside: Arc<StandIn>,
    services: Arc<Services>,
    client: Client,
    _disk: TempDir,
}

impl Machine {
    /// With the chat `c`.
    pub(super) async fn laptop() -> Machine {
        let laptop = Machine::start("laptop", World::default()).await;
        laptop.new_chat("c", "").await;
        laptop
    }

    /// One that no machine knows yet, and that has no folder.
    pub(super) async fn another(&self, name: &str) -> Machine {
        Machine::start(name, self.outside.world.clone()).await
    }

    async fn start(name: &str, world: World) -> Machine {
        let disk = tempfile::tempdir().unwrap();
        let home = disk.path().canonicalize().unwrap().join(name);
        let state = home.join(".tote");
        let outside = Arc::new(StandIn { home, world, state: Default::default() });
        lock(&outside.world).push(Arc::downgrade(&outside));

        let home = Home { config: state.join("config.toml"), state };
        home.prepare().unwrap();
        let build = Build { version: "0".into(), id: None, store: STORE_VERSION };
        let here = Here::open(home, Arc::new(outside.clone()), PathBuf::new(), build).await;
        let services = daemon::assemble(here.unwrap(), mpsc::channel(1).0).await.unwrap();
        daemon::resume(&services, BTreeMap::new()).await.unwrap();
        let client = server::connector(Arc::downgrade(&services))();
        let machine = Machine { outside, services, client, _disk: disk };
        machine.configure("");
        machine.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        machine
    }

    pub(super) async fn add_server(&self, name: &str) -> (Machine, Wire) {
        let server = self.another(name).await;
        let wire = self.add_machine(name, &server).await;
        (server, wire)
    }

    pub(super) async fn add_machine(&self, name: &str, far: &Machine) -> Wire {
        let name = Name::like(name);
        let wire = Wire::to(far.services.clone());
        lock(&self.outside.state).wires.insert(name.clone(), wire.clone());
        let route = Route::Command(String::new());
        self.call(api::MachineAdd { name, route, env: None }).await.unwrap();
        wire
    }

    pub(super) fn configure(&self, settings: &str) {
        let agent = format!("command = ['true']\nsession_files = ['{}']", agent::SESSION_FILE);
        let usual = "default_agent = 'fake'\nnotify_command = ['notify']";
        self.write("~/.tote/config.toml", &format!("{usual}\n{settings}\n[agents.fake]\n{agent}"));
    }

    /// From the project, or from the home with `~/`.
    pub(super) fn path(&self, path: &str) -> PathBuf {
        let in_home = path.strip_prefix("~/").map_or(format!("project/{path}"), String::from);
        self.outside.home.join(in_home)
    }

    pub(super) fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).with_file_name("")).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// Empty if it is missing.
    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// In the project, if there is one.
    #[track_caller]
    pub(super) fn sh(&self, script: &str) -> String {
        let cwd = Some(self.path("")).filter(|it| it.exists()).unwrap_or(self.path("~/"));
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(cwd).env_clear().envs(self.outside.variables());
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) async fn call<R: Request>(&self, request: R) -> Result<R::Reply> {
        timeout(PATIENCE, self.client.call(&request)).await.expect(R::METHOD)
    }

    pub(super) async fn new_chat(&self, name: &str, within: &str) {
        let cwd = PathBuf::from_iter(self.path(within).components());
        fs::create_dir_all(&cwd).unwrap();
        self.call(api::New::named(Name::like(name), cwd.to_str().unwrap().into())).await.unwrap();
    }

    pub(super) async fn show(&self, chat: &str) -> ChatView {
        self.call(api::Show { chat: chat.into() }).await.unwrap()
    }

    pub(super) async fn list(&self) -> Vec<ChatView> {
        self.call(api::List {}).await.unwrap()
    }

    pub(super) async fn names(&self) -> Vec<String> {
        self.list().await.iter().map(|chat| chat.name.to_string()).collect()
    }

    pub(super) async fn remove(&self, chat: &str) {
        self.call(api::Remove { chat: chat.into() }).await.unwrap();
    }

    /// Changes what `settings` name, as the API's JSON has them.
    pub(super) async fn set(&self, chat: &str, settings: Value) {
        self.call(with(api::Set { chat: chat.into(), ..Default::default() }, settings))
            .await
            .unwrap();
    }

    pub(super) async fn send(&self, chat: &str, id: &str, text: &str) -> Result<api::Sent> {
        let prompt = api::Send::text(chat.into(), text.into(), None);
        self.call(api::Send { prompt_id: id.parse().ok(), ..prompt }).await
    }

    /// Sends a prompt, and gives its reply.
    pub(super) async fn ask(&self, chat: &str, text: &str) -> String {
        self.send(chat, "", text).await.unwrap();
        self.await_status(chat, Status::Idle).await;
        self.last_reply(chat).await
    }

    pub(super) async fn last_reply(&self, chat: &str) -> String {
        self.call(api::Last { chat: chat.into() }).await.unwrap().reply
    }

    /// Starts the turn `p`, whose tool runs until [`Machine::open_gate`].
    pub(super) async fn start_turn(&self, chat: &str) {
        let tools = async || self.log(chat).await.field("tool_began", "title").len();
        let before = tools().await;
        self.send(chat, "p", "wait: open\nsay: through").await.unwrap();
        until("the tool", async || tools().await > before).await;
    }

    pub(super) fn open_gate(&self) {
        self.write("~/open", "");
    }

    pub(super) async fn log(&self, chat: &str) -> Records {
        let request = api::Log { chat: chat.into(), after: 0, wait: false, status: None };
        let page = self.call(request).await.unwrap();
        Records(page.records.iter().map(|it| serde_json::from_str(it.get()).unwrap()).collect())
    }

    /// `options` are the move's, as the API's JSON has them.
    pub(super) async fn move_with(&self, chat: &str, to: &str, options: Value) -> Result<Moved> {
        let request = with(api::Move::to(chat.into(), Name::like(to), None), options);
        let transfer_id = self.call(request).await?;
        let progress = async || {
            let progress = self.call(api::MoveProgress { transfer_id: transfer_id.clone() }).await;
            progress.map(|progress| progress.moved).transpose()
        };
        eventually("the move", progress).await
    }

    pub(super) async fn move_to(&self, chat: &str, to: &str) -> Moved {
        self.move_with(chat, to, json!({})).await.unwrap()
    }

    /// Its caller leaves once it waits for the end of the turn.
    pub(super) async fn start_waiting_move(&self, chat: &str, to: &str) {
        let request = api::Move::to(chat.into(), Name::like(to), None);
        let request = api::Move { interrupt: Interrupt::AfterTurn, ..request };
        let asking = api::MoveProgress { transfer_id: self.call(request).await.unwrap() };
        let phase = async || self.call(asking.clone()).await.unwrap().phase;
        until("the copy", async || phase().await == Phase::WaitingForSafePoint).await;
    }

    pub(super) async fn take_back(&self, chat: &str) -> Result<ChatView> {
        self.call(api::TakeBack { chat: chat.into(), env: None }).await
    }

    pub(super) async fn set_standby(&self, chat: &str, to: Option<&str>) -> Result<StandbySet> {
        self.set_standby_with(json!({"chat": chat, "machine": to})).await
    }

    pub(super) async fn set_standby_with(&self, request: Value) -> Result<StandbySet> {
        self.call(serde_json::from_value::<api::Standby>(request).unwrap()).await
    }

    pub(super) async fn await_view(
        &self,
        chat: &str,
        what: &str,
        holds: impl Fn(&ChatView) -> bool,
    ) -> ChatView {
        let look = async || self.call(api::Show { chat: chat.into() }).await.ok().filter(&holds);
        eventually(&format!("{chat} to be {what}"), look).await
    }

    pub(super) async fn await_status(&self, chat: &str, status: Status) -> ChatView {
        self.await_view(chat, &format!("{status:?}"), |view| view.status == status).await
    }

    pub(super) async fn await_owner(&self, chat: &str, machine: &str) -> ChatView {
        self.await_view(chat, &format!("on {machine}"), |view| view.machine == machine).await
    }

    pub(super) async fn await_idle_here(&self, chat: &str) -> ChatView {
        let is_idle_here = |view: &ChatView| view.machine == "here" && view.status == Status::Idle;
        self.await_view(chat, "idle here", is_idle_here).await
    }

    /// Until its standby lacks nothing.
    pub(super) async fn await_replica(&self, chat: &str) -> ChatView {
        let is_current = |view: &ChatView| view.standby.as_ref().is_some_and(|s| s.behind_ms == 0);
        self.await_view(chat, "replicated", is_current).await
    }

    /// The same, and the standby would take it over.
    pub(super) async fn await_cover(&self, chat: &str) -> ChatView {
        let is_covered =
            |view: &ChatView| view.standby.as_ref().is_some_and(|s| s.covered && s.behind_ms == 0);
        self.await_view(chat, "covered", is_covered).await
    }

    /// Until the line that says where it is has this part.
    pub(super) async fn await_line(&self, chat: &str, part: &str) {
        let has_it = |view: &ChatView| view.whereabouts().is_some_and(|line| line.contains(part));
        self.await_view(chat, part, has_it).await;
    }

    pub(super) async fn await_turn(&self, chat: &ChatView) {
        until("a turn", async || self.has_an_agent_in_a_turn(chat)).await;
    }

    pub(super) fn notices(&self) -> String {
        lock(&self.outside.state).notices.join("\n")
    }

    pub(super) async fn await_notice(&self, part: &str) {
        until(part, async || self.notices().contains(part)).await;
    }

    pub(super) fn has_a_frozen_agent(&self, chat: &ChatView) -> bool {
        self.has_an_agent_in_a_turn(chat) && self.outside.is_frozen(chat.id.as_str())
    }

    pub(super) fn has_an_agent_in_a_turn(&self, chat: &ChatView) -> bool {
        self.outside.is_in_a_turn(chat.id.as_str())
    }

    pub(super) fn sign_out(&self) {
        lock(&self.outside.state).is_signed_out = true;
    }

    /// Returns once the daemon lets the machine sleep.
    pub(super) async fn shut_lid(&self) {
        let (delay, let_go) = Delay::new();
        self.announce(Power::AboutToSleep(delay), true).await;
        let _ = let_go.await;
    }

    pub(super) async fn open_lid(&self) {
        self.announce(Power::Awake, false).await;
    }

    async fn announce(&self, event: Power, is_lid_shut: bool) {
        let state = &self.outside.state;
        lock(state).is_lid_shut = is_lid_shut;
        let listener = eventually("a listener", async || lock(state).power.clone()).await;
        listener.send(event).await.unwrap();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let shared = std::mem::take(&mut lock(&self.outside.state).shared_chats);
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.outside.home.display(), self.notices());
            for slot in self.services.here.chats.matching(|_| true) {
                eprintln!("{:?}\n{:?}", slot.view(), slot.summary().replication);
            }
        } else {
            assert!(shared.is_empty(), "two machines have run {shared:?} at once");
        }
    }
}

fn with<R: Request>(request: R, changes: Value) -> R {
    let mut fields = serde_json::to_value(request).unwrap();
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(fields).unwrap()
}
