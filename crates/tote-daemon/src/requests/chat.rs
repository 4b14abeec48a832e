//! Requests about one chat, as its owner serves them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::value::RawValue;
use tote_agents::Agent;
use tote_core::Policy;
use tote_core::chat::{Chat, Refusal, SAFE_POINT_WAIT};
use tote_core::transcript::Follower;
use tote_core::{Event, Permission, PromptId, Settings};
use tote_rpc::api::{self, ChatView, LastReply, Page, QueueEdit, QueuedPrompt, Sent};
use tote_rpc::{Code, Context, Error, Reason, Result};

use super::catalogue::name_taken;
use crate::chats::{Slot, Summary};
use crate::landing::take_back::go_on_from;
use crate::random_id;
use crate::replicas::rules::{self, FarStart};
use crate::route::{Caller, ChatRequest, Place, find, on_owner};
use crate::store::tables;

const LOG_WAIT: Duration = Duration::from_secs(20);
const PAGE_BYTES: usize = 2 << 20;
/// For an agent to take a steer or turn it down.
const STEER_WAIT: Duration = Duration::from_secs(10);

/// The parts of [`ChatRequest`] that differ only in a field's presence.
macro_rules! about_a_chat {
    ($($extra:ident),*) => {
        fn chat(&mut self) -> &mut String {
            &mut self.chat
        }
        $(about_a_chat!(@$extra);)*
    };
    (@with_env) => {
        fn strip(&mut self) {
            self.env = None;
        }
    };
    (@giving_its_view) => {
        fn view(reply: &mut ChatView) -> Option<&mut ChatView> {
            Some(reply)
        }
    };
    (@or_its_copy) => {
        fn accepts_a_copy(&self) -> bool {
            true
        }
    };
}

/// The id is chosen here, so that a prompt whose answer was lost can be sent again safely.
pub(super) async fn send(caller: &Caller, mut request: api::Send) -> Result<Sent> {
    let id = request.prompt_id.get_or_insert_with(random_id).clone();
    if !caller.is_link()
        && let Ok(Place::Here(slot)) = find(caller, &request.chat).await
        && slot.peek(|summary| {
            !summary.local.forked && summary.view().is_ok_and(|view| view.takes_prompts)
        })
    {
        request.chat = go_on_from(&slot, request.env.clone()).await?.id.to_string();
    }
    on_owner(caller, request).await.map_err(|error| match error.code {
        Code::Unreachable if error.hint.is_none() => error.hint(format!(
            "the prompt may have arrived; sent again with --prompt-id {id}, it runs only once"
        )),
        _ => error,
    })
}

impl ChatRequest for api::Send {
    about_a_chat!(with_env);

    async fn serve(self, slot: &Arc<Slot>) -> Result<Sent> {
        let prompt_id = self.prompt_id.unwrap_or_else(random_id);
        let (accepted, offered) = slot
            .command(self.env, |chat, now| {
                Ok((
                    chat.send(
                        prompt_id.clone(),
                        self.text.clone(),
                        self.extras.clone(),
                        self.steer,
                        now,
                    )?,
                    chat.is_steering(&prompt_id),
                ))
            })
            .await
            .map_err(|error| naming_the_prompt(error, &prompt_id))?;
        if offered {
            let _ = tokio::time::timeout(
                STEER_WAIT,
                slot.until_chat(|chat| (!chat.is_steering(&prompt_id)).then_some(())),
            )
            .await;
        }
        let steered = if self.steer {
            Some(was_steered(slot, prompt_id.clone(), accepted.seq).await?)
        } else {
            None
        };
        Ok(Sent {
            chat_id: slot.id.clone(),
            prompt_id,
            seq: accepted.seq,
            repeated: accepted.repeated,
            steered,
        })
    }
}

