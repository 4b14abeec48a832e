//! Which command is to make a folder ready: the person's word, the machine's, or the folder's own.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tote_agents::{Checkout, quoted};
use tote_folder::needs::{self, Found};
use tote_rpc::api::SetupChoice;
use tote_rpc::{Code, Result};

use super::Setup;
use crate::blocking;
use crate::chats::Here;
use crate::store::tables::Table;

const CHOICES: Table<Decided> = Table::named("setup_choices");

/// What the person has said of a folder and its worktrees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Decided {
    pub choice: Option<SetupChoice>,
    /// The found command as they saw it. Another machine may have changed it since.
    pub seen: Option<String>,
    /// Ignored files that are not to be offered again.
    pub kept_here: Vec<String>,
}

/// What the folder's owner asks of the machine that is to have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WantedSetup {
    /// Only what that machine does by itself.
    #[default]
    Usual,
    Nothing,
    Given(String),
    Found(String),
    /// It is not run, and the person is told.
    NotAgreed(String),
}

impl WantedSetup {
    /// For a folder of which nothing is known or remembered here.
    pub(crate) fn of(choice: Option<SetupChoice>) -> WantedSetup {
        match choice {
            Some(SetupChoice::Command(command)) => WantedSetup::Given(command),
            Some(SetupChoice::Nothing) => WantedSetup::Nothing,
            Some(SetupChoice::Found) | None => WantedSetup::Usual,
        }
    }
}

fn main_checkout(root: &Path) -> PathBuf {
    let checkout = Checkout::around(root).filter(|checkout| checkout.root == root);
    checkout.map_or(root.into(), |checkout| checkout.main)
}

pub(crate) async fn found_in(root: &Path) -> Result<Option<Found>> {
    let root = root.to_owned();
    let unreadable =
        |error| Code::Config.error(error).hint("mend that file, or give --setup CMD or --no-setup");
    blocking(move || needs::setup_command(&root).map_err(unreadable)).await
}

impl Here {
    pub(crate) async fn decided_for(&self, root: &Path) -> Result<Decided> {
        let main = main_checkout(root);
        Ok(self.store.read(move |db| CHOICES.get(db, main.display())).await?.unwrap_or_default())
    }

    pub(crate) async fn decide_for(&self, root: &Path, decided: Decided) -> Result<()> {
        let main = main_checkout(root);
        self.store.write(move |db| CHOICES.put(db, main.display(), &decided)).await
    }

    /// Remembers a command's `choice`. Its `yes` agrees to what is found, unless there is a choice.
    pub(crate) async fn choose_setup(
        &self,
        root: &Path,
        choice: Option<SetupChoice>,
        yes: bool,
    ) -> Result<()> {
        let mut decided = self.decided_for(root).await?;
        let is_open = matches!(decided.choice, None | Some(SetupChoice::Found));
        let Some(choice) = choice.or((yes && is_open).then_some(SetupChoice::Found)) else {
            return Ok(());
        };
        if choice == SetupChoice::Found {
            decided.seen = found_in(root).await?.map(|found| found.command);
        }
        // A yes agrees to nothing that is not there yet.
        decided.choice =
            Some(choice).filter(|it| *it != SetupChoice::Found || decided.seen.is_some());
        self.decide_for(root, decided).await
    }

    /// For another machine.
    pub(crate) async fn wanted_setup(&self, root: &Path) -> Result<WantedSetup> {
        let choice = self.decided_for(root).await?.choice;
        let wanted = match choice {
            Some(SetupChoice::Found) => WantedSetup::Found,
            None => WantedSetup::NotAgreed,
            Some(SetupChoice::Command(_) | SetupChoice::Nothing) => {
                return Ok(WantedSetup::of(choice));
            }
        };
        Ok(found_in(root).await?.map_or(WantedSetup::Usual, |found| wanted(found.command)))
    }

    /// FAR-SIDE-IS-A-GUEST: a found command runs on this machine only as the person has seen it.
    pub(crate) async fn wanted_setup_here(&self, root: &Path) -> Result<WantedSetup> {
        let seen = self.decided_for(root).await?.seen;
        Ok(match self.wanted_setup(root).await? {
            WantedSetup::Found(command) if seen.as_ref() != Some(&command) => {
                WantedSetup::NotAgreed(command)
            }
            wanted => wanted,
        })
    }

    /// What this machine makes of `wanted`, for a chat that works in `cwd`. The error is a warning.
    pub(crate) fn setup_for(
        &self,
        wanted: &WantedSetup,
        root: &Path,
        cwd: &Path,
    ) -> Result<Option<Setup>, String> {
        let setup = |command: &str, dir: &Path| {
            Ok(Some(Setup { root: root.into(), dir: dir.into(), command: command.into() }))
        };
        let on_arrival = &self.config.get().receive.on_arrival;
        match wanted {
            WantedSetup::Nothing => Ok(None),
            WantedSetup::Given(command) => setup(command, root),
            _ if !on_arrival.is_empty() => setup(&as_a_command(on_arrival), cwd),
            WantedSetup::Found(command) => setup(command, root),
            WantedSetup::NotAgreed(command) => Err(format!(
                "the folder is not set up, since `{command}` has not been agreed to; --yes \
                 agrees, and --no-setup goes without"
            )),
            WantedSetup::Usual => Ok(None),
        }
    }
}

fn as_a_command(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c))
    };
    let spelled = words.iter().map(|word| if is_plain(word) { word.clone() } else { quoted(word) });
    spelled.collect::<Vec<_>>().join(" ")
}
