//! ONE-OWNER: keeping a covered chat's freezer told of its deadline and of its processes.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::future::join_all;
use tote_agents::{Freezer, Marker, Tree};
use tote_core::{ChatId, Uptime};
use tote_rpc::{Context, Result};

use super::{Here, Slot};
use crate::lock;

const FREEZE_WAIT: std::time::Duration = std::time::Duration::from_secs(5);

/// The launches on record, by marker.
#[derive(Default)]
pub(super) struct Launches(Mutex<HashMap<String, ChatId>>);

/// What a chat's freezer was last told.
#[derive(PartialEq)]
pub(super) struct Order {
    deadline: Option<Uptime>,
    markers: Vec<Marker>,
}

impl Launches {
    pub(super) fn add(&self, marker: &str, chat: &ChatId) {
        lock(&self.0).insert(marker.into(), chat.clone());
    }

    pub(super) fn remove(&self, marker: &Marker) {
        lock(&self.0).remove(&marker.0);
    }

    fn of(&self, chat: &ChatId) -> Vec<Marker> {
        let all = lock(&self.0);
        let own = all.iter().filter(|(_, owner)| *owner == chat);
        own.map(|(marker, _)| Marker(marker.clone())).collect()
    }
}

impl Slot {
    fn freezer(&self) -> Freezer {
        let order = self.here.home.freezers().join(self.id.as_str());
        Freezer::new(order, self.here.program.clone())
    }

    /// Does nothing if the freezer knows it all.
    pub(crate) fn instruct_freezer(&self) -> Result<()> {
        let mut last = lock(&self.order);
        let deadline = self.peek(|summary| summary.covered.as_ref().map(|cover| cover.deadline()));
        let order =
            deadline.map(|deadline| Order { deadline, markers: self.here.launches.of(&self.id) });
        if order != *last {
            match &order {
                Some(Order { deadline, markers }) => {
                    self.freezer().set(*deadline, markers).context("the agent's freezer")?
                }
                None => self.freezer().dismiss(),
            }
            *last = order;
        }
        Ok(())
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
        let markers = self.here.launches.of(&self.id);
        join_all(markers.into_iter().map(|marker| Tree::new(marker, None).kill())).await;
        self.until_chat(|chat| (!chat.has_agent()).then_some(())).await
    }
}

/// The last daemon may have ended between the end of a cover and telling its freezer.
pub(super) fn dismiss_stale_freezers(here: &Here) {
    for file in std::fs::read_dir(here.home.freezers()).into_iter().flatten().flatten() {
        let path = file.path();
        let chat = path.file_stem().and_then(|stem| here.chats.get(&stem.to_str()?.parse().ok()?));
        if !chat.is_some_and(|slot| slot.peek(|summary| summary.covered.is_some())) {
            let _ = std::fs::remove_file(path);
        }
    }
}