/// Whoever is told only that a send has failed will send it again.
fn naming_the_prompt(error: Error, id: &PromptId) -> Error {
    if !error.is(Reason::Unconfirmed) {
        return error;
    }
    let problem = format!(
        "the prompt {id} is queued here, but the chat's standby cannot be reached and may go on \
         without it"
    );
    error.code.error(problem).hint(format!("sent again with --prompt-id {id}, it runs only once"))
}

async fn was_steered(slot: &Slot, prompt: PromptId, queued_at: u64) -> Result<bool> {
    let id = slot.id.clone();
    let mut found = false;
    let search = move |db: &_| {
        tables::each_record(db, &id, queued_at, |record| {
            found |= matches!(record.event, Event::Steered { prompt_id, .. } if prompt_id == prompt)
        })?;
        Ok(found)
    };
    slot.here.store.read(search).await
}

impl ChatRequest for api::Log {
    about_a_chat!();

    fn view(page: &mut Page) -> Option<&mut ChatView> {
        Some(&mut page.chat)
    }

    fn accepts_a_copy(&self) -> bool {
        !self.wait
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Page> {
        if self.wait {
            let changed = |summary: &Summary| {
                self.status.is_some_and(|seen| summary.view().is_ok_and(|view| view.status != seen))
            };
            let _ = tokio::time::timeout(
                LOG_WAIT,
                slot.until(|summary| {
                    summary.settled() > self.after || summary.is_away() || changed(summary)
                }),
            )
            .await;
            slot.seen.fetch_max(slot.peek(|summary| summary.tip.seq), Ordering::Relaxed);
        }
        // Taken first, so that the view is never ahead of the records that explain it.
        let summary = slot.summary();
        if self.wait && summary.is_away() {
            return Err(Refusal::NotHere.into());
        }
        let id = slot.id.clone();
        let due = summary.settled().saturating_sub(self.after) as usize;
        let lines = if due == 0 {
            Vec::new()
        } else {
            slot.here.store.read(move |db| tables::page(db, &id, self.after, PAGE_BYTES)).await?
        };
        let records = lines
            .into_iter()
            .take(due)
            .map(RawValue::from_string)
            .collect::<Result<_, _>>()
            .context("the chat's log")?;
        Ok(Page { records, last_seq: summary.settled(), chat: slot.view_of(&summary)? })
    }
}

impl ChatRequest for api::Last {
    about_a_chat!(or_its_copy);

    async fn serve(self, slot: &Arc<Slot>) -> Result<LastReply> {
        let id = slot.id.clone();
        let read = move |db: &_| {
            let mut starts = Vec::new();
            let mut in_turn = false;
            let mut after_jobs = Vec::new();
            for record in tables::outline(db, &id)? {
                match record.event {
                    // Such a continuation follows no cut turn, and has a reply of its own.
                    Event::AutoResumeScheduled { continues, .. } if !in_turn => {
                        after_jobs.push(continues)
                    }
                    Event::TurnStarted { prompt_id, .. } => {
                        in_turn = true;
                        if !prompt_id.is_continuation() || after_jobs.contains(&prompt_id) {
                            starts.push((record.seq, prompt_id));
                        }
                    }
                    Event::TurnEnded { .. } => in_turn = false,
                    _ => {}
                }
            }
            for (seq, prompt_id) in starts.into_iter().rev() {
                let mut follower = Follower::new(prompt_id.clone());
                tables::each_record(db, &id, seq - 1, |record| follower.read(&record))?;
                if follower.done || !follower.reply.is_empty() {
                    return Ok(LastReply {
                        prompt_id: Some(prompt_id),
                        outcome: follower.outcome().filter(|_| follower.done),
                        reply: follower.reply,
                    });
                }
            }
            Ok(LastReply { prompt_id: None, outcome: None, reply: String::new() })
        };
        slot.here.store.read(read).await
    }
}

impl ChatRequest for api::Queue {
    about_a_chat!();

