//! Finding out whether a machine could push to a repository's remote.

use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use super::origin::{NO_PROMPTS, PROTOCOLS};
use super::{Config, Repo, branch_of, rules};
use crate::error::Result;

/// An address to push to, without any credentials that were in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote(pub String);

impl Remote {
    /// Where `git push` in `folder` would go, or else the repository's first remote.
    pub fn of(folder: &Path) -> Option<Remote> {
        let repo = folder.ancestors().find_map(Repo::at)?;
        let config = Config::of(&repo).ok()?;
        let branch = branch_of(&repo.work_tree).unwrap_or_default();
        let chosen = [
            format!("branch.{branch}.pushremote"),
            "remote.pushdefault".into(),
            format!("branch.{branch}.remote"),
        ];
        let all = config
            .0
            .iter()
            .filter_map(|setting| setting.key.strip_prefix("remote.")?.strip_suffix(".url"));
        let mut names = chosen
            .iter()
            .filter_map(|key| config.get(key))
            .chain(["origin"].into_iter().chain(all).map(String::from));
        let url = names.find_map(|name| {
            config
                .get(&format!("remote.{name}.pushurl"))
                .or(config.get(&format!("remote.{name}.url")))
        })?;
        Some(Remote(rules::without_credentials(url.as_bytes()).to_str_lossy().into()))
    }

    /// A command that succeeds if a push would be let in, and pushes nothing. It uses the settings
    /// of the clone at `folder` if there is one, and else makes an empty repository in `scratch`.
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
