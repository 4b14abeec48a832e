//! Who has each folder now. The rule is the core's [`FolderUse::meets`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tote_core::ChatId;
use tote_core::folder_use::{FolderUse, Precedence};
use tote_rpc::{Code, Error, Result};

/// For another arrival in the same folder to end.
const TURN_WAIT: Duration = Duration::from_secs(60);
/// One that is displaced first ends its scan or its apply.
const DISPLACED_WAIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Claims(watch::Sender<Holders>);

#[derive(Default)]
struct Holders {
    by_number: BTreeMap<u64, Holder>,
    count: u64,
}

struct Holder {
    root: PathBuf,
    purpose: FolderUse,
    is_displaced: bool,
}

/// The folder is given up when this is dropped.
pub(crate) struct Claim {
    holders: watch::Sender<Holders>,
    number: u64,
}

pub(crate) fn folder_is_in_use() -> Error {
    Code::Busy.error("a chat of its folder is being moved or synced").hint("try again in a moment")
}

impl Claims {
    /// Returns once all that have to make way are gone. It holds its place meanwhile, so none of
    /// them comes back first.
    pub(crate) async fn claim(&self, root: &Path, purpose: FolderUse) -> Result<Claim> {
        let mut entered = None;
        self.0.send_modify(|holders| entered = holders.enter(root, purpose));
        let (number, ahead) = entered.ok_or_else(folder_is_in_use)?;
        let claim = Claim { holders: self.0.clone(), number };
        let busy = || {
            Code::Busy
                .error(format!("another chat is being moved into {}", root.display()))
                .hint("try again when that move is done")
        };
        for (other, precedence) in ahead {
            let limit = if precedence == Precedence::Waits { TURN_WAIT } else { DISPLACED_WAIT };
            let mut holders = self.0.subscribe();
            let is_gone = holders.wait_for(|holders| !holders.by_number.contains_key(&other));
            tokio::select! {
                biased;
                true = claim.displaced() => return Err(folder_is_in_use()),
                gone = timeout(limit, is_gone) => gone.map(drop).map_err(|_| busy())?,
            }
        }
        Ok(claim)
    }

    pub(crate) fn is_arriving(&self, chat: &ChatId) -> bool {
        let arriving = FolderUse::Arriving(chat.clone());
        self.0.borrow().by_number.values().any(|holder| holder.purpose == arriving)
    }
}

impl Holders {
    /// Returns its number, and those that must go first. None if it is refused.
    fn enter(&mut self, root: &Path, purpose: FolderUse) -> Option<(u64, Vec<(u64, Precedence)>)> {
        let mut ahead = Vec::new();
        for (number, holder) in &self.by_number {
            match purpose.meets(&holder.purpose, holder.root == root) {
                Precedence::Shares => {}
                Precedence::IsRefused => return None,
                precedence => ahead.push((*number, precedence)),
            }
        }
        for (number, holder) in &mut self.by_number {
            holder.is_displaced |= ahead.contains(&(*number, Precedence::Displaces));
        }
        self.count += 1;
        let holder = Holder { root: root.into(), purpose, is_displaced: false };
        self.by_number.insert(self.count, holder);
        Some((self.count, ahead))
    }
}

impl Claim {
    /// Has `holder` make way once another use needs the folder, unless either has gone by then.
    pub(crate) fn on_displaced<T, F>(
        &self,
        holder: &Arc<T>,
        make_way: impl FnOnce(Arc<T>) -> F + Send + 'static,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = ()> + Send,
    {
        let displaced = self.displaced();
        let holder = Arc::downgrade(holder);
        tokio::spawn(async move {
            if displaced.await
                && let Some(holder) = holder.upgrade()
            {
                make_way(holder).await;
            }
        });
    }

    /// True once another use needs the folder, and false if the claim is dropped first.
    pub(crate) fn displaced(&self) -> impl Future<Output = bool> + use<> {
        let mut holders = self.holders.subscribe();
        let number = self.number;
        async move {
            let is_over =
                |all: &Holders| all.by_number.get(&number).is_none_or(|it| it.is_displaced);
            holders.wait_for(is_over).await.is_ok_and(|all| all.by_number.contains_key(&number))
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.holders.send_modify(|holders| drop(holders.by_number.remove(&self.number)));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_move_displaces_checkpoints_and_keeps_them_out_until_it_is_done() {
        let claims = Claims::default();
        let root = Path::new("/project");
        let checkpoints = claims.claim(root, FolderUse::SendingCheckpoints).await.unwrap();
        let mut leaving = Box::pin(claims.claim(root, FolderUse::Leaving));
        assert!((&mut leaving).now_or_never().is_none());
        assert!(checkpoints.displaced().await);

        drop(checkpoints);
        assert!(claims.claim(root, FolderUse::SendingCheckpoints).await.is_err());
        assert!(claims.claim(Path::new("/other"), FolderUse::SendingCheckpoints).await.is_ok());
        drop(leaving.await.unwrap());
        assert!(claims.claim(root, FolderUse::SendingCheckpoints).await.is_ok());
    }

    #[tokio::test]
    async fn a_chats_new_attempt_to_arrive_ends_its_last_one_in_whatever_folder() {
        let claims = Claims::default();
        let arriving = || FolderUse::Arriving(1.into());
        let first = claims.claim(Path::new("/a"), arriving()).await.unwrap();
        let mut second = Box::pin(claims.claim(Path::new("/b"), arriving()));
        assert!((&mut second).now_or_never().is_none());
        assert!(first.displaced().await);
        drop(first);
        let _second = second.await.unwrap();
        assert!(claims.is_arriving(&1.into()));
    }
}
