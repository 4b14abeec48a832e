//! Codex's rules. Its settings reach it as `-c` does. Files of rules it reads only in its own
//! folder, so a chat that has any gets a folder of links to that, with both machines' rules in it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use tote_core::chat::Failure;
use tote_core::{Host, narrower_mode};

use super::{Codex, config_file, home, hooks, mode_of_sandbox, rollouts};
use crate::env::Env;
use crate::profile::{cannot_prepare, children, file_name};
use crate::rules::{
    Additions, Gathering, Module, Need, Site, fields, merge, read_settings, strings, take,
};
use crate::terminal::Ui;

/// The settings that say what it may do, which tools it has, and how it is to work.
const CARRIED: [&str; 22] = [
    "approval_policy",
    "approvals_reviewer",
    "sandbox_mode",
    "sandbox_workspace_write",
    "default_permissions",
    "permissions",
    "allow_login_shell",
    "shell_environment_policy",
    "web_search",
    "tools",
    "features",
    "apps",
    "agents",
    "skills",
    "developer_instructions",
    "compact_prompt",
    "personality",
    "model_reasoning_effort",
    "project_doc_fallback_filenames",
    "project_doc_max_bytes",
    "project_root_markers",
    // The dialogs that the person has answered, at which it would wait there.
    "notice",
];
const SYSTEM: &str = "/etc/codex";
const RULES: &str = "rules";
/// What a session adds to these must land in the real folder, so they have to exist to be linked.
const SHARED_FOLDERS: [&str; 5] = ["sessions", "archived_sessions", "skills", "prompts", "agents"];
const SHARED_FILES: [&str; 5] =
    ["config.toml", "auth.json", "history.jsonl", "AGENTS.md", "AGENTS.override.md"];

/// The sandbox that a new session in `cwd` would get, or a narrower one, and when it asks.
pub(super) fn usual_limits(carried: &Value, env: &Env, cwd: &Path) -> [&'static str; 2] {
    let read = |file: PathBuf| read_settings(&file).unwrap_or_default();
    let own =
        [carried.clone(), read(config_file(env)), read(Path::new(SYSTEM).join("config.toml"))];
    // A project may not be trusted, so it can only narrow those.
    let projects: Vec<Value> =
        cwd.ancestors().map(|folder| read(folder.join(".codex/config.toml"))).collect();
    let all = || own.iter().chain(&projects);
    let names = |sandbox: &str| all().any(|layer| layer["sandbox_mode"] == sandbox);
    // No flag names a profile of permissions.
    let has_a_profile = all().any(|layer| !layer["default_permissions"].is_null());
    let is_unconfined = own.iter().any(|layer| layer["sandbox_mode"] == "danger-full-access");
    let sandbox = if names("read-only") || has_a_profile {
        "read-only"
    } else if is_unconfined && !names("workspace-write") {
        "danger-full-access"
    } else {
        "workspace-write"
    };
    let approval = own.iter().find_map(|layer| layer["approval_policy"].as_str());
    [sandbox, if approval == Some("never") { "never" } else { "on-request" }]
}

