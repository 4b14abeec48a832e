//! What a receiver accepts. Every rule comes from its own config and records, never from the
//! sender.

use std::path::{Component, Path, PathBuf};

use tote_agents::env::{self, Env};
use tote_agents::{Agent, Checkout};
use tote_core::{Settings, narrower_mode};
use tote_folder::{Review, Switch};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Error, Result};

use crate::chats::{Here, Summary};
use crate::protocol::{Offer, Terms};

pub(crate) struct Folders {
    /// Where files go.
    pub root: PathBuf,
    /// The chat's own folder in it.
    pub cwd: PathBuf,
    /// The repository here of which the agent has made `root` a worktree while it was away.
    pub worktree_of: Option<PathBuf>,
}
impl Folders {
    pub(crate) fn in_root(root: PathBuf, offer: &Offer) -> Result<Folders> {
        let cwd = root.join(inner_path(Path::new(&offer.within))?).components().collect();
        Ok(Folders { root, cwd, worktree_of: None })
    }
}

pub(crate) async fn folders(
    here: &Here,
    terms: &Terms,
    known: &Summary,
    env: &Env,
) -> Result<Folders> {
    let offer = &terms.offer;
    let home = here.user_home();
    let within = inner_path(Path::new(&offer.within))?;
    let sync = offer.bases.is_some();
    // Given the chat's own subfolder, where the repository would start.
    let above = |cwd: &Path| {
        let top = cwd.ancestors().nth(within.components().count());
        top.filter(|_| cwd.ends_with(within)).map(Path::to_owned)
    };
    let mut worktree_of = None;
    let (root, ours) = match (&terms.cwd, &known.view) {
        (Some(cwd), _) => {
            let cwd = real(&home.join(env::expand(cwd, env)))?;
            let confirmed = terms.fetch.is_none() || above(&cwd) == Some(here.root_of(&cwd).await?);
            (above(&cwd).filter(|_| confirmed).unwrap_or(cwd), terms.fetch.is_some())
        }
        (None, Some(view)) if let Some(arrived_in) = offer.arrived_in.as_ref().filter(|_| sync) => {
            let left = real(&here.root_of(&view.cwd).await?)?;
            worktree_of = Checkout::around(&left)
                .filter(|_| terms.fetch.is_some())
                .map(|checkout| checkout.main);
            match Path::new(&offer.root).strip_prefix(arrived_in) {
                Ok(inside) => (worktree_in(&left, inner_path(inside)?)?, true),
                Err(_) => (real(&env::expand(&offer.root, env))?, false),
            }
        }
        (None, Some(view)) if !sync || offer.within.is_empty() => {
            (real(Path::new(&view.cwd))?, true)
        }
        (None, Some(view)) => {
            let cwd = Path::new(&view.cwd);
            let tops = [known.local.root.clone(), Some(here.root_of(cwd).await?)];
            let Some(root) = above(cwd).filter(|root| tops.iter().flatten().any(|top| top == root))
            else {
                let why = format!("the chat now travels with all of {}", offer.root);
                return Err(refuse(terms.target_name(here), cwd, &why)
                    .hint("name a folder for that with --cwd, or use --no-sync"));
            };
            (real(&root)?, true)
        }
        (None, None) => (real(&env::expand(&offer.root, env))?, false),
    };
    if sync && home.starts_with(&root) {
        return Err(refuse(terms.target_name(here), &root, "it is a home folder, or holds one")
            .hint("choose another with --cwd, or use --no-sync"));
    } else if !ours {
        check_named(here, terms, &root, &home, env)?;
    }
    Ok(Folders { worktree_of, ..Folders::in_root(root, offer)? })
}

fn inner_path(path: &Path) -> Result<&Path> {
    let is_plain =
        |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    let outside = || format!("the other machine named the subfolder {path:?}, which leads outside");
    path.components().all(is_plain).then_some(path).ok_or_else(|| Code::Refused.error(outside()))
}

