//! What Claude Code does between prompts, for which ACP has no words. Its adapter passes on the
//! messages of its SDK that the profile asks for.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tote_core::chat::{Ending, Fact};
use tote_core::transcript::Update;

use super::Acp;
use crate::failure;
use crate::signal::string;
use crate::situation::{self, Situation};
use crate::subagents::Subagents;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(super) struct Background {
    pub situation: Situation,
    pub subagents: Subagents,
    /// A turn that it began by itself, and how that would end if it ended now.
    #[serde(skip)]
    pub own_turn: Option<Ending>,
    at_work: bool,
    /// Of the calls that may change the situation, until their results come.
    inputs: HashMap<String, Value>,
}

impl Acp {
    pub(super) fn on_sdk_message(&mut self, message: &Value) {
        let mut facts = Vec::new();
        match message["subtype"].as_str() {
            _ if message["type"] == "result" => self.on_result(message),
            Some("api_retry") => {
                let status = message["error_status"].as_u64().map(|status| format!("{status} "));
                self.note_retry(&(status.unwrap_or_default() + &string(&message["error"])));
            }
            Some("background_tasks_changed") => {
                self.background.situation.set_tasks(&message["tasks"], &mut facts)
            }
            Some("hook_response") if message["hook_event"] == "Stop" => {
                let event = serde_json::from_str(&string(&message["stderr"])).unwrap_or_default();
                self.background.situation.hear(&event, &mut facts);
            }
            Some("session_state_changed") if message["state"] == "idle" => {
                self.background.at_work = false;
                self.background.inputs.clear();
                let ending = self.background.own_turn.take();
                let stopped =
                    |ending| if self.turn.cancel_sent { Ending::Cancelled } else { ending };
                facts.extend(ending.map(stopped).map(Fact::Rested));
            }
            Some("session_state_changed") if !self.background.at_work => {
                self.background.at_work = true;
                self.begin_own_turn();
            }
            _ => {}
        }
        self.facts.extend(facts);
    }

    fn on_result(&mut self, result: &Value) {
        if let Some(ending) = &mut self.background.own_turn {
            let failed = || failure::classify(&self.launch, &string(&result["result"]), "");
            *ending = if result["is_error"] == true {
                Ending::Failed(failed())
            } else {
                Ending::Completed
            };
        }
    }

    /// A job that ends as a turn does leads straight into the next turn, with no rest between them.
    pub(super) fn saw_work(&mut self) {
        if self.background.at_work && !self.turn.cancel_sent {
            self.begin_own_turn();
        }
    }

    fn begin_own_turn(&mut self) {
        if self.open.is_some() && !self.turn.is_open() && self.background.own_turn.is_none() {
            self.background.own_turn = Some(Ending::Completed);
            self.turn.cancel_sent = false;
            self.report(Fact::Woke { id: crate::ports::prompt_id() });
        }
    }

    /// Makes of a call's updates the event that its `PostToolUse` hook would get.
    pub(super) fn on_claude_tool(&mut self, update: &Update, raw: &RawValue) {
        let about = &update.meta["claudeCode"];
        let matters = situation::TOOLS.iter().any(|name| about["toolName"] == *name);
        let Some(id) = update.tool_call_id.clone().filter(|_| matters) else { return };
        let mut whole: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        if whole["rawInput"].is_object() {
            self.background.inputs.insert(id.clone(), whole["rawInput"].take());
        }
        if let Some(response) = about.get("toolResponse") {
            let event = json!({
                "hook_event_name": "PostToolUse",
                "tool_name": about["toolName"],
                "agent_id": about["parentToolUseId"],
                "tool_input": self.background.inputs.remove(&id), "tool_response": response,
            });
            self.background.situation.hear(&event, &mut self.facts);
        }
    }
}
