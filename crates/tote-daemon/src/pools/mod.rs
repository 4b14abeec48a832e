//! Pools: each folder that is sent to one gets a container or a pod, called a member.
//!
//! Once it runs, a member is a machine like any other. It is on record before anything is made,
//! and until all of it has been removed, so a crash leaves nothing that the next daemon does not
//! know.

mod removal;
mod start;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedRwLockReadGuard, RwLock, watch};
use tote_core::{MachineId, Name};
use tote_provision::{Engine, Instance};
use tote_rpc::api::{Pool, PoolView};
use tote_rpc::{Code, Error, Result};

use crate::chats::Here;
use crate::links::{Link, Links};
use crate::lock;
use crate::store::tables::Table;

const POOLS: Table<Pool> = Table::named("pools");
/// By the instance's name.
const MEMBERS: Table<Record> = Table::named("members");

pub(crate) struct Pools {
    here: Arc<Here>,
    links: Arc<Links>,
    by_name: Mutex<BTreeMap<Name, Pool>>,
    /// Those that are starting or ready, by their names as machines.
    members: Mutex<BTreeMap<Name, Arc<Member>>>,
    /// A member may have become empty.
    look_again: Arc<Notify>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    name: Name,
    /// As it was then: the pool may have been pointed at another cluster since.
    pool: Pool,
    instance: Instance,
    folder: PathBuf,
    /// NO-LOST-FILE: true from before anything is sent to it until it is known to hold nothing.
    may_hold_work: bool,
}

struct Member {
    record: Record,
    /// Read by all who use the member, and written while it starts or is being removed.
    stage: Arc<RwLock<Stage>>,
    /// What its start waits for.
    news: watch::Sender<String>,
    /// Why it stays, though it has no chat.
    kept_because: Mutex<Option<String>>,
}

enum Stage {
    Ready,
    Failed(Error),
    Gone,
}

/// The member stays for as long as this does.
pub(crate) struct InUse {
    pub link: Arc<Link>,
    stage: Option<OwnedRwLockReadGuard<Stage>>,
    look_again: Arc<Notify>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.stage.take();
        self.look_again.notify_one();
    }
}

impl Member {
    fn new(record: Record, stage: Stage) -> Arc<Member> {
        Arc::new(Member {
            record,
            stage: Arc::new(RwLock::new(stage)),
            news: watch::Sender::default(),
            kept_because: Mutex::default(),
        })
    }
}

impl Pools {
    pub(crate) async fn load(here: &Arc<Here>, links: &Arc<Links>) -> Result<Arc<Pools>> {
        let (pools, records) = here.store.read(|db| Ok((POOLS.all(db)?, MEMBERS.all(db)?))).await?;
        let members = records
            .into_iter()
            .filter(|record| record.may_hold_work)
            .map(|record| (record.name.clone(), Member::new(record, Stage::Ready)));
        Ok(Arc::new(Pools {
            here: here.clone(),
            links: links.clone(),
            by_name: Mutex::new(pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect()),
            members: Mutex::new(members.collect()),
            look_again: Arc::default(),
        }))
    }

    pub(crate) fn named(&self, name: &Name) -> Option<Pool> {
        lock(&self.by_name).get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Pool> {
        lock(&self.by_name).values().cloned().collect()
    }

    /// The pool of which this machine is a member.
    pub(crate) fn pool_of(&self, machine: &str) -> Option<Name> {
        Some(self.member(machine)?.record.pool.name.clone())
    }

    pub(crate) fn kept_because(&self, machine: &str) -> Option<String> {
        lock(&self.member(machine)?.kept_because).clone()
    }

    fn member(&self, machine: &str) -> Option<Arc<Member>> {
        lock(&self.members).get(&machine.parse().ok()?).cloned()
    }

    fn members_of(&self, pool: &Name) -> Vec<Arc<Member>> {
        let members = lock(&self.members);
        members.values().filter(|member| member.record.pool.name == *pool).cloned().collect()
    }

    pub(crate) fn view(&self, pool: Pool) -> PoolView {
        let names = self.members_of(&pool.name).into_iter().map(|one| one.record.name.clone());
        PoolView { members: names.collect(), pool }
    }

    /// Adds the pool if its engine answers. A name that exists gets the new settings.
    pub(crate) async fn add(&self, pool: Pool) -> Result<PoolView> {
        if self.links.named(pool.name.as_str()).is_ok() {
            return Err(Code::Usage
                .error(format!("there is already a machine called {}", pool.name))
                .hint("choose another name, or `tote machine rm` it first"));
        }
        self.engine(&pool).await.check(self.here.id.as_str()).await?;
        let stored = pool.clone();
        self.here.store.write(move |db| POOLS.put(db, &stored.name, &stored)).await?;
        lock(&self.by_name).insert(pool.name.clone(), pool.clone());
        Ok(self.view(pool))
    }

    async fn engine(&self, pool: &Pool) -> Engine {
        let env = match self.links.client_env() {
            Some(env) => env,
            None => (*self.here.env().await).clone(),
        };
        Engine::new(pool.clone(), env)
    }

    /// The member for this folder, which is started if there is none. `report` hears what that
    /// waits for.
    pub(crate) async fn member_for(
        self: &Arc<Self>,
        pool: &Pool,
        folder: &Path,
        report: impl Fn(&str),
    ) -> Result<InUse> {
        loop {
            let member = self.find_or_start(pool, folder)?;
            let mut news = member.news.subscribe();
            let mut settled = std::pin::pin!(member.stage.clone().read_owned());
            let stage = loop {
                report(&news.borrow_and_update());
                tokio::select! {
                    stage = &mut settled => break stage,
                    _ = news.changed() => {}
                }
            };
            match &*stage {
                Stage::Ready => return self.in_use(&member, stage),
                Stage::Failed(error) => return Err(error.clone()),
                Stage::Gone => {}
            }
        }
    }

    /// None for a machine that is no member.
    pub(crate) async fn hold(&self, machine: &MachineId) -> Option<InUse> {
        let member = self.member(self.links.with_id(machine)?.name().as_str())?;
        self.in_use(&member, member.stage.clone().read_owned().await).ok()
    }

    fn in_use(&self, member: &Member, stage: OwnedRwLockReadGuard<Stage>) -> Result<InUse> {
        let link = self.links.named(member.record.name.as_str())?;
        Ok(InUse { link, stage: Some(stage), look_again: self.look_again.clone() })
    }

    /// The folder in a member for a chat in `cwd`, unless the usual one will do. Only a member's
    /// home is sure to last, and to be looked through before its removal.
    pub(crate) fn place(
        &self,
        given: Option<String>,
        root: &Path,
        cwd: &Path,
    ) -> Result<Option<String>> {
        match given {
            Some(given) if given.starts_with('/') || given.split('/').any(|part| part == "..") => {
                Err(Code::Usage
                    .error(format!(
                        "a pool keeps only its home folder, and {given} may be outside it"
                    ))
                    .hint("give --cwd a folder such as '~/project', in quotes"))
            }
            None if !root.starts_with(self.here.user_home()) => {
                let inside = cwd.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(cwd);
                Ok(Some(format!("~/{}", inside.display())))
            }
            given => Ok(given),
        }
    }
}
