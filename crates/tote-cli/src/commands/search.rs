use clap::Args;
use tote_rpc::{Result, api};

use crate::connection::Tote;
use crate::output::{brief, say, table, warn};

/// Find words in the prompts, replies and tool calls of the chats on every machine
#[derive(Args)]
#[command(after_help = "Example:\n  tote search 'parser timeout'")]
pub(crate) struct Search {
    #[arg(required = true)]
    text: Vec<String>,
}

impl Search {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let row = |hit: api::Hit| {
            [hit.name.to_string(), hit.machine, hit.seq.to_string(), brief(&hit.snippet, 120)]
        };
        let search = api::Search { text: self.text.join(" ") };
        let daemon = tote.client().await?;
        let (hits, machines) =
            tokio::try_join!(daemon.call(&search), daemon.call(&api::MachineList {}))?;
        tote.report(hits, |hits| {
            for machine in machines.iter().filter(|machine| machine.identity.is_none()) {
                warn(format_args!("{} cannot be reached, so it was not searched", machine.name));
            }
            match hits.is_empty() {
                true => say("Nothing was found."),
                false => table(["CHAT", "MACHINE", "SEQ", ""], hits.into_iter().map(row)),
            }
        })
    }
}
