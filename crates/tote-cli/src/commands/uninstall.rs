//! `uninstall`.

use clap::Args;
use tote_core::Name;
use tote_rpc::api::{self, HERE, Leavings};
use tote_rpc::{Code, Result};

use crate::connection::Tote;
use crate::output::{agree, say};

/// Remove tote's daemon, service, program and state from a machine
#[derive(Args)]
#[command(after_help = "Example:\n  tote uninstall --on cloud\n\nYour folders and the agents' \
                        own sessions stay. What `tote undo` could restore there goes.")]
pub(crate) struct Uninstall {
    #[arg(long, value_name = "MACHINE")]
    on: Option<Name>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Uninstall {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let on = self.on.filter(|name| name.as_str() != HERE);
        let machine = on.as_ref().map_or("this machine", Name::as_str);
        let daemon = tote.client().await?;
        daemon.call(&api::Uninstall { on: on.clone(), dry_run: true }).await?;
        let question =
            format!("Remove tote from {machine}, with what `tote undo` could restore there?");
        if !self.yes && agree(question, false) != Some(true) {
            return Err(Code::Usage.error("nothing was removed").hint("--yes agrees"));
        }
        let leavings = daemon.call(&api::Uninstall { on: on.clone(), dry_run: false }).await?;
        if on.is_none() {
            daemon.closed().await;
        }
        tote.report(leavings, |Leavings { folders, sessions, files }| {
            say(format_args!("Removed tote from {machine}."));
            let left =
                [("folders", folders), ("agents' sessions and logins", sessions), ("files", files)];
            for (what, paths) in left.iter().filter(|(_, paths)| !paths.is_empty()) {
                say(format_args!("These {what} stay: {}", paths.join(", ")));
            }
        })
    }
}
