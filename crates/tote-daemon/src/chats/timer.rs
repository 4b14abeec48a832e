//! Waking a chat at the time that it asked for.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tote_core::Moment;
use tote_core::chat::Timer;

use super::{Open, Slot};
use crate::now;

/// The runtime's clock stands still while a laptop sleeps, so a long wait looks at the real one.
const LOOK_EVERY: Duration = Duration::from_secs(30);
/// A wait that ends this much too late spanned a sleep.
const SLEPT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Alarm(Option<((Moment, Timer), AbortHandle)>);

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.0 {
            task.abort();
        }
    }
}

impl Open {
    pub(super) fn set_alarm(&mut self) {
        let wanted = self.chat().next_timer();
        if self.state.alarm.0.as_ref().map(|(set, _)| *set) != wanted {
            let ring =
                |wanted| (wanted, tokio::spawn(wait(self.slot.clone(), wanted)).abort_handle());
            self.state.alarm = Alarm(wanted.map(ring));
        }
    }
}

async fn wait(slot: Arc<Slot>, (due, timer): (Moment, Timer)) {
    let mut slept = false;
    while !slept && now() < due {
        let began = now();
        let span = due.since(now()).min(LOOK_EVERY);
        tokio::time::sleep(span).await;
        slept = now().since(began) > span + SLEPT;
    }
    // In a task of its own, which no new alarm can abort in the middle of a commit.
    tokio::spawn(async move {
        let ring = |open: &mut Open, now| {
            open.state.alarm = Alarm::default();
            if slept { open.chat().on_wake(now) } else { open.chat().on_timer(timer, now) }
        };
        slot.observe(ring).await;
    });
}
