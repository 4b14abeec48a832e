//! Requests about other machines and pools.

use std::sync::Arc;

use futures_util::future::join_all;
use tote_core::transfer::Custody;
use tote_core::{MachineId, Name};
use tote_rpc::api::{self, HERE, MachineView, PoolView, Retired};
use tote_rpc::{Code, Result};

use super::Peer;
use crate::chats::{Choice, Summary};
use crate::links::Link;
use crate::pools::Pools;

fn check_name(name: &Name) -> Result<()> {
    match name.as_str() {
        HERE => {
            Err(Code::Usage.error("`here` always means this machine").hint("choose another name"))
        }
        _ => Ok(()),
    }
}

pub(super) async fn add(peer: &Peer, request: api::MachineAdd) -> Result<MachineView> {
    let caller = &peer.caller;
    let pools = &peer.services.pools;
    let name = request.name;
    check_name(&name)?;
    if pools.named(&name).is_some() || pools.pool_of(name.as_str()).is_some() {
        return Err(Code::Usage
            .error(format!("{name} is a pool, or belongs to one"))
            .hint("choose another name, or `tote machine rm` it first"));
    }
    caller.links.remember_env(request.env.as_ref());
    let link = caller.links.add(&caller.here.id, name, request.route).await?;
    let _ = link.clone().chats().await;
    Ok(describe(pools, link).await)
}

pub(super) async fn add_pool(peer: &Peer, request: api::PoolAdd) -> Result<PoolView> {
    check_name(&request.pool.name)?;
    peer.caller.links.remember_env(request.env.as_ref());
    peer.services.pools.add(request.pool).await
}

pub(super) async fn list(peer: &Peer) -> Vec<MachineView> {
    let links = peer.caller.links.all();
    join_all(links.into_iter().map(|link| describe(&peer.services.pools, link))).await
}

pub(super) fn list_pools(pools: &Pools) -> Vec<PoolView> {
    pools.all().into_iter().map(|pool| pools.view(pool)).collect()
}

/// Where a chat can be sent. A pool stands for its members.
pub(super) fn names(peer: &Peer) -> Vec<Name> {
    let pools = &peer.services.pools;
    let machines = peer.caller.links.all().into_iter().map(|link| link.name());
    let alone = machines.filter(|name| pools.pool_of(name.as_str()).is_none());
    alone.chain(pools.all().into_iter().map(|pool| pool.name)).collect()
}

async fn describe(pools: &Pools, link: Arc<Link>) -> MachineView {
    let (identity, problem) = match link.connect().await {
        Ok((_, identity)) => (Some(identity), None),
        Err(error) => (None, Some(error.message)),
    };
    let name = link.name();
    let pool = pools.pool_of(name.as_str());
    let kept_because = pools.kept_because(name.as_str());
    MachineView { name, route: link.route(), identity, problem, pool, kept_because }
}

/// What still needs the machine then waits without trying, and goes on if it is added again.
pub(super) async fn retire(peer: &Peer, request: api::MachineRetire) -> Result<Retired> {
    let here = &peer.caller.here;
    let links = &peer.caller.links;
    let pools = &peer.services.pools;
    let name = &request.name;
    let before = links.all();
    links.remember_env(request.env.as_ref());
    let mut not_deleted = Vec::new();
    if pools.named(name).is_some() {
        not_deleted = pools.remove_pool(name, request.force).await?;
    } else if !pools.remove_member(name, request.force).await? {
        if let Ok(link) = links.named(name.as_str()) {
            peer.services.standbys.withdraw_from(&link.id()).await;
        }
        links.remove(name).await?;
    }

    here.standby_choices.switch_off(name).await?;
    let had_it_as_standby =
        |summary: &Summary| summary.local.standby.as_ref().is_some_and(|choice| choice.names(name));
    for slot in here.chats.matching(had_it_as_standby) {
        slot.change_local(|local| local.standby = Some(Choice::Off)).await?;
    }
    let is_gone =
        |id: &MachineId| links.with_id(id).is_none() && before.iter().any(|link| link.id() == *id);
    // A chat whose standby is the pool gets another member.
    for slot in
        here.chats.matching(|summary| summary.local.replicated_to.as_ref().is_some_and(is_gone))
    {
        slot.change_replication(|replication| replication.attempt += 1);
    }
    let is_stranded = |summary: &Summary| {
        let decides = match &summary.custody {
            Custody::Away { owner } => Some(owner),
            Custody::Sealed { target, .. } => Some(target),
            Custody::Owned => summary.covered.as_ref().map(|covered| &covered.cover.standby),
        };
        !summary.local.forked && decides.is_some_and(is_gone)
    };
    let stranded = here.chats.matching(is_stranded).into_iter().filter_map(|slot| slot.view().ok());
    Ok(Retired { stranded: stranded.map(|view| view.name).collect(), not_deleted })
}

pub(super) async fn reach(peer: &Peer, api::Reach { machine }: api::Reach) -> Result<()> {
    if peer.services.pools.named(&machine).is_some() {
        return Ok(());
    }
    let link = peer.caller.links.named(machine.as_str())?;
    link.client().await?.call(&api::DaemonStatus {}).await.map(drop)
}
