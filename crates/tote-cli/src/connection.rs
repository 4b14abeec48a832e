//! Reaching the daemon, and starting it if there is none.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::net::UnixStream;
use tote_agents::env;
use tote_daemon::{Home, Start};
use tote_rpc::api::{DaemonStatus, Identity, Request};
use tote_rpc::{Calls, Client, Code, Context, Error, Result};

use crate::build_info::this_build;
use crate::output::{self, Stream};

/// Covers a daemon that is still stopping its agents.
const START_WAIT: Duration = Duration::from_secs(40);
const MAX_LOG_BYTES: u64 = 8 << 20;

/// What every command works with.
pub(crate) struct Tote {
    pub home: Home,
    pub json: bool,
    client: RefCell<Option<Client>>,
    greeted: Cell<bool>,
}

/// For a viewer: starts a daemon again that has crashed, and leaves one that was stopped on
/// purpose, which took its socket along.
pub(crate) struct Patient<'a>(pub &'a Tote);

impl Calls for Patient<'_> {
    async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        match self.0.home.socket().exists() {
            true => self.0.call(request).await,
            false => Err(Code::Unreachable.error("the daemon is stopped")),
        }
    }
}

impl Tote {
    pub(crate) fn new(json: bool) -> Result<Tote> {
        Ok(Tote::at(Home::find()?, json))
    }

    pub(crate) fn at(home: Home, json: bool) -> Tote {
        Tote { home, json, client: RefCell::default(), greeted: Cell::default() }
    }

    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.client().await?.call(request).await
    }

    /// Starts the daemon if there is none.
    pub(crate) async fn client(&self) -> Result<Client> {
        Ok(match self.running().await? {
            Some(client) => client,
            None => self.adopt(self.start(Start::FromShell).await?),
        })
    }

    /// The daemon, if there is one. Starts nothing.
    pub(crate) async fn running(&self) -> Result<Option<Client>> {
        if let Some(client) = self.client.borrow().clone().filter(|client| !client.is_closed()) {
            return Ok(Some(client));
        }
        self.home.check_sockets()?;
        let Ok(stream) = UnixStream::connect(self.home.socket()).await else { return Ok(None) };
        let client = self.adopt(stream);
        if !self.json
            && Stream::Err.is_terminal()
            && !self.greeted.replace(true)
            && let Ok(daemon) = client.call(&DaemonStatus {}).await
            && let Some(age) = outdated(&daemon)
        {
            output::warn(format_args!(
                "the daemon is {age}; `tote daemon restart` brings it up to date"
            ));
        }
        Ok(Some(client))
    }

    fn adopt(&self, stream: UnixStream) -> Client {
        let (from, to) = stream.into_split();
        self.client.borrow_mut().insert(Client::new(from, to)).clone()
    }

    /// Any number of commands may race here: the home's lock lets one daemon through.
    pub(crate) async fn start(&self, start: Start) -> Result<UnixStream> {
        self.home.prepare()?;
        let began = Instant::now();
        let mut daemon = None::<Child>;
        while began.elapsed() < START_WAIT {
            if let Ok(stream) = UnixStream::connect(self.home.socket()).await {
                return Ok(stream);
            }
            let mut child = daemon.take().map_or_else(|| self.spawn(start), Ok)?;
            if child.try_wait().context("the daemon")?.is_none() {
                daemon = Some(child);
            } else {
                match self.last_words(&mut child) {
                    error if error.code == Code::Busy => {
                        tokio::time::sleep(Duration::from_millis(50)).await
                    }
                    error => return Err(error),
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Err(Code::Timeout
            .error("the daemon did not start within 40 s")
            .hint(format!("see {}", self.home.log().display())))
    }

    fn spawn(&self, start: Start) -> Result<Child> {
        let path = self.home.log();
        if path.metadata().is_ok_and(|meta| meta.len() > MAX_LOG_BYTES) {
            let _ = std::fs::rename(&path, path.with_extension("old.log"));
        }
        let log = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&path)
            .context(path.display())?;
        // Or the daemon would hold a caller's `flock`, or a pipe, for as long as it lives.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut command =
            Command::new(std::env::current_exe().context("finding the tote program")?);
        command
            .args(["daemon", "run", "--detach"])
            .args((start == Start::Unattended).then_some("--unattended"));
        command
            .env_clear()
            .envs(env::current())
            .env("TOTE_HOME", &self.home.state)
            .current_dir("/");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .context("starting the daemon")
    }

    /// A detached daemon that cannot start says why on its standard output.
    fn last_words(&self, daemon: &mut Child) -> Error {
        let mut said = String::new();
        let _ = daemon.stdout.take().map(|stdout| stdout.take(1 << 16).read_to_string(&mut said));
        let died = |_| {
            Code::Failed
                .error("the daemon ended as it started")
                .hint(format!("see {}", self.home.log().display()))
        };
        serde_json::from_str(&said).unwrap_or_else(died)
    }

    /// Prints `value` as JSON, or else has `for_people` print it.
    pub(crate) fn report<T: Serialize>(&self, value: T, for_people: impl FnOnce(T)) -> Result<()> {
        if self.json {
            Stream::Out.raw(&output::json_line(&value));
        } else {
            for_people(value);
        }
        Ok(())
    }
}

/// How the daemon is behind this program, if it is. Two builds may have one version.
fn outdated(daemon: &Identity) -> Option<String> {
    let ours = this_build();
    if daemon.version != ours.version {
        return Some(format!("tote {}", daemon.version));
    }
    let built_at =
        std::env::current_exe().and_then(|program| program.metadata()?.modified()).ok()?;
    (daemon.built_at < Some(built_at.into())).then(|| "older than this program".into())
}

/// Runs `work` until it ends, `limit` passes or the user presses Ctrl-C.
pub(crate) async fn patiently<T>(
    limit: Option<Duration>,
    hint: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let error = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Code::Interrupted.error("interrupted"),
        outcome = work => return outcome,
        () = tokio::time::sleep(limit.unwrap_or(Duration::MAX)) => {
            Code::Timeout.error(format!(
                "timed out after {}",
                humantime::format_duration(limit.unwrap_or_default()),
            ))
        }
    };
    Err(error.hint(hint))
}
