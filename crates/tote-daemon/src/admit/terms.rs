//! What a sender's terms mean on this machine.

use tote_core::transfer::Custody;
use tote_core::{Limits, TransferId};
use tote_folder::{Cause, Holdings, Incoming, Offered, Placement, Resolution, Scan};
use tote_replica::Receiver;
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Error, Result};

use super::guard::Folders;
use crate::chats::setup::WantedSetup;
use crate::chats::{Here, Summary};
use crate::now;
use crate::protocol::{Offer, Terms};
use crate::replicas::words::replica_error;

impl Terms {
    /// With the defaults of `tote move`.
    pub(crate) fn plain(transfer_id: TransferId, offer: Offer, include: Vec<String>) -> Terms {
        Terms {
            transfer_id,
            offer,
            include,
            called: None,
            cwd: None,
            policy: None,
            on_conflict: OnConflict::Stop,
            fetch: None,
            own_wish: false,
            anyway: false,
            yes: false,
            setup: WantedSetup::Usual,
            for_standby: false,
            takeover_limits: Limits::default(),
        }
    }

    pub(crate) fn target_name<'a>(&'a self, here: &'a Here) -> &'a str {
        self.called.as_ref().map_or(&here.hostname, |name| name.as_str())
    }

    pub(super) fn new_copy(&self) -> Summary {
        let custody = Custody::Away { owner: self.offer.source.clone() };
        let mut summary = Summary::new(self.offer.chat.clone(), custody);
        summary.local.first_offered = Some(now());
        summary
    }

    /// Gives the receiver its folder, unless the files stay, and returns what is here. It blocks.
    pub(crate) fn meet(
        &self,
        here: &Here,
        folders: &Folders,
        cause: Cause,
        scan: Option<Scan>,
        receiver: &Receiver,
    ) -> Result<Holdings> {
        let Some(bases) = self.offer.bases.clone() else { return Ok(Holdings::default()) };
        let resolution = match self.on_conflict {
            OnConflict::Stop => Resolution::Stop,
            OnConflict::Merge => Resolution::Merge,
            OnConflict::Source => Resolution::Theirs,
            OnConflict::Target => Resolution::Ours,
        };
        let offer = &self.offer;
        let is_fetch = self.fetch.is_some();
        let origin = offer.origin.clone().filter(|_| !is_fetch);
        let place = format!("{}:{}", offer.source, offer.root);
        let offered = Offered { bases, lineage: offer.lineage.clone(), place, origin };
        let placement = Placement {
            is_users_own: is_fetch,
            is_replica: self.for_standby && here.is_only_a_replica(&folders.root),
            cause,
            is_agreed: self.yes,
            worktree_of: folders.worktree_of.clone(),
            scan,
        };
        let machines = [offer.called.clone(), self.target_name(here).into()];
        let records = here.records(&folders.root);
        let id = self.transfer_id.as_str();
        // Whoever closes the receiver waits for this.
        let mut staged = receiver.staged();
        let (folder, held) = Incoming::meet(id, records, &offered, placement, resolution, machines)
            .map_err(|error| self.refusal(error))?;
        staged.begin(folder).map_err(replica_error)?;
        Ok(held)
    }

    /// With the ways out that the command behind these terms has.
    pub(crate) fn refusal(&self, error: impl Into<tote_replica::Error>) -> Error {
        let error = replica_error(error.into());
        let hint = match error.code {
            Code::Conflict if self.for_standby => &format!(
                "delete the standby's versions in {} or give it another folder with --cwd, and run \
                 `tote standby` again; or move the chat there once, with --on-conflict merge",
                self.cwd.as_ref().unwrap_or(&self.offer.root)
            ),
            Code::Accident if self.for_standby => {
                "if that is meant, run `tote standby` again with --yes"
            }
            Code::Accident if self.fetch.is_some() => {
                "if that is meant, run the command again with --yes, and `tote undo` can take it \
                 back; with --on-conflict target the files here stay"
            }
            _ => return error,
        };
        error.hint(hint)
    }
}
