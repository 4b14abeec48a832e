//! What a repository needs, beyond its state, for a commit there to be what it would be here.
//!
//! The sender only describes. No command travels, and the receiver writes nothing but plain values
//! and the settings that are spelled out in this file.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{Config, Repo, git, serves_a_checkout_in};
use crate::disk;
use crate::error::{At, Error, Result};
use crate::scan::Scan;
use crate::snapshot::{GitKey, Key, RelPath, Snapshot, files_in, repos_in};

pub(super) const LFS: &str = "lfs";
/// What `git lfs install` writes.
const LFS_SETTINGS: [(&str, &str); 3] = [
    ("clean", "git-lfs clean -- %f"),
    ("smudge", "git-lfs smudge -- %f"),
    ("process", "git-lfs filter-process"),
];
const AUTHOR_KEYS: [&str; 2] = ["user.name", "user.email"];
/// Says that a repository's own author is one that a move has set, and so may set again.
const AUTHOR_CARRIED: &str = "tote.authorcarried";
const PATHS_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub(crate) at: RelPath,
    /// For [`AUTHOR_KEYS`].
    author: [Option<String>; 2],
    filters: Vec<Filter>,
    hooks: Vec<String>,
    /// Each remote of a partial clone, and what it leaves out.
    promisors: Vec<(String, Option<String>)>,
    /// Ignore patterns that are in no file that travels.
    ignore_rules: Vec<BString>,
    /// The repository in the same folder of which this is a worktree.
    pub(crate) linked_to: Option<RelPath>,
    /// Its repository's git directory, if that lies in the folder under a name of its own.
    pub(crate) git_dir: Option<GitDir>,
    /// The branches that its other worktrees have checked out.
    pub(crate) busy_branches: Vec<BString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GitDir {
    pub at: RelPath,
    pub is_bare: bool,
    /// This checkout is one of its linked worktrees.
    pub is_shared: bool,
}

/// One that is set up, and that some attribute names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Filter {
    name: String,
    /// Its patterns in attribute files that do not travel.
    outside_patterns: Vec<String>,
    /// The first few files that it applies to.
    paths: Vec<String>,
}

impl Setup {
    pub(crate) fn of_all(root: &Path, scan: &Scan) -> Result<Vec<Setup>> {
        let snapshot = &scan.snapshot;
        let real_root = root.canonicalize().at(root)?;
        let mut repos = Vec::new();
        for at in repos_in(snapshot).into_iter().filter(|at| !scan.withholds(at)) {
            let Some(repo) = Repo::at(&at.under(root)) else { continue };
            let common = repo.common_dir()?;
            repos.push((repo, at, common));
        }
        // Main checkouts go first, so that each is in place before its worktrees are linked to it.
        repos.sort_by_key(|(repo, ..)| repo.worktree_entry().is_some());
        let setup = |(repo, at, common): &(Repo, RelPath, PathBuf)| {
            let config = Config::of(repo)?;
            let is_shared = repo.worktree_entry().is_some();
            let git_dir = RelPath::from_root(&real_root, common)
                .filter(|_| serves_a_checkout_in(common, root))
                .map(|at| GitDir { at, is_bare: config.is_true("core.bare"), is_shared });
            let main = repos.iter().find(|(other, _, its_common)| {
                its_common == common && (git_dir.is_none() || other.worktree_entry().is_none())
            });
            let with_filter = |remote: String| {
                let leaves_out = config.get(&format!("remote.{remote}.partialclonefilter"));
                (remote, leaves_out)
            };
            Ok(Setup {
                at: at.clone(),
                author: AUTHOR_KEYS.map(|key| config.get(key)),
                filters: filters(repo, at, &config, snapshot)?,
                hooks: active_hooks(repo, &config)?,
                promisors: config.promisors().into_iter().map(with_filter).collect(),
                ignore_rules: repo.rules_to_carry(at, &config, snapshot, &scan.rules)?,
                linked_to: main.map(|(_, main, _)| main).filter(|main| *main != at).cloned(),
                git_dir,
                busy_branches: repo.branches_in_use(snapshot.get(&GitKey::head().of(at)))?,
            })
        };
        repos.iter().map(setup).collect()
    }

    /// Whether a change of `key` may change a setup.
    pub(crate) fn depends_on(key: &Key) -> bool {
        match key {
            Key::File(path) => is_attribute_file(path),
            Key::Git(_, key) => matches!(key, GitKey::Format | GitKey::Config(_)),
        }
    }

    pub(crate) fn shares_refs_with(&self, other: &Setup) -> bool {
        self.holder_of_refs() == other.holder_of_refs()
    }

