//! `tote claude` and its like: the agent's own UI, as a chat. They are safe to alias, so whatever
//! is not a conversation in a terminal runs the plain agent.

use std::os::unix::process::CommandExt;

use clap::Args;
use tote_agents::Agent;
use tote_core::{Host, Name};
use tote_rpc::{Context, Result, api};

use super::Command;
use super::attach::Attach;
use super::new::Options;
use crate::connection::Tote;
use crate::output::say;

#[derive(Args)]
#[command(after_help = "Example:\n  alias claude='tote claude'")]
pub(crate) struct AgentUi {
    /// Passed on to the agent
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

/// Every word after the agent's name is the agent's, `--json` and `--help` too.
pub(crate) fn intercept(words: &[String]) -> Option<Command> {
    let ui = AgentUi { args: words.get(2..)?.to_vec() };
    Some(match words[1].as_str() {
        "claude" => Command::Claude(ui),
        "codex" => Command::Codex(ui),
        "pi" => Command::Pi(ui),
        "cursor" => Command::Cursor(ui),
        _ => return None,
    })
}

impl AgentUi {
    pub(super) async fn run(mut self, tote: &Tote, agent: &str) -> Result<()> {
        let name: Name = agent.parse().expect("built-in agents have valid names");
        let agent = Agent::find(&name, None).expect("it is built in");
        if !(super::attach::has_terminal() && agent.is_conversation(&self.args)) {
            let program = agent.ui_program(&tote_agents::env::current())?;
            return Err(std::process::Command::new(&program).args(self.args).exec())
                .context(program.display());
        }
        let resumed = api::ResumedChat {
            agent: name.clone(),
            cwd: super::this_folder()?,
            args: self.args.clone(),
            env: super::env(),
        };
        match tote.call(&resumed).await {
            Ok(Some(chat)) => {
                say(format_args!(
                    "That conversation is the chat {}, which opens as it is; other arguments do \
                     not apply.",
                    chat.name
                ));
                return Attach::own_ui_of(tote, chat.id).await;
            }
            Ok(None) => {}
            Err(error) => return Err(error),
        }
        let chat_name = super::new::folder_name()?;
        let model = agent.take_model(&mut self.args);
        let request =
            Options { agent: Some(name), model, ..Options::default() }.request(chat_name)?;
        let chat = tote
            .call(&api::New {
                host: Some(Host::Terminal),
                args: self.args,
                unique: true,
                ..request
            })
            .await?;
        Attach { chat: chat.id.to_string(), quiet: false }.run(tote).await
    }
}
