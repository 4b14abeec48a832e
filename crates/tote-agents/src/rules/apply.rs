//! Turning the rules that came with a chat into what its agent is started with here.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tote_core::chat::{Cause, Failure};
use tote_core::scene::some_of;
use tote_core::{Host, Settings, narrower_mode};

use super::{Module, Need, Received, Rules, TOOLS, digests, merge, read_settings};
use crate::Agent;
use crate::env::{self, Env};
use crate::profile::Asking;

/// Of the instructions that are quoted to the agent.
const MAX_QUOTED_BYTES: usize = 64 << 10;

/// Where a chat works on this machine.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub agent: &'a Agent,
    pub env: &'a Env,
    pub host: Host,
    pub cwd: &'a Path,
}

/// What a launch gets on top of this machine's own settings.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    pub(crate) env: Env,
    /// For the program that its host starts.
    pub(crate) flags: Vec<String>,
    /// In the agent's own shape.
    pub(crate) settings: Value,
    pub(crate) mcp_servers: Map<String, Value>,
    pub(crate) modules: Vec<Module>,
    pub(crate) folders: Vec<PathBuf>,
    /// None if no rules came. Else the mode that they name, if any.
    mode: Option<Option<String>>,
    /// The servers that the rules know of, whether or not they run here.
    pub known_mcp_servers: Vec<String>,
    /// What did not come, for the person and the agent.
    pub warnings: Vec<String>,
    /// The instructions that the agent will not find by itself.
    pub quoted_instructions: String,
}

impl Additions {
    /// The places of its modules of one kind.
    pub(crate) fn modules<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.modules.iter().filter(move |module| module.kind == kind).map(|module| &*module.place)
    }

    pub(crate) fn named_mode(&self) -> Option<String> {
        self.mode.clone().flatten()
    }

    pub(crate) fn add_flag(&mut self, flag: &str, value: impl Into<String>) {
        self.flags.extend([flag.into(), value.into()]);
    }
}

impl Received {
    pub(super) fn layers_for(&self, agent: &Agent) -> io::Result<Vec<Rules>> {
        let mut layers = self.layers()?;
        layers.retain(|rules| rules.agent == agent.name.as_str());
        Ok(layers)
    }

    /// Whether rules have come with the chat, but none for this agent.
    pub fn are_for_other_agents(&self, agent: &Agent) -> bool {
        let layers = self.layers().unwrap_or_default();
        !layers.is_empty() && layers.iter().all(|rules| rules.agent != agent.name.as_str())
    }

    /// SAME-RULES: fails, with the fix, if something that restricts cannot hold here.
    pub fn additions(&self, site: Site) -> Result<Additions, Failure> {
        let unreadable = |cause| {
            Failure::new(
                Cause::Refused,
                format!("the rules that came with the chat cannot be used: {cause}"),
            )
            .hint("move the chat here again")
        };
        let mut additions = Additions::default();
        let layers = self.layers_for(site.agent).map_err(unreadable)?;
        for rules in &layers {
            let spellings = spellings(rules, site, &self.tools(rules).map_err(unreadable)?);
            additions.add(rules, site, &spellings)?;
            additions.quote(self.displaced_instructions(rules, site).map_err(unreadable)?);
        }
        if !layers.is_empty() {
            site.agent.profile_of_its_kind().apply_rules(
                &mut additions,
                site,
                &self.dir.join("launch"),
            )?;
        }
        Ok(additions)
    }
}

/// The other machine's paths, and what each is here.
fn spellings(rules: &Rules, site: Site, tools: &Path) -> Vec<(String, String)> {
    let home = env::home(site.env);
    let pairs =
        [(Path::new(TOOLS), tools), (&rules.root, rules.root_at(site.cwd)), (&rules.home, &home)];
    let pairs = pairs.into_iter().filter(|(theirs, _)| theirs.file_name().is_some());
    pairs.map(|(theirs, ours)| (theirs.display().to_string(), ours.display().to_string())).collect()
}

