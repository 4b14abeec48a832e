//! One daemon's start and its end.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tote_core::ChatId;
use tote_rpc::api::Surroundings;
use tote_rpc::{Code, Context, Result};

use crate::chats::{self, Here, Start};
use crate::home::Home;
use crate::links::Links;
use crate::moves::Moves;
use crate::requests::Services;
use crate::server;
use crate::web::Web;

/// Serves `home` until it is told to stop. `inherited` is what the last daemon handed over.
pub async fn run(
    home: Home,
    start: Start,
    inherited: BTreeMap<ChatId, Surroundings>,
) -> Result<()> {
    home.prepare()?;
    let running = || {
        Code::Busy
            .error("a daemon is already running for this home")
            .hint("`tote daemon stop` ends it")
    };
    // Never closed: the next daemon must not start before this process is gone.
    std::mem::forget(home.try_lock()?.ok_or_else(running)?);
    let here = Here::open(home, start).await?;
    let links = Arc::new(Links::load(&here.store).await?);
    let services = Arc::new_cyclic(|services| Services {
        moves: Moves::new(&here, &links),
        web: Web::new(&here, server::connector(services.clone())),
        stop: Notify::new(),
        here: here.clone(),
        links,
    });
    let mut terminate = signal(SignalKind::terminate()).context("signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("signals")?;
    let listener = listen(&here.home)?;
    services.moves.settle_journals().await?;
    chats::recover(&here, inherited).await?;
    services.web.resume().await;
    services.moves.resume().await?;
    tracing::info!("tote {} is serving {}", env!("CARGO_PKG_VERSION"), here.home.state.display());

    tokio::select! {
        () = server::accept(&services, listener) => {}
        () = services.stop.notified() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = std::fs::remove_file(here.home.socket());
    chats::stop_agents(&here).await;
    Ok(())
}

fn listen(home: &Home) -> Result<UnixListener> {
    let (socket, draft) = (home.socket(), home.socket().with_extension("new"));
    let _ = std::fs::remove_file(&draft);
    // It gets its name only once it has its mode.
    let listener = UnixListener::bind(&draft).context(draft.display())?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o600))
        .and_then(|()| std::fs::rename(&draft, &socket))
        .context(socket.display())?;
    Ok(listener)
}
