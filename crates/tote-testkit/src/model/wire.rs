//! The providers' streaming formats, with as little in them as the agents accept.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::script::Reply;

/// What each reply reports. The input is what was not read from the cache.
pub const INPUT_TOKENS: u64 = 10;
pub const CACHED_TOKENS: u64 = 7;
pub const OUTPUT_TOKENS: u64 = 1;

pub(super) struct Format {
    kind: Kind,
    /// Agents drop a message or a call whose id they have seen, in this session's past too.
    id: String,
    /// Input, cached and output. A request for a title reports none, since not every agent records
    /// it.
    tokens: [u64; 3],
}

enum Kind {
    Anthropic,
    Responses,
    Completions,
    Gemini,
}

pub(super) fn frame(event: &Value) -> String {
    match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (_, Some(bare)) => format!("data: {bare}\n\n"),
        _ => format!("data: {event}\n\n"),
    }
}

fn candidate(part: Value, finish: Option<&str>) -> Value {
    let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": 1, "totalTokenCount": 11});
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": finish}],
        "usageMetadata": usage,
    })
}

impl Format {
    pub(super) fn of(path: &str, is_of_the_conversation: bool) -> Option<Format> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let endings = [
            ("/messages", Kind::Anthropic),
            ("/responses", Kind::Responses),
            ("/completions", Kind::Completions),
            ("enerateContent", Kind::Gemini),
        ];
        let (_, kind) = endings.into_iter().find(|(ending, _)| path.ends_with(ending))?;
        Some(Format {
            kind,
            tokens: if is_of_the_conversation {
                [INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS]
            } else {
                [0; 3]
            },
            id: format!(
                "{:x}{:x}",
                UNIX_EPOCH.elapsed().ok()?.as_nanos(),
                COUNT.fetch_add(1, Ordering::Relaxed)
            ),
        })
    }

    fn message(&self, model: &Value, content: Value) -> Value {
        let [input, cached, output] = self.tokens;
        let usage = json!({
            "input_tokens": input,
            "cache_read_input_tokens": cached,
            "output_tokens": output,
        });
        json!({
            "id": format!("msg_{}", self.id),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "usage": usage,
        })
    }

    fn choice(&self, delta: Value, finish: Option<&str>) -> Value {
        json!({
            "id": self.id,
            "object": "chat.completion.chunk",
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        })
    }

    pub(super) fn unstreamed(&self, text: &str) -> Value {
        match self.kind {
            Kind::Gemini => candidate(json!({"text": text}), Some("STOP")),
            _ => self.message(&"stand-in".into(), json!([{"type": "text", "text": text}])),
        }
    }

    pub(super) fn opening(&self, model: &Value) -> Vec<Value> {
        match self.kind {
            Kind::Anthropic => vec![
                json!({"type": "message_start", "message": self.message(model, json!([]))}),
                json!({
                    "type": "content_block_start",
                    "index": 0,
                    "content_block": {"type": "text", "text": ""},
                }),
            ],
            Kind::Responses => vec![
                json!({"type": "response.created", "response": {"id": self.id}}),
                json!({
                    "type": "response.output_item.added",
                    "output_index": 0,
                    "item": self.message(model, json!([])),
                }),
            ],
            Kind::Completions | Kind::Gemini => vec![],
        }
    }

    pub(super) fn text(&self, text: &str) -> Vec<Value> {
        let event = match self.kind {
            Kind::Anthropic => {
                json!({
                    "type": "content_block_delta",
                    "index": 0,
                    "delta": {"type": "text_delta", "text": text},
                })
            }
            Kind::Responses => {
                json!({
                    "type": "response.output_text.delta",
                    "item_id": format!("msg_{}", self.id),
                    "output_index": 0,
                    "content_index": 0,
                    "delta": text,
                })
            }
            Kind::Completions => self.choice(json!({"role": "assistant", "content": text}), None),
            Kind::Gemini => candidate(json!({"text": text}), None),
        };
        if text.is_empty() { vec![] } else { vec![event] }
    }

    pub(super) fn closing(&self, reply: &Reply) -> Vec<Value> {
        let (mut events, [input, cached, output]) = (Vec::new(), self.tokens);
        let reason = |[done, calls, overflow]: [&'static str; 3]| match reply.calls.is_empty() {
            _ if reply.overflows => overflow,
            true => done,
            false => calls,
        };
        let calls = reply.calls.iter().zip(0..).map(|((name, arguments), index)| {
            (index, format!("{}_{index}", self.id), name, arguments)
        });
        match self.kind {
            Kind::Anthropic => {
                events.push(json!({"type": "content_block_stop", "index": 0}));
                for (index, id, name, arguments) in calls {
                    let block = json!({
                        "type": "tool_use",
                        "id": format!("toolu_{id}"),
                        "name": name,
                        "input": {},
                    });
                    let delta =
                        json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
                    events.extend([
                        json!({
                            "type": "content_block_start",
                            "index": index + 1,
                            "content_block": block,
                        }),
                        json!({"type": "content_block_delta", "index": index + 1, "delta": delta}),
                        json!({"type": "content_block_stop", "index": index + 1}),
                    ]);
                }
                let stop = reason(["end_turn", "tool_use", "max_tokens"]);
                events.extend([
                    json!({
                        "type": "message_delta",
                        "delta": {"stop_reason": stop},
                        "usage": {"output_tokens": output},
                    }),
                    json!({"type": "message_stop"}),
                ]);
            }
            Kind::Responses => {
                let said = self
                    .message(&Value::Null, json!([{"type": "output_text", "text": reply.text}]));
                let called = calls.map(|(_, id, name, arguments)| {
                    let (namespace, name) = name
                        .split_once('.')
                        .map_or((None, name.as_str()), |(namespace, name)| (Some(namespace), name));
                    json!({
                        "type": "function_call",
                        "call_id": format!("call_{id}"),
                        "namespace": namespace,
                        "name": name,
                        "arguments": arguments.to_string(),
                    })
                });
                events.extend([said].into_iter().chain(called).zip(0..).map(|(item, index)| {
                    json!({
                        "type": "response.output_item.done",
                        "output_index": index,
                        "item": item,
                    })
                }));
                let usage = json!({
                    "input_tokens": input + cached,
                    "input_tokens_details": {"cached_tokens": cached},
                    "output_tokens": output, "total_tokens": input + cached + output,
                });
                events.push(json!({
                    "type": "response.completed",
                    "response": {"id": self.id, "usage": usage},
                }));
            }
            Kind::Completions => {
                events.extend(calls.map(|(index, id, name, arguments)| {
                    let called = json!({
                        "index": index,
                        "id": format!("call_{id}"),
                        "type": "function",
                        "function": {"name": name, "arguments": arguments.to_string()},
                    });
                    self.choice(json!({"role": "assistant", "tool_calls": [called]}), None)
                }));
                let finish = reason(["stop", "tool_calls", "length"]);
                let mut last = self.choice(json!({}), Some(finish));
                last["usage"] = json!({
                    "prompt_tokens": input + cached,
                    "prompt_tokens_details": {"cached_tokens": cached},
                    "completion_tokens": output,
                });
                events.extend([last, "[DONE]".into()]);
            }
            Kind::Gemini => {
                let mut parts: Vec<Value> = calls
                    .map(|(.., name, args)| json!({"functionCall": {"name": name, "args": args}}))
                    .collect();
                let last = parts.pop().unwrap_or(json!({"text": ""}));
                events.extend(parts.into_iter().map(|part| candidate(part, None)));
                events.push(candidate(last, Some(reason(["STOP", "STOP", "MAX_TOKENS"]))));
            }
        }
        events
    }
}