    fn holder_of_refs(&self) -> &RelPath {
        let git_dir = self.git_dir.as_ref().map(|dir| &dir.at);
        git_dir.or(self.linked_to.as_ref()).unwrap_or(&self.at)
    }

    pub(crate) fn is_partial(&self) -> bool {
        !self.promisors.is_empty()
    }

    pub(crate) fn has_filters(&self) -> bool {
        !self.filters.is_empty()
    }

    pub(crate) fn uses_lfs(&self) -> bool {
        self.filters.iter().any(|filter| filter.name == LFS)
    }

    /// Refuses files that this machine's git would commit as they are. `repo` is None while the
    /// repository is new here.
    pub(crate) fn check(&self, repo: Option<&Repo>, place: &Path) -> Result<()> {
        let names = self
            .filters
            .iter()
            .map(|filter| &filter.name)
            .chain(self.promisors.iter().map(|(remote, _)| remote));
        let patterns = self.filters.iter().flat_map(|filter| &filter.outside_patterns);
        if let Some(odd) = names.chain(patterns).find(|word| word.contains(char::is_control)) {
            return Err(Error::Invalid(format!("the git setting {odd:?}")));
        }
        for Filter { name, paths, .. } in
            self.filters.iter().filter(|filter| !filter.paths.is_empty())
        {
            let config = repo.map_or_else(Config::of_the_user, Config::of)?;
            let works = has_command(&config, name) || (name == LFS && has_lfs());
            if !works {
                let name = name.clone();
                let paths = paths.clone();
                let place = place.to_owned();
                return Err(Error::NoFilter { name, paths, place });
            }
        }
        Ok(())
    }

    /// The warning about the hooks that `repo` lacks.
    pub(crate) fn hooks_left_behind(&self, repo: Option<&Repo>) -> Result<Option<String>> {
        if self.hooks.is_empty() {
            return Ok(None);
        }
        let here = repo
            .map(|repo| active_hooks(repo, &Config::of(repo)?))
            .transpose()?
            .unwrap_or_default();
        let lacking: Vec<&str> =
            self.hooks.iter().filter(|hook| !here.contains(hook)).map(String::as_str).collect();
        let folder = self.at.join(b".git");
        Ok((!lacking.is_empty()).then(|| {
            format!(
                "these hooks of {folder} stay behind, and no longer run: {}",
                lacking.join(", ")
            )
        }))
    }

    /// `is_users_own` is for a repository on the machine that the user sits at, whose choices
    /// stand.
    pub(crate) fn apply(&self, repo: &Repo, is_users_own: bool) -> Result<()> {
        let config = Config::of(repo)?;
        // Worktrees have one such file between them.
        if !is_users_own && (self.linked_to.is_none() || repo.worktree_entry().is_none()) {
            repo.write_carried_excludes(&self.ignore_rules)?;
        }
        let mut wanted: Vec<(String, String)> = Vec::new();
        for (key, value) in AUTHOR_KEYS.iter().zip(&self.author) {
            let stands = match is_users_own {
                true => config.get(key).is_some(),
                false => config.has_own(key) && !config.is_true(AUTHOR_CARRIED),
            };
            if let Some(value) =
                value.clone().filter(|value| !stands && config.get(key).as_ref() != Some(value))
            {
                wanted.extend([(key.to_string(), value), (AUTHOR_CARRIED.into(), "true".into())]);
            }
        }
        for (remote, leaves_out) in &self.promisors {
            wanted.push((format!("remote.{remote}.promisor"), "true".into()));
            wanted.extend(
                leaves_out
                    .clone()
                    .map(|spec| (format!("remote.{remote}.partialclonefilter"), spec)),
            );
        }
        for filter in self
            .filters
            .iter()
            .filter(|filter| !is_users_own || !has_command(&config, &filter.name))
        {
            wanted.extend(filter.settings(&config));
            filter.add_patterns(&repo.dirs()?.meta("info/attributes"))?;
        }
        wanted.retain(|(key, value)| config.get(key).as_ref() != Some(value));
        wanted.iter().try_for_each(|(key, value)| {
            repo.run(&["config", "--local", "--", key, value]).map(drop)
        })
    }
}

impl Filter {
    /// git passes over a filter that is missing or fails, unless it is `required`.
    fn settings(&self, config: &Config) -> Vec<(String, String)> {
        let key = |part: &str| format!("filter.{}.{part}", self.name);
        let mut settings = vec![("required", "true")];
        if self.name == LFS && !has_command(config, LFS) && has_lfs() {
            settings.extend(LFS_SETTINGS);
        } else if config.get(&key("clean")).is_some() && config.get(&key("smudge")).is_none() {
            settings.push(("smudge", "cat"));
        }
        settings.into_iter().map(|(part, value)| (key(part), value.into())).collect()
    }

