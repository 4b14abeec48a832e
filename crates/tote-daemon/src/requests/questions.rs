//! What a person is asked, once, before a folder goes somewhere new.

use std::path::{Path, PathBuf};

use tote_folder::needs;
use tote_rpc::api::{self, FoundSetup, HERE, Questions};
use tote_rpc::{Context, Result};

use crate::blocking;
use crate::chats::Here;
use crate::chats::setup::{Decided, WantedSetup, found_in};
use crate::protocol;
use crate::route::{Caller, find};

pub(super) async fn list(caller: &Caller, request: api::ListQuestions) -> Result<Questions> {
    let here = &caller.here;
    let is_for_here = request.machine.as_str() == HERE;
    let Some(root) = folder_of(caller, &request.chat).await? else {
        return Ok(Questions::default());
    };
    let wanted = match is_for_here {
        true => here.wanted_setup_here(&root).await,
        false => here.wanted_setup(&root).await,
    };
    let mut setup = None;
    if matches!(wanted, Ok(WantedSetup::NotAgreed(_)))
        && !has_its_own_setup(caller, request.machine.as_str()).await
    {
        setup =
            found_in(&root).await?.map(|it| FoundSetup { command: it.command, source: it.source });
    }
    let mut files = Vec::new();
    if !is_for_here {
        let here = here.clone();
        let root = root.clone();
        files = blocking(move || {
            let known = here.includes(&here.records(&root))?.files;
            needs::local_files(&root, &[known, request.include].concat()).context(root.display())
        })
        .await?;
    }
    let Decided { kept_here, .. } = here.decided_for(&root).await?;
    files.retain(|file| !kept_here.contains(file));
    Ok(Questions { folder: root.to_string_lossy().into(), setup, files })
}

/// None for a chat that is not here.
async fn folder_of(caller: &Caller, chat: &str) -> Result<Option<PathBuf>> {
    let here = &caller.here;
    let cwd = match Path::new(chat).is_absolute() {
        true => Some(chat.to_owned()),
        false => {
            let slot = here.chats.get(find(caller, chat).await?.id());
            slot.and_then(|slot| slot.peek(|it| it.view.clone().filter(|_| !it.is_away())))
                .map(|view| view.cwd)
        }
    };
    match cwd {
        Some(cwd) => here.root_of(&cwd).await.map(Some),
        None => Ok(None),
    }
}

/// If that cannot be found out, the question is asked.
async fn has_its_own_setup(caller: &Caller, machine: &str) -> bool {
    let asking = async {
        match machine {
            HERE => Ok(caller.here.config.get().receive.on_arrival.clone()),
            name => caller.links.named(name)?.client().await?.call(&protocol::OwnSetup {}).await,
        }
    };
    asking.await.is_ok_and(|words| !words.is_empty())
}

pub(super) async fn answer(here: &Here, answers: api::Answers) -> Result<()> {
    let root = Path::new(&answers.folder);
    let patterns: Vec<String> = answers.send.iter().map(|file| needs::pattern_for(file)).collect();
    let records = here.records(root);
    blocking(move || records.include(&patterns).context("the folder's records")).await?;
    let mut decided = here.decided_for(root).await?;
    decided.kept_here.extend(answers.keep);
    here.decide_for(root, decided).await?;
    here.choose_setup(root, answers.setup, false).await
}
