//! Taking up the chats that the last daemon left. Each is on its own, so none holds up another.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tote_agents::{Marker, Place};
use tote_core::ChatId;
use tote_core::chat::Remains;
use tote_rpc::Result;
use tote_rpc::api::Surroundings;

use super::Here;
use super::{CHATS, LAUNCHES, Launched, Open, Slot};
use crate::now;

/// Returns once every chat with something to recover is locked, so that no request gets to it
/// first.
pub(crate) async fn recover(
    here: &Arc<Here>,
    mut inherited: BTreeMap<ChatId, Surroundings>,
) -> Result<()> {
    let (summaries, mut launches) =
        here.store.read(|db| Ok((CHATS.all(db)?, LAUNCHES.all(db)?))).await?;
    for launched in &launches {
        here.launches.add(&launched.marker, &launched.chat);
    }
    for summary in summaries {
        let needs_recovery = summary.needs_recovery;
        let temporary = summary.local.temporary || summary.local.is_a_trial;
        let slot = here.chats.admit(here, summary)?;
        if let Err(error) = slot.instruct_freezer() {
            tracing::error!("chat {}: {error}", slot.id);
        }
        if let Some(held) = inherited.remove(&slot.id) {
            slot.surround(held).await;
        }
        if needs_recovery || temporary {
            let own = launches.extract_if(.., |launched| launched.chat == slot.id).collect();
            match slot.open().await {
                Ok(open) => drop(tokio::spawn(take_up(slot, open, own))),
                Err(error) => tracing::error!("chat {} cannot be recovered: {error}", slot.id),
            }
        }
    }
    super::freezing::dismiss_stale_freezers(here);
    let here = here.clone();
    tokio::spawn(async move { end_all(&here, launches).await });
    Ok(())
}

/// Returns the names of the tools that were still running.
pub(super) async fn end_all(here: &Here, launches: Vec<Launched>) -> Vec<String> {
    let ending = launches.into_iter().map(|launched| here.end_launch(Marker(launched.marker)));
    join_all(ending).await.concat()
}

async fn take_up(slot: Arc<Slot>, mut open: Open, mut launches: Vec<Launched>) {
    if !open.local.temporary
        && open.chat().may_adopt()
        && let Some(survivor) = survivor_among(&slot.here, &mut launches, &open).await
    {
        end_all(&slot.here, launches).await;
        open.chat().recover(Remains::Survivor, now());
        open.adopt_agent(Marker(survivor.marker));
        drop(open);
        return slot.flush().await;
    }
    let ended_processes = end_all(&slot.here, launches).await;
    let prompt_in_session = find_prompt(&slot, &mut open).await.unwrap_or_else(|error| {
        tracing::warn!("chat {}: {error}", slot.id);
        false
    });
    if open.local.temporary {
        // Its client is gone, and with it the reason to go on.
        open.chat().shut_down(now());
    }
    open.chat().recover(Remains::Gone { prompt_in_session, ended_processes }, now());
    open.local.bookmark = None;
    let temporary = open.local.temporary || open.local.is_a_trial;
    drop(open);
    slot.flush().await;
    if temporary && let Err(error) = slot.remove().await {
        tracing::warn!("chat {}: {error}", slot.id);
    }
}

/// Takes out the launch whose agent has a pane, or a holder and a bookmark in its output.
async fn survivor_among(
    here: &Here,
    launches: &mut Vec<Launched>,
    open: &Open,
) -> Option<Launched> {
    for at in 0..launches.len() {
        let marker = Marker(launches[at].marker.clone());
        if here.pane_dir(&marker).exists()
            || (open.local.bookmark.is_some() && here.holder(&marker).can_be_taken_up().await)
        {
            return Some(launches.remove(at));
        }
    }
    None
}

/// Whether the agent got a prompt that it had shown no sign of.
async fn find_prompt(slot: &Slot, open: &mut Open) -> Result<bool> {
    let env = open.session_env().await?;
    let history = open.chat().history();
    let Some(session) = &history.session else { return Ok(false) };
    let vault = slot.here.home.vault(&slot.id);
    slot.here.save_session(&slot.id, &history.settings, session, env.clone()).await?;
    let Some((prompt, text)) =
        history.running().cloned().zip(history.undelivered().map(String::from))
    else {
        return Ok(false);
    };
    let agent = slot.here.config.get().agent(&history.settings.agent)?;
    let session = session.clone();
    let cwd = std::path::PathBuf::from(&history.settings.cwd);
    crate::blocking(move || {
        Ok(vault.has_prompt(
            &agent,
            Place { env: &env, cwd: &cwd, session: &session },
            &prompt,
            &text,
        ))
    })
    .await
}
