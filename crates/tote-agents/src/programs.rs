//! The programs that an agent has run, and how another machine's differ from them.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::join_all;

use crate::Versions;
use crate::env::{self, Env};
use crate::profile::version_as_it_says;
use crate::rules::commands_in;

const MAX_PROGRAMS: usize = 100;
/// No other program is run for its version: `--version` might mean anything to it.
const TOOLCHAINS: [&str; 14] = [
    "node", "npm", "pnpm", "yarn", "bun", "deno", "python", "python3", "ruby", "java", "php",
    "dotnet", "cargo", "psql",
];
/// Agents' names for their own tools, and what a shell has built in.
const NO_PROGRAMS: [&str; 8] = ["read", "write", "edit", "cd", "command", "type", "wait", "tote"];

/// The first of them, in shell commands or in the titles of tool calls.
pub fn named_in<'a>(commands: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let is_a_program = |name: &String| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.+".contains(c);
        !name.is_empty() && name.chars().all(is_plain) && !NO_PROGRAMS.contains(&&**name)
    };
    let mut names = BTreeSet::new();
    for name in commands.flat_map(commands_in).filter(is_a_program) {
        if ["npm", "npx", "pnpm", "yarn"].contains(&&*name) {
            names.insert("node".into());
        }
        names.insert(name);
        if names.len() >= MAX_PROGRAMS {
            break;
        }
    }
    names
}

/// Those that this machine has outside the chat's folder, each toolchain with its major version.
pub async fn installed(names: BTreeSet<String>, env: &Env, cwd: &Path) -> Versions {
    let describe = async |name: String| {
        let path = env::find(&name, env).filter(|path| !path.starts_with(cwd))?;
        let version = major_version(&name, &path, env).await;
        Some((name, version.unwrap_or_default()))
    };
    join_all(names.into_iter().map(describe)).await.into_iter().flatten().collect()
}

/// What sets this machine apart from the one that has `theirs`, as the rest of a sentence.
pub async fn lacking(theirs: &Versions, env: &Env) -> Option<String> {
    let mut missing = Vec::new();
    let mut different = Vec::new();
    for (name, wanted) in theirs.iter().take(MAX_PROGRAMS) {
        let Some(path) = env::find(name, env) else {
            missing.push(name.as_str());
            continue;
        };
        let own = major_version(name, &path, env).await;
        let other = own.filter(|own| !wanted.is_empty() && own != wanted);
        different.extend(other.map(|own| format!("{name} {own}, not {wanted}")));
    }
    let parts = [("lacks", missing.join(", ")), ("has", different.join(", and "))];
    let told = parts.iter().filter(|(_, names)| !names.is_empty());
    let words =
        told.map(|(verb, names)| format!("{verb} {names}")).collect::<Vec<_>>().join("; it ");
    (!words.is_empty()).then(|| format!("{words}, which the agent has run in this chat"))
}

/// Python, Ruby and PHP make their large changes in the second number.
async fn major_version(name: &str, path: &Path, env: &Env) -> Option<String> {
    TOOLCHAINS.contains(&name).then_some(())?;
    let version = version_as_it_says(path.into(), env).await?;
    let numbers = if ["python", "python3", "ruby", "php"].contains(&name) { 2 } else { 1 };
    Some(version.split('.').take(numbers).collect::<Vec<_>>().join("."))
}
