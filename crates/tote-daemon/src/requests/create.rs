//! New chats: from nothing, or from a conversation that began outside tote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tote_agents::env::{self, Env};
use tote_agents::{Agent, Place};
use tote_core::chat::{Chat, Ending, Fact};
use tote_core::transfer::Custody;
use tote_core::{ChatId, Host, Moment, Name, SessionId, Settings};
use tote_folder::needs::copy_worktree_includes;
use tote_rpc::api::{self, ChatView, Conversation, HERE, SetupChoice, Surroundings};
use tote_rpc::{Code, Context, Error, Result};

use super::Peer;
use super::catalogue::name_taken;
use crate::chats::setup::IfFailed;
use crate::chats::{Here, Local, Slot, Summary};
use crate::protocol::NewChat;
use crate::replicas::rules::{self, FarStart};
use crate::route::Caller;
use crate::{blocking, lock, random_id};

const MAX_CONVERSATIONS: usize = 20;

pub(super) async fn new(peer: &Peer, mut request: api::New) -> Result<ChatView> {
    let temporary = request.temporary;
    let view =
        match request.on.take().filter(|name| name.as_str() != HERE && !peer.caller.is_link()) {
            None => new_here(&peer.caller.here, request, Stay::Here).await?,
            Some(pool) if peer.services.pools.named(&pool).is_some() => {
                super::new_in_pool::new(peer, request, pool).await?
            }
            Some(machine) => new_on(peer, request, machine).await?,
        };
    lock(&peer.temporary).extend(temporary.then(|| view.id.clone()));
    Ok(view)
}

async fn new_on(peer: &Peer, mut request: api::New, machine: Name) -> Result<ChatView> {
    let Caller { here, links, .. } = &*peer.caller;
    let env = request.env.take();
    links.remember_env(env.as_ref());
    let link = links.named(machine.as_str())?;
    let _in_use = peer.services.pools.hold(&link.id()).await;
    let id = random_id();
    let agent = request.agent.get_or_insert_with(|| here.config.get().default_agent.clone());
    let host = request.host.unwrap_or(Host::Acp);
    // The folder of the same name here has the project's rules that git ignores.
    let cwd = folder(&request.cwd, &*here.env().await).ok().map(PathBuf::from);
    let start = FarStart { agent: agent.clone(), host, cwd, client_env: env };
    rules::send_for(start, here, &id, &link).await?;

    let client = link.client().await?;
    let temporary = request.temporary;
    let step = NewChat { id, request: api::New { mcp_servers: Vec::new(), ..request } };
    let view = client
        .call(&step)
        .await
        .map_err(|error| Error { message: format!("on {machine}: {error}"), ..error })?;
    lock(&peer.links_in_use).extend(temporary.then_some(client));
    let _ = link.chats().await;
    Ok(ChatView { machine: machine.to_string(), ..view })
}

pub(super) async fn new_for_link(peer: &Peer, step: NewChat) -> Result<ChatView> {
    let here = &peer.caller.here;
    if here.chats.get(&step.id).is_some() {
        return Err(Code::Refused.error("a chat here has that id"));
    }
    let temporary = step.request.temporary;
    let view = new_here(here, step.request, Stay::ForAnotherMachine(step.id)).await?;
    lock(&peer.temporary).extend(temporary.then(|| view.id.clone()));
    Ok(view)
}

#[derive(PartialEq)]
pub(super) enum Stay {
    Here,
    /// The same, at the wish of the machine that has dialled and has sent its rules for this id.
    ForAnotherMachine(ChatId),
    /// It moves on before its agent is needed.
    Passing,
    /// It only tries a standby, and never gets a prompt.
    ForATrial,
}