    async fn serve(self, slot: &Arc<Slot>) -> Result<Vec<QueuedPrompt>> {
        if let Some(edit) = self.edit {
            let apply = |chat: &mut Chat, now| match edit.clone() {
                QueueEdit::Remove(id) => chat.dequeue(id, now),
                QueueEdit::Top(id) => chat.promote(id, now),
                QueueEdit::Resume => chat.resume_queue(now),
            };
            slot.command(None, apply).await?;
        }
        let mut open = slot.open().await?;
        let prompts = open.chat().history().queue().iter().cloned();
        // A thousand whole prompts would not fit in one answer.
        let shown = |text: String| text.chars().take(10_000).collect();
        Ok(prompts
            .map(|p| QueuedPrompt {
                prompt_id: p.id,
                whole: p.text.len() <= 10_000 && p.extras == Default::default(),
                text: shown(p.text),
                not_before: p.not_before,
                held: p.held,
            })
            .collect())
    }
}

impl ChatRequest for api::Answer {
    about_a_chat!();

    async fn serve(self, slot: &Arc<Slot>) -> Result<Permission> {
        slot.command(None, |chat, now| {
            chat.answer(self.request.clone(), self.decision, self.content.clone(), now)
        })
        .await
    }
}

impl ChatRequest for api::Stop {
    about_a_chat!();

    async fn serve(self, slot: &Arc<Slot>) -> Result<Option<PromptId>> {
        let stop = |chat: &mut Chat, now| match &self.turn {
            Some(turn) => chat.stop_only(turn, now),
            None => chat.stop(now),
        };
        let stopped = slot.command(None, stop).await?;
        slot.until_chat(|chat| {
            (stopped.is_none() || chat.history().running() != stopped.as_ref()).then_some(())
        })
        .await?;
        Ok(stopped)
    }
}

impl ChatRequest for api::Close {
    about_a_chat!(giving_its_view);

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        slot.command(None, Chat::close).await?;
        slot.until_chat(|chat| (!chat.is_closing()).then_some(())).await?;
        slot.view()
    }
}

impl ChatRequest for api::Wake {
    about_a_chat!(giving_its_view);

    fn strip(&mut self) {
        self.env = None;
        self.mcp_servers = None;
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        if let Some(mcp_servers) = self.mcp_servers {
            slot.surround(api::Surroundings { mcp_servers, ..slot.surroundings().await }).await;
        }
        // A pane that is there can be looked at, whatever its standby does.
        let is_covered_pane = slot.peek(|summary| summary.covered.is_some())
            && slot.view()?.tmux.is_some()
            && !slot.open().await?.chat().is_closing();
        if !is_covered_pane {
            slot.command(self.env, Chat::wake_agent).await?;
        }
        let up = |chat: &Chat| {
            !chat.is_closing()
                && slot.view().is_ok_and(|view| view.tmux.is_some() || chat.agent_is_ready())
        };
        slot.until_chat(|chat| (up(chat) || !chat.has_agent()).then_some(())).await?;
        slot.view()
    }
}

/// Whether the mode that tote has chosen for the agent would be another under `policy`.
async fn needs_another_mode(
    slot: &Arc<Slot>,
    agent: &Agent,
    old: Settings,
    policy: Policy,
) -> Result<bool> {
    let env = slot.open().await?.session_env().await?;
    let additions = slot.here.additions(&slot.id, agent, &env, &old).await.unwrap_or_default();
    let flags = slot.peek(|summary| summary.local.args.clone());
    let [before, after] = [old.clone(), Settings { policy, ..old }];
    Ok(agent.mode_for(&before, &env, &additions, &flags)
        != agent.mode_for(&after, &env, &additions, &flags))
}

