use std::time::Duration;

use clap::Args;
use tote_core::{Host, Name, Policy, SessionId};
use tote_rpc::api::{self, Conversation, HERE};
use tote_rpc::{Code, Result};

use super::moving;
use crate::connection::{Tote, patiently};
use crate::output::{Stream, Style, ask, say, warn, with_tilde};

const LOOK_EVERY: Duration = Duration::from_millis(300);

/// Make a chat of a conversation that began in plain Claude Code, Codex or Pi
#[derive(Args)]
#[command(after_help = "Example:\n  tote adopt --to cloud")]
pub(crate) struct Adopt {
    /// [default: this folder's newest]
    session_id: Option<SessionId>,
    /// Choose among this folder's conversations
    #[arg(long, conflicts_with = "session_id")]
    pick: bool,
    /// Look only at this agent's conversations
    #[arg(long)]
    agent: Option<Name>,
    /// [default: the folder's]
    #[arg(long)]
    name: Option<Name>,
    /// Move it there before it goes on
    #[arg(long, value_name = "MACHINE")]
    to: Option<Name>,
    /// ask, reads, edits, all or none [default: ask]
    #[arg(long)]
    policy: Option<Policy>,
    /// Go on in the agent's own UI
    #[arg(long)]
    terminal: bool,
}

impl Adopt {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let mut found =
            self.choose(find(tote, self.agent.clone(), self.session_id.clone()).await?)?;
        let to = self.to.filter(|to| to.as_str() != HERE);
        let host = self.terminal.then_some(Host::Terminal);
        let name = self.name.clone().unwrap_or_else(|| crate::prompt::name_for_folder(&found.cwd));
        let unique = self.name.is_none();

        if to.is_some() || found.pid.is_some() {
            let scout = api::New {
                agent: Some(found.agent.clone()),
                host,
                policy: self.policy,
                unique,
                temporary: true,
                env: super::env(),
                ..api::New::named(name.clone(), found.cwd.clone())
            };
            rehearse(tote, &scout, to.as_ref()).await?;
        }
        let go_on = patiently(None, "nothing was adopted", await_quit(tote, &mut found)).await?;

        let chat = tote
            .call(&api::Adopt {
                agent: found.agent,
                session_id: found.session_id,
                name,
                unique,
                host,
                policy: self.policy,
                go_on,
                park: to.is_some(),
                cwd: Some(found.cwd.clone()),
                env: super::env(),
            })
            .await?;
        let goes_on = if chat.busy { " Its unfinished turn goes on." } else { "" };
        (!tote.json).then(|| {
            say(format_args!(
                "Adopted {:?} as {} ({}, in {}).{goes_on}",
                found.title,
                chat.name,
                chat.agent,
                with_tilde(&chat.cwd)
            ))
        });
        if chat.own_ui_left && !tote.json {
            say(format_args!(
                "It runs without {0}'s own UI now; `tote attach {1}` offers that back, and `adopt \
                 --terminal` keeps it.",
                chat.agent, chat.name
            ));
        }
        let Some(to) = to else {
            return tote.report(&chat, |chat| say(format_args!("Next: tote attach {}", chat.name)));
        };

        let request = api::Move::to(chat.id.to_string(), to.clone(), super::env());
        let moved = moving::carry(tote, &request).await.inspect_err(|_| {
            warn(format_args!("{0} is a chat now; `tote move {0} {to}` tries again", chat.name))
        })?;
        tote.report(tote.call(&api::Show { chat: chat.id.to_string() }).await?, |chat| {
            moving::describe(&chat, &moved, false, false)
        })?;
        moving::verdict(&chat, &moved)
    }

    fn choose(&self, mut found: Vec<Conversation>) -> Result<Conversation> {
        if found.is_empty() {
            let problem = self
                .session_id
                .as_ref()
                .map_or("this folder has no conversation to adopt".into(), |id| {
                    format!("there is no conversation {id}")
                });
            return Err(Code::NotFound.error(problem).hint(
                "run this in the folder where you used claude, codex or pi; `tote ls` lists those \
                 that are chats already",
            ));
        } else if !self.pick {
            return Ok(found.remove(0));
        }
        for (one, number) in found.iter().zip(1..) {
            Stream::Err.line(
                Style::Normal,
                format_args!(
                    "{number:2}  {:6}  {:.16}  {}  {}",
                    one.agent,
                    one.updated_at.to_string(),
                    one.session_id,
                    one.title
                ),
            );
        }
        let chosen = ask("Which one?").and_then(|number| {
            found.into_iter().nth(number.parse::<usize>().ok()?.checked_sub(1)?)
        });
        chosen.ok_or_else(|| {
            Code::Usage
                .error("none was chosen")
                .hint("type its number, or run `tote adopt SESSION_ID`")
        })
    }
}

/// An empty chat in the same folder meets whatever would refuse the real one or its move, and
/// sends the files ahead.
async fn rehearse(tote: &Tote, scout: &api::New, to: Option<&Name>) -> Result<()> {
    let chat = tote.call(scout).await?.id.to_string();
    if let Some(to) = to {
        let request = api::Move::to(chat.clone(), to.clone(), super::env());
        moving::carry(tote, &api::Move { dry_run: true, pre_copy: true, ..request })
            .await
            .inspect_err(|_| {
                warn(
                    "nothing was adopted; for a move with flags, use `tote adopt`, then `tote \
                     move`",
                )
            })?;
    }
    tote.call(&api::Remove { chat }).await.map(drop)
}

async fn find(
    tote: &Tote,
    agent: Option<Name>,
    session_id: Option<SessionId>,
) -> Result<Vec<Conversation>> {
    tote.call(&api::Conversations {
        cwd: super::this_folder()?,
        agent,
        session_id,
        env: super::env(),
    })
    .await
}

/// Two processes never share a session. Returns whether the user quit in the middle of a turn.
async fn await_quit(tote: &Tote, found: &mut Conversation) -> Result<bool> {
    let Some(pid) = found.pid else { return Ok(false) };
    Stream::Err.line(
        Style::Yellow,
        format_args!(
            "{} (process {pid}) still has this conversation open. Quit it, and tote takes over.",
            found.agent
        ),
    );
    let mid_turn = found.unfinished;
    while found.pid.is_some() {
        tokio::time::sleep(LOOK_EVERY).await;
        *found = find(tote, Some(found.agent.clone()), Some(found.session_id.clone()))
            .await?
            .pop()
            .ok_or_else(|| Code::NotFound.error("the conversation is gone"))?;
    }
    Ok(mid_turn)
}
