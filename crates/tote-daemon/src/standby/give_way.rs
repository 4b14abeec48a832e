//! An owner has learnt that its standby took over.

use tote_core::chat::Chat;
use tote_core::standby::{Cover, is_worth_keeping, kept_after_takeover};
use tote_core::{ChatId, Event, Name, Seq, Settings};
use tote_rpc::Result;

use super::late_writes;
use super::news::tell;
use super::replicator::Replicator;
use crate::chats::{Choice, Local, Summary};
use crate::landing::take_back::copy_of;
use crate::protocol::Takeover;
use crate::replicas::upkeep;
use crate::store::tables;

impl Replicator {
    /// Each step can be done again, should the daemon end before the last.
    pub(super) async fn give_way(&self, cover: &Cover, takeover: Takeover) -> Result<()> {
        let slot = &self.slot;
        let here = &self.slot.here;
        let draft = slot.draft().await.map(|draft| draft.text);
        let last_run = late_writes::last_run(slot, &takeover).await?;
        slot.stand_down().await?;
        let summary = slot.summary();
        let view = slot.view()?;
        let kept = kept_after_takeover(takeover.kept, summary.covered.as_ref(), summary.tip.seq);
        let unsent = self.prompts_after(kept).await?;
        let fork = match !summary.local.forked && !unsent.is_empty() {
            true => Some(self.keep_as_fork(cover, view.settings(), unsent).await?),
            false => None,
        };
        let root = here.root_of(&view.cwd).await?;
        let unsent =
            fork.map(|fork| format!("What you typed that never got there is in the chat {fork}."));
        let mut remarks = Vec::from_iter(unsent);
        if let Some((snapshot, run)) = takeover.snapshot.clone().zip(last_run) {
            let noted = late_writes::note(slot, root.clone(), snapshot, run).await;
            remarks.extend(noted.unwrap_or_default());
        }
        upkeep::tidy_later(here.records(&root));
        let comes_home = summary.local.forked || self.standbys.is_to_come_home(slot, &summary);
        slot.change_local(|local| {
            local.root = Some(root);
            local.left_by = takeover.snapshot;
            local.comes_home = comes_home;
            local.draft = draft.or(local.draft.take());
            if let Some(fork) = &mut local.fork {
                fork.since = kept;
            }
        })
        .await?;
        slot.change_replication(|replication| replication.homecoming = None);
        let link = self.link_to(&cover.standby)?;
        slot.rewind(kept, cover.standby.clone()).await?;
        self.standbys.replicas.taken_over.notify_one();
        if !summary.local.forked {
            tokio::spawn(tell(self.standbys.clone(), link, view, remarks));
        }
        Ok(())
    }

    /// Those that a person has typed.
    async fn prompts_after(&self, kept: Seq) -> Result<Vec<String>> {
        let id = self.slot.id.clone();
        let search = move |db: &_| {
            let mut found = Vec::new();
            tables::each_record(db, &id, kept, |record| match &record.event {
                Event::Queued { text, .. } if is_worth_keeping(&record.event) => {
                    found.push(text.clone())
                }
                _ => {}
            })?;
            Ok(found)
        };
        self.slot.here.store.read(search).await
    }

    /// Returns the fork's name.
    async fn keep_as_fork(
        &self,
        cover: &Cover,
        settings: Settings,
        unsent: Vec<String>,
    ) -> Result<Name> {
        let here = &self.slot.here;
        let id: ChatId = cover.id.as_str().parse().expect("it is ours, and made like a chat's id");
        let local = Local { standby: Some(Choice::Off), ..Local::default() };
        let fork = match here.chats.get(&id) {
            Some(fork) if !fork.peek(Summary::is_away) => return Ok(fork.view()?.name),
            Some(fork) => fork,
            None => copy_of(&mut self.slot.open().await?, &self.slot, id, local, None).await?,
        };
        let mut open = fork.open().await?;
        let _naming = here.naming.lock().await;
        let name = format!("{}-unsent", settings.name).parse().unwrap_or(settings.name.clone());
        let name = here.chats.free_name(&name);
        let warning = format!("the standby of {} never got this prompt", settings.name);
        let begin = |chat: &mut Chat, now| {
            chat.fork(Settings { name: name.clone(), ..settings }, None, now);
            // A fork has no queue, and a prompt that had not started shows nowhere else.
            for text in unsent {
                chat.warn(format!("{warning}:\n{text}"), now);
            }
        };
        open.apply(None, begin).await?;
        Ok(name)
    }
}
