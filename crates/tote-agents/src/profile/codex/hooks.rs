//! Codex runs a hook only if its config holds the hook's hash, under a key that says where it
//! stands.

use std::path::Path;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::rules::{fields, items, merge};

/// The file that Codex names for the settings of `-c`.
const FLAGS: &str = "/<session-flags>/config.toml";
const USUAL_TIMEOUT: u64 = 600;

fn snake_case(event: &str) -> String {
    let letters = event.chars().enumerate().flat_map(|(at, letter)| {
        (at > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}

/// Each handler of a table of hooks in `file`: its key, its event, and its group with it alone.
fn each(table: &Value, file: &str) -> Vec<(String, String, Value)> {
    let mut all = Vec::new();
    for (event, groups) in fields(table) {
        for (group_number, group) in items(groups).enumerate() {
            for (number, handler) in items(&group["hooks"]).enumerate() {
                let mut alone = group.clone();
                alone["hooks"] = json!([handler]);
                all.push((
                    format!("{file}:{}:{group_number}:{number}", snake_case(event)),
                    event.clone(),
                    alone,
                ));
            }
        }
    }
    all
}

fn hash(event: &str, group: &Value) -> String {
    let mut handler = json!({"async": false, "timeout": USUAL_TIMEOUT});
    merge(&mut handler, group["hooks"][0].clone());
    let mut identity = json!({"event_name": snake_case(event), "hooks": [handler]});
    if !["UserPromptSubmit", "Stop"].contains(&event) && group["matcher"].is_string() {
        identity["matcher"] = group["matcher"].clone();
    }
    identity.sort_all_objects();
    format!("sha256:{:x}", Sha256::digest(identity.to_string()))
}

/// Those of `file` that the person has reviewed, and has not switched off.
pub(super) fn reviewed(table: &Value, file: &Path, state: &Value) -> Value {
    let mut reviewed = Value::Null;
    for (key, event, group) in each(table, &file.to_string_lossy()) {
        if state[&key]["trusted_hash"].is_string() && state[&key]["enabled"] != false {
            merge(&mut reviewed, json!({event: [group]}));
        }
    }
    reviewed
}

/// Trusts the hooks among these settings for `-c`, for this run alone.
pub(super) fn trust(settings: &mut Value) {
    let trusted = each(&settings["hooks"], FLAGS).into_iter();
    let state: Map<_, _> = trusted
        .map(|(key, event, group)| (key, json!({"trusted_hash": hash(&event, &group)})))
        .collect();
    if !state.is_empty() {
        merge(settings, json!({"hooks": {"state": state}}));
    }
}
