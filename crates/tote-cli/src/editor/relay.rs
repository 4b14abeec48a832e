//! One chat's log, passed to the editor as session updates and requests, wherever the chat runs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::{
    ContentChunk, PermissionOption, PermissionOptionKind, PromptResponse, SessionConfigOption,
    SessionConfigSelectOption, SessionUpdate, StopReason, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields,
};
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_local;
use tote_core::scene::{Tone, describe};
use tote_core::transcript::{Follower, Update};
use tote_core::{Decision, Event, Outcome, Permission, PromptId, Record, RequestId};
use tote_rpc::api::{self, ChatView, HERE, Request};
use tote_rpc::{Code, Result, wire};

use super::Editor;
use crate::follow::Tail;
use crate::output::Stream;

const RETRY: Duration = Duration::from_secs(1);
const RETRIES_END: Duration = Duration::from_secs(10 * 60);

pub(super) struct Relay {
    session: String,
    /// As the editor knows it.
    pub folder: String,
    closed: Notify,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The editor's prompts that have no last outcome yet.
    awaited: HashMap<PromptId, (Follower, oneshot::Sender<Option<Record>>)>,
    /// Prompts from elsewhere, to be shown when they start.
    queued: HashMap<PromptId, String>,
    /// Open requests, with the ids that the editor knows them by.
    asked: HashMap<RequestId, Option<u64>>,
    /// Calls that have not ended.
    tools: Vec<String>,
    agent_options: Vec<Value>,
}

/// What the config options show.
fn choices(chat: &ChatView) -> impl PartialEq + use<> {
    (chat.machine.clone(), chat.policy, chat.model.clone(), chat.mode.clone())
}

impl Relay {
    /// Returns once it has caught up.
    pub(super) async fn start(
        editor: Rc<Editor>,
        session: String,
        folder: String,
        chat: ChatView,
        replay: bool,
    ) -> Result<Rc<Relay>> {
        let relay =
            Rc::new(Relay { session, folder, closed: Notify::new(), state: RefCell::default() });
        let mut tail = Tail::new(&editor.tote, chat.id.clone(), 0);
        let mut end = u64::MAX;
        while tail.after < end {
            let page = tail.page().await?;
            end = end.min(page.last_seq);
            for record in page.parsed() {
                relay.pass_on(&record, replay);
            }
        }
        let after = tail.after;
        let following = relay.clone();
        spawn_local(async move {
            let mut tail = Tail::new(&editor.tote, chat.id.clone(), after);
            let mut chosen = choices(&chat);
            tail.status = Some(chat.status);
            following.ask_about(&editor, &chat.pending);
            let mut news = tail.next().await;
            while let Ok(page) = news {
                for record in page.parsed() {
                    following.pass_on(&record, true);
                }
                following.ask_about(&editor, &page.chat.pending);
                if std::mem::replace(&mut chosen, choices(&page.chat)) != chosen {
                    spawn_local(following.clone().send_options(editor.clone()));
                }
                news = tokio::select! {
                    page = tail.next() => page,
                    () = following.closed.notified() => break,
                };
            }
            // A later prompt then fails at once, where it would wait for ever.
            editor.sessions.borrow_mut().retain(|_, relay| !Rc::ptr_eq(relay, &following));
            following.state.borrow_mut().awaited.clear();
        });
        Ok(relay)
    }

    pub(super) fn close(&self) {
        self.closed.notify_one();
    }

    fn update(&self, update: impl serde::Serialize) {
        Stream::Out.raw(&wire::request(
            None,
            "session/update",
            &wire::raw(&json!({"sessionId": self.session, "update": update})),
        ));
    }

    pub(super) fn tell(&self, text: &str) {
        let chunk = ContentChunk::new(format!("\n\n> tote: {text}\n\n").into());
        self.update(SessionUpdate::AgentMessageChunk(chunk));
    }

