//! The options of a dialog in an agent's own UI, read from its screen and chosen by their words.
//!
//! No key means the same in every dialog, so the marker is moved to the option, and Enter is
//! pressed only once the screen shows it there.

use std::time::Duration;

use serde::Deserialize;
use tote_core::RequestId;
use tote_rpc::{Client, Code, Error, Result, api};

const MARKERS: [char; 3] = ['❯', '›', '→'];
const REDRAW_WAIT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(40);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub labels: Vec<String>,
    marked: usize,
}

struct Row<'s> {
    is_marked: bool,
    /// Where its words begin.
    column: usize,
    words: &'s str,
}

impl Row<'_> {
    fn of(line: &str) -> Row<'_> {
        let start = line.trim_start_matches([' ', '│']);
        let words = start.trim_start_matches(MARKERS).trim_start();
        Row {
            is_marked: start.starts_with(MARKERS),
            column: line.chars().count() - words.chars().count(),
            words: words.trim_end_matches([' ', '│']),
        }
    }

    fn number(&self) -> Option<usize> {
        self.words.split_once(". ")?.0.parse().ok()
    }
}

impl Options {
    /// Empty unless the screen ends in a list with a marker.
    pub(crate) fn on(screen: &str) -> Options {
        let rows: Vec<Row> = screen.lines().map(Row::of).collect();
        let Some(at) = rows.iter().rposition(|row| row.is_marked) else {
            return Options::default();
        };
        let before = rows[..at].iter().rev();
        let marked = &rows[at];
        let after = rows[at + 1..].iter();
        let (mut above, below): (Vec<&Row>, Vec<&Row>) = match marked.number() {
            Some(number) => (counting(before, (1..number).rev()), counting(after, number + 1..)),
            None => {
                let is_in_line = |row: &&Row| row.column == marked.column && !row.words.is_empty();
                (before.take_while(is_in_line).collect(), after.take_while(is_in_line).collect())
            }
        };
        above.reverse();
        let all = above.iter().chain([&marked]).chain(&below);
        let labels: Vec<String> =
            all.map(|row| row.words.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        if labels.len() < 2 { Options::default() } else { Options { labels, marked: above.len() } }
    }
}

/// The rows with these numbers, past any that describe them.
fn counting<'r>(
    mut rows: impl Iterator<Item = &'r Row<'r>>,
    numbers: impl Iterator<Item = usize>,
) -> Vec<&'r Row<'r>> {
    let next =
        |number| rows.find(|row| row.number().is_some()).filter(|row| row.number() == Some(number));
    numbers.map_while(next).collect()
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    chat: String,
    label: String,
    /// The request that the person saw, since the next dialog may have the same options.
    request: Option<RequestId>,
}

fn has_changed() -> Error {
    Code::Refused.error("the dialog has changed, so nothing was chosen")
}

pub(crate) async fn choose(daemon: &Client, Choice { chat, label, request }: Choice) -> Result<()> {
    let look = async || {
        daemon.call(&api::Screen { chat: chat.clone() }).await.map(|text| Options::on(&text))
    };
    let press = async |key: &str| {
        daemon
            .call(&api::Keys { chat: chat.clone(), text: String::new(), keys: vec![key.into()] })
            .await
    };
    let mut options = look().await?;
    for _ in 0..options.labels.len() {
        let wanted =
            options.labels.iter().position(|shown| *shown == label).ok_or_else(has_changed)?;
        if wanted == options.marked {
            let open = daemon.call(&api::Show { chat: chat.clone() }).await?.pending;
            let is_the_same = open.first().map(|open| &open.id) == request.as_ref();
            return if is_the_same { press("Enter").await } else { Err(has_changed()) };
        }
        press(if wanted < options.marked { "Up" } else { "Down" }).await?;
        let redrawn = async {
            loop {
                match look().await? {
                    now if now != options && !now.labels.is_empty() => return Ok::<_, Error>(now),
                    _ => tokio::time::sleep(LOOK_EVERY).await,
                }
            }
        };
        options = tokio::time::timeout(REDRAW_WAIT, redrawn).await.map_err(|_| has_changed())??;
    }
    Err(has_changed())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(screen: &str) -> (String, usize) {
        let Options { labels, marked } = Options::on(screen);
        (labels.join("|"), marked)
    }

    #[test]
    fn numbered_options_are_read_past_their_descriptions_and_an_earlier_list() {
        let screen = "❯ my prompt\n 1. a step\n Proceed?\n   1. Yes\n      and more\n ❯ 2. \
                      Always\n   3. No\n\n Esc";
        assert_eq!(read(screen), ("1. Yes|2. Always|3. No".into(), 1));
    }

    #[test]
    fn options_without_numbers_are_those_in_line_with_the_marked_one() {
        let screen = " Trust it?\n ❯ No, exit\n   Yes, I trust it\n enter to confirm";
        assert_eq!(read(screen), ("No, exit|Yes, I trust it".into(), 0));
    }

    #[test]
    fn a_composer_has_no_options() {
        assert_eq!(read("───\n❯ a draft\n───\n  ? for shortcuts"), (String::new(), 0));
    }
}
