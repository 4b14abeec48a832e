//! An `[agents.NAME]` table: any ACP agent, or changes to a built-in one.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Basics, Place, Profile};
use crate::env::{self, Env};
use crate::vault::files_below;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Custom {
    pub command: Vec<String>,
    pub env: Env,
    /// Files or folders, with `{session}` for the id.
    pub session_files: Vec<String>,
}

impl Custom {
    fn root(&self, place: Place, number: usize) -> Option<PathBuf> {
        let path = self.session_files.get(number)?.replace("{session}", place.session.as_str());
        Some(place.cwd.join(env::expand(&path, place.env)))
    }
}

/// A file travels under the number of its pattern, so that only the receiver's own config says
/// where it is written.
impl Profile for Custom {
    fn basics(&self) -> Basics {
        Basics { login: "sign in with the agent's own command", ..Basics::default() }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let roots = (0..).map_while(|number| Some((number, self.root(place, number)?)));
        let named = |(number, root): (usize, PathBuf)| {
            let files = files_below(&root).into_iter();
            files.map(move |(name, path)| {
                (format!("{number}/{name}").trim_end_matches('/').to_owned(), path)
            })
        };
        roots.flat_map(named).collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        match name.split_once('/') {
            Some((number, inside)) => Some(self.root(place, number.parse().ok()?)?.join(inside)),
            None => self.root(place, name.parse().ok()?),
        }
    }
}
