//! `tote acp`: tote as an ACP agent on standard input and output. An ACP session is a chat, and
//! outlives the editor.

mod prompt;
mod relay;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AgentCapabilities, ClientCapabilities, Implementation, InitializeResponse,
    ListSessionsResponse, McpCapabilities, PromptCapabilities, SessionCapabilities,
    SessionCloseCapabilities, SessionInfo, SessionListCapabilities, SessionResumeCapabilities,
};
use clap::Args;
use relay::Relay;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tote_core::Name;
use tote_rpc::api::{self, HERE};
use tote_rpc::wire::{self, Line, Message, Reader};
use tote_rpc::{Code, Result};

use crate::commands::{env, moving};
use crate::connection::Tote;
use crate::output::Stream;
use crate::prompt::name_for_folder;

/// Serve an editor over the Agent Client Protocol; its sessions are chats, and outlive it
#[derive(Args)]
#[command(after_help = "Example:\n  tote acp --agent claude")]
pub(crate) struct Acp {
    /// For new sessions
    #[arg(long)]
    agent: Option<Name>,
}

struct Editor {
    tote: Tote,
    agent: Option<Name>,
    sessions: RefCell<HashMap<String, Rc<Relay>>>,
    /// It has offered to show forms.
    takes_forms: Cell<bool>,
    /// Our requests, by their ids, which count from 0.
    asked: RefCell<Vec<Option<oneshot::Sender<Value>>>>,
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| Code::Usage.error(cause))
}

/// The fields of all the session methods. The schema's types would refuse requests that the first
/// release took, and would drop what they do not know of an MCP server.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    session_id: String,
    cwd: Option<String>,
    mcp_servers: Option<Vec<Value>>,
    prompt: Vec<Value>,
    config_id: String,
    #[serde(alias = "modeId", alias = "modelId")]
    value: Value,
}

fn takes_forms(hello: &Value) -> bool {
    let can =
        hello.get("clientCapabilities").and_then(|can| parsed::<ClientCapabilities>(can).ok());
    let offer = can.and_then(|can| can.elicitation);
    // An offer that names no mode is one of forms.
    offer.is_some_and(|offer| offer.supports_form() || !offer.supports_url())
}

fn introduction() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new());
    let can = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_info(Implementation::new("tote", env!("CARGO_PKG_VERSION")))
        .agent_capabilities(can)
}

impl Acp {
    pub(crate) async fn run(self, tote: &Tote) -> Result<()> {
        let editor = Rc::new(Editor {
            tote: Tote::at(tote.home.clone(), true),
            agent: self.agent,
            sessions: RefCell::default(),
            takes_forms: Cell::new(false),
            asked: RefCell::default(),
        });
        let serving = async {
            let mut input = Reader::new(tokio::io::stdin());
            while let Ok(Some(line)) = input.next().await {
                if let Line::Message(message) = line {
                    spawn_local(editor.clone().hear(message));
                }
            }
        };
        LocalSet::new().run_until(serving).await;
        Ok(())
    }
}

impl Editor {
    async fn hear(self: Rc<Self>, Message { id, method, params, result, .. }: Message) {
        let body = params
            .or(result)
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default();
        if let Some(method) = method {
            let outcome = self.serve(&method, body).await.map(|value| wire::raw(&value));
            // Editors show only the message.
            let outcome =
                outcome.map_err(|error| tote_rpc::Error { message: error.in_one_line(), ..error });
            if let Some(id) = id {
                Stream::Out.raw(&wire::response(&id, outcome));
            }
        } else if let Some(asker) =
            id.and_then(|id| self.asked.borrow_mut().get_mut(id.as_u64()? as usize)?.take())
        {
            let _ = asker.send(body);
        }
    }

    fn ask(&self, method: &str, params: &Value) -> (u64, oneshot::Receiver<Value>) {
        let (reply, answer) = oneshot::channel();
        let mut asked = self.asked.borrow_mut();
        let id = asked.len() as u64;
        asked.push(Some(reply));
        Stream::Out.raw(&wire::request(Some(id), method, &wire::raw(params)));
        (id, answer)
    }