impl Additions {
    fn add(
        &mut self,
        rules: &Rules,
        site: Site,
        spellings: &[(String, String)],
    ) -> Result<(), Failure> {
        let respell = |text: &str| respelled(text, spellings);
        let lack = |needs: &[Need]| needs.iter().find_map(|need| lack(need, site.env, &respell));
        for limit in &rules.limits {
            if let Some(Lack { what, fix }) = lack(&limit.needs) {
                let problem = format!(
                    "{} needs {what}, and the agent does not run without your limits",
                    limit.title
                );
                return Err(Failure::new(Cause::Refused, problem).hint(fix));
            }
        }
        merge(&mut self.settings, respelled_all(&rules.settings, &respell));
        for hook in &rules.hooks {
            match lack(&hook.needs) {
                Some(Lack { what, .. }) => {
                    self.warnings.push(format!("{} will not run: it needs {what}", hook.title))
                }
                None => merge(
                    &mut self.settings,
                    json!({"hooks": {&hook.event: [respelled_all(&hook.group, &respell)]}}),
                ),
            }
        }
        let own_servers = site.agent.mcp_servers(site.env, site.cwd);
        let mut lacking = Vec::new();
        for server in rules.mcp_servers.iter().filter(|server| !own_servers.contains(&server.name))
        {
            let name = server.name.clone();
            match lack(&server.needs) {
                _ if server.definition.is_null() => {
                    lacking.push(format!("{name} (set it up on this machine too)"))
                }
                Some(Lack { what, .. }) => lacking.push(format!("{name} (it needs {what})")),
                None => {
                    drop(self.mcp_servers.insert(name, respelled_all(&server.definition, &respell)))
                }
            }
        }
        if !lacking.is_empty() {
            self.warnings
                .push(format!("the agent will lack these MCP servers: {}", lacking.join(", ")));
        }
        self.known_mcp_servers.extend(rules.mcp_servers.iter().map(|server| server.name.clone()));
        if site.host == Host::Terminal {
            self.flags.extend(rules.flags.iter().map(|word| respell(word)));
        }
        let modules = rules
            .modules
            .iter()
            .map(|module| Module { place: respell(&module.place), ..module.clone() });
        self.modules.extend(modules);
        let folders =
            rules.folders.iter().map(|folder| PathBuf::from(respell(&folder.to_string_lossy())));
        self.folders.extend(folders.filter(|folder| folder.is_dir()));
        self.mode = Some(match self.mode.take() {
            Some(earlier) => narrower_mode(rules.mode.clone(), earlier),
            None => rules.mode.clone(),
        });
        self.warnings.extend(rules.stays.iter().cloned());
        Ok(())
    }

    fn quote(&mut self, displaced: Vec<(PathBuf, PathBuf)>) {
        let mut names = Vec::new();
        for (name, copy) in displaced {
            let name = name.display().to_string();
            let text = std::fs::read_to_string(&copy).unwrap_or_default();
            let is_always_read = ["CLAUDE", "AGENTS", "GEMINI", "SYSTEM", "/rules/"]
                .iter()
                .any(|part| name.contains(part));
            if is_always_read && self.quoted_instructions.len() + text.len() <= MAX_QUOTED_BYTES {
                self.quoted_instructions +=
                    &format!("\n\nYour user's instructions in {name} still hold:\n\n{text}");
            } else if names.len() < 20 {
                self.quoted_instructions +=
                    &format!("\n\nYour user's own version of {name} is at {}.", copy.display());
            }
            names.push(name);
        }
        if !names.is_empty() {
            self.warnings.push(format!(
                "these have no place there, or that machine has its own, so the agent is given \
                 yours as it arrives: {}",
                some_of(&names)
            ));
        }
    }
}

struct Lack {
    what: String,
    fix: String,
}

fn lack(need: &Need, env: &Env, respell: &impl Fn(&str) -> String) -> Option<Lack> {
    let (is_met, what, fix) = match need {
        Need::Program(program) => {
            let program = respell(program);
            let fix = format!("install {program} there");
            (env::find(&program, env).is_some(), format!("the program `{program}`"), fix)
        }
        Need::Variable(name) => {
            let fix = format!("set {name} in your login shell there");
            (env.contains_key(name), format!("the variable {name}"), fix)
        }
        Need::Path(path) => {
            let path = respell(path);
            (env::expand(&path, env).exists(), path, "put that there".into())
        }
        Need::Ignored { path, pattern } => {
            let fix =
                format!("put that there, or send it with --include {}", crate::quoted(pattern));
            (Path::new(&respell(path)).exists(), format!("{pattern}, which git ignores"), fix)
        }
        Need::Setting { file, pointer, digests: wanted } => {
            let file = respell(file);
            let own = read_settings(file.as_ref()).unwrap_or_default();
            let own = digests(own.pointer(pointer).unwrap_or(&Value::Null));
            let fix =
                "copy it into that file there: this agent cannot be given it for one chat".into();
            (wanted.iter().all(|digest| own.contains(digest)), format!("to be in {file}"), fix)
        }
    };
    (!is_met).then_some(Lack { what, fix })
}

