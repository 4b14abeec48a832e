//! What an owner does when it is back: after a sleep, and as its daemon starts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tote_agents::uptime;
use tote_core::ChatId;
use tote_rpc::Result;

use super::keeper::retry_delay;
use super::{Standbys, call};
use crate::chats::Summary;
use crate::links::{LINK_SILENCE, Link};
use crate::moves::protocol::Awake;

const TICK: Duration = Duration::from_secs(1);
/// A tick that takes so long has spanned a sleep.
const SLEPT: Duration = Duration::from_secs(4);

impl Standbys {
    pub(super) fn watch_for_wakes(self: &Arc<Self>) {
        self.watching_for_wakes.call_once(|| {
            tokio::spawn(self.clone().notice_sleeps());
            tokio::spawn(self.clone().greet_standbys_after_each_wake());
        });
    }

    /// Not every system announces them.
    async fn notice_sleeps(self: Arc<Self>) {
        loop {
            let began = uptime();
            tokio::time::sleep(TICK).await;
            let took = uptime().since(began);
            // The other ends have given up by now, which would take this one a while to find out.
            if took > LINK_SILENCE {
                self.links.all().iter().for_each(|link| link.hang_up("this machine has slept"));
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
        let forked = call(&link.client().await?, &Awake { chats }).await?;
        for slot in slots.iter().filter(|slot| forked.contains(&slot.id)) {
            slot.change_replication(|replication| replication.attempt += 1);
            self.keep(slot);
        }
        Ok(())
    }
}
