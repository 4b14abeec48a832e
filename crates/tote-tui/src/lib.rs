//! The TUI: a client of the API, like any other. It uses only the terminal's own palette, so it
//! suits light and dark themes alike.

mod app;
mod dialog;
mod draw;
mod glance;
mod keys;
mod moving;
mod transcript;

use std::collections::HashMap;
use std::io::stdout;
use std::time::Duration;

use app::App;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, EventStream};
use crossterm::execute;
use futures_util::StreamExt;
use ratatui_textarea::TextArea;
use tokio::time::timeout_at;
use tote_core::ChatId;
use tote_rpc::api::{ChatView, Env};
use tote_rpc::{Calls, Context, Error, Result};

/// However fast an agent streams, the screen is drawn no more often than this.
const FRAME: Duration = Duration::from_millis(16);

#[derive(Clone)]
pub struct Start {
    /// The chat to open.
    pub chat: Option<ChatId>,
    /// Where new chats work.
    pub cwd: String,
    pub env: Option<Env>,
    pub problem: Option<Error>,
}

/// Unsent text, which waits while the TUI has given the terminal up.
#[derive(Default)]
pub struct Drafts(HashMap<ChatId, TextArea<'static>>);

/// What the TUI gives the terminal up for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aside {
    OwnUi,
    Diff,
    Shell,
    Ports,
}

/// Runs until the user quits, or asks for something that needs the terminal.
pub async fn dashboard(
    daemon: &impl Calls,
    start: Start,
    drafts: &mut Drafts,
) -> Result<Option<(ChatView, Aside)>> {
    let mut terminal = ratatui::try_init().context("the terminal")?;
    let _ = execute!(stdout(), EnableBracketedPaste);
    let mut app = App::new(daemon, start, std::mem::take(drafts));
    let mut events = EventStream::new();
    let outcome = loop {
        if let Err(cause) = terminal.draw(|frame| draw::screen(&mut app, frame)) {
            break Err(cause);
        }
        tokio::select! {
            event = events.next() => match event {
                Some(Ok(event)) => app.on_event(event),
                _ => break Ok(None),
            },
            Some(news) = app.requests.next() => {
                news(&mut app);
                let frame = tokio::time::Instant::now() + FRAME;
                while let Ok(Some(news)) = timeout_at(frame, app.requests.next()).await {
                    news(&mut app);
                }
            }
        }
        if let Some(exit) = app.exit.take() {
            break Ok(exit);
        }
    };
    *drafts = app.into_drafts();
    let _ = execute!(stdout(), DisableBracketedPaste);
    ratatui::restore();
    outcome.context("the terminal")
}
