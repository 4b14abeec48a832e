//! Reading a shell command or a script well enough to find the programs and files that it names.

/// After these, the next word is still a command.
const LEADS: [&str; 14] = [
    "if", "then", "else", "elif", "do", "while", "until", "!", "{", "time", "exec", "env",
    "command", "nohup",
];

#[derive(Debug, PartialEq)]
pub(super) struct Word<'a> {
    /// With its quotes.
    pub written: &'a str,
    pub text: String,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Command,
    Argument,
    /// What follows `>`.
    Output,
}

pub(crate) fn commands_in(source: &str) -> impl Iterator<Item = String> {
    words(source).into_iter().filter(|word| word.place == Place::Command).map(|word| word.text)
}

pub(super) fn words(source: &str) -> Vec<Word<'_>> {
    let mut found = Vec::<Word>::new();
    let mut rest = source;
    let mut next = Place::Command;
    let mut depth = 0;
    let mut line_began = 0;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '\\' if rest[1..].starts_with('\n') => length = 2,
            '\n' => (next, line_began) = (Place::Command, found.len()),
            ';' | '|' | '&' | '`' => next = Place::Command,
            '(' => (next, depth) = (Place::Command, depth + 1),
            ')' if depth > 0 => (next, depth) = (Place::Argument, depth - 1),
            // The words so far were the patterns of a `case`.
            ')' => {
                for word in &mut found[line_began..] {
                    word.place = Place::Argument;
                }
                next = Place::Command;
            }
            '>' => next = Place::Output,
            '<' | ',' => next = Place::Argument,
            _ if first.is_whitespace() => {}
            _ => {
                let (written, text) = first_word(rest);
                length = written.len();
                next = add(&mut found, Word { written, text, place: next });
            }
        }
        rest = &rest[length..];
    }
    found
}

/// Returns the place of the word after it.
fn add<'a>(found: &mut Vec<Word<'a>>, word: Word<'a>) -> Place {
    if let Some((_, inner)) = word.written.split_once("$(") {
        found.extend(words(inner.rsplit_once(')').map_or(inner, |(inner, _)| inner)));
    }
    let is_a_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if let Some((_, written)) = word.written.split_once('=').filter(|(name, _)| is_a_name(name)) {
        found.push(Word { written, text: first_word(written).1, place: Place::Argument });
        return word.place;
    }
    if word.place == Place::Command && (LEADS.contains(&&*word.text) || word.text.starts_with('-'))
    {
        return Place::Command;
    }
    found.push(word);
    Place::Argument
}

/// As it is written, and without its quotes.
fn first_word(source: &str) -> (&str, String) {
    let mut text = String::new();
    let mut quote = None;
    let mut chars = source.char_indices();
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None | Some('"'), '\\') => text.extend(chars.next().map(|(_, escaped)| escaped)),
            (None, _) if c.is_whitespace() || ";|&()<>`,".contains(c) => {
                return (&source[..at], text);
            }
            _ => text.push(c),
        }
    }
    (source, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_place(source: &str, place: Place) -> Vec<String> {
        words(source).into_iter().filter(|word| word.place == place).map(|word| word.text).collect()
    }

    #[test]
    fn commands_are_found_in_pipes_conditions_and_substitutions() {
        let script = "# don't run ls\nA=1 jq -r . | grep -q x && x=\"$(sed 1d)\"\nif command -v \
                      rg; then cat; fi";
        assert_eq!(in_place(script, Place::Command), ["jq", "grep", "sed", "rg", "cat", "fi"]);
    }

    #[test]
    fn what_a_guard_forbids_is_no_command_of_its_own() {
        let script = "case $c in\n  terraform|kubectl) exit 2;;\nesac";
        assert_eq!(in_place(script, Place::Command), ["case", "exit", "esac"]);
    }

    #[test]
    fn a_path_keeps_its_spelling_and_an_output_is_told_apart() {
        let found = words(r#""$HOME"/my\ hooks/guard >> ~/log"#);
        assert_eq!(
            (found[0].written, &*found[0].text),
            (r#""$HOME"/my\ hooks/guard"#, "$HOME/my hooks/guard")
        );
        assert_eq!(found[1].place, Place::Output);
    }
}
