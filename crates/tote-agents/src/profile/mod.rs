//! What is particular to each agent, one file for each.

mod agent;
mod claude;
mod codex;
mod configured;
mod cursor;
mod gemini;
mod opencode;
mod own_ui;
mod pi;
mod shared_file;
mod versions;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use agent::Agent;
pub use configured::Custom;
use tote_core::chat::{Cause, Failure};
use tote_core::{Host, SessionId};
use versions::Tested;
pub(crate) use versions::version_as_it_says;
pub use versions::{Versions, older};

use crate::env::{self, Env};
use crate::meter::Spent;
use crate::past::Setup;
use crate::rules::{Additions, Gathering, Site};
use crate::signal::Signal;
use crate::vault::{Content, SideFolder, write_native};

/// One session, as it is or will be on this machine.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub env: &'a Env,
    pub cwd: &'a Path,
    pub session: &'a SessionId,
}

impl Place<'_> {
    /// The folder that `variable` names, else `default` in the home folder.
    fn store(&self, variable: &str, default: &str) -> PathBuf {
        store(self.env, variable, default)
    }
}

fn store(env: &Env, variable: &str, default: &str) -> PathBuf {
    env.get(variable).map_or_else(|| env::home(env).join(default), PathBuf::from)
}

/// Takes a session file's name and content.
type Sink<'a> = &'a mut dyn FnMut(&str, Content) -> io::Result<()>;

/// Runs the agent's own program, and gives its success and its output.
pub(crate) type Run<'a> = &'a dyn Fn(&[&str]) -> (bool, String);

type Words = &'static [&'static str];

#[derive(Default)]
pub(crate) struct Basics {
    acp: Words,
    /// The npm packages that give it its ACP program.
    packages: Words,
    /// Those of its packages that fetch their program in an install script.
    install_scripts: Words,
    login: &'static str,
    /// The command that signs the user in.
    sign_in: Words,
    /// Its folder in the home, unless a variable moves that.
    store: &'static str,
    /// Every variable that moves its store or a part of it.
    store_variables: Words,
    /// The user's own instructions and skills, from the home folder.
    pub personal: Words,
    /// The instructions that it reads in the folders above a repository.
    pub read_above: Words,
    /// What it reads in a project as it starts.
    in_project: Words,
    /// How the paths in a project begin that say what it runs or allows without asking. In lower
    /// case.
    runs_unasked: Words,
    /// The variables that tell a program that it is inside one of its sessions.
    session_markers: Words,
    pub asking: Asking,
    /// Its ACP process may be started in any folder, before the session has arrived.
    starts_early: bool,
    /// Its session files tell of the tokens that it uses.
    counts_tokens: bool,
    /// It tells what they cost, for a model whose price it knows.
    knows_prices: bool,
    /// Empty if tote has never been run against it.
    tested: &'static [Tested],
}

