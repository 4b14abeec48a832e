//! From asking the source to pause until it has sealed.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tote_core::TransferId;
use tote_core::chat::Refusal;
use tote_core::transfer::Seal;
use tote_rpc::api::Phase;
use tote_rpc::{Code, Result};

use super::{BothEnds, End, MoveTask, briefly};
use crate::protocol::{self, Begun, Sealing};

const HOLD_EVERY: Duration = Duration::from_secs(3);
/// Past the time in which a source seals unasked, which a round of ours would rule out.
const CATCH_UP_AFTER: Duration = Duration::from_secs(4);
/// A move may wait for hours, so it rests this many times as long as its last round took.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(30);

impl MoveTask {
    pub(super) async fn begin(&mut self) -> Result<()> {
        self.report(|progress| progress.phase = Phase::WaitingForSafePoint);
        let BothEnds { source, target } = self.ends()?.clone();
        let id = self.id();
        // A turn is not worth cutting for a target that has gone meanwhile.
        let (Begun { paused, sealing, draft }, since) = tokio::select! {
            biased;
            error = target.closed() => return Err(error),
            begun = self.await_pause(source.clone()) => begun?,
            never = hold(&source, &id) => match never {},
        };
        if paused.stranded {
            let warning = "its turn was cut and will not go on by itself (see \
                           auto_resume_delays_ms): send it a prompt";
            self.state.outcome.warnings.push(warning.into());
        }
        self.state.paused = Some((paused, since));
        self.state.early = sealing;
        self.state.draft = draft;
        self.report(|progress| progress.phase = Phase::Paused);
        Ok(())
    }

    /// Keeps the target's copy current meanwhile, so that a long wait makes no long pause.
    async fn await_pause(&mut self, source: End) -> Result<(Begun, Instant)> {
        let begin = protocol::Begin {
            chat: self.job.chat.to_string(),
            interrupt: self
                .request
                .as_ref()
                .map(|(request, _)| request.interrupt)
                .unwrap_or_default(),
            transfer_id: Some(self.id()),
            then: Some(self.seal_step(self.state.round + 1)),
        };
        let mut asking = std::pin::pin!(async { Ok((source.call(begin).await?, Instant::now())) });
        let mut rest = CATCH_UP_AFTER;
        loop {
            if let Ok(begun) = timeout(rest, &mut asking).await {
                return begun;
            }
            if !source.call(protocol::KeepUp { transfer_id: self.id() }).await? {
                return asking.await;
            }
            let mut round = std::pin::pin!(self.catch_up());
            tokio::select! {
                took = &mut round => rest = (took? * REST_FACTOR).clamp(CATCH_UP_AFTER, MAX_REST),
                begun = &mut asking => {
                    // A round that has begun must be carried to its end.
                    let begun = begun?;
                    return round.await.map(|_| begun);
                }
            }
        }
    }

    fn seal_step(&self, round: u32) -> protocol::SealUp {
        protocol::SealUp { transfer_id: self.id(), target: self.job.target.clone(), round }
    }

    pub(super) async fn seal(&mut self) -> Result<Seal> {
        self.state.round += 1;
        let early = self.state.early.take();
        let (seal, has_round_pending) = tokio::select! {
            sealed = self.carry_last_round(early) => sealed?,
            never = hold(&self.ends()?.source, &self.job.id) => match never {},
        };
        self.state.has_round_pending = has_round_pending;
        Ok(seal.filter(|seal| seal.transfer_id == self.job.id).ok_or(Refusal::StaleTransfer)?)
    }

    /// Also returns whether the round has come with the seal, as one of a single chunk does.
    async fn carry_last_round(&self, early: Option<Sealing>) -> Result<(Option<Seal>, bool)> {
        let BothEnds { source, target } = self.ends()?;
        let first = match early {
            Some(first) => first,
            // The link may have hung during the wait, and a seal would leave the chat in doubt.
            None if briefly(target.ping()).await.is_none() => {
                return Err(Code::Unreachable
                    .error("the other machine has stopped answering, so nothing was moved")
                    .hint("try again when `tote machine ls` shows it"));
            }
            None => source.call(self.seal_step(self.state.round)).await?,
        };
        if first.seal.is_some() {
            return Ok((first.seal, true));
        }
        self.carry_round().await?;
        Ok((source.call(self.seal_step(self.state.round)).await?.seal, false))
    }
}

/// Tells the source, for as long as it is awaited, that the courier is still at work. On a slow
/// link an answer may be late, so none is waited for.
async fn hold(source: &End, id: &TransferId) -> Infallible {
    loop {
        sleep(HOLD_EVERY).await;
        let source = source.clone();
        let step = protocol::Hold { transfer_id: id.clone() };
        tokio::spawn(async move { source.call(step).await });
    }
}
