//! git's settings, from every file that applies.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::{Repo, git};
use crate::error::{At, Result};

const LIST: [&str; 4] = ["config", "--list", "--show-scope", "-z"];

pub(crate) struct Config(pub(super) Vec<Setting>);

pub(super) struct Setting {
    /// It is the repository's, not the user's or the system's.
    pub is_own: bool,
    pub key: String,
    pub value: BString,
}

impl Config {
    pub(crate) fn of(repo: &Repo) -> Result<Config> {
        Ok(Config::parse(&repo.run(&LIST)?))
    }

    /// What a repository that is not here yet would start with.
    pub(crate) fn of_the_user() -> Result<Config> {
        Ok(Config::parse(&git(Path::new("/")).args(LIST).output().at(Path::new("git"))?.stdout))
    }

    fn parse(listing: &[u8]) -> Config {
        let mut fields = listing.split_str("\0");
        let mut settings = Vec::new();
        while let (Some(scope), Some(entry)) = (fields.next(), fields.next()) {
            let (key, value) = entry.split_once_str("\n").unwrap_or((entry, b"true"));
            // Those on the command line are our own.
            if scope != b"command"
                || !super::OVERRIDES
                    .iter()
                    .any(|ours| ours.as_bytes().eq_ignore_ascii_case(&[key, b"=", value].concat()))
            {
                let is_own = matches!(scope, b"local" | b"worktree");
                settings.push(Setting {
                    is_own,
                    key: key.to_str_lossy().into(),
                    value: value.into(),
                });
            }
        }
        Config(settings)
    }

    /// git gives the section and the last part of a key in lower case.
    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.0.iter().rfind(|setting| setting.key == key).map(|setting| setting.value.to_string())
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
    }

    pub(super) fn has_own(&self, key: &str) -> bool {
        self.0.iter().any(|setting| setting.is_own && setting.key == key)
    }

    /// The remotes from which a partial clone gets what it lacks.
    pub(crate) fn promisors(&self) -> Vec<String> {
        let flagged = self.0.iter().filter(|setting| self.is_true(&setting.key));
        let remotes = flagged
            .filter_map(|setting| setting.key.strip_prefix("remote.")?.strip_suffix(".promisor"));
        remotes.map(String::from).chain(self.get("extensions.partialclone")).collect()
    }
}
