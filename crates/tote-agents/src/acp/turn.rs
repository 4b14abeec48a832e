//! Prompts going in, and the agent's messages turned into facts.

use std::collections::HashMap;
use std::time::Duration;

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES as METHODS, CancelNotification, ContentBlock, ErrorCode, ImageContent,
    PromptRequest, PromptResponse, StopReason,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use tokio::time::Instant;
use tote_core::chat::{Cause, Effect, Ending, Fact, Failure};
use tote_core::transcript::{Update, said};
use tote_core::{Attachment, PromptId, RequestId, Usage};
use tote_rpc::Code;

use super::choices::Setting;
use super::pipe::{Answer, Heard, INPUTS_REMEMBERED};
use super::requests::OpenRequest;
use super::{Acp, view};
use crate::signal::{Signal, cut};
use crate::{Place, failure};

/// Leaves room for the envelopes that carry it to viewers and to other machines.
const MAX_UPDATE_BYTES: usize = 32 << 20;
const MAX_TITLE_CHARS: usize = 1000;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// For an agent that has cancelled its own turn to exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

const TOO_MANY_REQUESTS: &str = "the turn ended at the agent's limit of model requests \
                                 (max_turn_requests); a new prompt can ask for the rest";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The id of its request, while a turn is open.
    pub prompt: Option<u64>,
    delivered: bool,
    pub cancel_sent: bool,
    /// The agent has done no work since a request was refused, for which some cancel the turn.
    pub just_refused: bool,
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
    pub tools: HashMap<String, String>,
    pub requests: HashMap<RequestId, OpenRequest>,
    /// What the agent has said since it flagged the turn as failed, while still ending it normally.
    error_text: Option<String>,
    is_retrying: bool,
    /// When the agent last said that a usage limit resets.
    pub limit_resets: Value,
}

impl State {
    pub(super) fn is_open(&self) -> bool {
        self.prompt.is_some()
    }

    /// Starts the wait that the last daemon had begun.
    pub(super) fn doubt_again(&mut self) {
        self.doubted_until = self.is_doubted.then(|| Instant::now() + EXIT_WAIT);
    }
}

pub(super) fn short(title: &str) -> String {
    cut(title, MAX_TITLE_CHARS)
}

/// Codex's adapter flags a retry, and Pi's says it as a part of the reply.
fn retry_in<'u>(update: &'u Update, words: Option<&'u str>) -> Option<&'u str> {
    let error = &update.meta["codex"]["error"];
    let flagged = error["additionalDetails"].as_str().or(error["message"].as_str());
    let flagged = flagged.filter(|_| error["willRetry"] == true);
    flagged.or(words.filter(|words| words.starts_with("Retrying (attempt ")))
}

impl Acp {
    /// Only the images that models take go into the prompt: agents drop other files without a word.
    fn blocks(
        &mut self,
        mut text: String,
        files: &[Attachment],
    ) -> std::io::Result<Vec<ContentBlock>> {
        let sees = self.pipe.memo.capabilities().prompt_capabilities.image;
        let (images, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| sees && IMAGE_TYPES.contains(&file.mime_type.as_str()));
        for file in others {
            text += &crate::attachment::save(file, &self.launch.attachments)?;
        }
        let image = |file: &Attachment| {
            ContentBlock::Image(ImageContent::new(&*file.data, &file.mime_type))
        };
        Ok([text.into()].into_iter().chain(images.into_iter().map(image)).collect())
    }

