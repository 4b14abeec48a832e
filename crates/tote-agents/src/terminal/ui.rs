//! What the terminal host needs to know about an agent's own UI.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tote_core::{Decision, SessionId};

use super::{Composer, PaneDir, Screen};
use crate::env::Env;
use crate::ports::Open;
use crate::profile::Run;
use crate::signal::{Signal, Tool};

/// The longest that a composer which is drawn early stands before a dialog takes its place.
const EARLY_COMPOSER_WAIT: Duration = Duration::from_secs(5);

type Words = &'static [&'static str];

#[derive(Default)]
pub(crate) struct UiTraits {
    pub program: &'static str,
    /// On npm.
    pub package: Option<&'static str>,
    /// Subcommands and flags with which it holds no conversation.
    pub other_uses: Words,
    /// The user's flags that still apply when the session is resumed.
    pub lasting_switches: Words,
    pub lasting_options: Words,
    /// Such options that take every word up to the next flag.
    pub lasting_lists: Words,
    /// Flags with which the user names a mode.
    pub mode_flags: Words,
    /// What keeps it from stopping at a question, unless the user has set it.
    pub variables: &'static [(&'static str, &'static str)],
    /// Flags that open the folder's newest session.
    pub resumes_newest: Words,
    /// Flags and subcommands that open the session whose id follows.
    pub resumes_named: Words,
    /// Those that make it a copy of that session.
    pub forks: Words,
    /// Its composer is there before its start-up dialogs are. It sets the pane's title after them.
    pub draws_composer_early: bool,
    /// A hook says that it has started, before any prompt.
    pub announces_start: bool,
    pub ends_turns_in_transcript: bool,
    /// Our extension takes prompts from files, so none has to be typed.
    pub has_inbox: bool,
    /// It marks a long paste as not the user's own words.
    pub distrusts_long_pastes: bool,
    /// At any other time, what is typed waits for a turn of its own.
    pub steers_only_in_tools: bool,
    /// For [`Reply::Key`].
    pub approving_key: &'static str,
}

/// Which session the user's arguments open.
#[derive(Debug, PartialEq)]
pub(crate) enum Resuming {
    Newest,
    Session(SessionId),
}

/// What a new session would have. None where only the agent knows.
#[derive(Default)]
pub(crate) struct Defaults {
    pub model: Option<String>,
    pub mode: Option<String>,
}

/// How a permission request gets its answer.
pub(crate) enum Reply {
    /// The hook that raised it is waiting to print this.
    Hook(String),
    /// The approving key, for its dialog.
    Key,
    /// Its dialog has no refusal that lets the turn go on.
    Interrupt,
}

pub(crate) trait Ui: Send + Sync {
    fn traits(&self) -> UiTraits;

    /// What makes it run our hooks, in this session. The user's own arguments are among the result,
    /// and so are the settings that were `carried` here.
    fn arguments(
        &self,
        pane_dir: &PaneDir,
        open: &Open,
        carried: &Value,
        env: &Env,
        user: &[String],
    ) -> io::Result<Vec<String>>;

    /// What the session has cost so far, where only the running UI tells.
    fn cost(&self, _pane_dir: &PaneDir, _session: &SessionId) -> Option<f64> {
        None
    }

    /// False while it lacks hooks that no argument can give it.
    fn has_hooks(&self, _env: &Env) -> bool {
        true
    }

    /// Adds those to its settings, when the user asks for that.
    fn install_hooks(&self, _env: &Env, _command: &str) -> io::Result<()> {
        Ok(())
    }

    fn defaults(&self, _env: &Env, _cwd: &Path) -> Defaults {
        Defaults::default()
    }

    fn composer(&self, screen: &Screen, env: &Env) -> Composer;

    /// Whether an empty composer, which has been `shown` for so long, means that its start is over.
    fn has_started(&self, screen: &Screen, shown: Duration) -> bool {
        !self.traits().draws_composer_early
            || !screen.title.is_empty()
            || shown > EARLY_COMPOSER_WAIT
    }

    /// Whether it says that it is at work, where it says so at all.
    fn is_busy(&self, _screen: &Screen, _env: &Env) -> Option<bool> {
        None
    }

    /// What it says of itself, if this version of tote does not know what that means.
    fn unknown_status(&self, _screen: &Screen, _env: &Env) -> Option<String> {
        None
    }

    /// Whether it shows the menu that follows a usage limit, which Esc closes with nothing chosen.
    fn waits_at_limit_menu(&self, _screen: &Screen) -> bool {
        false
    }

    /// Whether it shows messages that no hook has told of yet.
    fn holds_messages(&self, _screen: &Screen) -> bool {
        false
    }

    /// Whether the dialog for a permission request is on the screen.
    fn is_asking(&self, _screen: &Screen, _env: &Env) -> bool {
        false
    }

    /// For a tool that asks the user something: its words, and the JSON Schema of the answer.
    fn question(&self, _tool: &Tool) -> Option<(String, Value)> {
        None
    }

    /// `answer` is the user's, to a question.
    fn reply(&self, _decision: Decision, _tool: Option<&Tool>, _answer: &Value) -> Reply {
        Reply::Hook(String::new())
    }

    fn hook_signal(&self, event: &Value) -> Option<Signal> {
        Signal::of_hook(event)
    }