pub(super) async fn new_here(here: &Arc<Here>, request: api::New, stay: Stay) -> Result<ChatView> {
    if request.env.is_none() {
        here.renew_env().await;
    }
    let config = here.config.get();
    let host = request.host.unwrap_or(Host::Acp);
    let agent = config.agent(request.agent.as_ref().unwrap_or(&config.default_agent))?;
    let id = match &stay {
        Stay::ForAnotherMachine(id) => id.clone(),
        Stay::Here | Stay::Passing | Stay::ForATrial => random_id(),
    };
    let env = here.agent_env(&id, &agent, request.env.clone()).await;
    if !request.temporary && matches!(stay, Stay::Here | Stay::ForAnotherMachine(_)) {
        agent.check_programs(host, &env)?;
    }
    let mut settings = Settings {
        name: request.name,
        agent: agent.name.clone(),
        host,
        cwd: folder(&request.cwd, &env)?,
        policy: request.policy.unwrap_or_default(),
        model: request.model,
        mode: request.mode,
    };
    let mut warnings = here.additions(&id, &agent, &env, &settings).await?.warnings;
    warnings.extend(agent.policy_gap(settings.policy));
    warnings.extend(here.lack_of_rules(&id, &agent));

    let from = here.root_of(&settings.cwd).await?;
    if request.setup.is_some() || request.yes {
        here.choose_setup(&from, request.setup.clone(), request.yes).await?;
    }

    let naming = here.naming.lock().await;
    settings.name = free(here, settings.name, request.unique)?;
    let mut worktree = None;
    let worktree_from = request.worktree.then(|| settings.cwd.clone().into());
    if request.worktree {
        // A temporary chat's name is used again, and its worktree stays.
        let suffix = if request.temporary {
            format!("-{:.6}", random_id::<Name>().as_str())
        } else {
            String::new()
        };
        let from = settings.cwd;
        let branch = format!("{}{suffix}", settings.name);
        let made = branch.clone();
        let added = blocking(move || {
            tote_folder::add_worktree(Path::new(&from), &branch).map_err(|error| {
                Code::Usage.error(error).hint(
                    "--worktree needs a git repository with a commit, and a name that no branch \
                     has",
                )
            })
        });
        let place = added.await?;
        worktree = tote_agents::Checkout::around(&place).map(|checkout| (checkout.root, made));
        settings.cwd = place.to_string_lossy().into();
    }
    let new_root = worktree.as_ref().map(|(root, _)| root.clone());
    let local = Local {
        args: request.args,
        temporary: request.temporary,
        is_a_trial: stay == Stay::ForATrial,
        worktree,
        worktree_from,
        ..Local::default()
    };
    let slot = create(
        here,
        id,
        settings,
        local,
        Surroundings { env: request.env, mcp_servers: request.mcp_servers },
        |chat, now| {
            for warning in warnings {
                chat.warn(warning, now);
            }
        },
    )
    .await?;
    drop(naming);
    if let Some(root) = new_root.clone() {
        let from = from.clone();
        blocking(move || copy_worktree_includes(&from, &root).context(".worktreeinclude")).await?;
    }
    let is_given = matches!(request.setup, Some(SetupChoice::Command(_)));
    let runs_setup = match stay {
        Stay::Here => new_root.is_some(),
        Stay::ForAnotherMachine(_) => is_given || new_root.is_some(),
        Stay::Passing | Stay::ForATrial => false,
    };
    if runs_setup {
        set_up(&slot, &new_root.unwrap_or(from), env).await?;
    }
    slot.view()
}

/// The chat stays, whether or not its folder can be made ready.
async fn set_up(slot: &Arc<Slot>, root: &Path, env: Env) -> Result<()> {
    let here = &slot.here;
    let view = slot.view()?;
    let setup = match here.setup_for(&here.wanted_setup_here(root).await?, root, view.cwd.as_ref())
    {
        Ok(Some(setup)) => setup,
        Ok(None) => return Ok(()),
        Err(warning) => {
            slot.observe(|open, now| open.chat().warn(warning, now)).await;
            return Ok(());
        }
    };
    let mut run = here.set_up(setup, env, IfFailed::TryAgain).await?;
    let first = run.borrow().view();
    slot.change_local(|local| local.setup = Some(first)).await?;
    let last = run.wait_for(|now| !now.is_running()).await.context("the set-up")?.clone();
    slot.change_local(|local| local.setup = Some(last.view())).await?;
    let Some(failure) = last.failure(&format!("in {}", here.with_tilde(root))) else {
        return Ok(());
    };
    slot.observe(|open, now| open.chat().note_failed_setup(&failure.message, now)).await;
    Err(failure.hint(format!(
        "the chat is there all the same; `tote exec {}` opens a shell in it",
        view.name
    )))
}

/// The caller holds `naming` until the chat has the name.
pub(super) fn free(here: &Here, name: Name, may_number: bool) -> Result<Name> {
    match may_number {
        true => Ok(here.chats.free_name(&name)),
        false if here.chats.name_is_taken(&name, None) => Err(name_taken(&name)),
        false => Ok(name),
    }
}

async fn create(
    here: &Arc<Here>,
    id: ChatId,
    settings: Settings,
    local: Local,
    surroundings: Surroundings,
    past: impl FnOnce(&mut Chat, Moment),
) -> Result<Arc<Slot>> {
    let slot = here.chats.admit(here, Summary { local, ..Summary::new(id, Custody::Owned) })?;
    slot.surround(surroundings).await;
    slot.create(settings, past).await.map(|()| slot)
}

/// The real path, because agents file their sessions under it.
pub(super) fn folder(given: &str, env: &Env) -> Result<String> {
    let unusable = |why: &dyn std::fmt::Display| {
        Code::Usage
            .error(format!("cannot work in {given}: {why}"))
            .hint("give an existing folder with --cwd")
    };
    let path = env::home(env)
        .join(env::expand(given, env))
        .canonicalize()
        .map_err(|cause| unusable(&cause))?;
    if !path.is_dir() {
        return Err(unusable(&"it is not a folder"));
    }
    path.into_os_string()
        .into_string()
        .map_err(|_| unusable(&"agents need a path that is valid UTF-8"))
}

