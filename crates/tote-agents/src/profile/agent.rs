//! An agent as the rest of tote knows it: its profile, with the user's config on top.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tote_core::chat::{Cause, Failure};
use tote_core::{Host, Name};

use super::{Basics, Custom, Place, Profile, Words, claude, codex, cursor, gemini, opencode, pi};
use crate::env::{self, Env};
use crate::terminal::Ui;

/// A built-in agent with the user's changes, or one that the config defines.
#[derive(Clone)]
pub struct Agent {
    pub name: Name,
    pub(super) built_in: Option<Arc<dyn Profile>>,
    pub(super) ui: Option<Arc<dyn Ui>>,
    pub(super) custom: Arc<Custom>,
}

impl Agent {
    pub const BUILT_IN: [&str; 6] = ["claude", "codex", "pi", "cursor", "gemini", "opencode"];

    pub fn find(name: &Name, custom: Option<&Custom>) -> Option<Agent> {
        let built_in: Option<Arc<dyn Profile>> = match name.as_str() {
            "claude" => Some(Arc::new(claude::Claude)),
            "codex" => Some(Arc::new(codex::Codex)),
            "pi" => Some(Arc::new(pi::Pi)),
            "cursor" => Some(Arc::new(cursor::Cursor)),
            "gemini" => Some(Arc::new(gemini::Gemini)),
            "opencode" => Some(Arc::new(opencode::OpenCode)),
            _ => None,
        };
        let ui: Option<Arc<dyn Ui>> = match name.as_str() {
            "claude" => Some(Arc::new(claude::Claude)),
            "codex" => Some(Arc::new(codex::Codex)),
            "pi" => Some(Arc::new(pi::Pi)),
            "cursor" => Some(Arc::new(cursor::Cursor)),
            _ => None,
        };
        let custom = Arc::new(custom.cloned().unwrap_or_default());
        (built_in.is_some() || !custom.command.is_empty()).then(|| Agent {
            name: name.clone(),
            built_in,
            ui,
            custom,
        })
    }

    pub fn built_in() -> impl Iterator<Item = Agent> {
        Agent::BUILT_IN.iter().filter_map(|name| Agent::find(&name.parse().ok()?, None))
    }

