//! Following a command through its scripts: which files go with it, and what it needs besides.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::secrets::{is_key_file, is_secret_place, is_source};
use super::shell::{self, Place};
use super::{Gathering, Need, neighbours};
use crate::profile::file_name;
use crate::{Agent, env};

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];
/// A script beside one of these needs its whole project.
const PROJECT_FILES: [&str; 3] = ["package.json", "pyproject.toml", "deno.json"];

/// What a command takes to run elsewhere.
#[derive(Default)]
pub(super) struct Findings {
    pub needs: Vec<Need>,
    scripts: Vec<PathBuf>,
    /// A script that may hold a key.
    pub stuck: Option<PathBuf>,
    pub carries: bool,
}

impl Findings {
    pub(super) fn need(&mut self, need: Need) {
        if !self.needs.contains(&need) {
            self.needs.push(need);
        }
    }
}

impl Gathering<'_> {
    /// Gives each word that has to change, and what it becomes.
    pub(super) fn follow_text(
        &mut self,
        text: &str,
        is_shell: bool,
        found: &mut Findings,
    ) -> Vec<(String, String)> {
        let used = self.variables.iter().filter(|name| text.contains(*name));
        for name in used {
            found.need(Need::Variable(name.clone()));
        }
        let mut edits = Vec::new();
        for word in shell::words(text) {
            let place =
                if is_shell || word.place == Place::Output { word.place } else { Place::Argument };
            if let Some(new) = self.follow_word(&word.text, place, found) {
                edits.push((word.written.to_owned(), crate::quoted(new)));
            }
        }
        edits
    }

    /// Gives the word as it must be on the other machine, if that differs.
    pub(super) fn follow_word(
        &mut self,
        word: &str,
        place: Place,
        found: &mut Findings,
    ) -> Option<String> {
        if !word.contains('/') {
            if place == Place::Command && env::find(word, self.env).is_some() {
                found.need(Need::Program(word.into()));
            }
            return None;
        }
        let path = self.path(&self.expanded(word));
        let is_personal = path.starts_with(&self.rules.home)
            || path.starts_with(&self.rules.root)
            || path.starts_with(self.agent.store(self.env));
        if !is_needed(&path, place) {
            return None;
        } else if is_personal && self.travels(&path) {
            self.follow_script(&path, found);
        } else if self.stays_as_ignored(&path) {
            self.need_ignored(&path, found);
        } else if is_personal && self.may_carry(&path) {
            return self.carry_script(&path, found);
        } else if place == Place::Command
            && env::find(file_name(&path), self.env).as_ref() == Some(&path)
        {
            // Homebrew's programs are elsewhere on Linux.
            found.need(Need::Program(file_name(&path).into()));
            return Some(file_name(&path).into());
        } else if is_personal || place == Place::Command {
            found.need(Need::Path(path.to_string_lossy().into()));
        }
        None
    }

    /// IGNORED-STAYS. The agents' own folders in a project are often ignored whole, and hold rules.
    fn stays_as_ignored(&self, path: &Path) -> bool {
        let inside = path.strip_prefix(&self.rules.root).unwrap_or(path);
        let is_an_agents =
            Agent::project_settings().any(|name| inside.iter().any(|part| part == name));
        !is_an_agents && !path.starts_with(self.agent.store(self.env)) && self.is_ignored(path)
    }

    fn need_ignored(&self, path: &Path, found: &mut Findings) {
        let inside = path.strip_prefix(&self.rules.root).unwrap_or(path);
        let pattern = inside.to_string_lossy().into();
        found.need(Need::Ignored { path: path.to_string_lossy().into(), pattern });
    }

    /// With the variables that begin a path.
    fn expanded(&self, word: &str) -> String {
        let (first, rest) = word.split_once('/').unwrap_or((word, ""));
        let value = match variable_in(first) {
            Some(name) if name.ends_with("_PROJECT_DIR") => self.cwd.to_str(),
            Some(name) => self.env.get(name).map(String::as_str),
            None => None,
        };
        value.map_or(word.into(), |value| format!("{value}/{rest}"))
    }

    /// A script that stands alone, or what lies in the agent's store besides its settings and
    /// logins.
    fn may_carry(&self, path: &Path) -> bool {
        let store = self.agent.store(self.env);
        let folder = path.with_file_name("");
        let is_a_script = is_source(path) || first_line(path).starts_with("#!");
        let is_hidden = file_name(path).starts_with('.');
        let is_installed =
            path.canonicalize().is_ok_and(|real| real.iter().any(|part| part == "node_modules"));
        let is_part_of_more = || {
            let near = folder
                .ancestors()
                .take(2)
                .filter(|near| *near != self.rules.home && *near != self.rules.root);
            near.flat_map(|near| PROJECT_FILES.map(|name| near.join(name)))
                .any(|file| file.exists())
        };
        match folder.strip_prefix(&store) {
            Ok(inside)
                if inside.iter().next().is_some_and(|top| top == "hooks" || top == "scripts") =>
            {
                true
            }
            Ok(_) => is_a_script || path.extension().is_some_and(|end| end == "txt"),
            Err(_) => is_a_script && !is_hidden && !is_installed && !is_part_of_more(),
        }
    }

    fn carry_script(&mut self, path: &Path, found: &mut Findings) -> Option<String> {
        // Its neighbours are what it reads by a relative path.
        if let Some(folder) = path.ancestors().find(|folder| file_name(folder) == "hooks") {
            self.carry(folder);
        }
        let place = self.carry(path);
        found.carries = true;
        match &place {
            Some(_) => self.follow_script(path, found),
            None => found.stuck = Some(path.into()),
        }
        place
    }

    fn follow_script(&mut self, path: &Path, found: &mut Findings) {
        if found.scripts.iter().any(|known| known == path) {
            return;
        }
        found.scripts.push(path.into());
        self.watch(path);
        let first = first_line(path);
        let mut words = first.strip_prefix("#!").unwrap_or_default().split_whitespace();
        let interpreter = words.find(|word| !word.ends_with("/env") && !word.starts_with('-'));
        if let Some(program) = interpreter {
            found.need(Need::Program(program.into()));
        }
        if interpreter.is_some() || is_source(path) {
            let kind =
                interpreter.map_or(path.extension(), |program| Path::new(program).file_name());
            let is_shell = kind.is_some_and(|kind| SHELLS.iter().any(|shell| kind == *shell));
            let text = std::fs::read_to_string(path).unwrap_or_default();
            let edits = self.follow_text(&text, is_shell, found);
            self.set_edits(path, edits);
            for (neighbour, place) in neighbours::named_by(path, &text, is_shell) {
                if is_needed(&neighbour, place) {
                    self.follow_neighbour(path, &neighbour, place, found);
                }
            }
        }
    }

    /// It has to be beside the script, whether that goes with the folder or as a copy.
    fn follow_neighbour(&mut self, script: &Path, file: &Path, place: Place, found: &mut Findings) {
        if self.travels(script) {
            match self.travels(file) {
                true => self.follow_script(file, found),
                false if self.is_ignored(file) => self.need_ignored(file, found),
                false => found.need(Need::Path(file.to_string_lossy().into())),
            }
            return;
        }
        if !self.is_private(file, script) {
            self.carry_script(file, found);
        } else if place == Place::Argument {
            let [file, script] = [file, script].map(|path| self.shown(path));
            self.stays(format!("{file} stays, so if {script} reads it, that may let more pass"));
        } else {
            found.stuck = Some(file.into());
        }
    }

    /// Whether a script's neighbour must stay, whatever it holds.
    fn is_private(&self, file: &Path, script: &Path) -> bool {
        let shared = script.ancestors().find(|folder| file.starts_with(folder)).unwrap_or(script);
        let way_to_it = file.strip_prefix(shared).unwrap_or(file);
        let is_the_agents_settings = file.starts_with(self.agent.store(self.env))
            && !self.may_carry(file)
            && ["settings", "config"].iter().any(|name| file_name(file).starts_with(name));
        way_to_it.iter().any(|part| is_secret_place(&part.to_string_lossy()))
            || is_the_agents_settings
            || (self.stays_as_ignored(file) && !self.travels(file))
    }
}

/// A guard names the files with keys that it protects, and does not need them.
fn is_needed(path: &Path, place: Place) -> bool {
    let is_a_log = path.extension().is_some_and(|end| end == "log" || end == "jsonl");
    let is_used = match place {
        Place::Command | Place::Input => true,
        Place::Argument => !is_key_file(file_name(path)),
        Place::Text | Place::Output => false,
    };
    is_used && !is_a_log && path.is_file()
}

fn first_line(path: &Path) -> String {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    String::from_utf8_lossy(&start).lines().next().unwrap_or_default().into()
}

/// The name in `$NAME`, `${NAME}` or OpenCode's `{env:NAME}`, if that is all of `text`.
pub(super) fn variable_in(text: &str) -> Option<&str> {
    let braced = || text.strip_prefix("${").or(text.strip_prefix("{env:"))?.strip_suffix('}');
    let name = braced().or(text.strip_prefix('$'))?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}
