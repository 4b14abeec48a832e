//! Forks, exports and imports. Each copy is a new chat with a session of its own.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tote_core::chat::Chat;
use tote_core::transfer::Custody;
use tote_core::{Name, Policy, Seq, SessionId, Settings};
use tote_rpc::api::{self, ChatView};
use tote_rpc::wire::MAX_LINE_BYTES;
use tote_rpc::{Code, Context, Error, Result};

use super::create;
use super::route::ChatRequest;
use crate::chats::{Slot, Summary};
use crate::daemon::Daemon;
use crate::moves::protocol::Packed;
use crate::store::tables;
use crate::{blocking, random_id};

const FORMAT: u32 = 1;
const BATCH_BYTES: usize = 4 << 20;

/// The first line of an export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    tote_export: u32,
    settings: Settings,
    session: Option<SessionId>,
    /// At least so many lines follow.
    records: Seq,
    /// The session's files, by name.
    files: Packed,
}

async fn header(slot: &Arc<Slot>) -> Result<Header> {
    let mut open = slot.open().await?;
    let env = open.session_env().await?;
    let (settings, session) =
        (open.chat().history().settings.clone(), open.chat().history().resumable().cloned());
    drop(open);
    let mut files = Vec::new();
    if let Some(session) = &session {
        slot.daemon.save_session(&slot.id, &settings, session, env).await?;
        files = slot.daemon.home.vault(&slot.id).files(session);
        files.retain(|(name, _)| !tote_agents::is_memory(name));
    }
    let read =
        |(name, path): (String, _)| Ok((name, std::fs::read(path).context("the agent's session")?));
    let files =
        blocking(move || Packed::of(&files.into_iter().map(read).collect::<Result<Vec<_>>>()?))
            .await?;
    Ok(Header { tote_export: FORMAT, settings, session, records: slot.summary().tip.seq, files })
}

impl ChatRequest for api::Export {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Value> {
        let header = header(slot).await?;
        if header.files.bytes() > MAX_LINE_BYTES as u64 - (1 << 20) {
            return Err(Code::Refused
                .error("the agent's session is over 47 MiB when compressed")
                .hint("`tote log CHAT --json` exports the transcript alone"));
        }
        serde_json::to_value(header).context("the export")
    }
}

impl ChatRequest for api::Fork {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    fn view(reply: &mut ChatView) -> Option<&mut ChatView> {
        Some(reply)
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        let (header, store, id) = (header(slot).await?, slot.daemon.store.clone(), slot.id.clone());
        let (mut after, end) = (0, header.records);
        let pages = move || {
            let mut lines = store.read_blocking(|db| tables::page(db, &id, after, BATCH_BYTES))?;
            lines.truncate((end - after) as usize);
            after += lines.len() as u64;
            Ok(lines)
        };
        let fork = copy(&slot.daemon, header, Some(self.name), pages).await?;
        fork.surround(slot.surroundings().await).await;
        fork.view()
    }
}

pub(super) async fn import(daemon: &Arc<Daemon>, request: api::Import) -> Result<ChatView> {
    let path = request.path;
    let bad = |why: &dyn std::fmt::Display| {
        Code::Usage
            .error(format!("cannot import {path}: {why}"))
            .hint("give a file that `tote export` wrote")
    };
    let mut file = BufReader::new(std::fs::File::open(&path).map_err(|cause| bad(&cause))?);
    let mut line = move || {
        let mut text = String::new();
        (&mut file)
            .take(MAX_LINE_BYTES as u64)
            .read_line(&mut text)
            .map(|_| text.trim_start_matches('\u{feff}').trim_end().to_owned())
    };
    let mut header: Header = serde_json::from_str(&line().map_err(|cause| bad(&cause))?)
        .map_err(|_| bad(&"it is not an export"))?;
    if header.tote_export != FORMAT {
        return Err(bad(&"a later version of tote wrote it"));
    }
    // A file from someone else chooses neither where its agent works nor what it may do there.
    let (cwd, model) = (
        create::folder(&request.cwd, daemon.env().await)?,
        header.settings.model.filter(|model| !model.starts_with('-')),
    );
    header.settings =
        Settings { cwd, policy: Policy::default(), model, mode: None, ..header.settings };
    let pages = move || {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(text) = Some(line().context("the export")?).filter(|text| !text.is_empty())
        {
            bytes += text.len();
            lines.push(text);
        }
        Ok(lines)
    };
    copy(daemon, header, request.name, pages)
        .await
        .map_err(|error| if error.code == Code::Usage { error } else { bad(&error) })?
        .view()
}

/// `pages` gives the log's lines, and then none. It blocks.
async fn copy(
    daemon: &Arc<Daemon>,
    header: Header,
    name: Option<Name>,
    mut pages: impl FnMut() -> Result<Vec<String>> + Send + 'static,
) -> Result<Arc<Slot>> {
    let agent = daemon.config.get().agent(&header.settings.agent)?;
    // A copy until its last commit, so that a crash on the way leaves nothing that runs.
    let slot = daemon
        .chats
        .admit(daemon, Summary::new(random_id(), Custody::Away { owner: daemon.id.clone() }))?;
    let fill = async {
        loop {
            let lines;
            (lines, pages) = blocking(move || Ok((pages()?, pages))).await?;
            if lines.is_empty() {
                break;
            }
            slot.extend_copy(lines).await?;
        }
        if slot.summary().tip.seq < header.records {
            return Err(Code::Failed.error("its end is missing"));
        }
        let (vault, Header { settings, session, files, .. }) =
            (daemon.home.vault(&slot.id), header);
        let session = blocking(move || {
            session.map_or(Ok(None), |old| {
                vault.save_as_new(&agent, &old, files.open()?).context("the agent's session")
            })
        })
        .await?;

        let _naming = daemon.naming.lock().await;
        let name =
            create::free(daemon, name.clone().unwrap_or(settings.name.clone()), name.is_none())?;
        let begin = |chat: &mut Chat, now| {
            chat.fork(Settings { name, ..settings }, session, now);
            Ok::<(), Error>(())
        };
        slot.open().await?.attempt(None, begin).await?
    };
    match fill.await {
        Ok(()) => Ok(slot),
        Err(error) => slot.remove().await.and(Err(error)),
    }
}
