//! A move whose ends may belong to a pool.

use std::path::Path;

use tokio::sync::watch;
use tote_rpc::Result;
use tote_rpc::api::{self, ChatView, Pool, Progress};

use super::job::{Job, Moves};
use super::offer::root_of;
use crate::pools::InUse;
use crate::route::{self, Caller};

impl Moves {
    /// Points the request at the pool's member for the chat's folder.
    pub(super) async fn member_for(
        &self,
        pool: &Pool,
        view: &ChatView,
        request: &mut api::Move,
        news: &watch::Sender<Result<Progress>>,
    ) -> Result<InUse> {
        // A chat that left from here is known by its folder here.
        let (root, cwd) = match self.here.chats.get(&view.id).and_then(|slot| slot.view().ok()) {
            Some(ours) => (root_of(Path::new(&ours.cwd), &self.here.user_home()).await?, ours.cwd),
            None => {
                let glance = api::Glance { chat: view.id.to_string(), count_files: false };
                let caller = Caller::new(&self.here, &self.links);
                (route::on_owner(&caller, glance).await?.root.into(), view.cwd.clone())
            }
        };
        request.cwd = self.pools.place(request.cwd.take(), &root, Path::new(&cwd))?;
        let report = |starting: Option<String>| {
            news.send_modify(|news| *news = Ok(Progress { starting, ..Progress::default() }))
        };
        let member = self.pools.member_for(pool, &root, |words| report(Some(words.into()))).await?;
        report(None);
        request.to = member.link.name();
        Ok(member)
    }

    /// ONE-OWNER: a pool must not remove an end, with its ledger, before the move is settled.
    pub(super) async fn hold_members(&self, job: &Job) -> [Option<InUse>; 2] {
        [self.pools.hold(&job.source).await, self.pools.hold(&job.target).await]
    }
}
