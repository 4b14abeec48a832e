//! OpenCode keeps sessions in a database that also holds its logins, so only its own export of one
//! session ever leaves.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tote_core::Host;
use tote_core::chat::Failure;

use super::{Asking, Basics, Place, Profile, Sink, Tested, file_name, keys};
use crate::env::Env;
use crate::rules::{Additions, Gathering, Need, Site, fields, merge, read_settings, take};
use crate::vault::{Content, SideFolder};

pub(super) struct OpenCode;

const EXPORT: &str = "export.json";

const CONFIGS: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// The permissions that take an action and no table of patterns.
const WITHOUT_PATTERNS: [&str; 5] = ["todowrite", "question", "webfetch", "websearch", "doom_loop"];

impl OpenCode {
    fn own_config(&self, env: &Env) -> Value {
        let mut all = Value::Null;
        for name in CONFIGS {
            merge(&mut all, read_settings(&self.store(env).join(name)).unwrap_or_default());
        }
        all
    }
}

/// Permissions in their longest form, in which layers merge without replacing each other.
fn by_tool(permission: Value) -> Value {
    if permission.is_null() {
        return permission;
    }
    let permission = if permission.is_string() { json!({"*": permission}) } else { permission };
    let in_full = |(tool, rules): (&String, &Value)| {
        let is_short = rules.is_string() && !WITHOUT_PATTERNS.contains(&tool.as_str());
        (tool.clone(), if is_short { json!({"*": rules}) } else { rules.clone() })
    };
    fields(&permission).map(in_full).collect()
}

fn database(place: Place) -> PathBuf {
    place.store("XDG_DATA_HOME", ".local/share").join("opencode/opencode.db")
}

/// Output goes to a file, because OpenCode exits before it has filled a pipe.
fn run(place: Place, verb: &str, argument: &Path) -> io::Result<tempfile::NamedTempFile> {
    let output = tempfile::NamedTempFile::new()?;
    let mut command =
        Command::new(crate::env::find("opencode", place.env).ok_or(io::ErrorKind::NotFound)?);
    command.arg(verb).arg(argument).env_clear().envs(place.env).current_dir(place.cwd);
    let done = command.stdin(Stdio::null()).stdout(output.reopen()?).output()?;
    match done.status.success() {
        true => Ok(output),
        false => Err(io::Error::other(format!(
            "`opencode {verb}`: {}",
            String::from_utf8_lossy(&done.stderr).trim()
        ))),
    }
}

impl Profile for OpenCode {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["opencode", "acp"],
            packages: &["opencode-ai"],
            login: "run `opencode auth login`",
            sign_in: &["opencode", "auth", "login"],
            install_scripts: &["opencode-ai"],
            store: ".config/opencode",
            store_variables: &["XDG_CONFIG_HOME", "XDG_DATA_HOME", "OPENCODE_CONFIG_DIR"],
            personal: &[
                ".config/opencode/AGENTS.md",
                ".config/opencode/skills",
                ".config/opencode/agent",
                ".config/opencode/agents",
                ".config/opencode/command",
                ".config/opencode/commands",
            ],
            in_project: &[".opencode", "AGENTS.md"],
            runs_unasked: &[
                ".opencode/opencode.",
                ".opencode/plugin",
                ".opencode/tool",
                ".opencode/package",
                "opencode.json",
            ],
            asking: Asking::OnlyIfSetTo,
            tested: &[Tested { program: "opencode", version: "1.19.5", hosts: &[Host::Acp] }],
            ..Basics::default()
        }
    }

    fn store(&self, env: &Env) -> PathBuf {
        super::store(env, "XDG_CONFIG_HOME", ".config").join("opencode")
    }

    fn gather_rules(&self, gathering: &mut Gathering) -> Result<(), Failure> {
        let store = self.store(gathering.env);
        let projects = gathering.project_folders().into_iter();
        let folders = projects.flat_map(|folder| [folder.clone(), folder.join(".opencode")]);
        for file in [store.clone()]
            .into_iter()
            .chain(folders)
            .flat_map(|folder| CONFIGS.map(|name| folder.join(name)))
        {
            let mut config = gathering.read(&file)?;
            if config.is_object() && !gathering.travels(&file) {
                gathering.add_mcp_servers(&config["mcp"]);
                gathering.require_setting(&file, "/plugin")?;
            }
            let carried = json!({
                "permission": by_tool(take(&mut config, "permission")),
                "tools": config["tools"],
            });
            merge(&mut gathering.rules.settings, carried);
        }
        for plugin in
            ["plugin", "plugins"].map(|name| gathering.children(&store.join(name))).concat()
        {
            gathering.require(
                format!("your plugin {}", file_name(&plugin)),
                Need::Path(plugin.to_string_lossy().into()),
            );
        }
        Ok(())
    }

    /// Its last matching rule decides, so this machine's own denials go after those that came.
    fn apply_rules(&self, additions: &mut Additions, site: Site, _: &Path) -> Result<(), Failure> {
        let own =
            site.env.get("OPENCODE_CONFIG_CONTENT").and_then(|text| json5::from_str(text).ok());
        let mut config = own.unwrap_or(json!({}));
        for (key, value) in fields(&additions.settings).filter(|(_, value)| !value.is_null()) {
            merge(&mut config, json!({key: value}));
        }
        let own = self.own_config(site.env);
        for (tool, rules) in fields(&by_tool(own["permission"].clone())) {
            for (pattern, _) in fields(rules).filter(|(_, action)| *action == "deny") {
                if let Some(rules) = config
                    .get_mut("permission")
                    .and_then(|all| all.get_mut(tool))
                    .filter(|rules| rules.is_object())
                {
                    take(rules, pattern);
                    rules[pattern] = "deny".into();
                }
            }
        }
        merge(&mut config, json!({"mcp": additions.mcp_servers}));
        additions.env.insert("OPENCODE_CONFIG_CONTENT".into(), config.to_string());
        Ok(())
    }

    fn mcp_servers(&self, env: &Env, _cwd: &Path) -> Vec<String> {
        keys(&self.own_config(env)["mcp"])
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        Some((EXPORT.to_owned(), database(place)))
            .filter(|(_, path)| path.exists())
            .into_iter()
            .collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        (name == EXPORT).then(|| database(place))
    }

    fn side_folders(&self, place: Place) -> Vec<SideFolder> {
        vec![SideFolder::outputs("outputs", database(place).with_file_name("tool-output"), "tool_")]
    }

    fn is_verbatim(&self) -> bool {
        false
    }

    fn export(&self, place: Place, sink: Sink) -> io::Result<()> {
        let export = run(place, "export", place.session.as_str().as_ref())?;
        sink(EXPORT, Content::verbatim(export.path().into()))
    }

    /// The session takes its folder from where the import runs.
    fn import(&self, place: Place, _name: &str, content: &Content) -> io::Result<()> {
        #[derive(serde::Deserialize)]
        struct Export {
            info: serde_json::Value,
        }
        let file = tempfile::NamedTempFile::with_suffix(".json")?;
        content.write_to(file.path())?;
        let export: Export = serde_json::from_reader(io::BufReader::new(&file))?;
        if export.info["id"] != place.session.as_str() {
            return Err(io::Error::other("the export is of another session"));
        }
        run(place, "import", file.path()).map(drop)
    }
}
