//! What a source says of a chat and its folder, for the other machine to check.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tote_agents::{Checkout, Versions};
use tote_core::scene::some_of;
use tote_core::{Event, TransferId};
use tote_folder::{Includes, Origin, Outgoing};
use tote_replica::{Folder, Session};
use tote_rpc::{Code, Result};

use super::words::{folder_error, neighbours};
use crate::chats::{Here, Open, Slot};
use crate::protocol::Offer;
use crate::store::tables;
use crate::{blocking, random_id};

/// How a chat's folder is to travel.
pub(crate) struct Files {
    /// More patterns for the folder to remember.
    pub include: Vec<String>,
    /// The other machine may fetch history from the repository's remote.
    pub with_origin: bool,
}

/// With the folder, unless the files stay.
pub(crate) async fn offer(
    slot: &Arc<Slot>,
    root: &Path,
    files: Option<Files>,
) -> Result<(Offer, Option<Folder>)> {
    let here = &slot.here;
    let mut open = slot.open().await?;
    let settings = open.chat().history().settings.clone();
    let env = open.session_env().await?;
    let cwd = PathBuf::from(&settings.cwd);
    let home = here.user_home();
    let came_to = open.local.came_to.clone().filter(|folder| files.is_some() && *folder != cwd);
    let has_session = open.chat().history().resumable().is_some();
    drop(open);

    let (folder, past) = match files {
        Some(Files { include, with_origin }) => {
            let here = here.clone();
            let root = root.to_owned();
            blocking(move || {
                let folder = travelling(&here, &root, &include)?;
                let past = Past::of(&folder, with_origin);
                Ok((Some(folder), past))
            })
            .await?
        }
        None => (None, Past::default()),
    };
    let agent = here.config.get().agent(&settings.agent)?;
    let from_editor = slot.surroundings().await.mcp_servers.into_iter();
    let from_editor = from_editor.filter_map(|server| server["name"].as_str().map(String::from));
    let mut warnings = neighbours(here, &slot.id, root, &here.hostname);
    warnings.extend(folder.as_ref().and_then(|it| subagents_outside(root, &it.includes)));
    let earlier_root = match came_to {
        Some(folder) => Some(here.root_of(&folder).await?).filter(|earlier| earlier != root),
        None => None,
    };
    if let Some(earlier) = earlier_root.clone() {
        warnings.extend(changes_left_in(here, earlier, root).await);
    }
    let versions = agent.versions(&env, &[settings.host]).await;
    let account = agent.account(&env).filter(|_| has_session);
    let (trusted, mcp_servers, place) = {
        let cwd = cwd.clone();
        let root = root.to_owned();
        let read = move || {
            let place = outside_stores(&root, &home);
            Ok((agent.trusts(&env, &cwd), agent.mcp_servers(&env, &cwd), place))
        };
        blocking(read).await?
    };
    let offer = Offer {
        arrived_in: earlier_root.map(|earlier| here.with_tilde(&earlier)),
        trusted,
        versions,
        programs: Default::default(),
        account,
        mcp_servers: mcp_servers.into_iter().chain(from_editor).collect(),
        chat: slot.id.clone(),
        source: here.id.clone(),
        called: here.hostname.clone(),
        settings,
        root: here.with_tilde(&place),
        within: cwd.strip_prefix(root).unwrap_or(Path::new("")).to_string_lossy().into(),
        bases: past.bases,
        lineage: past.lineage,
        origin: past.origin,
        include: past.include,
        warnings,
    };
    Ok((offer, folder))
}

/// What an offer says of a folder that travels.
#[derive(Default)]
pub(crate) struct Past {
    pub bases: Option<Vec<String>>,
    pub lineage: Vec<String>,
    origin: Option<Origin>,
    pub include: Vec<String>,
}

impl Past {
    pub(crate) fn of(folder: &Folder, wants_origin: bool) -> Past {
        let Folder { records, includes, .. } = folder;
        Past {
            bases: Some(records.base_ids()),
            lineage: records.lineage(),
            origin: wants_origin.then(|| Origin::of(records.root())).flatten(),
            include: includes.files.clone(),
        }
    }
}

/// None if the agent has written none.
pub(crate) async fn session_of(here: &Here, open: &mut Open) -> Result<Option<Session>> {
    let env = open.session_env().await?;
    let history = open.chat().history();
    let agent = here.config.get().agent(&history.settings.agent)?;
    let cwd = history.settings.cwd.clone().into();
    Ok(history.resumable().map(|id| Session { id: id.clone(), agent, env, cwd }))
}

