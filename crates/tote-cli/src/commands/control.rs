//! Commands that change a chat: `queue`, `allow`, `deny`, `stop`, `close`, `rm` and `set`.

use clap::{Args, Subcommand};
use serde_json::json;
use tote_core::{Decision, Host, Name, Policy, PromptId, RequestId, question};
use tote_rpc::api::{self, QueueEdit, QueuedPrompt};
use tote_rpc::{Code, Result};

use crate::connection::Tote;
use crate::output::{brief, say, table};

/// Show or edit the prompts that wait
#[derive(Args)]
#[command(after_help = "Example:\n  tote queue parser top fix-docs")]
pub(crate) struct Queue {
    #[arg(value_parser = super::chat)]
    chat: String,
    #[command(subcommand)]
    edit: Option<Edit>,
}

#[derive(Subcommand)]
enum Edit {
    /// Withdraw a prompt
    #[command(after_help = "Example:\n  tote queue parser rm fix-docs")]
    Rm { id: PromptId },
    /// Put a prompt first
    #[command(after_help = "Example:\n  tote queue parser top fix-docs")]
    Top { id: PromptId },
    /// Release the prompts that a failed turn has held
    #[command(after_help = "Example:\n  tote queue parser resume")]
    Resume,
}

#[derive(Args)]
pub(super) struct Request {
    #[arg(value_parser = super::chat)]
    chat: String,
    /// [default: the oldest]
    request: Option<RequestId>,
}

/// Allow what the agent asks
#[derive(Args)]
#[command(after_help = "Example:\n  tote allow parser\n  tote allow parser --answer Postgres")]
pub(crate) struct Allow {
    #[command(flatten)]
    request: Request,
    /// Have the agent remember it, where it can
    #[arg(long)]
    always: bool,
    /// For a question: one for each of its fields, in the order of `tote show`
    #[arg(long, value_name = "TEXT")]
    answer: Vec<String>,
}

/// Refuse what the agent asks
#[derive(Args)]
#[command(after_help = "Example:\n  tote deny parser")]
pub(crate) struct Deny {
    #[command(flatten)]
    pub(super) request: Request,
}

/// End the running turn; the queue goes on
#[derive(Args)]
#[command(after_help = "Example:\n  tote stop parser")]
pub(crate) struct Stop {
    #[arg(value_parser = super::chat)]
    chat: String,
}

/// End the agent and keep the chat; the next prompt resumes it
#[derive(Args)]
#[command(after_help = "Example:\n  tote close parser docs")]
pub(crate) struct Close {
    #[arg(value_name = "CHAT", required = true)]
    chats: Vec<String>,
}

/// Delete chats; their folders stay
#[derive(Args)]
#[command(after_help = "Example:\n  tote rm parser docs\n  tote rm --clean parser")]
pub(crate) struct Rm {
    #[arg(value_name = "CHAT", required = true)]
    chats: Vec<String>,
    /// Also remove a worktree, a branch or a far folder that tote made, unless it holds something
    /// that exists nowhere else
    #[arg(long)]
    clean: bool,
}

/// Change a chat
#[derive(Args)]
#[command(after_help = "Example:\n  tote set parser --policy all\n  tote set parser --max-time \
                        8h --max-cost 20")]
pub(crate) struct Set {
    #[arg(value_parser = super::chat)]
    chat: String,
    #[command(flatten)]
    changes: Changes,
    /// With --host: cut a running turn at a safe point, and go on with it under the new host
    #[arg(long, requires = "host")]
    interrupt: bool,
}

#[derive(Args)]
#[group(required = true)]
struct Changes {
    #[arg(long)]
    name: Option<Name>,
    /// ask, reads, edits, all or none
    #[arg(long)]
    policy: Option<Policy>,
    /// '' goes back to the agent's default
    #[arg(long)]
    model: Option<String>,
    /// '' goes back to the agent's default
    #[arg(long)]
    mode: Option<String>,
    /// acp, or terminal for the agent's own UI
    #[arg(long, value_parser = super::word::<Host>)]
    host: Option<Host>,
    /// Hand the conversation to another agent, which gets it from tote's log
    #[arg(long)]
    agent: Option<Name>,
    /// How long it may work from now on, such as 8h; '' lifts the limit
    #[arg(long, value_name = "DURATION")]
    max_time: Option<String>,
    /// How much it may spend from now on; '' lifts the limit
    #[arg(long, value_name = "USD")]
    max_cost: Option<String>,
}

impl Queue {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let queued = tote.call(&api::Show { chat: self.chat.clone() }).await?.queue;
        let whole = |id: PromptId| match queued
            .iter()
            .filter(|known| known.as_str().starts_with(id.as_str()))
            .collect::<Vec<_>>()[..]
        {
            [only] => only.clone(),
            _ => id,
        };
        let edit = self.edit.map(|edit| match edit {
            Edit::Rm { id } => QueueEdit::Remove(whole(id)),
            Edit::Top { id } => QueueEdit::Top(whole(id)),
            Edit::Resume => QueueEdit::Resume,
        });
        let row = |prompt: QueuedPrompt| {
            let state = prompt
                .not_before
                .map_or(if prompt.held { "held" } else { "queued" }.into(), |due| {
                    format!("at {due}")
                });
            [prompt.prompt_id.to_string(), state, brief(&prompt.text, 60)]
        };
        tote.report(tote.call(&api::Queue { chat: self.chat, edit }).await?, |queue| {
            match queue.is_empty() {
                true => say("The queue is empty."),
                false => table(["ID", "STATE", "PROMPT"], queue.into_iter().map(row)),
            }
        })
    }
}

