//! Reading the rules where the person keeps them. Each agent's profile says where that is.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use serde_json::Value;
use tote_core::Host;
use tote_core::chat::{Cause, Failure};
use tote_core::scene::some_of;

use super::secrets::Secrets;
use super::{File, Limit, Need, Role, Rules, TOOLS, digests, fields, files, read_settings, take};
use crate::env::{self, Env};
use crate::{Agent, Stamps};

pub(super) const MAX_FILES: usize = 20_000;
pub(super) const MAX_BYTES: u64 = 256 << 20;
/// As deep as Claude Code follows `@FILE`.
const MAX_IMPORT_DEPTH: usize = 5;

/// The folder that goes with the chat.
pub struct Travelling {
    pub root: PathBuf,
    /// Patterns for the ignored files that go all the same.
    pub included: Vec<String>,
}

/// The rules, and what they were read from.
pub struct Gathered {
    pub rules: Rules,
    read_from: Stamps,
}

impl Gathered {
    /// Far cheaper than gathering them again.
    pub fn is_current(&self) -> bool {
        self.read_from.are_current()
    }
}

pub(crate) struct Gathering<'a> {
    pub agent: &'a Agent,
    pub env: &'a Env,
    pub cwd: &'a Path,
    pub host: Host,
    pub rules: Rules,
    pub(super) secrets: Secrets,
    /// The names of the variables that its settings set.
    pub(super) variables: BTreeSet<String>,
    /// None if the files stay.
    folder: Option<&'a Travelling>,
    read_from: Stamps,
    files: BTreeMap<PathBuf, File>,
    passed_over: BTreeSet<PathBuf>,
}

impl Agent {
    /// `flags` are those that its UI was started with. Fails if something that restricts cannot
    /// leave.
    pub fn gather_rules(
        &self,
        env: &Env,
        cwd: &Path,
        folder: Option<&Travelling>,
        host: Host,
        flags: &[String],
    ) -> Result<Gathered, Failure> {
        let root = folder.map(|folder| folder.root.as_path());
        let rules = Rules {
            agent: self.name.to_string(),
            home: env::home(env),
            root: root.unwrap_or(cwd).into(),
            within: root.and_then(|root| cwd.strip_prefix(root).ok()).unwrap_or("".as_ref()).into(),
            flags: if host == Host::Terminal { self.lasting_arguments(flags) } else { Vec::new() },
            mode: self.profile_of_its_kind().named_mode(env, cwd, host),
            ..Rules::default()
        };
        let mut gathering = Gathering {
            agent: self,
            env,
            cwd,
            host,
            rules,
            secrets: Secrets::of(env),
            variables: BTreeSet::new(),
            folder,
            read_from: Stamps::default(),
            files: BTreeMap::new(),
            passed_over: BTreeSet::new(),
        };
        self.profile_of_its_kind().gather_rules(&mut gathering)?;
        gathering.add_instructions();
        gathering.finish()
    }
}

