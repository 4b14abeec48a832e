//! Making a folder ready for work in another place.

use serde::{Deserialize, Serialize};

use crate::data;

/// What makes a folder ready. It is remembered for the folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SetupChoice {
    /// What the folder declares or its lockfiles imply, unless the machine has a
    /// `receive.on_arrival`.
    Found,
    Command(String),
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SetupState {
    Running,
    Ready,
    Failed,
}

data! {
    #[derive(PartialEq)]
    pub struct SetupView { command: String, state: SetupState }

    /// What the person has yet to be asked about a folder.
    #[derive(Default)]
    pub struct Questions {
        folder: String,
        setup: Option<FoundSetup>,
        /// Ignored files that the project is likely to need.
        files: Vec<String>,
    }

    pub struct FoundSetup {
        command: String,
        /// The files that it comes from.
        source: String,
    }

    /// What an uninstall leaves on a machine.
    pub struct Leavings {
        folders: Vec<String>,
        /// The agents' own stores, with their sessions and logins.
        sessions: Vec<String>,
        /// Its config, and a program that something else has installed.
        files: Vec<String>,
    }
}

impl SetupState {
    pub fn word(self) -> &'static str {
        match self {
            SetupState::Running => "running",
            SetupState::Ready => "ready",
            SetupState::Failed => "failed",
        }
    }
}