    async fn serve(self: &Rc<Self>, method: &str, params: Value) -> Result<Value> {
        if method == "initialize" {
            self.takes_forms.set(takes_forms(&params));
            return Ok(json!(introduction()));
        }
        let params = parsed::<Option<Params>>(&params)?.unwrap_or_default();
        let chat = params.session_id.clone();
        match method {
            "session/new" => {
                let cwd =
                    params.cwd.clone().ok_or_else(|| Code::Usage.error("`cwd` is missing"))?;
                let new = api::New {
                    agent: self.agent.clone(),
                    unique: true,
                    mcp_servers: params.mcp_servers.clone().unwrap_or_default(),
                    env: env(),
                    ..api::New::named(name_for_folder(&cwd), cwd)
                };
                self.open(self.tote.call(&new).await?.id.to_string(), params, false).await
            }
            "session/load" | "session/resume" => {
                self.open(chat, params, method == "session/load").await
            }
            "session/list" => self.list(params.cwd.as_deref()).await,
            "session/prompt" => {
                let relay = self.session(&chat)?;
                relay.prompt(self, prompt::read(chat, &relay.folder, &params.prompt)).await
            }
            "session/cancel" => self.session(&chat)?.cancel(self).await,
            "session/set_mode" => self.choose(chat, "mode", &params.value).await,
            "session/set_model" => self.choose(chat, "model", &params.value).await,
            "session/set_config_option" => {
                self.choose(chat, &params.config_id, &params.value).await
            }
            "session/close" => {
                let relay = self.sessions.borrow_mut().remove(&chat);
                if let Some(relay) = relay {
                    let cancelled = relay.cancel(self).await;
                    relay.close();
                    cancelled?;
                }
                Ok(json!({}))
            }
            _ => Err(Code::UnknownMethod.error("Method not found")),
        }
    }

    fn session(&self, id: &str) -> Result<Rc<Relay>> {
        self.sessions
            .borrow()
            .get(id)
            .cloned()
            .ok_or_else(|| Code::NotFound.error(format!("the session {id} is not open")))
    }

    async fn open(self: &Rc<Self>, chat: String, params: Params, replay: bool) -> Result<Value> {
        // Only an agent that runs says which models and modes it has.
        let mcp_servers = Some(params.mcp_servers.unwrap_or_default());
        let wake = api::Wake { chat: chat.clone(), env: env(), mcp_servers };
        let view = match self.tote.call(&wake).await {
            Err(error) if error.code == Code::Unreachable => {
                self.tote.call(&api::Show { chat: chat.clone() }).await?
            }
            other => other?,
        };
        let folder = params.cwd.unwrap_or_else(|| view.cwd.clone());
        let relay = Relay::start(self.clone(), chat.clone(), folder, view, replay).await?;
        if let Some(old) = self.sessions.borrow_mut().insert(chat.clone(), relay.clone()) {
            old.close();
        }
        let (options, modes) = relay.options(self).await?;
        Ok(json!({"sessionId": chat, "configOptions": options, "modes": modes}))
    }

    async fn list(&self, cwd: Option<&str>) -> Result<Value> {
        let mut sessions = Vec::new();
        for chat in self.tote.call(&api::List {}).await? {
            // An editor knows a chat that has left by the folder that it had here.
            let copy = if chat.machine == HERE {
                None
            } else {
                self.tote.call(&api::Show { chat: format!("here:{}", chat.id) }).await.ok()
            };
            let folder = copy.map_or(chat.cwd, |copy| copy.cwd);
            if cwd.is_none_or(|cwd| {
                std::fs::canonicalize(cwd).is_ok_and(|cwd| cwd.as_os_str() == &*folder)
            }) {
                let title = format!("{} ({})", chat.name, chat.machine);
                sessions.push(SessionInfo::new(chat.id.to_string(), folder).title(title));
            }
        }
        Ok(json!(ListSessionsResponse::new(sessions)))
    }

    async fn choose(&self, chat: String, option: &str, value: &Value) -> Result<Value> {
        let relay = self.session(&chat)?;
        let set = api::Set { chat: chat.clone(), ..api::Set::default() };
        match option {
            "machine" => {
                let moved = moving::watch(
                    &self.tote,
                    self.tote.call(&api::Move::to(chat, parsed(value)?, env())).await?,
                )
                .await?;
                for warning in &moved.warnings {
                    relay.tell(warning);
                }
            }
            "policy" => drop(self.tote.call(&api::Set { policy: parsed(value)?, ..set }).await?),
            "model" => drop(self.tote.call(&api::Set { model: parsed(value)?, ..set }).await?),
            "mode" => drop(self.tote.call(&api::Set { mode: parsed(value)?, ..set }).await?),
            _ => return Err(Code::Usage.error(format!("there is no option {option:?}"))),
        }
        Ok(json!({"configOptions": relay.options(self).await?.0}))
    }
}
