//! `move --all`, and a move of several chats by name.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use tote_core::Status;
use tote_rpc::api::{self, ChatView, HERE, Moved};
use tote_rpc::{Code, Error, Result};

use super::diff::count;
use super::moving::{Move, left_behind, progress_of, verdict};
use crate::connection::{Tote, patiently};
use crate::output::{brief, say, table, warn};

const FOLDERS_AT_ONCE: usize = 4;
/// Most of such a move is the wait for its container or pod.
const FOLDERS_AT_ONCE_TO_A_POOL: usize = 16;

impl Move {
    pub(super) async fn move_all(&self, tote: &Tote) -> Result<()> {
        self.check_machine(tote).await?;
        let from_here = self.machine.as_str() != HERE;
        let doubt = if from_here { Ok(()) } else { await_certainty(tote).await };
        let mut chats = tote.call(&api::List {}).await?;
        chats.retain(|chat| !chat.replica && (chat.machine == HERE) == from_here);
        let is_wanted = |chat: &ChatView| {
            chat.has_work() || chat.left_from_here || chat.status == Status::Unreachable
        };
        let (chats, skipped): (Vec<_>, Vec<_>) = chats.into_iter().partition(is_wanted);
        let outcome = self.move_each(tote, &chats).await;
        doubt?;
        if !tote.json && !skipped.is_empty() {
            let names: Vec<&str> = skipped.iter().map(|chat| chat.name.as_str()).collect();
            let why = if from_here { "not busy" } else { "not busy, and never here" };
            say(format_args!("Skipped ({why}): {}.", brief(&names.join(", "), 300)));
        } else if !tote.json && chats.is_empty() {
            say(if from_here {
                "No chat is here, so none was moved."
            } else {
                "No chat is away, so none was moved."
            });
        }
        outcome
    }

    /// With no chat to move, no request would find a mistyped name.
    async fn check_machine(&self, tote: &Tote) -> Result<()> {
        let known = tote.call(&api::MachineNames {}).await?;
        let pools = super::machine::pools(tote).await?;
        let is_a_member = pools.iter().any(|view| view.members.contains(&self.machine));
        if self.machine.as_str() == HERE || known.contains(&self.machine) || is_a_member {
            return Ok(());
        }
        let problem = format!("there is no machine called {:?}", self.machine.as_str());
        Err(Code::NotFound.error(problem).hint("`tote machine ls` lists the machines"))
    }

