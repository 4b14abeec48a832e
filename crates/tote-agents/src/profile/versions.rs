//! Which release of an agent a machine has, and which tote has been tested with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use tote_core::Host;

use super::Agent;
use super::shared_file::read_json;
use crate::env::{self, Env};

const ANSWER_WAIT: Duration = Duration::from_secs(10);
const LEAST_NODE: u32 = 22;

/// By the name of each program.
pub type Versions = BTreeMap<String, String>;

/// A program that `scripts/agents.json` pins.
pub(crate) struct Tested {
    pub program: &'static str,
    pub version: &'static str,
    /// Those under which it runs.
    pub hosts: &'static [Host],
}

impl Agent {
    /// Of its programs that are installed, and that run under any of these hosts.
    pub async fn versions(&self, env: &Env, hosts: &[Host]) -> Versions {
        let mut versions = Versions::new();
        for Tested { program, hosts: runs_under, .. } in self.basics().tested {
            if !runs_under.iter().any(|host| hosts.contains(host)) {
                continue;
            }
            let Some(path) = env::find(program, env).and_then(|path| path.canonicalize().ok())
            else {
                continue;
            };
            let version = match of_its_package(&path) {
                Some(version) => Some(version),
                None => version_as_it_says(path, env).await,
            };
            versions.extend(version.map(|version| (program.to_string(), version)));
        }
        versions
    }

    /// For an agent that has failed to start. With too old a Node, its own words seldom say so.
    pub async fn hint_at_old_node(&self, env: &Env) -> Option<String> {
        let node = env::find("node", env).filter(|_| !self.basics().packages.is_empty())?;
        let version = version_as_it_says(node.clone(), env).await?;
        let major: u32 = version.split('.').next()?.parse().ok()?;
        (major < LEAST_NODE).then(|| {
            format!(
                "{} is Node {version}; put Node {LEAST_NODE} or later first on the login \
                 shell's PATH",
                node.display()
            )
        })
    }

    pub fn tested_versions(&self) -> Versions {
        let all = self.basics().tested.iter();
        all.map(|tested| (tested.program.into(), tested.version.into())).collect()
    }
}

/// In words, the programs of which `theirs` has an earlier release than `ours`.
pub fn older(theirs: &Versions, ours: &Versions) -> Vec<String> {
    let numbers = |version: &str| -> Vec<u64> {
        version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    };
    let behind = theirs.iter().filter_map(|(program, old)| {
        let new = ours.get(program).filter(|new| numbers(old) < numbers(new))?;
        Some(format!("{program} {old}, not {new}"))
    });
    behind.collect()
}

fn of_its_package(program: &Path) -> Option<String> {
    let inside = program
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.iter().any(|part| part == "node_modules"));
    inside
        .into_iter()
        .find_map(|folder| super::text(&read_json(&folder.join("package.json"))["version"]))
}

pub(crate) async fn version_as_it_says(program: PathBuf, env: &Env) -> Option<String> {
    static ANSWERS: Mutex<BTreeMap<PathBuf, (SystemTime, Option<String>)>> =
        Mutex::new(BTreeMap::new());
    let built = program.metadata().and_then(|about| about.modified()).ok()?;
    if let Some((_, version)) = ANSWERS.lock().ok()?.get(&program).filter(|(at, _)| *at == built) {
        return version.clone();
    }
    let mut command = tokio::process::Command::new(&program);
    command
        .arg("--version")
        .env_clear()
        .envs(env)
        .current_dir("/")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(ANSWER_WAIT, command.output()).await.ok()?.ok()?;
    let is_version =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    let version = String::from_utf8_lossy(&output.stdout)
        .split_whitespace()
        .map(|word| word.trim_start_matches('v'))
        .find(is_version)
        .map(String::from);
    ANSWERS.lock().ok()?.insert(program, (built, version.clone()));
    version
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_tested_versions_are_those_that_the_tests_run() {
        let programs =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cache/agents/node_modules/.bin");
        let env = Env::from([("PATH".into(), programs.into())]);
        for agent in Agent::built_in() {
            assert_eq!(agent.versions(&env, &agent.hosts()).await, agent.tested_versions());
        }
    }

    #[test]
    fn versions_compare_by_their_numbers() {
        let of = |version: &str| Versions::from([("codex".into(), version.into())]);
        assert_eq!(older(&of("0.99.3"), &of("0.177.0")), ["codex 0.99.3, not 0.177.0"]);
        assert!(older(&of("0.177.0"), &of("0.99.3")).is_empty());
    }
}
