//! What a chat has used, as its agent reports it, and the limits on that.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A figure that the agent does not give is None.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Those that were not read from the provider's cache.
    pub input_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

fn either<T: Copy>(a: Option<T>, b: Option<T>, both: impl Fn(T, T) -> T) -> Option<T> {
    a.zip(b).map(|(a, b)| both(a, b)).or(a).or(b)
}

impl Usage {
    pub fn costing(usd: f64) -> Usage {
        Usage { cost_usd: Some(usd), ..Usage::default() }
    }

    fn join(self, other: Usage, tokens: fn(u64, u64) -> u64, cost: fn(f64, f64) -> f64) -> Usage {
        Usage {
            input_tokens: either(self.input_tokens, other.input_tokens, tokens),
            cached_tokens: either(self.cached_tokens, other.cached_tokens, tokens),
            output_tokens: either(self.output_tokens, other.output_tokens, tokens),
            cost_usd: either(self.cost_usd, other.cost_usd, cost),
        }
    }

    /// The higher of each figure.
    pub fn at_least(self, other: Usage) -> Usage {
        self.join(other, u64::max, f64::max)
    }

    /// By how much each figure has grown.
    pub fn since(self, earlier: Usage) -> Usage {
        let more = |now: Option<u64>, then: Option<u64>| {
            now.map(|now| now.saturating_sub(then.unwrap_or(0)))
        };
        Usage {
            input_tokens: more(self.input_tokens, earlier.input_tokens),
            cached_tokens: more(self.cached_tokens, earlier.cached_tokens),
            output_tokens: more(self.output_tokens, earlier.output_tokens),
            cost_usd: self.cost_usd.map(|now| (now - earlier.cost_usd.unwrap_or(0.0)).max(0.0)),
        }
    }

    /// None if the agent has given no figure.
    pub fn in_words(&self) -> Option<String> {
        let kinds = [
            (self.input_tokens, "in"),
            (self.cached_tokens.filter(|count| *count > 0), "cached"),
            (self.output_tokens, "out"),
        ];
        let counts = kinds.iter().filter_map(|(count, kind)| Some((rounded((*count)?), kind)));
        let counts: Vec<String> = counts.map(|(count, kind)| format!("{count} {kind}")).collect();
        let tokens = (!counts.is_empty()).then(|| format!("tokens: {}", counts.join(", ")));
        let parts: Vec<String> = self.cost_usd.map(dollars).into_iter().chain(tokens).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Add for Usage {
    type Output = Usage;

    fn add(self, other: Usage) -> Usage {
        self.join(other, u64::saturating_add, f64::add)
    }
}

fn rounded(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

fn dollars(usd: f64) -> String {
    format!("${usd:.2}")
}

/// Amounts of working time and of money. None is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    pub time_ms: Option<u64>,
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Time,
    Cost,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Limit::Time => "time",
            Limit::Cost => "cost",
        })
    }
}

impl Limits {
    pub fn new(time: Option<Duration>, cost_usd: Option<f64>) -> Limits {
        let time_ms = time.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX));
        Limits { time_ms, cost_usd }
    }

    pub(crate) fn and(self, other: Limits) -> Limits {
        Limits {
            time_ms: either(self.time_ms, other.time_ms, u64::min),
            cost_usd: either(self.cost_usd, other.cost_usd, f64::min),
        }
    }

    /// These amounts, counted from what has been used already.
    pub(crate) fn on_top_of(self, worked: Duration, usage: Usage) -> Limits {
        Limits {
            time_ms: self.time_ms.map(|ms| ms.saturating_add(worked.as_millis() as u64)),
            cost_usd: self.cost_usd.map(|usd| usd + usage.cost_usd.unwrap_or(0.0)),
        }
    }

    pub(crate) fn left_after(self, worked: Duration, usage: Usage) -> Limits {
        Limits {
            time_ms: self.time_ms.map(|ms| ms.saturating_sub(worked.as_millis() as u64)),
            cost_usd: self.cost_usd.map(|usd| (usd - usage.cost_usd.unwrap_or(0.0)).max(0.0)),
        }
    }

    /// Of what is left.
    pub fn used_up(&self) -> Option<Limit> {
        let time = (self.time_ms == Some(0)).then_some(Limit::Time);
        time.or((self.cost_usd == Some(0.0)).then_some(Limit::Cost))
    }

    /// None if there is no limit.
    pub fn in_words(&self) -> Option<String> {
        let time = self.time_ms.map(Duration::from_millis).map(crate::scene::span);
        let parts: Vec<String> = time.into_iter().chain(self.cost_usd.map(dollars)).collect();
        (!parts.is_empty()).then(|| parts.join(" and "))
    }
}
