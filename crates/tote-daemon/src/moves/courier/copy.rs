//! Both ends' checks, and the rounds of copying while the agent works.

use std::time::Duration;

use tokio::time::Instant;
use tote_core::transfer::Answer;
use tote_link::{Connection, Stream};
use tote_replica::Carried;
use tote_rpc::api::{self, Moved, Phase, Progress};
use tote_rpc::{Code, Result};

use super::{BothEnds, End, MoveTask};
use crate::chats::setup::WantedSetup;
use crate::protocol::{self, Checked, Fetch, Offer, Outcome, Terms};
use crate::replicas::offer::{programs_run, with_configured};
use crate::replicas::push_access::push_access;
use crate::replicas::rules;
use crate::replicas::words::likely_missed;
use crate::route::find_here;

/// A round that took longer than this has left enough behind to be worth another before the pause.
const QUICK_ROUND: Duration = Duration::from_millis(500);
const MAX_ROUNDS: u32 = 4;

impl MoveTask {
    pub(super) async fn copy(&mut self) -> Result<Answer> {
        let Some((request, _)) = self.request.clone() else { return Ok(Answer::Refused) };
        let (source, target) = tokio::try_join!(
            self.machines.connect(&self.job.source),
            self.machines.connect(&self.job.target)
        )?;
        self.state.ends = Some(BothEnds { source: source.clone(), target: target.clone() });
        self.state.far_daemons = self.far_daemons().await.ok();
        let dry_run = request.dry_run;

        let include = match target {
            End::Here(_) => with_configured(&self.machines.here, request.include.clone()),
            End::Far(_) => request.include.clone(),
        };
        let setup = self.wanted_setup(&request).await?;
        let (stream, from_source) = source.open().await?;
        let prepare = protocol::Prepare {
            transfer_id: self.id(),
            stream,
            chat: self.job.chat.to_string(),
            sync: !request.no_sync,
            include,
            dry_run,
        };
        let mut offer = source.call(prepare).await?;
        offer.programs.clear();
        let mut warnings = offer.warnings.clone();
        let cwd = offer.settings.cwd.clone();
        if let (End::Here(_), End::Far(far)) = (&source, &target) {
            self.send_rules(far, &cwd, request.no_sync).await?;
            offer.programs =
                programs_run(&find_here(&self.machines.here, self.job.chat.as_str())?).await?;
        }
        let terms = self.terms(offer, request.clone(), setup)?;
        let (stream, to_target) = target.open().await?;
        self.start_relay(from_source, to_target);
        let welcome = target.call(protocol::Receive { terms, stream }).await?;
        // A far source does not choose whom another machine contacts.
        if let (End::Here(_), End::Far(far), false) = (&source, &target, request.no_sync) {
            let asking = push_access(
                far.control.clone(),
                request.to.clone(),
                cwd,
                Some(welcome.cwd.clone()),
            );
            self.state.push_access = Some(tokio::spawn(asking));
        }
        let plan =
            protocol::Plan { transfer_id: self.id(), log: welcome.log, folder_only: dry_run };
        let load = source.call(plan).await?;
        target.call(protocol::Room { transfer_id: self.id(), sizes: load.sizes }).await?;

        warnings.extend(welcome.warnings);
        warnings.extend(likely_missed(&load.left_behind));
        self.report(|progress| {
            *progress = Progress {
                phase: Phase::Copying,
                bytes_sent: progress.bytes_sent,
                bytes_total: load.bytes,
                warnings: warnings.clone(),
                ..Progress::default()
            }
        });
        self.state.cwd = welcome.cwd;
        self.state.outcome = Outcome {
            files_changed: load.files,
            left_behind: load.left_behind,
            warnings,
            ..Outcome::default()
        };

        // Nothing can conflict in a new folder, so a dry run has no need to copy it.
        let copies = !dry_run || request.pre_copy || !welcome.new_folder || load.has_filters;
        if copies {
            self.copy_until_quick().await?;
        }
        let Checked { outcome: checked, needs_setup } =
            target.call(protocol::Check { transfer_id: self.id(), dry_run }).await?;
        if copies {
            self.state.outcome.files_changed = checked.files_changed;
        }
        if !dry_run {
            if needs_setup {
                self.set_up(&request.to).await?;
                self.copy_until_quick().await?;
            }
            return Ok(Answer::Done);
        }
        // In a real move the landing says these.
        self.state.outcome.warnings.extend(checked.warnings);
        self.state.outcome.deleted = checked.deleted;
        self.state.outcome.rewound = checked.rewound;
        let no_access = self.lack_of_push_access().await;
        self.state.outcome.warnings.extend(no_access);
        self.release().await;
        self.conclude(Ok(Moved { bytes_sent: load.bytes, ..self.moved(None) }));
        Ok(Answer::Refused)
    }

