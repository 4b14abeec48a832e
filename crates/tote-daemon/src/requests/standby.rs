//! `standby`, also for a folder that has no chat yet.

use std::path::Path;
use std::sync::Arc;

use tote_core::{Host, Name};
use tote_rpc::Result;
use tote_rpc::api::{self, Env, StandbySet};

use super::create::{Stay, new_here};
use super::{Peer, remove};
use crate::chats::Here;
use crate::random_id;

/// An idle chat stands in for those to come, so that the folder is copied, set up and checked now.
pub(super) async fn choose(peer: &Peer, request: api::Standby) -> Result<StandbySet> {
    let here = &peer.caller.here;
    let standbys = &peer.services.standbys;
    let has_chats = || {
        let is_in_it = |cwd: &str| Path::new(&request.chat).starts_with(cwd);
        let known =
            here.chats.matching(|it| it.view.as_ref().is_some_and(|view| is_in_it(&view.cwd)));
        known.iter().any(|slot| slot.peek(|summary| !summary.local.temporary))
    };
    if request.machine.is_none() || !Path::new(&request.chat).is_absolute() || has_chats() {
        return standbys.choose(&peer.caller, request).await;
    }
    let (agent, host) = likely_agent(here, request.env.clone()).await.unzip();
    let trial = api::New {
        agent,
        host,
        unique: true,
        env: request.env.clone(),
        ..api::New::named(Name::like("standby-trial"), request.chat.clone())
    };
    let chat = new_here(here, trial, Stay::ForATrial).await?.id.to_string();
    let set = standbys.choose(&peer.caller, api::Standby { chat: chat.clone(), ..request }).await;
    remove::remove(peer, api::Remove { chat: chat.clone() }).await?;
    set.map(|mut set| {
        set.chats.retain(|view| view.id.as_str() != chat);
        set
    })
}

/// The default agent, or else another that is installed here; in its own UI if that is.
async fn likely_agent(here: &Arc<Here>, client: Option<Env>) -> Option<(Name, Host)> {
    let config = here.config.get();
    for name in [config.default_agent.clone()].into_iter().chain(config.agent_names()) {
        let agent = config.agent(&name).ok()?;
        let env = here.agent_env(&random_id(), &agent, client.clone()).await;
        let runs =
            |host: &Host| agent.hosts().contains(host) && agent.check_programs(*host, &env).is_ok();
        if let Some(host) = [Host::Terminal, Host::Acp].into_iter().find(runs) {
            return Some((name, host));
        }
    }
    None
}