/// A place in the chat's folder for a worktree. Its files are judged by their paths from there, so
/// it must not be where an agent reads its settings.
fn worktree_in(folder: &Path, inside: &Path) -> Result<PathBuf> {
    let place = folder.join(inside);
    let is_free =
        !place.exists() || Checkout::around(&place).is_some_and(|checkout| checkout.root == place);
    if real(&place)? != place || !is_free || runs_unasked(&inside.to_string_lossy().to_lowercase())
    {
        return Err(Code::Refused
            .error(format!("{} is no place for the agent's worktree", place.display()))
            .hint("choose another with --cwd"));
    }
    Ok(place)
}

fn refuse(machine: &str, path: &Path, why: &str) -> Error {
    Code::Refused.error(format!("{machine} will not take the folder {}: {why}", path.display()))
}

fn check_named(here: &Here, terms: &Terms, path: &Path, home: &Path, env: &Env) -> Result<()> {
    let config = here.config.get();
    let sync = terms.offer.bases.is_some();
    let roots = config
        .receive
        .roots
        .iter()
        .filter_map(|root| real(&home.join(env::expand(root, env))).ok());
    let Some(root) = roots.filter(|root| path.starts_with(root)).max() else {
        let hint = "choose a folder there with --cwd '~/PATH', or add to `receive.roots` in its \
                    config.toml";
        return Err(
            refuse(terms.target_name(here), path, "it is outside `receive.roots`").hint(hint)
        );
    };
    let top = path
        .strip_prefix(if path.starts_with(home) { home.max(&root) } else { &root })
        .ok()
        .and_then(|rest| rest.iter().next());
    let hidden = top.is_some_and(|name| {
        name.as_encoded_bytes().starts_with(b".") || name.eq_ignore_ascii_case("Library")
    });
    let variables = Agent::store_variables().chain(["TOTE_HOME"]);
    let mut stores = variables.filter_map(|name| real(&env::expand(env.get(name)?, env)).ok());
    if hidden || stores.any(|store| path.starts_with(&store) || (sync && store.starts_with(path))) {
        return Err(refuse(
            terms.target_name(here),
            path,
            "settings and agents' stores are kept there",
        )
        .hint("choose another with --cwd"));
    }
    Ok(())
}

/// With every symlink resolved, as far as the path exists.
pub(crate) fn real(path: &Path) -> Result<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
    let resolved =
        existing.and_then(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
    match resolved {
        Some((start, rest))
            if path.is_absolute()
                && rest.components().all(|part| matches!(part, Component::Normal(_))) =>
        {
            Ok(start.join(rest).components().collect())
        }
        _ => Err(Code::Refused
            .error(format!("{} is not a usable folder path", path.display()))
            .hint("choose another with --cwd")),
    }
}

