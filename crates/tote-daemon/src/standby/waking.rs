//! What an owner does when it is back: as its daemon starts, and after a sleep.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::broadcast::error::RecvError;
use tote_core::ChatId;
use tote_rpc::Result;

use super::calls::{call, retry_delay};
use super::owner::Standbys;
use super::sleep;
use crate::chats::Summary;
use crate::clock::uptime;
use crate::links::Link;
use crate::protocol::Awake;

const TICK: Duration = Duration::from_secs(1);
/// A tick that takes so long has spanned a sleep.
const SLEPT: Duration = Duration::from_secs(4);

impl Standbys {
    /// Takes up the covers that the last daemon left. An idle chat gets its replicator only once
    /// its log grows.
    pub(crate) fn resume(self: &Arc<Self>) {
        let standbys = self.clone();
        let mut grown = self.here.grown.subscribe();
        self.replicate_those_at_work();
        tokio::spawn(self.clone().watch_for_sleep());
        tokio::spawn(self.clone().watch_for_wakes());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    next = grown.recv() => match next.map(|id| standbys.here.chats.get(&id)) {
                        Ok(Some(slot)) => standbys.replicate(&slot),
                        Ok(None) => {}
                        Err(RecvError::Lagged(_)) => standbys.replicate_those_at_work(),
                        Err(RecvError::Closed) => return,
                    },
                    () = standbys.here.config.changed.notified() => standbys.reconsider(),
                }
            }
        });
    }

    async fn until_one_is_replicated(&self) {
        let _ = self.has_a_replicator.subscribe().wait_for(|has_one| *has_one).await;
    }

    async fn watch_for_sleep(self: Arc<Self>) {
        self.until_one_is_replicated().await;
        sleep::watch(self).await;
    }

    async fn watch_for_wakes(self: Arc<Self>) {
        if self.here.chats.matching(|summary| summary.local.replicated_to.is_some()).is_empty() {
            self.until_one_is_replicated().await;
        }
        tokio::join!(self.clone().notice_sleeps(), self.greet_standbys_after_each_wake());
    }

    /// Not every system announces them.
    async fn notice_sleeps(self: Arc<Self>) {
        loop {
            let began = uptime();
            tokio::time::sleep(TICK).await;
            let took = uptime().since(began);
            // The other ends have given up by now, which would take this one a while to find out.
            if took > tote_link::SILENCE {
                for link in self.links.all() {
                    link.hang_up("this machine has slept");
                }
            }
            if took > SLEPT {
                self.wakes.send_replace(());
            }
        }
    }

    async fn greet_standbys_after_each_wake(self: Arc<Self>) {
        let mut wakes = self.wakes.subscribe();
        loop {
            let links = self.links.all();
            let greeting = async {
                join_all(links.iter().map(|link| self.greet_until_it_answers(link))).await;
                std::future::pending::<()>().await
            };
            tokio::select! {
                () = greeting => {}
                _ = wakes.changed() => {}
            }
        }
    }

    async fn greet_until_it_answers(self: &Arc<Self>, link: &Arc<Link>) {
        let mut failures = 0;
        while let Err(error) = self.greet(link).await {
            tokio::time::sleep(retry_delay(&error, failures) * (1 + failures / 20).min(12)).await;
            failures += 1;
        }
    }

    /// An idle chat sends nothing, and so would not hear that its replica has been prompted.
    async fn greet(self: &Arc<Self>, link: &Arc<Link>) -> Result<()> {
        let has_a_replica_there = |summary: &Summary| {
            summary.is_listed() && summary.local.replicated_to == Some(link.id())
        };
        let slots = self.here.chats.matching(has_a_replica_there);
        let chats: Vec<ChatId> = slots.iter().map(|slot| slot.id.clone()).collect();
        if chats.is_empty() || self.links.with_id(&link.id()).is_none() || *self.is_asleep.borrow()
        {
            return Ok(());
        }
        let forked = call(&link.connection().await?, &Awake { chats }).await?;
        for slot in slots.iter().filter(|slot| forked.contains(&slot.id)) {
            slot.change_replication(|replication| replication.attempt += 1);
            self.replicate(slot);
        }
        Ok(())
    }
}
