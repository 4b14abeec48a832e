//! Taking tote off a machine.

use std::collections::BTreeSet;
use std::sync::Arc;

use tote_agents::Agent;
use tote_core::scene::some_of;
use tote_folder::Records;
use tote_rpc::api::{self, HERE, Leavings};
use tote_rpc::{Code, Context, Result};

use super::{End, Peer, machines};
use crate::chats::{Here, Summary};
use crate::{blocking, platform};

pub(super) async fn uninstall(peer: &Peer, request: api::Uninstall) -> Result<Leavings> {
    let here = &peer.caller.here;
    let dry_run = request.dry_run;
    if let Some(name) = request.on.filter(|name| name.as_str() != HERE && !peer.caller.is_link()) {
        let link = peer.caller.links.named(name.as_str())?;
        let far = link.client().await?;
        let leavings = far.call(&api::Uninstall { on: None, dry_run: true }).await?;
        if !dry_run {
            peer.services.standbys.withdraw_from(&link.id()).await;
            far.call(&api::Uninstall { on: None, dry_run }).await?;
            machines::retire(peer, api::MachineRetire { name, force: false, env: None }).await?;
            far.closed().await;
        }
        return Ok(leavings);
    }
    refuse_if_needed(peer)?;
    let leavings = leavings(here).await?;
    if !dry_run {
        let _ = peer.services.end.try_send(End::Uninstall);
    }
    Ok(leavings)
}

fn refuse_if_needed(peer: &Peer) -> Result<()> {
    let here = &peer.caller.here;
    let refusal = |problem: String, hint| {
        Err(Code::Refused.error(format!("{} {problem}", here.hostname)).hint(hint))
    };
    // The machine that asks has its own chats, and ends their covers first.
    let is_needed = |summary: &Summary| {
        let is_covering = summary.local.replica.as_ref().is_some_and(|it| it.cover.is_some());
        !summary.is_away() || (is_covering && !peer.caller.is_link())
    };
    let chats = here.chats.matching(is_needed);
    let names: Vec<String> =
        chats.iter().filter_map(|slot| Some(slot.view().ok()?.name.to_string())).collect();
    if !names.is_empty() {
        let problem = format!("still has these chats: {}", some_of(&names));
        return refusal(problem, "move them elsewhere, or delete them with `tote rm`");
    }
    let pools = &peer.services.pools;
    if pools.all().into_iter().any(|pool| !pools.view(pool).members.is_empty()) {
        return refusal("has pools with members".into(), "remove them with `tote machine rm`");
    }
    Ok(())
}

async fn leavings(here: &Arc<Here>) -> Result<Leavings> {
    let env = here.env().await;
    let here = here.clone();
    blocking(move || {
        let mut folders = BTreeSet::new();
        for records in Records::all(&here.home.folders()) {
            if let Some(place) = records.kept_losers().context("the folder's records")? {
                let problem =
                    format!("{} has the only copy of files that lost a conflict", here.hostname);
                let hint = format!("take what you need from {}, and delete that", place.display());
                return Err(Code::Refused.error(problem).hint(hint));
            }
            folders.extend(records.root().exists().then(|| here.with_tilde(records.root())));
        }
        let stores =
            Agent::built_in().map(|agent| agent.store(&env)).filter(|store| store.is_dir());
        let program =
            platform::installed_programs(&here.program, &env).is_empty().then_some(&here.program);
        let files = [&here.home.config].into_iter().chain(program).filter(|file| file.exists());
        Ok(Leavings {
            folders: folders.into_iter().collect(),
            sessions: stores.map(|store| here.with_tilde(&store)).collect(),
            files: files.map(|file| here.with_tilde(file)).collect(),
        })
    })
    .await
}