/// The settings that the chat gets here, and what to tell the user about them.
pub(crate) fn settings(
    here: &Here,
    terms: &Terms,
    known: &Summary,
    mut asked: Settings,
) -> Result<(Settings, Vec<String>)> {
    let mut warnings = Vec::new();
    if asked.agent != terms.offer.settings.agent
        || [&asked.model, &asked.mode].into_iter().flatten().any(|word| word.starts_with('-'))
    {
        return Err(
            Code::Refused.error("the chat's log does not match what the other machine offered")
        );
    }
    if terms.fetch.is_some() {
        let (policy, mode) = known.ceiling();
        if asked.policy > policy && terms.policy.is_none() {
            warnings.push(format!(
                "its policy is {policy} here, not {}; --policy or `tote set` widens it",
                asked.policy
            ));
        }
        let allowed = narrower_mode(asked.mode.clone(), mode);
        if let Some(lost) = asked.mode.filter(|asked| Some(asked) != allowed.as_ref()) {
            warnings.push(format!(
                "its mode {lost} does not come along; `tote set --mode` sets it again"
            ));
        }
        asked = Settings { policy: asked.policy.min(policy), mode: allowed, ..asked };
    }
    let config = here.config.get();
    // A policy that was chosen for this machine holds again, unless the chat's own has changed
    // since.
    let chosen_here = known.view.as_ref().map(|view| view.policy.min(config.receive.max_policy));
    let is_remembered = terms.fetch.is_none()
        && terms.policy.is_none()
        && known.local.came_with == Some(asked.policy);
    if let Some(policy) = chosen_here.filter(|policy| {
        // A takeover would otherwise allow what has been waiting for the user's answer.
        let widens_unseen = terms.for_standby && *policy > asked.policy;
        is_remembered
            && !widens_unseen
            && *policy != asked.policy
            && asked.policy <= config.receive.max_policy
    }) {
        warnings.push(format!(
            "its policy on {} is {policy}, as it last was there; --policy changes that",
            terms.target_name(here)
        ));
        asked.policy = policy;
    }
    asked.policy = terms.policy.unwrap_or(asked.policy);
    if asked.policy > config.receive.max_policy {
        let host = terms.target_name(here);
        let most = config.receive.max_policy;
        return Err(Code::Refused
            .error(format!(
                "{host} takes no policy above {most}, and the chat's is {}",
                asked.policy
            ))
            .hint(format!("move it with --policy {most}")));
    }

    if !known.local.forked && here.chats.name_is_taken(&asked.name, Some(&known.id)) {
        let hint = format!("rename one of them with `tote set {} --name NAME`", known.id);
        return Err(Code::Refused
            .error(format!(
                "{} already has another chat called {}",
                terms.target_name(here),
                asked.name
            ))
            .hint(hint));
    }
    Ok((asked, warnings))
}

/// A fetch needs `--trust` to change what an agent or git runs without asking.
pub(crate) fn files(terms: &Terms, review: &Review) -> Result<()> {
    if terms.fetch.as_ref().is_none_or(|fetch| fetch.trust) {
        return Ok(());
    }
    let changed = review
        .changed
        .iter()
        .map(ToString::to_string)
        .filter(|path| runs_unasked(&path.to_lowercase()));
    let files: Vec<String> = changed.chain(review.rebase_commands.clone()).collect();
    if files.is_empty() {
        return Ok(());
    }
    let problem = "that would change files that say what runs here without asking";
    Err(Error {
        files,
        ..Code::Refused
            .error(problem)
            .hint("look at those on the other machine, then run the command again with --trust")
    })
}

/// A sync leaves the agent on its branch, and keeps its edits off another, unless the user's side
/// is to win.
pub(crate) fn branch_in_a_sync(terms: &Terms, review: &Review) -> Result<()> {
    let user_has_switched = match (&review.switch, terms.fetch.is_some()) {
        (Some(Switch::OnTarget), true) => terms.on_conflict != OnConflict::Target,
        (Some(Switch::OnSource(_)), false) => terms.on_conflict != OnConflict::Source,
        _ => false,
    };
    if !user_has_switched {
        return Ok(());
    }
    let conflict = Code::Conflict
        .error("another branch is checked out here than the chat works on, so nothing was synced")
        .hint("switch back, or take the chat along to this one with --on-conflict target");
    Err(Error { files: vec![".git/HEAD".into()], ..conflict })
}

pub(crate) fn runs_unasked(path: &str) -> bool {
    let is_jujutsus = path.split('/').any(|part| part == ".jj") && path.contains("config");
    is_jujutsus || Agent::runs_unasked(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_and_hooks_run_unasked_and_instructions_do_not() {
        for path in [
            ".claude/settings.local.json",
            "app/.mcp.json",
            ".claude",
            ".pi/extensions/a.js",
            ".codex/config.toml",
            ".codex/rules/default.rules",
            ".gemini/policies/a.toml",
            "opencode.jsonc",
        ] {
            assert!(runs_unasked(path), "{path}");
        }
        for path in ["claude.md", ".claude/skills/a/skill.md", "src/settings.json"] {
            assert!(!runs_unasked(path), "{path}");
        }
    }
}
