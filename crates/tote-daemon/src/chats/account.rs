//! The account of a person's absence: the core's, from the log, with what the folder shows.

use std::sync::Arc;
use std::time::SystemTime;

use tote_core::Account;
use tote_rpc::Result;
use tote_rpc::api::AccountView;

use super::{Since, Slot};
use crate::store::tables;
use crate::{blocking, now};

impl Slot {
    pub(crate) async fn account(self: &Arc<Self>) -> Result<Option<AccountView>> {
        let id = self.id.clone();
        let log = self.here.store.read(move |db| tables::outline(db, &id)).await?;
        let Some(account) = Account::of(log, now()) else { return Ok(None) };
        let slot = self.clone();
        let since = account.since;
        let changes = self.clone().changes_in_folder(Since::Moment(since), false).await;
        let (changes, _) = changes.unwrap_or_default();
        blocking(move || {
            let root = slot.root()?;
            // What was uncommitted before is no news.
            let is_new = |path: &String| {
                let written = root.join(path).symlink_metadata().and_then(|meta| meta.modified());
                !written.is_ok_and(|at| at < SystemTime::from(since))
            };
            let paths = changes.files.into_iter().map(|file| file.path);
            let files: Vec<String> = paths.filter(is_new).collect();
            let commits: Vec<String> =
                changes.commits.into_iter().map(|(_, subject)| subject).collect();
            Ok(Some(AccountView { since, lines: account.lines(&commits, &files) }))
        })
        .await
    }
}
