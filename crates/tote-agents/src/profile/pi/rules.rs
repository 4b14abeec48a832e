//! Pi's rules are its choice of tools, and extensions that may block a call. All reach it as flags.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tote_core::Host;
use tote_core::chat::Failure;

use super::{Pi, home};
use crate::profile::shared_file::read_json;
use crate::profile::write_for_launch;
use crate::quoted;
use crate::rules::{Additions, Gathering, Module, Site, items, strings};
use crate::terminal::Ui;
use crate::vault::files_below;

const USUAL_TOOLS: [&str; 4] = ["read", "bash", "edit", "write"];
/// Each key of its settings that lists paths, and the flags that load one more.
const RESOURCES: [(&str, &[&str]); 3] = [
    ("extensions", &["--extension", "-e"]),
    ("skills", &["--skill"]),
    ("prompts", &["--prompt-template"]),
];
const EXTENSION: &str = "--extension";

pub(super) fn gather(gathering: &mut Gathering) -> Result<(), Failure> {
    let has =
        |flags: &[&str]| gathering.rules.flags.iter().any(|flag| flags.contains(&flag.as_str()));
    let finds_extensions = !has(&["--no-extensions", "-ne"]);
    let has_mcp = !has(&["--no-mcp"]);
    let chooses_tools = has(&["--tools", "-t", "--no-tools", "-nt", "--no-builtin-tools", "-nbt"]);
    let mut folders = vec![home(gathering.env)];
    if Pi.trusts(gathering.env, gathering.cwd) && !has(&["--no-approve", "-na"]) {
        folders.push(gathering.cwd.join(".pi"));
    }
    let mut tools = BTreeSet::from(USUAL_TOOLS.map(String::from));
    for folder in folders {
        let file = folder.join("settings.json");
        let settings = gathering.read(&file)?;
        choose(&mut tools, &settings["defaultTools"]);
        if finds_extensions {
            let found = gathering.children(&folder.join("extensions"));
            for extension in found.into_iter().filter(|path| is_an_extension(path)) {
                if !gathering.travels(&extension)
                    && !is_switched_off(&settings, &folder, &extension)
                {
                    add(gathering, EXTENSION, &folder, &extension.to_string_lossy())?;
                }
            }
        }
        if file.exists() && !gathering.travels(&file) {
            gather_settings(gathering, &folder, &settings, finds_extensions)?;
        }
        let servers = folder.join("mcp.json");
        let table = gathering.read(&servers)?;
        if has_mcp && table.is_object() && !gathering.travels(&servers) {
            gathering.add_mcp_servers(&table["mcpServers"]);
        }
    }
    if !chooses_tools {
        let withheld: Vec<&str> =
            USUAL_TOOLS.into_iter().filter(|tool| !tools.remove(*tool)).collect();
        gathering.rules.settings = json!({"withheld": withheld, "added": tools});
    }
    for (_, flags) in RESOURCES {
        for given in gathering.take_flag(flags) {
            add(gathering, flags[0], gathering.cwd, &given)?;
        }
    }
    for flag in ["--system-prompt", "--append-system-prompt"] {
        for given in gathering.take_flag(&[flag]) {
            let file = gathering.path(&given);
            let value = if file.is_file() { gathering.carry_limit(&file)? } else { given };
            gathering.rules.flags.extend([flag.into(), value]);
        }
    }
    Ok(())
}

fn gather_settings(
    gathering: &mut Gathering,
    folder: &Path,
    settings: &Value,
    with_extensions: bool,
) -> Result<(), Failure> {
    for (key, flags) in
        RESOURCES.into_iter().filter(|(_, flags)| with_extensions || flags[0] != EXTENSION)
    {
        for given in strings(&settings[key]).filter(|given| !given.starts_with(['-', '!'])) {
            add(gathering, flags[0], folder, given.trim_start_matches('+'))?;
        }
    }
    let packages = items(&settings["packages"]).filter(|_| with_extensions);
    for source in packages.filter_map(|package| package.as_str().or(package["source"].as_str())) {
        add(gathering, EXTENSION, folder, source)?;
    }
    if settings["shellCommandPrefix"].is_string() {
        let file = gathering.shown(&folder.join("settings.json"));
        gathering.stays(format!("the setting shellCommandPrefix of {file} stays"));
    }
    Ok(())
}

fn is_an_extension(path: &Path) -> bool {
    let has_entry =
        || ["index.ts", "index.js", "package.json"].iter().any(|name| path.join(name).exists());
    path.extension().is_some_and(|end| end == "ts" || end == "js") || has_entry()
}

