//! The terminal host: an agent's own UI, in a tmux server of its own that outlives the daemon.

mod draft;
mod hook;
mod keyboard;
mod pane_dir;
mod paste;
mod preflight;
#[cfg(test)]
mod replays;
mod requests;
mod screen;
mod tmux;
mod turn_tracker;
mod typing;
mod ui;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use draft::Draft;
pub use hook::hook;
pub use pane_dir::{PaneDir, quoted};
pub use preflight::preflight;
pub(crate) use screen::{Composer, Screen};
pub use tmux::{StatusLine, has_viewer, screen_of, show_status, type_into};
use tokio::sync::oneshot;
use tote_core::chat::{Cause, Fact, Failure};
pub(crate) use ui::{Defaults, Reply, Resuming, Ui, UiTraits, options};

use crate::ports::{Launch, Open, Order, Ports, Report};
use crate::tree::{MARKER_VARIABLE, Tree};
use crate::{Additions, Place};
use tmux::{PANE, Sight, Tmux};
use turn_tracker::{Progress, TurnTracker};

const POLL_AT_WORK: Duration = Duration::from_millis(20);
const POLL_AT_REST: Duration = Duration::from_millis(200);
/// For an agent to write a turn's last words to its transcript.
const TRANSCRIPT_WAIT: Duration = Duration::from_secs(2);
/// For the hook of a prompt that has just been submitted.
const HOOK_WAIT: Duration = Duration::from_secs(2);

struct Terminal {
    launch: Launch,
    ui: Arc<dyn Ui>,
    pane_dir: PaneDir,
    tmux: Tmux,
    ports: Ports,
    /// How it was started. None for a pane that was adopted.
    opened: Option<(Open, Vec<String>)>,
    tracker: TurnTracker,
    reported: TurnTracker,
    facts: Vec<Fact>,
    awaiting_transcript: Option<Instant>,
    pending: keyboard::Pending,
    watch: watch::Watch,
}

pub(crate) async fn start(
    launch: Launch,
    pane_dir: PaneDir,
    mut open: Open,
    args: Vec<String>,
    ports: Ports,
    released: oneshot::Receiver<()>,
) -> Result<Option<u32>, Failure> {
    let mut terminal = Terminal::new(launch, pane_dir, TurnTracker::default(), ports)?;
    if let Some(session) = &open.resume {
        let Launch { agent, env, .. } = &terminal.launch;
        let defaults = terminal.ui.defaults(env, &open.cwd);
        open.model = open.model.or(defaults.model.filter(|_| open.reverted.model));
        open.mode = open.mode.or(defaults.mode.filter(|_| open.reverted.mode));
        // No hook names the transcript before the first prompt, and `/model` shows only there.
        if !terminal.ui.traits().announces_start {
            let file = agent
                .profile_of_its_kind()
                .transcript(Place { env, cwd: &open.cwd, session })
                .pop();
            let plain = file.filter(|(path, _)| path.extension().is_some_and(|end| end == "jsonl"));
            terminal.tracker.transcript =
                plain.and_then(|(path, _)| Some((path.clone(), path.metadata().ok()?.len())));
        }
    }
    terminal.tracker.model = open.model.clone();
    terminal.opened = Some((open, args));
    if let Err(problem) = terminal.open_pane(false).await {
        terminal.pane_dir.clear(&terminal.launch.env).await;
        return Err(Failure::new(
            Cause::Refused,
            format!("cannot start {}: {problem}", terminal.launch.agent.name),
        ));
    }
    let pid = terminal.watch.pid;
    tokio::spawn(terminal.run(released));
    Ok(pid)
}

pub(crate) async fn adopt(
    launch: Launch,
    pane_dir: PaneDir,
    bookmark: &str,
    ports: Ports,
    released: oneshot::Receiver<()>,
) -> Result<Option<u32>, Failure> {
    let mut terminal =
        Terminal::new(launch, pane_dir, serde_json::from_str(bookmark).unwrap_or_default(), ports)?;
    let sight = terminal.tmux.look().await;
    let pid = if let Sight::Alive(screen) = &sight { Some(screen.pid) } else { None };
    terminal.watch.pid = pid;
    terminal.facts.push(terminal.tracker.situation.jobs());
    tokio::spawn(async move {
        terminal.catch_up().await;
        if pid.is_some() && terminal.tracker.expected.iter().any(|typed| !typed.steer) {
            tokio::time::sleep(HOOK_WAIT).await;
            terminal.catch_up().await;
            terminal.withdraw_prompt().await;
        }
        // One that never got ready has nothing to lose, and is started afresh.
        let alive = terminal.tracker.ready && matches!(sight, Sight::Alive(_) | Sight::Unknown);
        terminal.facts.push(Fact::CaughtUp { alive });
        terminal.run(released).await;
    });
    Ok(pid)
}

