//! The steps of a move, and who serves them: this machine, or one at the other end of a link.

use std::sync::Arc;

use serde_json::value::RawValue;
use tote_core::{MachineId, TransferId};
use tote_link::{Connection, Stream, StreamId};
use tote_rpc::api::{DaemonStatus, Request};
use tote_rpc::{Code, Context, Error, Result, wire};

use super::source::{Leaving, Sources};
use super::target::Targets;
use crate::chats::Here;
use crate::links::Links;
use crate::protocol;
use crate::replicas::shared::Replicas;
use crate::route::Caller;

/// This machine's ends of the moves that one courier is carrying.
pub(crate) struct Ends {
    caller: Arc<Caller>,
    sources: Sources,
    targets: Targets,
}

/// A request that an end of a move serves.
pub(super) trait Step: Request<Reply: Send + 'static> + Send + Sync + 'static {
    fn serve(self, ends: &Ends) -> impl Future<Output = Result<Self::Reply>> + Send;
}

macro_rules! steps {
    ($($step:ident => $side:ident.$handler:ident,)+) => {
        $(impl Step for protocol::$step {
            async fn serve(self, ends: &Ends) -> Result<Self::Reply> {
                ends.$side.$handler(self).await
            }
        })+

        impl Ends {
            /// None if the method is no step of a move.
            pub(crate) async fn serve(
                &self,
                method: &str,
                params: &str,
            ) -> Option<Result<Box<RawValue>>> {
                $(if method == protocol::$step::METHOD {
                    return Some(Box::pin(self.serve_as::<protocol::$step>(params)).await);
                })+
                None
            }
        }
    };
}

steps! {
    Prepare => sources.prepare,
    Receive => targets.receive,
    Plan => sources.plan,
    Room => targets.check_room,
    Read => sources.read,
    Write => targets.write,
    Check => targets.check,
    Snapshot => sources.snapshot,
    SetUp => targets.set_up,
    Begin => sources.begin,
    KeepUp => sources.keep_up,
    Hold => sources.hold,
    SealUp => sources.seal,
    Finish => targets.finish,
    Forget => targets.forget,
    Commit => sources.commit,
    Abort => sources.abort,
    Settle => targets.settle,
    IsAtWork => targets.at_work,
    Missed => sources.missed,
}

impl Step for protocol::Release {
    async fn serve(self, ends: &Ends) -> Result<()> {
        ends.release(&self.transfer_id).await;
        Ok(())
    }
}

impl Ends {
    async fn serve_as<S: Step>(&self, params: &str) -> Result<Box<RawValue>> {
        let step: S = wire::params(params)?;
        step.serve(self).await.map(|reply| wire::raw(&reply))
    }

    pub(crate) async fn release(&self, id: &TransferId) {
        self.sources.release(id).await;
        self.targets.release(id).await;
    }

    pub(crate) async fn release_all(&self) {
        for id in [self.sources.ids(), self.targets.ids()].concat() {
            self.release(&id).await;
        }
    }
}

/// The machines that a courier can reach, this one among them.
pub(super) struct Machines {
    pub here: Arc<Here>,
    pub links: Arc<Links>,
    pub replicas: Arc<Replicas>,
    pub leaving: Arc<Leaving>,
}

impl Machines {
    pub(super) fn ends_for(&self, caller: &Arc<Caller>) -> Ends {
        Ends {
            caller: caller.clone(),
            sources: Sources::new(caller, &self.replicas, &self.leaving),
            targets: Targets::new(caller, &self.replicas),
        }
    }

    pub(super) async fn connect(&self, machine: &MachineId) -> Result<End> {
        if *machine == self.here.id {
            return Ok(End::Here(Arc::new(self.ends_for(&Caller::new(&self.here, &self.links)))));
        }
        let removed = || {
            Code::Unreachable
                .error("that machine has been removed")
                .hint("add it again with `tote machine add`")
        };
        self.links.with_id(machine).ok_or_else(removed)?.connection().await.map(End::Far)
    }
}

/// One end of a move, as its courier sees it.
#[derive(Clone)]
pub(super) enum End {
    Here(Arc<Ends>),
    Far(Connection),
}

impl End {
    /// Here too, a step runs to its end even if the caller stops waiting.
    pub(super) async fn call<S: Step>(&self, step: S) -> Result<S::Reply> {
        match self.clone() {
            End::Here(ends) => {
                tokio::spawn(async move { step.serve(&ends).await }).await.context(S::METHOD)?
            }
            End::Far(link) => link.call(&step).await,
        }
    }

    pub(super) async fn open(&self) -> Result<(StreamId, Stream)> {
        match self {
            End::Here(ends) => Ok(ends.caller.streams.open()),
            End::Far(link) => link.open().await,
        }
    }

    pub(super) async fn ping(&self) -> Result<()> {
        match self {
            End::Here(_) => Ok(()),
            End::Far(link) => link.call(&DaemonStatus {}).await.map(drop),
        }
    }

    pub(super) async fn closed(&self) -> Error {
        match self {
            End::Here(_) => std::future::pending().await,
            End::Far(link) => link.control.closed().await,
        }
    }
}
