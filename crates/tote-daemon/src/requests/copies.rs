//! Forks, exports and imports. Each copy is a new chat with a session of its own.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tote_core::transfer::Custody;
use tote_core::{Name, Policy, Seq, SessionId, Settings};
use tote_link::Packed;
use tote_rpc::api::{self, ChatView, SessionPart};
use tote_rpc::wire::MAX_LINE_BYTES;
use tote_rpc::{Code, Context, Result};

use super::create;
use crate::chats::Here;
use crate::chats::{Slot, Summary};
use crate::route::ChatRequest;
use crate::store::tables;
use crate::{blocking, random_id};

/// The session's files are in the header.
const WHOLE: u32 = 1;
/// The session's files follow the header, in parts.
const IN_PARTS: u32 = 2;
/// A larger session goes in parts, if the caller can take them.
const SMALL_SESSION_BYTES: u64 = 16 << 20;
const MAX_WHOLE_SESSION_BYTES: u64 = 255 << 20;
const MAX_SESSION_BYTES: u64 = 4 << 30;
/// Encoding a part holds several copies of it at once.
const PART_BYTES: u64 = 1 << 20;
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
    /// The session's files, by name, as [`pack`] gives them.
    files: String,
    /// Or else the name and length of each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(String, u64)>,
}

/// A session's files, by name.
type Files = Vec<(String, PathBuf)>;

/// A header with no files yet, and our copy of those, brought up to date.
async fn header(slot: &Arc<Slot>) -> Result<(Header, Files)> {
    let mut open = slot.open().await?;
    let env = open.session_env().await?;
    let settings = open.chat().history().settings.clone();
    let session = open.chat().history().resumable().cloned();
    drop(open);
    let mut files = Vec::new();
    if let Some(session) = session.clone() {
        slot.here.save_session(&slot.id, &settings, &session, env).await?;
        let vault = slot.here.home.vault(&slot.id);
        files = blocking(move || Ok(vault.files(&session))).await?;
        files.retain(|(name, _)| !tote_agents::is_memory(name));
    }
    let records = slot.summary().tip.seq;
    let none = pack(&Files::new())?;
    Ok((
        Header { tote_export: WHOLE, settings, session, records, files: none, parts: Vec::new() },
        files,
    ))
}

/// Puts the files into the header, or lists them there.
fn with_files(header: Header, files: Files, may_be_in_parts: bool) -> Result<Header> {
    let length = |(name, path): &(String, PathBuf)| {
        Ok((name.clone(), path.metadata().context(path.display())?.len()))
    };
    let parts: Vec<(String, u64)> = files.iter().map(length).collect::<Result<_>>()?;
    let bytes: u64 = parts.iter().map(|(_, length)| length).sum();
    if may_be_in_parts && bytes > SMALL_SESSION_BYTES {
        return Ok(Header { tote_export: IN_PARTS, parts, ..header });
    }
    let too_large = || {
        Code::Refused
            .error("the agent's session is too large for one answer")
            .hint("export it with the present version of tote, which takes it in parts")
    };
    if bytes > MAX_WHOLE_SESSION_BYTES {
        return Err(too_large());
    }
    let read =
        |(name, path): (String, _)| Ok((name, std::fs::read(path).context("the agent's session")?));
    let files = pack(&files.into_iter().map(read).collect::<Result<Vec<_>>>()?)?;
    if files.len() > MAX_LINE_BYTES - (1 << 20) {
        return Err(too_large());
    }
    Ok(Header { files, ..header })
}

impl ChatRequest for api::ExportPart {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<SessionPart> {
        let path = slot.here.home.vault(&slot.id).path(&self.session, &self.name);
        let path = path.ok_or_else(|| Code::Usage.error("that is no file of the session"))?;
        blocking(move || {
            let mut bytes = vec![0; self.end.saturating_sub(self.offset).min(PART_BYTES) as usize];
            let mut file = File::open(&path).context(path.display())?;
            let read =
                file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_exact(&mut bytes));
            read.context("the agent's session has changed during the export")?;
            let length = bytes.len() as u64;
            Ok(SessionPart { length, bytes: pack(&BString::from(bytes))? })
        })
        .await
    }
}

impl ChatRequest for api::Export {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Value> {
        export(slot, false).await
    }
}

impl ChatRequest for api::ExportInParts {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Value> {
        export(slot, true).await
    }
}

async fn export(slot: &Arc<Slot>, may_be_in_parts: bool) -> Result<Value> {
    let (header, files) = header(slot).await?;
    let header = blocking(move || with_files(header, files, may_be_in_parts)).await?;
    serde_json::to_value(header).context("the export")
}

