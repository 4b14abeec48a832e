//! Codex's subagents. Its adapter tells of the calls that set one to work, and not of its end.

use serde::Deserialize;
use serde_json::value::RawValue;
use tote_core::transcript::Update;

use super::Acp;
use crate::subagents::Subagent;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    raw_input: Delegation,
}

/// One shape for each version of Codex's tools for subagents.
#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Delegation {
    ByPrompt { receiver_thread_ids: Vec<String>, prompt: String },
    ByPath { agent_thread_id: String, agent_path: String },
}

impl Acp {
    pub(super) fn on_codex_tool(&mut self, update: &Update, raw: &RawValue) {
        if update.tool_call_id.is_none() {
            return;
        }
        let (ids, task) = match serde_json::from_str(raw.get()).map(|call: Call| call.raw_input) {
            // Until it has completed, the call may name a thread that does not exist.
            Ok(Delegation::ByPrompt { receiver_thread_ids, prompt })
                if update.status.as_deref() == Some("completed") =>
            {
                (receiver_thread_ids, prompt)
            }
            Ok(Delegation::ByPath { agent_thread_id, agent_path }) => {
                (vec![agent_thread_id], agent_path)
            }
            _ => return,
        };
        let own = self.pipe.memo.session_id().to_string();
        for id in ids.into_iter().filter(|id| *id != own) {
            let subagent = Subagent { id, task: task.clone(), ..Subagent::default() };
            self.background.subagents.begin(
                subagent,
                &mut self.background.situation,
                &mut self.facts,
            );
        }
    }

    pub(super) fn follow_subagents(&mut self) {
        self.background.subagents.follow(
            &self.launch,
            &mut self.background.situation,
            &mut self.facts,
        );
    }
}
