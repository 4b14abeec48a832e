//! Claude Code's `AskUserQuestion`, with the same fields as its ACP adapter gives it.

use serde_json::{Map, Value, json};

use crate::signal::{list, string};

pub(super) const TOOL: &str = "AskUserQuestion";

pub(super) fn title(input: &Value) -> String {
    let asked: Vec<String> =
        list(&input["questions"]).map(|one| string(&one["question"])).collect();
    asked.join(" ")
}

/// The JSON Schema of the answer.
pub(super) fn form(input: &Value) -> Value {
    let mut fields = Map::new();
    for (number, asked) in list(&input["questions"]).enumerate() {
        let choices: Vec<Value> = list(&asked["options"])
            .map(|one| {
                json!({
                    "const": one["label"],
                    "title": one["label"],
                    "description": one["description"],
                })
            })
            .collect();
        let mut field = match asked["multiSelect"] == true {
            true => json!({"type": "array", "items": {"anyOf": choices}}),
            false => json!({"type": "string", "oneOf": choices}),
        };
        field["description"] = asked["question"].clone();
        fields.insert(format!("question_{number}"), field);
        fields.insert(
            format!("question_{number}_custom"),
            json!({"type": "string", "title": "Other"}),
        );
    }
    json!({"type": "object", "properties": fields})
}

/// The tool's input, with the answers that a person at the keyboard would have put into it.
pub(super) fn answered(input: &Value, answer: &Value) -> Value {
    let answers = list(&input["questions"]).enumerate().filter_map(|(number, asked)| {
        let chosen = &answer[format!("question_{number}")];
        let typed = &answer[format!("question_{number}_custom")];
        let parts: Vec<&str> =
            list(chosen).chain([chosen, typed]).filter_map(Value::as_str).collect();
        (!parts.is_empty()).then(|| (string(&asked["question"]), parts.join(", ").into()))
    });
    json!({"questions": input["questions"], "answers": Value::Object(answers.collect())})
}