    async fn copy_until_quick(&mut self) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            if self.catch_up().await? <= QUICK_ROUND {
                break;
            }
        }
        Ok(())
    }

    async fn send_rules(&self, far: &Connection, cwd: &str, files_stay: bool) -> Result<()> {
        let slot = find_here(&self.machines.here, self.job.chat.as_str())?;
        let root = slot.here.root_of(&cwd).await?;
        let gathered = rules::gather(&slot, (!files_stay).then_some(root)).await?;
        rules::send(&slot.here, &slot.id, &gathered.rules, &self.job.target, far).await
    }

    /// FAR-SIDE-IS-A-GUEST: of a far source's offer, only what it has a say in is passed on.
    fn terms(&self, mut offer: Offer, request: api::Move, setup: WantedSetup) -> Result<Terms> {
        if (&offer.chat, &offer.source) != (&self.job.chat, &self.job.source) {
            return Err(
                Code::Refused.error("the other machine offered a chat that was not asked for")
            );
        }
        let name_of = |machine| self.machines.links.with_id(machine).map(|link| link.name());
        offer.called = name_of(&self.job.source).map_or(offer.called, |name| name.to_string());
        let api::Move {
            cwd,
            policy,
            on_conflict,
            own_wish,
            anyway,
            yes,
            trust,
            env,
            mut include,
            ..
        } = request;
        // It chooses neither which ignored files later leave another machine, nor whom that
        // contacts.
        if self.job.source == self.machines.here.id {
            include = offer.include.clone();
        } else {
            offer.origin = None;
        }
        Ok(Terms {
            called: name_of(&self.job.target),
            cwd,
            policy,
            on_conflict,
            fetch: (self.job.target == self.machines.here.id).then_some(Fetch { trust, env }),
            own_wish,
            anyway,
            yes,
            setup,
            ..Terms::plain(self.id(), offer, include)
        })
    }

    /// Carries a new round, and says how long that took.
    pub(super) async fn catch_up(&mut self) -> Result<Duration> {
        let began = Instant::now();
        self.state.round += 1;
        self.carry_round().await.map(|()| began.elapsed())
    }

    /// Carries the rest of the current round.
    pub(super) async fn carry_round(&self) -> Result<()> {
        let BothEnds { source, target } = self.ends()?;
        let read = source.call(protocol::Read { transfer_id: self.id(), round: self.state.round });
        let write = target.call(protocol::Write { transfer_id: self.id() });
        tokio::try_join!(read, write).map(drop)
    }

    fn start_relay(&mut self, source: Stream, target: Stream) {
        let news = self.news.clone();
        let count = move |carried: Carried| {
            news.send_modify(|news| {
                let Ok(progress) = news else { return };
                progress.bytes_sent += carried.bytes;
                progress.bytes_done = progress.bytes_done.saturating_add(carried.file_bytes);
                progress.bytes_total = progress.bytes_total.max(progress.bytes_done);
            });
        };
        // Both ends see their streams end with it, and their steps fail.
        self.state.relay = Some(tokio::spawn(async move {
            let Err(error) = tote_replica::relay(source, target, count).await;
            tracing::debug!("a move's relay has ended: {error}");
        }));
    }
}
