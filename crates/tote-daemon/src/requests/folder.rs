//! Requests that look at what a chat is doing: its changes, its ports, and a dashboard's glance.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tote_agents::Tree;
use tote_core::transcript::said;
use tote_core::{Event, Record};
use tote_folder::{ChangedFile, Changes};
use tote_rpc::Result;
use tote_rpc::api::{self, AccountView, Commit, FileChange, Glanced, Port, Reviewed};

use crate::blocking;
use crate::chats::{Since, Slot};
use crate::route::{Caller, ChatRequest, on_owner};
use crate::store::tables;

/// The last line is looked for among so many records.
const LAST_RECORDS: u64 = 200;
const LAST_LINE_CHARS: usize = 200;

/// [`api::Review`], as its owner serves it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct ReviewFor {
    #[serde(flatten)]
    request: api::Review,
    #[serde(skip)]
    another_machine: bool,
}

impl api::Request for ReviewFor {
    const METHOD: &'static str = api::Review::METHOD;
    type Reply = Reviewed;
}

pub(super) async fn review(caller: &Caller, request: api::Review) -> Result<Reviewed> {
    if !caller.is_link() {
        crate::route::certain(caller, &request.chat).await?;
    }
    on_owner(caller, ReviewFor { request, another_machine: caller.is_link() }).await
}

impl ChatRequest for ReviewFor {
    fn chat(&mut self) -> &mut String {
        &mut self.request.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Reviewed> {
        let since = match (self.request.whole, self.another_machine) {
            (true, _) => Since::Beginning,
            (false, true) => Since::Arrival,
            (false, false) => Since::BeginningHere,
        };
        let (changes, since) = slot.clone().changes_in_folder(since, self.request.patch).await?;
        let Changes { commits, commit_count, too_large, files, patch, patch_is_cut } = changes;
        let file = |ChangedFile { path, change, lines }| {
            let (added, removed) = lines.unzip();
            FileChange { path, change: change.into(), added, removed }
        };
        let slot = slot.clone();
        Ok(Reviewed {
            branch: blocking(move || Ok(tote_folder::branch_of(&slot.root()?))).await?,
            commits: commits.into_iter().map(|(id, subject)| Commit { id, subject }).collect(),
            files: files.into_iter().map(file).collect(),
            exact_patch: str::from_utf8(&patch).is_err().then(|| BASE64_STANDARD.encode(&patch)),
            patch: self.request.patch.then(|| String::from_utf8_lossy(&patch).into()),
            patch_is_cut,
            commit_count,
            too_large,
            since: since.into(),
        })
    }
}

impl ChatRequest for api::Account {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Option<AccountView>> {
        slot.account().await
    }
}

impl ChatRequest for api::Glance {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Glanced> {
        let began = slot.open().await?.chat().history().turn_began();
        let changes = match self.count_files {
            true => slot.clone().changes_in_folder(Since::Arrival, false).await.ok(),
            false => None,
        };
        let slot = slot.clone();
        blocking(move || {
            let root = slot.root()?;
            let from = slot.summary().tip.seq.saturating_sub(LAST_RECORDS);
            let mut text = String::new();
            let store = &slot.here.store;
            store.read_blocking(|db| {
                tables::each_record(db, &slot.id, from, |record| add_words(&mut text, &record))
            })?;
            let start = began
                .map(|seq| store.read_blocking(|db| tables::page(db, &slot.id, seq - 1, 1)))
                .transpose()?;
            let last_line = text.lines().map(str::trim).rfind(|line| !line.is_empty());
            Ok(Glanced {
                branch: tote_folder::branch_of(&root),
                root: root.to_string_lossy().into(),
                turn_began: start.and_then(|lines| Some(Record::parse(lines.first()?).ok()?.at)),
                last_line: last_line.map(|line| line.chars().take(LAST_LINE_CHARS).collect()),
                changed_files: changes.map(|(changes, _)| changes.files.len() as u64),
            })
        })
        .await
    }
}

fn add_words(text: &mut String, record: &Record) {
    match &record.event {
        Event::Update { update } => text.push_str(&said(update).unwrap_or_default()),
        Event::ToolBegan { title, .. } => {
            *text = format!("{}\n", title.lines().next().unwrap_or_default())
        }
        Event::TurnStarted { .. } => text.push('\n'),
        _ => {}
    }
}

impl ChatRequest for api::Ports {
    fn chat(&mut self) -> &mut String {
        &mut self.chat
    }

    async fn serve(self, slot: &Arc<Slot>) -> Result<Vec<Port>> {
        let view = slot.view()?;
        let ports = blocking(move || Ok(Tree::ports_of(&view.id, view.pid))).await?;
        Ok(ports.into_iter().map(|(port, process)| Port { port, process }).collect())
    }
}
