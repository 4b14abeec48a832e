//! Requests about what there is: chats and agents.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tote_core::transfer::Custody;
use tote_core::{Name, Status};
use tote_rpc::api::{self, AgentView, ChatView, HERE};
use tote_rpc::{Code, Error, Result};

use crate::chats::Here;
use crate::chats::Summary;
use crate::links::Link;
use crate::random_id;
use crate::route::Caller;

pub(super) fn name_taken(name: &Name) -> Error {
    Code::Usage
        .error(format!("there is already a chat called {name}"))
        .hint("choose another name, or remove that chat with `tote rm`")
}

pub(super) async fn list(caller: &Caller) -> Vec<ChatView> {
    let here = &caller.here;
    let links = if caller.is_link() { Vec::new() } else { caller.links.all() };
    let frozen = here.chats.matching(|summary| summary.is_frozen() && !caller.is_link());
    let (listings, _) = tokio::join!(
        join_all(links.iter().cloned().map(Link::chats)),
        join_all(frozen.iter().map(|slot| slot.await_first_answer()))
    );
    // Later entries for an id replace earlier ones, so the least certain come first.
    let mut by_id = BTreeMap::new();
    let mut add = |view: ChatView| by_id.insert(view.id.clone(), view);
    let is_replica = |summary: &Summary| {
        summary.local.replica.is_some() && !summary.local.forked && !summary.has_never_landed()
    };
    for replica in here.chats.matching(is_replica).iter().filter(|_| !caller.is_link()) {
        replica.view().ok().map(&mut add);
    }
    for (link, stale) in links
        .iter()
        .zip(&listings)
        .filter_map(|(link, listing)| Some((link, listing.as_ref().err()?)))
    {
        let sent_there =
            here.chats.matching(|summary| summary.custody == Custody::Away { owner: link.id() });
        let copies = sent_there.into_iter().filter_map(|slot| slot.view().ok());
        for view in copies
            .map(|view| ChatView { machine: link.name().to_string(), ..view })
            .chain(stale.iter().cloned())
        {
            if !here
                .chats
                .get(&view.id)
                .is_some_and(|slot| slot.peek(|summary| summary.local.forked))
            {
                add(view);
            }
        }
    }
    let here =
        here.chats.matching(Summary::is_listed).into_iter().filter_map(|slot| slot.view().ok());
    let mut live: Vec<ChatView> = listings.into_iter().flatten().flatten().chain(here).collect();
    live.sort_by_key(|view| !matches!(view.status, Status::Moving | Status::InDoubt));
    for view in live {
        let _ = add(view);
    }
    let mut chats: Vec<ChatView> = by_id.into_values().collect();
    for chat in &mut chats {
        chat.left_from_here = false;
        chat.homecoming = None;
        if let Some(slot) = caller.here.chats.get(&chat.id) {
            slot.add_to_far_view(chat);
        }
    }
    chats.sort_by(|a, b| {
        (a.machine != HERE, &a.machine, &a.name).cmp(&(b.machine != HERE, &b.machine, &b.name))
    });
    chats
}

pub(super) async fn agents(here: &Here, request: api::Agents) -> Result<Vec<AgentView>> {
    let config = here.config.get();
    let mut views = Vec::new();
    if request.env.is_none() {
        here.renew_env().await;
    }

    for agent in config.agent_names().iter().filter_map(|name| config.agent(name).ok()) {
        let mut view = AgentView {
            name: agent.name.clone(),
            hosts: vec![],
            install: vec![],
            verified: agent.is_verified(),
        };
        let env = here.agent_env(&random_id(), &agent, request.env.clone()).await;
        for host in agent.hosts() {
            match agent.check_programs(host, &env) {
                Ok(()) => view.hosts.push(host),
                Err(error) => view.install.extend(error.hint),
            }
        }
        view.install.dedup();
        views.push(view);
    }
    views.sort_by_key(|view| view.name != config.default_agent);
    Ok(views)
}
