//! OpenCode keeps sessions in a database that also holds its logins, so only its own export of one
//! session ever leaves.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Basics, Place, Profile, Sink};
use crate::vault::Annex;
use crate::vault::Content;

pub(super) struct OpenCode;

const EXPORT: &str = "export.json";

fn database(place: Place) -> PathBuf {
    place.store("XDG_DATA_HOME", ".local/share").join("opencode/opencode.db")
}

/// Output goes to a file, because OpenCode exits before it has filled a pipe.
fn run(place: Place, verb: &str, argument: &Path) -> io::Result<tempfile::NamedTempFile> {
    let output = tempfile::NamedTempFile::new()?;
    let mut command =
        Command::new(crate::env::find("opencode", place.env).ok_or(io::ErrorKind::NotFound)?);
    command.arg(verb).arg(argument).env_clear().envs(place.env).current_dir(place.cwd);
    let done = command.stdin(Stdio::null()).stdout(output.reopen()?).output()?;
    match done.status.success() {
        true => Ok(output),
        false => Err(io::Error::other(format!(
            "`opencode {verb}`: {}",
            String::from_utf8_lossy(&done.stderr).trim()
        ))),
    }
}

impl Profile for OpenCode {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["opencode", "acp"],
            packages: &["opencode-ai"],
            login: "run `opencode auth login`",
            sign_in: &["opencode", "auth", "login"],
            personal: &[".config/opencode/AGENTS.md", ".config/opencode/skills"],
            starts_early: false,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        Some((EXPORT.to_owned(), database(place)))
            .filter(|(_, path)| path.exists())
            .into_iter()
            .collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        (name == EXPORT).then(|| database(place))
    }

    fn annexes(&self, place: Place) -> Vec<Annex> {
        vec![Annex::outputs("outputs", database(place).with_file_name("tool-output"), "tool_")]
    }

    fn is_verbatim(&self) -> bool {
        false
    }

    fn export(&self, place: Place, sink: Sink) -> io::Result<()> {
        let export = run(place, "export", place.session.as_str().as_ref())?;
        sink(EXPORT, Content::verbatim(export.path().into()))
    }

    /// The session takes its folder from where the import runs.
    fn import(&self, place: Place, _name: &str, content: &Content) -> io::Result<()> {
        #[derive(serde::Deserialize)]
        struct Export {
            info: serde_json::Value,
        }
        let file = tempfile::NamedTempFile::with_suffix(".json")?;
        content.write_to(file.path())?;
        let export: Export = serde_json::from_reader(io::BufReader::new(&file))?;
        if export.info["id"] != place.session.as_str() {
            return Err(io::Error::other("the export is of another session"));
        }
        run(place, "import", file.path()).map(drop)
    }
}
