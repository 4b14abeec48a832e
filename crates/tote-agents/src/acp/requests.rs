//! The agent's requests for a permission or an answer, from their coming to our reply.

use agent_client_protocol_schema::v1::{
    Content, ContentBlock, PermissionOptionId, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionResponse, SelectedPermissionOutcome, ToolCallContent, ToolCallUpdateFields,
    ToolKind,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tote_core::chat::Fact;
use tote_core::question;
use tote_core::{Decision, Permission, RequestId};
use tote_rpc::{Code, wire};

use super::pipe::INPUTS_REMEMBERED;
use super::turn::short;
use super::{Acp, view};
use crate::signal::{MAX_PLAN_CHARS, cut};

const MAX_REQUEST_CHARS: usize = 10_000;
const MAX_OPEN_REQUESTS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenRequest {
    permission: Permission,
    rpc_id: Value,
    /// None for a question.
    options: Option<Vec<PermissionOption>>,
    switches_mode: bool,
}

/// As the schema's, but one that has no name can still be chosen.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionOption {
    option_id: PermissionOptionId,
    kind: PermissionOptionKind,
    name: Option<String>,
}

/// A permission request or an elicitation. The call and the form are passed on as they came.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    tool_call: Value,
    options: Vec<Value>,
    message: Option<String>,
    requested_schema: Value,
    tool_call_id: Option<String>,
}

/// The message of such a form only says that there are questions.
fn several_questions(form: &Value) -> Option<String> {
    let with_choices = question::fields(form).into_iter().filter(|field| !field.choices.is_empty());
    let titles: Vec<String> = with_choices.map(|field| field.title).collect();
    (titles.len() > 1).then(|| titles.join(" "))
}

impl Acp {
    pub(super) fn on_request(&mut self, rpc_id: Value, params: &Value) {
        if self.turn.requests.len() >= MAX_OPEN_REQUESTS {
            return self.pipe.respond(&rpc_id, Err(Code::Busy.error("too many open requests")));
        }
        self.saw_prompt();
        let asked: Asked = view(params);
        let call: ToolCallUpdateFields = view(&asked.tool_call);
        let form = Some(asked.requested_schema).filter(Value::is_object);
        let options: Vec<PermissionOption> = asked.options.iter().filter_map(view).collect();
        let tool_id = view::<Asked>(&asked.tool_call).tool_call_id.or(asked.tool_call_id);
        let known_title = tool_id.as_ref().and_then(|id| self.turn.tools.get(id)).cloned();
        let switches_mode = call.kind == Some(ToolKind::SwitchMode);
        let always = of_kind(&options, PermissionOptionKind::AllowAlways);
        let message = form.as_ref().and_then(several_questions).or(asked.message);
        let title = call.title.as_ref().or(message.as_ref()).or(known_title.as_ref());
        let permission = Permission {
            always: always
                .filter(|_| !switches_mode)
                .and_then(|option| option.name.as_deref())
                .map(short),
            plan: plan_in(&call).filter(|_| switches_mode).map(|plan| cut(plan, MAX_PLAN_CHARS)),
            id: crate::ports::request_id(),
            title: cut(title.map_or("a tool call", String::as_str), MAX_REQUEST_CHARS),
            tool_kind: view(&json!(call.kind.unwrap_or_default())),
            tool_id,
            form,
        };
        // Some agents show what they would change only here.
        if call.content.is_some_and(|content| !content.is_empty()) {
            let kind = if known_title.is_some() { "tool_call_update" } else { "tool_call" };
            let mut update = asked.tool_call;
            update["sessionUpdate"] = kind.into();
            self.report(Fact::Output(wire::raw(&update)));
        }
        let options = permission.form.is_none().then_some(options);
        self.open_request(OpenRequest { permission, rpc_id, options, switches_mode });
    }

    fn open_request(&mut self, request: OpenRequest) {
        self.report(Fact::PermissionAsked(request.permission.clone()));
        self.turn.requests.insert(request.permission.id.clone(), request);
    }

    /// `pending` are the requests that the log holds open. One whose answer was logged and never
    /// sent is asked again.
    pub(super) fn take_up_requests(&mut self, pending: &[RequestId]) {
        let settled: Vec<_> =
            self.turn.requests.extract_if(|id, _| !pending.contains(id)).collect();
        for (id, mut request) in settled {
            if !self.pipe.memo.answered.contains(&id) {
                request.permission.id = crate::ports::request_id();
                self.open_request(request);
            }
        }
    }

    pub(super) fn on_request_withdrawn(&mut self, rpc_id: &Value) {
        let withdrawn = self.turn.requests.iter().find(|(_, open)| open.rpc_id == *rpc_id);
        if let Some(id) = withdrawn.map(|(id, _)| id.clone()) {
            self.answer(&id, Decision::Cancelled, None);
            self.report(Fact::PermissionSettled { id, decision: Decision::Cancelled });
        }
    }

    pub(super) fn answer(&mut self, id: &RequestId, decision: Decision, content: Option<Value>) {
        let Some(request) = self.turn.requests.remove(id) else { return };
        self.pipe.memo.answered.truncate(INPUTS_REMEMBERED);
        self.pipe.memo.answered.push_front(id.clone());
        self.turn.just_refused |= decision == Decision::Deny;
        let reply = match &request.options {
            Some(options) => json!(permission_reply(options, decision, request.switches_mode)),
            None => form_reply(decision, content),
        };
        self.pipe.respond(&request.rpc_id, Ok(reply));
    }
}

fn of_kind(options: &[PermissionOption], kind: PermissionOptionKind) -> Option<&PermissionOption> {
    options.iter().find(|option| option.kind == kind)
}

fn plan_in(call: &ToolCallUpdateFields) -> Option<&str> {
    let as_content = || match call.content.as_ref()?.first()? {
        ToolCallContent::Content(Content { content: ContentBlock::Text(block), .. }) => {
            Some(block.text.as_str())
        }
        _ => None,
    };
    call.raw_input.as_ref().and_then(|input| input.get("plan")?.as_str()).or_else(as_content)
}

fn permission_reply(
    options: &[PermissionOption],
    decision: Decision,
    switches_mode: bool,
) -> RequestPermissionResponse {
    use PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};
    let best_first: &[PermissionOptionKind] = match decision {
        Decision::Allow => &[AllowOnce, AllowAlways],
        // For Claude Code's plan, "always" would clear its memory and end all asking.
        Decision::AllowAlways if switches_mode => &[AllowOnce, AllowAlways],
        Decision::AllowAlways => &[AllowAlways, AllowOnce],
        Decision::Deny => &[RejectOnce, RejectAlways],
        Decision::Cancelled => &[],
    };
    RequestPermissionResponse::new(
        match best_first.iter().find_map(|kind| of_kind(options, *kind)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        },
    )
}

/// The user's `content` goes as it came.
fn form_reply(decision: Decision, content: Option<Value>) -> Value {
    match decision {
        Decision::Allow | Decision::AllowAlways => {
            json!({"action": "accept", "content": content.unwrap_or(json!({}))})
        }
        Decision::Deny => json!({"action": "decline"}),
        Decision::Cancelled => json!({"action": "cancel"}),
    }
}
