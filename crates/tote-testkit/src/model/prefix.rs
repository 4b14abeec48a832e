//! SAME-CONVERSATION: how much of one request a later one repeats, as a provider's cache sees it.

use serde_json::{Value, json};

use super::Request;

const ARRIVAL: &str = "This chat has moved to the machine";

/// The first request after a move, against the last one before it.
#[derive(Debug)]
pub struct Arrival {
    /// From 0 to 1, by bytes.
    pub repeated: f64,
    /// The first part that differs, as it was and as it is.
    pub difference: Option<[String; 2]>,
}

fn list(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(all) => all.clone(),
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        Value::Null => Vec::new(),
        one => vec![one.clone()],
    }
}

/// Tools, instructions and each block of each message, in the order in which a model reads them.
fn parts(body: &str) -> Vec<String> {
    let request: Value = serde_json::from_str(body).unwrap();
    let mut parts: Vec<Value> = ["tools", "system", "instructions", "systemInstruction"]
        .iter()
        .flat_map(|key| list(&request[key]))
        .collect();
    for mut message in ["messages", "input", "contents"].iter().flat_map(|key| list(&request[key]))
    {
        let content = message.as_object_mut().unwrap().remove("content");
        for mut block in list(&content.unwrap_or_default()) {
            // It marks where the cache ends, and so moves on with each request.
            block.as_object_mut().unwrap().remove("cache_control");
            parts.push(json!([message["role"], block]));
        }
        if message
            .as_object()
            .unwrap()
            .keys()
            .any(|key| !["role", "type", "id"].contains(&key.as_str()))
        {
            parts.push(message);
        }
    }
    // Claude Code's first block is for the provider's accounts, and is not given to the model.
    let is_for_the_model = |part: &String| !part.contains("x-anthropic-billing-header");
    parts.iter().map(Value::to_string).filter(is_for_the_model).collect()
}

fn compare(earlier: &[String], later: &[String]) -> Arrival {
    let same = earlier.iter().zip(later).take_while(|(old, new)| old == new).count();
    let bytes = |parts: &[String]| parts.iter().map(String::len).sum::<usize>() as f64;
    let difference = earlier.get(same).map(|old| {
        let new = later.get(same).map_or("", String::as_str);
        let common = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        [old, new].map(|text| text.chars().skip(common.saturating_sub(200)).take(600).collect())
    });
    Arrival { repeated: bytes(&earlier[..same]) / bytes(earlier), difference }
}

/// One for each request that is the first to tell of a move.
pub(super) fn arrivals(requests: &[Request]) -> Vec<Arrival> {
    let moves = |request: &Request| request.body.matches(ARRIVAL).count();
    let mut arrivals = Vec::new();
    for (at, request) in requests.iter().enumerate() {
        let last = requests[..at].iter().rfind(|earlier| earlier.opening == request.opening);
        if let Some(last) = last.filter(|last| moves(last) < moves(request)) {
            arrivals.push(compare(&parts(&last.body), &parts(&request.body)));
        }
    }
    arrivals
}
