//! logind's delay inhibitor: a file descriptor whose closing lets the machine sleep.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use zbus::zvariant::OwnedFd;
use zbus::{Connection, Proxy};

use crate::{Delay, Power};

/// `InhibitDelayMaxSec` is 5 s by default.
pub(crate) const GRACE: Duration = Duration::from_secs(4);

pub(crate) async fn watch(events: mpsc::Sender<Power>) -> io::Result<()> {
    listen(events).await.map_err(io::Error::other)
}

pub(crate) async fn is_lid_shut() -> Option<bool> {
    logind().await.ok()?.get_property("LidClosed").await.ok()
}

async fn logind() -> zbus::Result<Proxy<'static>> {
    let bus = Connection::system().await?;
    let name = "org.freedesktop.login1";
    let path = "/org/freedesktop/login1";
    Proxy::new(&bus, name, path, "org.freedesktop.login1.Manager").await
}

async fn listen(events: mpsc::Sender<Power>) -> zbus::Result<()> {
    let logind = logind().await?;
    let mut signals = logind.receive_signal("PrepareForSleep").await?;
    let mut inhibitor = Some(inhibit(&logind).await?);
    while let Some(signal) = signals.next().await
        && !events.is_closed()
    {
        let is_about_to_sleep: bool = signal.body().deserialize()?;
        if is_about_to_sleep {
            let (delay, dropped) = Delay::new();
            let _ = events.send(Power::AboutToSleep(delay)).await;
            let _ = dropped.await;
            inhibitor.take();
        } else {
            inhibitor.replace(inhibit(&logind).await?);
            let _ = events.send(Power::Awake).await;
        }
    }
    Ok(())
}

async fn inhibit(logind: &Proxy<'_>) -> zbus::Result<OwnedFd> {
    logind.call("Inhibit", &("sleep", "tote", "Hands busy chats to their standby", "delay")).await
}