    pub fn subagent_worktrees(&self) -> &'static [&'static str] {
        self.profile_of_its_kind().subagent_worktrees()
    }

    pub(crate) fn profile(&self) -> &dyn Profile {
        match &self.built_in {
            Some(profile) if self.custom.session_files.is_empty() => &**profile,
            _ => &*self.custom,
        }
    }

    /// Whatever the config says about where its sessions are.
    pub(crate) fn profile_of_its_kind(&self) -> &dyn Profile {
        self.built_in.as_deref().unwrap_or(&*self.custom)
    }

    pub(crate) fn basics(&self) -> Basics {
        self.profile_of_its_kind().basics()
    }

    /// What npm installs for it.
    pub fn packages(&self, with_ui: bool) -> Vec<&'static str> {
        let ui = self
            .ui()
            .and_then(|ui| ui.traits().package)
            .filter(|package| with_ui && !self.basics().packages.contains(package));
        self.basics().packages.iter().copied().chain(ui).collect()
    }

    /// `base` with this agent's own settings on top.
    pub fn env(&self, mut base: Env) -> Env {
        base.extend(self.custom.env.clone());
        base
    }

    /// Whether it is installed, and has made its folder in the user's home.
    pub fn is_in_use(&self, env: &Env) -> bool {
        let program = self.basics().sign_in.first();
        program.is_some_and(|program| env::find(program, env).is_some()) && self.store(env).exists()
    }

    pub fn store(&self, env: &Env) -> PathBuf {
        self.profile_of_its_kind().store(env)
    }

    /// `name` is a path from a home folder in which the store is in its usual place.
    pub(crate) fn personal_path(&self, env: &Env, name: &Path) -> PathBuf {
        match name.strip_prefix(self.basics().store) {
            Ok(inside) => self.store(env).join(inside),
            Err(_) => env::home(env).join(name),
        }
    }

    /// The reverse of [`Agent::personal_path`].
    pub(crate) fn personal_name(&self, env: &Env, path: &Path) -> Option<PathBuf> {
        let in_store = path.strip_prefix(self.store(env)).ok();
        let in_store = in_store.map(|inside| Path::new(self.basics().store).join(inside));
        in_store.or_else(|| Some(path.strip_prefix(env::home(env)).ok()?.into()))
    }

    /// One list of every built-in agent's, joined.
    fn of_all(list: fn(&Basics) -> Words) -> impl Iterator<Item = &'static str> {
        Agent::built_in().flat_map(move |agent| list(&agent.basics()).iter().copied())
    }

    pub fn store_variables() -> impl Iterator<Item = &'static str> {
        Agent::of_all(|basics| basics.store_variables)
    }

    pub(crate) fn session_markers() -> impl Iterator<Item = &'static str> {
        Agent::of_all(|basics| basics.session_markers)
    }

    pub fn install_scripts() -> impl Iterator<Item = &'static str> {
        Agent::of_all(|basics| basics.install_scripts)
    }

    /// The names of the files and folders that agents read in a project as they start.
    pub fn project_settings() -> impl Iterator<Item = &'static str> {
        Agent::of_all(|basics| basics.in_project)
    }

    /// Whether this path in a project, in lower case, says what some agent runs or allows unasked.
    pub fn runs_unasked(path: &str) -> bool {
        static STARTS: LazyLock<Vec<&str>> =
            LazyLock::new(|| Agent::of_all(|basics| basics.runs_unasked).collect());
        let mut endings = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
        // Such a folder itself changes only by becoming a symlink, which may lead to any settings.
        let matches = |ending: &str, start: &str| {
            ending.starts_with(start)
                || start.split_once('/').is_some_and(|(folder, _)| folder == ending)
        };
        endings.any(|ending| STARTS.iter().any(|start| matches(ending, start)))
    }

    pub fn account(&self, env: &Env) -> Option<String> {
        self.profile_of_its_kind().account(env)
    }

    pub fn sign_in_command(&self) -> &'static [&'static str] {
        self.basics().sign_in
    }

    /// The user's instructions, skills and project memory: each file or folder, with its path from
    /// a home folder at `far_home`.
    pub fn personal_files(&self, env: &Env, far_home: &Path) -> Vec<(PathBuf, PathBuf)> {
        let names = self.basics().personal.iter().map(PathBuf::from);
        let listed = names.map(|name| (self.personal_path(env, &name), name));
        listed.chain(self.profile_of_its_kind().memories(&env::home(env), far_home)).collect()
    }

    pub fn mcp_servers(&self, env: &Env, cwd: &Path) -> Vec<String> {
        self.profile_of_its_kind().mcp_servers(env, cwd)
    }

    pub fn counts_tokens(&self) -> bool {
        self.basics().counts_tokens
    }

    pub fn knows_prices(&self) -> bool {
        self.basics().knows_prices
    }

    pub fn starts_early(&self) -> bool {
        self.basics().starts_early
    }

    /// Whether its session can be put in place before its folder is.
    pub fn takes_session_early(&self) -> bool {
        self.profile().is_verbatim()
            && self.custom.session_files.iter().all(|pattern| pattern.starts_with(['~', '/']))
    }

    pub fn is_verified(&self) -> bool {
        self.built_in.is_none() || !self.basics().tested.is_empty()
    }

    pub fn hosts(&self) -> Vec<Host> {
        [Host::Acp].into_iter().chain(self.ui.as_ref().map(|_| Host::Terminal)).collect()
    }

    /// Fails, with what to do, if a program that this host needs is missing.
    pub fn check_programs(&self, host: Host, env: &Env) -> Result<(), Failure> {
        match host {
            Host::Acp => self.acp_program(env).map(drop),
            Host::Terminal => {
                self.ui_program(env)?;
                self.locate("tmux", env, "install tmux with your package manager")?;
                let no_hooks = || {
                    Failure::new(
                        Cause::Refused,
                        format!("{} lacks the hooks that tote follows its turns by", self.name),
                    )
                };
                self.require_ui()?.has_hooks(env).then_some(()).ok_or_else(|| {
                    no_hooks().hint(format!(
                        "`tote agent install {}` adds them to its settings",
                        self.name
                    ))
                })
            }
        }
    }

    pub(crate) fn acp_program(&self, env: &Env) -> Result<(PathBuf, Vec<String>), Failure> {
        let basics = self.basics();
        let mut command = match self.custom.command.is_empty() {
            true => basics.acp.iter().map(|word| (*word).to_owned()).collect(),
            false => self.custom.command.clone(),
        };
        let install = match (self.custom.command.is_empty(), basics.packages) {
            (false, _) => "install it, or correct its `command` in config.toml".into(),
            (true, []) => self.ui_install_hint(),
            (true, packages) => format!(
                "run `tote agent install {}`, or `npm install -g {}`",
                self.name,
                packages.join(" ")
            ),
        };
        let program = self.locate(&command.remove(0), env, &install)?;
        Ok((program, command))
    }

    pub(super) fn locate(
        &self,
        program: &str,
        env: &Env,
        install: &str,
    ) -> Result<PathBuf, Failure> {
        env::find(program, env).ok_or_else(|| {
            Failure::new(
                Cause::Refused,
                format!("{} needs the program `{program}`, which is not on the PATH", self.name),
            )
            .hint(install)
        })
    }

    pub(crate) fn login_hint(&self) -> &'static str {
        self.basics().login
    }

    pub(crate) fn refuses_unknown_sessions(&self) -> bool {
        self.built_in.is_some() && self.custom.command.is_empty()
    }

    pub fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        self.profile().session_files(place)
    }

    /// Whether `name` is a file of this session, and so may be written.
    pub fn accepts_session_file(&self, place: Place, name: &str) -> bool {
        self.profile().session_path(place, name).is_some()
    }

    /// `text` as the agent is to get it.
    pub(crate) fn marked(&self, text: String) -> String {
        let is_ours = text.starts_with("[tote] ");
        if is_ours { format!("{}{text}", self.profile_of_its_kind().aside_mark()) } else { text }
    }
}
