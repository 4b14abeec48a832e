//! Telling from an agent's words why a turn failed, and so whether trying again can help.

use std::time::SystemTime;

use jiff::tz::TimeZone;
use tote_core::chat::{Cause, Failure};

use crate::ports::Launch;
use crate::{Agent, reset_time};

const MAX_MESSAGE_CHARS: usize = 2000;

/// In lower case. From "you've hit your" on, they cover the `USAGE_LIMIT_ERROR_PREFIXES` of Claude
/// Code's SDK.
const USAGE_LIMITS: [&str; 14] = [
    "usage limit",
    "usage_limit",
    "hour limit",
    "weekly limit",
    "daily quota",
    "out of credits",
    "hit your limit",
    "you've hit your",
    "you've reached your",
    "out of usage",
    "out of extra usage",
    "your seat type doesn't include",
    "usage allocation has been disabled",
    "requires usage credits",
];

/// For a turn that ended only because the reply could get no longer.
pub(crate) const REPLY_CUT_OFF: &str = "the reply was cut off at the model's output limit \
                                        (max_tokens); a new prompt can ask for the rest";

pub(crate) fn exited() -> Failure {
    Failure::new(Cause::AgentExit, "the agent exited")
}

pub(crate) fn signed_out(agent: &Agent, detail: &str) -> Failure {
    Failure::new(Cause::SignIn, format!("{} is not signed in ({detail})", agent.name))
        .hint(agent.login_hint())
}

/// `details` is any machine-readable text that came with the message.
pub(crate) fn classify(launch: &Launch, message: &str, details: &str) -> Failure {
    let message: String = message.trim().chars().take(MAX_MESSAGE_CHARS).collect();
    let own_zone =
        launch.env.get("TZ").and_then(|name| TimeZone::get(name.trim_start_matches(':')).ok());
    match cause(&format!("{message} {details}"), own_zone.unwrap_or_else(TimeZone::system)) {
        Cause::SignIn => signed_out(&launch.agent, &message),
        Cause::AgentExit => {
            let (first, stderr) = message.split_once('\n').unzip();
            let tail = stderr.map(String::from);
            Failure { tail, ..Failure::new(Cause::AgentExit, first.unwrap_or(&message)) }
        }
        cause => Failure::new(cause, message),
    }
}

fn cause(text: &str, zone: TimeZone) -> Cause {
    let text = text.to_lowercase().replace('’', "'");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let statuses =
        || text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|w| w.parse::<u16>().ok());
    // An adapter's words for the death of the agent behind it.
    if says(&["process exited", "session has ended", "app-server exited", "app-server was killed"])
    {
        Cause::AgentExit
    } else if says(&["invalid_encrypted_content"])
        || (says(&["encrypted content"]) && says(&["could not be"]))
    {
        Cause::ForeignSession
    } else if says(&["not your usage limit", "could not refresh your login because another"]) {
        Cause::Provider
    } else if says(&USAGE_LIMITS) {
        Cause::UsageLimit {
            resets: reset_time::read(&text, SystemTime::now(), zone).map(Into::into),
        }
    } else if statuses().any(|status| status == 401)
        || says(&["authentication", "unauthorized", "/login", "api key"])
    {
        Cause::SignIn
    } else if statuses().any(|status| status == 400) || says(&["invalid_request"]) {
        Cause::Refused
    } else if statuses().any(|status| matches!(status, 408 | 429 | 500 | 502..=504 | 529))
        || says(&[
            "overload",
            "rate limit",
            "rate_limit",
            "server_error",
            "high demand",
            "at capacity",
            "timed out",
            "timeout",
        ])
        || says(&["connection", "disconnected", "econn", "network", "fetch failed", "unavailable"])
    {
        Cause::Provider
    } else {
        Cause::Refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passing_troubles_are_worth_another_try() {
        let of = |text: &str| cause(text, TimeZone::UTC);
        assert_eq!(
            of("Selected model is at capacity. Please try a different model."),
            Cause::Provider
        );
        assert_eq!(of("exceeded retry limit, last status: 429 Too Many Requests"), Cause::Provider);
        assert_eq!(of("API Error: 529 Overloaded"), Cause::Provider);
        assert_eq!(of("stream disconnected before completion"), Cause::Provider);
        let passing = [
            "Server is temporarily limiting requests (not your usage limit)",
            "Could not refresh your login because another Claude Code process is refreshing it · \
             /login",
        ];
        assert_eq!(passing.map(of), [Cause::Provider; 2]);
        assert_eq!(of("unexpected status 401 Unauthorized"), Cause::SignIn);
        assert_eq!(of("API Error: 400 prompt is too long"), Cause::Refused);
    }

    #[test]
    fn every_usage_limit_that_claude_codes_sdk_lists_is_known() {
        let packages = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/agents/node_modules");
        let bundle =
            std::fs::read_to_string(format!("{packages}/@anthropic-ai/claude-agent-sdk/sdk.mjs"))
                .unwrap();
        let (before, _) = bundle.split_once(" as USAGE_LIMIT_ERROR_PREFIXES").unwrap();
        let variable = before.rsplit(',').next().unwrap();
        let (_, definition) = bundle.split_once(&format!("var {variable}=")).unwrap();
        let prefixes: Vec<String> =
            serde_json::from_str(&definition[..=definition.find(']').unwrap()]).unwrap();
        assert!(prefixes.len() > 10);
        for prefix in prefixes {
            assert_eq!(
                cause(&prefix, TimeZone::UTC),
                Cause::UsageLimit { resets: None },
                "{prefix}"
            );
        }
    }
}
