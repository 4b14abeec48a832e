//! Text as it is pasted into a UI.

const SHORT_PASTE_BYTES: usize = 700;

/// Such that a UI takes it for text, whatever it begins or ends with.
pub(super) fn as_text(text: &str) -> String {
    let obeyed = text.trim_start().starts_with(['!', '/', '&'])
        || ["exit", "quit", ":q", ":q!", ":wq", ":wq!"].contains(&&*text.trim().to_lowercase());
    // After a space, Enter neither picks a completion nor continues a line.
    format!("{}{text} ", if obeyed { "> " } else { "" })
}

/// An escape sequence could end the paste, and make keys of the rest.
pub(super) fn without_controls(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// At most two lines each.
pub(super) fn short_pastes(mut text: &str) -> Vec<&str> {
    let mut pastes = Vec::new();
    while !text.is_empty() {
        let most = &text[..text.floor_char_boundary(SHORT_PASTE_BYTES)];
        let (paste, rest) =
            text.split_at(most.match_indices('\n').nth(1).map_or(most.len(), |(at, _)| at + 1));
        pastes.push(paste);
        text = rest;
    }
    pastes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_ui_would_obey_is_quoted_and_cannot_leave_its_paste() {
        assert_eq!(
            ["!rm x", " /clear", "Exit", "exit now \\"].map(as_text),
            ["> !rm x ", ">  /clear ", "> Exit ", "exit now \\ "]
        );
        assert_eq!(without_controls("a\x1b[201~\r\n\tb\x03"), "a\u{fffd}[201~\n\tb\u{fffd}");
    }

    #[test]
    fn short_pastes_add_up_to_the_text() {
        let text = format!("a\nb\nc\n{}", "é".repeat(1000));
        let pastes = short_pastes(&text);
        assert_eq!(pastes.concat(), text);
        assert!(
            pastes
                .iter()
                .all(|paste| paste.len() <= SHORT_PASTE_BYTES && paste.matches('\n').count() <= 2)
        );
    }
}