pub(super) fn gather(gathering: &mut Gathering) -> Result<(), Failure> {
    let store = home(gathering.env);
    let mut files = vec![Path::new(SYSTEM).join("config.toml"), config_file(gathering.env)];
    let profiles = gathering.take_flag(&["-p", "--profile"]);
    files.extend(profiles.iter().map(|name| store.join(format!("{name}.config.toml"))));
    // Its adapter trusts every folder.
    if gathering.host == Host::Acp || Codex.trusts(gathering.env, gathering.cwd) {
        let folders = gathering.project_folders().into_iter().map(|folder| folder.join(".codex"));
        files.extend(
            folders.filter(|folder| *folder != store).map(|folder| folder.join("config.toml")),
        );
    }
    let mut layers = Vec::new();
    for file in files {
        layers.push((gathering.read(&file)?, file));
    }
    layers.extend(
        gathering
            .take_flag(&["-c", "--config"])
            .iter()
            .map(|given| (overridden(given), "-c".into())),
    );

    let mut state = Value::Null;
    let mut servers = Value::Null;
    for (config, file) in &layers {
        gathering.leave_variables(&config["shell_environment_policy"]["set"], file);
        merge(&mut state, config["hooks"]["state"].clone());
        merge(&mut servers, config["mcp_servers"].clone());
    }
    for (config, file) in layers {
        if file.ends_with("config.toml") {
            gather_folder(gathering, &file, &config, &state)?;
        }
        gather_settings(gathering, &file, config)?;
    }
    gathering.add_mcp_servers(&servers);
    if let Some(sandbox) = gathering.rules.settings["sandbox_mode"]
        .as_str()
        .filter(|_| gathering.host == Host::Terminal)
    {
        gathering.rules.mode = Some(mode_of_sandbox(sandbox).into());
    }
    // The reviews of the project's own hooks hold there too.
    let top = gathering.project_folders().remove(0);
    let of_the_project = fields(&state).filter(|(key, _)| Path::new(key).starts_with(&top));
    for (key, review) in of_the_project {
        merge(&mut gathering.rules.settings, json!({"hooks": {"state": {key: review}}}));
    }
    for folder in gathering.take_flag(&["--add-dir"]) {
        gathering.add_folder(&folder);
    }
    // It names a model on this machine.
    gathering.rules.flags.retain(|flag| flag != "--oss");
    let requirements = Path::new(SYSTEM).join("requirements.toml");
    for (key, _) in fields(&gathering.read(&requirements)?) {
        gathering.require_setting(&requirements, &format!("/{key}"))?;
    }
    Ok(())
}

/// `KEY=VALUE`, whose value is TOML or else text.
fn overridden(given: &str) -> Value {
    let (path, value) = given.split_once('=').unwrap_or((given, ""));
    let parsed = toml::from_str::<Value>(&format!("value = {value}"))
        .map(|mut table| take(&mut table, "value"));
    path.trim().rsplit('.').fold(parsed.unwrap_or(value.into()), |inner, key| json!({key: inner}))
}

/// The hooks and the files of rules that go with a `config.toml`.
fn gather_folder(
    gathering: &mut Gathering,
    file: &Path,
    config: &Value,
    state: &Value,
) -> Result<(), Failure> {
    let beside = file.with_file_name("hooks.json");
    for (table, file) in
        [(take(&mut gathering.read(&beside)?, "hooks"), &*beside), (config["hooks"].clone(), file)]
    {
        let table =
            if file.starts_with(SYSTEM) { table } else { hooks::reviewed(&table, file, state) };
        if table.is_object() {
            let travels = gathering.travels(file);
            gathering.add_hooks(&table, travels)?;
        }
    }
    for rules in gathering.children(&file.with_file_name(RULES)) {
        if rules.extension().is_some_and(|end| end == RULES) && !gathering.travels(&rules) {
            let place = gathering.carry_limit(&rules)?;
            gathering.rules.modules.push(Module { kind: RULES.into(), place });
        }
    }
    Ok(())
}

fn gather_settings(
    gathering: &mut Gathering,
    file: &Path,
    mut config: Value,
) -> Result<(), Failure> {
    if let Some(policy) = config.get_mut("shell_environment_policy") {
        take(policy, "set");
    }
    if let Some(sandbox) = config.get_mut("sandbox_workspace_write") {
        for folder in strings(&take(sandbox, "writable_roots")) {
            gathering.add_folder(folder);
        }
    }
    if let Some(given) = config["model_instructions_file"].as_str() {
        let path = file.with_file_name("").join(crate::env::expand(given, gathering.env));
        let place = gathering.carry_limit(&gathering.path(&path.to_string_lossy()))?;
        merge(&mut gathering.rules.settings, json!({"model_instructions_file": place}));
    }
    for (name, _) in fields(&config["plugins"]).filter(|(_, plugin)| plugin["enabled"] != false) {
        // `NAME@MARKETPLACE` is kept in `MARKETPLACE/NAME/VERSION`.
        let cache =
            home(gathering.env).join("plugins/cache").join(name.rsplit('@').collect::<PathBuf>());
        if children(&cache).any(|version| version.join("hooks").exists()) {
            gathering.require(
                format!("your plugin {name}, which has hooks,"),
                Need::Path(cache.to_string_lossy().into()),
            );
        } else {
            gathering.stays(format!("your plugin {name} works only if that machine has it too"));
        }
    }
    for key in CARRIED {
        merge(&mut gathering.rules.settings, json!({key: take(&mut config, key)}));
    }
    Ok(())
}

