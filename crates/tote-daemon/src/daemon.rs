//! One daemon's start and its end.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tote_core::ChatId;
use tote_provision::Build;
use tote_rpc::api::{Restart, Surroundings};
use tote_rpc::{Code, Context, Result};

use crate::chats::{self, Here};
use crate::home::Home;
use crate::homecoming::Homecomings;
use crate::landing::decision::settle_journals;
use crate::links::Links;
use crate::moves::Moves;
use crate::outside::{Start, System};
use crate::pools::Pools;
use crate::replicas::shared::Replicas;
use crate::replicas::upkeep;
use crate::requests::{End, Services};
use crate::standby::{Covers, Standbys};
use crate::store::STORE_VERSION;
use crate::web::Web;
use crate::{platform, server};

/// For the last daemon's lock to go, and for the answer to its last request to leave.
const MOMENT: Duration = Duration::from_millis(5);
const LAST_ANSWER_WAIT: Duration = Duration::from_millis(100);
const LOCK_TRIES: u32 = 20;

/// Serves `home` until it is told to stop. `inherited` is what the last daemon handed over.
/// It is boxed because rustc compiles an `async fn` in the crate that awaits it, which would build
/// most of the daemon twice.
pub fn run(
    id: Option<String>,
    home: Home,
    start: Start,
    inherited: BTreeMap<ChatId, Surroundings>,
) -> BoxFuture<'static, Result<()>> {
    Box::pin(serve(id, home, start, inherited))
}

async fn serve(
    id: Option<String>,
    home: Home,
    start: Start,
    inherited: BTreeMap<ChatId, Surroundings>,
) -> Result<()> {
    let build = Build { version: env!("CARGO_PKG_VERSION").into(), id, store: STORE_VERSION };
    tote_agents::shed_brand();
    home.prepare()?;
    // Never closed: the next daemon must not start before this process is gone.
    std::mem::forget(lock(&home).await?);
    let (end, mut ends) = mpsc::channel(1);
    let program = std::env::current_exe().context("finding the tote program")?;
    let system = Arc::new(System { start, program: program.clone() });
    let here = Here::open(home, system, program, build).await?;
    let services = assemble(here.clone(), end).await?;
    let mut terminate = signal(SignalKind::terminate()).context("signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("signals")?;
    let mut leave = signal(SignalKind::user_defined1()).context("signals")?;
    let listener = listen(&here.home)?;
    resume(&services, inherited).await?;
    tracing::info!("tote {} is serving {}", here.build, here.home.state.display());

    let end = loop {
        let end = tokio::select! {
            () = server::accept(&services, &listener) => End::Stop,
            Some(end) = ends.recv() => end,
            _ = terminate.recv() => End::Stop,
            _ = interrupt.recv() => End::Stop,
            _ = leave.recv() => End::Leave,
        };
        let End::Restart(next) = &end else { break end };
        match start_successor(&here, next.clone()).await {
            Ok(()) => break end,
            Err(error) => tracing::error!("the restart failed: {error}"),
        }
    };
    match end {
        End::Uninstall => uninstall(&here).await,
        End::Stop => services.covers.close().await,
        End::Leave | End::Restart(_) => services.moves.keep_for_successor().await,
    }
    drop(listener);
    // Viewers take a socket that is gone for a daemon that they are not to start again.
    if !matches!(end, End::Restart(_)) {
        let _ = std::fs::remove_file(here.home.socket());
    }
    if !matches!(end, End::Stop) {
        leave_the_agents(&here).await;
    }
    chats::stop_agents(&here).await;
    if matches!(end, End::Stop | End::Uninstall) {
        chats::end_other_launches(&here).await;
    }
    here.store.checkpoint().await
}

/// `end` hears when a request asks the daemon to end.
pub(crate) async fn assemble(here: Arc<Here>, end: mpsc::Sender<End>) -> Result<Arc<Services>> {
    let links = Arc::new(Links::load(&here.store, &here.outside).await?);
    let pools = Pools::load(&here, &links).await?;
    let replicas = Arc::<Replicas>::default();
    Ok(Arc::new_cyclic(|services| Services {
        moves: Moves::new(&here, &links, &pools, &replicas),
        standbys: Standbys::new(&here, &links, &pools, &replicas),
        covers: Covers::new(&here, &replicas),
        web: Web::new(&here, server::connector(services.clone())),
        replicas,
        end,
        here,
        links,
        pools,
    }))
}

/// Takes up all that the last daemon left, and starts the work that no request asks for.
pub(crate) async fn resume(
    services: &Services,
    inherited: BTreeMap<ChatId, Surroundings>,
) -> Result<()> {
    let Services { here, replicas, .. } = services;
    settle_journals(here, replicas).await?;
    chats::recover(here, inherited).await?;
    services.web.resume().await;
    services.moves.resume().await?;
    services.covers.resume();
    services.standbys.resume();
    tokio::spawn(Homecomings::new(&services.standbys, &services.moves).run());
    tokio::spawn(upkeep::expire_for_ever(here.clone(), replicas.clone()));
    tokio::spawn(upkeep::forget_scans_for_ever());
    tokio::spawn(services.pools.clone().remove_empty_members_for_ever());
    Ok(())
}

/// The program goes first, so that no link starts another daemon.
async fn uninstall(here: &Here) -> ! {
    let env = here.env().await;
    for program in platform::installed_programs(&here.program, &env) {
        let _ = std::fs::remove_file(program);
    }
    platform::remove_service(&env);
    tokio::time::sleep(LAST_ANSWER_WAIT).await;
    here.home.remove();
    std::process::exit(0)
}

async fn lock(home: &Home) -> Result<File> {
    for _ in 0..LOCK_TRIES {
        if let Some(lock) = home.try_lock()? {
            return Ok(lock);
        }
        tokio::time::sleep(MOMENT).await;
    }
    Err(Code::Busy
        .error("a daemon is already running for this home")
        .hint("`tote daemon stop` ends it"))
}

/// Ends the process as a crash would, because dropping an agent's host releases the agent.
async fn leave_the_agents(here: &Here) {
    tokio::time::sleep(MOMENT).await;
    let _ = here.store.checkpoint().await;
    std::process::exit(0)
}

/// It reads its input to the end, and so waits until this process is gone.
async fn start_successor(here: &Here, next: Restart) -> Result<()> {
    let inherited = serde_json::to_vec(&chats::hand_over(here).await).context("the hand-over")?;
    let log =
        File::options().create(true).append(true).open(here.home.log()).context("daemon.log")?;
    let mut command = Command::new(&next.program);
    command.args(["daemon", "run", "--detach"]).args(next.unattended.then_some("--unattended"));
    command.env_clear().envs(next.env).env("TOTE_HOME", &here.home.state).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
    crate::blocking(move || {
        let mut input = command.spawn().context(&next.program)?.stdin.take().expect("it is piped");
        input.write_all(&inherited).context(&next.program)?;
        std::mem::forget(input);
        Ok(())
    })
    .await
}

fn listen(home: &Home) -> Result<UnixListener> {
    let socket = home.socket();
    let draft = home.socket().with_extension("new");
    let _ = std::fs::remove_file(&draft);
    // It gets its name only once it has its mode.
    let listener = UnixListener::bind(&draft).context(draft.display())?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o600))
        .and_then(|()| std::fs::rename(&draft, &socket))
        .context(socket.display())?;
    Ok(listener)
}
