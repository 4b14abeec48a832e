//! An owner has learnt that its standby took over.

use std::sync::Arc;
use std::time::Duration;

use tote_core::chat::Chat;
use tote_core::scene::brief;
use tote_core::standby::{Cover, is_worth_keeping};
use tote_core::{ChatId, Name, Outcome, Seq, Settings, Status};
use tote_folder::Records;
use tote_rpc::api::{self, ChatView};
use tote_rpc::{Error, Result};

use super::keeper::Keeper;
use super::{Standbys, call};
use crate::chats::{Choice, Local, Summary, notice};
use crate::links::Link;
use crate::moves::offer::root_of;
use crate::moves::protocol::Takeover;
use crate::moves::take_back::copy_of;
use crate::moves::upkeep;
use crate::store::tables;

/// After a wake, for the network to come back.
const NEWS_TRIES: u32 = 10;
const NEWS_RETRY: Duration = Duration::from_secs(2);

impl Keeper {
    /// Each step can be done again, should the daemon end before the last.
    pub(super) async fn give_way(&self, cover: &Cover, takeover: Takeover) -> Result<()> {
        let (slot, here) = (&self.slot, &self.slot.here);
        slot.stand_down().await?;
        let (summary, view) = (slot.summary(), slot.view()?);
        // FAR-SIDE-IS-A-GUEST: it cannot take away what it has acknowledged.
        let kept = takeover.kept.clamp(summary.settled(), summary.tip.seq);
        let fork = match !summary.local.forked && self.has_more_than(kept).await? {
            true => Some(self.keep_as_fork(cover, view.settings()).await?),
            false => None,
        };
        let root = root_of(view.cwd.as_ref(), &here.user_home()).await?;
        upkeep::tidy_later(Records::new(&here.home.folders(), &root));
        slot.change_local(|local| (local.root, local.left_by) = (Some(root), takeover.snapshot))
            .await?;
        let link = self.link_to(&cover.standby)?;
        slot.rewind(kept, cover.standby.clone()).await?;
        tokio::spawn(tell(self.standbys.clone(), link, view, fork));
        Ok(())
    }

    async fn has_more_than(&self, kept: Seq) -> Result<bool> {
        let (id, mut found) = (self.slot.id.clone(), false);
        let search = move |db: &_| {
            tables::each_record(db, &id, kept, |record| found |= is_worth_keeping(&record.event))?;
            Ok(found)
        };
        self.slot.here.store.read(search).await
    }

    /// Returns the fork's name.
    async fn keep_as_fork(&self, cover: &Cover, settings: Settings) -> Result<Name> {
        let here = &self.slot.here;
        let id: ChatId = cover.id.as_str().parse().expect("it is ours, and made like a chat's id");
        let local = Local { standby: Some(Choice::Off), ..Local::default() };
        let fork = match here.chats.get(&id) {
            Some(fork) if !fork.peek(Summary::is_away) => return Ok(fork.view()?.name),
            Some(fork) => fork,
            None => copy_of(&mut self.slot.open().await?, &self.slot, id, local).await?,
        };
        let mut open = fork.open().await?;
        let _naming = here.naming.lock().await;
        let name = format!("{}-unsent", settings.name).parse().unwrap_or(settings.name.clone());
        let name = here.chats.free_name(&name);
        let warning = format!("this is what {} did here that its standby never got", settings.name);
        let begin = |chat: &mut Chat, now| {
            chat.fork(Settings { name: name.clone(), ..settings }, None, now);
            chat.warn(warning, now);
            Ok::<(), Error>(())
        };
        open.attempt(None, begin).await??;
        Ok(name)
    }
}

/// Says where the chat went and what it has done there, once somebody can be there to read it.
async fn tell(standbys: Arc<Standbys>, link: Arc<Link>, chat: ChatView, fork: Option<Name>) {
    let _ = standbys.is_asleep.subscribe().wait_for(|is_asleep| !is_asleep).await;
    let (mut state, mut words) = (String::new(), String::new());
    for _ in 0..NEWS_TRIES {
        if let Ok(found) = news_of(&link, &chat.id).await {
            (state, words) = found;
            break;
        }
        tokio::time::sleep(NEWS_RETRY).await;
    }
    let fork = fork.map(|fork| format!(" What it never sent there is in the chat {fork}."));
    let (machine, name, fork) = (link.name(), &chat.name, fork.unwrap_or_default());
    let was_taken_back = standbys
        .here
        .chats
        .get(&chat.id)
        .is_some_and(|slot| slot.peek(|summary| summary.local.forked));
    let details = match was_taken_back {
        true => format!(
            "{words}It was also taken back here. `tote diff {machine}:{name}` shows what it did there, and `tote rm {machine}:{name}` ends it."
        ),
        false => format!("{words}`tote move {name} here` brings it home.{fork}"),
    };
    notice::send(&standbys.here, &chat, &format!("went on on {machine}{state}"), &details).await;
}

/// How it is doing, and its last words.
async fn news_of(link: &Arc<Link>, chat: &ChatId) -> Result<(String, String)> {
    let standby = link.client().await?;
    let view = call(&standby, &api::Show { chat: chat.to_string() }).await?;
    let last = call(&standby, &api::Last { chat: chat.to_string() }).await?;
    let (state, words) = match view.waiting_for_in_short() {
        Some(what) if view.status == Status::Waiting => ("waits for you", what),
        _ if view.busy => ("is still at work", &*last.reply),
        _ if view.last_outcome == Some(Outcome::Failed) => ("has failed", &*last.reply),
        _ => ("has finished", &*last.reply),
    };
    let quoted = Some(words.trim())
        .filter(|words| !words.is_empty())
        .map(|words| format!("\"{}\" ", brief(words, 80)));
    Ok((format!(", and {state}"), quoted.unwrap_or_default()))
}
