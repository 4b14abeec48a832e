//! `tote acp`: tote as an ACP agent on standard input and output. An ACP session is a chat, and
//! outlives the editor.

mod relay;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use clap::Args;
use relay::Relay;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tote_core::{Attachment, Extras, Name};
use tote_rpc::api::{self, HERE};
use tote_rpc::wire::{self, Line, Message, Reader};
use tote_rpc::{Code, Result};

use crate::commands::{env, moving};
use crate::connection::Tote;
use crate::output::Stream;
use crate::prompt::{name_for_folder, name_like};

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
    /// Our requests, by their ids, which count from 0.
    asked: RefCell<Vec<Option<oneshot::Sender<Value>>>>,
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| Code::Usage.error(cause))
}

impl Acp {
    pub(crate) async fn run(self, tote: &Tote) -> Result<()> {
        let editor = Rc::new(Editor {
            tote: Tote::at(tote.home.clone(), true),
            agent: self.agent,
            sessions: RefCell::default(),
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
            let outcome = outcome.map_err(|error| tote_rpc::Error {
                message: error
                    .hint
                    .iter()
                    .fold(error.message.clone(), |text, hint| format!("{text}; {hint}")),
                ..error
            });
            id.iter().for_each(|id| Stream::Out.raw(&wire::response(id, outcome.clone())));
        } else if let Some(asker) =
            id.and_then(|id| self.asked.borrow_mut().get_mut(id.as_u64()? as usize)?.take())
        {
            let _ = asker.send(body);
        }
    }

    fn ask(&self, method: &str, params: &Value) -> (u64, oneshot::Receiver<Value>) {
        let ((reply, answer), mut asked) = (oneshot::channel(), self.asked.borrow_mut());
        let id = asked.len() as u64;
        asked.push(Some(reply));
        Stream::Out.raw(&wire::request(Some(id), method, &wire::raw(params)));
        (id, answer)
    }

    async fn serve(self: &Rc<Self>, method: &str, params: Value) -> Result<Value> {
        let chat = params["sessionId"].as_str().unwrap_or_default().to_owned();
        let mcp_servers = params["mcpServers"].as_array().cloned().unwrap_or_default();
        match method {
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentInfo": {"name": "tote", "version": env!("CARGO_PKG_VERSION")},
                "agentCapabilities": {
                    "loadSession": true,
                    "promptCapabilities": {"image": true, "embeddedContext": true},
                    "mcpCapabilities": {"http": true},
                    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
                },
                "authMethods": [],
            })),
            "session/new" => {
                let cwd: String = parsed(&params["cwd"])?;
                let new = api::New {
                    agent: self.agent.clone(),
                    unique: true,
                    mcp_servers: mcp_servers.clone(),
                    env: env(),
                    ..api::New::named(name_for_folder(&cwd), cwd)
                };
                self.open(self.tote.call(&new).await?.id.to_string(), mcp_servers, false).await
            }
            "session/load" | "session/resume" => {
                self.open(chat, mcp_servers, method == "session/load").await
            }
            "session/list" => self.list(params["cwd"].as_str()).await,
            "session/prompt" => {
                self.session(&chat)?.prompt(self, prompt(chat, &params["prompt"])).await
            }
            "session/cancel" => self.session(&chat)?.cancel(self).await,
            "session/set_mode" => self.choose(chat, "mode", &params["modeId"]).await,
            "session/set_model" => self.choose(chat, "model", &params["modelId"]).await,
            "session/set_config_option" => {
                self.choose(chat, params["configId"].as_str().unwrap_or_default(), &params["value"])
                    .await
            }
            "session/close" => {
                self.sessions.borrow_mut().remove(&chat).inspect(|relay| relay.close());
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

    async fn open(
        self: &Rc<Self>,
        chat: String,
        mcp_servers: Vec<Value>,
        replay: bool,
    ) -> Result<Value> {
        // Only an agent that runs says which models and modes it has.
        let view = self
            .tote
            .call(&api::Wake { chat: chat.clone(), env: env(), mcp_servers: Some(mcp_servers) })
            .await?;
        let relay = Relay::start(self.clone(), chat.clone(), view, replay).await?;
        self.sessions.borrow_mut().insert(chat.clone(), relay.clone()).inspect(|old| old.close());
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
                sessions.push(json!({"sessionId": chat.id, "cwd": folder, "title": format!("{} ({})", chat.name, chat.machine)}));
            }
        }
        Ok(json!({"sessions": sessions}))
    }

    async fn choose(&self, chat: String, option: &str, value: &Value) -> Result<Value> {
        let (relay, set) =
            (self.session(&chat)?, api::Set { chat: chat.clone(), ..api::Set::default() });
        match option {
            "machine" => {
                let moved = moving::watch(
                    &self.tote,
                    self.tote.call(&api::Move::to(chat, parsed(value)?, env())).await?,
                )
                .await?;
                moved.warnings.iter().for_each(|warning| relay.tell(warning));
            }
            "policy" => drop(self.tote.call(&api::Set { policy: parsed(value)?, ..set }).await?),
            "model" => drop(self.tote.call(&api::Set { model: parsed(value)?, ..set }).await?),
            "mode" => drop(self.tote.call(&api::Set { mode: parsed(value)?, ..set }).await?),
            _ => return Err(Code::Usage.error(format!("there is no option {option:?}"))),
        }
        Ok(json!({"configOptions": relay.options(self).await?.0}))
    }
}

/// Text that an editor embeds joins the text, which every agent can take.
fn prompt(chat: String, blocks: &Value) -> api::Send {
    let (mut parts, mut extras) = (Vec::new(), Extras::default());
    for block in blocks.as_array().into_iter().flatten() {
        let inner = block.get("resource").unwrap_or(block);
        let field = |key: &str| inner[key].as_str();
        match (field("text"), field("uri"), field("data").or(field("blob"))) {
            (Some(text), None, _) => parts.push(text.to_owned()),
            (Some(text), Some(uri), _) => {
                parts.push(format!("\n<file name={uri:?}>\n{text}\n</file>\n"))
            }
            (None, uri, Some(data)) => {
                let mime_type = field("mimeType").unwrap_or("application/octet-stream");
                extras.files.push(Attachment {
                    name: name_like(uri.unwrap_or(&mime_type.replace('/', "."))),
                    mime_type: mime_type.into(),
                    data: data.into(),
                });
            }
            (None, uri, None) => parts.extend(uri.map(String::from)),
        }
    }
    let text = if parts.is_empty() && !extras.files.is_empty() {
        "See the attachment.".into()
    } else {
        parts.concat()
    };
    api::Send { extras, ..api::Send::text(chat, text, env()) }
}
