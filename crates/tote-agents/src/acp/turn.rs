//! Prompts going in, and the agent's messages turned into facts.

use std::collections::HashMap;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use tokio::time::Instant;
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};
use tote_core::transcript::{Update, said};
use tote_core::{Attachment, Decision, Permission, PromptId, RequestId};
use tote_rpc::{Code, wire};

use super::Acp;
use super::pipe::Heard;
use crate::signal::{MAX_PLAN_CHARS, Signal, cut};
use crate::{Place, failure};

/// Leaves room for the envelopes that carry it to viewers and to other machines.
const MAX_UPDATE_BYTES: usize = 32 << 20;
const MAX_TITLE_CHARS: usize = 1000;
const MAX_REQUEST_CHARS: usize = 10_000;
const MAX_OPEN_REQUESTS: usize = 1000;
/// Of answers and of steers. A bookmark follows each closely, and then knows of it.
const INPUTS_REMEMBERED: usize = 64;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// ACP's error code for a session that the agent does not have.
const NOT_FOUND: i64 = -32002;
/// For an agent that has cancelled its own turn to exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

const TOO_MANY_REQUESTS: &str = "the turn ended at the agent's limit of model requests (max_turn_requests); a new prompt can ask for the rest";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The id of its request, while a turn is open.
    pub prompt: Option<u64>,
    delivered: bool,
    pub cancel_sent: bool,
    /// The agent has done no work since a request was refused, for which some cancel the turn.
    just_refused: bool,
    /// When a cancel that nothing explains counts as a stop.
    #[serde(skip)]
    pub doubted_until: Option<Instant>,
    /// The same, for the next daemon.
    is_doubted: bool,
    /// Those that have no answer yet, by the ids of their requests.
    pub steers: HashMap<u64, PromptId>,
    pub last_steer: u64,
    /// As the agent has them.
    pub model: Option<String>,
    pub mode: Option<String>,
    /// The titles of tool calls that have not ended.
    tools: HashMap<String, String>,
    requests: HashMap<RequestId, OpenRequest>,
    /// What the agent has said since it flagged the turn as failed, while still ending it normally.
    error_text: Option<String>,
    /// When the agent last said that a usage limit resets.
    pub limit_resets: Value,
}

