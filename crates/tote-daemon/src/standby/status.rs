//! Telling the person whether it is safe to shut the lid: in the pane's status line, and by
//! notices.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tote_agents::StatusLine;
use tote_rpc::api::ChatView;

use super::replicator::Replicator;
use crate::chats::notice;

/// The line changes no more often than this, however fast the log grows.
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// While the chat works, its lag grows with no event.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// What is over by then, such as a wake's first moments, is worth no notice.
const NOTICE_AFTER: Duration = Duration::from_secs(5);

impl Replicator {
    pub(super) async fn show_status(&self) -> Infallible {
        let slot = &self.slot;
        let mut changes = self.slot.changes();
        let mut shown = None;
        let mut told = None;
        let mut alarming_since = None;
        loop {
            changes.mark_unchanged();
            let Ok(view) = slot.view() else { return std::future::pending().await };
            let line = view.tmux.clone().zip(status_line(&view));
            if let Some((pane, text)) = line.as_ref().filter(|_| line != shown) {
                tote_agents::show_status(pane, &*slot.here.env().await, text).await;
            }
            shown = line;

            let alarm = alarm(&view);
            alarming_since = alarm.as_ref().and(alarming_since.or(Some(Instant::now())));
            if alarming_since.is_some_and(|since| since.elapsed() > NOTICE_AFTER) && alarm != told {
                let (what, why) = alarm.clone().unwrap_or_default();
                notice::send(&slot.here, &view, &what, &why).await;
                told = alarm.clone();
            } else if alarm.is_none()
                && view.standby.as_ref().is_some_and(|standby| standby.covered)
            {
                told = None;
            }

            sleep(REDRAW_EVERY).await;
            let is_known_as_paused = view.status == tote_core::Status::InDoubt && told == alarm;
            match view.has_work() && !is_known_as_paused {
                true => drop(timeout(LOOK_EVERY, changes.changed()).await),
                false => drop(changes.changed().await),
            }
        }
    }

    pub(super) async fn clear_status(&self) {
        if let Some(pane) = self.slot.peek(|summary| summary.view.as_ref()?.tmux.clone()) {
            tote_agents::show_status(&pane, &*self.slot.here.env().await, &StatusLine::default())
                .await;
        }
    }
}

fn status_line(view: &ChatView) -> Option<StatusLine> {
    let text = tote_core::scene::brief(&view.whereabouts()?, 80);
    Some(StatusLine { text, is_frozen: view.status == tote_core::Status::InDoubt })
}

/// What is wrong, and the details.
fn alarm(view: &ChatView) -> Option<(String, String)> {
    let standby = view.standby.as_ref().filter(|_| view.has_work())?;
    match &standby.problem {
        _ if view.status == tote_core::Status::InDoubt => Some((
            format!("is paused, because {} cannot be reached", standby.machine),
            format!(
                "{} takes over if it is up; `tote move {} here --take-back` works on here instead",
                standby.machine, view.name
            ),
        )),
        Some(problem) if !standby.covered => Some(("is uncovered".into(), problem.clone())),
        Some(_) | None => None,
    }
}
