//! Which of an agent's permission requests are answered without a person.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Ordered from the narrowest to the widest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[schemars(!try_from)]
pub enum Policy {
    None,
    #[default]
    Ask,
    Reads,
    Edits,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    AllowAlways,
    Deny,
    /// The turn or the agent ended first.
    Cancelled,
}

impl Policy {
    pub const NAMES: [(Policy, &str); 5] = [
        (Policy::None, "none"),
        (Policy::Ask, "ask"),
        (Policy::Reads, "reads"),
        (Policy::Edits, "edits"),
        (Policy::All, "all"),
    ];

    /// The answer for a tool of this ACP kind, or `None` when a person must give it.
    pub fn decide(self, tool_kind: &str) -> Option<Decision> {
        let needs = match tool_kind {
            "read" | "search" | "think" => Policy::Reads,
            "edit" | "move" | "delete" => Policy::Edits,
            _ => Policy::All,
        };
        if self == Policy::None {
            return Some(Decision::Deny);
        }
        (self >= needs).then_some(Decision::Allow)
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found
            .map(|(policy, _)| *policy)
            .ok_or_else(|| format!("{text:?} is not a policy: use ask, reads, edits, all or none"))
    }
}

impl TryFrom<String> for Policy {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

/// `asked` where it is known to allow no more than `ceiling`, else `ceiling`.
/// `None` is the agent's default mode.
pub fn narrower_mode(asked: Option<String>, ceiling: Option<String>) -> Option<String> {
    let width = |mode: &Option<String>| match mode.as_deref()? {
        "plan" | "read-only" => Some(0),
        "default" | "manual" | "dontAsk" => Some(1),
        "acceptEdits" | "autoEdit" | "workspace-write" => Some(2),
        "auto" | "agent" | "build" => Some(3),
        "bypassPermissions" | "agent-full-access" | "yolo" => Some(4),
        _ => None,
    };
    match (width(&asked), width(&ceiling)) {
        (Some(0), _) => asked,
        (Some(wanted), Some(allowed)) if wanted <= allowed => asked,
        _ => ceiling,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_allows_its_own_kinds_and_asks_about_the_rest() {
        let answers = |policy: Policy| ["read", "edit", "execute"].map(|kind| policy.decide(kind));
        let allow = Some(Decision::Allow);
        assert_eq!(answers(Policy::None), [Some(Decision::Deny); 3]);
        assert_eq!(answers(Policy::Ask), [None; 3]);
        assert_eq!(answers(Policy::Reads), [allow, None, None]);
        assert_eq!(answers(Policy::Edits), [allow, allow, None]);
        assert_eq!(answers(Policy::All), [allow; 3]);
    }

    #[test]
    fn a_mode_is_kept_only_when_it_is_known_to_be_no_wider() {
        let narrower = |asked: &str, ceiling: Option<&str>| {
            narrower_mode(Some(asked.into()), ceiling.map(Into::into))
        };
        assert_eq!(narrower("plan", None).as_deref(), Some("plan"));
        assert_eq!(narrower("default", Some("acceptEdits")).as_deref(), Some("default"));
        assert_eq!(narrower("yolo", Some("default")).as_deref(), Some("default"));
        assert_eq!(narrower("unheard-of", None), None);
    }
}
