//! `--max-time` and `--max-cost`.

use std::sync::Arc;
use std::time::Duration;

use tote_agents::Agent;
use tote_core::Outcome;
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Result};

use crate::chats::Slot;

/// None lifts the limit.
fn time(text: &str) -> Result<Option<Duration>> {
    let text = text.trim().to_lowercase();
    let span = humantime::parse_duration(&text).ok().filter(|span| !span.is_zero());
    if span.is_none() && !text.is_empty() {
        return Err(Code::Usage
            .error(format!("{text:?} is no length of time"))
            .hint("write one such as 30m or 8h, or nothing to lift the limit"));
    }
    Ok(span)
}

fn cost(text: &str) -> Result<Option<f64>> {
    let text = text.trim();
    let usd = text.trim_start_matches('$').parse().ok();
    let usd = usd.filter(|usd: &f64| usd.is_finite() && *usd > 0.0);
    if usd.is_none() && !text.is_empty() {
        return Err(Code::Usage
            .error(format!("{text:?} is no number of US dollars"))
            .hint("write one such as 20 or 2.50, or nothing to lift the limit"));
    }
    Ok(usd)
}

/// An agent that knows prices has none for some models, which shows once it has completed a turn.
pub(super) fn reports_cost(chat: &ChatView, agent: &Agent) -> bool {
    let is_untried =
        chat.usage.output_tokens.is_none() || chat.last_outcome != Some(Outcome::Completed);
    chat.usage.cost_usd.is_some() || (agent.knows_prices() && is_untried)
}

/// Changes nothing unless both are valid.
pub(super) async fn set(slot: &Arc<Slot>, agent: &Agent, request: &api::Set) -> Result<()> {
    let time = request.max_time.as_deref().map(time).transpose()?;
    let cost = request.max_cost.as_deref().map(cost).transpose()?;
    if time.is_none() && cost.is_none() {
        return Ok(());
    } else if cost.flatten().is_some() && !reports_cost(&slot.view()?, agent) {
        return Err(Code::Refused
            .error(format!("{} reports no cost, so a limit on that could not hold", agent.name))
            .hint("limit its time instead"));
    }
    slot.command(None, |chat, now| {
        time.map_or(Ok(()), |time| chat.limit_time(time, now))?;
        cost.map_or(Ok(()), |cost| chat.limit_cost(cost, now))
    })
    .await
}
