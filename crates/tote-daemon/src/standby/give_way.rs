//! An owner has learnt that its standby took over.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::SystemTime;

use tote_core::chat::Chat;
use tote_core::scene::some_of;
use tote_core::standby::{Cover, is_worth_keeping, kept_after_takeover};
use tote_core::{ChatId, Event, Name, Seq, Settings, TransferId};
use tote_folder::{LastRun, Records};
use tote_rpc::Result;

use super::news::tell;
use super::replicator::Replicator;
use crate::blocking;
use crate::chats::{Choice, Local, Summary};
use crate::landing::take_back::copy_of;
use crate::protocol::Takeover;
use crate::replicas::offer::root_of;
use crate::replicas::upkeep;
use crate::replicas::words::folder_error;
use crate::store::tables;

impl Replicator {
    /// The person may edit for hours before the takeover is known here, and a merge needs what was
    /// before.
    pub(super) async fn prepare_for_merges(&self) -> Infallible {
        loop {
            self.slot.until(Summary::is_frozen).await;
            self.standbys.until_awake().await;
            let slot = self.slot.clone();
            let prepare = move || {
                let records = Records::new(&slot.here.home.folders(), &slot.root()?);
                records.prepare_for_merges().map_err(folder_error)
            };
            if let Err(error) = blocking(prepare).await {
                tracing::warn!("chat {}: {error}", self.slot.id);
            }
            self.slot.until(|summary| !summary.is_frozen()).await;
            if self.slot.peek(|summary| summary.removed) {
                return std::future::pending().await;
            }
        }
    }

    /// Each step can be done again, should the daemon end before the last.
    pub(super) async fn give_way(&self, cover: &Cover, takeover: Takeover) -> Result<()> {
        let slot = &self.slot;
        let here = &self.slot.here;
        let draft = slot.draft().await.map(|draft| draft.text);
        let frozen_at = slot.frozen_at();
        let may_have_written = self.may_have_written().await?;
        slot.stand_down().await?;
        let summary = slot.summary();
        let view = slot.view()?;
        let kept = kept_after_takeover(takeover.kept, summary.covered.as_ref(), summary.tip.seq);
        let fork = match !summary.local.forked && self.has_more_than(kept).await? {
            true => Some(self.keep_as_fork(cover, view.settings()).await?),
            false => None,
        };
        let root = root_of(view.cwd.as_ref(), &here.user_home()).await?;
        let mut remarks =
            fork.map(|fork| format!(" What you typed that never got there is in the chat {fork}."));
        if let Some((snapshot, at)) =
            takeover.snapshot.clone().zip(takeover.at).filter(|_| may_have_written)
        {
            let taken_back =
                self.note_late_writes(root.clone(), snapshot, at.into(), frozen_at).await;
            if let Some(files) = taken_back.ok().filter(|files| !files.is_empty()) {
                let remark = format!(
                    " Its last writes here give way, and `tote undo --list` has them: {}.",
                    some_of(&files)
                );
                remarks = Some(remarks.unwrap_or_default() + &remark);
            }
        }
        upkeep::tidy_later(Records::new(&here.home.folders(), &root));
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
        let link = self.link_to(&cover.standby)?;
        slot.rewind(kept, cover.standby.clone()).await?;
        self.standbys.replicas.taken_over.notify_one();
        if !summary.local.forked {
            tokio::spawn(tell(self.standbys.clone(), link, view, remarks.unwrap_or_default()));
        }
        Ok(())
    }

    /// Whether a tool or a job has run here since the last checkpoint began.
    async fn may_have_written(&self) -> Result<bool> {
        let mut open = self.slot.open().await?;
        let is_at_rest = open.chat().at_safe_point() && open.chat().history().jobs.is_empty();
        drop(open);
        let Summary { local, replication, covered, .. } = self.slot.summary();
        let was_handed_over =
            replication.is_going_to_sleep && covered.is_some_and(|it| it.given_up);
        let id = self.slot.id.clone();
        let mut has_run_a_tool = replication.progress.checkpoint().is_none();
        let search = move |db: &_| {
            let since = replication.progress.checkpoint().unwrap_or(Seq::MAX >> 1);
            tables::each_record(db, &id, since, |record| {
                has_run_a_tool |= matches!(record.event, Event::ToolEnded { .. })
            })?;
            Ok(has_run_a_tool)
        };
        // What a fork has written since is the person's own chat's work.
        Ok(!local.forked
            && !was_handed_over
            && (!is_at_rest || self.slot.here.store.read(search).await?))
    }

    /// The agent must not be in conflict with itself. Returns the files that will be taken back.
    async fn note_late_writes(
        &self,
        root: PathBuf,
        snapshot: TransferId,
        taken_over_at: SystemTime,
        frozen_at: Option<SystemTime>,
    ) -> Result<Vec<String>> {
        let here = self.slot.here.clone();
        // A machine that froze it in time was awake, and the person may have been editing too.
        let was_alone = frozen_at.is_none_or(|at| at > taken_over_at);
        let run = LastRun {
            until: frozen_at.map_or(taken_over_at, |at| at.min(taken_over_at)),
            frozen_at,
            was_alone,
        };
        blocking(move || {
            let records = Records::new(&here.home.folders(), &root);
            records
                .note_late_writes(snapshot.as_str(), &run, &here.includes(&records)?)
                .map_err(folder_error)
        })
        .await
    }

    async fn has_more_than(&self, kept: Seq) -> Result<bool> {
        let id = self.slot.id.clone();
        let mut found = false;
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
            None => copy_of(&mut self.slot.open().await?, &self.slot, id, local, None).await?,
        };
        let mut open = fork.open().await?;
        let _naming = here.naming.lock().await;
        let name = format!("{}-unsent", settings.name).parse().unwrap_or(settings.name.clone());
        let name = here.chats.free_name(&name);
        let warning = format!("this is what {} did here that its standby never got", settings.name);
        let begin = |chat: &mut Chat, now| {
            chat.fork(Settings { name: name.clone(), ..settings }, None, now);
            chat.warn(warning, now);
        };
        open.apply(None, begin).await?;
        Ok(name)
    }
}