impl Gathering<'_> {
    pub(crate) fn watch(&mut self, path: &Path) {
        self.read_from.note(path);
    }

    /// Null if there is no such file.
    pub(crate) fn read(&mut self, path: &Path) -> Result<Value, Failure> {
        self.watch(path);
        read_settings(path).map_err(|problem| {
            let problem = format!("the rules in {} cannot be read: {problem}", self.shown(path));
            Failure::new(Cause::Refused, problem).hint("mend that file")
        })
    }

    /// The entries of a folder, by name.
    pub(crate) fn children(&mut self, folder: &Path) -> Vec<PathBuf> {
        self.watch(folder);
        let mut all: Vec<PathBuf> = crate::profile::children(folder).collect();
        all.sort();
        all
    }

    /// The chat's folder and those above it in the folder that travels, from the top.
    pub(crate) fn project_folders(&self) -> Vec<PathBuf> {
        let inside = self.cwd.ancestors().take_while(|folder| folder.starts_with(&self.rules.root));
        inside.map(PathBuf::from).collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// Whether it goes along with the folder.
    pub(crate) fn travels(&self, path: &Path) -> bool {
        let Some(folder) = self.folder.filter(|folder| path.starts_with(&folder.root)) else {
            return false;
        };
        let is_included = || {
            let patterns = folder.included.iter().map(|pattern| format!("--exclude={pattern}"));
            let mut git = self.git();
            git.args(["--literal-pathspecs", "ls-files", "--others", "--ignored"]).args(patterns);
            git.arg("--").arg(path).output().is_ok_and(|listed| !listed.stdout.is_empty())
        };
        !self.is_ignored(path) || (!folder.included.is_empty() && path.is_file() && is_included())
    }

    pub(super) fn is_ignored(&self, path: &Path) -> bool {
        let ask = || self.git().args(["check-ignore", "--quiet"]).arg(path).status();
        path.starts_with(&self.rules.root) && ask().is_ok_and(|ignored| ignored.success())
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.rules.root).env_clear().envs(self.env);
        git.stdin(Stdio::null()).stderr(Stdio::null());
        git
    }

    pub(crate) fn shown(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.rules.home);
        inside.map_or(path.into(), |rest| Path::new("~").join(rest)).display().to_string()
    }

    pub(crate) fn stays(&mut self, words: String) {
        if !self.rules.stays.contains(&words) {
            self.rules.stays.push(words);
        }
    }

    pub(crate) fn holds_a_secret(&self, text: &str) -> bool {
        self.secrets.are_in_line(text)
    }

    pub(crate) fn cannot_leave(&self, what: &str) -> Failure {
        let problem = format!(
            "{what} may hold a key, so it cannot leave this machine, and the chat does not go \
             without it"
        );
        Failure::new(Cause::Refused, problem)
            .hint("have it read the key from a variable, and set that on both machines")
    }

    /// A table of variables in a settings file. Their values stay.
    pub(crate) fn leave_variables(&mut self, table: &Value, file: &Path) {
        let mut names = Vec::new();
        for (name, value) in fields(table) {
            self.secrets.learn(name, value.as_str().unwrap_or_default());
            names.push(name.clone());
        }
        if !names.is_empty() {
            self.stays(format!(
                "these variables of {} stay: {}",
                self.shown(file),
                some_of(&names)
            ));
        }
        self.variables.extend(names);
    }

    /// Removes and names a setting that holds a key, or says how to get one.
    pub(crate) fn leave_setting(&mut self, settings: &mut Value, key: &str, file: &Path) {
        if !take(settings, key).is_null() {
            self.stays(format!("the setting {key} of {} stays", self.shown(file)));
        }
    }

    pub(crate) fn require(&mut self, title: String, need: Need) {
        self.rules.limits.push(Limit { title, needs: vec![need] });
    }

    /// For limits that the agent takes only from its own `file`.
    pub(crate) fn require_setting(&mut self, file: &Path, pointer: &str) -> Result<(), Failure> {
        let digests = digests(self.read(file)?.pointer(pointer).unwrap_or(&Value::Null));
        if !digests.is_empty() {
            let title = format!("your setting {}", pointer[1..].replace('/', "."));
            let file = file.to_string_lossy().into();
            self.require(title, Need::Setting { file, pointer: pointer.into(), digests });
        }
        Ok(())
    }

    /// Takes every use of these flags out of those that travel, and gives their values.
    pub(crate) fn take_flag(&mut self, names: &[&str]) -> Vec<String> {
        let flags = &mut self.rules.flags;
        self.agent.ui().map(|ui| ui.traits().take_values(flags, names)).unwrap_or_default()
    }

    /// A path as a flag or a setting has it.
    pub(crate) fn path(&self, given: &str) -> PathBuf {
        let path = self.cwd.join(env::expand(given, self.env));
        let is_plain = !path.iter().any(|part| part == "..");
        if is_plain { path.components().collect() } else { path.canonicalize().unwrap_or(path) }
    }

    pub(crate) fn add_folder(&mut self, given: &str) {
        let folder = self.path(given);
        if !self.rules.folders.contains(&folder) {
            if !folder.starts_with(&self.rules.root) {
                self.stays(format!(
                    "the working folder {} stays, with its changes",
                    self.shown(&folder)
                ));
            }
            self.rules.folders.push(folder);
        }
    }

    /// Sends a file or a folder along, and gives its path there. None if no file of it may go.
    pub(crate) fn carry(&mut self, path: &Path) -> Option<String> {
        let found = self.list(path);
        let has_any = !found.is_empty();
        for file in found {
            self.add_file(file, Role::Tool(Vec::new()));
        }
        has_any.then(|| format!("{TOOLS}{}", path.display()))
    }

    /// The path of a plugin, an extension or a file of rules on the other machine.
    pub(crate) fn carry_limit(&mut self, path: &Path) -> Result<String, Failure> {
        if self.travels(path) {
            return Ok(path.to_string_lossy().into());
        }
        let place = self.carry(path);
        let is_code = |left: &&PathBuf| {
            let name = crate::profile::file_name(left);
            left.starts_with(path)
                && super::secrets::is_source(left)
                && !name.starts_with('.')
                && !name.ends_with(".md")
        };
        let lacking = self.passed_over.iter().find(is_code).map_or(path, PathBuf::as_path);
        place.filter(|_| lacking == path).ok_or_else(|| self.cannot_leave(&self.shown(lacking)))
    }

    pub(super) fn set_edits(&mut self, path: &Path, edits: Vec<(String, String)>) {
        if let Some(File { role: Role::Tool(old), .. }) = self.files.get_mut(path) {
            *old = edits;
        }
    }

    fn list(&mut self, path: &Path) -> Vec<PathBuf> {
        self.watch(path);
        let listing = files::list(path, &self.rules.home, &self.secrets);
        let all = listing.folders.iter().chain(&listing.files).chain(&listing.passed_over);
        for path in all {
            self.watch(path);
        }
        self.passed_over.extend(listing.passed_over);
        listing.files
    }

    fn add_file(&mut self, path: PathBuf, role: Role) {
        let Ok(about) = path.metadata() else { return };
        let file = File {
            path: path.clone(),
            length: about.len(),
            modified: modified(&about),
            is_executable: about.permissions().mode() & 0o100 != 0,
            role,
        };
        let known = self.files.entry(path).or_insert(file.clone());
        // A skill's script may be a hook as well, and every instruction is among the tools.
        if matches!(file.role, Role::Instruction(_)) {
            known.role = file.role;
        }
    }

    fn add_instructions(&mut self) {
        let basics = self.agent.basics();
        for name in basics.personal {
            let place = self.agent.personal_path(self.env, name.as_ref());
            for file in self.list(&place) {
                let inside = file.strip_prefix(&place).unwrap_or(&file);
                let name = Path::new(name).join(inside).components().collect();
                self.add_instruction(
                    file.clone(),
                    name,
                    if file == place { 0 } else { MAX_IMPORT_DEPTH },
                );
            }
        }
        let root = self.rules.root.clone();
        let home = self.rules.home.clone();
        for folder in root.ancestors().skip(1) {
            for name in basics.read_above {
                let place = folder.join(name);
                let name = place.strip_prefix(&home).unwrap_or(&place).to_owned();
                if !basics.personal.iter().any(|own| name == Path::new(own))
                    && !self.list(&place).is_empty()
                {
                    self.add_instruction(place, name, 0);
                }
            }
        }
    }

    /// With the Markdown files in the home folder that it pulls in by `@FILE`.
    fn add_instruction(&mut self, file: PathBuf, name: PathBuf, depth: usize) {
        self.add_file(file.clone(), Role::Instruction(name));
        if depth >= MAX_IMPORT_DEPTH {
            return;
        }
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        let imports = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
        for given in imports.filter(|given| given.ends_with(".md")) {
            let import = self.path(
                &file.with_file_name("").join(env::expand(given, self.env)).to_string_lossy(),
            );
            let name = self.agent.personal_name(self.env, &import);
            let is_new = !self.files.contains_key(&import) && !import.starts_with(&self.rules.root);
            if let Some(name) = name.filter(|_| is_new && !self.list(&import).is_empty()) {
                self.add_instruction(import, name, depth + 1);
            }
        }
    }

    fn finish(mut self) -> Result<Gathered, Failure> {
        if let Some(flag) = self.rules.flags.iter().find(|flag| self.secrets.are_in_file(flag)) {
            let at = self.rules.flags.iter().position(|other| other == flag).unwrap_or_default();
            return Err(self.cannot_leave(&format!("word {} of the agent's flags", at + 1)));
        }
        if self.secrets.are_in_file(&self.rules.settings.to_string()) {
            return Err(self.cannot_leave("a rule in the agent's settings"));
        }
        let names: Vec<String> = self.passed_over.iter().map(|path| self.shown(path)).collect();
        if !names.is_empty() {
            self.stays(format!("these stay, as too large or possibly secret: {}", some_of(&names)));
        }
        let bytes: u64 = self.files.values().map(|file| file.length).sum();
        if self.files.len() > MAX_FILES || bytes > MAX_BYTES {
            let problem = format!(
                "the agent's instructions, plugins and hooks take {} files and {} MiB, and at \
                 most {MAX_FILES} and {} MiB travel",
                self.files.len(),
                bytes >> 20,
                MAX_BYTES >> 20
            );
            return Err(Failure::new(Cause::Refused, problem).hint("remove or disable the largest"));
        }
        let rules = Rules { files: self.files.into_values().collect(), ..self.rules };
        Ok(Gathered { rules, read_from: self.read_from })
    }
}

pub(super) fn modified(about: &std::fs::Metadata) -> u64 {
    let since = about.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since.unwrap_or_default().as_millis() as u64
}
