//! Cursor's CLI, from its documentation alone: nothing here has been run against it.

use std::path::PathBuf;

use super::{Basics, Place, Profile};
use crate::vault::files_below;

pub(super) struct Cursor;

fn acp_session(place: Place) -> PathBuf {
    place.store("CURSOR_CONFIG_DIR", ".cursor").join("acp-sessions").join(place.session.as_str())
}

impl Profile for Cursor {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["cursor-agent", "acp"],
            install: "install Cursor's CLI from https://cursor.com/cli",
            login: "run `cursor-agent login`, or set CURSOR_API_KEY",
            starts_early: false,
            verified: false,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        files_below(&acp_session(place))
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        Some(acp_session(place).join(name))
    }
}
