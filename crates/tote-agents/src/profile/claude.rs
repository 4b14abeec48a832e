//! Claude Code keeps `projects/<folder>/<id>.jsonl`, and beside it `<id>/` for subagents and large
//! tool results.

use std::path::{Path, PathBuf};

use super::{Basics, Place, Profile, children, newest};
use crate::vault::files_below;

pub(super) struct Claude;

fn projects(place: Place) -> PathBuf {
    place.store("CLAUDE_CONFIG_DIR", ".claude").join("projects")
}

impl Profile for Claude {
    fn basics(&self) -> Basics {
        Basics {
            acp: &["claude-agent-acp"],
            install: "run `npm install -g @agentclientprotocol/claude-agent-acp`",
            login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
            starts_early: true,
            verified: true,
        }
    }

    fn session_files(&self, place: Place) -> Vec<(String, PathBuf)> {
        let (id, name) = (place.session.as_str(), format!("{}.jsonl", place.session));
        // It resumes from any project's folder, and prefers that of the cwd.
        let here = self.session_path(place, &name).filter(|path| path.exists());
        let anywhere = || newest(children(&projects(place)).map(|project| project.join(&name)));
        let Some(main) = here.or_else(anywhere) else { return Vec::new() };
        let beside = files_below(&main.with_file_name(id)).into_iter();
        beside.map(|(name, path)| (format!("{id}/{name}"), path)).chain([(name, main)]).collect()
    }

    fn session_path(&self, place: Place, name: &str) -> Option<PathBuf> {
        let rest = name.strip_prefix(place.session.as_str())?;
        (rest == ".jsonl" || rest.starts_with('/'))
            .then(|| projects(place).join(project_name(place.cwd)).join(name))
    }
}

fn project_name(cwd: &Path) -> String {
    const LONGEST: usize = 200;
    let units: Vec<u16> = cwd.to_string_lossy().encode_utf16().collect();
    let plain = |unit: &u16| {
        char::from_u32((*unit).into()).filter(char::is_ascii_alphanumeric).unwrap_or('-')
    };
    let name: String = units.iter().take(LONGEST).map(plain).collect();
    if units.len() <= LONGEST {
        return name;
    }
    let hash =
        units.iter().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add((*unit).into()));
    let places =
        std::iter::successors(Some(hash.unsigned_abs()), |rest| (*rest >= 36).then(|| rest / 36));
    let digits: Vec<char> = places.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{name}-{}", digits.iter().rev().collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_named_as_claude_code_names_it() {
        assert_eq!(project_name(Path::new("/w/my_repo.v2/é 😀")), "-w-my-repo-v2-----");
    }
}
