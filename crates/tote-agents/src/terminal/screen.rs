//! What a pane shows. It decides only whether typing is safe, never where a turn begins or ends.

const ROWS_QUOTED: usize = 20;
/// Above the composer, where a UI says what it is doing.
const STATUS_ROWS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Screen {
    pub pid: u32,
    /// Changes, at most once a second, when the pane prints anything, such as the echo of a key.
    pub last_output: String,
    /// Column and row.
    pub cursor: (usize, usize),
    pub cursor_shown: bool,
    /// Empty until the program sets one.
    pub title: String,
    /// Without dim text, which is how the agents show placeholders and suggestions.
    pub rows: Vec<String>,
    /// The row in which the UI counts its attempts to reach the provider.
    pub retry: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Composer {
    Empty,
    Draft,
    /// Something else has the keyboard, and might take Enter for a yes.
    Dialog,
}

impl Screen {
    /// The row that is `below` rows under the cursor.
    pub(crate) fn row(&self, below: isize) -> &str {
        self.cursor
            .1
            .checked_add_signed(below)
            .and_then(|row| self.rows.get(row))
            .map_or("", |row| row.trim_end())
    }

    pub(crate) fn shows(&self, text: &str) -> bool {
        self.rows.iter().any(|row| row.contains(text))
    }

    /// Its last rows of words, for a person who cannot see the pane.
    pub(crate) fn text(&self) -> String {
        let rows = self.rows.iter().map(|row| row.trim_matches([' ', '│']));
        let rows: Vec<&str> = rows.filter(|row| row.contains(char::is_alphanumeric)).collect();
        rows[rows.len().saturating_sub(ROWS_QUOTED)..].join("\n")
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.rows.iter().all(|row| row.trim().is_empty())
    }
}

/// Such as "Retrying (2/3)", dim or not, in what `capture-pane -e` gives.
pub(super) fn retry(captured: &str, cursor_row: usize) -> Option<String> {
    let without_colours = |row: &str| {
        let mut parts = row.split("\x1b[");
        let first = parts.next().into_iter();
        first.chain(parts.filter_map(|part| Some(part.split_once('m')?.1))).collect::<String>()
    };
    let is_a_retry = |row: &String| {
        let is_a_count = |around: &[u8]| matches!(around, [b'0'..=b'9', b'/', b'0'..=b'9']);
        ["retrying", "reconnecting"].iter().any(|word| row.to_lowercase().contains(word))
            && row.as_bytes().windows(3).any(is_a_count)
    };
    let near = captured.lines().take(cursor_row).skip(cursor_row.saturating_sub(STATUS_ROWS));
    let row = near.map(without_colours).find(is_a_retry)?;
    Some(row.trim_start_matches(|c: char| !c.is_alphanumeric()).trim_end_matches([' ', '─']).into())
}

/// From `capture-pane -e`.
pub(super) fn rows(captured: &str) -> Vec<String> {
    let mut text = String::new();
    let mut dim = false;
    let mut inverse = false;
    // Where a cursor that the program drew itself, in inverse, has just been.
    let mut drawn_cursor = None;
    for (number, part) in captured.split("\x1b[").enumerate() {
        let (codes, shown) =
            if number == 0 { ("22", part) } else { part.split_once('m').unwrap_or_default() };
        let mut codes = codes.split(';');
        while let Some(code) = codes.next() {
            match code {
                "2" => dim = true,
                "22" => dim = false,
                "7" | "27" => inverse = code == "7",
                "" | "0" => (dim, inverse) = (false, false),
                // A colour's own numbers are no attributes.
                "38" | "48" | "58" => {
                    let skipped = if codes.next() == Some("2") { 2 } else { 0 };
                    codes.nth(skipped);
                }
                _ => {}
            }
        }
        if !shown.is_empty() {
            // It stands on the first letter of the placeholder.
            if let Some(at) = drawn_cursor.filter(|_| dim) {
                text.replace_range(at.., " ");
            }
            drawn_cursor = (inverse && shown.chars().count() == 1).then_some(text.len());
        }
        text.extend(shown.chars().map(|c| if dim && !matches!(c, '\n' | '─') { ' ' } else { c }));
    }
    text.lines().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dim_suggestion_is_no_draft_and_a_coloured_draft_is_one() {
        assert_eq!(rows("> \x1b[2mTry\nthis\x1b[0m!"), [">    ", "    !"]);
        assert_eq!(rows("> \x1b[7mT\x1b[0;2mry\n\x1b[0m> \x1b[7mx\x1b[0m"), [">    ", "> x"]);
        assert_eq!(rows("> \x1b[38;2;2;2;2mmine\x1b[38;5;2m too"), ["> mine too"]);
    }
}
