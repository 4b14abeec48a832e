//! Hooks and MCP servers: the scripts that go with them, and what the other machine must have.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tote_core::chat::Failure;

use super::apply::respelled;
use super::secrets::is_source;
use super::shell::{self, Place};
use super::{Gathering, Hook, Limit, McpServer, Need, fields, items, strings};
use crate::env;
use crate::profile::file_name;
use crate::signal::{cut, string};

/// The events at which a hook can forbid a tool call.
const RESTRICTING_EVENTS: [&str; 2] = ["PreToolUse", "PermissionRequest"];
const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];
/// A script beside one of these needs its whole project.
const PROJECT_FILES: [&str; 3] = ["package.json", "pyproject.toml", "deno.json"];
const MAX_TITLE_CHARS: usize = 80;

/// What a command takes to run elsewhere.
#[derive(Default)]
struct Findings {
    needs: Vec<Need>,
    scripts: Vec<PathBuf>,
    /// A script that may hold a key.
    stuck: Option<PathBuf>,
    carries: bool,
}

impl Findings {
    fn need(&mut self, need: Need) {
        if !self.needs.contains(&need) {
            self.needs.push(need);
        }
    }
}

impl Gathering<'_> {
    /// A table of hooks by event. Those of a file that travels with the folder are there already,
    /// unless they run a script that is not.
    pub(crate) fn add_hooks(&mut self, table: &Value, file_travels: bool) -> Result<(), Failure> {
        for (event, groups) in fields(table) {
            for group in items(groups) {
                for handler in items(&group["hooks"]) {
                    let mut group = group.clone();
                    group["hooks"] = json!([handler]);
                    self.add_hook(event, group, file_travels)?;
                }
            }
        }
        Ok(())
    }

    fn add_hook(
        &mut self,
        event: &str,
        mut group: Value,
        file_travels: bool,
    ) -> Result<(), Failure> {
        let handler = &mut group["hooks"][0];
        let mut found = Findings::default();
        let restricts = RESTRICTING_EVENTS.contains(&event);
        let words = ["command", "url", "prompt"].iter().find_map(|key| handler[key].as_str());
        let mut title =
            format!("your {event} hook `{}`", cut(words.unwrap_or_default(), MAX_TITLE_CHARS));
        let lines = [&handler["command"], &handler["url"], &handler["args"], &handler["headers"]];
        let is_secret = lines.iter().any(|line| self.holds_a_secret(&line.to_string()));
        if is_secret {
            title = format!("one of your {event} hooks");
        } else if handler["args"].is_array() {
            self.follow_program(handler, &mut found);
        } else if let Some(command) = handler["command"].as_str() {
            let edits = self.follow_text(command, true, &mut found);
            handler["command"] = respelled(command, &edits).into();
        }
        if let Some(script) = &found.stuck {
            title = format!("{}, which {title} runs,", self.shown(script));
        }
        if (is_secret && !file_travels) || found.stuck.is_some() {
            if restricts {
                return Err(self.cannot_leave(&title));
            }
            self.stays(format!("{title} stays, since it may hold a key"));
            return Ok(());
        }
        if restricts {
            let needs = std::mem::take(&mut found.needs);
            self.rules.limits.push(Limit { title: title.clone(), needs });
        }
        if !file_travels || found.carries {
            self.rules.hooks.push(Hook { event: event.into(), group, title, needs: found.needs });
        }
        Ok(())
    }

    /// What a plugin's own hooks need.
    pub(crate) fn require_for_hooks_of(
        &mut self,
        plugin: &Path,
        table: &Value,
        root_variable: &str,
    ) {
        let groups = RESTRICTING_EVENTS.iter().flat_map(|event| items(&table[event]));
        for handler in groups.flat_map(|group| items(&group["hooks"])) {
            let command =
                string(&handler["command"]).replace(root_variable, &plugin.to_string_lossy());
            let mut found = Findings::default();
            self.follow_text(&command, true, &mut found);
            let title = format!("a hook of your plugin {}", self.shown(plugin));
            self.rules.limits.push(Limit { title, needs: found.needs });
        }
    }

    /// A table of servers by name. A later one takes the place of an earlier one.
    pub(crate) fn add_mcp_servers(&mut self, table: &Value) {
        for (name, definition) in fields(table) {
            self.rules.mcp_servers.retain(|server| server.name != *name);
            if definition["enabled"] == false || !definition.is_object() {
                continue;
            }
            let mut definition = definition.clone();
            let mut found = Findings::default();
            let is_secret = self.follow_values(&definition, &mut found);
            if !is_secret {
                self.follow_program(&mut definition, &mut found);
            }
            if is_secret || found.stuck.is_some() || is_on_loopback(&definition["url"]) {
                definition = Value::Null;
            }
            self.rules.mcp_servers.push(McpServer {
                name: name.clone(),
                definition,
                needs: found.needs,
            });
        }
    }

    /// For an agent that cannot be given a server for one chat.
    pub(crate) fn leave_mcp_servers(&mut self, table: &Value) {
        let left = fields(table).map(|(name, _)| McpServer {
            name: name.clone(),
            definition: Value::Null,
            needs: Vec::new(),
        });
        self.rules.mcp_servers.extend(left);
    }

    /// Whether a server's definition has a value that must stay.
    fn follow_values(&mut self, definition: &Value, found: &mut Findings) -> bool {
        let tables = ["env", "environment", "headers", "http_headers", "oauth"];
        let mut is_secret =
            ["bearer_token", "headersHelper"].iter().any(|key| !definition[key].is_null());
        for (name, value) in tables.iter().flat_map(|key| fields(&definition[key])) {
            let value = string(value);
            self.secrets.learn(name, &value);
            match variable_in(value.trim_start_matches("Bearer ")) {
                Some(variable) => found.need(Need::Variable(variable.into())),
                None => is_secret = true,
            }
        }
        let named = fields(&definition["env_http_headers"]).map(|(_, variable)| variable);
        let named = named
            .chain(items(&definition["env_vars"]))
            .chain([&definition["bearer_token_env_var"]]);
        for variable in named.filter_map(Value::as_str) {
            found.need(Need::Variable(variable.into()));
        }
        let line = ["command", "args", "url"].map(|key| definition[key].to_string()).join(" ");
        is_secret || self.holds_a_secret(&line)
    }

    /// For a `command` and its `args` that no shell reads.
    fn follow_program(&mut self, definition: &mut Value, found: &mut Findings) {
        if let Some(folder) =
            definition["cwd"].as_str().filter(|folder| !self.travels(&self.path(folder)))
        {
            found.need(Need::Path(folder.into()));
        }
        let mut place = Place::Command;
        for key in ["command", "args"] {
            let one = definition[key].as_str().map(String::from);
            let mut words: Vec<String> =
                one.iter().cloned().chain(strings(&definition[key]).map(String::from)).collect();
            for word in &mut words {
                if let Some(new) = self.follow_word(word, place, found) {
                    *word = new;
                }
                place = Place::Argument;
            }
            match one {
                Some(_) => definition[key] = words.concat().into(),
                None if !words.is_empty() => definition[key] = words.into(),
                None => {}
            }
        }
    }

    /// Gives each word that has to change, and what it becomes.
    fn follow_text(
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
    fn follow_word(&mut self, word: &str, place: Place, found: &mut Findings) -> Option<String> {
        if place == Place::Output {
            return None;
        } else if !word.contains('/') {
            if place == Place::Command && env::find(word, self.env).is_some() {
                found.need(Need::Program(word.into()));
            }
            return None;
        }
        let path = self.path(&self.expanded(word));
        let is_personal = path.starts_with(&self.rules.home)
            || path.starts_with(&self.rules.root)
            || path.starts_with(self.agent.store(self.env));
        let is_a_log = path.extension().is_some_and(|end| end == "log" || end == "jsonl");
        if !path.is_file() || is_a_log {
            return None;
        } else if is_personal && self.travels(&path) {
            self.follow_script(&path, found);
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
        }
    }
}

fn first_line(path: &Path) -> String {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    String::from_utf8_lossy(&start).lines().next().unwrap_or_default().into()
}

/// The name in `$NAME`, `${NAME}` or OpenCode's `{env:NAME}`, if that is all of `text`.
fn variable_in(text: &str) -> Option<&str> {
    let braced = || text.strip_prefix("${").or(text.strip_prefix("{env:"))?.strip_suffix('}');
    let name = braced().or(text.strip_prefix('$'))?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}

fn is_on_loopback(url: &Value) -> bool {
    ["://localhost", "://127.", "://[::1]"].iter().any(|host| string(url).contains(host))
}
