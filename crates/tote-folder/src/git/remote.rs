//! Finding out whether a machine could push to a repository's remote.

use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use super::origin::{NO_PROMPTS, PROTOCOLS};
use super::{Config, Repo, rules};
use crate::error::Result;

/// An address to push to, without any credentials that were in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote(pub String);

impl Remote {
    /// `origin`, of the repository that holds `folder`.
    pub fn of(folder: &Path) -> Option<Remote> {
        let config = Config::of(&folder.ancestors().find_map(Repo::at)?).ok()?;
        let url = config.get("remote.origin.pushurl").or(config.get("remote.origin.url"))?;
        Some(Remote(rules::without_credentials(url.as_bytes()).to_str_lossy().into()))
    }

    /// A command that succeeds if a push would be let in, and pushes nothing. It uses the settings of
    /// the clone at `folder` if there is one, and else makes an empty repository in `scratch`.
    pub fn trial_push(&self, folder: Option<&Path>, scratch: &Path) -> Result<Command> {
        let repo = match folder.and_then(|folder| folder.ancestors().find_map(Repo::at)) {
            Some(repo) => repo,
            None => Repo::init(scratch, "sha1")?,
        };
        let deletion = ":refs/heads/tote-only-asks-for-access";
        let mut command =
            repo.command(&["push", "--dry-run", "--no-verify", "--", &self.0, deletion]);
        command.env("GIT_ALLOW_PROTOCOL", PROTOCOLS).envs(NO_PROMPTS).stdin(Stdio::null());
        Ok(command)
    }
}
