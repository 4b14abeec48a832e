//! Leaving the person's terminal as it was found.

use std::io::stdin;

use rustix::termios::{self, OptionalActions, Termios};
use tote_rpc::{Context, Result};

use crate::output::Stream;

/// Ends what tmux switches on: styles, a scroll region, the alternate screen, the keypad, the
/// mouse, focus events, bracketed paste, extended keys and a hidden cursor.
/// The cursor is saved around the end of the scroll region, which would send it to the top.
const PLAIN_SCREEN: &str = "\x1b[m\x1b7\x1b[r\x1b8\x1b[?1049l\x1b[?1l\x1b>\
                            \x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\
                            \x1b[?1004l\x1b[?2004l\x1b[>4m\x1b[?25h";

/// The terminal's settings, which are put back when this is dropped.
pub(crate) struct Saved(Termios);

impl Saved {
    pub(crate) fn now() -> Result<Saved> {
        termios::tcgetattr(stdin()).map(Saved).context("the terminal")
    }

    /// The terminal passes every key on, for as long as this lasts.
    pub(crate) fn and_make_raw() -> Result<Saved> {
        let saved = Saved::now()?;
        let mut raw = saved.0.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw).context("the terminal")?;
        Ok(saved)
    }

    pub(crate) fn has_changed(&self) -> bool {
        termios::tcgetattr(stdin()).is_ok_and(|now| now.local_modes != self.0.local_modes)
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// After a full-screen program that has had no chance to.
pub(crate) fn reset_screen() {
    Stream::Out.raw(PLAIN_SCREEN);
}

/// What has been typed and not read is for no program that starts later.
pub(crate) fn discard_keys() {
    let _ = termios::tcflush(stdin(), termios::QueueSelector::IFlush);
}