    /// The mode that is shown beside its composer. A key that changes it runs no hook.
    fn mode_shown(&self, _screen: &Screen) -> Option<&'static str> {
        None
    }

    /// Whether a hook's event is of a conversation that a person holds beside the chat's own.
    fn is_of_a_side_chat(&self, _event: &Value) -> bool {
        false
    }

    /// The mode that a hook's event shows, by its ACP name.
    fn mode(&self, _event: &Value) -> Option<String> {
        None
    }

    /// Why it could not work with nobody at the keyboard.
    fn obstacle(&self, env: &Env, run: Run) -> Option<String>;

    /// Whether a key in the environment takes the place of a sign-in.
    fn has_key(&self, _env: &Env) -> bool {
        false
    }

    /// Does what its sign-in leaves undone, for its UI to come up with no first-run questions.
    fn finish_sign_in(&self, _env: &Env) -> io::Result<()> {
        Ok(())
    }

    /// Whether the user has told it to trust the folder.
    fn trusts(&self, env: &Env, cwd: &Path) -> bool;

    fn trust(&self, env: &Env, cwd: &Path) -> io::Result<()>;
}

/// `--flag value` for each value that is there.
pub(crate) fn options<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Vec<String> {
    pairs
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?.to_owned()]))
        .flatten()
        .collect()
}

impl UiTraits {
    pub(crate) fn is_conversation(&self, args: &[String]) -> bool {
        let mut flags = args
            .iter()
            .take_while(|word| *word != "--")
            .enumerate()
            .filter(|(at, word)| *at == 0 || word.starts_with('-'));
        !flags.any(|(_, word)| {
            let word = word.split('=').next().unwrap_or_default();
            self.other_uses.contains(&word)
                || ["-h", "--help", "-v", "-V", "--version"].contains(&word)
        })
    }

    pub(crate) fn resuming(&self, args: &[String]) -> Option<Resuming> {
        let flags = args.iter().take_while(|word| *word != "--");
        let words: Vec<&str> = flags.flat_map(|word| word.splitn(2, '=')).collect();
        let has = |wanted: Words| words.iter().any(|word| wanted.contains(word));
        if has(self.forks) {
            return None;
        } else if has(self.resumes_newest) {
            return Some(Resuming::Newest);
        }
        let named = words.windows(2).find(|pair| self.resumes_named.contains(&pair[0]))?;
        named[1].parse().ok().map(Resuming::Session)
    }

    /// Takes the user's choice of model out of `args`.
    pub(crate) fn take_model(&self, args: &mut Vec<String>) -> Option<String> {
        let is_flag =
            |word: &str| ["--model", "-m"].contains(&word) && self.lasting_options.contains(&word);
        let mut flags = args.iter().take_while(|word| *word != "--");
        let at = flags.position(|word| is_flag(word.split('=').next().unwrap_or_default()))?;
        let (model, words) = match args[at].split_once('=') {
            Some((_, model)) => (model.to_owned(), 1),
            None => (args.get(at + 1)?.clone(), 2),
        };
        args.drain(at..at + words);
        Some(model)
    }

    pub(crate) fn names_a_mode(&self, args: &[String]) -> bool {
        let flags = args.iter().take_while(|word| *word != "--");
        flags.flat_map(|word| word.split('=').next()).any(|flag| self.mode_flags.contains(&flag))
    }

    /// Takes every use of these flags out of `args`, and gives their values.
    pub(crate) fn take_values(&self, args: &mut Vec<String>, names: &[&str]) -> Vec<String> {
        let mut words = std::mem::take(args).into_iter().peekable();
        let mut values = Vec::new();
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((flag, value)) if names.contains(&flag) => values.push(value.into()),
                None if names.contains(&word.as_str()) => {
                    values.extend(words.next());
                    let is_list = self.lasting_lists.contains(&word.as_str());
                    values.extend(std::iter::from_fn(|| {
                        words.next_if(|next| is_list && !next.starts_with('-'))
                    }));
                }
                _ => args.push(word),
            }
        }
        values
    }

    /// Without a first prompt, a choice of session, or anything else that must happen only once.
    pub(crate) fn lasting(&self, args: &[String]) -> Vec<String> {
        let mut words = args.iter().take_while(|word| *word != "--").peekable();
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            let (flag, joined) =
                word.split_once('=').map_or((&**word, false), |(flag, _)| (flag, true));
            let is_list = self.lasting_lists.contains(&flag);
            if is_list || self.lasting_options.contains(&flag) {
                kept.push(word.clone());
                kept.extend(words.next_if(|_| !joined).cloned());
                let more = || words.next_if(|next| is_list && !joined && !next.starts_with('-'));
                kept.extend(std::iter::from_fn(more).cloned());
            } else if self.lasting_switches.contains(&flag) {
                kept.push(word.clone());
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_first_prompt_is_not_given_again_on_resume() {
        let traits = UiTraits {
            lasting_switches: &["--fast"],
            lasting_options: &["--model"],
            lasting_lists: &["--ban"],
            ..UiTraits::default()
        };
        assert_eq!(
            traits.lasting(&words("--fast fix-it --resume abc --model m --model=n -- --fast")),
            words("--fast --model m --model=n")
        );
        assert_eq!(traits.lasting(&words("--ban a b --fast fix-it")), words("--ban a b --fast"));
    }

    #[test]
    fn a_model_flag_becomes_the_chats_model() {
        let traits = UiTraits { lasting_options: &["--model"], ..UiTraits::default() };
        for (line, model, rest) in [
            ("-v --model m hi", Some("m"), "-v hi"),
            ("--model=m hi", Some("m"), "hi"),
            ("-m x -- --model m", None, "-m x -- --model m"),
        ] {
            let mut args = words(line);
            assert_eq!((traits.take_model(&mut args).as_deref(), args), (model, words(rest)));
        }
    }

    #[test]
    fn subcommands_and_one_shot_flags_are_no_conversation() {
        let traits = UiTraits { other_uses: &["mcp", "-p"], ..UiTraits::default() };
        let verdicts = ["mcp list", "--model m -p hi", "--version", "--model mcp", "-- -p"]
            .map(|line| traits.is_conversation(&words(line)));
        assert_eq!(verdicts, [false, false, false, true, true]);
    }
}
