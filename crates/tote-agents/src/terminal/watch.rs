//! Looking at the pane, for what no hook tells: its death, keys, dialogs and some interruptions.

use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};
use tote_core::chat::{Ending, Fact};
use tote_core::{Decision, Pane, Usage};

use super::tmux::Sight;
use super::{Composer, Screen, Terminal, turn_tracker};

const LOOK_AT_WORK: Duration = Duration::from_millis(500);
const LOOK_WHILE_STARTING: Duration = Duration::from_millis(30);
/// A screen that is being drawn may look like anything for a moment.
const SETTLED: Duration = Duration::from_millis(1500);

const SLOW_START: Duration = Duration::from_secs(20);
const DRAFT: &str = "a draft in the agent's composer, to be sent or cleared";

pub(super) struct Watch {
    pub pid: Option<u32>,
    /// What was last seen in the composer.
    pub draft: Option<String>,
    looked: Option<Instant>,
    /// When the chat last heard of a pane that was not alive.
    doubted: Option<Instant>,
    screen: Screen,
    began: Instant,
    still_since: Instant,
    idle_since: Option<Instant>,
    empty_since: Option<Instant>,
    /// What the chat was last told is in the way.
    blocked: Option<String>,
    mode_shown: Option<&'static str>,
    has_warned_of_status: bool,
    is_retrying: bool,
    cost: Option<f64>,
}

impl Watch {
    pub(super) fn new() -> Watch {
        Watch {
            pid: None,
            draft: None,
            looked: None,
            doubted: None,
            screen: Screen::default(),
            began: Instant::now(),
            still_since: Instant::now(),
            idle_since: None,
            empty_since: None,
            has_warned_of_status: false,
            is_retrying: false,
            cost: None,
            blocked: None,
            mode_shown: None,
        }
    }
}

impl Terminal {
    pub(super) async fn watch(&mut self) {
        let exited = self.watch.pid.take_if(|pid| {
            Pid::from_raw(*pid as i32).is_some_and(|pid| test_kill_process(pid).is_err())
        });
        let at_work = self.tracker.in_turn || !self.pending.is_empty();
        let every = match self.tracker.ready {
            false if self.watch.blocked.is_none() => LOOK_WHILE_STARTING,
            true if !at_work && self.watch.blocked.is_none() => self.pane_dir.watch_every,
            _ => LOOK_AT_WORK.min(self.pane_dir.watch_every),
        };
        if exited.is_none() && self.watch.looked.is_some_and(|at| at.elapsed() < every) {
            return;
        }
        self.watch.looked = Some(Instant::now());
        let sight = self.tmux.look().await;
        // ONE-OUTCOME: what the agent said before this goes first.
        self.catch_up().await;
        match sight {
            Sight::Alive(screen) => {
                self.facts.extend(self.watch.doubted.take().map(|_| Fact::Pane(Pane::Alive)));
                if self.tracker.in_turn {
                    self.remember_draft(&screen).await;
                }
                self.study(screen);
            }
            Sight::Dead { last_lines, quit } => self.on_death(last_lines, quit).await,
            // Two misses count only if they are a whole poll apart.
            _ if self.watch.doubted.is_some_and(|at| at.elapsed() < self.pane_dir.watch_every) => {}
            other => {
                self.watch.doubted = Some(Instant::now());
                self.facts.push(Fact::Pane(other.into()));
            }
        }
    }

    async fn on_death(&mut self, last_lines: String, quit: bool) {
        let lost_session = !self.tracker.ready
            && self.watch.blocked.is_none()
            && self.opened.as_mut().and_then(|(open, _)| open.resume.take()).is_some();
        if lost_session && self.open_pane(true).await.is_ok() {
            return self.facts.push(Fact::Warning(format!(
                "the agent could not resume its session: {last_lines}"
            )));
        }
        if !self.tracker.in_turn && self.pending.is_empty() && !(quit && self.tracker.ready) {
            self.facts
                .push(Fact::Warning(format!("{} ended: {last_lines}", self.launch.agent.name)));
        }
        self.facts.push(Fact::Pane(Pane::Dead { last_lines }));
    }