/// With the first text of each pair replaced by the second, where it is not part of a longer name.
pub(super) fn respelled(text: &str, pairs: &[(String, String)]) -> String {
    let goes_on = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let mut new = String::new();
    let mut at = 0;
    while let Some(next) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let is_whole =
            |old: &str| rest.strip_prefix(old).is_some_and(|after| !after.starts_with(goes_on));
        let begins = !before.ends_with(goes_on) && !before.ends_with(TOOLS);
        let found = pairs.iter().filter(|(old, _)| begins && !old.is_empty() && is_whole(old));
        match found.max_by_key(|(old, _)| old.len()) {
            Some((old, replacement)) => {
                new += replacement;
                at += old.len();
            }
            None => {
                new.push(next);
                at += next.len_utf8();
            }
        }
    }
    new
}

fn respelled_all(value: &Value, respell: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => respell(text).into(),
        Value::Array(all) => all.iter().map(|item| respelled_all(item, respell)).collect(),
        Value::Object(all) => {
            all.iter().map(|(key, item)| (respell(key), respelled_all(item, respell))).collect()
        }
        other => other.clone(),
    }
}

impl Agent {
    /// The mode to start it in. Unless the person has named one, it is one in which the policy
    /// holds. `flags` are the person's, for its UI.
    pub fn mode_for(
        &self,
        settings: &Settings,
        env: &Env,
        additions: &Additions,
        flags: &[String],
    ) -> Option<String> {
        use tote_core::Policy;
        let profile = self.profile_of_its_kind();
        let is_terminal = settings.host == Host::Terminal;
        let flags_name_one = self.ui().is_some_and(|ui| {
            is_terminal
                && [flags, &additions.flags].iter().any(|flags| ui.traits().names_a_mode(flags))
        });
        let (Asking::InMode(asking) | Asking::InSandbox(asking)) = self.basics().asking else {
            return settings.mode.clone();
        };
        if settings.mode.is_some() || flags_name_one {
            return settings.mode.clone();
        }
        let own = || profile.named_mode(env, settings.cwd.as_ref(), settings.host);
        let named = additions.mode.clone().unwrap_or_else(own);
        match settings.policy {
            // An adapter reads its mode from this machine's files, and a UI from those that came
            // too.
            Policy::All => additions.named_mode().filter(|_| !is_terminal),
            // In its own UI, the agent asks as the person has set it to.
            Policy::Ask if is_terminal && named.is_some() => None,
            _ => narrower_mode(named, Some(asking.into())),
        }
    }

    /// Whether the mode in which it asks would hinder it under the policy `all`.
    pub fn asks_from_a_sandbox(&self) -> bool {
        matches!(self.basics().asking, Asking::InSandbox(_))
    }

    /// A warning, if no mode of this agent makes the policy hold.
    pub fn policy_gap(&self, policy: tote_core::Policy) -> Option<String> {
        let has_gap =
            self.basics().asking == Asking::OnlyIfSetTo && policy != tote_core::Policy::All;
        has_gap.then(|| {
            format!(
                "{} edits and runs commands without asking, unless its own settings make it ask, \
                 so the policy {policy} does not limit it",
                self.name
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_respelled_only_as_a_whole_and_only_once() {
        let pairs = [("/home/me", "/srv"), ("/home/me/app", "/home/me/far"), (TOOLS, "/tools")];
        let pairs = pairs.map(|(old, new)| (old.to_owned(), new.to_owned()));
        assert_eq!(
            respelled("Read(//home/me/x) /home/me/app/a /home/mel {tools}/home/me/guard", &pairs),
            "Read(//srv/x) /home/me/far/a /home/mel /tools/home/me/guard"
        );
    }
}
