//! MOVED-MEANS-WORKING: what the target can say of a chat that has just landed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tote_core::chat::Uptake;
use tote_core::{ChatId, Event, Outcome, Status};
use tote_rpc::Result;

use crate::chats::{Here, Slot};
use crate::protocol::{self, AtWork, Settled};
use crate::route::find_here;
use crate::store::tables;

const AGENT_WAIT: Duration = Duration::from_secs(150);
/// For a set-up, which may take far longer than a person will wait.
const HOOK_WAIT: Duration = Duration::from_secs(30);
/// For a UI that is up to take its prompt.
pub(crate) const UPTAKE_WAIT: Duration = Duration::from_secs(30);
/// A slow start can look like a dialog for a moment.
const DIALOG_WAIT: Duration = Duration::from_secs(3);
/// A provider that refuses a key does so quickly; one that accepts it may think for minutes.
const FIRST_WORD_WAIT: Duration = Duration::from_secs(1);
/// Some agents give the refusal as a reply, and then end the turn.
const REFUSAL_WAIT: Duration = Duration::from_millis(100);

pub(crate) async fn settle(here: &Here, step: protocol::Settle) -> Result<Settled> {
    let slot = find_here(here, step.chat.as_str())?;
    let up = slot.until_chat(|chat| {
        (chat.agent_is_ready() || !chat.has_agent() || chat.status() == Status::Waiting)
            .then_some(())
    });
    let slow_hook = async {
        tokio::time::sleep(HOOK_WAIT).await;
        slot.until_chat(|chat| chat.waiting_for().map(drop)).await
    };
    tokio::select! {
        _ = timeout(AGENT_WAIT, up) => {}
        _ = slow_hook => {}
    }
    if !slot.open().await?.chat().agent_is_ready() {
        let cleared =
            slot.until_chat(|chat| (chat.agent_is_ready() || !chat.has_agent()).then_some(()));
        let _ = timeout(DIALOG_WAIT, cleared).await;
    }
    // One may have been left here at a takeover, and another typed there since.
    let left_here = slot.peek(|summary| summary.local.draft.clone());
    if let Some(draft) =
        left_here.into_iter().chain(step.draft).reduce(|first, next| first + "\n" + &next)
    {
        slot.change_local(|local| local.draft = None).await?;
        let slot = slot.clone();
        tokio::spawn(async move { slot.restore_draft(&draft).await });
    }
    let view = slot.view()?;
    let mut settled =
        Settled { resume: view.resume, problem: view.waiting_for, held_as: None, cwd: view.cwd };
    if settled.resume.is_some() {
        return Ok(settled);
    }
    for event in since_arrival(here, step.chat).await? {
        match event {
            Event::AgentStarted { resume, .. } => settled.resume = Some(resume),
            Event::TurnEnded { error: Some(text), .. } | Event::Warning { text } => {
                settled.problem = Some(text)
            }
            _ => {}
        }
    }
    let unexplained = settled.resume.is_none() && settled.problem.is_none();
    settled.held_as = (unexplained && view.status == Status::Held).then_some(view.name);
    Ok(settled)
}

pub(crate) async fn at_work(here: &Here, step: protocol::IsAtWork) -> Result<AtWork> {
    let slot = find_here(here, step.chat.as_str())?;
    let _ = timeout(UPTAKE_WAIT, await_uptake(&slot)).await;
    let uptake = slot.open().await?.chat().uptake();
    if matches!(uptake, Uptake::Unanswered | Uptake::Answered) {
        let spoken = slot.until_chat(|chat| (chat.uptake() != Uptake::Unanswered).then_some(()));
        let _ = timeout(FIRST_WORD_WAIT, spoken).await;
        let ended = slot.until_chat(|chat| (chat.uptake() == Uptake::NoTurn).then_some(()));
        let _ = timeout(REFUSAL_WAIT, ended).await;
    }

    let uptake = slot.open().await?.chat().uptake();
    let view = slot.view()?;
    let mut warnings = Vec::new();
    let mut failure = None;
    let mut has_worked = false;
    for event in since_arrival(here, step.chat).await? {
        match event {
            Event::TurnEnded { error: Some(error), tail, hint, .. } => {
                let parts: Vec<String> = [Some(error), tail, hint].into_iter().flatten().collect();
                failure
                    .get_or_insert(format!("its turn failed as it arrived: {}", parts.join("\n")));
            }
            Event::TurnEnded { outcome: Outcome::Completed, .. } => has_worked = true,
            Event::Warning { text } => warnings.push(text),
            _ => {}
        }
    }
    warnings
        .extend(view.pending.first().map(|open| format!("it waits for an answer: {}", open.title)));
    let stalled = match uptake {
        Uptake::Unanswered | Uptake::Answered => None,
        // The turn that moved is over already, and the next is only beginning.
        Uptake::Typing | Uptake::NoAgent if has_worked => None,
        Uptake::NoTurn => failure.filter(|_| view.last_outcome == Some(Outcome::Failed)),
        Uptake::Blocked(screen) => Some(format!("it waits at this screen:\n{screen}")),
        Uptake::NoAgent => failure.or(Some(
            view.waiting_for.map_or("its agent is still starting".into(), |what| {
                format!("it goes on by itself after {what}")
            }),
        )),
        Uptake::Typing => Some("the agent has not taken its prompt".into()),
    };
    Ok(AtWork { stalled, warnings })
}

/// Returns once the prompt is in, or something has stood in its way for a while.
async fn await_uptake(slot: &Arc<Slot>) -> Result<()> {
    loop {
        let settled =
            |chat: &tote_core::chat::Chat| Some(chat.uptake()).filter(|now| *now != Uptake::Typing);
        let Uptake::Blocked(_) = slot.until_chat(settled).await? else { return Ok(()) };
        let cleared =
            slot.until_chat(|chat| (!matches!(chat.uptake(), Uptake::Blocked(_))).then_some(()));
        if timeout(DIALOG_WAIT, cleared).await.is_err() {
            return Ok(());
        }
    }
}

/// From the newest back.
async fn since_arrival(here: &Here, chat: ChatId) -> Result<impl Iterator<Item = Event>> {
    let outline = here.store.read(move |db| tables::outline(db, &chat)).await?;
    let events = outline.into_iter().rev().map(|record| record.event);
    Ok(events.take_while(|event| !matches!(event, Event::TransferredIn { .. })))
}
