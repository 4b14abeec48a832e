//! Hooks and MCP servers: which of them go, and what the other machine must have for each.

use std::path::Path;

use serde_json::{Value, json};
use tote_core::chat::Failure;

use super::apply::respelled;
use super::scripts::{Findings, variable_in};
use super::shell::Place;
use super::{Gathering, Hook, Limit, McpServer, Need, fields, items, strings};
use crate::signal::{cut, string};

/// The events at which a hook can forbid a tool call.
const RESTRICTING_EVENTS: [&str; 2] = ["PreToolUse", "PermissionRequest"];
const MAX_TITLE_CHARS: usize = 80;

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
                place = Place::Input;
            }
            match one {
                Some(_) => definition[key] = words.concat().into(),
                None if !words.is_empty() => definition[key] = words.into(),
                None => {}
            }
        }
    }
}

fn is_on_loopback(url: &Value) -> bool {
    ["://localhost", "://127.", "://[::1]"].iter().any(|host| string(url).contains(host))
}