    pub(super) fn note_mode_on(&mut self, screen: &Screen) {
        let has_composer = self.ui.composer(screen, &self.launch.env) != Composer::Dialog;
        let Some(mode) = self.ui.mode_shown(screen).filter(|_| has_composer) else { return };
        let has_changed = self.watch.mode_shown.replace(mode).is_some_and(|before| before != mode);
        // Until a hook has told the mode, the first that shows is the agent's default, and no
        // choice.
        if has_changed || self.tracker.mode.is_some() {
            self.tracker.note_mode(mode.into(), &mut self.facts);
        }
    }

    fn note_cost_and_retries(&mut self, screen: &Screen) {
        let session = self.tracker.session.as_ref().filter(|_| self.tracker.ready);
        let cost = session.and_then(|session| self.ui.cost(&self.pane_dir, session));
        if let Some(usd) = cost.filter(|usd| *usd > 0.0 && cost != self.watch.cost) {
            self.facts.push(Fact::Used(Usage::costing(usd)));
        }
        self.watch.cost = cost;
        let retry = screen.retry.clone().filter(|_| self.tracker.in_turn);
        if std::mem::replace(&mut self.watch.is_retrying, retry.is_some()) != retry.is_some() {
            self.facts.push(Fact::Retrying(retry));
        }
    }

    fn study(&mut self, screen: Screen) {
        self.note_mode_on(&screen);
        self.note_cost_and_retries(&screen);
        let env = &self.launch.env;
        let watch = &mut self.watch;
        let tracker = &mut self.tracker;
        let composer = self.ui.composer(&screen, env);
        let busy = self.ui.is_busy(&screen, env);
        if busy.is_none()
            && !watch.has_warned_of_status
            && let Some(status) = self.ui.unknown_status(&screen, env)
        {
            watch.has_warned_of_status = true;
            self.facts.push(Fact::Warning(format!(
                "the agent has the status {status:?}, which this tote does not know, and does not \
                 take for the end of a turn"
            )));
        }
        if screen.rows != watch.screen.rows {
            watch.still_since = Instant::now();
        }
        // BUSY-NEVER-EXPIRES, also for keys, and for work that goes on after its turn.
        if !tracker.in_turn && (screen != watch.screen || busy == Some(true)) {
            self.facts.push(Fact::Activity);
        }
        let traits = self.ui.traits();
        watch.empty_since =
            (composer == Composer::Empty).then(|| watch.empty_since.unwrap_or_else(Instant::now));
        let started = match traits.announces_start {
            true => tracker.started.is_some(),
            false => {
                watch.empty_since.is_some_and(|since| self.ui.has_started(&screen, since.elapsed()))
            }
        };
        if started {
            tracker.announce(&mut self.facts);
        }

        // A refusal at the keyboard ends the turn, which says the rest.
        let decision = if busy == Some(true) { Decision::Allow } else { Decision::Deny };
        let answered = tracker.requests.look(self.ui.is_asking(&screen, env));
        self.facts.extend(turn_tracker::settled(answered, decision));

        // An Esc before the first token leaves no other trace.
        let idle = tracker.in_turn
            && busy == Some(false)
            && composer != Composer::Dialog
            && !self.pending.is_commanding()
            && !traits.ends_turns_in_transcript;
        watch.idle_since = idle.then(|| watch.idle_since.unwrap_or_else(Instant::now));
        if watch.idle_since.is_some_and(|since| since.elapsed() > SETTLED) {
            tracker.end_turn(Ending::Cancelled, &mut self.facts);
        }

        // A dialog with a spinner in it never stands still.
        let settled = watch.blocked.is_some()
            || watch.still_since.elapsed() > SETTLED
            || (!tracker.ready && watch.began.elapsed() > SLOW_START);
        // On a busy machine, a UI stays blank for seconds after it has said that it has started.
        let settled = settled && !screen.is_blank();
        let has_dialog = tracker.dialog
            || match composer {
                Composer::Empty if traits.draws_composer_early => false,
                _ if !tracker.ready => settled,
                Composer::Dialog => settled && tracker.requests.is_empty() && !traits.has_inbox,
                Composer::Draft | Composer::Empty => false,
            };
        let has_draft = composer == Composer::Draft && self.pending.waits_for_keyboard();
        let blocked = has_dialog.then(|| screen.text()).or(has_draft.then(|| DRAFT.into()));
        if blocked != watch.blocked {
            self.facts.push(Fact::Blocked(blocked.clone()));
        }
        watch.screen = screen;
        watch.blocked = blocked;
    }
}
