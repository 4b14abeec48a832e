//! Names and ids. Each is checked where it is parsed, so any of them is safe in a path, a command
//! line or a terminal, whichever machine it came from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error(
    "{text:?} is not a valid {what}: use 1 to {MAX_BYTES} bytes of letters, digits and `{extra}`, \
     not starting with `-` or `.`"
)]
pub struct InvalidName {
    what: &'static str,
    text: String,
    extra: &'static str,
}

/// Hindi and Thai, among others, write some of a word as marks on its letters.
fn is_part_of_a_word(c: char) -> bool {
    c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c)
}

fn check(text: &str, what: &'static str, extra: &'static str) -> Result<(), InvalidName> {
    let valid = (1..=MAX_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.chars().all(|c| is_part_of_a_word(c) || extra.contains(c));
    if valid {
        Ok(())
    } else {
        Err(InvalidName { what, text: text.chars().take(80).collect(), extra })
    }
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $what:literal, $extra:literal) => {
        $(#[$doc])*
        #[derive(
            Clone,
            Debug,
            PartialEq,
            Eq,
            PartialOrd,
            Ord,
            Hash,
            Serialize,
            Deserialize,
            schemars::JsonSchema,
        )]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                check(&text, $what, $extra).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        /// From random bits.
        impl From<u64> for $name {
            fn from(bits: u64) -> Self {
                Self(format!("{bits:016x}"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_string!(
    /// What a person calls a chat, an agent or a machine.
    Name, "name", "-_.+@"
);
checked_string!(ChatId, "chat id", "-");
checked_string!(MachineId, "machine id", "-");
checked_string!(PromptId, "prompt id", "-_.:~+@/=");
checked_string!(
    /// A permission request.
    RequestId, "request id", "-"
);
checked_string!(
    /// The agent's own name for its memory of a chat.
    SessionId, "session id", "-_.:"
);
checked_string!(
    /// One attempt at a move. It is used once.
    TransferId, "transfer id", "-_"
);

impl Name {
    /// The nearest valid name.
    pub fn like(words: &str) -> Name {
        let plain =
            words.trim().replace(|c: char| !is_part_of_a_word(c) && !"-_.".contains(c), "-");
        let end = &plain[plain.ceil_char_boundary(plain.len().saturating_sub(100))..];
        end.trim_start_matches(['-', '.']).parse().unwrap_or_else(|_| Name("unnamed".into()))
    }
}

impl PromptId {
    const RESUME: &str = "~resume-";
    const NOTE: &str = "tote~note-";
    /// Leaves room for the suffix of any continuation.
    const MAX_CHOSEN_BYTES: usize = 128;

    pub(crate) fn continuation(&self, number: u32) -> PromptId {
        PromptId(format!("{self}{}{number}", Self::RESUME))
    }

    /// Zero for a prompt that is no continuation.
    pub(crate) fn continuation_number(&self) -> u32 {
        self.0.rsplit_once(Self::RESUME).and_then(|(_, number)| number.parse().ok()).unwrap_or(0)
    }

    pub fn is_continuation(&self) -> bool {
        self.0.contains(Self::RESUME)
    }

    /// For a steer of tote's own, which must never start a turn.
    pub(crate) fn for_a_note(&self) -> PromptId {
        PromptId(format!("{}{self}", Self::NOTE))
    }

    pub fn is_note(&self) -> bool {
        self.0.starts_with(Self::NOTE)
    }

    pub(crate) fn may_be_chosen(&self) -> bool {
        !self.is_continuation() && !self.is_note() && self.0.len() <= Self::MAX_CHOSEN_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_be_a_path_a_flag_or_an_escape_sequence() {
        for bad in ["", "..", "a/b", "--help", "a b", "a\x1b[2J", &"x".repeat(MAX_BYTES + 1)] {
            assert!(bad.parse::<SessionId>().is_err(), "{bad:?}");
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!(Name::like("परीक्षण น้ำ").as_str(), "परीक्षण-น้ำ");
        assert!("v1.2-日本".parse::<Name>().is_ok());
    }
}