/// SAME-RULES: another agent of a far chat gets this machine's rules for that agent.
pub(super) async fn set(caller: &Caller, request: api::Set) -> Result<ChatView> {
    if let Some(agent) = request.agent.as_ref().filter(|_| !caller.is_link()) {
        let view = on_owner(caller, api::Show { chat: request.chat.clone() }).await?;
        if view.machine != api::HERE && *agent != view.agent {
            let link = caller.links.named(&view.machine)?;
            let copy = caller.here.chats.get(&view.id).and_then(|slot| slot.view().ok());
            let start = FarStart {
                agent: agent.clone(),
                host: request.host.unwrap_or(view.host),
                cwd: copy.map(|copy| copy.cwd.into()),
                client_env: None,
            };
            rules::send_for(start, &caller.here, &view.id, &link).await?;
        }
    }
    on_owner(caller, request).await
}

impl ChatRequest for api::Set {
    about_a_chat!(giving_its_view);

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        let here = &slot.here;
        if let Some(name) =
            self.name.as_ref().filter(|name| here.chats.name_is_taken(name, Some(&slot.id)))
        {
            return Err(name_taken(name));
        }
        let view = slot.view()?;
        let agent = here.config.get().agent(self.agent.as_ref().unwrap_or(&view.agent))?;
        if self.host.is_some() || self.agent.is_some() {
            let client = slot.open().await?.client_env();
            let env = here.agent_env(&slot.id, &agent, client).await;
            agent.check_programs(self.host.unwrap_or(view.host), &env)?;
        }
        if [&self.model, &self.mode].into_iter().flatten().any(|word| word.starts_with('-')) {
            return Err(Code::Usage.error("a model or a mode cannot begin with `-`"));
        }
        super::limits::set(slot, &agent, &self).await?;
        if let Some(host) = self.host.filter(|_| self.interrupt) {
            let safe = slot.until_chat(|chat| chat.at_safe_point().then_some(()));
            let _ = tokio::time::timeout(SAFE_POINT_WAIT, safe).await;
            slot.command(None, |chat, now| chat.switch_host(host, now)).await?;
        }
        let needs_another_mode = match self.policy {
            Some(policy) => needs_another_mode(slot, &agent, view.settings(), policy).await?,
            None => false,
        };
        let is_narrowed = self.policy.is_some_and(|policy| policy < view.policy);
        let is_let_out = needs_another_mode && !is_narrowed && agent.asks_from_a_sandbox();
        // An empty word goes back to the agent's default.
        // So does another agent, whose models and modes have other names.
        let choose = |new: &Option<String>, old: &Option<String>| {
            new.clone()
                .or(old.clone().filter(|_| agent.name == view.agent))
                .filter(|word| !word.is_empty())
        };
        let change = |chat: &mut Chat, now| {
            let old = &chat.history().settings;
            let new = Settings {
                name: self.name.clone().unwrap_or(old.name.clone()),
                policy: self.policy.unwrap_or(old.policy),
                host: self.host.unwrap_or(old.host),
                agent: agent.name.clone(),
                model: choose(&self.model, &old.model),
                mode: choose(&self.mode, &old.mode),
                ..old.clone()
            };
            let cleared = (old.model.is_some() && new.model.is_none())
                || (old.mode.is_some() && new.mode.is_none());
            let only_at_launch = new.host == tote_core::Host::Terminal
                && ((needs_another_mode && is_narrowed)
                    || (&new.model, &new.mode) != (&old.model, &old.mode));
            // An agent at work can ask for what it needs, which is better than a cut.
            let leaves_its_sandbox = is_let_out && !chat.has_work();
            let restart = new.host != old.host
                || new.agent != old.agent
                || cleared
                || only_at_launch
                || leaves_its_sandbox;
            chat.change(new, restart, now)
        };
        slot.command(None, change).await?;
        if agent.name != view.agent {
            let lack = here.lack_of_rules(&slot.id, &agent);
            slot.observe(|open, now| {
                open.local.args.clear();
                if let Some(warning) = lack {
                    open.chat().warn(warning, now);
                }
            })
            .await;
        }
        slot.until_chat(|chat| (!chat.is_closing()).then_some(())).await?;
        slot.view()
    }
}