    fn add_patterns(&self, attributes: &Path) -> Result<()> {
        let known = fs::read(attributes).unwrap_or_default();
        let has =
            |pattern: &String| filter_lines(&known).contains(&(pattern.clone(), self.name.clone()));
        let lacking = self.outside_patterns.iter().filter(|pattern| !has(pattern));
        let lines: String =
            lacking.map(|pattern| format!("\n{pattern} filter={}\n", self.name)).collect();
        if lines.is_empty() {
            return Ok(());
        }
        disk::make_parent(attributes)?;
        fs::write(attributes, [&known, lines.as_bytes()].concat()).at(attributes)
    }
}

fn is_attribute_file(path: &RelPath) -> bool {
    path.as_path().ends_with(".gitattributes")
}

fn has_command(config: &Config, filter: &str) -> bool {
    let is_set = |part: &&str| {
        config.get(&format!("filter.{filter}.{part}")).is_some_and(|command| !command.is_empty())
    };
    ["clean", "process"].iter().any(is_set)
}

fn has_lfs() -> bool {
    git(Path::new("/")).args(["lfs", "version"]).output().is_ok_and(|done| done.status.success())
}

/// Each pattern of an attribute file that has a filter, and that filter.
fn filter_lines(content: &[u8]) -> Vec<(String, String)> {
    let text = content.to_str_lossy();
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let with_filter = lines.filter_map(|line| {
        let filter = line.split_whitespace().find_map(|word| word.strip_prefix("filter="))?;
        let pattern = match line.strip_prefix('"') {
            Some(quoted) => format!("\"{}\"", quoted.split_once('"')?.0),
            None => line.split_whitespace().next()?.into(),
        };
        Some((pattern, filter.to_owned()))
    });
    with_filter.collect()
}

fn filters(repo: &Repo, at: &RelPath, config: &Config, snapshot: &Snapshot) -> Result<Vec<Filter>> {
    let read = |file: PathBuf| filter_lines(&fs::read(file).unwrap_or_default());
    let usual = || Some(ignore::gitignore::gitconfig_excludes_path()?.with_file_name("attributes"));
    let users = repo.path_setting(config, "core.attributesfile")?.or_else(usual);
    let outside: Vec<_> =
        users.into_iter().chain([repo.dirs()?.meta("info/attributes")]).flat_map(read).collect();
    let files = files_in(snapshot, at).filter(|(path, _)| is_attribute_file(path));
    let inside = files
        .filter_map(|(path, _)| path.strip(at))
        .flat_map(|path| read(path.under(&repo.work_tree)));
    let names: BTreeSet<String> = inside.chain(outside.clone()).map(|(_, name)| name).collect();

    let is_set_up = |name: &String| {
        has_command(config, name) || config.is_true(&format!("filter.{name}.required"))
    };
    let describe = |name: String| {
        let own = outside.iter().filter(|(_, filter)| *filter == name);
        let outside_patterns = own.map(|(pattern, _)| pattern.clone()).collect();
        let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        let mut command = repo.command(&list);
        command.env_remove("GIT_LITERAL_PATHSPECS").arg(format!(":(attr:filter={name})"));
        let listed = command.output().at(&repo.work_tree)?;
        if !listed.status.success() {
            return Err(repo.failure(&list, &listed.stderr));
        }
        let paths = listed.stdout.split_str("\0").filter(|path| !path.is_empty()).take(PATHS_NAMED);
        Ok(Filter {
            paths: paths.map(|path| at.join(path).to_string()).collect(),
            name,
            outside_patterns,
        })
    };
    names.into_iter().filter(is_set_up).map(describe).collect()
}

/// Without those of Git LFS, which installs them by itself.
fn active_hooks(repo: &Repo, config: &Config) -> Result<Vec<String>> {
    let folder = repo.path_setting(config, "core.hookspath")?.unwrap_or(repo.dirs()?.meta("hooks"));
    let is_active = |path: &PathBuf| {
        path.extension().is_none()
            && path
                .metadata()
                .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
            && !fs::read(path)
                .is_ok_and(|script| script.lines().count() < 5 && script.contains_str("git lfs "))
    };
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let names = files.filter(is_active).filter_map(|path| Some(path.file_name()?.to_str()?.into()));
    Ok(names.collect::<BTreeSet<String>>().into_iter().collect())
}

impl Repo {
    /// With `~` expanded as git does it.
    pub(super) fn path_setting(&self, config: &Config, key: &str) -> Result<Option<PathBuf>> {
        let Some(value) = config.get(key) else { return Ok(None) };
        let path = self.run(&["config", "--path", "--default", &value, "--get", "tote.unset"])?;
        Ok(Some(self.work_tree.join(path.trim_ascii_end().to_path_lossy())))
    }
}
