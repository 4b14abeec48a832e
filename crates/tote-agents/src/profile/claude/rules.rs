//! Claude Code's rules. They reach it as one more layer of settings, whose lists add to the
//! others'.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tote_core::Host;
use tote_core::chat::{Cause, Failure};

use super::{home, state_file};
use crate::profile::shared_file::read_json;
use crate::profile::write_for_launch;
use crate::rules::{Additions, Gathering, Module, Site, fields, items, merge, strings, take};
use crate::{Checkout, env, platform};

/// The settings that say what it may do, which tools it has, and how it is to work.
const CARRIED: [&str; 27] = [
    "permissions",
    "sandbox",
    "autoMode",
    "useAutoModeDuringPlan",
    "skipDangerousModePermissionPrompt",
    "skipAutoPermissionPrompt",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "allowedMcpServers",
    "deniedMcpServers",
    "allowedHttpHookUrls",
    "httpHookAllowedEnvVars",
    "availableModels",
    "deniedModels",
    "maxEffortLevel",
    "effortLevel",
    "alwaysThinkingEnabled",
    "skillOverrides",
    "agent",
    "outputStyle",
    "language",
    "claudeMdExcludes",
    "autoMemoryEnabled",
    "attribution",
    "includeCoAuthoredBy",
    "includeGitInstructions",
    "worktree",
];
const KEY_HELPERS: [&str; 4] =
    ["apiKeyHelper", "awsCredentialExport", "awsAuthRefresh", "gcpAuthRefresh"];
const TOOLS_WITH_PATHS: [&str; 4] = ["Read", "Edit", "Write", "NotebookEdit"];
const PLUGIN: &str = "plugin";

/// One source of settings.
struct Layer {
    file: PathBuf,
    settings: Value,
    /// Where a rule's `/path` starts.
    anchor: PathBuf,
}

fn managed_folder() -> &'static Path {
    Path::new(if platform::IS_MACOS {
        "/Library/Application Support/ClaudeCode"
    } else {
        "/etc/claude-code"
    })
}

/// From the weakest on.
fn layers(gathering: &mut Gathering) -> Result<Vec<Layer>, Failure> {
    let store = home(gathering.env);
    let cwd = gathering.cwd.to_owned();
    let sources = gathering.take_flag(&["--setting-sources"]).pop();
    gathering
        .rules
        .flags
        .extend(sources.iter().map(|sources| format!("--setting-sources={sources}")));
    let mut files = vec![
        ("user", store.join("settings.json"), store),
        ("project", cwd.join(".claude/settings.json"), cwd.clone()),
    ];
    // What the person allows in a worktree or a subfolder is saved at the top of the repository.
    let top = Checkout::around(&cwd).map(|checkout| checkout.main).filter(|top| *top != cwd);
    let local = top.iter().chain([&cwd]).map(|folder| folder.join(".claude/settings.local.json"));
    files.extend(local.map(|file| ("local", file, cwd.clone())));
    files.retain(|(source, ..)| sources.as_ref().is_none_or(|sources| sources.contains(source)));

    let mut layers = Vec::new();
    for (_, file, anchor) in files {
        layers.push(Layer { settings: gathering.read(&file)?, file, anchor });
    }
    for given in gathering.take_flag(&["--settings"]) {
        let (file, settings) = inline_or_file(gathering, &given, "--settings")?;
        layers.push(Layer { anchor: cwd.join(file.with_file_name("")), file, settings });
    }
    let drop_ins = gathering.children(&managed_folder().join("managed-settings.d"));
    for file in [managed_folder().join("managed-settings.json")].into_iter().chain(drop_ins) {
        if file.extension().is_some_and(|end| end == "json") {
            layers.push(Layer { settings: gathering.read(&file)?, file, anchor: cwd.clone() });
        }
    }
    Ok(layers)
}

fn inline_or_file(
    gathering: &mut Gathering,
    given: &str,
    flag: &str,
) -> Result<(PathBuf, Value), Failure> {
    if given.starts_with('{') {
        return Ok((flag.into(), serde_json::from_str(given).unwrap_or_default()));
    }
    let file = gathering.path(given);
    gathering.read(&file).map(|settings| (file, settings))
}