impl State {
    pub(super) fn is_open(&self) -> bool {
        self.prompt.is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct OpenRequest {
    permission: Permission,
    rpc_id: Value,
    /// None for a question.
    options: Option<Value>,
    switches_mode: bool,
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn short(title: &str) -> String {
    cut(title, MAX_TITLE_CHARS)
}

impl Acp {
    /// Only the images that models take go into the prompt: agents drop other files without a word.
    fn blocks(&mut self, mut text: String, files: &[Attachment]) -> std::io::Result<Vec<Value>> {
        let sees = self.pipe.memo.hello["agentCapabilities"]["promptCapabilities"]["image"] == true;
        let (images, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| sees && IMAGE_TYPES.contains(&file.mime_type.as_str()));
        for file in others {
            let dir = self.holder.attachments();
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            text += &crate::attachment::save(file, &dir)?;
        }
        let image = |file: &Attachment| json!({"type": "image", "mimeType": file.mime_type, "data": file.data});
        Ok([text_block(&text)].into_iter().chain(images.into_iter().map(image)).collect())
    }

    pub(super) async fn perform(&mut self, effect: Effect) -> Result<(), Failure> {
        match effect {
            Effect::Deliver { id, text, extras, .. } => {
                let blocks = self.blocks(self.launch.agent.marked(text), &extras.files).map_err(
                    |cause| {
                        Failure::new(Cause::Refused, format!("cannot save an attachment: {cause}"))
                    },
                )?;
                let params = json!({"sessionId": self.pipe.memo.session, "prompt": blocks});
                self.pipe.memo.prompt = Some((self.pipe.next_id(), id));
                let request = self.pipe.request("session/prompt", &params);
                self.begin_turn(request);
            }
            Effect::Steer { id, text }
                if self.pipe.memo.hello["_meta"]["steering"]["supported"] == true =>
            {
                let mut params =
                    json!({"sessionId": self.pipe.memo.session, "prompt": [text_block(&text)]});
                // Otherwise a steer that just misses its turn starts one that nothing would end.
                params["_meta"] = json!({"steering": {"idleBehavior": "promptRequired"}});
                self.turn.last_steer = self.pipe.next_id();
                self.turn.steers.insert(self.turn.last_steer, id.clone());
                self.pipe.memo.steers.truncate(INPUTS_REMEMBERED);
                self.pipe.memo.steers.push_front((self.turn.last_steer, id));
                self.pipe.request("_session/steering", &params);
            }
            Effect::Steer { id, .. } => self.report(Fact::SteerAnswered { id, taken: false }),
            Effect::Cancel if self.turn.doubted_until.is_some() => self.end_turn(Ending::Cancelled),
            Effect::Cancel => {
                self.turn.cancel_sent = true;
                self.tree.survey();
                self.pipe.notify("session/cancel", &json!({"sessionId": self.pipe.memo.session}));
            }
            Effect::Answer { id, decision, content } => self.answer(&id, decision, content),
            Effect::Configure { model, mode } => {
                for (category, wanted) in [("model", &model), ("mode", &mode)] {
                    if let Err(problem) = self.choose(category, wanted.as_deref()).await? {
                        self.report(Fact::Warning(problem));
                    }
                }
                (self.turn.model, self.turn.mode) = (model, mode);
            }
            Effect::StartAgent { .. } | Effect::Release => {}
        }
        Ok(())
    }

    pub(super) fn begin_turn(&mut self, request: u64) {
        self.turn.prompt = Some(request);
        self.background.own_turn = None;
        self.turn.delivered = false;
        self.turn.cancel_sent = false;
        self.turn.just_refused = false;
        self.turn.error_text = None;
    }

    /// `pending` are the requests that the log holds open. One whose answer was logged and never sent
    /// is asked again.
    pub(super) fn take_up_requests(&mut self, pending: &[RequestId]) {
        self.turn.doubted_until = self.turn.is_doubted.then(|| Instant::now() + EXIT_WAIT);
        let settled: Vec<_> =
            self.turn.requests.extract_if(|id, _| !pending.contains(id)).collect();
        for (id, mut request) in settled {
            if !self.pipe.memo.answered.contains(&id) {
                request.permission.id = crate::ports::request_id();
                self.open_request(request);
            }
        }
    }

    fn open_request(&mut self, request: OpenRequest) {
        self.report(Fact::PermissionAsked(request.permission.clone()));
        self.turn.requests.insert(request.permission.id.clone(), request);
    }

    fn answer(&mut self, id: &RequestId, decision: Decision, content: Option<Value>) {
        let Some(request) = self.turn.requests.remove(id) else { return };
        let OpenRequest { rpc_id, options, switches_mode, .. } = request;
        self.pipe.memo.answered.truncate(INPUTS_REMEMBERED);
        self.pipe.memo.answered.push_front(id.clone());
        self.turn.just_refused |= decision == Decision::Deny;
        let Some(options) = options else {
            let answer = match decision {
                Decision::Allow | Decision::AllowAlways => {
                    json!({"action": "accept", "content": content.unwrap_or(json!({}))})
                }
                Decision::Deny => json!({"action": "decline"}),
                Decision::Cancelled => json!({"action": "cancel"}),
            };
            return self.pipe.respond(&rpc_id, Ok(answer));
        };
        let kinds: &[&str] = match decision {
            Decision::Allow => &["allow_once", "allow_always"],
            // For Claude Code's plan, "always" would clear its memory and end all asking.
            Decision::AllowAlways if switches_mode => &["allow_once", "allow_always"],
            Decision::AllowAlways => &["allow_always", "allow_once"],
            Decision::Deny => &["reject_once", "reject_always"],
            Decision::Cancelled => &[],
        };
        let of_kind =
            |kind: &&str| options.as_array()?.iter().find(|option| option["kind"] == *kind);
        let outcome = match kinds.iter().find_map(of_kind) {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        };
        self.pipe.respond(&rpc_id, Ok(json!({"outcome": outcome})));
    }

    pub(super) fn on_line(&mut self, heard: Heard) {
        let parsed =
            |params: &RawValue| serde_json::from_str::<Value>(params.get()).unwrap_or_default();
        match heard {
            Heard::Answer { id, outcome } if self.turn.prompt == Some(id) => {
                self.on_turn_end(outcome)
            }
            Heard::Answer { id, outcome } => {
                if let Some(id) = self.turn.steers.remove(&id) {
                    let taken = outcome.is_ok_and(|answer| answer["outcome"] == "injected");
                    self.report(Fact::SteerAnswered { id, taken });
                }
            }
            Heard::Call { id, method, params } if params.get().len() <= MAX_UPDATE_BYTES => {
                match (method.as_str(), id) {
                    ("session/update", _) => self.on_update(&params),
                    ("session/request_permission" | "elicitation/create", Some(id)) => {
                        self.on_request(id, parsed(&params))
                    }
                    ("$/cancel_request", _) => {
                        self.on_request_withdrawn(&parsed(&params)["requestId"])
                    }
                    ("_claude/sdkMessage", _) => self.on_sdk_message(&parsed(&params)["message"]),
                    ("_auth/status_update", _) => {
                        self.signed_in = Some(parsed(&params)["authStatus"]["kind"] != "none")
                    }
                    (_, Some(id)) => {
                        self.pipe.respond(&id, Err(Code::UnknownMethod.error("Method not found")))
                    }
                    (_, None) => {}
                }
            }
            Heard::Noise => {}
            Heard::Call { .. } | Heard::TooLong => {
                self.report(Fact::Warning(
                    "a message from the agent was over 32 MiB, and was dropped".into(),
                ));
            }
        }
    }

    fn saw_prompt(&mut self) {
        if self.turn.prompt.is_some() && !std::mem::replace(&mut self.turn.delivered, true) {
            self.report(Fact::Delivered);
        }
    }

    fn on_update(&mut self, params: &RawValue) {
        #[derive(Deserialize)]
        struct Params {
            update: Box<RawValue>,
        }
        let Ok(Params { update: raw }) = serde_json::from_str(params.get()) else { return };
        let words = said(&raw);
        let update = match (&words, &mut self.turn.error_text) {
            (None, _) => Update::read(&raw),
            (Some(text), error) => {
                error.iter_mut().for_each(|error| *error = short(&format!("{error}{text}")));
                Update { session_update: "agent_message_chunk".into(), ..Update::default() }
            }
        };
        let kind = update.session_update.as_str();
        let is_work =
            matches!(kind, "agent_message_chunk" | "agent_thought_chunk" | "tool_call" | "plan");
        if let Some(count) = &mut self.replayed {
            *count += usize::from(is_work || kind == "user_message_chunk");
            return;
        } else if self.pipe.memo.session.is_none() {
            return;
        } else if is_work {
            self.turn.just_refused = false;
            self.saw_prompt();
            self.saw_work();
        }
        self.on_claude_tool(&update, &raw);
        self.report(Fact::Output(raw));
        if update.meta["codex"]["threadStatus"]["type"] == "systemError" {
            self.turn.error_text.get_or_insert_default();
        } else if let Some(resets) = update.meta["_claude/rateLimit"].get("resetsAt") {
            self.turn.limit_resets = resets.clone();
        }
        if let Some(mode) = update.current_mode_id.clone().filter(|_| self.open.is_some()) {
            self.turn.mode = Some(mode.clone());
            self.report(Fact::ModeChanged(mode));
        }
        self.on_tool(update);
    }

    fn on_tool(&mut self, update: Update) {
        let Some(id) = update.tool_call_id else { return };
        let known = self.turn.tools.get(&id);
        let title = update
            .title
            .as_deref()
            .map(short)
            .or(known.cloned())
            .unwrap_or_else(|| "a tool".into());
        if (known.is_some() || update.session_update == "tool_call") && known != Some(&title) {
            self.turn.tools.insert(id.clone(), title.clone());
            self.report(Fact::ToolBegan { id: id.clone(), title });
        }
        if matches!(update.status.as_deref(), Some("completed" | "failed"))
            && self.turn.tools.remove(&id).is_some()
        {
            self.report(Fact::ToolEnded { id });
        }
    }

    fn on_request(&mut self, rpc_id: Value, mut params: Value) {
        if self.turn.requests.len() >= MAX_OPEN_REQUESTS {
            return self.pipe.respond(&rpc_id, Err(Code::Busy.error("too many open requests")));
        }
        self.saw_prompt();
        let form = Some(params["requestedSchema"].take()).filter(Value::is_object);
        let (options, call) =
            (form.is_none().then(|| params["options"].take()), &params["toolCall"]);
        let tool_id =
            call["toolCallId"].as_str().or(params["toolCallId"].as_str()).map(String::from);
        let known_title =
            tool_id.as_ref().and_then(|id| self.turn.tools.get(id)).map(String::as_str);
        let switches_mode = call["kind"] == "switch_mode";
        let mut offered = options.iter().filter_map(Value::as_array).flatten();
        let always =
            offered.find(|option| option["kind"] == "allow_always").filter(|_| !switches_mode);
        let plan =
            call["rawInput"]["plan"].as_str().or(call["content"][0]["content"]["text"].as_str());
        let permission = Permission {
            always: always.and_then(|option| option["name"].as_str()).map(short),
            plan: plan.filter(|_| switches_mode).map(|plan| cut(plan, MAX_PLAN_CHARS)),
            id: crate::ports::request_id(),
            title: cut(
                call["title"]
                    .as_str()
                    .or(params["message"].as_str())
                    .or(known_title)
                    .unwrap_or("a tool call"),
                MAX_REQUEST_CHARS,
            ),
            tool_kind: call["kind"].as_str().unwrap_or("other").to_owned(),
            tool_id,
            form,
        };
        // Some agents show what they would change only here.
        if call["content"].get(0).is_some() {
            let kind = if known_title.is_some() { "tool_call_update" } else { "tool_call" };
            let mut update = call.clone();
            update["sessionUpdate"] = kind.into();
            self.report(Fact::Output(wire::raw(&update)));
        }
        self.open_request(OpenRequest { permission, rpc_id, options, switches_mode });
    }

    fn on_request_withdrawn(&mut self, rpc_id: &Value) {
        let withdrawn = self.turn.requests.iter().find(|(_, open)| open.rpc_id == *rpc_id);
        if let Some(id) = withdrawn.map(|(id, _)| id.clone()) {
            self.answer(&id, Decision::Cancelled, None);
            self.report(Fact::PermissionSettled { id, decision: Decision::Cancelled });
        }
    }

    fn on_turn_end(&mut self, outcome: Result<Value, Value>) {
        let unreported = if outcome.is_ok() { self.unreported_ending() } else { Vec::new() };
        let stop_reason = outcome.as_ref().ok().and_then(|answer| answer["stopReason"].as_str());
        if stop_reason == Some("max_tokens") || unreported.contains(&Signal::CutOff) {
            self.report(Fact::Warning(failure::REPLY_CUT_OFF.into()));
        } else if stop_reason == Some("max_turn_requests") {
            self.report(Fact::Warning(TOO_MANY_REQUESTS.into()));
        }
        let ending = match &outcome {
            Err(error) if error["code"] == NOT_FOUND => {
                Ending::Failed(Failure::new(Cause::AgentExit, "the agent has dropped its session"))
            }
            Err(error) => Ending::Failed(self.failure(error)),
            Ok(answer) if answer["stopReason"] == "cancelled" => Ending::Cancelled,
            Ok(answer) if answer["stopReason"] == "refusal" => {
                Ending::Failed(Failure::new(Cause::Refused, "the model refused the request"))
            }
            Ok(_) => self
                .hidden_exit()
                .or_else(|| self.disguised_failure(unreported))
                .map_or(Ending::Completed, Ending::Failed),
        };
        if outcome.is_ok() && ending != Ending::Cancelled {
            self.saw_prompt();
        }
        // CUT-GOES-ON: on SIGTERM some agents cancel first, and it is the exit that ends the turn.
        if ending == Ending::Cancelled && !self.turn.cancel_sent && !self.turn.just_refused {
            (self.turn.doubted_until, self.turn.is_doubted) =
                (Some(Instant::now() + EXIT_WAIT), true);
        } else {
            self.end_turn(ending);
        }
    }

    pub(super) fn end_turn(&mut self, ending: Ending) {
        self.turn.prompt = None;
        (self.turn.doubted_until, self.turn.is_doubted) = (None, false);
        self.turn.tools.clear();
        // A steer that is still unanswered has missed the turn, and must not hold up the queue.
        for (_, id) in std::mem::take(&mut self.turn.steers) {
            self.report(Fact::SteerAnswered { id, taken: false });
        }
        self.report(Fact::TurnEnded(ending));
    }

    fn unreported_ending(&self) -> Vec<Signal> {
        let Some((open, session)) = self.open.as_ref().zip(self.pipe.memo.session.as_ref()) else {
            return Vec::new();
        };
        let place = Place { env: &self.launch.env, cwd: &open.cwd, session };
        self.launch.agent.profile().unreported_ending(place)
    }

    fn disguised_failure(&mut self, unreported: Vec<Signal>) -> Option<Failure> {
        let in_session = unreported.into_iter().find_map(|signal| match signal {
            Signal::Failed(text) => Some(text),
            _ => None,
        });
        let text = self.turn.error_text.take().or(in_session)?;
        let text = if text.trim().is_empty() { "the provider is unavailable" } else { &text };
        Some(failure::classify(&self.launch, text, ""))
    }
}
