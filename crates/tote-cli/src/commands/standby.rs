//! `standby`.

use std::time::Duration;

use clap::Args;
use indicatif::ProgressBar;
use tote_core::standby::TakeoverOn;
use tote_core::{Name, Policy};
use tote_rpc::Result;
use tote_rpc::api::{self, StandbySet};

use crate::connection::{Tote, patiently};
use crate::output::{say, warn};

/// Keep a replica on another machine, which goes on by itself if this one sleeps or vanishes
#[derive(Args)]
#[command(after_help = "Example:\n  tote standby . cloud\n  tote standby . off\n\n\
                        It holds for every chat in the folder. `standby.machine` in config.toml sets it for all.")]
pub(crate) struct Standby {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// A name from `tote machine ls`, or off
    machine: Name,
    /// The folder there [default: the one it last had, else the same path from the home]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// What it goes on at: silence, or only sleep, which never pauses a chat [default: silence]
    #[arg(long, value_name = "WHEN", value_parser = super::word::<TakeoverOn>)]
    takeover: Option<TakeoverOn>,
    /// Leave a chat that was taken over where it is
    #[arg(long)]
    stay: bool,
    /// Carry these ignored files too; remembered for the folder
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// A chat's policy there: ask, reads, edits, all or none
    #[arg(long)]
    policy: Option<Policy>,
    /// Even if the agent's own UI would stop at a dialog there
    #[arg(long)]
    anyway: bool,
    /// Mirror the folder as it is now, even if that looks like an accident
    #[arg(long, short)]
    yes: bool,
}

impl Standby {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let machine = Some(self.machine).filter(|name| !name.as_str().eq_ignore_ascii_case("off"));
        let spinner = match &machine {
            Some(machine) if !tote.json => ProgressBar::new_spinner().with_message(format!(
                "Copying the folder to {machine}, and trying the agent there"
            )),
            Some(_) | None => ProgressBar::hidden(),
        };
        spinner.enable_steady_tick(Duration::from_millis(100));
        let request = api::Standby {
            chat: self.chat,
            machine: machine.clone(),
            cwd: self.cwd,
            takeover: self.takeover,
            stay: self.stay,
            include: self.include,
            policy: self.policy,
            anyway: self.anyway,
            yes: self.yes,
            env: super::env(),
        };
        let set = patiently(
            None,
            "the copy goes on; `tote ls` shows how it is doing",
            tote.call(&request),
        )
        .await;
        spinner.finish_and_clear();
        tote.report(set?, |set| describe(&set, machine.as_ref()))
    }
}

fn describe(set: &StandbySet, machine: Option<&Name>) {
    let names: Vec<&str> = set.chats.iter().map(|chat| chat.name.as_str()).collect();
    let Some(&first) = names.first() else { return say("The folder has no standby.") };
    let (has, names) = (if names.len() == 1 { "has" } else { "have" }, names.join(", "));
    let Some(machine) = machine else {
        return say(format_args!(
            "{names} {has} no standby. Any files that were copied stay there."
        ));
    };
    set.warnings.iter().for_each(warn);
    let span = |ms| humantime::format_duration(Duration::from_millis(ms));
    say(format_args!(
        "{names} {has} a standby on {machine}, in {}.\n\
         A busy chat goes on there when this machine sleeps, or has been silent for {}.\n\
         What it costs:\n  \
         - The folder is copied to {machine} all the time while a chat works in it.\n  \
         - A busy chat pauses if {machine} cannot be reached for {}. The way out is\n    \
         `tote move {first} here --take-back`; if {machine} is up, the work is then done twice.",
        set.cwd.as_deref().unwrap_or_default(),
        span(set.takeover_after_ms),
        span(set.pauses_after_ms),
    ));
}