pub(super) fn gather(gathering: &mut Gathering) -> Result<(), Failure> {
    let layers = layers(gathering)?;
    let mut all = Value::Null;
    for Layer { file, settings, .. } in &layers {
        gathering.leave_variables(&settings["env"], file);
        merge(&mut all, settings.clone());
    }
    let is_plain =
        gathering.rules.flags.iter().any(|flag| flag == "--bare" || flag == "--safe-mode");
    for mut layer in layers.into_iter().filter(|layer| layer.settings.is_object()) {
        if all["disableAllHooks"] != true && !is_plain {
            let travels = gathering.travels(&layer.file);
            gathering.add_hooks(&layer.settings["hooks"], travels)?;
        }
        for key in &KEY_HELPERS {
            gathering.leave_setting(&mut layer.settings, key, &layer.file);
        }
        let carried = carried(gathering, layer)?;
        merge(&mut gathering.rules.settings, carried);
    }
    for folder in gathering.take_flag(&["--add-dir"]) {
        gathering.add_folder(&folder);
    }
    for flag in ["--system-prompt-file", "--append-system-prompt-file"] {
        for given in gathering.take_flag(&[flag]) {
            let place = gathering.carry_limit(&gathering.path(&given))?;
            gathering.rules.flags.extend([flag.into(), place]);
        }
    }
    gather_mcp_servers(gathering, &all)?;
    gather_plugins(gathering, if is_plain { &Value::Null } else { &all["enabledPlugins"] })
}

fn carried(
    gathering: &mut Gathering,
    Layer { file, mut settings, anchor }: Layer,
) -> Result<Value, Failure> {
    if let Some(permissions) = settings.get_mut("permissions").filter(|table| table.is_object()) {
        for folder in strings(&take(permissions, "additionalDirectories")) {
            gathering.add_folder(folder);
        }
        for kind in ["allow", "ask", "deny"] {
            let rules = take(permissions, kind);
            // "Always allow" saves the whole command, with any key in it.
            let is_secret = |rule: &&str| kind == "allow" && gathering.holds_a_secret(rule);
            let (secret, rules): (Vec<&str>, Vec<&str>) = strings(&rules).partition(is_secret);
            if !secret.is_empty() {
                let count = secret.len();
                let file = gathering.shown(&file);
                gathering.stays(format!(
                    "{count} of the allow rules in {file} stay, since they may hold a key"
                ));
            }
            permissions[kind] = rules.iter().map(|rule| anchored(rule, &anchor)).collect();
        }
    }
    // This layer outranks the other machine's own, so it must switch none of their limits off.
    if settings["sandbox"]["enabled"] == false {
        take(&mut settings["sandbox"], "enabled");
    }
    let travels = |(key, value): &(&String, &Value)| {
        CARRIED.contains(&key.as_str())
            || (key.starts_with("disable") && *key != "disableAllHooks" && **value != false)
    };
    Ok(fields(&settings).filter(travels).map(|(key, value)| (key.clone(), value.clone())).collect())
}

/// A rule's `/path` starts where its file says, and `//path` at the top of the disk.
fn anchored(rule: &str, anchor: &Path) -> String {
    match rule.split_once("(/") {
        Some((tool, rest)) if TOOLS_WITH_PATHS.contains(&tool) && !rest.starts_with('/') => {
            format!("{tool}(/{})", anchor.join(rest.trim_end_matches(')')).display())
        }
        _ => rule.into(),
    }
}

fn gather_mcp_servers(gathering: &mut Gathering, settings: &Value) -> Result<(), Failure> {
    let file = state_file(gathering.env);
    let cwd = gathering.cwd;
    gathering.watch(&file);
    let state = read_json(&file);
    let top = Checkout::around(cwd).map_or(cwd.into(), |checkout| checkout.main);
    let mut project = state["projects"][&*top.to_string_lossy()].clone();
    merge(&mut project, state["projects"][&*cwd.to_string_lossy()].clone());
    for key in ["enabledMcpjsonServers", "disabledMcpjsonServers"] {
        if items(&project[key]).next().is_some() {
            merge(&mut gathering.rules.settings, json!({key: project[key]}));
        }
    }
    let mut tables = vec![state["mcpServers"].clone()];
    let shared = cwd.join(".mcp.json");
    if shared.exists() && !gathering.travels(&shared) {
        let approved = gathering.rules.settings["enabledMcpjsonServers"].clone();
        let mut servers = take(&mut gathering.read(&shared)?, "mcpServers");
        if let Some(servers) =
            servers.as_object_mut().filter(|_| settings["enableAllProjectMcpServers"] != true)
        {
            servers.retain(|name, _| strings(&approved).any(|approved| approved == name));
        }
        tables.push(servers);
    }
    tables.push(project["mcpServers"].clone());
    if gathering.rules.flags.iter().any(|flag| flag == "--strict-mcp-config") {
        tables.clear();
    }
    for given in gathering.take_flag(&["--mcp-config"]) {
        tables.push(take(&mut inline_or_file(gathering, &given, "--mcp-config")?.1, "mcpServers"));
    }
    tables.push(
        strings(&project["disabledMcpServers"])
            .map(|name| (name, json!({"enabled": false})))
            .collect(),
    );
    for table in &tables {
        gathering.add_mcp_servers(table);
    }
    Ok(())
}

