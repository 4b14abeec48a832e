//! `standby`.

use std::time::Duration;

use clap::Args;
use tote_core::standby::TakeoverOn;
use tote_core::{Name, Policy};
use tote_rpc::Result;
use tote_rpc::api::{self, StandbySet};

use super::questions::{SetupFlags, with_spinner};
use crate::connection::{Tote, patiently};
use crate::output::{say, warn};

/// Keep a replica on another machine, which goes on by itself if this one sleeps or vanishes
#[derive(Args)]
#[command(after_help = "Example:\n  tote standby . cloud\n  tote standby . off\n\nIt holds for \
                        every chat in the folder. `standby.machine` in config.toml sets it for \
                        all.")]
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
    #[command(flatten)]
    setup: SetupFlags,
    /// Agree to the set-up command that was found, and mirror even what looks like an accident
    #[arg(long, short)]
    yes: bool,
}

impl Standby {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let machine = Some(self.machine).filter(|name| !name.as_str().eq_ignore_ascii_case("off"));
        if let Some(machine) = machine.as_ref().filter(|_| !self.yes) {
            self.setup.ask(tote, &self.chat, machine, &self.include).await?;
        }
        let request = api::Standby {
            chat: self.chat,
            machine: machine.clone(),
            cwd: self.cwd,
            takeover: self.takeover,
            stay: self.stay,
            include: self.include,
            policy: self.policy,
            anyway: self.anyway,
            setup: self.setup.choice(),
            yes: self.yes,
            env: super::env(),
        };
        let doing = match &machine {
            Some(machine) => format!("Copying the folder to {machine}, and trying the agent there"),
            None => "Switching the standby off".into(),
        };
        let hint = "the copy goes on; `tote ls` shows how it is doing";
        let asking = patiently(None, hint, tote.call(&request));
        let set = with_spinner(tote, &doing, &request.chat, asking).await?;
        tote.report(set, |set| describe(&set, machine.as_ref()))
    }
}

fn describe(set: &StandbySet, machine: Option<&Name>) {
    let names: Vec<&str> = set.chats.iter().map(|chat| chat.name.as_str()).collect();
    let who_has = match &names[..] {
        [] => "This folder has".into(),
        [one] => format!("{one} has"),
        several => format!("{} have", several.join(", ")),
    };
    let Some(machine) = machine else {
        return say(format_args!("{who_has} no standby. Any files that were copied stay there."));
    };
    set.warnings.iter().for_each(warn);
    let span = |ms| humantime::format_duration(Duration::from_millis(ms));
    say(format_args!(
        "{who_has} a standby on {machine}, in {}. The folder is copied there while a chat works \
         in it.",
        set.cwd.as_deref().unwrap_or_default()
    ));
    match set.takeover {
        TakeoverOn::Silence => say(format_args!(
            "A busy chat goes on there when this machine sleeps, or has been silent for {}.\nSo \
             it pauses if {machine} cannot be reached for {}; with --takeover sleep it never does.",
            span(set.takeover_after_ms),
            span(set.pauses_after_ms),
        )),
        TakeoverOn::Sleep => say("A busy chat goes on there when this machine announces sleep, \
                                  and is never paused.\nAfter a crash or with no network it \
                                  stays here; --takeover silence covers those too."),
    }
    let chat = if let [one] = &names[..] { one } else { "CHAT" };
    match set.comes_home {
        true => say("It comes home by itself once this machine is back."),
        false => say(format_args!("It stays there until `tote move {chat} here`.")),
    }
}
