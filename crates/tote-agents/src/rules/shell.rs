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
    /// It may be read, or be only words.
    Argument,
    /// It is read for certain.
    Input,
    /// It is only compared or printed.
    Text,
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
    let mut patterns_began = 0;
    // The command that is being read, and its arguments.
    let mut so_far = Vec::<String>::new();
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '\\' if rest[1..].starts_with('\n') => length = 2,
            _ if first == '\n' || rest.starts_with(";;") => {
                next = Place::Command;
                patterns_began = found.len();
            }
            ';' | '|' | '&' | '`' => next = Place::Command,
            '(' => {
                next = Place::Command;
                depth += 1;
            }
            ')' if depth > 0 => {
                next = Place::Argument;
                depth -= 1;
                so_far.clear();
            }
            // The words so far were the patterns of a `case`.
            ')' => {
                for word in &mut found[patterns_began..] {
                    word.place = Place::Text;
                }
                next = Place::Command;
            }
            '>' => next = Place::Output,
            '<' if rest.starts_with("<<") => {
                length = rest.len() - rest.trim_start_matches('<').len();
                next = Place::Text;
            }
            '<' => next = Place::Input,
            ',' => next = Place::Argument,
            _ if first.is_whitespace() => {}
            _ => {
                let (written, text) = first_word(rest);
                length = written.len();
                let place = if next == Place::Argument { argument_after(&so_far) } else { next };
                if next == Place::Command {
                    so_far.clear();
                }
                so_far.push(text.clone());
                if so_far[0] == "case" && text == "in" {
                    patterns_began = found.len();
                }
                next = add(&mut found, Word { written, text, place });
            }
        }
        rest = &rest[length..];
    }
    found
}

/// What a command does with the argument that follows these words.
fn argument_after(words: &[String]) -> Place {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_a_flag = |word: &&str| word.starts_with('-');
    let takes_a_file = |word: &&str| is_a_flag(word) && word.ends_with('f');
    match &words[..] {
        [.., "=" | "==" | "!=" | "=~"] | ["echo" | "printf", ..] => Place::Text,
        ["source" | "." | "cat", ..] => Place::Input,
        ["grep" | "egrep" | "fgrep" | "rg", given @ ..] => {
            let is_the_pattern = given.iter().all(is_a_flag) && !given.iter().any(takes_a_file);
            if is_the_pattern || given.last() == Some(&"-e") { Place::Text } else { Place::Input }
        }
        _ => Place::Argument,
    }
}

/// Returns the place of the word after it.
fn add<'a>(found: &mut Vec<Word<'a>>, word: Word<'a>) -> Place {
    if let Some((_, inner)) = word.written.split_once("$(") {
        found.extend(words(inner.rsplit_once(')').map_or(inner, |(inner, _)| inner)));
    }
    let is_a_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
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
    fn a_case_on_one_line_keeps_its_commands() {
        let script = "a/1; case $f in *.sql) a/2;; *) a/3;; esac";
        assert_eq!(in_place(script, Place::Command), ["a/1", "case", "a/2", "a/3", "esac"]);
    }

    #[test]
    fn what_is_read_is_told_from_what_is_only_compared_or_printed() {
        let script =
            "source a/1; grep -qf a/2 < a/3; grep -qF b/1 <<< b/2; [[ $x == b/3 ]]; echo b/4";
        let paths = |place| {
            Vec::from_iter(in_place(script, place).into_iter().filter(|word| word.contains('/')))
        };
        assert_eq!(paths(Place::Input), ["a/1", "a/2", "a/3"]);
        assert_eq!(paths(Place::Text), ["b/1", "b/2", "b/3", "b/4"]);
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