    pub(super) async fn perform(&mut self, effect: Effect) -> Result<(), Failure> {
        match effect {
            Effect::Deliver { id, text, extras, .. } => {
                let blocks = self.blocks(self.launch.agent.marked(text), &extras.files).map_err(
                    |cause| {
                        Failure::new(Cause::Refused, format!("cannot save an attachment: {cause}"))
                    },
                )?;
                let params = PromptRequest::new(self.pipe.memo.session_id(), blocks);
                self.pipe.memo.prompt = Some((self.pipe.next_id(), id));
                let request = self.pipe.request(METHODS.session_prompt, &params);
                self.begin_turn(request);
            }
            Effect::Steer { id, text }
                if self.pipe.memo.hello["_meta"]["steering"]["supported"] == true =>
            {
                // Otherwise a steer that just misses its turn starts one that nothing would end.
                let when_idle = ("steering".into(), json!({"idleBehavior": "promptRequired"}));
                let params = PromptRequest::new(self.pipe.memo.session_id(), vec![text.into()])
                    .meta(serde_json::Map::from_iter([when_idle]));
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
                let cancel = CancelNotification::new(self.pipe.memo.session_id());
                self.pipe.notify(METHODS.session_cancel, &cancel);
            }
            Effect::Answer { id, decision, content } => self.answer(&id, decision, content),
            Effect::Configure { model, mode } => {
                for (setting, wanted) in [(Setting::Model, &model), (Setting::Mode, &mode)] {
                    if let Err(problem) = self.choose(setting, wanted.as_deref()).await? {
                        self.report(Fact::Warning(problem));
                    }
                }
                self.turn.model = model;
                self.turn.mode = mode;
            }
            Effect::StartAgent { .. } | Effect::OfferNotes(_) | Effect::Release => {}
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
        self.turn.is_retrying = false;
    }

    pub(super) fn note_retry(&mut self, reason: &str) {
        self.turn.is_retrying = true;
        self.report(Fact::Retrying(Some(short(reason))));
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
                        self.on_request(id, &parsed(&params))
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

    pub(super) fn saw_prompt(&mut self) {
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
                if let Some(error) = error {
                    *error = short(&format!("{error}{text}"));
                }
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
        if let Some(reason) = retry_in(&update, words.as_deref()) {
            self.note_retry(reason);
        } else if is_work && std::mem::take(&mut self.turn.is_retrying) {
            self.report(Fact::Retrying(None));
        }
        if let Some(usd) = update.cost["amount"].as_f64().filter(|usd| *usd > 0.0)
            && update.cost["currency"] == "USD"
        {
            self.report(Fact::Used(Usage::costing(usd)));
        }
        self.on_claude_tool(&update, &raw);
        self.on_codex_tool(&update, &raw);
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

    fn on_turn_end(&mut self, outcome: Answer) {
        let unreported = if outcome.is_ok() { self.unreported_ending() } else { Vec::new() };
        let answer = outcome.as_ref().ok().and_then(view::<Option<PromptResponse>>);
        let stop_reason = answer.map(|answer| answer.stop_reason);
        if stop_reason == Some(StopReason::MaxTokens) || unreported.contains(&Signal::CutOff) {
            self.report(Fact::Warning(failure::REPLY_CUT_OFF.into()));
        } else if stop_reason == Some(StopReason::MaxTurnRequests) {
            self.report(Fact::Warning(TOO_MANY_REQUESTS.into()));
        }
        let ending = match &outcome {
            Err(error) if error.code == ErrorCode::ResourceNotFound => {
                Ending::Failed(Failure::new(Cause::AgentExit, "the agent has dropped its session"))
            }
            Err(error) => Ending::Failed(self.failure(error)),
            Ok(_) if stop_reason == Some(StopReason::Cancelled) => Ending::Cancelled,
            Ok(_) if stop_reason == Some(StopReason::Refusal) => {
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
            self.turn.doubted_until = Some(Instant::now() + EXIT_WAIT);
            self.turn.is_doubted = true;
        } else {
            self.end_turn(ending);
        }
    }

    pub(super) fn end_turn(&mut self, ending: Ending) {
        self.turn.prompt = None;
        self.turn.doubted_until = None;
        self.turn.is_doubted = false;
        self.turn.tools.clear();
        self.follow_subagents();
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
