//! Searching the chats of every machine.

use futures_util::future::join_all;
use tote_rpc::api::{self, HERE, Hit};
use tote_rpc::{Code, Result};

use crate::chats::Here;
use crate::chats::Summary;
use crate::route::Caller;
use crate::store::search;
use crate::store::tables::SEARCHED;

/// A machine that cannot be reached is left out.
pub(super) async fn search(caller: &Caller, request: api::Search) -> Result<Vec<Hit>> {
    if request.text.trim().is_empty() {
        return Err(Code::Usage
            .error("there is nothing to search for")
            .hint("give one or more words"));
    }
    let links = if caller.is_link() { Vec::new() } else { caller.links.all() };
    let far = join_all(links.iter().map(|link| async {
        let hits = async { link.client().await?.call(&request).await }.await.unwrap_or_default();
        hits.into_iter()
            .map(|hit| Hit { machine: link.name().to_string(), ..hit })
            .collect::<Vec<_>>()
    }));
    let (near, far) = tokio::join!(search_here(&caller.here, request.text.clone()), far);
    Ok([near?, far.concat()].concat())
}

async fn search_here(here: &Here, text: String) -> Result<Vec<Hit>> {
    for slot in here.chats.matching(Summary::is_listed) {
        let end = slot.summary().tip.seq;
        loop {
            let id = slot.id.clone();
            let same = slot.id.clone();
            if slot.view().is_err()
                || here.store.read(move |db| SEARCHED.get(db, id)).await? >= Some(end)
            {
                break;
            }
            if let Err(error) = here.store.write(move |db| search::index_more(db, &same)).await {
                tracing::warn!("chat {} is searched only in part: {error}", slot.id);
                break;
            }
        }
    }
    let hit = |(chat, seq, snippet): (String, _, _)| {
        let view = here
            .chats
            .get(&chat.parse().ok()?)
            .filter(|slot| slot.peek(Summary::is_listed))?
            .view()
            .ok()?;
        Some(Hit { chat_id: view.id, name: view.name, machine: HERE.into(), seq, snippet })
    };
    Ok(here
        .store
        .read(move |db| search::find(db, &text))
        .await?
        .into_iter()
        .filter_map(hit)
        .collect())
}