fn is_switched_off(settings: &Value, folder: &Path, extension: &Path) -> bool {
    let mut off =
        strings(&settings["extensions"]).filter_map(|given| given.strip_prefix(['-', '!']));
    off.any(|given| folder.join(given).starts_with(extension))
}

/// Plain names replace the choice so far. `+name` adds to it, and `-name` takes from it.
fn choose(tools: &mut BTreeSet<String>, setting: &Value) {
    let is_a_change = |entry: &&str| entry.starts_with(['+', '-']);
    let (changes, plain): (Vec<&str>, Vec<&str>) = strings(setting).partition(is_a_change);
    if setting.is_array() && (changes.is_empty() || !plain.is_empty()) {
        *tools = plain.into_iter().map(String::from).collect();
    }
    for (sign, tool) in changes.into_iter().map(|entry| entry.split_at(1)) {
        if sign == "+" {
            tools.insert(tool.into())
        } else {
            tools.remove(tool)
        };
    }
}

/// `given` is a path from `folder`, or a package that Pi fetches itself.
fn add(gathering: &mut Gathering, flag: &str, folder: &Path, given: &str) -> Result<(), Failure> {
    let path =
        gathering.path(&folder.join(crate::env::expand(given, gathering.env)).to_string_lossy());
    let place = match given.contains(':') {
        true if gathering.holds_a_secret(given) => {
            return Err(gathering.cannot_leave("the address of a package of Pi's"));
        }
        true => given.into(),
        false if path.exists() => gathering.carry_limit(&path)?,
        false => return Ok(()),
    };
    let module = Module { kind: flag.into(), place };
    if !gathering.rules.modules.contains(&module) {
        gathering.rules.modules.push(module);
    }
    Ok(())
}

pub(super) fn apply(additions: &mut Additions, site: Site, dir: &Path) -> Result<(), Failure> {
    for Module { kind, place } in std::mem::take(&mut additions.modules) {
        // Two copies of an extension would clash over the names of their tools.
        if kind != EXTENSION || !has_its_own(site, &place) {
            additions.add_flag(&kind, place);
        }
    }
    let withheld: Vec<String> =
        strings(&additions.settings["withheld"]).map(String::from).collect();
    let added: Vec<String> =
        strings(&additions.settings["added"]).map(|tool| format!("+{tool}")).collect();
    let changes: Vec<String> =
        withheld.iter().map(|tool| format!("-{tool}")).chain(added).collect();
    if !changes.is_empty() {
        additions.add_flag("--tools", changes.join(","));
    }
    if !additions.mcp_servers.is_empty() {
        let servers = Value::from(additions.mcp_servers.clone());
        let source = format!(
            "export default (pi) => Object.entries({servers}).forEach((server) => \
             pi.registerMcpServer(...server));\n"
        );
        additions.add_flag(EXTENSION, write_for_launch(dir, "servers.mjs", &source)?);
    }
    // Its adapter passes no flag on, but runs any program as Pi.
    if site.host == Host::Acp && !additions.flags.is_empty() {
        let program = site.env.get("PI_ACP_PI_COMMAND").map_or("pi", String::as_str);
        let flags: Vec<String> = std::mem::take(&mut additions.flags).iter().map(quoted).collect();
        let script = format!("#!/bin/sh\nexec {} \"$@\" {}\n", quoted(program), flags.join(" "));
        additions.env.insert("PI_ACP_PI_COMMAND".into(), write_for_launch(dir, "pi", &script)?);
    }
    Ok(())
}

/// Whether this machine's Pi loads the very same extension anyway.
fn has_its_own(site: Site, place: &str) -> bool {
    let store = home(site.env);
    let place = Path::new(place);
    let settings = read_json(&store.join("settings.json"));
    let is_listed =
        |package: &Value| package.as_str().or(package["source"].as_str()) == place.to_str();
    let own = store.join("extensions").join(place.file_name().unwrap_or_default());
    let contents = |top: &PathBuf| -> BTreeSet<_> {
        files_below(top).into_iter().map(|(name, path)| (name, std::fs::read(path).ok())).collect()
    };
    items(&settings["packages"]).any(is_listed)
        || (own.exists() && contents(&place.into()).is_subset(&contents(&own)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_names_replace_the_tools_and_signed_ones_change_them() {
        let chosen = |setting: Value| {
            let mut tools = BTreeSet::from(USUAL_TOOLS.map(String::from));
            choose(&mut tools, &setting);
            Vec::from_iter(tools)
        };
        assert_eq!(chosen(json!(["read", "+grep"])), ["grep", "read"]);
        assert_eq!(chosen(json!(["-bash"])), ["edit", "read", "write"]);
        assert!(chosen(json!([])).is_empty());
    }
}
