//! `screen` and `keys`.

use clap::Args;
use serde_json::json;
use tote_rpc::{Result, api};

use crate::connection::Tote;
use crate::output::say;

/// Print what a terminal chat's pane shows
#[derive(Args)]
#[command(after_help = "Example:\n  tote screen parser")]
pub(crate) struct Screen {
    #[arg(value_parser = super::chat)]
    chat: String,
}

/// Press keys in a terminal chat's pane, as for a dialog
#[derive(Args)]
#[command(
    after_help = "Example:\n  tote keys parser Down Enter\n  tote keys parser 'some text' Escape"
)]
pub(crate) struct Keys {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// By tmux's names, such as Enter, Escape, Up, Tab or C-c. Any other word is typed
    #[arg(value_name = "KEY", required = true)]
    keys: Vec<String>,
}

impl Screen {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let screen = tote.call(&api::Screen { chat: self.chat }).await?;
        tote.report(json!({"screen": screen}), |_| say(&screen))
    }
}

impl Keys {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        tote.call(&api::Keys { chat: self.chat, text: String::new(), keys: self.keys.clone() })
            .await?;
        tote.report(json!({"keys": self.keys}), drop)
    }
}