/// When it asks before an edit or a command, so that tote's policy can answer.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Asking {
    InMode(&'static str),
    /// That mode also keeps it from writing, unless it thinks of asking.
    InSandbox(&'static str),
    OnlyIfSetTo,
    #[default]
    Unknown,
}

pub(crate) trait Profile: Send + Sync {
    fn basics(&self) -> Basics;

    /// Where [`Basics::store`] is.
    fn store(&self, env: &Env) -> PathBuf {
        env::home(env).join(self.basics().store)
    }

    /// Reads the person's rules and tools, wherever it keeps them.
    fn gather_rules(&self, _gathering: &mut Gathering) -> Result<(), Failure> {
        Ok(())
    }

    /// Turns them into flags and variables. Files for that go into `dir`.
    fn apply_rules(
        &self,
        _additions: &mut Additions,
        _site: Site,
        _dir: &Path,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// The mode in which its own settings have it start.
    fn named_mode(&self, _env: &Env, _cwd: &Path, _host: Host) -> Option<String> {
        None
    }

    /// A digest of the account that it is signed in to, if its sessions serve that account alone.
    fn account(&self, _env: &Env) -> Option<String> {
        None
    }

    /// What it remembers of each project in the home folder, and where that belongs in another
    /// home.
    fn memories(&self, _home: &Path, _far_home: &Path) -> Vec<(PathBuf, PathBuf)> {
        Vec::new()
    }

    /// What it keeps about a session in a database that all sessions share.
    fn rows(&self, _place: Place) -> io::Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// With None, the session has none.
    fn restore_rows(&self, _place: Place, _rows: Option<serde_json::Value>) -> io::Result<()> {
        Ok(())
    }

    /// The session's files, each under a name that is the same on every machine.
    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)>;

    /// Where the file called `name` belongs. `None` unless it is part of this very session: the
    /// name may come from another machine.
    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf>;

    /// What the session refers to outside its own files.
    fn side_folders(&self, _place: Place) -> Vec<SideFolder> {
        Vec::new()
    }

    fn export(&self, place: Place, sink: Sink) -> io::Result<()> {
        self.session_files(place).into_iter().try_for_each(|(name, path)| sink(&name, path.into()))
    }

    fn import(&self, place: Place, name: &str, content: &Content) -> io::Result<()> {
        self.session_path(place, name).map_or(Ok(()), |path| write_native(&path, content))
    }

    /// Once the files with these names are all in place.
    fn finish_import(&self, _place: Place, _names: &[&str]) -> io::Result<()> {
        Ok(())
    }

    /// The last step before the agent opens a session that is in place.
    fn before_resume(&self, _place: Place) -> io::Result<()> {
        Ok(())
    }

    /// The files that hold the conversation, in order, each with the number of its bytes that
    /// count.
    fn transcript(&self, place: Place) -> Vec<(PathBuf, u64)> {
        self.session_files(place).pop().map(|(_, main)| (main, u64::MAX)).into_iter().collect()
    }

    /// Whether `export` and `import` are plain copies.
    fn is_verbatim(&self) -> bool {
        true
    }

    /// Whether the session, as the agent left it, must go through our copy before a resume.
    fn needs_import_to_resume(&self) -> bool {
        false
    }

    /// What one entry of its session file tells.
    fn read_entry(&self, _entry: &serde_json::Value) -> Vec<Signal> {
        Vec::new()
    }

    fn spent(&self, _entry: &serde_json::Value) -> Option<Spent> {
        None
    }

    fn setup(&self, _entry: &serde_json::Value) -> Setup {
        Setup::default()
    }

    /// `header` is the session's first entry that names its folder.
    fn began_in_a_host(&self, _env: &Env, _header: &serde_json::Value) -> bool {
        false
    }

    /// Session files among which are all those of this folder.
    fn candidates(&self, _env: &Env, _cwd: &Path) -> Vec<(SessionId, PathBuf)> {
        Vec::new()
    }

    /// Whether a candidate, which began in the folder `began_in`, is one of `cwd`.
    fn was_held_in(&self, cwd: &Path, _file: &Path, began_in: &Path) -> bool {
        began_in == cwd
    }

    /// The process that a person must quit, because it has the session open. `file` is the main
    /// one.
    fn holder(&self, _place: Place, file: &Path) -> Option<i32> {
        reader_of(file)
    }

    /// Commands of its own that make a background process let go of a session that nobody uses.
    fn commands_to_release(&self, _place: Place) -> Vec<Vec<String>> {
        Vec::new()
    }

    /// Why it could not work here in this mode. `run` gives a command's success and output.
    fn mode_obstacle(&self, _env: &Env, _mode: Option<&str>, _run: Run) -> Option<Failure> {
        None
    }

    /// The words that make its ACP program run the agent's own command line.
    fn own_commands_over_acp(&self) -> Option<&'static str> {
        None
    }

    /// The `_meta` with which its ACP adapter is asked for a session.
    fn session_meta(&self, _additions: &Additions) -> serde_json::Value {
        serde_json::json!({})
    }

    /// Patterns for the git worktrees that it makes for its subagents, from the top of the
    /// repository.
    fn subagent_worktrees(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it tells of the jobs that it runs itself.
    fn declares_jobs(&self) -> bool {
        false
    }

    /// What goes before tote's own words, to keep them out of the session's title.
    fn aside_mark(&self) -> &'static str {
        ""
    }

    /// The names of the MCP servers that the user has set up for it outside the folder.
    fn mcp_servers(&self, _env: &Env, _cwd: &Path) -> Vec<String> {
        Vec::new()
    }

    /// How the last turn really ended, where the agent reports every end as a completion.
    fn unreported_ending(&self, _place: Place) -> Vec<Signal> {
        Vec::new()
    }

    /// Whether its ACP adapter lives on in silence when the agent, its child, dies.
    fn adapter_hides_exit(&self) -> bool {
        false
    }
}

/// Writes a file that a launch needs, and gives its path. It may be run.
fn write_for_launch(dir: &Path, name: &str, content: &str) -> Result<String, Failure> {
    let path = dir.join(name);
    let is_current = fs::read(&path).is_ok_and(|old| old == content.as_bytes());
    let written = if is_current {
        Ok(())
    } else {
        crate::rules::put(&path, content.as_bytes(), true).map(drop)
    };
    written.map(|()| path.display().to_string()).map_err(|cause| cannot_prepare(&path, cause))
}

fn cannot_prepare(path: &Path, cause: io::Error) -> Failure {
    Failure::new(
        Cause::Refused,
        format!("cannot write the agent's rules to {}: {cause}", path.display()),
    )
}

/// Another process that has `file` open.
fn reader_of(file: &Path) -> Option<i32> {
    let readers = crate::platform::using(&file.canonicalize().ok()?);
    readers.iter().map(|process| process.pid).find(|pid| *pid != std::process::id() as i32)
}

/// The processes with this name that work in `folder` and belong to no chat.
fn outside_tote(name: &str, folder: &Path) -> Vec<i32> {
    let there = crate::platform::using(folder);
    let ours = crate::platform::carrying(&format!("{}=", crate::tree::MARKER_VARIABLE), &there);
    // On macOS a Node program keeps the name `node`, and the title that it takes is its command
    // line.
    let has_title = |pid| crate::platform::command_line(pid).trim() == name;
    let named = there.iter().filter(|process| {
        process.name == name || (process.name == "node" && has_title(process.pid))
    });
    named.map(|process| process.pid).filter(|pid| !ours.contains(pid)).collect()
}

/// With the id that ends its name, for agents whose ids are UUIDs.
fn with_session(file: PathBuf) -> Option<(SessionId, PathBuf)> {
    let name = file.file_stem()?.to_str()?;
    Some((name.get(name.len().checked_sub(36)?..)?.parse().ok()?, file))
}

/// Where Node's `os.tmpdir()` is.
fn temporary_folder(env: &Env) -> PathBuf {
    env.get("TMPDIR").map_or("/tmp", |path| path.trim_end_matches('/')).into()
}

/// The entries of `dir`; none if it is missing.
pub(crate) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn newest(paths: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    paths
        .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
        .max()
        .map(|(_, path)| path)
}

fn keys(object: &serde_json::Value) -> Vec<String> {
    object.as_object().into_iter().flat_map(|object| object.keys().cloned()).collect()
}

fn text(value: &serde_json::Value) -> Option<String> {
    value.as_str().map(String::from)
}