/// Fails if a chat has this session, here or on its travels.
fn check_not_a_chat(here: &Here, session: &SessionId) -> Result<()> {
    let Some(ChatView { name, .. }) = here.chats.with_session(session, None) else {
        return Ok(());
    };
    Err(Code::Usage
        .error(format!("that conversation is already the chat {name}"))
        .hint(format!("`tote attach {name}` opens it")))
}

pub(super) async fn resumed_chat(
    peer: &Peer,
    request: api::ResumedChat,
) -> Result<Option<ChatView>> {
    let here = &peer.caller.here;
    let agent = here.config.get().agent(&request.agent)?;
    let env = here.agent_env(&random_id(), &agent, request.env).await;
    let cwd = folder(&request.cwd, &env)?;
    let session =
        blocking(move || Ok(agent.session_to_resume(&env, Path::new(&cwd), &request.args))).await?;
    let Some(session) = session else { return Ok(None) };
    let far = || {
        let mut known = peer.caller.links.all().into_iter().flat_map(|link| link.known_chats());
        known.find(|view| view.session_id.as_ref() == Some(&session))
    };
    Ok(here.chats.with_session(&session, None).or_else(far))
}

pub(super) async fn conversations(
    here: &Arc<Here>,
    request: api::Conversations,
) -> Result<Vec<Conversation>> {
    let config = here.config.get();
    let mut agents = Vec::new();
    for name in request.agent.map_or_else(|| config.agent_names(), |name| vec![name]) {
        let agent = config.agent(&name)?;
        agents.push((here.agent_env(&random_id(), &agent, request.env.clone()).await, agent));
    }
    let here = here.clone();
    blocking(move || {
        let cwd = Path::new(&request.cwd).canonicalize().context(&request.cwd)?;
        let read = |agent: &Agent, env, session| {
            Some(agent.past(Place { env, cwd: &cwd, session })?.conversation)
        };
        if let Some(session) = &request.session_id {
            check_not_a_chat(&here, session)?;
            return Ok(agents
                .iter()
                .filter_map(|(env, agent)| read(agent, env, session))
                .collect());
        }
        let mut found = Vec::new();
        for (env, agent) in &agents {
            found.extend(
                agent
                    .sessions_in(env, &cwd)
                    .into_iter()
                    .map(|(rank, session)| (rank, session, env, agent)),
            );
        }
        found.sort_by(|(a, ..), (b, ..)| b.cmp(a));
        let foreign =
            found.iter().filter(|(_, session, ..)| check_not_a_chat(&here, session).is_ok());
        Ok(foreign
            .filter_map(|(_, session, env, agent)| read(agent, env, session))
            .take(MAX_CONVERSATIONS)
            .collect())
    })
    .await
}

pub(super) async fn adopt(peer: &Peer, request: api::Adopt) -> Result<ChatView> {
    let here = &peer.caller.here;
    let session = request.session_id;
    let host = request.host.unwrap_or(Host::Acp);
    let agent = here.config.get().agent(&request.agent)?;
    let env = here.agent_env(&random_id(), &agent, request.env.clone()).await;
    if !request.park {
        agent.check_programs(host, &env)?;
    }
    let read = || {
        let agent = agent.clone();
        let env = env.clone();
        let session = session.clone();
        let cwd = PathBuf::from(request.cwd.as_deref().unwrap_or("/"));
        blocking(move || Ok(agent.past(Place { env: &env, cwd: &cwd, session: &session })))
    };
    let unknown = || {
        Code::NotFound
            .error(format!("{} has no conversation {session}", agent.name))
            .hint("`tote adopt --pick` lists those of this folder")
    };
    let mut past = read().await?.ok_or_else(unknown)?;

    let _naming = here.naming.lock().await;
    check_not_a_chat(here, &session)?;
    if let Some(pid) = past.conversation.pid {
        return Err(Code::Busy
            .error(format!("process {pid} still has that conversation open"))
            .hint("quit it first"));
    }
    let go_on = request.go_on || past.conversation.unfinished;
    let place = Place { env: &env, cwd: Path::new(&past.conversation.cwd), session: &session };
    if agent.release_session(place).await? {
        past = read().await?.ok_or_else(unknown)?;
    }
    past.facts.pop_if(|fact| go_on && matches!(fact, Fact::TurnEnded(Ending::Cancelled)));
    let settings = Settings {
        name: free(here, request.name, request.unique)?,
        agent: agent.name,
        host,
        cwd: folder(&past.conversation.cwd, &env)?,
        policy: request.policy.unwrap_or_default(),
        model: past.model,
        mode: past.mode,
    };
    let surroundings = Surroundings { env: request.env, ..Surroundings::default() };
    let adopt = |chat: &mut Chat, now| {
        chat.adopt(session.clone(), past.facts, now);
        if past.began_in_own_ui && host == Host::Acp {
            chat.note_own_ui_left();
        }
        (!request.park).then(|| chat.unpark(now));
    };
    let slot = create(here, random_id(), settings, Local::default(), surroundings, adopt).await?;
    lock(&peer.parked).extend(request.park.then(|| slot.clone()));
    slot.view()
}
