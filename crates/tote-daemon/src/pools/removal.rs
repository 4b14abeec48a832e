//! Removing members. NO-LOST-FILE: one goes only when it has itself said that it holds nothing of
//! its own, or on the user's word.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tote_core::transfer::Custody;
use tote_core::{MachineId, Name};
use tote_rpc::api::{Holding, Holdings, Pool};
use tote_rpc::{Code, Error, Result};

use super::{MEMBERS, Member, POOLS, Pools, Record, Stage};
use crate::chats::Summary;
use crate::{blocking, lock};

/// For a member or an engine that did not answer, and for chats that were deleted at the far end.
const LOOK_EVERY: Duration = Duration::from_secs(300);
/// For the move that took its last chat to tidy up.
const LAST_USER_WAIT: Duration = Duration::from_secs(10);

impl Pools {
    pub(crate) fn look_again(&self) {
        self.look_again.notify_one();
    }

    pub(crate) async fn remove_empty_members_for_ever(self: Arc<Self>) {
        loop {
            let members: Vec<_> = lock(&self.members).values().cloned().collect();
            let unless_in_use = async |member: &Arc<Member>| {
                let mut stage = member.stage.try_write().ok()?;
                self.remove_if_empty(member, &mut stage).await.ok()
            };
            join_all(members.iter().map(unless_in_use)).await;
            let leftovers = self.leftovers().await;
            join_all(leftovers.iter().map(|record| self.remove_instance(record))).await;
            match members.is_empty() && leftovers.is_empty() {
                true => self.look_again.notified().await,
                false => drop(timeout(LOOK_EVERY, self.look_again.notified()).await),
            }
        }
    }

    /// Those whose start or removal was cut off.
    async fn leftovers(&self) -> Vec<Record> {
        let live = || -> Vec<String> {
            let members = lock(&self.members);
            members.values().map(|member| member.record.instance.name().into()).collect()
        };
        // One that is starting is live before it is on record.
        let mut records = self.here.store.read(|db| MEMBERS.all(db)).await.unwrap_or_default();
        let live = live();
        records.retain(|record| {
            !record.may_hold_work && !live.iter().any(|name| name == record.instance.name())
        });
        records
    }

    /// Removes the member now if it is empty. Returns why it stays, if that is not for a chat.
    pub(crate) async fn settle(&self, machine: &Name) -> Option<String> {
        let member = self.member(machine.as_str())?;
        let mut stage = timeout(LAST_USER_WAIT, member.stage.write()).await.ok()?;
        let _ = self.remove_if_empty(&member, &mut stage).await;
        self.kept_because(machine.as_str())
    }

    async fn remove_if_empty(&self, member: &Member, stage: &mut Stage) -> Result<Holding> {
        let holding = match stage {
            Stage::Ready => self.holding(&member.record).await,
            Stage::Failed(_) | Stage::Gone => return Ok(Holding::Nothing),
        };
        *lock(&member.kept_because) = match &holding {
            Ok(Holding::OnlyCopy(what)) => Some(what.clone()),
            Ok(Holding::Chats | Holding::Nothing) | Err(_) => None,
        };
        if holding == Ok(Holding::Nothing) {
            self.remove_ready(&member.record, stage).await?;
        }
        holding
    }

    async fn holding(&self, record: &Record) -> Result<Holding> {
        let link = self.links.named(record.name.as_str())?;
        if !self.here.chats.matching(|summary| counts_on(summary, &link.id())).is_empty() {
            return Ok(Holding::Chats);
        }
        let records = self.here.records(&record.folder);
        let lineage = blocking(move || Ok(records.lineage())).await?;
        link.client().await?.call(&Holdings { lineage }).await
    }

