//! Looking at a terminal chat's pane, and pressing keys in it.

use std::sync::Arc;

use tote_core::Host;
use tote_core::chat::Refusal;
use tote_rpc::api::{self, Tmux};
use tote_rpc::{Code, Context, Result};

use crate::chats::{Slot, Summary};
use crate::route::ChatRequest;

const MAX_KEYS: usize = 100;
/// tmux takes commands of up to 16 KiB.
const MAX_TEXT_BYTES: usize = 8 << 10;

fn pane_of(slot: &Slot) -> Result<Tmux> {
    let view = slot.view()?;
    view.tmux.ok_or_else(|| match view.host {
        Host::Acp => Code::Usage
            .error(format!("{} does not run in its agent's own UI, so it has no screen", view.name))
            .hint(format!("`tote set {} --host terminal` changes that", view.name)),
        Host::Terminal => Code::Failed.error("its agent is not running").hint("a prompt starts it"),
    })
}

impl ChatRequest for api::Screen {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<String> {
        tote_agents::screen_of(&pane_of(slot)?, &*slot.here.env().await).await.context("the pane")
    }
}

impl ChatRequest for api::Keys {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<()> {
        let bytes = self.text.len() + self.keys.iter().map(String::len).sum::<usize>();
        if self.keys.len() > MAX_KEYS || bytes > MAX_TEXT_BYTES {
            return Err(Code::Usage
                .error("that is over 100 keys or 8 KiB")
                .hint("send a longer text as a prompt"));
        } else if slot.peek(Summary::is_frozen) {
            // They would act later, on whatever the screen shows by then.
            return Err(Refusal::Frozen.into());
        }
        tote_agents::type_into(&pane_of(slot)?, &*slot.here.env().await, &self.text, &self.keys)
            .await
            .context("the pane")
    }
}
