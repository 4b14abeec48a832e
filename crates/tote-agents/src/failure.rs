//! Telling from an agent's words why a turn failed, and so whether trying again can help.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tote_core::Moment;
use tote_core::chat::{Cause, Failure};

use crate::Agent;

const MAX_MESSAGE_CHARS: usize = 2000;

pub(crate) fn exited() -> Failure {
    Failure::new(Cause::AgentExit, "the agent exited")
}

pub(crate) fn signed_out(agent: &Agent, detail: &str) -> Failure {
    Failure::new(Cause::SignIn, format!("{} is not signed in ({detail})", agent.name))
        .hint(agent.login_hint())
}

/// `details` is any machine-readable text that came with the message.
pub(crate) fn classify(agent: &Agent, message: &str, details: &str) -> Failure {
    let message: String = message.trim().chars().take(MAX_MESSAGE_CHARS).collect();
    match cause(&format!("{message} {details}").to_lowercase(), SystemTime::now().into()) {
        Cause::SignIn => signed_out(agent, &message),
        Cause::AgentExit => {
            let (first, stderr) = message.split_once('\n').unzip();
            let tail = stderr.map(String::from);
            Failure { tail, ..Failure::new(Cause::AgentExit, first.unwrap_or(&message)) }
        }
        cause => Failure::new(cause, message),
    }
}

fn cause(text: &str, now: Moment) -> Cause {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let statuses =
        || text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|w| w.parse::<u16>().ok());
    // An adapter's words for the death of the agent behind it.
    if says(&["process exited", "session has ended", "app-server exited", "app-server was killed"])
    {
        Cause::AgentExit
    } else if says(&[
        "usage limit",
        "usage_limit",
        "hit your limit",
        "hour limit",
        "weekly limit",
        "daily quota",
    ]) {
        Cause::UsageLimit { resets: reset_time(text, now) }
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

/// A Unix time anywhere in the text, or words such as "in 2 hours 5 minutes".
fn reset_time(text: &str, now: Moment) -> Option<Moment> {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    if let Some(seconds) = words.iter().filter(|word| word.len() == 10).find_map(|w| w.parse().ok())
    {
        return Some((UNIX_EPOCH + Duration::from_secs(seconds)).into());
    }
    let after_in = &words[words.iter().rposition(|word| *word == "in")?..];
    let spans = after_in.windows(2).filter_map(|pair| {
        let units = [("day", 86_400), ("hour", 3600), ("min", 60), ("sec", 1)];
        let (_, unit) = units.into_iter().find(|(name, _)| pair[1].starts_with(name))?;
        Some(Duration::from_secs(u64::from(pair[0].parse::<u32>().ok()?) * unit))
    });
    spans.reduce(|a, b| a + b).map(|span| now + span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passing_troubles_are_worth_another_try() {
        let of = |text: &str| cause(&text.to_lowercase(), Moment::default());
        assert_eq!(of("exceeded retry limit, last status: 429 Too Many Requests"), Cause::Provider);
        assert_eq!(of("API Error: 529 Overloaded"), Cause::Provider);
        assert_eq!(of("stream disconnected before completion"), Cause::Provider);
        assert_eq!(of("unexpected status 401 Unauthorized"), Cause::SignIn);
        assert_eq!(of("API Error: 400 prompt is too long"), Cause::Refused);
    }

    #[test]
    fn a_usage_limit_keeps_its_reset_time() {
        let of = |text: &str| cause(text, Moment::default());
        let after = |seconds| Cause::UsageLimit {
            resets: Some(Moment::default() + Duration::from_secs(seconds)),
        };
        assert_eq!(of("usage limit reached|1800000000"), after(1_800_000_000));
        assert_eq!(of("you've hit your usage limit. try again in 2 hours 5 minutes."), after(7500));
        assert_eq!(of("usage limit reached"), Cause::UsageLimit { resets: None });
    }
}
