//! Which standby a chat is to have: its own choice, or else its folder's, or else the config's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use tote_core::standby::TakeoverOn;
use tote_core::transfer::Custody;
use tote_core::{Name, Policy};
use tote_rpc::Result;

use super::{Slot, Summary};
use crate::config::Config;
use crate::lock;
use crate::store::Store;
use crate::store::tables::Table;

const STANDBYS: Table<(PathBuf, Choice)> = Table::named("standbys");

/// What `tote standby` has said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Choice {
    Off,
    On {
        #[serde(rename = "wish")]
        chosen: ChosenStandby,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChosenStandby {
    pub machine: Name,
    /// The chat's folder there, if that is not the usual one.
    pub cwd: Option<String>,
    /// None for the config's.
    #[serde(default)]
    pub takeover_on: Option<TakeoverOn>,
    /// A chat that has been taken over is not to come home by itself.
    #[serde(default)]
    pub stay: bool,
    /// The chat's policy there, if that is not its policy here.
    #[serde(default)]
    pub policy: Option<Policy>,
    /// The agent's own UI is not tried there.
    #[serde(default)]
    pub anyway: bool,
    /// It comes from the config, and nobody has chosen it for this folder.
    #[serde(skip)]
    pub is_the_default: bool,
}

impl ChosenStandby {
    pub(crate) fn takeover_on(&self, config: &Config) -> TakeoverOn {
        self.takeover_on.unwrap_or(config.standby.takeover)
    }
}

impl Choice {
    pub(crate) fn names(&self, machine: &Name) -> bool {
        matches!(self, Choice::On { chosen } if chosen.machine == *machine)
    }

    /// The same for a worktree, which needs a place of its own there.
    fn for_another_folder(self) -> Choice {
        match self {
            Choice::On { chosen } => Choice::On { chosen: ChosenStandby { cwd: None, ..chosen } },
            Choice::Off => Choice::Off,
        }
    }
}

/// By folder. A choice outlasts the folder's chats.
pub(crate) struct FolderChoices {
    store: Store,
    by_root: Mutex<BTreeMap<PathBuf, Choice>>,
}

impl FolderChoices {
    pub(super) async fn load(store: &Store) -> Result<FolderChoices> {
        let all = store.read(|db| STANDBYS.all(db)).await?;
        Ok(FolderChoices { store: store.clone(), by_root: Mutex::new(all.into_iter().collect()) })
    }

    /// That of the nearest folder around `cwd` that has one.
    fn around(&self, cwd: &Path) -> Option<Choice> {
        let by_root = lock(&self.by_root);
        cwd.ancestors().find_map(|folder| by_root.get(folder).cloned())
    }

    pub(crate) async fn set(&self, root: &Path, choice: Choice) -> Result<()> {
        let row = (root.to_owned(), choice.clone());
        self.store.write(move |db| STANDBYS.put(db, row.0.display(), &row)).await?;
        lock(&self.by_root).insert(root.into(), choice);
        Ok(())
    }

    pub(crate) async fn switch_off(&self, machine: &Name) -> Result<()> {
        let all = lock(&self.by_root).clone();
        for (root, _) in all.iter().filter(|(_, choice)| choice.names(machine)) {
            self.set(root, Choice::Off).await?;
        }
        Ok(())
    }
}

impl Slot {
    /// The standby that the chat is to have, given its `summary`.
    pub(crate) fn chosen_standby(&self, summary: &Summary) -> Option<ChosenStandby> {
        let local = &summary.local;
        if summary.custody != Custody::Owned || summary.removed || local.temporary || local.forked {
            return None;
        }
        let of_its_folder = || {
            let cwd = Path::new(&summary.view.as_ref()?.cwd);
            self.here.standby_choices.around(local.began_in.as_deref().unwrap_or(cwd))
        };
        let of_its_main_checkout = || {
            self.here
                .standby_choices
                .around(local.worktree_from.as_ref()?)
                .map(Choice::for_another_folder)
        };
        match local.standby.clone().or_else(of_its_folder).or_else(of_its_main_checkout) {
            Some(Choice::Off) => None,
            Some(Choice::On { chosen }) => Some(chosen),
            None => {
                let machine = self.here.config.get().standby.machine.clone()?;
                Some(ChosenStandby {
                    machine,
                    cwd: None,
                    takeover_on: None,
                    stay: false,
                    policy: None,
                    anyway: false,
                    is_the_default: true,
                })
            }
        }
    }
}