pub(super) fn apply(additions: &mut Additions, site: Site, dir: &Path) -> Result<(), Failure> {
    let own = read_settings(&config_file(site.env)).unwrap_or_default();
    let settings = &mut additions.settings;
    if let Some(table) = settings.as_object_mut() {
        table.retain(|_, value| !value.is_null());
    }
    // Of the two machines' sandboxes the narrower holds. With none named, it is `workspace-write`.
    if let Some(ours) = own["sandbox_mode"].as_str() {
        let theirs = settings["sandbox_mode"].as_str().unwrap_or("workspace-write");
        let mode = |sandbox| Some(mode_of_sandbox(sandbox).to_owned());
        let narrower =
            if narrower_mode(mode(theirs), mode(ours)) == mode(ours) { ours } else { theirs };
        settings["sandbox_mode"] = narrower.into();
    }
    if !additions.mcp_servers.is_empty() {
        merge(settings, json!({"mcp_servers": additions.mcp_servers}));
    }
    if !additions.folders.is_empty() {
        merge(settings, json!({"sandbox_workspace_write": {"writable_roots": additions.folders}}));
    }
    if additions.modules(RULES).next().is_some() {
        let real = home(site.env);
        let linked = dir.join("codex");
        link_folder(&real, &linked, additions).map_err(|cause| cannot_prepare(&linked, cause))?;
        // This machine's own hooks were reviewed under their real paths.
        for (key, review) in fields(&own["hooks"]["state"]) {
            if let Ok(inside) = Path::new(key).strip_prefix(&real) {
                let key = linked.join(inside).display().to_string();
                merge(&mut additions.settings, json!({"hooks": {"state": {key: review}}}));
            }
        }
        let variables =
            [("CODEX_HOME", linked), ("CODEX_SQLITE_HOME", rollouts::database_folder(site.env))];
        additions
            .env
            .extend(variables.map(|(name, path)| (name.into(), path.display().to_string())));
    }
    if site.host == Host::Acp && additions.settings.is_object() {
        hooks::trust(&mut additions.settings);
        let own = site.env.get("CODEX_CONFIG").and_then(|config| serde_json::from_str(config).ok());
        let mut config = own.unwrap_or_default();
        merge(&mut config, additions.settings.clone());
        additions.env.insert("CODEX_CONFIG".into(), config.to_string());
    }
    Ok(())
}

fn link_folder(real: &Path, linked: &Path, additions: &Additions) -> io::Result<()> {
    fs::create_dir_all(linked.join(RULES))?;
    SHARED_FOLDERS.iter().try_for_each(|name| fs::create_dir_all(real.join(name)))?;
    let entries = children(real).chain(SHARED_FILES.map(|name| real.join(name)));
    for entry in
        entries.filter(|entry| file_name(entry) != RULES && !file_name(entry).contains(".sqlite"))
    {
        let link = linked.join(file_name(&entry));
        if link.symlink_metadata().is_err() {
            symlink(&entry, link)?;
        }
    }
    // It passes over a symlink among its rules. What the person allows here stays in
    // `default.rules`.
    let sources = children(&real.join(RULES)).chain(additions.modules(RULES).map(PathBuf::from));
    let sources = sources.filter(|source| source.extension().is_some_and(|end| end == RULES));
    let all: Vec<Vec<u8>> = sources.map(fs::read).collect::<io::Result<_>>()?;
    crate::rules::put(&linked.join(RULES).join("all.rules"), &all.join(&b'\n'), false).map(drop)
}

/// As flags for its UI.
pub(super) fn overrides(settings: &Value) -> io::Result<Vec<String>> {
    let mut flags = Vec::new();
    for (key, value) in fields(settings) {
        let value = toml::Value::try_from(value).map_err(io::Error::other)?;
        flags.extend(["-c".into(), format!("{key}={value}")]);
    }
    Ok(flags)
}
