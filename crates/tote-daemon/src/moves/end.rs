//! One end of a move as its courier sees it: this machine, or one at the other end of a link.

use std::sync::Arc;

use tote_rpc::api::{DaemonStatus, Request};
use tote_rpc::{Client, Context, Error, Result};

use super::{
    Ends, arrival, landing, protocol, readying, remote, rules, source, space, standby, sync, target,
};

/// A request that an end of a move serves.
pub(crate) trait Step: Request<Reply: Send + 'static> + Send + Sync + 'static {
    fn serve(self, ends: &Ends) -> impl Future<Output = Result<Self::Reply>> + Send;
}

macro_rules! steps {
    ($($step:ident => $handler:path,)+) => {$(
        impl Step for protocol::$step {
            async fn serve(self, ends: &Ends) -> Result<Self::Reply> {
                $handler(ends, self).await
            }
        }
    )+};
}

steps! {
    Prepare => source::prepare,
    OfferRules => rules::take_offer,
    WriteRules => rules::take_files,
    Receive => target::receive,
    Plan => source::plan,
    Room => space::check,
    Read => source::read,
    Write => target::write,
    Check => target::check,
    Snapshot => source::snapshot,
    SetUp => readying::set_up,
    OwnSetup => readying::own_setup,
    SetUpReplica => standby::set_up,
    Begin => source::begin,
    KeepUp => source::keep_up,
    Hold => source::hold,
    SealUp => source::seal,
    Finish => landing::finish,
    Forget => landing::forget,
    Commit => source::commit,
    Abort => source::abort,
    Settle => arrival::settle,
    IsAtWork => arrival::at_work,
    Missed => source::missed,
    Release => release,
    Changes => source::changes,
    OpenFolder => standby::open_folder,
    Join => standby::join,
    WriteCheckpoint => standby::write,
    CheckReplica => standby::check,
    Update => standby::update,
    AwaitClosing => standby::await_closing,
    Awake => standby::awake,
    ForkOf => standby::fork_of,
    StopUnattended => standby::stop_unattended,
    AskDoings => standby::doings,
    EndCover => standby::end_cover,
    SyncWait => sync::wait,
    SyncOffer => sync::offer_folder,
    SyncRead => sync::read,
    SyncDone => sync::done,
    SyncOpen => sync::open,
    SyncWrite => sync::write,
    TryPush => remote::try_push,
}

async fn release(ends: &Ends, step: protocol::Release) -> Result<()> {
    ends.release(&step.transfer_id).await;
    Ok(())
}

#[derive(Clone)]
pub(super) enum End {
    Here(Arc<Ends>),
    Far(Client),
}

impl End {
    /// Here too, a step runs to its end even if the caller stops waiting.
    pub(super) async fn call<S: Step>(&self, step: S) -> Result<S::Reply> {
        match self.clone() {
            End::Here(ends) => {
                tokio::spawn(async move { step.serve(&ends).await }).await.context(S::METHOD)?
            }
            End::Far(client) => client.call(&step).await,
        }
    }

    pub(super) async fn ping(&self) -> Result<()> {
        match self {
            End::Here(_) => Ok(()),
            End::Far(client) => client.call(&DaemonStatus {}).await.map(drop),
        }
    }

    pub(super) async fn closed(&self) -> Error {
        match self {
            End::Here(_) => std::future::pending().await,
            End::Far(client) => client.closed().await,
        }
    }
}
