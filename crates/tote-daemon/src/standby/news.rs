//! Telling the person what became of a chat while they were away.

use std::sync::Arc;
use std::time::Duration;

use tote_core::scene::brief;
use tote_core::{ChatId, Outcome, Status};
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Code, Result};

use super::owner::Standbys;
use crate::chats::notice;
use crate::links::Link;
use crate::route::{Caller, on_owner};

/// After a wake, for the network to come back.
const NEWS_TRIES: u32 = 10;
const NEWS_RETRY: Duration = Duration::from_secs(2);

/// Says where the chat went and what it has done there, once somebody can be there to read it.
pub(super) async fn tell(
    standbys: Arc<Standbys>,
    link: Arc<Link>,
    chat: ChatView,
    remarks: Vec<String>,
) {
    standbys.until_awake().await;
    let caller = Caller::new(&standbys.here, &standbys.links);
    let mut state = String::new();
    let mut words = String::new();
    let mut account = None;
    for _ in 0..NEWS_TRIES {
        if let Ok(found) = news_of(&caller, &chat.id).await {
            (state, words) = found;
            let asking = on_owner(&caller, api::Account { chat: chat.id.to_string() });
            account = asking.await.unwrap_or_default();
            break;
        }
        tokio::time::sleep(NEWS_RETRY).await;
    }
    let comes_home =
        standbys.here.chats.get(&chat.id).is_some_and(|slot| slot.peek(|it| it.local.comes_home));
    let way_home = match comes_home {
        true => "It comes home by itself.".into(),
        false => format!("`tote move {} here` brings it home.", chat.name),
    };
    let what = format!("went on on {}{state}", link.name());
    let details = format!("{words}{}", [vec![way_home], remarks].concat().join(" "));
    notice::send_with_account(&standbys.here, &chat, &what, &details, account).await;
}

/// How it is doing, and its last words.
async fn news_of(caller: &Caller, chat: &ChatId) -> Result<(String, String)> {
    let view = on_owner(caller, api::Show { chat: chat.to_string() }).await?;
    if view.status == Status::Unreachable {
        return Err(Code::Unreachable.error("its standby does not answer"));
    }
    let last = on_owner(caller, api::Last { chat: chat.to_string() }).await?;
    let (state, words) = match view.waiting_for_in_short() {
        Some(what) if view.status == Status::Waiting => ("waits for you", what),
        // The last reply may be an earlier turn's.
        _ if view.busy => ("is still at work", ""),
        _ if view.last_outcome == Some(Outcome::Failed) => ("has failed", &*last.reply),
        _ => ("has finished", &*last.reply),
    };
    let quoted = Some(words.trim())
        .filter(|words| !words.is_empty())
        .map(|words| format!("\"{}\" ", brief(words, 80)));
    Ok((format!(", and {state}"), quoted.unwrap_or_default()))
}
