//! The checks that need neither an offer's files nor its agent running.

use std::path::PathBuf;

use tote_agents::env::Env;
use tote_agents::{Additions, Agent};
use tote_core::transfer::{Custody, Unfit};
use tote_core::{Policy, Settings};
use tote_rpc::{Code, Context, Error, Result};

use super::guard::{self, Folders};
use crate::chats::{Here, Replica, Slot, notice};
use crate::protocol::{Offer, Terms};
use crate::replicas::words::neighbours;

pub(crate) struct Vetted {
    pub terms: Terms,
    pub agent: Agent,
    pub env: Env,
    pub folders: Folders,
    pub settings: Settings,
    pub additions: Additions,
    pub warnings: Vec<String>,
}

/// `root` is the folder's place here, if that has been settled.
pub(crate) async fn vet(here: &Here, terms: Terms, root: Option<PathBuf>) -> Result<Vetted> {
    let id = terms.offer.chat.clone();
    let known = here.chats.get(&id).map_or_else(|| terms.new_copy(), |slot| slot.summary());
    if known.custody == Custody::Owned {
        return Err(Unfit::StillHere.into());
    }
    let on_target = |error| refusal_by(terms.target_name(here), error);
    let agent = here.config.get().agent(&terms.offer.settings.agent).map_err(on_target)?;
    if terms.fetch.is_none() {
        here.renew_env().await;
    }
    let env =
        here.agent_env(&id, &agent, terms.fetch.as_ref().and_then(|fetch| fetch.env.clone())).await;
    let folders = match root {
        Some(root) => Folders::in_root(root, &terms.offer)?,
        None => guard::folders(here, &terms, &known, &env).await?,
    };
    let Folders { root, cwd, .. } = &folders;
    let (settings, mut warnings) =
        guard::settings(here, &terms, &known, terms.offer.settings.clone())?;
    agent.check_programs(settings.host, &env).map_err(Error::from).map_err(on_target)?;
    warnings.extend(neighbours(here, &id, root, terms.target_name(here)));
    if !terms.for_standby {
        warnings.extend(here.setup_for(&terms.setup, root, cwd).err());
    } else if !notice::can_reach_someone(here).await {
        let machine = terms.target_name(here);
        warnings.push(format!(
            "{machine} can reach nobody once a chat is there; open the page of \
             `tote web --on {machine}` on your phone and tap Notify me, or set a notify_command \
             there"
        ));
    }
    if terms.takeover_limits.cost_usd.is_some() && !agent.knows_prices() {
        let name = &agent.name;
        warnings
            .push(format!("{name} may report no cost, and `standby.max_cost` then limits nothing"));
    }
    if terms.fetch.is_none()
        && !terms.for_standby
        && settings.policy == Policy::Ask
        && !notice::can_reach_someone(here).await
    {
        let machine = terms.target_name(here);
        warnings.push(format!(
            "{machine} can reach nobody, so a permission question will wait unseen; --policy lets \
             it answer itself, and `tote web --on {machine}` can notify your phone"
        ));
    }
    let settings = Settings { cwd: cwd.to_string_lossy().into(), ..settings };
    let mut additions = here.additions(&id, &agent, &env, &settings).await.map_err(on_target)?;
    additions.warnings.extend(lacking_mcp_servers(
        &terms.offer,
        &agent.mcp_servers(&env, cwd),
        &additions,
    ));
    let machine = terms.target_name(here);
    warnings.extend(additions.warnings.iter().map(|warning| format!("on {machine}: {warning}")));
    let older =
        tote_agents::older(&agent.versions(&env, &[settings.host]).await, &terms.offer.versions);
    if !older.is_empty() {
        let fix = if terms.fetch.is_some() {
            "update it".into()
        } else {
            format!("`tote machine setup {machine}` updates it")
        };
        warnings.push(format!(
            "{machine} has {}, which may not know the model or the session; {fix}",
            older.join(" and ")
        ));
    }
    if terms.fetch.is_none() {
        let lacking = tote_agents::programs::lacking(&terms.offer.programs, &env).await;
        warnings.extend(lacking.map(|lacking| format!("{machine} {lacking}")));
    }
    check_account(&terms, agent.account(&env)).map_err(on_target)?;

    Ok(Vetted { terms, agent, env, folders, settings, additions, warnings })
}

/// A warning about those that the rules say nothing of: an editor's, or any on the way home.
fn lacking_mcp_servers(offer: &Offer, own: &[String], additions: &Additions) -> Option<String> {
    let is_lacking =
        |name: &&String| !own.contains(name) && !additions.known_mcp_servers.contains(name);
    let lacking: Vec<String> = offer.mcp_servers.iter().filter(is_lacking).cloned().collect();
    (!lacking.is_empty())
        .then(|| format!("the agent will lack these MCP servers: {}", lacking.join(", ")))
}

fn check_account(terms: &Terms, own: Option<String>) -> Result<()> {
    let differs = terms.offer.account.as_ref().zip(own).is_some_and(|(theirs, own)| *theirs != own);
    if !differs || terms.anyway {
        return Ok(());
    }
    let agent = &terms.offer.settings.agent;
    let problem =
        format!("{agent} is signed in to another account, which cannot go on with this session");
    Err(Code::Refused.error(problem).hint(format!(
        "run `tote agent login {agent}` there with the same account, or move with --anyway to go \
         on from tote's log"
    )))
}

pub(super) fn refusal_by(machine: &str, error: Error) -> Error {
    Error { message: format!("on {machine}: {error}"), code: Code::Refused, ..error }
}

/// The checks of a move, made again on what the owner last said.
pub(crate) async fn vet_again(
    here: &Here,
    slot: &Slot,
    replica: &Replica,
    may_rename: bool,
) -> Result<Vetted> {
    let mut terms: Terms = serde_json::from_value(replica.terms.clone()).context("a replica")?;
    let name = &mut terms.offer.settings.name;
    if may_rename && here.chats.name_is_taken(name, Some(&slot.id)) {
        *name = here.chats.free_name(name);
    }
    vet(here, terms, Some(replica.root.clone())).await
}
