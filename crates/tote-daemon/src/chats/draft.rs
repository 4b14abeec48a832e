//! What the person has typed into a chat's own UI and not sent. It follows an idle chat.

use std::sync::Arc;

use tote_agents::env::Env;
use tote_agents::{Agent, Draft};
use tote_rpc::api::Tmux;

use super::{Slot, Summary};

const MAX_BYTES: usize = 64 << 10;

impl Slot {
    pub(crate) async fn draft(self: &Arc<Self>) -> Option<Draft> {
        let (agent, pane, env) = self.own_ui().await?;
        match self.peek(Summary::is_frozen) {
            true => agent.draft_in_frozen(&pane, &env).await,
            false => agent.draft_in(&pane, &env).await,
        }
    }

    /// One that cannot be put back is kept in the log.
    pub(crate) async fn restore_draft(self: &Arc<Self>, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_BYTES)];
        if let Some((agent, pane, env)) = self.own_ui().await
            && !self.peek(|summary| summary.view.as_ref().is_some_and(|view| view.busy))
            && agent.restore_draft(&pane, &env, text).await
        {
            return;
        }
        let warning = format!("you had typed this, and not sent it: {text}");
        self.observe(|open, now| open.chat().warn(warning, now)).await;
    }

    async fn own_ui(self: &Arc<Self>) -> Option<(Agent, Tmux, Env)> {
        let view = self.view().ok()?;
        let pane = view.tmux?;
        let agent = self.here.config.get().agent(&view.agent).ok()?;
        Some((agent, pane, self.open().await.ok()?.session_env().await.ok()?))
    }
}
