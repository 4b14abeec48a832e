//! Gemini keeps `tmp/<slug>/chats/session-<minute>-<id[:8]>.jsonl`, and gives each folder its slug
//! in `projects.json`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use tote_core::Host;
use tote_core::chat::Failure;

use super::shared_file::{read_json, rewrite};
use super::{Asking, Basics, Place, Profile, Tested, children, file_name, keys};
use crate::env::Env;
use crate::rules::{Additions, Gathering, Module, Site};
use crate::vault::{Content, SideFolder, displace, write_native};

pub(super) struct Gemini;

/// Loading starts a new file named for this minute and the id, and so ruins a session from this
/// minute. Under a name from the past it is safe.
const LONG_AGO: &str = "2000-01-01T00-00";

const POLICIES: &str = "policies";
/// The settings that restrict it.
const LIMITS: [&str; 7] = [
    "/tools/core",
    "/tools/exclude",
    "/tools/confirmationRequired",
    "/tools/sandbox",
    "/security/disableYoloMode",
    "/mcp/excluded",
    "/hooks/BeforeTool",
];

fn store(place: Place) -> PathBuf {
    Gemini.store(place.env)
}

fn projects(place: Place) -> Value {
    let content = fs::read(store(place).join("projects.json")).unwrap_or_default();
    serde_json::from_slice(&content)
        .ok()
        .filter(|all: &Value| all["projects"].is_object())
        .unwrap_or(json!({"projects": {}}))
}

/// The folder's slug, or the one that it would get.
fn slug(place: Place, projects: &Value) -> String {
    if let Some(known) = projects["projects"][&*place.cwd.to_string_lossy()].as_str() {
        return known.to_owned();
    }
    let name = file_name(place.cwd).to_lowercase();
    let words: Vec<&str> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let plain = if words.is_empty() { "project".to_owned() } else { words.join("-") };
    let numbered = (1..).map(|number| format!("{plain}-{number}"));
    let taken = |slug: &String| store(place).join("tmp").join(slug).exists();
    std::iter::once(plain.clone()).chain(numbered).find(|slug| !taken(slug)).unwrap_or_default()
}

fn chats(place: Place) -> PathBuf {
    store(place).join("tmp").join(slug(place, &projects(place))).join("chats")
}

fn ending(place: Place) -> String {
    format!("-{}.jsonl", place.session.as_str().chars().take(8).collect::<String>())
}

fn copies(place: Place) -> impl Iterator<Item = PathBuf> {
    children(&chats(place)).filter(move |path| file_name(path).ends_with(&ending(place)))
}

impl Profile for Gemini {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["gemini", "--acp"],
            packages: &["@google/gemini-cli"],
            login: "run `gemini` and sign in, or set GEMINI_API_KEY",
            sign_in: &["gemini"],
            store: ".gemini",
            store_variables: &["GEMINI_CLI_HOME"],
            personal: &[
                ".gemini/GEMINI.md",
                ".gemini/commands",
                ".gemini/skills",
                ".gemini/agents",
                ".agents/skills",
            ],
            in_project: &[".gemini", "GEMINI.md"],
            runs_unasked: &[
                ".gemini/settings",
                ".gemini/hooks",
                ".gemini/extensions",
                ".gemini/policies",
            ],
            session_markers: &["GEMINI_CLI"],
            asking: Asking::InMode("default"),
            tested: &[Tested { program: "gemini", version: "0.72.0", hosts: &[Host::Acp] }],
            ..Basics::default()
        }
    }

    fn store(&self, env: &Env) -> PathBuf {
        super::store(env, "GEMINI_CLI_HOME", "").join(".gemini")
    }

    /// It takes policies by a flag, and settings only from its own files.
    fn gather_rules(&self, gathering: &mut Gathering) -> Result<(), Failure> {
        let store = self.store(gathering.env);
        for policy in gathering.children(&store.join(POLICIES)) {
            if policy.extension().is_some_and(|end| end == "toml") {
                let place = gathering.carry_limit(&policy)?;
                gathering.rules.modules.push(Module { kind: POLICIES.into(), place });
            }
        }
        for file in
            [store, gathering.cwd.join(".gemini")].map(|folder| folder.join("settings.json"))
        {
            let settings = gathering.read(&file)?;
            if settings.is_object() && !gathering.travels(&file) {
                LIMITS.iter().try_for_each(|pointer| gathering.require_setting(&file, pointer))?;
                gathering.leave_mcp_servers(&settings["mcpServers"]);
            }
        }
        Ok(())
    }

    fn apply_rules(&self, additions: &mut Additions, site: Site, _: &Path) -> Result<(), Failure> {
        let mut policies: Vec<String> = additions.modules(POLICIES).map(String::from).collect();
        // With that flag it no longer reads its own.
        if !policies.is_empty() {
            policies.push(self.store(site.env).join(POLICIES).display().to_string());
        }
        for policy in policies {
            additions.add_flag("--policy", policy);
        }
        Ok(())
    }

    /// A load leaves a nearly empty twin beside the real file.
    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let fullest = copies(place).max_by_key(|path| path.metadata().map(|meta| meta.len()).ok());
        fullest.map(|path| ("session.jsonl".to_owned(), path)).into_iter().collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        (name == "session.jsonl")
            .then(|| chats(place).join(format!("session-{LONG_AGO}{}", ending(place))))
    }

    fn side_folders(&self, place: Place) -> Vec<SideFolder> {
        let project = chats(place).with_file_name("");
        let outputs = project.join("tool-outputs").join(format!("session-{}", place.session));
        vec![
            SideFolder::own("outputs", outputs),
            SideFolder::own("plans-and-tasks", project.join(place.session.as_str())),
        ]
    }

    fn import(&self, place: Place, name: &str, content: &Content) -> io::Result<()> {
        rewrite(&store(place).join("projects.json"), || {
            let mut all = projects(place);
            let cwd = place.cwd.to_string_lossy();
            let slug = slug(place, &all);
            if !all["projects"][&*cwd].is_null() {
                return Ok(None);
            }
            write_native(
                &store(place).join("tmp").join(&slug).join(".project_root"),
                &cwd.as_bytes().to_vec().into(),
            )?;
            all["projects"][&*cwd] = slug.into();
            Ok(Some(format!("{all:#}")))
        })?;
        let Some(path) = self.session_path(place, name) else { return Ok(()) };
        copies(place).filter(|twin| *twin != path).try_for_each(|twin| displace(&twin))?;
        write_native(&path, content)
    }

    fn mcp_servers(&self, env: &Env, _cwd: &Path) -> Vec<String> {
        keys(&read_json(&self.store(env).join("settings.json"))["mcpServers"])
    }

    fn is_verbatim(&self) -> bool {
        false
    }

    fn needs_import_to_resume(&self) -> bool {
        true
    }
}
