//! A chat's log, as tests read it.

use std::ops;

use serde_json::Value;

#[derive(Debug)]
pub struct Records(pub Vec<Value>);

impl ops::Deref for Records {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl Records {
    /// This field of each record of this kind.
    pub fn field(&self, kind: &str, field: &str) -> Vec<&str> {
        self.iter()
            .filter(|record| record["kind"] == kind)
            .map(|record| record[field].as_str().unwrap_or("null"))
            .collect()
    }

    /// Each turn that has ended, as `PROMPT_ID OUTCOME`.
    pub fn turns(&self) -> Vec<String> {
        self.field("turn_ended", "promptId")
            .iter()
            .zip(self.field("turn_ended", "outcome"))
            .map(|(id, outcome)| format!("{id} {outcome}"))
            .collect()
    }

    pub fn text_of(&self, prompt: &str) -> &str {
        self.iter()
            .find(|record| record["kind"] == "queued" && record["promptId"] == prompt)
            .unwrap()["text"]
            .as_str()
            .unwrap()
    }
}
