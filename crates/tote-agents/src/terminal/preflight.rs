//! MOVED-MEANS-WORKING: trying an agent's UI before a chat depends on it.
//!
//! Agents add start-up dialogs with every release, so none is known by name. The UI is started as
//! it would be for the chat, with no session and no prompt, and must reach its composer.

use std::time::{Duration, Instant};

use tote_core::chat::{Cause, Failure};

use super::tmux::{Sight, Tmux};
use super::{Composer, PaneDir, Screen, Ui, open_pane, pane_dir};
use crate::ports::{Launch, Open};
use crate::tree::Tree;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A dialog may follow the composer's first showing.
const STEADY: Duration = Duration::from_millis(500);
/// A screen that has stood for this long is no splash screen.
const STUCK: Duration = Duration::from_secs(4);
const GIVE_UP: Duration = Duration::from_secs(45);

/// Fails, with what the screen says, unless the UI gets to where it would take a prompt.
pub async fn preflight(
    launch: Launch,
    pane_dir: PaneDir,
    open: Open,
    args: &[String],
) -> Result<(), Failure> {
    let ui = launch.agent.require_ui()?;
    let tmux = pane_dir.tmux(&launch.env);
    let verdict = match open_pane(&launch, &pane_dir, &open, args, false).await {
        Ok(_) => await_composer(&*ui, &tmux, &launch, &pane_dir).await,
        Err(problem) => Err(("cannot be started", problem)),
    };
    Tree::new(launch.marker.clone(), None).end().await;
    pane_dir.clear(&launch.env).await;
    verdict.map_err(|(what, screen)| Failure {
        tail: Some(screen),
        ..Failure::new(Cause::Refused, format!("{} {what}:", launch.agent.name))
    })
}

async fn await_composer(
    ui: &dyn Ui,
    tmux: &Tmux,
    launch: &Launch,
    pane_dir: &PaneDir,
) -> Result<(), (&'static str, String)> {
    let began = Instant::now();
    let mut last = Screen::default();
    let mut still_since = began;
    let mut empty_since = None;
    while began.elapsed() < GIVE_UP {
        tokio::time::sleep(LOOK_EVERY).await;
        let screen = match tmux.look().await {
            Sight::Alive(screen) => screen,
            Sight::Dead { last_lines, .. } => return Err(("ends as it starts", last_lines)),
            Sight::Missing | Sight::Unknown => continue,
        };
        let is_empty = ui.composer(&screen, &launch.env) == Composer::Empty;
        empty_since = is_empty.then(|| empty_since.unwrap_or_else(Instant::now));
        if screen.rows != last.rows || screen.is_blank() {
            still_since = Instant::now();
        }
        let hooked = !ui.traits().announces_start || pane_dir.dir.join(pane_dir::SPOOL).exists();
        match empty_since.map(|since| since.elapsed()) {
            Some(shown) if hooked && shown > STEADY && ui.has_started(&screen, shown) => {
                return Ok(());
            }
            None if still_since.elapsed() > STUCK => break,
            _ => last = screen,
        }
    }
    Err(("would wait at this screen", last.text()))
}