fn gather_plugins(gathering: &mut Gathering, enabled: &Value) -> Result<(), Failure> {
    let installed = gathering.read(&home(gathering.env).join("plugins/installed_plugins.json"))?;
    let mut folders = gathering.take_flag(&["--plugin-dir"]);
    for (id, _) in fields(enabled).filter(|(_, is_on)| **is_on != false) {
        let applies = |one: &&Value| {
            one["projectPath"].as_str().is_none_or(|path| gathering.cwd.starts_with(path))
        };
        let install = items(&installed["plugins"][id]).find(applies);
        folders.extend(install.and_then(|one| one["installPath"].as_str()).map(String::from));
    }
    for folder in folders {
        let folder = gathering.path(&folder);
        if folder.exists() {
            let place = gathering.carry_limit(&folder)?;
            gathering.rules.modules.push(Module { kind: PLUGIN.into(), place });
            let hooks = gathering.read(&folder.join("hooks/hooks.json"))?;
            gathering.require_for_hooks_of(&folder, &hooks["hooks"], "${CLAUDE_PLUGIN_ROOT}");
        }
    }
    Ok(())
}

pub(super) fn apply(additions: &mut Additions, site: Site, dir: &Path) -> Result<(), Failure> {
    let managed = read_json(&managed_folder().join("managed-settings.json"));
    let has_denials = ["deny", "ask"]
        .iter()
        .any(|kind| items(&additions.settings["permissions"][kind]).next().is_some());
    let has_hooks = additions.settings["hooks"].is_object();
    let overruled = [
        ("allowManagedPermissionRulesOnly", has_denials),
        ("allowManagedHooksOnly", has_hooks),
        ("disableAllHooks", has_hooks),
    ];
    if let Some((key, _)) = overruled.iter().find(|(key, matters)| *matters && managed[key] == true)
    {
        let problem = format!("its managed settings have {key}, so your own rules would not hold");
        return Err(Failure::new(Cause::Refused, problem)
            .hint("ask its administrator, or use another machine"));
    }
    if has_hooks {
        merge(&mut additions.settings, json!({"disableAllHooks": false}));
    }
    if additions.settings["sandbox"]["enabled"] == true {
        let needed = ["bwrap", "socat"].into_iter().filter(|_| !platform::IS_MACOS);
        if let Some(program) =
            needed.into_iter().find(|program| env::find(program, site.env).is_none())
        {
            let problem = format!(
                "Claude Code's sandbox needs the program `{program}`, and the agent does not run \
                 without it"
            );
            return Err(
                Failure::new(Cause::Refused, problem).hint("install bubblewrap and socat there")
            );
        }
        // Or it would run commands outside a sandbox that cannot start.
        additions.settings["sandbox"]["failIfUnavailable"] = true.into();
    }
    if !additions.folders.is_empty() {
        merge(
            &mut additions.settings,
            json!({"permissions": {"additionalDirectories": additions.folders}}),
        );
    }
    if site.host == Host::Terminal {
        let plugins: Vec<String> = additions.modules(PLUGIN).map(String::from).collect();
        for plugin in plugins {
            additions.add_flag("--plugin-dir", plugin);
        }
        if !additions.mcp_servers.is_empty() {
            let servers = json!({"mcpServers": additions.mcp_servers}).to_string();
            additions
                .flags
                .push(format!("--mcp-config={}", write_for_launch(dir, "mcp.json", &servers)?));
        }
    }
    Ok(())
}

/// The same, as its ACP adapter passes them to its SDK.
pub(super) fn sdk_options(additions: &Additions) -> Value {
    let plugins = additions.modules(PLUGIN).map(|path| json!({"type": "local", "path": path}));
    json!({
        "settings": additions.settings,
        "mcpServers": additions.mcp_servers,
        "plugins": plugins.collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_keeps_meaning_the_same_files_in_another_layer() {
        let rules = ["Edit(/src/**)", "Read(//etc/passwd)", "Read(./.env)", "Bash(/bin/rm *)"];
        assert_eq!(
            rules.map(|rule| anchored(rule, "/work/app".as_ref())),
            ["Edit(//work/app/src/**)", "Read(//etc/passwd)", "Read(./.env)", "Bash(/bin/rm *)"]
        );
    }
}