    fn pass_on(&self, record: &Record, aloud: bool) {
        let mut state = self.state.borrow_mut();
        match &record.event {
            Event::Update { update } => match Update::read(update) {
                options if options.session_update == "config_option_update" => {
                    state.agent_options = options.config_options
                }
                _ if aloud => self.update(update),
                _ => {}
            },
            Event::Queued { prompt_id, text, .. }
                if !prompt_id.is_continuation() && !state.awaited.contains_key(prompt_id) =>
            {
                state.queued.insert(prompt_id.clone(), text.clone());
            }
            Event::TurnStarted { prompt_id, .. } | Event::Steered { prompt_id, .. } => {
                if let Some(text) = state.queued.remove(prompt_id)
                    && aloud
                {
                    self.update(SessionUpdate::UserMessageChunk(ContentChunk::new(text.into())));
                }
            }
            Event::ToolBegan { id, .. } => state.tools.push(id.clone()),
            Event::ToolEnded { id } => state.tools.retain(|open| open != id),
            // Some agents never report the end of a call that was cut.
            Event::TurnEnded { .. } => {
                for id in std::mem::take(&mut state.tools).into_iter().filter(|_| aloud) {
                    let failed = ToolCallUpdateFields::new().status(ToolCallStatus::Failed);
                    self.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, failed)));
                }
            }
            // The editor shows it in its own way.
            Event::PermissionAsked(_) => {}
            event => match describe(event) {
                Some((tone, text)) if aloud && tone != Tone::Quiet => self.tell(&text),
                Some(_) | None => {}
            },
        }
        for (follower, _) in state.awaited.values_mut() {
            follower.read(record);
        }
        // The end of the editor's own prompt comes as its answer.
        if let Event::TurnEnded { outcome: Outcome::Failed, .. } = record.event
            && aloud
            && !state.awaited.values().any(|(follower, _)| follower.done)
            && let Some((_, text)) = describe(&record.event)
        {
            self.tell(&text);
        }
        for (_, (follower, reply)) in state.awaited.extract_if(|_, (follower, _)| follower.done) {
            let _ = reply.send(follower.ended);
        }
    }

    fn ask_about(self: &Rc<Self>, editor: &Rc<Editor>, pending: &[Permission]) {
        let asked = &mut self.state.borrow_mut().asked;
        for (_, id) in
            asked.extract_if(|request, _| !pending.iter().any(|open| open.id == *request))
        {
            if id.is_some_and(|id| editor.asked.borrow_mut()[id as usize].take().is_some()) {
                Stream::Out.raw(&wire::request(
                    None,
                    "$/cancel_request",
                    &wire::raw(&json!({"requestId": id})),
                ));
            }
        }
        for open in pending {
            asked.entry(open.id.clone()).or_insert_with(|| self.ask(editor.clone(), open.clone()));
        }
    }

    fn point_elsewhere(&self, open: &Permission) {
        let way = "This editor cannot ask that: answer in `tote` or on its page.";
        self.tell(&format!("The agent asks: {}\n> {way}", open.title));
    }

    fn permission_request(&self, open: &Permission) -> Value {
        let options = [
            PermissionOption::new("allow_once", "Allow", PermissionOptionKind::AllowOnce),
            PermissionOption::new(
                "allow_always",
                "Always allow",
                PermissionOptionKind::AllowAlways,
            ),
            PermissionOption::new("reject_once", "Deny", PermissionOptionKind::RejectOnce),
        ];
        let id = open.tool_id.clone().unwrap_or(open.id.to_string());
        let call = json!({"toolCallId": id, "title": open.title, "kind": open.tool_kind});
        json!({"sessionId": self.session, "toolCall": call, "options": options})
    }

    /// None if the editor cannot be asked.
    fn ask(self: &Rc<Self>, editor: Rc<Editor>, open: Permission) -> Option<u64> {
        if open.form.is_some() && !editor.takes_forms.get() {
            self.point_elsewhere(&open);
            return None;
        }
        let (id, answer) = match &open.form {
            Some(form) => {
                let params = json!({
                    "sessionId": self.session,
                    "mode": "form",
                    "message": open.title,
                    "requestedSchema": form,
                });
                editor.ask("elicitation/create", &params)
            }
            None => editor.ask("session/request_permission", &self.permission_request(&open)),
        };
        let chat = self.session.clone();
        let relay = self.clone();
        spawn_local(async move {
            let Ok(answer) = answer.await else { return };
            if answer.is_null() {
                relay.point_elsewhere(&open);
            }
            let decision =
                match answer["outcome"]["optionId"].as_str().or(answer["action"].as_str()) {
                    Some("allow_once" | "accept") => Decision::Allow,
                    Some("allow_always") => Decision::AllowAlways,
                    Some("reject_once" | "decline") => Decision::Deny,
                    // It stays open, for another face.
                    _ => return,
                };
            let answer = api::Answer {
                chat,
                request: Some(open.id),
                decision,
                content: answer.get("content").cloned(),
            };
            let _ = relay.insist(&editor, &answer).await;
        });
        Some(id)
    }

    pub(super) async fn prompt(&self, editor: &Editor, send: api::Send) -> Result<Value> {
        let (id, (reply, ended)) =
            (PromptId::from(uuid::Uuid::new_v4().as_u64_pair().0), oneshot::channel());
        self.state.borrow_mut().awaited.insert(id.clone(), (Follower::new(id.clone()), reply));
        editor
            .tote
            .call(&api::Send { prompt_id: Some(id.clone()), ..send })
            .await
            .inspect_err(|_| drop(self.state.borrow_mut().awaited.remove(&id)))?;
        match ended.await.ok().flatten() {
            failed @ Some(Record {
                event: Event::TurnEnded { outcome: Outcome::Failed | Outcome::Completed, .. },
                ..
            }) => crate::reply::verdict(failed)
                .map(|()| json!(PromptResponse::new(StopReason::EndTurn))),
            _ => Ok(json!(PromptResponse::new(StopReason::Cancelled))),
        }
    }

    /// For what the user takes for done: it is tried until the chat's machine has heard it.
    async fn insist<R: Request>(&self, editor: &Editor, request: &R) -> Result<R::Reply> {
        let began = Instant::now();
        let mut told = false;
        loop {
            match editor.tote.call(request).await {
                Err(error) if error.code == Code::Unreachable => {
                    if began.elapsed() > RETRIES_END {
                        self.tell(&format!("{error}; do it again once it is back"));
                        return Err(error);
                    }
                    if !told {
                        self.tell(&format!("{error}; still trying"));
                        told = true;
                    }
                    tokio::time::sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Withdraws or stops the editor's own prompts. With none, it stops whatever turn runs.
    pub(super) async fn cancel(&self, editor: &Editor) -> Result<Value> {
        let chat = || self.session.clone();
        let ours: Vec<PromptId> = self.state.borrow().awaited.keys().cloned().collect();
        for id in &ours {
            let edit = Some(api::QueueEdit::Remove(id.clone()));
            let _ = self.insist(editor, &api::Queue { chat: chat(), edit }).await;
        }
        let view = editor.tote.call(&api::Show { chat: chat() }).await?;
        let continues_ours =
            |id: &PromptId| ours.iter().any(|own| id.as_str().starts_with(own.as_str()));
        if ours.is_empty() || view.turn.iter().chain(&view.queue).any(continues_ours) {
            self.insist(editor, &api::Stop { chat: chat(), turn: None }).await?;
        }
        Ok(json!({}))
    }

    async fn send_options(self: Rc<Self>, editor: Rc<Editor>) {
        if let Ok((options, _)) = self.options(&editor).await {
            self.update(json!({"sessionUpdate": "config_option_update", "configOptions": options}));
        }
    }

    /// The config options, and the modes in the older form.
    pub(super) async fn options(&self, editor: &Editor) -> Result<(Vec<Value>, Value)> {
        let chat = editor.tote.call(&api::Show { chat: self.session.clone() }).await?;
        let machines = editor
            .tote
            .call(&api::MachineNames {})
            .await?
            .into_iter()
            .map(|machine| machine.to_string());
        let select = |id: &'static str, name: &str, current: String, values: Vec<String>| {
            let value = |value: String| SessionConfigSelectOption::new(value.clone(), value);
            let values: Vec<_> = values.into_iter().map(value).collect();
            json!(SessionConfigOption::select(id, name, current, values))
        };
        let of_agent = |(category, chosen): (&str, Option<String>)| {
            let mut option = self
                .state
                .borrow()
                .agent_options
                .iter()
                .find(|option| option["category"] == category)?
                .clone();
            option["id"] = category.into();
            if let Some(chosen) = chosen {
                option["currentValue"] = chosen.into();
            }
            Some(option)
        };
        let [mode, model] = [("mode", chat.mode), ("model", chat.model)].map(of_agent);
        let modes = mode.as_ref().map(|mode| {
            let available = mode["options"].as_array().into_iter().flatten().map(|one| {
                json!({
                    "id": one["value"],
                    "name": one["name"],
                })
            });
            json!({
                "currentModeId": mode["currentValue"],
                "availableModes": available.collect::<Vec<_>>(),
            })
        });
        let own = [
            select(
                "policy",
                "Policy",
                chat.policy.to_string(),
                tote_core::Policy::NAMES.map(|(_, name)| name.into()).into(),
            ),
            select(
                "machine",
                "Machine",
                chat.machine,
                [HERE.into()].into_iter().chain(machines).collect(),
            ),
        ];
        Ok((mode.into_iter().chain(model).chain(own).collect(), modes.into()))
    }
}
