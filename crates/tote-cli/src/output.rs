//! Printing. Agents' and other machines' text goes through [`plain`], so it stays text.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
pub(crate) use tote_core::scene::{brief, plain};
use tote_rpc::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy)]
pub(crate) enum Style {
    Normal = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Stream {
    pub(crate) fn is_terminal(self) -> bool {
        match self {
            Stream::Out => std::io::stdout().is_terminal(),
            Stream::Err => std::io::stderr().is_terminal(),
        }
    }

    pub(crate) fn write(self, style: Style, text: impl Display) {
        self.raw(&self.styled(style, text));
    }

    pub(crate) fn styled(self, style: Style, text: impl Display) -> String {
        let coloured = || {
            self.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        };
        match style {
            Style::Normal => plain(text),
            _ if !coloured() => plain(text),
            _ => format!("\x1b[{}m{}\x1b[0m", style as u8, plain(text)),
        }
    }

    pub(crate) fn line(self, style: Style, text: impl Display) {
        self.write(style, text);
        self.raw("\n");
    }

    pub(crate) fn raw(self, text: &str) {
        self.bytes(text.as_bytes());
    }

    pub(crate) fn bytes(self, bytes: &[u8]) {
        let mut out = std::io::stdout().lock();
        if self == Stream::Err {
            let _ = std::io::stderr().write_all(bytes);
        } else if let Err(cause) = out.write_all(bytes).and_then(|()| out.flush()) {
            if cause.kind() != ErrorKind::BrokenPipe {
                Stream::Err.raw(&format!("error: standard output: {cause}\n"));
                std::process::exit(1);
            }
            // As if by SIGPIPE: the reader, such as `head`, has had enough.
            std::process::exit(141);
        }
    }
}

pub(crate) fn say(text: impl Display) {
    Stream::Out.line(Style::Normal, text);
}

pub(crate) fn warn(text: impl Display) {
    Stream::Err.line(Style::Yellow, format_args!("warning: {text}"));
}

/// A line from the person at the terminal. None if there is nobody.
pub(crate) fn ask(question: impl Display) -> Option<String> {
    (std::io::stdin().is_terminal() && Stream::Err.is_terminal()).then_some(())?;
    Stream::Err.write(Style::Bold, format_args!("{question} "));
    std::io::stdin().lines().next()?.ok().map(|line| line.trim().to_lowercase())
}

/// `usual` is what Enter alone means. None if there is nobody to ask.
pub(crate) fn agree(question: impl Display, usual: bool) -> Option<bool> {
    let answer = ask(format_args!("{question} {}", if usual { "[Y/n]" } else { "[y/N]" }))?;
    Some(if answer.is_empty() { usual } else { matches!(answer.as_str(), "y" | "yes") })
}

/// One line. JSON itself lets DEL and the C1 controls through, which a terminal would obey.
pub(crate) fn json_line(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).expect("output has only string keys");
    let escaped =
        |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    let obeyed = |c: char| c >= '\x7f' && c.is_control();
    (if text.contains(obeyed) {
        text.split_inclusive(obeyed)
            .map(|part| part.replace(obeyed, &part.chars().last().map(escaped).unwrap_or_default()))
            .collect()
    } else {
        text
    }) + "\n"
}

pub(crate) fn fail(error: &Error, json: bool) -> ExitCode {
    if json {
        Stream::Err.raw(&json_line(&serde_json::json!({"error": error})));
    } else {
        Stream::Err.write(Style::Red, "error: ");
        Stream::Err.line(Style::Normal, error);
        for file in &error.files {
            Stream::Err.line(Style::Normal, format_args!("  {file}"));
        }
        if let Some(hint) = &error.hint {
            Stream::Err.line(Style::Dim, format_args!("hint: {hint}"));
        }
    }
    error.code.exit_status().into()
}

/// The first row is the heading.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    Stream::Out.write(Style::Dim, line(&rows[0]));
    Stream::Out.write(Style::Normal, rows[1..].iter().map(line).collect::<String>());
}

/// With `~` for this machine's home folder.
pub(crate) fn with_tilde(path: &str) -> String {
    let rest = std::env::home_dir()
        .and_then(|home| Path::new(path).strip_prefix(home.canonicalize().ok()?).ok());
    rest.map_or(path.into(), |rest| format!("~/{}", rest.display()).trim_end_matches('/').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_sequence_reaches_the_terminal() {
        assert_eq!(plain("a\x1b[2J\u{9b}b\r\n\t\x07"), "a␛[2J\u{fffd}b\n\t␇");
        assert_eq!(json_line(&"a\x1b\u{9b}é"), "\"a\\u001b\\u009bé\"\n");
    }
}