    /// Side by side, but those of one folder one after another: each builds on the last one's copy.
    pub(super) async fn move_each(&self, tote: &Tote, chats: &[ChatView]) -> Result<()> {
        for chat in chats {
            self.ask_about(tote, chat).await?;
        }
        let glance = async |chat: &ChatView| {
            tote.call(&api::Glance { chat: chat.id.to_string(), count_files: false }).await
        };
        let mut folders = BTreeMap::<_, Vec<ChatView>>::new();
        for (chat, glanced) in chats.iter().zip(join_all(chats.iter().map(glance)).await) {
            folders
                .entry((&chat.machine, glanced.ok().map(|glanced| glanced.root)))
                .or_default()
                .push(chat.clone());
        }
        let bar =
            if tote.json { ProgressBar::hidden() } else { ProgressBar::new(chats.len() as u64) };
        bar.tick();
        let bar = &bar;
        let in_turn = |mut chats: Vec<ChatView>| async move {
            // One that waits for a person must not hold up the rest.
            chats.sort_by_key(|chat| chat.status == Status::Waiting);
            let mut outcomes = Vec::new();
            for chat in chats {
                let outcome = self.move_quietly(tote, &chat).await;
                outcomes.push((chat, outcome));
                bar.inc(1);
            }
            outcomes
        };
        let pools = super::machine::pools(tote).await?;
        let at_once = match pools.iter().any(|view| view.pool.name == self.machine) {
            true => FOLDERS_AT_ONCE_TO_A_POOL,
            false => FOLDERS_AT_ONCE,
        };
        let moving =
            stream::iter(folders.into_values()).map(&in_turn).buffer_unordered(at_once).concat();
        let hint = "the moves that have begun go on, and the other chats stay where they are";
        let outcomes = patiently(None, hint, async { Ok(moving.await) }).await;
        bar.finish_and_clear();
        let mut outcomes = outcomes?;
        outcomes.sort_by_key(|(chat, _)| chats.iter().position(|known| known.id == chat.id));

        let moved: Vec<&Moved> =
            outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().ok()).collect();
        tote.report(moved, |_| self.summarise(&outcomes))?;
        let failures = outcomes.iter().filter_map(|(chat, outcome)| match outcome {
            Ok(moved) => verdict(chat, moved).err(),
            Err(error) => {
                Some(Error { message: format!("{}: {error}", chat.name), ..error.clone() })
            }
        });
        failures.reduce(joined).map_or(Ok(()), Err)
    }

    async fn move_quietly(&self, tote: &Tote, chat: &ChatView) -> Result<Moved> {
        let transfer_id = tote.call(&self.request(chat, false)?).await?;
        loop {
            if let Some(moved) = progress_of(tote, &transfer_id).await?.moved {
                super::pool::after_leaving(tote, &chat.machine).await;
                return Ok(moved);
            }
        }
    }

    fn summarise(&self, outcomes: &[(ChatView, Result<Moved>)]) {
        for (chat, moved) in
            outcomes.iter().filter_map(|(chat, outcome)| Some((chat, outcome.as_ref().ok()?)))
        {
            for warning in &moved.warnings {
                warn(format_args!("{}: {warning}", chat.name));
            }
        }
        let row = |(chat, outcome): &(ChatView, Result<Moved>)| {
            let (machine, result) = match outcome {
                Ok(moved) if self.dry_run => (
                    &chat.machine,
                    format!("would change {}", count(moved.files_changed as usize, "file")),
                ),
                Ok(moved @ Moved { stalled: Some(_), .. }) => {
                    (&moved.machine, "moved, but its turn is not at work".into())
                }
                Ok(moved @ Moved { continues: Some(_), .. }) => {
                    (&moved.machine, format!("its turn goes on in {}", moved.cwd))
                }
                Ok(moved) => (&moved.machine, format!("moved to {}", moved.cwd)),
                Err(error) if error.code == Code::InDoubt => (&chat.machine, "in doubt".into()),
                Err(error) => {
                    (&chat.machine, format!("did not move: {}", brief(&error.message, 100)))
                }
            };
            [chat.name.to_string(), machine.clone(), result]
        };
        if !outcomes.is_empty() {
            table(["NAME", "MACHINE", "RESULT"], outcomes.iter().map(row));
        }
        for (chat, outcome) in outcomes {
            let Ok(moved) = outcome else { continue };
            if let Some(names) = left_behind(moved) {
                say(format_args!("{} left behind: {names}.", chat.name));
            }
            if let Some(losses) = moved.losses_in_words().filter(|_| !self.dry_run) {
                say(format_args!("{}: {losses}.", chat.name));
            }
        }
    }
}

/// Just after a wake, a chat that seems to be here may have gone on on its standby.
async fn await_certainty(tote: &Tote) -> Result<()> {
    let mut chats = tote.call(&api::List {}).await?;
    chats.retain(|chat| {
        chat.machine == HERE && (chat.standby.is_some() || chat.status == Status::InDoubt)
    });
    let locate = async |chat: &ChatView| {
        let located = tote.call(&api::Locate { chat: chat.id.to_string() }).await;
        located.err().map(|error| Error { message: format!("{}: {error}", chat.name), ..error })
    };
    join_all(chats.iter().map(locate))
        .await
        .into_iter()
        .flatten()
        .reduce(joined)
        .map_or(Ok(()), Err)
}

/// A command ends with one error. The first gives its code, and the next keeps its files and its
/// hint.
fn joined(first: Error, next: Error) -> Error {
    let hints = [first.hint, next.hint].into_iter().flatten();
    let hint =
        hints.reduce(|all, one| if all.contains(&one) { all } else { format!("{all}; {one}") });
    Error {
        message: format!("{}; {}", first.message, next.message),
        files: [first.files, next.files].concat(),
        hint,
        ..first
    }
}