/// Returns the agent's pid. The command goes through a script, because tmux limits and rewrites its
/// own arguments. The script stays as the agent's parent: tmux thaws its own child if that is
/// frozen.
async fn open_pane(
    launch: &Launch,
    pane_dir: &PaneDir,
    open: &Open,
    args: &[String],
    again: bool,
) -> Result<Option<u32>, String> {
    let ui = launch.agent.require_ui().map_err(|failure| failure.message)?;
    let program = launch.agent.ui_program(&launch.env).map_err(|failure| failure.message)?;
    let Additions { flags, settings, env: added, .. } = &launch.additions;
    let args = [args, flags].concat();
    let words = ui
        .arguments(pane_dir, open, settings, &launch.env, &args)
        .map_err(|cause| cause.to_string())?;
    let usual = ui.traits().variables.iter().filter(|(name, _)| !launch.env.contains_key(*name));
    let variables = usual.copied().chain(added.iter().map(|(name, value)| (&**name, &**value)));
    let exports: String =
        variables.map(|(name, value)| format!(" {name}={}", quoted(value))).collect();
    let agent = format!(
        "echo $$ > {0}\nexport {1}={2}{exports}\ncd {3} && exec {4} {5}\n",
        quoted(pane_dir.dir.join(pane_dir::PID)),
        pane_dir::VARIABLE,
        quoted(&pane_dir.dir),
        quoted(&open.cwd),
        quoted(program),
        words.iter().map(quoted).collect::<Vec<_>>().join(" ")
    );
    let put = |name, content: &str| {
        pane_dir
            .put(name, content)
            .map(|path| path.to_string_lossy().into_owned())
            .map_err(|cause| cause.to_string())
    };
    let _ = std::fs::remove_file(pane_dir.dir.join(pane_dir::PID));
    let script = format!(
        "trap : INT QUIT\n{MARKER_VARIABLE}={} /bin/sh {}\n",
        launch.marker.0,
        quoted(put("agent", &agent)?)
    );
    let script = put("launch", &script)?;
    let config = put("tmux.conf", include_str!("tmux.conf"))?;
    let start: &[&str] = match again {
        true => &["-N", "respawn-pane", "-k", "-t", PANE],
        false => &["-f", &config, "new-session", "-d", "-s", "tote", "-x", "120", "-y", "40"],
    };
    pane_dir.tmux(&launch.env).call(&[start, &["/bin/sh", &script]].concat(), b"").await?;
    Ok(pane_dir.await_agent_pid().await)
}

impl Terminal {
    fn new(
        launch: Launch,
        pane_dir: PaneDir,
        mut tracker: TurnTracker,
        ports: Ports,
    ) -> Result<Terminal, Failure> {
        tracker.situation.folder = launch.cwd.clone();
        Ok(Terminal {
            ui: launch.agent.require_ui()?,
            tmux: pane_dir.tmux(&launch.env),
            reported: tracker.clone(),
            watch: watch::Watch::new(),
            launch,
            pane_dir,
            ports,
            opened: None,
            tracker,
            facts: Vec::new(),
            awaiting_transcript: None,
            pending: keyboard::Pending::default(),
        })
    }

    async fn open_pane(&mut self, again: bool) -> Result<(), String> {
        let Some((open, args)) = &self.opened else { return Ok(()) };
        self.tracker.resuming = open.resume.clone();
        self.watch.pid = open_pane(&self.launch, &self.pane_dir, open, args, again).await?;
        Ok(())
    }

    async fn run(mut self, mut released: oneshot::Receiver<()>) {
        loop {
            self.catch_up().await;
            self.watch().await;
            self.type_what_is_due().await;
            self.report().await;
            let at_rest = self.tracker.ready && !self.tracker.in_turn && self.pending.is_empty();
            tokio::select! {
                biased;
                verdict = &mut released => match verdict {
                    Ok(()) => return self.close().await,
                    Err(_) => return,
                },
                Some(order) = self.ports.orders.recv() => if let Order::Do(effect) = order {
                    self.take(effect);
                },
                () = tokio::time::sleep(if at_rest { POLL_AT_REST } else { POLL_AT_WORK }) => {}
            }
        }
    }

    async fn catch_up(&mut self) {
        loop {
            let patient =
                self.awaiting_transcript.is_none_or(|since| since.elapsed() < TRANSCRIPT_WAIT);
            let progress = self.tracker.read(
                &self.launch,
                &self.pane_dir.dir.join(pane_dir::SPOOL),
                patient,
                &mut self.facts,
            );
            self.report().await;
            match progress {
                Progress::UpToDate => return self.awaiting_transcript = None,
                Progress::More => self.awaiting_transcript = None,
                Progress::AwaitingTranscript => {
                    self.awaiting_transcript.get_or_insert_with(Instant::now);
                    tokio::time::sleep(POLL_AT_WORK).await;
                }
            }
        }
    }

    async fn report(&mut self) {
        if self.facts.is_empty() {
            return;
        }
        self.pending.hear(&mut self.facts);
        for fact in &self.facts {
            // Its hook may be waiting still.
            if let Fact::PermissionSettled { id, .. } = fact {
                let _ = self.pane_dir.put(&pane_dir::answer_name(id.as_str()), "");
            }
        }
        let bookmark =
            (self.tracker != self.reported).then(|| tote_rpc::wire::raw(&self.tracker).to_string());
        self.reported = self.tracker.clone();
        let _ = self
            .ports
            .reports
            .send(Report { facts: std::mem::take(&mut self.facts), bookmark, pid: self.watch.pid })
            .await;
    }

    async fn close(mut self) {
        // Only a pid that tmux vouches for now is known to be the agent's.
        let screen =
            if let Sight::Alive(screen) = self.tmux.look().await { Some(screen) } else { None };
        let root = screen.as_ref().map(|screen| screen.pid);
        let ended_processes = Tree::new(self.launch.marker.clone(), root).end().await;
        // A person may have submitted something at the last moment.
        self.catch_up().await;
        if let Some(screen) = &screen {
            self.note_mode_on(screen);
        }
        self.pane_dir.clear(&self.launch.env).await;
        self.facts.push(Fact::Gone { failure: None, ended_processes });
        self.report().await;
    }
}
