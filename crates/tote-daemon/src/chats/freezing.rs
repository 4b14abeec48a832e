//! ONE-OWNER: keeping a covered chat's freezer told of its deadline and of its processes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use futures_util::future::join_all;
use tote_agents::{Marker, Root, Tree};
use tote_core::{ChatId, Uptime};
use tote_rpc::{Context, Result};

use super::{Here, Slot};
use crate::lock;
use crate::outside::Freezer;

const FREEZE_WAIT: std::time::Duration = std::time::Duration::from_secs(5);

/// The launches on record, by marker, each with its agent's process once that is known.
#[derive(Default)]
pub(super) struct Launches(Mutex<BTreeMap<String, (ChatId, Option<Root>)>>);

/// What a chat's freezer was last told.
#[derive(PartialEq)]
pub(super) struct Order {
    deadline: Option<Uptime>,
    launches: Vec<(Marker, Option<Root>)>,
}

impl Launches {
    pub(super) fn add(&self, marker: &str, chat: &ChatId) {
        lock(&self.0).insert(marker.into(), (chat.clone(), None));
    }

    /// The agent's host has just named its process.
    pub(super) async fn note_agent(&self, marker: &Marker, pid: u32) {
        let claimed = marker.clone();
        let root = tokio::task::spawn_blocking(move || Root::claim(&claimed, pid)).await;
        if let Some((_, known)) = lock(&self.0).get_mut(&marker.0) {
            *known = root.unwrap_or_default();
        }
    }

    pub(super) fn remove(&self, marker: &Marker) {
        lock(&self.0).remove(&marker.0);
    }

    fn of(&self, chat: &ChatId) -> Vec<(Marker, Option<Root>)> {
        let all = lock(&self.0);
        let own = all.iter().filter(|(_, (owner, _))| owner == chat);
        own.map(|(marker, (_, root))| (Marker(marker.clone()), root.clone())).collect()
    }
}

impl Slot {
    fn freezer(&self) -> Box<dyn Freezer> {
        let home = &self.here.home;
        self.here.outside.freezer(home.freezers().join(self.id.as_str()), &home.sockets())
    }

    /// Does nothing if the freezer knows it all.
    pub(crate) fn instruct_freezer(&self) -> Result<()> {
        let mut last = lock(&self.order);
        let deadline = self.peek(|summary| summary.covered.as_ref().map(|cover| cover.deadline()));
        let order =
            deadline.map(|deadline| Order { deadline, launches: self.here.launches.of(&self.id) });
        if order != *last {
            match &order {
                Some(Order { deadline, launches }) => {
                    self.freezer().set(*deadline, launches).context("the agent's freezer")?
                }
                None => self.freezer().dismiss(),
            }
            *last = order;
        }
        Ok(())
    }

    pub(crate) fn frozen_at(&self) -> Option<std::time::SystemTime> {
        self.freezer().stopped_at()
    }

    /// Returns once the freezer has obeyed an order to freeze.
    pub(crate) async fn await_frozen(&self) -> Result<()> {
        tokio::time::timeout(FREEZE_WAIT, self.freezer().frozen())
            .await
            .context("freezing the agent")
    }

    /// Ends the agent of a chat whose work goes on elsewhere, without letting it run again.
    pub(crate) async fn stand_down(self: &std::sync::Arc<Self>) -> Result<()> {
        self.observe(|open, now| open.chat().stand_down(now)).await;
        let kill = |(marker, root): (Marker, Option<Root>)| {
            let mut tree = Tree::new(marker, None);
            if let Some(root) = &root {
                tree.include(root);
            }
            tree.kill()
        };
        join_all(self.here.launches.of(&self.id).into_iter().map(kill)).await;
        self.until_chat(|chat| (!chat.has_agent()).then_some(())).await
    }
}

/// The last daemon may have ended between the end of a cover and telling its freezer.
pub(super) fn dismiss_stale_freezers(here: &Here) {
    let files = std::fs::read_dir(here.home.freezers()).into_iter().flatten().flatten();
    let is_stale = |path: &PathBuf| {
        let chat = path.file_stem().and_then(|stem| here.chats.get(&stem.to_str()?.parse().ok()?));
        !chat.is_some_and(|slot| slot.peek(|summary| summary.covered.is_some()))
    };
    let (orders, others): (Vec<_>, Vec<_>) =
        files.map(|file| file.path()).filter(is_stale).partition(|path| path.extension().is_none());
    for order in orders {
        here.outside.freezer(order, &here.home.sockets()).dismiss();
    }
    for path in others {
        let _ = std::fs::remove_file(path);
    }
}