impl ChatRequest for api::Fork {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    fn view(reply: &mut ChatView) -> Option<&mut ChatView> {
        Some(reply)
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<ChatView> {
        let (header, files) = header(slot).await?;
        let store = slot.here.store.clone();
        let id = slot.id.clone();
        let mut after = 0;
        let end = header.records;
        let pages = move || {
            let mut lines = store.read_blocking(|db| tables::page(db, &id, after, BATCH_BYTES))?;
            lines.truncate((end - after) as usize);
            after += lines.len() as u64;
            Ok(lines)
        };
        let fork = copy(&slot.here, header, files, Some(self.name), pages).await?;
        let from = slot.here.home.rules(&slot.id);
        let to = slot.here.home.rules(&fork.id);
        blocking(move || from.copy_to(&to).context("copying the agent's rules")).await?;
        fork.surround(slot.surroundings().await).await;
        fork.view()
    }
}

pub(super) async fn import(here: &Arc<Here>, request: api::Import) -> Result<ChatView> {
    let path = request.path;
    let bad = |why: &dyn std::fmt::Display| {
        Code::Usage
            .error(format!("cannot import {path}: {why}"))
            .hint("give a file that `tote export` wrote")
    };
    let folder = tempfile::tempdir_in(&here.home.state).context("a folder for the import")?;
    let export = path.clone();
    let scratch = folder.path().to_owned();
    let reading = blocking(move || {
        let mut lines =
            Lines(BufReader::new(File::open(export).map_err(|cause| Code::Failed.error(cause))?));
        let header = lines.header()?;
        Ok((lines.files(&header, &scratch)?, header, lines))
    });
    let (files, mut header, mut lines) = reading.await.map_err(|error| bad(&error))?;
    // A file from someone else chooses neither where its agent works nor what it may do there.
    let cwd = create::folder(&request.cwd, &*here.env().await)?;
    let model = header.settings.model.filter(|model| !model.starts_with('-'));
    header.settings =
        Settings { cwd, policy: Policy::default(), model, mode: None, ..header.settings };
    let pages = move || {
        let mut page = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(text) = Some(lines.next()?).filter(|text| !text.is_empty())
        {
            bytes += text.len();
            page.push(text);
        }
        Ok(page)
    };
    copy(here, header, files, request.name, pages)
        .await
        .map_err(|error| if error.code == Code::Usage { error } else { bad(&error) })?
        .view()
}

/// An export, being read. It blocks.
struct Lines(BufReader<File>);

impl Lines {
    /// Empty at the end.
    fn next(&mut self) -> Result<String> {
        let mut text = String::new();
        (&mut self.0).take(MAX_LINE_BYTES as u64).read_line(&mut text).context("the export")?;
        Ok(text.trim_start_matches('\u{feff}').trim_end().to_owned())
    }

    fn header(&mut self) -> Result<Header> {
        let header: Header = serde_json::from_str(&self.next()?)
            .map_err(|_| Code::Failed.error("it is not an export"))?;
        match header.tote_export {
            WHOLE | IN_PARTS => Ok(header),
            _ => Err(Code::Failed.error("a later version of tote wrote it")),
        }
    }

    /// Writes the session's files into `folder`.
    fn files(&mut self, header: &Header, folder: &Path) -> Result<Files> {
        let mut files = Files::new();
        let mut create = |name: &str| {
            let path = folder.join(files.len().to_string());
            files.push((name.to_owned(), path.clone()));
            File::create(path).context("the agent's session")
        };
        for (name, bytes) in unpack::<Vec<(String, BString)>>(&header.files)? {
            create(&name)?.write_all(&bytes).context("the agent's session")?;
        }
        let mut room = MAX_SESSION_BYTES;
        for (name, length) in &header.parts {
            let too_large = || Code::Failed.error("its session has over 4 GiB");
            room = room.checked_sub(*length).ok_or_else(too_large)?;
            let mut file = create(name)?;
            let mut written = 0;
            while written < *length {
                let part: SessionPart = serde_json::from_str(&self.next()?)
                    .context("part of its session is missing")?;
                let bytes: BString = unpack(&part.bytes)?;
                file.write_all(&bytes).context("the agent's session")?;
                written += bytes.len() as u64;
            }
        }
        Ok(files)
    }
}

/// `pages` gives the log's lines, and then none. It blocks.
async fn copy(
    here: &Arc<Here>,
    header: Header,
    files: Files,
    name: Option<Name>,
    mut pages: impl FnMut() -> Result<Vec<String>> + Send + 'static,
) -> Result<Arc<Slot>> {
    let agent = here.config.get().agent(&header.settings.agent)?;
    // A copy until its last commit, so that a crash on the way leaves nothing that runs.
    let slot = here
        .chats
        .admit(here, Summary::new(random_id(), Custody::Away { owner: here.id.clone() }))?;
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
        let vault = here.home.vault(&slot.id);
        let Header { settings, session, .. } = header;
        let session = blocking(move || {
            session.map_or(Ok(None), |old| {
                vault.save_as_new(&agent, &old, files).context("the agent's session")
            })
        })
        .await?;

        let _naming = here.naming.lock().await;
        let name =
            create::free(here, name.clone().unwrap_or(settings.name.clone()), name.is_none())?;
        let settings = Settings { name, ..settings };
        slot.open().await?.apply(None, |chat, now| chat.fork(settings, session, now)).await
    };
    match fill.await {
        Ok(()) => Ok(slot),
        Err(error) => slot.remove().await.and(Err(error)),
    }
}

/// An export is lines of JSON, so its bytes are base64.
fn pack(value: &impl Serialize) -> Result<String> {
    Ok(BASE64_STANDARD.encode(Packed::of(value)?.0))
}

fn unpack<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(Packed(BASE64_STANDARD.decode(text).context("the agent's session")?.into()).open()?)
}
