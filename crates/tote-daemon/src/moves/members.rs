//! A move whose ends may belong to a pool.

use std::path::Path;
use std::sync::Arc;

use tote_rpc::Result;
use tote_rpc::api::{self, ChatView, Pool, Progress};

use super::job::Job;
use super::reports::News;
use crate::pools::{InUse, Pools};
use crate::route::{self, Caller};

/// Points the request at the pool's member for the chat's folder.
pub(super) async fn member_for(
    caller: &Caller,
    pools: &Arc<Pools>,
    pool: &Pool,
    view: &ChatView,
    request: &mut api::Move,
    news: &News,
) -> Result<InUse> {
    let here = &caller.here;
    // A chat that left from here is known by its folder here.
    let (root, cwd) = match here.chats.get(&view.id).and_then(|slot| slot.view().ok()) {
        Some(ours) => (here.root_of(&ours.cwd).await?, ours.cwd),
        None => {
            let glance = api::Glance { chat: view.id.to_string(), count_files: false };
            (route::on_owner(caller, glance).await?.root.into(), view.cwd.clone())
        }
    };
    request.cwd = pools.place(request.cwd.take(), &root, Path::new(&cwd))?;
    let report = |starting: Option<String>| {
        news.send_modify(|news| *news = Ok(Progress { starting, ..Progress::default() }))
    };
    let member = pools.member_for(pool, &root, |words| report(Some(words.into()))).await?;
    report(None);
    request.to = member.link.name();
    Ok(member)
}

/// ONE-OWNER: a pool must not remove an end, with its ledger, before the move is settled.
pub(super) type Members = [Option<InUse>; 2];

pub(super) async fn hold_members(pools: &Arc<Pools>, job: &Job) -> Members {
    [pools.hold(&job.source).await, pools.hold(&job.target).await]
}