impl Allow {
    pub(super) async fn run(mut self, tote: &Tote) -> Result<()> {
        let pending = tote.call(&api::Show { chat: self.request.chat.clone() }).await?.pending;
        let open = pending
            .into_iter()
            .find(|open| self.request.request.as_ref().is_none_or(|id| *id == open.id));
        let content = open
            .as_ref()
            .and_then(|open| Some(question::answer(open.form.as_ref()?, &self.answer)))
            .transpose();
        let content = content.map_err(|problem| {
            Code::Usage
                .error(problem)
                .hint("give one --answer for each field that `tote show` lists")
        })?;
        self.request.request = self.request.request.or(open.map(|open| open.id));
        self.request
            .answer(
                tote,
                if self.always { Decision::AllowAlways } else { Decision::Allow },
                content,
            )
            .await
    }
}

impl Request {
    pub(super) async fn answer(
        self,
        tote: &Tote,
        decision: Decision,
        content: Option<serde_json::Value>,
    ) -> Result<()> {
        let answered = tote
            .call(&api::Answer { chat: self.chat, request: self.request, decision, content })
            .await?;
        tote.report(answered, |open| {
            say(format_args!(
                "{}: {}",
                if decision == Decision::Deny { "Denied" } else { "Allowed" },
                open.title
            ))
        })
    }
}

impl Stop {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let stopped = tote.call(&api::Stop { chat: self.chat, turn: None }).await?;
        tote.report(json!({"stopped": stopped}), |_| {
            say(stopped.map_or("No turn was running.".into(), |id| format!("Stopped {id}.")))
        })
    }
}

impl Close {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        for_each(
            tote,
            &self.chats,
            |chat| api::Close { chat },
            |chat| {
                say(format_args!("Closed {}. Its next prompt resumes it.", chat.name));
                if !chat.held.is_empty() {
                    say(format_args!(
                        "Its queue is held until then, or `tote queue {} resume`.",
                        chat.name
                    ));
                }
            },
        )
        .await
    }
}

impl Rm {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let pools = super::machine::pools(tote).await?;
        let members = || pools.iter().flat_map(|pool| &pool.members);
        let chats = match members().next() {
            Some(_) => super::show_each(tote, &super::chats(&self.chats)?).await?,
            None => Vec::new(),
        };
        let outcome = match self.clean {
            true => {
                for_each(tote, &self.chats, |chat| api::RemoveAndClean { chat }, tell_cleaned).await
            }
            false => {
                let tell = |chat: &api::ChatView| {
                    let is_pooled = members().any(|member| member.as_str() == chat.machine);
                    let folder = if is_pooled { "" } else { " Its folder stays." };
                    say(format_args!("Removed {}.{folder}", chat.name))
                };
                for_each(tote, &self.chats, |chat| api::Remove { chat }, tell).await
            }
        };
        for member in members().filter(|one| chats.iter().any(|chat| chat.machine == one.as_str()))
        {
            super::pool::after_leaving(tote, member.as_str()).await;
        }
        outcome
    }
}

fn tell_cleaned(cleaned: &api::Cleaned) {
    say(format_args!("Removed {}.", cleaned.chat.name));
    for what in &cleaned.removed {
        say(format_args!("  Removed {what}."));
    }
    for what in &cleaned.kept {
        say(format_args!("  Kept {what}."));
    }
}

/// The JSON is an array if several chats are named. One that fails does not stop the others.
async fn for_each<R: api::Request>(
    tote: &Tote,
    words: &[String],
    request: impl Fn(String) -> R,
    tell: impl Fn(&R::Reply),
) -> Result<()> {
    let chats = super::chats(words)?;
    if let [chat] = &chats[..] {
        return tote.report(tote.call(&request(chat.clone())).await?, |reply| tell(&reply));
    }
    super::show_each(tote, &chats).await?;
    let mut replies = Vec::new();
    let mut errors = Vec::new();
    for chat in chats {
        match tote.call(&request(chat.clone())).await {
            Ok(reply) => replies.push(reply),
            Err(error) => {
                errors.push(tote_rpc::Error { message: format!("{chat}: {error}"), ..error })
            }
        }
    }
    tote.report(replies, |replies| {
        replies.iter().for_each(tell);
        errors.iter().skip(1).for_each(crate::output::warn);
    })?;
    errors.into_iter().next().map_or(Ok(()), Err)
}

impl Set {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let Changes { name, policy, model, mode, host, agent, max_time, max_cost } = self.changes;
        let handed_over = agent.is_some();
        let request = api::Set {
            chat: self.chat,
            name,
            policy,
            model,
            mode,
            host,
            agent,
            max_time,
            max_cost,
            interrupt: self.interrupt,
        };
        let memory = "gets the conversation from tote's log, without the tools' output";
        tote.report(tote.call(&request).await?, |chat| match handed_over {
            true => say(format_args!("{} now runs on {}, which {memory}.", chat.name, chat.agent)),
            false => say(format_args!("Changed {}.", chat.name)),
        })
    }
}