    /// `tote machine rm` of a member. False if the machine is none.
    pub(crate) async fn remove_member(&self, machine: &Name, force: bool) -> Result<bool> {
        let Some(member) = self.member(machine.as_str()) else { return Ok(false) };
        let refusal = |why: &str| {
            let hint = "move its chats away; --force deletes it with all that it holds";
            Err(Code::Refused.error(format!("{machine} stays, because {why}")).hint(hint))
        };
        let stage = timeout(LAST_USER_WAIT, member.stage.write()).await;
        match (stage, force) {
            (Ok(mut stage), true) => self.remove_ready(&member.record, &mut stage).await?,
            // A move that is in doubt would hold it for ever.
            (Err(_), true) => self.remove(&member.record).await?,
            (Err(_), false) => return refusal("it is starting, or a move needs it"),
            (Ok(mut stage), false) => match self.remove_if_empty(&member, &mut stage).await {
                Ok(Holding::Nothing) => {}
                Ok(Holding::Chats) => return refusal("it has a chat, or is the standby of one"),
                Ok(Holding::OnlyCopy(what)) => return refusal(&what),
                Err(error) if matches!(*stage, Stage::Gone) => return Err(error),
                Err(error) => return refusal(&error.message),
            },
        }
        Ok(true)
    }

    /// With `force`, the pool is forgotten even if its engine is gone. Returns what may be left.
    pub(crate) async fn remove_pool(&self, pool: &Name, force: bool) -> Result<Vec<String>> {
        for member in self.members_of(pool) {
            let removed = self.remove_member(&member.record.name, force).await;
            if !force {
                removed?;
            }
        }
        let mut left = Vec::new();
        for record in self.leftovers().await.iter().filter(|record| record.pool.name == *pool) {
            match self.remove_instance(record).await {
                Ok(()) => {}
                Err(_) if force => left.push(record.instance.name().to_owned()),
                Err(error) => return Err(error.hint("--force forgets the pool all the same")),
            }
        }
        let name = pool.clone();
        let forgotten = left.clone();
        let forget = move |db: &_| {
            forgotten.iter().try_for_each(|instance| MEMBERS.delete(db, instance))?;
            POOLS.delete(db, name)
        };
        self.here.store.write(forget).await?;
        lock(&self.by_name).remove(pool);
        Ok(left)
    }

    async fn remove_ready(&self, record: &Record, stage: &mut Stage) -> Result<()> {
        let removed = self.remove(record).await;
        if self.member(record.name.as_str()).is_none_or(|now| !now.is(record)) {
            *stage = Stage::Gone;
        }
        removed
    }

    /// From its first step on, the member is a leftover, whose removal is tried until it succeeds.
    pub(super) async fn remove(&self, record: &Record) -> Result<()> {
        self.save(Record { may_hold_work: false, ..record.clone() }).await?;
        self.remove_link(record).await?;
        lock(&self.members).retain(|_, member| !member.is(record));
        self.remove_instance(record).await
    }

    /// By now its name may be another member's.
    async fn remove_link(&self, record: &Record) -> Result<()> {
        match self.links.named(record.name.as_str()).map(|link| link.route()) {
            Ok(tote_rpc::api::Route::Command(line)) if line.contains(record.instance.name()) => {
                self.links.remove(&record.name).await
            }
            Ok(_) | Err(_) => Ok(()),
        }
    }

    async fn remove_instance(&self, record: &Record) -> Result<()> {
        let name = record.instance.name().to_owned();
        self.remove_link(record).await?;
        self.engine(&record.pool).await.remove(&record.instance).await.map_err(|error| {
            tracing::warn!("{name} could not be removed yet: {error}");
            Error { message: format!("{name} could not be removed yet: {error}"), ..error }
        })?;
        self.here.store.write(move |db| MEMBERS.delete(db, name)).await
    }

    /// What has this machine's label and is not on record, as after a store was put back from a
    /// backup.
    pub(crate) async fn strays(&self, pool: &Pool) -> Result<Vec<String>> {
        let mut found = self.engine(pool).await.list(self.here.id.as_str()).await?;
        let known = self.here.store.read(|db| MEMBERS.all(db)).await?;
        found.retain(|name| !known.iter().any(|record| record.instance.name() == name));
        Ok(found)
    }
}

impl Member {
    pub(super) fn is(&self, record: &Record) -> bool {
        self.record.instance.name() == record.instance.name()
    }
}

/// ONE-OWNER: whether the chat needs that machine's ledger or its replica.
fn counts_on(summary: &Summary, machine: &MachineId) -> bool {
    let standbys = [
        summary.local.replicated_to.as_ref(),
        summary.covered.as_ref().map(|covered| &covered.cover.standby),
    ];
    let is_sealed_for_it =
        matches!(&summary.custody, Custody::Sealed { target, .. } if target == machine);
    summary.is_listed() && (is_sealed_for_it || standbys.contains(&Some(machine)))
}
