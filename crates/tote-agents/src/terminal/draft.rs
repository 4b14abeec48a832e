//! What a person has typed into an agent's UI and not sent, as far as the screen shows it.

use std::time::Duration;

use tote_rpc::api;

use super::Terminal;
use super::screen::{Composer, Screen};
use super::tmux::{Sight, Tmux};
use crate::Agent;
use crate::env::Env;

const MAX_ROWS: isize = 40;
/// Under a composer. A dialog has more.
const MAX_FOOTER_ROWS: usize = 4;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const COMPOSER_WAIT: Duration = Duration::from_secs(10);
/// The tmux buffer that has the draft as it was last seen.
const LAST_SEEN: &str = "tote-draft";
/// What the composer's first row begins with.
const PROMPT_SIGNS: [char; 2] = ['❯', '›'];
/// A UI shows these in place of what has been pasted into it.
const PLACEHOLDERS: [&str; 3] = ["[Pasted ", "[paste #", "[Image #"];

#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub text: String,
    /// The screen shows all of it.
    pub is_whole: bool,
}

impl Draft {
    fn of(text: String) -> Option<Draft> {
        let is_whole = !PLACEHOLDERS.iter().any(|placeholder| text.contains(placeholder));
        (!text.is_empty()).then_some(Draft { text, is_whole })
    }
}

impl Terminal {
    /// For [`Agent::draft_in_frozen`].
    pub(super) async fn remember_draft(&mut self, screen: &Screen) {
        let Some(text) = self.launch.agent.composer_text(screen.clone(), &self.launch.env) else {
            return;
        };
        if self.watch.draft.as_ref() != Some(&text) {
            // tmux takes no empty buffer.
            let line = format!("{text}\n");
            let args = ["-N", "load-buffer", "-b", LAST_SEEN, "-"];
            self.watch.draft = self.tmux.call(&args, line.as_bytes()).await.is_ok().then_some(text);
        }
    }
}

impl Agent {
    pub async fn draft_in(&self, pane: &api::Tmux, env: &Env) -> Option<Draft> {
        let Sight::Alive(screen) = Tmux::of(pane, env).look().await else { return None };
        self.draft_on(screen, env)
    }

    /// A UI clears its screen when it is woken, and may have been frozen again before it drew.
    pub async fn draft_in_frozen(&self, pane: &api::Tmux, env: &Env) -> Option<Draft> {
        let tmux = Tmux::of(pane, env);
        if let Sight::Alive(screen) = tmux.look().await
            && let Some(text) = self.composer_text(screen, env)
        {
            return Draft::of(text);
        }
        Draft::of(tmux.run(&["show-buffer", "-b", LAST_SEEN]).await.ok()?.trim_end().into())
    }

    pub(super) fn draft_on(&self, screen: Screen, env: &Env) -> Option<Draft> {
        Draft::of(self.composer_text(screen, env)?)
    }

    /// None if the screen shows no composer.
    fn composer_text(&self, screen: Screen, env: &Env) -> Option<String> {
        let screen = with_cursor_in_composer(screen);
        match self.ui()?.composer(&screen, env) {
            Composer::Draft => Some(text_on(&screen)).filter(|text| !text.is_empty()),
            Composer::Empty => (!screen.is_blank()).then(String::new),
            Composer::Dialog => None,
        }
    }

    /// Pastes it once the composer is there and empty, and presses no key. True once it shows.
    pub async fn restore_draft(&self, pane: &api::Tmux, env: &Env, text: &str) -> bool {
        let tmux = Tmux::of(pane, env);
        self.await_composer(&tmux, env, Composer::Empty).await
            && tmux.paste(&tote_core::scene::plain(text)).await.is_ok()
            && self.await_composer(&tmux, env, Composer::Draft).await
    }

    async fn await_composer(&self, tmux: &Tmux, env: &Env, wanted: Composer) -> bool {
        let shows_it = |sight| match (sight, self.ui()) {
            (Sight::Alive(screen), Some(ui)) => ui.composer(&screen, env) == wanted,
            _ => false,
        };
        let waiting = async {
            while !shows_it(tmux.look().await) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        tokio::time::timeout(COMPOSER_WAIT, waiting).await.is_ok()
    }
}

fn is_rule(row: &str) -> bool {
    row.starts_with('─')
}

/// A UI that was frozen as it drew has its cursor anywhere, or hidden. Where the composer can be
/// told by its sign and its two rules, this puts the cursor in its last row.
fn with_cursor_in_composer(screen: Screen) -> Screen {
    let rows = &screen.rows;
    let mut rules = (0..rows.len()).rev().filter(|at| is_rule(&rows[*at]));
    let (Some(below), Some(above)) = (rules.next(), rules.next()) else { return screen };
    let footer = rows[below + 1..].iter().filter(|row| !row.trim().is_empty());
    if rows[above + 1].starts_with(PROMPT_SIGNS) && footer.count() <= MAX_FOOTER_ROWS {
        Screen { cursor: (0, below - 1), cursor_shown: true, ..screen }
    } else {
        screen
    }
}

/// The rows around the cursor. One that nearly fills the width has been wrapped, and ends no line.
fn text_on(screen: &Screen) -> String {
    let is_first =
        |at: &isize| screen.row(*at).starts_with(PROMPT_SIGNS) || is_rule(screen.row(at - 1));
    let Some(first) = (-MAX_ROWS..=0).rev().find(is_first) else { return String::new() };
    let is_after = |at: &isize| screen.row(*at).is_empty() || is_rule(screen.row(*at));
    let end = (1..MAX_ROWS).find(is_after).unwrap_or(1);
    let width = screen.rows.iter().map(|row| row.trim_end().chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for at in first..end {
        let row = screen.row(at).trim_start_matches(PROMPT_SIGNS).trim_start();
        let next_word = row.split(' ').next().unwrap_or_default().chars().count();
        let was_wrapped = screen.row(at - 1).chars().count() + next_word + 3 >= width;
        if at > first {
            text.push(if was_wrapped { ' ' } else { '\n' });
        }
        text += row;
    }
    text.trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_rows_are_joined_and_line_breaks_are_kept() {
        let rule = "─".repeat(24);
        let rows = [
            "earlier",
            &rule,
            "❯ make the parser read",
            "  comments",
            "  then stop",
            &rule,
            "  ? for help",
        ];
        let screen =
            Screen { rows: rows.map(String::from).into(), cursor: (4, 3), ..Screen::default() };
        assert_eq!(text_on(&screen), "make the parser read comments\nthen stop");
    }
}