/// Checkpoints with one `partner` are a series, of which only the latest is kept.
pub(crate) fn snapshot_id(kind: &str, partner: &str) -> TransferId {
    let series = blake3::hash(partner.as_bytes()).to_hex();
    let id = format!("{kind}{}-{}", &series[..8], random_id::<TransferId>());
    id.parse().expect("it has only letters, digits and a dash")
}

/// The programs of this machine that the chat's agent has run.
pub(crate) async fn programs_run(slot: &Arc<Slot>) -> Result<Versions> {
    let id = slot.id.clone();
    let env = slot.open().await?.session_env().await?;
    let outline = slot.here.store.read(move |db| tables::outline(db, &id)).await?;
    let commands = outline.iter().rev().filter_map(|record| match &record.event {
        Event::ToolBegan { title, .. } => Some(title.as_str()),
        _ => None,
    });
    let names = tote_agents::programs::named_in(commands);
    let cwd = slot.view()?.cwd;
    Ok(tote_agents::programs::installed(names, &env, cwd.as_ref()).await)
}

/// A warning about the checkout that the agent has left, which does not travel.
async fn changes_left_in(here: &Arc<Here>, root: PathBuf, travels: &Path) -> Option<String> {
    let machine = here.clone();
    let folder = root.clone();
    let changes = blocking(move || {
        let Folder { records, includes, .. } = travelling(&machine, &folder, &[])?;
        let Some(base) = records.base_ids().into_iter().next() else { return Ok(Vec::new()) };
        Outgoing::changes_since(&records, &base, &includes).map_err(folder_error)
    });
    let paths = changes.await.ok()?.into_iter().map(|(path, _)| path);
    let files: Vec<String> = paths
        .filter(|path| !path.contains(".git/") && !root.join(path).starts_with(travels))
        .collect();
    (!files.is_empty()).then(|| {
        format!(
            "only the agent's worktree travels; these changes stay in {} on {}: {}",
            root.display(),
            here.hostname,
            some_of(&files)
        )
    })
}

/// A warning for a chat in a worktree, whose subagents get theirs in the main checkout.
fn subagents_outside(root: &Path, includes: &Includes) -> Option<String> {
    let main = Checkout::around(root).filter(Checkout::is_linked)?.main;
    let worktrees = includes.worktrees_in(&main).ok()?;
    let others = worktrees.iter().filter(|worktree| *worktree != root);
    let names: Vec<String> = others.map(|worktree| worktree.display().to_string()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "subagents' worktrees outside the folder stay, and only their commits travel: {}",
            some_of(&names)
        )
    })
}

/// Codex keeps its worktrees in its own store, where no machine takes a folder. Elsewhere such a
/// worktree goes beside its repository.
fn outside_stores(root: &Path, home: &Path) -> PathBuf {
    let Ok(inside) = root.strip_prefix(home) else { return root.into() };
    let linked = Checkout::around(root)
        .filter(|checkout| checkout.is_linked() && inside.to_string_lossy().starts_with('.'));
    let tag = &blake3::hash(inside.as_os_str().as_encoded_bytes()).to_hex()[..6];
    linked.map_or(root.into(), |checkout| format!("{}-{tag}", checkout.main.display()).into())
}

/// The folder remembers `include`. It blocks.
pub(crate) fn travelling(here: &Here, root: &Path, include: &[String]) -> Result<Folder> {
    let refuse = |why| {
        Err(Code::Refused
            .error(format!("{} cannot be carried: {why}", root.display()))
            .hint("move the chat without its files with --no-sync"))
    };
    if here.user_home().starts_with(root) {
        return refuse("it is a home folder, or holds one");
    } else if here.home.state.canonicalize().is_ok_and(|state| state.starts_with(root)) {
        return refuse("it holds tote's own state");
    } else if !root.is_dir() {
        return refuse("it is gone");
    }
    let records = here.records(root);
    records.include(include).map_err(folder_error)?;
    Ok(Folder { draft: random_id(), includes: here.includes(&records)?, records })
}

/// `patterns`, and those of the config.
pub(crate) fn with_configured(here: &Here, mut patterns: Vec<String>) -> Vec<String> {
    patterns.extend(here.config.get().folder.include.clone());
    patterns
}
